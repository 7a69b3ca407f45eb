"""Running the command line in the tests' own process, and replacing a part of wheelfit wherever it is imported."""

import os
from functools import cache
from pathlib import Path
from unittest import mock

from tests.support.fork_server import wheelfit_modules
from tests.support.world import Result
from wheelfit.catalog.load import load_catalog
from wheelfit.cli.main import main


def run_in_process(words, guard, capsys):
    words = [*map(str, words)]
    with mock.patch("signal.signal"):  # Ctrl-C stays pytest's
        result = guard.run(words, os.environ, lambda: Result(main(words), *capsys.readouterr()))
    assert "internal-error" not in result.err, result.err
    return result


def load_catalog_once(user_files=()):
    """Stand in for ``load_catalog``, which takes half the time of a small command. A catalog never changes."""
    paths = tuple(map(Path, user_files))
    if not all(path.is_file() for path in paths):
        return load_catalog(user_files)
    return _catalog(paths, tuple(path.read_bytes() for path in paths))


@cache
def _catalog(paths, _contents):
    return load_catalog(paths)


def replace_everywhere(monkeypatch, original, replacement):
    """Replace a function or class in each module that has it under any name."""
    for module, name in _importers(original):
        monkeypatch.setattr(module, name, replacement)


@cache
def _importers(original):
    """Look in all of wheelfit. A module that was first imported during a test would keep that test's replacement."""
    found = []
    for module in wheelfit_modules():
        found += [(module, name) for name, value in vars(module).items() if value is original]
    return found
