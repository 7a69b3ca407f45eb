"""build and install --build, with the real torch and real compilers."""

import json

import pytest

from tests.support.market import have_torch, library, torch_files
from tests.support.native import ABSENT_FUNCTION, extension
from tests.support.sources import TORCH, needs_cuda_torch, needs_nvcc, tree, write_tree
from tests.support.wheels import make_archive, make_wheel
from wheelfit.build.resources import free_memory
from wheelfit.util.files import sha256_of

OWN_TOOLS = "--no-build-isolation"  # the index of these tests has no setuptools


@pytest.mark.slow
def test_install_builds_only_when_asked_and_once(acme):
    world = acme.world
    world.list_file("acme-ops", make_archive(world.served / "files", "acme_ops", "1.0", tree("False", cuda=False)))
    acme.index_file.write_text(
        acme.index_file.read_text()
        .replace("expect = [", 'devices = ["cpu"]\nexpect = [', 2)
        .partition('[[packages.acme-ops.checks]]\nop = "gpu_only"')[0]
    )
    assert "--build" in acme.wheelfit("install", "acme-ops", code=1).json["alternatives"][-1]["command"]
    assert "acme_ops-1.0.tar.gz" in acme.wheelfit("install", "acme-ops", "--build", "--dry-run").json["would_compile"]
    assert acme.wheelfit("install", "acme-ops", "--build", OWN_TOOLS).statuses("acme-ops")["twice", "cpu"] == "passed"
    world.wheelfit("undo")
    assert world.wheelfit("cache", "clean").json["cache"]["built"] > 0
    assert acme.wheelfit("install", "acme-ops", "--no-check", CXX="absent").plan == {"acme-ops": "1.0"}
    acme.offer_torchs_needs()
    acme.wheelfit("lock", "acme-ops", "--no-check")
    world.wheelfit("mirror", "copy")
    world.wheelfit("cache", "clean", "--built")
    world.wheelfit("undo")
    assert world.wheelfit("sync", "--no-check").plan == {"acme-ops": "1.0"} and list(
        world.folder.glob("copy/**/acme_ops*")
    )


@needs_nvcc
@pytest.mark.slow
def test_a_wheel_with_no_gpu_code_is_not_kept(acme):
    source = write_tree(acme.world, tree("False"))
    assert acme.wheelfit("build", source, "--gpu", "8.0", OWN_TOOLS, code=1).causes() == ["built-without-cuda"]
    assert acme.world.wheelfit("cache", "size").json["cache"]["built"] == 0


@pytest.mark.slow
def test_a_failed_build_shows_the_compilers_error_and_keeps_the_log(acme):
    source = write_tree(acme.world, tree("False", cuda=False) | {"ops.cpp": "#error a fault of its own"})
    result = acme.wheelfit("install", source, "--build", OWN_TOOLS, code=1)
    assert result.causes() == ["build-failed"] and "a fault of its own" in result.said
    assert "a fault of its own" in next(acme.world.folder.glob("cache/*/logs/*.log")).read_text()


@pytest.mark.slow
@needs_cuda_torch
@pytest.mark.parametrize(
    ("release", "trial", "words", "said"),
    [
        ("10.0", "", (), "nvcc 10.0"),
        (TORCH.cuda, "", ("--gpu", "9.0"), "cannot compile for compute capability 9.0"),
        (TORCH.cuda, "echo '#error -- unsupported GNU version! later than 9 are not supported!'; exit 1", (), "g++-9"),
        (TORCH.cuda, "", ("--jobs", "100000"), "GB are free"),
    ],
)
def test_what_cannot_work_is_refused_before_any_of_the_source_runs(acme, release, trial, words, said):
    script = (
        f"#!/bin/sh\ncase $1 in --version) echo release {release},;; --list*) echo sm_80;; *) {trial or ':'};; esac\n"
    )
    acme.world.write("kit/bin/nvcc", script).chmod(0o755)
    source = write_tree(acme.world, tree() | {"setup.py": "raise SystemExit('it ran')"})
    result = acme.wheelfit("build", source, "--gpu", "8.0", *words, code=1, CUDA_HOME=acme.world.folder / "kit")
    assert result.causes() == ["toolchain-mismatch"] and said in result.said


