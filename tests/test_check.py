"""The op check, with the real torch and a real library."""

import json
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from tests.simgpu import libraries
from tests.support import acme as vendor
from tests.support.native import ABSENT_FUNCTION, TAG, extension, torch_folder
from wheelfit.catalog.load import load_catalog
from wheelfit.explain.rules import recognise
from wheelfit.target.detect import detect
from wheelfit.target.model import Torch

WRONG = "return x + 1;"


@pytest.mark.slow
def test_a_users_vendor_installs_and_is_proved(acme):
    wheel = acme.publish("1.0")
    result = acme.wheelfit("install", "acme-ops")
    statuses = result.statuses("acme-ops")
    assert (statuses["twice", "cpu"], statuses["gpu_only", "cuda"]) == ("passed", "skipped")
    assert "no-gpu" in result.causes("warning") + result.causes("note")
    origin = json.loads((acme.world.site / "acme_ops-1.0.dist-info/direct_url.json").read_text())
    assert origin["url"] == result.json["packages"][0]["url"] == f"https://{vendor.page()}/{wheel.name}"
    assert not list(acme.world.site.rglob("*.pyc"))


@pytest.mark.parametrize(
    ("body", "cause", "evidence"),
    [
        ("return x * 3;", "wrong-result", "it gave [3, 6], and [2, 4] is right"),
        ("return x ? 0.0 / 0.0 : 0;", "wrong-result", "nan"),
        ("if (x) *(volatile int *)0 = 1; return 0;", "op-crashed", "signal 11"),
        ("if (x) exit(0); return 0;", "op-crashed", "exit status 0"),
        ('if (x) printf("error in k: no kernel image is available"); return 2 * x;', "arch-not-built", "error in k"),
    ],
)
@pytest.mark.slow
def test_a_failing_op_reverses_the_install_and_the_other_ops_still_run(acme, body, cause, evidence):
    acme.publish("1.0", body=body)
    before = acme.world.snapshot()
    result = acme.wheelfit("install", "acme-ops", code=1)
    assert result.causes() == [cause] and evidence in result.said
    assert [result.statuses("acme-ops")[op, "cpu"] for op in ("twice", "zero")] == ["failed", "passed"]
    assert acme.world.snapshot() == before


@pytest.mark.slow
def test_the_next_candidate_is_tried(acme):
    acme.publish("2.0", ["only-for-two"], body=WRONG)
    acme.publish("1.0")
    acme.world.publish("only-for-two", "1.0")
    result = acme.wheelfit("install", "acme-ops")
    assert acme.world.installed() == {"acme-ops": "1.0"} and "wrong-result" in result.causes("warning")


@pytest.mark.slow
def test_a_timeout_is_no_crash_and_costs_no_other_build(acme):
    acme.publish("1.0")
    acme.publish("2.0", body="if (x) sleep(600); return 0;")
    result = acme.wheelfit("install", "acme-ops", "--check-timeout", 12, code=1)
    assert result.causes() == ["timed-out"] and "--check-timeout 48" in result.json["findings"][0]["command"]
    assert result.statuses("acme-ops")["zero", "cpu"] == "passed" and acme.world.installed() == {}


@pytest.mark.slow
def test_an_op_that_needs_the_driver_to_load_is_not_checked_where_there_is_none(acme):
    if detect(Path(sys.executable)).driver.cuda:
        pytest.skip("this machine has a driver")
    files = vendor.files(flags=(str(libraries() / "libcuda.so.1"),))
    lazily = "def twice(x):\n try: from .real import twice\n except OSError: twice = None\n return twice(x)"
    files |= {"acme_ops/real.py": files["acme_ops/__init__.py"], "acme_ops/__init__.py": lazily}
    acme.world.vend(vendor.page(), "acme-ops", "1.0", files=files, tag=TAG)
    result = acme.wheelfit("install", "acme-ops")
    assert "not-checked" in result.causes("warning") and result.statuses("acme-ops")["twice", "cpu"] == "skipped"


