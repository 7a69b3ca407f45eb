"""The table of faults, through each command that needs no child process."""

import pytest

from tests.quick.faults import FAULTS, KNOWN_FAILURES
from tests.quick.memory import Indexes, Machine
from tests.support.verdicts import Meeting, cells, xfail_if_known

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


@pytest.mark.parametrize(("fault", "command"), cells(FAULTS, KNOWN_FAILURES, lambda _, __, command: command != "step"))
def test_verdict(host, fault, command):
    Meeting(host, fault, command).run()


@xfail_if_known(KNOWN_FAILURES, BACKEND, "find")
def test_find_takes_the_torch_backend_of_the_table(host):
    Meeting(host, FAULTS[BACKEND], "install").prepare()
    assert host.wheelfit("find", "torch").json["packages"][0]["version"] == "2.4.0+cpu"
