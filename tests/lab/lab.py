"""Real torch environments and real compiled wheels, laid out like the vendors' sites.

    python -m tests.lab.lab site            build the site if need be, and print its folder
    python -m tests.lab.lab fetch           build the site and every environment ahead of the tests
    python -m tests.lab.lab env NAME DEST   make a throwaway copy of an environment, and print its python

The site holds https://HOST/PATH at HOST/PATH, so it works as a wheelfit mirror. Its wheels are conda-forge's builds
of the real packages, repacked under the vendors' file names. Needs micromamba. All is kept under $WHEELFIT_LAB.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlretrieve

from tests.support.wheels import write_wheel

HOME = Path(os.environ.get("WHEELFIT_LAB", Path.home() / ".cache" / "wheelfit-lab"))
SITE = HOME / "site"

# name: (conda packages, PyPI packages)
ENVS = {
    "torch1.13-cpu": (["python=3.10", "pytorch=1.13.*=cpu*", "torchvision"], []),
    "torch1.11-cpu-py38": (["python=3.8", "pytorch=1.11.*=cpu*", "torchvision"], []),
    "torch2.1-cpu": (["python=3.10", "pytorch=2.1.*=cpu*", "torchvision"], []),
    "torch1.13-cu117": (["python=3.10"], ["torch==1.13.1", "numpy<2"]),
    "torch1.6-cu102-py37": (["python=3.7"], ["torch==1.6.0"]),
    "toolkit": (["cuda-nvcc-impl=12.8", "cuda-cuobjdump=12.8"], []),
}
# Only for the tests that run on request, so `fetch` leaves them out.
LARGE_ENVS = {
    "torch2.7-cu126": (["python=3.12"], ["torch==2.7.1", "numpy"]),
    "torch2.11-cu130": (["python=3.12"], ["torch==2.11.0", "numpy"]),
    "powershell": (["powershell"], []),
    "ffmpeg": (["ffmpeg=7.*=lgpl*"], []),
}
PLATFORMS = {"linux": ["manylinux_2_28_x86_64", "manylinux2014_x86_64", "manylinux1_x86_64"]}

MM = "download.openmmlab.com/mmcv/dist"
D2 = "dl.fbaipublicfiles.com/detectron2/wheels"
PYG = "data.pyg.org/whl"

# (conda package, folder on the site, wheel file name)
WHEELS = [
    ("mmcv-full=1.7.1=cpu_py310h3fb5643_2", f"{MM}/cpu/torch1.13.0", "mmcv_full-1.7.1-cp310-cp310-manylinux1_x86_64.whl"),
    ("mmcv-full=1.7.1=cpu_py39h1cb5ee5_2", f"{MM}/cpu/torch1.13.0", "mmcv_full-1.7.1-cp39-cp39-manylinux1_x86_64.whl"),
    ("mmcv=2.0.0=cpu_py310hafea14b_0", f"{MM}/cpu/torch1.13.0", "mmcv-2.0.0-cp310-cp310-manylinux1_x86_64.whl"),
    ("mmcv-full=1.7.0=cpu_py310hfd8051b_1", f"{MM}/cpu/torch1.12.0", "mmcv_full-1.7.0-cp310-cp310-manylinux1_x86_64.whl"),
    ("mmcv-full=1.5.3=cpu_py38h25ac70f_1", f"{MM}/cpu/torch1.11.0", "mmcv_full-1.5.3-cp38-cp38-manylinux1_x86_64.whl"),
    ("mmcv=2.1.0=cpu_py310hd71d39c_3", f"{MM}/cpu/torch2.1.0", "mmcv-2.1.0-cp310-cp310-manylinux1_x86_64.whl"),
    ("mmcv=2.2.0=cpu_py310h42f082e_0", f"{MM}/cpu/torch2.1.0", "mmcv-2.2.0-cp310-cp310-manylinux1_x86_64.whl"),
    ("pytorch_scatter=2.1.2=cpu_py310had3854b_5", f"{PYG}/torch-2.1.0+cpu", "torch_scatter-2.1.2+pt21cpu-cp310-cp310-linux_x86_64.whl"),
    ("pytorch_sparse=0.6.18=py310h9717ab3_1", f"{PYG}/torch-2.1.0+cpu", "torch_sparse-0.6.18+pt21cpu-cp310-cp310-linux_x86_64.whl"),
    ("pytorch_cluster=1.6.3=py310hbcd3ea2_3", f"{PYG}/torch-2.1.0+cpu", "torch_cluster-1.6.3+pt21cpu-cp310-cp310-linux_x86_64.whl"),
    ("pytorch_scatter=2.1.2=cuda118py311h4e39ce5_6", f"{PYG}/torch-2.3.0+cu118", "torch_scatter-2.1.2+pt23cu118-cp311-cp311-linux_x86_64.whl"),
    ("detectron2=0.6=torch19_cuda112_py39haaed39e_2", f"{D2}/cu111/torch1.9", "detectron2-0.6+cu111-cp39-cp39-linux_x86_64.whl"),
    ("torchvision=0.14.1=cpu_py310hd3d2ac3_1", "download.pytorch.org/whl/cpu/torchvision", "torchvision-0.14.1+cpu-cp310-cp310-linux_x86_64.whl"),
    # The vendor's own site ends at torch 1.10; this one is here so that detectron2 can be run.
    ("detectron2=0.6=cpu_py310h10b8b27_3", f"{D2}/cpu/torch1.13", "detectron2-0.6+cpu-cp310-cp310-linux_x86_64.whl"),
    # Traps, as users meet them. A CPU-only build of the other C++ ABI under a CUDA folder:
    ("mmcv-full=1.7.1=cpu_py310h3fb5643_2", f"{MM}/cu117/torch1.13.0", "mmcv_full-1.7.1-cp310-cp310-manylinux1_x86_64.whl"),
    # and a build for torch 1.13 under the folder of torch 2.1:
    ("mmcv-full=1.7.1=cpu_py310h3fb5643_2", f"{MM}/cpu/torch2.1.0", "mmcv_full-1.7.1-cp310-cp310-manylinux1_x86_64.whl"),
]  # fmt: skip


def run(*command: object) -> bytes:
    environ = {**os.environ, "MAMBA_ROOT_PREFIX": str(HOME / "mamba")}
    return subprocess.run([str(word) for word in command], check=True, env=environ, stdout=subprocess.PIPE).stdout


def base_env(name: str) -> Path:
    prefix = HOME / "envs" / name
    if not (prefix / ".ready").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        from_conda, from_pypi = (ENVS | LARGE_ENVS)[name]
        run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *from_conda, "pip")
        if from_pypi:
            run(prefix / "bin/python", "-m", "pip", "install", "-q", "--no-compile", *from_pypi)
        (prefix / ".ready").touch()
    return prefix


def copy_env(name: str, destination: Path) -> Path:
    """Hard-link the environment, as conda does: a write in place would damage the original."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    run("cp", "-alT", base_env(name), destination)
    for script in (destination / "bin").glob("pip*"):  # these would run the original's Python
        script.unlink()
        script.write_text(f'#!/bin/sh\nexec "{destination}/bin/python" -m pip "$@"\n')
        script.chmod(0o755)
    return destination / "bin/python"


