"""Have the GPU's driver load a library's GPU code. An import does not: the runtime waits for the first launch."""

import ctypes
import mmap
import os
import re
import struct
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, List, Tuple

MAGIC = struct.pack("<I", 0xBA55ED50)
BUNDLE_MAGICS = (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")
BUNDLE_ALIGNMENT = 4096
SECONDS = 10  # once one part has loaded; compiling all PTX of a large library can take an hour


class CudaDriver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")

    def call(self, function: str, *arguments: "Any") -> None:
        code = getattr(self.library, function)(*arguments)
        if code:
            name = ctypes.c_char_p(b"error %d" % code)
            text = ctypes.c_char_p(b"unknown")
            self.library.cuGetErrorName(code, ctypes.byref(name))
            self.library.cuGetErrorString(code, ctypes.byref(text))
            words = [(each.value or b"%d" % code).decode() for each in (text, name)]
            raise RuntimeError(f"CUDA error: {words[0]} ({words[1]} from {function})")

    def use(self, number: int) -> None:
        """Make the device's primary context current. It is the one that torch uses."""
        device = ctypes.c_int()
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), number)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)

    def load(self, container: bytes) -> None:
        """Load one source file's code. With lazy loading its kernels wait; from CUDA 12.4 they can be listed."""
        module = ctypes.c_void_p()
        count = ctypes.c_uint()
        self.call("cuModuleLoadData", ctypes.byref(module), ctypes.create_string_buffer(container))
        try:
            if hasattr(self.library, "cuModuleEnumerateFunctions"):
                self.call("cuModuleGetFunctionCount", ctypes.byref(count), module)
            if count.value:
                kernels = (ctypes.c_void_p * count.value)()
                self.call("cuModuleEnumerateFunctions", kernels, count, module)
                for kernel in kernels:
                    self.call("cuFuncLoad", ctypes.c_void_p(kernel))
        finally:
            self.library.cuModuleUnload(module)


class HipRuntime:
    """The copy of AMD's runtime that torch has loaded."""

    def __init__(self) -> None:
        if os.name == "nt":
            major = sys.modules["torch"].version.hip.partition(".")[0]
            self.library = ctypes.CDLL(f"amdhip64_{major}.dll")
            return
        with open("/proc/self/maps") as maps:
            loaded = re.search(r"/.*libamdhip64[^/\s]*$", maps.read(), re.MULTILINE)
        self.library = ctypes.CDLL(loaded.group() if loaded else "libamdhip64.so")

    def call(self, function: str, *arguments: "Any") -> None:
        code = getattr(self.library, function)(*arguments)
        if code:
            self.library.hipGetErrorString.restype = ctypes.c_char_p
            text = (self.library.hipGetErrorString(code) or b"unknown").decode()
            self.library.hipGetLastError()  # or torch's next op would report it
            raise RuntimeError(f"HIP error: {text} (error {code} from {function})")

    def use(self, number: int) -> None:
        self.call("hipSetDevice", number)

    def load(self, bundle: bytes) -> None:
        module = ctypes.c_void_p()
        image = ctypes.create_string_buffer(bundle)
        self.call("hipModuleLoadData", ctypes.byref(module), image)
        self.library.hipModuleUnload(module)


def bundles(data: "Any", start: int, end: int) -> "List[Tuple[int, int]]":
    """Return the size and offset of each of HIP's bundles."""
    starts = [at for at in range(start, end, BUNDLE_ALIGNMENT) if data[at : at + 24].startswith(BUNDLE_MAGICS)]
    stops = [*starts[1:], end]
    return [(stops[number] - at, at) for number, at in enumerate(starts)]


def containers(data: "Any", start: int, end: int) -> "Iterator[Tuple[int, int]]":
    """Yield the size and offset of each container that holds anything."""
    start = data.find(MAGIC, start, end)
    while start >= 0:
        header, size = struct.unpack_from("<6xHQ", data, start)
        if size:
            yield header + size, start
        start = data.find(MAGIC, start + max(header + size, 1), end)


def load_gpu_code(path: str, start: int, size: int, device: str) -> "List[int]":
    """Return how many parts loaded, and how many were tried. Raise the driver's error if none loads.

    Some gaps are normal: kernels for one generation of GPU have their own source files.
    """
    loaded = 0
    errors = []
    deadline = time.monotonic() + SECONDS
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_hip = data[start : start + 24].startswith(BUNDLE_MAGICS)
        driver = HipRuntime() if is_hip else CudaDriver()
        driver.use(int(device.partition(":")[2]))
        parts = bundles if is_hip else containers
        for length, at in sorted(parts(data, start, start + size)):
            try:
                driver.load(data[at : at + length])
                loaded += 1
            except RuntimeError as error:
                errors.append(error)
            if loaded and time.monotonic() > deadline:
                break
    if errors and not loaded:
        raise errors[-1]
    return [loaded, loaded + len(errors)]
