"""Pythons that do not put a script's folder on ``sys.path``: with PYTHONSAFEPATH, or with a ``._pth`` file."""

import json
import os
import shutil
import sys
import sysconfig

import pytest

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="on Linux, both came with Python 3.11")
RECORDS_ITS_PATH = "import json, os, sys\njson.dump(sys.path, open(os.environ['SEEN_PATH'], 'w'))\n"


def embedded(world):
    """Turn the environment's Python into one whose path is only what its ``._pth`` file lists."""
    world.python.unlink()
    shutil.copy(os.path.realpath(sys.executable), world.python)
    library = sysconfig.get_path("stdlib")
    folders = [library, f"{library}/lib-dynload", str(world.site)]
    world.python.with_name("python._pth").write_text("\n".join([*folders, "import site", ""]))
    return {}


def with_safe_path(world):
    return {"PYTHONSAFEPATH": "1"}


@pytest.mark.parametrize("kind", [embedded, with_safe_path])
def test_packages_are_built_installed_and_checked(world, kind):
    world.variables |= kind(world) | {"SEEN_PATH": str(world.folder / "seen.json")}
    world.guard.allow("seen.json")
    own_path = json.loads(world.evaluate("import json, sys; print(json.dumps(sys.path))"))
    assert "" not in own_path
    world.publish("lib", "1.0", files={"lib.py": RECORDS_ITS_PATH + "print('\\N{CHECK MARK}')\n"})
    world.publish_sdist("source", "1.0", prelude="import colorsys")

    installed = world.wheelfit("install", "lib", "source")

    assert installed.plan == {"lib": "1.0", "source": "1.0"}
    assert set(installed.statuses("lib").values()) == {"passed"}
    assert json.loads((world.folder / "seen.json").read_text()) == own_path
    world.wheelfit("check", "lib")
