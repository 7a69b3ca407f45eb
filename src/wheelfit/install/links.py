"""Folders of site-packages that are links. What lies behind one may be a checkout, or another environment's."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.install.owners import Owners
from wheelfit.target.model import Environment


def without_following_links(
    environment: Environment, owners: Owners, remove: Sequence[str], add: Iterable[str]
) -> tuple[list[str], list[Finding]]:
    """Return what to remove, with a leaving package's link in place of the files behind it.

    Any other change behind a link is an error.
    """
    link_at_or_above = _link_finder(environment)
    behind = {path: link_at_or_above(os.path.dirname(path)) for path in remove}
    links_left = set(filter(None, behind.values()))
    links_written = set(filter(None, map(link_at_or_above, set(map(os.path.dirname, add)))))
    links = links_left | links_written
    listed = links.intersection(remove)
    unlisted = {link for link in links_left - listed if not owners.stays_below(link)}
    dropped = listed | unlisted
    findings = [*map(_dropped, sorted(unlisted)), *map(_followed, sorted(links - dropped))]
    kept = [path for path in remove if behind[path] not in dropped]
    return [*kept, *sorted(unlisted)], findings


def _link_finder(environment: Environment) -> Callable[[str], str | None]:
    """Return a function that finds the outermost link on the way from site-packages to a folder."""
    sites = tuple(os.path.join(environment.scheme[name], "") for name in ("purelib", "platlib"))

    @cache
    def link_at_or_above(folder: str) -> str | None:
        if not folder.startswith(sites):
            return None
        if above := link_at_or_above(os.path.dirname(folder)):
            return above
        return folder if os.path.islink(folder) else None

    return link_at_or_above


def _dropped(link: str) -> Finding:
    message = f"{link} was a link to {os.path.realpath(link)}. The link was removed, and that folder left as it is."
    return warning(Cause.OTHER_OWNER, message)


def _followed(link: str) -> Finding:
    message = f"{link} is a link, so this install changes {os.path.realpath(link)}, which others may use."
    fix = Fix("To allow that, add --ignore conflict", again=("--ignore", "conflict"))
    return error_finding(Cause.CONFLICT, message, fix=fix)
