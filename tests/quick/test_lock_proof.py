"""``lock``, ``add`` and ``sync --fix`` prove the locks that this machine can run, and the others follow those."""

import shlex
from types import SimpleNamespace

import pytest

from tests.quick.faults import DATED, DRIFTED
from tests.support.verdicts import TORCH, torch, wheel
from tests.support.world import snapshot
from wheelfit.text import parse_toml

HERE = '[tool.wheelfit.targets.here]\npython-version = "3.10"\n'
FAR = '[tool.wheelfit.targets.far]\npython-version = "3.10"\nplatform = "windows"\n'
REASON = "with lib 2.0, app failed: "


class Project:
    def __init__(self, machine):
        self.machine, self.folder = machine, machine.folder

    def publish(self, *wheels):
        for each in wheels:
            if each.page:
                self.machine.indexes.vend(each.page, each.name, each.version, **each.arguments())
            else:
                self.machine.indexes.publish(each.name, each.version, uploaded=each.uploaded, **each.arguments())

    def write(self, *tables, dependencies=("app",)):
        head = f'[project]\nname = "paper"\nversion = "1"\ndependencies = {list(dependencies)}\n'
        (self.folder / "pyproject.toml").write_text("\n".join([head, *tables]))

    def run(self, *words, code=0):
        result = self.machine.wheelfit(*words)
        assert result.code == code, result.err
        return result

    def proofs(self, *words):
        return {lock["path"]: lock["proof"] for lock in self.run(*words).json["locks"]}

    def files(self):
        return {path.name: path.read_text() for path in self.folder.glob("pylock*.toml")}

    def entry(self, name, target=None):
        text = self.files()[f"pylock.{target}.toml" if target else "pylock.toml"]
        return next((row for row in parse_toml(text)["packages"] if row["name"] == name), None)

    def lib(self, target=None):
        """Return its version, and whether the lock says that it is held back for app."""
        entry = self.entry("lib", target)
        return entry["version"], entry.get("tool", {}).get("wheelfit", {}).get("held-back", "").startswith(REASON)


@pytest.fixture
def project(machine_with):
    return Project(machine_with())


@pytest.fixture
def drifted(project):
    project.publish(*DRIFTED)
    return project


def test_a_lock_holds_what_passed_and_says_why(drifted):
    before = snapshot(drifted.machine.prefix)
    result = drifted.run("lock", "app")
    assert drifted.lib() == ("1.5", True) and "lib 1.5 in place of 2.0" in result.said
    assert result.json["proved"] == {"app": ["import"]} and not result.json["changed"]
    assert snapshot(drifted.machine.prefix) == before
    assert list(drifted.folder.glob("cache/wheelfit-v1/scratch/*")) == []
    assert drifted.run("sync").plan == {"app": "1.0", "lib": "1.5"}


@pytest.mark.parametrize(("words", "proof"), [((), "unchanged"), (("-U",), "passed"), (("-P", "lib"), "passed")])
def test_locking_again_gives_the_same_bytes(drifted, words, proof):
    drifted.write(HERE, FAR)
    drifted.run("lock")
    first = drifted.files()
    assert drifted.proofs("lock", *words)["pylock.here.toml"] == proof
    assert drifted.files() == first


def test_a_hold_ends_with_its_reason_when_a_release_has_the_cure(drifted):
    drifted.run("lock", "app")
    drifted.publish(wheel("lib 2.1", code="old = 1", uploaded="2025-02-01"))
    drifted.run("lock", "-P", "lib")
    assert drifted.lib() == ("2.1", False)


@pytest.mark.parametrize("way_out", [("sync", "--fix"), ("lock", "-P", "lib"), ("lock", "--as-of", "2024-01-01")])
def test_each_way_out_mends_a_lock_that_was_never_run(drifted, way_out):
    assert drifted.proofs("lock", "app", "--no-check") == {"pylock.toml": "skipped"}
    assert drifted.proofs("lock") == {"pylock.toml": "unchanged"} and drifted.lib() == ("2.0", False)
    drifted.run(*way_out)
    assert drifted.lib()[0] == "1.5"
    drifted.run("sync", "--locked")


