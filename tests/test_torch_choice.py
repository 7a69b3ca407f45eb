"""torch as a variable of the resolution, and the alternatives when nothing fits."""

import shlex

import pytest

from tests.simgpu import driver_only
from tests.support.market import ANY_LINUX, CP310, MM, WINDOW, have_torch, library, stock, torch_files, url_of
from tests.support.native import TORCH_FUNCTION, compile_c

PY310 = "--python-version", "3.10"


@pytest.fixture
def market(world):
    return stock(world)


def plan(world, *words, code=0):
    return world.wheelfit("install", "--dry-run", *words, code=code)


@pytest.mark.parametrize("requires", [[], ["cuda-toolkit==14.1.2"]])
def test_a_torch_newer_than_the_tables(market, requires):
    market.publish("cuda-toolkit", "14.1.2")
    market.publish("torch", "3.0.0", requires, files=torch_files("3.0.0", "cu141"), tag=ANY_LINUX)
    market.vend(f"{MM}/cu141/torch3.0.0", "mmcv", "3.0", files={"mmcv/_ext.so": library(150)}, tag=ANY_LINUX)
    result = plan(market, "mmcv", "--gpu", "15.0")
    assert result.plan["torch"] == "3.0.0" and "/cu141/torch3.0.0/" in url_of(result, "mmcv")


def test_pypis_older_torch_serves_when_pytorchs_index_is_down(market):
    market.server.intercept = lambda handler: "pytorch.org" in handler.path and handler.answer(503)
    result = plan(market, "torch", "--driver", "535.104")
    assert result.plan["torch"] == "2.7.1" and result.causes("warning") == ["index-unreachable"]
    assert plan(market, "torch>=2.11", "--driver", "535.104", code=3).causes() == ["index-unreachable"]


def test_a_new_torchs_own_libraries_have_the_last_word(market):
    files = torch_files("2.14.0", "cu130") | {"torch/lib/libtorch_cuda.so": library(90)}
    market.publish("torch", "2.14.0", files=files, tag=ANY_LINUX)
    assert market.wheelfit("install", "torch", "--gpu", "8.0", "--no-check").plan["torch"] == "2.11.0"


@pytest.mark.slow
def test_change_torch_moves_the_extensions_and_undo_brings_all_back(market):
    have_torch(market, "2.11.0", "cu130")
    market.wheelfit("install", "torchvision", "--no-check", "--no-undo")
    before = market.snapshot()
    refused = market.wheelfit("install", "mmdet", "--no-check", code=1)
    assert market.snapshot() == before
    moved = market.wheelfit(*shlex.split(refused.json["alternatives"][0]["command"])[1:], "--no-check")
    assert {"torch": "2.1.2", "torchvision": "0.16.2", "nvidia-cuda-runtime-cu13": None}.items() <= moved.plan.items()
    market.wheelfit("undo")
    assert market.snapshot() == before
    assert market.wheelfit("install", "mmdet", "--change-torch", "--no-check").plan == moved.plan
    assert market.wheelfit("install", "mmdet", "--change-torch", "--no-check").plan == {}
    market.wheelfit("install", "torch==2.0.1", "--no-check")
    assert market.evaluate("import mmcv; print(mmcv.built_for)") == "2.0 cu117"
    assert market.installed()["mmcv"] == "2.1.0"


def test_a_cpu_torch_is_replaced_by_a_cpu_torch_unless_there_is_a_gpu(market):
    have_torch(market, "2.11.0", "cpu")
    assert plan(market, "mmcv", "--change-torch").plan["torch"] == "2.4.0+cpu"
    words = "install", "torchvision", "--change-torch", "--dry-run"
    assert market.wheelfit(*words, **driver_only("A10:86", cuda="13000", driver="580.65")).plan["torch"] == "2.11.0"


def test_an_extension_with_no_other_build_holds_torch(market):
    have_torch(market, "2.11.0", "cu130")
    bound = compile_c(f'extern char s __asm__("{TORCH_FUNCTION}"); void *use = &s;')
    market.have("home-made", "1.0", ["torch"], files={"home_made/_C.so": bound})
    refused = plan(market, "mmcv", "--change-torch", code=1)
    assert refused.causes()[0] == "conflict" and "home-made 1.0 would stop working" in refused.said
    assert "build it again" in plan(market, "mmcv", "--change-torch", "--ignore", "conflict").said


