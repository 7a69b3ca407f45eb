"""Which package owns a file in an image: what may be removed for a locked package, and what two of them both write."""

import glob
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Container, Dict, Iterator, List, Mapping, Set, Tuple

if TYPE_CHECKING:
    from wheelfit.inside.docker_common import ImagePackage, fail, installed, record_of, say, top_level_of
    from wheelfit.inside.docker_requirements import requirements_of
    from wheelfit.inside.main_module import main_module
else:
    from docker_common import ImagePackage, fail, installed, record_of, say, top_level_of
    from docker_requirements import requirements_of
    from main_module import main_module

_COMPILED_MODULE = re.compile(r"/(?!lib)[^/]+\.so$")
_EMPTY_FILE = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"
_DECLARES_A_NAMESPACE = re.compile(rb"extend_path|declare_namespace")


def _recorded_paths(info: str) -> Dict[str, str]:
    """Return the hash of each file in a package's RECORD, by its absolute path."""
    site = os.path.dirname(info)
    return {os.path.normpath(os.path.join(site, name)): digest for name, digest in record_of(info).items()}


def remove_if_unlisted(info: str) -> None:
    """Remove one of conda's packages that kept no list of its files for pip, which would refuse to replace it."""
    if any(os.path.exists(os.path.join(info, name)) for name in ("RECORD", "installed-files.txt")):
        return
    own, of_others = _condas_files(info)
    if not own:
        return
    other_infos = [package.info for package in installed().values() if package.info != info]
    unshared = own.difference(of_others, *map(_recorded_paths, other_infos))
    for path in _of_one_distribution(unshared, info, other_infos):
        with suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(path)
    if os.path.isdir(info):
        shutil.rmtree(info)
    elif os.path.lexists(info):
        os.unlink(info)


def _of_one_distribution(paths: Set[str], info: str, other_infos: List[str]) -> List[str]:
    """Return the files of a conda package that are one distribution's. The package may hold others too."""
    site = os.path.dirname(info) + "/"
    tops = {path: path[len(site) :].partition("/")[0] for path in paths if path.startswith(site)}
    in_same_package = [other for other in other_infos if os.path.basename(other) in tops.values()]
    if not in_same_package:
        return list(tops)
    modules = top_level_of(info).difference(*map(top_level_of, in_same_package))
    return [path for path, top in tops.items() if top.partition(".")[0] in modules]


def _condas_files(info: str) -> Tuple[Set[str], Set[str]]:
    """Return the files of the conda package that holds a metadata folder, and those of all the others."""
    own: Set[str] = set()
    of_others: Set[str] = set()
    for record in glob.glob(glob.escape(sys.prefix) + "/conda-meta/*.json"):
        with open(record, "rb") as file:
            paths = [os.path.join(sys.prefix, path) for path in json.load(file).get("files", ())]
        if any((path + "/").startswith(info + "/") for path in paths):
            own.update(paths)
        else:
            of_others.update(paths)
    return own, of_others


@contextmanager
def others_files_kept(wheels: List[str], outgoing: Container[str]) -> Iterator[None]:
    """Put back, after the block, each installed package's file that one of the wheels also has."""
    writable = [path for path in _files_in_the_way(wheels, outgoing) if os.access(path, os.W_OK)]
    with tempfile.TemporaryDirectory() as folder:
        copies = {path: shutil.copy2(path, os.path.join(folder, str(number))) for number, path in enumerate(writable)}
        yield
        for path, copy in copies.items():
            shutil.move(copy, path)


def _files_in_the_way(wheels: List[str], outgoing: Container[str]) -> Set[str]:
    members: Set[str] = set()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            members.update(archive.namelist())
    paths: Set[str] = set()
    for name, package in installed().items():
        if members and name not in outgoing:
            site = os.path.dirname(package.info)
            paths.update(path for path in _recorded_paths(package.info) if os.path.relpath(path, site) in members)
    return paths


