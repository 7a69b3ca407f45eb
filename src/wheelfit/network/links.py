"""The links on an index page: the Simple API as HTML or JSON, and the bare pages that vendors write."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from html.parser import HTMLParser
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

from wheelfit.network.urls import filename

T = TypeVar("T")
Wanted = Callable[[str], bool]
"""Says of a file's name whether a link is made for it. Making all of a large page's links is slow."""

_NOT_IN_A_NAME = re.compile(r"[/\\\x00-\x1f]")
_A_FILE = re.compile(r"\.(whl|tar\.gz|zip)\b")
_SHA256 = re.compile("[0-9a-f]{64}")
_ABSOLUTE = re.compile(r"https?://[\w.-]+(:\d{1,4})?/")


class SourceKind(Enum):
    VENDOR = auto()
    COMMUNITY = auto()
    BUILT_HERE = auto()


@dataclass(frozen=True)
class Source:
    """Who made the files that were built for one torch."""

    title: str
    kind: SourceKind = SourceKind.VENDOR
    build: str = ""
    """Distinguishes the builds of one version that were compiled here."""
    is_list: bool = False
    """Whether it publishes a list of releases, and no index."""


@dataclass(frozen=True)
class Link:
    url: str
    """The publisher's URL, also when a mirror serves the file."""
    filename: str
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: str | None = None
    """The reason, which may be empty; None if the file is not yanked."""
    has_metadata: bool = False
    source: Source | None = None
    """None for a file from pip's indexes, or one that was named by its URL."""
    locked: bool = False
    """Whether a lock gave it, and its hash."""
    uploaded: str | None = None
    """The time, as the index writes it."""
    other_hash: str | None = None
    """Where there is no sha256, a digest such as ``md5=…``."""

    @classmethod
    def to(cls, url: str) -> Link:
        real_url, _, fragment = url.partition("#")
        return cls(real_url, filename(real_url), _fragment_hash(fragment), other_hash=_other_hash(fragment))

    @property
    def is_community(self) -> bool:
        return self.source is not None and self.source.kind is SourceKind.COMMUNITY


def every_file(name: str) -> bool:
    return True


def parse_page(text: str, base: str, is_json: bool, wanted: Wanted = every_file) -> list[Link]:
    """Parse a page's links, skipping broken ones. Raises ValueError for a page that is not an index at all."""
    if is_json:
        return _links(json_entries(text), base, wanted)
    page = _Anchors()
    with suppress(AssertionError):  # how html.parser gives up on some broken declarations
        page.feed(text)
    if page.is_a_login_page():
        raise ValueError("the server sent a login page in its place")
    with suppress(ValueError):
        base = urljoin(base, page.base)
    return _links(page.entries, base, wanted)


@lru_cache(8)  # a page is checked as it arrives, and its links are made soon after
def json_entries(text: str) -> list[dict[str, Any]]:
    """Return the file entries of a project page. Raises ValueError for any other text."""
    try:
        return list(map(dict, json.loads(text)["files"]))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ValueError("its JSON is not a project page") from None


def parse_list(text: str, base: str) -> list[Link]:
    """Parse a list of releases: GitHub's as JSON, or any text with the URLs of wheels in it."""
    entries = {url: {"url": url} for url in re.findall(r"""https?://[^\s"'<>()\[\]]+\.whl\b""", text)}

    def note_an_asset(asset: dict[str, Any]) -> None:
        url = asset.get("browser_download_url")
        if isinstance(url, str) and url in entries:
            hashes = {"sha256": str(asset.get("digest")).removeprefix("sha256:")}
            facts: dict[str, Any] = {
                "hashes": hashes,
                "size": asset.get("size"),
                "upload-time": asset.get("created_at"),
            }
            entries[url].update(facts)

    with suppress(ValueError, RecursionError):
        json.loads(text, object_hook=note_an_asset)
    # The copy that ``wheelfit mirror`` writes is a page.
    return _links(entries.values(), base) or parse_page(text, base, False)


def _links(entries: Iterable[Mapping[str, Any]], base: str, wanted: Wanted = every_file) -> list[Link]:
    links = []
    for entry in entries:
        href = entry.get("url")
        if not isinstance(href, str):
            continue
        href, _, fragment = href.strip().partition("#")
        last = href.partition("?")[0].rpartition("/")[2]
        name = unquote(last)  # not the link's text, where OpenMMLab puts a path
        if wanted(name) and (url := _file_url(href, name, base)):
            links.append(_link(url, name, fragment, entry))
    return links