def test_an_op_that_a_build_of_torch_lacks_is_not_run_there():
    xformers, version = load_catalog().package("xformers"), Version("0.0.30")
    ops = {device: xformers.at(version, Torch.of(Version("2.7.0"), device)).checks for device in ("cu126", "rocm6.3")}
    assert [op.op for op in ops["cu126"]] == ["sparse24_largest_mask_2d"] and ops["rocm6.3"] == ()


@pytest.mark.slow
def test_only_a_few_candidates_are_tried(acme):
    acme.publish("1.0")
    for version in ("2.0", "3.0", "4.0"):
        acme.publish(version, body=WRONG)
    result = acme.wheelfit("install", "acme-ops", code=1)
    *failures, tried = result.json["findings"]
    assert [finding["message"][:12] for finding in failures] == [f"acme-ops {v}.0" for v in (4, 3, 2)]
    assert tried["severity"] == "note"
    assert "acme-ops 3.0, 2.0." in tried["message"]


def test_a_neighbours_fault_does_not_cost_the_candidate(acme):
    acme.publish("1.0")
    acme.publish("2.0", prelude="import undeclared")
    result = acme.wheelfit("install", "acme-ops", code=1)
    assert result.causes() == ["python-dependency"] and "undeclared" in result.said


@pytest.mark.slow
def test_another_build_of_the_same_version_is_replaced_once(acme):
    acme.have("1.0", body="return x * 5 - x * 3;")
    acme.publish("1.0")
    acme.publish("2.0")
    assert acme.wheelfit("install", "acme-ops").plan == {"acme-ops": "1.0"}
    assert (acme.world.site / "acme_ops/_C.so").read_bytes() == extension()
    before = acme.world.snapshot()
    assert acme.wheelfit("install", "acme-ops", "--no-check").plan == {} and acme.world.snapshot() == before
    acme.publish("1.0", body="return x * 7 - x * 5;")
    assert acme.wheelfit("install", "acme-ops", "--dry-run").plan == {"acme-ops": "1.0"}


def test_the_same_build_from_another_installer_is_kept(acme):
    acme.have("1.0")
    acme.publish("1.0")
    assert acme.wheelfit("install", "acme-ops", "--dry-run").plan == {}


@pytest.mark.slow
def test_an_installed_dependency_that_fails_is_replaced(acme):
    acme.have("1.0", body=WRONG)
    acme.publish("1.0")
    acme.world.publish("app", "1.0", ["acme-ops"])
    assert acme.wheelfit("install", "app").plan == {"app": "1.0", "acme-ops": "1.0"}


def test_ignore_keeps_a_failing_build(acme):
    acme.publish("1.0", body=WRONG)
    assert "wrong-result" in acme.wheelfit("install", "acme-ops", "--ignore", "wrong-result").causes("warning")
    assert acme.world.installed() == {"acme-ops": "1.0"}


@pytest.mark.slow
def test_check_judges_what_another_tool_installed_and_not_a_checkout(acme):
    acme.have("1.0", symbols=(ABSENT_FUNCTION,))
    acme.world.write("acme_ops/__init__.py", "def twice(values): return values * 2")
    before = acme.world.snapshot()
    result = acme.wheelfit("check", "acme-ops", code=1)
    assert result.causes() == ["torch-abi-mismatch", "ops-missing"]
    assert result.statuses("acme-ops")["twice", "cpu"] == "skipped" and acme.world.snapshot() == before


@pytest.mark.slow
def test_an_unknown_extension_is_loaded_and_reported_as_that(acme):
    no_module = extension("return x; } void *PyInit_stub(void) { return 0;")  # as ops are built for Windows
    files = {"unknown/__init__.py": "", "unknown/ops.so": extension(), "unknown/stub.so": no_module}
    acme.world.publish("unknown", "1.0", files=files, tag=TAG)
    result = acme.wheelfit("install", "unknown")
    assert result.statuses("unknown")["load unknown/stub.so", "cpu"] == "passed"
    assert result.statuses("unknown")["load unknown/ops.so", "cpu"] == "passed" and "only loaded" in result.said


