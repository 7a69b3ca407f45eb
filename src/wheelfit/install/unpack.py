"""Unpacking a wheel beside the environment, ready to be renamed into it."""

from __future__ import annotations

import configparser
import csv
import hashlib
import io
import os
import posixpath
import re
import stat
import warnings
import zipfile
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang
from packaging.utils import canonicalize_name

from wheelfit.catalog.patches import RECORD_OF_PATCHES, Patch, patched
from wheelfit.findings import Cause, failure
from wheelfit.install.flush import begin_flush
from wheelfit.install.pending import FOLDER
from wheelfit.install.stage import TREE, Layout, Staged
from wheelfit.install.unpacked import CHUNK, PlainMember, Unpacked, create, is_plain
from wheelfit.util.archives import IN_TREE, LocalWheel, dist_info, is_safe_name, open_wheel, read_text
from wheelfit.util.files import path_from, record_digest
from wheelfit.util.owned import Owned

if TYPE_CHECKING:
    from installer.scripts import ScriptSection

_HUGE = 16 << 20  # hashing the members above it would be a quarter of the work of installing a CUDA torch

# Many wheels ship a stray __pycache__. installer rightly skips it, and need not tell the user.
warnings.filterwarnings("ignore", "Skip installing", RuntimeWarning)


def stage_wheel(
    wheel: Path | IO[bytes],
    filename: str,
    layout: Layout,
    folder: Path,
    extra: dict[str, bytes],
    stopped: Callable[[], bool] = lambda: False,
    patches: Sequence[Patch] = (),
) -> list[Staged]:
    """Unpack a wheel into ``folder``.

    Plain members with ordinary names lie in a tree, whose folders can be renamed in whole. The others get numbers.
    """
    if patches:
        extra = extra | {RECORD_OF_PATCHES: "".join(f"{patch.name}\n" for patch in patches).encode()}
    _clear(folder, stopped)
    with open_wheel(wheel, filename) as archive:
        placed = [] if patches else _unpack_tree(archive, str(folder / TREE), stopped)
        return _install(archive, layout, folder, extra, stopped, patches, placed)


def stage_unpacked(
    kept: Unpacked, filename: str, layout: Layout, folder: Path, extra: dict[str, bytes], stopped: Callable[[], bool]
) -> list[Staged] | None:
    """Stage a wheel from the cache. Return None if it is not there whole."""
    with suppress(OSError, UnicodeEncodeError):  # a lasting fault is reported when the wheel itself is unpacked
        members = kept.members()
        if members is not None:
            _clear(folder, stopped)
            kept.place(members, str(folder / TREE), partial(_stop_if, stopped))
            with open_wheel(kept.rest, filename) as archive:
                return _install(archive, layout, folder, extra, stopped, (), members)
    return None


def keep_unpacked(kept: Unpacked, wheel: LocalWheel, files: Sequence[Staged]) -> int:
    """Cache a wheel that has just been staged, if the cache can share its files. Return the bytes that this adds."""
    if not kept.can_share(files[-1].source):
        return 0
    staged = []
    for file in files:
        if file.member:
            status = os.stat(file.source)
            member = PlainMember(file.member, file.digest, status.st_size, bool(status.st_mode & 0o100))
            staged.append((member, file.source))
    with open_wheel(wheel.path, wheel.filename) as archive:
        kept.keep(archive, staged)
    return sum(member.size for member, _ in staged) if kept.folder.exists() else 0


def _clear(folder: Path, stopped: Callable[[], bool]) -> None:
    _stop_if(stopped)
    Owned(folders=[folder]).discard(folder)  # the stage of an attempt that was given up
    folder.mkdir(parents=True)


