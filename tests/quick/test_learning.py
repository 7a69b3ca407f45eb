"""The resolver does no more work than a conflict calls for, and says what the conflict is."""

import pytest

from wheelfit.cli.terminal import Terminal
from wheelfit.resolve.provider import Provider


@pytest.fixture
def machine(machine_with):
    return machine_with()


def publish(machine, name, count, requires=lambda number: []):
    for number in range(1, count + 1):
        machine.indexes.publish(name, f"{number}.0", requires(number))


def releases_read(machine, name):
    return {path.split("-")[1] for path in machine.indexes.seen if path.startswith(f"/files/{name}-")}


def refusal(machine, *request):
    result = machine.wheelfit("install", *request, "--dry-run")
    assert result.causes() == ["conflict"], result.said
    error = next(finding for finding in result.json["findings"] if finding["severity"] == "error")
    return error["message"].removeprefix("These cannot all be met: "), error["fix"]


def test_the_chain_is_told_in_ranges_and_without_bystanders(machine):
    for name in ("one", "two", "three"):
        publish(machine, name, 12)
    publish(machine, "base", 3)
    publish(machine, "app", 12, lambda number: [f"core=={number}.0"])
    publish(machine, "core", 12, lambda number: [f"base>={2 + number // 7}"])

    message, fix = refusal(machine, "one", "two", "three", "app", "base<2")

    assert message.split("; ") == [
        "the command requires app",
        "app 1.0 to 12.0 require core>=1.0,<=12.0",
        "core 1.0 to 12.0 require base>=2",
        "the command requires base<2.",
    ]
    assert fix == "Loosen base<2."
    assert [releases_read(machine, name) for name in ("one", "two", "three")] == [{"12.0"}] * 3


def test_a_shared_dependency_is_not_judged_again_for_each_pair_of_its_users(machine, monkeypatch):
    judged = []
    meets = Provider.meets
    monkeypatch.setattr(Provider, "meets", lambda *arguments: judged.append(1) or meets(*arguments))
    publish(machine, "base", 1)
    counts = []
    for users in 10, 100:
        names = [f"user{number}of{users}" for number in range(users)]
        for name in names:
            publish(machine, name, 1, lambda _: ["base>=1"])
        judged.clear()
        assert len(machine.wheelfit("install", "base", *names, "--dry-run").plan) == users + 1
        counts.append(len(judged))
    assert 0 < counts[1] <= 12 * counts[0]


def test_ranges_on_both_sides_of_a_pin_are_not_joined(machine):
    publish(machine, "base", 3)
    publish(machine, "app", 6, lambda number: ["base<2" if number <= 3 else "base>2"])
    (machine.folder / "requirements.txt").write_text("app\nbase==2.0\n")

    message, fix = refusal(machine, "-r", "requirements.txt")

    assert "app 4.0 to 6.0 require base>2; app 1.0 to 3.0 require base<2; " in message
    assert fix == "Loosen base==2.0 (requirements.txt:2)."


def test_a_hopeless_range_is_refused_before_another_package_is_searched(machine):
    publish(machine, "base", 2)
    publish(machine, "long", 30, lambda number: ["base>=2"] if number > 1 else [])
    publish(machine, "app", 3, lambda number: ["base>=2"] if number > 1 else [])

    _, fix = refusal(machine, "long", "app>=2", "base<2")

    assert fix == "Loosen base<2, or app>=2."
    assert releases_read(machine, "long") <= {"30.0"}


@pytest.mark.parametrize("app", ["app", "app>=1"])
def test_a_release_that_the_request_rules_out_is_not_downloaded(machine_with, app):
    machine = machine_with(stocked=True)
    publish(machine, "base", 2)
    machine.indexes.publish("app", "1.0", ["torch", "base>=2"], tag="cp310-cp310-linux_x86_64")
    (machine.folder / "constraints.txt").write_text("base<2\n")
    refusal(machine, app, "torch", "-c", "constraints.txt")
    assert not [path for path in machine.indexes.seen if path.startswith("/files/app-") and path.endswith(".whl")]


