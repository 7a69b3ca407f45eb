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
from wheelfit.findings import bad_input
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.links import Link, Source
from wheelfit.network.urls import filename
from wheelfit.planner.problem import keeps_torch
from wheelfit.target.model import Target, Torch

DEFAULT_NAME = "pylock.toml"


def input_key(field: str) -> str:
    """Give the key under which the file holds a field of ``Inputs``."""
    return "needs" if field == "expanded" else field.replace("_", "-")


class Kind(str, Enum):
    """The values are the keys of PEP 751."""

    WHEEL = "wheels"
    SDIST = "sdist"
    ARCHIVE = "archive"
    """A file that is meant by its URL: every torch-bound wheel, since one name covers many builds."""
    VCS = "vcs"
    DIRECTORY = "directory"


@dataclass(frozen=True)
class Locked:
    name: str
    version: Version | None
    kind: Kind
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
    """Whether ``vendor`` is not the package's own."""
    patches: tuple[str, ...] = ()
    place: Place | None = None
    """The index that it came from, if an option or the project's files named that."""
    built_from: str | None = None
    """For a wheel that ``lock --build`` compiled from a folder or a URL, that as the inputs spell it."""
    requires_dist: tuple[str, ...] | None = None
    """For a folder, what it required when it was locked. None in a lock that does not say."""
    stands_in_for: tuple[str, ...] = ()
    """The other variants of this package that were required, and that it takes the place of."""

    @property
    def filename(self) -> str:
        return filename(self.url)

    @property
    def is_file(self) -> bool:
        return self.kind not in (Kind.VCS, Kind.DIRECTORY)

    @property
    def link(self) -> Link:
        source = Source(self.vendor) if self.vendor else None
        return Link(self.url, self.filename, self.sha256, self.size, source=source, locked=True)

    @property
    def pip_url(self) -> str:
        """Its URL as pip takes it, in one word."""
        url = f"git+{self.url}@{self.commit}" if self.kind is Kind.VCS else self.url
        parts = {"sha256": self.sha256, "subdirectory": self.subdirectory}
        fragment = "&".join(f"{key}={quote(value)}" for key, value in parts.items() if value)
        return variables.quoted(url, safe="%/:@+=?&~,") + (f"#{fragment}" if fragment else "")

    def patches_from(self, catalog: Catalog) -> tuple[Patch, ...]:
        known = {p.name: p for p in catalog.patches if p.package == self.name and self.version in p.versions}
        if unknown := [name for name in self.patches if name not in known]:
            raise bad_input(f"The lock gives {self} the patch {unknown[0]}, which is not known.", "Upgrade wheelfit.")
        return tuple(known[name] for name in self.patches)

    def with_its_own(self) -> Iterator[Locked]:
        """Yield itself, and all that it may take to install it."""
        yield from (self, *self.build_files, *filter(None, [self.fallback]))

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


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
    """What all of that came to. If it comes to anything else, the lock is stale."""
    constraints: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    """The index options, each as ``OPTION=LOCATION``; and ``no-index``."""
    project: tuple[str, ...] = ()
    """What the project's files state beside requirements, each as ``KEY=VALUE``. It is compared, and not reused."""

    def settings(self, name: str) -> list[str]:
        """List the values of the switches ``NAME=VALUE``."""
        return [value for key, _, value in (switch.partition("=") for switch in self.switches) if key == name]

    def setting(self, name: str) -> str | None:
        return next(iter(self.settings(name)), None)


@dataclass(frozen=True)
class Lock:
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

    @property
    def is_ours(self) -> bool:
        """Whether wheelfit made it. Another tool's lock has no target or inputs of its own."""
        return self.inputs != Inputs() or self.needs is not None

    @property
    def variables(self) -> list[str]:
        """The variables that must be set to fetch its files."""
        return list(variables.used_in(file.url for package in self.packages for file in package.with_its_own()))

    def get(self, name: str) -> Locked | None:
        return next((package for package in self.packages if package.name == name), None)

    @property
    def prerequisites(self) -> list[str]:
        return [str(self.target.torch) if n == TORCH else f"{n} {v}" for n, v in self.requires.items()]

    def differences(self, target: Target) -> list[str]:
        """List how a target's Python and platform differ from the lock's."""

        def python(of: Target) -> str:
            return f"Python {of.python_minor}{'t' if of.free_threaded else ''}"

        pairs = [(python(self.target), python(target)), [f"{t.platform} {t.machine}" for t in (self.target, target)]]
        return [f"it is for {ours}, and this is {theirs}" for ours, theirs in pairs if ours != theirs]

    def torch_difference(self, torch: Torch | None) -> str | None:
        """Say why an installed torch is not the one that the lock is for."""
        ours, held = self.target.torch, self.get(TORCH)
        if torch is None:
            return f"it is for {ours}, and there is no torch here" if ours and TORCH in self.requires else None
        if ours is None:  # another tool's lock names only a version
            fits = not (held and held.version) or keeps_torch(torch, [Requirement.pin(TORCH, held.version)])
            return None if fits else f"it holds {held}, and this is {torch}"
        if not keeps_torch(torch, [Requirement.pin(TORCH, ours.release)], ours.device):
            return f"it is for {ours}, and this is {torch}"
        if None not in (ours.cxx11_abi, torch.cxx11_abi) and ours.cxx11_abi != torch.cxx11_abi:
            abis = ["C++11" if each.cxx11_abi else "pre-C++11" for each in (ours, torch)]
            return f"it is for a torch with the {abis[0]} ABI, and this one has the {abis[1]} ABI"
        return None
