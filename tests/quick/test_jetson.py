"""A Jetson: finding its JetPack, installing on it, and its target files and locks."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from tests.quick.memory import Machine
from tests.support.market import torch_extension, url_of
from tests.support.platforms import ARM, JETSON, for_arm, jetson_torch, linking, on, pair
from wheelfit.target import jetson
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Driver, Gpu
from wheelfit.text import parse_toml

ORIN = Driver("540.4.0", "12.6", (Gpu("Orin", (8, 7)),))
LAB = "pypi.jetson-ai-lab.io/jp6/cu126"


@pytest.mark.parametrize(
    ("first_line", "driver", "release"),
    [
        ("# R32 (release), REVISION: 7.1, GCID: 29689809, BOARD: t186ref", Driver(), "4.6"),
        ("# R35 (release), REVISION: 3.1, GCID: 32790763, BOARD: t186ref", Driver(), "5.1"),
        ("# R36 (release), REVISION: 3.0, GCID: 1", Driver(), "6.0"),
        ("# R36 (release), REVISION: 4.0, GCID: 1", ORIN, "6.1"),
        ("# R36 (release), REVISION: 4.7, GCID: 1", Driver(), "6.2"),
        ("# R38 (release), REVISION: 2.0, GCID: 1", Driver(), "7.0"),
        ("# R39 (release), REVISION: 2.0, GCID: 45755727, BOARD: generic", Driver(), "7.2"),
        ("# R41 (release), REVISION: 1.0", Driver(), "7.2"),
        ("\xff\0", Driver(), None),
        (None, ORIN, "6.2"),
        (None, replace(ORIN, cuda="12.2"), "6.0"),
        (None, Driver("580.95", "13.0", (Gpu("NVIDIA GB10", (12, 1)),)), None),
    ],
)
def test_the_jetpack_is_found(tmp_path, monkeypatch, first_line, driver, release):
    monkeypatch.setattr(jetson, "RELEASE_FILE", tmp_path / "release")
    if first_line:
        jetson.RELEASE_FILE.write_text(f"{first_line}\n# KERNEL_VARIANT: oot\n", "latin-1")
    assert jetson.detect_jetpack(driver) == release


@pytest.fixture
def board():
    return {"jetpack": "6.2", "driver": ORIN}


@pytest.fixture
def orin(board, monkeypatch, request):
    on_x86 = Machine._detect

    def detect(*arguments):
        target = on_x86(*arguments)
        here = replace(target.environment, driver=board["driver"])
        markers = markers_for("3.10.14", "linux", "aarch64")
        return replace(target, machine="aarch64", markers=markers, environment=here, **board)

    monkeypatch.setattr(Machine, "_detect", detect)
    return request.getfixturevalue("everywhere")


@pytest.fixture
def with_cudss(orin, monkeypatch):
    (orin.folder / "libcudss.so.0").write_bytes(linking())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(orin.folder))


def dry_run(machine, ask):
    return machine.wheelfit("install", "--dry-run", *shlex.split(ask))


@pytest.mark.parametrize("driver", [ORIN, Driver()], ids=["its GPU is visible", "as while an image is built"])
def test_both_come_from_the_source_for_it(orin, with_cudss, board, driver):
    board["driver"] = driver
    result = dry_run(orin, "torchvision --allow-source jetson-ai-lab")
    assert result.plan == {"torch": "2.11.0", "torchvision": "0.26.0"}
    assert all(LAB in url_of(result, name) and JETSON in url_of(result, name) for name in result.plan)


def test_the_community_is_not_used_without_consent_and_the_advice_works(orin):
    result = dry_run(orin, "torchvision")
    assert result.causes()[0] == "no-prebuilt-wheel"
    advised = shlex.split(result.json["alternatives"][0]["command"])[1:]
    assert "--community" in advised
    assert LAB in url_of(orin.wheelfit(*advised, "--dry-run"), "torchvision")


@pytest.mark.parametrize(
    ("installed", "ask"),
    [("2.5.0a0+872d972e41.nv24.8", "torchvision"), (None, "torch==2.8.0"), (None, "torch==2.5.1 torchvision==0.20.1")],
)
def test_the_communitys_torch_is_offered_where_nvidias_will_not_do(orin, installed, ask):
    if installed:
        orin.have("torch", installed, files=jetson_torch(installed, "cu126"))
    advised = shlex.split(dry_run(orin, ask).json["alternatives"][0]["command"])[1:]
    assert "--community" in advised
    assert LAB in url_of(orin.wheelfit(*advised, "--dry-run"), "torch")


def test_check_says_where_to_get_what_an_installed_torch_lacks(orin):
    files = jetson_torch("2.11.0", "cu126", "libcudss.so.0")
    files["torch/__init__.py"] = "raise ImportError('libcudss.so.0: cannot open shared object file')"
    orin.have("torch", "2.11.0", files=files)
    result = orin.wheelfit("check")
    assert result.causes() == ["system-lib"] and "cudss-downloads" in json.dumps(result.json)


def test_a_described_jetson_has_its_own_cuda_for_other_packages(everywhere):
    files = {"onnxruntime/capi/cuda.so": for_arm(torch_extension("12", 87, links_torch=False))}
    on(everywhere.indexes, f"{LAB}/+simple")("onnxruntime-gpu", "1.23.0", files=files, tag=JETSON)
    result = dry_run(everywhere, f"onnxruntime-gpu --platform jetpack6.2 --extra-index-url https://{LAB}/+simple")
    assert result.plan == {"onnxruntime-gpu": "1.23.0"} and "libcudart" not in result.said


def test_a_torch_whose_libraries_are_missing_is_passed_over(orin):
    result = dry_run(orin, "torchvision --community")
    assert result.plan == {"torch": "2.8.0", "torchvision": "0.23.0"}
    assert "system-lib" in result.causes("warning") and "libcudss.so.0" in result.said
    pinned = dry_run(orin, "torch==2.11.0 --community")
    assert pinned.causes() == ["system-lib"] and "cudss-downloads" in json.dumps(pinned.json)


def test_a_described_jetson_is_told_of_those_libraries(everywhere):
    result = dry_run(everywhere, "torch --community --platform jetpack6.2.1")
    assert result.plan == {"torch": "2.11.0"} and "libcudss.so.0, which does not come with JetPack" in result.said


def test_beside_its_torch_pypis_torchvision_is_never_taken(orin):
    orin.have("torch", "2.8.0", files=jetson_torch("2.8.0", "cu126"))
    refused = dry_run(orin, "torchvision")
    assert refused.causes() and "--community" in refused.json["alternatives"][0]["command"]
    assert JETSON in url_of(dry_run(orin, "torchvision --community"), "torchvision")


def test_a_cpu_torch_is_replaced_only_when_asked(orin):
    pair(lambda name, *rest, **wheel: name == "torch" and orin.have(name, *rest, **wheel), "2.8.0", "cpu", ARM)
    assert dry_run(orin, "torch").plan == {}
    assert "redist/jp/v61" in url_of(dry_run(orin, "torch --change-torch"), "torch")


def test_find_lists_its_own_builds_first(orin):
    assert LAB in orin.wheelfit("find", "torch", "--community").json["packages"][0]["url"]


def test_the_cpu_build_can_be_asked_for(orin):
    assert dry_run(orin, "torch --torch-backend cpu").plan == {"torch": "2.14.1+cpu"}


def test_an_index_that_the_user_names_needs_no_more_consent(orin):
    result = dry_run(orin, f"torch==2.8.0 torchvision --index-url https://{LAB}/+simple")
    assert all(JETSON in url_of(result, name) for name in ("torch", "torchvision"))


def test_a_saved_target_keeps_its_jetpack(orin, board):
    saved = orin.wheelfit("env").json
    assert (saved["format"], saved["target"]["jetpack"]) == (2, "6.2")
    Path("orin.json").write_text(json.dumps(saved))
    board["jetpack"] = None
    assert orin.wheelfit("env").json["format"] == 1
    assert LAB in url_of(dry_run(orin, "torch --community --target orin.json"), "torch")


def test_a_lock_keeps_its_jetpack_and_is_refused_on_another(orin, board):
    board["jetpack"] = None
    assert orin.wheelfit("lock", "torchvision", "--community", "--platform", "jetpack6.1", "--no-check").causes() == []
    before = Path("pylock.toml").read_text()
    own = parse_toml(before)["tool"]["wheelfit"]
    assert (own["format"], own["target"]["jetpack"]) == (3, "6.1")
    assert orin.wheelfit("lock", "--community", "--no-check").causes() == []
    assert Path("pylock.toml").read_text() == before
    board["jetpack"] = "6.2"
    assert orin.wheelfit("sync", "--dry-run").plan == {"torch": "2.11.0", "torchvision": "0.26.0"}
    board["jetpack"] = "5.1"
    assert orin.wheelfit("sync", "--dry-run").causes() == ["lock-mismatch"]


def test_a_jetsons_gpu_with_no_jetpack_gets_a_warning(everywhere):
    assert "--platform jetpack6.2" in json.dumps(dry_run(everywhere, "torch --platform linux-aarch64 --gpu Orin").json)


@pytest.mark.parametrize("platform", ["jetson", "jetpack6", "jetpack9.9"])
def test_an_unknown_jetpack_is_bad_input(everywhere, platform):
    result = dry_run(everywhere, f"torch --platform {platform}")
    assert result.causes() == ["bad-input"] and "as in jetpack6.2" in result.said
