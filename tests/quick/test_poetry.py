"""Poetry's tables and locks. tests/lab/test_against_poetry.py holds the same against Poetry itself."""

from pathlib import Path

import pytest

from tests.quick.readers import reading_machine, warnings  # noqa: F401
from tests.support.folder_index import publish
from tests.support.market import stock
from tests.support.poetry import lock_text, project, source

FILE = "pyproject.toml"


@pytest.mark.parametrize(
    ("entry", "version"),
    [
        ('"^1.0"', "1.3"),
        ('"~1.2"', "1.2.5"),
        ('"1.x"', "1.3"),
        ('"1.2.X"', "1.2.5"),
        ('"^2.0.1+cu118"', "2.5"),
        ('"^2 || ~1.0"', "2.5"),
        ('"~1.0 || ^5"', "1.0.5"),
        ('"<1 || >9"', "0.9"),
        ('">=1.2,<1.3,!=1.2.5"', "1.2.4"),
        ('"<2,!=1.3.*"', "1.2.5"),
        ('"*"', "3.0"),
        ('">=3.0rc1"', "3.0"),
        ('{ version = "*", allow-prereleases = true }', "4.0rc1"),
        ('{ version = "1.0", python = "3.10" }', "1.0"),
        ('{ version = "1.0", python = "3.9" }', None),
        ('{ version = "1.0", python = "~3.8 || ~3.10 || ~3.12" }', "1.0"),
        ('{ version = "1.0", python = "^3.8 || ^3.11" }', "1.0"),
        ('{ version = "1.0", platform = "!=win32" }', "1.0"),
        ('{ version = "1.0", platform = "linux || darwin" }', "1.0"),
        ('{ version = "1.0", platform = "darwin" }', None),
        ("{ version = \"1.0\", markers = \"platform_release >= '9' and os_name == 'nt'\" }", None),
        ('{ version = "1.0", optional = true }', None),
    ],
)
def test_constraints_and_markers(machine, entry, version):
    assert machine.plan(FILE, project('b = "1.1"', f"a = {entry}")).get("a") == version


def test_the_gap_in_a_union_holds_against_other_requirements(machine):
    machine.indexes.publish("app", "1.0", ["a<2"])
    assert machine.plan(FILE, project('a = "~1.0 || ^2"', 'app = "*"'))["a"] == "1.0.5"
    result = machine.read(FILE, project('a = "~1.0 || ^2"'), "a==1.2")
    assert result.code == 1 and "||" in result.said


@pytest.mark.parametrize(
    ("python", "code"), [("3.10", 0), ("3.9 || 3.10", 0), ("~3.10 || ~3.12", 0), ("~3.9 || ~3.11", 1)]
)
def test_the_projects_python(machine, python, code):
    assert machine.read(FILE, project(f'python = "{python}"', 'a = "*"')).code == code


@pytest.mark.parametrize(
    "entry",
    [
        '"latest"',
        '">=2,<1"',
        "3",
        '{ versoin = "1" }',
        '{ version = "1", python = "new" }',
        '{ source = "gone" }',
    ],
)
def test_what_cannot_be_read_names_its_line(machine, entry):
    assert f"{FILE}:5: a" in machine.refusal(FILE, project('b = "*"', f"a = {entry}"))


def test_extras_and_groups(machine):
    text = project('a = { version = "1.0", optional = true }', 'b = { version = "1.1", markers = "extra != \'x\'" }')
    text += '[tool.poetry.extras]\nx = ["A"]\n[tool.poetry.group.docs.dependencies]\nc = "~1.2"\n'
    assert machine.plan(FILE, text) == {"b": "1.1"}
    assert machine.plan(FILE, text, "--extra", "x", "--group", "docs") == {"a": "1.0", "c": "1.2.5"}
    assert "has no group doc. Did you mean docs?" in machine.refusal(FILE, text, "--group", "doc")


