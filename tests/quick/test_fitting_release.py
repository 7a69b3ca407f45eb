"""Finding the newest release that fits, and saying once why the later ones were passed over."""

import shlex

import pytest

from tests.support.market import ANY_LINUX, CP310, torch_extension, torch_files

OLD_DRIVER = ("--gpu", "A100", "--driver", "570.86.10")
P100 = ("--gpu", "P100", "--torch", "2.7.1+cu126")
RUNTIME = "nvidia-cuda-runtime-cu12==12.8.90"


def publish(machine, version, requires, cuda=12, archs=(), tag=ANY_LINUX):
    files = {"engine/_C.so": torch_extension(cuda, *archs)}
    machine.indexes.publish("engine", version, requires, files=files, tag=tag)


def plan(machine, *words):
    return machine.wheelfit("install", "--dry-run", *words)


def not_taken(result):
    return [finding["message"] for finding in result.json["findings"] if finding["message"].startswith("Not taken")]


def downloads(machine):
    return [path.split("-")[1] for path in machine.indexes.seen if "/engine-" in path and path.endswith(".whl")]


def offers(result):
    return [shlex.split(offer["command"])[2:] for offer in result.json["alternatives"]]


def test_the_search_outlasts_any_number_of_torches(machine_with):
    machine = machine_with(True)
    for minor in range(12, 22):
        machine.indexes.publish("torch", f"2.{minor}.0", [RUNTIME], files=torch_files(f"2.{minor}.0", "cu128"))
        publish(machine, f"0.{minor}", [f"torch==2.{minor}.0"], cuda=13)
    machine.indexes.publish(*RUNTIME.split("=="))
    publish(machine, "0.7", ["torch==2.7.1"])
    result = plan(machine, "engine", "torch<3", *OLD_DRIVER)
    assert (result.plan["engine"], result.plan["torch"]) == ("0.7", "2.7.1")
    [said] = not_taken(result)
    assert "engine 0.12 to 0.21" in said and "built for CUDA 13" in said


def test_a_newer_release_counts_for_more_than_a_newer_torch(machine_with):
    machine = machine_with(True)
    publish(machine, "3", ["torch==2.11.0"], cuda=13)
    publish(machine, "2", ["torch==2.4.0"])
    publish(machine, "1", ["torch>=2"])
    result = plan(machine, "engine", *OLD_DRIVER)
    assert (result.plan["engine"], result.plan["torch"]) == ("2", "2.4.0")
    assert "1" not in downloads(machine)


def test_a_conflict_that_no_torch_cures_is_not_tried_with_each(machine_with):
    machine = machine_with(True)
    machine.indexes.publish("model", "1", ["torch", "numpy<2"])
    result = plan(machine, "torch", "model", "numpy>=2")
    assert result.causes() == ["conflict"]
    assert len({path for path in machine.indexes.seen if "/torch-" in path}) <= 2


def test_a_torch_that_only_a_dependency_pins_is_found(machine_with):
    machine = machine_with(True)
    machine.indexes.publish("model", "1", ["engine"])
    publish(machine, "1", ["torch==1.13.1"], cuda=11)
    assert plan(machine, "model").plan["torch"] == "1.13.1"


@pytest.fixture
def pascal(machine_with, monkeypatch):
    """Makes a machine with 32 large releases of one package, of which those in ``fitting`` have code for a P100."""
    monkeypatch.setattr("wheelfit.index.wheels.LARGE", 0)

    def make(fitting):
        machine = machine_with()
        for number in range(1, 33):
            publish(machine, str(number), ["torch"], archs=(60, 80) if number in fitting else (80,))
        return machine

    return make


@pytest.mark.parametrize("last", [1, 7, 16, 28, 30, 31])
def test_halving_finds_the_last_release_with_code_for_a_gpu(pascal, last):
    machine = pascal(range(last + 1))
    result = plan(machine, "engine", *P100)
    assert result.plan == {"engine": str(last)} and len(downloads(machine)) <= 11
    assert len(not_taken(result)) == 1


@pytest.mark.parametrize("only", [2, 13, 21, 29])
def test_halving_misses_no_release_that_is_the_only_one_to_fit(pascal, only):
    assert plan(pascal([only]), "engine", *P100).plan == {"engine": str(only)}


def test_the_releases_that_halving_did_not_read_are_named(pascal):
    machine = pascal([29, *range(10)])
    result = plan(machine, "engine", *P100)
    assert result.plan == {"engine": "9"}
    assert "29" in not_taken(result)[0].partition("Not read")[2]
    assert plan(machine, "engine==29", *P100).plan == {"engine": "29"}


def test_an_offer_is_a_plan_that_is_not_refused(pascal):
    machine = pascal(range(30))
    refused = plan(machine, "engine==32", *P100)
    assert refused.causes() == ["arch-not-built"]
    assert [plan(machine, words[0], *P100).plan for words in offers(refused)] == [{"engine": "29"}]


def test_nothing_is_offered_that_has_the_same_fault(machine_with):
    machine = machine_with(True)
    machine.indexes.publish_sdist("engine", "0.1")
    for version in ("1", "2"):
        for tag in (CP310, CP310.replace("310", "311")):
            publish(machine, version, ["torch"], cuda=13, tag=tag)
    refused = plan(machine, "engine==2", "--torch", "2.7.1+cu126", *OLD_DRIVER)
    assert "cuda-runtime-mismatch" in refused.causes()
    assert [words for words in offers(refused) if "--build" not in words] == []
