"""The catalog as data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import chain

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.build_patches import BuildPatch, Toolkits
from wheelfit.catalog.hosts import Host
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

    def applies_to(self, version: Version, torch: Torch | None) -> bool:
        if not within(version, self.versions):
            return False
        return not torch or any(fnmatchcase(torch.device, build) for build in self.builds)


@dataclass(frozen=True)
class DeviceCheck:
    """A first use of a package that brings GPU code of its own. It has no say in how the package is chosen."""

    check: OpCheck
    uses_torch: bool
    beside: tuple[str, ...]
    """It runs only where these packages are installed too."""
    serves_on_cpu: bool
    """Whether the package is of use without a GPU, so that a failure there is only a warning."""
    preload: str | None
    """The package's own call that loads NVIDIA's libraries from site-packages."""


@dataclass(frozen=True)
class Example:
    """What a new user of a package does first, in small: random weights, no network, a few seconds."""

    name: str
    code: str
    versions: SpecifierSet
    beside: tuple[str, ...]
    """It runs only where these packages are installed too."""
    limitation: str | None
    """If set, a failure is only a warning, with this advice."""
    system_library: str | None = None
    """If set, the limitation holds only on a machine without this library."""
    shows: tuple[str, ...] = ()
    """The functions that it tries, for which it also runs when a named package calls one."""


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
    """Like ``torch_for``, but only a preference: these releases partly work with other torches too."""
    namesake: Namesake | None = None
    conda: str | None = None
    """Its name on conda-forge."""
    by_cuda: ByVersion[str] = field(default_factory=ByVersion)
    """The distribution to take in its place, by torch's CUDA."""
    by_platform: Mapping[str, str] = field(default_factory=dict)
    """The distribution to take in its place, by operating system. That follows the same series of releases."""
    left_pypi_at: Version | None = None
    """Its first release that its authors did not put on PyPI."""
    needs_headers: bool = False
    """Whether it compiles C against Python's headers on first use."""
    substitute: str | None = None
    """A community's fork under another name."""
    repository: str | None = None
    version_asserts: str | None = None
    requirements: tuple[Undeclared, ...] = ()
    imports: tuple[str, ...] = ()
    checks: tuple[OpCheck, ...] = ()
    device_checks: tuple[DeviceCheck, ...] = ()
    examples: tuple[Example, ...] = ()

    @property
    def expects_gpu_code(self) -> bool:
        return bool(self.compiled) and any("cuda" in check.devices for check in self.checks)

    def known_as(self, version: Version) -> Version:
        """Return the version under which an installed release is looked up."""
        if self.match_release:
            return Torch(version).release
        return version

    def built_for(self, version: Version) -> SpecifierSet | None:
        """Return the torches that a release was built for. A post-release that is not listed is like its base."""
        if not self.torch_for.rows:
            return None
        return self.torch_for.get(Version(version.public)) or self.torch_for.get(Version(version.base_version))

    def is_extension(self, version: Version) -> bool:
        """Return whether this release should hold compiled ops."""
        late = self.compiled_until is not None and version >= self.compiled_until
        return bool(self.compiled) and not self.is_early(version) and not late

    def is_early(self, version: Version) -> bool:
        """Return whether a release predates the package's ops, or is the namesake's. Such a one must be asked for."""
        return self.is_namesakes(version) or (self.compiled_since is not None and version < self.compiled_since)

    def is_namesakes(self, version: Version) -> bool:
        return self.namesake is not None and within(version, self.namesake.versions)

    def suits(self, version: Version, torch: Torch) -> bool:
        """Return whether this is one of the releases that are best with a torch."""
        torches = self.best_with.get(Version(version.base_version))
        return torches is not None and within(torch.release, torches)

    def is_asked_plain(self, ranges: Iterable[SpecifierSet]) -> bool:
        """Return whether version ranges ask for one of the early releases without ops, as ``mmcv==1.7.1`` does."""
        specs = chain.from_iterable(ranges)
        if self.namesake:
            return any(self.is_namesakes(_version_in(spec)) for spec in specs if spec.operator in ("==", "~="))
        if self.compiled_since is None:
            return False
        return any(_allows_only_versions_before(spec, self.compiled_since) for spec in specs)

    def at(self, version: Version, torch: Torch | None) -> Package:
        """Return the package with only the checks that apply to this release and torch."""
        version = self.known_as(version)
        if self.compiled and not self.is_extension(version):
            return replace(self, checks=())
        return replace(self, checks=tuple(check for check in self.checks if check.applies_to(version, torch)))

    def compiled_among(self, paths: Iterable[str]) -> list[str]:
        """Return those of the paths that are the libraries which make it an extension."""
        libraries = filter(is_library, paths)
        return [path for path in libraries if any(fnmatchcase(path, pattern) for pattern in self.compiled)]