def _unpack_tree(archive: zipfile.ZipFile, root: str, stopped: Callable[[], bool]) -> list[PlainMember]:
    """Unpack plain members under ``root``, and take them off the archive's list. ``installer`` does the rest.

    One is left if its name is unusual, or cannot be written there: it is there twice, or too long for Windows.
    """
    stated = _stated_digests(archive)
    make_folder = cache(partial(os.makedirs, exist_ok=True))
    placed = []
    rest = []
    for info in archive.infolist():
        name = info.filename
        mode = info.external_attr >> 16
        is_executable = bool(stat.S_ISREG(mode) and mode & 0o111)
        file = None
        if _has_an_ordinary_name(name):
            with suppress(OSError, UnicodeEncodeError):
                make_folder(f"{root}/{name.rpartition('/')[0]}")
                file = create(f"{root}/{name}", is_executable)
        if file is None:
            rest.append(info)
            continue
        with file, archive.open(info) as stream:
            digest, size = _copy(stream, file, stopped, stated.get(name))
        placed.append(PlainMember(name, digest, size, is_executable))
    archive.filelist = rest
    return placed


def _has_an_ordinary_name(name: str) -> bool:
    is_special = "__pycache__/" in name or FOLDER in name
    return is_plain(name) and name == posixpath.normpath(name) and not is_special


