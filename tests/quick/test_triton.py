"""Triton in locks and in an environment. ``scenarios/triton.toml`` has the plans."""

from dataclasses import replace
from pathlib import Path

from tests.support.market import ANY_LINUX, torch_files
from wheelfit.text import parse_toml

WINDOWS = "py3-none-win_amd64"
PROJECT = """
[project]
name = "demo"
version = "1"
dependencies = ["torch==2.6.0", {}]

[tool.wheelfit.targets.linux]
python-version = "3.10"
torch = "2.6.0+cu124"

[tool.wheelfit.targets.windows]
python-version = "3.10"
torch = "2.6.0+cu124"
platform = "windows"
"""


def stocked(machine):
    for torch, triton in {"2.6.0": "3.2.0", "2.7.0": "3.3.0"}.items():
        requires, files = [f"triton=={triton}; platform_system == 'Linux'"], torch_files(torch, "cu124")
        machine.indexes.publish("torch", torch, requires, files=files, tag=ANY_LINUX)
        machine.indexes.vend(
            "download.pytorch.org/whl/cu124/torch", "torch", f"{torch}+cu124", files=files, tag=WINDOWS
        )
        machine.indexes.publish("triton", triton, tag=ANY_LINUX)
        machine.indexes.publish("triton-windows", f"{triton}.post1", tag=WINDOWS)
    machine.indexes.publish("sage", "1", files={"sage/__init__.py": "import triton"})
    return machine


def locked(target):
    packages = parse_toml(Path(f"pylock.{target}.toml").read_text())["packages"]
    return {package["name"]: package["version"] for package in packages if "triton" in package["name"]}


def test_each_target_of_a_lock_gets_its_own_triton(machine_with):
    machine = stocked(machine_with())
    for wanted in ('"sage"', '"triton"', '"triton==3.2.0"'):
        Path("pyproject.toml").write_text(PROJECT.format(wanted))
        result = machine.wheelfit("lock", "--no-check")
        assert result.code == 0, result.err
        assert (locked("linux"), locked("windows")) == ({"triton": "3.2.0"}, {"triton-windows": "3.2.0.post1"})
        assert machine.wheelfit("lock", "--check").code == 0


def on_windows(machine, monkeypatch, triton):
    detect = type(machine)._detect
    monkeypatch.setattr(
        "wheelfit.session.targets.detect", lambda python: replace(detect(machine, python), platform="windows")
    )
    machine.have("torch", "2.6.0+cu124", files=torch_files("2.6.0", "cu124"))
    machine.have("triton-windows", triton)
    return machine


def test_an_installed_port_of_another_series_is_replaced(machine_with, monkeypatch):
    machine = on_windows(stocked(machine_with()), monkeypatch, "3.3.0.post1")
    assert machine.wheelfit("install", "triton", "--dry-run").plan == {"triton-windows": "3.2.0.post1"}


def test_the_port_moves_with_torch_and_not_without_it(machine_with, monkeypatch):
    machine = on_windows(stocked(machine_with()), monkeypatch, "3.2.0.post1")
    assert machine.wheelfit("install", "--upgrade", "triton-windows", "--dry-run").plan == {}
    result = machine.wheelfit("install", "torch==2.7.0+cu124", "--change-torch", "--dry-run")
    assert result.plan == {"torch": "2.7.0+cu124", "triton-windows": "3.3.0.post1"}, result.err
