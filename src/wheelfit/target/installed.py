"""The distributions that an environment holds, read from their metadata folders."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.direct_url import ArchiveInfo, DirectUrl, DirectUrlValidationError
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfit.target.editables import ImportPlaces, is_pointer


def _headers(metadata: str) -> dict[str, list[str]]:
    """Return the fields of a METADATA or PKG-INFO file, by lower-case name."""
    found: dict[str, list[str]] = {}
    head = metadata.replace("\r\n", "\n").partition("\n\n")[0]
    for name, value in re.findall(r"^([\w-]+):(.*(?:\n[ \t].*)*)", head, re.MULTILINE):
        found.setdefault(name.lower(), []).append(" ".join(value.split()))
    return found


def mentions_gpu(metadata: str) -> bool:
    """Return whether the classifiers, keywords or summary in a METADATA file say that the package uses a GPU."""
    fields = _headers(metadata)
    texts = (text for name in ("classifier", "keywords", "summary") for text in fields.get(name, ()))
    return any(re.search(r"(?i)\b(gpus?|cuda)\b", text) for text in texts)


def record_hashes(record: str) -> dict[str, str]:
    """Parse a RECORD file as path → hash; the hash may be empty."""
    try:
        return {row[0]: "".join(row[1:2]) for row in csv.reader(record.splitlines()) if row and row[0]}
    except csv.Error:
        return {}


def archive_hash(origin: DirectUrl) -> str | None:
    """Return the sha256 of the file that ``origin`` names, if it names one."""
    if not (origin.archive_info and origin.archive_info.hashes):
        return None
    return origin.archive_info.hashes.get("sha256")


def archive_origin(url: str, sha256: str | None) -> DirectUrl:
    hashes = {"sha256": sha256} if sha256 else None
    return DirectUrl(url=url, archive_info=ArchiveInfo(hashes=hashes))


@dataclass(frozen=True)
class Distribution:
    name: str
    version: Version
    info: Path
    """Its ``.dist-info``, ``.egg-info`` or ``EGG-INFO``."""
    site: Path
    """The folder on ``sys.path`` through which it was installed."""
    declared: tuple[str, ...] = ()
    link: Path | None = None
    """The ``.egg-link`` of an old-style editable install."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def root(self) -> Path:
        """The folder that its recorded paths start from."""
        return self.info.parent

    def read(self, filename: str) -> str:
        return _read(self.info / filename)

    @property
    def installer(self) -> str:
        return self.read("INSTALLER").strip()

    @cached_property
    def requires(self) -> tuple[str, ...]:
        if self.declared or self.info.suffix == ".dist-info":
            return self.declared
        from importlib.metadata import PathDistribution  # knows setuptools' requires.txt

        try:
            return tuple(PathDistribution(self.info).requires or ())
        except (OSError, ValueError):
            return ()

    @cached_property
    def record(self) -> dict[str, str]:
        """Its files, as ``/``-separated path from ``root`` → hash. Empty if it kept no list."""
        if listed := self.read("installed-files.txt").splitlines():
            return {Path(os.path.relpath(self.info / line, self.root)).as_posix(): "" for line in listed if line}
        return record_hashes(self.read("RECORD"))

    @cached_property
    def origin(self) -> DirectUrl | None:
        """Where it was installed from, if that was recorded."""
        with suppress(ValueError, AttributeError, DirectUrlValidationError):
            return DirectUrl.from_dict(json.loads(self.read("direct_url.json") or self.read("provenance_url.json")))
        return None

    @property
    def url(self) -> str | None:
        if self.origin and self.origin.archive_info:
            return self.origin.url
        return None

    @property
    def sha256(self) -> str | None:
        return archive_hash(self.origin) if self.origin else None

    @property
    def source(self) -> str | None:
        """The URL of the folder, commit or sdist that it was built from, as a requirement names it."""
        origin = self.origin
        if origin is None or not (self.info / "direct_url.json").exists() or urlsplit(origin.url).path.endswith(".whl"):
            return None
        url = origin.url
        if origin.vcs_info:
            url = f"{origin.vcs_info.vcs}+{url}@{origin.vcs_info.commit_id}"
        if origin.subdirectory:
            url += f"#subdirectory={origin.subdirectory}"
        return url

    @cached_property
    def checkout(self) -> Path | None:
        """The source folder of an editable install."""
        if self.link:
            return self.root
        if self.origin and self.origin.dir_info and self.origin.dir_info.editable:
            from urllib.request import url2pathname  # slow to load

            return Path(url2pathname(urlsplit(self.origin.url).path))
        return None

    @cached_property
    def _places(self) -> ImportPlaces | None:
        """Where an editable install's code lies, as its backend has said."""
        if self.link:
            return ImportPlaces((self.root,), {})
        if self.checkout is None:
            return None
        return ImportPlaces.of({name: _read(self.root / name) for name in self.record if is_pointer(name)}, self.root)

    def locate(self, name: str) -> Path:
        """Return the path of one of its ``files``, or of a folder of them."""
        if self._places is None or name in self.record:
            return self.root / name
        return self._places.locate(name) or self.root / name

    @property
    def code_root(self) -> Path:
        """The folder that holds its first import package."""
        if self._places and self.top_level:
            return self.locate(self.top_level[0]).parent
        return self.root

    @cached_property
    def top_level(self) -> tuple[str, ...]:
        """The names that it can be imported by."""
        names = {path.split("/")[0].split(".")[0] for path in self.record if path.endswith((".py", ".so", ".pyd"))}
        if not names or self._places:
            names = self._unrecorded_top_level()
        return tuple(sorted(name for name in names if name.isidentifier()))

    def _unrecorded_top_level(self) -> set[str]:
        """Return the import names of an editable install, or of a package that kept no list of its files."""
        usual = self.name.replace("-", "_")
        names = set(self.read("top_level.txt").split())
        if not names and self._places:
            names = self._places.tops(usual)
        return names or {usual}

    @cached_property
    def files(self) -> tuple[str, ...]:
        """Its files, named as in a wheel: the recorded ones, or those found in its import packages."""
        if self.record and not self.checkout:
            return tuple(self.record)
        places = self._places or ImportPlaces((self.root,), {})
        names = {name for name in self.record if name.partition("/")[0] in self.top_level}
        for top in self.top_level:
            names.update(places.files(top))
        return tuple(sorted(names))


