"""conda's specs and names. tests/lab/test_against_micromamba.py holds the specs against micromamba itself."""

import pytest

from tests.quick.readers import reading_machine, warnings  # noqa: F401

FILE = "environment.yml"


def environment(*entries):
    return "dependencies:\n" + "".join(f"  - {entry}\n" for entry in entries)


@pytest.mark.parametrize(
    ("spec", "version"),
    [
        ("a[version='>=1,<2']", "1.3"),
        ('conda-forge::a[version="1.0.*", build=py*]', "1.0.5"),
        ("a 1.0.*|1.2.*", "1.2.5"),
        ("a=1.0|1.1", "1.1"),
        ("a=1.2.*,!=1.2.5", "1.2.4"),
        ("a=1.2,<1.2.5", "1.2.4"),
        ("a (>=1,<1.1)|9", "1.0.5"),
        ("a 2.5|>=1,<1.2", "2.5"),
        ("a 1.2", "1.2"),
        ("a=1.2", "1.2.5"),
        ("a=1.2=py_0", "1.2"),
        ("a >= 1.0, < 1.2", "1.1"),
        ("sel(linux): a<1", "0.9"),
        ("sel(win): a", None),
    ],
)
def test_specs(machine, spec, version):
    result = machine.read(FILE, environment("b", spec))
    assert result.code == 0 and result.plan.get("a") == version
    assert not warnings(result)


@pytest.mark.parametrize(
    "spec", ["a=>1", "a>=1 <2", "a[versoin=1]", "a[version]", "a (1|2", "a 1.*.3", "a 1,", "sel(x): a"]
)
def test_what_cannot_be_read_names_its_line(machine, spec):
    assert f"{FILE}:3: " in machine.refusal(FILE, environment("b", spec))


def test_a_version_that_pip_cannot_write_is_not_any_version(machine):
    result = machine.read(FILE, environment("b", "a=1.1w"))
    assert "a" not in result.plan and f"a ({FILE}:3)" in warnings(result)


def test_pips_lines_are_read_as_in_a_requirements_file(machine, monkeypatch):
    monkeypatch.setenv("WANTED", "1.1")
    assert machine.plan(FILE, environment("pip:\n    - a==${WANTED}")) == {"a": "1.1"}


@pytest.mark.parametrize("name", ["libpysal", "boost-histogram", "gstools", "mesa", "clang-format", "cuda-bindings"])
def test_a_python_package_is_not_taken_for_a_library_by_its_name(machine, name):
    for each in (name, "libpng"):
        machine.indexes.publish(each, "1.0")
    result = machine.read(FILE, environment(name, "libpng", "gxx_linux-64"))
    assert result.plan == {name: "1.0"} and f"libpng ({FILE}:3)" in warnings(result)
    assert (f"{FILE}:2: {name} is taken to be the same" in result.said) == name.startswith("lib")


def test_a_substitution_is_a_warning(machine):
    machine.indexes.publish("faiss-cpu", "1.7.4")
    result = machine.read(FILE, environment("faiss-gpu=1.7.4"))
    assert result.plan == {"faiss-cpu": "1.7.4"} and f"{FILE}:2: faiss-gpu" in warnings(result)


def test_each_line_that_gives_way_is_a_warning(machine):
    result = machine.read(FILE, environment("a=1.4", "pywin32", "conda-only"))
    assert result.plan == {"a": "1.3"}
    for line in (2, 3, 4):
        assert f"{FILE}:{line}" in warnings(result)
    assert f"Took a 1.3, although {FILE}:2 asks for a" in warnings(result)


def test_a_channel_that_may_be_private_is_a_warning_without_its_address(machine):
    result = machine.read(FILE, "channels: [conda-forge, 'https://corp.test/t/s3cret/all']\n" + environment("ours::a"))
    assert f"{FILE}:1: " in warnings(result) and f"{FILE}:3: " in warnings(result)
    assert "s3cret" not in result.out + result.err


def test_a_lock_of_a_version_that_gave_way_is_not_stale(machine):
    assert machine.locked(FILE, environment("a=1.4", "conda-only")) == {"a": "1.3"}
    assert machine.wheelfit("lock", "--check").code == 0