def test_installing_first_and_then_locking_leaves_a_command_that_mends_the_lock(drifted):
    drifted.run("lock", "app", "--no-check")
    drifted.run("install", "app")
    drifted.run("lock")
    [advice] = {finding["command"] for finding in drifted.run("sync", code=1).json["findings"]} - {None}
    drifted.run(*shlex.split(advice)[1:])
    assert drifted.lib()[0] == "1.5"


def test_a_date_that_is_set_later_counts_for_every_target(project):
    project.publish(*DATED)
    project.write(HERE, FAR)
    project.run("lock")
    assert project.lib("here")[0] == project.lib("far")[0] == "2.0"
    project.write('[tool.wheelfit]\nas-of = "2024-01-01"\n', HERE, FAR)
    assert "Nothing from before" not in project.run("lock").said
    assert project.lib("here")[0] == project.lib("far")[0] == "1.0"


def test_one_targets_date_counts_for_more_than_anothers_pins(project):
    project.publish(*DATED)
    project.write(HERE, FAR)
    project.run("lock")
    project.write(HERE, f'{FAR}as-of = "2024-01-01"\n')
    project.run("lock")
    assert (project.lib("here")[0], project.lib("far")[0]) == ("2.0", "1.0")


@pytest.mark.parametrize("tables", [(HERE, FAR), (FAR, HERE)])
def test_a_target_that_cannot_run_here_shares_the_versions(drifted, tables):
    drifted.write(*tables)
    result = drifted.run("lock")
    assert drifted.lib("here") == drifted.lib("far") == ("1.5", True)
    assert "pylock.far.toml was not run, as this machine is not windows" in result.said
    assert {lock["proof"] for lock in result.json["locks"]} == {"passed", "not-run"}


def test_a_lock_that_held_the_broken_version_follows(drifted):
    drifted.write(FAR)
    assert drifted.proofs("lock") == {"pylock.far.toml": "not-run"} and drifted.lib("far") == ("2.0", False)
    drifted.write(FAR, HERE)
    drifted.run("lock")
    assert drifted.lib("far") == ("1.5", True)


def test_a_new_target_starts_from_the_holds_and_additions_of_the_others(project):
    app = wheel("app 1.0", ["lib"], "import yaml; from lib import old", uploaded="2023-06-01")
    project.publish(app, *DRIFTED[1:], wheel("pyyaml 6.0", files={"yaml.py": ""}, uploaded="2023-01-01"))
    project.write(HERE)
    project.run("lock")
    project.write(HERE, FAR)
    assert project.proofs("lock") == {"pylock.here.toml": "unchanged", "pylock.far.toml": "not-run"}
    assert project.lib("far") == ("1.5", True) and project.entry("pyyaml", "far")


def test_a_missing_package_is_added_to_every_target(project):
    project.publish(wheel("app 1.0", code="import yaml"), wheel("pyyaml 6.0", files={"yaml.py": ""}))
    project.machine.have("pyyaml", "6.0", files={"yaml.py": ""})  # which must not hide that app lacks it
    project.write(HERE, FAR)
    project.run("lock")
    assert project.entry("pyyaml", "here") and project.entry("pyyaml", "far")


def test_a_target_that_cannot_follow_is_named(drifted):
    drifted.write(HERE, FAR, dependencies=["app", "lib>=2; sys_platform == 'win32'"])
    result = drifted.run("lock")
    assert (drifted.lib("here"), drifted.lib("far")) == (("1.5", True), ("2.0", False))
    assert "pylock.far.toml cannot share the versions that passed. It keeps lib 2.0" in result.said


