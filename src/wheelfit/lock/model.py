"""A lock as data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.patches import Patch
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.sections import Section
from wheelfit.findings import bad_input
from wheelfit.network import variables
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.links import Link, Source
from wheelfit.network.urls import filename
from wheelfit.planner.problem import keeps_torch
from wheelfit.target.jetson import jetson_build
from wheelfit.target.model import Target, Torch

DEFAULT_NAME = "pylock.toml"


def input_key(field: str) -> str:
    """Return the key under which the file holds a field of ``Inputs``."""
    if field == "expanded":
        return "needs"
    return field.replace("_", "-")


class LockedKind(str, Enum):
    """The form in which a package is locked. The values are the keys of PEP 751."""

    WHEEL = "wheels"
    SDIST = "sdist"
    ARCHIVE = "archive"
    """A file that is identified by its URL, as every torch-bound wheel is, since one name covers many builds."""
    VCS = "vcs"
    DIRECTORY = "directory"


@dataclass(frozen=True)
class Locked:
    """One package of a lock."""

    name: str
    version: Version | None
    kind: LockedKind
    url: str
    sha256: str | None = None
    size: int | None = None
    commit: str | None = None
    subdirectory: str | None = None
    editable: bool = False
    vendor: str | None = None
    page: str | None = None
    """The vendor's page that lists it."""
    binaries: tuple[Mapping[str, Any], ...] = ()
    build_files: tuple[Locked, ...] = ()
    """For source code, the wheels that build it."""
    fallback: Locked | None = None
    """The variant to take on a machine that lacks the system libraries of this one."""
    dependencies: tuple[str, ...] = ()
    community: bool = False
    """Whether it is a community build, which the package's own authors did not publish."""
    patches: tuple[str, ...] = ()
    place: IndexLocation | None = None
    """The index that it came from, if an option or the project's files named that."""
    built_from: str | None = None
    """For a wheel that ``lock --build`` compiled from a folder or a URL, that source as the inputs write it."""
    requires_dist: tuple[str, ...] | None = None
    """For a folder, what it required when it was locked. None in a lock that does not say."""
    stands_in_for: tuple[str, ...] = ()
    """The other variants of this package that were required, and that it takes the place of."""
    held_back: str | None = None
    """Why it is at this version, if the proof failed with the one that was chosen first."""
    sections: frozenset[Section] = frozenset()
    """The extras and groups that need it. Empty if it is needed without them."""

    @property
    def filename(self) -> str:
        return filename(self.url)

    @property
    def is_file(self) -> bool:
        return self.kind not in (LockedKind.VCS, LockedKind.DIRECTORY)

    @property
    def link(self) -> Link:
        source = Source(self.vendor) if self.vendor else None
        return Link(self.url, self.filename, self.sha256, self.size, source=source, locked=True)

    @property
    def pip_url(self) -> str:
        """Its URL as pip takes it, with no spaces."""
        url = self.url
        if self.kind is LockedKind.VCS:
            url = f"git+{url}@{self.commit}"
        url = variables.quoted(url, safe="%/:@+=?&~,")
        parts = {"sha256": self.sha256, "subdirectory": self.subdirectory}
        if fragment := "&".join(f"{key}={quote(value)}" for key, value in parts.items() if value):
            return f"{url}#{fragment}"
        return url

    def patches_from(self, catalog: Catalog) -> tuple[Patch, ...]:
        """Return the catalog's patches that this entry names. Raise an error if the catalog lacks one."""
        known = {}
        for patch in catalog.patches:
            if patch.package == self.name and self.version in patch.versions:
                known[patch.name] = patch
        for name in self.patches:
            if name not in known:
                raise bad_input(f"The lock gives {self} the patch {name}, which is not known.", "Upgrade wheelfit.")
        return tuple(known[name] for name in self.patches)

    def with_nested(self) -> Iterator[Locked]:
        """Yield this entry, and then those that installing it may need: its build tools and its fallback."""
        yield self
        yield from self.build_files
        if self.fallback:
            yield self.fallback

    def __str__(self) -> str:
        if self.version:
            return f"{self.name} {self.version}"
        return self.name


@dataclass(frozen=True)
class HeldSections:
    """The extras and groups of one lock."""

    offered: frozenset[Section] = frozenset()
    """Those that no option and no table names."""
    defaults: frozenset[Section] = frozenset()
    """Those that a plain ``sync`` installs: the named ones, and the default groups among the offered."""
    given_up: frozenset[Section] = frozenset()
    """Those that could not be locked, and are not tried again unasked."""

    @property
    def all(self) -> frozenset[Section]:
        return self.offered | self.defaults