def wheel_members(site_packages: Path, filename: str) -> dict[str, bytes]:
    name, version, *tag = filename.removesuffix(".whl").split("-")
    info = f"{name}-{version}.dist-info"
    infos = [*site_packages.glob("*.dist-info"), *site_packages.glob("*.egg-info")]
    found = next(path for path in infos if path.name.lower().startswith(name))
    members = {
        path.relative_to(site_packages).as_posix(): path.read_bytes()
        for path in sorted(site_packages.rglob("*"))
        if path.is_file() and path.suffix != ".pyc" and not set(infos) & set(path.parents)
    }
    metadata = next(p for p in (found / "METADATA", found / "PKG-INFO") if p.exists()).read_text()
    metadata = re.sub(r"^Version: .*$", f"Version: {version}", metadata, count=1, flags=re.MULTILINE)
    if name.startswith("mmcv") and "opencv" not in metadata.split("\n\n")[0]:
        # conda-forge's build drops this line; the vendor's wheels have it.
        metadata = metadata.replace("Requires-Dist:", "Requires-Dist: opencv-python (>=3)\nRequires-Dist:", 1)
    members[f"{info}/METADATA"] = metadata.encode()
    members[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: lab\nRoot-Is-Purelib: false\nTag: {'-'.join(tag)}\n".encode()
    )
    return members


