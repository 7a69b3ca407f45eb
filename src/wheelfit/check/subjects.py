"""Which installed packages are worth proving, and what the catalog and their libraries put on each one's checklist."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wheelfit.binary.model import Library
from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_bound_to_torch, is_torch_library
from wheelfit.catalog.model import Catalog, Package, is_library
from wheelfit.catalog.requirements import TORCH
from wheelfit.catalog.versions import within
from wheelfit.check.device_ops import device_ops
from wheelfit.check.installation import TargetInstallation
from wheelfit.inside.checklist import BoundLibrary, Checklist, KnownExample, KnownOp, with_modules, worth_proving
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget, Torch


@dataclass(frozen=True)
class Subject:
    """An installed package, and what is to be proved of it."""

    dist: Distribution
    checklist: Checklist


def subjects_among(
    names: Iterable[str], named: Collection[str], target: LiveTarget, catalog: Catalog, by_extra: Collection[str] = ()
) -> list[Subject]:
    """Return those of the packages that are worth proving. The ``named`` ones always are.

    ``by_extra`` are those that the user asked for through an extra, as in ``jax[cuda13]``.
    """
    installation = TargetInstallation(target, catalog)
    checklists = []
    for dist in filter(None, map(target.packages.get, names)):
        checklist = known_checklist(dist.name, dist.version, named, target.torch, target.packages, catalog, by_extra)
        if not (checklist.named or installation.has_gpu):
            checklist = checklist._replace(device_ops=())
        if dist.name != TORCH and not checklist.ops:
            checklist = checklist._replace(libraries=tuple(_bound_libraries(dist)))
        checklists.append(checklist)
    completed = (with_modules(checklist, installation) for checklist in worth_proving(checklists))
    return [Subject(target.packages[checklist.package], checklist) for checklist in completed]


def known_checklist(
    name: str,
    version: Version,
    named: Collection[str],
    torch: Torch | None,
    installed: Collection[str],
    catalog: Catalog,
    by_extra: Collection[str] = (),
) -> Checklist:
    """Return the part of a package's checklist that the catalog gives."""
    if name == TORCH:
        return Checklist(name)
    package = catalog.package(name)
    version = package.known_as(version)
    lacks_its_ops = bool(package.compiled) and not package.is_extension(version)
    imports = package.imports
    if lacks_its_ops or package.is_early(version):
        imports = ()
    checks = package.at(version, torch).checks
    ops = tuple(KnownOp(check.op, check.code, check.devices, check.expect, check.tolerance) for check in checks)
    checklist = Checklist(name, name in named, imports, ops, vendors_only=catalog.is_vendors_only(name))
    if package.device_checks:
        on_devices = device_ops(name, version, {*named, *by_extra}, torch, installed, catalog)
        checklist = checklist._replace(device_ops=tuple(on_devices))
    examples = tuple(_examples(package, version, installed)) if torch else ()
    if not checklist.named:
        return checklist._replace(examples=tuple(example for example in examples if example.shows))
    return checklist._replace(examples=examples, op_modules=_op_modules(name, catalog))


def _examples(package: Package, version: Version, installed: Collection[str]) -> Iterator[KnownExample]:
    for example in package.examples:
        if within(version, example.versions) and all(name in installed for name in example.beside):
            yield KnownExample(example.name, example.code, example.limitation, example.system_library, example.shows)


def _op_modules(name: str, catalog: Catalog) -> tuple[str, ...]:
    modules: list[str] = []
    for variant in map(catalog.package, catalog.variants_of(name)):
        if variant.compiled:
            modules += variant.imports
    return tuple(modules)


def is_bound(dist: Distribution, catalog: Catalog) -> bool:
    """Return whether a package was compiled for one torch."""
    if dist.name == TORCH:
        return False
    return catalog.package(dist.name).is_extension(dist.version) or any(_bound_libraries(dist))


def _bound_libraries(dist: Distribution) -> Iterator[BoundLibrary]:
    mentions_torch = any(requirement.lower().startswith(TORCH) for requirement in dist.requires)
    for name in filter(is_library, dist.files):
        if library := _read_if_bound(dist.locate(name), mentions_torch):
            stem = name.partition(".")[0].rpartition("/")[2]
            yield BoundLibrary(name, is_module=f"PyInit_{stem}" in library.exports)


def _read_if_bound(path: Path, mentions_torch: bool) -> Library | None:
    """Return a library if it is bound to torch. Its symbols are slow to read, so they are read only where it may be."""
    with suppress(OSError, Malformed):
        outline = read_file(path, symbols=False, gpu_code=False)
        if outline and (mentions_torch or any(map(is_torch_library, outline.needed))):
            library = read_file(path, gpu_code=False)
            if library and is_bound_to_torch(library):
                return library
    return None
