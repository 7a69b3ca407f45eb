"""Recognising torch's libraries and symbols, and CUDA's."""

from __future__ import annotations

import re

from wheelfit.binary.model import Library
from wheelfit.target.nvidia_libraries import cuda_of_files

_LIBRARY = re.compile(
    r"(lib)?(c10(_cuda|_hip|_xpu)?|caffe2(_gpu)?|torch(_(cpu|python|hip|xpu|cuda(_cu|_cpp|_linalg)?))?)"
    r"\.(so(\.\d+)*|dll|dylib)"
)
# A name in one of torch's namespaces; its vtable, typeinfo, guard or thunk; or a function of its C interfaces.
_SYMBOL = re.compile(
    r"_Z(?:T[VITSHW]|Th\w+?_|GV)?Z?N[KRO]*(?:3c10|4c10d|2at|5torch|6caffe2)\d"
    r"|_ZN[KRO]*(?:3c10|2at|5torch)[a-z]{2}"
    r"|_Z\d+TH[CP]|aoti_torch_|torch_|THP[A-Z]"
)


_TOKEN = re.compile(r"Ss|[ST][0-9A-Z]*_|L[a-z]n?\d+E|[CD]\d|\d{1,6}")  # all that holds a digit, and Ss


def is_torch_library(name: str) -> bool:
    return bool(_LIBRARY.fullmatch(name.lower()))


def is_torch_symbol(name: str) -> bool:
    return bool(_SYMBOL.match(name))


def is_bound_to_torch(library: Library) -> bool:
    """Return whether a library links torch or uses its symbols. Old extensions name no torch library."""
    return any(map(is_torch_library, library.needed)) or any(map(is_torch_symbol, library.undefined))


def string_abi(symbol: str) -> bool | None:
    """Return whether a symbol mentions the C++11 ``std::string`` or the one before it. None if neither."""
    if "__cxx11" in symbol or "B5cxx11" in symbol:
        return True
    if not symbol.startswith("_Z"):  # not a C++ name
        return None
    at = 2
    while token := _TOKEN.search(symbol, at):
        if token[0] == "Ss":
            return False
        at = token.end()
        if token[0].isdecimal():  # a length: skip the identifier
            at += int(token[0])
    return None


def cxx11_abi(library: Library) -> bool | None:
    """Return whether a library calls torch with the C++11 ABI. None for a stable-ABI build, which calls it in C."""
    found = {string_abi(name) for name in library.undefined if is_torch_symbol(name)} - {None}
    if not found:
        return None
    return True in found


def cuda_runtime(library: Library) -> str | None:
    """Return the CUDA runtime that a library links, such as ``10.2``. From 11 on, its name has only the major."""
    for name in library.needed:
        if elf := re.fullmatch(r"libcudart[-.\w]*?\.so\.(\d{1,2})(\.\d)?[.\d]*", name):
            return _runtime_version(elf[1], elf[2] or "")
        if dll := re.fullmatch(r"cudart64_(1\d|[89])(\d?)[-.\w]*\.dll", name):
            return _runtime_version(dll[1], f".{dll[2] or 0}")
    cuda = cuda_of_files(library.needed)  # the runtime may be linked statically, and cuBLAS not
    if cuda and cuda >= 11:
        return str(cuda)
    return None


def _runtime_version(major: str, dot_and_minor: str) -> str:
    if int(major) >= 11:
        return major
    return major + dot_and_minor


def is_cuda_library(name: str) -> bool:
    return bool(
        re.match(r"(lib)?(cudart|cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc|nvJitLink|nvjpeg|nccl)", name)
    )
