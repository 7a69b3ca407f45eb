"""What the dynamic loader would find, in a process of the target's Python that has imported torch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from wheelfit.binary.model import Library, Linking
from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_cuda_library, is_torch_library, is_torch_symbol
from wheelfit.target.model import Environment, Target

_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/lib/{}-linux-gnu", "/usr/lib/{}-linux-gnu")
_TAG = "B5cxx11"

Memo = Callable[[str, Callable[[], str]], str]
"""Returns the text that is cached under a key, or else makes it and caches it."""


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
        by_name = {path.name: path for path in self._loaded.values() if is_torch_library(path.name)}
        for path in sorted((self._torch / "lib").glob("*")):
            if re.search(r"torch|c10|caffe2", path.name) and self._outline(path):
                by_name[path.name] = path
        return list(by_name.values())

    def link(self, library: Library, at: Path, siblings: Mapping[str, Library]) -> Linking:
        """Return what the loader would fail to find for a library.

        ``at`` is where it would be installed. ``siblings`` are its distribution's libraries, by file name.
        """
        paths, absent = self._find_needed(library, at, siblings)
        if library.format != "elf":  # Windows and macOS have too many ways to find the rest
            absent = [name for name in absent if is_torch_library(name) or is_cuda_library(name)]
        versions = tuple(self._missing_versions(library, paths))
        symbols = self._missing_symbols(library, paths, siblings)
        return Linking(tuple(absent), versions, tuple(sorted(symbols)), self._retagged(symbols))

    def finds(self, name: str, library: Library, at: Path) -> bool:
        """Return whether a library that lies at ``at`` can open ``name`` even if torch has not been imported."""
        path = self._search(name, library, at, self._inherited)
        return path is not None and not (self._torch and path.is_relative_to(self._torch))

    def torch_has(self, name: str) -> bool:
        """Return whether torch loads a library, or has it in its own folder or in one of NVIDIA's packages."""
        if self._torch is None:
            return False
        return name in self._loaded or bool(
            self._outline(self._torch / "lib" / name) or self._search_nvidia_packages(name)
        )

    def _find_needed(
        self, library: Library, at: Path, siblings: Mapping[str, Library]
    ) -> tuple[dict[str, Path], list[str]]:
        """Return the paths of the needed libraries that are found, and the names of those that are not."""
        paths = {}
        absent = []
        for name in dict.fromkeys(library.needed):
            if name in siblings:
                continue
            # A library that is loaded already answers to its soname, whatever its file is called.
            if path := self._loaded.get(name) or self._search(name, library, at, self._inherited):
                paths[name] = path
            else:
                absent.append(name)
        return paths, absent

    def _missing_versions(self, library: Library, paths: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
        """Yield the name of each library that is there but lacks a symbol version, with that version."""
        for name, wanted in library.needed_versions.items():
            if name not in paths:
                continue
            provider = self._outline(paths[name])
            if provider and provider.defined_versions:
                yield from ((name, version) for version in wanted if version not in provider.defined_versions)

    def _retagged(self, symbols: set[str]) -> frozenset[str]:
        """Return those of the missing symbols that torch exports with the C++11 ABI's tag."""
        if not symbols:
            return frozenset()
        untagged: set[str] = set()
        for path in self.torch_libraries:
            untagged.update(name.replace(_TAG, "") for name in self._torch_exports(path) if _TAG in name)
        return frozenset(symbols & untagged)

    def _missing_symbols(
        self, library: Library, paths: Mapping[str, Path], siblings: Mapping[str, Library]
    ) -> set[str]:
        if not self._torch:
            return set()
        return self._missing_imports(library, paths) | self._missing_everywhere(library, paths, siblings)

    def _missing_everywhere(
        self, library: Library, paths: Mapping[str, Path], siblings: Mapping[str, Library]
    ) -> set[str]:
        """Return torch's symbols that a library would take from any other, and that none has."""
        missing = set(filter(is_torch_symbol, library.undefined))
        missing.difference_update(*library.imports.values())
        missing.difference_update(*(sibling.exports for sibling in siblings.values()))
        for path in (*self.torch_libraries, *paths.values()):
            if missing:  # reading a library's exports is slow
                missing -= self._torch_exports(path)
        return missing

    def _missing_imports(self, library: Library, paths: Mapping[str, Path]) -> set[str]:
        """Return the names that a library takes from a certain one of torch's, and that this lacks."""
        missing: set[str] = set()
        for name in filter(is_torch_library, paths):
            if wanted := library.imports.get(name):
                missing |= wanted - self._torch_exports(paths[name])
        return missing

    def _torch_exports(self, path: Path) -> frozenset[str]:
        """Return a library's exports in torch's namespaces. Those of a large one are cached on disk."""
        if path not in self._exports:
            self._exports[path] = frozenset()
            with suppress(OSError, Malformed):
                status = path.stat()
                key = f"{path.name} {status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
                read = partial(_read_torch_exports, path)
                text = self._memo(key, read) if status.st_size > 1 << 20 else read()
                self._exports[path] = frozenset(text.split())
        return self._exports[path]

    def _outline(self, path: Path) -> Library | None:
        """Read a library without its symbols. Return None for a file that the loader would not take."""
        if path not in self._outlines:
            self._outlines[path] = None
            with suppress(OSError, ValueError, Malformed):
                if not path.is_file():
                    return None
                library = read_file(path, symbols=False, gpu_code=False)
                if library and library.is_for(self._target.machine):
                    self._outlines[path] = library
        return self._outlines[path]

    def _search(self, name: str, library: Library, at: Path, inherited: Iterable[Path]) -> Path | None:
        """Return the file that the loader would open when ``library``, which lies at ``at``, asks for ``name``."""
        for folder in self._search_path(name, library, at, inherited):
            if os.path.isfile(f"{folder}/{name}") and self._outline(folder / name):
                return folder / name
        return None

    def _search_path(self, name: str, library: Library, at: Path, inherited: Iterable[Path]) -> list[Path]:
        if library.format == "pe":
            return [at.parent, *self._dll_folders]
        if library.format == "macho":  # an extension's run paths are its builder's: torch's are loaded already
            return [at.parent, *([self._torch / "lib"] if self._torch else []), self._environment.prefix / "lib"]
        folders = []
        if not library.runpath:
            folders += [*_expanded(library.rpath, at), *inherited]
        folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
        folders += _expanded(library.runpath, at)
        folders += self._cached.get(name, ())
        folders += (Path(folder.format(self._target.machine)) for folder in _SYSTEM_FOLDERS)
        folders += (prefix / "lib" for prefix in self._environment.conda_prefixes)
        return folders

    @cached_property
    def _python(self) -> Path:
        return self._environment.python.resolve()

    @cached_property
    def _inherited(self) -> list[Path]:
        """The folders of the executable's RPATH, which serve every library. That is how conda's ``lib`` is found."""
        python = self._outline(self._python)
        if not python or python.runpath:
            return []
        return list(_expanded(python.rpath, self._python))

    @cached_property
    def _dll_folders(self) -> list[Path]:
        folders = [self._torch / "lib"] if self._torch else []
        folders.append(self._environment.prefix / "Library/bin")
        folders += (Path(value, "bin") for name, value in os.environ.items() if name.startswith("CUDA_PATH"))
        folders += map(Path, os.get_exec_path())
        return folders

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
        roots = [*self._preloaded(), self._python]
        if self._torch:
            roots += [self._torch / "lib/libtorch_global_deps.so", *sorted(self._torch.glob("_C.*.so"))]
            roots += self._loaded_by_hand(self._torch)
        loaded: dict[str, Path] = {}
        for root in roots:
            self._load(root, loaded)
        return loaded

    def _loaded_by_hand(self, torch: Path) -> list[Path]:
        """Return the NVRTC of NVIDIA's package, if this torch's ``__init__.py`` loads it although nothing links it."""
        with suppress(OSError):
            if b"/proc/self/maps" in (torch / "__init__.py").read_bytes():
                return [path for folder in self._nvidia_folders for path in sorted(folder.glob("libnvrtc.so.*"))]
        return []

    def _preloaded(self) -> Iterator[Path]:
        for name in os.environ.get("LD_PRELOAD", "").replace(":", " ").split():
            if "/" in name:
                yield Path(name)
            elif path := self._search(name, Library("elf", ""), self._python, ()):
                yield path

    def _load(self, root: Path, loaded: dict[str, Path]) -> None:
        """Add to ``loaded`` a library and all that it needs, breadth first."""
        queue = [(root, self._inherited)]
        for path, inherited in queue:
            library = self._outline(path)
            if library is None:
                continue
            loaded.setdefault(library.soname or path.name, path)
            passed_on = inherited
            if not library.runpath:  # a RUNPATH switches off the RPATH
                passed_on = [*_expanded(library.rpath, path), *inherited]
            for name in library.needed:
                if name in loaded:
                    continue
                if found := self._search(name, library, path, inherited) or self._search_nvidia_packages(name):
                    loaded[name] = found
                    queue.append((found, passed_on))

    def _search_nvidia_packages(self, name: str) -> Path | None:
        return next((folder / name for folder in self._nvidia_folders if self._outline(folder / name)), None)

    @cached_property
    def _nvidia_folders(self) -> list[Path]:
        """The libraries of NVIDIA's packages along ``sys.path``, where torch looks if the loader's search fails."""
        folders: list[Path] = []
        if self._torch:
            for entry in self._environment.sys_path:
                folders += sorted(entry.glob("nvidia/*/lib"))
        return folders


def _read_torch_exports(path: Path) -> str:
    """Return a library's exports as one text. Of an ELF library, only those in torch's namespaces."""
    library = read_file(path, gpu_code=False)
    if library is None:
        return ""
    if library.format == "elf":
        return " ".join(filter(is_torch_symbol, library.exports))
    return " ".join(library.exports)


def _expanded(folders: Iterable[str], at: Path) -> Iterator[Path]:
    for folder in folders:
        yield Path(os.path.normpath(folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(at.parent))))
