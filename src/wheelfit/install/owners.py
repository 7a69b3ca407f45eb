"""Which files belong to an installed package, whoever installed it. Only a record says so: pip's, or conda's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from wheelfit.findings import Cause, failure
from wheelfit.install.conda import CondaPackage, conda_package_of, conda_packages
from wheelfit.install.paths import Bytecode, files_below, is_file
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment

EASY_INSTALL = "easy-install.pth"
_SCRIPT_ENDINGS = ("", ".exe", "-script.py", "-script.pyw", ".exe.manifest") if os.name == "nt" else ("",)


@dataclass(frozen=True)
class Owner:
    """A package that lists a file."""

    name: str
    dist: Distribution | None = None
    """None for a conda package."""


class Owners:
    """The files of an environment, divided between the packages that a plan removes and those that stay."""

    def __init__(self, environment: Environment, outgoing: Iterable[str]) -> None:
        names = set(outgoing)
        ours = [dist for dist in environment.distributions if environment.owns(dist)]
        self._environment = environment
        self.leaving = [dist for dist in ours if dist.name in names]
        self._staying = [dist for dist in ours if dist.name not in names]

    def to_remove(self) -> list[str]:
        """Return all that uninstalling the leaving packages removes, shared files included."""
        return list(dict.fromkeys(chain.from_iterable(map(self._files_of, self.leaving))))

    def is_leaving_with(self, path: str, digest: str | None) -> bool:
        """Return whether a leaving package's RECORD lists the file with these contents."""
        return (path, f"sha256={digest}") in self._leaving_rows

    def is_in_a_leaving_conda_package(self, path: str) -> bool:
        return any(path in package.files for package in self._leaving_conda_packages)

    def staying(self, paths: Iterable[str]) -> dict[str, Owner]:
        """Return those of the paths that a staying package lists, each with that package."""
        wanted = set(paths)
        if not wanted:
            return {}
        owners: dict[str, Owner] = {}
        for package in self._staying_conda_packages:
            owners |= dict.fromkeys(wanted & package.files, Owner(f"conda's {package.name}"))
        for path, dist in listed_by(wanted, self._staying).items():
            owners[path] = Owner(dist.name, dist)
        return owners

    def stays_below(self, folder: str) -> bool:
        """Return whether a staying package lists a file in this folder."""
        prefix = os.path.join(folder, "")
        lists = [*map(_recorded, self._staying), *(package.files for package in self._staying_conda_packages)]
        return any(path.startswith(prefix) for path in chain.from_iterable(lists))

    @cached_property
    def _leaving_rows(self) -> set[tuple[str, str]]:
        rows: set[tuple[str, str]] = set()
        for dist in self.leaving:
            rows.update(zip(_recorded(dist), dist.record.values(), strict=True))
        return rows

    @cached_property
    def _leaving_conda_packages(self) -> list[CondaPackage]:
        return list(filter(None, (conda_package_of(dist, self._environment) for dist in self.leaving)))

    @cached_property
    def _staying_conda_packages(self) -> list[CondaPackage]:
        """conda keeps the record of a package that pip or wheelfit has replaced, and that one owns nothing now."""
        condas = {dist.info for dist in self._staying if dist.installer in ("conda", "") or not dist.record}
        return [package for package in conda_packages(self._environment) if package.infos <= condas]

    def _files_of(self, dist: Distribution) -> list[str]:
        """Return a package's files. The source folder of an editable install is never among them."""
        if dist.link:
            return [str(dist.link), *self._scripts_of(dist)]
        if dist.info.name == "EGG-INFO":
            return [*_walk(dist.root), *self._scripts_of(dist)]
        listed = self._listed_files_of(dist)
        paths = [*listed, *_walk(dist.info), *chain.from_iterable(map(Bytecode().of, listed))]
        roots = tuple(os.path.join(root, "") for root in self._environment.scheme.values())
        return [path for path in paths if path.startswith(roots) and is_file(path)]

    def _listed_files_of(self, dist: Distribution) -> list[str]:
        """Return the files in a package's RECORD and in conda's record of it. Raises if there is neither."""
        listed = [*_recorded(dist), *self._conda_files_of(dist)]
        if not listed:
            message = f"{dist} was installed without a list of its files, so it cannot be replaced safely."
            fix = "Remove it with the tool that installed it, or use a new environment (--venv DIR)."
            raise failure(Cause.ENVIRONMENT_UNWRITABLE, message, dist.name, fix)
        if dist.checkout and not dist.site.is_relative_to(dist.checkout):  # a RECORD of 0.1.0 claims libraries there
            return [path for path in listed if not Path(path).is_relative_to(dist.checkout)]
        return listed

    def _conda_files_of(self, dist: Distribution) -> list[str]:
        """Return the Python files and scripts of its conda package, unless that holds a staying distribution too."""
        package = conda_package_of(dist, self._environment)
        if package is None or any(other.info in package.infos for other in self._staying):
            return []
        roots = tuple(os.path.join(self._environment.scheme[name], "") for name in ("purelib", "platlib", "scripts"))
        return sorted(path for path in package.files if path.startswith(roots))

    def _scripts_of(self, dist: Distribution) -> Iterator[str]:
        """Yield the scripts that setuptools wrote for an egg or an old editable install, which keep no list."""
        from importlib.metadata import PathDistribution  # slow to load

        for entry in PathDistribution(dist.info).entry_points:
            if entry.group in ("console_scripts", "gui_scripts") and Path(entry.name).name == entry.name:
                paths = (str(self._environment.scheme["scripts"] / entry.name) + end for end in _SCRIPT_ENDINGS)
                yield from filter(is_file, paths)


def is_condas(dist: Distribution, environment: Environment) -> bool:
    return dist.installer == "conda" or conda_package_of(dist, environment) is not None


def listed_by(paths: Iterable[str], dists: Iterable[Distribution]) -> dict[str, Distribution]:
    """Return those of the paths that a distribution's RECORD lists, each with that distribution."""
    wanted = set(paths)
    if not wanted:
        return {}
    names = {os.path.basename(path) for path in wanted}
    found = {}
    for dist in dists:
        for name in dist.record:
            if name.rpartition("/")[2] in names:  # much quicker than making each path absolute
                path = os.path.normpath(dist.root / name)
                if path in wanted:
                    found[path] = dist
    return found


def without_path_entries(site: Path, dists: Sequence[Distribution]) -> bytes | None:
    """Return ``easy-install.pth`` without the lines of these eggs and old editables; None if it has none of them."""
    gone = {dist.root for dist in dists if dist.link or dist.info.name == "EGG-INFO"}
    if not gone or not (site / EASY_INSTALL).is_file():
        return None
    lines = (site / EASY_INSTALL).read_bytes().splitlines(keepends=True)
    return b"".join(line for line in lines if (site / os.fsdecode(line.strip())).resolve() not in gone)


def _recorded(dist: Distribution) -> list[str]:
    return [os.path.normpath(os.path.join(dist.root, path)) for path in dist.record]


def _walk(path: Path) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    yield from files_below(path)
