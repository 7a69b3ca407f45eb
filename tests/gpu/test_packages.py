"""The catalog's device checks, on hardware: the simulated GPU can run none of these packages' kernels.

Each needs its package installed here, or its wheel in the folder that WHEELFIT_KIT_WHEELS names.
"""

import os
import zipfile
from pathlib import Path

import pytest

from tests.gpu.conftest import HARDWARE, TARGET
from wheelfit.catalog.load import load_catalog

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HARDWARE, reason="it needs a real GPU")]

PACKAGES = {name: package for name, package in load_catalog().packages.items() if package.device_checks}


def wheel_of(name):
    folder = os.environ.get("WHEELFIT_KIT_WHEELS")
    return folder and next(Path(folder).glob(f"{name.replace('-', '_')}-*.whl"), None)


@pytest.mark.parametrize("name", sorted(PACKAGES))
def test_a_packages_device_check_passes_on_the_gpu(world, gpu, name):
    if wheel := wheel_of(name):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(world.site)
    elif name not in TARGET.packages:
        pytest.skip(f"{name} is not installed, and WHEELFIT_KIT_WHEELS has no wheel of it")
    sites = dict.fromkeys(dist.info.parent for dist in TARGET.packages.values())
    (world.site / "parent.pth").write_text("".join(f"{site}\n" for site in sites))
    world.guard.allow("home", "home/*")  # the packages' own caches of kernels

    result = world.wheelfit("check", name, "--require-gpu", code=None)

    op = PACKAGES[name].device_checks[0].check.op
    assert result.statuses(name)[op, "cuda:0"] == "passed" and result.code == 0, result.said
