"""A simulated GPU, on which a real CUDA torch and real kernels run. docs/testing.md states its limits."""

import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = [HERE / "driver.c", HERE / "runtime.c"]


@cache
def libraries():
    """Compile the library that stands in for the driver, NVML and the runtime, and return its folder."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (*SOURCES, HERE / "cards.h"))).hexdigest()
    folder = Path(tempfile.gettempdir(), f"wheelfit-simgpu-{os.getuid()}-{digest[:12]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        if not (folder / name).exists():
            part = folder / f"{os.getpid()}.part"
            flags = ["-std=gnu11", "-shared", "-fPIC", "-O1", f"-Wl,-soname,{name}"]
            subprocess.run(["gcc", *flags, *SOURCES, "-o", part], check=True)
            os.replace(part, folder / name)
    return folder


def driver_only(cards="", visible=None, **settings):
    """Give the variables under which the driver reports ``cards``, such as ``A10:86;T4:75``, and nothing can run.

    Each of the ``settings`` becomes a variable: ``full="0"`` is SIMGPU_FULL=0. cards.h lists them.
    """
    more = {f"SIMGPU_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_LIBRARY_PATH": str(libraries()), "SIMGPU": cards, "CUDA_VISIBLE_DEVICES": visible, **more}


def simulated(cards, visible=None, **settings):
    """Give the variables under which torch and its extensions run on ``cards``."""
    hooks = {"LD_PRELOAD": str(libraries() / "libcuda.so.1"), "PYTHONPATH": str(HERE / "site")}
    return driver_only(cards, visible, **settings) | hooks
