"""What it costs to find the release that fits, among PyPI's real wheels and with a cold cache."""

import json
import os
from collections import Counter

import httpx
import pytest

from tests.support.market import ANY_LINUX, library, torch_files
from tests.support.wheels import make_wheel
from wheelfit.cli.main import main

pytestmark = pytest.mark.packages
TORCHES = {"2.11.0": "0.26.0", "2.13.0": "0.28.0", "2.14.0": "0.29.0"}


@pytest.fixture
def dry_run(world, monkeypatch, capsys):
    """Plans in this process. Returns the report, and the bytes that came for each file name."""
    responses = []
    send = httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lambda *a, **k: responses.append(send(*a, **k)) or responses[-1])
    monkeypatch.setenv("WHEELFIT_MIRROR", str(world.served))
    monkeypatch.setenv("WHEELFIT_CACHE_DIR", str(world.folder / "cache"))
    monkeypatch.setenv("VIRTUAL_ENV", str(world.prefix))

    def run(words):
        assert main(["install", "--dry-run", "--json", *words.split()]) == 0
        fetched = Counter()
        for response in responses:
            fetched[os.path.basename(response.url.path)] += response.num_bytes_downloaded
        return json.loads(capsys.readouterr().out), fetched

    return run


def chosen(report, name):
    return next(package for package in report["packages"] if package["name"] == name)


def passed_over(report, name):
    return [f["message"] for f in report["findings"] if f["message"].startswith(f"Not taken: {name}")]


def test_vllm_on_a_driver_for_cuda_12(world, dry_run):
    # Stand-ins for PyTorch's own index. With these, each later vllm has a torch that runs, and its binaries decide.
    folder = world.served / "download.pytorch.org/whl/cu126"
    for torch, vision in TORCHES.items():
        make_wheel(folder / "torch", "torch", f"{torch}+cu126", files=torch_files(torch, "cu126"), tag=ANY_LINUX)
        files = {"torchvision/_C.so": library()}
        make_wheel(folder / "torchvision", "torchvision", f"{vision}+cu126", files=files, tag=ANY_LINUX)
    report, fetched = dry_run("vllm --python-version 3.12 --gpu A100 --driver 570.86.10 --glibc 2.35")
    assert chosen(report, "vllm")["version"] == "0.19.1"
    [said] = passed_over(report, "vllm")
    assert "built for CUDA 13" in said
    wheel = max(size for name, size in fetched.items() if name.startswith("vllm-0.19.1"))
    assert fetched.total() < 2 * wheel


def test_onnxruntime_beside_a_torch_for_cuda_12(dry_run):
    report, fetched = dry_run("onnxruntime-gpu --python-version 3.12 --torch 2.7.1+cu126")
    assert chosen(report, "onnxruntime-gpu")["version"] == "1.26.0"
    assert len(passed_over(report, "onnxruntime-gpu")) == 1
    assert len([size for size in fetched.values() if size > 16 << 20]) == 1


def test_unsloth_on_macos_is_held_back_with_a_reason(dry_run):
    report, _ = dry_run("unsloth --platform macos --exclude-newer 2025-08-05")
    [said] = passed_over(report, "unsloth")
    assert chosen(report, "unsloth")["version"] == "2024.8" and "With unsloth 2025.8" in said