def _version_in(spec: Specifier) -> Version:
    return Version(spec.version.removesuffix(".*"))


def _allows_only_versions_before(spec: Specifier, limit: Version) -> bool:
    if spec.operator not in ("==", "~=", "<=", "<"):
        return False
    bound = _version_in(spec)
    release = Version(limit.base_version)
    if spec.operator == "<" and bound == release:
        return True
    return bound < limit and not spec.contains(release)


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
    hosts: tuple[Host, ...]

    @property
    def urls(self) -> list[str]:
        """The URLs at which the vendors publish, aliases included."""
        urls = []
        for index in self.indexes:
            if not index.is_list:  # a list's host serves much else
                urls += [index.template, *index.aliases]
        return urls

    def package(self, name: str) -> Package:
        return self.packages.get(name) or _ordinary(name)

    def indexes_for(self, name: str) -> list[Index]:
        return [index for index in self.indexes if name in index.packages]

    def sources_of(self, name: str) -> list[Index]:
        """Return the indexes that serve a package, and those that only rebuild what pip's index has."""
        if name not in self._sources:
            self._sources[name] = [each for each in self.indexes if name in each.packages or each.has_rebuilt(name)]
        return self._sources[name]

    @cached_property
    def _sources(self) -> dict[str, list[Index]]:
        """What ``sources_of`` has found. The resolver asks it for every requirement."""
        return {}

    def community_sources(self, names: Iterable[str] | None = None) -> frozenset[str]:
        """Return the titles of the community's sources: all, or those that ``--allow-source`` names."""
        titles: dict[str, str] = {
            canonicalize_name(index.title): index.title for index in self.indexes if index.community
        }
        if names is None:
            return frozenset(titles.values())
        chosen = set()
        for name in names:
            if canonicalize_name(name) not in titles:
                raise bad_input(f"--allow-source {name}: there is no such source. There are {listed(titles, 20)}.")
            chosen.add(titles[canonicalize_name(name)])
        return frozenset(chosen)

    def patches_for(self, name: str, version: Version, torch: Torch | None) -> list[Patch]:
        return [patch for patch in self.patches if patch.applies_to(name, version, torch)]

    def is_vendors_only(self, name: str) -> bool:
        """Return whether a package's compiled wheels are not on pip's index, so that finding one needs a torch."""
        package = self.package(name)
        if package.pypi:
            return False
        return bool(package.namesake) or any(not index.unless_pypi for index in self.indexes_for(name))

    def name_for(self, name: str, torch: Torch | None) -> str:
        """Return the distribution to install for a name, which for some packages depends on torch's CUDA."""
        if not (torch and torch.cuda):
            return name
        return self.package(name).by_cuda.get(Version(torch.cuda)) or name

    def name_on(self, name: str, platform: str) -> str:
        """Return the distribution that a name means on an operating system."""
        return self.package(name).by_platform.get(platform, name)

    def original_of(self, port: str, platform: str) -> str | None:
        """Return the package whose place a port takes on an operating system."""
        return next((name for name, each in self.packages.items() if each.by_platform.get(platform) == port), None)

    def variants_of(self, name: str) -> tuple[str, ...]:
        family = self.family(name)
        return family.members if family else (name,)

    def family(self, name: str) -> Family | None:
        return next((family for family in self.families if name in family.members), None)

    def asserted_distribution(self, module: str, lowest: Version) -> str:
        """Return the distribution that is meant by an assert on ``module.__version__``."""
        if name := self.asserted.get(module, ByVersion()).get(lowest):
            return name
        for package in self.packages.values():
            if package.version_asserts and package.version_asserts.split("/")[0] == module:
                return package.name
        return module.replace("_", "-").lower()


@cache
def _ordinary(name: str) -> Package:
    return Package(name)
