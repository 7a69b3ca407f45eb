"""Getting nvcc, a host compiler and the CUDA libraries' headers into the cache, without root."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

from filelock import FileLock

from wheelfit.build.nvcc import Toolkit, mismatch
from wheelfit.build.sdist import unpack
from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, parse_declared
from wheelfit.findings import Cause, WheelfitError
from wheelfit.network.links import Link, Source
from wheelfit.network.urls import filename
from wheelfit.session.open import Session
from wheelfit.target import conda
from wheelfit.target.model import BuildHost, numbers
from wheelfit.util.archives import is_safe_name
from wheelfit.util.files import read_user_file
from wheelfit.util.owned import Owned

FIRST_ON_PYPI = 13  # before it, NVIDIA's nvcc package holds no nvcc
FIRST_ON_CONDA = 12
_NVIDIA = Source("NVIDIA")
_PLATFORMS = {"x86_64": "linux-x86_64", "aarch64": "linux-sbsa", "ppc64le": "linux-ppc64le"}
_LIBRARIES = {"cublas": "cublas_v2.h", "cusparse": "cusparse.h", "cusolver": "cusolverDn.h"}


@dataclass(frozen=True)
class Getter:
    """Fetches the tools for one CUDA release."""

    target: BuildHost
    cuda: str
    session: Session

    @property
    def _major(self) -> int:
        return numbers(self.cuda)[0]

    def nvcc(self) -> Toolkit:
        """Return nvcc from the first of PyPI, conda-forge and NVIDIA's archives that has it, or raise why none has."""
        failures = []
        for route in self._routes():
            try:
                return _toolkit_in(route())
            except WheelfitError as error:
                if error.cause in (Cause.HASH_MISMATCH, Cause.INTERRUPTED):
                    raise
                failures.append(error)
        raise next((error for error in failures if error.cause.is_environmental), failures[0])

    def _routes(self) -> list[Callable[[], Path]]:
        routes: list[Callable[[], Path]] = []
        if self._major >= FIRST_ON_PYPI:
            routes.append(self._from_pypi)
        if self._major >= FIRST_ON_CONDA and conda.program():
            routes.append(self._from_conda)
        routes.append(self._from_archives)
        return routes

    def host_compiler(self, release: int) -> str | None:
        """Return the path of g++ of this major release from conda-forge, or None if there is no conda to fetch it."""
        if not (conda.program() and self.target.platform == "linux"):
            return None
        system = "linux-" + self.target.machine.replace("x86_64", "64")

        def fill(folder: Path) -> None:
            self._conda(folder, f"gxx_impl_{system}={release}", f"sysroot_{system}=2.17")
            # It does not look in /usr/include, where Debian keeps a part of Python's headers apart.
            for apart in Path("/usr/include").glob("*-linux-gnu/python3*"):
                link = next(folder.glob("*/sysroot/usr/include")) / apart.parent.name / apart.name
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(apart)

        return str(next(self._kept(f"g++{release}", fill).glob("bin/*-linux-gnu-g++")))

    def headers(self, folders: list[Path]) -> list[Path]:
        """Return a folder with the headers of cuBLAS, cuSPARSE and cuSOLVER, if these folders lack any.

        torch's own headers include them. Only they are read from NVIDIA's wheels, which are a gigabyte together.
        """
        lacking = [name for name, header in _LIBRARIES.items() if not _is_in_any(folders, header)]
        if not lacking:
            return []
        try:
            return [self._kept(f"headers{self.cuda}-{'-'.join(lacking)}", partial(self._fetch_headers, lacking))]
        except WheelfitError:
            return []  # many extensions do without them

    def _fetch_headers(self, libraries: list[str], folder: Path) -> None:
        suffix = "" if self._major >= FIRST_ON_PYPI else f"-cu{self._major}"
        names = [f"nvidia-{library}{suffix}" for library in libraries]
        release = self.cuda if self._major > 11 else "11.8"  # the only one of CUDA 11
        sources = Sources(self.target, self.session)
        for file in sources.build_files([f"cuda-toolkit[{','.join(libraries)}]=={release}.*"]):
            if file.name in names:
                sources.wheels.peek(file, partial(_extract_headers, folder))

    def _kept(self, name: str, fill: Callable[[Path], None]) -> Path:
        """Return a folder of the cache, filled on first use. It is filled in place, because conda's cannot be moved."""
        folder = self.session.cache.subfolder("toolkits") / f"{self.target.machine}-{name}"
        self.session.cache.mark_used(folder)
        with FileLock(f"{folder}.lock"):
            if not (folder / ".complete").exists():
                self.session.observer.long_step(f"Fetching {name} into the cache")
                Owned(folders=[folder.parent]).discard(folder)
                fill(folder)
                folder.mkdir(exist_ok=True)
                (folder / ".complete").touch()
        return folder

    def _conda(self, folder: Path, *packages: str) -> None:
        if reason := conda.create(folder, packages, self.session.downloads.client.offline):
            raise mismatch(f"conda-forge gave no {packages[0]}: {reason}", None)

    def _from_conda(self) -> Path:
        packages = f"cuda-nvcc-impl={self.cuda}", f"cuda-version={self.cuda}"
        return self._kept(f"nvcc{self.cuda}-conda", lambda folder: self._conda(folder, *packages))

    def _from_pypi(self) -> Path:
        """Use NVIDIA's meta-package, at torch's own pin: parts of different releases do not work together."""
        pin = self._torchs_toolkit_pin()
        inner = Path("nvidia", f"cu{self._major}")

        def fill(folder: Path) -> None:
            Sources(self.target, self.session).provide([f"cuda-toolkit[nvcc,cccl]{pin}"], folder)
            if runtime := min((folder / inner).glob("lib/libcudart.so.*"), default=None):
                with suppress(FileExistsError):
                    runtime.with_name("libcudart.so").symlink_to(runtime.name)

        return self._kept(f"nvcc{pin.strip('=.*')}-pypi", fill) / inner

    def _torchs_toolkit_pin(self) -> str:
        if torch := self.target.packages.get(TORCH):
            for requirement in filter(None, map(parse_declared, torch.requires)):
                if requirement.name == "cuda-toolkit":
                    return str(requirement.specifier)
        return f"=={self.cuda}.*"

    def _from_archives(self) -> Path:
        release = self._archived_release()
        return self._kept(f"nvcc{release}", partial(self._merge_archives, release))

    def _archived_release(self) -> str:
        """Return the first release with archives that is of this major number, and no older than this CUDA."""
        for release in self.session.catalog.toolkits.releases:
            if numbers(release)[0] == self._major and numbers(release) >= numbers(self.cuda):
                return release
        return f"{self.cuda}.0"

    def _merge_archives(self, release: str, folder: Path) -> None:
        """Unpack the archives of a release into one folder, each verified by its hash in NVIDIA's manifest."""
        for url, sha256 in self._archives_of(release):
            archive = self.session.downloads.get(Link(url, filename(url), sha256, source=_NVIDIA))
            tree = unpack(archive.path, filename(url), self.session.scratch())
            shutil.copytree(tree, folder, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        if (folder / "lib").is_dir() and not os.path.lexists(folder / "lib64"):
            (folder / "lib64").symlink_to("lib")  # where its nvcc looks

    def _archives_of(self, release: str) -> list[tuple[str, str]]:
        """Return the URL and sha256 of each archive that NVIDIA's manifest lists for this machine."""
        toolkits = self.session.catalog.toolkits
        url = toolkits.manifest.format(version=release)
        text = read_user_file(self.session.downloads.get(Link(url, filename(url), source=_NVIDIA)).path)
        platform = _PLATFORMS.get(self.target.machine)
        try:
            manifest = json.loads(text)
            parts = [manifest[name][platform] for name in toolkits.components if name in manifest]
            return [(urljoin(url, part["relative_path"]), part["sha256"].lower()) for part in parts]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise mismatch(f"{url} lists no archives for {self.target.machine}.", None) from None


def _toolkit_in(folder: Path) -> Toolkit:
    if toolkit := Toolkit.at(folder):
        return toolkit
    raise mismatch("what was fetched holds no nvcc that runs.", None)


def _is_in_any(folders: list[Path], name: str) -> bool:
    return any((folder / name).exists() for folder in folders)


def _extract_headers(folder: Path, wheel: zipfile.ZipFile) -> bool:
    for name in wheel.namelist():
        _, in_include, header = name.partition("/include/")
        if in_include and name.endswith((".h", ".hpp")) and is_safe_name(header):
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).write_bytes(wheel.read(name))
    return True
