"""Which installed packages are worth checking, and what to run for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_bound_to_torch, is_torch_library
from wheelfit.catalog.model import Catalog, OpCheck, is_library
from wheelfit.catalog.requirements import TORCH
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target


@dataclass(frozen=True)
class Subject:
    dist: Distribution
    imports: tuple[str, ...]
    ops: tuple[OpCheck, ...]
    loads: tuple[tuple[str, str], ...]
    """With no ops to run: each compiled library's path, and the code that loads it."""


def subject(dist: Distribution, catalog: Catalog, named: bool = False) -> Subject | None:
    """Plan a package's check.

    None for a package that has nothing to do with torch's binary interface, unless it is ``named``.
    """
    if dist.name == TORCH:
        return Subject(dist, (), (), ())
    package = catalog.package(dist.name)
    version = package.known_as(dist.version)
    has_ops = package.is_extension(version) or not package.compiled
    ops = package.at(version).checks if has_ops else ()
    imports = package.imports if has_ops else ()
    loads = () if ops else tuple(_loads(dist))
    if not (imports or ops or loads or named or catalog.is_vendors_only(dist.name)):
        return None
    # A wheel's other top-level names are often its tests or examples.
    own = [name for name in dist.top_level if name.lower() == dist.name.replace("-", "_")]
    return Subject(dist, imports or tuple(own or dist.top_level[: 1 if loads else None]), ops, loads)


def is_bound(dist: Distribution, catalog: Catalog) -> bool:
    """Tell whether it was compiled for one torch."""
    return dist.name != TORCH and (catalog.package(dist.name).is_extension(dist.version) or any(_loads(dist)))


def _loads(dist: Distribution) -> Iterator[tuple[str, str]]:
    declares_torch = any(requirement.lower().startswith(TORCH) for requirement in dist.requires)
    for name in filter(is_library, dist.files):
        path = dist.code_root / name
        with suppress(OSError, Malformed):
            outline = read_file(path, symbols=False, gpu_code=False)
            if not outline or not (declares_torch or any(map(is_torch_library, outline.needed))):
                continue
            if (library := read_file(path, gpu_code=False)) and is_bound_to_torch(library):
                module = name.partition(".")[0].replace("/", ".")
                importable = f"PyInit_{module.rpartition('.')[2]}" in library.exports
                yield name, f"__import__({module!a})" if importable else f"torch.ops.load_library({str(path)!a})"


def subjects_among(names: Iterable[str], named: Sequence[str], target: Target, catalog: Catalog) -> list[Subject]:
    """List those that are worth checking; extensions before the packages that build on them."""
    dists = [target.packages[name] for name in names if name in target.packages]
    found = [s for dist in dists if (s := subject(dist, catalog, dist.name in named))]
    return sorted(found, key=lambda s: (s.dist.name != TORCH, not (s.ops or s.loads), s.dist.name))
