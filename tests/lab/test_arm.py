"""wheelfit itself and PyPI's torch for aarch64, under qemu. It is registered only in a private user namespace."""

import os
import shutil
import sys

import pytest

from tests.lab import lab as store
from tests.support.world import ROOT, run
from wheelfit.text import parse_toml

QEMU = shutil.which("qemu-aarch64-static")
pytestmark = [pytest.mark.packages, pytest.mark.skipif(not QEMU, reason="needs qemu-aarch64-static")]

MAGIC = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
MASK = r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff"
# A namespace has a binfmt_misc of its own from Linux 6.7. Before that, the mount fails.
REGISTER = 'mount -t binfmt_misc none "$1" && printf %s "$2" > "$1/register" && shift 2 && exec "$@"'


def pip_install(site, *requirements):
    platforms = [f"--platform={tag}_aarch64" for tag in ("manylinux_2_28", "manylinux_2_27", "manylinux2014")]
    options = "-q", "--only-binary=:all:", "--python-version=3.11", *platforms, "--target", site
    store.run(sys.executable, "-m", "pip", "install", *options, *requirements)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """Runs wheelfit on an Arm Python. qemu looks for each absolute path under ``arm.root`` first."""
    folder = tmp_path_factory.mktemp("arm")
    prefix = folder / "env"
    packages = "python=3.11", "sysroot_linux-aarch64=2.28"
    store.run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "--platform=linux-aarch64", *packages)
    site = prefix / "lib/python3.11/site-packages"
    pip_install(site, "torch==2.9.1", "torchvision==0.24.1")
    pip_install(folder / "tool", *parse_toml((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (folder / "binfmt").mkdir()
    (folder / "mirror").mkdir()
    root = prefix / "aarch64-conda-linux-gnu/sysroot"
    variables = os.environ | {"QEMU_LD_PREFIX": str(root), "QEMU_CPU": "cortex-a72"}
    variables |= {"WHEELFIT_MIRROR": str(folder / "mirror"), "WHEELFIT_CACHE_DIR": str(folder / "cache")}
    start = f"import sys; sys.path[:0] = {[str(ROOT / 'src'), str(folder / 'tool')]}"
    start += "; import runpy; runpy.run_module('wheelfit', {}, '__main__')"
    in_namespace = "unshare", "-Urm", "sh", "-c", REGISTER, "sh", folder / "binfmt", f":arm:M::{MAGIC}:{MASK}:{QEMU}:"

    def wheelfit(*words, code=0):
        python = prefix / "bin/python"
        command = *in_namespace, python, "-c", start, *words, "--python", python, "--json"
        return run(command, variables, code, cwd=folder)

    wheelfit.root = root
    yield wheelfit
    shutil.rmtree(folder)


def test_check_runs_the_ops(arm):
    report = arm("check", "torchvision", "--check-timeout", "1200").json
    assert (report["target"]["machine"], report["target"]["cuda"], report["format"]) == ("aarch64", None, 1)
    passed = {check["op"] for check in report["checks"] if check["status"] == "passed"}
    assert {"sum", "nms", "roi_pool"} <= passed
    assert [finding for finding in report["findings"] if finding["severity"] != "note"] == []


def test_a_torchvision_for_another_torch_is_refused(arm):
    wheel = store.pypi_wheel("torchvision==0.17.2", "3.11", "manylinux2014_aarch64")
    messages = [finding["message"] for finding in arm("inspect", wheel, code=1).json["findings"]]
    assert any("torch 2.9.1 (CPU)" in message for message in messages)


def test_a_jetson_is_known_by_its_file(arm):
    release = arm.root / "etc/nv_tegra_release"
    release.write_text("# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64\n")
    try:
        assert arm("env").json["target"]["jetpack"] == "6.2"
    finally:
        release.unlink()
