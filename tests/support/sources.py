"""Source trees of extensions that compile in seconds, because they include none of torch's headers."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.acme import MODULE
from tests.support.native import torch_folder
from wheelfit.build.nvcc import Toolkit
from wheelfit.target.detect import read_torch

TORCH = read_torch(torch_folder())


def _has_nvcc():
    nvcc = shutil.which("nvcc")
    kit = Toolkit.at(Path(os.path.realpath(nvcc)).parents[1]) if nvcc else None
    return bool(kit and TORCH.cuda and kit.suits(TORCH.cuda))


needs_nvcc = pytest.mark.skipif(not _has_nvcc(), reason="no nvcc on PATH suits the installed torch")
needs_cuda_torch = pytest.mark.skipif(not TORCH.cuda, reason="the installed torch has no CUDA")

SETUP = """
import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

kind, sources = CppExtension, ["ops.cpp"]
if {condition}:
    kind, sources = CUDAExtension, ["ops.cpp", "kernel.cu"]
flags = dict(extra_compile_args=dict(cxx=["-std=c++11"], nvcc=[]), extra_link_args=["-Wl,--no-as-needed", "-lc10"])
setup(
    name="acme-ops",
    version="{version}",
    packages=["acme_ops"],
    ext_modules=[kind("acme_ops._C", sources, **flags)],
    cmdclass=dict(build_ext=BuildExtension.with_options(no_python_abi_suffix=True)),
)
"""
CPP = """
static_assert(__cplusplus >= 201703L, "as torch's headers demand");
extern "C" float twice(float x) { return 2 * x; }
"""


def tree(condition="torch.cuda.is_available() and CUDA_HOME is not None", version="1.0", cuda=True):
    """By default its setup.py is of DCNv2's kind: CUDA only where a GPU is visible, and no switch."""
    files = {
        "setup.py": SETUP.format(condition=condition, version=version),
        "ops.cpp": CPP,
        "acme_ops/__init__.py": MODULE,
    }
    return files | ({"kernel.cu": "__global__ void twice_kernel(float *x) { *x *= 2; }\n"} if cuda else {})


def write_tree(world, files):
    for name, text in files.items():
        world.write(f"source/{name}", text)
    return world.folder / "source"
