"""What is not followed gets a warning, and a README's constraints are followed."""

from pathlib import Path

import pytest


@pytest.fixture
def machine(machine_with):
    machine = machine_with()
    for version in ("1.0", "2.0"):
        machine.indexes.publish("lib", version)
    Path("repo").mkdir()
    Path("repo/requirements.txt").write_text("lib\n")
    return machine


def plan(machine, source="repo"):
    return machine.wheelfit("install", "--dry-run", "-r", source)


@pytest.mark.parametrize("option", ["-c ", "--constraint="])
def test_the_constraints_of_a_readmes_command_hold(machine, option):
    Path("repo/limits.txt").write_text("lib<2\n")
    Path("repo/README.md").write_text(f"pip install -r requirements.txt {option}limits.txt\n")
    assert plan(machine).plan == {"lib": "1.0"}


def test_a_readmes_index_for_a_file_is_advised(machine):
    Path("repo/README.md").write_text("pip install -r requirements.txt -i https://wheels.acme.example/simple\n")
    assert "wheelfit install -r repo -i https://wheels.acme.example/simple" in plan(machine).said


@pytest.mark.parametrize("name", ["uv.lock", "pdm.lock", "Pipfile.lock", "pylock.toml"])
def test_a_lock_file_that_is_not_read(machine, name):
    Path("repo", name).touch()
    result = plan(machine)
    assert result.causes("warning") == ["left-out"]
    assert name in result.said


@pytest.mark.parametrize("table", ["tool.pdm.source", "tool.rye.sources"])
def test_another_tools_sources(machine, table):
    Path("pyproject.toml").write_text(f'[project]\nname = "a"\ndependencies = ["lib"]\n[[{table}]]\nname = "corp"\n')
    assert f"{table} in pyproject.toml is not followed" in plan(machine, "pyproject.toml").said


@pytest.mark.parametrize(("value", "expected"), [("1", ["left-out"]), ("off", [])])
@pytest.mark.parametrize("name", ["PIP_TARGET", "PIP_NO_DEPS"])
def test_a_setting_of_pips_that_is_not_followed(machine, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert plan(machine).causes("warning") == expected
