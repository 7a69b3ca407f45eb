"""The GPU tests run on the first card that is visible; where there is none, on a simulated A10."""

import os
import sys
from pathlib import Path

import pytest

from tests.gpu import twice
from tests.gpu.compiler import Compiler
from tests.lab.lab import HOME
from tests.simgpu import simulated
from tests.support import acme as vendor
from tests.support.native import TAG
from wheelfit.target.detect import detect

TARGET = detect(Path(sys.executable))
HARDWARE = next(iter(TARGET.driver.gpus), None)
SIMULATED = "NVIDIA A10:86"
KIT = os.environ.get("WHEELFIT_KIT_BUILT")
"""In a kit: the folder with all that the tests would compile."""
ARCH = int(os.environ.get("WHEELFIT_KIT_ARCH") or (HARDWARE.compute.replace(".", "") if HARDWARE else 80))


def kept_builds(target):
    return HOME / f"gpu-torch{target.torch.release}-{target.torch.device}-{target.abi_tag}"


@pytest.fixture(autouse=True)
def cuda_torch():
    if not TARGET.torch.cuda:
        pytest.skip("the installed torch has no CUDA")


@pytest.fixture
def compiler(tmp_path_factory):
    """For small builds, which the workers of one run share."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    return Compiler(TARGET, ARCH, Path(KIT) if KIT else shared / "built")


@pytest.fixture
def simulate(world, request):
    """Put the world on simulated cards, whatever this machine has."""
    request.node.launches = log = world.write("launches.log", "")
    world.guard.allow(log.name)

    def on(cards, **settings):
        world.variables = {k: v for k, v in (world.variables | simulated(cards, log=log, **settings)).items() if v}

    return on


@pytest.fixture
def gpu(world, request, record_property):
    """Put the world on a GPU, and record the verdict of each command."""
    if HARDWARE:
        world.variables["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    else:
        request.getfixturevalue("simulate")(SIMULATED)
    yield
    for words, report in world.reports:
        findings = [f"{f['severity']}[{f['cause']}]: {f['message']}" for f in report["findings"]]
        checks = [f"{c['package']} {c['op']} on {c['device']}: {c['status']}" for c in report["checks"]]
        record_property("command", {"words": words, "ok": report["ok"], "checks": checks, "findings": findings})


@pytest.fixture
def publish(acme, compiler):
    """Publish one of ``twice.BUILDS`` on the vendor's page."""
    return lambda version, build: acme.world.vend(
        vendor.page(), "acme-ops", version, files=twice.files(compiler, build), tag=TAG
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skip a test, whether it passed or failed, if the simulation could not run one of its launches."""
    try:
        return (yield)
    finally:
        lines = item.launches.read_text().splitlines() if hasattr(item, "launches") else ()
        if unrun := [line for line in lines if not line.endswith(" ran")]:
            pytest.skip(unrun[0])