def test_no_sdist_is_built_while_the_wheels_conflict(machine):
    machine.indexes.publish_sdist("source", "1.0")
    publish(machine, "base", 2)
    publish(machine, "left", 1, lambda _: ["base<2"])
    publish(machine, "right", 1, lambda _: ["base>=2"])

    _, fix = refusal(machine, "source", "left", "right")

    assert fix in ("Leave out one of left and right.", "Leave out one of right and left.")
    assert "/files/source-1.0.tar.gz" not in machine.indexes.seen


def test_requirements_that_go_round_in_a_circle_end(machine):
    publish(machine, "hen", 3, lambda number: {3: ["egg==1.0"], 2: ["egg==2.0"], 1: []}[number])
    publish(machine, "egg", 2, lambda number: {2: ["hen==3.0"], 1: ["hen==2.0"]}[number])
    assert machine.wheelfit("install", "hen", "--dry-run").plan == {"hen": "1.0"}


def test_what_only_an_abandoned_release_needed_holds_nothing_back(machine):
    publish(machine, "base", 2)
    publish(machine, "helper", 1, lambda _: ["base==1.0"])
    publish(machine, "lib", 2, lambda number: ["helper==1.0"] if number == 2 else [])
    publish(machine, "late", 1, lambda _: ["lib<2"])
    plan = machine.wheelfit("install", "lib", "late", "base>=1", "--dry-run").plan
    assert "helper" not in plan and plan["base"] == "2.0"


def test_a_pin_above_the_conflict_gets_an_alternative(machine):
    publish(machine, "base", 2)
    publish(machine, "core", 2, lambda number: [f"base=={number}.0"])
    publish(machine, "app", 2, lambda number: [f"core=={number}.0"])
    result = machine.wheelfit("install", "app==1.0", "base>=2", "--dry-run")
    assert "app==2.0" in result.json["alternatives"][0]["command"]


def test_the_refusal_is_printed_once_and_before_the_search_for_alternatives(machine, monkeypatch):
    monkeypatch.setattr(Terminal, "step", Terminal.message)
    publish(machine, "base", 2)
    publish(machine, "app", 1, lambda _: ["base>=2"])
    err = machine.wheelfit("install", "app", "base==1.0", "--dry-run").err
    assert err.count("error[conflict]") == err.count("fix:") == 1
    assert err.index("fix:") < err.index("Looking for the nearest")


def test_the_search_for_alternatives_has_a_budget(machine, monkeypatch):
    monkeypatch.setattr("wheelfit.operation.alternatives.CPU_SECONDS", 0)
    publish(machine, "base", 2)
    publish(machine, "app", 2, lambda number: [f"base=={number}.0"])
    result = machine.wheelfit("install", "app==1.0", "base>=2", "--dry-run")
    assert result.json["alternatives"] == []
    assert result.causes() == ["conflict"] and "The search for alternatives was stopped" in result.said


def test_a_long_search_says_what_it_is_working_on(machine):
    publish(machine, "base", 2)
    publish(machine, "app", 102, lambda number: ["base>=2"] if number > 1 else [])
    result = machine.wheelfit("install", "app", "base<2", "--dry-run")
    assert result.plan == {"app": "1.0", "base": "1.0"}
    assert "Trying older releases of app: 100 so far conflict over base" in result.err


@pytest.mark.parametrize("why", ["a later release", "a marker", "neither"])
def test_another_python_is_searched_only_where_it_can_end_a_conflict(machine, why):
    publish(machine, "base", 2)
    publish(machine, "bystander", 1)
    machine.indexes.publish("bystander", "2.0", python=">=3.11")
    machine.indexes.publish("app", "1.0", ["base<2" + ("; python_version < '3.11'" if why == "a marker" else "")])
    if why == "a later release":
        machine.indexes.publish("app", "2.0", python=">=3.11")
    result = machine.wheelfit("install", "bystander", "app", "base>=2", "--dry-run")
    pythons = [alternative["python"] for alternative in result.json["alternatives"]]
    assert pythons == ([] if why == "neither" else ["3.11"])
    assert ("2.0" in releases_read(machine, "bystander")) == (why != "neither")
