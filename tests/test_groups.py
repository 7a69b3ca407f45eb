"""A lock's extras and groups as uv installs them, and the project itself. ``quick/test_groups.py`` has the rest."""

import json
import shlex
import shutil
import sys

import pytest
from uv import find_uv_bin

from tests.support import sources
from tests.support.wheels import make_buildable
from tests.support.world import run
from tests.test_lock import stock

pytestmark = pytest.mark.slow

PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["app"]\n'
SECTIONS = 'optional-dependencies.train = ["trainer"]\n[dependency-groups]\ndev = ["tester"]\n'
SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import os, re, zipfile

def build_editable(out, *_, **__):
    print("built", file=open({log!r}, "a"))
    scripts = re.findall(r"scripts.(\\w+) = '(.*)'", open("pyproject.toml").read())
    files = {{
        "mine.pth": os.path.abspath("src"),
        "mine-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\nRequires-Dist: app\\n",
        "mine-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "mine-1.dist-info/entry_points.txt": "[console_scripts]\\n" + "".join(map("%s = %s\\n".__mod__, scripts)),
    }}
    with zipfile.ZipFile(os.path.join(out, "mine-1-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.writestr("mine-1.dist-info/RECORD", "".join(name + ",,\\n" for name in files))
    return "mine-1-py3-none-any.whl"
"""


def test_uv_takes_from_the_lock_what_sync_takes(world):
    stock(world)
    for name in ("trainer", "tester", "writer"):
        world.publish(name, "1.0")
    world.write("pyproject.toml", PROJECT + SECTIONS)
    world.wheelfit("lock", "pyproject.toml", "--extra", "train", "--group", "dev")
    world.wheelfit("add", "writer", "--group", "docs", "--venv", "other", "--no-check")
    uv = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--dry-run", "-r", "pylock.toml"]

    def by_uv(*words):
        said = run([*uv, *words], world.variables, 0, cwd=world.folder).err
        return {line.split()[1].partition("==")[0] for line in said.splitlines() if line.startswith(" + ")}

    def by_sync(*words):
        return set(world.wheelfit("sync", "--dry-run", *words).plan)

    assert by_uv() == by_sync() == {"app", "lib", "trainer", "tester"}
    # There, a group takes the place of the default ones.
    assert by_uv("--group", "dev") == by_sync("--no-extra", "train") == {"app", "lib", "tester"}
    assert by_uv("--group", "docs", "--extra", "train") == by_sync("--group", "docs", "--no-group", "dev")


class Package:
    """A project in ``src``, whose backend counts its builds."""

    def __init__(self, world):
        stock(world)
        self.log = world.write("served/builds", "")
        self.file = world.write("pyproject.toml", f"{PROJECT}scripts.mine = 'mine:main'\n{SYSTEM}")
        world.write("backend.py", BACKEND.format(log=str(self.log)))
        world.write("src/mine/__init__.py", "import app\ndef main(): print('ran')")

    @property
    def builds(self):
        return len(self.log.read_text().split())


def test_sync_installs_the_project_and_its_scripts_once(world):
    package = Package(world)
    world.wheelfit("lock")
    before = world.snapshot()
    assert world.wheelfit("sync").plan == {"app": "1.0", "lib": "1.0", "mine": "1"}
    assert run([world.prefix / "bin/mine"], world.variables | {"PYTHONDONTWRITEBYTECODE": "1"}, 0).out == "ran\n"
    world.write("src/mine/more.py", "")
    assert not world.wheelfit("sync", "--exact").json["changed"]
    assert package.builds == 1
    world.wheelfit("undo")
    assert world.snapshot() == before
    assert world.wheelfit("sync", "--no-install-project").plan == {"app": "1.0", "lib": "1.0"}


def test_the_project_follows_its_file(world):
    package = Package(world)
    assert "mine" in world.wheelfit("add", "lib").plan
    package.file.write_text(package.file.read_text() + "# a comment\n")
    assert [world.wheelfit("sync").plan for _ in range(2)] == [{}, {}]
    assert package.builds == 2
    package.file.write_text(package.file.read_text().replace("scripts.mine", "scripts.ours"))
    assert world.wheelfit("sync").plan == {"mine": "1"}
    assert (world.prefix / "bin/ours").exists() and not (world.prefix / "bin/mine").exists()
    assert world.wheelfit("remove", "app").plan == {"app": None}


@pytest.mark.parametrize("table", ["[tool.uv]\npackage = false", "[tool.poetry]\npackage-mode = false"])
def test_a_project_that_is_no_package_is_not_installed(world, table):
    package = Package(world)
    package.file.write_text(package.file.read_text() + table)
    assert "mine" not in world.wheelfit("add", "lib", "--dry-run").plan
    assert package.builds == 0


def test_a_project_that_does_not_build_changes_nothing_and_can_be_left_out(world):
    Package(world)
    world.wheelfit("lock")
    world.write("backend.py", "raise SystemExit('no README')")
    [advised] = world.follow_advice("sync", works="import app")
    assert "--no-install-project" in advised and world.installed() == {}


def test_a_mirror_holds_the_projects_build_tools_until_it_needs_others(world):
    package = Package(world)
    package.file.write_text(package.file.read_text().replace("requires = []", 'requires = ["packer"]'))
    asks = "import packer\ndef get_requires_for_build_editable(*_, **__): return ['editor']\n"
    backend = BACKEND.format(log=str(package.log)).replace("    scripts =", "    import editor\n    scripts =")
    world.write("backend.py", asks + backend)
    for name in ("packer", "editor"):
        world.publish(name, "1.0")
    world.wheelfit("lock", "--no-check")
    world.wheelfit("mirror", "first")
    shutil.rmtree(world.folder / "cache")
    world.wheelfit("mirror", "copy", "--mirror", "first", "--offline")
    shutil.rmtree(world.folder / "first")
    sync = "sync", "--mirror", "copy", "--offline"
    assert world.wheelfit(*sync).plan == {"app": "1.0", "lib": "1.0", "mine": "1"}
    package.file.write_text(package.file.read_text().replace('["packer"]', '["packer", "another"]'))
    result = world.wheelfit(*sync)
    assert result.causes("warning") == ["left-out"] and "wheelfit mirror" in result.said


@pytest.mark.parametrize("target", [[], ["--python-version", "{}.{}".format(*sys.version_info)]])
def test_lock_and_sync_build_with_the_environments_own_tools_if_asked(world, target):
    world.have("tool", "1.0")
    source = make_buildable(world.served / "files", "old", "1.0", build_requires=["tool"], prelude="import tool")
    lock = "lock", f"old @ {source.as_uri()}", *target
    assert world.wheelfit(*lock, code=1).causes() == ["build-failed"]
    assert world.wheelfit(*lock, "--no-build-isolation").json["locks"][0]["proof"] == "passed"
    assert world.wheelfit("sync", "--no-build-isolation").plan == {"old": "1.0"}


def test_a_project_that_is_an_extension_is_not_compiled(world):
    package = Package(world)
    for name, text in sources.tree().items():
        world.write(name, text)
    world.wheelfit("lock")
    result = world.wheelfit("sync")
    assert result.plan == {"app": "1.0", "lib": "1.0"} and package.builds == 0
    assert shlex.join(["wheelfit", "install", "-e", str(world.folder), "--build"]) in result.said


def test_the_step_does_without_an_editable_project(world):
    Package(world)
    world.wheelfit("lock", "-e", ".")
    assert "leaves out the project itself" in world.wheelfit("export", "dockerfile").said
    assert set(json.loads((world.folder / "docker/lock.json").read_text())["packages"]) == {"app", "lib"}
    assert "mine" not in world.wheelfit("sync", "--no-install-project").plan
    assert world.wheelfit("sync").plan == {"mine": "1"}
