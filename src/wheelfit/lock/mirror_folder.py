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

from wheelfit.lock.made import ANY, Made, digest_of, read_small
from wheelfit.lock.model import Locked
from wheelfit.network.links import parse_page
from wheelfit.network.urls import Mirror, host
from wheelfit.util.files import sha256_of
from wheelfit.util.owned import Owned

FRONT_PAGE = "index.html"
_PROJECTS_PAGE = "simple/index.html"
_HEAD = '<!DOCTYPE html>\n<meta charset="utf-8">\n'
_A_PAGE = re.compile(re.escape(_HEAD).encode() + rb'(<a href="[^":<>]*">[^<>]*</a><br>\n)*')


class Folder:
    """Places and pages are kept quoted, as they are in a URL."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.mirror = Mirror.at(str(path))
        self.made = Made(path, _unrecorded)
        self.has_users_front_page = self.made.obstacle(FRONT_PAGE) is not None
        self._pages: dict[str, dict[str, str]] = {}

    def place_for(self, package: Locked, taken: dict[str, str]) -> str:
        """Choose a file's place: its URL's, unless other locked bytes lie there. ``taken`` collects the hashes."""
        assert package.sha256
        *own, by_hash = self.mirror.paths_of_locked(package.url, package.sha256)
        for place in own:
            listed_hash = self._page(f"simple/{package.name}/index.html").get(place, package.sha256)
            if taken.setdefault(place, listed_hash) == package.sha256:
                return place
        return by_hash

    def holds(self, place: str, sha256: str | None) -> bool:
        file = self.path / unquote(place)
        return file.is_file() and sha256_of(file) == sha256

    def store(self, place: str, source: Path) -> None:
        """Copy a file to a place that has been recorded, whole or not at all."""
        file = self.path / unquote(place)
        part = file.with_name(f".{secrets.token_hex(8)}.part")
        owned = Owned(files=[part, file] if self.made.owns(unquote(place)) else [part])
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(source, part)
            owned.move(part, file)
        finally:
            owned.discard(part)

    def pages_of(self, lock_name: str, packages: Iterable[Locked]) -> set[str]:
        """Return the names of the pages that a lock's files go on."""
        pages = {page for package in packages for page in self._pages_for(package)}
        return set(map(unquote, {_PROJECTS_PAGE, _page_of_lock(lock_name), *pages}))

    def list_files(self, lock_name: str, placed: Iterable[tuple[Locked, str]]) -> None:
        """Put a lock's files on the pages.

        A lock's own page is written anew. The others keep what earlier runs put there.
        """
        own = _page_of_lock(lock_name)
        self._pages[own] = {}
        for package, place in placed:
            for page in (own, *self._pages_for(package)):
                self._page(page)[place] = package.sha256 or ""

    def write_pages(self) -> None:
        texts = {unquote(page): _page_text(_links_from(page, files)) for page, files in self._pages.items()}
        there = (path.relative_to(self.path).as_posix() for path in self.path.glob("simple/*/index.html"))
        projects = {page.split("/")[1] for page in (*there, *texts) if re.fullmatch("simple/[^/]+/index.html", page)}
        texts[_PROJECTS_PAGE] = _page_text({f"{quote(name)}/": name for name in sorted(projects)})
        self.made.write(texts)

    def _pages_for(self, package: Locked) -> Iterator[str]:
        yield f"simple/{package.name}/index.html"
        if not self.has_users_front_page:
            yield FRONT_PAGE
        if package.page and host(package.page) and not package.page.endswith(".whl"):
            page = self.mirror.path_of(package.page)
            yield page if page.endswith((".html", ".htm")) else f"{page.rstrip('/')}/index.html"

    def _page(self, page: str) -> dict[str, str]:
        if page not in self._pages:
            is_ours = self.made.owns(unquote(page))
            self._pages[page] = _files_on(page, read_small(self.path / unquote(page))) if is_ours else {}
        return self._pages[page]


def _page_of_lock(name: str) -> str:
    return f"locks/{quote(name)}.html"


def _links_from(page: str, files: dict[str, str]) -> dict[str, str]:
    """Return the text of each link on a page, by where it leads."""
    links = {}
    for place, sha256 in sorted(files.items()):
        href = posixpath.relpath(f"/{place}", posixpath.dirname(f"/{page}"))
        links[f"{href}#sha256={sha256}" if sha256 else href] = unquote(posixpath.basename(place))
    return links


def _page_text(links: dict[str, str]) -> bytes:
    anchors = (f'<a href="{html.escape(href)}">{html.escape(text)}</a><br>\n' for href, text in links.items())
    return (_HEAD + "".join(anchors)).encode()


def _files_on(page: str, data: bytes) -> dict[str, str]:
    """Return the hash of each file that a page lists, by its place."""
    root = "http://mirror/"
    links = parse_page(data.decode("utf-8", "replace"), root + page, False)
    return {link.url.removeprefix(root): link.sha256 or "" for link in links if link.url.startswith(root)}


def _unrecorded(folder: Path) -> dict[str, str]:
    """Recognise a mirror that 0.1.0 made: by its pages, to the byte, and by the files that those list with a hash."""

    def is_a_page(path: Path) -> bool:
        return bool(_A_PAGE.fullmatch(read_small(path)))

    if not (is_a_page(folder / _PROJECTS_PAGE) and any(map(is_a_page, folder.glob("locks/*.html")))):
        return {}
    found = {}
    for path in filter(is_a_page, folder.rglob("*.htm*")):
        name, data = path.relative_to(folder).as_posix(), read_small(path)
        found[name] = digest_of(data)
        if name.startswith(("simple/", "locks/")):
            found |= {unquote(place): ANY for place, sha256 in _files_on(quote(name), data).items() if sha256}
    for head in folder.rglob("HEAD"):
        if read_small(head) == b"ref: refs/heads/default\n" and head.parent.name != ".git":
            found[head.parent.relative_to(folder).as_posix()] = ANY
    return found