def _stated_digests(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the digest that RECORD states for each huge member, if that row has its true size."""
    huge = {info.filename: str(info.file_size) for info in archive.infolist() if info.file_size > _HUGE}
    digests = {}
    if huge:
        with suppress(csv.Error):
            for row in csv.reader(read_text(archive, f"{dist_info(archive)}/RECORD").splitlines()):
                is_its_row = len(row) == 3 and huge.get(row[0]) == row[2]
                if is_its_row and (stated := re.fullmatch(r"sha256=([\w-]{43})", row[1])):
                    digests[row[0]] = stated[1]
    return digests


def _copy(stream: IO[bytes], file: BinaryIO, stopped: Callable[[], bool], stated: str | None = None) -> tuple[str, int]:
    """Copy a member, and return its digest and size. It is not hashed if its digest is ``stated``."""
    digest = hashlib.sha256()
    size = 0
    while chunk := stream.read(CHUNK):
        _stop_if(stopped)
        if not stated:
            digest.update(chunk)
        size += file.write(chunk)
    if size > CHUNK:
        begin_flush(file.fileno())
    return stated or record_digest(digest.digest()), size


def _install(
    archive: zipfile.ZipFile,
    layout: Layout,
    folder: Path,
    extra: dict[str, bytes],
    stopped: Callable[[], bool],
    patches: Sequence[Patch],
    placed: Sequence[PlainMember],
) -> list[Staged]:
    source = _TolerantWheel(archive)
    try:
        destination = _Stage(layout, source.distribution, folder, stopped, patches, set(archive.namelist()), placed)
        installer.install(source, destination, extra)
    except configparser.Error as error:
        raise ValueError(f"its entry points are malformed: {error.message.splitlines()[0]}") from None
    except (InstallerError, csv.Error, InvalidRecordEntry, AssertionError, KeyError) as error:
        reason = error.args[-1] if error.args else "its entry points are malformed"
        raise ValueError(str(reason)) from None
    return list(destination.files.values())


class _TolerantWheel(WheelFile):
    """A wheel that is read as pip reads it, which is less strictly than ``installer`` does."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(archive)
        tops = {name.partition("/")[0] for name in archive.namelist() if "/" in name}
        self._data = min((top for top in tops if top.endswith(".data") and "-" in top), default=None)

    @property
    def data_dir(self) -> str:
        """Its ``.data`` folder. A vendor that adds a label to the file's name leaves the folder's as it was."""
        return self._data or super().data_dir

    def read_dist_info(self, filename: str) -> str:
        """Read a file. Of an entry point that is listed twice, the last holds, as with pip."""
        text = super().read_dist_info(filename)
        if filename == "RECORD":  # pip takes any rows there, and a new one is computed
            return ""
        if filename != "entry_points.txt":
            return text
        parser = configparser.RawConfigParser(strict=False, delimiters="=")
        parser.optionxform = str  # type: ignore[assignment,method-assign]
        parser.read_string(text, filename)
        without_repeats = io.StringIO()
        parser.write(without_repeats)
        return without_repeats.getvalue()


def _stop_if(stopped: Callable[[], bool]) -> None:
    if stopped():
        raise failure(Cause.INTERRUPTED, "The install has ended.")


class _Stage(WheelDestination):
    def __init__(
        self,
        layout: Layout,
        name: str,
        folder: Path,
        stopped: Callable[[], bool],
        patches: Sequence[Patch],
        names: Container[str],
        placed: Sequence[PlainMember],
    ) -> None:
        """``names`` are the members that are still to be written. ``placed`` are those that lie in the tree."""
        self._names = names
        self._placed = placed
        self._stopped = stopped
        self._patches = patches
        self._layout = layout
        self._name = name
        self._roots = {scheme: str(path) for scheme, path in layout.scheme.items()}
        if "headers" in layout.scheme:
            self._roots["headers"] = str(layout.scheme["headers"] / canonicalize_name(name))
        self._folder = str(folder)
        self._count = 0
        self._in_the_checkout: set[str] = set()
        self.files: dict[str, Staged] = {}

    def write_script(self, name: str, module: str, attr: str, section: ScriptSection) -> RecordEntry:
        path, data = Script(name, module, attr, section).generate(str(self._layout.python), self._layout.launcher)
        return self._write(Scheme("scripts"), path, io.BytesIO(data), executable=True)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        if due := [patch for patch in self._patches if patch.file == os.fspath(path)]:
            stream = io.BytesIO(patched(stream.read().decode(), due).encode())
        if scheme != "scripts":
            return self._write(scheme, os.fspath(path), stream, is_executable)
        with fix_shebang(stream, self._layout.shebang) as script:
            return self._write(scheme, os.fspath(path), script, executable=True)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        def prefix(other: Scheme) -> str | None:
            relative = path_from(self._roots[scheme], self._roots[other]).replace(os.sep, "/")
            return None if relative == "." else relative + "/"

        # A file of the checkout is not recorded, so that no uninstall deletes it.
        ours = ((where, entry) for where, entry in records if entry.path not in self._in_the_checkout)
        last_written = {(where, entry.path): (where, entry) for where, entry in ours}
        with construct_record_file(list(last_written.values()), prefix) as record:
            rows = (self._from_the_tree(scheme) + record.read()).splitlines(keepends=True)
        self._write(scheme, record_file_path, io.BytesIO(b"".join(sorted(rows))), executable=False)

    def _from_the_tree(self, scheme: Scheme) -> bytes:
        """Add the members in the tree, and return their rows of RECORD. Their names were checked before."""
        root = self._roots[scheme]
        tree = os.path.join(self._folder, TREE)
        rows = []
        for member in self._placed:
            path = os.sep + os.path.normpath(member.path)
            if root + path not in self.files:
                self.files[root + path] = Staged(tree + path, root + path, member.digest, member.path)
                rows.append((member.path, f"sha256={member.digest}", member.size))
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    def _destination(self, scheme: Scheme, path: str) -> str:
        destination = os.path.normpath(f"{self._roots[scheme]}{os.sep}{path}")
        if not is_safe_name(path) or destination == self._roots[scheme] or FOLDER in path.split("/"):
            raise ValueError(f"its member {path!r} would land outside the environment")
        try:
            os.fsencode(destination)
        except UnicodeEncodeError:
            message = f"{self._name} has a file whose name this locale cannot write: {path}"
            raise failure(Cause.ENVIRONMENT_UNWRITABLE, message, fix="Set PYTHONUTF8=1, or a UTF-8 locale.") from None
        return destination

    def _write(self, scheme: Scheme, path: str, stream: BinaryIO, executable: bool) -> RecordEntry:
        destination = self._destination(scheme, path)
        member = path if path in self._names and is_plain(path) and scheme in ("purelib", "platlib") else ""
        in_tree = path.partition(f".dist-info/{IN_TREE}/")[2]
        if self._layout.tree and in_tree:
            destination = os.path.normpath(self._layout.tree / in_tree)
            self._in_the_checkout.add(path)
        self._count += 1
        source = os.path.join(self._folder, str(self._count))
        with create(source, executable) as file:
            digest, size = _copy(stream, file, self._stopped)
        self.files[destination] = Staged(source, destination, digest, member)
        return RecordEntry(path, Hash("sha256", digest), size)
