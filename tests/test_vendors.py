"""The shipped indexes.toml, against pages laid out as the vendors lay them out."""

from urllib.parse import quote

import pytest

from tests.support.market import MM, WINDOW
from tests.support.native import compile_c
from tests.support.wheels import make_buildable
from tests.test_sites import described

LINUX = "cp310-cp310-manylinux1_x86_64"
OPS = {"mmcv/__init__.py": "", "mmcv/_ext.so": compile_c("int nms;")}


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


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_of_installed_flavours_of_opencv_that_must_move_the_fullest_stays(openmmlab):
    with_torch(openmmlab, "2.1.2")
    openmmlab.have("numpy", "2.2.0")
    for flavour in ("opencv-python-headless", "opencv-contrib-python"):
        openmmlab.have(flavour, "4.12", ["numpy>=2"], files={"cv2/__init__.py": f"flavour = '{flavour} 4.12'"})
    plan = openmmlab.wheelfit("install", "mmcv", "--no-check").plan
    assert {n: v for n, v in plan.items() if "opencv" in n} == {
        "opencv-python-headless": None,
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
