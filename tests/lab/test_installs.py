"""Real extensions into real old torches. Afterwards the user's own code must work."""

import subprocess
import sys
import zipfile

import pytest

from tests.lab.lab import MM, SITE, pypi_wheel, run
from tests.support.wheels import make_wheel, write_wheel
from tests.support.world import ROOT
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.patches import patched
from wheelfit.catalog.version_asserts import read_version_asserts

pytestmark = pytest.mark.lab

NMS = "assert nms(torch.tensor([[0., 0, 9, 9], [1, 1, 9, 9]]), torch.tensor([.9, .8]), .5)[1].numpy().tolist() == [0]"
MMCV_FULL = f"import mmcv; from mmcv.ops import nms; {NMS}; assert mmcv.Config(dict(a=1)).pretty_text == 'a = 1\\n'"
JOBS = [
    ("torch1.13-cpu", "mmcv-full", {"mmcv-full": "1.7.1"}, MMCV_FULL),
    ("torch1.11-cpu-py38", "mmcv-full", {"mmcv-full": "1.5.3"}, MMCV_FULL),
    ("torch2.1-cpu", "mmdet", {"mmcv": "2.1.0"}, f"import mmdet.apis; from mmcv.ops import nms; {NMS}"),
    ("torch2.1-cpu", "torch-scatter torch-sparse torch-cluster", {"torch-scatter": "2.1.2+pt21cpu"},
     "import torch_sparse, torch_cluster; assert torch_cluster.knn_graph(torch.eye(3), 1).shape == (2, 3)"),
    ("torch1.13-cpu", "detectron2", {"detectron2": "0.6+cpu"},
     "import detectron2.data, detectron2.model_zoo; torch.ones(1).numpy()"),
    ("torch1.6-cu102-py37", "torchvision", {"torchvision": "0.7.0"}, "import torchvision.ops"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "request_", "expected", "code"), JOBS, ids=[f"{j[0]}-{j[1]}" for j in JOBS])
def test_the_job_leaves_working_ops(lab, name, request_, expected, code):
    python = lab.copy(name)
    result = lab.wheelfit(python, "install", *request_.split())
    assert expected.items() <= result.plan.items() and "torch" not in result.plan
    lab.run(python, "-c", f"import torch; {code}")
    complaints = lab.run(python, "-m", "pip", "check", code=None).out.splitlines()
    assert [line for line in complaints if "opencv" not in line and "No broken" not in line] == []
    assert lab.wheelfit(python, "install", *request_.split(), "--dry-run").plan == {}


def test_a_machine_with_no_libgl(lab):
    python, slim = lab.copy("torch1.13-cpu"), {"LD_LIBRARY_PATH": lab.folder}
    (lab.folder / "libGL.so.1").write_text("found first, and no library")
    assert "opencv-python-headless" in lab.wheelfit(python, "install", "mmcv-full", **slim).plan
    lab.run(python, "-c", f"import torch; {MMCV_FULL}", **slim)


def test_a_cuda_torch_with_no_gpu(lab):
    python = lab.copy("torch1.6-cu102-py37")
    assert lab.wheelfit(python, "install", "torchvision", "--require-gpu", code=3).causes() == ["no-gpu"]
    result = lab.wheelfit(python, "install", "torchvision")
    assert result.causes("warning") == ["no-gpu"] and result.statuses("torchvision")["nms", "cuda"] == "skipped"


def test_a_wheel_for_another_torch_and_undo_leave_every_byte(lab):
    python = lab.copy("torch2.1-cpu")
    before = lab.snapshot(python)
    assert lab.wheelfit(python, "install", "mmcv-full", code=1).causes() == ["torch-abi-mismatch"]
    assert lab.snapshot(python) == before
    lab.wheelfit(python, "install", "mmcv")
    lab.wheelfit(python, "undo")
    assert lab.snapshot(python) == before


def test_a_wrong_build_of_the_same_version_is_replaced(lab):
    """pip installs torch 1.12's library under the name and version of torch 1.13's."""
    python, library = lab.copy("torch1.13-cpu"), "mmcv/_ext.cpython-310-x86_64-linux-gnu.so"
    right, other = (next((SITE / MM / "cpu" / t).glob("mmcv_full*cp310*")) for t in ("torch1.13.0", "torch1.12.0"))
    with zipfile.ZipFile(right) as wheel, zipfile.ZipFile(other) as donor:
        members = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("RECORD")}
        wrong = write_wheel(lab.folder / right.name, members | {library: donor.read(library)})
    lab.run(python, "-m", "pip", "install", "--no-deps", wrong)
    assert "torch-abi-mismatch" in lab.wheelfit(python, "check", "mmcv-full", code=1).causes()
    assert lab.wheelfit(python, "install", "mmcv-full").plan["mmcv-full"] == "1.7.1"
    lab.run(python, "-c", f"import torch; {MMCV_FULL}")
    before = lab.snapshot(python)
    assert lab.wheelfit(python, "install", "mmcv-full").plan == {} and lab.snapshot(python) == before


