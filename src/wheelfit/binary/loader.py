"""What the dynamic loader would find, in a process of the target's Python that has imported torch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from wheelfit.binary.model import Library, Linking
from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_cuda_library, is_torch_library, is_torch_symbol
from wheelfit.target.model import Environment, Target

_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/lib/{}-linux-gnu", "/usr/lib/{}-linux-gnu")
_TAG = "B5cxx11"

Memo = Callable[[str, Callable[[], str]], str]
"""Gives the text that it has kept under a key, or else makes and keeps it."""


class Loader:
    def __init__(self, target: Target, environment: Environment, memo: Memo = lambda _, work: work()) -> None:
        self._memo = memo
        self._target = target
        self._environment = environment
        self._torch = target.torch.folder if target.torch else None
        self._outlines: dict[Path, Library | None] = {}
        self._exports: dict[Path, frozenset[str]] = {}

    @cached_property
    def torch_libraries(self) -> list[Path]:
        """torch's own libraries. conda keeps some in the environment's ``lib``, behind links or not."""
        if self._torch is None:
            return []
        found = {path.name: path for path in self._loaded.values() if is_torch_library(path.name)}
        own = (path for path in sorted((self._torch / "lib").glob("*")) if re.search(r"torch|c10|caffe2", path.name))
        return list((found | {path.name: path for path in own if self._outline(path)}).values())

    def link(self, library: Library, at: Path, siblings: Mapping[str, Library]) -> Linking:
        """Find what a library would lack.

        ``at`` is where it would be installed. ``siblings`` are its distribution's libraries, by file name.
        """
        found = {name: self._find(name, library, at) for name in library.needed if name not in siblings}
        paths = {name: path for name, path in found.items() if path}
        versions = [
            (name, version)
            for name, wanted in library.needed_versions.items()
            if name in paths and (there := self._outline(paths[name])) and there.defined_versions
            for version in wanted
            if version not in there.defined_versions
        ]
        absent = [name for name in found if name not in paths]
        if library.format == "pe":  # Windows has too many ways to find the rest
            absent = [name for name in absent if is_torch_library(name) or is_cuda_library(name)]
        symbols = self._missing_symbols(library, paths, siblings) if self._torch else set()
        untagged = (
            {n.replace(_TAG, "") for p in self.torch_libraries for n in self._torch_exports(p) if _TAG in n}
            if symbols
            else set()
        )
        return Linking(tuple(absent), tuple(versions), tuple(sorted(symbols)), frozenset(symbols & untagged))

    def _missing_symbols(
        self, library: Library, paths: Mapping[str, Path], siblings: Mapping[str, Library]
    ) -> set[str]:
        if library.format == "pe":
            dlls = [name for name in paths if is_torch_library(name)]
            return {symbol for name in dlls for symbol in library.imports[name] - self._torch_exports(paths[name])}
        missing = set(filter(is_torch_symbol, library.undefined)).difference(*(s.exports for s in siblings.values()))
        for path in (*self.torch_libraries, *paths.values()):
            missing -= self._torch_exports(path) if missing else set()
        return missing

    def _torch_exports(self, path: Path) -> frozenset[str]:
        def read() -> str:
            library = read_file(path, gpu_code=False) or Library("elf", "")
            return " ".join(filter(is_torch_symbol, library.exports) if library.format == "elf" else library.exports)

        if path not in self._exports:
            self._exports[path] = frozenset()
            with suppress(OSError, Malformed):
                status = path.stat()
                key = f"{path.name} {status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
                self._exports[path] = frozenset((self._memo(key, read) if status.st_size > 1 << 20 else read()).split())
        return self._exports[path]

    def _outline(self, path: Path) -> Library | None:
        """Read a library without its symbols. Return None for a file that the loader would not take."""
        if path not in self._outlines:
            self._outlines[path] = None
            with suppress(OSError, ValueError, Malformed):
                library = read_file(path, symbols=False, gpu_code=False) if path.is_file() else None
                self._outlines[path] = library if library and library.machine == self._target.machine else None
        return self._outlines[path]

    def _find(self, name: str, library: Library, at: Path) -> Path | None:
        # A library that is loaded already answers to its soname, whatever its file is called.
        return self._loaded.get(name) or self._search(name, library, at, self._inherited)

    def _search(self, name: str, library: Library, at: Path, inherited: Iterable[Path]) -> Path | None:
        if library.format == "pe":
            folders = [at.parent, *self._dll_folders]
        else:
            rpath = [] if library.runpath else [*_expanded(library.rpath, at), *inherited]
            variable = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
            system = (Path(folder.format(self._target.machine)) for folder in _SYSTEM_FOLDERS)
            folders = [*rpath, *variable, *_expanded(library.runpath, at), *self._cached.get(name, ()), *system]
        for folder in folders:
            if os.path.isfile(f"{folder}/{name}") and self._outline(folder / name):
                return folder / name
        return None

    @cached_property
    def _python(self) -> Path:
        return self._environment.python.resolve()

    @cached_property
    def _inherited(self) -> list[Path]:
        """The folders of the executable's RPATH, which serve every library. That is how conda's ``lib`` is found."""
        python = self._outline(self._python)
        return list(_expanded(python.rpath, self._python)) if python and not python.runpath else []

    @cached_property
    def _dll_folders(self) -> list[Path]:
        prefix, cuda = self._environment.prefix, [v for k, v in os.environ.items() if k.startswith("CUDA_PATH")]
        torch = [self._torch / "lib"] if self._torch else []
        return [*torch, prefix / "Library/bin", *(Path(c, "bin") for c in cuda), *map(Path, os.get_exec_path())]

    @cached_property
    def _cached(self) -> dict[str, list[Path]]:
        """The folders of ldconfig's cache, by the names in them."""
        found: dict[str, list[Path]] = {}
        with suppress(OSError):
            for path in re.findall(rb"/[^\0]+\.so[^\0/]*", Path("/etc/ld.so.cache").read_bytes()):
                folder, name = os.path.split(os.fsdecode(path))
                found.setdefault(name, []).append(Path(folder))
        return found

    @cached_property
    def _loaded(self) -> dict[str, Path]:
        """The libraries that Python and torch load, by the names that they were asked for with and by their sonames."""
        preloaded = (
            Path(name) if "/" in name else self._search(name, Library("elf", ""), self._python, ())
            for name in os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
        )
        roots, spare = [*filter(None, preloaded), self._python], []
        if self._torch:
            roots += [self._torch / "lib/libtorch_global_deps.so", *sorted(self._torch.glob("_C.*.so"))]
            # Where its own search fails, torch looks for NVIDIA's packages along sys.path.
            spare = [lib for folder in self._environment.sys_path for lib in sorted(folder.glob("nvidia/*/lib"))]
        loaded: dict[str, Path] = {}
        for root in roots:
            queue = [(root, self._inherited)]
            for path, inherited in queue:
                if (library := self._outline(path)) is None:
                    continue
                loaded.setdefault(library.soname or path.name, path)
                passed_on = inherited if library.runpath else [*_expanded(library.rpath, path), *inherited]
                for name in (name for name in library.needed if name not in loaded):
                    found = self._search(name, library, path, inherited)
                    if found := found or next((f / name for f in spare if self._outline(f / name)), None):
                        loaded[name] = found
                        queue.append((found, passed_on))
        return loaded


def _expanded(folders: Iterable[str], at: Path) -> Iterator[Path]:
    for folder in folders:
        yield Path(os.path.normpath(folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(at.parent))))