def test_mmdet_on_a_late_torch_is_offered_an_earlier_one(market):
    market.server.delay = 0.05
    result = plan(market, "mmdet", "--torch", "2.4.0+cu121", *PY310, code=1)
    patch, first, *_ = result.json["alternatives"]
    assert patch["command"] == "wheelfit install mmdet --patch"
    assert (first["torch"], first["cuda"], first["python"]) == ("2.1.2", "12.1", "3.10")
    assert first["packages"] == {"mmdet": "3.3.0", "mmcv": "2.1.0"}
    assert first["command"] == "wheelfit install mmdet torch==2.1.2 --change-torch"
    assert len(market.server.seen) <= 60


def test_an_installed_mmdet_keeps_its_generation_and_the_flavour_gives_way(market):
    have_torch(market, "1.13.1", "cu117")
    market.have("mmcv-full", "1.7.1", files={"mmcv/__init__.py": "", "mmcv/_ext.so": library()})
    assert plan(market, "mmdet").plan["mmdet"] == "2.28.2"
    market.have("mmdet", "3.3.0", files={"mmdet/__init__.py": WINDOW.format("2.0.0rc4", "2.2.0", "<")})
    changes = plan(market, "mmdet").plan
    assert "mmdet" not in changes and (changes["mmcv"], changes["mmcv-full"]) == ("2.1.0", None)


def test_no_torch_is_offered_that_lacks_the_gpu(market):
    result = plan(market, "mmdet", "--torch", "2.4.0+cu121", *PY310, "--gpu", "RTX 5090", code=1)
    assert [(a["kind"], a["torch"]) for a in result.json["alternatives"]] == [("source", "2.11.0")]
    assert "--gpu 'RTX 5090'" in result.json["alternatives"][0]["command"]


@pytest.mark.slow
def test_each_kind_of_alternative(world):
    stock(world, CP310)
    files = {"mmcv/_ext.so": library()}
    for label in ("a8073c7pt2.11.0cu130", "pt2.11.0cu126", "pt2.1.0cu130"):
        world.vend("miropsota.github.io/torch_packages_builder/mmcv", "mmcv", f"2.2.0+{label}", files=files, tag=CP310)

    def offered(request, torch, python="3.10"):
        result = plan(world, request, "--torch", torch, "--python-version", python, code=1)
        return {a["kind"]: a["command"].removeprefix("wheelfit install ") for a in result.json["alternatives"]}

    assert list(offered("mmcv==2.1.0", "2.4.0+cu121").items())[:2] == [
        ("version", "mmcv==2.2.0"),
        ("torch", "mmcv==2.1.0 torch==2.1.2 --change-torch"),
    ]
    assert offered("mmcv", "2.4.0+cu124")["torch"] == "mmcv torch==2.4.0 --change-torch"
    assert "mmcv torch==2.1.2 --python " in offered("mmcv", "2.1.2+cu121", "3.11")["python"]
    late = offered("mmcv", "2.11.0+cu130")
    assert list(late) == ["community", "torch", "source"] and late["community"] == "mmcv --community"
    assert (
        plan(world, "mmcv", "--community", "--torch", "2.11.0+cu130", *PY310).plan["mmcv"]
        == "2.2.0+a8073c7pt2.11.0cu130"
    )


@pytest.mark.slow
def test_the_search_gives_up_within_its_pages(market):
    market.server.intercept = lambda handler: "github.io" in handler.path and handler.answer(503)
    for name in ("kaolin", "pytorch3d", "flash-attn", "torch-scatter"):
        market.server.seen.clear()
        assert plan(market, name, "--torch", "2.4.0+cu121", *PY310, code=1).causes() == ["no-prebuilt-wheel"]
        assert len(market.server.seen) <= 60


def test_find_all_draws_torch_against_cuda(market):
    table = market.plainly("find", "mmcv", "--all", *PY310).out.splitlines()
    assert table[2].split() == ["torch", "cpu", "cu116", "cu117", "cu118", "cu121"]
    assert " 2.1    2.2.0 +1  -         -         2.2.0 +1  2.2.0 +1" in table
    assert max(map(len, table)) <= 80


def test_fix_replaces_torch_only_with_change_torch(market):
    have_torch(market, "2.1.2", "cpu")
    words = "check", "torch", "--fix", "--gpu", "8.0", "--dry-run"
    assert "torch" not in market.wheelfit(*words, code=1).plan
    assert market.wheelfit(*words, "--change-torch", code=1).plan["torch"] == "2.11.0"
