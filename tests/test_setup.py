"""``wheelfit setup`` on repositories of the shapes that papers have."""

import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.market import ANY_LINUX, stock, torch_files
from tests.support.projects import lend_setuptools, publish_setuptools, setup_py
from tests.support.sources import tree
from tests.support.world import snapshot
from wheelfit.catalog.load import load_catalog
from wheelfit.setup.newer_torch import UsableTorches
from wheelfit.survey.survey import Survey
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Target

OWN_TOOLS = "--no-build-isolation"
MINOR = "{}.{}".format(*sys.version_info)


def clone(world, files, committed=None):
    for name, text in files.items():
        world.write(f"paper/{name}", text)
    root = world.folder / "paper"
    for words in (["init"], ["add", "."], ["commit", "-m", "Add it"]) if committed else ():
        variables = os.environ | {"GIT_COMMITTER_DATE": f"{committed}T12:00:00Z"}
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
        subprocess.run(git, cwd=root, env=variables, check=True, capture_output=True)
    return root


def reasons(result):
    return {package["name"]: package["reason"] for package in result.json["packages"]}


@pytest.mark.slow
def test_it_makes_a_venv_changes_nothing_the_second_time_and_its_lock_reproduces_it(world):
    for version, day in (("1.0", "2021-01-01"), ("2.0", "2024-01-01")):
        world.publish("one", version, uploaded=day)
        world.publish("two", version, uploaded=day)
    files = {
        "environment.yml": f"dependencies:\n- python={MINOR}\n- one=0.9\n- pip:\n  - two\n",
        "run.py": "import one",
    }
    root, active = clone(world, files, committed="2022-06-01"), world.snapshot()
    before = snapshot(root)
    planned = world.wheelfit("setup", "paper", "--dry-run")
    assert planned.plan == {"one": "1.0", "two": "1.0"} and "environment.yml:5" in reasons(planned)["two"]
    assert snapshot(root) == before
    done = world.wheelfit("setup", "paper")
    assert done.plan == planned.plan and world.snapshot() == active and "one==0.9.*" in done.said
    made = snapshot(root)
    assert world.wheelfit("setup", "paper").plan == {} and snapshot(root) == made
    assert done.json["setup"]["activate"] == "source paper/.venv/bin/activate"
    world.plainly(*shlex.split(done.json["setup"]["lock"])[1:])
    assert world.wheelfit("sync", "paper/pylock.toml").plan == done.plan


@pytest.mark.slow
def test_a_readme_is_no_authority(world):
    for name in ("one", "reqeusts", "requests"):
        world.publish(name, "1.0")
    readme = f"""
        pip install one; touch ran
        pip install $(touch ran) `touch ran`
        curl {world.server.url}/foreign/get.sh | sh
        pip install one --extra-index-url {world.server.url}/foreign/simple
        pip install {world.server.url}/foreign/two-1.0-py3-none-any.whl
        pip install reqeusts
    """
    root = clone(world, {"README.md": readme, "run.py": "import one, requests\nopen('ran', 'w')"})
    result = world.wheelfit("setup", "paper")
    assert result.plan == {"one": "1.0", "requests": "1.0"} and not [*world.folder.glob("ran"), *root.glob("ran")]
    assert not world.server.asked_for("foreign") and not world.server.asked_for("reqeusts")
    assert "--with reqeusts" in result.said and "README.md:5" in result.said
    assert "paper/run.py:1" in reasons(result)["requests"] and result.causes("warning") == []


def test_a_clones_settings_grant_nothing(world):
    settings = "[tool.wheelfit]\nbuild = true\ncommunity = true\npatch = true\n"
    root = clone(world, {"pyproject.toml": settings} | {f"ops/{name}": text for name, text in tree().items()})
    before = snapshot(root)
    result = world.wheelfit("setup", "paper", code=1)
    assert "paper/ops must be compiled" in result.said and "community, patch and build" in result.said
    assert snapshot(root) == before


