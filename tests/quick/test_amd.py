"""AMD's GPUs: finding them in a made-up sysfs, naming them, and the torch and the packages that they get."""

import json
import os
from pathlib import Path

import pytest

from tests.support.hip import bundle, hip_library, make_sysfs, rocm_torch_files
from tests.support.market import ANY_LINUX, have_torch, library, torch_extension
from wheelfit.inside.amd_gpus import amd_gpus, on_windows
from wheelfit.target.amd import parse_amd_gpu
from wheelfit.target.detect import amd_driver
from wheelfit.target.model import Driver, Gpu
from wheelfit.target.nvidia import facts
from wheelfit.text import parse_toml

RX_7900, RX_6700, RX_9070, RX_580, MI200 = 110000, 100301, 120001, 80003, 90010
RAPHAEL, STRIX_HALO, RENOIR = 100306, 110501, 90012
PYTORCH, AMD = "download.pytorch.org/whl", "stable.repo.amd.com/rocm/whl-next"
SPLIT = ("gfx1031", "gfx1100", "gfx1151")


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HSA_") or name.endswith("_VISIBLE_DEVICES")]:
        monkeypatch.delenv(name)


def seen(root):
    return " ".join(f"{gpu['number']}:{gpu['chip']}{'?' * gpu['optional']}" for gpu in amd_gpus(str(root))["gpus"])


@pytest.mark.parametrize(
    ("versions", "setting", "expected"),
    [
        ([MI200, RX_9070], "", "0:gfx90a 1:gfx1201"),
        ([RENOIR], "", "0:gfx90c?"),
        ([RAPHAEL, RX_7900], "", "1:gfx1100"),
        ([RX_7900, RX_580], "", "0:gfx1100"),
        ([RX_6700], "HSA_OVERRIDE_GFX_VERSION=10.3.0", "0:gfx1030"),
        ([RX_6700], "HSA_OVERRIDE_GFX_VERSION=gfx1030", "0:gfx1031"),
        ([RAPHAEL, RX_6700], "HSA_OVERRIDE_GFX_VERSION=10.3.0", "1:gfx1030"),
        ([RX_7900, RX_6700], "HSA_OVERRIDE_GFX_VERSION_2=10.3.0", "0:gfx1100 1:gfx1030"),
        ([RAPHAEL, RX_7900], "HIP_VISIBLE_DEVICES=1", "0:gfx1100"),
        ([RAPHAEL, RX_7900], "CUDA_VISIBLE_DEVICES=0", "0:gfx1036?"),
        ([MI200, RX_7900], "HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0", "0:gfx1100"),
        ([MI200, RX_7900, RX_9070], "ROCR_VISIBLE_DEVICES=2,0 HIP_VISIBLE_DEVICES=1", "0:gfx90a"),
        ([MI200, RX_7900], "ROCR_VISIBLE_DEVICES=GPU-abc2,7,0", "0:gfx1100"),
        ([MI200, RX_7900], "ROCR_VISIBLE_DEVICES=GPU-abc", ""),
        ([RX_7900], "HIP_VISIBLE_DEVICES=-1", ""),
        ([RX_7900], "ROCR_VISIBLE_DEVICES=", ""),
    ],
)
def test_sysfs(tmp_path, monkeypatch, versions, setting, expected):
    for pair in setting.split():
        monkeypatch.setenv(*pair.split("="))
    assert seen(make_sysfs(tmp_path, *versions)) == expected


def test_a_container_has_only_the_gpus_whose_devices_it_was_given(tmp_path):
    make_sysfs(tmp_path, MI200, RX_7900, *[RX_9070] * 9)
    for minor in (128, *range(130, 138)):
        (tmp_path / f"dev/dri/renderD{minor}").unlink()
    assert seen(tmp_path) == "0:gfx1100 1:gfx1201"
    (tmp_path / "dev/kfd").unlink()
    assert seen(tmp_path) == ""