def _link(url: str, name: str, fragment: str, entry: Mapping[str, Any]) -> Link:
    """Return the link for one file entry of the JSON API."""
    sha256, other_hash = _hashes(entry.get("hashes"), fragment)
    return Link(
        url,
        name,
        sha256=sha256,
        other_hash=other_hash,
        size=_if_it_is(int, entry.get("size")),
        requires_python=_if_it_is(str, entry.get("requires-python")),
        yanked=_yanked_reason(entry.get("yanked")),
        has_metadata=entry.get("core-metadata", entry.get("dist-info-metadata")) not in (None, False, "false"),
        uploaded=_if_it_is(str, entry.get("upload-time")),
    )


def _hashes(stated: object, fragment: str) -> tuple[str | None, str | None]:
    """Return a link's sha256, or else another digest. Those that its entry states come before the URL's."""
    if isinstance(stated, dict):
        if _SHA256.fullmatch(plain := str(stated.get("sha256"))):
            return plain, None
        fragment = "&".join([*(f"{algorithm}={digest}" for algorithm, digest in stated.items()), fragment])
    sha256 = _fragment_hash(fragment)
    return sha256, None if sha256 else _other_hash(fragment)


def _file_url(href: str, name: str, base: str) -> str | None:
    """Return the absolute URL of a link, or None if it does not lead to a file."""
    path, mark, query = href.partition("?")
    folder, slash, last = path.rpartition("/")
    if name in ("", ".", "..") or _NOT_IN_A_NAME.search(name) or (not slash and ":" in last):
        return None
    folder += slash
    start = folder if _ABSOLUTE.match(folder) else _folder(base, folder)
    if start is None:
        return None
    return start + last + mark + query


def _if_it_is(kind: type[T], value: object) -> T | None:
    return value if isinstance(value, kind) else None


def _yanked_reason(value: object) -> str | None:
    """Return an entry's ``yanked`` as a reason, which is empty if it is only true. None if the file is not yanked."""
    if isinstance(value, str):
        return value
    return "" if value else None


@lru_cache(256)
def _folder(base: str, href: str) -> str | None:
    """Resolve a link's folder. A page's thousands of links share a few, and urljoin is slow."""
    schemes = ["http", "https"]
    if base.startswith("file:"):  # a remote page may not name local files
        schemes.append("file")
    try:
        url = urljoin(base, href or "./")
        parts = urlsplit(url)
        if parts.scheme not in schemes or parts.port == 0:
            return None
    except ValueError:
        return None
    if parts.path and (parts.hostname or parts.scheme == "file"):
        return url
    return None


def _fragment_hash(fragment: str) -> str | None:
    found = re.search(r"(?:^|&)sha256=([0-9a-f]{64})(?:&|$)", fragment.lower())
    return found[1] if found else None


def _other_hash(fragment: str) -> str | None:
    """Return a digest of one of the other kinds that pip verifies."""
    found = re.search(r"(?:^|&)((?:sha(?:1|224|384|512)|md5)=[0-9a-f]+)(?:&|$)", fragment.lower())
    return found[1] if found else None


class _Anchors(HTMLParser):
    """Collects each anchor in the shape of the JSON API's file entries."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[dict[str, Any]] = []
        self.base = ""
        self.asks_for_password = False
        self.leads_elsewhere = False
        """Whether it has a form to post or a redirect, as a single sign-on does."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "a":
            self._add_anchor(values)
        elif tag == "base" and not self.base:
            self.base = values.get("href", "")
        elif tag == "input" and values.get("type", "").lower() == "password":
            self.asks_for_password = True
        elif _is_a_post_or_redirect(tag, values):
            self.leads_elsewhere = True

    def is_a_login_page(self) -> bool:
        if self.asks_for_password:
            return True
        return self.leads_elsewhere and not any(_A_FILE.search(entry["url"]) for entry in self.entries)

    def _add_anchor(self, values: dict[str, str]) -> None:
        if values.get("href"):
            data = {name.removeprefix("data-"): value for name, value in values.items() if name.startswith("data-")}
            self.entries.append({**data, "url": values["href"]})


def _is_a_post_or_redirect(tag: str, values: dict[str, str]) -> bool:
    action = values.get("method", values.get("http-equiv", "")).lower()
    return (tag, action) in (("form", "post"), ("meta", "refresh"))
