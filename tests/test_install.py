"""What an install leaves on disk, and what undo brings back."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from uv import find_uv_bin

from tests.support.wheels import metadata
from tests.support.world import run, snapshot

APP = {
    "app/__init__.py": "def main():\n    print('version 2')\n",
    "app-2.0.data/scripts/helper": "#!python\nimport sys; print(sys.prefix)\n",
    "app-2.0.data/data/share/app/notes.txt": "notes",
    "app-2.0.data/headers/app.h": "",
}


@pytest.fixture
def app(world):
    return world.publish("app", "2.0", files=APP, entry_points="[console_scripts]\napp = app:main\n")


def test_scripts_data_and_provenance(world, app):
    world.wheelfit("install", "app")
    assert run([world.prefix / "bin/app"], {}, 0).out == "version 2\n"
    assert (world.prefix / "share/app/notes.txt").read_text() == "notes"
    assert len(list(world.prefix.glob("include/site/python*/app/app.h"))) == 1
    origin = json.loads((world.site / "app-2.0.dist-info/provenance_url.json").read_text())
    sha256 = hashlib.sha256(app.read_bytes()).hexdigest()
    assert origin == {"url": f"{world.server.url}/files/{app.name}", "archive_info": {"hashes": {"sha256": sha256}}}


def test_a_python_script_runs_from_a_path_with_a_space(world, app):
    world.wheelfit("install", "app")
    assert run([world.prefix / "bin/helper"], {}, 0).out.strip() == str(world.prefix)


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.slow
def test_other_tools_list_and_remove_it(world, app, tool):
    before = {name for name, (_, content) in world.snapshot().items() if content}
    world.wheelfit("install", "app", "--no-undo")
    if tool == "pip":
        subprocess.run([sys.executable, "-m", "venv", world.folder / "pip"], check=True)
        command, yes = [world.folder / "pip/bin/python", "-m", "pip", "--python", world.python], ["-y"]
    else:
        command, yes = [find_uv_bin(), "pip"], []
    assert run([*command, "freeze"], world.variables, 0).out.split() == ["app==2.0"]
    run([*command, "uninstall", *yes, "app"], world.variables, 0)
    assert {name for name, (_, content) in world.snapshot().items() if content} - {".lock"} == before


def test_replacing_and_undoing_are_exact(world, app):
    world.have("app", "1.0", files={"app/__init__.py": "", "app/old/deep/gone.py": "", "top.py": ""})
    run([world.python, "-c", "import app.old.deep.gone, top"], {}, 0)
    before = world.snapshot()
    shared = world.folder / "link"
    os.link(world.site / "app/__init__.py", shared)
    world.wheelfit("install", "-U", "app")
    assert not (world.site / "app/old").exists() and shared.read_text() == ""
    run([world.prefix / "bin/app"], {}, 0)  # writes bytecode
    assert world.wheelfit("undo").plan == {"app": "1.0"}
    assert world.snapshot() == before
    assert world.wheelfit("undo", code=1).causes() == ["not-found"]


def test_a_repeated_install_changes_nothing(world, app):
    world.wheelfit("install", "app")
    before = world.snapshot()
    assert world.wheelfit("install", "app").json["changed"] is False
    assert world.snapshot() == before


def test_a_dry_run_changes_nothing(world, app):
    before = world.snapshot()
    assert world.wheelfit("install", "app", "--dry-run").plan == {"app": "2.0"}
    assert world.snapshot() == before


def test_undo_refuses_after_another_tool(world, app):
    world.wheelfit("install", "app")
    (world.site / "app/__init__.py").write_text("patched = True\n")
    before = world.snapshot()
    assert "app/__init__.py" in world.wheelfit("undo", code=1).said
    assert world.snapshot() == before


def test_a_copied_environment_undoes_itself(world, app):
    world.wheelfit("install", "app")
    original, copy = world.snapshot(), world.folder / "copy"
    shutil.copytree(world.prefix, copy, symlinks=True, copy_function=shutil.copy)
    world.wheelfit("undo", "--python", copy)
    assert world.snapshot() == original and not list(copy.glob("lib/*/site-packages/*"))


def test_no_undo_keeps_no_backup(world, app):
    world.publish("lib", "1.0")
    world.wheelfit("install", "lib")
    world.wheelfit("install", "app", "--no-undo")
    assert not (world.site / ".wheelfit").exists()


def test_condas_package_without_a_record(world, app):
    files = {"app/__init__.py": "", "app/only_old.py": "", "app-1.0-py3.10.egg-info/PKG-INFO": metadata("app", "1.0")}
    paths = [world.write(world.site / name, text).relative_to(world.prefix) for name, text in files.items()]
    assert world.wheelfit("install", "-U", "app", code=3).causes() == ["environment-unwritable"]
    world.write("env/conda-meta/app-1.0-0.json", json.dumps({"files": [*map(str, paths)]}))
    assert world.wheelfit("install", "-U", "app").causes("note") == ["other-owner"]
    assert sorted(path.name for path in world.site.glob("app*/*.py")) == ["__init__.py"]
    assert not list(world.site.glob("*.egg-info"))


def test_a_parent_environment_is_shadowed(world, app):
    parent = world.folder / "parent"
    world.have("app", "1.0", site=parent)
    (world.site / "parent.pth").write_text(f"{parent}\n", encoding="utf-8")
    before = snapshot(parent)
    assert world.wheelfit("install", "-U", "app").causes("note") == ["other-owner"]
    assert snapshot(parent) == before and world.evaluate("import app; app.main()") == "version 2"


def test_a_package_that_would_hide_its_replacement(world, app):
    world.have("app", "1.0", site=world.folder / "front")
    assert "comes first" in world.wheelfit("install", "-U", "app", code=1, PYTHONPATH=world.folder / "front").said


def test_an_editable_install_is_replaced_only_when_named(world, app):
    checkout = world.write("checkout/app.egg-info/PKG-INFO", metadata("app", "1.0")).parent.parent
    world.write(world.site / "app.egg-link", f"{checkout}\n.")
    world.write(world.site / "easy-install.pth", f"{checkout}\n/somewhere/else\n")
    world.publish("user", "1.0", ["app>=2"])
    assert "editable" in world.wheelfit("install", "user", code=1).said
    before, source = world.snapshot(), snapshot(checkout)
    world.wheelfit("install", "user", "app")
    assert (world.site / "easy-install.pth").read_text() == "/somewhere/else\n" and snapshot(checkout) == source
    world.wheelfit("undo")
    assert world.snapshot() == before


@pytest.mark.parametrize(
    "wheel",
    [
        {"files": {"../../../../outside.py": ""}},
        {"files": {"/outside.py": ""}},
        {"files": {"evil-1.0.data/data/../outside.py": ""}},
        {"files": {"evil-1.0.data/nowhere/outside.py": ""}},
        {"files": {".wheelfit/last/journal.json": ""}},
        {"entry_points": "[console_scripts]\n../../outside.py = evil:main\n"},
        {"entry_points": "[console_scripts]\nx = not valid\n"},
        {"entry_points": "no section"},
    ],
    ids=str,
)
def test_a_bad_wheel_changes_nothing(world, app, wheel):
    world.publish("evil", "1.0", **wheel)
    before = world.snapshot()
    assert world.wheelfit("install", "app", "evil", code=1).causes() == ["bad-wheel"]
    assert world.snapshot() == before and not list(world.folder.rglob("outside.py"))


def test_a_failure_in_the_middle_of_the_swap_is_reversed(world, app):
    world.have("app", "1.0")
    world.write("env/share", "a file where a folder must go")
    world.write(world.site / "taken.py/keep", "a folder where a file must go")
    world.publish("lib", "1.0", files={"taken.py": ""})
    before = world.snapshot()
    assert world.wheelfit("install", "-U", "app", "lib", code=3).causes() == ["environment-unwritable"]
    assert world.snapshot() == before


def test_externally_managed(world, app):
    """A Python of its own: the test's interpreter behind a home that has the marker."""
    home, stdlib = world.folder / "system", os.path.dirname(os.__file__)
    library = home / "lib" / os.path.basename(stdlib)
    library.mkdir(parents=True)
    for name in set(os.listdir(stdlib)) - {"site-packages", "EXTERNALLY-MANAGED"}:
        (library / name).symlink_to(os.path.join(stdlib, name))
    (library / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    wrapper = world.write("python", f'#!/bin/sh\nPYTHONHOME="{home}" exec "{os.path.realpath(sys.executable)}" "$@"\n')
    wrapper.chmod(0o755)
    world.guard.allow("system")  # the wrapper does not show the guard where its environment is
    assert "EXTERNALLY-MANAGED" in world.wheelfit("install", "app", "--python", wrapper, code=3).said
    assert world.wheelfit("install", "app", "--python", wrapper, "--break-system-packages", "--no-check").json[
        "changed"
    ]
    assert list(home.rglob("app-2.0.dist-info"))


@pytest.mark.slow
def test_venv_is_made_and_removed_again_on_failure(world, app):
    assert world.wheelfit("install", "absent", "--venv", "new", code=1).causes() == ["not-found"]
    assert world.wheelfit("install", "app", "--venv", "new", "--dry-run").plan == {"app": "2.0"}
    assert not (world.folder / "new").exists()
    world.wheelfit("install", "app", "--venv", "new")
    assert run([world.folder / "new/bin/app"], {}, 0).out == "version 2\n" and world.installed() == {}
    assert world.wheelfit("install", "app", "--venv", "served", code=2).causes() == ["bad-input"]


def test_two_installs_at_once(world):
    world.publish("shared", "1.0")
    world.server.delay = 0.1
    for name in "abc":
        world.publish(name, "1.0", ["shared"])
    jobs = [world.start("install", name, "--json") for name in "abc"]
    reports = [json.loads(job.communicate()[0]) for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0] and set(world.installed()) == {"a", "b", "c", "shared"}
    assert sorted(report["packages"][1]["action"] for report in reports) == ["install", "keep", "keep"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.slow
def test_a_signal_during_the_check(acme, how):
    world, mark = acme.world, acme.world.folder / "importing"
    acme.have("1.0")
    acme.publish("2.0", prelude=f"import os, time; open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(60)")
    before = world.snapshot()
    job = world.start("install", "-U", "acme-ops", "--indexes", acme.index_file)
    while not mark.exists() or not mark.read_text():
        assert job.poll() is None, job.communicate()
        time.sleep(0.02)
    job.send_signal(how)
    job.communicate()
    if how == signal.SIGKILL:
        os.kill(int(mark.read_text()), signal.SIGKILL)
        assert world.wheelfit("check", code=1).causes() == ["interrupted-install"]
        assert world.wheelfit("env").causes("warning") == ["interrupted-install"]
        assert world.wheelfit("install", "absent", code=1).causes("note") == ["interrupted-install"]
    else:
        assert job.returncode == 130
    assert world.snapshot() == before
