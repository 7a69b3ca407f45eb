"""Folders of site-packages that are links. What lies behind one may be a checkout, or another environment's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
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
    sites = {str(environment.scheme[name]) for name in ("purelib", "platlib")}
    prefixes = tuple(os.path.join(site, "") for site in sites)

    @cache
    def link_at_or_above(folder: str) -> str | None:
        if not folder.startswith(prefixes):
            return None
        return link_at_or_above(os.path.dirname(folder)) or (folder if os.path.islink(folder) else None)

    behind = {path: link_at_or_above(os.path.dirname(path)) for path in remove}
    leaving = set(filter(None, behind.values()))
    written = set(filter(None, map(link_at_or_above, {os.path.dirname(path) for path in add})))
    listed = set(remove)
    dropped = {
        link for link in leaving | written if link in listed or (link in leaving and not owners.stays_below(link))
    }
    findings = [_dropped(link) for link in sorted(dropped - listed)]
    findings += [_followed(link) for link in sorted((leaving | written) - dropped)]
    kept = [path for path in remove if behind[path] not in dropped]
    return [*kept, *sorted(dropped - listed)], findings


def _dropped(link: str) -> Finding:
    message = f"{link} was a link to {os.path.realpath(link)}. The link was removed, and that folder left as it is."
    return warning(Cause.OTHER_OWNER, message)


def _followed(link: str) -> Finding:
    message = f"{link} is a link, so this install changes {os.path.realpath(link)}, which others may use."
    fix = Fix("To allow that, add --ignore conflict", again=("--ignore", "conflict"))
    return error_finding(Cause.CONFLICT, message, fix=fix)