def report_clashes(new: Container[str], locked: Container[str], yielding: Container[str], forced: bool) -> None:
    """Say which files a ``new`` package and another both have, with different contents.

    As in ``sync``, that ends the build if it leaves a package without its own code, unless it is ``forced``.
    The ``yielding`` packages have left torch's libraries in place.
    """
    packages = installed()
    for pair, paths in sorted(_clashes(packages).items()):
        if not any(name in new for name in pair):
            continue
        if not forced:
            _refuse_locked_variants(pair, paths, locked)
            _refuse_lost_code(pair, paths, packages, new)
        stays = "The last to be installed"
        if any(name in yielding for name in pair):
            stays = "The one that torch uses"
        say("warning", "conflict", f"{_clash_message(pair, paths)} {stays} stays.")


def _refuse_locked_variants(pair: Tuple[str, str], paths: List[str], locked: Container[str]) -> None:
    """End the build for two locked packages with one compiled module, of which only one can work."""
    if all(name in locked for name in pair) and any(map(_COMPILED_MODULE.search, paths)):
        advice = "Run wheelfit lock again, which keeps one of them, and export that."
        fail("conflict", f"{_clash_message(pair, paths)} {advice}")


def _refuse_lost_code(
    pair: Tuple[str, str], paths: List[str], packages: Mapping[str, ImagePackage], new: Container[str]
) -> None:
    """End the build if the main code of each ``new`` package of an unrelated pair is among the paths."""
    if _may_be_variants(*pair) or _one_requires_the_other(pair, packages):
        return
    needed = [_main_code_among(paths, name, packages[name].info) for name in pair if name in new]
    lost = sorted(set(paths).intersection(*needed))
    if lost and not _are_stubs(lost, [packages[name].info for name in pair]):
        advice = "To install it all the same, as pip would, add --ignore conflict to the end of this RUN line."
        fail("conflict", f"{_clash_message(pair, lost)} {advice}")


def _may_be_variants(one: str, other: str) -> bool:
    """Return whether the names are those of two builds of one package, which ``sync`` would swap and not refuse."""
    return one.partition("-")[0] == other.partition("-")[0] or one.startswith(other) or other.startswith(one)


def _one_requires_the_other(pair: Tuple[str, str], packages: Mapping[str, ImagePackage]) -> bool:
    """Return whether one is meant to be installed over the other."""
    requirements = [*requirements_of(packages[pair[0]].info), *requirements_of(packages[pair[1]].info)]
    return any(requirement.name in pair for requirement in requirements)


def _main_code_among(paths: List[str], name: str, info: str) -> List[str]:
    """Return those of the paths that are modules of a package's main import package."""
    main = main_module(name, record_of(info))
    if main is None:
        return []
    top = os.path.join(os.path.dirname(info), main.partition(".")[0])
    modules = (path for path in paths if path.endswith(".py") or _COMPILED_MODULE.search(path))
    return [path for path in modules if path.startswith((top + "/", top + "."))]


def _are_stubs(paths: List[str], infos: List[str]) -> bool:
    """Return whether each path is an ``__init__.py`` that is empty in one package, or only declares a namespace."""
    records = [_recorded_paths(info) for info in infos]

    def is_stub(path: str) -> bool:
        if os.path.basename(path) != "__init__.py":
            return False
        if any(record[path] == _EMPTY_FILE for record in records):
            return True
        with open(path, "rb") as file:
            return bool(_DECLARES_A_NAMESPACE.search(file.read()))

    return all(map(is_stub, paths))


def _clash_message(pair: Tuple[str, str], paths: List[str]) -> str:
    example = next(filter(_COMPILED_MODULE.search, paths), paths[0])
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"{pair[0]} and {pair[1]} both install {example}{more}, with different contents."


def _clashes(packages: Mapping[str, ImagePackage]) -> Dict[Tuple[str, str], List[str]]:
    """Return the paths that each pair of packages lists with different hashes."""
    writers: Dict[str, List[Tuple[str, str]]] = {}
    clashes: Dict[Tuple[str, str], List[str]] = {}
    for name, package in sorted(packages.items()):
        for path, digest in sorted(_recorded_paths(package.info).items()):
            if not digest:
                continue
            for other, others_digest in writers.setdefault(path, []):
                if others_digest != digest:
                    clashes.setdefault((other, name), []).append(path)
            writers[path].append((name, digest))
    return clashes