def repack(package: str, wheel: Path) -> None:
    HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        prefix = Path(scratch) / "package"
        found = json.loads(run("micromamba", "search", "-c", "conda-forge", "--json", package))
        url = found["result"]["pkgs"][0]["url"]
        download, _ = urlretrieve(url, Path(scratch) / url.rpartition("/")[2])
        run("micromamba", "package", "extract", download, prefix)
        members = wheel_members(next(prefix.glob("lib/python*/site-packages")), wheel.name)
        write_wheel(Path(scratch) / "out.whl", members)
        wheel.parent.mkdir(parents=True, exist_ok=True)
        os.replace(Path(scratch) / "out.whl", wheel)


def write_pages(folder: Path) -> None:
    """Each vendor links its files in its own way, and none gives a hash."""
    where = folder.relative_to(SITE).as_posix()
    names = sorted(path.name for path in folder.glob("*.whl"))
    if where.startswith(PYG):
        links = "".join(f'<a href="{quote(folder.name)}/{quote(n)}">{n}</a><br/>\n' for n in names)
        folder.with_name(f"{folder.name}.html").write_text(
            f"<!DOCTYPE html>\n<html>\n<body>\n{links}</body>\n</html>\n"
        )
    elif where.startswith(MM):
        alias = folder.with_name(folder.name.removesuffix(".0"))
        alias.mkdir(exist_ok=True)
        for page, to in (folder, "."), (alias, f"../{folder.name}"):
            (page / "index.html").write_text("".join(f'<a href="{to}/{n}">{to}/{n}</a><br>\n' for n in names))
    else:
        (folder / "index.html").write_text("".join(f'<a href="{quote(n)}">{n}</a><br>\n' for n in reversed(names)))


def build_site() -> Path:
    for package, folder, filename in WHEELS:
        if not (SITE / folder / filename).exists():
            repack(package, SITE / folder / filename)
    for folder in {folder for _, folder, _ in WHEELS}:
        write_pages(SITE / folder)
    return SITE


def toolkit() -> Path:
    """An nvcc that still knows Maxwell, and cuobjdump."""
    return base_env("toolkit") / "bin"


def conda_wheel(package: str, filename: str) -> Path:
    """Another of conda-forge's builds, outside the site."""
    if not (wheel := HOME / "wheels" / filename).exists():
        repack(package, wheel)
    return wheel


def pypi_wheel(requirement: str, python: str, platform: str) -> Path:
    folder = HOME / "wheels" / f"{requirement}-{python}-{platform}"
    if not list(folder.glob("*.whl")):
        platforms = [f"--platform={name}" for name in PLATFORMS.get(platform, [platform])]
        run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "-q",
            "--no-deps",
            "-d",
            folder,
            "--python-version",
            python,
            *platforms,
            requirement,
        )
    return next(folder.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("site")
    commands.add_parser("fetch")
    copying = commands.add_parser("env")
    copying.add_argument("name", choices=ENVS)
    copying.add_argument("destination", type=Path)
    options = parser.parse_args()
    if options.command == "site":
        print(build_site())
    elif options.command == "fetch":
        build_site()
        for name in ENVS:
            base_env(name)
        from tests.lab import wine  # it imports this module

        if wine.is_installed():
            wine.fetch()
    else:
        print(copy_env(options.name, options.destination.absolute()))


if __name__ == "__main__":
    main()
