"""Distinguishing a repository's code from its data, and from what tools have left in it."""

from __future__ import annotations

import os
import re
from itertools import chain, islice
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
_LEFT_BY_A_BUILD = ("temp.*", "lib.*", "lib", "bdist.*", "CMakeCache.txt", "*.whl", "*.egg")
_LARGE_FILE = 32 << 20
_MANY_FILES = 1000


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


def is_data_set(folder: Path, among_data: bool) -> bool:
    """Return whether a folder is not worth searching: it holds a thousand data files, and no code is seen."""
    own = _names_in(folder)
    if any(map(_CODE.fullmatch, own)):
        return False
    if not among_data:
        return len(own) >= _MANY_FILES and all(map(_DATA_FILE.fullmatch, own))
    below = chain.from_iterable(files for _, _, files in os.walk(folder))
    first = list(islice(below, _MANY_FILES))
    return len(first) == _MANY_FILES and not any(map(_CODE.fullmatch, first))


def is_left_by_a_tool(folder: Path) -> bool:
    """Return whether a folder is an environment, a cache, or the output of a project's earlier build."""
    if folder.name in ("__pycache__", "wheelfit-v1", "wheelfit-built-v1"):
        return True
    if any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")):
        return True
    if folder.name not in ("build", "dist") or os.path.exists(folder.parent / "__init__.py"):
        return False
    return any(next(folder.glob(pattern), None) for pattern in _LEFT_BY_A_BUILD)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
