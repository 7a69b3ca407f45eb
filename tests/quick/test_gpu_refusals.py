"""Refusals of GPU packages: short, and with no advice that fails."""

import shlex

from tests.support.market import ANY_LINUX, have_torch, torch_extension
from tests.support.wheels import make_archive

SETUP = "from torch.utils.cpp_extension import CUDAExtension\nsetup(ext_modules=[CUDAExtension('ops', ['ops.cu'])])"


def publish_engine(machine, folder, tag):
    for minor in range(30):
        machine.indexes.publish("engine", f"1.{minor}", tag=tag)
        sdist = make_archive(folder, "engine", f"1.{minor}", {"setup.py": SETUP, "ops.cu": ""})
        machine.indexes.add("engine", sdist.name, sdist.read_bytes())


def test_an_extension_with_wheels_for_another_system_only_gets_one_error(machine_with, tmp_path):
    machine = machine_with()
    publish_engine(machine, tmp_path, ANY_LINUX)
    result = machine.wheelfit("install", "engine", "--dry-run", "--platform", "windows", "--torch", "2.11.0+cu128")
    assert result.causes() == ["no-prebuilt-wheel"]
    assert "windows x86_64: its wheels are only for Linux." in result.said and "--build" not in result.said


def test_one_with_wheels_for_another_python_is_still_advised_a_build(machine_with, tmp_path):
    machine = machine_with()
    publish_engine(machine, tmp_path, "cp37-cp37m-manylinux1_x86_64")
    result = machine.wheelfit("install", "engine", "--dry-run", "--platform", "linux", "--torch", "2.11.0+cu128")
    assert result.json["findings"][0]["command"] == "wheelfit install engine --build"
    assert result.said.count("was not tried") == 1 and "1.5," not in result.said


def test_a_build_without_gpu_code_can_be_taken_with_the_advised_command(machine_with):
    machine = machine_with()
    have_torch(machine, "2.11.0", "cu128")
    machine.indexes.publish(
        "torchvision", "0.26.0", files={"torchvision/_C.so": torch_extension(None, links_torch=False)}, tag=ANY_LINUX
    )
    refused = machine.wheelfit("install", "torchvision", "--dry-run", "--gpu", "A100")
    assert refused.causes() == ["built-without-cuda"]
    advised = shlex.split(refused.json["findings"][0]["command"])[1:]
    assert machine.wheelfit(*advised, "--dry-run").plan == {"torchvision": "0.26.0"}
    building = machine.wheelfit(*advised, "--dry-run", "--build")
    assert building.json["findings"][0]["fix"] == "Take another version."
