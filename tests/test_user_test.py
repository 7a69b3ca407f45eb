"""``--test``: the user's own command as the last step of the proof."""

import os
import shlex
import sys
import time

import pytest

pytestmark = pytest.mark.slow

TEST = "python demo.py"
IN_USE = "import lib\n\ndef run():\n    return lib.old\n"


@pytest.fixture
def drifted(world):
    """app imports, and fails in use on the newest lib."""
    world.publish("app", "1.0", ["lib"], files={"app/__init__.py": IN_USE}, uploaded="2023-06-01")
    world.publish("lib", "1.0", files={"lib/__init__.py": "old = 1"}, uploaded="2023-01-01")
    world.publish("lib", "2.0", files={"lib/__init__.py": ""}, uploaded="2025-01-01")
    world.write("demo.py", "import app\napp.run()\n")
    return world


def project(world, table=""):
    world.write("pyproject.toml", f'[project]\nname = "paper"\nversion = "1"\ndependencies = []\n{table}')


@pytest.mark.parametrize("command", ["install app", "add app", "setup --python env -r needs.txt"])
def test_its_traceback_drives_the_retries(drifted, command):
    project(drifted)
    drifted.write("needs.txt", "app")
    result = drifted.wheelfit(*command.split(), "--test", TEST)
    assert drifted.installed()["lib"] == "1.0"
    assert result.err.index(f"Running the test: {TEST}") < result.err.index("trying")
    assert result.json["checks"][-1] | {"kind": "test", "op": TEST, "status": "passed"} == result.json["checks"][-1]
    assert "" not in result.json["proved"]


def test_check_advises_the_fix_and_that_works(drifted):
    drifted.wheelfit("install", "app", "--no-check")
    works = "import app; app.run()"
    advised = drifted.follow_advice("check", "--test", TEST, works=works)
    assert advised == [f"wheelfit check --fix --test {shlex.quote(TEST)}"]


def test_explain_advises_a_test(drifted):
    drifted.wheelfit("install", "app", "--no-check")
    failed = drifted.error_of(f"import runpy; runpy.run_path({str(drifted.folder / 'demo.py')!r})")
    lines = [line for line in failed.splitlines() if "<string>" not in line and "runpy" not in line]
    drifted.write("log.txt", "\n".join(lines))
    advised = drifted.follow_advice("explain", "log.txt", works="import app; app.run()")
    assert advised == ["""wheelfit check app --fix --test 'python -c "from lib import old"'"""]


@pytest.mark.parametrize(
    ("old", "new", "use"),
    [
        ("old = 1", "", "lib.old"),
        ("old = 1", "", "from lib import old"),
        ("def fit(sparse): pass", "def fit(): pass", "lib.fit(sparse=True)"),
        ("class Font:\n    size = 1", "class Font: pass", "lib.Font().size"),
        ("def run(): pass", "def run(): raise ValueError('no')", "lib.run()"),
        ("def run(): pass", "def run(): __import__('os').abort()", "lib.run()"),
    ],
)
def test_the_users_own_code_implicates_a_package(world, old, new, use):
    world.publish("lib", "1.0", files={"lib/__init__.py": old}, uploaded="2023-01-01")
    world.publish("lib", "2.0", files={"lib/__init__.py": new}, uploaded="2025-01-01")
    world.have("lib", "2.0", files={"lib/__init__.py": new})
    world.write("demo.py", f"import lib\n{use}\n")
    result = world.plainly("check", "--fix", "--test", TEST)
    assert (result.out.count("your test passed"), result.err.count("Running the test")) == (1, 2)
    assert "test-failed" not in result.out + result.err
    assert world.installed() == {"lib": "1.0"}


def test_a_dependency_whose_result_the_script_passes_on_moves_before_the_package(world):
    for version, code in ("1.0", "def act(seen): pass"), ("1.1", "def act(seen): seen + 1"):
        world.publish("app", version, ["lib"], files={"app/__init__.py": code})
    for version, code in ("1.0", "seen = 1"), ("2.0", "seen = 1, {}"):
        world.publish("lib", version, files={"lib/__init__.py": code})
    world.write("demo.py", "import app, lib\napp.act(lib.seen)\n")
    assert world.wheelfit("install", "app", "--test", TEST).plan == {"app": "1.1", "lib": "1.0"}