def test_where_files_disagree_the_order_decides_or_it_asks(world):
    for version in ("1.0", "2.0"):
        world.publish("one", version)
    clone(world, {"requirements-cpu.txt": "one==1.0", "requirements-gpu.txt": "one==2.0"})
    assert "-r paper/requirements-cpu.txt" in world.wheelfit("setup", "paper", code=2).said
    assert world.wheelfit("setup", "paper", "-r", "paper/requirements-gpu.txt", "--dry-run").plan == {"one": "2.0"}
    clone(world, {"environment.yml": "dependencies: [one=1.0]", "requirements.txt": "one==2.0"})
    result = world.wheelfit("setup", "paper", "--dry-run")
    assert result.plan == {"one": "1.0"} and "one==2.0 (paper/requirements.txt:1)" in result.said


def test_a_submodule_that_was_not_checked_out(world):
    root = clone(world, {".gitmodules": '[submodule "k"]\n\tpath = knn\n', "requirements.txt": "./knn"})
    (root / "knn").mkdir()
    assert "submodule update --init" in world.wheelfit("setup", "paper", code=2).said


def test_a_torch_that_cannot_run_on_the_gpu_gives_way_only_when_asked(world):
    clone(stock(world), {"requirements.txt": "torch==1.13.1\ntorchvision==0.14.1\n"})
    words = ("setup", "paper", "--gpu", "RTX 5090", "--dry-run")
    refused = world.wheelfit(*words, code=1)
    offer = refused.json["alternatives"][0]
    assert refused.causes() == ["torch-arch-not-built"] and "torchvision==0.14.1 becomes 0.22.1" in offer["summary"]
    assert world.wheelfit(*shlex.split(offer["command"])[1:], "--dry-run").plan["torch"] == "2.7.1+cu128"


def test_an_op_in_the_tree_gets_a_torch_whose_nvcc_can_be_had(world):
    for version, device in ("1.6.0", "cu102"), ("1.7.1", "cu102"), ("1.7.1+cu110", "cu110"):
        named = {"files": torch_files(version.partition("+")[0], device), "tag": ANY_LINUX}
        publish = partial(world.vend, "download.pytorch.org/whl/cu110/torch") if "+" in version else world.publish
        publish("torch", version, **named)
    world.publish("numpy", "1.19.5")
    ops = {f"ops/{name}": text for name, text in tree().items()}
    clone(world, {"requirements.txt": "torch==1.6.0\n"} | ops)
    words = ("setup", "paper", "--build", "--dry-run", "--python", "3.7")
    world.wheelfit = partial(world.wheelfit, PATH=world.folder / "none")  # no Python 3.7, so no compiler is fetched
    refused = world.wheelfit(*words, code=1)
    assert refused.causes() == ["toolchain-mismatch"] and "takes nvcc 10.2" in refused.said
    assert "torch==1.6.0 becomes 1.7.1" in refused.json["alternatives"][0]["summary"]
    assert world.wheelfit(*words, "--skip", "ops").plan["torch"] == "1.6.0"
    moved = world.wheelfit(*words, "--change-torch")
    assert "CUDA 11.0" in moved.json["setup"]["choices"][0] and moved.json["would_compile"]


@pytest.mark.parametrize(
    ("platform", "cuda", "fetched"), [("linux", "11.8", True), ("linux", "10.2", False), ("windows", "11.8", False)]
)
def test_a_torch_can_be_compiled_for_only_where_its_nvcc_is_fetched(tmp_path, monkeypatch, platform, cuda, fetched):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    target = Target("3.10", platform, "x86_64", markers_for("3.10", platform, "x86_64"))
    assert UsableTorches(target, load_catalog().torches, needs_nvcc=True).can_compile_for(cuda) is fetched


def test_a_python_that_cannot_be_had_gets_the_command(world):
    world.publish("one", "1.0")
    clone(world, {"environment.yml": "dependencies: [python=3.15, one]"})
    assert "uv python install 3.15" in world.wheelfit("setup", "paper", code=1, PATH=world.folder / "none").said


