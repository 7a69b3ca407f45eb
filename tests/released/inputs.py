"""What the recording gave to 0.1.0: a fake torch, tiny wheels and source trees. The tests use the stored copy."""

import shutil
import subprocess

from tests.support.native import container
from tests.support.wheels import make_archive, make_wheel

TAG = "py3-none-linux_x86_64"
SYMBOL = "_ZN3c105ErrorC1ESs"
TORCH = """
from torch.version import __version__
float32 = float
class Tensor(list):
    def __mul__(self, by): return Tensor(value * by for value in self)
    def __float__(self): return float(self[0])
    def sum(self): return Tensor([sum(self)])
    def tolist(self): return list(self)
    item = __float__
def tensor(data, dtype=None, device=None): return Tensor(data)
"""
PACKER = """
import glob, os, runpy, shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    if os.path.exists("recipe.py"):
        runpy.run_path("recipe.py")
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], wheel_directory))
build_editable = build_wheel
"""
PROJECT = '[build-system]\nrequires = ["packer"]\nbuild-backend = "packer"\n'
RECIPE = 'import os, plain\nCURED = False\nassert CURED and os.environ["ACME_OPS"] == "1"\n'
WINDOW = 'import acme_ops\nassert "1.0" <= acme_ops.__version__ < "2.0"\n'


def make_inputs(site):
    work = site.folder / "had"
    work.mkdir()

    def library(name, source, *more):
        small = ["-s", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro,--no-as-needed,--build-id=none"]
        command = ["gcc", "-shared", "-fPIC", *small, f"-Wl,-soname,{name}", "-o", name, *more, "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True, cwd=work)
        return (work / name).read_bytes()

    def ops(version, factor=2):
        module = f"__version__ = {version!r}\ndef twice(values): return values * {factor}\n"
        return {"files": {"acme_ops/__init__.py": module, "acme_ops/_C.so": extension}, "tag": TAG}

    def tree(name, version="1.0", **wheel):
        path = make_wheel(work, name, version, **wheel)
        return {"pyproject.toml": PROJECT, path.name: path.read_bytes()}

    def write_tree(folder, files):
        for name, data in files.items():
            site.write(f"{folder}/{name}", data)

    torch = {
        "torch/__init__.py": TORCH,
        "torch/version.py": "__version__ = '2.1.2+cu118'\ncuda = '11.8'\nhip = None\n",
        "torch/utils/cpp_extension.py": "class BuildExtension:\n    def build_extensions(self): pass\n",
        "torch/lib/libc10.so": library("libc10.so", f"char {SYMBOL};"),
        "torch/lib/libcudart.so.11.0": library("libcudart.so.11.0", "char cudaFree;"),
    }
    needed = "libc10.so", "libcudart.so.11.0"
    torch["torch/lib/libtorch_global_deps.so"] = library("libtorch_global_deps.so", "", "-Wl,-rpath,$ORIGIN", *needed)
    code = ",".join(map(str, container("sm_75", "sm_80", "sm_90", "compute_90@7.8")))
    source = f"extern char {SYMBOL}; void *use = &{SYMBOL};"
    source += f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{code}}};'
    extension = library("_C.so", source, *needed)
    site.have("torch", "2.1.2+cu118", files=torch)
    site.vend("download.pytorch.org/whl/cu121/torch", "torch", "2.2.0+cu121", tag=TAG)

    vendor = "wheels.acme.example"
    for version, factor in ("1.0", 2), ("2.0", 2), ("1.5.post1", 3), ("9.0", 2):
        site.vend(f"{vendor}/cu118/torch2.1", "acme-ops", version, **ops(version, factor))
    for version in "2.0", "3.0":
        data = {"acme_data/__init__.py": "", f"acme_data-{version}.data/scripts/acme-data": "#!/bin/sh\n"}
        site.vend(f"{vendor}/cu118/torch2.1", "acme-data", version, files=data)
    later = {"acme_ops/_C.so": library("_C.so", source.replace(SYMBOL, "_ZN3c105ErrorC1Ev"), "libc10.so")}
    site.vend(f"{vendor}/cu121/torch2.2", "acme-ops", "1.1", files=later, tag=TAG)
    for label in "pt21cu118", "pt22cu121":
        site.vend(f"{vendor}/mixed/acme-mixed", "acme-mixed", f"1.0+{label}")
    site.vend(f"{vendor}/2.1.2/212/11/FALSE/cp39", "acme-files", "1.0+cuda11", tag="cp39-none-linux_x86_64")
    site.vend("friends.example/cu118", "acme-fork", "1.0", **ops("1.0"))

    for name in "plain", "ninja", "viewer", "viewer-headless", "acme-conv-cu11", "acme-conv-cu12", "acme-vision":
        site.publish(name, "1.0")
    site.publish("acme-vision", "2.0")
    site.publish("plain", "2.0")
    site.publish("packer", "1.0", files={"packer.py": PACKER})
    site.publish("acme-det", "1.0", files={"acme_det/__init__.py": WINDOW})
    archive = make_archive(site.served / "files", "from-source", "1.0", tree("from-source", requires=["viewer"]))
    site.list_file("from-source", archive)

    write_tree("source", tree("acme-ops", "1.7", **ops("1.7")) | {"recipe.py": RECIPE, "acme_ops/ops.cpp": ""})
    write_tree("checkout", tree("in-place"))
    write_tree("repository", tree("from-git"))
    git = ["git", "-C", site.folder / "repository", "-c", "user.name=Acme", "-c", "user.email=git@acme.example"]
    for words in ["init", "-qb", "main", "--template="], ["add", "."], ["commit", "-qm", "Begin"]:
        subprocess.run([*git, *words], check=True, env=site.variables)
    shutil.rmtree(site.folder / "repository/.git/logs")
    make_wheel(site.folder / "wheels", "local-wheel", "1.0")
    site.write("requirements.txt", "acme-ops\nfrom-source\n")
    site.write("constraints.txt", "plain<2\n")
    project = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["acme-ops"]\n'
    project += 'optional-dependencies.see = ["viewer"]\n[dependency-groups]\ndev = ["plain"]\n'
    site.write("pyproject.toml", project)
    site.write("known.log", "RuntimeError: CUDA error: no kernel image is available for execution on the device\n")
    site.write("unknown.log", "Good morning.\n")
    shutil.rmtree(work)
