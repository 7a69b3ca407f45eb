"""The names that a package uses from its dependencies: which misses count, and when one chooses a version."""

import random
import sys
from datetime import date
from types import ModuleType

import pytest
from packaging.version import Version

from tests.quick.test_search import history
from tests.test_hold_back import publish
from wheelfit.inside.used_names import look_up
from wheelfit.planner.revisions.last_release import last_with

pytestmark = pytest.mark.slow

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
        ("import lib\nlib.eig(), lib.careful()", ["lib.eig"]),
        ("from lib.shadowed import here", []),
    ],
)
def test_only_an_unguarded_use_is_a_miss(tmp_path, monkeypatch, source, missing):
    lib = ModuleType("lib")
    vars(lib).update(__file__="/site-packages/lib/__init__.py", here=1, part=ModuleType("lib.part"))
    exec("def eig(): raise RuntimeError('removed')\ndef careful(old):\n if old: raise TypeError('removed')", vars(lib))
    monkeypatch.setitem(sys.modules, "lib", lib)
    lib.shadowed = ModuleType("lib.part.shadowed")  # as a star import leaves it
    monkeypatch.setitem(sys.modules, "lib.shadowed", ModuleType("lib.shadowed"))
    sys.modules["lib.shadowed"].here = 1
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
    assert ("lib 1.5 is the last that had it" if pins else "lacks.") in result.said
    assert result.said.count("the last that had it") == len(pins)


def test_the_last_release_with_a_name_is_exact_and_takes_few_questions():
    counts = []
    for seed in range(500):
        rng = random.Random(seed)
        releases = history(rng, rng.randint(1, 40))[::-1]
        last = rng.choice(releases)
        asked = set()

        def has(version, last=last, asked=asked):
            asked.add(version)
            return version <= last

        guess = releases[max(0, min(releases.index(last) + rng.randint(-7, 7), len(releases) - 1))]
        assert last_with(releases, guess, has) == last, f"seed {seed}"
        counts.append(len(asked))
    assert sum(counts) / len(counts) < 5


@pytest.mark.parametrize("answers", [[False] * 3, [False, None, True], [None, True, True]])
def test_no_release_is_called_the_last_unless_the_next_is_seen_to_lack_the_name(answers):
    releases = [Version(text) for text in ("1.2", "1.1", "1.0")]
    assert last_with(releases, releases[-1], dict(zip(releases, answers, strict=True)).get) is None


@pytest.mark.parametrize(("uploaded", "expected"), [("2023-01-01", "1.4"), ("2020-01-01", "2.0")])
def test_a_name_that_went_before_the_package_came_is_cured_only_within_a_year(world, uploaded, expected):
    drifted(world, "")
    publish(world, "lib", "1.4", uploaded, "import helper\nold = 1", ["helper"])
    publish(world, "helper", "1.0", "2019-01-01")
    assert "lib 1.4 is the last that had it" in world.wheelfit("install", "app").said
    assert world.installed()["lib"] == expected


@pytest.mark.parametrize(("uploaded", "warned"), [("2019-01-01", True), (str(date.today()), False)])
def test_a_name_that_torch_lacks_counts_only_for_a_package_from_before_that_torch(world, uploaded, warned):
    world.share_torch()
    publish(world, "app", "1.0", uploaded, "import torch\ndef solve():\n    torch.gesv, torch.npu.synchronize")
    said = world.wheelfit("install", "app").said
    assert ("uses torch.gesv (app/__init__.py:3)" in said, "npu" in said) == (warned, False)


def test_a_miss_moves_nothing_that_another_package_needs(world):
    drifted(world, "old = 1")
    world.wheelfit("install", "lib")
    world.have("bystander", "1.0", ["lib>=2"])
    assert world.wheelfit("install", "app").plan == {"app": "1.0"}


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