def test_pci_ids():
    devices = [r"PCI\VEN_1002&DEV_744C&SUBSYS_0E3B1002&REV_C8\6&1", r"PCI\VEN_10DE&DEV_744C", r"PCI\VEN_1002&DEV_164E"]
    found = [(gpu["chip"], gpu["optional"]) for gpu in on_windows(devices, {})]
    assert found == [("gfx1036", True), ("gfx1100", False)]
    assert [gpu["chip"] for gpu in on_windows(devices, {"HIP_VISIBLE_DEVICES": "1"})] == ["gfx1100"]
    assert on_windows([r"PCI\VEN_1002&DEV_FFFF", r"ROOT\DISPLAY\0000"], {}) == []


@pytest.mark.parametrize(
    ("text", "chip"),
    [
        ("GFX90A:xnack-", "gfx90a"),
        ("AMD Radeon RX 7900 XTX", "gfx1100"),
        ("7800xt", "gfx1101"),
        ("rx7700s", "gfx1102"),
        ("AMD Instinct MI300X", "gfx942"),
        ("AMD Radeon(TM) 8060S Graphics", "gfx1151"),
        ("Ryzen AI Max+ 395", "gfx1151"),
        ("Radeon AI PRO R9700", "gfx1201"),
    ],
)
def test_names(text, chip):
    assert parse_amd_gpu(text).compute == chip


def test_none_of_nvidias_names_is_taken_for_amds():
    assert [name for names in facts()["cards"].values() for name in names if parse_amd_gpu(name)] == []


def stock_rocm(indexes):
    """PyTorch's whole builds, AMD's split one with its pre-release of torchvision, and PyPI's placeholders."""
    for torch, vision, device in [("2.4.0", "0.19.0", "rocm6.1"), ("2.11.0", "0.26.0", "rocm7.2")]:
        chips = ["gfx1030", "gfx1100", *(["gfx1151", "gfx1201"] if device == "rocm7.2" else [])]
        files = rocm_torch_files(f"{torch}+{device}", *chips)
        indexes.vend(f"{PYTORCH}/{device}/torch", "torch", f"{torch}+{device}", files=files, tag=ANY_LINUX)
        files = {"torchvision/__init__.py": "", "torchvision/_C.so": hip_library(bundle(*chips))}
        indexes.vend(f"{PYTORCH}/{device}/torchvision", "torchvision", f"{vision}+{device}", files=files, tag=ANY_LINUX)
    for name in ("rocm", "rocm-sdk-core", *(f"amd-torch-device-{chip}" for chip in SPLIT)):
        indexes.publish(name, "0.1.0")
    return indexes


def stock_split(indexes):
    def vend(name, version, requires=(), **wheel):
        indexes.vend(f"{AMD}/{name}", name, version, requires, **wheel)

    vision = {"torchvision/__init__.py": "", "torchvision/_C.so": hip_library(bundle(*SPLIT))}
    torch = rocm_torch_files("2.14.0+rocm10.1.0")
    triton = "3.8.0+git669b31ac.rocm10.1.0"
    for name, version, files in [("torch", "2.14.0", torch), ("torchvision", "0.29.0a0", vision)]:
        requires = ["rocm==10.1.0", f"triton=={triton}"] if name == "torch" else []
        for chip in SPLIT:
            part = f"amd-{name}-device-{chip}"
            requires += [f"{part}=={version}+rocm10.1.0; extra == 'device-{extra}'" for extra in (chip, "all")]
            vend(part, f"{version}+rocm10.1.0", files={f"{name}/.kpack/{name}_{chip}.kpack": "KPAK"})
        for label in ("rocm10.1.0", "rocm10.2.0"):
            vend(name, f"{version}+{label}", requires, files=files, tag=ANY_LINUX)
    vend("rocm", "10.1.0", ["rocm-sdk-core==10.1.0"])
    vend("rocm-sdk-core", "10.1.0")
    vend("triton", triton)


