"""The catalog as data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.build_patches import BuildPatch, Toolkits
from wheelfit.catalog.indexes import Index
from wheelfit.catalog.patches import Patch
from wheelfit.catalog.torch_builds import TorchBuilds
from wheelfit.catalog.versions import ByVersion, within
from wheelfit.findings import Cause, bad_input
from wheelfit.target.model import Torch
from wheelfit.text import listed

_LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")


def is_library(path: str) -> bool:
    return bool(_LIBRARY.search(path))


@dataclass(frozen=True)
class Undeclared:
    """Requirements that some releases of a package have but do not state."""

    requires: tuple[Requirement, ...]
    versions: SpecifierSet
    torch: SpecifierSet
    same_version: bool
    why: str
    cause: Cause


@dataclass(frozen=True)
class OpCheck:
    op: str
    code: str
    expect: tuple[float, ...]
    devices: tuple[str, ...]
    versions: SpecifierSet
    tolerance: float
    builds: tuple[str, ...]
    """Patterns for the builds of torch, such as ``cu*``, with which the package has this op."""


@dataclass(frozen=True)
class Example:
    """What a new user of a package does first, in small: random weights, no network, a few seconds."""

    name: str
    code: str
    versions: SpecifierSet
    beside: tuple[str, ...]
    """It runs only where these packages are installed too."""
    limitation: str | None
    """If given, a failure is only a warning, with this advice."""


@dataclass(frozen=True)
class Namesake:
    """An unrelated project that has a package's name on PyPI."""

    what: str
    versions: SpecifierSet


@dataclass(frozen=True)
class Package:
    """What is known of one distribution. The defaults describe an ordinary one."""

    name: str
    known: bool = False
    compiled: tuple[str, ...] = ()
    """Patterns for the libraries that make it an extension. Any other library in it is optional."""
    compiled_since: Version | None = None
    compiled_until: Version | None = None
    pypi: bool = False
    """Whether pip's index has its compiled wheels too, although a vendor serves it."""
    match_release: bool = False
    torch_for: ByVersion[SpecifierSet] = field(default_factory=ByVersion)
    best_with: ByVersion[SpecifierSet] = field(default_factory=ByVersion)
    """Like ``torch_for``, for releases that are of some use with other torches too."""
    namesake: Namesake | None = None
    conda: str | None = None
    """Its name on conda-forge."""
    by_cuda: ByVersion[str] = field(default_factory=ByVersion)
    """The distribution to take in its place, by torch's CUDA."""
    substitute: str | None = None
    """A community's fork under another name."""
    repository: str | None = None
    version_asserts: str | None = None
    requirements: tuple[Undeclared, ...] = ()
    imports: tuple[str, ...] = ()
    checks: tuple[OpCheck, ...] = ()
    examples: tuple[Example, ...] = ()

    @property
    def expects_gpu_code(self) -> bool:
        return bool(self.compiled) and any("cuda" in check.devices for check in self.checks)

    def known_as(self, version: Version) -> Version:
        """Return the version under which an installed release is looked up."""
        return Torch(version).release if self.match_release else version

    def built_for(self, version: Version) -> SpecifierSet | None:
        """Look up the torches that a release was built for. A post-release that is not listed is like its base."""
        if not self.torch_for.rows:
            return None
        return self.torch_for.get(Version(version.public)) or self.torch_for.get(Version(version.base_version))

    def is_extension(self, version: Version) -> bool:
        """Return whether this release should hold compiled ops."""
        late = self.compiled_until is not None and version >= self.compiled_until
        return bool(self.compiled) and not self.is_early(version) and not late

    def is_early(self, version: Version) -> bool:
        """Return whether it is from before the package had ops, or the namesake's. It is taken only when asked for."""
        return self.is_namesakes(version) or (self.compiled_since is not None and version < self.compiled_since)

    def is_namesakes(self, version: Version) -> bool:
        return self.namesake is not None and within(version, self.namesake.versions)

    def suits(self, version: Version, torch: Torch) -> bool:
        """Return whether this is one of the releases that are best with a torch."""
        torches = self.best_with.get(Version(version.base_version))
        return torches is not None and within(torch.release, torches)

    def is_asked_plain(self, ranges: Iterable[SpecifierSet]) -> bool:
        """Return whether version ranges ask for one of the early releases without ops, as ``mmcv==1.7.1`` does."""
        if self.namesake:
            bounds = (spec for each in ranges for spec in each if spec.operator in ("==", "~="))
            return any(self.is_namesakes(Version(spec.version.removesuffix(".*"))) for spec in bounds)
        if self.compiled_since is None:
            return False
        first = Version(self.compiled_since.base_version)
        for spec in (spec for each in ranges for spec in each if spec.operator in ("==", "~=", "<=", "<")):
            bound = Version(spec.version.removesuffix(".*"))
            if (spec.operator == "<" and bound == first) or (bound < self.compiled_since and not spec.contains(first)):
                return True
        return False

    def at(self, version: Version, torch: Torch | None) -> Package:
        """Return the package with only the checks that apply to this release and torch."""
        checks = (op for op in self.checks if within(self.known_as(version), op.versions))
        built = (op for op in checks if not torch or any(fnmatchcase(torch.device, build) for build in op.builds))
        return replace(
            self, checks=tuple(built) if self.is_extension(self.known_as(version)) or not self.compiled else ()
        )

    def compiled_among(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if is_library(path) and any(fnmatchcase(path, p) for p in self.compiled)]


