"""Real GPU packages beside real torches for CUDA 12 and 13. They run on request: ``pytest -m packages``."""

import sys

import pytest

pytestmark = pytest.mark.packages

# The provider is loaded as onnxruntime loads it. Only the driver's own library may be absent.
LOAD_THE_PROVIDER = """
import ctypes, importlib.metadata, os, re, subprocess, torch, onnxruntime
names = [dist.name.replace("_", "-") for dist in importlib.metadata.distributions()]
assert [name for name in names if name.startswith("onnxruntime")] == ["onnxruntime-gpu"], names
assert "CUDAExecutionProvider" in onnxruntime.get_available_providers()
provider = os.path.join(os.path.dirname(onnxruntime.__file__), "capi/libonnxruntime_providers_cuda.so")
listing = subprocess.run(["objdump", "-p", provider], capture_output=True, text=True, check=True).stdout
needed = set(re.findall(r"NEEDED +(libcu\\S+)", listing)) - {"libcuda.so.1"}
assert f"libcublas.so.{torch.version.cuda.split('.')[0]}" in needed, needed
for name in needed:
    ctypes.CDLL(name)
"""


@pytest.mark.skipif(not (3, 11) <= sys.version_info < (3, 14), reason="PyPI lacks these wheels for this Python")
@pytest.mark.parametrize("torch", ["2.7.1", "2.11.0"])
def test_one_onnxruntime_is_left_and_its_cuda_providers_libraries_load(lab, torch):
    lab.run(sys.executable, "-m", "venv", "--without-pip", "env")
    python = lab.folder / "env/bin/python"
    lab.wheelfit(python, "install", f"torch=={torch}", "numpy", "onnxruntime")
    plan = lab.wheelfit(python, "install", "onnxruntime-gpu", "faster-whisper").plan
    assert plan["onnxruntime"] is None and "torch" not in plan
    lab.run(python, "-c", LOAD_THE_PROVIDER)
    lab.wheelfit(python, "check", "onnxruntime-gpu")
