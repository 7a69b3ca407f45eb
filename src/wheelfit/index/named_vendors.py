"""A vendor's index that the user names serves all its packages, and not only those that the catalog lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from wheelfit.catalog.indexes import placeholders
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import Requirement
from wheelfit.index.pip_indexes import PageLocation
from wheelfit.target.model import Target, Torch


def with_named_vendors(
    on_pip: list[list[PageLocation]],
    name: str,
    reqs: Sequence[Requirement],
    urls: Sequence[str],
    catalog: Catalog,
    target: Target,
) -> list[list[PageLocation]]:
    """Return the groups of pip's pages, with those of the vendors' indexes at ``urls``.

    A vendor's builds, which have a label such as ``+cu118``, compete with the first group, as in pip. Its other files
    are mostly old copies of PyPI's, so they come last. The pages are those for the target's torch; one that was named
    for another torch is read only for a pin with a label.
    """
    pages = list(dict.fromkeys(_pages(name, urls, catalog, target, target.torch)))
    builds = [replace(page, labelled_only=True) for page in pages]
    groups = [[*(on_pip[0] if on_pip else ()), *builds], *on_pip[1:], pages]
    if any(req.pinned_version and req.pinned_version.local for req in reqs):
        groups.append(list(_pages(name, urls, catalog, target, None)))
    return groups


def _pages(
    name: str, urls: Sequence[str], catalog: Catalog, target: Target, torch: Torch | None
) -> Iterator[PageLocation]:
    """Yield the package's page on each index: for ``torch``, or with none for the torch that the URL names."""
    for url in urls:
        for index in catalog.indexes:
            if not (index.owns(url) and index.has_a_page_for_each_package):
                continue
            built_for = torch
            if not torch and (hint := index.hint_of(url)) and hint.device:
                built_for = Torch.of(Version(".".join(map(str, hint.minor or (0,)))), hint.device)
            if built_for and (not torch or index.serves(torch, target.platform)):
                values = placeholders(target, built_for, name)
                page = PageLocation.of_vendor(index.template.format_map(values), index, values)
                yield replace(page, is_extra=True)