@pytest.fixture
def amd(machine_with, tmp_path):
    """Makes a machine with these GPUs."""

    def make(*versions, split=False):
        machine = machine_with(stocked=True)
        stock_rocm(machine.indexes)
        if split:
            stock_split(machine.indexes)
            machine.indexes.publish("torch", "2.14.0", tag=ANY_LINUX)
        machine.amd = amd_driver(amd_gpus(str(make_sysfs(tmp_path / "root", *versions))))
        return machine

    return make


def planned(machine, *words):
    result = machine.wheelfit("install", "--dry-run", *words)
    assert result.causes() == [], result.said
    return result.plan


@pytest.mark.parametrize(
    ("versions", "ask", "torch"),
    [
        ([RX_7900], "torch", "2.11.0+rocm7.2"),
        ([RX_7900], "torch<2.5", "2.4.0+rocm6.1"),
        ([RAPHAEL, RX_9070], "torch", "2.11.0+rocm7.2"),
        ([STRIX_HALO], "torch", "2.11.0+rocm7.2"),
        ([STRIX_HALO], "torch<2.5", "2.4.0+cpu"),
        ([RENOIR], "torch", "2.11.0+cpu"),
        ([RENOIR], "mmcv", "2.4.0+cpu"),
        ([STRIX_HALO], "mmcv", "2.4.0+cpu"),
        ([RX_580], "torch", "2.11.0+cpu"),
        ([RX_7900], "torch --torch-backend cpu", "2.11.0+cpu"),
        ([RX_7900], "torch --gpu A100", "2.11.0"),
    ],
)
def test_the_torch_for_the_gpus_that_are_here(amd, versions, ask, torch):
    assert planned(amd(*versions), *ask.split())["torch"] == torch


def test_a_torch_that_lacks_the_card_is_refused(amd):
    result = amd(RX_9070).wheelfit("install", "--dry-run", "torch==2.4.0")
    assert result.causes() == ["torch-arch-not-built"] and "gfx1201" in result.said and "backend cpu" in result.said


def test_a_built_in_gpu_changes_nothing_beside_nvidias_card(amd):
    machine = amd(RAPHAEL)
    machine.nvidia = Driver("580.65", "13.0", (Gpu("RTX 4090", (8, 9)),))
    assert planned(machine, "torch")["torch"] == "2.11.0"
    assert machine.wheelfit("env").json["target"]["gpus"] == [{"name": "RTX 4090", "capability": "8.9"}]


def test_a_laptop_keeps_its_cpu_torch_even_as_a_target_file(amd):
    machine = amd(RENOIR)
    have_torch(machine, "2.4.0", "cpu")
    Path("laptop.json").write_text(machine.wheelfit("env").out)
    saved = json.loads(Path("laptop.json").read_text())
    assert (saved["format"], saved["target"]["gpus"]) == (1, [])  # which is how the release sees that machine
    for more in ([], ["--target", "laptop.json"], ["--change-torch"]):
        result = machine.wheelfit("install", "--dry-run", "torchvision", *more)
        assert (result.plan, result.causes(), result.causes("warning")) == ({"torchvision": "0.19.0+cpu"}, [], [])


@pytest.mark.parametrize("device", ["cu121", "rocm6.1"])
def test_change_torch_moves_to_a_build_with_the_card(amd, device):
    machine = amd(RX_9070)
    if device == "cu121":
        have_torch(machine, "2.4.0", device)
    else:
        machine.have("torch", "2.4.0+rocm6.1", files=rocm_torch_files("2.4.0+rocm6.1", "gfx1100"))
        refused = machine.wheelfit("install", "--dry-run", "torchvision")
        assert refused.causes() == ["torch-arch-not-built"] and "install torch --change-torch" in refused.said
    assert planned(machine, "torch", "--change-torch")["torch"] == "2.11.0+rocm7.2"


