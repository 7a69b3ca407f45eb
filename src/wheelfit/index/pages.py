"""Fetching index pages. A page that is missing is an answer; one that cannot be read is an error."""

from __future__ import annotations

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from wheelfit.network import variables
from wheelfit.network.cache import Cache
from wheelfit.network.client import Client, HttpError, unreachable, url_of
from wheelfit.network.links import Link, Source, parse_list, parse_page
from wheelfit.network.urls import cache_key, local_path
from wheelfit.util.files import decode
from wheelfit.util.tasks import Tasks

if TYPE_CHECKING:
    import httpx

_LOGIN = re.compile(r"""(?<=://)[^/\s"'<>]*@""")
MAX_PAGE = 128 << 20
_MAX_AGE = 3600
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1, */*;q=0.01"
_MISSING = (403, 404, 410)  # an S3 bucket answers 403 for a key that it lacks


@dataclass(frozen=True)
class Page:
    url: str
    read: Callable[[], Sequence[Link]] = tuple
    status: int = 200
    digest: str | None = None
    """Of a page from a server, so that what was concluded from it can be kept, and it need not be parsed again."""

    @cached_property
    def links(self) -> Sequence[Link]:
        return self.read()

    @property
    def missing(self) -> bool:
        return self.status in _MISSING


class Pages:
    def __init__(self, client: Client, cache: Cache, tasks: Tasks, refresh: bool = False) -> None:
        """Set up. Unless ``refresh``, a page is not asked for again within the time that its server allows."""
        self._refresh = refresh
        self._client = client
        self.cache = cache
        self._tasks = tasks
        self._budget: threading.Semaphore | None = None

    @contextmanager
    def budget(self, pages: int, timeout: float) -> Iterator[None]:
        """Ask vendors for so many more ``pages`` only. Any further one counts as unreachable.

        The limit outlasts the block, as do the prefetches begun in it, so this is a command's last use of vendors.
        """
        self._budget = threading.Semaphore(pages)
        with self._client.short_timeout(timeout):
            yield

    def prefetch(self, url: str, source: Source | None = None) -> None:
        self._tasks.start(("page", url, source), lambda: self._load(url, source))

    def get(self, url: str, source: Source | None = None) -> Page:
        """Fetch a page, once. ``source`` is the vendor that it belongs to. A vendor's file is its own page."""
        return self._tasks.get(("page", url, source), lambda: self._load(url, source))

    def _load(self, url: str, source: Source | None) -> Page:
        url = self._client.without_credentials(url)
        real_url = self._client.real_url(url, source is not None)
        path = local_path(real_url)
        if source and self._budget and not self._budget.acquire(blocking=False):
            raise unreachable(url, "enough pages have been asked for")
        if source and url.endswith(".whl"):
            found = path.is_file() if path else self._exists(real_url)
            return Page(url, lambda: [replace(Link.to(url), source=source)]) if found else Page(url, status=404)
        answer = self._from_disk(path, url) if path else self._from_server(real_url)
        if answer["status"] == 403 and source and source.is_list:
            raise unreachable(real_url, "the server refused access, as GitHub does after 60 requests in an hour")
        if answer["status"] in _MISSING:
            if not path:
                self._keep(real_url, answer)
            return Page(url, status=answer["status"])
        digest = f"{answer['digest']} {source}" if "digest" in answer else None
        if "text" not in answer:
            return Page(url, partial(self._links, url, real_url, source, answer), digest=digest)
        links = self._links(url, real_url, source, answer)
        if not path:
            self._keep(real_url, answer)  # only now, so that a login page is not kept
        return Page(url, lambda: links, digest=digest)

    def _keep(self, real_url: str, answer: dict[str, Any]) -> None:
        """Cache a page. The text of one that has a digest is kept apart, as it is seldom read again.

        One whose links hold credentials is kept without them, and so serves only ``--offline``.
        """
        if "digest" in answer:
            self.cache.put("texts", cache_key(real_url), {"digest": answer["digest"], "text": answer["text"]})
            answer = {key: value for key, value in answer.items() if key != "text"}
        elif _LOGIN.search(answer.get("text", "")):
            answer = answer | {"text": _LOGIN.sub("", answer["text"]), "etag": None, "age": 0}
        self.cache.put("pages", cache_key(real_url), answer)

    def _links(self, url: str, real_url: str, source: Source | None, answer: dict[str, Any]) -> list[Link]:
        if "text" not in answer:
            kept = self.cache.get("texts", cache_key(real_url))
            if kept and kept["digest"] == answer["digest"]:
                answer = answer | kept
            else:
                self._keep(real_url, answer := self._ask(real_url, None))
        mirror = self._client.mirror_for(url, source is not None) if real_url != url else None
        base = mirror.vendor_url(answer["url"]) if mirror else answer["url"]
        try:
            text = answer["text"]
            variables.pass_on(real_url, answer["url"])
            variables.pass_on(answer["url"], text)
            is_json = answer["json"] or text.startswith("{")  # as a file server sends it
            links = parse_list(text, base) if source and source.is_list else parse_page(text, base, is_json)
        except ValueError as error:
            raise unreachable(real_url, str(error)) from None
        if mirror or source or "@" in answer["text"]:
            cleaned = ((link, self._client.without_credentials(link.url)) for link in links)
            links = [replace(link, url=mirror.vendor_url(u) if mirror else u, source=source) for link, u in cleaned]
        return links

    def _exists(self, real_url: str) -> bool:
        if self._client.offline and (known := self.cache.get("probes", cache_key(real_url))):
            return bool(known["found"])

        def read(response: httpx.Response) -> bool:
            if response.status_code not in (200, 206, *_MISSING):
                raise HttpError(real_url, response.status_code)
            return response.status_code not in _MISSING

        found = self._client.get(real_url, read, lambda: {"Range": "bytes=0-0"})
        self.cache.put("probes", cache_key(real_url), {"found": found})
        return found

    def _from_disk(self, path: Path, url: str) -> dict[str, Any]:
        """Read a local page. A folder stands for its index.html or index.json, or else for the files in it."""
        try:
            if path.is_dir():
                url = url.rstrip("/") + "/"
                if not (index := next(filter(Path.is_file, (path / "index.html", path / "index.json")), None)):
                    text = "".join(
                        f'<a href="{quote(file.name, errors="replace")}">' for file in sorted(path.iterdir())
                    )
                    return {"status": 200, "url": url, "text": text, "json": False}
                path = index
            if path.stat().st_size > MAX_PAGE:
                raise unreachable(url, f"the page is larger than {MAX_PAGE >> 20} MB")
            return {"status": 200, "url": url, "text": decode(path.read_bytes(), path), "json": False}
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {"status": 404}
        except OSError as error:
            raise unreachable(str(path), error.strerror or str(error), "Check the folder's permissions.") from None

    def _from_server(self, real_url: str) -> dict[str, Any]:
        cached = self.cache.get("pages", cache_key(real_url))
        fresh = cached and not self._refresh and 0 <= time.time() - cached["at"] < cached["age"]
        return cached if cached and (fresh or self._client.offline) else self._ask(real_url, cached)

    def _ask(self, real_url: str, cached: dict[str, Any] | None) -> dict[str, Any]:
        headers = {"Accept": _ACCEPT}
        if cached and cached.get("etag"):
            headers["If-None-Match"] = cached["etag"]

        def read(response: httpx.Response) -> dict[str, Any]:
            is_same = response.status_code == 304 and cached
            answer = _freshness(response) | ({} if is_same else _body(response, real_url))
            if cached and (is_same or answer.get("digest", "") == cached.get("digest")):
                kept = cached | {key: value for key, value in answer.items() if key != "text"}
                self.cache.put("pages", cache_key(real_url), kept)
                return kept
            return answer

        return self._client.get(real_url, read, lambda: headers)


def _freshness(response: httpx.Response) -> dict[str, Any]:
    control = response.headers.get("Cache-Control", "")
    age = None if re.search("no-(cache|store)", control) else re.search(r"max-age=(\d{1,9})", control)
    return {"at": time.time(), "age": min(int(age[1]), _MAX_AGE) if age and response.status_code not in _MISSING else 0}


def _body(response: httpx.Response, real_url: str) -> dict[str, Any]:
    """Read a page. One with credentials or variables gets no digest, so that it is parsed and they are learned."""
    if (status := response.status_code) != 200 and status not in _MISSING:
        raise HttpError(real_url, status)
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_PAGE:
            raise unreachable(real_url, f"the page is larger than {MAX_PAGE >> 20} MB")
    url = url_of(response)
    text = variables.conceal(body.decode("utf-8", "replace"), url) if status == 200 else ""
    answer = {
        "status": status,
        "url": url,
        "text": text,
        "json": "json" in response.headers.get("Content-Type", ""),
        "etag": response.headers.get("ETag"),
    }
    has_secrets = "${" in url or "${" in text or ("@" in text and _LOGIN.search(text))
    if status == 200 and not has_secrets:
        answer["digest"] = hashlib.sha256(f"{real_url} {url} ".encode() + body).hexdigest()
    return answer
