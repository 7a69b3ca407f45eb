"""Which installed packages are worth checking, and what to run for each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_bound_to_torch, is_torch_library
from wheelfit.catalog.model import Catalog, Example, OpCheck, is_library
from wheelfit.catalog.requirements import TORCH
from wheelfit.catalog.versions import within
from wheelfit.check.modules import loads_lazily, submodules
from wheelfit.inside.main_module import main_module
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch


@dataclass(frozen=True)
class Subject:
    dist: Distribution
    imports: tuple[str, ...] = ()
    """The modules without which it is of no use."""
    ops: tuple[OpCheck, ...] = ()
    loads: tuple[tuple[str, str], ...] = ()
    """With no ops to run: each compiled library's path, and the code that loads it."""
    submodules: tuple[str, ...] = ()
    """The rest of its interface, of which a part may be an optional feature."""
    lazy: str | None = None
    """Its module, if that loads names on first use."""
    examples: tuple[Example, ...] = ()


def subject(dist: Distribution, target: Target, catalog: Catalog, named: bool) -> Subject | None:
    """Plan a package's check: its ops; and if it is ``named``, its interface and examples. None if there is neither."""
    if dist.name == TORCH:
        return Subject(dist)
    known = known_subject(dist, target.torch, catalog, target.packages if named else None)
    imports, loads = known.imports, () if known.ops else tuple(_loads(dist))
    if not (imports or known.ops or loads or named or catalog.is_vendors_only(dist.name)):
        return None
    main = main_module(dist.name, dist.files)
    found = replace(known, imports=imports or ((main,) if main else ()), loads=loads)
    if not (named and main):
        return found
    # A variant or release without ops still ships the modules that load them.
    family = catalog.family(dist.name)
    variants = map(catalog.package, family.members if family else [dist.name])
    left_out = {*imports, *(module for variant in variants if variant.compiled for module in variant.imports)}
    return replace(
        found,
        submodules=tuple(module for module in submodules(dist, main) if module not in left_out),
        lazy=main if loads_lazily(dist, main) else None,
    )


def known_subject(dist: Distribution, torch: Torch | None, catalog: Catalog, beside: Collection[str] | None) -> Subject:
    """Plan the part of a check that the catalog gives. Examples count only if the packages ``beside`` it are given."""
    package = catalog.package(dist.name)
    version = package.known_as(dist.version)
    has_ops = package.is_extension(version) or not package.compiled
    ops, imports = (
        package.at(version, torch).checks,
        package.imports if has_ops and not package.is_early(version) else (),
    )
    examples = (
        example
        for example in package.examples
        if torch and beside is not None and within(version, example.versions)
        if all(name in beside for name in example.beside)
    )
    return Subject(dist, imports, ops, examples=tuple(examples))


def is_bound(dist: Distribution, catalog: Catalog) -> bool:
    """Tell whether it was compiled for one torch."""
    return dist.name != TORCH and (catalog.package(dist.name).is_extension(dist.version) or any(_loads(dist)))


def _loads(dist: Distribution) -> Iterator[tuple[str, str]]:
    mentions_torch = any(requirement.lower().startswith(TORCH) for requirement in dist.requires)
    for name in filter(is_library, dist.files):
        path = dist.locate(name)
        with suppress(OSError, Malformed):
            outline = read_file(path, symbols=False, gpu_code=False)
            if not outline or not (mentions_torch or any(map(is_torch_library, outline.needed))):
                continue
            if (library := read_file(path, gpu_code=False)) and is_bound_to_torch(library):
                module = name.partition(".")[0].replace("/", ".")
                importable = f"PyInit_{module.rpartition('.')[2]}" in library.exports
                yield name, f"__import__({module!a})" if importable else f"torch.ops.load_library({str(path)!a})"


def gpu_load_code(path: Path) -> str | None:
    """Write the step in which the driver loads a library's GPU code. None if it has none that can be read."""
    with suppress(OSError, Malformed):
        if (library := read_file(path, symbols=False)) and library.containers:
            return f"result = load_gpu_code({str(path)!a}, *{library.fatbin}, device)"
    return None


def subjects_among(names: Iterable[str], named: Collection[str], target: Target, catalog: Catalog) -> list[Subject]:
    """List those that are worth checking; extensions before the packages that build on them."""
    dists = [target.packages[name] for name in names if name in target.packages]
    found = [s for dist in dists if (s := subject(dist, target, catalog, dist.name in named))]
    return sorted(found, key=lambda s: (s.dist.name != TORCH, not (s.ops or s.loads), s.dist.name))
