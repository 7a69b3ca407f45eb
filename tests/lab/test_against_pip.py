"""The series of tests/test_against_pip.py in a conda environment, and real backends for a folder."""

import subprocess
import venv

import pytest

from tests.lab import lab as store
from tests.support.against_pip import SEED, STEPS, Series, Side, current_pip, differences
from tests.support.projects import commit, setup_py, write_files
from tests.support.world import snapshot

pytestmark = pytest.mark.lab

PROJECT = '[project]\nname = "my-lib"\ndescription = "A library"\nscripts = {my-tool = "my_lib:main"}\n'
DYNAMIC = 'dynamic = ["version"]\n'
BACKENDS = {
    "setuptools-scm": ("setuptools.build_meta", f'{DYNAMIC}[tool.setuptools_scm]\nversion_file = "src/my_lib/v.py"'),
    "hatchling": ("hatchling.build", 'version = "1.0"'),
    "flit-core": ("flit_core.buildapi", 'version = "1.0"'),
    "poetry-core": ("poetry.core.masonry.api", 'version = "1.0"'),
    "pdm-backend": ("pdm.backend", f'{DYNAMIC}[tool.pdm.version]\nsource = "scm"'),
}


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    return current_pip(tmp_path_factory.mktemp("pip"))


def conda_environment(lab, prefix, *packages):
    lab.fetch(store.run, "micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages)


def test_a_series_of_installs_in_a_conda_environment(lab, world, tmp_path, pip):
    conda_environment(lab, tmp_path / "conda", "python=3.11", "setuptools", "idna", "pygments")
    sides = Side.pair(tmp_path, pip, world.variables)
    for side in sides:
        subprocess.run(["cp", "-alT", tmp_path / "conda", side.folder / "env"], check=True)
    for name in ("idna", "pygments"):
        world.publish(name, "99.0")
    Series(world, sides, SEED).run(STEPS, first=[["--upgrade", "idna", "pygments"]])


@pytest.mark.parametrize("tool", BACKENDS)
def test_a_real_backend_gives_what_it_gives_pip(lab, tmp_path, pip, tool):
    backend, more = BACKENDS[tool]
    system = f'[build-system]\nrequires = ["{tool}"]\nbuild-backend = "{backend}"\n'
    files = {"pyproject.toml": system + PROJECT + more, "src/my_lib/__init__.py": "", "src/my_lib/mesh.obj": ""}
    commit(tmp_path / "project", files, "1.0")
    pips, ours = sides = Side.pair(tmp_path, pip, lab.variables)
    for side in sides:
        venv.create(side.folder / "env", symlinks=True)
        subprocess.run(["cp", "-aT", tmp_path / "project", side.folder / "work"], check=True)
    unchanged, before = [side.stamps() for side in sides], snapshot(ours.folder)
    assert ours.install("-e", ".", "--dry-run", "--json").plan == {"my-lib": "1.0"} and snapshot(ours.folder) == before
    for words in ["."], ["-e", "."]:
        for side in sides:
            side.install(*words)
        assert differences(pips.state(unchanged[0]), ours.state(unchanged[1])) == {}
    assert ours.install("-e", ".", "--json").plan == {}


def test_an_editable_in_a_python_whose_setuptools_has_no_hook_for_it(lab):
    conda_environment(lab, lab.folder / "env", "python=3.6")
    python, points = lab.folder / "env/bin/python", {"console_scripts": ["my-tool = lib:main"]}
    setup = setup_py(packages=["lib"], package_dir={"": "python/src"}, entry_points=points, scripts=["old-tool"])
    files = {"setup.py": setup, "python/src/lib/__init__.py": "", "old-tool": "#!/usr/bin/env python\nprint('old')\n"}
    project = write_files(lab.folder / "project", files)
    assert lab.wheelfit(python, "setup", project).plan == {"lib": "1.0"}
    write_files(project, {"python/src/lib/__init__.py": "def main(): print('edited')"})
    assert [lab.run(python.with_name(name)).out for name in ("my-tool", "old-tool")] == ["edited\n", "old\n"]