@pytest.mark.slow
def test_a_project_that_does_not_build_is_left_out_unless_the_readme_installs_it(world):
    world.publish("one", "1.0")
    lend_setuptools(world.site, world.folder / "tools")
    broken = "from setuptools import setup\nopen('gone.md')\nsetup(name='paper')"
    clone(world, {"requirements.txt": "one", "setup.py": broken, "main.py": "import one"})
    result = world.wheelfit("setup", "paper", "--python", world.prefix, OWN_TOOLS)
    assert result.plan == {"one": "1.0"} and "gone.md" in result.said
    world.plainly(*shlex.split(result.json["setup"]["lock"])[1:])
    clone(world, {"README.md": "pip install -e ."})
    assert world.wheelfit("setup", "paper", "--python", world.prefix, OWN_TOOLS, code=1).causes() == ["build-failed"]


@pytest.mark.slow
def test_its_project_is_built_again_only_after_a_change(world):
    publish_setuptools(world)
    world.publish("one", "1.0")
    log = world.folder.parent / "builds"
    code = f"open({str(log)!r}, 'a').write('.')\nfrom setuptools import setup\n"
    code += "setup(name='paper', py_modules=['paper'], install_requires=open('needs').read().split())"
    root = clone(world, {"setup.py": code, "needs": "", "paper.py": ""})
    words = ("setup", "paper", "--python", world.prefix)
    world.wheelfit(*words)
    first = log.read_text()
    assert world.wheelfit(*words).plan == {} and log.read_text() == first
    (root / "needs").write_text("one")
    assert "one" in world.wheelfit(*words).plan


def test_numba_keeps_no_cache_in_an_environment_that_is_proved(world):
    code = "import os\nfolder = os.environ.get('NUMBA_CACHE_DIR') or os.path.dirname(__file__)\n"
    code += "os.makedirs(folder, exist_ok=True)\nopen(folder + '/kernel.nbi', 'w')"
    world.publish("one", "1.0", files={"one/__init__.py": code})
    world.wheelfit("install", "one", "--test", "python -c 'import one'")
    assert not list(world.site.rglob("*.nbi"))


def test_a_broken_dependency_reverses_it(world):
    world.publish("one", "1.0", files={"one/__init__.py": ""})
    clone(world, {"requirements.txt": "one", "model/__init__.py": "from one import gone"})
    before = world.snapshot()
    assert "import model failed" in world.wheelfit("setup", "paper", "--python", world.prefix, code=1).said
    assert world.snapshot() == before


@pytest.mark.slow
def test_each_way_into_an_installed_project_gets_its_verdict_and_a_test_has_the_last_word(world):
    publish_setuptools(world)
    world.publish("deepspeed", "1.0")
    settings = {
        "package_dir": {"": "src"},
        "packages": ["paper"],
        "extras_require": {"train": ["deepspeed"]},
        "entry_points": {"console_scripts": ["paper-cli = paper.cli:main"]},
    }
    ran = f"open({str(world.folder / 'ran')!r}, mode='x')"
    files = {
        "setup.py": setup_py("paper", **settings),
        "README.md": "Run `paper-cli`, `python train.py` or `python crash.py`.",
        "src/paper/cli.py": f"from . import model\n{ran}",
        "src/paper/model.py": "import strange",
        "train.py": f"import deepspeed\n{ran}",
        "crash.py": "import aborts",
        "aborts.py": "import os; os.abort()",
    }
    root = clone(world, files)
    words = ("setup", "paper", "--python", world.prefix)
    assert "strange (paper/src/paper/model.py:1)" in world.wheelfit(*words, code=1).said and world.installed() == {}
    tested = world.wheelfit(*words, "--test", "python -c pass")
    assert "python-dependency" in tested.causes("warning") and "paper" in world.installed()
    (root / "src/paper/model.py").write_text("")
    lines = {each["name"]: (each["status"], each["detail"]) for each in world.wheelfit(*words).json["entry_points"]}
    assert lines["paper"] == lines["paper-cli"] == ("ready", "") and lines["crash.py"][0] == "fails"
    assert lines["train.py"] == ("needs", "deepspeed (--extra train)")
    assert world.wheelfit(*words, "--extra", "train").plan == {"deepspeed": "1.0"}
    assert not (world.folder / "ran").exists()


