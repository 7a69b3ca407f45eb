"""Runs the kernels that the runtime is asked to launch, from the PTX in their fatbin."""

import ctypes
import os
import struct
from functools import cache

from simgpu.ptx import Module, Unsupported

NOT_SUPPORTED = 801
PTX, LZ4, ZSTD = 1, 0x2000, 0x8000
POINTER = ctypes.c_void_p


def attach():
    POINTER.in_dll(ctypes.CDLL(None), "simgpu_launch").value = ctypes.cast(launch, POINTER).value


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, POINTER, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(POINTER))
def launch(name, fatbin, sizes, arguments):
    try:
        module_in(fatbin).launch(name.decode(), sizes[:3], sizes[3:6], sizes[6], arguments)
        outcome = "ran"
    except Exception as error:  # none may pass into C, which would take it for a success
        outcome = f"not simulated: {error!r}"
    if os.environ.get("SIMGPU_LOG"):
        with open(os.environ["SIMGPU_LOG"], "a") as log:
            print(name.decode(), outcome, file=log)
    return 0 if outcome == "ran" else NOT_SUPPORTED


@cache
def module_in(fatbin):
    header, size = struct.unpack("<6xHQ", ctypes.string_at(fatbin, 16))
    at = fatbin + header
    while at < fatbin + header + size:
        kind, head, length, packed, flags = struct.unpack("<HxxIQI20xQ", ctypes.string_at(at, 48))
        if kind == PTX:
            data = ctypes.string_at(at + head, packed or length)
            text = lz4(data) if flags & LZ4 else zstd(data) if flags & ZSTD else data
            return Module(text.decode().rstrip("\0") + "\n")
        at += head + length
    raise Unsupported("a kernel with no PTX")


def lz4(data):
    out, at = bytearray(), 0

    def length(start):
        nonlocal at
        more = start == 15
        while more:
            start, more, at = start + data[at], data[at] == 255, at + 1
        return start

    while at < len(data):
        token, at = data[at], at + 1
        size = length(token >> 4)
        out, at = out + data[at : at + size], at + size
        if at < len(data):
            back, at = data[at] | data[at + 1] << 8, at + 2
            size = length(token & 15) + 4
            out += (out[-back:] * (size // back + 1))[:size]
    return bytes(out)


def zstd(data):
    library = ctypes.CDLL("libzstd.so.1")
    out = ctypes.create_string_buffer(library.ZSTD_getFrameContentSize(data, ctypes.c_size_t(len(data))))
    library.ZSTD_decompress(out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)))
    return out.raw
