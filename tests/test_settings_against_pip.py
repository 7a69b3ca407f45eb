"""In any layout of pip's configuration, wheelfit takes the file that the real pip takes."""

import json
import random
import subprocess
import venv

import pytest

import wheelfit
from tests.support import layouts
from tests.support.against_pip import current_pip
from tests.support.layouts import FOLDERS, INDEXES, NAMES, as_if_started, chosen, seeds, write

LIMITS = ["P3D", "P0D", "P14D", "2024-03-10", "2024-03-11", "2024-03-10T12:00:00", "2024-03-10 22:00", "20240310"]
LIMITS += ["2024-03-10T00:00:00Z", "2024-03-10T14:00:00-08:00"]
FILES = ["etc/pip/pip.conf", "home/.pip/pip.conf", "home/.config/pip/pip.conf", "env/pip.conf", "named.conf"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    with layouts.stocked(folder) as url:
        yield folder, url


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    return current_pip(tmp_path_factory.mktemp("pip"))


def some_settings(chance, share, folder, served):
    stock, url = served
    constraints = write(folder / f"{chance.random()}.txt", "\n".join(f"{name}<4" for name in chance.sample(NAMES, 4)))
    values = {
        "index-url": f"{url}/{chance.choice(['public', 'public', *INDEXES])}",
        "extra-index-url": " ".join(f"{url}/{name}" for name in chance.sample(INDEXES, chance.randint(1, 2))),
        "find-links": str(stock / chance.choice(FOLDERS)),
        "uploaded-prior-to": chance.choice(LIMITS),
        "constraint": str(constraints),
    }
    return {key: chance.choice([value] * 9 + [""]) for key, value in values.items() if chance.random() < share}


def lay_out(chance, folder, served):
    """Write pip's files, and return the variables. The environment's file covers what the real machine's may say."""
    variables = layouts.base_variables(folder, served[1], chance)
    for name in FILES:
        sections = {section: some_settings(chance, 0.12, folder, served) for section in ("global", "install", "wheel")}
        if name == "env/pip.conf":
            empty = {"extra-index-url": f"{served[1]}/public", "find-links": str(folder / "home")}
            sections["global"] = (
                empty | {"index-url": f"{served[1]}/public"} | {k: v for k, v in sections["global"].items() if v}
            )
        lines = []
        for section, values in sections.items():
            lines += [f"[{section}]", *(f"{key.replace('-', chance.choice('-_'))} = {v}" for key, v in values.items())]
        write(folder / name, "\n".join(lines))
    if chance.random() < 0.3:
        variables["PIP_CONFIG_FILE"] = str(folder / "named.conf")
    for key, value in some_settings(chance, 0.15, folder, served).items():
        variables[f"PIP_{key.upper().replace('-', '_')}"] = value
    return variables


def ask_pip(python, pip, requirements, variables):
    command = [python, pip, "install", *requirements]
    command += ["--dry-run", "--quiet", "--report=-", "--no-cache-dir", "--disable-pip-version-check"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        assert "No matching distribution" in done.stderr or "ResolutionImpossible" in done.stderr, done.stderr
        return None
    return {each["metadata"]["name"]: each["metadata"]["version"] for each in json.loads(done.stdout)["install"]}


@pytest.mark.parametrize("seed", seeds(8))
def test_the_same_files_are_chosen(seed, tmp_path, served, pip):
    chance = random.Random(seed)
    venv.create(tmp_path / "env", symlinks=True)
    python, requirements = tmp_path / "env/bin/python", chance.sample(NAMES, 4)
    variables = lay_out(chance, tmp_path, served)
    expected = ask_pip(python, pip, requirements, variables)
    with as_if_started(tmp_path, variables):
        report = wheelfit.install_packages(requirements, wheelfit.Options(python=python), dry_run=True)
    assert chosen(report) == expected, layouts.described(tmp_path, variables)