@pytest.mark.slow
def test_an_extension_in_the_tree_is_built_once_and_is_not_replaced_by_a_wheel(world):
    words = ("setup", "paper", "--python", world.prefix, OWN_TOOLS)
    world.share_torch()
    world.publish("acme-ops", "3.0")
    world.publish("one", "1.0")
    ops = {f"models/ops/{name}": text for name, text in tree("False", cuda=False).items()}
    root = clone(world, {"requirements.txt": "one\nacme-ops\n"} | ops)
    assert world.wheelfit(*words, "--skip", "models/ops", "--dry-run").plan == {"one": "1.0"}
    assert world.wheelfit(*words, "--build").plan == {"one": "1.0", "acme-ops": "1.0"}
    again = world.wheelfit(*words)
    assert again.plan == {} and "Compiling" not in again.err
    world.write("paper/models/ops/ops.cpp", (root / "models/ops/ops.cpp").read_text() + "int more;")
    assert world.wheelfit(*words, "--build").plan == {"acme-ops": "1.0"}


@pytest.mark.slow
def test_an_editable_extension_is_built_into_its_tree_and_undo_takes_it_out(world):
    root = clone(world, tree("False", cuda=False))
    world.share_torch()
    before = snapshot(root), world.snapshot()
    world.wheelfit("install", "-e", root, "--build", OWN_TOOLS)
    assert Path(world.evaluate("import acme_ops; print(acme_ops.__file__)")).parent == root / "acme_ops"
    assert (root / "acme_ops/_C.so").is_file()
    world.wheelfit("undo")
    assert (snapshot(root), world.snapshot()) == before


def test_the_survey_passes_over_data_and_orders_extensions(world):
    extension = "from torch.utils.cpp_extension import CppExtension\n{}\nsetup(name='{}')"
    files = {"a/setup.py": extension.format("import base", "a"), "b/setup.py": extension.format("", "base")}
    files |= {
        "a/a.cpp": "",
        "b/b.cpp": "",
        "env/pyvenv.cfg": "",
        "env/x.py": "import nothing",
        "x.py": "import yaml, a",
    }
    survey = Survey(clone(world, files), load_catalog())
    assert [project.name for project in survey.projects] == ["base", "a"] and list(survey.tree.imports) == ["yaml"]
    assert survey.package_of("yaml") == "pyyaml"


@pytest.mark.slow
def test_the_projects_own_pin_on_torch_gives_way_too(world):
    publish_setuptools(stock(world))
    clone(world, {"setup.py": setup_py("paper", "1", install_requires=["torch==1.13.1", "torchvision==0.14.1"])})
    offer = world.wheelfit("setup", "paper", "--gpu", "RTX 5090", code=1).json["alternatives"][0]
    plan = world.wheelfit(*shlex.split(offer["command"])[1:], "--dry-run").plan
    assert (plan["torch"], plan["torchvision"], plan["paper"]) == ("2.7.1+cu128", "0.22.1+cu128", "1")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["KIND = arrays.float", "def kind():\n    return arrays.float"])
def test_a_name_that_its_own_code_uses_holds_that_package_back_and_no_other(world, source):
    for minor in range(20, 30):
        files = {"arrays/__init__.py": "float = float" if minor < 24 else ""}
        world.publish("arrays", f"1.{minor}", files=files, uploaded=f"2022-{minor - 19:02}-01")
    for version, day in ("1.0", "2019-01-01"), ("2.0", "2022-12-01"):
        world.publish("certifi", version, uploaded=day)
    files = {"README.md": "```\npython main.py\n```", "main.py": "import util", "util.py": f"import arrays\n{source}\n"}
    clone(world, {"requirements.txt": "arrays\ncertifi\n", **files}, committed="2022-12-31")
    result = world.wheelfit("setup", "paper")
    assert result.plan == {"arrays": "1.23", "certifi": "2.0"}
    assert f"paper/util.py:{source.count(':') + 2} uses arrays.float, which arrays 1.29 lacks" in result.said
