"""A package's way to the GPU, where that does not lead through torch: its libraries, its CUDA and what it loads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from wheelfit.binary.contents import Contents
from wheelfit.binary.model import Library
from wheelfit.binary.torch_symbols import is_bound_to_torch
from wheelfit.fit.extension import by_file_name
from wheelfit.target.model import numbers
from wheelfit.target.nvidia import cuda_for_ptx
from wheelfit.target.nvidia_libraries import CUDNN, NvidiaFile, cuda_of_files, nvidia_files

Release = tuple[int, ...]

_CUDA_IN_PATH = re.compile(r"(?<![a-z])cu(?:da)?_?(1\d)(\d)?(?!\d)")
_NVIDIAS_OWN = re.compile(
    r"(?i)(lib)?(cu(dart|blas|dnn|fft|rand|solver|sparse|pti|tensor)|nccl|npp|nv(rtc|jitlink|jpeg|perf|shmem))"
)
_CUDNN_PART = re.compile(r"(lib)?cudnn_ops")
_FIRST_SPLIT_CUDNN = 8


@dataclass(frozen=True)
class GpuBuild:
    """The libraries through which a package uses one CUDA."""

    libraries: Mapping[str, Library]
    """By path, those that hold GPU code or link NVIDIA's libraries. The one with most GPU code is first."""
    own_files: frozenset[str]
    """The names of all libraries in the package."""

    @property
    def main_path(self) -> str:
        return next(iter(self.libraries))

    @property
    def kernels(self) -> dict[str, Library]:
        """The libraries with a real share of its GPU code. There may be one for each GPU."""
        most = self.libraries[self.main_path].fatbin[1]
        return {path: each for path, each in self.libraries.items() if each.containers and each.fatbin[1] >= most / 4}

    @cached_property
    def cuda(self) -> int | None:
        """The major release of its CUDA, by the names of what it loads; or else by the version of its PTX."""
        for library in self.libraries.values():
            if cuda := cuda_of_files(library.needed) or cuda_of_files(library.opened):
                return cuda
        isas = [code.ptx for library in self.kernels.values() for code in library.codes if code.ptx]
        return numbers(cuda_for_ptx(max(isas)))[0] if isas else None

    @cached_property
    def needs(self) -> dict[NvidiaFile, str]:
        """NVIDIA's libraries that it loads and does not hold, each with the path of a library that loads it."""
        found: dict[NvidiaFile, str] = {}
        for path, library in self.libraries.items():
            for file in self._loaded_by(library):
                found.setdefault(file, path)
        return found

    def _loaded_by(self, library: Library) -> Iterator[NvidiaFile]:
        opened = nvidia_files(library.opened)
        # Of a library that it names in several releases, it takes whichever is there.
        fixed = [file for file in opened if len({each.number for each in opened if each.library == file.library}) == 1]
        for file in (*nvidia_files(library.needed), *fixed):
            if file.cudas and self.cuda and self.cuda not in file.cudas:  # a part for another CUDA
                continue
            if file.library == CUDNN and self.kernels and not library.containers:  # an optional binding
                continue
            if file.name.lower() not in self.own_files:
                yield file
            elif self._is_only_cudnns_front(file):
                yield file._replace(name=re.sub(r"-\w+|(?<=\d)(\.\d+)+$", "", file.name))

    def _is_only_cudnns_front(self, file: NvidiaFile) -> bool:
        """Return whether a file is a copy of cuDNN without the parts that it opens, in which all the work is done."""
        is_split = file.library == CUDNN and file.number >= _FIRST_SPLIT_CUDNN
        return is_split and not any(map(_CUDNN_PART.match, self.own_files))


def gpu_builds(contents: Contents) -> dict[Release, GpuBuild]:
    """Return a package's builds by the CUDA that their paths name. Most packages have one, under ``()``.

    Empty if it has no GPU code, or if some of that is in a torch extension.
    """
    if any(library.containers and is_bound_to_torch(library) for library in contents.libraries.values()):
        return {}
    found = {path: library for path, library in contents.libraries.items() if _leads_to_the_gpu(path, library)}
    paths = sorted(found, key=lambda path: -found[path].fatbin[1])
    own_files = frozenset(name.lower() for name in by_file_name(contents.libraries))
    releases = {_cuda_in_path(path) for path in paths} - {()}
    if len(releases) < 2:
        return {(): GpuBuild({path: found[path] for path in paths}, own_files)} if paths else {}
    return {
        release: GpuBuild({path: found[path] for path in paths if _cuda_in_path(path) == release}, own_files)
        for release in sorted(releases)
    }


def _leads_to_the_gpu(path: str, library: Library) -> bool:
    if is_bound_to_torch(library) or _NVIDIAS_OWN.match(basename(path)):
        return False
    return bool(library.containers or nvidia_files(library.needed))


def _cuda_in_path(path: str) -> Release:
    found = _CUDA_IN_PATH.search(path.partition("/")[2])
    if not found:
        return ()
    return tuple(int(number) for number in found.groups() if number)


def nearest_release(releases: list[Release], cuda: Release) -> Release | None:
    """Return the build that a package takes for a CUDA: of that major release, the last up to it, or else the first."""
    same_major = sorted(release for release in releases if release[0] == cuda[0])
    return max((release for release in same_major if release <= cuda), default=next(iter(same_major), None))


def needs_cuda_to_load(contents: Contents) -> bool:
    """Return whether none of a package's libraries loads without NVIDIA's, but for those that only others link."""
    by_name = by_file_name(contents.libraries)
    linked = {id(by_name[name]) for each in contents.libraries.values() for name in each.needed if name in by_name}
    entries = [library for library in contents.libraries.values() if id(library) not in linked]
    return all(_links_cuda(library, by_name) for library in entries)


def _links_cuda(library: Library, own: Mapping[str, Library]) -> bool:
    names = list(library.needed)
    for name in names:  # it grows during the loop
        if name in own:
            names += [other for other in own[name].needed if other not in names]
    return bool(nvidia_files(name for name in names if name not in own))
