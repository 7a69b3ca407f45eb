"""Copying all that locks need into a mirror's folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from wheelfit.build.fetch import git_redirects
from wheelfit.build.git import Repository, copy_bare
from wheelfit.findings import Cause, Finding, WheelfitError, note, warning
from wheelfit.lock.made import ANY, refuse
from wheelfit.lock.mirror_folder import FRONT_PAGE, Folder
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.network.urls import host
from wheelfit.report import PackageEntry, Report
from wheelfit.session.open import Session
from wheelfit.text import listed, plural
from wheelfit.util.tasks import in_parallel


def copy_locks(locks: Sequence[Lock], folder: Path, session: Session) -> Report:
    """Copy the locks' files and repositories into ``folder``, and write its pages.

    One failure stops no other file. But nothing is written if a file of the user's is in the way.
    """
    into, taken = Folder(folder), dict[str, str]()
    placed = [[(file, into.place_for(file, taken)) for file in _files_of(lock)] for lock in locks]
    distinct = {place: file for pairs in placed for file, place in pairs}
    report, sound = _copy_all(distinct, locks, into, session)
    for lock, pairs in zip(locks, placed, strict=True):
        into.list_files(lock.path.stem, ((file, place) for file, place in pairs if place in sound))
    into.write_pages()
    report.findings += _remarks(locks, into)
    report.extra = {"mirror": {"dir": str(folder), "size": sum(file.size or 0 for file in distinct.values())}}
    return report


def _copy_all(
    files: Mapping[str, Locked], locks: Sequence[Lock], into: Folder, session: Session
) -> tuple[Report, set[str]]:
    """Copy the files to their places, and the locks' repositories. Return a report, and the places that are sound."""
    session.observer.step(f"Mirroring {plural(len(files), 'file')}")
    trees = [package for lock in locks for package in lock.packages if not package.is_file]
    missing, report = _missing(files, into), Report()
    names = [*map(unquote, missing), *(_place_of_tree(tree, into) for tree in filter(_is_remote, trees))]
    _require_room(names, locks, into)

    def copy(place: str) -> Report:
        return _copy_file(files[place], place if place in missing else None, into, session)

    with into.made.writing(dict.fromkeys(names, ANY)):
        copied = dict(zip(files, in_parallel(copy, files), strict=True))
        for part in (*(_copy_tree(tree, into, session) for tree in trees), *copied.values()):
            report.include(part)
    return report, {place for place, part in copied.items() if part.ok}


def _files_of(lock: Lock) -> list[Locked]:
    return [file for package in lock.packages for file in package.with_its_own() if file.is_file]


def _missing(files: Mapping[str, Locked], into: Folder) -> set[str]:
    """Return the places that do not hold their locked bytes."""
    held = in_parallel(lambda place: into.holds(place, files[place].sha256), files)
    return {place for place, is_held in zip(files, held, strict=True) if not is_held}


def _require_room(names: Sequence[str], locks: Sequence[Lock], into: Folder) -> None:
    pages = {page for lock in locks for page in into.pages_of(lock.path.stem, _files_of(lock))}
    refuse(map(into.made.obstacle, sorted({*names, *pages})))


def _remarks(locks: Sequence[Lock], into: Folder) -> list[Finding]:
    remarks = [
        note(Cause.NOT_CHECKED, f"{lock.path} also requires {listed(lock.prerequisites)}, which no index has.")
        for lock in locks
        if lock.requires
    ]
    if into.has_users_front_page:
        message = f"{into.path / FRONT_PAGE} is not wheelfit's, so it stays as it is and does not list the files."
        fix = f"For pip's -f, name a page in {into.path / 'locks'}. --mirror and simple/ work as ever."
        remarks.append(warning(Cause.CONFLICT, message, fix=fix))
    return remarks


def _copy_file(package: Locked, place: str | None, into: Folder, session: Session) -> Report:
    """Copy a file to its place, unless it needs none because it is there already."""
    try:
        if place:
            into.store(place, session.downloads.get(package.link).path)
    except WheelfitError as error:
        return Report(findings=list(error.findings))
    action = "install" if place else "keep"
    return Report(packages=[PackageEntry(package.name, str(package.version), action, package.url, package.sha256)])


def _is_remote(tree: Locked) -> bool:
    return tree.kind is Kind.VCS and bool(host(tree.url))


def _place_of_tree(tree: Locked, into: Folder) -> str:
    return unquote(into.mirror.path_of(tree.url)).rstrip("/")


def _copy_tree(tree: Locked, into: Folder, session: Session) -> Report:
    if not _is_remote(tree):
        message = f"{tree.name} is a folder on this machine ({tree.url}), and was not mirrored."
        return Report(findings=[warning(Cause.NOT_FOUND, message, tree.name, "Copy it along with the lock.")])
    repository, client = Repository.parse(tree.url), session.downloads.client
    session.observer.step(f"Cloning {tree.url}")
    copy_bare(repository, into.path / _place_of_tree(tree, into), git_redirects(repository, client))
    return Report(packages=[PackageEntry(tree.name, tree.commit or "", "install", tree.url, from_source=True)])
