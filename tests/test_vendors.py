"""The shipped indexes.toml, against pages laid out as the vendors lay them out."""

from urllib.parse import quote, unquote

import pytest

from tests.support.market import MM, WINDOW
from tests.support.native import compile_c
from tests.support.wheels import make_buildable

LINUX = "cp310-cp310-manylinux1_x86_64"
OPS = {"mmcv/__init__.py": "", "mmcv/_ext.so": compile_c("int nms;")}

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
]  # fmt: skip


def described(text):
    torch, python, platform = text.split()
    return "--torch", torch, "--python-version", python, "--platform", platform


@pytest.mark.parametrize("mirror", ["server", "folder"])
@pytest.mark.parametrize(("target", "page", "file"), ADDRESSES)
def test_find_gives_the_vendors_address(world, target, page, file, mirror):
    others = [
        file.replace("cp3", "cp2"),
        file.replace("x86_64", "s390x").replace("amd64", "arm64"),
        "other-1-py3-none-any.whl",
        *([file.replace("torch270", "torch2100"), file.replace("cu128", "cu126")] if "natten" in file else []),
    ]
    world.write(f"served/{page}", "".join(f'<a href="{href}">./{unquote(href)}</a><br>' for href in (*others, file)))
    name = file.rpartition("/")[2].partition("-")[0]
    result = world.wheelfit("find", name, *described(target), *(["--mirror", "served"] if mirror == "folder" else []))
    assert [package["url"] for package in result.json["packages"]] == [f"https://{page.rpartition('/')[0]}/{file}"]


@pytest.mark.parametrize(
    ("torch", "file"),
    [
        ("2.3.1+cu121", "Dao-AILab/flash-attention/v2.5.8/flash_attn-2.5.8+cu122torch2.3cxx11abiFALSE"),
        ("2.2.0+cu121", "Dao-AILab/flash-attention/v2.6.3/flash_attn-2.6.3+cu123torch2.2cxx11abiFALSE"),
        ("2.6.0+cu124", "Dao-AILab/flash-attention/v2.8.3/flash_attn-2.8.3+cu12torch2.6cxx11abiFALSE"),
        ("2.6.0+cu126", "Dao-AILab/flash-attention/v2.8.3/flash_attn-2.8.3+cu12torch2.6cxx11abiTRUE"),
        ("2.12.0+cu130", "Dao-AILab/flash-attention/v2.9.9/flash_attn-2.9.9+cu13torch2.12cxx11abiTRUE"),
        ("2.1.1+cu118", "state-spaces/mamba/v2.2.4/mamba_ssm-2.2.4+cu11torch2.1cxx11abiFALSE"),
        ("2.1.1+cu118", "Dao-AILab/causal-conv1d/v1.4.0/causal_conv1d-1.4.0+cu118torch2.1cxx11abiFALSE"),
    ],
)
def test_a_vendor_with_no_pages_is_asked_for_each_file(world, torch, file):
    path = f"github.com/{file.replace('/v', '/releases/download/v')}-cp310-cp310-linux_x86_64.whl"
    world.write(f"served/{path}", "x" * 1000)
    world.list_file("flash-attn", make_buildable(world.served / "files", "flash-attn", "2.9.9"))
    result = world.wheelfit("find", file.rpartition("/")[2].partition("-")[0], *described(f"{torch} 3.10 linux"))
    assert [unquote(package["url"]) for package in result.json["packages"]] == [f"https://{path}"]
    assert sum(seen.sent for seen in world.server.asked_for("github.com")) == 1


def test_spconv_has_its_cuda_in_its_name(world):
    for name in ("spconv", "spconv-cu118", "spconv-cu126"):
        world.publish(name, "2.3.8")
    for build, name in {"cpu": "spconv", "cu118": "spconv-cu118", "cu128": "spconv-cu126"}.items():
        assert world.wheelfit("find", "spconv", "--torch", f"2.7.0+{build}").json["packages"][0]["name"] == name


