"""The entries of a lock: each chosen file with its URL, size and hash, and what it takes to install it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from wheelfit.build.sources import Sources
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError, failure, note, warning
from wheelfit.index.built import OWN_BUILD
from wheelfit.index.files import DistFile, SourceTree
from wheelfit.lock.built import keep_beside
from wheelfit.lock.model import Locked, LockedKind
from wheelfit.lock.origins import index_to_record
from wheelfit.lock.spec import LockSpec
from wheelfit.network import variables
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.links import SourceKind
from wheelfit.network.urls import without_secrets
from wheelfit.report import Binary
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.target.installed import archive_hash
from wheelfit.target.model import Target
from wheelfit.text import redact

_BINARY_FIELDS = ("path", "cubins", "ptx", "cuda", "cxx11_abi", "required")


@dataclass
class Entries:
    """Turns the files of a plan into the entries of a lock."""

    spec: LockSpec
    session: Session
    sources: Sources
    kept: Mapping[str, Locked]
    """The earlier lock's packages whose pins still hold."""
    built_from: Mapping[str, str]
    """The source of each compiled wheel, by the wheel's URL."""
    remarks: list[Finding] = field(default_factory=list)

    def entry(self, file: DistFile, plan: Plan) -> Locked:
        """Return the lock's entry for one file of the plan."""
        entry = self._located(file, plan)
        earlier = self._earlier_entry(file.name)
        if earlier:
            _refuse_replaced_file(file, entry, earlier)

        index, remarks = index_to_record(file, self.session.finder(plan.target), self.spec)
        self.remarks += remarks
        entry = replace(entry, place=index)
        if earlier and self._keeps_url(file, entry, earlier):
            entry = replace(entry, url=earlier.url, vendor=earlier.vendor)

        if earlier and earlier.pip_url == entry.pip_url:
            entry = replace(entry, build_files=earlier.build_files, fallback=earlier.fallback)
        else:
            entry = replace(entry, build_files=self._build_files(file), fallback=self._fallback(file, plan.target))

        if earlier and earlier.version == entry.version:
            entry = replace(entry, held_back=earlier.held_back)

        entry = self._with_origin(entry, file, plan.target)
        entry = _with_plan_details(entry, plan, self.session.catalog)
        return replace(entry, requires_dist=self._requires_dist(file, entry))

    def _located(self, file: DistFile, plan: Plan) -> Locked:
        """Return an entry that says only what the file is and where to get it."""
        if file.tree:
            return self._tree(file, file.tree)
        has_binaries = any(binary.package == file.name for binary in plan.binaries)
        if file.direct or file.link.source or has_binaries or file.name == TORCH:
            return self._file(file, LockedKind.ARCHIVE)
        return self._file(file)

    def _earlier_entry(self, name: str) -> Locked | None:
        if name not in self.kept:
            return None
        return _without_variable_values(self.kept[name])

    def _keeps_url(self, file: DistFile, entry: Locked, earlier: Locked) -> bool:
        """Return whether the earlier lock's URL stays.

        The same bytes may be listed elsewhere too, as on a company's copy of the index. The lock does not follow.
        """
        if file.direct or file.link.source:
            return False
        if not earlier.is_file or earlier.sha256 != entry.sha256:
            return False
        if earlier.vendor != OWN_BUILD and file.name not in self.session.settings.rules.origins:
            return False
        return not self._has_moved(earlier, file, entry.place) and not _has_new_variables(entry.url, earlier.url)

    def _has_moved(self, earlier: Locked, file: DistFile, index: IndexLocation | None) -> bool:
        """Return whether a file's index is not the recorded one, or a newly named index lists the file."""
        if _key_of(index) != _key_of(earlier.place):
            return True
        pip = self.session.finder(self.spec.target).pip_indexes(file.name)
        rules = self.session.settings.rules
        for named in rules.named:
            if named.key in rules.newly_named and any(link.url == file.link.url for link in pip.links(named)):
                return True
        return False

    def _build_files(self, file: DistFile) -> tuple[Locked, ...]:
        """Return the entries of the wheels that are needed to build source code."""
        if file.is_wheel and not file.tree:
            return ()
        requires = self.sources.wheels.local(file).build_requires
        if not requires:
            return ()
        try:
            return tuple(self._file(wheel) for wheel in self.sources.build_files(requires))
        except WheelfitError as error:
            if self.session.settings.build_isolation or error.cause.is_environmental:
                raise
            return ()  # the environment has them

    def _fallback(self, file: DistFile, target: Target) -> Locked | None:
        """Return the variant to install where the machine that syncs lacks libGL, although this one has it."""
        family = self.session.catalog.family(file.name)
        if not family or target.platform != "linux":
            return None
        variant = family.without_libraries.get(file.name)
        was_requested = any(req.name == file.name for req in self.spec.request.requirements)
        if not variant or was_requested:
            return None
        for found in self.session.finder(target).matching(variant, [Requirement.pin(variant, file.version)]):
            if found.is_wheel:
                return self._file(found)
        return None

    def _with_origin(self, entry: Locked, file: DistFile, target: Target) -> Locked:
        """Return the entry with what it was built from, and with the vendor and page that publish it."""
        entry = replace(entry, community=file.link.is_community, built_from=self.built_from.get(entry.url))
        source = file.link.source
        if not source:
            return entry
        entry = replace(entry, vendor=source.title)
        pages = self.session.finder(target).pages_for(file.name, [Requirement.pin(file.name, file.version)], source)
        if pages and not pages[0].endswith(".whl"):
            return replace(entry, page=self._public(pages[0]))
        return entry

    def _requires_dist(self, file: DistFile, entry: Locked) -> tuple[str, ...] | None:
        if entry.kind is not LockedKind.DIRECTORY:
            return None
        return tuple(map(without_secrets, self.sources.wheels.metadata(file).requires))

    def _file(self, file: DistFile, kind: LockedKind | None = None) -> Locked:
        """Return the entry of a wheel or an sdist. A wheel that was compiled here is copied beside the lock."""
        link = file.link
        downloads = self.session.downloads
        if link.source and link.source.kind is SourceKind.BUILT_HERE:
            download = downloads.get(link)
            copy = keep_beside(self.spec.path, download.path, link.filename, download.sha256)
            link = replace(link, url=copy.as_uri())
            self.remarks.append(note(Cause.NOT_CHECKED, f"{file.name} was compiled here. Keep {copy} with the lock."))
        if kind is None:
            kind = LockedKind.WHEEL if file.is_wheel else LockedKind.SDIST
        url = self._public(link.url)
        sha256 = link.sha256 or downloads.get(link).sha256
        return Locked(file.name, file.version, kind, url, sha256, downloads.size(link))

    def _tree(self, file: DistFile, tree: SourceTree) -> Locked:
        """Return the entry of a folder, a git commit or a source archive."""
        source = tree.source
        entry = Locked(
            file.name,
            file.version,
            LockedKind.DIRECTORY,
            self._public(source.url),
            subdirectory=source.subdirectory,
            editable=tree.editable,
        )
        if source.vcs_info:
            return replace(entry, kind=LockedKind.VCS, commit=source.vcs_info.commit_id)
        if source.archive_info:
            size = self.session.downloads.size(file.link)
            return replace(entry, kind=LockedKind.ARCHIVE, sha256=archive_hash(source), size=size)
        return entry

    def _public(self, url: str) -> str:
        """Return the publisher's URL, with no credentials."""
        client = self.session.downloads.client
        if url.startswith("http"):
            url = client.without_credentials(url)
        if "?" in url and redact(url) != url:
            url = url.partition("?")[0]
            self.remarks.append(warning(Cause.BAD_INPUT, f"{url} was locked without the credentials in its query."))
        if client.mirror:
            return client.mirror.vendor_url(url)
        return url


