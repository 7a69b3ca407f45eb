"""Going through a source tree, without its data sets, its environments, and what builds have left."""

from __future__ import annotations

import os
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from wheelfit.util.folders import (
    crowding_suffixes,
    is_data_file,
    is_data_folder,
    is_data_set,
    is_left_by_a_tool,
    is_one_of_a_crowd,
)


class EntryKind(Enum):
    FOLDER = auto()
    SOURCE = auto()
    DATA = auto()
    DATA_SET = auto()
    """A folder of data, which is not entered; or one of a crowd of like files."""
    LINK = auto()
    GIT = auto()
    """The ``.git`` of a repository or a submodule."""


def walk(folder: Path, among_data: bool = False) -> Iterator[tuple[Path, EntryKind]]:
    """Yield what a folder holds, parents first. Links are not followed."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except PermissionError:
        return  # no build could read it either
    crowding = crowding_suffixes({entry.name for entry in entries})
    for entry in entries:
        path = folder / entry.name
        if entry.name == ".git":
            yield path, EntryKind.GIT
        elif entry.is_symlink():
            yield path, EntryKind.LINK
        elif is_one_of_a_crowd(entry, crowding):
            yield path, EntryKind.DATA_SET
        elif entry.is_file():
            yield path, kind_of_file(entry.name, entry.stat().st_size, among_data)
        elif entry.is_dir() and not is_left_by_a_tool(path):
            yield from _walk_into(path, among_data)


def kind_of_file(name: str, size: int, among_data: bool = False) -> EntryKind:
    if is_data_file(name, size, among_data):
        return EntryKind.DATA
    return EntryKind.SOURCE


def _walk_into(folder: Path, among_data: bool) -> Iterator[tuple[Path, EntryKind]]:
    if is_data_set(folder):
        yield folder, EntryKind.DATA_SET
    else:
        yield folder, EntryKind.FOLDER
        yield from walk(folder, among_data or is_data_folder(str(folder)))


def source_files(tree: Path) -> Iterator[Path]:
    """Yield the files that are not data, also those behind links."""
    seen = {tree.resolve()}
    folders = [tree]
    while folders:
        for path, kind in walk(folders.pop()):
            if kind is EntryKind.SOURCE or (kind is EntryKind.LINK and _leads_to_source(path)):
                yield path
            elif kind is EntryKind.LINK and _leads_to_more_sources(path, seen):
                seen.add(path.resolve())
                folders.append(path)


def _leads_to_more_sources(link: Path, seen: set[Path]) -> bool:
    if not os.path.isdir(link) or is_data_folder(str(link)) or is_left_by_a_tool(link):
        return False
    real = link.resolve()
    is_known = any(real.is_relative_to(other) or other.is_relative_to(real) for other in seen)
    return not is_known and not is_data_set(link)


def _leads_to_source(link: Path) -> bool:
    return os.path.isfile(link) and not is_data_file(link.name, os.path.getsize(link), among_data=False)


def has_sources(tree: Path, *suffixes: str) -> bool:
    """Return whether a tree has a source file with one of the suffixes, outside its hidden folders."""
    for path, kind in walk(tree):
        is_a_match = kind in (EntryKind.SOURCE, EntryKind.LINK) and path.suffix in suffixes
        if is_a_match and not _is_hidden(path.relative_to(tree)):
            return True
    return False


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
