"""Reading a torch's C++ ABI from its files."""

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Optional


def cxx11_abi(folder: str) -> "Optional[bool]":
    flag = re.search(rb"_GLIBCXX_USE_CXX11_ABI=([01])", _read(folder, "share/cmake/Torch/TorchConfig.cmake"))
    if flag:
        return flag[1] == b"1"
    # Newer releases dropped the flag. c10::Error takes a std::string, whose mangled name gives the ABI away.
    names = re.findall(rb"_ZN3c105ErrorC[12]\w+", _read(folder, "lib/libc10.so"))
    if names:
        return any(b"__cxx11" in name for name in names)
    return None


def _read(folder: str, name: str) -> bytes:
    if not os.path.isfile(os.path.join(folder, name)):
        return b""
    with open(os.path.join(folder, name), "rb") as file:
        return file.read()