def test_a_target_does_not_follow_to_versions_that_fail_its_own_proof(project):
    """Each torch works with only one release of lib. Neither is installed, so both are fetched."""
    code = "import lib, torch.version\nassert torch.version.__version__.startswith(lib.torch), 'wrong torch'"
    project.publish(
        wheel("app 1.0", ["lib", "torch"], "import lib; lib.start()", uploaded="2023-06-01"),
        wheel(
            "lib 1.5", code=f"torch = '2.3'\ndef start():\n    exec({code!r}, dict(globals()))", uploaded="2023-05-01"
        ),
        wheel(
            "lib 2.0", code=f"torch = '2.4'\ndef start():\n    exec({code!r}, dict(globals()))", uploaded="2025-01-01"
        ),
        torch("2.3.1+cpu"),
        TORCH,
    )
    old = HERE.replace("here", "old")
    project.write(f'{HERE}torch = "2.4.0+cpu"\n', f'{old}torch = "2.3.1+cpu"\n')
    assert set(project.proofs("lock").values()) == {"passed"}
    assert (project.lib("here")[0], project.lib("old")[0]) == ("2.0", "1.5")


def test_an_upgrade_that_cannot_be_run_warns_of_the_hold_that_it_drops(drifted):
    drifted.write(HERE, FAR)
    drifted.run("lock")
    drifted.write(FAR)
    assert f"It had lib 1.5, because {REASON}" in drifted.run("lock", "-U").said


def test_a_failed_proof_writes_no_lock_and_names_the_target(project):
    project.publish(wheel("app 1.0", code="raise RuntimeError('broken')"))
    project.write(FAR, HERE)
    result = project.run("lock", code=1)
    assert project.files() == {} and "That is for the target here" in result.said


def test_sync_fix_mends_the_other_targets_too(drifted):
    drifted.write(HERE, FAR)
    drifted.run("lock", "--no-check")
    drifted.run("sync", code=1)
    assert drifted.lib("far") == ("2.0", False)
    drifted.run("sync", "--fix")
    assert drifted.lib("here") == drifted.lib("far") == ("1.5", True)
    mended = drifted.files()
    assert set(drifted.proofs("lock").values()) == {"unchanged"} and drifted.files() == mended


def test_sync_fix_leaves_a_lock_that_does_not_hold_the_broken_version(drifted):
    drifted.publish(wheel("lib 1.0", code="old = 1", uploaded="2022-01-01"))
    drifted.write(HERE, FAR, dependencies=["app", "lib<1.5; sys_platform == 'win32'"])
    drifted.run("lock", "-o", "pylock.far.toml")
    drifted.run("lock", "-o", "pylock.here.toml", "--no-check")
    before = drifted.files()
    drifted.run("sync", "--fix")
    assert drifted.lib("here") == ("1.5", True) and drifted.files()["pylock.far.toml"] == before["pylock.far.toml"]


def test_add_proves_the_other_targets(project):
    breaks_on_the_old_torch = "import torch.version\nassert not torch.version.__version__.startswith('2.3'), 'old'"
    project.publish(wheel("app 1.0", ["torch"], breaks_on_the_old_torch), torch("2.3.1+cpu"), TORCH)
    project.machine.have(TORCH.name, TORCH.version, **TORCH.arguments())
    old = HERE.replace("here", "old")
    project.write(f'{HERE}torch = "2.4.0+cpu"\n', f'{old}torch = "2.3.1+cpu"\n', dependencies=[])
    before = snapshot(project.machine.site / "torch"), (project.folder / "pyproject.toml").read_text()
    assert "That is for the target old" in project.run("add", "app", code=1).said
    assert (snapshot(project.machine.site / "torch"), (project.folder / "pyproject.toml").read_text()) == before
    assert project.files() == {} and not (project.machine.site / "app").exists()


def test_add_shares_what_it_held_back(drifted):
    drifted.write(HERE, FAR, dependencies=[])
    assert drifted.proofs("add", "app") == {"pylock.here.toml": "passed", "pylock.far.toml": "not-run"}
    assert drifted.lib("here") == drifted.lib("far") == ("1.5", True)


