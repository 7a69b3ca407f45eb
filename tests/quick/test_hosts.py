"""``setup`` on a host and its plug-ins. The host is started for real, by this Python on the machine's packages."""

import os
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from tests.quick.memory import _create_environment, _site_of
from tests.support.hosts import add_plugin, make_host, write
from tests.support.market import have_torch
from tests.support.world import snapshot


def environment(folder):
    python = _create_environment(None, folder.absolute())
    python.write_text(f'#!/bin/sh\nPYTHONPATH={_site_of(python)} exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    return _site_of(python)


def with_host(machine, prefix="ComfyUI/.venv"):
    for version in ("1.0", "2.0"):
        machine.indexes.publish("lib", version, files={"lib/__init__.py": f"v{version[0]} = True"})
    for name in ("base", "extra"):
        machine.indexes.publish(name, "1.0")
    machine.host = make_host(Path("ComfyUI"), "base\n")
    machine.site = environment(Path(prefix))
    return machine


@pytest.fixture
def machine(machine_with):
    return with_host(machine_with())


def have_lib(machine, version):
    machine.have("lib", version, files={"lib/__init__.py": f"v{version[0]} = True"})


def setup(machine, *words, code=0):
    result = machine.wheelfit("setup", "ComfyUI", *words)
    assert result.code == code, result.out
    return result


def verdicts(result):
    return {entry["name"]: entry["status"] for entry in result.json["entry_points"] if entry["kind"] == "plug-in"}


def refusal_and_cure(machine):
    """Return the result of a setup that changes nothing, and that of the command which it advises."""
    before = snapshot(machine.site)
    refused = setup(machine, code=1)
    assert {path for path, _ in snapshot(machine.site).items() ^ before.items()} <= {".wheelfit", ".wheelfit/lock"}
    cured = machine.wheelfit(*shlex.split(advice_of(refused))[1:])
    assert cured.code == 0, cured.out
    return refused, cured


def advice_of(refused):
    (line,) = [finding["command"] for finding in refused.json["findings"] if "--skip" in (finding["command"] or "")]
    return line


def skipped_by(refused):
    words = shlex.split(advice_of(refused))
    return [name for option, name in pairwise(words) if option == "--skip"]


def test_all_are_solved_together_and_loaded_as_the_host_loads_them(machine):
    host = machine.host
    add_plugin(host, "any", "import lib, server\nassert server.instance", "lib\n", {"install.py": "open('ran', 'w')"})
    add_plugin(host, "old", "from lib import v1", "lib<2\n")
    add_plugin(
        host, "early", "import sys\nassert sys.early", files={"prestartup_script.py": "import sys\nsys.early = 1"}
    )
    add_plugin(host, "off.disabled", "import absent", "absent\n")
    add_plugin(host, ".disabled/off", "import absent", "absent\n")
    write(host / "custom_nodes", {"early/requirements.txt": "\n"})
    project = '[project]\nname = "new"\ndependencies = ["extra"]\n'
    write(host / "custom_nodes", {"new/pyproject.toml": project, "single.py": "NODE_CLASS_MAPPINGS = {}"})
    write(host / "custom_nodes", {"new/__init__.py": "async def comfy_entrypoint():\n    import extra"})
    result = setup(machine)
    assert result.plan == {"base": "1.0", "lib": "1.0", "extra": "1.0"}
    assert verdicts(result) == dict.fromkeys(("any", "early", "new", "old", "single.py"), "ready")
    assert result.json["setup"]["start"] == "ComfyUI/.venv/bin/python ComfyUI/main.py"
    assert setup(machine).plan == {} and "is empty" not in result.said


@pytest.mark.parametrize("prefix", ["python_embeded", "ComfyUI/.venv", "ComfyUI/venv"])
@pytest.mark.parametrize("start", [".", "ComfyUI", "ComfyUI/custom_nodes", "ComfyUI/custom_nodes/one"])
def test_the_hosts_own_environment_is_found_from_each_folder(machine_with, monkeypatch, prefix, start):
    machine = with_host(machine_with(), prefix)
    add_plugin(machine.host, "one", requires="lib\n")
    add_plugin(machine.host, "two", requires="extra\n")
    monkeypatch.chdir(start)
    result = machine.wheelfit("setup", "--dry-run")
    if start == "." and prefix != "python_embeded":  # a folder that merely holds a copy is a repository
        assert "host" not in result.json.get("setup", {})
        return
    assert result.plan == {"base": "1.0", "lib": "2.0", "extra": "1.0"}
    assert os.path.normpath(result.json["target"]["executable"]) == str(machine.folder / prefix / "bin/python")


def test_a_host_with_no_environment_gets_one_and_the_active_one_is_left_alone(machine_with):
    machine = machine_with()
    machine.indexes.publish("base", "1.0")
    make_host(Path("ComfyUI"), "base\n")
    result = setup(machine, "--no-check")
    assert "no environment of its own" in result.json["setup"]["choices"][1]
    assert os.listdir(machine.site) == [] and (_site_of(Path("ComfyUI/.venv/bin/python")) / "base").is_dir()


def test_of_two_in_conflict_the_one_that_loads_stays(machine):
    have_lib(machine, "1.0")
    machine.indexes.publish("modern", "1.0", ["lib>=2"])
    add_plugin(machine.host, "a-new", "import modern", "modern\n")
    add_plugin(machine.host, "bystander", "import extra", "extra\n")
    add_plugin(machine.host, "old", "from lib import v1", "lib<2\n")
    refused, cured = refusal_and_cure(machine)
    assert "a-new conflicts with old. " in refused.said and "old/requirements.txt:1" in refused.said
    assert skipped_by(refused) == ["a-new"]
    assert verdicts(cured) == {"a-new": "needs", "bystander": "ready", "old": "ready"}


def test_one_command_skips_all_that_stand_in_the_way(machine):
    add_plugin(machine.host, "fine", "import extra", "extra\n")
    add_plugin(machine.host, "unpublished", requires="absent\n")
    add_plugin(machine.host, "unreadable", requires="not a requirement\n")
    add_plugin(machine.host, "undeclared", "from .cloned import x", files={"install.py": ""})
    add_plugin(machine.host, "newer-host", "import comfy.newer")
    write(machine.host / "custom_nodes", {"empty.py": "", "lazy.py": "async def comfy_entrypoint():\n    import lost"})
    refused, cured = refusal_and_cure(machine)
    assert sorted(skipped_by(refused)) == [
        "empty.py",
        "lazy.py",
        "newer-host",
        "undeclared",
        "unpublished",
        "unreadable",
    ]
    assert [name for name, status in verdicts(refused).items() if status == "ready"] == ["fine"]
    for words in ("it has no nodes", "No module named 'lost'", "another release of ComfyUI", "undeclared/install.py"):
        assert words in refused.said
    assert "wheelfit install" not in refused.said
    assert cured.plan == {"base": "1.0", "extra": "1.0"}


def test_a_change_that_breaks_a_plugin_is_reversed_and_put_down_to_the_newcomer(machine):
    have_lib(machine, "1.0")
    add_plugin(machine.host, "old", "from lib import v1")
    add_plugin(machine.host, "new", "from lib import v2", "lib>=2\n")
    add_plugin(machine.host, "bystander", "import extra", "extra\n")
    refused, cured = refusal_and_cure(machine)
    assert "new conflicts with old. old loaded before" in refused.said
    assert verdicts(cured) == {"bystander": "ready", "new": "fails", "old": "ready"}
    given_up = setup(machine, "--skip", "ComfyUI/custom_nodes/old")
    assert given_up.plan == {"lib": "2.0"} and "old loaded before" in given_up.said


def test_a_dependency_that_is_too_new_is_held_back_and_a_known_module_is_added(machine):
    machine.indexes.publish("pyyaml", "6.0", files={"yaml/__init__.py": ""})
    add_plugin(machine.host, "dated", "from lib import v1", "lib\n")
    add_plugin(machine.host, "forgetful", "import yaml")
    assert setup(machine).plan == {"base": "1.0", "lib": "1.0", "pyyaml": "6.0"}


def with_releases(machine, code_of):
    """Publish tool 1.0 to 1.11, and add a plug-in that notes each start in which it is imported."""
    for minor in range(12):
        machine.indexes.publish("tool", f"1.{minor}", files={"tool/__init__.py": code_of(minor)})
    machine.guard.allow("ComfyUI/starts")
    add_plugin(machine.host, "witness", "open('starts', 'a').write('.')")


def whole_starts(machine):
    return len((machine.host / "starts").read_text())


def test_the_last_release_with_a_name_is_found_with_no_install(machine):
    with_releases(machine, lambda minor: "pad = 1" if minor <= 4 else "")
    add_plugin(machine.host, "dated", "from tool import pad", "tool\n")
    result = setup(machine)
    assert result.plan["tool"] == "1.4" and whole_starts(machine) == 3  # as it was, as it failed, and as it passed
    assert "dated failed: ComfyUI/custom_nodes/dated/__init__.py:1 uses tool.pad, which tool 1.11 lacks" in result.said


def test_no_release_is_installed_that_is_seen_to_lack_the_name(machine):
    with_releases(machine, lambda minor: "")
    add_plugin(machine.host, "hopeless", "from tool import pad", "tool\n")
    refused = setup(machine, code=1)
    assert skipped_by(refused) == ["hopeless"] and "trying tool" not in refused.err


@pytest.mark.parametrize(
    "code", ["pad = 1", "try:\n    from extra import __name__ as pad\nexcept ImportError:\n    pass"]
)
def test_a_name_of_a_later_release_is_found_too(machine, code):
    with_releases(machine, lambda minor: code if minor >= 10 else "")
    machine.have("tool", "1.0", files={"tool/__init__.py": ""})
    add_plugin(machine.host, "modern", "from tool import pad", "tool\nextra\n")
    result = setup(machine)
    assert result.plan["tool"] == "1.10" and "trying tool 1.1\n" not in result.err


def test_a_search_starts_the_host_with_one_plugin_and_ends_with_all(machine):
    with_releases(machine, lambda minor: "def run():\n    " + ("pass" if minor == 0 else "raise TypeError('new')"))
    add_plugin(machine.host, "dated", "import tool\ntool.run()", "tool\n")
    add_plugin(machine.host, "later", "import extra", "extra\n")
    result = setup(machine)
    assert result.plan["tool"] == "1.0" and set(verdicts(result).values()) == {"ready"}
    assert result.err.count("trying tool") > 3 and whole_starts(machine) == 4


def test_a_plugin_that_leans_on_another_is_judged_beside_it(machine):
    with_releases(machine, lambda minor: "def run():\n    " + ("pass" if minor <= 2 else "raise TypeError('new')"))
    add_plugin(machine.host, "a-base", "import sys\nsys.prepared = True")
    add_plugin(machine.host, "dated", "import sys, tool\nsys.prepared\ntool.run()", "tool\n")
    assert setup(machine).plan["tool"] == "1.2"


@pytest.mark.parametrize("line", ["torch==2.1.2", "torch==2.1.2+cu118", "torchvision==0.16.2"])
def test_torch_stays(machine_with, line):
    machine = with_host(machine_with(stocked=True))
    have_torch(machine, "2.4.0", "cu121")
    (machine.host / "requirements.txt").write_text("torch\ntorchvision\n")
    add_plugin(machine.host, "pinned", requires=line)
    add_plugin(machine.host, "plain", requires="torch\n")
    refused = setup(machine, "--dry-run", code=1)
    assert skipped_by(refused) == ["pinned"] and "torch 2.4.0" in refused.said
    assert setup(machine, "--dry-run", "--upgrade", "--skip", "pinned").plan == {"torchvision": "0.19.0"}
    assert setup(machine, "--dry-run", "--change-torch").plan["torch"].startswith("2.1.2")


def test_one_opencv_and_one_onnxruntime(machine):
    for name in ("opencv-python", "opencv-contrib-python", "opencv-python-headless", "onnxruntime", "onnxruntime-gpu"):
        module = "cv2" if "opencv" in name else "onnxruntime"
        machine.indexes.publish(name, "1.0", files={f"{module}/__init__.py": f"name = {name!r}"})
        add_plugin(machine.host, f"with-{name}", requires=name)
    families = sorted(name.partition("-")[0] for name in setup(machine, "--dry-run").plan)
    assert families == ["base", "onnxruntime", "opencv"]


def test_a_plugin_cannot_install_behind_the_journal(machine):
    code = """
        import os, subprocess, sys
        here = os.path.dirname(__file__)
        subprocess.check_call([sys.executable, "-s", "-m", "pip", "install", "extra>=1"])
        assert os.system(f"{sys.executable} {here}/install.py") == 0
        assert subprocess.check_output(["echo", "install"]) == b"install\\n"
        import extra
    """
    add_plugin(machine.host, "installer", code, files={"install.py": "open('ran', 'w')"})
    add_plugin(machine.host, "patcher", "import base\nopen(base.__file__, 'a').write('patched = 1')")
    add_plugin(machine.host, "online", "import socket\nsocket.getaddrinfo('index.test', 80)")
    result = setup(machine)
    assert result.plan == {"base": "1.0", "extra": "1.0"}
    assert verdicts(result) == {"installer": "ready", "online": "not-checked", "patcher": "not-checked"}
    assert "pip install extra>=1" in result.said and not (machine.host / "ran").exists()
    assert "patched" not in (machine.site / "base/__init__.py").read_text()


@pytest.mark.parametrize("file", ["__init__.py", "prestartup_script.py"])
@pytest.mark.parametrize("code", ["import os\nos._exit(3)", "import sys\nsys.exit()"])
def test_one_that_ends_the_process_hides_no_other(machine, code, file):
    add_plugin(machine.host, "fatal", files={file: code})
    add_plugin(machine.host, "later")
    refused = setup(machine, code=1)
    assert verdicts(refused) == {"fatal": "fails", "later": "ready"}
    assert "will not start until" in refused.said


def test_a_host_that_does_not_start_is_no_plugins_fault(machine):
    (machine.host / "server.py").write_text("import nowhere")
    add_plugin(machine.host, "one", requires="lib\n")
    refused = setup(machine, code=1)
    assert "ComfyUI does not start" in refused.said and "--skip" not in refused.said
    assert verdicts(refused) == {"one": "not-checked"}


def test_skip_takes_a_package_and_refuses_a_slip(machine):
    machine.indexes.publish("comfy", "0.0.1")
    add_plugin(machine.host, "tagger", requires="absent\nlib\ncomfy\n")
    assert setup(machine, "--dry-run", "--skip", "absent").plan == {"base": "1.0", "lib": "2.0"}
    assert "Did you mean tagger?" in setup(machine, "--skip", "taggr", code=2).said


def test_a_plugin_with_no_host_around_it_gets_none_of_the_hosts_modules(machine):
    for name in ("comfy", "folder-paths", "server"):
        machine.indexes.publish(name, "1.0")
    files = {
        "__init__.py": "import comfy.utils, node_helpers\nNODE_CLASS_MAPPINGS = {}",
        "run.py": "import lib, folder_paths, server",
        "README.md": "```\npip install folder_paths\npython run.py\n```",
        "requirements.txt": "lib\ncomfy\n",
    }
    result = machine.wheelfit("setup", write(Path("clone"), files), "--python", machine.prefix)
    assert result.code == 0 and result.plan == {"lib": "2.0"}
    assert [(entry["status"], entry["detail"][-13:]) for entry in result.json["entry_points"]] == [
        ("not-checked", "needs ComfyUI")
    ]
    assert "a plug-in for ComfyUI" in result.said
    assert "node_helpers" not in result.said and "wheelfit install" not in result.said


STUDIO = """
[hosts.studio]
marks = ["studio.py"]
requirements = "deps/core.txt"
environments = ["runtime"]
plugins = { folder = "data/addons", entry = "addon.py", disabled = ["_*"], requirements = ["needs.txt"] }
start = { script = "studio.py", arguments = ["--check"] }
"""
STUDIO_SCRIPT = """
import glob, importlib.util, sys
assert sys.argv[1:] == ["--check"]
for file in glob.glob("data/addons/[!_]*/addon.py"):
    spec = importlib.util.spec_from_file_location("addon", file)
    try:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    except Exception:
        pass
"""


@pytest.fixture
def studio(machine):
    addons = {"good/addon.py": "import lib", "good/needs.txt": "lib", "bad/addon.py": "1 / 0", "_off/addon.py": ""}
    write(Path("studio/data/addons"), addons)
    write(Path("studio"), {"studio.py": STUDIO_SCRIPT, "deps/core.txt": "base", "hosts.toml": STUDIO})
    environment(Path("studio/runtime"))
    return machine


def test_another_host_is_a_table(studio):
    result = studio.wheelfit("setup", "studio", "--indexes", "studio/hosts.toml", "--skip", "bad")
    assert result.plan == {"base": "1.0", "lib": "2.0"} and result.code == 0
    assert verdicts(result) == {"bad": "fails", "good": "ready"}


def test_a_clone_cannot_declare_itself_a_host(studio):
    Path("studio/pyproject.toml").write_text('[tool.wheelfit]\nindexes = ["hosts.toml"]\n')
    result = studio.wheelfit("setup", "studio", "--dry-run")
    assert "Left out indexes" in result.said and "host" not in result.json.get("setup", {})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"data/addons"', '"../addons"', "hosts.studio.plugins.folder"),
        ("arguments", "argument", "Did you mean arguments?"),
        ('["studio.py"]', "[]", "hosts.studio.marks"),
    ],
)
def test_a_mistake_in_a_hosts_table_is_named(studio, old, new, words):
    Path("wrong.toml").write_text(STUDIO.replace(old, new))
    result = studio.wheelfit("setup", "studio", "--indexes", "wrong.toml")
    assert result.code == 2 and words in result.said


@pytest.mark.parametrize("module", ["comfy", "folder_paths"])
def test_explain_advises_no_package_for_a_module_of_the_host(machine, module):
    Path("log").write_text(f"ModuleNotFoundError: No module named '{module}'")
    (finding,) = machine.wheelfit("explain", "log").json["findings"]
    assert "ComfyUI's custom_nodes folder" in finding["fix"] and "Install" not in finding["fix"]
