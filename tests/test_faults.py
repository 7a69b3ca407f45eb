"""The table of faults, with real environments, servers and proofs. The quick tier runs it with a fake proof.

Every row goes through the Dockerfile step, and the numbered rows through the other commands too. A fault in the proof
goes through install and sync, which holds the fake proof to the real one. wheelfit itself runs in this process.
"""

import os
import re
import shutil

import pytest

from tests.quick.faults import FAULTS
from tests.support.in_process import load_catalog_once, replace_everywhere, run_in_process
from tests.support.verdicts import Meeting, cells
from tests.support.world import run
from wheelfit.catalog.load import load_catalog

pytestmark = pytest.mark.slow


class Host:
    def __init__(self, world, capsys):
        self._world, self._capsys = world, capsys
        self.folder, self.prefix, self.site = world.folder, world.prefix, world.site
        self.publish, self.vend, self.have = world.publish, world.vend, world.have

    def replace_wheels(self, name):
        for path in self._world.served.glob(f"files/{name}-*.whl"):
            path.write_bytes(b"replaced")

    def remove_project(self, name):
        shutil.rmtree(self._world.served / "simple" / name)
        for path in self._world.served.glob(f"files/{name}-*.whl"):
            path.unlink()

    def answer_with(self, status):
        self._world.server.intercept = lambda handler: handler.answer(status)

    def requests(self):
        return [seen.path for seen in self._world.server.seen]

    def wheelfit(self, *words):
        return run_in_process([*words, "--json"], self._world.guard, self._capsys)

    def run_step(self):
        """Do what the step's COPY and RUN lines say."""
        import pip

        (self.site / "pip").symlink_to(pip.__path__[0])
        exported = run_in_process(["export", "dockerfile"], self._world.guard, self._capsys)
        assert exported.code == 0, exported.err
        script = ["set -e", "mkdir -p opt"]
        for line in exported.out.replace("\\\n", "").replace("/opt/wheelfit", "opt").splitlines():
            word, _, rest = re.sub(r"--(mount|chmod)=\S+", "", line).partition(" ")
            if word == "RUN":
                script.append(rest)
            elif word == "COPY":
                script.append("cp -r " + rest.replace("/program", "/program/."))
        variables = self._world.variables | {"WHEELFIT_PYTHON": str(self._world.python)}
        return run(["sh", "-c", "\n".join(script)], variables, cwd=self.folder)


@pytest.fixture
def host(world, monkeypatch, capsys):
    for name in os.environ.keys() - world.variables.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.folder)
    replace_everywhere(monkeypatch, load_catalog, load_catalog_once)
    return Host(world, capsys)


def needs_real_processes(name, fault, command):
    if command == "step":
        return True
    if re.match(r"R\d+:", name):
        return command != "lock" or fault.conda or fault.stage == "proof"  # sync has a cell of its own
    return fault.stage == "proof" and command in ("install", "sync")


@pytest.mark.parametrize(("fault", "command"), cells(FAULTS, needs_real_processes))
def test_verdict(host, fault, command):
    Meeting(host, fault, command).run()