def test_a_jobs_memory_limit_counts(tmp_path):
    files = {
        "proc/meminfo": "MemAvailable:   64000000 kB",
        "proc/self/cgroup": "0::/slurm/job/step",
        "sys/fs/cgroup/slurm/job/memory.max": "8000000000",
        "sys/fs/cgroup/slurm/job/step/memory.max": "max",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == 8


def cpu_tree(name="acme-ops", requires=()):
    module, files = name.replace("-", "_"), tree("False", cuda=False)
    files["setup.py"] = files["setup.py"].replace("packages=", f"install_requires={list(requires)}, packages=")
    return {
        path.replace("acme_ops", module): text.replace("acme_ops", module).replace("acme-ops", name)
        for path, text in files.items()
    }


@pytest.mark.slow
def test_builds_are_steps_of_the_plan(acme):
    world = acme.world
    world.publish("lib", "1.0")
    for name, requires in ("one", ["lib"]), ("two", []):
        for path, text in cpu_tree(name, requires).items():
            world.write(f"{name}/{path}", text)
    words = "install", "./one", "./two", "--build", OWN_TOOLS
    planned = world.wheelfit(*words, "--dry-run")
    assert planned.plan == {"one": "1.0", "two": "1.0", "lib": "1.0"}
    assert all(str(world.folder / name) in planned.json["would_compile"] for name in ("one", "two"))
    assert world.wheelfit(*words, "lib>1", code=1).causes() == ["not-found"]
    assert not list(world.folder.glob("cache/*/logs/*"))  # nothing has been compiled so far
    assert world.wheelfit(*words).plan == planned.plan
    assert (
        json.loads((world.site / "one-1.0.dist-info/direct_url.json").read_text())["url"]
        == (world.folder / "one").as_uri()
    )


@pytest.mark.slow
def test_a_setup_py_that_tells_nothing_without_a_compiler_is_compiled_first(acme):
    files = cpu_tree()
    files["setup.py"] = files["setup.py"].replace(
        "setup(\n", "CppExtension('x', []), __import__('os').environ['MAX_JOBS']\nsetup(\n"
    )
    words = "install", write_tree(acme.world, files), "--build", OWN_TOOLS, "--no-check"
    acme.world.publish("lib", "1.0")
    planned = acme.world.wheelfit(*words, "lib", "--dry-run")
    assert planned.plan == {"lib": "1.0"} and planned.json["would_compile"]
    assert acme.world.wheelfit(*words).plan == {"acme-ops": "1.0"}


BACKEND = """
import os, shutil
import torch
from torch.utils import cpp_extension

def build_wheel(out):
    cpp_extension.CppExtension("ext", [])
    return os.path.basename(shutil.copy(f"for-{torch.__version__}/ext-1.0-py3-none-any.whl", out))
"""
CPP_EXTENSION = "class BuildExtension:\n    build_extensions = None\ndef CppExtension(*_): pass\n"


def test_a_torch_that_is_still_to_come_is_compiled_against_and_the_environment_changes_once(world):
    world.publish("ninja", "1.0")
    world.publish("setuptools", "1.0")
    more = {
        "torch/__init__.py": "from .version import *; from .version import __version__",
        "torch/utils/__init__.py": "",
        "torch/utils/cpp_extension.py": CPP_EXTENSION,
    }
    for version in ("2.4.0", "2.7.1"):
        world.vend(
            "download.pytorch.org/whl/cpu/torch", "torch", f"{version}+cpu", files=torch_files(version, "cpu") | more
        )
        make_wheel(
            world.folder / f"source/for-{version}+cpu",
            "ext",
            "1.0",
            files={"ext/__init__.py": f"torch = {version!r}", "ext/_C.so": library()},
        )
    project = '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write_tree(world, {"pyproject.toml": project, "backend.py": BACKEND})
    have_torch(world, "2.7.1", "cpu")
    for path, text in more.items():
        world.write(world.site / path, text)
    before = world.snapshot()
    result = world.wheelfit("install", "torch==2.4.0+cpu", "./source", "--build", "--no-check")
    assert (
        result.plan == {"torch": "2.4.0+cpu", "ext": "1.0"}
        and world.evaluate("import ext; print(ext.torch)") == "2.4.0"
    )
    world.wheelfit("undo")
    assert world.snapshot() == before


@pytest.mark.slow
def test_fix_compiles_only_with_build_and_not_in_a_dry_run(acme):
    world = acme.world
    acme.index_file.write_text(
        acme.index_file.read_text()
        .replace("expect = [", 'devices = ["cpu"]\nexpect = [', 2)
        .partition('[[packages.acme-ops.checks]]\nop = "gpu_only"')[0]
    )
    world.list_file("acme-ops", make_archive(world.served / "files", "acme_ops", "1.0", cpu_tree()))
    acme.have("1.0", symbols=(ABSENT_FUNCTION,))
    before, words = world.snapshot(), ("check", "acme-ops", "--fix", OWN_TOOLS)
    assert acme.wheelfit(*words, "--build", "--dry-run", code=1).json["would_compile"] and world.snapshot() == before
    assert acme.wheelfit(*words, "--build").statuses("acme-ops")["twice", "cpu"] == "passed"


@pytest.mark.slow
def test_lock_compiles_when_asked_and_sync_then_needs_no_compiler(acme):
    world, source = acme.world, write_tree(acme.world, tree("False", cuda=False))
    acme.offer_torchs_needs()
    assert "--build" in str(world.wheelfit("lock", source, OWN_TOOLS, code=1).json)
    world.wheelfit("lock", source, "--build", OWN_TOOLS, "--no-check")
    world.wheelfit("cache", "clean", "--built")
    assert not world.wheelfit("lock", CXX="absent").json["lock"]["written"]
    assert world.wheelfit("sync", CXX="absent").plan == {"acme-ops": "1.0"}


@pytest.mark.slow
def test_a_build_for_another_torch_is_not_overwritten_and_the_folder_serves_for_f(acme):
    world, source = acme.world, write_tree(acme.world, tree("False", cuda=False))
    world.wheelfit("build", source, "-o", "first", OWN_TOOLS)
    (ours,) = (world.folder / "first").glob("*.whl")
    files = {"acme_ops/__init__.py": "", "acme_ops/_C.so": extension(symbols=(ABSENT_FUNCTION,))}
    other = make_wheel(world.folder / "dist", "acme-ops", "1.0", files=files, tag=ours.stem.split("-", 2)[2])
    before = other.read_bytes()
    for _ in range(2):
        world.wheelfit("build", source, "-o", "dist", OWN_TOOLS)
    assert other.read_bytes() == before and len(list(other.parent.rglob("*.whl"))) == 2
    world.wheelfit("cache", "clean", "--built")
    assert world.wheelfit("install", "acme-ops", "-f", "dist").plan == {"acme-ops": "1.0"}
    assert world.evaluate("import acme_ops; print(acme_ops.library.twice(2))") == "4.0"


@pytest.mark.slow
def test_the_hash_of_an_extensions_sdist_holds_through_its_build(acme):
    world = acme.world
    sdist = world.list_file("acme-ops", make_archive(world.served / "files", "acme_ops", "1.0", cpu_tree()))
    words = ("install", "-r", "requirements.txt", "--build", "--no-check", OWN_TOOLS)
    world.write("requirements.txt", f"acme-ops==1.0 --hash=sha256:{'0' * 64}\n")
    assert world.wheelfit(*words, code=1).causes() == ["hash-mismatch"]
    world.write("requirements.txt", f"acme-ops==1.0 --hash=sha256:{sha256_of(sdist)}\n")
    assert world.wheelfit(*words).plan == {"acme-ops": "1.0"}
