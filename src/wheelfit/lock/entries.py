"""The entries of a lock: each chosen file with its URL, size and hash, and what it takes to install it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, failure, note, warning
from wheelfit.index.built import OWN_BUILD
from wheelfit.index.files import DistFile, Tree
from wheelfit.lock.built import keep_beside
from wheelfit.lock.draft import Draft
from wheelfit.lock.homes import place_of
from wheelfit.lock.model import Kind, Locked
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.links import SourceKind
from wheelfit.network.urls import without_secrets
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.target.installed import archive_hash
from wheelfit.target.model import Target
from wheelfit.text import redact

_OF_A_BINARY = ("path", "cubins", "ptx", "cuda", "cxx11_abi", "required")


def _without_values(package: Locked) -> Locked:
    """Return an earlier lock's entry with references in place of variables' values, which 0.1.0 wrote out."""
    return replace(
        package,
        url=variables.conceal(package.url, package.url),
        build_files=tuple(map(_without_values, package.build_files)),
        fallback=package.fallback and _without_values(package.fallback),
    )


def _has_new_variables(url: str, earlier: str) -> bool:
    """Return whether a host's URL now holds other variables, as after its token was changed or renamed."""
    used = variables.used_in([url])
    return (
        bool(used) and variables.origin_of(url) == variables.origin_of(earlier) and used != variables.used_in([earlier])
    )


@dataclass
class Entries:
    draft: Draft
    session: Session
    sources: Sources
    kept: Mapping[str, Locked]
    """The earlier lock's packages whose pins hold."""
    built_from: Mapping[str, str]
    """By the URL of a compiled wheel, its source."""
    remarks: list[Finding] = field(default_factory=list)

    def entry(self, file: DistFile, plan: Plan) -> Locked:
        name, target, catalog = file.name, plan.target, self.session.catalog
        binaries = [binary for binary in plan.binaries if binary.package == name]
        exact = file.direct or file.link.source or binaries or name == TORCH
        entry = self._tree(file, file.tree) if file.tree else self._file(file, Kind.ARCHIVE if exact else None)
        before = _without_values(self.kept[name]) if name in self.kept else None
        if before and before.url == entry.url and entry.sha256 != before.sha256 and not file.direct:
            message = f"The publisher has replaced {entry.url}: its sha256 is now {entry.sha256}, not {before.sha256}."
            raise failure(Cause.HASH_MISMATCH, message, name, f"To take the new file, add --upgrade-package {name}.")
        place, remarks = place_of(file, self.session.finder(target), self.draft)
        self.remarks += remarks
        # The same bytes may be listed elsewhere too, as on a company's copy of the index. The lock does not follow.
        stays = before and before.is_file and before.sha256 == entry.sha256 and not (file.direct or file.link.source)
        if (
            before
            and stays
            and (before.vendor == OWN_BUILD or name in self.session.settings.rules.homes)
            and not self._has_moved(before, file, place)
            and not _has_new_variables(entry.url, before.url)
        ):
            entry = replace(entry, url=before.url, vendor=before.vendor)
        if before and before.pip_url == entry.pip_url:
            entry = replace(entry, build_files=before.build_files, fallback=before.fallback)
        else:
            requires = () if file.is_wheel and not file.tree else self.sources.wheels.local(file).build_requires
            wheels = self.sources.build_files(requires) if requires else ()
            entry = replace(entry, build_files=tuple(map(self._file, wheels)), fallback=self._fallback(file, target))
        pages = self.session.finder(target).pages_for(name, [Requirement.pin(name, file.version)], file.link.source)
        return replace(
            entry,
            vendor=file.link.source.title if file.link.source else entry.vendor,
            community=file.link.is_community,
            patches=tuple(patch.name for step in plan.steps if step.name == name for patch in step.patches),
            requires_dist=self._requires_dist(file, entry),
            stands_in_for=tuple(other for step in plan.steps if step.name == name for other in step.stands_in_for),
            place=place,
            built_from=self.built_from.get(entry.url),
            dependencies=tuple(
                sorted(s.name for s in plan.steps if s.name != name and any(r.parent == name for r in s.required))
            ),
            page=self._public(pages[0]) if file.link.source and pages and not pages[0].endswith(".whl") else None,
            binaries=tuple(
                {key: getattr(b, key) for key in _OF_A_BINARY}
                for b in binaries
                if b.bound_to_torch or b.required or catalog.package(name).compiled_among([b.path])
            ),
        )

    def _requires_dist(self, file: DistFile, entry: Locked) -> tuple[str, ...] | None:
        if entry.kind is not Kind.DIRECTORY:
            return None
        return tuple(map(without_secrets, self.sources.wheels.metadata(file).requires))

    def _has_moved(self, before: Locked, file: DistFile, place: Place | None) -> bool:
        """Tell whether a file is on an index that was named only now."""
        pip, rules = self.session.finder(self.draft.target).pip_places(file.name), self.session.settings.rules
        new = (each for each in rules.named if each.key in rules.newly_named)
        return (place and place.key) != (before.place and before.place.key) or any(
            file.link.url == link.url for each in new for link in pip.links(each)
        )

    def _fallback(self, file: DistFile, target: Target) -> Locked | None:
        """Lock the variant to take where the machine that syncs lacks libGL, although this one has it."""
        family = self.session.catalog.family(file.name)
        other = family.without_libraries.get(file.name) if family and target.platform == "linux" else None
        if other and all(req.name != file.name for req in self.draft.request.requirements):
            found = self.session.finder(target).matching(other, [Requirement.pin(other, file.version)])
            return next((self._file(each) for each in found if each.is_wheel), None)
        return None

    def _file(self, file: DistFile, kind: Kind | None = None) -> Locked:
        link, downloads = file.link, self.session.downloads
        if link.source and link.source.kind is SourceKind.BUILT_HERE:
            download = downloads.get(link)
            copy = keep_beside(self.draft.path, download.path, link.filename, download.sha256)
            link = replace(link, url=copy.as_uri())
            self.remarks.append(note(Cause.NOT_CHECKED, f"{file.name} was compiled here. Keep {copy} with the lock."))
        return Locked(
            file.name,
            file.version,
            kind or (Kind.WHEEL if file.is_wheel else Kind.SDIST),
            self._public(link.url),
            link.sha256 or downloads.get(link).sha256,
            downloads.size(link),
        )

    def _tree(self, file: DistFile, tree: Tree) -> Locked:
        source = tree.source
        entry = Locked(
            file.name,
            file.version,
            Kind.DIRECTORY,
            self._public(source.url),
            subdirectory=source.subdirectory,
            editable=tree.editable,
        )
        if source.vcs_info:
            return replace(entry, kind=Kind.VCS, commit=source.vcs_info.commit_id)
        if source.archive_info:
            size = self.session.downloads.size(file.link)
            return replace(entry, kind=Kind.ARCHIVE, sha256=archive_hash(source), size=size)
        return entry

    def _public(self, url: str) -> str:
        """Return the publisher's URL, with no credentials."""
        client = self.session.downloads.client
        url = client.without_credentials(url) if url.startswith("http") else url
        if "?" in url and redact(url) != url:
            url = url.partition("?")[0]
            self.remarks.append(warning(Cause.BAD_INPUT, f"{url} was locked without the credentials in its query."))
        return client.mirror.vendor_url(url) if client.mirror else url
