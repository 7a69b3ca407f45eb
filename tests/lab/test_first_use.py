"""Real packages that once passed the proof and failed at their first use, or that were refused although they work.

They follow what PyPI holds today, so they run on request: ``pytest -m packages``.
"""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.packages

UNET = """
import torch
from diffusers import UNet2DModel
blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
model = UNet2DModel(sample_size=8, block_out_channels=(32, 32), **blocks)
assert model(torch.rand(1, 3, 8, 8), 1).sample.shape == (1, 3, 8, 8)
"""
FORECAST = """
import pandas
from pytorch_forecasting import NBeats, TimeSeriesDataSet
data = pandas.DataFrame({"time": range(40), "series": "a", "value": [float(day % 7) for day in range(40)]})
series = TimeSeriesDataSet(
    data, "time", "value", ["series"], max_encoder_length=8, max_prediction_length=2,
    time_varying_unknown_reals=["value"],
)
assert NBeats.from_dataset(series).predict(series).shape[1] == 2
"""
SPECTROGRAM = """
import torch
from nnAudio.features import STFT
assert STFT(n_fft=64, verbose=False)(torch.rand(1, 256)).shape[1] == 33
"""


def test_one_broken_lazy_name_is_refused_with_its_root_error(lab):
    python = lab.copy("torch2.1-cpu")
    before = lab.snapshot(python)
    error = lab.wheelfit(python, "install", "diffusers==0.35.1", code=1).json["findings"][0]["message"]
    assert "has no attribute" in error and "look up to see its traceback" not in error
    assert lab.snapshot(python) == before


@pytest.mark.parametrize(
    ("name", "package", "first_use"),
    [
        ("torch2.1-cpu", "diffusers", UNET),
        ("torch1.13-cpu", "pytorch-forecasting", FORECAST),
        ("torch2.1-cpu", "nnAudio", SPECTROGRAM),
    ],
    ids=["diffusers", "pytorch-forecasting", "nnAudio"],
)
def test_the_first_use_works(lab, name, package, first_use):
    python = lab.copy(name)
    assert len(lab.wheelfit(python, "install", package).statuses(package.lower())) > 1
    lab.run(python, "-c", first_use, HF_HUB_OFFLINE=1)


def beside_the_tests_torch(lab):
    """Return the Python of a new environment that borrows the packages of this one."""
    torch = pytest.importorskip("torch")
    lab.run(sys.executable, "-m", "venv", "--without-pip", "env")
    [site] = lab.folder.glob("env/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    return lab.folder / "env/bin/python"


def test_torchaudio_reads_a_file_or_says_that_it_cannot(lab):
    python = beside_the_tests_torch(lab)
    result = lab.wheelfit(python, "install", "torchaudio")
    if result.statuses("torchaudio")["reading a WAV file", "cpu"] == "passed":
        assert "torchcodec" in result.plan
    else:
        assert "FFmpeg" in result.said and "torchcodec" not in result.plan


def test_open3d_needs_no_torch(lab):
    (lab.folder / "paper").mkdir()
    (lab.folder / "paper/requirements.txt").write_text("open3d==0.18.0\nnumpy<2")
    (lab.folder / "paper/view.py").write_text("import open3d")
    lab.run(lab.python("torch2.1-cpu"), "-m", "venv", "--without-pip", "env")
    python = lab.folder / "env/bin/python"
    assert "torch" not in lab.wheelfit(python, "setup", "paper").plan


def test_packages_that_work_are_not_refused(lab):
    packages = "scipy pandas pillow requests setuptools pytest python-dateutil opencv-python-headless tqdm kornia"
    proved = lab.wheelfit(lab.copy("torch2.1-cpu"), "install", *packages.split()).json["proved"]
    assert all("import" in proved[name] for name in packages.split())
