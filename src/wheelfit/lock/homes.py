"""Keeping each locked package on the index that it came from."""

from __future__ import annotations

from dataclasses import replace

from wheelfit.findings import Cause, Finding, warning
from wheelfit.index.built import OWN_BUILD
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.lock.draft import Draft
from wheelfit.lock.inputs import is_remembered
from wheelfit.lock.model import Lock, Locked
from wheelfit.lock.write import spelled_place
from wheelfit.network.index_rules import Home, Place
from wheelfit.network.pip_config import PipSettings


def settings_to_lock(draft: Draft) -> PipSettings:
    """Give the request's settings, with private indexes first and with the homes of the earlier lock's packages."""
    settings, old = draft.request.settings, draft.old
    rules = replace(settings.rules, in_turn=True)
    if old is None or not old.is_ours:
        return replace(settings, rules=rules)
    folder, inputs = draft.path.absolute().parent, old.inputs
    before = {entry.partition("=")[2] for entry in (*inputs.places, *inputs.project)}
    new = frozenset(
        place.key for place in rules.named if spelled_place(place, folder) not in before and _is_news(place, draft)
    )
    homes = {package.name: home for package in old.packages if (home := _home(package, draft, old))}
    built = [package.url for package in old.packages if package.vendor == OWN_BUILD]
    return replace(
        settings, find_links=(*built, *settings.find_links), rules=replace(rules, homes=homes, newly_named=new)
    )


def _is_news(place: Place, draft: Draft) -> bool:
    """Tell whether naming a place can be a request to move. A file that names pip's own index may always have."""
    by_option = place.key in (Place(location).key for _, location in draft.asked.options.places())
    return by_option or is_remembered(place, draft.request.settings, draft.asked.options)


def _home(package: Locked, draft: Draft, old: Lock) -> Home | None:
    """Find a package's home. It has none if it is a vendor's or was asked for by URL, or if its index was dropped."""
    by_url = any(
        package.url.rpartition("/")[2] in text
        for text in (*old.inputs.expanded, *old.inputs.constraints)
        if "@" in text
    )
    if package.vendor or package.built_from or by_url or not package.is_file:
        return None
    if (place := package.place) and not draft.request.settings.rules.is_named(place):
        spelled = spelled_place(place, draft.path.absolute().parent)
        by_option = any(entry.partition("=")[2] == spelled for entry in old.inputs.places)
        if by_option or set(old.inputs.files) <= set(draft.inputs.files):
            return None
    return Home(package.url, package.sha256, place)


def place_of(file: DistFile, finder: Finder, draft: Draft) -> tuple[Place | None, list[Finding]]:
    """Find the named index that a file came from. Warn if it came from another, although a named one has that name."""
    pip, settings = finder.pip_places(file.name), finder.settings
    if file.direct or file.link.source or not settings.rules.named:
        return None, []
    listing = {
        place: links
        for group in pip.groups()
        for place in group
        if not pip.is_default(place) or settings.rules.is_named(place)
        if (links := pip.links(place))
    }
    own = next((place for place, links in listing.items() if file.link.url in (link.url for link in links)), None)
    passed_over = [place for place in listing if place not in settings.rules.last]
    if own is None and passed_over:
        message = f"{passed_over[0].key} has {file.name}, but none that will do, so {file.link.url} was locked."
        return None, [warning(Cause.OTHER_OWNER, message, file.name, "Make sure that this is the same project.")]
    recorded = own and (
        settings.rules.is_named(own) or own == getattr(settings.rules.homes.get(file.name), "place", None)
    )
    return own if own and recorded and is_remembered(own, settings, draft.asked.options) else None, []
