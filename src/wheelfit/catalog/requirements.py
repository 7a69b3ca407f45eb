"""All that a release needs: what it declares, what it asserts at import, and what the catalog knows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.version_asserts import lowest, read_version_asserts
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch
from wheelfit.text import decode

TORCH = "torch"
_RANGES_EXTRA = "mim"  # repeats the window in the metadata, less exactly than the assert


@dataclass(frozen=True)
class Requirement:
    """One requirement, with its markers already judged, and who has it."""

    name: str
    """Empty for a source tree that has not been built yet."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    url: str | None = None
    """A wheel, a source archive, a folder or a ``git+`` address."""
    editable: bool = False
    hashes: frozenset[str] = frozenset()
    by: str = ""
    """The release or the file that has it; empty for the command line."""
    why: str = ""
    """Set where the metadata does not declare it."""
    cause: Cause = Cause.PYTHON_DEPENDENCY
    """What an environment suffers from when it is unmet."""

    @classmethod
    def of(cls, requirement: Pep508, by: str = "") -> Requirement:
        extras = frozenset(map(canonicalize_name, requirement.extras))
        return cls(canonicalize_name(requirement.name), requirement.specifier, extras, requirement.url, by=by)

    @classmethod
    def pin(cls, name: str, version: Version) -> Requirement:
        return cls(name, SpecifierSet(f"=={version.public}"))

    def __str__(self) -> str:
        if self.url:
            return f"{self.name} @ {self.url}" if self.name else self.url
        return self.name + ",".join(sorted(map(str, self.specifier), key=lambda text: ("~=><!".index(text[0]), text)))

    def argv(self) -> list[str]:
        """As it is written on a command line."""
        named = self.name + (f"[{','.join(sorted(self.extras))}]" if self.extras else "")
        return [*(["-e"] if self.editable else []), named + str(self).removeprefix(self.name)]

    def allows(self, version: Version, by_release: bool = False) -> bool:
        """``by_release`` lets conda's 2.1.2.post104 and NGC's 2.1.2a0+1f meet a pin on 2.1.2 or 2.1.2+cu121."""
        if within(version, self.specifier):
            return True
        if not by_release:
            return False
        public = SpecifierSet(",".join(str(spec).partition("+")[0] for spec in self.specifier))
        return within(Torch(version).release, public)

    def sentence(self) -> str:
        said = f"{self.by} needs {self}" if self.by else f"you asked for {self}"
        return f"{said} ({self.why})" if self.why else said


@cache
def parse_declared(text: str) -> Pep508 | None:
    """A Requires-Dist line, forgiving what old tools let through, such as ``>=5.1.*``. None if it is beyond that."""
    mended = re.sub(r"([<>]=?\s*[\d.]*\d)(\.\*|\+[\w.]+)", r"\1", text)
    for attempt in (text, mended, re.sub(r"(?<=\d)\s*(?=[<>!]=?\s*\d)", ",", mended)):
        try:
            return Pep508(attempt)
        except InvalidRequirement:
            continue
    return None


def applies(requirement: Pep508, markers: Mapping[str, str], extra: str = "") -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate({**markers, "extra": extra})
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
        return False


def extra_requirements(requires: Iterable[str], extra: str, target: Target, by: str) -> Iterator[Requirement]:
    for requirement in filter(None, map(parse_declared, requires)):
        if applies(requirement, target.markers, extra) and not applies(requirement, target.markers):
            yield Requirement.of(requirement, by)


def release_requirements(
    name: str, version: Version, requires: Iterable[str], asserts_source: str, catalog: Catalog, target: Target
) -> list[Requirement]:
    by, package, requires = f"{name} {version.public}", catalog.package(name), list(requires)
    declared = filter(None, map(parse_declared, requires))
    reqs = [Requirement.of(requirement, by) for requirement in declared if applies(requirement, target.markers)]
    if package.version_asserts:
        ranges = [
            Requirement(catalog.asserted_distribution(module, lowest(version_range)), version_range, by=by)
            for module, version_range in read_version_asserts(asserts_source).items()
        ] or extra_requirements(requires, _RANGES_EXTRA, target, by)
        reqs += [replace(req, why="it asserts that at import", cause=Cause.VERSION_WINDOW) for req in ranges]
    elif not package.known:  # a fork or a project of that family: mim would install this extra
        reqs += extra_requirements(requires, _RANGES_EXTRA, target, by)
    if package.is_extension(version) and name != TORCH:
        reqs.append(Requirement(TORCH, by=by))
    release = package.known_as(version)
    for rule in package.requirements:
        if within(release, rule.versions) and (not target.torch or within(target.torch.release, rule.torch)):
            wanted = (
                Requirement.of(requirement, by) for requirement in rule.requires if applies(requirement, target.markers)
            )
            same = f"=={version.public}" if rule.same_version else ""
            reqs += [replace(req, specifier=req.specifier & same, why=rule.why, cause=rule.cause) for req in wanted]
    return reqs


def installed_requirements(dist: Distribution, catalog: Catalog, target: Target) -> list[Requirement]:
    ranges = catalog.package(dist.name).version_asserts
    try:
        source = decode((dist.code_root / ranges).read_bytes()) if ranges else ""
    except OSError:
        source = ""
    return release_requirements(dist.name, dist.version, dist.requires, source, catalog, target)


def is_met(req: Requirement, versions: Mapping[str, Version], catalog: Catalog) -> bool:
    """Whether an environment that holds ``versions`` meets a need. Any flavour of OpenCV stands in for another."""
    family = catalog.family(req.name)
    names = family.members if family and not family.exclusive else (req.name,)
    by_release = catalog.package(req.name).match_release
    return any(name in versions and req.allows(versions[name], by_release) for name in names)


def installed_versions(target: Target) -> dict[str, Version]:
    versions = {name: dist.version for name, dist in target.packages.items()}
    return {**versions, TORCH: target.torch.version} if target.torch else versions


def is_pin(req: Requirement) -> bool:
    return any(spec.operator in ("==", "===") and not spec.version.endswith("*") for spec in req.specifier)


def pinned_version(req: Requirement) -> Version | None:
    exact = (spec.version for spec in req.specifier if spec.operator == "==" and not spec.version.endswith("*"))
    return next(map(Version, exact), None)


def sentences(reqs: Sequence[Requirement], first: bool = False) -> str:
    text = "; ".join(dict.fromkeys(req.sentence() for req in reqs))
    return "Y" + text[1:] if first and text.startswith("you ") else text
