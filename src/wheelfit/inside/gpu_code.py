"""Have NVIDIA's driver load a library's GPU code. An import does not: the runtime waits for the first launch."""

import ctypes
import mmap
import os
import struct
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, List, Tuple

MAGIC = struct.pack("<I", 0xBA55ED50)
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
    driver = CudaDriver()
    loaded = 0
    errors = []
    deadline = time.monotonic() + SECONDS
    driver.use(int(device.partition(":")[2]))
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for length, at in sorted(containers(data, start, start + size)):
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
