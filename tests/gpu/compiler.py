"""Compiling and linking against one torch by hand, into a folder that keeps what is done."""

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from wheelfit.build.toolchain import toolchain_for
from wheelfit.catalog.load import load_catalog
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.session.open import open_session
from wheelfit.session.settings import settings_for
from wheelfit.target.describe import with_hardware
from wheelfit.target.model import BuildHost, LiveTarget


@dataclass
class Compiler:
    target: LiveTarget
    arch: int
    folder: Path

    @cached_property
    def chain(self):
        """The nvcc and variables that ``wheelfit build`` would use."""
        host, options = BuildHost.of(with_hardware(self.target, [str(self.arch)], None), self.target.torch), Options()
        with open_session(options, settings_for(host, options), load_catalog(), Observer()) as session:
            return toolchain_for(host, True, session)

    def make(self, name, command):
        """Return the file ``name``. If it is not there yet, ``command()`` gives the words that write it."""
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    words = [*map(str, command()), "-o", f"{path}.part"]
                    subprocess.run(words, check=True, env=os.environ | self.chain.variables)
                    os.replace(f"{path}.part", path)
        return path

    def compile(self, source, name, *flags):
        def command():
            torch, kit = self.target.torch, self.chain.toolkit
            includes = [torch.folder / "include", torch.folder / "include/torch/csrc/api/include"]
            includes += [self.target.environment.include, kit.home / "include"]
            tool = [kit.nvcc, "-Xcompiler=-fPIC"] if source.suffix == ".cu" else ["g++", "-fPIC"]
            standard = "-std=c++20" if torch.minor >= (2, 14) else "-std=c++17"
            abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}"
            return [*tool, standard, abi, "-w", *(f"-I{folder}" for folder in includes), *flags, "-c", source]

        return self.make(f"objects/{name}.o", command)

    def link(self, name, objects):
        """Link as torch's own CUDAExtension does: against its libraries, and the runtime that it brings."""

        def command():
            folder = self.target.torch.folder
            runtime = next(folder.parent.glob("nvidia/*/lib/libcudart.so.*"))
            libraries = ["-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python", "-lc10_cuda", "-ltorch_cuda", runtime]
            return ["g++", "-shared", "-s", "-fPIC", *objects(), f"-L{folder}/lib", "-Wl,--as-needed", *libraries]

        return self.make(name, command)


def gencode(cubin=None, ptx=None):
    codes = [("sm", cubin), ("compute", ptx)]
    return [f"-gencode=arch=compute_{arch},code={kind}_{arch}" for kind, arch in codes if arch]
