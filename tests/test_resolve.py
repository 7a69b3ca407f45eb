"""Plain packages, where it takes a server, a file or a build. The other cases are in ``quick/scenarios``."""

import hashlib
import os
import sys

import pytest

from tests.support.native import TAG
from tests.support.wheels import make_archive, make_buildable, make_wheel


def plan(world, *words, **more):
    return world.wheelfit("install", "--dry-run", *words, **more).plan


@pytest.mark.parametrize("form", ["json", "html", "file"])
@pytest.mark.slow
def test_yanked_requires_python_tags_and_pre_releases(world, form):
    world.server.json = form == "json"
    if form == "file":
        world.variables["PIP_INDEX_URL"] = (world.served / "simple").as_uri()
    world.publish("lib", "1.0")
    world.publish("lib", "2.0", yanked="it eats data")
    world.publish("lib", "3.0", python=">=3.99")
    world.publish("lib", "4.0", tag="cp27-cp27m-win32")
    world.publish("lib", "5.0rc1")
    assert plan(world, "lib") == {"lib": "1.0"}
    assert plan(world, "lib", "--pre") == plan(world, "lib>=4") == {"lib": "5.0rc1"}
    pinned = world.wheelfit("install", "--dry-run", "lib==2.0")
    assert pinned.plan == {"lib": "2.0"} and "it eats data" in pinned.said


def test_requires_python_that_only_the_wheel_states(world):
    world.publish("lib", "1.0")
    world.list_file("lib", make_wheel(world.served / "files", "lib", "2.0", python="<3"))
    assert plan(world, "lib") == {"lib": "1.0"}


def test_requirements_and_constraints_files(world):
    for name in ("a", "b", "c", "unasked"):
        world.publish(name, "1.0")
        world.publish(name, "2.0")
    world.write("sub/more.txt", "b \\\n  <2  # a comment\n-c limits.txt\nnever; python_version < '3'\n")
    world.write("sub/limits.txt", "c==1.0\nunasked==1.0\n")
    file = world.write("requirements.txt", "# top\r\n${FIRST}\r\nc\r\n-r sub/more.txt\r\n".encode("utf-16"))
    assert plan(world, "-r", file, FIRST="a") == {"a": "2.0", "b": "1.0", "c": "1.0"}
    assert plan(world, "a", PIP_CONSTRAINT=world.write("pins.txt", "a<2").as_uri()) == {"a": "1.0"}


def test_hashes_in_a_file_are_verified(world):
    old = hashlib.sha256(world.publish("lib", "1.0").read_bytes()).hexdigest()
    world.publish("lib", "2.0")
    assert plan(world, "-r", world.write("r.txt", f"lib --hash=sha256:{old}")) == {"lib": "1.0"}
    wrong = world.write("r.txt", f"lib==2.0 --hash=sha256:{old}")
    assert world.wheelfit("install", "-r", wrong, code=1).causes() == ["hash-mismatch"]


def test_a_wheel_by_path_or_address(world):
    world.publish("lib", "1.0")
    wheel = make_wheel(world.served / "elsewhere", "app", "1.0", ["lib"])
    assert plan(world, wheel) == {"app": "1.0", "lib": "1.0"}
    address = f"{world.server.url}/elsewhere/{wheel.name}"
    assert world.wheelfit("install", f"app @ {address}").json["packages"][0]["url"] == address
    assert world.wheelfit("install", wheel).plan == {}
    foreign = make_wheel(world.folder, "app", "2.0", tag="cp27-cp27m-win32")
    assert world.wheelfit("install", foreign, code=1).causes() == ["no-prebuilt-wheel"]


def test_a_current_plain_sdist_is_preferred_to_an_ancient_wheel(world):
    world.publish("lib", "0.3.dev5")
    world.publish("lib", "1.0")
    world.publish("lib", "2.0", tag="py3-none-win_amd64")
    world.publish_sdist("lib", "2.0")
    assert plan(world, "lib") == {"lib": "2.0"}
    assert plan(world, "lib", PIP_PREFER_BINARY=1) == plan(world, "lib", "--only-binary", "lib") == {"lib": "1.0"}
    world.publish_sdist("lib", "3.0", prelude="raise OSError('no gcc')")
    assert plan(world, "lib") == {"lib": "2.0"}