@pytest.mark.parametrize("how", ["plan", "locked"])
class TestSources:
    def test_they_apply_to_the_standard_table(self, machine, tmp_path, how):
        text = '[project]\nname = "paper"\ndependencies = ["a"]\n[tool.poetry.dependencies]\na = { source = "corp" }\n'
        text += source("corp", publish(tmp_path / "corp", "a", "0.1"), "explicit")
        assert getattr(machine, how)(FILE, text) == {"a": "0.1"}

    def test_each_row_has_its_own(self, machine, tmp_path, how):
        text = project('a = [{ platform = "linux", source = "corp" }, { platform = "darwin", source = "other" }]')
        text += source("corp", publish(tmp_path / "corp", "a", "0.1"), "explicit")
        text += source("other", publish(tmp_path / "other", "a", "0.2"), "explicit")
        assert getattr(machine, how)(FILE, text) == {"a": "0.1"}

    def test_the_primary_ones_are_asked_together(self, machine, tmp_path, how):
        text = project('a = "*"') + source("corp", publish(tmp_path / "corp", "a", "0.1"))
        text += source("other", publish(tmp_path / "other", "a", "0.2"))
        assert getattr(machine, how)(FILE, text) == {"a": "0.2"}

    def test_a_supplemental_one_is_asked_last(self, machine, tmp_path, how):
        publish(tmp_path / "more", "own", "0.1")
        text = project('a = "*"', 'own = "*"') + source(
            "more", publish(tmp_path / "more", "a", "0.1", "9"), "supplemental"
        )
        assert getattr(machine, how)(FILE, text) == {"a": "3.0", "own": "0.1"}

    def test_a_supplemental_pypi_never_outbids_a_primary_source(self, machine, tmp_path, how):
        text = project('a = "*"', 'b = "*"', 'c = { source = "PyPI" }') + source("PyPI", priority="supplemental")
        publish(tmp_path / "corp", "c", "9")
        text += source("corp", publish(tmp_path / "corp", "a", "0.1"))
        assert getattr(machine, how)(FILE, text) == {"a": "0.1", "b": "3.0", "c": "3.0"}


def test_a_primary_source_switches_pypi_off(machine, tmp_path):
    corp = source("corp", publish(tmp_path / "corp", "a", "0.1"))
    assert machine.plan(FILE, project('a = "*"') + corp) == {"a": "0.1"}
    assert machine.read(FILE, project('b = "*"') + corp).causes() == ["not-found"]
    assert not machine.indexes.seen


@pytest.mark.parametrize("how", ["plan", "locked"])
@pytest.mark.parametrize("priority", ["primary", "supplemental"])
def test_a_vendors_primary_source_does_not_let_pypi_outbid_a_private_one(machine, tmp_path, priority, how):
    text = project('a = "*"', 'b = "*"') + source("pytorch", "https://download.pytorch.org/whl/cpu")
    text += source("corp", publish(tmp_path / "corp", "a", "0.1"), priority)
    assert getattr(machine, how)(FILE, text) == {"a": "0.1", "b": "3.0"}


def test_a_label_in_a_range_on_torch_picks_the_build(machine):
    stock(machine.indexes)
    text = project('torch = { version = "~2.1.2+cu118", source = "pytorch" }')
    text += source("pytorch", "https://download.pytorch.org/whl/cu118", "explicit")
    assert machine.plan(FILE, text)["torch"] == "2.1.2+cu118"


def write_lock(*arguments, **more):
    Path("poetry.lock").write_text(lock_text(*arguments, **more))


def test_a_lock_gives_versions_and_sources(machine, tmp_path):
    machine.indexes.publish("app", "1.0", ["b", "c"])
    corp = publish(tmp_path / "corp", "c", "1.0", requires=["a"])
    text = project('app = "*"') + source("corp", corp, "supplemental")
    write_lock(
        text,
        ("a", "1.1", 'groups = ["main"]'),
        ("app", "1.0", 'groups = ["main"]'),
        ("b", "1.0", 'groups = ["main"]\nmarkers = "sys_platform == \'linux\'"'),
        ("b", "1.2", 'groups = ["main"]\nmarkers = "sys_platform != \'linux\'"'),
        ("c", "1.0", f'groups = ["main"]\nsource = {{ type = "legacy", url = "{corp}", reference = "corp" }}'),
    )
    assert machine.plan(FILE, text) == machine.locked(FILE, text) == {"a": "1.1", "app": "1.0", "b": "1.0", "c": "1.0"}
    assert machine.plan(FILE, text, "--override", "b==2.5")["b"] == "2.5"
    assert machine.wheelfit("lock", "--check").code == 0
    Path("poetry.lock").write_text(Path("poetry.lock").read_text().replace('"1.1"', '"1.2"'))
    assert machine.wheelfit("lock", "--check").causes() == ["lock-stale"]


def test_an_older_lock_with_two_versions_of_a_package(machine):
    text = project('a = [{ version = "<2", python = "<3.11" }, { version = ">=2", python = ">=3.11" }]')
    write_lock(text, ("a", "1.1", ""), ("a", "2.5", ""), version="2.0")
    assert machine.plan(FILE, text) == {"a": "1.1"}


def test_a_file_that_the_lock_does_not_list_is_refused(machine):
    text = project('a = "*"')
    write_lock(text, ("a", "1.1", f'files = [{{ file = "a.whl", hash = "sha256:{"0" * 64}" }}]'), version="2.0")
    assert machine.read(FILE, text).causes() == ["hash-mismatch"]


def test_a_stale_lock_is_refused_but_for_a_repository(machine):
    write_lock(project('a = "*"'), ("a", "1.1", ""))
    assert "Run poetry lock" in machine.refusal(FILE, project('a = "^2"'))
    result = machine.wheelfit("install", "-r", ".", "--dry-run")
    assert result.plan == {"a": "2.5"} and "poetry.lock" in warnings(result)
