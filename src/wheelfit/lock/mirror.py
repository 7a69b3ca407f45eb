"""Copying all that locks need into a mirror's folder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from wheelfit.build.fetch import git_redirects
from wheelfit.build.git import GitRepository, copy_bare
from wheelfit.findings import Cause, Finding, WheelfitError, note, warning
from wheelfit.lock.mirror_folder import FRONT_PAGE, MirrorFolder
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.project_tools import tools_to_mirror
from wheelfit.lock.written_files import ANY, refuse
from wheelfit.network.urls import host
from wheelfit.report import PackageEntry, Report
from wheelfit.session.open import Session
from wheelfit.text import listed, plural
from wheelfit.util.tasks import in_parallel


def copy_locks(locks: Sequence[Lock], folder: Path, session: Session) -> Report:
    """Copy the locks' files and repositories into ``folder``, and write its pages.

    One failure stops no other file. But nothing is written if a file of the user's is in the way.
    """
    tools, warnings = _tools_of_the_projects(locks, session)
    locks = [*locks, *tools]
    mirror = MirrorFolder(folder)
    files_by_lock = [[(file, mirror.assign_path(file)) for file in _files_of(lock)] for lock in locks]
    files = {path: file for file, path in chain.from_iterable(files_by_lock)}
    report, mirrored = _copy_all(files, locks, mirror, session)
    for lock, assigned in zip(locks, files_by_lock, strict=True):
        mirror.list_files(lock.path.stem, [(file, path) for file, path in assigned if path in mirrored])
    mirror.write_pages()
    report.findings += [*warnings, *_remarks(locks, mirror)]
    report.extra = {"mirror": {"dir": str(folder), "size": _total_size(files.values())}}
    return report


def _tools_of_the_projects(locks: Sequence[Lock], session: Session) -> tuple[list[Lock], list[Finding]]:
    """Return the build requirements of the locks' projects, and a warning for each project where that failed."""
    found = []
    warnings = []
    for lock in locks:
        try:
            found.append(tools_to_mirror(lock, session))
        except WheelfitError as error:
            message = f"The build requirements of the project itself were not mirrored for {lock.path}. {error}"
            warnings.append(warning(Cause.LEFT_OUT, message, fix="Mirror again, or sync with --no-install-project."))
    return [tools for tools in found if tools and tools.packages], warnings


def _copy_all(
    files: Mapping[str, Locked], locks: Sequence[Lock], mirror: MirrorFolder, session: Session
) -> tuple[Report, set[str]]:
    """Copy the files to their paths, and the locks' repositories.

    Return a report, and the paths that now hold the right bytes.
    """
    session.observer.step(f"Mirroring {plural(len(files), 'file')}")
    trees = _trees_of(locks)
    missing = _missing(files, mirror)
    names = [unquote(path) for path in missing]
    names += [_path_of_tree(tree, mirror) for tree in trees if _is_remote(tree)]
    _refuse_obstacles(names, locks, mirror)

    def copy(path: str) -> Report:
        if path not in missing:
            return _report_of(files[path], "keep")
        return _copy_file(files[path], path, mirror, session)

    report = Report()
    with mirror.made.writing(dict.fromkeys(names, ANY)):
        copied = dict(zip(files, in_parallel(copy, files), strict=True))
        for tree in trees:
            report.include(_copy_tree(tree, mirror, session))
    for part in copied.values():
        report.include(part)
    return report, {path for path, part in copied.items() if part.ok}


def _files_of(lock: Lock) -> list[Locked]:
    """Return every file that installing a lock may need, with build tools and fallbacks."""
    entries = chain.from_iterable(package.with_nested() for package in lock.packages)
    return [entry for entry in entries if entry.is_file]


def _trees_of(locks: Sequence[Lock]) -> list[Locked]:
    """Return the folders and repositories that the locks hold."""
    packages = chain.from_iterable(lock.packages for lock in locks)
    return [package for package in packages if not package.is_file]


def _total_size(files: Iterable[Locked]) -> int:
    return sum(file.size or 0 for file in files)


def _missing(files: Mapping[str, Locked], mirror: MirrorFolder) -> set[str]:
    """Return the paths that do not hold their locked bytes."""
    held = in_parallel(lambda path: mirror.holds(path, files[path].sha256), files)
    return {path for path, is_held in zip(files, held, strict=True) if not is_held}


def _refuse_obstacles(names: Sequence[str], locks: Sequence[Lock], mirror: MirrorFolder) -> None:
    """Raise an error if a file of the user's is in the way of one of ``names``, or of one of the locks' pages."""
    to_write = set(names)
    for lock in locks:
        to_write |= mirror.pages_of(lock.path.stem, _files_of(lock))
    refuse(map(mirror.made.obstacle, sorted(to_write)))


def _remarks(locks: Sequence[Lock], mirror: MirrorFolder) -> list[Finding]:
    remarks = []
    for lock in locks:
        if lock.requires:
            message = f"{lock.path} also requires {listed(lock.prerequisites)}, which no index has."
            remarks.append(note(Cause.NOT_CHECKED, message))
    if mirror.has_users_front_page:
        message = f"{mirror.root / FRONT_PAGE} is not wheelfit's, so it stays as it is and does not list the files."
        fix = f"For pip's -f, name a page in {mirror.root / 'locks'}. --mirror and simple/ work as ever."
        remarks.append(warning(Cause.CONFLICT, message, fix=fix))
    return remarks


def _copy_file(package: Locked, path: str, mirror: MirrorFolder, session: Session) -> Report:
    """Download a file into the mirror. Return a report of it, or of the failure."""
    try:
        mirror.store(path, session.downloads.get(package.link).path)
    except WheelfitError as error:
        return Report(findings=list(error.findings))
    return _report_of(package, "install")


def _report_of(package: Locked, action: str) -> Report:
    return Report(packages=[PackageEntry(package.name, str(package.version), action, package.url, package.sha256)])


def _is_remote(tree: Locked) -> bool:
    return tree.kind is LockedKind.VCS and bool(host(tree.url))


def _path_of_tree(tree: Locked, mirror: MirrorFolder) -> str:
    return unquote(mirror.layout.path_of(tree.url)).rstrip("/")


def _copy_tree(tree: Locked, mirror: MirrorFolder, session: Session) -> Report:
    """Clone a remote repository into the mirror. A local tree only gets a warning."""
    if not _is_remote(tree):
        message = f"{tree.name} is a folder on this machine ({tree.url}), and was not mirrored."
        return Report(findings=[warning(Cause.NOT_FOUND, message, tree.name, "Copy it along with the lock.")])
    repository = GitRepository.parse(tree.url)
    session.observer.step(f"Cloning {tree.url}")
    redirects = git_redirects(repository, session.downloads.client)
    copy_bare(repository, mirror.root / _path_of_tree(tree, mirror), redirects)
    return Report(packages=[PackageEntry(tree.name, tree.commit or "", "install", tree.url, from_source=True)])
