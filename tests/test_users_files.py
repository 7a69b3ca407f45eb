"""``mirror``, ``export`` and ``lock`` write beside the user's files, and overwrite only what they wrote."""

import hashlib
import json

import pytest

from tests.support.world import ROOT, snapshot
from wheelfit.lock.written_files import RECORD

HEAD = '<!DOCTYPE html>\n<meta charset="utf-8">\n'
STEP_DATA = json.dumps(dict.fromkeys(["python", "machine", "torch", "requires", "packages"]))
WHEEL = "127.0.0.1/files/app-1.0-py3-none-any.whl"
PROJECT = '[project]\nname = "mine"\nversion = "1"\n'


@pytest.fixture
def locked(world):
    wheel = world.publish("app", "1.0")
    world.wheelfit("lock", "app")
    return wheel


def assert_refused(world, folder, name, *words):
    before = snapshot(world.folder / folder)
    said = world.wheelfit(*words, code=2).said
    assert "in the way" in said and name in said and snapshot(world.folder / folder) == before


def test_a_mirror_leaves_the_users_front_page(world, locked):
    text = HEAD + '<a href="notes.html">notes.html</a><br>\n'  # as wheelfit writes its own
    page = world.write("site/index.html", text)
    for _ in range(2):
        assert world.wheelfit("mirror", "site").causes("warning") == ["conflict"] and page.read_text() == text
    assert world.wheelfit("install", "app", "-f", "site/locks/pylock.html", "--no-index").plan == {"app": "1.0"}


def test_a_mirror_is_refused_where_another_file_of_the_users_is_in_the_way(world, locked):
    names = ["simple/index.html", "simple/app/index.html", "locks/pylock.html", "locks", WHEEL, RECORD]
    for number, name in enumerate(names):
        world.write(f"site{number}/{name}", HEAD)
        assert_refused(world, f"site{number}", name, "mirror", f"site{number}")


def test_a_mirror_mends_its_own_files_and_not_a_page_that_was_edited_or_linked(world, locked):
    world.wheelfit("mirror", "site")
    part = world.write(f"site/127.0.0.1/files/.{locked.name}.part", "mine")
    wheel = world.write(f"site/{WHEEL}", "damaged")
    world.wheelfit("mirror", "site")
    assert wheel.read_bytes() == locked.read_bytes() and part.read_text() == "mine"
    page = world.folder / "site/simple/app/index.html"
    text = page.read_text()
    page.write_text(text + '<a href="mine.whl">mine.whl</a><br>\n')
    assert_refused(world, "site", "simple/app/index.html", "mirror", "site")
    page.unlink()
    page.symlink_to(world.write("elsewhere.html", text))
    assert_refused(world, "site", "simple/app/index.html", "mirror", "site")


def test_a_mirror_of_0_1_0_is_updated(world, locked):
    link = f'{WHEEL}#sha256={hashlib.sha256(locked.read_bytes()).hexdigest()}">{locked.name}</a><br>\n'
    for page in ("index.html", "locks/pylock.html", "simple/app/index.html"):
        world.write(f"site/{page}", HEAD + '<a href="' + "../" * page.count("/") + link)
    world.write("site/simple/index.html", HEAD + '<a href="app/">app</a><br>\n')
    wheel = world.write(f"site/{WHEEL}", "damaged")
    world.publish("lib", "1.0")
    world.wheelfit("lock", "app", "lib")
    assert world.wheelfit("mirror", "site").json["findings"] == [] and wheel.read_bytes() == locked.read_bytes()
    assert (world.folder / "site/index.html").read_text().count("<a ") == 2


def test_the_step_goes_to_docker_beside_the_users_files(world, locked):
    mine = [world.write(f"docker/{name}", "mine") for name in ("Dockerfile", "program/entry.sh")]
    step = world.plainly("export", "dockerfile").out
    assert "COPY --chmod=755 docker/lock.json" in step and max(map(len, step.splitlines())) < 120
    for path in (world.folder / "docker/program").glob("*.py"):  # as git checks them out on Windows
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert world.plainly("export", "dockerfile").out == step and [path.read_text() for path in mine] == ["mine"] * 2


def test_the_step_overwrites_no_file_that_only_looks_like_its_own(world, locked):
    world.write("docker/program/docker_check.py", "print('mine')")
    world.write("docker/lock.json", STEP_DATA)
    assert_refused(world, "docker", "docker/lock.json", "export", "dockerfile")
    for name in ("lock.json", "program/run_steps.py"):
        world.wheelfit("export", "dockerfile", "--dir", folder := name[:4])
        world.write(f"{folder}/{name}", '{"mine": 1}')
        assert_refused(world, folder, name, "export", "dockerfile", "--dir", folder)


def test_a_step_of_0_1_0_is_updated(world, locked):
    world.write("docker/program/__main__.py", (ROOT / "tests/formats/step-main.1.txt").read_bytes())
    for name in ("torch.json", "lock.json"):
        world.write(f"docker/{name}", STEP_DATA)
    for folder in ("docker", "new"):
        world.wheelfit("export", "dockerfile", "--dir", folder)
    assert snapshot(world.folder / "docker") == snapshot(world.folder / "new")


@pytest.mark.parametrize(
    "own", ['[dependency-groups]\nwheelfit = ["x"]', "[tool.uv]\nenvironments = [\"os_name == 'nt'\"]"]
)
def test_export_uv_replaces_no_value_of_the_users(world, locked, own):
    project = world.write("pyproject.toml", PROJECT + own)
    assert "would replace" in world.wheelfit("export", "uv", "--write", code=2).said
    assert project.read_text() == PROJECT + own


def test_a_rewritten_file_keeps_its_link_mode_and_comments(world, locked):
    text = PROJECT + '[tool.uv]\ndefault-groups = [\n    "dev",  # mine\n]\n'
    real = [
        world.write("kept/pyproject.toml", text),
        (world.folder / "pylock.toml").rename(world.folder / "kept/pylock.toml"),
    ]
    for file in real:
        file.chmod(0o600)
        (world.folder / file.name).symlink_to(file)
    world.publish("lib", "1.0")
    world.wheelfit("lock", "app", "lib")
    world.wheelfit("export", "uv", "--write")
    for file in real:
        assert (world.folder / file.name).is_symlink() and file.stat().st_mode & 0o777 == 0o600
        assert "lib-1.0" in file.read_text()
    assert '"dev",  # mine' in real[0].read_text()


def test_lock_overwrites_no_file_that_is_not_a_lock(world):
    world.publish("app", "1.0")
    for name, text in (("pyproject.toml", PROJECT), ("requirements.txt", "app\n"), ("pylock.toml", "# to do\n")):
        file = world.write(name, text)
        world.wheelfit("lock", "app", "-o", name, code=2)
        assert file.read_text() == text
