"""Wheels that are kept unpacked in the cache, and what environments share through it."""

import os
import random
import shutil
import venv
import zipfile

import pytest

from tests.support.world import snapshot

pytestmark = pytest.mark.slow

BINARY = b"\0" + random.Random(1).randbytes(300_000)
FILES = {
    "lib/__init__.py": "value = 1\n",
    "lib/table.json": "1" * 300_000,
    "lib/big.so": BINARY,
    "lib-1.0.data/scripts/tool": "#!python\nprint(1)\n",
}


@pytest.fixture
def install(world):
    world.publish("lib", "1.0", files=FILES, entry_points="[console_scripts]\nrun = lib:main\n")

    def into(name, *words, mode="hardlink"):
        venv.create(world.folder / name, symlinks=True)
        world.wheelfit("install", "lib", "--no-check", "--python", name, *words, WHEELFIT_LINK_MODE=mode)
        return next((world.folder / name).glob("lib/python*/site-packages/lib"))

    return into


def test_a_second_install_is_the_same_and_needs_no_wheel(world, install):
    def installed():
        return {name: value for name, value in snapshot(world.folder / "a").items() if ".wheelfit" not in name}

    install("a")
    first = installed()
    shutil.rmtree(world.folder / "a")
    shutil.rmtree(next(world.folder.glob("cache/*/files")))
    world.server.seen.clear()
    install("a")
    assert installed() == first and not world.server.asked_for(".whl")


@pytest.mark.parametrize(("name", "how"), [("big.so", "r+b"), ("__init__.py", "r+b"), ("__init__.py", "ab")])
def test_an_edit_through_a_hard_link_reaches_no_later_install(install, name, how):
    one, two, copied = install("a"), install("b"), install("c", "--link-mode", "copy")
    assert all(path.samefile(two / path.name) for path in one.iterdir())
    before = snapshot(copied)
    with (one / name).open(how) as file:
        file.write(b"#")
    assert snapshot(install("d")) == snapshot(copied) == before


def test_without_links_the_cache_holds_only_the_published_wheel_which_serves_offline(world, install):
    expected = snapshot(install("a", mode="copy"))
    assert not list(world.folder.glob("cache/*/unpacked/*"))
    world.server.seen.clear()
    assert snapshot(install("b", "--offline", mode="copy")) == expected
    world.wheelfit("lock", "lib", "--offline", "--no-check")
    world.wheelfit("mirror", "copy", "--offline")
    (published,) = world.served.glob("files/*.whl")
    assert next(world.folder.glob("copy/**/*.whl")).read_bytes() == published.read_bytes() and not world.server.seen


def test_by_default_no_environment_can_change_another(install):
    folders = [install("a", mode=None), install("b", mode=None), install("linked"), install("c", mode=None)]
    assert [(folder / "big.so").stat().st_nlink for folder in folders] == [1, 1, 2, 1]
    with (folders[0] / "big.so").open("r+b") as file:
        file.write(b"#")
    assert [(folder / "big.so").read_bytes() == BINARY for folder in folders] == [False, True, True, True]


@pytest.mark.parametrize("mode", [None, "hardlink"])
def test_each_install_has_its_own_umask(install, mode):
    usual = os.umask(0o077)
    try:
        private = install("a")
        os.umask(0o022)
        public = install("b", mode=mode)
    finally:
        os.umask(usual)
    assert [(folder / "big.so").stat().st_mode & 0o777 for folder in (private, public)] == [0o700, 0o755]


@pytest.mark.parametrize("mode", [None, "hardlink"])
def test_a_damaged_cache_is_never_installed(world, install, mode):
    """Each of its files in turn has a bit flipped, with its size and time kept."""
    expected = snapshot(install("first", mode="copy"))
    install("seed")
    names = sorted(path.name for path in world.folder.glob("cache/*/unpacked/*/*"))
    assert len(names) == 6
    for name in names:
        install("seed", "--force-reinstall")
        (path,) = world.folder.glob(f"cache/*/unpacked/*/{name}")
        status, data = path.stat(), bytearray(path.read_bytes())
        if not data:
            continue
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert snapshot(install(f"after-{name}", mode=mode)) == expected
        assert not path.exists() or path.read_bytes() != data


def test_pruning_bounds_the_cache_and_breaks_no_environment_and_no_undo(world, install):
    folder = install("a")
    world.publish("lib", "2.0")
    before = snapshot(folder)
    world.wheelfit("install", "-U", "lib", "--python", "a")
    size = world.wheelfit("cache", "size").json["cache"]["size"]
    assert world.wheelfit("cache", "prune").json["cache"]["removed"] == 0
    assert 0 < world.wheelfit("cache", "prune", "--keep", "0.0002").json["cache"]["size"] <= 200_000 < size
    world.wheelfit("cache", "clean")
    world.wheelfit("undo", "--python", "a")
    assert snapshot(folder) == before


def test_wheels_that_share_a_folder_install_from_the_cache_as_they_did_at_first(world):
    many = {f"space/one/m{n % 7}/f{n}.py": f"x = {n}" for n in range(2100)}
    world.publish(
        "one", "1.0", files=many | {"space/both/a.py": "one", "space/both/big.so": BINARY, "space/./é.py": ""}
    )
    world.publish("two", "1.0", files={"space/both/a.py": "two", "space/two/a.py": ""})
    before, results = snapshot(world.site), []
    for _ in range(2):
        world.wheelfit("install", "one", "two", "--no-check", "--link-mode", "hardlink", "--ignore", "conflict")
        results.append({name: value for name, value in snapshot(world.site).items() if ".wheelfit" not in name})
        world.wheelfit("undo")
        assert snapshot(world.site) == before
    assert results[0] == results[1] and len(list(world.folder.glob("cache/*/unpacked/*"))) == 2


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_of_two_members_for_one_place_the_later_is_installed_and_recorded(world):
    files = {"lib/twice.py": "first", "lib/moved.py": "first", "lib-1.0.data/purelib/lib/moved.py": "second"}
    wheel = world.publish("lib", "1.0", files=files | {"lib/__pycache__/stray.pyc": "", "lib/deep/once.py": "only"})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("lib/twice.py", "second")
    world.list_file("lib", wheel)
    for _ in range(2):
        world.wheelfit("install", "lib", "--no-check", "--link-mode", "hardlink")
        found = {path.name: path.read_text() for path in world.site.glob("lib/**/*.*")}
        assert found == {"twice.py": "second", "moved.py": "second", "once.py": "only"}
        rows = (world.site / "lib-1.0.dist-info/RECORD").read_text().splitlines()
        assert [row.rpartition(",")[2] for row in rows if row.startswith("lib/")] == ["4", "6", "6"]
        world.wheelfit("undo")
