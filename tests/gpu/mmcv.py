"""Real mmcv 2.2.0, from PyPI's sdist, with only the seven ops that its check runs. The others abort.

It takes about ten minutes of one core. Its wheels come with all that they require, but for OpenCV and matplotlib:
those are empty stand-ins, as no op uses them and they would double the size of the kit.
"""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from tests.gpu.compiler import gencode
from tests.support.wheels import make_wheel
from wheelfit.build.fetch import fetch
from wheelfit.build.releases import source_url
from wheelfit.build.resources import GB_FOR_A_JOB, job_count
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import Requirement
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.session.open import open_session
from wheelfit.session.settings import settings_for

VERSION = "2.2.0"
OPS = [
    "nms",
    "roi_align",
    "box_iou_rotated",
    "roi_align_rotated",
    "modulated_deform_conv",
    "focal_loss",
    "ms_deform_attn",
]
REQUIRES = ["addict", "mmengine>=0.3.0", "numpy", "packaging", "Pillow", "pyyaml", "yapf", "opencv-python>=3"]
NO_HALF = ["HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS"]
NO_OPENCV = "def __getattr__(name):\n    if name[0].isupper(): return 0\n    raise AttributeError(name)\n"


def wheel(compiler, build):
    """Return the wheel of the ``cuda`` or the ``cpu`` build."""
    folder = compiler.folder / f"mmcv-{build}-{compiler.arch}"
    if not folder.exists():
        source, abi = _source(compiler), compiler.target.abi_tag
        paths = (path for path in (source / "mmcv").rglob("*") if path.is_file() and "csrc" not in path.parts)
        files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
        files["mmcv/_ext.so"] = _library(compiler, source / "mmcv/ops/csrc", build).read_bytes()
        make_wheel(folder, "mmcv", VERSION, REQUIRES, files=files, tag=f"{abi}-{abi}-linux_{compiler.target.machine}")
    return next(folder.glob("*.whl"))


def requirements(compiler):
    """Return a folder with the wheels that mmcv requires."""
    folder = compiler.folder / "mmcv-requires"
    if not list(folder.glob("mmengine-*")):
        make_wheel(folder, "opencv-python", "99", files={"cv2.py": NO_OPENCV})
        make_wheel(folder, "opencv-python-headless", "99", files={"cv2.py": NO_OPENCV})
        make_wheel(folder, "matplotlib", "99")
        pip = [sys.executable, "-m", "pip", "--python", compiler.target.environment.python]
        wanted = [*REQUIRES, "setuptools<82", "opencv-python==99", "matplotlib==99"]
        subprocess.run([*pip, "download", "-q", "--only-binary=:all:", "-f", folder, "-d", folder, *wanted], check=True)
    return folder


def _source(compiler):
    folder, options = compiler.folder / "objects/mmcv", Options()
    if not folder.exists():
        with open_session(options, settings_for(compiler.target, options), load_catalog(), Observer()) as session:
            url = source_url([Requirement.pin("mmcv", Version(VERSION))], session.finder(compiler.target), session)
            folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(fetch(url, session).folder, folder)
    return folder


def _library(compiler, csrc, build):
    flags = ["-DTORCH_EXTENSION_NAME=_ext", "-DTORCH_API_INCLUDE_EXTENSION_H", "-DMMCV_WITH_CUDA"]
    flags += [f"-I{csrc / folder}" for folder in ("common", "common/cuda", "pytorch")]
    for_nvcc = ["--expt-relaxed-constexpr", *(f"-D__CUDA_NO_{name}__" for name in NO_HALF)]
    sources = [csrc / f"pytorch/{name}.cpp" for name in ("pybind", "info", *OPS)]
    sources += [path for op in OPS for path in csrc.glob(f"pytorch/cpu/{op}.cpp")]
    if build == "cuda":
        sources += [csrc / "pytorch/cuda/cudabind.cpp", *(csrc / f"pytorch/cuda/{op}_cuda.cu" for op in OPS)]

    def compiled(source):
        name, arch = f"{source.parent.name}-{source.name}", compiler.arch
        if source.suffix == ".cu":
            return compiler.compile(source, f"{name}-{arch}", *flags, *for_nvcc, *gencode(arch, arch))
        return compiler.compile(source, name, *flags)

    with ThreadPoolExecutor(job_count(None, GB_FOR_A_JOB, True)) as pool:
        objects = list(pool.map(compiled, sources))
    name = f"objects/mmcv-{build}-{compiler.arch}"
    symbols = subprocess.check_output(["nm", "-D", compiler.link(f"{name}-open.so", lambda: objects)], text=True)
    absent = compiler.folder / f"{name}.cpp"
    left_out = re.findall(r" U (_Z\d+\S+)", symbols)
    absent.write_text("".join(f'extern "C" void {symbol}() {{ __builtin_trap(); }}\n' for symbol in left_out))
    return compiler.link(f"{name}.so", lambda: [*objects, absent])
