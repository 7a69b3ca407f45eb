"""A retry unpacks only the wheels that differ from those of the attempt before it, and installs the same files."""

import pytest

from tests.quick import proof
from tests.support.world import snapshot


@pytest.fixture
def machine(machine_with):
    """lib 2.0 fails app's proof, and 1.0 passes. big is in both plans."""
    machine = machine_with()
    machine.indexes.publish("lib", "1.0", files={"lib/__init__.py": "old = 1"})
    machine.indexes.publish("lib", "2.0", files={"lib/__init__.py": "", "lib/new.py": ""})
    machine.indexes.publish("big", "1.0", files={"big/__init__.py": "", "big/data/table": "rows"})
    machine.indexes.publish("app", "1.0", ["lib", "big"], files={"app/__init__.py": "from lib import old"})
    return machine


def in_each_proof(monkeypatch, action):
    run_steps = proof.run_steps

    def watched(*arguments):
        action()
        return run_steps(*arguments)

    monkeypatch.setattr(proof, "run_steps", watched)


def packages(machine):
    return {path: state for path, state in snapshot(machine.site).items() if not path.startswith(".wheelfit")}


def as_without_a_retry(machine, before):
    """Undo, and return whether installing the same versions at once gives the same files."""
    retried = packages(machine)
    assert machine.wheelfit("undo").code == 0 and snapshot(machine.site) == before
    (machine.folder / "limits.txt").write_text("lib<2")
    assert machine.wheelfit("install", "app", "-c", "limits.txt").code == 0
    return packages(machine) == retried


def test_a_wheel_that_both_attempts_have_is_unpacked_once(machine, monkeypatch):
    before, table, seen = snapshot(machine.site), machine.site / "big/data/table", []
    in_each_proof(monkeypatch, lambda: seen.append((table.stat().st_ino, table.stat().st_mtime_ns)))
    assert machine.wheelfit("install", "app").plan["lib"] == "1.0"
    assert len(seen) == 2 and len(set(seen)) == 1
    assert not (machine.site / ".wheelfit/spare").exists()
    assert as_without_a_retry(machine, before)


@pytest.mark.parametrize("damage", [lambda path: path.write_text("other rows"), lambda path: path.unlink()])
def test_a_package_that_the_failed_proof_has_changed_is_unpacked_again(machine, monkeypatch, damage):
    before = snapshot(machine.site)
    is_first = (machine.site / "lib/new.py").exists
    in_each_proof(monkeypatch, lambda: is_first() and damage(machine.site / "big/data/table"))
    assert machine.wheelfit("install", "app").code == 0
    assert as_without_a_retry(machine, before)


def test_a_file_that_was_lost_to_another_package_in_the_failed_attempt_is_recorded_again(machine):
    for name, version in ("lib", "3.0"), ("big", "2.0"):
        machine.indexes.publish(name, version, files={f"{name}/__init__.py": "", "README.md": name})
    machine.indexes.publish("app", "2.0", ["lib", "big"], files={"app/__init__.py": "from lib import old"})
    before = snapshot(machine.site)
    assert machine.wheelfit("install", "app").plan == {"app": "2.0", "big": "2.0", "lib": "1.0"}
    assert "README.md" in (machine.site / "big-2.0.dist-info/RECORD").read_text()
    assert as_without_a_retry(machine, before)


def test_nothing_is_left_when_no_attempt_passes(machine):
    before = snapshot(machine.site)
    assert machine.wheelfit("install", "app", "lib==2.0").code == 1
    assert snapshot(machine.site) == before