def _without_variable_values(package: Locked) -> Locked:
    """Return an earlier lock's entry with references in place of variables' values, which 0.1.0 wrote out."""
    if package.fallback:
        package = replace(package, fallback=_without_variable_values(package.fallback))
    return replace(
        package,
        url=variables.conceal(package.url, package.url),
        build_files=tuple(map(_without_variable_values, package.build_files)),
    )


def _refuse_replaced_file(file: DistFile, entry: Locked, earlier: Locked) -> None:
    """Raise an error if a locked URL now serves other bytes, unless the user asked for the file by its URL."""
    if earlier.url == entry.url and earlier.sha256 != entry.sha256 and not file.direct:
        message = f"The publisher has replaced {entry.url}: its sha256 is now {entry.sha256}, not {earlier.sha256}."
        fix = f"To take the new file, add --upgrade-package {file.name}."
        raise failure(Cause.HASH_MISMATCH, message, file.name, fix)


def _has_new_variables(url: str, earlier: str) -> bool:
    """Return whether a host's URL now holds other variables, as after its token was changed or renamed."""
    used = variables.used_in([url])
    if not used:
        return False
    return variables.origin_of(url) == variables.origin_of(earlier) and used != variables.used_in([earlier])


def _key_of(index: IndexLocation | None) -> str | None:
    if index is None:
        return None
    return index.key


def _with_plan_details(entry: Locked, plan: Plan, catalog: Catalog) -> Locked:
    """Return the entry with its patches, the variants that it replaces, its dependencies and its binaries."""
    patches: list[str] = []
    stands_in_for: list[str] = []
    dependencies = []
    for step in plan.steps:
        if step.name == entry.name:
            patches += [patch.name for patch in step.patches]
            stands_in_for += step.stands_in_for
        elif any(req.parent == entry.name for req in step.required):
            dependencies.append(step.name)
    return replace(
        entry,
        patches=tuple(patches),
        stands_in_for=tuple(stands_in_for),
        dependencies=tuple(sorted(dependencies)),
        binaries=_binary_rows(entry.name, plan.binaries, catalog),
    )


def _binary_rows(name: str, binaries: Iterable[Binary], catalog: Catalog) -> tuple[dict[str, Any], ...]:
    """Return a row for each library of a package that is bound to torch, required, or expected by the catalog."""
    rows = []
    for binary in binaries:
        if binary.package != name:
            continue
        if binary.bound_to_torch or binary.required or catalog.package(name).compiled_among([binary.path]):
            rows.append({key: getattr(binary, key) for key in _BINARY_FIELDS})
    return tuple(rows)
