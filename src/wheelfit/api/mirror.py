"""``wheelfit mirror``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from wheelfit.build.git import Repository, copy_bare
from wheelfit.build.sources import git_redirects
from wheelfit.findings import Cause, WheelfitError, bad_input, note, warning
from wheelfit.lock.mirror import Folder
from wheelfit.lock.model import DEFAULT_NAME, Kind, Locked
from wheelfit.lock.read import open_lock
from wheelfit.network.urls import host
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import PackageEntry, Report, reporting
from wheelfit.session.open import Session, request_for, services
from wheelfit.text import listed, plural
from wheelfit.util.tasks import in_parallel


def mirror_locks(
    folder: PathLike,
    files: Sequence[PathLike] = (),
    options: Options | None = None,
    *,
    observer: Observer | None = None,
) -> Report:
    """Copy all that the locks need into a folder. What is there already, and sound, is not fetched again."""
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report):
        if Path(folder).is_file():
            raise bad_input(f"{folder} is a file. The folder comes first: wheelfit mirror DIR [FILE...]")
        opened = [open_lock(file, options) for file in files or [DEFAULT_NAME]]
        locks, (first, catalog) = [lock for lock, _ in opened], opened[0]
        into, taken = Folder(Path(folder)), dict[str, str]()
        placed = [
            [(p, into.place_for(p, taken)) for each in lock.packages for p in each.with_its_own() if p.is_file]
            for lock in locks
        ]
        distinct = {place: package for pairs in placed for package, place in pairs}
        with services(
            options, request_for(first.target, options, catalog, ())[0].settings, catalog, observer
        ) as session:

            def copy(place: str) -> PackageEntry | WheelfitError:
                package = distinct[place]
                try:
                    new = into.store(place, package.sha256 or "", lambda: session.downloads.get(package.link).path)
                except WheelfitError as error:  # the others are still worth having
                    return error
                return PackageEntry(
                    package.name, str(package.version), "install" if new else "keep", package.url, package.sha256
                )

            observer.step(f"Mirroring {plural(len(distinct), 'file')}")
            outcomes = dict(zip(distinct, in_parallel(copy, distinct), strict=True))
            for tree in (package for lock in locks for package in lock.packages if not package.is_file):
                _copy_tree(tree, into, session, report)
        report.packages += [outcome for outcome in outcomes.values() if isinstance(outcome, PackageEntry)]
        report.findings += [
            f for outcome in outcomes.values() if isinstance(outcome, WheelfitError) for f in outcome.findings
        ]
        for lock, pairs in zip(locks, placed, strict=True):
            into.list_files(lock.path.stem, (pair for pair in pairs if isinstance(outcomes[pair[1]], PackageEntry)))
            if lock.requires:
                message = f"{lock.path} also needs {listed(lock.prerequisites)}, which no index has."
                report.findings.append(note(Cause.NOT_CHECKED, message))
        into.write_pages()
        report.extra = {"mirror": {"dir": str(folder), "size": sum(package.size or 0 for package in distinct.values())}}
    return report


def _copy_tree(tree: Locked, into: Folder, session: Session, report: Report) -> None:
    if tree.kind is Kind.VCS and host(tree.url):
        repository, client = Repository.parse(tree.url), session.downloads.client
        session.observer.step(f"Cloning {tree.url}")
        copy_bare(repository, into.path / unquote(into.mirror.path_of(tree.url)), git_redirects(repository, client))
        report.packages.append(PackageEntry(tree.name, tree.commit or "", "install", tree.url, from_source=True))
    else:
        message = f"{tree.name} is a folder on this machine ({tree.url}), and was not mirrored."
        report.findings.append(warning(Cause.NOT_FOUND, message, tree.name, "Copy it along with the lock."))
