"""Packages whose version follows torch's, as Triton's does.

torch's Linux wheel requires the right one. Other builds do not say, and a described torch has no metadata.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement, parse_declared
from wheelfit.catalog.version_asserts import lowest
from wheelfit.findings import Cause, Finding, WheelfitError, warning
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate


class Followers:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._target = candidates.target
        self._originals: dict[str, str] = {}
        """By its name on the target, the name under which torch requires each."""
        catalog = candidates.catalog
        if self._target.torch:
            for name in filter(catalog.torches.is_companion, catalog.packages):
                self._originals[catalog.name_on(name, self._target.platform)] = name

    def moving_with_torch(self) -> list[Requirement]:
        """Return a requirement on each installed port, if torch is replaced. Nothing else would move those."""
        if not self._candidates.new_torch:
            return []
        ports = [name for name, original in self._originals.items() if name != original]
        installed = [name for name in ports if name in self._target.packages]
        return [Requirement(name).undeclared("it moves with torch", "the environment") for name in installed]

    def limits(self, names: Iterable[str]) -> list[Requirement]:
        """Return the versions that go with the torch, for those of the names that follow it."""
        return list(filter(None, (self._limit(name) for name in names if name in self._originals)))

    def unmet(self, chosen: Mapping[str, Candidate]) -> list[Requirement]:
        """Return the limits that the new packages of a solution break."""
        new = [name for name, candidate in chosen.items() if candidate.file]
        return [limit for limit in self.limits(new) if not limit.allows(chosen[limit.name].version)]

    def warnings(self, limits: Sequence[Requirement], chosen: Mapping[str, Candidate]) -> Iterator[Finding]:
        """Yield a warning for each limit that had to be given up."""
        for limit in limits:
            taken = chosen.get(limit.name)
            if taken and not limit.allows(taken.version):
                message = f"{self._target.torch} goes with {limit}, but no such release fits the request."
                yield warning(Cause.VERSION_WINDOW, f"{message} {taken} may fail in torch.compile.", limit.name)

    def _limit(self, name: str) -> Requirement | None:
        original = self._originals[name]
        versions = _required(original, self._installed_torchs_requires()) or _required(original, self._linux_requires())
        if not versions:
            return None
        if name != original:  # a port has patch releases of its own
            first = lowest(versions)
            versions = SpecifierSet(f"=={first.major}.{first.minor}.*")
        limit = Requirement(name, versions).undeclared("its wheel for Linux says so", str(self._target.torch))
        return replace(limit, cause=Cause.VERSION_WINDOW)

    def _installed_torchs_requires(self) -> Sequence[str]:
        torch = self._candidates.present(TORCH)
        return torch.installed.requires if torch and torch.installed else ()

    def _linux_requires(self) -> Sequence[str]:
        """Return what this release of torch requires in its Linux wheel on pip's index; nothing if there is none."""
        assert self._target.torch
        release = self._target.torch.release
        with suppress(WheelfitError):
            for file in self._candidates.finder.on_pip_index(TORCH):
                is_for_linux = any("linux" in tag.platform and "x86_64" in tag.platform for tag in file.tags)
                if is_for_linux and Version(file.version.public) == release:
                    return self._candidates.wheels.metadata(file).requires
        return ()


def _required(name: str, requires: Iterable[str]) -> SpecifierSet | None:
    """Return the versions of a package that some Requires-Dist line asks for, on whatever platform."""
    for declared in filter(None, map(parse_declared, requires)):
        if canonicalize_name(declared.name) == name and declared.specifier:
            return declared.specifier
    return None
