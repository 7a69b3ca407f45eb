"""What a newcomer types by mistake, and how the answers read in a terminal of 80 columns."""

import json
import os
import shlex
import subprocess

import pytest

from tests.support.in_process import run_in_process
from wheelfit.cli import tables, terminal
from wheelfit.findings import Cause, Fix, error_finding
from wheelfit.report import CheckResult, Report, Status, StepKind, shareable
from wheelfit.text import without_home

PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["lib"]\n'


@pytest.fixture
def machine(machine_with):
    machine = machine_with()
    machine.indexes.publish("lib", "1.0")
    return machine


@pytest.fixture
def typed(machine, capsys):
    """Runs a line with no ``--json``."""
    return lambda line: run_in_process(shlex.split(line), machine.guard, capsys)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("uninstall lib", "uninstall is not a command. Use pip's or uv's."),
        ("list", "`wheelfit env -v` lists the installed packages."),
        ("export", "wheelfit export needs requirements|dockerfile|uv, as in: wheelfit export requirements"),
        ("build", "wheelfit build needs SOURCE, as in: wheelfit build "),
        ("add", "Name a package, as in: wheelfit add mmcv"),
        ("add lib --extra a --group b", "Give at most one of --extra and --group."),
        ("remove lib", "To uninstall without a project, use pip or uv."),
        ("setup https://host.test/a/b.git", "Clone a repository first"),
        ("explain 'my logs/the last run.txt'", "my logs/the last run.txt cannot be read"),
    ],
)
def test_a_mistake_is_answered_with_what_to_do(typed, line, message):
    result = typed(line)
    assert result.code == 2
    assert message in result.err


def test_add_without_a_project_advises_an_install_that_works(machine):
    [finding] = machine.wheelfit("add", "lib>=1").json["findings"]
    assert finding["command"] == "wheelfit install 'lib>=1'"
    assert machine.wheelfit(*shlex.split(finding["command"])[1:]).json["changed"]


@pytest.mark.parametrize("line", ["add lib", "remove lib", "sync", "export requirements"])
def test_in_a_subfolder_the_projects_folder_is_named(machine, typed, monkeypatch, line):
    (machine.folder / "pyproject.toml").write_text(PROJECT)
    assert typed("lock --no-check").code == 0
    (machine.folder / "notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert f"Run this in {machine.folder}, which has one." in typed(line).err


@pytest.mark.parametrize("prefix", ["", "RuntimeError: CUDA error: "])
def test_explain_takes_the_error_itself(machine, prefix):
    report = machine.wheelfit("explain", f"{prefix}no kernel image is available for execution on the device").json
    assert report["findings"][0]["cause"] == "arch-not-built"


def test_a_package_that_is_nowhere_is_reported_with_each_index(typed):
    said = typed("install absent --extra-index-url http://other.test/simple").err
    assert "http://index.test/simple/" in said
    assert "http://other.test/simple/" in said


def test_an_extension_at_the_top_of_a_repository_is_not_called_a_dot(machine, typed):
    (machine.folder / "setup.py").write_text(
        "from setuptools import setup\nfrom torch.utils.cpp_extension import CppExtension\n"
        "setup(name='ops', ext_modules=[CppExtension('ops._C', ['ops.cpp'])])\n"
    )
    (machine.folder / "ops.cpp").write_text("#include <torch/extension.h>\n")
    said = typed("setup").err
    assert "The code in this folder must be compiled" in said
    assert "fix: To compile it: wheelfit setup --build" in said


def test_undo_names_its_environment(machine, typed):
    typed("install lib")
    assert typed("undo").out.splitlines()[0] == f"Environment: {machine.prefix}"


def test_the_last_line_wraps_between_words(typed, monkeypatch):
    monkeypatch.setattr(terminal, "_width", lambda _: 40)
    *_, first, second = typed("lock lib --no-check").out.splitlines()
    assert (first, second) == ("Locked 1 package in pylock.toml for", "Python 3.10, linux x86_64.")


@pytest.mark.parametrize(
    ("fix", "lines"),
    [
        ("Name a file with -r, or give the names of the packages.", 2),
        ("wheelfit install --python /some/where/bin/python -e .", 1),
        ("To put it aside: git -C /some/where/else stash --all", 1),
        ("Use `pip install --no-deps --no-build-isolation it` there.", 1),
    ],
)
def test_advice_wraps_between_words_unless_it_has_a_command(capsys, monkeypatch, fix, lines):
    monkeypatch.setattr(terminal, "_width", lambda _: 40)
    terminal.Terminal(as_json=False).findings([error_finding(Cause.BAD_INPUT, "No.", fix=fix)])
    _, *shown = capsys.readouterr().err.splitlines()
    assert len(shown) == lines
    assert " ".join(line.strip() for line in shown) == f"fix: {fix}"


@pytest.mark.parametrize(("verbosity", "imports"), [(0, "a and 2 more"), (1, "a, a.b and a.c")])
def test_a_row_of_the_proof_has_its_ops_first_and_counts_the_imports_that_passed(capsys, verbosity, imports):
    def imported(status, *modules):
        return [CheckResult("a", f"import {module}", "cpu", status, kind=StepKind.IMPORT) for module in modules]

    results = [*imported(Status.PASSED, "a", "a.b", "a.c"), CheckResult("a", "nms", "cpu", Status.PASSED)]
    output = terminal.Terminal(as_json=False)
    output.verbosity = verbosity
    tables.checks(output, [*results, *imported(Status.FAILED, "a.x", "a.y", "a.z")])
    assert capsys.readouterr().out.splitlines() == [
        f" a  cpu  passed  nms; import {imports}",
        " a  cpu  FAILED  import a.x, a.y and a.z",
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /users/ann/env, not /home/bob, or C:\\Users\\cy\\env", "in ~/env, not ~, or ~\\env"),
        ("file:///home/bob/a.whl", "file://~/a.whl"),
        ("in /nfs/home/bob/env, not here", "in /nfs/home/****/env, not here"),
    ],
)
def test_a_home_folder_is_hidden_and_the_rest_of_its_path_stays(monkeypatch, text, shown):
    monkeypatch.setenv("HOME", "/users/ann")
    assert without_home(text) == shown


@pytest.mark.parametrize(("env", "shown"), [("/home/ann/env", "~/env"), ("/home/team/env", "/home/team/env")])
def test_advice_names_an_environment_in_another_home_as_it_is(monkeypatch, env, shown):
    monkeypatch.setenv("HOME", "/home/ann")
    finding = error_finding(Cause.NUMPY_ABI, "numpy is too new.", fix=Fix.run("check", "--fix", "--python", env))
    [shared] = shareable(Report(findings=[finding])).findings
    assert shared.fix == f"wheelfit check --fix --python {shown}"


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
@pytest.mark.parametrize("env", ["{disk}/annika/my env", "/nfs/home/annika/it's", "/home/annika/env"])
def test_advice_runs_without_the_users_name_however_the_home_is_spelled(monkeypatch, tmp_path, env):
    (tmp_path / "annika").mkdir()
    (tmp_path / "link").symlink_to("annika")
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    monkeypatch.setenv("USER", "annika")
    env = env.format(disk=tmp_path)
    fix = Fix.run("check", "--python", env, text=f"Look at {env}")
    report = shareable(Report(findings=[error_finding(Cause.NUMPY_ABI, f"{env} is broken.", fix=fix)]))
    assert "annika" not in json.dumps(report.to_json())
    line = report.findings[0].to_json()["command"]
    script = f'wheelfit() {{ printf %s "$3"; }}; {line}'
    received = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert os.path.realpath(received) == os.path.realpath(env)
