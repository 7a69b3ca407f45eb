"""The one rule for deleting and overwriting."""

import ast
from pathlib import Path

import pytest

import wheelfit
from tests.support.world import snapshot
from wheelfit.findings import WheelfitError
from wheelfit.util.owned import Owned


@pytest.fixture
def place(tmp_path):
    for name in ("ours/inner/file", "ours-too/file", "theirs/file", "theirs/listed"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "ours/link").symlink_to(tmp_path / "theirs")
    return tmp_path


@pytest.mark.parametrize("name", ["theirs/file", "theirs", "ours-too/file", "ours/../theirs/file", "ours/link/file"])
def test_a_path_outside_the_set_is_refused(place, name):
    owned, before = Owned(folders=[place / "ours"], files=[place / "theirs/listed"]), snapshot(place)
    for act in (
        lambda: owned.remove(place / name),
        lambda: owned.discard(place / name),
        lambda: owned.write(place / name, b"new"),
        lambda: owned.move(place / name, place / "ours/moved"),
        lambda: owned.move(place / "ours/inner/file", place / name),
    ):
        with pytest.raises(WheelfitError, match="did not make it"):
            act()
    assert snapshot(place) == before


def test_a_listed_file_that_has_become_a_folder_is_refused(place):
    with pytest.raises(WheelfitError, match="did not make it"):
        Owned(files=[place / "theirs"]).remove(place / "theirs")
    assert (place / "theirs/file").exists()


def test_an_owned_folder_goes_without_what_its_links_lead_to(place):
    Owned(folders=[place / "ours"]).remove(place / "ours")
    assert sorted(snapshot(place)) == ["ours-too", "ours-too/file", "theirs", "theirs/file", "theirs/listed"]


def test_what_appeared_beside_a_made_folder_stays(tmp_path):
    owned = Owned()
    (owned.make_folder(tmp_path / "src/clone") / "file").touch()
    owned.make_folder(tmp_path / "other/deep/clone")
    (tmp_path / "src/mine").mkdir()
    with pytest.raises(FileExistsError):
        owned.make_folder(tmp_path / "src/mine")
    owned.remove_made()
    assert sorted(snapshot(tmp_path)) == ["src", "src/mine"]


def test_a_rewritten_file_keeps_its_mode(place):
    (place / "ours/inner/file").chmod(0o600)
    Owned(folders=[place / "ours"]).write(place / "ours/inner/file", b"new")
    assert (place / "ours/inner/file").stat().st_mode & 0o777 == 0o600


def test_every_removal_and_rename_in_the_source_goes_through_it():
    """The scripts of ``inside`` run in the target's Python, and cannot import it."""
    functions = {"os": ("remove", "removedirs", "replace", "renames"), "shutil": ("move",)}
    methods = ("unlink", "rmdir", "rmtree", "rename")
    source, found = Path(wheelfit.__file__).parent, []
    for path in source.rglob("*.py"):
        if path.parent.name == "inside" or path == source / "util/owned.py":
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module in functions:
                found += [f"{path}:{node.lineno}" for n in node.names if n.name in (*functions[node.module], *methods)]
            elif isinstance(node, ast.Attribute):
                is_removal = node.attr in (*methods, *functions.get(getattr(node.value, "id", ""), ()))
                found += [f"{path}:{node.lineno}"] if is_removal else []
    assert found == []
