"""What an image holds already, and whether a lock fits it."""

import base64
import glob
import hashlib
import os
import platform
import re
import sys
from importlib.util import cache_from_source, find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    from wheelfit.inside.docker_check import fail, installed
    from wheelfit.inside.torch_abi import cxx11_abi
else:
    from docker_check import fail, installed
    from torch_abi import cxx11_abi


def release(version: str) -> str:
    return ".".join([*re.findall(r"\d+", re.split(r"[^\d.]", version)[0]), "0", "0"][:3])


def require_a_fit(job: "Dict[str, Any]") -> bool:
    """End the build unless the lock is for this image. Return whether the image has the lock's torch."""
    ours = "Python {} on {}".format(job["python"], job["machine"])
    theirs = "Python {}.{} on {}".format(sys.version_info[0], sys.version_info[1], platform.machine())
    if ours != theirs:
        fail("lock-mismatch", "The lock is for {}, and {} is {}.".format(ours, sys.executable, theirs))
    there, has_torch = installed(), bool(job["torch"]) and _has_the_torch(job["torch"])
    for name, version in job["requires"].items():
        if not (has_torch if name == "torch" else name in there and release(there[name][0]) == release(version)):
            fail("lock-mismatch", "The lock requires {} {} to be in the image already.".format(name, version))
    return has_torch


def _has_the_torch(wanted: "Dict[str, Any]") -> bool:
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return False
    folder = os.path.dirname(spec.origin)
    with open(os.path.join(folder, "version.py")) as file:
        values = dict(re.findall(r"""^(\w+)[^=\n]*= *['"](.*)['"]""", file.read(), re.MULTILINE))
    cuda, hip = (".".join(values.get(key, "").split(".")[:2]) for key in ("cuda", "hip"))
    rocm = values["__version__"].partition("+rocm")[2] or hip
    backend = "CUDA " + cuda if cuda else "ROCm " + rocm if rocm else "CPU"
    builds = [(wanted["release"], wanted["backend"]), (release(values["__version__"]), backend)]
    if builds[0] != builds[1]:
        fail("lock-mismatch", "The lock is for torch {} ({}), and this image has {} ({}).".format(*sum(builds, ())))
    if {wanted["cxx11_abi"], cxx11_abi(folder)} == {True, False}:
        names = ["C++11", "pre-C++11"][:: 1 if wanted["cxx11_abi"] else -1]
        fail("lock-mismatch", "The lock is for a torch with the {} ABI, and this one has the {} ABI.".format(*names))
    return True


def apply_patch(info: str, patch: "Dict[str, Any]") -> None:
    """Edit a file of a package that has just been installed, and record that as ``sync`` does."""
    site, names = os.path.dirname(info), os.path.basename(info) + "/PATCHES"
    with open(os.path.join(site, patch["file"]), "r+b") as file:
        data = file.read()
        for old, new in patch["edits"]:
            data = data.replace(old.encode(), new.encode())
        file.seek(0)
        file.truncate(file.write(data))
    for stale in glob.glob(glob.escape(cache_from_source(file.name).rpartition(".cpython")[0]) + ".*.pyc"):
        os.unlink(stale)
    with open(os.path.join(site, names), "a") as listing:
        listing.write(patch["name"] + "\n")
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    with open(os.path.join(info, "RECORD"), "r+", encoding="utf-8") as record:
        rows = [row for row in record if not row.startswith((patch["file"] + ",", names + ","))]
        record.seek(0)
        record.writelines([*rows, "{},sha256={},{}\n".format(patch["file"], digest, len(data)), names + ",,\n"])
        record.truncate()
