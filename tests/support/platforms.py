"""PyPI and the sources of torch for every platform, in small: stand-in wheels under the real names and addresses."""

import tempfile
from functools import cache
from pathlib import Path

from tests.support import macho, pe
from tests.support.hip import bundle, hip_library
from tests.support.market import torch_files
from tests.support.native import compile_c, container

X86, ARM, WINDOWS = (f"py3-none-{tag}" for tag in ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "win_amd64"))
MAC, INTEL_MAC, JETSON = "py3-none-macosx_11_0_arm64", "py3-none-macosx_10_9_x86_64", "cp310-cp310-linux_aarch64"
PYTORCH, NVIDIA = "download.pytorch.org/whl", "developer.download.nvidia.com/compute/redist/jp"
AMD = "stable.repo.amd.com/rocm/whl-next"
LAB = "pypi.jetson-ai-lab.io/{}/+simple"
# torch: its torchvision; PyPI's build for x86_64 and for Arm; PyTorch's builds for x86_64 and Windows, and for Arm
RELEASES = {
    "2.2.2": ("0.17.2", "cu121", "cpu", "cu118 cu121", ""),
    "2.5.1": ("0.20.1", "cu124", "cpu", "cu118 cu121 cu124", ""),
    "2.7.1": ("0.22.1", "cu126", "cpu", "cu118 cu126 cu128 xpu", "cu128"),
    "2.8.0": ("0.23.0", "cu128", "cpu", "cu126 cu128 cu129 xpu", "cu129"),
    "2.9.1": ("0.24.1", "cu128", "cpu", "cu126 cu128 cu130 xpu", "cu126 cu128 cu130"),
    "2.11.0": ("0.26.0", "cu130", "cu130", "cu126 cu128 cu130 xpu", "cu126 cu128 cu130"),
    "2.14.1": ("0.29.1", "cu130", "cu130", "cu126 cu130 cu132 xpu", "cu126 cu130 cu132"),
}
ARCHS = 50, 60, 70, 75, 80, 86, 90, 100, 110, 120  # so that torch alone decides


def for_arm(data):
    return data[:18] + b"\xb7\0" + data[20:]


def kernels(*archs):
    """A library that links nothing, so that it loads on any machine."""
    code = ",".join(map(str, container(*(f"sm_{arch}" for arch in archs))))
    source = f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{code}}};'
    return compile_c(source if archs else "int x;", "-nostdlib")


@cache
def linking(*names):
    """A library for Arm that links others."""
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).write_bytes(compile_c("", f"-Wl,-soname,{name}"))
        return for_arm(compile_c("", "-nostdlib", *(f"{folder}/{name}" for name in names)))


def vision_files(device, tag):
    archs = ARCHS if device.startswith("cu") else ()
    if tag == WINDOWS:
        code = container(*(f"sm_{arch}" for arch in archs)) if archs else b""
        return {"torchvision/__init__.py": "", "torchvision/_C.pyd": pe.dll({}, gpu_code=code)}
    data = kernels(*archs)
    by_tag = {X86: data, MAC: macho.dylib(), INTEL_MAC: macho.dylib(machine="x86_64")}
    return {"torchvision/__init__.py": "", "torchvision/_C.so": by_tag.get(tag) or for_arm(data)}


def pair(add, torch, device, tag, label=""):
    """Calls ``add`` with the name, version and other arguments of a torch and its torchvision."""
    needs = ["triton-xpu==3.8.0"] if device == "xpu" else []
    add("torch", torch + label, needs, files=torch_files(torch, device), tag=tag)
    add("torchvision", RELEASES[torch][0] + label, [f"torch=={torch}"], files=vision_files(device, tag), tag=tag)


def on(indexes, root):
    return lambda name, *rest, **wheel: indexes.vend(f"{root}/{name}", name, *rest, **wheel)