@dataclass(frozen=True)
class Family:
    """Distributions that install the same files."""

    name: str
    members: tuple[str, ...]
    exclusive: bool
    """True: one member at a time. False: one member is installed, and stands in for the others."""
    system_libraries: tuple[str, ...] = ()
    without_libraries: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Catalog:
    indexes: tuple[Index, ...]
    packages: Mapping[str, Package]
    families: tuple[Family, ...]
    asserted: Mapping[str, ByVersion[str]]
    torches: TorchBuilds
    build_patches: tuple[BuildPatch, ...]
    patches: tuple[Patch, ...]
    toolkits: Toolkits
    modules: Mapping[str, Requirement]
    """What provides the modules that packages often import without requiring them."""

    @property
    def urls(self) -> list[str]:
        """The URLs at which the vendors publish, aliases included."""
        sites = (index for index in self.indexes if not index.is_list)  # a list's host serves much else
        return [location for index in sites for location in (index.template, *index.aliases)]

    def package(self, name: str) -> Package:
        return self.packages.get(name) or _ordinary(name)

    def indexes_for(self, name: str) -> list[Index]:
        return [index for index in self.indexes if name in index.packages]

    def sources_of(self, name: str) -> list[Index]:
        """List the indexes that serve a package, and those that only rebuild what pip's index has."""
        return [index for index in self.indexes if name in index.packages or name in index.rebuilds]

    def community_sources(self, names: Iterable[str] | None = None) -> frozenset[str]:
        """Return the titles of the community's sources: all, or those that ``--allow-source`` names."""
        titles: dict[str, str] = {canonicalize_name(i.title): i.title for i in self.indexes if i.community}
        for name in (names := list(titles if names is None else names)):
            if canonicalize_name(name) not in titles:
                raise bad_input(f"--allow-source {name}: there is no such source. There are {listed(titles, 20)}.")
        return frozenset(titles[canonicalize_name(name)] for name in names)

    def patches_for(self, name: str, version: Version, torch: Torch | None) -> list[Patch]:
        own = (patch for patch in self.patches if patch.package == name and version in patch.versions)
        return [patch for patch in own if not patch.torch or (torch and within(torch.release, patch.torch))]

    def is_vendors_only(self, name: str) -> bool:
        """Return whether its compiled wheels are kept off pip's index, so that there is none without naming a torch."""
        package = self.package(name)
        return not package.pypi and bool(package.namesake or any(not i.unless_pypi for i in self.indexes_for(name)))

    def name_for(self, name: str, torch: Torch | None) -> str:
        return (torch and torch.cuda and self.package(name).by_cuda.get(Version(torch.cuda))) or name

    def variants_of(self, name: str) -> tuple[str, ...]:
        family = self.family(name)
        return family.members if family else (name,)

    def family(self, name: str) -> Family | None:
        return next((family for family in self.families if name in family.members), None)

    def asserted_distribution(self, module: str, lowest: Version) -> str:
        """Return the distribution that is meant by an assert on ``module.__version__``."""
        if module in self.asserted and (name := self.asserted[module].get(lowest)):
            return name
        owners = (
            p.name for p in self.packages.values() if p.version_asserts and p.version_asserts.split("/")[0] == module
        )
        return next(owners, module.replace("_", "-").lower())


@cache
def _ordinary(name: str) -> Package:
    return Package(name)
