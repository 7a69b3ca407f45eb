"""``setup`` finds each way into a repository, adds what those import, and ends with a verdict for each."""

import shlex
from pathlib import Path

import pytest

from tests.quick.memory import INDEX
from tests.support.projects import write_files
from tests.support.world import snapshot
from wheelfit.catalog.load import load_catalog
from wheelfit.cli.main import main
from wheelfit.survey.survey import Survey

NEVER = "raise SystemError('the script was run')\n"
PROJECT = '[build-system]\n[project]\nname = "paper"\n'


def fenced(*lines):
    return "\n".join(["```", *lines, "```", ""])


@pytest.fixture
def machine(machine_with):
    machine = machine_with()
    machine.indexes.publish("lib", "1.0")
    machine.indexes.publish("pyyaml", "6.0", files={"yaml/__init__.py": ""})
    return machine


def set_up(machine, files, *more):
    write_files(Path("paper"), {"requirements.txt": "lib\n", **files})
    return machine.wheelfit("setup", "paper", "--python", machine.prefix, *more)


def lines(result):
    return {each["name"]: f"{each['status']} {each['detail']}".strip() for each in result.json["entry_points"]}


def found(folder, files):
    """Return the entry points' names, with a star before the main ones."""
    write_files(folder / "paper", files)
    return ["*" * each.is_main + each.name for each in Survey(folder / "paper", load_catalog()).entry_points]


@pytest.mark.parametrize(
    "command",
    [
        "python tools/go.py --config configs/a.py",
        "$ CUDA_VISIBLE_DEVICES=0 python3 -u ./tools/go.py",
        "cd tools && python go.py",
        "cd paper\ncd tools\npython go.py",
        "torchrun --nproc_per_node 8 \\\n  tools/go.py",
        "python -m torch.distributed.launch --nproc_per_node=8 tools/go.py configs/a.py",
        "accelerate launch --config_file a.yaml tools/go.py",
        "sudo -E $RUN_PYTHON_PATH -m torch.distributed.run --standalone tools/go.py",
        "/opt/env/bin/python tools/go.py",
        "poetry run python tools/go.py",
        "streamlit run tools/go.py",
        "bash tools/dist.sh configs/a.py 8",
        "./tools/dist.sh configs/a.py",
    ],
)
def test_the_script_that_a_command_runs(tmp_path, command):
    shell = 'PYTHONPATH="$(dirname $0)/..":$PYTHONPATH \\\npython -m torch.distributed.run $(dirname "$0")/go.py $1\n'
    files = {"README.md": fenced(command), "tools/go.py": "", "tools/dist.sh": shell, "configs/a.py": ""}
    assert found(tmp_path, files) == ["*tools/go.py"]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"paper/__init__.py": "", "tests/__init__.py": ""}, ["*paper"]),
        ({"pyproject.toml": PROJECT, "src/other/a.py": ""}, ["*other"]),
        ({"pyproject.toml": PROJECT, "paper.py": ""}, ["*paper"]),
        ({"code/pyproject.toml": PROJECT, "code/paper/a.py": ""}, ["*paper"]),
        ({"pyproject.toml": PROJECT + '[project.scripts]\ngo = "paper.a:main"', "paper/a.py": ""}, ["*paper", "go"]),
        ({"README.md": "Run `python -m app`.", "app/__main__.py": ""}, ["*python -m app"]),
        ({"README.md": fenced("import os", "from nets import a"), "nets/a.py": ""}, ["*README.md:2"]),
        ({"README.md": fenced("import torch", "python -m pip list", "python gone.py")}, []),
        ({"train.py": "import nets", "demo.py": "", "util.py": "", "nets/__init__.py": ""}, ["*demo.py", "train.py"]),
        (
            {"README.md": fenced("python download.py", "python b.py"), "download.py": "", "b.py": ""},
            ["*b.py", "download.py"],
        ),
        ({"README.md": "See the guide.", "GETTING_STARTED.md": fenced("python a/b.py"), "a/b.py": ""}, ["*a/b.py"]),
        (
            {"README.md": fenced("python fit.py", "./launch.sh 8 ./a.sh"), "launch.sh": "", "a.sh": "python b/train.py"}
            | {"fit.py": "", "b/train.py": ""},
            ["*b/train.py", "fit.py"],
        ),
        ({"view.py": ""}, ["view.py"]),
        ({"view.py": "if __name__ == '__main__': pass"}, ["*view.py"]),
        ({"__init__.py": "from . import nodes", "nodes.py": "import folder_paths"}, []),
    ],
)
def test_the_ways_in(tmp_path, files, names):
    assert found(tmp_path, files) == names


