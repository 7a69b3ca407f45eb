"""Keeping each locked package on the index that it came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from wheelfit.findings import Cause, Finding, warning
from wheelfit.index.built import OWN_BUILD
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.places import PipPlaces
from wheelfit.lock.draft import Draft
from wheelfit.lock.inputs import is_remembered
from wheelfit.lock.model import Lock, Locked
from wheelfit.lock.write import spelled_place
from wheelfit.network.index_rules import Home, Place
from wheelfit.network.pip_config import PipSettings


def settings_to_lock(draft: Draft) -> PipSettings:
    """Return the request's settings, with private indexes first and each locked package tied to its origin."""
    settings = draft.request.settings
    rules = replace(settings.rules, in_turn=True)
    old = draft.old
    if old is None or not old.is_ours:
        return replace(settings, rules=rules)

    rules = replace(rules, newly_named=_newly_named(draft, old), homes=_origins(draft, old))
    built = [package.url for package in old.packages if package.vendor == OWN_BUILD]
    return replace(settings, find_links=(*built, *settings.find_links), rules=rules)


def _newly_named(draft: Draft, old: Lock) -> frozenset[str]:
    """Return the keys of the indexes that are named now and were not before. A package may move to one of those."""
    folder = draft.path.absolute().parent
    named_before = _locations((*old.inputs.places, *old.inputs.project))
    keys = set()
    for index in draft.request.settings.rules.named:
        if spelled_place(index, folder) not in named_before and _can_be_new(index, draft):
            keys.add(index.key)
    return frozenset(keys)


def _locations(inputs: Iterable[str]) -> set[str]:
    """Return the locations in inputs of the form ``KEY=LOCATION``."""
    return {entry.partition("=")[2] for entry in inputs}


def _can_be_new(index: Place, draft: Draft) -> bool:
    """Return whether an index that the earlier lock does not record was really named only now.

    A lock never records that a file names pip's own index, so the file may have named it all along.
    """
    by_option = any(Place(location).key == index.key for _, location in draft.settings.command.options.places())
    return by_option or is_remembered(index, draft.request.settings, draft.settings.command.options)


def _origins(draft: Draft, old: Lock) -> dict[str, Home]:
    """Return the origin of each locked package that came from an index which is still in use."""
    origins = {}
    for package in old.packages:
        if not _came_from_an_index(package, old):
            continue
        if package.place and _was_dropped(package.place, draft, old):
            continue
        origins[package.name] = Home(package.url, package.sha256, package.place)
    return origins


def _came_from_an_index(package: Locked, lock: Lock) -> bool:
    """Return whether a package is a file that is no vendor's, was not compiled here and was not asked for by URL."""
    if package.vendor or package.built_from or not package.is_file:
        return False
    filename = package.url.rpartition("/")[2]
    requirements = (*lock.inputs.expanded, *lock.inputs.constraints)
    return not any(filename in text for text in requirements if "@" in text)


def _was_dropped(index: Place, draft: Draft, old: Lock) -> bool:
    """Return whether the user has stopped naming an index, and has not merely left out the file that names it."""
    if draft.request.settings.rules.is_named(index):
        return False
    by_option = spelled_place(index, draft.path.absolute().parent) in _locations(old.inputs.places)
    return by_option or set(old.inputs.files) <= set(draft.inputs.files)


def index_to_record(file: DistFile, finder: Finder, draft: Draft) -> tuple[Place | None, list[Finding]]:
    """Return the named index that a file came from, if any.

    Also return a warning if the file came from elsewhere, although a named index has a package of that name.
    """
    settings = finder.settings
    if file.direct or file.link.source or not settings.rules.named:
        return None, []

    urls_by_index = _urls_by_index(finder.pip_places(file.name), settings)
    for index, urls in urls_by_index.items():
        if file.link.url not in urls:
            continue
        if _is_recorded(index, file.name, settings, draft):
            return index, []
        return None, []
    return None, _warn_of_passed_over(file, urls_by_index, settings)


def _urls_by_index(pip: PipPlaces, settings: PipSettings) -> dict[Place, set[str]]:
    """Return the URLs of a package's files on each index that has any. The default index counts only if named."""
    found = {}
    for index in chain.from_iterable(pip.groups()):
        if pip.is_default(index) and not settings.rules.is_named(index):
            continue
        if links := pip.links(index):
            found[index] = {link.url for link in links}
    return found


def _is_recorded(index: Place, name: str, settings: PipSettings, draft: Draft) -> bool:
    """Return whether the lock records that the package ``name`` came from this index."""
    origin = settings.rules.homes.get(name)
    was_recorded = origin is not None and origin.place == index
    if not settings.rules.is_named(index) and not was_recorded:
        return False
    return is_remembered(index, settings, draft.settings.command.options)


def _warn_of_passed_over(file: DistFile, indexes: Iterable[Place], settings: PipSettings) -> list[Finding]:
    """Return a warning for the first of ``indexes`` that is not a supplemental one. None of them has the file."""
    for index in indexes:
        if index not in settings.rules.last:
            message = f"{index.key} has {file.name}, but none of its files fits, so {file.link.url} was locked."
            return [warning(Cause.OTHER_OWNER, message, file.name, "Make sure that this is the same project.")]
    return []
