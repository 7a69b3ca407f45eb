"""``-r setup.py``, ``-r setup.cfg`` and dynamic dependencies: the build backend says what they are."""

import pytest

from tests.support.world import snapshot

SETUP = "from setuptools import setup\n{}\nsetup(name='paper', version='1', py_modules=[], {})\n"
CFG = "[metadata]\nname = paper\nversion = 1\n[options]\npy_modules =\n"
DYNAMIC = """\
[project]
name = "paper"
version = "1"
dynamic = ["dependencies", "optional-dependencies"]
[tool.setuptools.dynamic]
dependencies = { file = "a.txt" }
optional-dependencies.more = { file = "b.txt" }
"""
BRANCHES = """\
import sys
needs = open("a.txt").read().splitlines()
if sys.version_info >= (3,):
    needs += ["b<2"]
else:
    needs = ["c"]
"""


@pytest.fixture(autouse=True)
def packages(world):
    for name in "abc":
        for version in ("1", "2"):
            world.publish(name, version)
    world.write("paper/a.txt", "a<2\nc; sys_platform == 'win32'\n")
    world.write("paper/b.txt", "b<2\n")
    world.share_torch()  # for its setuptools


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("setup.py", SETUP.format(BRANCHES, "install_requires=needs"), []),
        ("setup.cfg", CFG + "install_requires = file: a.txt, b.txt\n", []),
        ("pyproject.toml", DYNAMIC, ["--extra", "more"]),
    ],
    ids=["setup.py", "setup.cfg", "pyproject.toml"],
)
def test_the_backend_answers_and_the_folder_stays_as_it_is(world, name, text, words):
    file = world.write(f"paper/{name}", text)
    before = snapshot(file.parent)
    assert world.wheelfit("install", "-r", file, *words, "--no-build-isolation", "--dry-run").plan == {
        "a": "1",
        "b": "1",
    }
    assert snapshot(file.parent) == before


def test_a_repositorys_setup_py_is_not_guessed_at(world):
    code = "needs = ['a<2']\nif False:\n    needs = ['c']"
    folder = world.write("paper/setup.py", SETUP.format(code, "install_requires=needs")).parent
    plan = world.wheelfit("install", "-r", folder, "--no-build-isolation", "--dry-run").plan
    assert plan == {"a": "1", "paper": "1"}


def test_a_setup_py_that_fails_is_an_error(world):
    file = world.write("paper/setup.py", SETUP.format("", "install_requires=open('gone.txt').readlines()"))
    result = world.wheelfit("install", "-r", file, "--no-build-isolation", "--dry-run", code=1)
    assert result.causes() == ["build-failed"] and "gone.txt" in result.said
