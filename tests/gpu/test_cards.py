"""Machines with several cards, and cards and torches that are at fault. These run on the simulated GPU alone."""

import pytest

from tests.gpu import twice
from tests.gpu.compiler import Compiler
from tests.gpu.conftest import TARGET
from tests.support import acme as vendor
from tests.support.native import TAG, container, extension
from tests.support.sources import SETUP, needs_nvcc, write_tree
from tests.support.world import run, snapshot

pytestmark = pytest.mark.slow

A10, T4 = "NVIDIA A10:86", "Tesla T4:75"
USE_IT = "import acme_ops, torch; print(acme_ops.twice(torch.tensor([21.0], device='cuda')).item())"


@pytest.fixture
def compiler(compiler):
    return Compiler(TARGET, 80, compiler.folder)


def on_gpus(result, op="twice", package="acme-ops"):
    return {
        device: status for (name, device), status in result.statuses(package).items() if name == op and device != "cpu"
    }


def test_only_the_named_card_is_checked_and_the_other_gets_a_warning(acme, publish, simulate):
    simulate(f"{T4};{A10};{T4}")
    publish("1.0", "own")
    refused = acme.wheelfit("install", "acme-ops", code=1)
    assert refused.causes() == ["arch-not-built"] and "--gpu 8.6" in refused.said
    result = acme.wheelfit("install", "acme-ops", "--gpu", "A10", CUDA_VISIBLE_DEVICES="2,1")
    assert on_gpus(result) == {"cuda:1": "passed"} and result.causes("warning") == ["not-checked"]
    assert "Tesla T4 (7.5) is visible" in result.said and "CUDA_VISIBLE_DEVICES=1\n" in result.said + "\n"


def test_require_gpu_with_no_named_card_here_refuses_at_once(acme, simulate):
    simulate(T4)
    assert acme.wheelfit("install", "acme-ops", "--gpu", "A10", "--require-gpu", code=3).causes() == ["no-gpu"]


def test_a_full_or_busy_card_gives_way_to_another_of_its_kind(acme, publish, simulate):
    simulate(f"{A10};{A10};{A10}", full=0, busy=1)
    publish("1.0", "own")
    result = acme.wheelfit("install", "acme-ops", "--require-gpu")
    assert on_gpus(result) == {"cuda:2": "passed"} and result.causes("warning") == []


def test_a_kind_whose_cards_are_all_full_is_not_checked(acme, publish, simulate):
    simulate(A10, full=0)
    publish("1.0", "own")
    result = acme.wheelfit("install", "acme-ops")
    assert on_gpus(result) == {"cuda:0": "skipped"} and result.causes("warning") == ["gpu-unusable"]


@pytest.mark.parametrize(
    ("library", "call", "control"),
    [("cublas", "x @ x", "matmul"), ("cudnn", "torch.conv2d(x[None, None], x[None, None])", "conv2d")],
)
def test_a_fault_in_torchs_own_library_is_torchs_and_reverses_nothing(acme, compiler, simulate, library, call, control):
    simulate(A10, broken=library)
    files = twice.files(compiler, "own")
    files["acme_ops/__init__.py"] += (
        f"def twice(v):\n    x = v[None, :1]; v.numel() > 1 and {call}\n    return torch.ops.acme.twice(v)"
    )
    for version in ("1.0", "2.0"):
        acme.world.vend(vendor.page(), "acme-ops", version, files=files, tag=TAG)
    result = acme.wheelfit("install", "acme-ops")
    assert result.plan == {"acme-ops": "2.0"} and on_gpus(result, control, "torch") == {"cuda:0": "failed"}
    assert (on_gpus(result), on_gpus(result, "zero")) == ({"cuda:0": "skipped"}, {"cuda:0": "passed"})
    assert [(f["cause"], f["package"]) for f in result.json["findings"] if f["severity"] == "warning"] == [
        ("gpu-unusable", "torch")
    ]