def test_each_gets_a_line_and_no_script_is_run(machine):
    machine.indexes.publish("deepspeed", "1.0")
    files = {
        "README.md": fenced("python demo.py", "python train.py", "python view.py", "python old.py"),
        "pyproject.toml": '[project]\nname = "a"\n[project.optional-dependencies]\ntrain = ["deepspeed"]\n',
        "demo.py": f"import lib\nfrom nets.model import build\n{NEVER}",
        "nets/model.py": "from . import layers\nbuild = 1",
        "nets/layers.py": "",
        "train.py": f"import deepspeed\n{NEVER}",
        "view.py": f"if __name__ == '__main__':\n    import strange\n    {NEVER}",
        "old.py": "from lib import gone",
    }
    result = set_up(machine, files)
    said = lines(result)
    assert result.code == 0 and result.plan == {"lib": "1.0"}
    assert said.pop("old.py").startswith("fails ImportError: cannot import name 'gone'")
    assert said == {
        "demo.py": "ready",
        "train.py": "needs deepspeed (--extra train)",
        "view.py": "needs the module strange",
    }


def test_the_lines_are_printed_before_the_conclusion(machine, capsys):
    write_files(Path("paper"), {"requirements.txt": "lib", "demo.py": "import lib", "train.py": "import strange"})
    assert main(["setup", "paper", "--python", str(machine.prefix)]) == 0
    assert "demo.py: ready\ntrain.py: needs the module strange\nChanged 1 package" in capsys.readouterr().out


@pytest.mark.parametrize(
    "files",
    [
        {"paper/__init__.py": "import strange"},
        {"src/paper/__init__.py": "raise ImportError('broken')"},
        {"paper/__init__.py": "", "paper/a.py": "import strange", "paper/b.py": "from . import a"},
        {
            "demo.py": "import net",
            "net.py": "try:\n    import strange\nexcept ImportError:\n    raise RuntimeError('no')",
        },
        {"demo.py": "import net", "net.py": "import socket\nopen('weights.pt')\nimport strange"},
    ],
)
def test_a_broken_main_one_is_reversed_and_can_be_kept(machine, files):
    before = snapshot(machine.site)
    result = set_up(machine, files)
    assert result.causes() == ["python-dependency"] and snapshot(machine.site) == before
    assert "install strange" not in result.said
    kept = machine.wheelfit(*shlex.split(result.json["findings"][0]["command"])[1:])
    assert kept.code == 0 and kept.plan == {"lib": "1.0"} and lines(kept) == lines(result)


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("try:\n    import strange\nexcept ImportError:\n    pass", "ready"),
        ("def later():\n    import strange", "ready"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import strange", "ready"),
        (f"import argparse, lib\nargs = argparse.ArgumentParser().parse_args()\n{NEVER}", "ready"),
        (f"import lib\nmodel = lib.Model.from_pretrained('x')\n{NEVER}", "ready"),
        ("raise AssertionError('Torch not compiled with CUDA enabled')", "not-checked as paper/net.py:1 needs a GPU"),
        ("raise RuntimeError('Found no NVIDIA driver')", "not-checked as paper/net.py:1 needs a GPU"),
        ("\nopen('weights.pt')", "not-checked as paper/net.py:2 needs a file, such as weights or data"),
        ("environ = {}\nenviron['RANK']", "not-checked as paper/net.py:2 needs arguments or settings"),
    ],
)
def test_what_is_no_reason_to_refuse(machine, code, line):
    result = set_up(machine, {"demo.py": "import net", "net.py": code})
    assert result.code == 0 and lines(result) == {"demo.py": line}


def test_the_imports_of_a_module_that_is_really_a_script_count(machine):
    result = set_up(machine, {"demo.py": "import net", "net.py": "import sys, strange\nname = sys.argv[1]"})
    assert result.code == 1 and "strange (paper/net.py:1)" in result.said


def test_a_few_broken_modules_of_a_package_are_named(machine):
    parts = {"paper/__init__.py": "", "paper/a.py": "import lib", "paper/b.py": "import lib"}
    result = set_up(machine, parts | {"paper/c.py": "import strange"})
    assert lines(result) == {"paper": "ready but for 1 of the 3 modules tried: paper.c needs the module strange"}


def test_an_example_that_is_out_of_date_fails_nothing(machine):
    result = set_up(machine, {"README.md": fenced("from paper import Old"), "paper/__init__.py": "New = 1"})
    assert result.code == 0 and lines(result)["README.md:2"].startswith("fails")


