"""AMD's formats in small: offload bundles, kernel packs, the kernel's list of GPUs, and a ROCm torch."""

import struct
import sys
import tempfile
import zlib
from functools import cache
from pathlib import Path

import pytest

from tests.support.native import compile_c

PACKS = "../.kpack/torch_@GFXARCH@.kpack"


def bundle(*targets, payload=b"code object"):
    """A plain bundle, with the host's empty entry first."""
    ids = [f"hip-spirv64-amd-amdhsa--{t}" if t == "amdgcnspirv" else f"hipv4-amdgcn-amd-amdhsa--{t}" for t in targets]
    entries = {"host-x86_64-unknown-linux-gnu-": b"", **dict.fromkeys(ids, payload)}
    offset = 32 + sum(24 + len(name) for name in entries)
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    for name, code in entries.items():
        head += struct.pack("<QQQ", offset, len(code), len(name)) + name.encode()
        offset += len(code)
    return head + b"".join(entries.values())


def compressed(plain, version=3, method=1):
    zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    stream = zstd.compress(plain) if method else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(stream), len(plain)),
        3: struct.pack("<QQ", 32 + len(stream), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[min(version, 3)] + b"its hash" + stream


def section(*bundles):
    return b"".join(each + bytes(-len(each) % 4096) for each in bundles[:-1]) + bundles[-1] + b"\0"


def pack_marker(*paths):
    """In MessagePack."""
    texts = [(bytes([0xA0 + len(p)]) if len(p) < 32 else bytes([0xD9, len(p)])) + p.encode() for p in paths]
    return b"\x82\xabkernel_name\xa3lib\xb2kpack_search_paths" + bytes([0x90 + len(paths)]) + b"".join(texts)


@cache
def hip_library(code, links=(), marker=b"", soname=None):
    """A compiled library with these bytes as its GPU code."""
    source = ""
    for number, (name, data) in enumerate([(".hip_fatbin", code), (".rocm_kpack_ref", marker)]):
        if data:
            values = ",".join(map(str, data))
            source += f'__attribute__((section("{name}"), used)) const unsigned char s{number}[] = {{{values}}};'
    with tempfile.TemporaryDirectory() as folder:
        for name in links:
            Path(folder, name).write_bytes(compile_c("", f"-Wl,-soname,{name}"))
        flags = [f"-Wl,-soname,{soname}"] if soname else []
        return compile_c(source, *(f"{folder}/{name}" for name in links), "-Wl,-rpath,$ORIGIN/lib", *flags)


def rocm_torch_files(version, *chips):
    """With no chips, its code is in device packages."""
    code, marker = (bundle(*chips), b"") if chips else (b"scraps", pack_marker(PACKS))
    return {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}'\ncuda = None\nhip = '7.15.26333'\n",
        "torch/_C.abi3.so": hip_library(b"", ("libc10.so", "libtorch_hip.so")),
        "torch/lib/libc10.so": compile_c("", "-Wl,-soname,libc10.so"),
        "torch/lib/libtorch_hip.so": hip_library(code, ("libc10.so",), marker, "libtorch_hip.so"),
    }


def make_sysfs(root, *versions):
    """Lay out what Linux shows of a CPU and of GPUs with these values of ``gfx_target_version``."""
    (root / "dev/dri").mkdir(parents=True)
    (root / "dev/kfd").touch()
    for node, version in enumerate([0, *versions]):
        minor = 127 + node if version else 0
        folder = root / f"sys/class/kfd/kfd/topology/nodes/{node}"
        folder.mkdir(parents=True)
        lines = [f"simd_count {192 if version else 0}", f"gfx_target_version {version}", f"drm_render_minor {minor}"]
        (folder / "properties").write_text("\n".join([*lines, f"unique_id {0xABC0 + node << 48}", ""]))
        if version:
            (root / f"dev/dri/renderD{minor}").touch()
    return root
