"""A folder that holds locked files where ``--mirror`` looks, with pages for any web server and for pip."""

from __future__ import annotations

import html
import os
import posixpath
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from wheelfit.build.fetch import git_redirects
from wheelfit.build.git import Repository, copy_bare
from wheelfit.findings import Cause, WheelfitError, note, warning
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.network.links import parse_page
from wheelfit.network.urls import Mirror, host
from wheelfit.report import PackageEntry, Report
from wheelfit.session.open import Session
from wheelfit.text import listed, plural
from wheelfit.util.files import decode, sha256_of, write_whole
from wheelfit.util.tasks import in_parallel

_HEAD = '<!DOCTYPE html>\n<meta charset="utf-8">\n'


def copy_locks(locks: Sequence[Lock], folder: Path, session: Session) -> Report:
    """Copy the locks' files and repositories into ``folder``, and write its pages. One failure stops no other file."""
    into, taken = Folder(folder), dict[str, str]()
    placed = [
        [(p, into.place_for(p, taken)) for each in lock.packages for p in each.with_its_own() if p.is_file]
        for lock in locks
    ]
    distinct = {place: package for pairs in placed for package, place in pairs}

    def copy(place: str) -> Report:
        package = distinct[place]
        try:
            new = into.store(place, package.sha256 or "", lambda: session.downloads.get(package.link).path)
        except WheelfitError as error:
            return Report(findings=list(error.findings))
        action = "install" if new else "keep"
        return Report(packages=[PackageEntry(package.name, str(package.version), action, package.url, package.sha256)])

    session.observer.step(f"Mirroring {plural(len(distinct), 'file')}")
    copied = dict(zip(distinct, in_parallel(copy, distinct), strict=True))
    report = Report(extra={"mirror": {"dir": str(folder), "size": sum(p.size or 0 for p in distinct.values())}})
    for part in (
        *(_copy_tree(p, into, session) for lock in locks for p in lock.packages if not p.is_file),
        *copied.values(),
    ):
        report.include(part)
    for lock, pairs in zip(locks, placed, strict=True):
        into.list_files(lock.path.stem, ((package, place) for package, place in pairs if copied[place].ok))
        if lock.requires:
            report.findings.append(
                note(Cause.NOT_CHECKED, f"{lock.path} also requires {listed(lock.prerequisites)}, which no index has.")
            )
    into.write_pages()
    return report


def _copy_tree(tree: Locked, into: Folder, session: Session) -> Report:
    if tree.kind is not Kind.VCS or not host(tree.url):
        message = f"{tree.name} is a folder on this machine ({tree.url}), and was not mirrored."
        return Report(findings=[warning(Cause.NOT_FOUND, message, tree.name, "Copy it along with the lock.")])
    repository, client = Repository.parse(tree.url), session.downloads.client
    session.observer.step(f"Cloning {tree.url}")
    copy_bare(repository, into.path / unquote(into.mirror.path_of(tree.url)), git_redirects(repository, client))
    return Report(packages=[PackageEntry(tree.name, tree.commit or "", "install", tree.url, from_source=True)])


@dataclass
class Folder:
    """Paths below it are kept quoted, as they are in a URL."""

    path: Path
    _pages: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.mirror = Mirror.at(str(self.path))

    def place_for(self, package: Locked, taken: dict[str, str]) -> str:
        """Choose a file's place: its URL's, unless other locked bytes lie there. ``taken`` collects the hashes."""
        assert package.sha256
        *own, by_hash = self.mirror.paths_of_locked(package.url, package.sha256)
        for place in own:
            listed_hash = self._page(f"simple/{package.name}/index.html").get(place, package.sha256)
            if taken.setdefault(place, listed_hash) == package.sha256:
                return place
        return by_hash

    def store(self, place: str, sha256: str, fetch: Callable[[], Path]) -> bool:
        """Store a file, whole or not at all. Return False if it is there already."""
        file = self.path / unquote(place)
        if file.is_file() and sha256_of(file) == sha256:
            return False
        source, part = fetch(), file.with_name(f".{file.name}.part")
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(source, part)
            os.replace(part, file)
        finally:
            part.unlink(missing_ok=True)
        return True

    def list_files(self, lock_name: str, placed: Iterable[tuple[Locked, str]]) -> None:
        """Put a lock's files on the pages.

        A lock's own page is written anew. The others keep what earlier runs put there.
        """
        own = f"locks/{quote(lock_name)}.html"
        self._pages[own] = {}
        for package, place in placed:
            pages = [own, "index.html", f"simple/{package.name}/index.html"]
            if package.page and host(package.page) and not package.page.endswith(".whl"):
                page = self.mirror.path_of(package.page)
                pages.append(page if page.endswith((".html", ".htm")) else f"{page.rstrip('/')}/index.html")
            for page in pages:
                self._page(page)[place] = package.sha256 or ""

    def write_pages(self) -> None:
        for page, files in self._pages.items():
            links = {
                posixpath.relpath(f"/{place}", posixpath.dirname(f"/{page}"))
                + (f"#sha256={sha256}" if sha256 else ""): place
                for place, sha256 in sorted(files.items())
            }
            self._write(page, {href: unquote(posixpath.basename(place)) for href, place in links.items()})
        names = sorted(path.parent.name for path in self.path.glob("simple/*/index.html"))
        self._write("simple/index.html", {f"{quote(name)}/": name for name in names})

    def _write(self, page: str, links: dict[str, str]) -> None:
        anchors = (f'<a href="{html.escape(href)}">{html.escape(text)}</a><br>\n' for href, text in links.items())
        write_whole(self.path / unquote(page), (_HEAD + "".join(anchors)).encode())

    def _page(self, page: str) -> dict[str, str]:
        if page not in self._pages:
            file, root = self.path / unquote(page), "http://mirror/"
            links = parse_page(decode(file.read_bytes(), file), root + page, False) if file.is_file() else []
            self._pages[page] = {
                link.url.removeprefix(root): link.sha256 or "" for link in links if link.url.startswith(root)
            }
        return self._pages[page]
