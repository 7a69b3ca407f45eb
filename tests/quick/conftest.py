import pytest

from tests.quick.memory import Indexes, Machine, market


@pytest.fixture
def machine_with(tmp_path, monkeypatch, capsys):
    """Makes a machine with empty indexes, or with those of the market."""
    return lambda stocked=False: Machine(tmp_path, market().copy() if stocked else Indexes(), monkeypatch, capsys)
