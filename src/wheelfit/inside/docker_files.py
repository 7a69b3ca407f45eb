"""Which package owns a file in an image: what may be removed for a locked package, and what two of them both write."""

import csv
import glob
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Container, Dict, Iterator, List, Set, Tuple

    from wheelfit.inside.docker_check import fail, installed, say
else:
    from docker_check import fail, installed, say

_COMPILED_MODULE = re.compile(r"/(?!lib)[^/]+\.so$")


def recorded(info: str) -> "Dict[str, str]":
    """Return the hash of each file in a package's RECORD, by its path. Some have none."""
    site = os.path.dirname(info)
    with suppress(OSError), open(os.path.join(info, "RECORD"), encoding="utf-8", errors="surrogateescape") as record:
        return {os.path.normpath(os.path.join(site, row[0])): [*row, ""][1] for row in csv.reader(record) if row}
    return {}


def remove_if_unlisted(info: str) -> None:
    """Remove one of conda's packages that kept no list of its files for pip, which would refuse to replace it."""
    if any(os.path.exists(os.path.join(info, name)) for name in ("RECORD", "installed-files.txt")):
        return
    own, others = _condas_files(info)
    if not own:
        return
    infos = [other for _, other in installed().values() if other != info]
    others.update(path for other in infos for path in recorded(other))
    for path in _of_one_distribution(own - others, info, infos):
        with suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(path)
    if os.path.isdir(info):
        shutil.rmtree(info)
    elif os.path.lexists(info):
        os.unlink(info)


def _of_one_distribution(paths: "Set[str]", info: str, other_infos: "List[str]") -> "List[str]":
    """Return the files of a conda package that are one distribution's. The package may hold others too."""
    site = os.path.dirname(info) + "/"
    tops = {path: path[len(site) :].partition("/")[0] for path in paths if path.startswith(site)}
    fellows = [other for other in other_infos if os.path.basename(other) in tops.values()]
    if not fellows:
        return list(tops)
    modules = _top_level(info).difference(*map(_top_level, fellows))
    return [path for path, top in tops.items() if top.partition(".")[0] in modules]


def _condas_files(info: str) -> "Tuple[Set[str], Set[str]]":
    """Return the files of the conda package that holds a metadata folder, and those of all the others."""
    own, others = set(), set()  # type: Tuple[Set[str], Set[str]]
    for record in glob.glob(glob.escape(sys.prefix) + "/conda-meta/*.json"):
        with open(record, "rb") as file:
            paths = [os.path.join(sys.prefix, path) for path in json.load(file).get("files", ())]
        holds_it = any((path + "/").startswith(info + "/") for path in paths)
        (own if holds_it else others).update(paths)
    return own, others


def _top_level(info: str) -> "Set[str]":
    with suppress(OSError), open(os.path.join(info, "top_level.txt"), encoding="utf-8") as file:
        return set(file.read().split())
    return set()


@contextmanager
def others_files_kept(wheels: "List[str]", outgoing: "Container[str]") -> "Iterator[None]":
    """Put back, after the block, each installed package's file that one of the wheels also has."""
    names = set()  # type: Set[str]
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names.update(archive.namelist())
    infos = [info for name, (_, info) in installed().items() if names and name not in outgoing]
    paths = {path for info in infos for path in recorded(info) if os.path.relpath(path, os.path.dirname(info)) in names}
    with tempfile.TemporaryDirectory() as folder:
        copies = {
            path: shutil.copy2(path, os.path.join(folder, str(number)))
            for number, path in enumerate(paths)
            if os.access(path, os.W_OK)
        }
        yield
        for path, copy in copies.items():
            shutil.move(copy, path)


def report_clashes(new: "Container[str]", locked: "Container[str]", giving_way: "Container[str]") -> None:
    """Say which files a ``new`` package and another both have, with different contents.

    Two ``locked`` packages with one compiled module are variants of which only one can work, so that ends the build.
    """
    for pair, paths in sorted(_clashes().items()):
        if not any(name in new for name in pair):
            continue
        modules = list(filter(_COMPILED_MODULE.search, paths))
        more = " and {} more".format(len(paths) - 1) if paths[1:] else ""
        message = "{} and {} both install {}{}, with different contents.".format(*pair, (modules or paths)[0], more)
        if modules and all(name in locked for name in pair):
            fail("conflict", message + " Run wheelfit lock again, which keeps one of them, and export that.")
        stays = "The one that torch uses" if any(name in giving_way for name in pair) else "The last to be installed"
        say("warning", "conflict", "{} {} stays.".format(message, stays))


def _clashes() -> "Dict[Tuple[str, str], List[str]]":
    writers = {}  # type: Dict[str, List[Tuple[str, str]]]
    clashes = {}  # type: Dict[Tuple[str, str], List[str]]
    for name, (_, info) in sorted(installed().items()):
        for path, digest in sorted(recorded(info).items()):
            if not digest:
                continue
            for other, theirs in writers.setdefault(path, []):
                if theirs != digest:
                    clashes.setdefault((other, name), []).append(path)
            writers[path].append((name, digest))
    return clashes
