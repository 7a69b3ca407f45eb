import os

import pytest

from tests.support.acme import Acme
from tests.support.private import private_index
from tests.support.server import serving
from tests.support.world import World


@pytest.fixture(autouse=True)
def no_vendor_host(monkeypatch, tmp_path):
    """Also for the tests that call the API in this process."""
    monkeypatch.setenv("WHEELFIT_MIRROR", str(tmp_path))
    monkeypatch.setenv("WHEELFIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_settings_of_uv(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")


@pytest.fixture
def world(tmp_path):
    folder = tmp_path / "a wörld"
    (folder / "served").mkdir(parents=True)
    with serving(folder / "served") as server:
        made = World(folder, server)
        made.variables["CUDA_VISIBLE_DEVICES"] = ""  # the same results on a machine with a GPU
        yield made
    made.guard.verify_the_end()


@pytest.fixture
def acme(world):
    return Acme(world)


@pytest.fixture
def private(tmp_path):
    with private_index(tmp_path / "private") as made:
        yield made


def pytest_addoption(parser):
    parser.addoption("--real-sites", action="store_true", help="let tests/test_sites.py ask the vendors themselves")
