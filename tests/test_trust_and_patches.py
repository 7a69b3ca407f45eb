"""Community builds, ``--patch``, and the hints of a refusal."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support import market
from tests.support.native import TAG, compile_c
from tests.support.wheels import make_buildable, make_wheel
from tests.test_docker_step import run_step
from tests.test_lock import locked
from wheelfit.install.stage import digest_of

MMCV = {"mmcv/__init__.py": "", "mmcv/_ext.so": market.library()}
INDEX_FILE = """format = 1
[patches.two]
why = "it is two now"
needed-with = "lib>=2"
edits = [{ find = "limit = 1", replace = "limit = 2" }]
packages = [{ name = "app", versions = ["1.0"], file = "app.py" }]
"""
PATCH = ("--patch", "--indexes", "patches.toml")


@pytest.mark.parametrize("mirror", [[], ["--mirror", "served"]])
def test_find_offers_astrals_wheel_from_its_json_page(world, mirror):
    names = [f"mmcv-2.2.0+cu.12.8.torch.{minor}-cp312-cp312-manylinux_2_27_x86_64.whl" for minor in ("2.9", "2.10")]
    files = [{"filename": n, "url": f"https://wheels.astral.sh/artifacts/ab/{n}", "hashes": {}} for n in names]
    world.write("served/wheels.astral.sh/simple/cu128/mmcv/index.json", json.dumps({"files": files}))
    target = ["--torch", "2.9.1+cu128", "--python-version", "3.12", *mirror]
    first = world.wheelfit("find", "mmcv", *target, code=1).json["alternatives"][0]
    assert "Astral" in first["summary"] and shlex.split(first["command"])[1:] == [
        "find",
        "mmcv",
        "--community",
        *target,
    ]
    assert market.url_of(world.wheelfit("find", "mmcv", "--community", *target), "mmcv") == files[0]["url"]


def test_the_lock_records_the_source_and_the_consent(world):
    market.stock(world)
    market.have_torch(world, "2.11.0", "cu130")
    world.vend("wheels.astral.sh/simple/cu130/mmcv", "mmcv", "2.2.0+cu.13.0.torch.2.11", files=MMCV, tag=TAG)
    world.wheelfit("lock", "mmcv", "--allow-source", "Astral", "--no-check")
    own = next(package["tool"]["wheelfit"] for package in locked(world)["packages"] if package["name"] == "mmcv")
    assert (own["vendor"], own["community"]) == ("Astral", True)
    assert not world.wheelfit("lock", "-U", "--no-check").json["lock"]["written"]
    assert "built by Astral" in world.plainly("sync", "--no-check").out


def test_a_release_after_the_known_ones_is_learned_from_pypi(world):
    file = "v2.9.9/flash_attn-2.9.9+cu13torch2.12cxx11abiTRUE-cp310-cp310-linux_x86_64.whl"
    world.write(f"served/github.com/Dao-AILab/flash-attention/releases/download/{file}", "x")
    world.list_file("flash-attn", make_buildable(world.served / "files", "flash-attn", "2.9.9"))
    found = world.wheelfit("find", "flash-attn", "--torch", "2.12.0+cu130", "--python-version", "3.10")
    assert found.json["packages"][0]["version"].startswith("2.9.9")


def test_of_an_extensions_variants_the_one_that_fits_is_taken(world):
    market.stock(world)
    market.have_torch(world, "2.11.0", "cu130")
    for label, arch in (("a_sm90", 90), ("b_sm80", 80)):
        files = MMCV | {"mmcv/_ext.so": market.library(arch)}
        wheel = make_wheel(world.folder / "wheels", "mmcv", "2.2.0", files=files, tag=TAG)
        wheel.rename(wheel.with_name(f"{wheel.stem}-{label}.whl"))
    result = world.wheelfit("install", "mmcv", "-f", "wheels", "--gpu", "8.6", "--no-check")
    assert market.url_of(result, "mmcv").endswith("-b_sm80.whl")


@pytest.fixture
def abandoned(world):
    world.write("patches.toml", INDEX_FILE)
    world.publish("app", "1.0", ["lib"], files={"app.py": "limit = 1\r\n"})
    for version in ("1.0", "2.0"):
        world.publish("lib", version)


def assert_is_patched(world):
    rows = dict(line.split(",")[:2] for line in (world.site / "app-1.0.dist-info/RECORD").read_text().splitlines())
    assert (world.site / "app.py").read_bytes() == b"limit = 2\r\n" and "app-1.0.dist-info/PATCHES" in rows
    assert rows["app.py"] == f"sha256={digest_of(world.site / 'app.py')}"


@pytest.mark.slow
def test_a_patch_is_made_only_where_asked_and_needed_and_can_be_undone(world, abandoned):
    assert "patched" not in world.plainly("install", "app", "lib==1.0", "--dry-run", *PATCH).out
    world.wheelfit("install", "app", "--no-undo", *PATCH[1:])
    before = world.snapshot()
    assert world.evaluate("import app; print(app.limit)") == "1"
    assert "patched" in world.plainly("install", "app", *PATCH).out
    assert_is_patched(world)
    assert world.wheelfit("install", "app", *PATCH).plan == {}
    world.wheelfit("undo")
    assert world.snapshot() == before


@pytest.mark.slow
def test_a_locked_patch_is_made_by_sync_and_by_the_dockerfile_step(world, abandoned):
    world.wheelfit("install", "app")
    world.wheelfit("lock", "app", *PATCH)
    assert not world.wheelfit("lock").json["lock"]["written"]
    assert world.wheelfit("sync").plan == {"app": "1.0"} and world.wheelfit("sync").plan == {}
    assert_is_patched(world)
    world.wheelfit("undo")
    run_step(world, "--dir", "step")
    assert_is_patched(world)
    assert world.wheelfit("export", "requirements").causes("warning") == ["patched"]
    (world.folder / "patches.toml").unlink()
    assert "not known" in world.wheelfit("sync", "--venv", "other", code=2).said


def test_a_file_that_is_not_the_known_one_is_not_patched(world, abandoned):
    world.publish("app", "1.0", ["lib"], files={"app.py": "limit = 7\n"})
    assert "does not find" in world.wheelfit("install", "app", *PATCH, code=1).said and world.installed() == {}


def test_a_user_of_condas_torch_is_told_what_conda_forge_has(world):
    market.stock(world)
    market.have_torch(world, "2.8.0", "cpu")
    world.write(world.site / "torch-2.8.0.dist-info/INSTALLER", "conda")
    python = world.site.parent.name.removeprefix("python")

    def said(torch):
        needs = [f"python_abi {python}.* *_cp3", f"pytorch >={torch},<9"]
        found = {"result": {"pkgs": [{"version": "2.2.0", "build": "cpu_py3", "depends": needs}]}}
        world.write("bin/micromamba", f"#!/bin/sh\necho '{json.dumps(found)}'").chmod(0o755)
        return world.wheelfit("install", "mmcv", code=1, PATH=f"{world.folder / 'bin'}:{os.defpath}").said

    assert "-c conda-forge mmcv=2.2.0 pytorch=2.8.0" in said("2.8.0") and "conda-forge" not in said("2.10.0")


def test_a_missing_ffmpeg_is_named(acme):
    library = acme.world.write("libavutil.so.3", compile_c("int av;", "-Wl,-soname,libavutil.so.3"))
    acme.publish("1.0", flags=(str(library),))
    assert "needs FFmpeg" in acme.wheelfit("install", "acme-ops", code=1).said


@pytest.mark.slow
def test_setup_only_warns_of_a_system_library_that_a_mere_dependency_lacks(acme):
    world = acme.world
    library = world.write("libavutil.so.3", compile_c("int av;", "-Wl,-soname,libavutil.so.3"))
    acme.publish("1.0", flags=(str(library),))
    world.publish("server", "1.0", ["acme-ops"])
    world.write("paper/requirements.txt", "server")
    world.write("paper/main.py", "import server, acme_ops")
    words = ("setup", "paper", "--python", world.prefix)
    assert "libavutil" in acme.wheelfit(*words, code=1).said
    world.write("paper/main.py", "import server")
    assert "system-lib" in acme.wheelfit(*words).causes("warning")


@pytest.mark.slow
def test_the_nvrtc_that_torch_loads_by_hand_is_there(acme):
    code = "import torch; print(open('/proc/self/maps').read())"
    maps = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True, check=True).stdout
    loaded = re.search(r"/nvidia/\w+/lib/(libnvrtc\.so\.\d+)", maps)
    if not loaded:
        pytest.skip("this torch loads no NVRTC")
    library = acme.world.write(loaded[1], compile_c("int rtc;", f"-Wl,-soname,{loaded[1]}"))
    acme.publish("1.0", flags=(str(library),))
    assert "cuda-runtime-mismatch" not in acme.wheelfit("install", "acme-ops").causes("warning")


def test_a_release_after_a_packages_last_with_ops_needs_no_gpu_code(world):
    market.have_torch(world, "2.8.0", "cu128")
    world.publish("flashinfer-python", "0.7.8", files={"flashinfer/host.so": compile_c("int host;")}, tag=TAG)
    assert world.wheelfit("install", "flashinfer-python", "--dry-run").plan == {"flashinfer-python": "0.7.8"}
