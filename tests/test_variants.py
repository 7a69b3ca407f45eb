"""Variants of one package, in real environments: one is installed, and a mixture is found and mended."""

import json
import shutil

import pytest
from uv import find_uv_bin

from tests.support.world import run


def files(device):
    more = {"runtime/provider.py": ""} if device == "gpu" else {}
    return {"runtime/__init__.py": "from .core import device", "runtime/core.py": f"device = {device!r}", **more}


@pytest.fixture
def world(world):
    world.publish("runtime", "1.0", files=files("cpu"))
    for version in ("1.0", "2.0"):
        world.publish("runtime-gpu", version, files=files("gpu"))
    world.publish("app", "1.0", ["runtime"])
    return world


def device(world):
    return world.evaluate("import runtime; print(runtime.device)")


def mix(world, *devices):
    """As pip leaves them, with the last on top."""
    for each in devices:
        world.have("runtime-gpu" if each == "gpu" else "runtime", "1.0", files=files(each))


def test_the_named_variant_stands_in_and_stays(world):
    result = world.wheelfit("install", "runtime-gpu", "app")
    assert "stands in for runtime" in result.json["packages"][0]["reason"]
    assert (world.installed(), device(world)) == ({"app": "1.0", "runtime-gpu": "2.0"}, "gpu")
    assert world.wheelfit("install", "app").plan == {}
    world.wheelfit("check")


def test_another_variant_takes_the_installed_ones_place_undoably(world):
    world.wheelfit("install", "runtime-gpu", "app")
    before = {name: value for name, value in world.snapshot().items() if ".wheelfit" not in name}
    assert world.wheelfit("install", "runtime").plan == {"runtime": "1.0", "runtime-gpu": None}
    assert device(world) == "cpu"
    assert not (world.site / "runtime/provider.py").exists()
    world.wheelfit("undo")
    assert world.snapshot() == before


@pytest.mark.parametrize("words", [["check", "--fix"], ["install", "runtime-gpu"]], ids=" ".join)
def test_a_mixture_is_mended_at_the_installed_version(world, words):
    mix(world, "gpu", "cpu")
    assert world.wheelfit(*words).plan == {"runtime-gpu": "1.0", "runtime": None}
    assert (world.installed(), device(world)) == ({"runtime-gpu": "1.0"}, "gpu")


def test_check_finds_a_mixture_and_its_advice_works(world):
    mix(world, "gpu", "cpu")
    assert world.wheelfit("check", code=1).causes() == ["conflict"]
    world.follow_advice("check", works="import runtime; assert runtime.device == 'gpu'")


def test_a_mixture_that_has_the_right_one_on_top_is_a_warning(world):
    mix(world, "cpu", "gpu")
    assert world.wheelfit("check").causes("warning") == ["conflict"]
    assert world.wheelfit("check", "--fix").plan == {"runtime": None}
    assert device(world) == "gpu"


def test_of_a_mixture_the_one_that_the_user_installed_by_name_stays(world):
    mix(world, "cpu", "gpu")
    (world.site / "runtime-1.0.dist-info/REQUESTED").touch()
    world.wheelfit("check", "--fix")
    assert (world.installed(), device(world)) == ({"runtime": "1.0"}, "cpu")


def test_a_package_whose_files_went_with_another_variant_is_mended(world):
    mix(world, "gpu")
    shutil.rmtree(world.site / "runtime")
    assert "files are gone" in world.wheelfit("check", code=1).said
    assert world.wheelfit("check", "--fix").plan == {"runtime-gpu": "1.0"}
    assert device(world) == "gpu"


def test_a_library_that_a_removed_variant_left_is_reported(world):
    world.have("runtime-gpu", "1.0", files={"runtime/__init__.py": "", "runtime/libcore.so": "for the GPU"})
    world.write(world.site / "runtime/libcore.so", "CPU")
    assert "libcore.so is not the file" in world.wheelfit("check").said


def test_a_lock_holds_one_variant_and_stays_fresh(world):
    assert world.wheelfit("lock", "runtime", "runtime-gpu", "app").plan == {"app": "1.0", "runtime-gpu": "2.0"}
    world.wheelfit("lock", "--check")
    mix(world, "cpu")
    assert world.wheelfit("sync", "--locked").plan == {"app": "1.0", "runtime-gpu": "2.0", "runtime": None}
    assert device(world) == "gpu"


def test_sync_exact_restores_what_the_removed_variant_overwrote(world):
    world.wheelfit("lock", "runtime-gpu==1.0")
    mix(world, "gpu", "cpu")
    assert world.wheelfit("sync", "--exact").plan == {"runtime-gpu": "1.0", "runtime": None}
    assert device(world) == "gpu"


def test_of_another_tools_lock_with_both_variants_one_is_installed(world):
    world.write("requirements.in", "app\nruntime-gpu\n")
    words = ["pip", "compile", "requirements.in", "-o", "pylock.toml", "--index-url", f"{world.server.url}/simple"]
    run([find_uv_bin(), *words], world.variables, 0, cwd=world.folder)
    assert world.wheelfit("sync").causes("warning") == ["conflict"]
    assert (world.installed(), device(world)) == ({"app": "1.0", "runtime-gpu": "2.0"}, "gpu")
    assert world.wheelfit("sync").plan == {}


@pytest.mark.parametrize("origin", ["a wheel", "a private index", "unknown"])
def test_a_public_namesake_never_mends_a_private_package(world, private, origin):
    world.publish("ours", "1.0", files={"ours/__init__.py": "is_ours = False"})
    wheel = private.publish("ours", "1.0", files={"ours/__init__.py": "is_ours = True"})
    if origin == "unknown":
        world.have("ours", "1.0", files={"ours/__init__.py": "is_ours = True"})
    else:
        world.wheelfit("install", *([wheel] if origin == "a wheel" else ["ours", "-i", private.login]))
    (world.site / "ours/__init__.py").unlink()
    if origin != "a wheel":
        assert not world.wheelfit("check", "--fix", code=1).json["changed"]
    world.wheelfit("check", "--fix", *([] if origin == "a wheel" else ["-i", private.login]))
    assert world.evaluate("import ours; print(ours.is_ours)") == "True"


def test_a_range_on_the_missing_variant_goes_on_holding(world):
    world.publish("old", "1.0", ["runtime<2"])
    assert world.wheelfit("install", "runtime-gpu", "old").plan == {"old": "1.0", "runtime-gpu": "1.0"}
    assert world.wheelfit("install", "-U", "runtime-gpu").plan == {}
    world.wheelfit("install", "runtime")
    assert world.wheelfit("undo").causes("warning") == []


def test_an_editable_whose_folder_is_gone_is_reported(world):
    world.have("lib", "1.0", files={"lib.pth": str(world.folder / "moved")})
    origin = {"url": (world.folder / "moved").as_uri(), "dir_info": {"editable": True}}
    world.write(world.site / "lib-1.0.dist-info/direct_url.json", json.dumps(origin))
    assert "which is gone" in world.wheelfit("check", code=1).said
