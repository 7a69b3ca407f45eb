"""Unpacking a wheel beside the environment, ready to be renamed into it."""

from __future__ import annotations

import configparser
import csv
import hashlib
import io
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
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
from wheelfit.install.pending import FOLDER
from wheelfit.install.stage import TREE, Layout, Staged
from wheelfit.install.unpacked import PlainMember, Unpacked, create, is_plain
from wheelfit.util.archives import IN_TREE, LocalWheel, is_safe_name, open_wheel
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
    """Unpack a wheel into ``folder``. The files get numbers, so nothing in the wheel decides where they are written."""
    if patches:
        extra = extra | {RECORD_OF_PATCHES: "".join(f"{patch.name}\n" for patch in patches).encode()}
    _clear(folder, stopped)
    with open_wheel(wheel, filename) as archive:
        return _install(archive, layout, folder, extra, stopped, patches)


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


def keep_unpacked(kept: Unpacked, wheel: LocalWheel, files: Sequence[Staged]) -> None:
    """Put a wheel that has just been staged into the cache of unpacked wheels."""
    staged = []
    for file in files:
        if file.member:
            status = os.stat(file.source)
            member = PlainMember(file.member, file.digest, status.st_size, bool(status.st_mode & 0o100))
            staged.append((member, file.source))
    with open_wheel(wheel.path, wheel.filename) as archive:
        kept.keep(archive, staged)


def _clear(folder: Path, stopped: Callable[[], bool]) -> None:
    _stop_if(stopped)
    Owned(folders=[folder]).discard(folder)  # the stage of an attempt that was given up
    folder.mkdir(parents=True)


def _install(
    archive: zipfile.ZipFile,
    layout: Layout,
    folder: Path,
    extra: dict[str, bytes],
    stopped: Callable[[], bool],
    patches: Sequence[Patch],
    placed: Sequence[PlainMember] = (),
) -> list[Staged]:
    source = _TolerantWheel(archive)
    try:
        destination = _Stage(layout, source.distribution, folder, stopped, patches, source.plain(), placed)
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
        self._sizes = {info.filename: info.file_size for info in archive.infolist() if is_plain(info.filename)}
        self._data = min((top for top in tops if top.endswith(".data") and "-" in top), default=None)

    @property
    def data_dir(self) -> str:
        """Its ``.data`` folder. A vendor that adds a label to the file's name leaves the folder's as it was."""
        return self._data or super().data_dir

    def plain(self) -> dict[str, str | None]:
        """Return the plain members. A huge one comes with its digest in RECORD, if that row has its true size."""
        digests: dict[str, str | None] = dict.fromkeys(self._sizes)
        if huge := {name: str(size) for name, size in self._sizes.items() if size > _HUGE}:
            for path, digest, size in self._record_rows():
                stated = re.fullmatch(r"sha256=([\w-]{43})", digest) if huge.get(path) == size else None
                if stated:
                    digests[path] = stated[1]
        return digests

    def _record_rows(self) -> list[list[str]]:
        rows = csv.reader(super().read_dist_info("RECORD").splitlines())
        return [row for row in rows if len(row) == 3]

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
        plain: Mapping[str, str | None],
        placed: Sequence[PlainMember],
    ) -> None:
        """``plain`` names the wheel's plain members, and ``placed`` those that come from the cache."""
        self._plain = plain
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
            rows = (self._from_the_cache(scheme) + record.read()).splitlines(keepends=True)
        self._write(scheme, record_file_path, io.BytesIO(b"".join(sorted(rows))), executable=False)

    def _from_the_cache(self, scheme: Scheme) -> bytes:
        """Add the members from the cache, and return their rows of RECORD. Their names were checked before."""
        root = self._roots[scheme]
        tree = os.path.join(self._folder, TREE)
        rows = []
        for member in self._placed:
            path = os.sep + os.path.normpath(member.path)
            if root + path not in self.files:
                self.files[root + path] = Staged(tree + path, root + path, member.digest)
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
        member = path if path in self._plain and scheme in ("purelib", "platlib") else ""
        in_tree = path.partition(f".dist-info/{IN_TREE}/")[2]
        if self._layout.tree and in_tree:
            destination = os.path.normpath(self._layout.tree / in_tree)
            self._in_the_checkout.add(path)
        self._count += 1
        source = os.path.join(self._folder, str(self._count))
        stated = None if self._patches else self._plain.get(member)
        with create(source, executable) as file:
            digest, size = self._copy(stream, file, stated)
        self.files[destination] = Staged(source, destination, digest, member)
        return RecordEntry(path, Hash("sha256", digest), size)

    def _copy(self, stream: BinaryIO, file: BinaryIO, stated: str | None) -> tuple[str, int]:
        """Copy a member, and return its digest and size. It is not hashed if its digest is ``stated``."""
        digest = hashlib.sha256()
        size = 0
        while chunk := stream.read(2 << 20):
            _stop_if(self._stopped)
            if not stated:
                digest.update(chunk)
            size += file.write(chunk)
        return stated or record_digest(digest.digest()), size
