"""Find the GPUs that Intel's build of torch can use, by their PCI ids."""

import glob
import os
import re
from contextlib import suppress

with suppress(ImportError):
    import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING or __package__:
    from wheelfit.inside.amd_gpus import display_devices
else:
    from amd_gpus import display_devices
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

# The generations that PyTorch supports, with their ids from Linux's include/drm/intel/pciids.h.
CARDS = {"dg2": r"56[9ab].", "bmg": r"e2[012].", "pvc": r"0b(69|6e|d[4-9ab]|e[015])"}
BUILT_IN = {"mtl": r"7d55", "arl": r"7d51", "lnl": r"64[2ab]0", "ptl": r"b0[89ab]."}
LEVEL_ZERO = "ze_loader.dll" if os.name == "nt" else "libze_loader.so.1"


def intel_gpus(root: str = "/") -> "Dict[str, Any]":
    """Return the GPUs to use; and why they cannot be used, if that is so.

    A built-in GPU counts only if there is no card and it is ready for use. It is then ``optional``.
    """
    if os.name == "nt":
        found = [(each, "") for each in re.findall(r"ven_8086&dev_(\w{4})", " ".join(display_devices()).lower())]
    else:
        found = _on_linux(root)
    cards = _among(found, CARDS)
    usable = cards or _among(found, BUILT_IN)
    error = _fault([node for _, node in usable]) if usable else None
    if error and not cards:
        return {"gpus": [], "error": None}
    if os.environ.get("ZE_AFFINITY_MASK") or os.environ.get("ONEAPI_DEVICE_SELECTOR"):  # only the first is sure to show
        usable = usable[:1]
    return {"gpus": [{"chip": chip, "optional": not cards} for chip, _ in usable], "error": error}


def _on_linux(root: str) -> "List[Tuple[str, str]]":
    """Return the PCI id and the device file of each of Intel's GPUs. A container sees all of sysfs, but not those."""
    found = []
    for folder in sorted(glob.glob(os.path.join(glob.escape(root), "sys/class/drm/renderD*"))):
        node = os.path.join(root, "dev/dri", os.path.basename(folder))
        if os.path.exists(node) and _id(folder, "vendor") == "8086":
            found.append((_id(folder, "device"), node))
    return found


def _id(folder: str, name: str) -> str:
    with suppress(OSError), open(os.path.join(folder, "device", name), errors="replace") as file:
        return file.read(6)[2:]
    return ""


def _among(found: "List[Tuple[str, str]]", chips: "Dict[str, str]") -> "List[Tuple[str, str]]":
    return [(chip, node) for each, node in found for chip, ids in chips.items() if re.fullmatch(ids, each)]


def _fault(nodes: "List[str]") -> "Optional[str]":
    for node in filter(None, nodes):
        if not os.access(node, os.R_OK | os.W_OK):
            return f"this user may not open {node}"
    try:
        ctypes.CDLL(LEVEL_ZERO)
    except (OSError, NameError):
        return f"{LEVEL_ZERO} is missing"
    return None
