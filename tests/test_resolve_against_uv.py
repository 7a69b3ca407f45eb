"""The resolver against uv's on random indexes: the same verdict, a valid plan, and a refusal that is true.

WHEELFIT_TEST_SEEDS=2000 runs that many.
"""

import os
import re
import subprocess

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from uv import find_uv_bin

from tests.quick.memory import Indexes, Machine
from tests.support.random_index import EXTRA, RandomIndex
from tests.support.wheels import make_wheel

SEEDS = range(int(os.environ.get("WHEELFIT_TEST_SEEDS", "16")))
LINK = re.compile(r"(p\d+)(\[\w+\])? (\d\.0)(?: (?:to|and) (\d\.0))? requires? (.*)")


def uv_solves(index, folder):
    for name, version, requires in index.wheels():
        make_wheel(folder, name, version, requires, extras=[EXTRA])
    command = [find_uv_bin(), "pip", "compile", "-", "--no-index", "--no-cache", "--no-config", "-f", folder]
    done = subprocess.run(command, input="\n".join(index.request), capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0 or "No solution found" in done.stderr, done.stderr
    return done.returncode == 0


def assert_true_of(index, name, extra, oldest, newest, claims):
    """Each release in the span requires the claimed package, and allows no version that the claim does not."""
    in_span = [v for v in index.releases[name] if Version(oldest) <= Version(v) <= Version(newest or oldest)]
    assert in_span
    for version in in_span:
        for claim in map(Requirement, re.split(", | and ", claims)):
            own = [req for req in index.requirements(name, version, [EXTRA] if extra else []) if req.name == claim.name]
            allowed = [v for v in index.releases[claim.name] if all(v in req.specifier for req in own)]
            assert own and all(v in claim.specifier for v in allowed), (name, version, claim)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_verdict_is_uvs(tmp_path, monkeypatch, capsys, seed):
    index = RandomIndex.of(seed)
    is_solvable = uv_solves(index, tmp_path / "wheels")
    machine = Machine(tmp_path, Indexes(), monkeypatch, capsys)
    for name, version, requires in index.wheels():
        machine.indexes.publish(name, version, requires, extras=[EXTRA])

    result = machine.wheelfit("install", *index.request, "--dry-run")

    assert (result.code == 0) == is_solvable, result.said
    if is_solvable:
        assert index.faults_of(result.plan) == []
        return
    assert result.causes() == ["conflict"]
    message = next(finding["message"] for finding in result.json["findings"] if finding["severity"] == "error")
    links = list(filter(None, map(LINK.fullmatch, message.partition(": ")[2].removesuffix(".").split("; "))))
    assert links, message
    for link in links:
        assert_true_of(index, *link.groups())


def test_the_seeds_have_both_verdicts(tmp_path):
    verdicts = [uv_solves(RandomIndex.of(seed), tmp_path / str(seed)) for seed in range(8)]
    assert 2 <= sum(verdicts) <= 6
