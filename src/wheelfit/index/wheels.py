"""What is inside a release, learned with as little downloading as the server allows."""

from __future__ import annotations

import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, TypeVar, cast

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.model import Catalog, Package, is_library
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Fix, WheelfitError, bad_input, failure
from wheelfit.index.built import stamp_of
from wheelfit.index.files import DistFile, SourceTree, parse_file
from wheelfit.index.same_build import holds_the_same, holds_the_same_code
from wheelfit.index.wheel_imports import always_imported
from wheelfit.network.downloads import Downloads, File
from wheelfit.network.links import Link
from wheelfit.network.ranges import NoRanges, RemoteFile
from wheelfit.network.streaming import StaleRead, StreamingReader
from wheelfit.target.editables import ImportPlaces, is_pointer
from wheelfit.target.installed import Distribution, archive_hash, mentions_gpu
from wheelfit.util.archives import IN_TREE, LocalWheel, dist_info, open_wheel, read_text
from wheelfit.util.tasks import Tasks

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
_WORTH_RANGES = 512 << 10
LARGE = 16 << 20
"""A wheel up to this size is simply downloaded to be judged."""
_WORTH_OVERLAPPING = 8 << 20


class Builder(Protocol):
    """Makes wheels from source code. ``build.sources`` implements it, and resolves the build requirements."""

    def sdist(self, file: DistFile, download: File) -> LocalWheel: ...

    def tree(self, url: str, editable: bool, name: str = "") -> SourceTree: ...


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires_python: str | None
    requires: list[str]
    extras: list[str]
    libraries: list[str]
    """Paths of its compiled files. Filled for the catalog's extensions."""
    asserts_source: str
    built_for: str = ""
    """For a wheel that wheelfit compiled: the torch and the GPU archs."""
    mentions_gpu: bool = False


