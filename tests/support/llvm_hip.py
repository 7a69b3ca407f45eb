"""What LLVM's tools find in a library for AMD's GPUs."""

import re
import shutil
import struct
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

BUNDLER = shutil.which("clang-offload-bundler-19") or shutil.which("clang-offload-bundler")
READOBJ = shutil.which("llvm-readobj-19") or shutil.which("llvm-readobj")


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _section(path):
    for text in _output(READOBJ, "--sections", path).split("Section {"):
        if re.search(r"Name: \.hip_fat(bin)? ", text) and "NOBITS" not in text:
            offset = int(re.search(r"(?:Offset|PointerToRawData): (\w+)", text)[1], 0)
            size = int(re.search(r"\b(?:Virtual)?Size: (\w+)", text)[1], 0)
            return path.read_bytes()[offset : offset + size]
    return b""


def _alone(data):
    """Cut off a compressed bundle's padding. Release 19 cannot read version 3, so its stream gets the header of 2."""
    if data.startswith(b"CCOB\x03"):
        method, total, unpacked, checksum = struct.unpack_from("<6xHQQQ", data)
        return b"CCOB" + struct.pack("<HHIIQ", 2, method, total - 8, unpacked, checksum) + data[32:total]
    if data.startswith(b"CCOB\x02"):
        return data[: struct.unpack_from("<8xI", data)[0]]
    return data


def bundles_by_llvm(path):
    """Return each set of targets, and how many bundles have it. The bundler lists only one bundle to a file."""
    data = _section(path)
    starts = [at for at in range(0, len(data), 4096) if data.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"), at)]
    found = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for start, end in zip(starts, [*starts[1:], len(data)], strict=False):
            Path(folder, "one").write_bytes(_alone(data[start:end]))
            ids = _output(BUNDLER, "--list", "--type=o", f"--input={folder}/one").split()
            found[frozenset(each.partition("amdhsa")[2].lstrip("-") for each in ids if "amdhsa" in each)] += 1
    return found
