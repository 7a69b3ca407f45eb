"""Finding installed packages that have overwritten or deleted each other's files."""

from __future__ import annotations

import csv
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import installed_requirements
from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.fit.variants import best_first, has_lost_its_code, overwritten_files
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget
from wheelfit.target.overlap import are_variants, differing_code, has_build_label, is_code, main_package, top_level
from wheelfit.text import listed, plural


def mixtures(target: LiveTarget, catalog: Catalog, names: Collection[str], named: Collection[str]) -> list[Finding]:
    """Return what is wrong with the files of the packages ``names``. Of variants, one that is ``named`` is to stay.

    A finding that ``blames_build`` is mended by asking for its package by name.
    """
    dists = [dist for dist in target.packages.values() if target.environment.owns(dist)]
    overwritten: list[Finding] = []
    variant_pairs = []
    for one, other in _sharing_code(dists):
        if one.name not in names and other.name not in names:
            continue
        if _are_variants(one, other, target, catalog):
            variant_pairs.append((one.name, other.name))
        else:
            overwritten += [*_overwritten(one, other), *_overwritten(other, one)]
    groups = _grouped(variant_pairs)
    mixed = [_mixture(members, target, catalog, named) for members in dict.fromkeys(groups.values())]
    alone = [dist for dist in dists if dist.name not in groups]
    return [*overwritten, *mixed, *_damaged(alone, names, catalog, named)]


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    """Return, for each name, all those that the pairs connect it with, itself among them."""
    groups: dict[str, tuple[str, ...]] = {}
    for one, other in pairs:
        members = tuple(sorted({one, other, *groups.get(one, ()), *groups.get(other, ())}))
        groups.update(dict.fromkeys(members, members))
    return groups


def _sharing_code(dists: Sequence[Distribution]) -> list[tuple[Distribution, Distribution]]:
    """Return the pairs that list one module or library with different contents."""
    holders = defaultdict(list)
    for number, dist in enumerate(dists):
        for path in filter(is_code, dist.record):
            holders[path].append(number)
    pairs: set[tuple[int, int]] = set()
    for numbers in set(map(tuple, holders.values())):
        pairs.update(combinations(numbers, 2))
    return [(dists[a], dists[b]) for a, b in sorted(pairs) if differing_code(dists[a].record, dists[b].record)]


def _are_variants(one: Distribution, other: Distribution, target: LiveTarget, catalog: Catalog) -> bool:
    if catalog.family(one.name) or catalog.family(other.name):
        return other.name in catalog.variants_of(one.name)
    requirements = [*installed_requirements(one, catalog, target), *installed_requirements(other, catalog, target)]
    if any(requirement.name in (one.name, other.name) for requirement in requirements):
        return False
    return are_variants(one.name, one.record, other.name, other.record)


def _mixture(names: Sequence[str], target: LiveTarget, catalog: Catalog, named: Collection[str]) -> Finding:
    """Return the finding for variants that are installed together: an error if the one to keep has lost files."""
    dists = [target.packages[name] for name in names]
    keeper = _variant_to_keep(dists, target, catalog, named)
    clash = f"{listed(dists)} install the same files"
    advice = f"Keep only {keeper.name}"
    if lost := overwritten_files(keeper, dists):
        return _mendable(f"{clash}, and {keeper.name} has lost {len(lost)} of them, such as {lost[0]}.", keeper, advice)
    return _mendable(f"{clash}.", keeper, advice).softened()


def _variant_to_keep(
    dists: Sequence[Distribution], target: LiveTarget, catalog: Catalog, named: Collection[str]
) -> Distribution:
    named_now = [dist for dist in dists if dist.name in named]
    requested = [dist for dist in dists if (dist.info / "REQUESTED").exists()]
    records = {dist.name: dist.record for dist in named_now or requested or dists}
    return target.packages[best_first(records, target, catalog)[0]]


def _overwritten(dist: Distribution, other: Distribution) -> Iterator[Finding]:
    """Yield a warning if a package has lost its main code to an unrelated one. No install can hold both."""
    main = main_package(dist.name, dist.record)
    modules = [path for path in overwritten_files(dist, [other]) if top_level(path) == main and path.endswith(".py")]
    if any(path != f"{main}/__init__.py" for path in modules):
        message = f"{other} has overwritten {plural(len(modules), 'module')} of {dist}, such as {modules[-1]}."
        yield warning(Cause.CONFLICT, message, dist.name, "Uninstall both, and install the one that you need.")


def _damaged(
    dists: Iterable[Distribution], names: Collection[str], catalog: Catalog, named: Collection[str]
) -> Iterator[Finding]:
    """Yield findings for packages whose files went, or stayed, when another that shared them was uninstalled."""
    for dist in dists:
        if dist.name not in names:
            continue
        if dist.checkout and not dist.checkout.is_dir():
            message = f"{dist} is an editable install of {dist.checkout}, which is gone."
            yield error_finding(Cause.NOT_FOUND, message, dist.name, "Install it again from where its folder is now.")
        elif has_lost_its_code(dist):
            yield _mendable(f"{dist} is listed as installed, and its files are gone.", dist, "Install it again")
            continue
        yield from _library_of_a_variant(dist, catalog, named)


def _library_of_a_variant(dist: Distribution, catalog: Catalog, named: Collection[str]) -> Iterator[Finding]:
    may_have_variants = has_build_label(dist.name) or catalog.family(dist.name) or dist.name in named
    if not may_have_variants or dist.installer == "conda" or not dist.record:
        return
    if library := _library_of_another_size(dist):
        message = f"{library} is not the file that {dist} installed. Another variant may have overwritten it."
        fix = Fix.run("install", f"{dist.name}=={dist.version}", "--force-reinstall", "--no-deps")
        yield warning(Cause.OTHER_OWNER, message, dist.name, fix)


def _library_of_another_size(dist: Distribution) -> str | None:
    for row in csv.reader(dist.read("RECORD").splitlines()):
        if len(row) == 3 and is_library(row[0]) and row[2].isdecimal():
            path = dist.root / row[0]
            if os.path.isfile(path) and os.path.getsize(path) != int(row[2]):
                return row[0]
    return None


def _mendable(message: str, dist: Distribution, text: str) -> Finding:
    finding = error_finding(Cause.CONFLICT, message, dist.name, Fix.run("check", dist.name, "--fix", text=text))
    return replace(finding, blames_build=True)
