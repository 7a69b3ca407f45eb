"""Choosing the source code of a package that is asked for by name: by its ranges and the dates, as for a wheel."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelfit.build import git
from wheelfit.build.fetch import fetch
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.session.open import Session
from wheelfit.text import listed


def source_url(reqs: Sequence[Requirement], finder: Finder, session: Session) -> str:
    """Return the URL of a package's source: a revision of its vendor's repository, or else the best sdist."""
    repository = finder.catalog.package(reqs[0].name).repository
    if repository:  # what has its name on PyPI is not the vendor's
        return _at_best_revision(f"git+{repository}", reqs, finder, session)
    return url_of(best_sdist(reqs, finder))


def url_of(sdist: DistFile) -> str:
    if sdist.link.sha256:
        return f"{sdist.link.url}#sha256={sdist.link.sha256}"
    return sdist.link.url


def best_sdist(reqs: Sequence[Requirement], finder: Finder) -> DistFile:
    if found := sdists(reqs, finder):
        return found[0]
    raise _not_found("The index has no sdist", reqs)


def sdists(reqs: Sequence[Requirement], finder: Finder) -> list[DistFile]:
    """Return the sdists that meet every requirement, best first."""
    files = [file for file in finder.on_pip_index(reqs[0].name) if _is_a_usable_sdist(file, reqs, finder)]
    if finder.settings.as_of:
        files = finder.dates.as_of(files, finder.settings.as_of)
    if not (finder.settings.pre or any(req.specifier.prereleases for req in reqs)):
        files.sort(key=lambda file: file.version.is_prerelease)
    return files


def _is_a_usable_sdist(file: DistFile, reqs: Sequence[Requirement], finder: Finder) -> bool:
    if file.is_wheel or not _allow(reqs, file.version):
        return False
    if finder.catalog.package(reqs[0].name).is_early(file.version):
        return False
    return supports_python(file.link.requires_python, finder.target.markers["python_full_version"])


def _at_best_revision(url: str, reqs: Sequence[Requirement], finder: Finder, session: Session) -> str:
    """Return a repository's URL at a pinned version's tag, or else at the best revision for the ranges and dates."""
    for req in reqs:
        if version := req.pinned_version:
            return f"{url}@v{version.public}"
    limit = finder.settings.age_limit(reqs[0].name)
    preferred = _preferred_date(finder)
    if not (limit or preferred or any(req.specifier for req in reqs)):
        return url
    clone = session.tasks.get(("history", url), lambda: fetch(url, session).folder)
    earliest = min(filter(None, [preferred, limit]), default=None)
    for date in (earliest, limit):
        commit = git.commit_before(clone, date)
        if commit and (revision := _revision_in_range(clone, commit, reqs)):
            return url if revision == git.head_of(clone).commit else f"{url}@{revision}"
    if limit:
        raise _not_found(f"Before {limit:%Y-%m-%d}, {url} had no release", reqs)
    return url  # its branch may have a version that is not tagged yet


def _preferred_date(finder: Finder) -> datetime | None:
    """Return the day of ``--as-of``; or the torch's, if that is later, as a branch follows torch's changes."""
    as_of = finder.settings.as_of
    torch = finder.target.torch
    if as_of and torch:
        return max(as_of, finder.dates.released(TORCH, torch.version) or as_of)
    return as_of


def _revision_in_range(clone: Path, commit: str, reqs: Sequence[Requirement]) -> str | None:
    """Return a commit if its last release meets the requirements; or else the newest earlier tag that does."""
    tags = {}
    for tag in git.tags_up_to(clone, commit):
        with suppress(InvalidVersion):
            tags[Version(tag)] = tag
    if not tags or _allow(reqs, max(tags)):
        return commit
    allowed = [version for version in tags if _allow(reqs, version) and not version.is_prerelease]
    return tags[max(allowed)] if allowed else None


def _allow(reqs: Sequence[Requirement], version: Version) -> bool:
    return all(req.allows(version) for req in reqs)


def _not_found(lack: str, reqs: Sequence[Requirement]) -> WheelfitError:
    message = f"{lack} of {listed(dict.fromkeys(map(str, reqs)))}."
    return failure(Cause.NOT_FOUND, message, reqs[0].name, "In place of its name, give its folder or its git+ URL.")
