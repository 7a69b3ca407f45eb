"""Files that 0.1.0 wrote, in the hands of the present code."""

import json
import re
import shutil

import pytest

from tests.released.stored import ACME, ELSEWHERE, walk
from tests.support.world import snapshot

try:
    import tomllib
except ModuleNotFoundError:
    import tomli as tomllib

INDEXES = ACME.split()
LOCKS = ["pylock.toml", "pylock.described.toml"]


def files_of(folder):
    return {name: value for name, value in snapshot(folder).items() if ".wheelfit" not in name}


def lay_change(site, name):
    """Returns every name, mode and byte that the environment had before that change."""
    shutil.copytree(site.prefix, site.folder / "before/env", symlinks=True)
    site.lay("env-before.json", site.folder / "before")
    site.lay(name)
    before = files_of(site.folder / "before/env")
    assert files_of(site.prefix) != before
    return before


def assert_holds(now, then):
    """Every value of a document is still in its place."""
    values = list(walk(now))
    assert [pair for pair in walk(then) if not isinstance(pair[1], dict | list) and pair not in values] == []


def test_its_install_is_undone(site):
    before = lay_change(site, "env-finished.json")
    assert site.wheelfit("install", "acme-ops", *INDEXES).json["changed"] is False
    undone = site.wheelfit("undo")
    assert undone.json["changed"] and undone.plan == {"acme-ops": None, "acme-data": "1.0", "acme-lite": "1.0"}
    assert files_of(site.prefix) == before


def test_its_install_is_not_undone_over_another_tools_work(site):
    lay_change(site, "env-finished.json")
    (site.site / "acme_ops/__init__.py").write_text("edited = True\n")
    edited = files_of(site.prefix)
    assert site.wheelfit("undo", code=1).causes() == ["conflict"] and files_of(site.prefix) == edited


@pytest.mark.parametrize("command", ["undo", "install acme-lite --no-check"])
def test_its_interrupted_install_is_recovered(site, command):
    before = lay_change(site, "env-interrupted.json")
    assert "interrupted-install" in site.wheelfit("check", code=1).causes()
    site.wheelfit(*command.split())
    assert files_of(site.prefix) == before
    assert "interrupted-install" not in site.wheelfit("env").causes("warning")


def test_its_lock_is_synced(site):
    """With the locked build tool and stand-in, from no page, and with the checks of the index file beside it."""
    site.put("pylock.toml")
    shutil.rmtree(site.served / "simple")
    synced = site.wheelfit("sync")
    names = ["acme-ops", "acme-data", "from-git", "from-source", "in-place", "local-wheel", "plain", "viewer-headless"]
    versions = dict.fromkeys(names, "1.0") | {"acme-ops": "2.0", "acme-data": "2.0"}
    assert synced.plan == versions and site.installed() == versions | {"torch": "2.1.2+cu118"}
    assert synced.statuses("acme-ops")["twice", "cpu"] == "passed"
    assert json.loads((site.site / "in_place-1.0.dist-info/direct_url.json").read_text())["dir_info"]["editable"]


def test_its_lock_still_refuses_another_torch_and_another_python(site):
    (site.site / "torch/version.py").write_text("__version__ = '2.2.0'\ncuda = '12.1'\n")
    for name in LOCKS:
        assert site.wheelfit("sync", site.put(name), code=1).causes()[0] == "lock-mismatch"


@pytest.mark.parametrize("name", LOCKS)
def test_its_lock_is_stale_only_once_the_requirements_change(site, name):
    site.put(name)
    site.wheelfit("lock", "--check", "-o", name)
    site.write("constraints.txt", "plain<3\n")
    site.write("pyproject.toml", (site.folder / "pyproject.toml").read_text().replace('"plain"', '"plain<2"'))
    assert site.wheelfit("lock", "--check", "-o", name, code=1).causes() == ["lock-stale"]


@pytest.mark.parametrize("name", LOCKS)
def test_locking_again_loses_nothing(site, name):
    then = tomllib.loads(site.put(name).read_text())
    for package in ("viewer", "viewer-headless"):
        for version in ("1.0", "3.0"):
            site.publish(package, version)
    assert site.wheelfit("lock", "-o", name).plan == {}
    del then["tool"]["wheelfit"]["format"]  # a later release may write a later one
    assert_holds(tomllib.loads((site.folder / name).read_text()), then)


@pytest.mark.parametrize("name", LOCKS)
def test_its_lock_is_exported(site, name):
    packages = tomllib.loads(site.put(name).read_text())["packages"]
    exported = {form: site.plainly("export", form, name).out for form in ("requirements", "uv")}
    names = {package["name"] for package in packages}
    (site.folder / "pyproject.toml").unlink()  # beside one, the tables are those that can be merged into it
    needs = tomllib.loads(site.plainly("export", "uv", name).out)["project"]["dependencies"]
    assert {re.match(r"[\w-]+", need)[0] for need in needs} == names
    assert "wheelfit" in tomllib.loads(exported["uv"])["dependency-groups"]
    for package in packages:
        pins = [
            v for path, v in walk(package | {"tool": {}}) if path.endswith(("sha256", "commit-id", "directory.path"))
        ]
        assert pins and all(pin in exported["requirements"] for pin in pins), package["name"]
    if name == "pylock.described.toml":  # an editable folder cannot go into an image
        assert re.search("^RUN ", site.plainly("export", "dockerfile", name).out, re.MULTILINE)


def test_its_lock_is_mirrored_and_synced_offline(site):
    site.put("pylock.toml")
    site.wheelfit("mirror", "copy")
    site.server.seen.clear()
    assert site.wheelfit("sync", "--mirror", "copy", "--offline", "--cache-dir", "empty").plan["acme-ops"] == "2.0"
    assert site.server.seen == []


def test_its_described_target_is_read_whole(site):
    then = json.loads(site.put("target-described.json").read_text())["target"]
    assert_holds(site.wheelfit("env", "--target", "target-described.json").json["target"], then)


def test_its_nodes_are_read_together(site):
    """One whole output, and one in the short form for a step of several tasks."""
    target = site.wheelfit("env", "--target", site.put("target-nodes.json")).json["target"]
    assert [(gpu["name"], gpu["capability"]) for gpu in target["gpus"]] == [("T4", "7.5"), ("H100", "9.0")]
    assert (target["driver"], target["driver_cuda"], target["kind"]) == ("535.104", "12.2", "venv")


def test_the_addresses_of_an_index_file(site):
    """Its other keys are at work in test_interface.py."""
    described = f"acme-ops==2.0 acme-files --torch 2.1.2+cu118 {ELSEWHERE}".split()
    assert [package["url"] for package in site.wheelfit("find", *described, *INDEXES).json["packages"]] == [
        "https://wheels.acme.example/cu118/torch2.1/acme_ops-2.0-py3-none-linux_x86_64.whl",
        "https://wheels.acme.example/2.1.2/212/11/FALSE/cp39/acme_files-1.0%2Bcuda11-cp39-none-linux_x86_64.whl",
    ]


def test_its_compiled_wheel_is_installed_without_compiling(site):
    site.lay("built.json")
    site.wheelfit("cache", "clean")
    installed = site.wheelfit("install", "acme-ops==1.7", *INDEXES)
    assert installed.plan == {"acme-ops": "1.7"}
    assert installed.statuses("acme-ops")["twice", "cpu"] == "passed"
