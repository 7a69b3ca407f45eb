"""What an image holds already, whether a lock fits it, and patching a package in it."""

import base64
import glob
import hashlib
import os
import platform
import re
import sys
from contextlib import suppress
from importlib.util import cache_from_source, find_spec
from typing import TYPE_CHECKING, NamedTuple, Optional

if TYPE_CHECKING:
    from wheelfit.inside.docker_common import Data, fail, installed
    from wheelfit.inside.torch_abi import cxx11_abi
else:
    from docker_common import Data, fail, installed
    from torch_abi import cxx11_abi

_ABI_NAMES = {True: "C++11", False: "pre-C++11"}


class ImageTorch(NamedTuple):
    release: str
    backend: str
    folder: str


def release(version: str) -> str:
    """Return a version's first three numbers."""
    numbers = re.findall(r"\d+", re.split(r"[^\d.]", version)[0])
    return ".".join([*numbers, "0", "0"][:3])


def installed_torch() -> Optional[ImageTorch]:
    """Return the torch on the import path, read from its files."""
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return None
    folder = os.path.dirname(spec.origin)
    with suppress(OSError, KeyError), open(os.path.join(folder, "version.py")) as file:
        values = dict(re.findall(r"""^(\w+)[^=\n]*= *['"](.*)['"]""", file.read(), re.MULTILINE))
        return ImageTorch(release(values["__version__"]), _backend(values), folder)
    return None


def _backend(values: Data) -> str:
    def major_and_minor(key: str) -> str:
        return ".".join(values.get(key, "").split(".")[:2])

    if major_and_minor("cuda"):
        return "CUDA " + major_and_minor("cuda")
    if values.get("xpu") or values["__version__"].endswith("+xpu"):
        return "XPU"
    label = re.search(r"\+rocm(\d+(\.\d+){1,2})", values["__version__"])
    rocm = label.group(1) if label else major_and_minor("hip")
    return f"ROCm {rocm}" if rocm else "CPU"


def require_a_fit(job: Data) -> bool:
    """End the build unless the lock is for this image. Return whether the image has the lock's torch."""
    wanted = f"Python {job['python']} on {job['machine']}"
    actual = f"Python {sys.version_info[0]}.{sys.version_info[1]} on {platform.machine()}"
    if wanted != actual:
        fail("lock-mismatch", f"The lock is for {wanted}, and {sys.executable} is {actual}.")
    torch = installed_torch() if job["torch"] else None
    if torch:
        _require_the_torch(job["torch"], torch)
    for name, version in job["requires"].items():
        if not _has_prerequisite(name, version, torch):
            fail("lock-mismatch", f"The lock requires {name} {version} to be in the image already.")
    return torch is not None


def _has_prerequisite(name: str, version: str, torch: Optional[ImageTorch]) -> bool:
    if name == "torch":
        return torch is not None
    package = installed().get(name)
    return package is not None and release(package.version) == release(version)


def _require_the_torch(locked: Data, torch: ImageTorch) -> None:
    wanted = f"{locked['release']} ({locked['backend']})"
    actual = f"{torch.release} ({torch.backend})"
    if wanted != actual:
        fail("lock-mismatch", f"The lock is for torch {wanted}, and this image has {actual}.")
    if {locked["cxx11_abi"], cxx11_abi(torch.folder)} == {True, False}:
        wanted = _ABI_NAMES[locked["cxx11_abi"]]
        actual = _ABI_NAMES[not locked["cxx11_abi"]]
        fail("lock-mismatch", f"The lock is for a torch with the {wanted} ABI, and this one has the {actual} ABI.")


def apply_patch(info: str, patch: Data) -> None:
    """Edit a file of a package that has just been installed, and record that as ``sync`` does."""
    path = os.path.join(os.path.dirname(info), patch["file"])
    with open(path, "r+b") as file:
        data = file.read()
        for old, new in patch["edits"]:
            data = data.replace(old.encode(), new.encode())
        file.seek(0)
        file.truncate(file.write(data))
    for stale in glob.glob(glob.escape(cache_from_source(path).rpartition(".cpython")[0]) + ".*.pyc"):
        os.unlink(stale)
    _record_patch(info, patch, data)


def _record_patch(info: str, patch: Data, data: bytes) -> None:
    with open(os.path.join(info, "PATCHES"), "a") as names:
        names.write(patch["name"] + "\n")
    listing = os.path.basename(info) + "/PATCHES"
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    with open(os.path.join(info, "RECORD"), "r+", encoding="utf-8") as record:
        rows = [row for row in record if not row.startswith((patch["file"] + ",", listing + ","))]
        record.seek(0)
        record.writelines([*rows, f"{patch['file']},sha256={digest},{len(data)}\n", f"{listing},,\n"])
        record.truncate()