@pytest.fixture
def openmmlab(world):
    for name, versions in {
        "numpy": ["1.23.5", "1.26.4", "2.2.0"],
        "yapf": ["0.40.1", "0.43.0"],
        "setuptools": ["81.0.0", "84.0.0"],
        "mmengine": ["0.10.7"],
    }.items():
        for version in versions:
            world.publish(name, version)
    for version in ("0.3.0", "0.14.1", "0.16.2", "0.17.0"):
        world.publish("torchvision", version, ["torch"], files={"torchvision/_C.so": OPS["mmcv/_ext.so"]})
    for flavour in ("opencv-python", "opencv-python-headless", "opencv-contrib-python"):
        world.publish(flavour, "4.11", ["numpy"], files={"cv2/__init__.py": f"flavour = '{flavour} 4.11'"})
        world.publish(flavour, "4.12", ["numpy>=2"], files={"cv2/__init__.py": f"flavour = '{flavour} 4.12'"})
    world.publish("mmdet", "0.6.0")
    world.publish("mmdet", "2.28.2", files={"mmdet/__init__.py": WINDOW.format("1.3.17", "1.8.0", "<=")})
    world.publish("mmdet", "3.3.0", files={"mmdet/__init__.py": WINDOW.format("2.0.0rc4", "2.2.0", "<")})
    world.list_file("mmcv", make_buildable(world.served / "files", "mmcv", "1.7.1"))
    world.list_file("mmcv-full", make_buildable(world.served / "files", "mmcv-full", "1.7.2"))
    for torch, name, version in [
        *[("1.13", "mmcv-full", "1.7.1"), ("1.13", "mmcv", "2.0.0")],
        *[("2.1", "mmcv", "2.1.0"), ("2.1", "mmcv", "2.2.0"), ("2.4", "mmcv", "2.2.0")],
    ]:
        requires = ["numpy", "yapf", "opencv-python>=3", *(["mmengine"] if name == "mmcv" else [])]
        world.vend(f"{MM}/cpu/torch{torch}.0", name, version, requires, files=OPS)
    return world


def for_torch(world, torch, *words, code=0):
    return world.wheelfit("install", "--dry-run", *words, *described(f"{torch}+cpu 3.10 linux"), code=code)


def with_torch(world, torch):
    """Enough of a torch to resolve against. Nothing here imports it."""
    world.have("torch", torch, files={"torch/__init__.py": "", "torch/version.py": f"__version__ = '{torch}'"})


def test_undeclared_needs_join_the_resolution(openmmlab):
    assert for_torch(openmmlab, "1.13.1", "mmcv-full").plan == {
        "mmcv-full": "1.7.1",
        "numpy": "1.26.4",
        "yapf": "0.40.1",
        "setuptools": "81.0.0",
        "torchvision": "0.14.1",
        "opencv-python": "4.11",
    }
    assert for_torch(openmmlab, "2.4.0", "mmcv").plan["numpy"] == "2.2.0"
    assert openmmlab.server.asked_for("/simple/mmcv") == []


def test_mmdet_brings_the_mmcv_of_its_window(openmmlab):
    assert for_torch(openmmlab, "2.1.2", "mmcv").plan["mmcv"] == "2.2.0"
    assert for_torch(openmmlab, "2.1.2", "mmcv", "mmdet").plan["mmcv"] == "2.1.0"
    assert for_torch(openmmlab, "1.13.1", "mmdet<3").plan["mmcv-full"] == "1.7.1"
    assert for_torch(openmmlab, "1.13.1", "mmdet", "mmcv-full").plan["mmdet"] == "2.28.2"


def test_mmdet_does_not_slide_to_a_release_with_no_window(openmmlab):
    result = for_torch(openmmlab, "2.4.0", "mmdet", code=1)
    assert result.causes() == ["no-prebuilt-wheel", "version-window"]
    assert "mmdet 3.3.0 requires mmcv>=2.0.0rc4,<2.2.0" in result.said and "only 2.2.0" in result.said


def test_an_installed_mmdet_has_a_say(openmmlab):
    with_torch(openmmlab, "2.1.2")
    openmmlab.have("mmdet", "3.3.0", files={"mmdet/__init__.py": WINDOW.format("2.0.0rc4", "2.2.0", "<")})
    assert openmmlab.wheelfit("install", "mmcv", "--dry-run").plan["mmcv"] == "2.1.0"


def test_one_flavour_of_mmcv_at_a_time(openmmlab):
    assert for_torch(openmmlab, "1.13.1", "mmcv", "mmcv-full", code=1).causes() == ["conflict"]
    with_torch(openmmlab, "1.13.1")
    openmmlab.have("mmcv-full", "1.7.1", files={**OPS, "mmcv/runner.py": ""})
    assert openmmlab.wheelfit("install", "mmdet", "--dry-run").plan["mmdet"] == "2.28.2"
    assert openmmlab.wheelfit("install", "mmcv", "--no-check").plan["mmcv-full"] is None
    assert sorted(path.name for path in (openmmlab.site / "mmcv").iterdir()) == ["__init__.py", "_ext.so"]


def test_a_flavour_that_is_in_use_is_not_removed(openmmlab):
    with_torch(openmmlab, "1.13.1")
    openmmlab.have("mmcv-full", "1.7.1", files=OPS)
    openmmlab.have("app", "1.0", ["mmcv-full"])
    result = openmmlab.wheelfit("install", "mmcv", code=1)
    assert result.causes() == ["conflict"] and "app 1.0 (installed) requires mmcv-full" in result.said