class Wheels:
    def __init__(self, downloads: Downloads, catalog: Catalog, tasks: Tasks, build: Builder) -> None:
        self.downloads = downloads
        self._catalog = catalog
        self._tasks = tasks
        self._build = build
        self._ends: dict[str, list[tuple[int, bytes]]] = {}

    def link(self, req: Requirement) -> Link:
        return Link.to(self.downloads.client.without_credentials(req.url or ""))

    def direct(self, req: Requirement) -> DistFile:
        """Return the file that a requirement's URL leads to. Anything but a wheel is built to find out."""
        link = self.link(req)
        url = req.url or ""
        tree = None
        if not link.filename.endswith(".whl"):
            tree = self._build.tree(url, req.editable, req.name)
            if tree.wheel is None:
                message = f"{tree.label} does not say what it holds until it is compiled."
                raise failure(Cause.BUILD_FAILED, message, req.name, Fix.run("install", url, "--build"))
            link = replace(link, filename=tree.wheel.filename)
        file = parse_file(req.name or canonicalize_name(link.filename.partition("-")[0]), link)
        if file is None:
            raise bad_input(f"{req.sentence()}, but that is {link.filename}.")
        return replace(file, direct=True, tree=tree)

    def local(self, file: DistFile) -> LocalWheel:
        """Return the release as a wheel on this machine: downloaded, and built if it is an sdist."""
        if file.tree and file.tree.wheel:
            return file.tree.wheel
        download = self.downloads.get(file.link)
        if file.is_wheel:
            return LocalWheel(download.path, file.link.filename, download.sha256)
        return self._tasks.get((self, "built", download.sha256), lambda: self._build.sdist(file, download))

    def published_hash(self, file: DistFile) -> str | None:
        """Return the sha256 of a release as it was published, without building it. None for a folder or a clone."""
        if file.tree:
            return archive_hash(file.tree.source)
        return self.downloads.get(file.link).sha256

    def prefetch(self, file: DistFile) -> None:
        if file.is_wheel:  # an sdist's metadata costs a build
            self._tasks.start((self, "ahead", file.link.url), lambda: self.metadata(file))

    def metadata(self, file: DistFile) -> Metadata:
        key = (self, "metadata", file.link.url, file.is_wheel, file.to_compile)  # an sdist and its wheel share a URL
        metadata = self._tasks.get(key, lambda: self._metadata(file))
        try:
            same_version = Version(metadata.version.partition("+")[0]) == Version(file.version.public)
        except ValueError:
            same_version = False
        if canonicalize_name(metadata.name) != file.name or not same_version:
            held = f"{metadata.name} {metadata.version}"
            raise failure(Cause.BAD_WHEEL, f"{file.link.filename} holds {held}, not what its name says.", file.name)
        return metadata

    def is_installed(self, file: DistFile, dist: Distribution) -> bool:
        """Return whether ``dist`` is this very build. Name and version cannot tell: vendors reuse them."""
        if file.tree:
            if file.tree.is_fresh or dist.origin != file.tree.origin:
                return False
        elif dist.sha256 and (file.link.sha256 or dist.url == file.link.url or not file.is_wheel):
            return dist.sha256 == (file.link.sha256 or self.downloads.get(file.link).sha256)
        compare = holds_the_same if file.direct else holds_the_same_code
        return self.peek(file, partial(compare, dist))

    def is_large(self, file: DistFile) -> bool:
        """Return whether a wheel is worth some work to avoid its download. False if its size cannot be had cheaply."""
        link = file.link
        if not file.is_wheel or file.tree:
            return False
        if link.size is not None:
            return link.size > LARGE
        if self.downloads.is_cached(link):
            return self.downloads.get(link).path.stat().st_size > LARGE
        with suppress(NoRanges):
            return self._remote(file, LARGE) is not None
        return False

    def read_by_range(self, file: DistFile, read: Callable[[zipfile.ZipFile], T], least: int = 0) -> T | None:
        """Apply ``read`` to a remote wheel by HTTP range.

        Return None if the wheel is cached or small, or the server does not serve ranges.
        """
        with suppress(NoRanges):
            if remote := self._remote(file, least):
                with open_wheel(cast(IO[bytes], remote), file.link.filename) as wheel:
                    return read(wheel)
        return None

    def read_while_downloading(self, file: DistFile, read: Callable[[IO[bytes]], T]) -> T | None:
        """Apply ``read`` to a large wheel during its download. Return None if it must be read once it is here."""
        if sys.platform == "win32":
            return None
        with suppress(NoRanges, StaleRead, WheelfitError, OSError):  # a real fault shows again in that second reading
            if remote := self._remote(file, _WORTH_OVERLAPPING):
                with StreamingReader(remote, self.downloads.watch(file.link)) as reader:
                    found = read(cast(IO[bytes], reader))
                    reader.confirm(self.downloads.get(file.link).path)
                    return found
        return None

    def _remote(self, file: DistFile, least: int) -> RemoteFile | None:
        """Return a wheel as a file that is read by range, if it is over ``least`` bytes and has to be downloaded."""
        link = file.link
        client = self.downloads.client
        is_large = link.size is None or link.size > max(least, _WORTH_RANGES)
        if not (file.is_wheel and is_large) or file.tree or link.locked:
            return None
        if client.offline or self.downloads.is_cached(link):
            return None
        remote = RemoteFile(client, self.downloads.real_url(link), self._ends.setdefault(link.url, []))
        return remote if remote.size > least else None

    def peek(self, file: DistFile, read: Callable[[zipfile.ZipFile], T]) -> T:
        """Read a little from the wheel, without downloading it if possible."""
        found = self.read_by_range(file, read)
        if found is not None:
            return found
        local = self.local(file)
        with open_wheel(local.path, local.filename) as wheel:
            return read(wheel)

    def always_imported(self, file: DistFile) -> list[str]:
        """Return the other packages' modules that a wheel imports under no condition. Finding them is slow."""

        def read() -> str:
            return " ".join(sorted(self.peek(file, partial(always_imported, file.name))))

        if file.tree or not file.link.sha256:
            return read().split()
        return self.downloads.cache.memo(f"always imported {file.link.sha256}", read).split()

    def _metadata(self, file: DistFile) -> Metadata:
        """Return a file's metadata. That of a wheel with a known sha256 is cached."""
        package = self._catalog.package(file.name)
        if not (file.link.sha256 and file.is_wheel) or file.tree:
            return self._read_metadata(file, package)
        key = f"{file.link.sha256} {package.version_asserts} {bool(package.compiled)}"
        if known := self.downloads.cache.get("metadata-3", key):
            return Metadata(**known)
        metadata = self._read_metadata(file, package)
        self.downloads.cache.put("metadata-3", key, asdict(metadata))
        return metadata

    def _read_metadata(self, file: DistFile, package: Package) -> Metadata:
        needs_the_wheel = package.compiled or package.version_asserts
        if not needs_the_wheel:
            text = self._published_metadata(file)
            if text:
                return _parse(text, [], "")
        return self.peek(file, partial(_metadata_in_wheel, file, package))

    def _published_metadata(self, file: DistFile) -> str | None:
        """Return the ``.metadata`` file beside a wheel, where the index offers one."""
        link = file.link
        client = self.downloads.client
        if not (link.has_metadata and file.is_wheel) or client.offline or self.downloads.is_cached(link):
            return None

        def read(response: httpx.Response) -> str | None:
            text = response.read().decode("utf-8", "replace")
            if response.status_code == 200 and _parse(text, [], "").name:
                return text
            return None

        path, mark, query = self.downloads.real_url(link).partition("?")
        return client.get(f"{path}.metadata{mark}{query}", read)


