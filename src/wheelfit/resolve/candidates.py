"""The ways that a need can be met, in order of preference, and why some of them will not do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from wheelfit.catalog.requirements import (
    TORCH,
    Need,
    extra_needs,
    installed_needs,
    installed_versions,
    is_met,
    is_pin,
    release_needs,
)
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, Finding, WheelfitError, errors, failure, warning
from wheelfit.index.files import Release, nearest_first
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels
from wheelfit.target.installed import Distribution

MAX_FAILED_BUILDS = 2
_CANDIDATES_FAULT = (Cause.BAD_WHEEL, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL)


@dataclass(frozen=True)
class Candidate:
    """A published file, or what is there already."""

    name: str
    version: Version
    release: Release | None = None
    installed: Distribution | None = field(default=None, compare=False)
    """With neither this nor a release, it is a torch that is only described."""

    @classmethod
    def of(cls, release: Release) -> Candidate:
        return cls(release.name, release.version, release)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


Screen = Callable[[Candidate, list[Need]], Sequence[Finding]]
"""Judges the binaries of a candidate that has the given needs."""


@dataclass(frozen=True)
class Policy:
    named: frozenset[str] = frozenset()
    """The packages that the user asked for by name."""
    upgrade: bool = False
    reinstall: bool = False
    no_deps: bool = False
    ignored: frozenset[Cause] = frozenset()
    rebuilt: frozenset[str] = frozenset()
    """Installed extensions that were compiled for the torch that is being replaced."""
    chooses_torch: bool = False
    sketch: bool = False
    """Whether to follow only the catalog's packages, and to open no extension."""
    pinned: Mapping[str, Version] = field(default_factory=dict)
    """The versions of an earlier lock, which are kept where they still do."""
    near: Mapping[str, Version] = field(default_factory=dict)
    """Versions to stay as close to as the indexes allow."""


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
        screen: Screen = lambda *_: (),
        torch: Candidate | None = None,
        banned: Collection[str] = (),
    ) -> None:
        """``torch`` is the finder's, if that is not the installed one. ``banned`` are addresses of files."""
        self.new_torch = torch
        self._banned = banned
        self.finder = finder
        self.wheels = wheels
        self.policy = policy
        self.target = finder.target
        self.catalog = finder.catalog
        self.verdicts: dict[Candidate, list[Finding]] = {}
        self.remarks: list[Finding] = []
        self.unmet: list[Need] = []
        """The needs on the package at which the last resolution failed."""
        self._screen = screen
        self._screened: set[Candidate] = set()
        self._failed_builds: Counter[str] = Counter()

    def present(self, name: str) -> Candidate | None:
        """The installed one. torch's version is the one in its own ``version.py``."""
        dist = self.target.packages.get(name)
        if name == TORCH and self.target.torch:
            return self.new_torch or Candidate(name, self.target.torch.version, installed=dist)
        return Candidate(name, dist.version, installed=dist) if dist else None

    def is_fixed(self, name: str) -> bool:
        """torch does not move within one resolution, and an editable install only when it is named."""
        dist = self.target.packages.get(name)
        editable = dist is not None and dist.checkout is not None and name not in self.policy.named
        return editable or (name == TORCH and self.target.torch is not None)

    def meets(self, candidate: Candidate, need: Need) -> bool:
        release = candidate.release
        if need.url and release and release.link.url != self.wheels.link(need).url:
            return False
        return need.allows(candidate.version, self.catalog.package(candidate.name).match_release)

    def reject(self, candidate: Candidate, findings: Sequence[Finding]) -> None:
        self.verdicts[candidate] = list(findings)

    def is_rejected(self, candidate: Candidate) -> bool:
        banned = candidate.release is not None and candidate.release.link.url in self._banned
        return banned or bool(errors(self.verdicts.get(candidate, ())))

    def ordered(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        """Best first, rejected ones included. No index is asked while the installed one will do."""
        depends_on_torch = self.catalog.indexes_for(name) or self.catalog.package(name).compiled
        if self.policy.chooses_torch and self.target.torch is None and (name == TORCH or depends_on_torch):
            raise TorchWanted(name)
        present = self.present(name)
        if present and not all(self.meets(present, need) for need in needs):
            present = None
        if self.is_fixed(name):
            yield from filter(None, [present])
        elif direct := next((need for need in needs if need.url), None):
            yield from self._direct(direct, needs, present)
        elif present and name in self.policy.rebuilt:
            same = Version(present.version.public) if not self.policy.upgrade else None
            releases = self.finder.matching(name, needs)
            yield from map(Candidate.of, sorted(releases, key=lambda release: Version(release.version.public) != same))
        elif present and name in self.policy.named:
            yield from self._named(present, needs)
        else:
            yield from filter(None, [present])
            yield from map(Candidate.of, self._preferred_first(name, needs))

    def _preferred_first(self, name: str, needs: Sequence[Need]) -> list[Release]:
        releases, near = self.finder.matching(name, needs), self.policy.near.get(name)
        exact = [
            release
            for version in filter(None, [self.policy.pinned.get(name), near])
            if all(need.allows(version) for need in needs)
            for release in self.finder.matching(name, [*needs, Need.pin(name, version)])
        ]
        return list(dict.fromkeys([*exact, *(nearest_first(releases, near) if near else releases)]))

    def _named(self, present: Candidate, needs: Sequence[Need]) -> Iterator[Candidate]:
        """An installed package that the user named gives way to the vendor's own build of that version."""
        name, policy = present.name, self.policy
        by_release = self.catalog.package(name).match_release
        vended = self.finder.indexes(name) and not by_release and not policy.sketch
        if not (policy.upgrade or policy.reinstall or vended):
            yield present
            yield from map(Candidate.of, self._preferred_first(name, needs))
            return
        try:
            releases = self.finder.matching(name, needs) if policy.upgrade else self._preferred_first(name, needs)
        except WheelfitError as error:
            if error.cause is not Cause.INDEX_UNREACHABLE or policy.upgrade or policy.reinstall:
                raise
            self.remarks.append(replace(error.findings[0].softened(), package=name))
            yield present
            raise
        version = Version(self.catalog.package(name).known_as(present.version).public)
        same = [release for release in releases if Version(release.version.public) == version]
        newer = [r for r in releases if policy.upgrade and r.is_wheel and Version(r.version.public) > version]
        yield from map(Candidate.of, newer)
        builds = [release for release in same if release.link.vendor and vended]
        foreign = builds and not any(self._is_installed(release, present) for release in builds)
        first = same if policy.reinstall or foreign else []
        yield from map(Candidate.of, first)
        if not policy.reinstall:
            yield present
        yield from (Candidate.of(release) for release in releases if release not in (*newer, *first))

    def _is_installed(self, release: Release, present: Candidate) -> bool:
        try:
            return present.installed is not None and self.wheels.is_installed(release, present.installed)
        except WheelfitError as error:
            if error.cause not in _CANDIDATES_FAULT:
                raise
            return False

    def _direct(self, direct: Need, needs: Sequence[Need], present: Candidate | None) -> Iterator[Candidate]:
        if present and direct.name not in self.policy.named:
            yield present
        release = self.wheels.direct(direct)
        if all(self.meets(Candidate.of(release), need) for need in needs):
            if present and not self.policy.reinstall and self._is_installed(release, present):
                yield present
            yield Candidate.of(release)

    def is_opaque(self, release: Release) -> bool:
        """A sketch knows an extension, or a source archive, from its link and the catalog alone."""
        extension = release.link.vendor or self.catalog.package(release.name).compiled
        return self.policy.sketch and bool(extension or not release.is_wheel)

    def first_look(self, candidate: Candidate, needs: Sequence[Need]) -> list[Finding]:
        """What the metadata holds against a candidate. For a source archive, finding out takes a build."""
        if candidate not in self.verdicts:
            self.verdicts[candidate] = self._guarded(candidate, lambda: self._faults(candidate, needs))
        return self.verdicts[candidate]

    def verdict(self, candidate: Candidate, needs: Sequence[Need]) -> list[Finding]:
        """All that is wrong with a candidate. The screen may have to download it."""
        if not errors(self.first_look(candidate, needs)) and candidate not in self._screened:
            self._screened.add(candidate)
            self.verdicts[candidate] += self._guarded(
                candidate, lambda: self._screen(candidate, self.needs_of(candidate))
            )
        return self.verdicts[candidate]

    def _guarded(self, candidate: Candidate, judge: Callable[[], Iterable[Finding]]) -> list[Finding]:
        try:
            return [f.softened() if f.cause in self.policy.ignored else f for f in judge()]
        except WheelfitError as error:
            if error.cause not in _CANDIDATES_FAULT:
                raise
            self._failed_builds[candidate.name] += error.cause is not Cause.BAD_WHEEL
            return [replace(finding, package=candidate.name) for finding in error.findings]

    def _faults(self, candidate: Candidate, needs: Sequence[Need]) -> Iterator[Finding]:
        name, release, package = candidate.name, candidate.release, self.catalog.package(candidate.name)
        if release is None:
            return
        filename = release.link.filename
        if release.is_wheel and self.finder.rank(release) is None:
            raise failure(Cause.NO_PREBUILT_WHEEL, f"{filename} is not for {self.target}.")
        if self.is_opaque(release):
            return
        if not release.is_wheel and self._failed_builds[name] >= MAX_FAILED_BUILDS:
            raise failure(Cause.BUILD_FAILED, f"{candidate} was not tried, as newer archives had failed.")
        for need in needs:
            if (
                need.hashes
                and not self.policy.sketch
                and (sha256 := self.wheels.local(release).sha256) not in need.hashes
            ):
                message = f"{release.link.url} has sha256 {sha256}, which {need.by} does not list."
                yield Finding(Cause.HASH_MISMATCH, message, name)
                return
        metadata = self.wheels.metadata(release)
        if not supports_python(metadata.requires_python, self.target.markers["python_full_version"]):
            message = f"{candidate} needs Python {metadata.requires_python}, and this is {self.target.python}."
            yield Finding(Cause.NO_PREBUILT_WHEEL, message, name)
        if package.is_extension(release.version) and not package.compiled_among(metadata.libraries):
            yield Finding(Cause.OPS_MISSING, f"{filename} holds no compiled ops ({package.compiled[0]}).", name)
        states_window = any(need.cause is Cause.VERSION_WINDOW for need in self.needs_of(candidate))
        if package.windows and not states_window and not any(is_pin(need) or need.url for need in needs):
            message = f"{candidate} does not say which versions it works with, so it is taken only when pinned."
            yield Finding(Cause.VERSION_WINDOW, message, name)

    def needs_of(self, candidate: Candidate) -> list[Need]:
        if candidate.release and not self.is_opaque(candidate.release):
            metadata = self.wheels.metadata(candidate.release)
            requires, source = metadata.requires, metadata.windows_source
            return release_needs(candidate.name, candidate.version, requires, source, self.catalog, self.target)
        if candidate.installed is None:
            return release_needs(candidate.name, candidate.version, (), "", self.catalog, self.target)
        needs = installed_needs(candidate.installed, self.catalog, self.target)
        if candidate.name == TORCH:  # people swap or drop its NVIDIA libraries on purpose
            versions = installed_versions(self.target)
            return [need for need in needs if need.why or is_met(need, versions, self.catalog)]
        return needs

    def needs_of_extra(self, candidate: Candidate, extra: str) -> list[Need]:
        requires: Sequence[str] = candidate.installed.requires if candidate.installed else ()
        if candidate.release and not self.is_opaque(candidate.release):
            metadata = self.wheels.metadata(candidate.release)
            requires = metadata.requires
            if extra not in metadata.extras and candidate.name in self.policy.named:
                self.remarks.append(warning(Cause.NOT_FOUND, f"{candidate} has no extra {extra}.", candidate.name))
        return list(extra_needs(requires, extra, self.target, f"{candidate.name}[{extra}] {candidate.version.public}"))
