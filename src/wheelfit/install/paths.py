"""Questions about the files in an environment: what is there, and which bytecode belongs to a module."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wheelfit.util.owned import Owned, remove_if_empty


def is_file(path: str) -> bool:
    """Return whether a path is a file, or a link to anything."""
    return os.path.islink(path) or os.path.isfile(path)


def is_one_file(path: str, other: str | None) -> bool:
    """Return whether two spellings name one file, as they do on a file system that ignores case."""
    if other is None or not (is_file(path) and is_file(other)):
        return False
    return os.path.samestat(os.lstat(path), os.lstat(other))


def files_below(path: str | Path) -> Iterator[str]:
    """Yield every file in a folder, at any depth."""
    for folder, _, names in os.walk(path):
        for name in names:
            yield os.path.join(folder, name)


class Bytecode:
    """Finds the ``__pycache__`` files of modules, listing each folder once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, list[str]]] = {}

    def of(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if not name.endswith(".py"):
            return []
        if folder not in self._folders:
            self._folders[folder] = _bytecode_by_module(folder)
        return self._folders[folder].get(name.removesuffix(".py"), [])

    def remove(self, module: str) -> None:
        if compiled := self.of(module):
            for path in compiled:
                Owned(files=compiled).remove(path)
            remove_if_empty(os.path.dirname(compiled[0]))


def _bytecode_by_module(folder: str) -> dict[str, list[str]]:
    by_module: dict[str, list[str]] = {}
    with suppress(OSError):
        for entry in list(os.scandir(os.path.join(folder, "__pycache__"))):
            if entry.name.endswith(".pyc"):
                by_module.setdefault(entry.name.partition(".cpython-")[0], []).append(entry.path)
    return by_module
