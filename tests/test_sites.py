"""Every site of indexes.toml: on a local copy of its layout, or with ``--real-sites`` the site itself."""

import json
import os
import re
from urllib.parse import quote, unquote

import pytest

from tests.support.market import MM
from wheelfit.catalog.load import load_catalog, shipped_file
from wheelfit.network.urls import host
from wheelfit.text import parse_toml

# Spellings from public pip logs: (options, page, file)
ADDRESSES = [
    ("1.6.0+cu101 3.6 linux", f"{MM}/cu101/torch1.6.0/index.html", "mmcv_full-1.0.5-cp36-cp36m-manylinux1_x86_64.whl"),
    ("1.7.1+cu92 3.7 linux", f"{MM}/cu92/torch1.7.0/index.html", "mmcv_full-1.6.1-cp37-cp37m-manylinux1_x86_64.whl"),
    ("1.10.2+cu102 3.8 windows", f"{MM}/cu102/torch1.10.0/index.html", "mmcv-2.1.0-cp38-cp38-win_amd64.whl"),
    ("1.8.1+cu102 3.8 linux", f"{MM}/cu102/torch1.8.0/index.html", "mmcv-2.0.0rc3-cp38-cp38-manylinux1_x86_64.whl"),
    ("2.2.2+cpu 3.10 windows", f"{MM}/cpu/torch2.2.0/index.html", "mmcv-2.2.0-cp310-cp310-win_amd64.whl"),
    ("1.10.1+cu113 3.8 linux", "dl.fbaipublicfiles.com/detectron2/wheels/cu113/torch1.10/index.html",
     "detectron2-0.6%2Bcu113-cp38-cp38-linux_x86_64.whl"),
    ("2.1.2+cu118 3.10 windows", "data.pyg.org/whl/torch-2.1.0+cu118.html",
     "torch-2.1.0%2Bcu118/torch_scatter-2.1.2%2Bpt21cu118-cp310-cp310-win_amd64.whl"),
    ("1.10.0+cu111 3.9 linux", "data.pyg.org/whl/torch-1.10.0+cu111.html",
     "torch-1.10.0%2Bcu113/torch_sparse-0.6.12-cp39-cp39-linux_x86_64.whl"),
    ("2.9.1+cu128 3.10 linux", "data.pyg.org/whl/torch-2.9.0+cu128.html",
     "torch-2.9.0%2Bcu128/pyg_lib-0.7.0%2Bpt29cu128-cp310-cp310-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl"),
    ("1.9.1+cu111 3.8 windows", "download.pytorch.org/whl/cu111/torch/index.html",
     "torch-1.9.1%2Bcu111-cp38-cp38-win_amd64.whl"),
    ("2.0.1+cu118 3.10 linux", "dl.fbaipublicfiles.com/pytorch3d/packaging/wheels/py310_cu118_pyt201/download.html",
     "pytorch3d-0.7.4-cp310-cp310-linux_x86_64.whl"),
    ("2.5.1+cu124 3.11 windows", "nvidia-kaolin.s3.us-east-2.amazonaws.com/torch-2.5.1_cu124.html",
     "torch-2.5.1_cu124/kaolin-0.17.0-cp311-cp311-win_amd64.whl"),
    ("2.4.1+cu121 3.8 linux", "data.dgl.ai/wheels/torch-2.4/cu121/repo.html",
     "dgl-2.4.0%2Bcu121-cp38-cp38-manylinux1_x86_64.whl"),
    ("2.3.0+cpu 3.11 windows", "data.dgl.ai/wheels/repo.html", "dgl-2.2.1-cp311-cp311-win_amd64.whl"),
    ("2.7.1+cu128 3.12 linux", "whl.natten.org/index.html",
     "natten-0.21.0%2Btorch270cu128-cp312-cp312-linux_x86_64.whl"),
    ("2.4.1+cu124 3.10 linux", "docs.gsplat.studio/whl/pt24cu124/gsplat/index.html",
     "gsplat-1.5.3%2Bpt24cu124-cp310-cp310-linux_x86_64.whl"),
    ("2.2.2+cu121 3.11 linux", "flashinfer.ai/whl/cu121/torch2.2/flashinfer/index.html",
     "flashinfer-0.0.3+cu121torch2.2-cp311-cp311-linux_x86_64.whl"),
    ("2.10.0+cu128 3.12 linux", "wheels.astral.sh/simple/cu128/mmcv/index.html",
     "mmcv-2.2.0+cu.12.8.torch.2.10-cp312-cp312-manylinux_2_27_x86_64.whl"),
    ("2.7.1+cu128 3.12 linux", "wheels.astral.sh/simple/v1+html/cu128/detectron2/index.html",
     "detectron2-0.6+cu12.8torch2.7.1cxx11abiTRUE-cp312-cp312-manylinux_2_24_x86_64.whl"),
    ("2.6.0+cu124 3.11 linux", "miropsota.github.io/torch_packages_builder/nvdiffrast/index.html",
     "nvdiffrast-0.4.0%2B253ac4fpt2.6.0cu124-cp311-cp311-linux_x86_64.whl"),
    ("2.8.0+cu128 3.10 linux", "mmwheels.onedl.ai/cu128-torch280/simple/onedl-mmcv/index.html",
     "onedl_mmcv-2.3.2-cp310-cp310-manylinux_2_28_x86_64.whl"),
    ("2.10.0+cu128 3.12 linux", "k2-fsa.github.io/k2/cuda.html",
     "k2-1.24.4.dev20260306+cuda12.8.torch2.10.0-cp312-cp312-manylinux_2_28_x86_64.whl"),
    ("2.13.0+cu130 3.12 linux", "download.pytorch.org/whl/cu130/mslk/index.html",
     "mslk-1.3.0%2Bcu130-cp312-cp312-manylinux_2_28_x86_64.whl"),
    ("2.9.1+cu128 3.12 linux", "download.pytorch.org/whl/cu128/flash-attn-3/index.html",
     "flash_attn_3-3.0.0-cp39-abi3-manylinux_2_28_x86_64.whl"),
    ("2.9.1+cu130 3.12 linux", "docs.sglang.io/whl/cu130/sgl-kernel/index.html",
     "sgl_kernel-0.3.21+cu130-cp310-abi3-manylinux2014_x86_64.whl"),
    ("2.10.0+xpu 3.12 linux", "download.pytorch.org/whl/xpu/torch/index.html",
     "torch-2.10.0%2Bxpu-cp312-cp312-linux_x86_64.whl"),
    ("2.5.0 3.10 jetpack6.1", "developer.download.nvidia.com/compute/redist/jp/v61/pytorch/index.html",
     "torch-2.5.0a0+872d972e41.nv24.08.17622132-cp310-cp310-linux_aarch64.whl"),
    ("2.8.0 3.10 jetpack6.2", "pypi.jetson-ai-lab.io/jp6/cu126/+simple/torch/index.html",
     "torch-2.8.0-cp310-cp310-linux_aarch64.whl"),
    ("2.14.0+rocm10.1.0 3.12 windows", "stable.repo.amd.com/rocm/whl-next/torch/index.html",
     "torch-2.14.0%2Brocm10.1.0-cp312-cp312-win_amd64.whl"),
    ("2.12.0+rocm7.14.1 3.12 linux", "repo.amd.com/rocm/whl-multi-arch/torchvision/index.html",
     "torchvision-0.27.0%2Brocm7.14.1-cp312-cp312-linux_x86_64.whl"),
    ("2.9.1+rocm7.2.1 3.12 linux", "repo.radeon.com/rocm/manylinux/rocm-rel-7.2.1/index.html",
     "torch-2.9.1%2Brocm7.2.1.lw.gitff65f5bc-cp312-cp312-linux_x86_64.whl"),
]  # fmt: skip

