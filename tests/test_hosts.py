"""A host in a real environment, with a real pip within its plug-ins' reach. The rest is in quick/test_hosts.py."""

import sys

import pytest

from tests.support.hosts import add_plugin, make_host
from tests.support.wheels import wheel_members, write_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def host(world):
    world.publish("base", "1.0")
    return make_host(world.folder / "ComfyUI", "base\n")


def setup(world, *words, code=0):
    return world.wheelfit("setup", "ComfyUI", "--python", world.prefix, *words, code=code)


def with_helper(host, code):
    """Add a plug-in that runs ``code`` in another process, which none of the hooks reach."""
    runs = "import os, subprocess, sys\nsubprocess.check_call([sys.executable, os.path.dirname(__file__) + '/job.py'])"
    add_plugin(host, "indirect", runs, files={"job.py": code})


def test_a_pip_that_a_child_starts_changes_nothing_and_the_setup_can_be_undone(world, host):
    name, members = wheel_members("sneaked", "1.0")
    wheel = write_wheel(world.folder / name, members)
    pip = [sys.executable, "-m", "pip", "--python", str(world.python)]
    code = f"""
        import subprocess
        subprocess.check_call({[*pip, "install", str(wheel)]})
        assert subprocess.call({[*pip, "uninstall", "-y", "base"]})
    """
    with_helper(host, code)
    assert [entry["status"] for entry in setup(world).json["entry_points"]] == ["ready", "ready"]
    assert world.installed() == {"base": "1.0"}
    world.wheelfit("undo")
    assert world.installed() == {}


def test_a_change_that_gets_past_the_guards_is_reported(world, host):
    world.guard.allow("env/lib/*/site-packages/sneaked-1.0.dist-info")
    info = world.site / "sneaked-1.0.dist-info"
    code = f"""
        import pathlib
        info = pathlib.Path({str(info)!r})
        info.mkdir()
        (info / "METADATA").write_text("Name: sneaked\\nVersion: 1.0")
    """
    with_helper(host, code)
    assert "A plug-in changed sneaked" in setup(world, code=3).said
