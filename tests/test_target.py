import ast
import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.tags import Tag, sys_tags

from tests.simgpu import driver_only
from tests.support.world import ROOT, run
from wheelfit.findings import WheelfitError
from wheelfit.target.describe import parse_build, with_interpreter
from wheelfit.target.detect import detect, read_torch
from wheelfit.target.nvidia import parse_gpu
from wheelfit.target.tags import ranked_tags

MIXED = "NVIDIA A10:86;Tesla T4:75;NVIDIA A10:86"


@pytest.mark.slow
def test_env_agrees_with_torch_itself_and_writes_nothing(world):
    world.share_torch()
    before = world.snapshot()
    target = world.wheelfit("env").json["target"]
    asked = "import torch, json; print(json.dumps([torch.version.cuda, torch._C._GLIBCXX_USE_CXX11_ABI]))"
    assert [target["cuda"], target["cxx11_abi"]] == json.loads(world.evaluate(asked))
    assert target["torch"] == version("torch").partition("+")[0]
    assert (target["python"], target["kind"]) == ("{}.{}.{}".format(*sys.version_info), "venv")
    assert world.snapshot() == before


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("__version__ = '2.1.2.post104'\ncuda = None\nhip = None", ("2.1.2", "cpu")),
        ("__version__ = '2.1.0a0+32f93b1'\ncuda = '12.2'", ("2.1.0", "cu122")),
        ("__version__ = '1.3.0'\ncuda = '10.1.243'", ("1.3.0", "cu101")),
        (
            "__version__ = '2.5.1+rocm6.2'\ncuda: Optional[str] = None\nhip: str = '6.2.41133-dd7f'",
            ("2.5.1", "rocm6.2"),
        ),
    ],
)
def test_torch_is_read_not_imported(tmp_path, source, expected):
    (tmp_path / "version.py").write_text(f"raise SystemExit\n{source}\n")
    torch = read_torch(tmp_path)
    assert (str(torch.release), torch.device) == expected


@pytest.mark.parametrize(
    ("gpus", "visible", "expected"),
    [
        ("", None, []),
        ("NVIDIA H100:90", None, ["9.0"]),
        (MIXED, None, ["8.6", "7.5", "8.6"]),
        (MIXED, "1,0", ["7.5", "8.6"]),
        (MIXED, "", []),
        (MIXED, "-1", []),
    ],
)
def test_the_driver_is_asked_for_the_gpus(world, gpus, visible, expected):
    result = world.wheelfit("env", **driver_only(gpus, visible, cuda=12020, driver="535.104.05"))
    target = result.json["target"]
    assert [gpu["capability"] for gpu in target["gpus"]] == expected
    assert (target["driver"], target["driver_cuda"], result.json["findings"]) == ("535.104.05", "12.2", [])


