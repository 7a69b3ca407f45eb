"""Finding an earlier build of a folder's extension, made from exactly the sources that it has now."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from wheelfit.build import git
from wheelfit.build.walk import EntryKind, source_files, walk
from wheelfit.index.files import SourceTree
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
        wheel = _wheel(Path(self.wheel))
        if self.editable_wheel:
            return Compiled(wheel, _wheel(Path(self.editable_wheel)))
        return Compiled(wheel)

    def has_its_wheels(self) -> bool:
        """Return whether its wheels are still in the cache."""
        return all(map(os.path.isfile, filter(None, (self.wheel, self.editable_wheel))))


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


def _counted(tree: SourceTree, hashes: Mapping[str, str]) -> dict[str, str]:
    """Return the hashes that a build depends on. For an editable one, only which folders hold modules counts."""
    found = {}
    for name, sha256 in hashes.items():
        folder, _, file = name.rpartition("/")
        if tree.editable and file.endswith(".py"):
            placeholder = "<package>" if file == "__init__.py" else "<modules>"
            found[f"{folder}/{placeholder}"] = ""
        else:
            found[name] = sha256
    return found


def built_from(tree: SourceTree, hashes: Mapping[str, str], read: Collection[str], wheel: LocalWheel) -> dict[str, str]:
    """Return the hashes that a build depends on: the sources', and those of other files that it read or packed."""
    others = list(read)
    if not tree.editable:
        others += _packed_data(tree.folder, wheel)
    found = _counted(tree, hashes)
    for name in others:
        if sha256 := hashes.get(name) or hash_of(tree.folder / name):
            found[name] = sha256
    return found


def _packed_data(folder: Path, wheel: LocalWheel) -> Iterator[str]:
    """Yield the data files that are in a wheel. Large ones are only linked into a copy, so no read of them is seen."""
    with open_wheel(wheel.path, wheel.filename) as archive:
        packed = {part for name in archive.namelist() for part in name.split("/")}
    for path, kind in walk(folder):
        files = [path] if kind in (EntryKind.DATA, EntryKind.DATA_SET) else []
        if kind is EntryKind.DATA_SET and path.name in packed and path.is_dir():
            files = list(path.rglob("*"))
        yield from (file.relative_to(folder).as_posix() for file in files if file.name in packed and file.is_file())


def hash_of(path: Path) -> str:
    """Return a file's sha256, or nothing if there is no file to read."""
    with suppress(OSError):
        return sha256_of(path)
    return ""


def keep_build(tree: SourceTree, target: Target, cache: Cache, build: KeptBuild) -> None:
    builds = [build, *_builds(tree, target, cache)][:_MOST_BUILDS]
    cache.put("trees-2", _key(tree, target), {"builds": [asdict(each) for each in builds]})


def kept_build(tree: SourceTree, target: Target, cache: Cache) -> Compiled | None:
    """Return what was compiled from this folder as it is now, for this torch and these GPUs."""
    if not (tree.source.dir_info or tree.editable):
        return None
    builds = _builds(tree, target, cache)
    if not builds:
        return None
    now = _counted(tree, source_hashes(tree.folder))
    for build in builds:
        if _can_be_reused(build, now, tree.folder):
            return build.wheels()
    return None


def _can_be_reused(build: KeptBuild, now: Mapping[str, str], folder: Path) -> bool:
    return build.has_its_wheels() and _is_current(build, now, folder) and not _would_replace_shipped(build, folder)


def _is_current(build: KeptBuild, now: Mapping[str, str], folder: Path) -> bool:
    """Return whether each file is as the build found it, or as installing the build left it."""
    for name in {*now, *build.sources}:
        found = now.get(name)
        if found is None:
            found = hash_of(folder / name) or None
        is_an_output = found is not None and found == build.outputs.get(name)
        if found != build.sources.get(name) and not is_an_output:
            return False
    return True


def _would_replace_shipped(build: KeptBuild, folder: Path) -> bool:
    """Return whether the checkout now ships a file of its own where the build has an output."""
    existing = [folder / name for name in build.outputs if os.path.lexists(folder / name)]
    if not existing:
        return False
    tracked = set(git.tracked_files(folder))
    return any(path in tracked or path.is_symlink() for path in existing)


def _builds(tree: SourceTree, target: Target, cache: Cache) -> list[KeptBuild]:
    return [KeptBuild(**each) for each in (cache.get("trees-2", _key(tree, target)) or {}).get("builds", ())]


def _key(tree: SourceTree, target: Target) -> str:
    gpus = sorted({gpu.compute for gpu in target.driver.gpus}), os.environ.get("TORCH_CUDA_ARCH_LIST")
    torch = (target.torch.build, target.torch.cxx11_abi) if target.torch else None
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
        """Return the files that were read. Where the file system does not record that, all count."""
        access_times = {}
        for name, status in self._files():
            if name in self._before and not stat.S_ISLNK(status.st_mode):
                access_times[name] = status.st_atime_ns
        return [name for name, time in access_times.items() if time] or list(access_times)

    def written(self, but: Collection[str]) -> list[str]:
        """Return the files that are new or have changed, other than those in ``but``."""
        now = {name: (status.st_mtime_ns, status.st_size) for name, status in self._files()}
        return [name for name in now if now[name] != self._before.get(name) and name not in but]

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        for parent, folders, names in os.walk(self._copy):
            folders[:] = [name for name in folders if name != ".git" and not name.endswith(".egg-info")]
            for name in names:
                path = Path(parent, name)
                if os.path.isfile(path) and path.resolve().is_relative_to(self._copy):
                    yield path.relative_to(self._copy).as_posix(), path.lstat()