def test_a_card_that_torch_has_no_code_for_is_torchs_fault_alone(acme, compiler, simulate):
    simulate("Tesla K40:35")
    acme.world.have("acme-ops", "1.0", files=twice.files(compiler, "own"), tag=TAG)
    findings = acme.wheelfit("check", "acme-ops", code=1).json["findings"]
    assert [(f["cause"], f["package"]) for f in findings if f["severity"] != "note"] == [
        ("torch-arch-not-built", "torch")
    ]


def test_fix_with_require_gpu_changes_nothing_unless_the_ops_ran_there(acme, publish, simulate):
    acme.have("1.0", gpu_code=b"")
    publish("1.0", "own")
    before = acme.world.snapshot()
    assert acme.wheelfit("check", "acme-ops", "--fix", "--require-gpu", code=3).causes() == ["no-gpu"]
    simulate(A10, busy=0)
    assert acme.wheelfit("check", "acme-ops", "--fix", "--require-gpu", code=3).causes()[0] == "gpu-unusable"
    assert acme.world.snapshot() == before


def test_of_libraries_for_one_generation_each_any_one_may_load(world, simulate):
    simulate(f"{A10};{T4}")
    world.share_torch()
    files = {f"unknown/sm{arch}.so": extension(gpu_code=container(f"sm_{arch}")) for arch in (75, 80)}
    world.publish("unknown", "1.0", ["torch"], files={"unknown/__init__.py": "", **files}, tag=TAG)
    shown = world.plainly("install", "unknown").out
    assert (
        "cuda:0  loaded   the GPU code of unknown/sm80.so" in shown
        and "cuda:1  loaded   the GPU code of unknown/sm75.so" in shown
    )
    assert "the GPU code of unknown was loaded on cuda:" in shown


def test_founding_failure_2_a_build_for_the_build_nodes_gpu_alone(acme, compiler, publish, simulate):
    world, nodes = acme.world, []
    world.have("acme-ops", "1.0", files=twice.files(compiler, "own"), tag=TAG)
    for card in (A10, T4):
        simulate(card)
        nodes += ["--target", world.write(card, world.wheelfit("env").out)]
    assert "CUDA error: no kernel image is available for execution on the device" in world.error_of(USE_IT)
    simulate(A10)
    publish("1.0", "ptx")
    assert on_gpus(acme.wheelfit("check", "acme-ops", "--fix", *nodes)) == {"cuda:0": "passed"}
    simulate(T4)
    assert world.evaluate(USE_IT) == "42.0"


@needs_nvcc
def test_founding_failure_4_a_setup_py_that_compiles_cuda_only_where_it_sees_a_gpu(acme, simulate):
    world, condition = acme.world, "torch.cuda.is_available() and CUDA_HOME is not None"
    setup = SETUP.format(condition=condition, version="1.0").replace("-std=c++11", "-O0")
    files = {"setup.py": setup, "acme_ops/__init__.py": twice.MODULE}
    files |= {"ops.cpp": (twice.HERE / "twice.cpp").read_text(), "kernel.cu": (twice.HERE / "twice.cu").read_text()}
    source = write_tree(world, files)
    login_node = dict(world.variables)
    build = ["setup.py", "-q", "build_ext", "--inplace", "egg_info"]
    run([world.python, *build], login_node, 0, cwd=source)
    simulate(T4)
    assert "RuntimeError: Not compiled with GPU support" in world.error_of(
        f"import sys; sys.path[:0] = [{str(source)!r}]; {USE_IT}"
    )
    on_the_node, world.variables, before = world.variables, login_node, snapshot(source)
    result = acme.wheelfit("install", source, "--build", "--gpu", "T4", "--no-build-isolation")
    assert (result.json["binaries"][0]["cubins"], result.json["binaries"][0]["ptx"]) == (["75"], ["75"])
    world.variables = on_the_node
    assert snapshot(source) == before and world.evaluate(USE_IT) == "42.0"