@pytest.mark.parametrize(
    ("edit", "line"),
    [
        ("sys.path.insert(1, os.path.join(sys.path[0], '..'))", "ready"),
        ("sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))", "ready"),
        ("ROOT = Path(__file__).resolve().parents[1]\nif ROOT:\n    sys.path.append(str(ROOT))", "ready"),
        ("sys.path.append('.')", "ready"),
        ("sys.path += [os.getcwd()]", "ready"),
        ("", "ready with PYTHONPATH=paper"),
    ],
)
def test_a_script_has_the_path_that_it_would_have(machine, edit, line):
    script = f"import os, sys\n{edit}\nimport net, beside"
    files = {"README.md": fenced("python tools/go.py"), "tools/go.py": script, "tools/beside.py": "", "net.py": ""}
    assert lines(set_up(machine, files)) == {"tools/go.py": line}


def test_a_folder_that_only_running_would_put_on_the_path(machine):
    files = {"demo.py": "import sys\nsys.path.append(find())\nimport regex", "deps/re2/regex.py": "import lib"}
    result = set_up(machine, files)
    assert lines(result) == {"demo.py": "ready"} and result.plan == {"lib": "1.0"}


def test_two_scripts_with_modules_of_one_name(machine):
    files = {"README.md": fenced("python a/go.py", "python b/go.py")}
    for name in "ab":
        files |= {f"{name}/go.py": f"from utils import {name}", f"{name}/utils.py": f"{name} = 1"}
    assert lines(set_up(machine, files)) == {"a/go.py": "ready", "b/go.py": "ready"}


def test_two_scripts_that_register_one_name(machine):
    files = {"demo.py": "import a", "train.py": "import b", "names.py": "taken = []"}
    files |= dict.fromkeys(("a.py", "b.py"), "from names import taken\nassert not taken\ntaken.append(1)")
    assert lines(set_up(machine, files)) == {"demo.py": "ready", "train.py": "ready"}


def test_a_known_module_goes_into_the_plan_and_into_the_lock(machine):
    files = {"paper/__init__.py": "from . import a", "paper/a.py": "import os\nimport yaml"}
    planned = set_up(machine, files, "--dry-run")
    reasons = {package["name"]: package["reason"] for package in planned.json["packages"]}
    assert "paper/paper/a.py:2" in reasons["pyyaml"] and "imports yaml" in reasons["pyyaml"]
    assert set_up(machine, files).plan == planned.plan == {"lib": "1.0", "pyyaml": "6.0"}
    again = set_up(machine, files)
    assert again.plan == {} and lines(again) == {"paper": "ready"}
    assert machine.wheelfit(*shlex.split(again.json["setup"]["lock"])[1:]).code == 0
    assert "pyyaml" in Path("paper/pylock.toml").read_text()


def test_a_repository_with_no_requirements_but_its_imports(machine):
    write_files(Path("paper"), {"main.py": "import yaml"})
    assert machine.wheelfit("setup", "paper", "--python", machine.prefix).plan == {"pyyaml": "6.0"}


def test_a_wheel_that_lacks_the_module_is_not_added(machine):
    machine.indexes.publish("pywavelets", "1.0", files={"other.py": ""})
    assert set_up(machine, {"demo.py": "import pywt, yaml"}, "--dry-run").plan == {"lib": "1.0", "pyyaml": "6.0"}
    result = set_up(machine, {})
    assert result.code == 1 and "pywavelets" not in {package["name"] for package in result.json["packages"]}


def test_a_fork_in_the_plan_provides_the_module(machine):
    machine.indexes.publish("lib", "2.0", ["pillow-simd"])
    for name in ("pillow", "pillow-simd"):
        machine.indexes.publish(name, "1.0", files={"PIL/__init__.py": ""})
    assert set_up(machine, {"demo.py": "import PIL"}).plan == {"lib": "2.0", "pillow-simd": "1.0"}


def test_a_package_for_a_side_script_changes_nothing_else_and_sinks_nothing(machine):
    machine.indexes.publish("lib", "2.0")
    machine.indexes.publish("wandb", "1.0", ["lib<2"])
    result = set_up(machine, {"demo.py": "import lib", "train.py": "import wandb, yaml, gradio"})
    assert result.plan == {"lib": "2.0", "pyyaml": "6.0"} and lines(result)["train.py"] == "needs wandb and gradio"


def test_a_package_for_a_side_script_is_dropped_if_it_is_broken(machine):
    machine.indexes.publish("wandb", "1.0", files={"wandb/__init__.py": "raise ValueError"})
    result = set_up(machine, {"demo.py": "import lib", "train.py": "import wandb"})
    assert result.code == 0 and result.plan == {"lib": "1.0"}


