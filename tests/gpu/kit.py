"""Pack all that a machine with a GPU and a CUDA torch needs to run the GPU tests, with no nvcc and no network.

python -m tests.gpu.kit --gpu H100 [--torch 2.9.1+cu128 | --python ENV] [-o wheelfit-kit.tar.gz]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.gpu import mmcv, twice
from tests.gpu.compiler import Compiler
from tests.gpu.conftest import kept_builds
from tests.lab.lab import HOME
from tests.support.world import ROOT, WHEELFIT
from wheelfit.findings import WheelfitError
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate
from wheelfit.target.nvidia import parse_gpu

LIMIT = 50e6
TESTS = ["__init__.py", "conftest.py", "gpu", "simgpu", "support", "lab/__init__.py", "lab/lab.py"]


def with_torch(python, version):
    """Make an environment with that torch in the lab."""
    folder = HOME / f"kit-torch{version}-python{detect(python).python_minor}"
    command = [*WHEELFIT, "install", f"torch=={version}", "--python", python, "--venv", folder, "--no-check"]
    subprocess.run(command, check=True)
    return locate(folder)


def fill(folder, target, arch):
    compiler, built = Compiler(target, arch, kept_builds(target)), folder / "built"
    for build in twice.BUILDS:
        twice.files(compiler, build)
    for part in (mmcv.wheel(compiler, "cuda").parent, mmcv.wheel(compiler, "cpu").parent, mmcv.requirements(compiler)):
        shutil.copytree(part, built / part.name)
    for library in compiler.folder.glob(f"twice-*-{arch}.so"):
        shutil.copy(library, built)
    pip = [sys.executable, "-m", "pip", "--python", target.environment.python, "install", "-q", "--no-compile"]
    subprocess.run([*pip, "--target", folder / "lib", ROOT, "pytest"], check=True)
    shutil.rmtree(folder / "lib/bin")
    made_for = {
        "python": target.python_minor,
        "torch": str(target.torch.release),
        "cuda": target.torch.cuda,
        "arch": arch,
    }
    (folder / "kit.json").write_text(json.dumps(made_for))


def pack(target, arch, output):
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch), target, arch)
        parts = {"": scratch, "run.py": ROOT / "tests/gpu/run_kit.py", "pyproject.toml": ROOT / "pyproject.toml"}
        with tarfile.open(output, "w:gz") as archive:
            for name, path in (parts | {f"tests/{name}": ROOT / "tests" / name for name in TESTS}).items():
                archive.add(
                    path, f"wheelfit-kit/{name}", filter=lambda entry: None if "__pycache__" in entry.name else entry
                )
    if (size := output.stat().st_size) > LIMIT:
        sys.exit(f"{output} has {size / 1e6:.0f} MB, and the limit is {LIMIT / 1e6:.0f}.")
    print(f"{output} ({size / 1e6:.0f} MB) is for {target} and sm_{arch}. With that Python, run:")
    print(f"  tar xf {output.name} && python wheelfit-kit/run.py")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpu", required=True, help="the card, or its compute capability")
    parser.add_argument(
        "--python", default=sys.executable, help="a Python of that machine's version (default: this one)"
    )
    parser.add_argument("--torch", help="that machine's torch, which is then downloaded (default: that Python's)")
    parser.add_argument("-o", "--output", type=Path, default=Path("wheelfit-kit.tar.gz"))
    given = parser.parse_args()
    try:
        arch, python = int(parse_gpu(given.gpu).compute.replace(".", "")), locate(given.python)
        target = detect(with_torch(python, given.torch) if given.torch else python)
        if not (target.torch and target.torch.cuda) or target.python_release < (3, 10):
            sys.exit(f"The kit needs a CUDA torch and Python 3.10 or later, and this is {target}.")
        pack(target, arch, given.output)
    except (WheelfitError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