def test_an_installed_torch_is_borrowed(project, monkeypatch):
    project.publish(wheel("app 1.0", ["torch"], "import torch"), TORCH)
    project.machine.have(TORCH.name, TORCH.version, **TORCH.arguments())
    project.write(f'{HERE}torch = "2.4.0+cpu"\n')
    monkeypatch.setattr("wheelfit.lock.scratch.Scratch._with_only_torch", lambda *_: pytest.fail("it was installed"))
    assert project.proofs("lock") == {"pylock.here.toml": "passed"}


def test_a_torch_that_the_disk_cannot_hold_is_not_fetched(project, monkeypatch):
    project.publish(wheel("app 1.0", ["torch"], "import torch"), torch("2.4.0+cu121", on_pypi=True))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr("wheelfit.network.cache.Cache.has", lambda *_: False)
    result = project.run("lock", "app", "--torch", "2.4.0+cu121")
    assert result.json["locks"][0]["proof"] == "not-run" and "GB, which" in result.said


def test_a_lock_whose_prerequisite_is_missing_is_kept_and_not_run(project):
    project.publish(wheel("app 1.0", ["torch"], "import torch"), wheel("more 1.0"))
    project.machine.have(TORCH.name, TORCH.version, **TORCH.arguments())
    assert project.proofs("lock", "app") == {"pylock.toml": "passed"}
    first = project.files()
    for path in project.machine.site.glob("torch*"):
        path.rename(project.folder / path.name.replace("torch", "gone"))
    assert project.proofs("lock") == {"pylock.toml": "unchanged"} and project.files() == first
    assert "was not run, as it requires torch 2.4.0 (CPU)" in project.run("lock", "app", "more").said


@pytest.mark.parametrize("words", [("--check-timeout", "0"), ("--no-check", "--test", "true")])
def test_bad_options_for_the_proof_are_refused(drifted, words):
    assert drifted.run("lock", "app", *words, code=2).causes() == ["bad-input"] and drifted.files() == {}


def test_a_group_does_not_hide_what_production_lacks(project):
    yaml = wheel("pyyaml 6.0", files={"yaml.py": ""})
    project.publish(wheel("app 1.0", code="import yaml"), yaml, wheel("tester 1.0", ["pyyaml"]))
    project.write('[dependency-groups]\ndev = ["tester"]\n')
    project.run("lock")
    assert project.run("sync", "--no-group", "dev").plan == {"app": "1.0", "pyyaml": "6.0"}


def test_a_stated_targets_prerequisite_comes_with_what_it_requires(project):
    project.publish(wheel("app 1.0", ["torch"], "import torch, sympy"))
    project.machine.have("torch", TORCH.version, ["sympy"], files=TORCH.files)
    project.machine.have("sympy", "1.12", files={"sympy.py": ""})
    project.write(f'{HERE}torch = "2.4.0+cpu"\n')
    assert project.proofs("lock") == {"pylock.here.toml": "passed"} and not project.entry("sympy", "here")


def test_a_package_meets_the_targets_torch_although_it_does_not_require_it(project):
    too_new = "try:\n    import torch\nexcept ImportError:\n    pass\nelse:\n    raise RuntimeError('an old torch')"
    project.publish(wheel("app 1.1", uploaded="2023-07-01"), wheel("app 1.2", code=too_new, uploaded="2023-10-01"))
    project.machine.have(TORCH.name, TORCH.version, **TORCH.arguments())
    project.run("lock", "app")
    assert project.entry("torch") is None and project.run("sync").plan == {"app": "1.1"}


def test_a_target_whose_gpus_are_not_here_is_proved_on_the_cpu(project):
    project.publish(wheel("app 1.0", ["torch"], "import torch"), torch("2.4.0+cu121", on_pypi=True))
    project.write(f'{HERE}torch = "2.4.0+cu121"\ngpu = "A100"\n')
    result = project.run("lock")
    assert result.json["locks"][0]["proof"] == "passed" and "It was proved on the CPU" in result.said