def test_an_archive_is_built_once_in_isolation_by_the_targets_python(world):
    world.have("only-in-the-environment", "1.0")
    world.publish("tool", "1.0")
    world.publish("dep", "1.0")
    log = world.folder / "builds"
    world.guard.allow(log.name)
    prelude = (
        "import importlib.util, sys, tool\nassert not importlib.util.find_spec('only_in_the_environment')\n"
        f"print(sys.executable, file=open({str(log)!r}, 'a'))"
    )
    world.list_file("lib", make_buildable(world.served / "files", "lib", "1.0", ["dep"], ["tool"], prelude))
    assert "built from source" in world.plainly("install", "lib", "--dry-run").out
    builds = log.read_text()
    world.wheelfit("install", "lib")
    assert set(builds.splitlines()) == {str(world.python)} and log.read_text() == builds
    assert world.installed() == {"lib": "1.0", "dep": "1.0", "only-in-the-environment": "1.0"}


def test_a_failed_build_says_why(world):
    world.list_file("lib", make_buildable(world.served / "files", "lib", "1.0", prelude="raise OSError('no gcc')"))
    result = world.wheelfit("install", "lib", code=1)
    assert result.causes() == ["build-failed"] and "no gcc" in result.said


def test_a_torch_extension_is_never_compiled(world):
    mark = world.folder / "ran"
    setup = f"open({str(mark)!r}, 'w')\nfrom torch.utils.cpp_extension import CUDAExtension\n"
    world.list_file("dcn", make_archive(world.served / "files", "dcn", "1.0", {"setup.py": setup}))
    assert world.wheelfit("install", "dcn", code=1).causes() == ["no-prebuilt-wheel"]
    assert not mark.exists()


def test_a_project_with_wheels_for_other_pythons_is_built_only_if_none_fits(world):
    world.publish("fast", "2.0", tag=TAG.replace(f"cp3{sys.version_info[1]}", "cp36"))
    world.publish_sdist("fast", "2.0")
    assert plan(world, "fast") == {"fast": "2.0"}
    world.publish("fast", "1.0", tag=TAG)
    assert plan(world, "fast") == {"fast": "1.0"}


def test_build_requirements_may_be_sdists_with_such_requirements_of_their_own(world):
    world.publish("inner", "1.0", tag="cp36-cp36m-manylinux1_x86_64")
    world.publish_sdist("inner", "1.0")
    world.publish_sdist("outer", "1.0", (), ["inner"], "import inner")
    world.publish_sdist("lib", "1.0", (), ["outer"], "import outer")
    assert world.wheelfit("install", "lib").plan == {"lib": "1.0"}
    world.publish_sdist("circle", "1.0", (), ["circle"])
    assert world.wheelfit("install", "circle", code=1).causes()[0] == "build-failed"


def test_metadata_of_a_large_wheel_is_read_by_range(world):
    wheel = world.publish("big", "1.0", files={"big/data": os.urandom(3 << 20)})
    assert plan(world, "big") == {"big": "1.0"}
    assert sum(seen.sent for seen in world.server.asked_for(".whl")) < wheel.stat().st_size / 10


def test_a_server_that_ignores_range(world):
    world.server.ranges = False
    world.publish("big", "1.0", files={"big/data": os.urandom(1 << 20)})
    assert plan(world, "big") == {"big": "1.0"}


def test_a_build_gets_the_tools_that_old_projects_take_for_granted(world):
    world.publish("pip", "1.0")
    world.list_file("tool", make_buildable(world.served / "files", "tool", "1.0"))
    world.list_file("old", make_buildable(world.served / "files", "old", "1.0", (), ["tool"], "import pip, tool"))
    assert world.wheelfit("install", "old").plan == {"old": "1.0"}


def test_a_build_that_lacks_numpys_headers_gets_them(world):
    world.publish("numpy", "1.0", files={"numpy/include/numpy/arrayobject.h": ""})
    prelude = """
import subprocess
include = os.path.join(os.environ["PYTHONPATH"], "numpy/include")
subprocess.run(["gcc", "-I", include, "-E", "-"], input=b"#include <numpy/arrayobject.h>", check=True)
"""
    world.publish_sdist("old", "1.0", prelude=prelude)
    assert world.wheelfit("install", "old").plan == {"old": "1.0"}


def test_a_failed_build_is_not_hidden_by_where_backtracking_ends(world):
    for version in ("1", "2", "3", "4"):
        world.list_file("old", make_buildable(world.served / "files", "old", version, prelude="raise SystemExit('no')"))
    world.publish("app", "2.0", ["old"])
    world.publish("app", "1.0", ["absent"])
    causes = world.wheelfit("install", "app", code=1).causes()
    assert causes[0] == "build-failed" and len(causes) <= 3


def test_an_sdist_with_another_hash_is_not_built(world):
    mark = world.folder / "ran"
    world.publish_sdist("lib", "1.0", prelude=f"open({str(mark)!r}, 'w')")
    world.write("requirements.txt", f"lib==1.0 --hash=sha256:{'0' * 64}\n")
    assert world.wheelfit("install", "-r", "requirements.txt", code=1).causes() == ["hash-mismatch"]
    assert not mark.exists()