def test_the_date_is_that_of_the_package_which_the_script_called(drifted):
    drifted.publish("top", "1.0", ["app"], files={"top.py": "import app\ndef go(): app.run()"}, uploaded="2023-07-01")
    drifted.write("demo.py", "import top\ntop.go()\n")
    assert "(the release of top 1.0)" in drifted.wheelfit("install", "top", "--test", TEST).said


def test_a_failure_that_no_version_cures_changes_nothing(drifted):
    drifted.write("demo.py", "import lib\nlib.never_there\n")
    drifted.wheelfit("install", "app", "--no-check")
    before = drifted.snapshot()
    result = drifted.wheelfit("check", "--fix", "--test", TEST, code=1)
    assert set(result.causes()) == {"test-failed"}
    assert "never_there" in result.said
    assert drifted.snapshot() == before


def test_the_users_own_bug_is_not_retried(drifted):
    drifted.write("demo.py", "import app\nprint('Traceback (most recent call last):')\n1 / 0\n")
    result = drifted.wheelfit("install", "app", "--test", TEST, code=1)
    assert result.err.count("Running the test") == 1
    assert "ZeroDivisionError" in result.said
    assert drifted.installed() == {}
    assert drifted.wheelfit("install", "app", "--test", TEST, "--ignore", "test-failed").causes("warning")


@pytest.mark.parametrize(
    "test", ["no-such-program", "python absent.py", "python -m absent", "python 'demo.py", "./demo.py"]
)
def test_one_that_cannot_start_is_bad_input(drifted, test):
    before = drifted.snapshot()
    assert "cannot start" in drifted.wheelfit("install", "app", "--test", test, code=2).said
    assert drifted.snapshot() == before


@pytest.mark.parametrize("test", ["pytest --version", "cd . && A=1 pytest --version"])
def test_another_pythons_program_is_not_taken_for_the_environments(world, test):
    path = f"{os.path.dirname(sys.executable)}:{world.variables['PATH']}"
    assert "belongs to another Python" in world.wheelfit("check", "--test", test, code=2, PATH=path).said
    world.wheelfit("check", "--test", "python -c 'pytest = 1; pytest ' && true", PATH=path)


def test_it_has_a_time_limit_and_leaves_no_process(world):
    world.guard.allow("pid")
    result = world.wheelfit("check", "--test", "sleep 60 & echo $! > pid; wait", "--check-timeout", "1", code=1)
    assert result.causes() == ["timed-out"]
    with pytest.raises(ProcessLookupError):
        for _ in range(100):  # until it has been reaped
            os.kill(int((world.folder / "pid").read_text()), 0)
            time.sleep(0.05)


def test_it_runs_the_programs_of_the_environment_and_writes_no_bytecode(world):
    world.have("lib", "1.0")
    before = world.snapshot()
    code = f"import lib, sys; assert sys.prefix == {str(world.prefix)!r}"
    world.wheelfit("check", "--python", world.prefix, "--test", f"python3 -c {shlex.quote(code)}", VIRTUAL_ENV=None)
    assert world.snapshot() == before


def test_the_projects_table_gives_one_but_a_clones_does_not(drifted):
    project(drifted, '[tool.wheelfit]\ntest = "exit 7"\n')
    assert "status 7" in drifted.wheelfit("install", "lib", code=1).said
    assert "Would run the test: exit 7" in drifted.wheelfit("install", "lib", "--dry-run").err
    drifted.wheelfit("install", "lib", "--no-check")
    drifted.wheelfit("install", "lib", "--test", "")
    drifted.write("requirements.txt", "lib")
    drifted.write("demo.py", "import lib")
    assert "Left out test of [tool.wheelfit]" in drifted.wheelfit("setup", "--python", "env").said


def test_sync_runs_it_and_mends_the_lock(drifted):
    drifted.wheelfit("install", "app", "--no-check")
    drifted.write("needs.txt", "app")
    drifted.wheelfit("lock", "-r", "needs.txt", "--no-check")
    advised = drifted.follow_advice("sync", "--test", TEST, works="import app; app.run()")
    assert advised == [f"wheelfit sync --test {shlex.quote(TEST)} --fix"]


def test_it_does_not_go_with_no_check(drifted):
    assert drifted.wheelfit("install", "app", "--test", TEST, "--no-check", code=2).causes() == ["bad-input"]
