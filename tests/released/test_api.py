"""The Python API, as the docs of 0.1.0 show it."""

import dataclasses
import os
from unittest import mock

import pytest

import wheelfit
from tests.released.stored import load

NAMES = [
    "Observer",
    "Options",
    "Report",
    "install_packages",
    "set_up_repository",
    "check_packages",
    "fix_packages",
    "undo_last_change",
    "find_wheels",
    "inspect_binaries",
    "explain_log",
    "build_wheel",
    "lock_packages",
    "sync_lock",
    "add_requirements",
    "export_lock",
    "mirror_locks",
    "describe_target",
    "manage_cache",
    "load_ipython_extension",
]


@pytest.fixture
def options(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    with mock.patch.dict(os.environ, site.variables, clear=True):
        yield wheelfit.Options(python=site.python, indexes=["acme.toml"])


def test_the_public_names():
    assert [name for name in NAMES if not callable(getattr(wheelfit, name, None))] == []


def test_the_exit_code_of_each_cause():
    for value, code in load("exit-codes.json").items():
        assert wheelfit.Report(findings=[wheelfit.Finding(wheelfit.Cause(value), "It failed.")]).exit_code == code


def test_a_failure_is_a_report_with_findings(options):
    report = wheelfit.install_packages(["acme-ops==1.0"], dataclasses.replace(options, gpus=["5.0"]))
    finding, as_json = report.findings[0], report.to_json()["findings"][0]
    assert not report.ok
    assert (finding.cause.value, finding.message, finding.fix) == (as_json["cause"], as_json["message"], as_json["fix"])
    assert isinstance(wheelfit.sync_lock(options=options).findings[0].fix, str)


def test_an_install_is_reported_and_observed(options):
    steps, planned = [], []

    class Listener(wheelfit.Observer):
        def step(self, doing):
            steps.append(doing)

        def planned(self, packages):
            planned.extend(package.name for package in packages)

    report = wheelfit.install_packages(["acme-ops"], options, observer=Listener())
    assert report.ok and report.changed, report.findings
    assert steps and "acme-ops" in planned
    assert ("acme-ops", "2.0", "install") in [(p.name, p.version, p.action) for p in report.packages]
    assert ("twice", "cpu", "passed") in [(c.op, c.device, c.status) for c in report.checks]
    assert [(b.path, b.cubins, b.ptx) for b in report.binaries] == [("acme_ops/_C.so", ["75", "80", "90"], ["90"])]
    assert wheelfit.check_packages(["acme-ops"], options).ok
    assert wheelfit.undo_last_change(options).changed
