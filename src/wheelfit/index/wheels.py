"""What is inside a release, learned with as little downloading as the server allows."""

from __future__ import annotations

import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import IO, TYPE_CHECKING, Protocol, TypeVar, cast

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import Need
from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.index.files import Release, Tree, parse_release
from wheelfit.network.downloads import Downloads, File
from wheelfit.network.links import Link
from wheelfit.network.ranges import NoRanges, RemoteFile
from wheelfit.network.streaming import Arriving, Overtaken
from wheelfit.target.installed import Distribution, headers, record_hashes
from wheelfit.text import decode
from wheelfit.util.archives import LocalWheel, dist_info, open_wheel, read_text
from wheelfit.util.tasks import Tasks

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
_WORTH_RANGES = 512 << 10
_WORTH_OVERLAPPING = 8 << 20


class Builder(Protocol):
    def archive(self, release: Release, file: File) -> LocalWheel: ...

    def tree(self, url: str, editable: bool) -> Tree: ...


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires_python: str | None
    requires: list[str]
    extras: list[str]
    libraries: list[str]
    """Paths of its compiled files. Filled for the catalog's extensions."""
    windows_source: str


class Wheels:
    def __init__(self, downloads: Downloads, catalog: Catalog, tasks: Tasks, build: Builder) -> None:
        self.downloads = downloads
        self._catalog = catalog
        self._tasks = tasks
        self._build = build
        self._ends: dict[str, list[tuple[int, bytes]]] = {}

    def link(self, need: Need) -> Link:
        return Link.to(self.downloads.client.without_credentials(need.url or ""))

    def direct(self, need: Need) -> Release:
        """What a need's address leads to. Anything but a wheel is built to find out."""
        link, url, tree = self.link(need), need.url or "", None
        if not link.filename.endswith(".whl"):
            tree = self._tasks.get((self, "tree", url, need.editable), lambda: self._build.tree(url, need.editable))
            link = replace(link, filename=tree.wheel.filename)
        found = canonicalize_name(link.filename.partition("-")[0])
        if (release := parse_release(need.name or found, link)) is None:
            raise bad_input(f"{need.sentence()}, but that is {link.filename}.")
        return replace(release, direct=True, tree=tree)

    def local(self, release: Release) -> LocalWheel:
        """The release as a wheel on this machine: downloaded, and built if it is a source archive."""
        if release.tree:
            return release.tree.wheel
        file = self.downloads.get(release.link)
        if release.is_wheel:
            return LocalWheel(file.path, release.link.filename, file.sha256)
        return self._tasks.get((self, "built", file.sha256), lambda: self._build.archive(release, file))

    def prefetch(self, release: Release) -> None:
        if release.is_wheel:  # an archive's metadata costs a build
            self._tasks.start((self, "ahead", release.link.url), lambda: self.metadata(release))

    def metadata(self, release: Release) -> Metadata:
        metadata = self._tasks.get((self, "metadata", release.link.url), lambda: self._metadata(release))
        try:
            same_version = Version(metadata.version.partition("+")[0]) == Version(release.version.public)
        except ValueError:
            same_version = False
        if canonicalize_name(metadata.name) != release.name or not same_version:
            held = f"{metadata.name} {metadata.version}"
            raise failure(
                Cause.BAD_WHEEL, f"{release.link.filename} holds {held}, not what its name says.", release.name
            )
        return metadata

    def is_installed(self, release: Release, dist: Distribution) -> bool:
        """Whether ``dist`` is this very build. Name and version cannot tell: vendors reuse them."""
        if (
            dist.sha256
            and not release.tree
            and (release.link.sha256 or dist.url == release.link.url or not release.is_wheel)
        ):
            return dist.sha256 == (release.link.sha256 or self.downloads.get(release.link).sha256)
        record = record_hashes(self.peek(release, lambda wheel: read_text(wheel, f"{dist_info(wheel)}/RECORD")))
        code = {path: digest for path, digest in record.items() if ".dist-info/" not in path and ".data/" not in path}
        return bool(code) and all(digest and dist.record.get(path) == digest for path, digest in code.items())

    def from_afar(self, release: Release, read: Callable[[zipfile.ZipFile], T], least: int = 0) -> list[T]:
        """What ``read`` finds by Range; or nothing if the wheel is near or small, or the server will not."""
        with suppress(NoRanges):
            if remote := self._remote(release, least):
                with open_wheel(cast(IO[bytes], remote), release.link.filename) as wheel:
                    return [read(wheel)]
        return []

    def as_it_arrives(self, release: Release, read: Callable[[IO[bytes]], T]) -> list[T]:
        """What ``read`` makes of a large wheel during its download; or nothing, and it must be read once it is here."""
        with suppress(NoRanges, Overtaken, WheelfitError, OSError):  # a real fault shows again in that second reading
            if sys.platform != "win32" and (remote := self._remote(release, _WORTH_OVERLAPPING)):
                with Arriving(remote, self.downloads.watch(release.link)) as arriving:
                    found = read(cast(IO[bytes], arriving))
                    arriving.confirm(self.downloads.get(release.link).path)
                    return [found]
        return []

    def _remote(self, release: Release, least: int) -> RemoteFile | None:
        link, client = release.link, self.downloads.client
        large = link.size is None or link.size > max(least, _WORTH_RANGES)
        if (
            not (release.is_wheel and large)
            or release.tree
            or link.locked
            or client.offline
            or self.downloads.is_near(link)
        ):
            return None
        remote = RemoteFile(client, self.downloads.address(link), self._ends.setdefault(link.url, []))
        return remote if remote.size > least else None

    def peek(self, release: Release, read: Callable[[zipfile.ZipFile], T]) -> T:
        """Read a little from the wheel, without downloading it if that can be."""
        for found in self.from_afar(release, read):
            return found
        local = self.local(release)
        with open_wheel(local.path, local.filename) as wheel:
            return read(wheel)

    def _metadata(self, release: Release) -> Metadata:
        link, package, cache = release.link, self._catalog.package(release.name), self.downloads.cache
        key = (
            f"{link.sha256} {package.windows} {bool(package.compiled)}"
            if link.sha256 and release.is_wheel and not release.tree
            else None
        )
        if key and (known := cache.recall("metadata", key)):
            return Metadata(**known)

        def from_wheel(wheel: zipfile.ZipFile) -> Metadata:
            names = wheel.namelist()
            source = read_text(wheel, package.windows) if package.windows in names and package.windows else ""
            if release.tree and (checkout := release.tree.checkout):  # an editable wheel only points there
                top = checkout / "src" if (checkout / "src").is_dir() else checkout
                found = (path for pattern in package.compiled for path in top.glob(pattern))
                names += [path.relative_to(top).as_posix() for path in found]
                if package.windows and (top / package.windows).is_file():
                    source = decode((top / package.windows).read_bytes())
            libraries = [name for name in names if package.compiled and is_library(name)]
            return _parse(read_text(wheel, f"{dist_info(wheel)}/METADATA"), libraries, source)

        text = None if package.compiled or package.windows else self._published_metadata(release)
        metadata = _parse(text, [], "") if text else self.peek(release, from_wheel)
        if key:
            cache.remember("metadata", key, asdict(metadata))
        return metadata

    def _published_metadata(self, release: Release) -> str | None:
        """The ``.metadata`` file beside a wheel, where the index offers one."""
        link, client = release.link, self.downloads.client
        if not (link.has_metadata and release.is_wheel) or client.offline or self.downloads.is_near(link):
            return None

        def read(response: httpx.Response) -> str | None:
            text = response.read().decode("utf-8", "replace")
            return text if response.status_code == 200 and "name" in headers(text) else None

        path, mark, query = self.downloads.address(link).partition("?")
        return client.get(f"{path}.metadata{mark}{query}", read)


def _parse(text: str, libraries: list[str], windows_source: str) -> Metadata:
    fields = headers(text)
    return Metadata(
        name=fields.get("name", [""])[0],
        version=fields.get("version", [""])[0],
        requires_python=fields.get("requires-python", [""])[0] or None,
        requires=fields.get("requires-dist", []),
        extras=[canonicalize_name(extra) for extra in fields.get("provides-extra", [])],
        libraries=libraries,
        windows_source=windows_source,
    )