# Releases on GitHub: (options, repository and tag, file)
RELEASES = [
    ("2.3.1+cu121 3.10 linux", "Dao-AILab/flash-attention v2.5.8", "flash_attn-2.5.8+cu122torch2.3cxx11abiFALSE"),
    ("2.2.0+cu121 3.10 linux", "Dao-AILab/flash-attention v2.6.3", "flash_attn-2.6.3+cu123torch2.2cxx11abiFALSE"),
    ("2.6.0+cu124 3.10 linux", "Dao-AILab/flash-attention v2.8.3", "flash_attn-2.8.3+cu12torch2.6cxx11abiFALSE"),
    ("2.6.0+cu126 3.10 linux", "Dao-AILab/flash-attention v2.8.3", "flash_attn-2.8.3+cu12torch2.6cxx11abiTRUE"),
    ("2.10.0+cu128 3.12 linux", "Dao-AILab/flash-attention v2.8.1", "flash_attn-2.8.1+cu12torch2.10cxx11abiTRUE"),
    ("2.1.1+cu118 3.10 linux", "state-spaces/mamba v2.2.4", "mamba_ssm-2.2.4+cu11torch2.1cxx11abiFALSE"),
    ("2.1.1+cu118 3.10 linux", "Dao-AILab/causal-conv1d v1.4.0", "causal_conv1d-1.4.0+cu118torch2.1cxx11abiFALSE"),
    ("2.9.1+cu128 3.12 linux", "Dao-AILab/causal-conv1d v1.6.1.post4", "causal_conv1d-1.6.1+cu12torch2.9cxx11abiTRUE"),
    ("2.10.0+cu130 3.13 windows", "nunchaku-ai/nunchaku v1.2.1", "nunchaku-1.2.1+cu13.0torch2.10"),
    ("2.7.1+cu126 3.11 linux", "nunchaku-ai/nunchaku v1.2.0", "nunchaku-1.2.0+torch2.7"),
]

