"""A seeded series of installs leaves a virtual environment and its checkouts as pip leaves them.

``WHEELFIT_TEST_STEPS`` makes the series longer, and ``WHEELFIT_TEST_SEED`` gives another.
"""

import venv

import pytest

from tests.support.against_pip import SEED, STEPS, Series, Side, current_pip, differences
from tests.support.projects import lend_setuptools, write_files


@pytest.mark.slow
def test_a_series_of_installs_in_a_venv(world, tmp_path):
    sides = Side.pair(tmp_path, current_pip(tmp_path / "pip"), world.variables)
    for side in sides:
        venv.create(side.folder / "env", symlinks=True)
        lend_setuptools(next(side.folder.glob("env/lib/python3.*/site-packages")), world.folder / "tools")
    Series(world, sides, SEED).run(STEPS)


def test_the_comparison_sees_a_byte_a_mode_a_leftover_and_a_wrong_record(tmp_path):
    sides = Side.pair(tmp_path, "pip", {})
    for side in sides:
        files = {"a": side.folder.name, "b": "", "c": f"{side.folder}/x", "p.dist-info/INSTALLER": side.folder.name}
        write_files(side.folder / "env", files | {"p.dist-info/RECORD": "b,,\n"})
    write_files(sides[1].folder / "env", {"p.dist-info/RECORD": "b,sha256=wrong,0\n"})
    (sides[1].folder / "env/b").chmod(0o700)
    (sides[1].folder / "env/empty").mkdir()
    found = differences(*(side.state() for side in sides))
    assert list(found) == ["env/a", "env/b", "env/empty", "env/p.dist-info/RECORD"]
