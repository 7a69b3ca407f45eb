"""Find AMD's GPUs with no ROCm installed: in sysfs on Linux, and by their PCI ids on Windows."""

import os
import re
import sys
from contextlib import suppress

with suppress(ImportError):  # only Windows needs it
    import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Mapping, Optional

    Data = Dict[str, Any]

BUILT_IN = {
    *("gfx700", "gfx703", "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013"),
    *("gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
}
"""The GPUs that are part of a Ryzen or another processor."""
TOO_OLD = re.compile(r"gfx[678]\d\d")
# The PCI device ids of each chip, from the PCI ID Repository.
PCI_IDS = {
    "gfx900": "6860 6861 6862 6863 6864 6867 6868 6869 686b 686c 687f",
    "gfx906": "66a0 66a1 66a3 66a7 66af",
    "gfx90c": "15e7 1636 1638 164c",
    "gfx1010": "7310 7312 7319 731b 731f",
    "gfx1011": "7360 7362",
    "gfx1012": "7340 7341 7347 734f",
    "gfx1030": "73a1 73a2 73a3 73a5 73ab 73ae 73af 73bf",
    "gfx1031": "73c3 73ce 73df",
    "gfx1032": "73e0 73e1 73e3 73ef 73ff",
    "gfx1033": "163f",
    "gfx1034": "7421 7422 7423 7424 743f",
    "gfx1035": "164d 1681",
    "gfx1036": "13c0 164e",
    "gfx1100": "7448 744a 744b 744c 745e",
    "gfx1101": "7460 7461 7470 747e",
    "gfx1102": "73f0 7480 7481 7483 7487 7489 748b 7499 749f",
    "gfx1103": "15bf 15c8 164f 1900 1901",
    "gfx1150": "150e",
    "gfx1151": "1586",
    "gfx1152": "1114",
    "gfx1200": "7590",
    "gfx1201": "7550 7551",
}
DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
PRESENT_OF_A_CLASS = 0x300
XNACK = {"0": ["xnack-"], "1": ["xnack+"]}


def amd_gpus(root: str = "/", may_ask_hip: bool = True) -> "Data":
    """Return the GPUs to use, each with the number that torch gives it; and why they cannot be used, if that is so.

    A built-in GPU, or one too old for any ROCm torch, is left out if there is a card. Alone, it is ``optional``.
    """
    error = None
    if os.name == "nt":
        gpus = on_windows(display_devices(), os.environ, may_ask_hip)
    else:
        gpus = on_linux(root, os.environ)
        if gpus and not os.access(os.path.join(root, "dev/kfd"), os.R_OK | os.W_OK):
            error = "this user may not open /dev/kfd"
    numbered = [dict(gpu, number=number) for number, gpu in enumerate(gpus)]
    cards = [gpu for gpu in numbered if not gpu["optional"]]
    return {"gpus": cards or numbered, "error": error}


def _gpu(chip: str) -> "Data":
    return {"chip": chip, "features": [], "optional": chip in BUILT_IN or bool(TOO_OLD.fullmatch(chip))}


def on_linux(root: str, variables: "Mapping[str, str]") -> "List[Data]":
    """Return the GPUs that ROCm's runtime would show to this process, in its order."""
    nodes = os.path.join(root, "sys/class/kfd/kfd/topology/nodes")
    if not (os.path.exists(os.path.join(root, "dev/kfd")) and os.access(nodes, os.R_OK)):  # containers see all of sysfs
        return []
    gpus = []
    usable = (_properties(nodes, name, root) for name in sorted(filter(str.isdigit, os.listdir(nodes)), key=int))
    for node, properties in enumerate(filter(None, usable)):
        version = properties.get("gfx_target_version")
        if not version:  # a CPU
            continue
        gpu = _gpu(_chip(version // 10000, version // 100 % 100, version % 100))
        gpu["chip"] = _overridden(node, variables) or gpu["chip"]
        gpu["features"] = XNACK.get(variables.get("HSA_XNACK", ""), [])
        gpu["uuid"] = "GPU-{:016X}".format(properties.get("unique_id", 0))
        gpus.append(gpu)
    return _shown_by_hip(_selected(gpus, variables.get("ROCR_VISIBLE_DEVICES")), variables)


def _properties(nodes: str, name: str, root: str) -> "Optional[Dict[str, int]]":
    """Return a node's properties. None if it is kept from this process, as by Slurm or a container."""
    try:
        with open(os.path.join(nodes, name, "properties"), errors="replace") as file:
            pairs = re.findall(r"(?m)^(\w+) (\d{1,20})$", file.read(1 << 16))
    except OSError:
        return None
    properties = {key: int(value) for key, value in pairs}
    minor = properties.get("drm_render_minor")
    if minor and not os.path.exists(os.path.join(root, "dev/dri", f"renderD{minor}")):
        return None
    return properties


def _chip(major: int, minor: int, step: int) -> str:
    return f"gfx{major}{minor:x}{step:x}"


def _overridden(node: int, variables: "Mapping[str, str]") -> "Optional[str]":
    """Return the chip that the runtime is told to take a GPU for."""
    setting = variables.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or variables.get("HSA_OVERRIDE_GFX_VERSION", "")
    found = re.fullmatch(r"([6-9]|[1-6]\d)\.(\d|1[0-5])\.(\d|1[0-5])", setting.strip())
    return _chip(*map(int, found.groups())) if found else None


def _shown_by_hip(gpus: "List[Data]", variables: "Mapping[str, str]") -> "List[Data]":
    return _selected(gpus, variables.get("HIP_VISIBLE_DEVICES", variables.get("CUDA_VISIBLE_DEVICES")))


def _selected(gpus: "List[Data]", setting: "Optional[str]") -> "List[Data]":
    """Return the GPUs that a list of numbers and UUIDs names. The first entry that names no new one ends it."""
    if setting is None:
        return gpus
    chosen = []  # type: List[int]
    for entry in setting.upper().replace(" ", "").split(","):
        named = [number for number, gpu in enumerate(gpus) if _is_named(entry, number, gpu)]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return [gpus[number] for number in chosen]


def _is_named(entry: str, number: int, gpu: "Data") -> bool:
    return entry == str(number) or (entry.startswith("GPU-") and gpu.get("uuid", "").startswith(entry))


def on_windows(devices: "List[str]", variables: "Mapping[str, str]", may_ask_hip: bool = False) -> "List[Data]":
    """Return the GPUs among some device ids. Only HIP knows the order of several; without it, built-in ones lead."""
    ids = re.findall(r"ven_1002&dev_(\w{4})", " ".join(devices).lower())
    gpus = [_gpu(chip) for each in ids for chip, known in PCI_IDS.items() if each in known.split()]
    gpus = _shown_by_hip(sorted(gpus, key=lambda gpu: not gpu["optional"]), variables)
    is_certain = len(ids) == len(gpus) <= 1
    if is_certain or not may_ask_hip:
        return gpus
    return max(_listed_by_hip(), gpus, key=len)  # the driver's HIP leaves out the cards that it does not support


def display_devices() -> "List[str]":
    """Return the ids of the display adapters that Windows has now, as Win32_VideoController gives them."""
    if sys.platform == "win32":
        with suppress(OSError, AttributeError, NameError):
            ids = ctypes.create_unicode_buffer(1 << 15)
            manager = ctypes.WinDLL("cfgmgr32")
            if manager.CM_Get_Device_ID_ListW(DISPLAY_CLASS, ids, len(ids), PRESENT_OF_A_CLASS) == 0:
                return list(filter(None, ids[:].split("\0")))
    return []


def _listed_by_hip() -> "List[Data]":
    """Return the GPUs as the runtime that comes with AMD's driver for Windows lists them. Empty if it cannot."""
    for name in ("amdhip64_7.dll", "amdhip64_6.dll"):
        with suppress(OSError, AttributeError, NameError, IndexError):
            hip = ctypes.CDLL(name)
            count = ctypes.c_int()
            hip.hipGetDeviceCount(ctypes.byref(count))
            return [_gpu(_chip_by_hip(hip, number)) for number in range(count.value)]
    return []


def _chip_by_hip(hip: "Any", number: int) -> str:
    properties = ctypes.create_string_buffer(1 << 13)  # its layout changes with the release; the name is in all
    hip.hipGetDevicePropertiesR0600(properties, number)
    return str(re.findall(rb"gfx[0-9a-f]{3,4}", properties.raw)[-1].decode())
