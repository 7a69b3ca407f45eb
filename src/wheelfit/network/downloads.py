"""Getting files into the cache."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.network.cache import Cache
from wheelfit.network.client import Client, HttpError, unreachable
from wheelfit.network.links import Link
from wheelfit.network.streaming import Progress
from wheelfit.network.urls import cache_key, local_path
from wheelfit.util.files import digest_of_file, sha256_of
from wheelfit.util.tasks import Tasks

if TYPE_CHECKING:
    import httpx

_BATCH = 2 << 20  # each write and hash hands over the GIL, which is costly for the 16 kB that TLS gives at a time


@dataclass(frozen=True)
class File:
    path: Path
    sha256: str


class Downloads:
    def __init__(self, client: Client, cache: Cache, tasks: Tasks) -> None:
        self.client = client
        self.cache = cache
        self._tasks = tasks
        self._done: dict[str, File] = {}
        self._watched: dict[str, Progress] = {}

    def real_url(self, link: Link) -> str:
        real_url = self.client.real_url(link.url, link.source is not None)
        path, mark, query = real_url.partition("?")
        return path.replace("+", "%2B") + mark + query  # S3 reads a bare + as a space

    def is_cached(self, link: Link) -> bool:
        """Tell whether the file can be had without downloading it."""
        seen = {} if link.sha256 else self.cache.get("addresses", cache_key(self.real_url(link))) or {}
        cached = (sha256 := link.sha256 or seen.get("sha256")) and self.cache.has(sha256)  # if it has not changed
        return bool(cached or link.url in self._done or local_path(self.real_url(link)))

    def known_hash(self, link: Link) -> str | None:
        return self._done[link.url].sha256 if link.url in self._done else link.sha256

    def get(self, link: Link) -> File:
        fetch = self._fetch_locked if link.locked else self._fetch
        file = self._tasks.get(("file", link.url, link.locked and link.sha256), lambda: fetch(link))
        if link.sha256:
            _require_digest(link, "sha256", file.sha256, link.sha256)
        elif link.other_hash:
            algorithm, _, promised = link.other_hash.partition("=")
            found = self._tasks.get((algorithm, file.sha256), lambda: digest_of_file(file.path, algorithm))
            _require_digest(link, algorithm, found, promised)
        self._done[link.url] = file
        return file

    def watch(self, link: Link) -> Progress:
        """Begin the download in a thread of its own."""
        progress = self._watched[link.url] = Progress()

        def download() -> None:
            try:
                with suppress(WheelfitError):  # ``get`` raises it again
                    self.get(link)
            finally:
                progress.end()

        threading.Thread(target=download, daemon=True).start()
        return progress

    def release_readers(self) -> None:
        """Wake all that wait for a download's next bytes."""
        while self._watched:
            self._watched.popitem()[1].end()

    def size(self, link: Link) -> int:
        """Learn a file's size; without downloading it, where its hash is known and the index or the server tells."""

        def read(response: httpx.Response) -> str:
            if response.status_code == 206:
                return str(response.headers.get("Content-Range", "").rpartition("/")[2])
            return str(response.headers.get("Content-Length", "")) if response.status_code == 200 else ""

        if link.sha256 and link.size:
            return link.size
        if link.sha256 and not self.is_cached(link):
            told = self.client.get(
                self.real_url(link), read, lambda: {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
            )
            if told.isdecimal():
                return int(told)
        return self.get(link).path.stat().st_size

    def _fetch_locked(self, link: Link) -> File:
        """Fetch from the mirror first, whatever the host; then from the file's own URL, unless that is a vendor's."""
        mirror, own, name = self.client.mirror, self.real_url(link), link.filename
        assert link.sha256
        copies = [f"{mirror.base}/{path}" for path in mirror.paths_of_locked(link.url, link.sha256)] if mirror else []
        wrong = None
        for real_url in dict.fromkeys([*copies, own]):
            if wrong and real_url not in copies:
                break
            try:
                file = self._fetch(link, real_url)
            except WheelfitError as error:
                status = error.status if isinstance(error, HttpError) else None
                is_absent = status in (404, 410) or (status == 403 and (real_url != own or link.source))  # S3 says 403
                if is_absent or (self.client.offline and real_url != own):
                    continue
                raise
            if file.sha256 == link.sha256:
                return file
            wrong = wrong or (real_url, file.sha256)
        again = "Lock again with -U, or take the file from a mirror that has it."
        if wrong:
            copied = wrong[0] in copies
            how = "The copy is damaged, or its publisher has replaced it" if copied else "Its publisher has replaced it"
            message = f"{wrong[0]} is not the locked file: its sha256 is {wrong[1]}, not {link.sha256}. {how}."
            raise failure(Cause.HASH_MISMATCH, message, fix=f"Run wheelfit mirror again. {again}" if copied else again)
        if path := self.cache.file(link.sha256):
            return File(path, link.sha256)
        if own in copies:
            message = f"The locked {name} is not at {own}: it was never mirrored, or its publisher has removed it."
            raise failure(Cause.NOT_FOUND, message, fix=f"Run wheelfit mirror with this lock. {again}")
        raise failure(Cause.NOT_FOUND, f"The locked {name} has been removed from {link.url}.", fix=again)

    def _fetch(self, link: Link, real_url: str | None = None) -> File:
        real_url = real_url or self.real_url(link)
        if path := local_path(real_url):
            try:
                return File(path, sha256_of(path))
            except (FileNotFoundError, NotADirectoryError):
                raise HttpError(real_url, 404) from None
            except OSError as error:
                raise unreachable(str(path), error.strerror or str(error), "Check its permissions.") from None
        if link.sha256 and (path := self.cache.file(link.sha256)):
            return File(path, link.sha256)
        seen = None if link.sha256 else self.cache.get("addresses", cache_key(real_url))
        earlier = seen and (path := self.cache.file(seen["sha256"])) and File(path, seen["sha256"])
        if earlier and self.client.offline:
            return earlier
        try:
            with self.cache.scratch() as scratch:
                with (scratch / "part").open("wb") as part:
                    transfer = _Transfer(self.client, link, real_url, part, seen if earlier else None)
                    transfer.progress = self._watched.get(link.url)
                    unchanged = self.client.get(real_url, transfer.read, transfer.headers, part.tell)
                if unchanged and earlier:
                    return earlier
                sha256 = transfer.digest.hexdigest()
                self.cache.put("addresses", cache_key(real_url), {"sha256": sha256, "validator": transfer.validator})
                return File(self.cache.keep(scratch / "part", sha256), sha256)
        except OSError as error:
            raise cache_error(self.cache, error) from None
        finally:
            self.client.observer.download_ended(link.filename)


def _require_digest(link: Link, algorithm: str, found: str, promised: str) -> None:
    if found != promised:
        fix = "The file was replaced or damaged. Try again, or tell the owner of the index."
        raise failure(
            Cause.HASH_MISMATCH, f"{link.url} has {algorithm} {found}, where {promised} was promised.", fix=fix
        )


def cache_error(cache: Cache, error: OSError) -> WheelfitError:
    message = f"The cache at {cache.folder} cannot be written: {error.strerror or error}."
    return failure(Cause.ENVIRONMENT_UNWRITABLE, message, fix="Make room, or name another folder with --cache-dir.")


class _Transfer:
    """One download, which goes on from where it was cut off if the server can prove that the file is the same."""

    def __init__(self, client: Client, link: Link, real_url: str, part: BinaryIO, seen: dict[str, Any] | None) -> None:
        self._client = client
        self._link = link
        self._real_url = real_url
        self._part = part
        self._cached = seen["validator"] if seen else None
        self.progress: Progress | None = None
        self.validator: str | None = None
        self.digest = hashlib.sha256()

    def headers(self) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity"}
        if self._part.tell() and (self.validator or self._link.sha256):
            headers["Range"] = f"bytes={self._part.tell()}-"
            if self.validator:
                headers["If-Range"] = self.validator
        elif self._cached:
            headers["If-None-Match" if self._cached.startswith('"') else "If-Modified-Since"] = self._cached
        return headers

    def read(self, response: httpx.Response) -> bool:
        """Write a response into the file. Return True if the cached copy is still the server's."""
        status, done = response.status_code, self._part.tell()
        if self._cached and (status == 304 or (status == 200 and _validator(response.headers) == self._cached)):
            return True
        if status == 200:
            self._part.seek(done := 0)
            self._part.truncate()
            self.digest = hashlib.sha256()
            self._write(b"")  # a reader must learn that the file has begun anew
            self.validator = _validator(response.headers)
        elif status != 206 or not response.headers.get("Content-Range", "").startswith(f"bytes {done}-"):
            raise HttpError(self._real_url, status)
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else self._link.size
        batch = bytearray()
        try:
            for chunk in response.iter_raw():
                self._client.stop_if_closed()
                batch += chunk
                done += len(chunk)
                self._client.observer.download(self._link.filename, done, total)
                if len(batch) >= _BATCH:
                    full, batch = batch, bytearray()
                    self._write(full)
        finally:  # what came before a cut is kept, to go on from
            self._write(batch)
        return False

    def _write(self, data: bytes | bytearray) -> None:
        """Add to the file, and tell those who read it as it grows."""
        self._part.write(data)
        self._part.flush()
        self.digest.update(data)
        if self.progress:
            self.progress.advance(Path(self._part.name), self._part.tell())


def _validator(headers: Mapping[str, str]) -> str | None:
    """Pick the header that changes whenever the file does. A date counts only once its second has passed."""
    if (etag := headers.get("ETag", "")).startswith('"'):
        return etag
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, TypeError, ValueError):
        if (
            parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(headers["Last-Modified"])
        ).total_seconds() > 1:
            return headers["Last-Modified"]
    return None
