"""Getting nvcc, a host compiler and the CUDA libraries' headers into the cache, without root."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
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
    target: BuildHost
    cuda: str
    session: Session

    def nvcc(self) -> Toolkit:
        """Take the first of PyPI, conda-forge and NVIDIA's archives that has it. Raise why none has."""
        major, failures = numbers(self.cuda)[0], []
        routes = [self._from_pypi] if major >= FIRST_ON_PYPI else []
        routes += [self._from_conda] if major >= FIRST_ON_CONDA and conda.program() else []
        for route in (*routes, self._from_archives):
            try:
                if kit := Toolkit.at(route()):
                    return kit
                raise mismatch("what was fetched holds no nvcc that runs.", None)
            except WheelfitError as error:
                if error.cause in (Cause.HASH_MISMATCH, Cause.INTERRUPTED):
                    raise
                failures.append(error)
        raise next((error for error in failures if error.cause.is_environmental), failures[0])

    def host_compiler(self, release: int) -> str | None:
        """Get g++ of this major release from conda-forge, if there is a conda to do that."""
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
        """Get the headers of cuBLAS and its kin that torch's own include, if these folders lack any.

        Only they are read from NVIDIA's wheels, which are a gigabyte together.
        """
        lacking = [name for name, header in _LIBRARIES.items() if not any((f / header).exists() for f in folders)]
        major, sources = numbers(self.cuda)[0], Sources(self.target, self.session)
        names = [f"nvidia-{name}" + ("" if major >= FIRST_ON_PYPI else f"-cu{major}") for name in lacking]
        pin = f"=={self.cuda}.*" if major > 11 else "==11.8.*"  # the only one of CUDA 11

        def fill(folder: Path) -> None:
            def extract(wheel: zipfile.ZipFile) -> bool:
                for name in (
                    name for name in wheel.namelist() if "/include/" in name and name.endswith((".h", ".hpp"))
                ):
                    if is_safe_name(inner := name.partition("/include/")[2]):
                        (folder / inner).parent.mkdir(parents=True, exist_ok=True)
                        (folder / inner).write_bytes(wheel.read(name))
                return True

            for file in sources.build_files([f"cuda-toolkit[{','.join(lacking)}]{pin}"]):
                if file.name in names:
                    sources.wheels.peek(file, extract)

        with suppress(WheelfitError):  # many extensions do without them
            return [self._kept(f"headers{self.cuda}-{'-'.join(lacking)}", fill)] if lacking else []
        return []

    def _kept(self, name: str, fill: Callable[[Path], None]) -> Path:
        """Fill a folder of the cache, once. It is filled in its place, because conda's cannot be moved."""
        folder = self.session.cache.subfolder("toolkits") / f"{self.target.machine}-{name}"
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
        torch = self.target.packages.get(TORCH)
        declared = filter(None, map(parse_declared, torch.requires if torch else ()))
        pin = next((str(r.specifier) for r in declared if r.name == "cuda-toolkit"), f"=={self.cuda}.*")
        inner = Path("nvidia", f"cu{numbers(self.cuda)[0]}")

        def fill(folder: Path) -> None:
            Sources(self.target, self.session).provide([f"cuda-toolkit[nvcc,cccl]{pin}"], folder)
            for runtime in sorted((folder / inner).glob("lib/libcudart.so.*"))[:1]:
                with suppress(FileExistsError):
                    runtime.with_name("libcudart.so").symlink_to(runtime.name)

        return self._kept(f"nvcc{pin.strip('=.*')}-pypi", fill) / inner

    def _from_archives(self) -> Path:
        """Merge the archives that NVIDIA's manifest lists, each verified by its hash there."""
        toolkits, session = self.session.catalog.toolkits, self.session
        later = (
            r for r in toolkits.releases if numbers(r)[0] == numbers(self.cuda)[0] and numbers(r) >= numbers(self.cuda)
        )
        release = next(later, f"{self.cuda}.0")
        url = toolkits.manifest.format(version=release)

        def fill(folder: Path) -> None:
            text = read_user_file(session.downloads.get(Link(url, filename(url), source=_NVIDIA)).path)
            try:
                manifest, platform = json.loads(text), _PLATFORMS.get(self.target.machine)
                parts = [manifest[name][platform] for name in toolkits.components if name in manifest]
                links = [(urljoin(url, part["relative_path"]), part["sha256"].lower()) for part in parts]
            except (ValueError, KeyError, TypeError, AttributeError):
                raise mismatch(f"{url} lists no archives for {self.target.machine}.", None) from None
            for location, sha256 in links:
                archive = session.downloads.get(Link(location, filename(location), sha256, source=_NVIDIA))
                tree = unpack(archive.path, filename(location), session.scratch())
                shutil.copytree(tree, folder, dirs_exist_ok=True, ignore_dangling_symlinks=True)
            if (folder / "lib").is_dir() and not os.path.lexists(folder / "lib64"):
                (folder / "lib64").symlink_to("lib")  # where its nvcc looks

        return self._kept(f"nvcc{release}", fill)
