"""A small, real CUDA extension, in builds that do and do not run on a card."""

from pathlib import Path

from tests.gpu.compiler import gencode

HERE = Path(__file__).parent
BUILDS = ("own", "ptx", "other", "silent", "cpu")
MODULE = """
import os, torch
torch.ops.load_library(os.path.join(os.path.dirname(__file__), "_C.so"))
twice = torch.ops.acme.twice
"""


def other_arch(arch):
    """Name an arch whose cubins do not run on this one."""
    return 75 if arch // 10 == 8 else 80


def files(compiler, build, module="acme_ops"):
    arch = compiler.arch
    flags = {
        "own": gencode(arch, arch),
        "ptx": gencode(ptx=min(arch, 75)),
        "other": gencode(other_arch(arch)),
        "silent": [*gencode(other_arch(arch)), "-DSILENT"],
    }

    def objects():
        kernel = [compiler.compile(HERE / "twice.cu", f"twice-{build}-{arch}", *flags[build])] if build in flags else []
        return [compiler.compile(HERE / "twice.cpp", "twice"), *kernel]

    library = compiler.link(f"twice-{build}-{arch}.so", objects)
    return {f"{module}/__init__.py": MODULE, f"{module}/_C.so": library.read_bytes()}
