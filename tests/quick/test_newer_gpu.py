"""A repository whose torch cannot run on the GPU gets one command, and that command has a plan."""

import shlex
from pathlib import Path

import pytest

from tests.support.market import ANY_LINUX, torch_extension

GPU = ("--gpu", "RTX 5090")
OLD = "torch==1.13.1\ntorchvision==0.14.1\n"


@pytest.fixture
def machine(machine_with):
    return machine_with(stocked=True)


def offered(machine, requirements, *words):
    Path("requirements.txt").write_text(requirements)
    refused = machine.wheelfit("setup", *GPU, "--python", str(machine.prefix), *words)
    assert refused.code == 1 and refused.causes() == ["torch-arch-not-built"], refused.said
    (offer,) = refused.json["alternatives"]
    return offer


def followed(machine, offer):
    result = machine.wheelfit(*shlex.split(offer["command"])[1:], "--dry-run")
    assert result.code == 0, result.said
    return result


def test_the_nearest_torch_takes_no_other_option_if_wheels_do(machine):
    offer = offered(machine, OLD)
    assert "--community" not in offer["command"] and "--build" not in offer["command"]
    assert followed(machine, offer).plan["torch"] == "2.7.1+cu128"


@pytest.mark.parametrize("words", [(), ("--change-torch",)])
def test_a_communitys_wheel_is_in_the_command(machine, words):
    files = {"mmcv/__init__.py": "", "mmcv/_ext.so": torch_extension("12", 120)}
    machine.indexes.vend(
        "miropsota.github.io/torch_packages_builder/mmcv", "mmcv", "2.2.0+pt2.7.1cu128", files=files, tag=ANY_LINUX
    )
    offer = offered(machine, OLD + "mmcv==2.0.1\n", *words)
    assert "--community" in offer["command"] and "--build" not in offer["command"]
    assert "not by its vendor" in offer["summary"]
    assert followed(machine, offer).plan["mmcv"].startswith("2.2.0")


def test_a_package_that_goes_with_no_newer_torch_is_skipped_by_the_command(machine):
    machine.indexes.publish("tied", "1.0", ["torch<2"])
    offer = offered(machine, OLD + "tied\n")
    assert "--skip tied" in offer["command"] and "without tied" in offer["summary"]
    assert followed(machine, offer).plan["torch"] == "2.7.1+cu128"


def test_with_no_way_out_the_obstacle_is_named(machine):
    for name in "wxyz":
        machine.indexes.publish(name, "1.0", ["torch<2"])
    Path("requirements.txt").write_text(OLD + "w\nx\ny\nz\n")
    refused = machine.wheelfit("setup", *GPU, "--python", str(machine.prefix))
    assert refused.code == 1 and not refused.json["alternatives"]
    assert "requires torch<2" in refused.said and "Try again" not in refused.said


def test_a_pin_that_holds_torch_back_moves_to_the_nearest_version_that_does_not(machine):
    for version, requires in {"1.0": ["torch<2"], "2.0": ["torch"], "3.0": ["torch"]}.items():
        machine.indexes.publish("tied", version, requires)
    offer = offered(machine, OLD + "tied==1.0\n")
    assert "tied==1.0 becomes 2.0" in offer["summary"] and followed(machine, offer).plan["tied"] == "2.0"


def test_the_advice_against_a_files_build_of_torch_names_another(machine):
    Path("requirements.txt").write_text("torch==2.7.1+rocm6.3\n")
    refused = machine.wheelfit("setup", "--python", str(machine.prefix), "--dry-run")
    assert refused.code == 1, refused.said
    assert followed(machine, refused.json["alternatives"][0]).plan["torch"].startswith("2.7.1")


def test_an_old_python_gives_way_where_no_pin_holds_torch_back(machine):
    Path("environment.yml").write_text("dependencies:\n  - python=3.7\n  - torchvision\n")
    refused = machine.wheelfit("setup", *GPU)
    assert refused.code == 1 and "asks for Python 3.7, whose last torch is 1.13.1" in refused.said
    assert "Python 3.7 becomes 3.9" in refused.json["alternatives"][0]["summary"]
