"""A mirror's folder: where each locked file lies, and the pages that list them for any web server and for pip."""

from __future__ import annotations

import html
import posixpath
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from wheelfit.lock.model import Locked
from wheelfit.lock.written_files import ANY, WrittenFiles, digest_of, read_small
from wheelfit.network.links import parse_page
from wheelfit.network.urls import Mirror, host
from wheelfit.util.files import sha256_of
from wheelfit.util.owned import Owned

FRONT_PAGE = "index.html"
_PROJECTS_PAGE = "simple/index.html"
_HEAD = '<!DOCTYPE html>\n<meta charset="utf-8">\n'
_OUR_PAGE = re.compile(re.escape(_HEAD).encode() + rb'(<a href="[^":<>]*">[^<>]*</a><br>\n)*')


class MirrorFolder:
    """The files and pages of one mirror. Their paths start from ``root``, and are quoted as in a URL."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.layout = Mirror.at(str(root))
        self.made = WrittenFiles(root, _unrecorded)
        self.has_users_front_page = self.made.obstacle(FRONT_PAGE) is not None
        self._pages: dict[str, dict[str, str]] = {}
        """For each page that was read or is to be written, the sha256 of each file on it, by the file's path."""
        self._assigned: dict[str, str] = {}
        """The sha256 of the file that belongs at each path."""

    def assign_path(self, package: Locked) -> str:
        """Return the path for a file: its URL's, or one made of its hash if that path belongs to other bytes."""
        assert package.sha256
        *by_url, by_hash = self.layout.paths_of_locked(package.url, package.sha256)
        for path in by_url:
            listed_hash = self._page(_page_of_project(package.name)).get(path, package.sha256)
            if self._assigned.setdefault(path, listed_hash) == package.sha256:
                return path
        return by_hash

    def holds(self, path: str, sha256: str | None) -> bool:
        """Return whether the file at a path has this hash."""
        file = self.root / unquote(path)
        return file.is_file() and sha256_of(file) == sha256

    def store(self, path: str, source: Path) -> None:
        """Copy a file to a path that has been recorded, whole or not at all."""
        name = unquote(path)
        file = self.root / name
        part = file.with_name(f".{secrets.token_hex(8)}.part")
        may_replace = [file] if self.made.owns(name) else []
        owned = Owned(files=[part, *may_replace])
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(source, part)
            owned.move(part, file)
        finally:
            owned.discard(part)

    def pages_of(self, lock_name: str, packages: Iterable[Locked]) -> set[str]:
        """Return the names of the pages that a lock's files go on."""
        pages = {_PROJECTS_PAGE, _page_of_lock(lock_name)}
        for package in packages:
            pages.update(self._pages_for(package))
        return set(map(unquote, pages))

    def list_files(self, lock_name: str, files: Iterable[tuple[Locked, str]]) -> None:
        """Put a lock's files, each given with its path, on the pages.

        A lock's own page is written anew. The others keep what earlier runs put there.
        """
        own_page = _page_of_lock(lock_name)
        self._pages[own_page] = {}
        for package, path in files:
            for page in (own_page, *self._pages_for(package)):
                self._page(page)[path] = package.sha256 or ""

    def write_pages(self) -> None:
        """Write the pages that list files, and the page that lists the projects."""
        texts = {unquote(page): _page_text(_links_from(page, files)) for page, files in self._pages.items()}
        existing = [path.relative_to(self.root).as_posix() for path in self.root.glob("simple/*/index.html")]
        texts[_PROJECTS_PAGE] = _projects_page_text([*existing, *texts])
        self.made.write(texts)

    def _pages_for(self, package: Locked) -> Iterator[str]:
        """Yield the pages that list a file: its project's, the front page, and the copy of its vendor's page."""
        yield _page_of_project(package.name)
        if not self.has_users_front_page:
            yield FRONT_PAGE
        if package.page and host(package.page) and not package.page.endswith(".whl"):
            yield _as_html_file(self.layout.path_of(package.page))

    def _page(self, page: str) -> dict[str, str]:
        """Return a page's files, for editing. A page of wheelfit's starts with those that it lists already."""
        if page not in self._pages:
            name = unquote(page)
            if self.made.owns(name):
                self._pages[page] = _files_on(page, read_small(self.root / name))
            else:
                self._pages[page] = {}
        return self._pages[page]


def _page_of_lock(name: str) -> str:
    return f"locks/{quote(name)}.html"


def _page_of_project(name: str) -> str:
    return f"simple/{name}/index.html"


def _as_html_file(page: str) -> str:
    """Return the file from which a web server would serve a page."""
    if page.endswith((".html", ".htm")):
        return page
    return f"{page.rstrip('/')}/index.html"


def _links_from(page: str, files: dict[str, str]) -> dict[str, str]:
    """Return the text of each link on a page, by its ``href``."""
    links = {}
    for path, sha256 in sorted(files.items()):
        href = posixpath.relpath(f"/{path}", posixpath.dirname(f"/{page}"))
        if sha256:
            href += f"#sha256={sha256}"
        links[href] = unquote(posixpath.basename(path))
    return links


def _page_text(links: dict[str, str]) -> bytes:
    anchors = (f'<a href="{html.escape(href)}">{html.escape(text)}</a><br>\n' for href, text in links.items())
    return (_HEAD + "".join(anchors)).encode()


def _projects_page_text(pages: Iterable[str]) -> bytes:
    """Return the root page of a simple index, which links to those of ``pages`` that are a project's."""
    projects = {page.split("/")[1] for page in pages if re.fullmatch("simple/[^/]+/index.html", page)}
    return _page_text({f"{quote(name)}/": name for name in sorted(projects)})


def _files_on(page: str, data: bytes) -> dict[str, str]:
    """Return the hash of each file that a page lists, by the file's path."""
    root = "http://mirror/"
    links = parse_page(data.decode("utf-8", "replace"), root + page, False)
    return {link.url.removeprefix(root): link.sha256 or "" for link in links if link.url.startswith(root)}


def _unrecorded(folder: Path) -> dict[str, str]:
    """Return the record for a mirror that 0.1.0 made, which kept none. Empty for any other folder.

    Such a mirror is recognised by its pages, to the byte.
    """
    if not _is_our_page(folder / _PROJECTS_PAGE) or not any(map(_is_our_page, folder.glob("locks/*.html"))):
        return {}
    return _unrecorded_pages_and_files(folder) | dict.fromkeys(_unrecorded_repositories(folder), ANY)


def _is_our_page(path: Path) -> bool:
    return bool(_OUR_PAGE.fullmatch(read_small(path)))


def _unrecorded_pages_and_files(folder: Path) -> dict[str, str]:
    """Return the digest of each page that wheelfit wrote, and ``ANY`` for the files that those list with a hash."""
    found = {}
    for page in filter(_is_our_page, folder.rglob("*.htm*")):
        name = page.relative_to(folder).as_posix()
        data = read_small(page)
        found[name] = digest_of(data)
        if name.startswith(("simple/", "locks/")):
            found |= {unquote(path): ANY for path, sha256 in _files_on(quote(name), data).items() if sha256}
    return found


def _unrecorded_repositories(folder: Path) -> Iterator[str]:
    """Yield the bare repositories that wheelfit cloned, which are known by the name of their branch."""
    for head in folder.rglob("HEAD"):
        if read_small(head) == b"ref: refs/heads/default\n" and head.parent.name != ".git":
            yield head.parent.relative_to(folder).as_posix()
