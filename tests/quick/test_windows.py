"""What Windows changes in plans and advice. ``tests/lab/test_windows.py`` runs wheelfit there, under Wine."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.market import torch_files
from wheelfit.target.locate import locate
from wheelfit.text import windows_command

WINDOWS = "py3-none-win_amd64"


def as_windows(machine, monkeypatch):
    detect = type(machine)._detect

    def on_windows(python):
        target = detect(machine, python)
        environment = replace(target.environment, include=machine.prefix / "Include")
        return replace(target, platform="windows", environment=environment)

    monkeypatch.setattr("wheelfit.session.targets.detect", on_windows)
    monkeypatch.setattr("wheelfit.transaction.run.detect", on_windows)
    return machine


def with_cuda_torch(machine):
    """PyPI has each torch for the CPU. PyTorch's index has no CUDA build of the last."""
    for version, device in {"2.6.0": "cu124", "2.7.0": "cu126", "2.8.0": None}.items():
        machine.indexes.publish("torch", version, files=torch_files(version, "cpu"), tag=WINDOWS)
        machine.indexes.publish(f"needs{version[2]}", "1", [f"torch>={version}"])
        for build in filter(None, [device, "cpu"]):
            page = f"download.pytorch.org/whl/{build}/torch"
            machine.indexes.vend(page, "torch", f"{version}+{build}", files=torch_files(version, build), tag=WINDOWS)
    machine.have("torch", "2.6.0+cu124", files=torch_files("2.6.0", "cu124"))
    return machine


@pytest.mark.parametrize(
    ("ask", "torch"),
    [
        ("torch --upgrade", "2.7.0+cu126"),
        ("needs7 --change-torch", "2.7.0+cu126"),
        ("needs7", None),
        ("needs8", None),
        ("needs8 --change-torch", None),
        ("torch==2.8.0", None),
        ("torch==2.8.0 --torch-backend cpu", "2.8.0+cpu"),
        ("torch==2.8.0+cpu", "2.8.0+cpu"),
        ("torch==2.8.0 --extra-index-url https://download.pytorch.org/whl/cpu", None),
    ],
)
def test_a_cuda_torch_gives_way_to_the_cpus_only_on_request(machine_with, monkeypatch, ask, torch):
    machine = with_cuda_torch(as_windows(machine_with(), monkeypatch))

    result = machine.wheelfit("install", *shlex.split(ask), "--dry-run")

    assert (result.code, result.plan.get("torch")) == (0 if torch else 1, torch), result.err
    assert not [offer for offer in result.json["alternatives"] if "CPU" in offer["summary"]]


def test_an_offer_of_the_cpus_torch_runs_as_printed(machine_with, monkeypatch):
    machine = with_cuda_torch(as_windows(machine_with(), monkeypatch))
    Path(machine.site, "torch/version.py").write_text(torch_files("2.6.0", "cpu")["torch/version.py"])

    offer = machine.wheelfit("install", "needs8", "--dry-run").json["alternatives"][0]

    assert machine.wheelfit(*shlex.split(offer["command"])[1:], "--dry-run").plan["torch"] == "2.8.0+cpu"


@pytest.mark.parametrize(("ask", "code"), [("triton", 1), ("sageattention", 1), ("user", 0)])
def test_missing_headers_stop_only_what_was_asked_for(machine_with, monkeypatch, ask, code):
    machine = as_windows(machine_with(), monkeypatch)
    machine.indexes.publish("triton-windows", "3.2.0", files={"triton/__init__.py": ""})
    for name in ("sageattention", "user"):
        machine.indexes.publish(name, "1", ["triton"])

    for options in (["--dry-run"], []):
        result = machine.wheelfit("install", ask, *options)
        (finding,) = [finding for finding in result.json["findings"] if finding["cause"] == "toolchain-mismatch"]
        assert result.code == code and "--python-headers" in finding["command"]

    assert machine.wheelfit("check", "triton").code == 1
    (machine.prefix / "Include").mkdir()
    (machine.prefix / "Include/Python.h").touch()
    result = machine.wheelfit("install", ask)
    assert result.code == 0 and "headers" not in result.said


@pytest.mark.parametrize(
    ("error", "is_cured"),
    [
        (r"C:/Temp/tmp1/cuda_utils.c:5: error: include file 'Python.h' not found" + "\n" + r"C:\a\tcc.exe", True),
        (r"C:\a\main.c(5): fatal error C1083: Cannot open include file: 'Python.h': No such file or directory", True),
        (r"C:\a\windows_utils.py:301: UserWarning: Failed to find Python libs.", True),
        ("/tmp/a/main.c:5:10: fatal error: Python.h: No such file or directory", False),
    ],
)
def test_explain_adds_the_headers_only_on_windows(machine_with, error, is_cured):
    machine = machine_with()
    Path("log").write_text(error)
    first = machine.wheelfit("explain", "log").json["findings"][0]
    assert first["cause"] == "toolchain-mismatch"
    assert (first["command"] == "wheelfit install --python-headers") is is_cured
    assert ("Debian" in first["fix"]) is not is_cured


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["wheelfit", "install", "numpy<2", "-r", r"D:\a\r.txt"], r'wheelfit install "numpy<2" -r D:\a\r.txt'),
        (["wheelfit", "lock", "-i", "https://${T}@h"], 'wheelfit --% lock -i "https://${T}@h"'),
        (["wheelfit", "install", 'a; b == "c"'], 'wheelfit --% install "a; b == ""c"""'),
        (["wheelfit", "setup", "C:\\a b\\"], r'wheelfit --% setup "C:\a b\\"'),
        ([r"C:\a b\python.exe", "main.py"], r'C:\"a b"\python.exe main.py'),
        ([r"a b\Scripts\activate"], r'.\"a b"\Scripts\activate'),
    ],
)
def test_quoting(words, line):
    assert windows_command(words, ["wheelfit"]) == line


def test_a_python_of_uv_is_found_under_xdg_data_home(tmp_path, monkeypatch):
    python = tmp_path / "uv/python/cpython-3.99.0-linux-x86_64-gnu/bin/python3.99"
    python.parent.mkdir(parents=True)
    python.touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert locate("3.99") == python
