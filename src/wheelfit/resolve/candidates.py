"""The ways that a requirement can be met, in order of preference, and why some of them will not do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.version import Version

from wheelfit.catalog.patches import Patch, patched, patches_in
from wheelfit.catalog.requirements import (
    TORCH,
    Origin,
    Requirement,
    applies,
    extra_requirements,
    installed_requirements,
    installed_versions,
    is_met,
    parse_declared,
    release_requirements,
    sentences,
    unreadable,
)
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, Finding, WheelfitError, about, bad_input, downgraded, errors, failure, warning
from wheelfit.index.built import is_for
from wheelfit.index.files import DistFile, is_wheel_url, nearest_first
from wheelfit.index.finder import Finder, Where
from wheelfit.index.wheels import Wheels
from wheelfit.network.client import HttpError
from wheelfit.network.urls import local_path
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import Prefer
from wheelfit.target.installed import Distribution

MAX_FAILED_BUILDS = 2
_MAX_REFUSALS = 10
_CANDIDATES_FAULT = (Cause.BAD_WHEEL, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL)


@dataclass(frozen=True)
class Candidate:
    """A published file, or what is there already."""

    name: str
    version: Version
    file: DistFile | None = None
    installed: Distribution | None = field(default=None, compare=False)
    """With neither this nor a release, it is a torch that is only described."""

    @classmethod
    def of(cls, file: DistFile) -> Candidate:
        return cls(file.name, file.version, file)

    @classmethod
    def of_installed(cls, dist: Distribution) -> Candidate:
        return cls(dist.name, dist.version, installed=dist)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


Filter = Callable[[Candidate, list[Requirement]], Sequence[Finding]]
"""Judges the binaries of a candidate that has the given requirements."""


class TorchWanted(Exception):
    """There is no torch, and the resolution has come to a package that cannot be chosen without one."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class Candidates:
    """Outlives one resolution, so that what was learned about a candidate holds for the next attempt."""

    def __init__(
        self,
        finder: Finder,
        wheels: Wheels,
        policy: Policy,
        binary_filter: Filter = lambda *_: (),
        torch: Candidate | None = None,
        banned: Collection[str] = (),
    ) -> None:
        """Set up. ``torch`` is the finder's, if that is not the installed one. ``banned`` are the URLs of files."""
        self.new_torch = torch
        self._banned = banned
        self.finder = finder
        self.wheels = wheels
        self.policy = policy
        self.target = finder.target
        self.catalog = finder.catalog
        self.verdicts: dict[Candidate, list[Finding]] = {}
        self.remarks: list[Finding] = []
        self._filter = binary_filter
        self._requirements: dict[Candidate, list[Requirement]] = {}
        self._filtered: set[Candidate] = set()
        self._failed_builds: Counter[str] = Counter()
        self._refusals = Counter[str]()

    def present(self, name: str) -> Candidate | None:
        """Return the installed one. torch's version is the one in its own ``version.py``."""
        dist = self.target.packages.get(name)
        if name == TORCH and self.target.torch:
            return self.new_torch or Candidate(name, self.target.torch.version, installed=dist)
        return Candidate(name, dist.version, installed=dist) if dist else None

    def is_fixed(self, name: str) -> bool:
        """Tell whether a package cannot move: torch within one resolution, or an editable one that is not named."""
        dist = self.target.packages.get(name)
        editable = dist is not None and dist.checkout is not None and name not in self.policy.named
        return editable or (name == TORCH and self.target.torch is not None)

    def is_essential(self, name: str) -> bool:
        """Return whether a package is named, held back or in the catalog. It is never downgraded for a plain one."""
        is_held_back = self.policy.preferences.has(Prefer.HELD_BACK, name)
        return name in self.policy.named or is_held_back or self.catalog.package(name).known

    def fixed(self, name: str) -> Candidate | None:
        """Return the only candidate of a package that cannot move."""
        return self.present(name) if self.is_fixed(name) else None

    def meets(self, candidate: Candidate, req: Requirement) -> bool:
        file = candidate.file
        if req.url and file and file.link.url != self.wheels.link(req).url:
            return False
        if req.url and candidate.installed and self._is_a_new_dependency(req):
            return self._is_installed(self.wheels.direct(req), candidate)
        package = self.catalog.package(candidate.name)
        if candidate.installed and package.is_namesakes(candidate.version) and req.origin is not Origin.METADATA:
            return package.is_asked_plain([req.specifier]) and req.allows(candidate.version)
        return req.allows(candidate.version, package.match_release)

    def reject(self, candidate: Candidate, findings: Sequence[Finding]) -> None:
        self.verdicts[candidate] = list(findings)

    def is_rejected(self, candidate: Candidate) -> bool:
        banned = candidate.file is not None and candidate.file.link.url in self._banned
        return banned or bool(errors(self.verdicts.get(candidate, ())))

    def ordered(self, name: str, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield the candidates, best first, rejected ones included.

        No index is asked while the installed one will do.
        """
        package = self.catalog.package(name)
        is_plain = package.is_asked_plain(req.specifier for req in reqs)
        depends_on_torch = (
            self.catalog.indexes_for(name) or self.finder.allowed(name) or package.compiled
        ) and not is_plain
        if self.policy.chooses_torch and self.target.torch is None and (name == TORCH or depends_on_torch):
            for req in (req for req in reqs if req.url and local_path(req.url) and is_wheel_url(req.url)):
                self.wheels.local(self.wheels.direct(req))  # if it is not there, no torch helps
            raise TorchWanted(name)
        present = self.present(name)
        if present and not all(self.meets(present, req) for req in reqs):
            present = None
        if self.is_fixed(name):
            yield from filter(None, [present])
        elif present and self._lacks_a_patch(present) and not any(req.url for req in reqs):
            yield from map(Candidate.of, nearest_first(self.finder.matching(name, reqs), present.version))
        elif direct := next((req for req in reqs if req.url), None):
            yield from self._direct(direct, reqs, present)
        elif held_back_to := self.policy.preferences.date(Prefer.HELD_BACK, name):
            for file in self.finder.as_of(self.finder.matching(name, reqs), held_back_to):
                yield present if present and present.version == file.version else Candidate.of(file)
            yield from filter(None, [present])
        elif present and name in self.policy.rebuilt:
            same = Version(present.version.public) if not self.policy.upgrade else None
            files = self.finder.matching(name, reqs)
            yield from map(Candidate.of, sorted(files, key=lambda file: Version(file.version.public) != same))
        elif present and name in self.policy.named:
            yield from self._named(present, reqs)
        else:
            yield from filter(None, [present])
            best, is_vended = self._preferred_first(name, reqs), self.finder.indexes(name)
            yield from self._with_vendors_builds(list(best), reqs) if is_vended else map(Candidate.of, best)

    def patches_for(self, candidate: Candidate) -> list[Patch]:
        """List the patches that it may get."""
        is_published = candidate.file is None or not (candidate.file.tree and candidate.file.tree.editable)
        found = self.catalog.patches_for(candidate.name, candidate.version, self.target.torch)
        return found if self.finder.patch and is_published else []

    def _lacks_a_patch(self, present: Candidate) -> bool:
        """Tell whether it lacks one that is needed already, whatever else this install brings."""
        needed = (patch for patch in self.patches_for(present) if patch.is_needed(installed_versions(self.target)))
        return present.installed is not None and any(p.name not in patches_in(present.installed) for p in needed)

    def _with_vendors_builds(self, files: Sequence[DistFile], reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield files. One from pip's index that is rejected is followed by its vendor's build of that version."""
        for file in files:
            yield (candidate := Candidate.of(file))
            if not file.link.source and self.is_rejected(candidate):
                same = self.finder.matching(file.name, [*reqs, Requirement.pin(file.name, file.version)], Where.VENDORS)
                yield from (Candidate.of(other) for other in same if other not in files)

    def _preferred_first(self, name: str, reqs: Sequence[Requirement]) -> Iterable[DistFile]:
        policy = self.policy
        as_of = policy.preferences.date(Prefer.AS_OF)
        locked = policy.preferences.version(Prefer.LOCKED, name)
        near = policy.preferences.version(Prefer.NEAREST, name)
        shared = policy.preferences.versions(Prefer.OTHER_LOCK, name)
        if not (as_of or locked or near or shared):
            return self.finder.best_first(name, reqs)
        files = self.finder.matching(name, reqs)
        if as_of and not (name in policy.named or self.catalog.package(name).known):
            return self.finder.as_of(files, as_of)
        exact = [
            file
            for version in filter(None, [locked, near])
            if all(req.allows(version) for req in reqs)
            for file in self.finder.matching(name, [*reqs, Requirement.pin(name, version)])
        ]
        exact += [f for version in shared for f in files if f.is_wheel and f.version == version]
        return list(dict.fromkeys([*exact, *(nearest_first(files, near) if near else files)]))

    def _named(self, present: Candidate, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Order the candidates of an installed, named package.

        It gives way to the vendor's own build of its version.
        """
        name, policy = present.name, self.policy
        by_release = self.catalog.package(name).match_release
        vended = self.finder.indexes(name) and not by_release and not policy.metadata_only
        if not (policy.upgrade or policy.reinstall or vended):
            yield present
            yield from map(Candidate.of, self._preferred_first(name, reqs))
            return
        try:
            files = list(self.finder.best_first(name, reqs) if policy.upgrade else self._preferred_first(name, reqs))
        except WheelfitError as error:
            if error.cause is not Cause.INDEX_UNREACHABLE or policy.upgrade or policy.reinstall:
                raise
            self.remarks.append(replace(error.findings[0].softened(), package=name))
            yield present
            raise
        version = Version(self.catalog.package(name).known_as(present.version).public)
        same = [file for file in files if Version(file.version.public) == version]
        newer = [file for file in files if policy.upgrade and Version(file.version.public) > version]
        yield from map(Candidate.of, newer)
        builds = [file for file in same if file.link.source and vended]
        foreign = builds and not any(self._is_installed(file, present) for file in same)
        first = same if policy.reinstall or foreign else []
        yield from map(Candidate.of, first)
        if not policy.reinstall:
            yield present
        yield from (Candidate.of(file) for file in files if file not in (*newer, *first))

    def _is_installed(self, file: DistFile, present: Candidate) -> bool:
        try:
            return present.installed is not None and self.wheels.is_installed(file, present.installed)
        except WheelfitError as error:
            if error.cause not in _CANDIDATES_FAULT:
                raise
            return False

    def _direct(
        self, direct: Requirement, reqs: Sequence[Requirement], present: Candidate | None
    ) -> Iterator[Candidate]:
        if present and direct.name not in self.policy.named:
            yield present
        file = self.wheels.direct(direct)
        if all(self.meets(Candidate.of(file), req) for req in reqs):
            if present and not (self.policy.reinstall or file.to_compile) and self._is_installed(file, present):
                yield present
            yield Candidate.of(file)

    def _is_a_new_dependency(self, direct: Requirement) -> bool:
        """Tell whether a URL is that of a dependency which no installed package declares so."""
        if direct.origin is not Origin.METADATA or self.is_fixed(direct.name) or direct.name in self.policy.named:
            return False
        declared = (text for dist in self.target.packages.values() for text in dist.requires if "@" in text)
        return not any(req and req.url == direct.url for req in map(parse_declared, declared))

    def is_opaque(self, file: DistFile) -> bool:
        """Tell whether a file is not to be opened: a preflight knows extensions and sdists from the catalog alone."""
        extension = file.link.source or self.catalog.package(file.name).compiled
        return self.policy.metadata_only and bool(extension or not file.is_wheel)

    def first_look(self, candidate: Candidate, reqs: Sequence[Requirement]) -> list[Finding]:
        """List what the metadata holds against a candidate. For an sdist, finding out takes a build."""
        if candidate not in self.verdicts:
            self.verdicts[candidate] = self._guarded(candidate, lambda: self._faults(candidate, reqs))
        return self.verdicts[candidate]

    def verdict(self, candidate: Candidate, reqs: Sequence[Requirement]) -> list[Finding]:
        """List all that is wrong with a candidate. The binary filter may have to download it."""
        if not errors(self.first_look(candidate, reqs)) and candidate not in self._filtered:
            self._filtered.add(candidate)
            self.verdicts[candidate] += self._guarded(
                candidate, lambda: self._filter(candidate, self.requirements_of(candidate))
            )
        return self.verdicts[candidate]

    def _guarded(self, candidate: Candidate, judge: Callable[[], Iterable[Finding]]) -> list[Finding]:
        try:
            return downgraded(judge(), self.policy.ignored)
        except WheelfitError as error:
            is_refused = isinstance(error, HttpError) and error.status == 403  # a company may block single releases
            self._refusals[candidate.name] += is_refused
            if self._refusals[candidate.name] > _MAX_REFUSALS or not (is_refused or error.cause in _CANDIDATES_FAULT):
                raise
            self._failed_builds[candidate.name] += error.cause is not Cause.BAD_WHEEL
            return [replace(finding, package=candidate.name) for finding in error.findings]

    def _faults(self, candidate: Candidate, reqs: Sequence[Requirement]) -> Iterator[Finding]:
        name, file = candidate.name, candidate.file
        if file is None:
            return
        if file.is_wheel and self.finder.rank(file) is None:
            raise failure(Cause.NO_PREBUILT_WHEEL, f"{file.link.filename} is not for {self.target}.")
        if self.is_opaque(file):
            return
        if not file.is_wheel and self._failed_builds[name] >= MAX_FAILED_BUILDS:
            raise WheelfitError(
                about(str(candidate), "was not tried, as newer sdists had failed", Cause.BUILD_FAILED, name)
            )
        if not self.policy.metadata_only and (mismatch := self._hash_mismatch(file, reqs)):
            yield Finding(Cause.HASH_MISMATCH, mismatch, name)
        else:
            yield from self._metadata_faults(candidate, file, reqs)

    def _hash_mismatch(self, file: DistFile, reqs: Sequence[Requirement]) -> str | None:
        if self.finder.settings.require_hashes and not any(req.has_hash for req in reqs):
            raise bad_input(f"{sentences(reqs)}, and --require-hashes takes no package that has no --hash.")
        for req in reqs:
            if req.hashes and (sha256 := self.wheels.published_hash(file)) not in req.hashes:
                if sha256 is None:
                    return f"{req.by} lists hashes for {file.link.url}, which is not one file."
                return f"{file.link.url} has sha256 {sha256}, which {req.by} does not list."
        return None

    def _metadata_faults(self, candidate: Candidate, file: DistFile, reqs: Sequence[Requirement]) -> Iterator[Finding]:
        name, filename, package = candidate.name, file.link.filename, self.catalog.package(candidate.name)
        metadata = self.wheels.metadata(file)
        if not supports_python(metadata.requires_python, self.target.markers["python_full_version"]):
            problem = f"requires Python {metadata.requires_python}, and this is {self.target.python}"
            yield about(str(candidate), problem, Cause.NO_PREBUILT_WHEEL, name)
        if (
            package.is_extension(file.version)
            and not file.to_compile
            and not package.compiled_among(metadata.libraries)
        ):
            yield about(filename, f"holds no compiled ops ({package.compiled[0]})", Cause.OPS_MISSING, name)
        torch = self.target.torch
        if metadata.built_for and torch and torch.folder is None and not is_for(metadata.built_for, torch):
            yield about(filename, f"was built for {metadata.built_for}, not {torch}", Cause.TORCH_ABI_MISMATCH, name)
        for text in unreadable(metadata.requires, self.target.markers):
            kept = parse_declared(text)
            read = f"it was read as {kept}" if kept and applies(kept, self.target.markers) else "it was left out"
            yield warning(Cause.PYTHON_DEPENDENCY, f"{candidate} requires {text!r}, which is not valid; {read}.", name)
        states_range = any(req.cause is Cause.VERSION_WINDOW for req in self.requirements_of(candidate))
        if package.version_asserts and not states_range and not any(req.is_pin or req.url for req in reqs):
            problem = "does not say which versions it works with, so it is taken only when pinned"
            yield about(str(candidate), problem, Cause.VERSION_WINDOW, name)

    def requirements_of(self, candidate: Candidate) -> list[Requirement]:
        if candidate not in self._requirements:
            self._requirements[candidate] = self._read_requirements(candidate)
        return self._requirements[candidate]

    def _read_requirements(self, candidate: Candidate) -> list[Requirement]:
        if candidate.file and not self.is_opaque(candidate.file):
            metadata = self.wheels.metadata(candidate.file)
            requires = [*metadata.requires, *([TORCH] if candidate.file.to_compile else [])]
            source, path = metadata.asserts_source, self.catalog.package(candidate.name).version_asserts
            with suppress(ValueError):  # a fork that has changed the line
                source = patched(source, (patch for patch in self.patches_for(candidate) if patch.file == path))
            return release_requirements(candidate.name, candidate.version, requires, source, self.catalog, self.target)
        if candidate.installed is None:
            return release_requirements(candidate.name, candidate.version, (), "", self.catalog, self.target)
        reqs = installed_requirements(candidate.installed, self.catalog, self.target)
        if candidate.name == TORCH:  # people swap or drop its NVIDIA libraries on purpose
            versions = installed_versions(self.target)
            return [req for req in reqs if req.is_undeclared or is_met(req, versions, self.catalog)]
        return reqs

    def requirements_of_extra(self, candidate: Candidate, extra: str) -> list[Requirement]:
        requires: Sequence[str] = candidate.installed.requires if candidate.installed else ()
        if candidate.file and not self.is_opaque(candidate.file):
            metadata = self.wheels.metadata(candidate.file)
            requires = metadata.requires
            if extra not in metadata.extras and candidate.name in self.policy.named:
                self.remarks.append(warning(Cause.NOT_FOUND, f"{candidate} has no extra {extra}.", candidate.name))
        by = f"{candidate.name}[{extra}] {candidate.version.public}"
        return extra_requirements(requires, extra, self.target, by, candidate.name)
