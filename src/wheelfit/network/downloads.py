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

_LOCK_AGAIN = "Lock again with -U, or take the file from a mirror that has it."
_BATCH = 1 << 19  # each write and hash hands over the GIL, which is costly for the 16 kB that TLS gives at a time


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
        """Return whether the file can be had without downloading it."""
        real_url = self.real_url(link)
        sha256 = link.sha256
        if not sha256:  # the last download from this URL counts, on the chance that the file has not changed
            sha256 = (self._last_download(real_url) or {}).get("sha256")
        if sha256 and self.cache.has(sha256):
            return True
        return link.url in self._done or bool(local_path(real_url))

    def known_hash(self, link: Link) -> str | None:
        if link.url in self._done:
            return self._done[link.url].sha256
        return link.sha256

    def get(self, link: Link) -> File:
        """Return a link's file on this machine, downloading it once if need be. Any digest in the link is verified."""
        if link.locked:
            file = self._tasks.get(("file", link.url, link.sha256), lambda: self._fetch_locked(link))
        else:
            file = self._tasks.get(("file", link.url, False), lambda: self._fetch(link, self.real_url(link)))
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
        """Return a file's size. It is not downloaded if its hash is known and the index or the server says the size."""
        if link.sha256 and link.size:
            return link.size
        if link.sha256 and not self.is_cached(link) and (stated := self._size_on_the_server(link)) is not None:
            return stated
        return self.get(link).path.stat().st_size

    def size_to_download(self, link: Link) -> int | None:
        """Return how much getting a file would download. None if neither its index nor its server tells."""
        if self.is_cached(link):
            return 0
        with suppress(WheelfitError):
            return link.size or self._size_on_the_server(link)
        return None

    def _size_on_the_server(self, link: Link) -> int | None:
        headers = {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
        stated = self.client.get(self.real_url(link), _stated_size, lambda: headers)
        return int(stated) if stated.isdecimal() else None

    def _fetch_locked(self, link: Link) -> File:
        """Fetch from the mirror first, whatever the host; then from the file's own URL, unless that is a vendor's."""
        assert link.sha256
        own_url = self.real_url(link)
        copies = self._copies_on_the_mirror(link.url, link.sha256)
        if file := self._fetch_from_the_mirror(link, copies):
            return file
        if own_url not in copies:
            file = self._fetch_if_there(link, own_url)
            if file and file.sha256 != link.sha256:
                raise _not_the_locked_file(link, own_url, file, is_copy=False)
            if file:
                return file
        if file := self._cached(link.sha256):
            return file
        raise _locked_file_is_gone(link, own_url, is_mirrored=own_url in copies)

    def _copies_on_the_mirror(self, url: str, sha256: str) -> list[str]:
        mirror = self.client.mirror
        if not mirror:
            return []
        return list(dict.fromkeys(f"{mirror.base}/{path}" for path in mirror.paths_of_locked(url, sha256)))

    def _fetch_from_the_mirror(self, link: Link, copies: list[str]) -> File | None:
        """Return the first copy with the locked hash, or None if there is no copy. Raise if all have other hashes."""
        mismatches = []
        for url in copies:
            file = self._fetch_if_there(link, url)
            if file and file.sha256 == link.sha256:
                return file
            if file:
                mismatches.append(_not_the_locked_file(link, url, file, is_copy=True))
        if mismatches:
            raise mismatches[0]
        return None

    def _fetch_if_there(self, link: Link, real_url: str) -> File | None:
        """Fetch a locked file from one URL. Return None if it is not there, or is a remote copy while offline."""
        is_own_url = real_url == self.real_url(link)
        try:
            return self._fetch(link, real_url)
        except WheelfitError as error:
            absent = [404, 410]
            if link.source or not is_own_url:  # a vendor or a mirror may be on S3, which says 403
                absent.append(403)
            if isinstance(error, HttpError) and error.status in absent:
                return None
            if self.client.offline and not is_own_url:
                return None
            raise

    def _fetch(self, link: Link, real_url: str) -> File:
        if path := local_path(real_url):
            return _local_file(path, real_url)
        if link.sha256:
            return self._cached(link.sha256) or self._download(link, real_url)
        last = self._last_download(real_url)
        earlier = self._cached(last["sha256"]) if last else None
        if not (last and earlier):
            return self._download(link, real_url)
        if self.client.offline:
            return earlier
        return self._download(link, real_url, earlier, last["validator"])

    def _cached(self, sha256: str) -> File | None:
        path = self.cache.file(sha256)
        return File(path, sha256) if path else None

    def _last_download(self, real_url: str) -> dict[str, Any] | None:
        """Return the sha256 and the validator that a URL's file had when it was last downloaded."""
        return self.cache.get("addresses", cache_key(real_url))

    def _download(self, link: Link, real_url: str, earlier: File | None = None, validator: str | None = None) -> File:
        """Download a file into the cache. Return ``earlier`` if the server says that its ``validator`` still holds."""
        try:
            with self.cache.scratch() as scratch:
                with (scratch / "part").open("wb") as part:
                    transfer = _Transfer(self.client, link, real_url, part, validator)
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


def _local_file(path: Path, url: str) -> File:
    try:
        return File(path, sha256_of(path))
    except (FileNotFoundError, NotADirectoryError):
        raise HttpError(url, 404) from None
    except OSError as error:
        raise unreachable(str(path), error.strerror or str(error), "Check its permissions.") from None


def _stated_size(response: httpx.Response) -> str:
    """Return the size of the whole file as a response's headers write it, or an empty string."""
    if response.status_code == 206:
        return str(response.headers.get("Content-Range", "").rpartition("/")[2])
    if response.status_code == 200:
        return str(response.headers.get("Content-Length", ""))
    return ""


def _not_the_locked_file(link: Link, url: str, file: File, is_copy: bool) -> WheelfitError:
    message = f"{url} is not the locked file: its sha256 is {file.sha256}, not {link.sha256}."
    if is_copy:
        message += " The copy is damaged, or its publisher has replaced it."
        return failure(Cause.HASH_MISMATCH, message, fix=f"Run wheelfit mirror again. {_LOCK_AGAIN}")
    return failure(Cause.HASH_MISMATCH, f"{message} Its publisher has replaced it.", fix=_LOCK_AGAIN)


def _locked_file_is_gone(link: Link, url: str, is_mirrored: bool) -> WheelfitError:
    if is_mirrored:
        message = f"The locked {link.filename} is not at {url}: it was never mirrored, or its publisher has removed it."
        return failure(Cause.NOT_FOUND, message, fix=f"Run wheelfit mirror with this lock. {_LOCK_AGAIN}")
    return failure(Cause.NOT_FOUND, f"The locked {link.filename} has been removed from {link.url}.", fix=_LOCK_AGAIN)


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

    def __init__(self, client: Client, link: Link, real_url: str, part: BinaryIO, cached: str | None) -> None:
        """``cached`` is the validator of the copy in the cache, if there is one."""
        self._client = client
        self._link = link
        self._real_url = real_url
        self._part = part
        self._cached = cached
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
            condition = "If-None-Match" if self._cached.startswith('"') else "If-Modified-Since"
            headers[condition] = self._cached
        return headers

    def read(self, response: httpx.Response) -> bool:
        """Write a response into the file. Return True if the cached copy is still the server's."""
        if self._is_unchanged(response):
            return True
        if response.status_code == 200:
            self._start_over(response)
        elif not self._resumes(response):
            raise HttpError(self._real_url, response.status_code)
        self._receive(response)
        return False

    def _is_unchanged(self, response: httpx.Response) -> bool:
        if not self._cached:
            return False
        status = response.status_code
        return status == 304 or (status == 200 and _validator(response.headers) == self._cached)

    def _start_over(self, response: httpx.Response) -> None:
        self._part.seek(0)
        self._part.truncate()
        self.digest = hashlib.sha256()
        self._write(b"")  # a reader must learn that the file has begun anew
        self.validator = _validator(response.headers)

    def _resumes(self, response: httpx.Response) -> bool:
        """Return whether a response goes on from the end of what has been written."""
        sent = response.headers.get("Content-Range", "")
        return response.status_code == 206 and bool(sent.startswith(f"bytes {self._part.tell()}-"))

    def _receive(self, response: httpx.Response) -> None:
        done = self._part.tell()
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
                    full = batch
                    batch = bytearray()  # first, so that a write that fails is not repeated below
                    self._write(full)
        finally:  # what came before a cut is kept, to go on from
            self._write(batch)

    def _write(self, data: bytes | bytearray) -> None:
        """Add to the file, and tell those who read it as it grows."""
        self._part.write(data)
        self._part.flush()
        self.digest.update(data)
        if self.progress:
            self.progress.advance(Path(self._part.name), self._part.tell())


def _validator(headers: Mapping[str, str]) -> str | None:
    """Return the header that changes whenever the file does. A date counts only once its second has passed."""
    etag = headers.get("ETag", "")
    if etag.startswith('"'):
        return etag
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, TypeError, ValueError):
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(headers["Last-Modified"])
        if age.total_seconds() > 1:
            return headers["Last-Modified"]
    return None
