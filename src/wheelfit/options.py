"""The options that every job shares. Each field is the command-line option of the same name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

PathLike = str | os.PathLike[str]
LINK_MODES = ("clone", "hardlink", "copy")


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
    link_mode: str | None = None

    @property
    def describes(self) -> bool:
        """Whether they describe a target that is not here."""
        fields = (self.torch, self.cuda, self.python_version, self.platform, self.glibc, self.cxx11_abi)
        return any(value is not None for value in fields)

    def target_argv(self) -> list[str]:
        """List those that name or describe the Python and its platform, as they are written in a command."""
        values = {"--python": self.python, "--python-version": self.python_version}
        values |= {"--platform": self.platform, "--glibc": self.glibc}
        return [word for option, value in values.items() if value for word in (option, os.fspath(value))]

    def place_argv(self, venv: PathLike | None = None) -> list[str]:
        """List the options that name the environment to install into."""
        python = ["--python", os.fspath(self.python)] if self.python else []
        return [*python, *(["--user"] if self.user else []), *(["--venv", os.fspath(venv)] if venv else [])]

    def torch_argv(self) -> list[str]:
        values = {"--torch": self.torch, "--cuda": self.cuda}
        return [word for option, value in values.items() if value for word in (option, value)]

    def places(self) -> list[tuple[str, str]]:
        """List the indexes and find-links pages, each with its option."""
        lists = {"--extra-index-url": self.extra_index_urls, "--find-links": self.find_links}
        lists["--index-url"] = [self.index_url] if self.index_url else []
        return [(option, location) for option, locations in lists.items() for location in locations]

    def argv(self) -> list[str]:
        """List those that say where wheels come from and what they must run on, as they are written in a command."""
        single = {"--driver": self.driver, "--mirror": self.mirror, "--cache-dir": self.cache_dir, "-i": self.index_url}
        single |= {"--exclude-newer": self.exclude_newer, "--as-of": self.as_of, "--link-mode": self.link_mode}
        repeated: dict[str, Sequence[PathLike]] = {
            "--gpu": self.gpus,
            "--target": self.targets,
            "--indexes": self.indexes,
            "--allow-source": self.allow_sources,
            "--extra-index-url": self.extra_index_urls,
            "-f": self.find_links,
            "--trusted-host": self.trusted_hosts,
            "--only-binary": self.only_binary,
            "--extra": self.extras,
            "--group": self.groups,
            "--override": self.overrides,
            "--skip": self.skip,
            **{option: [value] for option, value in single.items() if value is not None},
        }
        flags = {
            "--offline": self.offline,
            "--no-index": self.no_index,
            "--pre": self.pre,
            "--community": self.community,
            "--patch": self.patch,
            "--no-build-isolation": self.no_build_isolation,
            "--require-hashes": self.require_hashes,
        }
        pairs = (word for option, values in repeated.items() for value in values for word in (option, os.fspath(value)))
        return [*pairs, *(flag for flag, given in flags.items() if given)]


def as_list(words: Sequence[str] | str) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