def test_amds_build_comes_with_its_parts_for_the_card_and_all_from_amd(amd):
    result = amd(RAPHAEL, RX_6700, split=True).wheelfit("install", "--dry-run", "torchvision")
    assert result.plan == {
        **dict.fromkeys(["torch", "amd-torch-device-gfx1031"], "2.14.0+rocm10.1.0"),
        **dict.fromkeys(["torchvision", "amd-torchvision-device-gfx1031"], "0.29.0a0+rocm10.1.0"),
        **dict.fromkeys(["rocm", "rocm-sdk-core"], "10.1.0"),
        "triton": "3.8.0+git669b31ac.rocm10.1.0",
    }, result.said
    assert all(AMD in package["url"] for package in result.json["packages"])


@pytest.mark.parametrize(("ask", "chips"), [("torch", SPLIT), ("torch[device-gfx1151]", ("gfx1151",))])
def test_with_no_gpu_in_sight_all_devices_are_taken_unless_one_is_named(amd, ask, chips):
    plan = planned(amd(split=True), ask, "--torch-backend", "rocm10.1.0")
    assert tuple(sorted(name.rpartition("-")[2] for name in plan if "-device-" in name)) == chips


@pytest.mark.parametrize("name", ["rocm", "rocm-sdk-core", "amd-torch-device-gfx1100"])
def test_a_placeholder_is_never_taken(amd, name):
    result = amd().wheelfit("install", "--dry-run", name)
    assert result.code == 1 and "placeholder" in result.said, result.said


def test_a_missing_device_package_is_found_and_brought(amd):
    machine = amd(RX_6700, split=True)
    requires = ["amd-torch-device-gfx1031==2.14.0+rocm10.1.0; extra == 'device-gfx1031'"]
    machine.have("torch", "2.14.0+rocm10.1.0", requires, files=rocm_torch_files("2.14.0+rocm10.1.0"))
    machine.have("ops", "1", ["torch"], files={"ops/_C.so": hip_library(bundle("gfx1031"), ("libc10.so",))})
    found = machine.wheelfit("inspect", "ops")
    assert found.causes() == ["torch-arch-not-built"] and "wheelfit install torch" in found.said
    assert planned(machine, "torch") == {"amd-torch-device-gfx1031": "2.14.0+rocm10.1.0"}
    machine.have("amd-torch-device-gfx1031", "2.14.0+rocm10.1.0", files={"torch/.kpack/torch_gfx1031.kpack": "KPAK"})
    assert machine.wheelfit("inspect", "ops").causes() == []


def test_an_extension_without_the_card_gives_way_to_one_with_it(amd):
    machine = amd(RAPHAEL, RX_7900)
    machine.have("torch", "2.11.0+rocm7.2", files=rocm_torch_files("2.11.0+rocm7.2", "gfx1100"))
    builds = {
        "1": hip_library(bundle("gfx11-generic"), ("libtorch_hip.so",)),
        "2": hip_library(bundle("gfx942", "gfx1036"), ("libtorch_hip.so",)),
        "3": torch_extension(12),
    }
    for version, code in builds.items():
        machine.indexes.publish("ops", version, ["torch"], files={"ops/_C.so": code}, tag=ANY_LINUX)
    assert planned(machine, "ops") == {"ops": "1"}
    assert machine.wheelfit("install", "--dry-run", "ops==2").causes() == ["arch-not-built"]
    for_cuda = machine.wheelfit("install", "--dry-run", "ops==1", "--torch", "2.11.0+cu130", "--gpu", "A100")
    assert "built for a torch with ROCm" in for_cuda.said and for_cuda.code == 1


