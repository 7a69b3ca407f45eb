"""Wheels that are kept unpacked in the cache, and what environments share through it."""

import os
import random
import shutil
import threading
import venv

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


def test_only_large_binaries_are_shared_and_an_edit_reaches_no_later_install(install):
    one, two, copied = install("a"), install("b"), install("c", "--link-mode", "copy")
    assert {path.name for path in one.iterdir() if path.samefile(two / path.name)} == {"big.so"}
    for name in ("__init__.py", "table.json", "big.so"):
        with (one / name).open("r+b") as file:
            file.write(b"#")
    assert (two / "__init__.py").read_text() == "value = 1\n" and (copied / "big.so").read_bytes() == BINARY
    assert snapshot(install("d")) == snapshot(copied)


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
    assert len(names) == 4
    for name in names:
        install("seed", "--force-reinstall")
        (path,) = world.folder.glob(f"cache/*/unpacked/*/{name}")
        status, data = path.stat(), bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert snapshot(install(f"after-{name}", mode=mode)) == expected
        assert not path.exists() or path.read_bytes() != data


@pytest.mark.parametrize("words", [["prune", "--keep", "0"], ["clean"]], ids=" ".join)
def test_pruning_spares_an_install_that_is_running(world, words):
    unused = world.publish("unused", "1.0")
    world.wheelfit("install", "unused", "--dry-run")
    world.publish("app", "1.0", ["slow"])
    world.publish("slow", "1.0")
    reached, go_on = threading.Event(), threading.Event()

    def hold(handler):
        if "simple/slow" in handler.path:
            reached.set()
            go_on.wait(60)

    world.server.intercept = hold
    job = world.start("install", "app", "--no-check")
    assert reached.wait(60)
    pruned = world.wheelfit("cache", *words)
    go_on.set()
    errors = job.communicate()[1]
    assert job.returncode == 0, errors
    assert pruned.causes("note") == ["other-owner"]
    assert not any(path.read_bytes() == unused.read_bytes() for path in world.folder.glob("cache/*/files/*"))
    assert set(world.installed()) == {"app", "slow"}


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
