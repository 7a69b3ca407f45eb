"""Fetching index pages. A page that is missing is an answer; one that cannot be read is an error."""

from __future__ import annotations

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from wheelfit.findings import Cause, WheelfitError
from wheelfit.network import variables
from wheelfit.network.cache import Cache
from wheelfit.network.client import Client, HttpError, unreachable, url_of
from wheelfit.network.links import Link, Source, Wanted, every_file, json_entries, parse_list, parse_page
from wheelfit.network.urls import cache_key, host, local_path
from wheelfit.util.files import decode
from wheelfit.util.tasks import Tasks

if TYPE_CHECKING:
    import httpx

_LOGIN = re.compile(r"""(?<=://)[^/\s"'<>]*@""")
MAX_PAGE = 128 << 20
_MAX_AGE = 3600
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1, */*;q=0.01"
_MISSING = (403, 404, 410)  # an S3 bucket answers 403 for a key that it lacks
_RATE_LIMIT = "the server refused access, as GitHub does after 60 requests in an hour"
_USE_A_TOKEN = "Wait, or put a GitHub token in GH_TOKEN or GITHUB_TOKEN."


@dataclass(frozen=True)
class Page:
    url: str
    read: Callable[[], Sequence[Link]] = tuple
    status: int = 200
    digest: str | None = None
    """Identifies the text of a page from a server, so that results can be cached and it need not be parsed again."""
    read_some: Callable[[Wanted], Sequence[Link]] | None = None
    """Makes only the wanted links, where that is quicker than ``read``."""

    @cached_property
    def links(self) -> Sequence[Link]:
        return self.read()

    def some_links(self, wanted: Wanted) -> Sequence[Link]:
        if self.read_some:
            return self.read_some(wanted)
        return [link for link in self.links if wanted(link.filename)]

    @property
    def missing(self) -> bool:
        return self.status in _MISSING


class Pages:
    def __init__(self, client: Client, cache: Cache, tasks: Tasks, refresh: bool = False) -> None:
        """Unless ``refresh`` is set, a cached page is used for as long as its server allows."""
        self._refresh = refresh
        self._client = client
        self.cache = cache
        self._tasks = tasks
        self._budget: threading.Semaphore | None = None
        self._outages: dict[str, WheelfitError] = {}
        """By host, why the command has gone on without one of its pages."""

    @contextmanager
    def budget(self, pages: int, timeout: float) -> Iterator[None]:
        """Allow only so many more ``pages`` from vendors. Any further one counts as unreachable.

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

    def go_on_without(self, url: str, error: WheelfitError, instead: str) -> None:
        """Warn that a page cannot be read, once for each host. ``instead`` says what happens in its place."""
        is_first = host(url) not in self._outages
        self._outages[host(url)] = error
        if is_first and not self._budget:
            finding = error.findings[0].softened()
            self._client.observer.warned(replace(finding, message=f"{finding.message} {instead}"))

    def outage_at(self, url: str) -> WheelfitError | None:
        """Return the error with which a page's host has failed, if the command went on without it."""
        return self._outages.get(host(url))

    def _load(self, url: str, source: Source | None) -> Page:
        url = self._client.without_credentials(url)
        real_url = self._client.real_url(url, source is not None)
        if source:
            self._spend_budget(url)
            if url.endswith(".whl"):
                return self._page_of_wheel(url, real_url, source)
        path = local_path(real_url)
        if source and source.is_list and not path:
            return self._page_of_list(url, real_url, source)
        answer = _from_disk(path, url) if path else self._from_server(real_url)
        page = self._page_of_answer(url, real_url, source, answer)
        if not path and (page.missing or "text" in answer):
            self._keep(real_url, answer)  # only once it has been parsed, so that a login page is not kept
        return page

    def _page_of_list(self, url: str, real_url: str, source: Source) -> Page:
        """Return a list of releases. If its server does not give it now, as under a rate limit, the cached one."""
        try:
            answer = self._from_server(real_url)
            if answer["status"] == 403:
                raise unreachable(real_url, _RATE_LIMIT, _USE_A_TOKEN)
        except WheelfitError as error:
            answer = self.cache.get("pages", cache_key(real_url)) or {}
            answer |= self.cache.get("texts", cache_key(real_url)) or {}
            if error.cause is not Cause.INDEX_UNREACHABLE or not answer.get("text"):
                raise
            self.go_on_without(url, error, f"Its copy of {datetime.fromtimestamp(answer['at']):%Y-%m-%d} is used.")
            return self._page_of_answer(url, real_url, source, answer)
        page = self._page_of_answer(url, real_url, source, answer)
        if page.missing or "text" in answer:
            self._keep(real_url, answer)
        return page

    def _spend_budget(self, url: str) -> None:
        if self._budget and not self._budget.acquire(blocking=False):
            raise unreachable(url, "enough pages have been asked for")

    def _page_of_wheel(self, url: str, real_url: str, source: Source) -> Page:
        """Return a page that lists only the wheel at this URL, or a missing page if there is no such file."""
        path = local_path(real_url)
        exists = path.is_file() if path else self._exists(real_url)
        if not exists:
            return Page(url, status=404)
        return Page(url, lambda: [replace(Link.to(url), source=source)])

    def _page_of_answer(self, url: str, real_url: str, source: Source | None, answer: dict[str, Any]) -> Page:
        """Return the page for an answer. Text that has just arrived is checked now, and cached text on demand."""
        if answer["status"] in _MISSING:
            return Page(url, status=answer["status"])
        digest = f"{answer['digest']} {source}" if "digest" in answer else None
        if "text" not in answer:
            return Page(
                url, lambda: self._links(url, real_url, source, self._with_text(real_url, answer)), digest=digest
            )
        if digest and answer["json"] and not source:
            with _as_unreachable(real_url):
                json_entries(answer["text"])
            read = partial(self._links, url, real_url, source, answer)
            return Page(url, read, digest=digest, read_some=read)
        links = self._links(url, real_url, source, answer)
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

    def _with_text(self, real_url: str, answer: dict[str, Any]) -> dict[str, Any]:
        """Return a cached answer together with its text. The page is fetched again if the text is gone or differs."""
        kept = self.cache.get("texts", cache_key(real_url))
        if kept and kept["digest"] == answer["digest"]:
            return {**answer, **kept}
        answer = self._ask(real_url, None)
        self._keep(real_url, answer)
        return answer

    def _links(
        self, url: str, real_url: str, source: Source | None, answer: dict[str, Any], wanted: Wanted = every_file
    ) -> list[Link]:
        """Parse a page. The links have no credentials, and those of a mirror are written as the vendor's URLs."""
        mirror = self._client.mirror_for(url, source is not None) if real_url != url else None
        base = mirror.vendor_url(answer["url"]) if mirror else answer["url"]
        links = _parse(answer, base, real_url, source, wanted)
        if not (mirror or source or "@" in answer["text"]):
            return links
        if source:  # SGLang lists a file again, with its new hash, each time that it replaces it
            links = list({link.url: link for link in links}.values())
        cleaned = []
        for link in links:
            link_url = self._client.without_credentials(link.url)
            if mirror:
                link_url = mirror.vendor_url(link_url)
            cleaned.append(replace(link, url=link_url, source=source))
        return cleaned

    def _exists(self, real_url: str) -> bool:
        if self._client.offline:
            known = self.cache.get("probes", cache_key(real_url))
            if known:
                return bool(known["found"])

        def read(response: httpx.Response) -> bool:
            if response.status_code not in (200, 206, *_MISSING):
                raise HttpError(real_url, response.status_code)
            return response.status_code not in _MISSING

        found = self._client.get(real_url, read, lambda: {"Range": "bytes=0-0"})
        self.cache.put("probes", cache_key(real_url), {"found": found})
        return found

    def _from_server(self, real_url: str) -> dict[str, Any]:
        cached = self.cache.get("pages", cache_key(real_url))
        if cached:
            is_fresh = not self._refresh and 0 <= time.time() - cached["at"] < cached["age"]
            if is_fresh or self._client.offline:
                return cached
        return self._ask(real_url, cached)

    def _ask(self, real_url: str, cached: dict[str, Any] | None) -> dict[str, Any]:
        headers = {"Accept": _ACCEPT}
        if cached and cached.get("etag"):
            headers["If-None-Match"] = cached["etag"]

        def read(response: httpx.Response) -> dict[str, Any]:
            is_same = response.status_code == 304 and cached
            answer = _freshness(response)
            if not is_same:
                answer |= _body(response, real_url)
            if cached and (is_same or answer.get("digest", "") == cached.get("digest")):
                kept = cached | {key: value for key, value in answer.items() if key != "text"}
                self.cache.put("pages", cache_key(real_url), kept)
                return kept
            return answer

        return self._client.get(real_url, read, lambda: headers)


def _parse(answer: dict[str, Any], base: str, real_url: str, source: Source | None, wanted: Wanted) -> list[Link]:
    text = answer["text"]
    with _as_unreachable(real_url):
        variables.pass_on(real_url, answer["url"])
        variables.pass_on(answer["url"], text)
        if source and source.is_list:
            return parse_list(text, base)
        is_json = answer["json"] or text.startswith("{")  # a file server does not say that it is JSON
        return parse_page(text, base, is_json, wanted)


@contextmanager
def _as_unreachable(real_url: str) -> Iterator[None]:
    """Report a text that is no index page as a page that cannot be read."""
    try:
        yield
    except ValueError as error:
        raise unreachable(real_url, str(error)) from None


def _from_disk(path: Path, url: str) -> dict[str, Any]:
    """Read a local page. A folder stands for its index.html or index.json, or else for the files in it."""
    try:
        if path.is_dir():
            url = url.rstrip("/") + "/"
            index = next(filter(Path.is_file, (path / "index.html", path / "index.json")), None)
            if not index:
                text = "".join(f'<a href="{quote(file.name, errors="replace")}">' for file in sorted(path.iterdir()))
                return {"status": 200, "url": url, "text": text, "json": False}
            path = index
        if path.stat().st_size > MAX_PAGE:
            raise unreachable(url, f"the page is larger than {MAX_PAGE >> 20} MB")
        return {"status": 200, "url": url, "text": decode(path.read_bytes(), path), "json": False}
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {"status": 404}
    except OSError as error:
        raise unreachable(str(path), error.strerror or str(error), "Check the folder's permissions.") from None


def _freshness(response: httpx.Response) -> dict[str, Any]:
    """Return when a page arrived, and for how many seconds it may be used without asking again."""
    control = response.headers.get("Cache-Control", "")
    max_age = re.search(r"max-age=(\d{1,9})", control)
    age = 0
    if max_age and not re.search("no-(cache|store)", control) and response.status_code not in _MISSING:
        age = min(int(max_age[1]), _MAX_AGE)
    return {"at": time.time(), "age": age}


def _body(response: httpx.Response, real_url: str) -> dict[str, Any]:
    """Read a page. One with credentials or variables gets no digest, so every run parses it and learns them."""
    status = response.status_code
    if status != 200 and status not in _MISSING:
        raise HttpError(real_url, status)
    body = _read_up_to_the_limit(response, real_url)
    url = url_of(response)
    text = variables.conceal(body.decode("utf-8", "replace"), url) if status == 200 else ""
    answer = {
        "status": status,
        "url": url,
        "text": text,
        "json": "json" in response.headers.get("Content-Type", ""),
        "etag": response.headers.get("ETag"),
    }
    if status == 200 and not _has_secrets(url, text):
        answer["digest"] = hashlib.sha256(f"{real_url} {url} ".encode() + body).hexdigest()
    return answer


def _read_up_to_the_limit(response: httpx.Response, real_url: str) -> bytearray:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_PAGE:
            raise unreachable(real_url, f"the page is larger than {MAX_PAGE >> 20} MB")
    return body


def _has_secrets(url: str, text: str) -> bool:
    return "${" in url or "${" in text or ("@" in text and bool(_LOGIN.search(text)))
