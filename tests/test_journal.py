"""Seeded property tests: whatever the swap and wherever it is cut off, recovery restores every byte."""

import errno
import hashlib
import json
import os
import random
from functools import partial

import pytest

from tests.support.world import snapshot
from wheelfit.findings import WheelfitError
from wheelfit.install.journal import Journal
from wheelfit.install.stage import TREE, Staged
from wheelfit.install.store import Store
from wheelfit.util.files import record_digest

WRITES = ("replace", "rename", "mkdir", "rmdir", "unlink", "chmod")


class Killed(BaseException):
    pass


def tree(rng):
    """Few names, so that a file of one tree is often a folder of the other."""
    files = {}
    for _ in range(rng.randint(1, 12)):
        path = "/".join(rng.choices(["a", "b", "c.py", "d é"], k=rng.randint(1, 3)))
        if not any(f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/") for other in files):
            files[path] = rng.randbytes(rng.randint(1, 20))
    return files


def prepare(folder, rng):
    site, old, new = folder / "site", tree(rng), tree(rng)
    store = Store(site)
    for path, data in {**old, "bystander/x": b"x"}.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True, mode=rng.choice([0o755, 0o700]))
        (site / path).write_bytes(data)
    before, staged = snapshot(site), []
    store.pending.mkdir(parents=True)
    homes = rng.choice([[None], ["one"], ["one"], ["one", "one", "two", None]])  # numbered, or in a wheel's tree
    for number, (path, data) in enumerate(new.items()):
        source = store.pending / (f"{wheel}/{TREE}/{path}" if (wheel := rng.choice(homes)) else str(number))
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_bytes(data)
        staged.append(Staged(str(source), str(site / path), record_digest(hashlib.sha256(data).digest())))
    journal = Journal.write(site, store.pending, [str(site / path) for path in old], staged, [site], [])
    return store, journal, before, new


def contents(site):
    return {name: value for name, value in snapshot(site).items() if not name.startswith(".wheelfit")}


def cut_off(monkeypatch, work, after, across_devices=False):
    """Let ``work`` change the file system ``after`` times. From then on it is dead, also to its own handlers."""
    left = iter(range(after))

    def counted(name, real):
        def call(*arguments, **more):
            if next(left, None) is None:
                raise Killed
            if across_devices and name in ("replace", "rename") and not str(arguments[0]).endswith("-part"):
                raise OSError(errno.EXDEV, "cross-device link")
            return real(*arguments, **more)

        return call

    with monkeypatch.context() as patch:
        for name in WRITES:
            patch.setattr(os, name, counted(name, getattr(os, name)))
        try:
            work()
        except Killed:
            return True
    return False


@pytest.mark.parametrize("across_devices", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_swap_cut_off_at_every_step(tmp_path, monkeypatch, seed, across_devices):
    for step in range(1000):
        rng = random.Random(seed)
        store, journal, before, new = prepare(tmp_path / str(step), rng)
        killed = cut_off(monkeypatch, journal.apply, step, across_devices)
        if not killed:
            assert all((store.site / path).read_bytes() == data for path, data in new.items())
            files = {name for name, (_, content) in contents(store.site).items() if content}
            assert files == {*new, "bystander/x"}
        for _ in range(3):  # recovery is cut off too
            cut_off(monkeypatch, store.recover, random.Random(f"{seed} {step} {_}").randint(0, 25), across_devices)
        store.recover()
        assert contents(store.site) == before
        if not killed:
            break
    assert step > 1


@pytest.mark.parametrize("seed", range(4))
def test_keeping_the_stage_for_a_retry_cut_off_at_every_step(tmp_path, monkeypatch, seed):
    for step in range(1000):
        store, journal, before, _ = prepare(tmp_path / str(step), random.Random(seed))
        stage = store.pending / "one"
        stage.mkdir(exist_ok=True)
        journal.apply()
        killed = cut_off(monkeypatch, partial(store.abandon, stage), step)
        assert killed or (store.spare.is_dir() and not store.pending.exists())
        store.recover()
        assert contents(store.site) == before and not store.spare.exists()
        if not killed:
            break


@pytest.mark.parametrize("seed", range(12))
def test_an_undo_cut_off_at_every_step(tmp_path, monkeypatch, seed):
    for step in range(1000):
        store, journal, before, _ = prepare(tmp_path / str(step), random.Random(seed))
        journal.apply()
        store.commit(keep_backup=True)
        after = contents(store.site)
        killed = cut_off(monkeypatch, store.undo, step)
        store.recover()
        assert contents(store.site) in ((before, after) if killed else (before,))
        if not killed:
            break


def test_a_new_folder_of_one_wheel_is_renamed_whole(tmp_path):
    store, staged = Store(tmp_path), []
    for wheel, path in ("one", "shared/one/deep/a.py"), ("one", "shared/a.py"), ("two", "shared/two/a.py"):
        (source := store.pending / wheel / TREE / path).parent.mkdir(parents=True, exist_ok=True)
        source.write_text(wheel)
        staged.append(Staged(str(source), str(tmp_path / path), ""))
    inodes = {name: (store.pending / name / TREE / "shared" / name).stat().st_ino for name in ("one", "two")}
    Journal.write(tmp_path, store.pending, [], staged, [tmp_path], []).apply()
    assert {name: (tmp_path / "shared" / name).stat().st_ino for name in inodes} == inodes
    assert (tmp_path / "shared/a.py").read_text() == "one"


def test_a_swap_of_two_links_to_one_file_cut_off_before_it_begins(tmp_path):
    store, path = Store(tmp_path), tmp_path / "big.so"
    store.pending.mkdir(parents=True)
    path.write_bytes(b"x")
    os.link(path, store.pending / "1")
    Journal.write(tmp_path, store.pending, [str(path)], [Staged(str(store.pending / "1"), str(path), "")], [], [])
    store.recover()
    assert path.read_bytes() == b"x"


def test_recovery_refuses_to_undo_another_tools_work(tmp_path):
    store, journal, _, new = prepare(tmp_path, random.Random(0))
    journal.apply()
    (store.site / next(iter(new))).write_bytes(b"written by another installer")
    before = snapshot(store.site)
    with pytest.raises(WheelfitError, match="another tool"):
        store.recover()
    assert snapshot(store.site) == before


@pytest.mark.parametrize(
    ("text", "said"), [("{", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "format 2")]
)
def test_a_journal_that_cannot_be_read_is_kept(tmp_path, text, said):
    store, *_ = prepare(tmp_path, random.Random(0))
    (store.pending / "journal.json").write_text(text)
    with pytest.raises(WheelfitError, match=said):
        store.recover()
    assert store.is_pending


def test_a_journal_of_format_1(tmp_path):
    store = Store(tmp_path)
    (store.pending / "old").mkdir(parents=True)
    (store.pending / "old/0").write_text("old")
    (tmp_path / "new").mkdir()
    (tmp_path / "new/b.py").write_text("")
    added = [["new/b.py", "1", "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU", 0, 0]]
    fields = {"format": 1, "removed": ["was/a.py"], "added": added, "pruned": [["was", 0o755]], "made": ["new"]}
    (store.pending / "journal.json").write_text(json.dumps(fields | {"packages": []}))
    store.recover()
    assert sorted(contents(tmp_path)) == ["was", "was/a.py"] and (tmp_path / "was/a.py").read_text() == "old"
