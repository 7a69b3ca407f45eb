"""Keeping each locked package on the index that it came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from wheelfit.findings import Cause, Finding, warning
from wheelfit.index.built import OWN_BUILD
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.pip_indexes import PipIndexes
from wheelfit.lock.inputs import is_remembered
from wheelfit.lock.model import Lock, Locked
from wheelfit.lock.spec import LockSpec
from wheelfit.lock.write import written_index
from wheelfit.network.index_rules import IndexLocation, LockedOrigin
from wheelfit.network.pip_config import PipSettings


def settings_to_lock(spec: LockSpec) -> PipSettings:
    """Return the request's settings, with private indexes first and each locked package tied to its origin."""
    settings = spec.request.settings
    rules = replace(settings.rules, in_turn=True)
    old = spec.old
    if old is None or not old.is_ours:
        return replace(settings, rules=rules)

    rules = replace(rules, newly_named=_newly_named(spec, old), origins=_origins(spec, old))
    built = [package.url for package in old.packages if package.vendor == OWN_BUILD]
    return replace(settings, find_links=(*built, *settings.find_links), rules=rules)


def _newly_named(spec: LockSpec, old: Lock) -> frozenset[str]:
    """Return the keys of the indexes that are named now and were not before. A package may move to one of those."""
    folder = spec.path.absolute().parent
    named_before = _locations((*old.inputs.places, *old.inputs.project))
    keys = set()
    for index in spec.request.settings.rules.named:
        if written_index(index, folder) not in named_before and _can_be_new(index, spec):
            keys.add(index.key)
    return frozenset(keys)


def _locations(inputs: Iterable[str]) -> set[str]:
    """Return the locations in inputs of the form ``KEY=LOCATION``."""
    return {entry.partition("=")[2] for entry in inputs}


def _can_be_new(index: IndexLocation, spec: LockSpec) -> bool:
    """Return whether an index that the earlier lock does not record was really named only now.

    A lock never records that a file names pip's own index, so the file may have named it all along.
    """
    by_option = any(IndexLocation(location).key == index.key for _, location in spec.settings.command.options.places())
    return by_option or is_remembered(index, spec.request.settings, spec.settings.command.options)


def _origins(spec: LockSpec, old: Lock) -> dict[str, LockedOrigin]:
    """Return the origin of each locked package that came from an index which is still in use."""
    origins = {}
    for package in old.packages:
        if not _came_from_an_index(package, old):
            continue
        if package.place and _was_dropped(package.place, spec, old):
            continue
        origins[package.name] = LockedOrigin(package.url, package.sha256, package.place)
    return origins


def _came_from_an_index(package: Locked, lock: Lock) -> bool:
    """Return whether a package is a file that is no vendor's, was not compiled here and was not asked for by URL."""
    if package.vendor or package.built_from or not package.is_file:
        return False
    filename = package.url.rpartition("/")[2]
    requirements = (*lock.inputs.expanded, *lock.inputs.constraints)
    return not any(filename in text for text in requirements if "@" in text)


def _was_dropped(index: IndexLocation, spec: LockSpec, old: Lock) -> bool:
    """Return whether the user has stopped naming an index, and has not merely left out the file that names it."""
    if spec.request.settings.rules.is_named(index):
        return False
    by_option = written_index(index, spec.path.absolute().parent) in _locations(old.inputs.places)
    return by_option or set(old.inputs.files) <= set(spec.inputs.files)


def index_to_record(file: DistFile, finder: Finder, spec: LockSpec) -> tuple[IndexLocation | None, list[Finding]]:
    """Return the named index that a file came from, if any.

    Also return a warning if the file came from elsewhere, although a named index has a package of that name.
    """
    settings = finder.settings
    if file.direct or file.link.source or not settings.rules.named:
        return None, []

    urls_by_index = _urls_by_index(finder.pip_indexes(file.name), settings)
    for index, urls in urls_by_index.items():
        if file.link.url not in urls:
            continue
        if _is_recorded(index, file.name, settings, spec):
            return index, []
        return None, []
    return None, _warn_of_passed_over(file, urls_by_index, settings)


def _urls_by_index(pip: PipIndexes, settings: PipSettings) -> dict[IndexLocation, set[str]]:
    """Return the URLs of a package's files on each index that has any. The default index counts only if named."""
    found = {}
    for index in chain.from_iterable(pip.groups()):
        if pip.is_default(index) and not settings.rules.is_named(index):
            continue
        if links := pip.links(index):
            found[index] = {link.url for link in links}
    return found


def _is_recorded(index: IndexLocation, name: str, settings: PipSettings, spec: LockSpec) -> bool:
    """Return whether the lock records that the package ``name`` came from this index."""
    origin = settings.rules.origins.get(name)
    was_recorded = origin is not None and origin.place == index
    if not settings.rules.is_named(index) and not was_recorded:
        return False
    return is_remembered(index, settings, spec.settings.command.options)


def _warn_of_passed_over(file: DistFile, indexes: Iterable[IndexLocation], settings: PipSettings) -> list[Finding]:
    """Return a warning for the first of ``indexes`` that is not a supplemental one. None of them has the file."""
    for index in indexes:
        if index not in settings.rules.last:
            message = f"{index.key} has {file.name}, but none of its files fits, so {file.link.url} was locked."
            return [warning(Cause.OTHER_OWNER, message, file.name, "Make sure that this is the same project.")]
    return []
