"""Twenty of PyPI's most downloaded packages with GPU code, planned for three described targets.

Each row's right answers come from its evidence: the wheels' own libraries, read with readelf, objdump and cuobjdump,
and their makers' docs. They are model-labelled, and no GPU has confirmed them. Change one only for better evidence.

The mirror is empty, so only PyPI serves. Where PyTorch's index has the wheel that fits, a refusal is right here.
The plans fetch several gigabytes, so they run on request: ``pytest -m packages tests/lab/test_gpu_packages_table.py``.
"""

import os
from dataclasses import dataclass

import pytest

from tests.lab import lab as store
from tests.support.world import WHEELFIT, run

pytestmark = pytest.mark.packages

DATE = "2026-12-01"
TARGETS = {
    "colab": "--torch 2.11.0+cu128 --python-version 3.13 --platform linux --glibc 2.35 --gpu T4 --driver 550.54.15",
    "linux": "--torch 2.14.0+cu130 --python-version 3.12 --platform linux --glibc 2.39 --gpu H100 --driver 580.82.07",
    "windows": "--torch 2.11.0+cu128 --python-version 3.12 --platform windows --gpu 8.9 --driver 576.80",
}


@dataclass(frozen=True)
class Plan:
    """Exit 0 with these packages, each as ``name`` or ``name==version``, and with ``says`` in a finding."""

    packages: str
    says: str = ""

    def matches(self, result):
        if result.code != 0:
            return False
        planned = {*result.plan, *(f"{name}=={version}" for name, version in result.plan.items())}
        return planned >= set(self.packages.split()) and self.says in result.said


@dataclass(frozen=True)
class Refusal:
    """Exit 1, with ``names`` in a finding or an alternative, and without ``never``, the advice that cannot work."""

    names: str
    never: str | None = None

    def matches(self, result):
        offers = [f"{offer['summary']} {offer['command']}" for offer in result.json["alternatives"]]
        text = "\n".join([result.said, *offers])
        if self.never and self.never in text:
            return False
        return result.code == 1 and self.names in text


@dataclass(frozen=True)
class Row:
    """A request, and for each target the answers of which any is right."""

    request: str
    evidence: str
    colab: list
    linux: list
    windows: list