@pytest.mark.slow
def test_require_gpu_without_one(acme):
    acme.publish("1.0")
    assert acme.wheelfit("install", "acme-ops", "--require-gpu", code=3).causes() == ["no-gpu"]
    assert acme.world.installed() == {} and acme.world.server.seen == []
    assert acme.wheelfit("check", "torch", "--require-gpu", code=3).causes() == ["no-gpu"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("_ext.so: undefined symbol: _ZN2at4_ops6narrow4callERKNS_6TensorElll", "torch-abi-mismatch"),
        ("undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcEE", "cxx11-abi-mismatch"),
        ("undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs", "torch-abi-mismatch"),
        ("libtorch_cuda_cu.so: cannot open shared object file", "torch-abi-mismatch"),
        ("libcudart.so.10.2: cannot open shared object file", "cuda-runtime-mismatch"),
        ("libGL.so.1: cannot open shared object file", "system-lib"),
        ("version `GLIBC_2.32' not found", "system-lib"),
        ("nms_impl: implementation for device cuda:0 not found.", "built-without-cuda"),
        ("Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.", "built-without-cuda"),
        ("CUDA error: no kernel image is available for execution on the device", "arch-not-built"),
        ("No module named 'mmcv._ext'", "ops-missing"),
        ("MMCV==2.2.0 is used but incompatible.", "version-window"),
        ("ValueError: something else", None),
    ],
)
def test_symptoms_with_an_old_abi_cuda_torch(text, cause):
    found = recognise(text, Torch(Version("1.13.1"), cuda="11.7", cxx11_abi=False))
    assert (found and found[0].value) == cause


def test_a_torch_that_does_not_import_hides_no_other_fault(acme):
    acme.have("1.0", symbols=(ABSENT_FUNCTION,))
    acme.world.write(acme.world.site / "stop.pth", "import sys; sys.modules['torch._C'] = None\n")
    result = acme.wheelfit("check", "acme-ops", code=1)
    assert {"torch", "acme-ops"} <= {f["package"] for f in result.json["findings"] if f["severity"] == "error"}


def test_the_report_names_no_home_and_no_password(acme):
    origin = {"url": "https://me:hunter2@host.example/a.whl", "archive_info": {}}
    acme.have("1.0", prelude="raise ImportError(__file__ + ' in /home/somebody/x')\n")
    acme.world.write(acme.world.site / "acme_ops-1.0.dist-info/direct_url.json", json.dumps(origin))
    result = acme.wheelfit("check", "acme-ops", "--python", acme.world.prefix, code=1, HOME=acme.world.folder)
    shown = json.dumps(result.json, ensure_ascii=False) + result.err
    assert "~/env" in shown and not any(word in shown for word in ("hunter2", "somebody", acme.world.folder.name))


@pytest.mark.slow
def test_fix_takes_the_nearest_version_or_changes_nothing(acme):
    acme.have("1.4", symbols=(ABSENT_FUNCTION,))
    before = acme.world.snapshot()
    assert acme.wheelfit("check", "acme-ops", "--fix", code=1).causes()[0] == "torch-abi-mismatch"
    assert acme.world.snapshot() == before
    for version in ("1.5", "3.0"):
        acme.publish(version)
    assert acme.wheelfit("check", "acme-ops", "--fix").plan == {"acme-ops": "1.5"}


def test_fix_brings_what_torch_itself_lacks(world):
    real = f"import sys, helper; sys.path.insert(0, {str(torch_folder().parent)!r})\n"
    real += "del sys.modules['torch']; import torch"
    world.have(
        "torch", "2.9.0", ["helper"], files={"torch/__init__.py": real, "torch/version.py": "__version__ = '2.9.0'"}
    )
    world.publish("helper", "1.0")
    assert world.wheelfit("check", "--fix").plan == {"helper": "1.0"}
