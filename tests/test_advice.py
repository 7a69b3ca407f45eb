"""Every command that a refusal prints is run, and has to cure the fault."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.native import ABSENT_FUNCTION, TAG, TORCH_FUNCTION, extension
from tests.support.sources import write_tree
from tests.test_build import OWN_TOOLS, cpu_tree

HERE = f"3.{sys.version_info[1]}"


def test_a_version_that_does_not_exist(world):
    for version in ("1.0", "1.4", "3.0"):
        world.publish("lib", version)
    world.publish("other", "1.0")
    assert world.follow_advice("install", "lib==1.3", "other", works="import lib, other") == [
        "wheelfit install lib==1.4 other"
    ]
    assert world.follow_advice("lock", "lib==1.3") == ["wheelfit lock lib==1.4"]


@pytest.mark.slow
def test_pins_in_a_file_are_overridden(world):
    for name in ("a", "b", "c"):
        world.publish(name, "1.1")
    world.write("r.txt", "a==1.0\nb==1.0\nc==1.1")
    words = "-r", "r.txt", "--python", world.prefix, "-i", world.variables.pop("PIP_INDEX_URL")
    [line] = world.follow_advice("install", *words, works="import a, b, c")
    assert "--override a==1.1 --override b==1.1" in line
    world.follow_advice("lock", *words)
    world.wheelfit("lock", "--check")


def test_an_installed_package_in_the_way(world):
    world.have("bystander", "1.0", ["lib<2"])
    world.have("lib", "1.0")
    world.publish("lib", "2.0")
    assert world.wheelfit("install", "lib>=2", code=1).json["alternatives"] == []
    world.publish("bystander", "2.0", ["lib"])
    advised = world.follow_advice("install", "lib>=2")
    assert advised == ["wheelfit install 'lib>=2' --ignore conflict", "wheelfit install 'lib>=2' bystander"]


def test_a_package_that_fails_its_check(world):
    world.publish("lib", "1.0", files={"lib.py": "1 / 0"})
    assert world.follow_advice("install", "lib") == ["wheelfit install lib --ignore python-dependency"]


def test_a_failed_build_is_offered_a_version_with_a_wheel(world):
    world.publish("lib", "1.1", tag=TAG)
    world.publish("lib", "1.0", tag="cp27-cp27mu-manylinux1_x86_64")
    world.publish_sdist("lib", "1.0", prelude="raise OSError('no gcc')")
    assert world.follow_advice("install", "lib==1.0", works="import lib") == ["wheelfit install lib==1.1"]
    assert "no gcc" in next(world.folder.glob("cache/*/logs/*.log")).read_text()


@pytest.mark.slow
def test_an_extensions_source_in_install_and_in_lock(acme):
    folder = write_tree(acme.world, cpu_tree("mine"))
    [line] = acme.world.follow_advice("install", folder, OWN_TOOLS, works="import mine")
    assert line.startswith("wheelfit install ") and "--build" in line
    [line] = acme.world.follow_advice("lock", folder, OWN_TOOLS)
    assert line.startswith("wheelfit lock ") and "--build" in line


@pytest.mark.slow
def test_fix_rebuilds_from_the_recorded_source(acme):
    world = acme.world
    world.wheelfit("install", write_tree(world, cpu_tree("mine")), "--build", OWN_TOOLS, "--no-undo")
    world.wheelfit("cache", "clean", "--built")
    world.write(world.site / "mine/_C.so", extension(symbols=(ABSENT_FUNCTION,)))
    assert world.follow_advice("check", "mine", OWN_TOOLS, works="import mine") == [
        f"wheelfit check mine --fix --build {OWN_TOOLS}"
    ]


@pytest.mark.slow
def test_fix_replaces_an_unknown_extension_that_is_for_another_torch(world):
    world.share_torch()
    init = "import ctypes, torch; ctypes.CDLL(__path__[0] + '/libcodec7.so')"
    for version, symbol in ("0.7", ABSENT_FUNCTION), ("0.9", TORCH_FUNCTION):
        world.publish(
            "codec",
            version,
            files={"codec/__init__.py": init, "codec/libcodec7.so": extension(symbols=(symbol,))},
            tag=TAG,
        )
    world.wheelfit("install", "codec==0.7", "--no-check", "--no-undo")
    assert world.follow_advice("check", "codec", works="import codec") == ["wheelfit check codec --fix"]


@pytest.fixture
def for_another_python(world):
    """Returns the command for a package whose only wheel is for Python 3.7, and the folder that is PATH."""
    world.publish("lib", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    (folder := world.folder / "bin").mkdir()
    return lambda **more: world.wheelfit("install", "lib", code=1, PATH=folder, **more).json["alternatives"][0][
        "command"
    ], folder


@pytest.mark.parametrize(
    ("tool", "start"),
    [
        ("conda", "conda create "),
        ("uv", "uv venv --python 3.7 "),
        ("pyenv", "pyenv install 3.7 "),
        ("none", "python3 -m pip install uv "),
    ],
)
def test_the_command_that_supplies_an_absent_python_comes_first(for_another_python, tool, start):
    advised, folder = for_another_python
    (folder / tool).symlink_to(shutil.which("true"))
    assert advised().startswith(start) and " && wheelfit install lib --python " in advised()


def test_an_inactive_pyenv_version_is_found_behind_its_shim(world):
    home = world.folder / "pyenv"
    world.write(home / f"shims/python{HERE}", "#!/bin/sh\nexit 127").chmod(0o755)
    (home / f"versions/{HERE}.1/bin").mkdir(parents=True)
    (home / f"versions/{HERE}.1/bin/python{HERE}").symlink_to(Path(sys.executable).resolve())
    target = world.wheelfit("env", "--python", HERE, PYENV_ROOT=home, PATH=home / "shims").json["target"]
    assert target["python"].startswith(HERE)
