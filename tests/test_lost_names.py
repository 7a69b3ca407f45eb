"""The names that a package uses from its dependencies: which misses count, and when one chooses a version."""

import sys
from types import ModuleType

import pytest

from tests.test_hold_back import publish
from wheelfit.inside.used_names import look_up

USES = "import lib\ndef predict():\n    return lib.old"


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        (USES, ["lib.old"]),
        ("import lib as l\nx = lambda: l.part.gone.more", ["lib.part.gone"]),
        ("def f():\n    from lib import (here,\n        old as o)", ["lib.old"]),
        ("from lib import part\ndef f(x):\n    if x:\n        part.gone()", ["lib.part.gone"]),
        ("import lib\nlib.here.anything\n# lib.old\n'lib.old'", []),
        ("import lib\ntry:\n    lib.old\nexcept AttributeError:\n    pass", []),
        ("import lib\nok = hasattr(lib, 'old')\ndef f():\n    if ok:\n        lib.old", []),
        ("import lib\nif lib.__version__ < '2':\n    lib.old", []),
        ("import lib\ndef f():\n    if is_new_version():\n        return\n    lib.old", []),
        ("import lib\nif TYPE_CHECKING:\n    from lib import old", []),
        ("import lib\ndef f(x: lib.old) -> lib.old: pass", []),
        ("import lib\ndef f(lib):\n    lib.old", []),
        ("import lib\nlib.old = 1\nlib.old", []),
        ("from . import lib\nlib.old", []),
        ("import lib\nlib.old(", []),
    ],
)
def test_only_an_unguarded_use_is_a_miss(tmp_path, monkeypatch, source, missing):
    lib = ModuleType("lib")
    vars(lib).update(__file__="/site-packages/lib/__init__.py", here=1, part=ModuleType("lib.part"))
    monkeypatch.setitem(sys.modules, "lib", lib)
    app = ModuleType("app")
    app.__file__ = str(tmp_path / "app.py")
    (tmp_path / "app.py").write_text(source)
    assert [miss[0] for miss in look_up(app, lambda: True)["misses"]] == missing


def drifted(world, earlier):
    publish(world, "app", "1.0", "2023-06-01", USES, ["lib"])
    publish(world, "lib", "1.5", "2023-05-01", earlier)
    publish(world, "lib", "2.0", "2025-01-01")


def test_a_miss_takes_the_dependency_that_had_the_name(world):
    drifted(world, "old = 1")
    world.wheelfit("install", "lib")
    result = world.wheelfit("install", "app")
    assert world.installed() == {"app": "1.0", "lib": "1.5"}
    assert "Held back lib 1.5: app 1.0 uses lib.old (app/__init__.py:3), which lib 2.0 lacks" in result.said
    world.wheelfit("undo")
    assert world.installed() == {"lib": "2.0"}


@pytest.mark.parametrize(("earlier", "pins"), [("", []), ("old = 1 / 0", []), ("old = 1", ["lib==2.0"])])
def test_a_miss_with_no_cure_is_a_warning(world, earlier, pins):
    drifted(world, earlier)
    result = world.wheelfit("install", "app", *pins)
    assert world.installed() == {"app": "1.0", "lib": "2.0"}
    assert "app 1.0 uses lib.old (app/__init__.py:3), which lib 2.0 lacks" in result.said


@pytest.mark.slow
def test_a_miss_moves_nothing_that_another_package_needs(world):
    drifted(world, "old = 1")
    world.wheelfit("install", "lib")
    world.have("bystander", "1.0", ["lib>=2"])
    assert world.wheelfit("install", "app").plan == {"app": "1.0"}


@pytest.mark.slow
@pytest.mark.parametrize(("earlier", "expected"), [("old = 1", "1.5"), ("", "2.0")])
def test_a_lock_is_cured_as_an_install_is(world, earlier, expected):
    drifted(world, earlier)
    assert "uses lib.old" in world.wheelfit("lock", "app").said
    world.wheelfit("sync")
    assert world.installed() == {"app": "1.0", "lib": expected}


SOUND = """
[packages.sound]
imports = ["sound"]
[[packages.sound.examples]]
name = "reading a file"
shows = ["sound.load"]
system-library = "{library}"
limitation = "Install the system's codecs."
code = "import sound; sound.load()"
[modules]
codec = "codec"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "code", "added", "warned"),
    [("m", "sound.load()", True, False), ("nowhere", "sound.load()", False, True), ("m", "sound", False, False)],
)
def test_an_example_gets_what_it_needs_where_that_can_work(world, library, code, added, warned):
    world.share_torch()
    world.publish("codec", "1.0")
    world.publish("sound", "1.0", files={"sound/__init__.py": "def load():\n    import codec"})
    world.publish("app", "1.0", ["sound"], files={"app.py": f"import sound\ndef run():\n    {code}"})
    world.write("sound.toml", SOUND.format(library=library))
    result = world.wheelfit("install", "app", "--indexes", "sound.toml")
    assert ("codec" in world.installed(), "system's codecs" in result.said) == (added, warned)
