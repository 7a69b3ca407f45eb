"""The table of faults, through each command that needs no child process."""

import re
from pathlib import Path

import pytest

from tests.quick.faults import FAULTS
from tests.quick.memory import Indexes, Machine
from tests.support.in_process import replace_everywhere
from tests.support.verdicts import Fault, Meeting, Works, cells, wheel
from wheelfit.planner.revisions import REVISERS

BACKEND = "R8: the table's torch-backend"


class Host(Machine):
    def publish(self, *arguments, **wheel):
        self.indexes.publish(*arguments, **wheel)

    def vend(self, *arguments, **wheel):
        self.indexes.vend(*arguments, **wheel)

    def replace_wheels(self, name):
        for file in self.indexes.projects[name]:
            self.indexes.files[file["url"]] = b"replaced"

    def remove_project(self, name):
        for file in self.indexes.projects.pop(name):
            del self.indexes.files[file["url"]]

    def answer_with(self, status):
        self.indexes.status = status

    def requests(self):
        return self.indexes.seen


@pytest.fixture
def host(tmp_path, monkeypatch, capsys):
    return Host(tmp_path, Indexes(), monkeypatch, capsys)


@pytest.mark.parametrize(("fault", "command"), cells(FAULTS, lambda _, __, command: command != "step"))
def test_verdict(host, fault, command):
    Meeting(host, fault, command).run()


def test_find_takes_the_torch_backend_of_the_table(host):
    Meeting(host, FAULTS[BACKEND], "install").prepare()
    assert host.wheelfit("find", "torch").json["packages"][0]["version"] == "2.4.0+cpu"


# The error does not implicate lib, and the index has no dates, so none of wheelfit's own retries cures this.
UNDATED = Fault(
    index=[
        wheel("app 1.0", ["lib"], "import lib; assert lib.answer == 1"),
        wheel("lib 1.5", code="answer = 1"),
        wheel("lib 2.0", code="answer = 2"),
    ],
    ask=["app"],
    verdict=Works("app==1.0 lib==1.5", after="python-dependency"),
    stage="proof",
)


@pytest.mark.parametrize("command", ["install", "check --fix", "setup", "lock", "sync", "add"])
def test_the_retry_that_contributing_md_shows_works_in_every_command(host, monkeypatch, command):
    guide = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    example = {}
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], example)
    replace_everywhere(monkeypatch, REVISERS, (*REVISERS, example["EachDependencyBack"]()))
    Meeting(host, UNDATED, command).run()


def test_without_that_retry_the_fault_stays(host):
    Meeting(host, UNDATED, "install").prepare()
    assert host.wheelfit("install", "app").causes() == ["python-dependency"]