def test_the_main_one_gets_what_an_optional_file_declares(machine):
    for version in ("1.0", "2.0"):
        machine.indexes.publish("rare", version)
    assert set_up(machine, {"requirements-demo.txt": "rare<2", "demo.py": "import rare"}).plan["rare"] == "1.0"


def test_the_name_of_an_unknown_or_own_module_is_never_asked_for(machine):
    for name in ("strange", "datasets"):
        machine.indexes.publish(name, "1.0")
    files = {"demo.py": "from datasets.coco import a", "datasets/coco.py": "a = 1", "train.py": "import strange"}
    result = set_up(machine, files)
    assert result.plan == {"lib": "1.0"} and not [finding for finding in result.json["findings"] if finding["command"]]
    assert not [url for url in map(str, machine.indexes.seen) if "strange" in url or "datasets" in url]


def test_a_name_that_a_dependency_has_lost_is_cured(machine):
    for minor in range(20, 30):
        for patch in range(4):
            code = "float = 1" if minor < 24 else ""
            day = f"20{minor - 4}-0{patch + 1}-01"
            machine.indexes.publish("numpy", f"1.{minor}.{patch}", uploaded=day, files={"numpy/__init__.py": code})
    result = set_up(machine, {"requirements.txt": "numpy", "paper/__init__.py": "import numpy as np\nnp.float"})
    assert result.plan == {"numpy": "1.23.3"}


def test_a_url_of_the_instructions_is_offered_and_taken_only_when_asked(machine):
    machine.indexes.publish("strange", "1.0")
    url = f"{INDEX}/files/strange-1.0-py3-none-any.whl"
    result = set_up(machine, {"README.md": fenced(f"pip install {url}"), "demo.py": "import strange"})
    assert result.code == 1 and lines(result) == {"demo.py": f"needs strange (--with {url})"}
    taken = machine.wheelfit(*shlex.split(result.json["findings"][0]["command"])[1:])
    assert taken.plan == {"lib": "1.0", "strange": "1.0"} and lines(taken) == {"demo.py": "ready"}


def test_the_option_in_a_line_makes_it_ready(machine):
    machine.indexes.publish("deepspeed", "1.0")
    project = '[project]\nname = "a"\nversion = "1"\n[project.optional-dependencies]\ntrain = ["deepspeed"]\n'
    files = {"pyproject.toml": project, "demo.py": "", "train.py": "import deepspeed"}
    assert lines(set_up(machine, files, "--extra", "train"))["train.py"] == "ready"


def test_what_the_user_has_skipped_fails_nothing(machine):
    result = set_up(machine, {"demo.py": "import yaml"}, "--skip", "pyyaml")
    assert result.code == 0 and lines(result) == {"demo.py": "needs yaml (left out by --skip)"}


def test_an_extension_that_only_the_code_names_is_planned(machine_with):
    machine = machine_with(stocked=True)
    write_files(Path("paper"), {"requirements.txt": "torch==1.13.1", "paper/__init__.py": "import torchvision"})
    assert machine.wheelfit("setup", "paper", "--dry-run").plan["torchvision"].startswith("0.14.1")


def test_an_error_that_the_package_swallows_is_found_and_cured(machine):
    files = {
        "paper/__init__.py": "from .nets import Net",
        "paper/nets/__init__.py": "try:\n    from .net import Net\nexcept Exception:\n    pass",
        "paper/nets/net.py": "import yaml\nNet = 1",
    }
    result = set_up(machine, files)
    assert result.plan == {"lib": "1.0", "pyyaml": "6.0"} and lines(result) == {"paper": "ready"}


def test_a_script_for_another_python_is_not_ready(machine):
    result = set_up(machine, {"demo.py": "import yaml\nprint 'hello'"})
    assert result.code == 1 and "SyntaxError" in lines(result)["demo.py"]


@pytest.mark.parametrize("name", ["transformers", "vllm"])
def test_a_package_of_which_the_catalog_has_only_checks_is_added_for_its_import(machine, name):
    machine.indexes.publish(name, "1.0")
    assert set_up(machine, {"main.py": f"import {name}"}, "--dry-run").plan == {"lib": "1.0", name: "1.0"}


def test_a_quick_start_guide_gives_the_version(machine):
    machine.indexes.publish("pyyaml", "7.0", files={"yaml/__init__.py": ""})
    files = {"docs/getting_started/quickstart.md": fenced("uv pip install pyyaml==6.0"), "main.py": "import yaml"}
    assert set_up(machine, files, "--dry-run").plan["pyyaml"] == "6.0"
