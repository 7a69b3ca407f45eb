"""A CUDA extension that is compiled against a torch for the CPU. The logs stand in for its setup.py."""

import shlex

import pytest

from tests.quick.test_instructions import extension, write
from tests.support.market import have_torch
from wheelfit.build.backend import not_built

OLD_TORCH = """
  File "/env/torch/utils/cpp_extension.py", line 381, in _check_cuda_version
    torch_cuda_version = packaging.version.parse(torch.version.cuda)
  File "/env/pkg_resources/_vendor/packaging/version.py", line 198, in __init__
    match = self._regex.search(version)
TypeError: expected string or bytes-like object
"""


@pytest.fixture
def machine(machine_with, monkeypatch):
    monkeypatch.delenv("FORCE_CUDA", raising=False)
    monkeypatch.setattr("wheelfit.build.nvcc.host_compilers", lambda: ["c++"])
    machine = machine_with(stocked=True)
    have_torch(machine, "2.7.1", "cpu")
    write(extension("ops", "ops"))
    return machine


@pytest.fixture
def failing_with(monkeypatch):
    """Makes each compilation fail with a log. Returns a list that gets each one's variables."""

    def fail_with(log):
        variables = []

        def build_project(project, *more):
            variables.append(project.variables)
            more[-1].log.write_text(log)
            raise not_built(project.label, log.splitlines()[-1])

        monkeypatch.setattr("wheelfit.build.extension.build_project", build_project)
        return variables

    return fail_with


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (OLD_TORCH, "cpu-torch"),
        ("OSError: CUDA_HOME environment variable is not set.", "cpu-torch"),
        ("NotImplementedError: Cuda is not availabel", "cpu-torch"),
        ("    assert torch.cuda.is_available()\nAssertionError", "cpu-torch"),
        ("/usr/bin/ld: cannot find -lc10_cuda\nerror: command 'g++' failed", "cpu-torch"),
        ("a.cpp:1:10: fatal error: cuda_runtime_api.h: No such file\nRuntimeError: Error compiling", "cpu-torch"),
        ("No CUDA runtime is found\ncuda/a.h:3:1: error: expected ';'\nRuntimeError: Error compiling", "build-failed"),
        ("FileNotFoundError: No such file or directory: '/home/gpu/cuda/README.md'", "build-failed"),
    ],
)
def test_torch_is_blamed_only_if_the_build_asked_for_cuda(machine, failing_with, log, cause):
    failing_with(log)
    assert machine.wheelfit("build", "repo/ops").causes() == [cause]


def test_the_advice_gets_the_same_torch_for_cuda(machine, failing_with):
    failing_with(OLD_TORCH)
    [error] = machine.wheelfit("build", "repo/ops").json["findings"]
    advised = shlex.split(error["fix"].partition(": wheelfit ")[2])
    assert machine.wheelfit(*advised, "--dry-run").plan["torch"] == "2.7.1+cu126"


def test_force_cuda_is_set_only_to_overrule_the_users(machine, failing_with, monkeypatch):
    variables = failing_with("Stopped")
    machine.wheelfit("build", "repo/ops")
    monkeypatch.setenv("FORCE_CUDA", "1")
    machine.wheelfit("build", "repo/ops")
    assert [each.get("FORCE_CUDA") for each in variables] == [None, "0"]


def test_explain_knows_the_error_of_an_older_torch(machine):
    write({"log.txt": OLD_TORCH})
    assert machine.wheelfit("explain", "repo/log.txt").causes() == ["cpu-torch"]
