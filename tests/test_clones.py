"""The lasting clones of ``-e git+URL``: their revisions, the user's work in them, and credentials."""

import base64
import os
import shutil
import signal
import sys

import pytest

from tests.support.private import PASSWORD, files_with_the_password
from tests.support.projects import OWN_TOOLS, commit, git, lend_setuptools, publish_setuptools, setup_py, write_files
from tests.support.server import serving
from tests.support.world import snapshot

QUICKLY = OWN_TOOLS, "--no-check"


@pytest.fixture
def repository(world):
    """Its revisions differ only in their code."""
    lend_setuptools(world.site, world.folder / "tools")
    folder = world.folder / "lib"
    commit(folder, {"setup.py": setup_py(py_modules=["lib"]), "lib.py": "v = 1", ".gitignore": "*.egg-info"}, "v1")
    commit(folder, {"lib.py": "v = 22"}, "v2")
    return folder


def install(world, repository, revision, *more, **named):
    return world.wheelfit("install", "-e", f"git+{repository.as_uri()}{revision}", *more, *QUICKLY, **named)


def running(world):
    return int(world.evaluate("import lib; print(lib.v)"))


def test_a_clone_follows_its_revision_and_goes_back_on_failure_and_on_undo(world, repository):
    install(world, repository, "@v1")
    install(world, repository, "@v2", "absent", code=1)
    assert running(world) == 1
    assert install(world, repository, "@v2").plan == {"lib": "1.0"} and running(world) == 22
    assert install(world, repository, "@v2").plan == {}
    world.wheelfit("undo")
    assert running(world) == 1


@pytest.mark.slow
def test_sync_moves_a_clone_to_the_locked_commit(world, repository):
    install(world, repository, "@v1")
    commit(repository, {"lib.py": "v = 333"}, "v3")
    publish_setuptools(world)
    world.wheelfit("lock", "-e", f"git+{repository.as_uri()}@v3")
    assert running(world) == 1
    assert world.wheelfit("sync", "--no-check").plan == {"lib": "1.0"}
    assert running(world) == 333


@pytest.mark.slow
def test_the_users_work_in_a_clone_is_never_lost(world, repository):
    install(world, repository, "@v1")
    clone = world.prefix / "src/lib"
    write_files(clone, {"lib.py": "v = 4444"})
    assert "lib.py" in install(world, repository, "@v2", code=1).said and running(world) == 4444
    mine = commit(clone)
    assert "on no branch" in install(world, repository, "@v2", code=1).said and running(world) == 4444
    git(clone, "branch", "mine")
    write_files(clone, {"notes.txt": "keep me"})
    install(world, repository, "@v2")
    assert running(world) == 22 and git(clone, "rev-parse", "mine") == mine and (clone / "notes.txt").exists()


@pytest.mark.slow
def test_a_branch_is_followed_and_its_local_commits_stay(world, repository):
    install(world, repository, "")
    clone = world.prefix / "src/lib"
    commit(repository, {"lib.py": "v = 333"})
    install(world, repository, "")
    assert running(world) == 333 and git(clone, "branch", "--show-current") == "main"
    mine = commit(clone, {"lib.py": "v = 4444"})
    assert install(world, repository, "@main").plan == {} and running(world) == 4444
    commit(repository, {"lib.py": "v = 55555"})
    install(world, repository, "@main")
    assert running(world) == 55555 and git(clone, "rev-parse", "main") == mine


def test_a_folder_of_that_name_is_not_taken_for_the_clone(world, repository):
    mine = write_files(world.prefix / "src/lib", {"setup.py": setup_py(version="9", py_modules=[])})
    before = snapshot(mine)
    assert install(world, repository, "@v1", code=1).causes() == ["conflict"] and snapshot(mine) == before


@pytest.mark.slow
def test_a_clone_that_a_killed_install_had_moved_is_put_back(world, repository):
    install(world, repository, "@v1")
    commit(repository, {"lib.py": "v = 333", "setup.py": "import os; os.kill(os.getppid(), 9)"}, "v3")
    killed = world.start("install", "-e", f"git+{repository.as_uri()}@v3", *QUICKLY)
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL and running(world) == 333
    world.wheelfit("install", "lib", "--no-check")
    assert running(world) == 1


@pytest.mark.parametrize("with_a_clone", [False, True])
def test_a_folder_that_appears_in_src_during_a_failed_install_stays(world, repository, with_a_clone):
    mine = world.folder / "src/mine/work.py"
    shutil.rmtree(world.folder / "src")
    world.guard.allow("src/mine")

    def meanwhile(handler):
        write_files(mine.parent, {mine.name: "my work"})

    world.server.intercept = meanwhile
    base = ["--python", os.path.realpath(sys.executable), "--user", "--break-system-packages"]
    words = ["-e", f"git+{repository.as_uri()}"] if with_a_clone else []
    world.wheelfit("install", "absent", *words, *base, code=1, VIRTUAL_ENV=None)
    assert os.listdir(world.folder / "src") == ["mine"] and mine.read_text() == "my work"


def publish_with_a_submodule(repository, folder):
    """Put a repository, and a submodule with a relative URL, where a static server gives them to git."""
    inner = repository.with_name("inner")
    commit(inner, {"part.txt": "1"})
    git(repository, "submodule", "add", "../inner", "inner")
    commit(repository, tag="v3")
    commit(repository / "inner", {"part.txt": "2"})
    git(inner, "pull", repository / "inner", "HEAD")
    commit(repository, tag="v4")
    for each in repository, inner:
        git(each, "clone", "--bare", each, folder / each.name)
        git(folder / each.name, "update-server-info")


def asks_for_a_login(handler):
    login = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    return handler.headers.get("Authorization") != login and handler.answer(401, headers={"WWW-Authenticate": "Basic"})


@pytest.mark.parametrize("place", [f"me:{PASSWORD}@HOST/git", "me:${TOKEN}@HOST/git", "HOST/${TOKEN}"])
@pytest.mark.slow
def test_a_token_reaches_no_file_and_no_output(world, repository, tmp_path, place):
    in_the_path = "@" not in place
    publish_with_a_submodule(repository, tmp_path / "host" / (PASSWORD if in_the_path else "git"))
    with serving(tmp_path / "host") as server:
        server.intercept = server.intercept if in_the_path else asks_for_a_login
        url = f"git+http://{place}/lib".replace("HOST", server.url.removeprefix("http://"))
        for line, code in (f"-e {url}@v3", 0), (f"-e {url}@v4", 0), (f"-e {url}@v9", 1), (f"{url}@v2", 0):
            (tmp_path / "r.txt").write_text(line)
            result = world.wheelfit("install", "-r", tmp_path / "r.txt", *QUICKLY, code=code, TOKEN=PASSWORD)
            assert PASSWORD not in result.out + result.err and files_with_the_password(world.folder) == []
    assert (world.prefix / "src/lib/inner/part.txt").read_text() == "2"