def _metadata_in_wheel(file: DistFile, package: Package, wheel: zipfile.ZipFile) -> Metadata:
    """Read a wheel's metadata. The libraries and version asserts of an editable wheel are in its checkout."""
    names = wheel.namelist()
    asserts_source = ""
    if package.version_asserts and package.version_asserts in names:
        asserts_source = read_text(wheel, package.version_asserts)
    if file.tree and file.tree.editable and (package.compiled or package.version_asserts):
        places = _import_places(wheel)
        names = [*names, *_names_in_the_checkout(wheel, file.tree.folder, places, package.compiled)]
        asserts_source = _asserts_in_the_checkout(places, package, default=asserts_source)
    libraries = list(filter(is_library, names)) if package.compiled else []
    metadata = _parse(read_text(wheel, f"{dist_info(wheel)}/METADATA"), libraries, asserts_source)
    return replace(metadata, built_for=stamp_of(wheel))


def _import_places(editable: zipfile.ZipFile) -> ImportPlaces:
    pointers = {name: read_text(editable, name) for name in editable.namelist() if is_pointer(name)}
    return ImportPlaces.of(pointers, Path())


def _asserts_in_the_checkout(places: ImportPlaces, package: Package, default: str) -> str:
    path = places.locate(package.version_asserts) if package.version_asserts else None
    if path and path.is_file():
        return path.read_text("utf-8-sig", "replace")
    return default


def _names_in_the_checkout(
    editable: zipfile.ZipFile, checkout: Path, places: ImportPlaces, patterns: Sequence[str]
) -> Iterator[str]:
    """Yield the files that an editable wheel will put into its checkout, and those there that may match a pattern."""
    for name in editable.namelist():
        inner = name.partition(f".dist-info/{IN_TREE}/")[2]
        if not inner:
            continue
        if found := places.name_of(checkout.resolve() / inner):
            yield found
    for top in {re.split(r"[/.*]", pattern)[0] for pattern in patterns} - {""}:
        yield from places.files(top)


def _parse(text: str, libraries: list[str], asserts_source: str) -> Metadata:
    from packaging.metadata import parse_email  # slow to load, and not needed while the cache answers

    fields = parse_email(text)[0]
    return Metadata(
        name=fields.get("name", "").strip(),
        version=fields.get("version", "").strip(),
        requires_python=fields.get("requires_python") or None,
        requires=[" ".join(line.split()) for line in fields.get("requires_dist", [])],
        extras=[canonicalize_name(extra) for extra in fields.get("provides_extra", [])],
        libraries=libraries,
        asserts_source=asserts_source,
        mentions_gpu=mentions_gpu(text),
    )