@pytest.mark.parametrize(("init", "said"), [(803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"), ("crash", "signal 6")])
def test_a_driver_that_fails_to_start_is_a_warning(world, init, said):
    result = world.wheelfit("env", **driver_only(MIXED, init=init))
    assert (result.json["target"]["gpus"], result.causes("warning")) == ([], ["gpu-unusable"])
    assert said in result.said


def test_the_toolkits_stub_is_no_driver(world):
    result = world.wheelfit("env", **driver_only(MIXED, init=34))
    assert (result.json["target"]["driver"], result.json["findings"]) == (None, [])


def test_env_counts_like_gpus(world):
    assert "2 x NVIDIA A10 (8.6), Tesla T4 (7.5)" in world.plainly("env", **driver_only(MIXED)).out


def test_the_default_environment(world):
    def found(**variables):
        return world.wheelfit("env", **variables).json["target"]["executable"]

    assert found(CONDA_PREFIX=sys.prefix) == str(world.python)
    assert found(VIRTUAL_ENV=None, CONDA_PREFIX=world.prefix) == str(world.python)
    assert found(VIRTUAL_ENV=None, PATH=world.python.parent) == str(world.python)
    assert world.wheelfit("env", VIRTUAL_ENV=None, PATH=world.folder, code=2).causes() == ["bad-input"]


def test_a_described_target_has_its_own_markers(world):
    words = [
        "--torch",
        "1.10.0+cu113",
        "--python-version",
        "3.8",
        "--platform",
        "windows",
        "--gpu",
        "sm_86",
        "--driver",
        "471.11",
    ]
    target = world.wheelfit("env", *words).json["target"]
    assert (target["torch"], target["cuda"], target["driver_cuda"]) == ("1.10.0", "11.3", "11.4")
    assert (target["markers"]["sys_platform"], target["markers"]["python_version"]) == ("win32", "3.8")


@pytest.mark.parametrize(("platform", "cuda"), [("linux", "11.7"), ("windows", None)])
def test_a_torch_without_a_build_is_pypis(world, platform, cuda):
    assert world.wheelfit("env", "--torch", "1.13.1", "--platform", platform).json["target"]["cuda"] == cuda


def test_tags_are_those_that_packaging_finds_here():
    ours = set(ranked_tags(detect(Path(sys.executable))))
    assert {tag for tag in sys_tags() if "abi3t" not in tag.abi} <= ours <= set(sys_tags())


def test_tags_of_a_described_target():
    target = with_interpreter(detect(Path(sys.executable)), "3.7", "linux", "2.17")
    assert Tag("cp37", "cp37m", "manylinux2014_x86_64") in ranked_tags(target)
    assert Tag("cp37", "cp37m", "manylinux_2_24_x86_64") not in ranked_tags(target)


@pytest.mark.parametrize(
    ("text", "compute"),
    [
        *[("8.6", "8.6"), ("sm_120", "12.0"), ("90a", "9.0"), ("RTX 3090", "8.6"), ("rtx3080ti", "8.6")],
        *[("4090", "8.9"), ("NVIDIA A100-SXM4-80GB", "8.0"), ("A10", "8.6"), ("GeForce GTX TITAN X", "5.2")],
        *[("TITAN X (Pascal)", "6.1"), ("RTX 6000 Ada Generation", "8.9"), ("Quadro RTX 6000", "7.5"), ("h100", "9.0")],
    ],
)
def test_gpu_names(text, compute):
    assert parse_gpu(text).compute == compute


@pytest.mark.parametrize("text", ["", "8", "RTX 6000", "Radeon", "A1000000"])
def test_a_gpu_is_never_guessed(text):
    with pytest.raises(WheelfitError, match="compute capability"):
        parse_gpu(text)


@pytest.mark.parametrize(("text", "cuda"), [("cu92", "9.2"), ("cu111", "11.1"), ("12.1.105", "12.1"), ("CPU", None)])
def test_cuda_spellings(text, cuda):
    assert parse_build(text) == (f"cu{cuda}".replace(".", "") if cuda else "cpu")


def test_target_files_give_all_gpus_and_the_oldest_driver(world):
    nodes = [
        driver_only("A10:86", driver="535.104", cuda=12020),
        driver_only("T4:75", driver="470.57", cuda=11040),
    ]
    first, second = (world.wheelfit("env", **node).out for node in nodes)
    file = world.write("nodes.json", f"srun: job 7 queued\n0: {first}1: {second}".encode("utf-16"))
    target = world.wheelfit("env", "--target", file).json["target"]
    assert [gpu["capability"] for gpu in target["gpus"]] == ["8.6", "7.5"]
    assert (target["driver"], target["driver_cuda"]) == ("470.57", "11.4")


def test_a_target_file_describes_another_machine(world):
    saved = world.wheelfit("env", "--torch", "1.10.0+cu113", "--platform", "windows", "--python-version", "3.8")
    assert world.wheelfit("env", "--target", world.write("t.json", saved.out)).json["target"] == saved.json["target"]


@pytest.mark.parametrize(
    ("text", "said"),
    [("", "holds no target"), ('\n{"format": 1,', "t.json:2"), ('{"format": 3, "target": {}}', "format is 3"),
     ('{"format": 1, "target": {"python": 3}}', "python")],
)  # fmt: skip
def test_a_bad_target_file(world, text, said):
    assert said in world.wheelfit("env", "--target", world.write("t.json", text), code=2).said


def test_a_noisy_or_broken_python(world):
    (world.site / "noise.pth").write_text("import sys; sys.stdout.write('hello {')\n")
    assert world.wheelfit("env").json["ok"]
    broken = world.write("python", "#!/bin/sh\necho no encodings >&2; exit 1\n")
    broken.chmod(0o755)
    assert "no encodings" in world.wheelfit("env", "--python", broken, code=2).said


@pytest.mark.parametrize("script", sorted((ROOT / "src/wheelfit/inside").glob("*.py")), ids=lambda path: path.name)
def test_inside_scripts_suit_python_3_6(script):
    tree = ast.parse(script.read_text(), feature_version=(3, 6))
    imported = {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    imported |= {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    beside = {path.stem for path in script.parent.glob("*.py")}  # by their full names only for the type checker
    tops = {name.removeprefix("wheelfit.inside.").partition(".")[0] for name in imported}
    assert tops - beside - {"wheelfit"} <= set(sys.stdlib_module_names) - {"__future__", "dataclasses"}


def test_torch_is_never_imported_by_wheelfit():
    code = "import sys, wheelfit; assert wheelfit.describe_target(wheelfit.Options(python=sys.executable)).target.torch"
    assert run([sys.executable, "-c", f"{code}; print('torch' in sys.modules)"], os.environ, 0).out == "False\n"
