"""The checks of packages that bring GPU code of their own. The GPU is simulated."""

import importlib.util
import shutil

import pytest

from tests.simgpu import driver_only, simulated
from tests.support.market import torch_files
from tests.support.native import compile_c
from tests.test_docker_step import run_step
from wheelfit.catalog.load import load_catalog

pytestmark = pytest.mark.slow

CATALOG = """
[[packages.fast.device-checks]]
op = "twice"
serves-on-cpu = {serves_on_cpu}
preload = "import fast; fast.preload()"
code = '''
import fast
doubled, ran_on = fast.twice(2, gpu)
result = doubled
if gpu is not None and ran_on == "CPU":
    raise RuntimeError("it fell back to the CPU")
'''
expect = [4]
"""
LOAD = "ctypes.CDLL(os.path.join(__path__[0], '../nvidia/cu13/lib/libcublas.so.99'))"
FAST = """
import ctypes, os
def preload():
    {preload}
def twice(number, gpu):
    try:
        if gpu is not None:
            ctypes.CDLL("libcublas.so.99")
            return 2 * number, "CUDA"
    except OSError as error:
        print("Failed to load the provider with error:", error)
    return 2 * number, "CPU"
"""
A10 = "NVIDIA A10:86"


def put_on(world, gpu):
    world.variables = {name: value for name, value in (world.variables | gpu).items() if value}


def with_fast(world, serves_on_cpu="false", preload="pass", cards=A10):
    """Publish a package that falls back to the CPU as onnxruntime does. Return the options that name its check."""
    for version in ("1.0", "2.0"):
        world.publish("fast", version, files={"fast/__init__.py": FAST.format(preload=preload)})
    if cards:
        put_on(world, driver_only(cards))
    return "--indexes", world.write("fast.toml", CATALOG.format(serves_on_cpu=serves_on_cpu))


def have_cublas(world):
    library = compile_c("int gemm;", "-Wl,-soname,libcublas.so.99")
    world.have("nvidia-cublas", "99", files={"nvidia/cu13/lib/libcublas.so.99": library})


def have_torch(world, device, init=""):
    world.have("torch", "2.11.0", files=torch_files("2.11.0", device) | {"torch/__init__.py": init})


def details(result):
    return {check["device"]: check["detail"] for check in result.json["checks"] if check["op"] == "twice"}


def test_a_fall_back_to_the_cpu_fails_and_says_why(world):
    result = world.wheelfit("install", "fast", *with_fast(world), code=1)
    assert "it fell back to the CPU (libcublas.so.99: cannot open shared object file" in result.said
    assert world.installed() == {}


@pytest.mark.parametrize("torch", [None, "cpu"])
def test_it_needs_no_torch_that_can_use_the_gpu(world, torch):
    options = with_fast(world)
    have_cublas(world)
    if torch:
        have_torch(world, torch, "raise SystemExit('imported')")
    path = f"{world.variables['LD_LIBRARY_PATH']}:{world.site}/nvidia/cu13/lib"
    result = world.wheelfit("install", "fast", *options, LD_LIBRARY_PATH=path)
    assert details(result) == {"cpu": "CPU", "cuda:0": "CUDA"} and "system-lib" not in result.causes("warning")


@pytest.mark.parametrize("way", ["after `import torch`", "after `import fast; fast.preload()`", "in LD_LIBRARY_PATH"])
def test_a_warning_says_what_made_it_find_its_libraries(world, way):
    options = with_fast(world, preload=LOAD if "preload" in way else "pass")
    have_cublas(world)
    if "torch" in way:
        have_torch(world, "cu130", f"import ctypes, os; {LOAD}")
    result = world.wheelfit("install", "fast", *options, "--ignore", "torch-arch-not-built")
    assert details(result)["cuda:0"] == "CUDA" and "system-lib" in result.causes("warning") and way in result.said


def test_one_that_serves_on_the_cpu_must_pass_only_if_a_gpu_is_required(world):
    options = with_fast(world, serves_on_cpu="true")
    result = world.wheelfit("install", "fast", *options)
    assert result.plan == {"fast": "2.0"} and result.statuses("fast")["twice", "cuda:0"] == "failed"
    assert "fell back to the CPU" in result.said and "check fast --fix --require-gpu" in result.said
    world.wheelfit("check", "fast", "--require-gpu", *options, code=1)


def test_a_dependency_must_pass_only_if_an_extra_asked_for_it(world):
    options = with_fast(world)
    world.publish("app", "1.0", ["fast"])
    world.publish("tool", "1.0", ["fast; extra == 'gpu'"])
    assert "fell back to the CPU" in world.wheelfit("install", "tool[gpu]", *options, code=1).said
    assert world.wheelfit("install", "app", *options).statuses("fast") == {("twice", "cuda:0"): "failed"}


def test_without_a_gpu_the_cpu_twin_runs_and_the_rest_is_reported_as_not_run(world):
    result = world.wheelfit("install", "fast", *with_fast(world, cards=None), CUDA_VISIBLE_DEVICES="")
    assert [result.statuses("fast")["twice", device] for device in ("cpu", "cuda")] == ["passed", "skipped"]
    assert "no GPU was checked" in result.said


def test_the_dockerfile_step_runs_it_too(world):
    options = with_fast(world, cards=None)
    world.wheelfit("lock", "fast", "--no-check", *options)
    assert "1 ops passed on the CPU" in run_step(world, *options).err


def test_every_shipped_check_is_valid_python():
    for package in load_catalog().packages.values():
        for row in package.device_checks:
            assert "result" in compile(f"{row.preload or ''}\n{row.check.code}", package.name, "exec").co_names


@pytest.fixture
def triton(world):
    """The tests' own torch and Triton."""
    if not importlib.util.find_spec("triton"):
        pytest.skip("the installed torch has no Triton")
    world.share_torch()
    world.guard.allow("home/.triton", "home/.triton/*")
    return world


def test_tritons_kernel_is_right_in_its_interpreter(triton):
    check = load_catalog().package("triton").device_checks[0].check
    program = triton.write("kernel.py", f"from torch import Tensor as tensor\n{check.code}\nprint(result.tolist())")
    triton.variables["TRITON_INTERPRET"] = "1"
    assert triton.evaluate(f"import runpy; runpy.run_path({str(program)!r})") == str(list(check.expect))


def test_triton_is_not_blamed_for_the_machines_lack_of_a_compiler_or_of_headers(triton):
    put_on(triton, simulated(A10))
    result = triton.wheelfit("check", "triton", code=1, PATH=triton.folder)
    assert result.causes() == ["toolchain-mismatch"] and "there is no C compiler" in result.said

    blind = triton.write("cc", f'#!/bin/sh\nexec {shutil.which("gcc")} -I{_cuda_headers()} "$1"\n')
    blind.chmod(0o755)
    result = triton.wheelfit("install", "triton", "--no-index", code=1, CC=blind)
    assert result.causes() == ["toolchain-mismatch"] and "has no headers" in result.said and "-dev" in result.said
    assert "Trying" not in result.err

    assert triton.wheelfit("install", "torch", "--no-index", PATH=triton.folder).statuses("triton") == {}


def _cuda_headers():
    return f"{importlib.util.find_spec('triton').submodule_search_locations[0]}/backends/nvidia/include"
