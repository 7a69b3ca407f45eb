"""Failures from public reports, rebuilt with real packages. The command that explain gives for each log cures it.

They follow what PyPI holds today and need three CUDA torches, so they run on request: ``pytest -m packages``.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.lab import lab as store
from tests.simgpu import simulated
from tests.support.world import WHEELFIT

pytestmark = pytest.mark.packages


@dataclass(frozen=True)
class Report:
    packages: str
    """What pip adds to the environment."""
    program: str
    error: str
    """A part of the log, which shows that it fails for the reported reason."""
    environment: str = "torch2.7-cu126"
    gpu: dict[str, object] | None = None
    """The settings of a simulated A10, if it has one."""
    needs_ffmpeg: bool = False
    works: str = "python main.py"
    """A line for the shell that passes once it is cured."""


REPORTS = {
    "bitsandbytes imports a module that triton has dropped": Report(
        "bitsandbytes==0.45.0", "import bitsandbytes", "No module named 'triton.ops'", "torch2.11-cu130"
    ),
    "torchaudio is newer than torch": Report(
        "torchaudio==2.11.0",
        "import torch, torchaudio\ntorchaudio.functional.lfilter(torch.ones(4), torch.ones(2), torch.ones(2))",
        "undefined symbol",
    ),
    "torchcodec is newer than torch": Report(
        "torchcodec==0.11.0",
        "from torchcodec.decoders import AudioDecoder",
        "Could not load libtorchcodec",
        needs_ffmpeg=True,
    ),
    # The simulated GPU cannot run its CUDA provider, so the cure is that the loader finds all that it links.
    "onnxruntime-gpu is for CUDA 11": Report(
        "onnxruntime-gpu==1.17.0 numpy<2",
        "import torch, onnxruntime\n"
        "from onnxruntime.datasets import get_example\n"
        "session = onnxruntime.InferenceSession(get_example('mul_1.onnx'), providers=['CUDAExecutionProvider'])\n"
        "assert 'CUDAExecutionProvider' in session.get_providers()",
        "libcublasLt.so.11",
        works="cd $VIRTUAL_ENV/lib/python3.12/site-packages && LD_LIBRARY_PATH=$(printf '%s:' nvidia/*/lib) "
        "ldd onnxruntime/capi/libonnxruntime_providers_cuda.so > $OLDPWD/found && ! grep 'not found' $OLDPWD/found",
    ),
    "torch is too new for the driver": Report(
        "",
        "import torch\nassert torch.ones(2, device='cuda').sum().item() == 2",
        "driver on your system is too old",
        environment="torch2.11-cu130",
        gpu={"driver": "570.86.10", "cuda": 12080},
    ),
}


def variables_for(report, lab, python):
    variables = {"VIRTUAL_ENV": str(python.parents[1])}
    variables["PATH"] = f"{python.parent}:{Path(sys.executable).parent}:{lab.variables['PATH']}"
    if report.needs_ffmpeg:
        variables["LD_LIBRARY_PATH"] = str(lab.fetch(store.base_env, "ffmpeg") / "lib")
    if report.gpu is not None:
        variables |= simulated("NVIDIA A10:86", visible="0", **report.gpu)
    return lab.variables | variables


@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_the_command_of_explain_cures_it(lab, report):
    python = lab.copy(report.environment)
    if report.packages:
        lab.run(sys.executable, "-m", "uv", "pip", "install", "--python", python, *report.packages.split())
    (lab.folder / "main.py").write_text(report.program)
    variables = variables_for(report, lab, python)

    def shell(line):
        return subprocess.run(f"{line} 2>&1", shell=True, env=variables, cwd=lab.folder, capture_output=True, text=True)

    failed = shell("python main.py")
    assert failed.returncode and report.error in failed.stdout, failed.stdout
    (lab.folder / "log.txt").write_text(failed.stdout)
    command = lab.run(*WHEELFIT, "explain", "log.txt", "--json", code=1).json["findings"][0]["command"]
    for line in (command, report.works):
        done = shell(line)
        assert done.returncode == 0, f"{line}\n{done.stdout}"
