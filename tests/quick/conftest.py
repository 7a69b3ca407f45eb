from functools import cache

import pytest

from tests.quick.memory import Indexes, Machine, market
from tests.support.platforms import stock_platforms


@pytest.fixture
def machine_with(tmp_path, monkeypatch, capsys):
    """Makes a machine with empty indexes, or with those of the market."""
    return lambda stocked=False: Machine(tmp_path, market().copy() if stocked else Indexes(), monkeypatch, capsys)


@cache
def platforms():
    return stock_platforms(Indexes())


@pytest.fixture
def everywhere(tmp_path, monkeypatch, capsys):
    """A machine whose indexes have torch and torchvision for every platform."""
    return Machine(tmp_path, platforms().copy(), monkeypatch, capsys)
