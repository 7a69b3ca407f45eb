"""A pin in one of pip's files is a pin, whatever else the file holds."""

import hashlib

import pytest

from tests.quick.readers import reading_machine  # noqa: F401
from tests.support.folder_index import publish

FILE = "requirements.txt"
SIGNS = [
    "pkg-resources==0.0.0",
    "systemd-python==235",
    "b=1.0=py_0",
    "# This file may be used to create an environment using:",
]


@pytest.mark.parametrize("verb", ["install", "lock"])
@pytest.mark.parametrize("sign", SIGNS)
def test_no_other_line_loosens_it(machine, verb, sign):
    machine.indexes.publish("systemd-python", "235")
    machine.indexes.publish("pkg-resources", "0.0.0")
    result = machine.read(FILE, f"{sign}\na==1.5\n", verb=verb)
    assert result.code == 1 and "a==1.5" in result.said


def test_no_line_is_left_out_by_a_guess(machine):
    plan = {"systemd-python": "235", "pycairo": "1.25.0"}
    for name, version in plan.items():
        machine.indexes.publish(name, version)
    text = "systemd-python==235\npycairo==1.25.0\n"
    assert machine.plan(FILE, text) == machine.locked(FILE, text) == plan
    assert machine.wheelfit("install", "-r", ".", "--dry-run").plan == plan


def test_an_override_takes_the_place_of_a_line_that_cannot_be_read(machine):
    text = "a @ file:///croot/a_1671487769961/work\n"
    assert f"{FILE}:1" in machine.refusal(FILE, text)
    assert machine.plan(FILE, text, "--override", "a==1.0") == {"a": "1.0"}


@pytest.mark.parametrize(("more", "requires"), [("b==1.0\n", []), ("", ["b"])], ids=["a line", "a dependency"])
def test_one_hash_holds_every_package_to_hashes(machine, more, requires):
    machine.indexes.publish("app", "1.0", requires)
    digest = hashlib.sha256(machine.indexes.files["/files/app-1.0-py3-none-any.whl"]).hexdigest()
    said = machine.refusal(FILE, f"app==1.0 --hash sha256:{digest}\n{more}")
    assert "requires b" in said and "no --hash" in said


def test_a_marker_that_cannot_be_judged_does_not_drop_its_line(machine):
    assert f"{FILE}:2: the marker" in machine.refusal(FILE, "a\nb; python_version ~= '3'\n")


def test_a_range_of_pythons_that_cannot_be_read_is_not_every_python(machine):
    text = '[project]\nname = "paper"\ndependencies = ["a"]\nrequires-python = "{}"\n'
    assert "requires-python" in machine.refusal("pyproject.toml", text.format("3.12+"))
    assert machine.read("pyproject.toml", text.format(">=3.12.*")).causes() == ["conflict"]


def test_the_index_that_stands_in_for_a_vendors_does_not_outbid_a_private_one(machine, tmp_path):
    corp = publish(tmp_path / "corp", "a", "0.1")
    text = f"--index-url https://download.pytorch.org/whl/cpu\n--extra-index-url {corp}\na\nb\n"
    assert machine.plan(FILE, text) == {"a": "0.1", "b": "3.0"}