def test_mmcv_without_ops_needs_a_pin(openmmlab):
    assert for_torch(openmmlab, "2.5.0", "mmcv", code=1).causes() == ["no-prebuilt-wheel"]
    for pin in ("mmcv==1.7.1", "mmcv<2", "mmcv==1.*"):
        assert for_torch(openmmlab, "2.5.0", pin).plan["mmcv"] == "1.7.1"
    assert for_torch(openmmlab, "2.1.2", "mmcv==2.*").plan["mmcv"] == "2.2.0"


def test_a_wheel_without_its_compiled_module_is_passed_over(openmmlab):
    openmmlab.vend(f"{MM}/cpu/torch2.1.0", "mmcv", "2.3.0", files={"mmcv/__init__.py": ""})
    assert for_torch(openmmlab, "2.1.2", "mmcv").plan["mmcv"] == "2.2.0"
    assert for_torch(openmmlab, "2.1.2", "mmcv==2.3.0", code=1).causes() == ["ops-missing"]


def test_torchvision_does_not_slide(openmmlab):
    assert for_torch(openmmlab, "2.1.2", "torchvision").plan["torchvision"] == "0.16.2"
    assert for_torch(openmmlab, "2.4.0", "torchvision", code=1).causes() == ["no-prebuilt-wheel"]


def test_a_vendor_serves_only_its_own_packages(openmmlab):
    openmmlab.vend(f"{MM}/cpu/torch2.1.0", "yapf", "99.0")
    openmmlab.publish("detectron2", "99.0", files={"detectron2/_C.so": ""})
    assert for_torch(openmmlab, "2.1.2", "mmcv").plan["yapf"] == "0.43.0"
    assert for_torch(openmmlab, "2.1.2", "detectron2", code=1).causes() == ["no-prebuilt-wheel"]


def test_headless_opencv_where_there_is_no_libgl(openmmlab):
    with_torch(openmmlab, "2.1.2")
    libraries = openmmlab.write("lib/libGL.so.1", "not a library").parent
    result = openmmlab.wheelfit("install", "mmcv", "--dry-run", LD_LIBRARY_PATH=libraries)
    assert "opencv-python-headless" in result.plan and "opencv-python" not in result.plan
    assert "no libGL.so.1" in result.said


def test_installed_flavours_of_opencv_satisfy_and_move_together(openmmlab):
    with_torch(openmmlab, "2.1.2")
    openmmlab.have("numpy", "2.2.0")
    for flavour in ("opencv-python-headless", "opencv-contrib-python"):
        openmmlab.have(flavour, "4.12", ["numpy>=2"], files={"cv2/__init__.py": f"flavour = '{flavour} 4.12'"})
    plan = openmmlab.wheelfit("install", "mmcv", "--no-check").plan
    assert {n: v for n, v in plan.items() if "opencv" in n} == {
        "opencv-python-headless": "4.11",
        "opencv-contrib-python": "4.11",
    }
    assert openmmlab.evaluate("import cv2; print(cv2.flavour)") == "opencv-contrib-python 4.11"


@pytest.mark.parametrize("status", [403, 404])
def test_a_missing_page_is_no_wheel(openmmlab, status):
    openmmlab.server.intercept = lambda handler: "openmmlab" in handler.path and handler.answer(status)
    result = for_torch(openmmlab, "1.13.1", "mmcv-full", code=1)
    assert result.causes() == ["no-prebuilt-wheel"] and f"https://{MM}/cpu/torch1.13.0/index.html" in result.said
    assert openmmlab.server.asked_for(".tar.gz") == []


def test_the_pythons_that_have_a_wheel_are_named(world):
    world.vend(f"{MM}/cpu/torch2.1.0", "mmcv", "2.1.0", files=OPS, tag=LINUX)
    assert "for Python 3.10" in world.wheelfit("find", "mmcv", *described("2.1.0+cpu 3.12 linux"), code=1).said


def test_a_mirror_is_used_for_every_host_that_a_page_links_to(world):
    wheel = world.vend("files.example/a+b", "mmcv", "2.1.0", files=OPS)
    address = f"https://files.example/a+b/{quote(wheel.name)}"
    world.write(f"served/{MM}/cpu/torch2.1.0/index.html", f'<a href="{address}">x</a>')
    assert for_torch(world, "2.1.0", "mmcv", "--no-deps").json["packages"][0]["url"] == address
    assert world.server.asked_for("/files.example/a%2Bb/")
