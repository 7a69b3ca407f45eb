"""``--compile-bytecode``: the files are valid, and they come and go with their package."""

import os
import shutil
import sys

import pytest

from tests.support.world import run
from wheelfit.install.journal import Journal
from wheelfit.install.store import Store

pytestmark = pytest.mark.slow

TAG = sys.implementation.cache_tag
COMPILE = "--compile-bytecode"
FILES = {"app/__init__.py": "from app import part", "app/part.py": "x = 1", "single.py": "", "app/_old.py": "print 1"}
BYTECODE = [f"{name}.{TAG}.pyc" for name in ("__pycache__/single", "app/__pycache__/__init__", "app/__pycache__/part")]
NEVER_COMPILING = "from importlib.machinery import SourceFileLoader as L; L.source_to_code = None; "


@pytest.fixture
def app(world):
    world.publish("app", "1.0", files=FILES)
    return world


def bytecode(world):
    paths = (path.relative_to(world.site).as_posix() for path in world.prefix.rglob("*.pyc"))
    return sorted(path for path in paths if not path.startswith(".wheelfit"))


def without_backups(world):
    return {name: file for name, file in world.snapshot().items() if ".wheelfit" not in name}


@pytest.mark.parametrize("from_the_cache", [False, True])
def test_python_uses_the_bytecode_and_undo_takes_it_away(app, from_the_cache):
    app.have("other", "1.0", files={"other.py": ""})
    before = app.snapshot()
    if from_the_cache:
        app.wheelfit("install", "app", "--no-check")
        assert bytecode(app) == []
        app.wheelfit("undo")
    against = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONOPTIMIZE": "2", "PYTHONPYCACHEPREFIX": app.folder / "elsewhere"}
    assert app.wheelfit("install", "app", "other", COMPILE, **against).causes("warning") == []
    assert bytecode(app) == BYTECODE
    assert app.evaluate(NEVER_COMPILING + "import app, single; print(app.part.x)") == "1"
    stored = (app.site / BYTECODE[-1]).read_bytes()
    assert os.fsencode(app.site / "app/part.py") in stored and b".wheelfit" not in stored
    app.wheelfit("undo")
    assert app.snapshot() == before


def test_many_modules_are_shared_between_processes(world):
    world.publish("app", "1.0", files={f"app/m{number}.py": f"x = {number}" for number in range(120)})
    world.wheelfit("install", "app", COMPILE, "--no-check")
    total = world.evaluate(NEVER_COMPILING + "print(sum(__import__(f'app.m{n}', fromlist='x').x for n in range(120)))")
    assert total == str(sum(range(120)))


@pytest.mark.parametrize(
    ("words", "variables", "setting", "expected"),
    [
        ([], {"UV_COMPILE_BYTECODE": "1"}, "false", BYTECODE),
        ([], {}, "true", BYTECODE),
        (["--no-compile-bytecode"], {"UV_COMPILE_BYTECODE": "1"}, "true", []),
    ],
)
def test_uvs_variable_and_setting(app, words, variables, setting, expected):
    app.write("uv.toml", f"compile-bytecode = {setting}")
    app.wheelfit("install", "app", "--no-check", *words, **variables)
    assert bytecode(app) == expected


def test_a_variable_that_is_neither_true_nor_false_changes_nothing(app):
    before = app.snapshot()
    assert "UV_COMPILE_BYTECODE" in app.wheelfit("install", "app", code=2, UV_COMPILE_BYTECODE="perhaps").said
    assert app.snapshot() == before


@pytest.mark.parametrize(("words", "variables"), [([COMPILE], {}), ([], {"UV_COMPILE_BYTECODE": "1"})])
def test_add_sync_and_setup_write_it_too(app, words, variables):
    app.write("pyproject.toml", '[project]\nname = "mine"\nversion = "1"\ndependencies = []\n')
    for command in (["add", "app"], ["sync"], ["setup", "--python", app.python]):
        app.wheelfit(*command, "--no-check", *words, **variables)
        assert bytecode(app) == BYTECODE
        app.wheelfit("undo")


def test_a_failed_proof_and_an_upgrade_leave_no_stray_file(app):
    app.publish("app", "2.0", files={"app/__init__.py": "1 / 0", "app/new/more.py": ""})
    app.publish("app", "3.0", files={"app/__init__.py": "x = 3"})
    app.wheelfit("install", "app==1.0", COMPILE)
    before = without_backups(app)
    app.wheelfit("install", "app==2.0", COMPILE, code=1)
    assert without_backups(app) == before
    app.wheelfit("install", "app==3.0", COMPILE)
    assert bytecode(app) == [BYTECODE[1]] and app.evaluate(NEVER_COMPILING + "import app; print(app.x)") == "3"
    app.wheelfit("undo")
    assert without_backups(app) == before
    app.wheelfit("install", "app==3.0")
    assert list(app.site.rglob("__pycache__")) == []


def test_undo_works_after_the_bytecode_was_cleared_or_written_again(app):
    before = app.snapshot()
    app.wheelfit("install", "app", COMPILE, "--no-check")
    shutil.rmtree(app.site / "app/__pycache__")
    (app.site / BYTECODE[0]).write_bytes(b"written again")
    app.wheelfit("undo")
    assert app.snapshot() == before


def test_a_reversal_that_is_begun_again_keeps_the_old_bytecode(app):
    app.publish("app", "2.0", files=FILES | {"app/part.py": "x = 2"})
    app.wheelfit("install", "app==1.0", COMPILE, "--no-check")
    before = without_backups(app)
    app.wheelfit("install", "app==2.0", COMPILE, "--no-check")
    store = Store(app.site)
    store.pending.with_name("last").rename(store.pending)
    Journal.read(app.site, store.pending).reverse()
    store.recover()
    assert without_backups(app) == before


def test_a_module_that_two_packages_hold_gets_the_winners_bytecode(world):
    world.publish("lib", "1.0", files={"lib.py": "", "both.py": "x = 1"})
    world.publish("app", "1.0", ["lib"], files={"app.py": "", "both.py": "x = 2"})
    world.wheelfit("install", "app", COMPILE, "--no-check")
    assert world.evaluate(NEVER_COMPILING + "import both; print(both.x)") == "2"
    assert "both." not in (world.site / "lib-1.0.dist-info/RECORD").read_text()


def test_nothing_is_written_through_a_linked_cache_or_over_a_file_of_nobodys(app):
    elsewhere = app.write("elsewhere/mine", "").parent
    (app.site / "__pycache__").symlink_to(elsewhere)
    app.write(app.site / BYTECODE[-1], "orphan")
    app.wheelfit("install", "app", COMPILE, "--no-check")
    assert os.listdir(elsewhere) == ["mine"] and (app.site / BYTECODE[-1]).read_text() == "orphan"
    assert bytecode(app) == BYTECODE[1:] and app.evaluate("import app; print(app.part.x)") == "1"


def test_pip_uninstalls_it_all(app):
    before = without_backups(app)
    app.wheelfit("install", "app", COMPILE, "--no-check")
    record = (app.site / "app-1.0.dist-info/RECORD").read_text().splitlines()
    assert [row for row in record if ".pyc" in row] == [f"{name},," for name in BYTECODE]
    run([sys.executable, "-B", "-m", "pip", "--python", app.python, "uninstall", "-y", "app"], app.variables, 0)
    assert without_backups(app) == before