@dataclass(frozen=True)
class Inputs:
    """The command that made a lock. Paths start from the lock's folder."""

    requirements: tuple[str, ...] = ()
    editables: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    constraint_files: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()
    """The other options that decide the result, each as ``NAME`` or ``NAME=VALUE``: such as ``pre`` and ``as-of=``."""
    expanded: tuple[str, ...] = ()
    """The requirements that all of those expanded to. If they now expand to any others, the lock is stale."""
    constraints: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    """The index options, each as ``OPTION=LOCATION``; and ``no-index``."""
    project: tuple[str, ...] = ()
    """What the project's files state beside requirements, each as ``KEY=VALUE``. It is compared, and not reused."""
    offered: tuple[str, ...] = ()
    defaults: tuple[str, ...] = ()
    given_up: tuple[str, ...] = ()
    """These three are the fields of ``HeldSections``, each as ``extra NAME`` or ``group NAME``."""
    optional: tuple[str, ...] = ()
    """Those of ``expanded`` that only extras and groups have, each as ``group NAME: REQUIREMENT``."""

    @property
    def held(self) -> HeldSections:
        lists = self.offered, self.defaults, self.given_up
        return HeldSections(*(frozenset(map(Section.parse, texts)) for texts in lists))

    @property
    def sections_by_requirement(self) -> dict[str, set[Section]]:
        found: dict[str, set[Section]] = {}
        for entry in self.optional:
            section, _, text = entry.partition(": ")
            found.setdefault(text, set()).add(Section.parse(section))
        return found

    def settings(self, name: str) -> list[str]:
        """Return the values of the switches ``NAME=VALUE``."""
        values = []
        for switch in self.switches:
            key, _, value = switch.partition("=")
            if key == name:
                values.append(value)
        return values

    def setting(self, name: str) -> str | None:
        """Return the value of the first switch ``NAME=VALUE``, or None."""
        return next(iter(self.settings(name)), None)


@dataclass(frozen=True)
class Lock:
    """The content of a lock file, for one target."""

    path: Path
    target: Target
    """With the torch that it is for, and only the GPUs that were named."""
    packages: tuple[Locked, ...]
    requires: Mapping[str, Version] = field(default_factory=dict)
    """What must be installed already, because no index has that build."""
    inputs: Inputs = Inputs()
    described: bool = False
    """Whether its target was described, and not one on the machine that made it."""
    chose_torch: bool = False
    """Whether a described target had no torch of its own."""
    needs: tuple[str, ...] | None = None
    """What the packages of ``requires`` require. None in a lock of 0.1.0, which has no ``dependencies`` either."""
    undeclared: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By package, the requirements on what a proof found that it imports without declaring it."""

    @property
    def is_ours(self) -> bool:
        """Whether wheelfit made it. Another tool's lock has no target or inputs of its own."""
        return self.inputs != Inputs() or self.needs is not None

    @property
    def variables(self) -> list[str]:
        """The variables that must be set to fetch its files."""
        urls = []
        for package in self.packages:
            urls += [entry.url for entry in package.with_nested()]
        return list(variables.used_in(urls))

    def get(self, name: str) -> Locked | None:
        return next((package for package in self.packages if package.name == name), None)

    @property
    def prerequisites(self) -> list[str]:
        """The packages of ``requires``, as they are shown to the user."""
        shown = []
        for name, version in self.requires.items():
            if name == TORCH:
                shown.append(str(self.target.torch))
            else:
                shown.append(f"{name} {version}")
        return shown

    def differences(self, target: Target) -> list[str]:
        """Return how a target's Python and platform differ from the lock's, as phrases for a message."""
        pairs = [(describe(self.target), describe(target)) for describe in (_python_of, _platform_of)]
        if self.target.jetpack and target.jetpack and jetson_build(self.target) != jetson_build(target):
            pairs.append((f"JetPack {self.target.jetpack}", f"JetPack {target.jetpack}"))
        return [f"it is for {locked}, and this is {actual}" for locked, actual in pairs if locked != actual]

    def torch_difference(self, torch: Torch | None) -> str | None:
        """Return why an installed torch is not the one that the lock is for, or None if it is."""
        locked = self.target.torch
        if torch is None:
            if locked and TORCH in self.requires:
                return f"it is for {locked}, and there is no torch here"
            return None
        if locked:
            return _build_difference(locked, torch)
        entry = self.get(TORCH)  # another tool's lock names only a version
        if entry and entry.version and not keeps_torch(torch, [Requirement.pin(TORCH, entry.version)]):
            return f"it holds {entry}, and this is {torch}"
        return None


def _python_of(target: Target) -> str:
    suffix = "t" if target.free_threaded else ""
    return f"Python {target.python_minor}{suffix}"


def _platform_of(target: Target) -> str:
    return f"{target.platform} {target.machine}"


def _build_difference(locked: Torch, installed: Torch) -> str | None:
    """Return how two torches differ in release, device or C++ ABI, or None if they do not."""
    if not keeps_torch(installed, [Requirement.pin(TORCH, locked.release)], locked.device):
        return f"it is for {locked}, and this is {installed}"
    if None not in (locked.cxx11_abi, installed.cxx11_abi) and locked.cxx11_abi != installed.cxx11_abi:
        return f"it is for a torch with the {_abi_of(locked)} ABI, and this one has the {_abi_of(installed)} ABI"
    return None


def _abi_of(torch: Torch) -> str:
    return "C++11" if torch.cxx11_abi else "pre-C++11"
