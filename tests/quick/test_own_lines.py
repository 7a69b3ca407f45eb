"""A line of the repository's own code fails on a package's version: ``setup`` names it, and the last release for it."""

import ast
from pathlib import Path

import pytest
from packaging.version import Version

from tests.support.in_process import replace_everywhere
from tests.support.projects import write_files
from wheelfit.planner.revisions.own_lines import goes_with_torch
from wheelfit.util.version_tests import version_tests

DETR = """\
import vision
if float(vision.__version__[:3]) < 0.5:
    from vision.ops import _Empty
"""


@pytest.fixture
def machine(machine_with, monkeypatch):
    """vision stands for torchvision, whose real name would bring a torch and the catalog's ops into the proof."""
    replace_everywhere(monkeypatch, goes_with_torch, lambda name, _: name == "vision")
    machine = machine_with()
    for version in ("0.4.2", "0.9.1", "0.10.0", "0.14.1", "0.22.1"):
        ops = "class _Empty: pass\n" if version == "0.4.2" else ""
        ops += "from vision.boxes import *\n"
        boxes = "" if version == "0.22.1" else "def old_nms(): pass\n"
        files = {"__init__.py": f"__version__ = {version!r}", "ops.py": ops, "boxes.py": boxes}
        files = {f"vision/{name}": text for name, text in files.items()}
        machine.indexes.publish("vision", version, files=files, uploaded="2020-01-01")
    return machine


def refusal(machine, source):
    files = {"README.md": "```\npython main.py\n```\n", "main.py": "import util.misc\n", "util/misc.py": source}
    write_files(Path("paper"), {"requirements.txt": "lib\nvision\n", **files})
    for version, day in ("1.0", "2019-01-01"), ("2.0", "2025-01-01"):
        machine.indexes.publish("certifi", version, uploaded=day)
    machine.indexes.publish("lib", "1.0", ["certifi"], uploaded="2019-01-01")
    result = machine.wheelfit("setup", "paper", "--python", machine.prefix)
    assert result.code == 1 and "tried too" not in result.said and "certifi 1.0" not in result.err, result.said
    return result.said


def test_its_own_version_test(machine):
    said = refusal(machine, DETR)
    assert "paper/util/misc.py:3 uses vision.ops._Empty, which vision 0.22.1 lacks" in said
    assert "The version test in line 2 leads there. vision 0.9.1 is the last that this line works with" in said


def test_a_name_that_went(machine):
    said = refusal(machine, "\nfrom vision.ops import old_nms\n")
    assert "paper/util/misc.py:2 uses vision.ops.old_nms" in said and "vision 0.14.1 is the last" in said


def test_an_assert(machine):
    said = refusal(machine, "import vision as tv\nassert tv.__version__.startswith('0.1')\n")
    assert "test at paper/util/misc.py:2 refuses vision 0.22.1. vision 0.14.1 is the last" in said


@pytest.mark.parametrize(
    ("condition", "leads_there"),
    [
        ("float(a.__version__[:3]) < 1.5", True),
        ("version.parse(a.__version__) < version.parse('1.5')", False),
        ("tuple(map(int, a.__version__.split('.')[:2])) >= (1, 5)", True),
        ("not ('1.9' in a.__version__ or a.__version__ == '1.10.0')", False),
        ("open(a.__version__)", None),
        ("a.__version__ > other", None),
    ],
)
def test_version_tests_are_judged_and_not_run(condition, leads_there):
    (test,) = version_tests(ast.parse(f"if {condition}:\n    fail\n"), 2)
    assert test.leads_there(Version("1.10.0")) is leads_there
