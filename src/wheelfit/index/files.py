"""One published file, as far as its name and its link describe it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

from packaging.direct_url import DirectUrl, DirInfo
from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelfit.network.links import Link
from wheelfit.network.urls import without_variant_label
from wheelfit.util.archives import LocalWheel

Release = tuple[int, ...]
"""The epoch and the numbers of a version. Its pre-releases, post-releases and local builds have the same."""

_NameParts = tuple[Version, frozenset[Tag], BuildTag]
_SDIST = re.compile(r"(.+)\.(?:tar\.gz|tgz|tar\.bz2|tar\.xz|zip)")


@dataclass(frozen=True)
class SourceTree:
    """Source code that was named by its URL: a folder, a git checkout or an sdist."""

    url: str
    folder: Path
    label: str
    """What messages call it."""
    source: DirectUrl
    wheel: LocalWheel | None = None
    """If ``to_compile``, this holds only the metadata, and is None where that takes the compiler too."""
    to_compile: bool = False
    """Whether it is a torch extension that has not been compiled yet."""
    editable: bool = False
    is_fresh: bool = False
    """Whether it is a permanent clone that this command has made, or moved to another commit."""

    @property
    def origin(self) -> DirectUrl:
        """The origin that its install records in ``direct_url.json``."""
        if self.editable:
            return DirectUrl(url=self.folder.as_uri(), dir_info=DirInfo(editable=True))
        return self.source


@dataclass(frozen=True)
class DistFile:
    """One published file."""

    name: str
    version: Version
    link: Link
    tags: frozenset[Tag] = field(default=frozenset(), compare=False)
    """Empty for an sdist."""
    build: BuildTag = field(default=(), compare=False)
    direct: bool = field(default=False, compare=False)
    """Whether it was asked for by its URL."""

    tree: SourceTree | None = field(default=None, compare=False)
    """Set where the link leads to source code, of which this is the wheel."""

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    @property
    def is_variant(self) -> bool:
        """Whether its name has PEP 817's label, so that it may be for some hardware only."""
        return without_variant_label(self.link.filename) != self.link.filename

    @property
    def is_platform_specific(self) -> bool:
        return any(tag.platform != "any" for tag in self.tags)

    @property
    def to_compile(self) -> bool:
        return self.tree is not None and self.tree.to_compile


def release_of(version: Version) -> Release:
    """Return a version's release, without the zeros at the end: 2.1 is 2.1.0."""
    numbers = version.release
    while numbers[-1:] == (0,):
        numbers = numbers[:-1]
    return version.epoch, *numbers


def is_sdist(name: str) -> bool:
    return bool(_SDIST.fullmatch(name))


def is_wheel_url(url: str) -> bool:
    return Link.to(url).filename.endswith(".whl")


def parse_file(name: str, link: Link) -> DistFile | None:
    """Parse a link's file name. Return None if it is not a file of that package."""
    parsed = parse_filename(name, link.filename)
    if parsed is None:
        return None
    version, tags, build = parsed
    return DistFile(name, version, link, tags, build)


def parse_filename(name: str, filename: str) -> _NameParts | None:
    """Return a file's version, tags and build tag, or None if it is not a file of that package."""
    if filename.endswith(".whl"):
        return _parse_wheel(name, filename)
    return _parse_sdist(name, filename)


def parse_files(name: str, links: Iterable[Link]) -> Iterator[DistFile]:
    """Yield the files of a package among some links."""
    for link in links:
        if file := parse_file(name, link):
            yield file


def _parse_wheel(name: str, filename: str) -> _NameParts | None:
    head, *tag = without_variant_label(filename).rsplit("-", 3)
    try:
        project, version, build = _head(head)
        tags = _tags("-".join(tag))
    except ValueError:
        return None
    if project != name:
        return None
    return version, tags, build


def _parse_sdist(name: str, filename: str) -> _NameParts | None:
    archive = _SDIST.fullmatch(filename)
    if not archive:
        return None
    stem = archive[1]
    for dash in re.finditer("-", stem):
        if canonicalize_name(stem[: dash.start()]) == name:
            try:
                return Version(stem[dash.end() :]), frozenset(), ()
            except InvalidVersion:
                return None
    return None


@cache
def _head(text: str) -> tuple[str, Version, BuildTag]:
    """Parse the first half of a wheel's name. The halves repeat, so each is parsed once."""
    return parse_wheel_filename(f"{text}-py3-none-any.whl")[:3]


@cache
def _tags(text: str) -> frozenset[Tag]:
    return parse_wheel_filename(f"a-1-{text}")[3]


def nearest_first(files: list[DistFile], version: Version) -> list[DistFile]:
    """Sort files: wheels first; then by the leading numbers shared with ``version``, and by the steps away from it."""
    order = {each: position for position, each in enumerate(sorted({version, *(file.version for file in files)}))}

    def distance(file: DistFile) -> tuple[bool, int, int]:
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(file.version.release, version.release, strict=False))
        return not file.is_wheel, -len(list(shared)), abs(order[file.version] - order[version])

    return sorted(files, key=distance)


def tags_of(files: Iterable[DistFile]) -> set[Tag]:
    """Return every tag that one of the files has."""
    return set().union(*(file.tags for file in files))


def cpython_minors(files: Iterable[DistFile]) -> set[int]:
    """Return the minor versions of CPython 3 that the files are tagged for."""
    matches = (re.fullmatch(r"cp3(\d+)", tag.interpreter) for tag in tags_of(files))
    return {int(match[1]) for match in matches if match}