def test_python_3_6(lab):
    prefix = lab.folder / "py36"
    lab.fetch(run, "micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", "python=3.6")
    result = lab.wheelfit(prefix, "install", "yapf==0.32.0", "termcolor==1.1.0")  # the second is an archive
    assert result.json["target"]["python"].startswith("3.6.")
    assert lab.run(prefix / "bin/yapf", "--version").out == "yapf 0.32.0\n"
    assert lab.wheelfit(prefix, "check", "termcolor").statuses("termcolor") == {("import termcolor", "cpu"): "passed"}


def test_wheelfit_runs_outside_its_checkout(lab):
    subprocess.run([sys.executable, "-m", "venv", lab.folder / "tool"], check=True)
    lab.run(lab.folder / "tool/bin/pip", "install", ROOT)
    found = lab.run(lab.folder / "tool/bin/wheelfit", "find", "mmcv", "--python", lab.python("torch2.1-cpu"))
    assert "/cpu/torch2.1.0/mmcv-2.2.0-cp310" in found.out
    on_path = {"PATH": lab.folder / "tool/bin", "VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    assert "No Python was found" in lab.run(lab.folder / "tool/bin/wheelfit", "env", code=2, **on_path).err


def test_an_extension_that_names_no_torch_brings_the_one_it_was_built_for(lab):
    builder, site = lab.python("torch1.13-cu117"), lab.folder / "site"
    torch = builder.parents[1] / "lib/python3.10/site-packages/torch"
    (lab.folder / "op.cpp").write_text(
        "#include <ATen/core/Tensor.h>\n#include <torch/library.h>\n"
        'TORCH_LIBRARY(own, m) { m.def("twice", [](const at::Tensor& x) { return x.mul(2); }); }'
    )
    flags = ["-shared", "-fPIC", "-std=c++14", "-D_GLIBCXX_USE_CXX11_ABI=0", f"-I{torch}/include", f"-L{torch}/lib"]
    lab.run("g++", "op.cpp", *flags, "-lc10", "-ltorch_cpu", "-o", "op.so")
    files = {
        "own_ops/__init__.py": "import torch; torch.ops.load_library(__path__[0] + '/_C.so')",
        "own_ops/_C.so": (lab.folder / "op.so").read_bytes(),
    }
    make_wheel(site / "cu117/1.13", "own-ops", "1.0", files=files, tag="cp310-cp310-linux_x86_64")
    (lab.folder / "own.toml").write_text(
        f"""
        indexes.own = {{ page = "{site.as_uri()}/{{device}}/{{torch_minor}}/", packages = ["own-ops"] }}
        [packages.own-ops]
        compiled = ["own_ops/_C.*"]
        imports = ["own_ops"]
        [[packages.own-ops.checks]]
        op = "twice"
        code = "result = torch.ops.own.twice(tensor([4]))"
        expect = [8]
        devices = ["cpu"]
        """
    )
    result = lab.wheelfit(builder, "install", "own-ops", "--indexes", "own.toml", "--venv", "empty")
    assert result.plan["torch"] == "1.13.1" and result.statuses("own-ops")["twice", "cpu"] == "passed"


def test_check_finds_both_faults_that_pip_left_and_mends_them(lab):
    python = lab.copy("torch1.13-cpu")
    lab.run(python, "-m", "pip", "install", "--no-compile", "mmcv-full==1.7.0", "-f", SITE / MM / "cpu/torch1.12.0")
    assert {"torch-abi-mismatch", "numpy-abi"} <= set(lab.wheelfit(python, "check", code=1).causes())
    assert lab.wheelfit(python, "check", "--fix").plan["mmcv-full"] == "1.7.1"
    lab.run(python, "-c", f"import torch; {MMCV_FULL}")


def test_mmdet_beside_a_lite_mmcv_is_mended(lab):
    python = lab.copy("torch2.1-cpu")
    lab.run(python, "-m", "pip", "install", "--no-compile", "mmcv-lite", "mmdet")
    assert "mmcv-lite has no compiled ops" in lab.wheelfit(python, "check", code=1).said
    plan = lab.wheelfit(python, "check", "--fix").plan
    assert (plan["mmcv"], plan["mmcv-lite"]) == ("2.1.0", None) and "mmdet" not in plan


def test_mmdet_is_patched_for_the_last_mmcv_and_undone(lab):
    python = lab.copy("torch2.1-cpu")
    before, request = lab.snapshot(python), ("install", "mmdet==3.3.0", "mmcv==2.2.0")
    assert "--patch" in lab.wheelfit(python, *request, "--dry-run", code=1).json["alternatives"][0]["command"]
    assert lab.wheelfit(python, *request, "--patch").statuses("mmdet")["inference_detector", "cpu"] == "passed"
    lab.wheelfit(python, "undo")
    assert lab.snapshot(python) == before


def test_every_patch_applies_to_the_releases_that_it_names():
    for patch in load_catalog().patches:
        for version in patch.versions:
            with zipfile.ZipFile(pypi_wheel(f"{patch.package}=={version}", "3.10", "linux")) as wheel:
                text = patched(wheel.read(patch.file).decode(), [patch])
            compile(text, patch.file, "exec")
            assert not patch.needed_with or "2.2.0" in read_version_asserts(text)["mmcv"]
