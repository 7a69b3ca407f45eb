"""Intel's GPUs: naming and finding them, their build of torch, and the proof on them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.market import url_of
from tests.support.native import compile_c
from tests.support.platforms import kernels
from wheelfit.inside import intel_gpus
from wheelfit.target.intel import intel_driver, parse_intel_gpu
from wheelfit.target.model import Driver, Gpu
from wheelfit.text import parse_toml

B580, A770, LUNAR_LAKE, IRIS_XE = "8086:e20b", "8086:56a0", "8086:64a0", "8086:46a6"
# A stand-in that gives each of torch's own steps the number that it expects.
TORCH = """
class Tensor:
    __mul__ = __matmul__ = view = sum = __getitem__ = lambda self, *_: self
    def __init__(self, data): self.value = {3: 12, 2: 54, 9: 204}.get(len(list(data)))
    def item(self): return self.value
    def __iter__(self): return iter([self.value])
    def __float__(self): return float(self.value)
tensor = Tensor
class nn:
    class functional:
        conv2d = lambda x, *_, **__: x
"""


@pytest.mark.parametrize(
    ("text", "chip"),
    [
        ("Intel(R) Arc(TM) A770 Graphics", "dg2"),
        ("Arc A370M", "dg2"),
        ("arc pro a40", "dg2"),
        ("Arc B580", "bmg"),
        ("Arc Pro B60", "bmg"),
        ("Intel(R) Arc(TM) 140V GPU (16GB)", "lnl"),
        ("Arc B390", "ptl"),
        ("Intel(R) Data Center GPU Max 1550", "pvc"),
        ("Intel(R) Arc(TM) Graphics", "mtl"),
        ("BMG", "bmg"),
        ("A40", None),
        ("RTX 4090 Laptop GPU Max-Q", None),
        ("Ryzen AI Max+ 395", None),
    ],
)
def test_names(text, chip):
    assert getattr(parse_intel_gpu(text), "chip", None) == chip


@pytest.fixture
def found(tmp_path_factory, monkeypatch):
    """Returns the driver of a machine with these PCI devices. One that ends in ``!`` is kept from the container."""

    def find(*devices, has_driver=True):
        root = tmp_path_factory.mktemp("root")
        (root / "dev/dri").mkdir(parents=True)
        for number, device in enumerate(devices, 128):
            folder = root / f"sys/class/drm/renderD{number}/device"
            folder.mkdir(parents=True)
            (folder / "vendor").write_text(f"0x{device[:4]}\n")
            (folder / "device").write_text(f"0x{device[5:9]}\n")
            if not device.endswith("!"):
                (root / f"dev/dri/renderD{number}").touch()
        monkeypatch.setattr(intel_gpus, "LEVEL_ZERO", str(root / "libze_loader.so.1"))
        if has_driver:
            Path(intel_gpus.LEVEL_ZERO).write_bytes(compile_c(""))
        return intel_driver(intel_gpus.intel_gpus(str(root)))

    return find


@pytest.mark.parametrize(
    ("devices", "has_driver", "expected"),
    [
        ([IRIS_XE, B580], True, "bmg"),
        ([LUNAR_LAKE, A770, B580], True, "dg2 bmg"),
        ([LUNAR_LAKE], True, "lnl?"),
        ([LUNAR_LAKE], False, ""),
        ([IRIS_XE, "1002:56a0"], True, ""),
        ([f"{B580}!"], True, ""),
    ],
)
def test_detection(found, devices, has_driver, expected):
    gpus = found(*devices, has_driver=has_driver).gpus
    assert " ".join(gpu.chip + "?" * gpu.optional for gpu in gpus) == expected


@pytest.mark.parametrize("device", [B580, LUNAR_LAKE])
def test_it_gets_intels_torch_and_triton_from_pytorch(everywhere, found, device):
    everywhere.intel = found(device)
    result = everywhere.wheelfit("install", "--dry-run", "torchvision")
    assert result.plan == {"torch": "2.14.1+xpu", "torchvision": "0.29.1+xpu", "triton-xpu": "3.8.0"}
    assert all("download.pytorch.org/whl/xpu" in url_of(result, name) for name in result.plan)


def test_nvidias_card_comes_first(everywhere, found):
    everywhere.intel, everywhere.nvidia = found(B580), Driver("580.95", "13.0", (Gpu("RTX 4090", (8, 9)),))
    assert everywhere.wheelfit("install", "--dry-run", "torch").json["target"]["cuda"] == "13.0"


def have_xpu(machine, version="__version__ = '2.9.1+xpu'"):
    machine.have("torch", "2.9.1+xpu", files={"torch/__init__.py": TORCH, "torch/version.py": version})
    ops = "nms = lambda *_: [0, 2]\nroi_pool = lambda *_: [5, 7, 13, 15]"
    files = {"torchvision/__init__.py": "", "torchvision/ops.py": ops, "torchvision/_C.so": kernels()}
    machine.have("torchvision", "0.24.1+xpu", ["torch==2.9.1"], files=files)


def statuses(result):
    return {(check["op"], check["device"]): check["status"] for check in result.json["checks"]}


def test_the_proof_runs_on_xpu_and_says_what_it_left_out(everywhere, found):
    have_xpu(everywhere)
    everywhere.intel = found(B580)
    result = everywhere.wheelfit("check", "torchvision", "--require-gpu")
    assert result.causes() == [], result.said
    on_gpu = {key: status for key, status in statuses(result).items() if key[1] != "cpu"}
    passed = {(op, "xpu:0"): "passed" for op in ("sum", "matmul", "conv2d", "nms")}
    assert on_gpu == {**passed, ("roi_pool", "xpu"): "skipped"}


def test_a_card_without_its_driver_is_not_passed(everywhere, found):
    have_xpu(everywhere)
    everywhere.intel = found(B580, has_driver=False)
    result = everywhere.wheelfit("check", "torchvision")
    assert result.causes("warning") == ["gpu-unusable"] and statuses(result)["nms", "xpu"] == "skipped"
    assert everywhere.wheelfit("check", "--require-gpu").causes() == ["gpu-unusable"]


def test_a_step_uses_torchs_module_for_its_device():
    step = {"device": "xpu:1", "torch": True, "code": "tensor([1])", "lazy": None, "looks_through": None}
    code = "import sys, run_steps, unittest.mock as m; torch = sys.modules['torch'] = m.Mock()\n"
    code += f"run_steps.run_once({step}, None); print(*(call[0] for call in torch.mock_calls))"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=Path(intel_gpus.__file__).parent)
    assert printed.split() == [b"xpu.set_device", b"tensor", b"xpu.synchronize"]


@pytest.mark.parametrize("version", ["__version__ = '2.9.1+xpu'", "__version__ = '2.9.1a0+git1'\nxpu = '20250201'"])
def test_an_installed_one_is_known_and_is_saved_in_a_new_format(everywhere, version):
    have_xpu(everywhere, version)
    saved = everywhere.wheelfit("env").json
    assert (saved["format"], saved["target"]["xpu"], saved["target"]["cuda"]) == (2, True, None)


def test_an_installed_one_stays_intels_when_it_moves(everywhere):
    have_xpu(everywhere)
    result = everywhere.wheelfit("install", "--dry-run", "torch==2.11.0", "--change-torch")
    assert (result.plan["torch"], result.plan["torchvision"]) == ("2.11.0+xpu", "0.26.0+xpu")


@pytest.mark.parametrize(
    "ask",
    [
        "torch==2.9.1 --torch-backend xpu",
        "torch==2.9.1+xpu",
        "torch==2.9.1 --index-url https://download.pytorch.org/whl/xpu",
        "--torch 2.9.1+xpu",
        "--torch 2.9.1 --cuda xpu",
    ],
)
def test_ways_to_ask_for_it(everywhere, ask):
    assert everywhere.wheelfit("install", "--dry-run", "torchvision", *ask.split()).plan["torchvision"] == "0.24.1+xpu"


def test_a_saved_target_and_a_lock_keep_the_card(everywhere, found):
    everywhere.intel = found(B580)
    Path("arc.json").write_text(json.dumps(everywhere.wheelfit("env").json))
    everywhere.intel = Driver()
    assert everywhere.wheelfit("lock", "torchvision", "--target", "arc.json", "--no-check").causes() == []
    before = Path("pylock.toml").read_text()
    own = parse_toml(before)["tool"]["wheelfit"]
    assert (own["format"], own["target"]["xpu"], own["target"]["gpus"][0]["capability"]) == (3, True, "bmg")
    assert everywhere.wheelfit("lock", "--no-check").causes() == [] and Path("pylock.toml").read_text() == before
    assert everywhere.wheelfit("sync", "--dry-run").plan["torch"] == "2.14.1+xpu"
    everywhere.have("torch", "2.14.1", files={"torch/__init__.py": "", "torch/version.py": "__version__ = '2.14.1'"})
    assert everywhere.wheelfit("sync", "--dry-run").causes() == ["lock-mismatch"]