ROWS = [
    Row(
        "triton",
        "torch 2.11.0's Linux wheel requires triton==3.6.0, and 2.14.0's ~=3.8.0. Only triton-windows has wheels for "
        "Windows.",
        colab=[Plan("triton==3.6.0")],
        linux=[Plan("triton==3.8.0")],
        windows=[Plan("triton-windows==3.6.0.post26")],
    ),
    Row(
        "xgboost",
        "3.4.1 links CUDA 13.3 statically on both systems, which needs driver 580. 3.3.0, and xgboost-cu12 3.4.1 for "
        "Linux, link 12.9. All have sm_75, 80 and 90.",
        colab=[Plan("xgboost==3.3.0"), Plan("xgboost-cu12==3.4.1")],
        linux=[Plan("xgboost==3.4.1")],
        windows=[Plan("xgboost==3.3.0")],
    ),
    Row(
        "torchvision",
        "0.26.0, the one for torch 2.11, needs libcudart.so.13, and its Windows wheel has no GPU code. 0.29.0 to "
        "0.29.2 are for torch 2.14, need libcudart.so.13 and have sm_90.",
        colab=[Refusal("torchvision")],
        linux=[Plan("torchvision==0.29.2"), Plan("torchvision==0.29.1"), Plan("torchvision==0.29.0")],
        windows=[Refusal("torchvision")],
    ),
    Row(
        "tensorflow[and-cuda]",
        "2.22.0 has sm_70 and 90, and its extra brings CUDA 12. Its nvidia-cudnn-cu12 and nvidia-nccl-cu12 hold the "
        "same files as the -cu13 ones that torch 2.14.0 pins. The Windows wheel says is_cuda_build False, and NCCL has "
        "no wheel there. 2.21.0 is the last to accept torch 2.11's NCCL 2.28.9, a pin that a described torch lacks.",
        colab=[Plan("tensorflow==2.21.0 nvidia-cudnn-cu12"), Plan("tensorflow==2.22.0 nvidia-cudnn-cu12")],
        linux=[Refusal("nvidia-", never="--python 3.8"), Plan("tensorflow==2.22.0", says="nvidia-")],
        windows=[Refusal("tensorflow", never="--python")],
    ),
    Row(
        "lightgbm",
        "4.7.0 holds OpenCL source on Linux and no GPU code on Windows. Nothing in it depends on CUDA.",
        colab=[Plan("lightgbm==4.7.0")],
        linux=[Plan("lightgbm==4.7.0")],
        windows=[Plan("lightgbm==4.7.0")],
    ),
    Row(
        "torchaudio",
        "2.11.0 and 2.11.1 need libcudart.so.13, have sm_90, and raise on import beside another CUDA major. 2.11.1 "
        "takes torch>=2.11. The Windows wheels have no GPU code, which most of torchaudio does not need.",
        colab=[Refusal("torchaudio")],
        linux=[Plan("torchaudio==2.11.1")],
        windows=[
            Refusal("torchaudio"),
            Plan("torchaudio==2.11.1", says="CPU"),
            Plan("torchaudio==2.11.0", says="CPU"),
        ],
    ),
    Row(
        "ctranslate2",
        "4.9.1 opens libcublas.so.12 or cublas64_12.dll on first use, and has sm_75, sm_86 and PTX for 8.6. It also "
        "serves on the CPU. No release is for CUDA 13.",
        colab=[Plan("ctranslate2==4.9.1")],
        linux=[Plan("ctranslate2==4.9.1 nvidia-cublas-cu12"), Plan("ctranslate2==4.9.1", says="CPU")],
        windows=[Plan("ctranslate2==4.9.1")],
    ),
    Row(
        "bitsandbytes",
        "0.50.2 has one library for each CUDA, and loads torch's. Those for 12.8 and 13.0 have sm_75, 89 and 90.",
        colab=[Plan("bitsandbytes==0.50.2")],
        linux=[Plan("bitsandbytes==0.50.2")],
        windows=[Plan("bitsandbytes==0.50.2")],
    ),
    Row(
        "vllm",
        "0.20.0 to 0.26.0 pin torch 2.11.0 and are for CUDA 13. 0.19.1 is for CUDA 12 and pins torch 2.10.0. 0.34.0 "
        "pins torch 2.14.0, needs libcudart.so.13 and has sm_90. There is no wheel for Windows, where its setup.py "
        "builds no GPU code.",
        colab=[Refusal("vllm")],
        linux=[Plan("vllm==0.34.0 torchvision==0.29.0 torchaudio==2.11.0")],
        windows=[Refusal("vllm", never="--build")],
    ),
    Row(
        "catboost",
        "1.2.10 links CUDA 11 statically, needs only the driver, and has sm_75, 89 and 90.",
        colab=[Plan("catboost==1.2.10")],
        linux=[Plan("catboost==1.2.10")],
        windows=[Plan("catboost==1.2.10")],
    ),
    Row(
        "torchcodec",
        "By its README, 0.12 and later take torch>=2.11. On Linux, 0.14.0 to 0.17.0 need libcudart.so.13, and 0.11.1 "
        "to 0.13.0 are CPU builds, as is 0.17.0 for Windows. It also serves on the CPU.",
        colab=[Refusal("torchcodec"), Plan("torchcodec==0.13.0", says="CPU")],
        linux=[Plan("torchcodec==0.17.0")],
        windows=[Refusal("torchcodec"), Plan("torchcodec==0.17.0", says="CPU")],
    ),
    Row(
        "torchao",
        "0.17.0 and 0.18.0 take torch>=2.11, and also have pure wheels. The Linux wheels' two libraries need "
        "libcudart.so.13, are only for sm_90 and later, and are skipped with a log line if they do not load.",
        colab=[Plan("torchao==0.18.0"), Plan("torchao==0.17.0")],
        linux=[Plan("torchao==0.18.0")],
        windows=[Plan("torchao==0.18.0"), Plan("torchao==0.17.0")],
    ),
    Row(
        "onnxruntime-gpu",
        "The CUDA provider of 1.26.0 needs cuBLAS 12 and cuDNN 9, and has sm_75, and sm_89 on Windows. From 1.27.0 it "
        "needs cuBLAS 13. 1.32.0 has sm_90.",
        colab=[Plan("onnxruntime-gpu==1.26.0")],
        linux=[Plan("onnxruntime-gpu==1.32.0")],
        windows=[Plan("onnxruntime-gpu==1.26.0")],
    ),
    Row(
        "xformers",
        "0.0.36 is pure and takes its attention from mslk, of which PyPI has only an empty 0.0.0. 0.0.35 takes "
        "torch>=2.10, needs CUDA 12's runtime, and has sm_75, 80 and 90.",
        colab=[Plan("xformers==0.0.35")],
        linux=[Refusal("xformers", never="with xformers 0.0.36"), Plan("xformers==0.0.35", says="CUDA 12")],
        windows=[Plan("xformers==0.0.35")],
    ),
    Row(
        "cupy-cuda12x",
        "14.2.0 has sm_75 to 120, and needs CUDA 12's cuBLAS and NVRTC, which only its extra ctk requires. It has no "
        "use without a GPU. cupy-cuda13x is the same for CUDA 13.",
        colab=[Plan("cupy-cuda12x==14.2.0")],
        linux=[
            Refusal("cupy-cuda13x"),
            Plan("cupy-cuda13x==14.2.0"),
            Plan("cupy-cuda12x==14.2.0 nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12"),
        ],
        windows=[Plan("cupy-cuda12x==14.2.0")],
    ),
    Row(
        "jax[cuda12]",
        "jax-cuda12-plugin and -pjrt 0.12.1 are built with CUDA 12.9, have sm_70 and 90, and are only for Linux. Their "
        "nvidia-cudnn-cu12 and nvidia-nccl-cu12 hold the same files as torch 2.14.0's -cu13 ones; jax[cuda13] is for "
        "that torch.",
        colab=[Plan("jax==0.12.1 jax-cuda12-plugin==0.12.1")],
        linux=[Refusal("cuda13"), Plan("jax-cuda13-plugin==0.12.1"), Plan("jax==0.12.1", says="nvidia-")],
        windows=[Refusal("jax")],
    ),
    Row(
        "comfy-kitchen",
        "0.2.41's CUDA backend links 13.0 statically, and by its README needs driver 580. Without it the Triton and "
        "eager backends serve, also on the GPU, and there is a pure wheel of those.",
        colab=[Plan("comfy-kitchen==0.2.41")],
        linux=[Plan("comfy-kitchen==0.2.41")],
        windows=[Plan("comfy-kitchen==0.2.41")],
    ),
    Row(
        "warp-lang",
        "From 1.18.0 it links CUDA 13.4 statically, and by its README needs driver 580. 1.17.0 links 12.9. Both have "
        "sm_75, 89 and 90.",
        colab=[Plan("warp-lang==1.17.0")],
        linux=[Plan("warp-lang==1.20.0")],
        windows=[Plan("warp-lang==1.17.0")],
    ),
    Row(
        "open3d",
        "0.20.0 links CUDA 12.6 statically and has sm_75 and 90; its Windows wheel is for the CPU. Its ops for torch "
        "2.13 are loaded only by open3d.ml.torch.",
        colab=[Plan("open3d==0.20.0")],
        linux=[Plan("open3d==0.20.0")],
        windows=[Plan("open3d==0.20.0")],
    ),
    Row(
        "faiss-gpu",
        "1.15.1 has sm_75 and 90. It requires CUDA 12's runtime, cuBLAS and cuRAND, and loads them itself from folders "
        "that CUDA 13 does not use. There is no file for Windows.",
        colab=[Plan("faiss-gpu==1.15.1")],
        linux=[Plan("faiss-gpu==1.15.1 nvidia-cublas-cu12")],
        windows=[Refusal("faiss-gpu")],
    ),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.request)
def test_the_plan_is_a_right_answer(row, target, tmp_path):
    variables = os.environ | {"WHEELFIT_CACHE_DIR": str(store.HOME / "cache"), "WHEELFIT_MIRROR": str(tmp_path)}
    words = ["install", row.request, "--dry-run", "--exclude-newer", DATE, *TARGETS[target].split(), "--json"]
    result = run([*WHEELFIT, *words], variables, cwd=tmp_path)
    answers = getattr(row, target)
    outcome = f"exit {result.code}: {result.plan}\n{result.said}"
    assert any(answer.matches(result) for answer in answers), f"{outcome}\nRight: {answers}\nEvidence: {row.evidence}"