# Lists of releases: (options, the list, repository and tag, file, a file for another torch)
LISTS = [
    ("2.13.0+cu132 3.14 windows",
     "raw.githubusercontent.com/mjun0812/flash-attention-prebuild-wheels/main/doc/packages.md",
     "mjun0812/flash-attention-prebuild-wheels v0.9.52", "flash_attn-2.8.3+cu132torch2.13-cp314-cp314-win_amd64.whl",
     "flash_attn-2.8.3+cu132torch2.1-cp314-cp314-win_amd64.whl"),
    ("2.11.0+cu130 3.12 windows", "api.github.com/repos/woct0rdho/SageAttention/releases",
     "woct0rdho/SageAttention v2.2.0-windows.post6",
     "sageattention-2.2.0+cu130torch2.10.0andhigher.post6-cp310-abi3-win_amd64.whl",
     "sageattention-2.2.0+cu130torch2.12.0andhigher.post6-cp310-abi3-win_amd64.whl"),
]  # fmt: skip


def described(text):
    torch, python, platform = text.split()
    return "--torch", torch, "--python-version", python, "--platform", platform


def release_url(release, file):
    return "https://github.com/{}/releases/download/{}/".format(*release.split()) + file


@pytest.fixture
def finds(world, request):
    """Require that ``find`` lists a file: alone on the local copy, and among others on the real site."""

    def check(target, url, *more):
        name, version = unquote(url).rpartition("/")[2].split("-")[:2]
        words = ["find", name, "--community", *described(target)]
        if request.config.getoption("--real-sites"):
            words[1] += f"=={version.partition('+')[0]}"
            found = world.wheelfit(*words, **{**os.environ, "WHEELFIT_MIRROR": None}).json["packages"]
            assert unquote(version).lower() in [package["version"] for package in found]
        else:
            found = world.wheelfit(*words, *more).json["packages"]
            assert [unquote(package["url"]) for package in found] == [unquote(url)]
        return found[0]

    return check


@pytest.mark.parametrize(("target", "page", "file"), ADDRESSES)
def test_a_page(world, finds, target, page, file):
    others = [
        file.replace("cp3", "cp2"),
        re.sub("x86_64|aarch64", "s390x", file).replace("amd64", "arm64"),
        "other-1-py3-none-any.whl",
        *([file.replace("torch270", "torch2100"), file.replace("cu128", "cu126")] if "natten" in file else []),
        *([file.replace("2.10", "2.1")] if "torch.2.10" in file or "torch2.10" in file else []),
    ]
    world.write(f"served/{page}", "".join(f'<a href="{href}">./{unquote(href)}</a><br>' for href in (*others, file)))
    for mirror in ([], ["--mirror", "served"]):
        finds(target, f"https://{page.rpartition('/')[0]}/{file}", *mirror)


@pytest.mark.parametrize(("target", "release", "stem"), RELEASES)
def test_releases_with_no_list(world, finds, target, release, stem):
    _, python, platform = target.replace(".", "").split()
    url = release_url(
        release, f"{stem}-cp{python}-cp{python}-{'linux_x86_64' if platform == 'linux' else 'win_amd64'}.whl"
    )
    world.write(url.replace("https:/", "served"), "x" * 1000)
    finds(target, url)
    assert sum(seen.sent for seen in world.server.asked_for("releases/download")) <= 1


@pytest.mark.parametrize(("target", "place", "release", "file", "other"), LISTS)
def test_a_list_of_releases(world, finds, target, place, release, file, other):
    urls = [release_url(release, quote(name)) for name in (other, file)]
    assets = [{"browser_download_url": url, "digest": "sha256:" + "a" * 64, "size": 9} for url in urls]
    table = "".join(f"| 3.14 | [Download1(v1)]({url}) |\n" for url in urls)
    world.write(f"served/{place}", table if place.endswith(".md") else json.dumps([{"assets": assets}]))
    assert finds(target, urls[1])["sha256"] or place.endswith(".md")


def test_every_source_is_among_these_and_says_where_it_was_read():
    tried = {page.partition("/")[0] for _, page, *_ in (*ADDRESSES, *LISTS)} | {"github.com"}
    assert {host(index.template) for index in load_catalog().indexes} <= tried
    values = parse_toml(shipped_file().read_text())
    tables = [entry for section in ("indexes", "packages", "patches", "builds") for entry in values[section].items()]
    assert [name for name, table in tables if not table.get("source")] == []