def stock_platforms(indexes):
    indexes.publish("numpy", "1.26.4")
    indexes.publish("triton-xpu", "3.8.0")  # anyone's
    for tag in (X86, WINDOWS):
        on(indexes, f"{PYTORCH}/xpu")("triton-xpu", "3.8.0", tag=tag)
    for torch, (_, on_x86, on_arm, builds, arm_builds) in RELEASES.items():
        on_pypi = {X86: on_x86, ARM: on_arm, WINDOWS: "cpu", MAC: "cpu"} | (
            {INTEL_MAC: "cpu"} if torch == "2.2.2" else {}
        )
        for tag, device in on_pypi.items():
            pair(indexes.publish, torch, device, tag)
        for tag, devices in ((X86, builds), (WINDOWS, builds), (ARM, arm_builds)):
            for device in (*devices.split(), "cpu"):
                pair(on(indexes, f"{PYTORCH}/{device}"), torch, device, tag, f"+{device}")
    _unlabelled_for_arm(indexes)
    _jetsons(indexes)
    _rocm(indexes)
    return indexes


def _unlabelled_for_arm(indexes):
    """A CUDA page links the wheel in its own folder, and the CPU's one folder up."""
    for folder, device, tag in ((PYTORCH, "cpu", ARM), (f"{PYTORCH}/cu124", "cu124", "py3-none-linux_aarch64")):
        indexes.vend(folder, "torch", "2.5.1", files=torch_files("2.5.1", device), tag=tag)
        indexes.pages[f"/{PYTORCH}/cu124/torch/"] += indexes.pages[f"/{folder}/"]


def _rocm(indexes):
    """PyTorch's builds for Linux, AMD's for both systems, and PyPI's placeholder."""
    for torch, builds in {"2.5.1": "rocm6.1 rocm6.2", "2.9.1": "rocm6.4", "2.14.1": "rocm7.2 rocm7.14"}.items():
        for device in builds.split():
            _rocm_pair(on(indexes, f"{PYTORCH}/{device}"), torch, RELEASES[torch][0], device, X86)
    for tag in (X86, WINDOWS):
        _rocm_pair(on(indexes, AMD), "2.14.0", "0.29.0a0", "rocm10.1.0", tag)
    on(indexes, f"{PYTORCH}/rocm7.14")("rocm", "7.14.1")
    on(indexes, AMD)("rocm", "10.1.0")
    indexes.publish("rocm", "0.1.0")
    indexes.publish("torch", "2.14.0", files=torch_files("2.14.0", "cu130"), tag=X86)


def _rocm_pair(add, torch, vision, device, tag):
    needs = ["rocm"] if device in ("rocm7.14", "rocm10.1.0") else []
    add("torch", f"{torch}+{device}", needs, files=torch_files(torch, device), tag=tag)
    code = bundle("gfx9-4-generic", "gfx10-3-generic", "gfx11-generic", "gfx12-generic")
    library = {"torchvision/_C.so": hip_library(code)}
    if tag == WINDOWS:
        library = {"torchvision/_C.pyd": pe.dll({}, gpu_code=code, section=b".hip_fat")}
    add("torchvision", f"{vision}+{device}", [f"torch=={torch}"], files=library, tag=tag)


def _jetsons(indexes):
    for folder, version, device, tag in (
        ("v61", "2.5.0a0+872d972e41.nv24.08.17622132", "cu126", JETSON),
        ("v512", "2.1.0a0+41361538.nv23.06", "cu114", "cp38-cp38-linux_aarch64"),
    ):
        indexes.vend(f"{NVIDIA}/{folder}/pytorch", "torch", version, files=jetson_torch(version, device), tag=tag)
    add = on(indexes, LAB.format("jp6/cu126"))
    for torch, needs in (("2.8.0", ()), ("2.11.0", ("libcudss.so.0",))):
        add("torch", torch, files=jetson_torch(torch, "cu126", *needs), tag=JETSON)
        files = {"torchvision/__init__.py": "", "torchvision/_C.so": for_arm(kernels(87))}
        add("torchvision", RELEASES[torch][0], [f"torch=={torch}"], files=files, tag=JETSON)
    for torch, (_, _, device, *_) in RELEASES.items():
        pair(add, torch, device, ARM)  # PyPI's, passed on
    add = on(indexes, LAB.format("sbsa/cu130"))
    add("torch", "2.9.1", files=jetson_torch("2.9.1", "cu130", "libnvpl_blas.so.0"), tag="py3-none-linux_aarch64")


def jetson_torch(version, device, *needs):
    files = {"torch/__init__.py": "", "torch/lib/libc10.so": linking()}
    files["torch/version.py"] = f"__version__ = '{version}'\ncuda = '{device[2:-1]}.{device[-1]}'\n"
    return files | {"torch/lib/libtorch_cuda.so": linking("libc10.so", "libcuda.so.1", *needs)}
