"""When the proof fails, earlier versions are tried: as few as can be, and none that the user pinned."""

import subprocess

import pytest

from tests.support.market import have_torch
from tests.support.wheels import make_wheel
from tests.test_proof import DISABLED

pytestmark = pytest.mark.slow


def publish(world, name, version, uploaded, code="", requires=(), **more):
    world.publish(name, version, requires, uploaded=uploaded, files={f"{name}/__init__.py": code}, **more)


@pytest.fixture
def drifted(world):
    """app worked on the day of its release. Since then, lib has lost a function."""
    publish(world, "app", "1.0", "2023-06-01", "from lib import old; import other", ["lib", "other"])
    publish(world, "lib", "1.0", "2022-01-01", "old = 1")
    publish(world, "lib", "1.5", "2023-05-01", "old = 1")
    publish(world, "lib", "2.0", "2025-01-01")
    publish(world, "other", "1.0", "2022-01-01")
    publish(world, "other", "2.0", "2025-01-01")
    return world


def test_only_the_culprit_goes_back_in_one_transaction(drifted):
    before = drifted.snapshot()
    result = drifted.wheelfit("install", "app")
    assert result.plan == {"app": "1.0", "lib": "1.5", "other": "2.0"}
    assert all(word in result.said for word in ("lib 1.5", "2023-06-02", "'old'"))
    assert drifted.wheelfit("install", "app").plan == {}
    drifted.wheelfit("undo")
    assert drifted.snapshot() == before


@pytest.mark.parametrize("pin", [["lib==2.0"], ["-c", "pins.txt"]])
def test_a_pin_never_moves(drifted, pin):
    drifted.write("pins.txt", "lib>=2")
    before = drifted.snapshot()
    assert drifted.wheelfit("install", "app", *pin, code=1).causes() == ["python-dependency"]
    assert drifted.snapshot() == before


def test_fix_moves_an_installed_culprit(drifted):
    drifted.wheelfit("install", "app", "--no-check")
    assert drifted.follow_advice("check", "app", works="import app") == ["wheelfit check app --fix"]
    assert drifted.wheelfit("check", "--fix").plan == {"lib": "1.5"}


def test_a_bystander_is_not_broken_for_it(drifted):
    drifted.wheelfit("install", "lib")
    drifted.have("bystander", "1.0", ["lib>=2"])
    drifted.wheelfit("install", "app", code=1)
    assert drifted.installed()["lib"] == "2.0"


def test_culprits_are_found_one_after_another(drifted):
    publish(drifted, "other", "3.0", "2025-06-01", "raise TypeError('too new')")
    assert drifted.wheelfit("install", "app").plan == {"app": "1.0", "lib": "1.5", "other": "1.0"}


def test_all_neighbours_go_back_where_the_error_names_none(world):
    publish(world, "app", "1.0", "2023-06-01", "import lib; assert lib.answer == 1", ["lib"])
    publish(world, "lib", "1.0", "2023-07-01", "answer = 1")  # nothing is as old as app
    publish(world, "lib", "2.0", "2025-01-01", "answer = 2")
    assert world.wheelfit("install", "app").plan == {"app": "1.0", "lib": "1.0"}


def test_the_named_package_goes_back_to_the_time_of_its_torch(world):
    have_torch(world, "2.1.2", "cpu")
    for version, uploaded, code in (
        ("1", "2023-11-01", ""),
        ("2", "2024-08-01", ""),
        *((str(n), f"2026-0{n}-01", DISABLED) for n in range(3, 9)),
    ):
        publish(world, "app", version, uploaded, code)
    assert world.wheelfit("install", "app").plan == {"app": "2"}


def test_a_release_that_lacks_one_of_its_modules_gives_way_to_the_one_before(world):
    publish(world, "app", "1.1", "2023-07-01")
    publish(world, "app", "1.2", "2023-10-01", "import app.drn")
    assert world.wheelfit("install", "app").plan == {"app": "1.1"}


@pytest.mark.parametrize("fault", ["import torch; torch.xpu", "raise RuntimeError('this torch is too old')"])
def test_the_retries_are_not_spent_on_one_release_after_another(world, fault):
    have_torch(world, "2.1.2", "cpu")
    publish(world, "app", "1", "2024-08-01")
    for month in range(2, 10):
        publish(world, "app", str(month), f"2026-0{month}-01", fault)
    assert world.wheelfit("install", "app").plan == {"app": "1"}


def test_a_checkout_is_dated_by_its_last_commit(drifted):
    wheel = make_wheel(drifted.folder / "paper", "paper", "0.1", ["lib"], files={"paper.py": "from lib import old"})
    drifted.write(
        "paper/backend.py",
        f"import shutil\ndef build_wheel(out):\n    shutil.copy({wheel.name!r}, out)\n    return {wheel.name!r}",
    )
    drifted.write(
        "paper/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    variables = drifted.variables | {"GIT_COMMITTER_DATE": "2023-03-01T00:00:00Z"}
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@b.example commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=wheel.parent, env=variables, check=True)
    assert drifted.wheelfit("install", "./paper").plan == {"paper": "0.1", "lib": "1.5"}


def test_a_missing_module_is_added_only_from_its_extras_or_the_catalog(world):
    for name in ("det", "stranger"):
        world.publish(name, "1.0")
    world.publish("pyyaml", "1.0", files={"yaml.py": ""})
    world.publish(
        "app",
        "1.0",
        ["det; extra == 'mim'", "det; extra == 'all'"],
        files={"app/__init__.py": "import yaml", "app/apis.py": "import det"},
    )
    assert set(world.wheelfit("install", "app").plan) == {"app", "det", "pyyaml"}
    world.publish("app", "2.0", ["det; extra == 'all'"], files={"app/__init__.py": "import stranger"})
    assert "stranger" in world.wheelfit("install", "app==2.0", code=1).said and not world.server.asked_for("stranger")


def test_the_retries_are_few_and_the_first_fault_is_told(world):
    """An error that never changes costs a few attempts, and not one for each release."""
    have_torch(world, "2.1.2", "cpu")
    log = world.folder / "imports"
    world.guard.allow(log.name)
    for month in range(1, 40):
        date = f"{2023 + month // 12}-{month % 12 + 1:02}-01"
        publish(world, "app", str(month), date, f"open({str(log)!r}, 'a').write('x'); import lib", ["lib"])
        publish(world, "lib", str(month), date, "raise TypeError('always')")
    result = world.wheelfit("install", "app", code=1)
    assert 1 < len(log.read_text()) <= 9 and "app 39" in result.said and world.installed().keys() == {"torch"}
    assert "were tried too" in result.said


def test_an_install_whose_first_proof_passes_plans_once(drifted):
    assert drifted.plainly("install", "other", "-v").err.count("Resolving") == 1


def test_a_lock_remembers_its_dates(drifted):
    for option in ("--exclude-newer", "--as-of"):
        (drifted.folder / "pylock.toml").unlink(missing_ok=True)
        assert drifted.wheelfit("lock", "app", option, "2023-06-01", TZ="Asia/Tokyo").plan["lib"] == "1.5"
        then = (drifted.folder / "pylock.toml").read_text()
        assert f"{option[2:]}=2023-06-01T15:00:00Z" in then
        drifted.wheelfit("lock", "--check")
        assert drifted.wheelfit("lock", "-U").plan == {} and (drifted.folder / "pylock.toml").read_text() == then
        assert drifted.wheelfit("lock", "--check", option, "2024-01-01", code=1).causes() == ["lock-stale"]
        assert drifted.wheelfit("lock", "-U", option, "false", "--no-check").plan == {"lib": "2.0", "other": "2.0"}
