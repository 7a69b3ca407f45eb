"""Poetry projects whose dependencies are fetched or built."""

import hashlib
import subprocess

import pytest

from tests.support.folder_index import publish
from tests.support.poetry import lock_text, project, source
from tests.support.sources import tree
from tests.support.wheels import make_archive

SETUP = "from setuptools import setup\nsetup(name='lib', version='{}', py_modules=[])\n"


def test_a_branch_is_installed_at_its_locked_commit(world):
    world.share_torch()  # for its setuptools
    folder, commits = world.folder.parent / "lib", []
    folder.mkdir()

    def git(*words):
        identity = "-c", "user.name=tests", "-c", "user.email=tests@example.test"
        return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout

    git("init", "-b", "main")
    for version in ("1", "2"):
        (folder / "setup.py").write_text(SETUP.format(version))
        git("add", ".")
        git("commit", "-m", version)
        commits.append(git("rev-parse", "HEAD").strip())
    text = project(f'lib = {{ git = "{folder.as_uri()}", branch = "main" }}')
    words = "install", "-r", world.write("pyproject.toml", text), "--no-build-isolation", "--dry-run"
    assert world.wheelfit(*words).plan == {"lib": "2"}
    origin = f'type = "git", url = "{folder.as_uri()}", reference = "main", resolved_reference = "{commits[0]}"'
    world.write("poetry.lock", lock_text(text, ("lib", "1", f"source = {{ {origin} }}")))
    assert world.wheelfit(*words).plan == {"lib": "1"}


def test_a_folders_private_dependency_comes_from_its_source_with_its_password(world):
    world.share_torch()  # for its poetry-core
    world.publish("lib", "9")
    publish(world.served / "corp", "lib", "1")
    text = project('lib = { version = "*", source = "corp" }').replace("\n", '\nversion = "1"\n', 1)
    text += source("corp", f"{world.server.url}/corp", "explicit")
    world.write(
        "paper/pyproject.toml", text + '[build-system]\nrequires = []\nbuild-backend = "poetry.core.masonry.api"\n'
    )
    world.write("paper/paper.py", "")
    login = {"POETRY_HTTP_BASIC_CORP_USERNAME": "ann", "POETRY_HTTP_BASIC_CORP_PASSWORD": "s3cret"}
    result = world.wheelfit("install", "./paper", "--no-build-isolation", "--dry-run", **login)
    assert result.plan == {"lib": "1", "paper": "1"}
    assert world.server.asked_for("/corp/")[0].headers["Authorization"] == "Basic YW5uOnMzY3JldA=="
    assert "s3cret" not in result.out + result.err


def test_setup_takes_the_python_and_the_packages_of_pixi(world):
    world.publish("lib", "1")
    world.publish("lib", "2")
    world.write("pixi.toml", '[dependencies]\npython = "3.8.*|3.9.*"\nlib = "1.*"\n')
    result = world.wheelfit("setup", "--dry-run")
    assert result.plan == {"lib": "1"} and result.json["target"]["python"].startswith("3.9")


def test_add_passes_over_the_lock_that_it_makes_stale(world):
    for name in ("lib", "more"):
        world.publish(name, "1")
    world.write("pyproject.toml", '[project]\nname = "paper"\ndependencies = ["lib"]\n')
    world.write("poetry.lock", lock_text(project()))
    assert "lock-stale" in world.wheelfit("add", "more").causes("warning")
    assert world.installed() == {"lib": "1", "more": "1"}


@pytest.mark.slow
def test_a_locked_sdist_of_an_extension_can_be_compiled(world):
    world.share_torch()
    sdist = make_archive(world.served / "files", "acme_ops", "1.0", tree("False", cuda=False))
    world.list_file("acme-ops", sdist)
    text = project('acme-ops = "*"')
    digest = hashlib.sha256(sdist.read_bytes()).hexdigest()
    files = f'files = [{{ file = "{sdist.name}", hash = "sha256:{digest}" }}]'
    world.write("poetry.lock", lock_text(text, ("acme-ops", "1.0", files)))
    world.wheelfit("install", "-r", world.write("pyproject.toml", text), "--build", "--no-build-isolation")
    assert world.installed() == {"acme-ops": "1.0"}
