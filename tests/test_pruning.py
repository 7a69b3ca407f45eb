"""The cache keeps to its size, and takes nothing from a command that is running."""

import os
import random
import shutil
import sys
import threading
import time
import venv

import pytest

from tests.support.sources import tree, write_tree
from wheelfit.network import prune
from wheelfit.network.cache import Cache

DAY = 24 * 3600


def entry(cache, name, days, size=1000):
    """An entry that was last used so many days ago. Under ``unpacked`` and ``scratch`` it is a folder."""
    path = cache.entries / name
    file = path / "0" if name.startswith(("unpacked", "scratch")) else path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bytes(size))
    os.utime(path, (time.time() - days * DAY,) * 2)
    return path


def left_in(cache):
    return {path.relative_to(cache.entries).as_posix() for path in cache.entries.glob("*/*")}


def test_wheels_go_by_their_last_use_and_before_the_pages_that_lead_to_them(tmp_path):
    cache = Cache(tmp_path)
    for name, days in {"pages/p": 9, "files/old": 5, "files/new": 1, "files/used": 8, "pages/forgotten": 90}.items():
        entry(cache, name, days)
    cache.mark_used(cache.entries / "files/used")
    assert prune.prune(cache, 3000) == 2000
    assert left_in(cache) == {"pages/p", "files/new", "files/used"}


def test_leftovers_go_even_where_there_is_room(tmp_path):
    cache = Cache(tmp_path)
    stay = {f"unpacked/{cache.unpacked('a').name}": 50, "scratch/of-today": 0}
    for name, days in (stay | {"unpacked/a-2": 0, "scratch/killed": 2, "files/a.pruned": 0}).items():
        entry(cache, name, days)
    prune.prune(cache, 10**9)
    assert left_in(cache) == set(stay)


def test_a_file_that_a_job_was_given_stays_while_another_thread_prunes(tmp_path):
    cache, stop = Cache(tmp_path), threading.Event()

    def keep_pruning():
        while not stop.wait(0.001):
            prune.prune(cache, 0)

    pruner = threading.Thread(target=keep_pruning)
    with cache.in_use():
        wheels = [entry(cache, f"files/{number}", days=1 + number) for number in range(300)]
        cache.mark_used(wheels[0])
        pruner.start()
        given = []
        for path in reversed(wheels):  # in the order in which they are pruned
            cache.mark_used(path)
            given += filter(os.path.exists, [path])
        stop.set()
        pruner.join()
        assert set(cache.entries.glob("files/*")) == set(given) >= {wheels[0]}


def cached(world):
    """The names of the published files that the cache holds."""
    held = {path.read_bytes() for path in world.folder.glob("cache/*/files/*")}
    return {path.name.partition("-")[0] for path in world.served.glob("files/*") if path.read_bytes() in held}


@pytest.mark.slow
def test_a_command_prunes_the_cache_of_all_but_what_it_has_used(world):
    for name in "abcd":
        world.publish(name, "1.0", files={f"{name}/data": random.Random(name).randbytes(100_000)})

    def install(*words, size="0.00025", code=0):
        world.wheelfit("install", *words, "--no-check", "--force-reinstall", code=code, WHEELFIT_CACHE_SIZE=size)
        return cached(world)

    assert [install(name) for name in "abac"] == [{"a"}, {"a", "b"}, {"a", "b"}, {"a", "c"}]
    assert install("a", "--offline", "--link-mode", "hardlink", size="0") == {"a", "c"}
    assert install("b", "d", size="0") == {"b", "d"}
    assert world.wheelfit("cache", "prune", WHEELFIT_CACHE_SIZE="0").json["cache"]["size"] == 0
    assert "WHEELFIT_CACHE_SIZE 5GB" in world.wheelfit("install", "a", code=2, WHEELFIT_CACHE_SIZE="5GB").said


@pytest.mark.slow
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


@pytest.mark.slow
def test_pruning_spares_all_for_an_install_that_is_offline(world):
    """It waits in a folder's build backend, before it has looked at the wheel that it will need."""
    world.publish("lib", "1.0")
    world.wheelfit("install", "lib", "--dry-run")
    world.publish_sdist("app", "1.0", ["lib"], prelude=waiting(world))
    job = world.start("install", *world.served.glob("files/app-*"), "--offline", "--no-check")
    finish_after(world, job, lambda: world.wheelfit("cache", "clean"))
    assert set(world.installed()) == {"app", "lib"}


@pytest.mark.slow
def test_pruning_spares_a_build_that_is_running(acme):
    """While the compiler runs, the cache is cleaned, and another install prunes it."""
    world = acme.world
    world.publish("unused", "1.0")
    world.wheelfit("install", "unused", "--dry-run")
    world.publish("other", "1.0")
    venv.create(world.folder / "second", symlinks=True)
    on_the_cpu = acme.index_file.read_text().replace("expect = [", 'devices = ["cpu"]\nexpect = [', 2)
    acme.index_file.write_text(on_the_cpu.partition('[[packages.acme-ops.checks]]\nop = "gpu_only"')[0])
    compiler = shutil.which("g++")
    pause = world.write("pause.py", waiting(world))
    script = f'#!/bin/sh\ncase "$*" in *ops.cpp*) "{sys.executable}" "{pause}";; esac\nexec "{compiler}" "$@"\n'
    world.write("bin/g++", script).chmod(0o755)
    source = write_tree(world, tree("False", cuda=False))
    words = ("install", source, "--build", "--no-build-isolation", "--no-check", "--indexes", acme.index_file)

    def make_room():
        world.wheelfit("install", "other", "--no-check", "--python", "second", WHEELFIT_CACHE_SIZE="0")
        assert cached(world) == {"other"}
        world.wheelfit("cache", "clean", "--built")
        assert list(world.folder.glob("cache/*/logs/*.log"))

    finish_after(world, world.start(*words, CXX="g++", PATH=f"{world.folder / 'bin'}:{os.environ['PATH']}"), make_room)
    assert world.evaluate("import acme_ops; print(acme_ops.library.twice(2))") == "4.0"


def waiting(world):
    """Code that says that it has been reached, and waits to be let go."""
    reached, go_on = str(world.folder / "reached"), str(world.folder / "go-on")
    return f"import os, time\nopen({reached!r}, 'w').close()\nwhile not os.path.exists({go_on!r}): time.sleep(0.05)\n"


def finish_after(world, job, work):
    try:
        while not (world.folder / "reached").exists():
            assert job.poll() is None, job.communicate()[1]
            time.sleep(0.05)
        work()
    finally:
        world.write("go-on", "")
    errors = job.communicate()[1]
    assert job.returncode == 0, errors
