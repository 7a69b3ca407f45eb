"""Distinguishing a repository's code from its data, and from what tools have left in it."""

from __future__ import annotations

import os
import re
from collections import Counter, deque
from collections.abc import Collection
from itertools import islice
from pathlib import Path

_DATA_FOLDER = re.compile(
    r"(?i)data(sets?)?|check_?points?|ckpts?|weights|pretrained|logs?|outputs?|results|runs|wandb|work_dirs?"
)
_DATA_FILE = re.compile(
    r"(?i).*\.(jpe?g|png|gif|bmp|tiff?|webp|exr|dcm|nii|wav|mp[34]|flac|ogg|avi|mov|mkv|webm|np[yz]|h5|hdf5|mat|pkl"
    r"|pickle|parquet|arrow|tfrecords?|[lm]db|csv|tsv|jsonl|pth?|ckpt|safetensors|onnx|bin|ply|pcd|zip|tar|t?gz|xz|bz2"
    r"|log|out|err|pdf|ipynb)|events\.out\..*"
)
_CODE = re.compile(r"(?i).*\.(py[ixw]?|px[di]|[ch](c|h|pp|xx|\+\+)?|cuh?|hip|in[cl]?|[it]pp|def|cmake|cl|metal|mm?|s)")
_LIBRARY = re.compile(r".*\.(a|lib|dll|dylib|pyd|so(\.\d+)*)")
_OF_A_PROJECT = re.compile(
    r"requirement|constraint|^(readme|licen|version|cmakelists|(make|docker)file|env|setup|install)"
)
_LEFT_BY_A_BUILD = ("temp.*", "lib.*", "lib", "bdist.*", "CMakeCache.txt", "*.whl", "*.egg")
_LARGE_FILE = 32 << 20
_MANY_FILES = 1000
_MOST_FOLDERS = 200
_SAMPLE = 250


def is_data_folder(path: str) -> bool:
    """Return whether a folder has the name of one for data, and is no Python package."""
    return (
        bool(_DATA_FOLDER.fullmatch(os.path.basename(path)))
        and os.path.isdir(path)
        and not os.path.exists(f"{path}/__init__.py")
    )


def is_data_file(name: str, size: int, among_data: bool) -> bool:
    """Return whether a file is data. Below a data folder (``among_data``), everything but code is."""
    if _CODE.fullmatch(name) or _LIBRARY.fullmatch(name):
        return False
    return among_data or size > _LARGE_FILE or bool(_DATA_FILE.fullmatch(name))


def is_source_file(name: str) -> bool:
    """Return whether a file is source code, in Python or in a language that an extension is written in."""
    return bool(_CODE.fullmatch(name))


def is_data_set(folder: Path | str) -> bool:
    """Return whether a folder is not worth searching, whatever its name: it holds much, and no code is seen.

    Much is a thousand entries, or 32 MB. All of its own entries are seen, and the first few of its nearest subfolders.
    """
    entries = _entries_in(folder)
    waiting: deque[str] = deque()
    count = size = 0
    for _ in range(_MOST_FOLDERS):
        if any(_shows_a_program(entry.name) for entry in entries):
            return False
        if count + len(entries) < _MANY_FILES:
            size += sum(map(_size_of, entries))
        count += len(entries)
        waiting += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
        if not waiting:
            break
        entries = _entries_in(waiting.popleft(), max(_SAMPLE, _MANY_FILES - count))
    return count >= _MANY_FILES or size > _LARGE_FILE


def crowding_suffixes(names: Collection[str]) -> set[str]:
    """Return the suffixes that a thousand files of one folder share, and that are not those of code."""
    if len(names) < _MANY_FILES or "__init__.py" in names:
        return set()
    counts = Counter(map(_suffix_of, names))
    return {suffix for suffix, count in counts.items() if count >= _MANY_FILES and not is_source_file(f"a.{suffix}")}


def is_one_of_a_crowd(entry: os.DirEntry[str], crowding: Collection[str]) -> bool:
    """Return whether a file has one of the ``crowding`` suffixes, and no name that a project's own files have."""
    return _suffix_of(entry.name) in crowding and not _OF_A_PROJECT.search(entry.name.lower()) and entry.is_file()


def _suffix_of(name: str) -> str:
    return name.rpartition(".")[2] if "." in name else ""


def _shows_a_program(name: str) -> bool:
    return is_source_file(name) or bool(_LIBRARY.fullmatch(name)) or name in ("pyproject.toml", "CMakeLists.txt")


def _size_of(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_size
    except OSError:
        return 0


def is_left_by_a_tool(folder: Path) -> bool:
    """Return whether a folder is an environment, a cache, or the output of a project's earlier build."""
    if folder.name in ("__pycache__", "wheelfit-v1", "wheelfit-built-v1"):
        return True
    if any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")):
        return True
    if folder.name not in ("build", "dist") or os.path.exists(folder.parent / "__init__.py"):
        return False
    return any(next(folder.glob(pattern), None) for pattern in _LEFT_BY_A_BUILD)


def _entries_in(folder: Path | str, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return list(islice(listing, most))
    except OSError:
        return []
