"""A folder that holds locked files where ``--mirror`` looks, with pages for any web server and for pip."""

from __future__ import annotations

import html
import os
import posixpath
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from wheelfit.lock.model import Locked
from wheelfit.network.links import parse_page
from wheelfit.network.urls import Mirror, host
from wheelfit.text import decode
from wheelfit.util.files import sha256_of, write_whole

_HEAD = '<!DOCTYPE html>\n<meta charset="utf-8">\n'


@dataclass
class Folder:
    """Paths below it are kept quoted, as they are in an address."""

    path: Path
    _pages: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.mirror = Mirror.at(str(self.path))

    def place_for(self, package: Locked, taken: dict[str, str]) -> str:
        """Its own address's place, unless other locked bytes lie there. ``taken`` collects each place's hash."""
        assert package.sha256
        *own, by_hash = self.mirror.paths_of_locked(package.url, package.sha256)
        for place in own:
            listed = self._page(f"simple/{package.name}/index.html").get(place, package.sha256)
            if taken.setdefault(place, listed) == package.sha256:
                return place
        return by_hash

    def store(self, place: str, sha256: str, fetch: Callable[[], Path]) -> bool:
        """False if the file is there already. It appears whole or not at all."""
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
        """A lock's own page is written anew. The others keep what earlier runs put there."""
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
            links = parse_page(decode(file.read_bytes()), root + page, False) if file.is_file() else []
            self._pages[page] = {
                link.url.removeprefix(root): link.sha256 or "" for link in links if link.url.startswith(root)
            }
        return self._pages[page]
