import math
import time

import pytest

from tests.support.acme import Acme
from tests.support.private import private_index
from tests.support.server import serving
from tests.support.world import World

BEGAN = time.monotonic()


@pytest.fixture(autouse=True)
def no_vendor_host(monkeypatch, tmp_path):
    """Also for the tests that call the API in this process."""
    monkeypatch.setenv("WHEELFIT_MIRROR", str(tmp_path))
    monkeypatch.setenv("WHEELFIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def world(tmp_path):
    folder = tmp_path / "a wörld"
    (folder / "served").mkdir(parents=True)
    with serving(folder / "served") as server:
        made = World(folder, server)
        made.variables["CUDA_VISIBLE_DEVICES"] = ""  # the same results on a machine with a GPU
        yield made


@pytest.fixture
def acme(world):
    return Acme(world)


@pytest.fixture
def private(tmp_path):
    with private_index(tmp_path / "private") as made:
        yield made


def pytest_addoption(parser):
    parser.addoption("--real-sites", action="store_true", help="let tests/test_sites.py ask the vendors themselves")
    does = "skip the tests that have not begun after so many seconds"
    parser.addoption("--skip-after", type=float, default=math.inf, metavar="SECONDS", help=does)


def pytest_runtest_setup(item):
    if time.monotonic() - BEGAN > item.config.getoption("--skip-after"):
        pytest.skip("the time of --skip-after is used up")
