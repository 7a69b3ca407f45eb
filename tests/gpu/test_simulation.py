"""The simulated GPU itself: its kernels give the CPU's numbers, and what it cannot run is never a pass."""

import os
import sys

import pytest

from tests.support.world import ROOT, run

pytestmark = pytest.mark.slow

AGAINST_THE_CPU = """
import torch, torchvision
torch.manual_seed(0)
image, boxes = torch.randn(1, 2, 6, 6), torch.tensor([[0, 0.3, 0.7, 4.2, 5.1], [0, 2, 1, 3, 6]])
cpu, gpu = (torchvision.ops.roi_align(image.to(d), boxes.to(d), 2, aligned=True).cpu() for d in ("cpu", "cuda"))
print((cpu - gpu).abs().max().item(), cpu.abs().max().item())
"""
IGNORES_A_LAUNCH = """
from tests.conftest import *
from tests.gpu.conftest import *

def test_it(world, simulate, compiler):
    source = world.write("k.cu", '__global__ void k() { asm("pmevent 1;"); } extern "C" void go() { k<<<1, 1>>>(); }')
    library = compiler.link("k.so", lambda: [compiler.compile(source, "k", "-arch=sm_80")])
    world.share_torch()
    simulate("A10:86")
    world.evaluate(f"import ctypes, torch; ctypes.CDLL({str(library)!r}).go()")
"""


def test_a_real_kernel_gives_the_cpus_numbers(world, simulate, request):
    world.share_torch()
    simulate("A10:86")
    difference, largest = map(float, world.evaluate(AGAINST_THE_CPU).split())
    assert difference < 1e-6 < largest and "roi_align" in request.node.launches.read_text()


def test_a_launch_that_cannot_be_simulated_skips_the_test(world):
    test = world.write("inner/test_it.py", IGNORES_A_LAUNCH)
    world.write("inner/conftest.py", "from tests.gpu.conftest import pytest_runtest_call")
    command = [sys.executable, "-m", "pytest", "-rs", "-p", "no:cacheprovider", test]
    shown = run(command, os.environ | {"PYTHONPATH": str(ROOT)}, 0, cwd=test.parent).out
    assert "1 skipped" in shown and "not simulated: Unsupported('pmevent')" in shown
