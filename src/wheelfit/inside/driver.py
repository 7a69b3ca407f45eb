"""Print what NVIDIA's driver library says of the GPUs that this process may use, and AMD's GPUs, as one line of JSON.

The library is the one that torch would load: it applies CUDA_VISIBLE_DEVICES, and it is the forward-compatible one
where a container brings that. No context is made, so no GPU memory is taken.
"""

import json
import os
import re
from contextlib import suppress

with suppress(ImportError):  # a Python built without ctypes cannot ask, which says nothing against the driver
    import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Optional

    from wheelfit.inside.amd_gpus import amd_gpus
    from wheelfit.inside.intel_gpus import intel_gpus
elif __name__ == "__main__":
    from amd_gpus import amd_gpus
    from intel_gpus import intel_gpus

if os.name == "nt":
    CUDA_LIBRARY = "nvcuda.dll"
    NVML_LIBRARY = "nvml.dll"
else:
    CUDA_LIBRARY = "libcuda.so.1"
    NVML_LIBRARY = "libnvidia-ml.so.1"
NO_DEVICE = 100
STUB_LIBRARY = 34
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76


class DriverError(Exception):
    pass


def release() -> "Optional[str]":
    """Return the driver's own number, such as 535.104.05. The CUDA library does not tell it."""
    try:
        nvml = ctypes.CDLL(NVML_LIBRARY)
        text = ctypes.create_string_buffer(96)
        if nvml.nvmlInit_v2() == 0 and nvml.nvmlSystemGetDriverVersion(text, len(text)) == 0:
            return text.value.decode()
    except (OSError, AttributeError):
        pass
    try:
        with open("/proc/self/maps") as maps:
            found = re.search(r"/libcuda\.so\.(\d{3,}\.[\d.]+)$", maps.read(), re.MULTILINE)
    except (OSError, ValueError):
        return None
    return found.group(1) if found else None


def ask(cuda: "ctypes.CDLL", found: "Dict[str, Any]") -> None:
    def require(code: int, function: str) -> None:
        if code:
            name = ctypes.c_char_p()
            if hasattr(cuda, "cuGetErrorName"):
                cuda.cuGetErrorName(code, ctypes.byref(name))
            raise DriverError("{} gave error {} {}".format(function, code, (name.value or b"").decode()).strip())

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        require(getattr(cuda, function)(ctypes.byref(value), *arguments), function)
        return value.value

    started = cuda.cuInit(0)
    if started == STUB_LIBRARY:  # the toolkit's link-time stand-in: there is no driver
        return
    found["version"] = release()
    version = ctypes.c_int()
    if cuda.cuDriverGetVersion(ctypes.byref(version)) == 0 and version.value:
        found["cuda"] = "{}.{}".format(version.value // 1000, version.value % 1000 // 10)
    if started == NO_DEVICE:
        return
    require(started, "cuInit")
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        name = ctypes.create_string_buffer(256)
        require(cuda.cuDeviceGetName(name, len(name), device), "cuDeviceGetName")
        capability = [number("cuDeviceGetAttribute", part, device) for part in (CAPABILITY_MAJOR, CAPABILITY_MINOR)]
        found["gpus"].append({"name": name.value.decode("utf-8", "replace"), "capability": capability})


def main() -> None:
    found = {"version": None, "cuda": None, "gpus": [], "error": None}  # type: Dict[str, Any]
    try:
        ask(ctypes.CDLL(CUDA_LIBRARY), found)
    except (OSError, NameError):
        pass
    except (DriverError, AttributeError) as error:
        found["error"] = str(error)
    found["amd"] = amd_gpus(may_ask_hip=not found["gpus"])  # a fault in HIP must not hide NVIDIA's card
    found["intel"] = intel_gpus()
    print("\nwheelfit:" + json.dumps(found))


if __name__ == "__main__":
    main()