def scan(sys_path: Iterable[Path]) -> Iterator[Distribution]:
    """Yield the distributions in the folders of an import path, in order."""
    links: dict[Path, Path] = {}
    for folder in sys_path:
        for name in _names_in(folder):
            if name.endswith(".egg-link"):
                source = _read(folder / name).partition("\n")[0].strip()
                links[(folder / source).resolve()] = folder / name
            elif _is_metadata(name):
                dist = _distribution(folder / name, links.get(folder))
                if dist:
                    yield dist


def _is_metadata(name: str) -> bool:
    # pip leaves "~ame-1.0.dist-info" behind when it is killed.
    return name.endswith((".dist-info", ".egg-info", "EGG-INFO")) and not name.startswith("~")


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        if folder.suffix == ".egg":  # a zipped one
            return ["EGG-INFO"]
        return []


def _distribution(info: Path, link: Path | None) -> Distribution | None:
    fields = _headers(_read(info / "METADATA") or _read(info / "PKG-INFO") or _read(info))
    if "name" not in fields or "version" not in fields:
        return None
    name = canonicalize_name(fields["name"][0])
    requires = tuple(fields.get("requires-dist", ()))
    return Distribution(name, _version(fields["version"][0]), info, _site(info, link), requires, link)


def _site(info: Path, link: Path | None) -> Path:
    if link:
        return link.parent
    if info.name == "EGG-INFO":
        return info.parent.parent
    return info.parent


def _version(text: str) -> Version:
    """Parse a version. Of an invalid one, only the leading numbers count."""
    try:
        return Version(text)
    except InvalidVersion:
        leading = re.match(r"\d+(\.\d+)*", text)
        return Version(leading[0]) if leading else Version("0")


def _read(path: Path) -> str:
    try:
        if path.parent.name == "EGG-INFO" and path.parents[1].is_file():
            import zipfile

            with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path.parents[1]) as egg:
                return egg.read(f"EGG-INFO/{path.name}").decode("utf-8", "replace")
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
