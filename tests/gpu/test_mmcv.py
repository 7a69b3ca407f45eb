"""Real mmcv's CUDA ops. Outside a kit they are compiled first, so these run on request: ``pytest -m packages``."""

import shutil
from pathlib import Path

import pytest

from tests.gpu import mmcv
from tests.gpu.compiler import Compiler
from tests.gpu.conftest import ARCH, KIT, TARGET, kept_builds
from tests.support.market import MM

pytestmark = [pytest.mark.packages, pytest.mark.gpu]

ROI_ALIGN = """
import torch
from mmcv.ops import roi_align
print(roi_align(torch.ones(1, 1, 4, 4).cuda(), torch.tensor([[0.0, 0, 0, 4, 4]]).cuda(), (1, 1)).item())
"""


@pytest.fixture
def offer(world):
    """Put the ``cuda`` or the ``cpu`` build on OpenMMLab's page, in place of any other."""
    compiler = Compiler(TARGET, ARCH, Path(KIT) if KIT else kept_builds(TARGET))
    page = world.served / MM / TARGET.torch.device / "torch{}.{}.0".format(*TARGET.torch.minor)
    page.mkdir(parents=True)
    world.share_torch()
    world.guard.allow("home/.cache/YAPF")  # yapf keeps its grammar there when mmcv imports it
    world.variables["PIP_FIND_LINKS"] = mmcv.requirements(compiler).as_uri()

    def offered(build):
        name = Path(shutil.copy(mmcv.wheel(compiler, build), page)).name
        (page / "index.html").write_text(f'<a href="./{name}">{name}</a>')

    return offered


def on_the_gpu(result):
    return [check for check in result.json["checks"] if (check["package"], check["device"]) == ("mmcv", "cuda:0")]


def test_its_seven_ops_pass(world, gpu, offer):
    offer("cuda")
    assert [check["status"] for check in on_the_gpu(world.wheelfit("install", "mmcv", "--require-gpu"))] == [
        "passed"
    ] * 7


def test_founding_failure_1_a_build_without_cuda(world, gpu, offer):
    offer("cpu")
    assert world.wheelfit("install", "mmcv", "--require-gpu", code=1).causes() == ["built-without-cuda"]
    world.wheelfit("install", "mmcv", "--ignore", "built-without-cuda", "--no-check")
    assert "roi_align_forward_impl: implementation for device cuda:0 not found." in world.error_of(ROI_ALIGN)
    offer("cuda")
    assert "built-without-cuda" in world.wheelfit("check", "mmcv", "--fix", "--require-gpu").causes("note")
    assert world.evaluate(ROI_ALIGN) == "1.0"


@pytest.mark.skipif(bool(KIT) or ARCH < 80, reason="it is about a simulated card that is older than the build")
def test_on_a_t4_the_run_agrees_with_the_binary(world, simulate, offer):
    simulate("Tesla T4:75")
    offer("cuda")
    assert world.wheelfit("install", "mmcv", "--require-gpu", code=1).causes() == ["arch-not-built"]
    ran = on_the_gpu(world.wheelfit("install", "mmcv", "--ignore", "arch-not-built"))
    assert len(ran) == 7 and all(c["status"] == "failed" and "no kernel image" in c["detail"] for c in ran)
