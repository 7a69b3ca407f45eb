"""All that a release requires: what it declares, what it asserts at import, and what the catalog knows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.any_of import AnyOf
from wheelfit.catalog.model import Catalog, Package
from wheelfit.catalog.sections import Section
from wheelfit.catalog.version_asserts import lowest, read_version_asserts
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch

TORCH = "torch"
_RANGES_EXTRA = "mim"  # repeats the range in the metadata, less exactly than the assert
_OF_AN_EXTRA = re.compile(r""".*(?:;| and) ?extra ?== ?["']([\w.-]+)["']""")
_EITHER = re.compile(r"\bor\b")


class Origin(Enum):
    """Where a requirement comes from."""

    COMMAND_LINE = auto()
    FILE = auto()
    METADATA = auto()
    ENVIRONMENT = auto()
    """It is installed, or the plan cannot do without it."""
    UNDECLARED = auto()
    """The catalog, an assert or the environment calls for it, and no metadata says so."""


class Softness(Enum):
    """How far a requirement may be relaxed, because it was not written for pip's index."""

    NONE = auto()
    SYSTEM = auto()
    """It may be left out if it is published only for another operating system. Its versions hold."""
    VERSION = auto()
    NAME = auto()
    """It is conda's, and may be left out if the index has no such package; or a hint that may be left out."""


@dataclass(frozen=True)
class Requirement:
    """One requirement, with its markers already judged, and who has it."""

    name: str
    """Empty for a source tree that has not been built yet."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    url: str | None = None
    """A wheel, an sdist, a folder or a ``git+`` URL."""
    editable: bool = False
    hashes: frozenset[str] = frozenset()
    origin: Origin = Origin.COMMAND_LINE
    parent: str | None = None
    """The name of the package that has it."""
    by: str = ""
    why: str = ""
    """With ``by``, for messages only: the release or the file that has it, and the reason for an undeclared one."""
    cause: Cause = Cause.PYTHON_DEPENDENCY
    """What an environment suffers from when it is unmet."""
    softness: Softness = Softness.NONE
    is_hint: bool = False
    """Whether only a repository's README or script asks for it."""
    sections: frozenset[Section] = frozenset()
    """The project's extras and groups that have it. Empty if it is required without them."""
    of_extra: str = ""
    """The extra of ``parent`` that has it."""
    source: Pep508 | None = field(default=None, compare=False, repr=False)
    """The line that it was read from, with its marker."""

    @classmethod
    def of(cls, declared: Pep508, origin: Origin, by: str = "", parent: str | None = None) -> Requirement:
        name = canonicalize_name(declared.name)
        extras = frozenset(map(canonicalize_name, declared.extras))
        return cls(name, declared.specifier, extras, declared.url, origin=origin, parent=parent, by=by, source=declared)

    @classmethod
    def pin(cls, name: str, version: Version) -> Requirement:
        return cls(name, SpecifierSet(f"=={version.public}"))

    def undeclared(self, why: str, by: str | None = None) -> Requirement:
        return replace(self, origin=Origin.UNDECLARED, why=why, by=by or self.by)

    @property
    def is_undeclared(self) -> bool:
        return self.origin is Origin.UNDECLARED

    @property
    def is_imported(self) -> bool:
        """Whether only an import in a repository's code asks for it."""
        return self.is_undeclared and self.is_hint

    @property
    def has_hash(self) -> bool:
        return bool(self.hashes) or "sha256=" in (self.url or "").partition("#")[2]

    @property
    def is_pin(self) -> bool:
        return any(spec.operator in ("==", "===") and not spec.version.endswith("*") for spec in self.specifier)

    @property
    def pinned_version(self) -> Version | None:
        exact = (spec.version for spec in self.specifier if spec.operator == "==" and not spec.version.endswith("*"))
        return next(map(Version, exact), None)

    def __str__(self) -> str:
        if self.url:
            return f"{self.name} @ {self.url}" if self.name else self.url
        if isinstance(self.specifier, AnyOf):
            return f"{self.name}{self.specifier}"
        return self.name + self._bounds

    @property
    def _bounds(self) -> str:
        return ",".join(sorted(map(str, self.specifier), key=lambda text: ("~=><!".index(text[0]), text)))

    def argv(self) -> list[str]:
        """Return it as the arguments of a command line."""
        text = self.name
        if self.extras:
            text += f"[{','.join(sorted(self.extras))}]"
        if self.url:
            text += str(self).removeprefix(self.name)
        else:
            text += self._bounds
        return ["-e", text] if self.editable else [text]

    def allows(self, version: Version, by_release: bool = False) -> bool:
        """Return whether a version meets it.

        ``by_release`` lets conda's 2.1.2.post104 and NGC's 2.1.2a0+1f meet a pin on 2.1.2 or 2.1.2+cu121.
        """
        if within(version, self.specifier):
            return True
        if not by_release:
            return False
        if isinstance(self.specifier, AnyOf):
            return any(replace(self, specifier=choice).allows(version, True) for choice in self.specifier.choices)
        public = SpecifierSet(",".join(str(spec).partition("+")[0] for spec in self.specifier))
        return within(Torch(version).release, public)

    def sentence(self) -> str:
        """Return who requires what, in words that can begin a sentence or stand inside one."""
        if self.origin is Origin.COMMAND_LINE:
            return f"the command requires {self}"
        if self.is_undeclared:
            return f"{self.by} requires {self} ({self.why})"
        return f"{self.by} requires {self}"


def sentences(reqs: Iterable[Requirement]) -> str:
    return "; ".join(dict.fromkeys(req.sentence() for req in reqs))


@cache
def parse_declared(text: str) -> Pep508 | None:
    """Parse a Requires-Dist line. Versions that cannot be read are dropped; ``unreadable`` reports those lines."""
    return _parse_leniently(text) or _parse_leniently(
        re.sub(r"^(\s*[\w.-]+\s*(?:\[[^\]]*\])?)\s*[(<>=!~][^;]*", r"\1", text)
    )


@cache
def _parse_leniently(text: str) -> Pep508 | None:
    """Parse a requirement, with what old tools let through, such as ``>=5.1.*``."""
    fixed = re.sub(r"([<>]=?\s*[\d.]*\d)(\.\*|\+[\w.]+)", r"\1", text)
    for attempt in (text, fixed, re.sub(r"(?<=\d)\s*(?=[<>!]=?\s*\d)", ",", fixed)):
        with suppress(InvalidRequirement):
            return Pep508(attempt)
    return None


def _lines_for(requires: Iterable[str], extra: str = "") -> Iterator[str]:
    """Yield the Requires-Dist lines but those plainly of another extra, which are most, and slow to parse."""
    for text in requires:
        found = _OF_AN_EXTRA.fullmatch(text)
        if not found or (extra and canonicalize_name(found[1]) == extra) or _EITHER.search(text):
            yield text


def unreadable(requires: Iterable[str], markers: Mapping[str, str]) -> Iterator[str]:
    """Yield the Requires-Dist lines that may apply here and that are not followed as they are written."""
    return (text for text in _lines_for(requires) if _is_unreadable(text, markers))


def _is_unreadable(text: str, markers: Mapping[str, str]) -> bool:
    parsed = parse_declared(text)
    if parsed is None:
        return True
    try:
        if parsed.marker and not parsed.marker.evaluate({**markers, "extra": ""}):
            return False
        return _parse_leniently(text) is None
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
        return True


def applies(requirement: Pep508, markers: Mapping[str, str], extra: str = "") -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate({**markers, "extra": extra})
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
        return False


def extra_requirements(requires: Iterable[str], extra: str, target: Target, by: str, name: str) -> list[Requirement]:
    """Return the requirements that ``extra`` adds to the package ``name``, which messages call ``by``."""
    reqs = []
    for declared in filter(None, map(parse_declared, _lines_for(requires, canonicalize_name(extra)))):
        if applies(declared, target.markers, extra) and not applies(declared, target.markers):
            reqs.append(Requirement.of(declared, Origin.METADATA, by, name))
    return reqs


def release_requirements(
    name: str, version: Version, requires: Sequence[str], asserts_source: str | bytes, catalog: Catalog, target: Target
) -> list[Requirement]:
    """Return what a release requires: its ``requires`` lines, its version asserts, and what the catalog adds."""
    package = catalog.package(name)
    by = f"{name} {version.public}"
    reqs = _applying(map(parse_declared, _lines_for(requires)), target, by, name)
    if package.version_asserts:
        asserted = _asserted(asserts_source, catalog, by, name)
        for req in asserted or extra_requirements(requires, _RANGES_EXTRA, target, by, name):
            reqs.append(replace(req.undeclared("it asserts that at import"), cause=Cause.VERSION_WINDOW))
    elif not package.known:  # a fork or a project of that family: mim would install this extra
        reqs += extra_requirements(requires, _RANGES_EXTRA, target, by, name)
    if package.is_extension(version) and name != TORCH:
        reqs.append(Requirement(TORCH, origin=Origin.METADATA, parent=name, by=by))
    reqs += _from_the_catalog(package, version, target, by, name)
    return [for_platform(req, target, catalog) for req in reqs]


def for_platform(req: Requirement, target: Target, catalog: Catalog) -> Requirement:
    """Return a requirement on the port that serves it on the target, as triton-windows serves one on triton.

    A port numbers its builds as post-releases, so a pin allows those. A URL or a hash names one file, and stays.
    """
    port = catalog.name_on(req.name, target.platform)
    if port == req.name or req.url or req.hashes:
        return req
    pin = req.pinned_version
    if pin and pin.public == pin.base_version:
        return replace(req, name=port, specifier=SpecifierSet(f"=={pin.base_version}.*"))
    return replace(req, name=port)


def _applying(declared: Iterable[Pep508 | None], target: Target, by: str, parent: str) -> list[Requirement]:
    """Return the requirements whose markers hold on the target."""
    parsed = filter(None, declared)
    return [Requirement.of(each, Origin.METADATA, by, parent) for each in parsed if applies(each, target.markers)]


def _asserted(source: str | bytes, catalog: Catalog, by: str, parent: str) -> list[Requirement]:
    """Return a requirement for each module on whose version the source asserts."""
    reqs = []
    for module, versions in read_version_asserts(source).items():
        name = catalog.asserted_distribution(module, lowest(versions))
        reqs.append(Requirement(name, versions, origin=Origin.METADATA, parent=parent, by=by))
    return reqs


def _from_the_catalog(
    package: Package, version: Version, target: Target, by: str, parent: str
) -> Iterator[Requirement]:
    """Yield the requirements that a release has but does not declare."""
    for rule in package.requirements:
        is_for_this_torch = not target.torch or within(target.torch.release, rule.torch)
        if not (is_for_this_torch and within(package.known_as(version), rule.versions)):
            continue
        same_version = f"=={version.public}" if rule.same_version else ""
        for req in _applying(rule.requires, target, by, parent):
            yield replace(req.undeclared(rule.why), specifier=req.specifier & same_version, cause=rule.cause)


def installed_requirements(dist: Distribution, catalog: Catalog, target: Target) -> list[Requirement]:
    path = catalog.package(dist.name).version_asserts
    source = b""
    if path:
        with suppress(OSError):
            source = dist.locate(path).read_bytes()
    return release_requirements(dist.name, dist.version, dist.requires, source, catalog, target)


def is_met(req: Requirement, versions: Mapping[str, Version], catalog: Catalog) -> bool:
    """Return whether ``versions`` meet a requirement. Any variant of OpenCV stands in for another."""
    family = catalog.family(req.name)
    names = family.members if family and not family.exclusive else (req.name,)
    by_release = catalog.package(req.name).match_release
    return any(name in versions and req.allows(versions[name], by_release) for name in names)


def installed_versions(target: Target) -> dict[str, Version]:
    versions = {name: dist.version for name, dist in target.packages.items()}
    if target.torch:
        versions[TORCH] = target.torch.version
    return versions


def required_by(names: Iterable[str], target: Target, catalog: Catalog) -> list[str]:
    """Return those of the packages that are installed, and their installed dependencies, direct or not."""
    found = [name for name in names if name in target.packages]
    for name in found:
        wanted = dict.fromkeys(req.name for req in installed_requirements(target.packages[name], catalog, target))
        found += [other for other in wanted if other in target.packages and other not in found]
    return found


def declares_torch(requires: Iterable[str], target: Target) -> bool:
    declared = filter(None, map(parse_declared, requires))
    return any(canonicalize_name(each.name) == TORCH and applies(each, target.markers) for each in declared)