@pytest.mark.parametrize(
    ("name", "requires", "gpu", "errors", "warnings"),
    [
        ("quant", ["torch"], "gfx1100", [], []),
        ("quant", ["torch"], "gfx1030", ["arch-not-built"], []),  # only its library for another ROCm has that
        ("arrays", [], "gfx1030", [], ["arch-not-built"]),
        ("arrays-rocm-7-0", [], "gfx1030", ["arch-not-built"], []),
    ],
)
def test_a_package_with_its_own_way_to_the_gpu(amd, name, requires, gpu, errors, warnings):
    machine = amd()
    files = {"q/libq_rocm64.so": hip_library(bundle("gfx1030")), "q/libq_rocm72.so": hip_library(bundle("gfx1100"))}
    machine.indexes.publish(name, "1", requires, files=files | {"q/libq_cuda130.so": library()}, tag=ANY_LINUX)
    result = machine.wheelfit("install", "--dry-run", name, "--torch", "2.11.0+rocm7.2", "--gpu", gpu)
    assert (result.causes(), result.causes("warning")) == (errors, warnings), result.said


def test_a_package_for_nvidia_is_refused_for_a_named_card_of_amds(amd):
    machine = amd()
    machine.indexes.publish("arrays-gpu", "1", files={"arrays/lib.so": library()}, tag=ANY_LINUX)
    result = machine.wheelfit("install", "--dry-run", "arrays-gpu", "--gpu", "gfx1100")
    assert result.causes() == ["arch-not-built"] and "only for NVIDIA" in result.said


@pytest.mark.parametrize("words", ["--gpu gfx1100 --gpu A100", "--gpu gfx1100 --driver 580", "--gpu gfx11"])
def test_bad_input(amd, words):
    assert amd().wheelfit("env", *words.split()).causes() == ["bad-input"]


def test_a_lock_and_a_target_file_keep_the_gpu(amd):
    machine = amd(split=True)
    Path("node.json").write_text(machine.wheelfit("env", "--gpu", "gfx90a:xnack+", "--gpu", "RX 6700").out)
    gpus = [{"name": "", "capability": "gfx90a:xnack+"}, {"name": "RX 6700", "capability": "gfx1031"}]
    assert machine.wheelfit("env", "--target", "node.json").json["target"]["gpus"] == gpus
    assert json.loads(Path("node.json").read_text())["format"] == 2

    assert machine.wheelfit("lock", "torch", "--gpu", "RX 6700", "--python-version", "3.12").code == 0
    lock = parse_toml(Path("pylock.toml").read_text())
    assert (lock["tool"]["wheelfit"]["format"], lock["tool"]["wheelfit"]["target"]["gpus"]) == (3, gpus[1:])
    assert "amd-torch-device-gfx1031" in [package["name"] for package in lock["packages"]]
    assert machine.wheelfit("lock", "--check").code == 0
    assert machine.wheelfit("lock", "--check", "--gpu", "gfx1100").code == 1


@pytest.mark.parametrize("gpu", ["gfx1201", "gfx1031"])
def test_explain(amd, gpu):
    machine = amd()
    Path("log").write_text(
        f"PyTorch version: 2.5.1+rocm6.2\nGPU models and configuration: AMD Radeon Graphics ({gpu})\n"
        "RuntimeError: HIP error: invalid device function\n"
    )
    result = machine.wheelfit("explain", "log")
    assert result.causes() == ["torch-arch-not-built"] and f"none for {gpu}" in result.said
    assert "install torch --change-torch" in result.said


@pytest.mark.parametrize(("versions", "chosen"), [([RX_7900], "2.11.0+rocm7.2"), ([RENOIR], "2.11.0+cpu")])
def test_sync_takes_the_projects_lock_for_this_maker(amd, versions, chosen):
    machine = amd(*versions)
    target = 'targets.{0:.3} = {{ python-version = "3.10", torch-backend = "{0}" }}\n'
    targets = "".join(map(target.format, ("cu128", "rocm7.2", "cpu")))
    Path("pyproject.toml").write_text(f'[project]\nname = "a"\ndependencies = ["torch"]\n[tool.wheelfit]\n{targets}')
    assert machine.wheelfit("lock", "--no-check").code == 0
    assert machine.wheelfit("sync", "--dry-run").plan["torch"] == chosen
