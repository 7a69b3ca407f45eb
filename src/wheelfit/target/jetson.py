"""NVIDIA's Jetson boards: which JetPack one has, and what comes with that.

Sources: dusty-nv/jetson-containers, l4t_version.py; Ultralytics' guide; roboflow/inference, pull request 2531.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.tags import Tag

from wheelfit.target.model import Driver, Gpu, Target, numbers
from wheelfit.target.nvidia_libraries import CUDNN, NvidiaFile

RELEASE_FILE = Path("/etc/nv_tegra_release")
WHEEL_TAG = "linux_aarch64"
"""The tag of wheels that were built on a Jetson. PyPI takes none with it."""
_NANO = Gpu("Jetson Nano", (5, 3))
_TX2 = Gpu("TX2", (6, 2))
_XAVIER = Gpu("Xavier", (7, 2))
_ORIN = Gpu("Orin", (8, 7))
_THOR = Gpu("Thor", (11, 0))
_FIRST_WITH_SERVER_CUDA = (7,)

# What Jetson builds of torch link, and a JetPack need not have, by the start of its file's name.
EXTRA_LIBRARIES = {
    "libcudss": "cuDSS, from developer.nvidia.com/cudss-downloads",
    "libcusparseLt": "cuSPARSELt, from developer.nvidia.com/cusparselt-downloads",
    "libnvpl": "NVPL, from developer.nvidia.com/nvpl",
    "libopenblas": "apt's libopenblas-dev",
    "libmpi": "apt's libopenmpi-dev",
}


class JetPack(NamedTuple):
    release: str
    l4t: str
    """The first release of Jetson Linux that belongs to it."""
    cuda: str
    glibc: str
    gpus: tuple[Gpu, ...]


JETPACKS = (
    JetPack("4.4", "32.4", "10.2", "2.27", (_NANO, _TX2, _XAVIER)),
    JetPack("4.5", "32.5", "10.2", "2.27", (_NANO, _TX2, _XAVIER)),
    JetPack("4.6", "32.6", "10.2", "2.27", (_NANO, _TX2, _XAVIER)),
    JetPack("5.0", "34", "11.4", "2.31", (_XAVIER, _ORIN)),
    JetPack("5.1", "35.2", "11.4", "2.31", (_XAVIER, _ORIN)),
    JetPack("6.0", "36", "12.2", "2.35", (_ORIN,)),
    JetPack("6.1", "36.4", "12.6", "2.35", (_ORIN,)),
    JetPack("6.2", "36.4.3", "12.6", "2.35", (_ORIN,)),
    JetPack("7.0", "38", "13.0", "2.39", (_THOR,)),
    JetPack("7.1", "38.4", "13.0", "2.39", (_THOR,)),
    JetPack("7.2", "39", "13.2", "2.39", (_ORIN, _THOR)),
)


def jetpack(release: str) -> JetPack:
    """Return a JetPack's row. One that the table lacks is taken to be like the one before it."""
    earlier = [row for row in JETPACKS if numbers(row.release) <= numbers(release)]
    return earlier[-1] if earlier else JETPACKS[0]


def detect_jetpack(driver: Driver) -> str | None:
    """Return the JetPack of this Arm machine, or None. In a container without its file, the driver tells."""
    text = ""
    with suppress(OSError), RELEASE_FILE.open(errors="replace") as file:
        text = file.readline(1000)
    if found := re.match(r"# R(\d{2,3}) \(release\), REVISION: (\d{1,3}(\.\d{1,3})?)", text):
        rows = [row for row in JETPACKS if numbers(row.l4t) <= numbers(f"{found[1]}.{found[2]}")]
    else:
        rows = [row for row in JETPACKS if _has_its_gpu_and_cuda(row, driver)]
    return rows[-1].release if rows else None


def _has_its_gpu_and_cuda(row: JetPack, driver: Driver) -> bool:
    visible = {gpu.compute for gpu in driver.gpus}
    return any(gpu.compute in visible for gpu in row.gpus) and numbers(row.cuda) <= numbers(driver.cuda or "")


def is_jetson_wheel(tags: Iterable[Tag]) -> bool:
    return any(tag.platform == WHEEL_TAG for tag in tags)


def needs_a_jetpack(target: Target) -> bool:
    """Return whether a GPU is a Jetson's for which the right torch depends on a JetPack that is not known."""
    computes = {gpu.compute for gpu in (_NANO, _TX2, _XAVIER, _ORIN)}
    return not target.jetpack and any(gpu.compute in computes for gpu in target.driver.gpus)


def jetson_build(target: Target) -> str | None:
    """Return the build of torch that is made for the target's JetPack, as in ``cu126``. None if it is no Jetson."""
    if not target.jetpack:
        return None
    return "cu" + jetpack(target.jetpack).cuda.replace(".", "")


def takes_only_jetson_builds(target: Target) -> bool:
    """Return whether the target's CUDA is the Jetson's own, on which the builds for Arm servers do not run."""
    return target.jetpack is not None and numbers(target.jetpack) < _FIRST_WITH_SERVER_CUDA


def only_gpu_build(target: Target) -> str | None:
    """Return the one build of torch that can use the GPU, on a Jetson that cannot take PyTorch's."""
    return jetson_build(target) if takes_only_jetson_builds(target) else None


def comes_with_jetpack(file: NvidiaFile, target: Target) -> bool:
    """Return whether the target is a Jetson whose system has this library. cuDNN 9 came with JetPack 6.1."""
    if not target.jetpack:
        return False
    if file.library == CUDNN:
        return file.number == (9 if numbers(target.jetpack) >= (6, 1) else 8)
    return numbers(jetpack(target.jetpack).cuda)[0] in file.cudas


def completed(driver: Driver, target: Target) -> Driver:
    """Return a driver with what the target's JetPack says of it. A described Jetson has each GPU that it can have."""
    if not target.jetpack:
        return driver
    row = jetpack(target.jetpack)
    if not (driver.gpus or target.environment):
        driver = replace(driver, gpus=row.gpus, named=True)
    return replace(driver, cuda=driver.cuda or row.cuda)
