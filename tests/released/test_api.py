"""The Python API, as 0.1.0 released it. Names, members, and parameters or fields with defaults may be added."""

import dataclasses
import json
import os
import platform
from pathlib import Path
from unittest import mock

import pytest

import wheelfit
from tests.released.observe import parameters
from tests.released.stored import load

API = load("api.json")


@pytest.fixture
def options(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    with mock.patch.dict(os.environ, site.variables, clear=True):
        yield wheelfit.Options(python=site.python, indexes=["acme.toml"])


def assert_takes_the_same_calls(function, then):
    now = parameters(function)
    for place, (name, (kind, default)) in enumerate(then.items()):
        assert name in now, function
        if kind == "KEYWORD_ONLY":
            assert now[name][0] in (kind, "POSITIONAL_OR_KEYWORD"), (function, name)
        else:
            assert (list(now).index(name), now[name][0]) == (place, kind), (function, name)
        assert default in ("<required>", now[name][1]), (function, name)
    new = {name: row for name, row in now.items() if name not in then and not row[0].startswith("VAR_")}
    assert [name for name, (_, default) in new.items() if default == "<required>"] == [], function


@pytest.mark.parametrize("name", API)
def test_a_public_name(name):
    assert name in wheelfit.__all__
    thing, then = getattr(wheelfit, name), API[name]
    if "parameters" in then:
        assert_takes_the_same_calls(thing, then["parameters"])
    fields = [field.name for field in dataclasses.fields(thing)] if "fields" in then else []
    assert [field for field in fields if field in then["fields"]] == then.get("fields", [])
    for member, value in then.get("members", {}).items():
        assert thing[member] is thing(value) and thing[member] == value
    for method, signature in then.get("methods", {}).items():
        assert_takes_the_same_calls(getattr(thing, method), signature)
    for attribute in then.get("attributes", ()):
        assert attribute in fields or not callable(getattr(thing, attribute))


def test_the_exit_code_of_each_cause():
    for value, code in load("exit-codes.json").items():
        cause = wheelfit.Cause(value)
        assert cause.exit_code == wheelfit.Report(findings=[wheelfit.Finding(cause, "It failed.")]).exit_code == code


def test_a_finding_is_made_from_strings():
    cause, severity = wheelfit.Cause.CONFLICT, wheelfit.Severity.WARNING
    finding = wheelfit.Finding(cause, "It is wrong.", "lib", "Mend it.", severity)
    assert finding == wheelfit.Finding(cause, message="It is wrong.", package="lib", fix="Mend it.").softened()
    assert isinstance(finding.fix, str) and finding.fix == "Mend it." and not finding.is_error
    assert dataclasses.replace(finding, fix="Or not.").fix == "Or not."
    assert wheelfit.Finding(cause, "It is wrong.").fix is None and finding in {finding}
    then = {"cause": "conflict", "severity": "warning", "package": "lib", "message": "It is wrong.", "fix": "Mend it."}
    assert then.items() <= finding.to_json().items()
    assert wheelfit.Report(findings=[finding]).ok


def test_a_failure_is_a_report_whose_fix_is_a_string(options):
    report = wheelfit.inspect_binaries("acme-ops", dataclasses.replace(options, gpus=["7.0"]))
    assert (report.ok, report.exit_code, report.findings[0].cause) == (False, 1, wheelfit.Cause.ARCH_NOT_BUILT)
    for report in wheelfit.sync_lock(options=options), wheelfit.explain_log(Path("known.log").read_text()):
        assert isinstance(report.findings[0].fix, str)
        assert report.findings[0].fix == json.loads(json.dumps(report.to_json()))["findings"][0]["fix"]


def test_an_observer_of_the_released_methods_hears_an_install(options):
    steps, plans, downloads, ended, texts = [], [], [], [], []

    class Released(wheelfit.Observer):
        def __init__(self):
            """0.1.0 had none that needed calling."""

        def step(self, doing):
            steps.append(doing)

        def message(self, text):
            texts.append(text)

        def detail(self, text):
            texts.append(text)

        def planned(self, packages):
            plans.append({(package.name, package.version, package.action) for package in packages})

        def download(self, name, done, total):
            downloads.append((name, done, total))

        def download_ended(self, name):
            ended.append(name)

    report = wheelfit.install_packages(["acme-ops"], options, observer=Released())
    assert report.ok and report.changed, report.findings
    assert steps and texts and all(isinstance(text, str) for text in steps + texts)
    assert ("acme-ops", "2.0", "install") in plans[-1]
    assert downloads and {name for name, _, _ in downloads} <= set(ended)
    assert all(isinstance(n, str) and isinstance(d, int) and isinstance(t, int | None) for n, d, t in downloads)
    assert ("twice", "cpu", wheelfit.Status.PASSED) in [(c.op, c.device, c.status) for c in report.checks]
    assert [(b.path, b.cubins, b.ptx) for b in report.binaries] == [("acme_ops/_C.so", ["75", "80", "90"], ["90"])]
    assert wheelfit.check_packages(["acme-ops"], options).ok and wheelfit.fix_packages(options=options).ok
    assert wheelfit.undo_last_change(options).changed


def test_the_target_of_a_report(site, options):
    report = wheelfit.describe_target(dataclasses.replace(options, gpus=["T4"], driver="535.104"))
    target, torch, driver, here = report.target, report.target.torch, report.target.driver, report.target.environment
    assert isinstance(target, wheelfit.Target) and target.to_json() == report.to_json()["target"]
    assert (target.python, target.platform, target.machine) == (platform.python_version(), "linux", "x86_64")
    assert target.markers["python_version"] == target.python_minor == "{}.{}".format(*target.python_release)
    assert (str(torch.version), str(torch.release), torch.device) == ("2.1.2+cu118", "2.1.2", "cu118")
    assert (torch.cuda, torch.rocm, torch.cxx11_abi, torch.folder) == ("11.8", None, False, site.site / "torch")
    assert (driver.version, driver.cuda, driver.error) == ("535.104", "12.2", None)
    assert [(gpu.name, gpu.capability, gpu.compute) for gpu in driver.gpus] == [("T4", (7, 5), "7.5")]
    assert (here.python, here.prefix, here.site, here.kind) == (site.python, site.prefix, site.site, "venv")
    assert [(name, p.name, str(p.version)) for name, p in target.packages.items()] == [
        ("torch", "torch", "2.1.2+cu118")
    ]
    assert report.extra["catalogued"] == ["torch"]
    described = wheelfit.describe_target(wheelfit.Options(platform="windows", python_version="3.9")).target
    assert (described.environment, dict(described.packages)) == (None, {})


def test_the_extra_keys_of_reports(options):
    assert wheelfit.find_wheels("acme-ops", options).packages[0].version == "2.0"
    lock = wheelfit.lock_packages(["acme-ops"], options).extra["lock"]
    assert (lock["path"], lock["written"], len(lock["requires"])) == ("pylock.toml", True, 1)
    assert "acme_ops-2.0" in wheelfit.export_lock("requirements", options=options).extra["text"]
    mirror = wheelfit.mirror_locks("copy", options=options).extra["mirror"]
    assert mirror["dir"] == "copy" and mirror["size"] > 0
    assert isinstance(wheelfit.build_wheel("./source", options, dry_run=True).extra["would_compile"], str)
    built = wheelfit.build_wheel("./source", options).extra
    assert os.path.isfile(built["wheel"]) and os.path.isfile(built["log"])
    cache = wheelfit.manage_cache(options, clean=True).extra["cache"]
    assert os.path.isdir(cache["dir"]) and cache["removed"] > 0 and cache["size"] >= cache["built"] > 0
