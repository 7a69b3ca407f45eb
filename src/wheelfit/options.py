"""The options that every command shares. Each field is the command-line option of the same name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

PathLike = str | os.PathLike[str]
LINK_MODES = ("clone", "hardlink", "copy")
DEFAULT_TIMEOUT = 300.0  # for each step of the proof; compiling PTX on first use can take minutes


@dataclass(frozen=True, kw_only=True)
class Options:
    python: PathLike | None = None
    """The environment: an interpreter or its folder. By default, the active one."""
    user: bool = False

    torch: str | None = None
    cuda: str | None = None
    python_version: str | None = None
    platform: str | None = None
    glibc: str | None = None
    cxx11_abi: bool | None = None

    gpus: Sequence[str] = ()
    driver: str | None = None
    targets: Sequence[PathLike] = ()

    mirror: PathLike | None = None
    indexes: Sequence[PathLike] = ()
    cache_dir: PathLike | None = None
    no_cache_dir: bool = False
    offline: bool = False
    refresh: bool = False
    community: bool = False
    allow_sources: Sequence[str] = ()
    patch: bool = False

    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    trusted_hosts: Sequence[str] = ()
    no_index: bool = False
    pre: bool = False
    only_binary: Sequence[str] = ()
    no_build_isolation: bool = False

    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    exclude_newer: str | None = None
    as_of: str | None = None
    overrides: Sequence[str] = ()
    require_hashes: bool = False
    skip: Sequence[PathLike] = ()
    include: Sequence[PathLike] = ()
    """What ``--with`` gives."""
    link_mode: str | None = None
    compile_bytecode: bool | None = None
    """By default, what uv's settings say."""

    @property
    def describes(self) -> bool:
        """Whether they describe a target that is not here."""
        fields = (self.torch, self.cuda, self.python_version, self.platform, self.glibc, self.cxx11_abi)
        return any(value is not None for value in fields)

    @property
    def names_hardware(self) -> bool:
        return bool(self.gpus or self.targets or self.driver)

    def places(self) -> list[tuple[str, str]]:
        """Return the indexes and find-links pages, each with its option."""
        found = [("--extra-index-url", location) for location in self.extra_index_urls]
        found += [("--find-links", location) for location in self.find_links]
        if self.index_url:
            found.append(("--index-url", self.index_url))
        return found


def as_list(words: Sequence[str] | str) -> list[str]:
    if isinstance(words, str):
        return [words]
    return list(words)
