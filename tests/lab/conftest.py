import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from tests.lab import lab as store
from tests.lab import wine
from tests.lab.images import Images
from tests.lab.windows import new_windows
from tests.support.guard import Guard
from tests.support.server import serving
from tests.support.world import WHEELFIT, run, snapshot


class Lab:
    """Plain packages come from the index that pip uses on this machine; vendors' wheels from the lab's site."""

    def __init__(self, folder, mirror):
        self.folder = folder
        self.guard = Guard(folder)
        self.variables = os.environ | {
            "WHEELFIT_MIRROR": mirror,
            "WHEELFIT_CACHE_DIR": str(store.HOME / "cache"),
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def fetch(self, function, *arguments):
        """Workers share the store."""
        with FileLock(store.HOME / "lock"):
            return function(*arguments)

    def python(self, name):
        """Of the environment itself, for jobs that only read."""
        return self.fetch(store.base_env, name) / "bin/python"

    def copy(self, name):
        return self.fetch(store.copy_env, name, self.folder / name)

    def wheelfit(self, python, *words, code=0, **variables):
        words = [*words, "--python", python, "--json"]
        return self.guard.run(words, self.variables, lambda: self.run(*WHEELFIT, *words, code=code, **variables))

    def run(self, *command, code=0, **variables):
        return run(command, self.variables | {k: str(v) for k, v in variables.items()}, code, cwd=self.folder)

    def snapshot(self, python):
        return snapshot(python.parent.parent)


@pytest.fixture
def lab():
    store.HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(store.HOME / "lock"):
        site = store.build_site()
    folder = Path(tempfile.mkdtemp(dir=store.HOME, prefix="copy-"))  # hard links need one file system
    try:
        with serving(site) as server:
            yield Lab(folder, server.url)
    finally:
        shutil.rmtree(folder)


@pytest.fixture
def images(lab):
    with closing(Images(lab)) as made:
        yield made


@pytest.fixture(scope="module")
def wine_prefix():
    if not wine.is_installed():
        assert not os.environ.get("WHEELFIT_TEST_WINE"), "WHEELFIT_TEST_WINE is set, and Wine is not installed"
        pytest.skip("needs Wine")
    store.HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(store.HOME / "windows.lock"):
        wine.fetch()
    with wine.own_prefix() as prefix:
        yield prefix


@pytest.fixture
def windows(wine_prefix):
    with new_windows(wine_prefix) as made:
        yield made
