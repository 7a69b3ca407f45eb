"""A lock as one step of a Dockerfile, with plain files beside it.

The step brings its own installer (``inside/docker_install.py``), so the image needs no wheelfit or second Python.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.docker.data import data_files, program_files
from wheelfit.docker.folder import write_step
from wheelfit.findings import bad_input
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.write import relative_path
from wheelfit.network import variables
from wheelfit.network.urls import as_url, is_url
from wheelfit.text import redact
from wheelfit.util.files import path_from

DEFAULT_FOLDER = "docker"
_CONTEXT = "/mnt/wheelfit"
_COPIED = "/opt/wheelfit"
_PYTHON = '"${WHEELFIT_PYTHON:-$(command -v python || command -v python3)}" -B'
_RUN = "RUN --mount=type=cache,target=/var/cache/wheelfit,mode=0777 --mount=type=secret,id=netrc,mode=0444"


class DockerStep:
    def __init__(self, lock: Lock, catalog: Catalog, mirror: str | None) -> None:
        """``mirror`` is a URL, or a folder in the build's context."""
        if lock.target.platform != "linux":
            raise bad_input(f"{lock.path} is for {lock.target.platform}, and a Dockerfile step is made for Linux only.")
        if mirror and (redact(mirror) != mirror or variables.REFERENCE.search(mirror)):
            raise bad_input("--mirror holds credentials, which must not go into a Dockerfile.")
        self._lock = lock
        self._catalog = catalog
        self._mirror = mirror
        self._local_files = _files_beside(lock)

    def with_files(self, folder: Path) -> str:
        """Write the program and its data into ``folder``. Return the step, which is the same whatever the pins."""
        source = _path_in_context(folder)
        data = data_files(self._lock, self._catalog, self._in_image)
        tops = {path.partition("/")[0] for path in self._local_files.values()}
        mounted = ["."] if len(tops) > 1 else list(tops)
        mounted_for_torch = mounted if f"file://{_CONTEXT}" in data["torch.json"] else []
        lines = [
            "# wheelfit: install the locked packages and run their CPU ops. torch has a layer of its own.",
            self._mirror_argument(),
            "ARG WHEELFIT_PYTHON",
            f"COPY --chmod=755 {source}/program {source}/torch.json {_COPIED}/",
            self._run_line("torch.json", mounted_for_torch),
            f"COPY --chmod=755 {source}/lock.json {_COPIED}/",
            self._run_line("lock.json", mounted),
        ]
        write_step(folder, program_files(self._catalog), data)
        return "\n".join([*lines, ""])

    def _run_line(self, data_file: str, mounted: Iterable[str]) -> str:
        parts = [_RUN, *self._secrets(), *self._mounts(mounted), f"{_PYTHON} {_COPIED} install {data_file}"]
        return " \\\n    ".join(parts)

    def _secrets(self) -> Iterator[str]:
        """Yield a mount for each variable in the lock's URLs, and for each that holds the URL of such a token."""
        names = self._lock.variables
        for name in sorted({*names, *map(variables.source_of, names)}):
            yield f"--mount=type=secret,id={name},mode=0444"

    def _mirror_argument(self) -> str:
        if not self._mirror:
            return "ARG WHEELFIT_MIRROR"
        default = as_url(self._mirror) if is_url(self._mirror) else f"{_CONTEXT}/{self._mirror}"
        return f"ARG WHEELFIT_MIRROR={_plain(default)}"

    def _mounts(self, paths: Iterable[str]) -> Iterator[str]:
        mirror = [self._mirror] if self._mirror and not is_url(self._mirror) else []
        for path in dict.fromkeys([*paths, *mirror]):
            yield f"--mount=type=bind,source={_plain(path, in_context=True)},target={_CONTEXT}/{path},rw"

    def _in_image(self, package: Locked) -> Locked:
        path = self._local_files.get(package.url)
        if package.kind is LockedKind.DIRECTORY and (package.editable or not path):
            fix = "Leave it out of the lock, and install it in a step of your own, after a COPY."
            raise bad_input(f"{self._lock.path} holds {package.name} as a folder that the image would not have.", fix)
        return replace(package, url=f"file://{_CONTEXT}/{path}") if path else package


def _files_beside(lock: Lock) -> dict[str, str]:
    """Return the path from the lock's folder of each locked file that lies there, by its URL."""
    folder = lock.path.absolute().parent
    paths = {}
    for package in lock.packages:
        for file in package.with_nested():
            if path := relative_path(file.url, folder):
                paths[file.url] = path
    return paths


def _path_in_context(folder: Path) -> str:
    """Return a folder's path from the current one, which is the build's context; or its name, if it lies outside."""
    path = path_from(".", folder)
    if path.startswith("..") or os.path.isabs(path):
        path = folder.resolve().name
    return _plain(Path(path).as_posix(), in_context=True)


def _plain(text: str, in_context: bool = False) -> str:
    """Return text if it is plain, or refuse it: ARG and --mount have no quoting that every builder agrees on."""
    if not re.fullmatch(r"[\w./:%+@~-]+", text, re.ASCII) or (in_context and re.match(r"/|(.*/)?\.\.(/|$)", text)):
        raise bad_input(
            f"{text} cannot go into a Dockerfile: expected a plain URL, or a plain path below the build's folder."
        )
    return text
