"""Telling whether a folder's extension has been compiled before, from these very sources."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from wheelfit.build import git
from wheelfit.build.walk import Kind, source_files, walk
from wheelfit.index.files import Tree
from wheelfit.network.cache import Cache
from wheelfit.target.model import Target
from wheelfit.util.archives import LocalWheel, open_wheel
from wheelfit.util.files import sha256_of

# These count only if the build has read them: documents, locks, hidden files, and what other builds leave.
_NO_SOURCE = re.compile(
    r".*\.(md|rst|o|obj|pyd|pyc|whl|(cpython-[\w-]+|abi3)\.so)|(.*/)?(_(C|ext)\.so|pylock\.[^/]*|\.[^/]*(/.*)?)"
    r"|.*\.egg-info/.*"
)
_MOST_BUILDS = 8


@dataclass(frozen=True)
class KeptBuild:
    wheel: str
    editable_wheel: str | None
    sources: Mapping[str, str]
    """The sha256 of each file that it was built from, by its path in the tree."""
    outputs: Mapping[str, str]
    """The same for the files that an editable install puts into the tree."""

    def wheels(self) -> Compiled:
        editable = Path(self.editable_wheel) if self.editable_wheel else None
        return Compiled(_wheel(Path(self.wheel)), _wheel(editable) if editable else None)


@dataclass(frozen=True)
class Compiled:
    wheel: LocalWheel
    editable: LocalWheel | None = None


def _wheel(path: Path) -> LocalWheel:
    return LocalWheel(path, path.name, path.parent.name)


def source_hashes(folder: Path) -> dict[str, str]:
    """Return the sha256 of each source file, by its path in the folder."""
    names = (path.relative_to(folder).as_posix() for path in source_files(folder))
    return {name: hash_of(folder / name) for name in names if not _NO_SOURCE.fullmatch(name)}


def _counted(tree: Tree, hashes: Mapping[str, str]) -> dict[str, str]:
    """Leave out the modules of an editable install. It depends only on which folders hold some."""
    found = {}
    for name, sha256 in hashes.items():
        folder, _, file = name.rpartition("/")
        if tree.editable and file.endswith(".py"):
            found[f"{folder}/<package>" if file == "__init__.py" else f"{folder}/<modules>"] = ""
        else:
            found[name] = sha256
    return found


def built_from(tree: Tree, hashes: Mapping[str, str], read: Collection[str], wheel: LocalWheel) -> dict[str, str]:
    """Return the hashes that a build depends on: the sources', and those of other files that it read or packed."""
    others = list(read)
    if not tree.editable:  # large data is only linked to, so that its reading is not seen
        with open_wheel(wheel.path, wheel.filename) as archive:
            packed = {name.rpartition("/")[2] for name in archive.namelist()}
        data = (path for path, kind in walk(tree.folder) if kind is Kind.DATA and path.name in packed)
        others += [path.relative_to(tree.folder).as_posix() for path in data]
    found = {name: hashes.get(name) or hash_of(tree.folder / name) for name in others}
    return _counted(tree, hashes) | {name: sha256 for name, sha256 in found.items() if sha256}


def hash_of(path: Path) -> str:
    """Return a file's sha256, or nothing if there is no file to read."""
    with suppress(OSError):
        return sha256_of(path)
    return ""


def keep_build(tree: Tree, target: Target, cache: Cache, build: KeptBuild) -> None:
    builds = [build, *_builds(tree, target, cache)][:_MOST_BUILDS]
    cache.put("trees-2", _key(tree, target), {"builds": [asdict(each) for each in builds]})


def kept_build(tree: Tree, target: Target, cache: Cache) -> Compiled | None:
    """Find what was compiled from this very folder as it is now, for this torch and these GPUs."""
    builds = _builds(tree, target, cache) if tree.source.dir_info or tree.editable else []
    now = _counted(tree, source_hashes(tree.folder)) if builds else {}
    for build in builds:
        is_there = all(os.path.isfile(path) for path in (build.wheel, build.editable_wheel) if path)
        if is_there and _is_current(build, now, tree.folder) and not _would_replace_shipped(build, tree.folder):
            return build.wheels()
    return None


def _is_current(build: KeptBuild, now: Mapping[str, str], folder: Path) -> bool:
    for name in {*now, *build.sources}:
        found = now[name] if name in now else hash_of(folder / name) or None
        if found != build.sources.get(name) and (found is None or found != build.outputs.get(name)):
            return False
    return True


def _would_replace_shipped(build: KeptBuild, folder: Path) -> bool:
    """Tell whether the checkout has since come to ship a file in the place of an output."""
    places = [folder / name for name in build.outputs if os.path.lexists(folder / name)]
    tracked = set(git.tracked_files(folder)) if places else set()
    return any(place in tracked or place.is_symlink() for place in places)


def _builds(tree: Tree, target: Target, cache: Cache) -> list[KeptBuild]:
    return [KeptBuild(**each) for each in (cache.get("trees-2", _key(tree, target)) or {}).get("builds", ())]


def _key(tree: Tree, target: Target) -> str:
    gpus = sorted({gpu.compute for gpu in target.driver.gpus}), os.environ.get("TORCH_CUDA_ARCH_LIST")
    torch = target.torch and (target.torch.build, target.torch.cxx11_abi)
    return f"{tree.folder} {tree.editable} {torch} {target.abi_tag} {gpus}"


class Watch:
    """Finds out which files of a copy a build reads and writes, by their times."""

    def __init__(self, copy: Path) -> None:
        self._copy = copy
        self._before = {}
        for name, status in self._files():
            if not stat.S_ISLNK(status.st_mode):
                os.utime(copy / name, ns=(0, status.st_mtime_ns))
            self._before[name] = status.st_mtime_ns, status.st_size

    def read(self) -> list[str]:
        """List the files that were read. Where the file system does not record that, all count."""
        files = {name: status for name, status in self._files() if not stat.S_ISLNK(status.st_mode)}
        old = [name for name in files if name in self._before]
        return [name for name in old if files[name].st_atime_ns] or old

    def written(self, but: Collection[str]) -> list[str]:
        now = {name: (status.st_mtime_ns, status.st_size) for name, status in self._files()}
        return [name for name in now if now[name] != self._before.get(name) and name not in but]

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        for parent, folders, names in os.walk(self._copy):
            folders[:] = [name for name in folders if name != ".git" and not name.endswith(".egg-info")]
            for path in (Path(parent, name) for name in names):
                if os.path.isfile(path) and path.resolve().is_relative_to(self._copy):
                    yield path.relative_to(self._copy).as_posix(), path.lstat()
