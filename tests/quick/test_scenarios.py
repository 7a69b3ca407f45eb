"""Runs each case of ``scenarios/*.toml`` as ``install --dry-run``. CONTRIBUTING.md lists the keys."""

import shlex
from pathlib import Path

import pytest

from tests.support.market import have_torch, library
from wheelfit.text import parse_toml

SCENARIOS = {
    f"{file.stem}/{name}": scenario
    for file in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))
    for name, scenario in parse_toml(file.read_text()).items()
}
CASES = [pytest.param(s, case, id=f"{name}: {case['ask']}") for name, s in SCENARIOS.items() for case in s["cases"]]


def releases(table):
    """Yields the name, the version and the other arguments of each wheel."""
    for release, value in table.items():
        wheel = {"requires": value} if isinstance(value, list) else dict(value)
        if library_path := wheel.pop("library", None):
            wheel["files"] = {library_path: library(*wheel.pop("archs", ())), **wheel.get("files", {})}
        yield *release.split()[:2], wheel


def versions(text):
    """Reads ``a==1 b==2 -c``, where ``-c`` is a removal."""
    return dict((word[1:], None) if word[0] == "-" else word.split("==") for word in text.split())


@pytest.mark.parametrize(("scenario", "case"), CASES)
def test_scenario(machine_with, scenario, case):
    assert set(scenario) <= {"market", "torch", "index", "vendor", "installed", "files", "cases"}
    machine = machine_with(scenario.get("market", False))
    if torch := case.get("torch", scenario.get("torch")):
        have_torch(machine, *torch.split("+"))
    for name, version, wheel in releases(scenario.get("index", {})):
        machine.indexes.publish(name, version, **wheel)
    for name, version, wheel in releases(scenario.get("vendor", {})):
        machine.indexes.vend(wheel.pop("page"), name, version, **wheel)
    for name, version, wheel in releases(scenario.get("installed", {})):
        machine.have(name, version, **wheel)
    for name, text in scenario.get("files", {}).items():
        Path(name).write_text(text)

    result = machine.wheelfit("install", "--dry-run", *shlex.split(case["ask"]))

    offered = {a["kind"]: a["command"].removeprefix("wheelfit install ") for a in result.json["alternatives"]}
    found = {
        "plan": result.plan,
        "has": {name: result.plan.get(name, "absent") for name in versions(case.get("has", ""))},
        "errors": result.causes(),
        "warnings": result.causes("warning"),
        "names": [word for word in case.get("names", ()) if word in result.said],
        "offers": {kind: offered.get(kind) for kind in case.get("offers", ())},
        "kinds": list(offered),
        "not-asked": [part for part in case.get("not-asked", ()) if not any(part in p for p in machine.indexes.seen)],
    }
    expected = {"errors": []} | {
        key: versions(value) if key in ("plan", "has") else value for key, value in case.items()
    }
    del expected["ask"]
    expected.pop("torch", None)
    assert len(case) > 1 and {key: found[key] for key in expected} == expected, result.err
