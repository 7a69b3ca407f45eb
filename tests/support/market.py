"""PyPI, PyTorch's index and OpenMMLab's site in small: stand-in wheels, under the real names and addresses."""

import random
import tempfile
from functools import cache
from pathlib import Path

from tests.support.native import compile_c, container

MM = "download.openmmlab.com/mmcv/dist"
WINDOW = """
import mmcv
mmcv_minimum_version = '{}'
mmcv_maximum_version = '{}'
mmcv_version = digit_version(mmcv.__version__)
assert mmcv_version >= digit_version(mmcv_minimum_version) and mmcv_version {} digit_version(mmcv_maximum_version)
"""
# torch: its torchvision, PyPI's build, and the other builds
TORCHES = {
    "1.13.1": ("0.14.1", "cu117", "cu116"),
    "2.0.1": ("0.15.2", "cu117", "cu118"),
    "2.1.1": ("0.16.1", "cu121", "cu118"),
    "2.1.2": ("0.16.2", "cu121", "cu118"),
    "2.2.2": ("0.17.2", "cu121", "cu118"),
    "2.4.0": ("0.19.0", "cu121", "cu118 cu124"),
    "2.7.1": ("0.22.1", "cu126", "cu118 cu128"),
    "2.11.0": ("0.26.0", "cu130", "cu126 cu128"),
}
MMCV = {
    "1.13": ("cu116 cu117", "mmcv-full 1.7.1, mmcv 2.0.1, mmcv 2.1.0"),
    "2.0": ("cu117 cu118", "mmcv 2.0.1, mmcv 2.1.0, mmcv 2.2.0"),
    "2.1": ("cu118 cu121", "mmcv 2.1.0, mmcv 2.2.0"),
    **dict.fromkeys(("2.2", "2.3", "2.4"), ("cu118 cu121", "mmcv 2.2.0")),
}
ANY_LINUX, CP310 = "py3-none-manylinux1_x86_64", "cp310-cp310-manylinux1_x86_64"


def library(*archs):
    code = ",".join(map(str, container(*(f"sm_{arch}" for arch in archs or (50, 60, 70, 80, 90, 120)))))
    return compile_c(f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{code}}};')


@cache
def torch_extension(cuda, *archs, ballast=0, flags=(), links_torch=True):
    """A library that links torch, and one CUDA's runtime unless that is None. ``ballast`` bytes do not compress."""
    code = ",".join(map(str, container(*(f"sm_{arch}" for arch in archs or (60, 70, 80, 90)))))
    source = "int plain(void) { return 1; }"
    names = ["libc10.so"] if links_torch else []
    if cuda or archs:
        source += f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{code}}};'
    if cuda:
        source += "void __cudaRegisterFatBinary(void); void start(void) { __cudaRegisterFatBinary(); }"
        names.append(f"libcudart.so.{cuda}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).write_bytes(compile_c("", f"-Wl,-soname,{name}"))
        linked = [f"{folder}/{name}" for name in names]
        return compile_c(source, *linked, *flags) + random.Random(0).randbytes(ballast)


def torch_files(version, device):
    cuda = f"{device[2:-1]}.{device[-1]}" if device.startswith("cu") else None
    return {"torch/__init__.py": "", "torch/version.py": f"__version__ = '{version}+{device}'\ncuda = {cuda!r}\n"}


def runtime(device):
    return [f"nvidia-cuda-runtime-cu{device[2:4]}"] if device.startswith("cu") else []


def vision_files(device):
    return {"torchvision/__init__.py": f"device = {device!r}", "torchvision/_C.so": library()}


def stock(world, mmcv_tag=ANY_LINUX):
    for name in ("mmengine", "yapf", "setuptools", *(runtime(f"cu{major}0")[0] for major in (11, 12, 13))):
        world.publish(name, "0.40")
    for version in ("1.23.5", "2.2.0"):
        world.publish("numpy", version)
    for torch, (vision, pypi, others) in TORCHES.items():
        world.publish("torch", torch, runtime(pypi), files=torch_files(torch, pypi), tag=ANY_LINUX)
        world.publish("torchvision", vision, [f"torch=={torch}"], files=vision_files(pypi), tag=ANY_LINUX)
        for device in (pypi, *others.split(), "cpu"):
            for tag in (ANY_LINUX, "py3-none-win_amd64"):
                folder, files = f"download.pytorch.org/whl/{device}/torch", torch_files(torch, device)
                world.vend(folder, "torch", f"{torch}+{device}", runtime(device), files=files, tag=tag)
            needs, files = [f"torch=={torch}+{device}"], vision_files(device)
            world.vend(f"{folder}vision", "torchvision", f"{vision}+{device}", needs, files=files, tag=ANY_LINUX)
    for minor, (devices, releases) in MMCV.items():
        for device in (*devices.split(), "cpu"):
            for name, version in map(str.split, releases.split(",")):
                files = {"mmcv/__init__.py": f"built_for = '{minor} {device}'", "mmcv/_ext.so": library()}
                world.vend(f"{MM}/{device}/torch{minor}.0", name, version, ["numpy"], files=files, tag=mmcv_tag)
    for version in ("2.1.0", "2.2.0"):
        world.publish_sdist("mmcv", version)
    world.publish("mmdet", "2.28.2", files={"mmdet/__init__.py": WINDOW.format("1.3.17", "1.8.0", "<=")})
    world.publish("mmdet", "3.3.0", files={"mmdet/__init__.py": WINDOW.format("2.0.0rc4", "2.2.0", "<")})
    return world


def have_torch(world, version, device):
    world.have("torch", version, runtime(device), files=torch_files(version, device))
    for name in runtime(device):
        world.have(name, "0.40")


def url_of(result, name):
    return next(package["url"] for package in result.json["packages"] if package["name"] == name)
