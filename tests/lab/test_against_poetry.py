"""Generated projects give the same packages as with Poetry: with no lock, with Poetry's, and with a stale one.

Each seed is a project of a dozen dependencies on four indexes. WHEELFIT_TEST_SEEDS=200 runs that many.
"""

import os
import random
import re
import subprocess
import sys

import pytest
import tomli_w
from filelock import FileLock

from tests.lab import lab as store
from tests.support.folder_index import publish
from tests.support.world import run
from wheelfit.text import parse_toml

pytestmark = pytest.mark.lab

SEEDS = range(int(os.environ.get("WHEELFIT_TEST_SEEDS", "4")))
VERSIONS = ["0.0.3", "0.0.4", "0.2.1", "0.2.9", "0.3", "1.0", "1.0.1", "1.2", "1.2.3", "1.2.3.post1", "1.10", "2.0rc1"]
VERSIONS += ["2.0", "2.1.5", "3.0", "3.1a1"]
SOURCES = {"main": "primary", "second": "primary", "more": "supplemental", "own": "explicit"}
NOW = sys.version_info.minor
# Each pair parts all machines in two.
HALVES = [
    ({"platform": "linux"}, {"platform": "!=linux"}),
    ({"platform": "!=win32"}, {"platform": "win32"}),
    ({"platform": "linux || darwin"}, {"platform": "win32"}),
    ({"python": f"3.{NOW}"}, {"python": f">=3.{NOW + 1}"}),
    ({"python": f"~3.8 || ~3.{NOW} || ~3.20"}, {"python": "~3.9"}),
    ({"python": f"^3.{NOW + 1}"}, {"python": f"<3.{NOW + 1}"}),
    ({"python": f">3.{NOW}"}, {"python": f"<3.{NOW}"}),
    ({"python": f"<=3.{NOW}"}, {"python": f">=3.{NOW + 1}"}),
    ({"markers": "sys_platform != 'darwin' and python_version >= '3.9'"}, {"markers": "sys_platform == 'darwin'"}),
    ({"markers": "extra == 'x'"}, {"markers": "extra != 'x'"}),
]


@pytest.fixture(scope="module")
def poetry():
    """The program, in a virtual environment of its own."""
    home = store.HOME / "poetry"
    store.HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(store.HOME / "poetry.lock"):
        if not (home / "done").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", "poetry>=2.3,<3"], check=True)
            (home / "done").touch()
    return home / "bin/poetry"


def constraint_on(version, chance):
    """Return a constraint that the version meets."""
    numbers = re.match(r"[\d.]*\d", version)[0].split(".")
    start, other = ".".join(numbers[: chance.randint(1, 2)]), chance.choice([v for v in VERSIONS if v != version])
    forms = [version, f"=={version}", f"^{version}", f"~{version}", f"~={version}", f">={version}", f"<={version}", "*"]
    forms += [f">= {version}, < 3.5", f"!={other}", f">={version},!={other}", f"^{version} || ~{other}"]
    forms += [f"{other} || {version}", f"<{other} | ~{version}", f">={version} <=3.1"]
    if not re.search(r"a|rc", version):
        forms += [f"{start}.*", f"^{start}", f"~{start}", f"{start}.* || ^{other}", f">={start}.*,!=9.*"]
    return chance.choice(forms)


def row(offered, chance):
    source = chance.choice(sorted(offered))
    entry = {"version": constraint_on(chance.choice(offered[source]), chance)}
    if source == "own" or chance.random() < 0.3:
        entry["source"] = source
    if chance.random() < 0.15:
        entry["allow-prereleases"] = True
    return entry


def entry(offered, chance):
    halves, kind = chance.sample(chance.choice(HALVES), 2), chance.random()
    if kind < 0.25:
        return [row(offered, chance) | half for half in halves]
    one = row(offered, chance) | (halves[0] if kind < 0.55 else {})
    return one["version"] if len(one) == 1 else one


def generate(world, chance):
    """Publish packages, and return a project that needs them. No two indexes share a version."""
    tables, extras = {"main": {}, "dev": {}}, {"x": [], "y": []}
    for number in range(12):
        name, versions = f"p{number}", chance.sample(VERSIONS, 10)
        sources = chance.sample(sorted(SOURCES), chance.randint(1, 3))
        offered = {source: versions[n :: len(sources)] for n, source in enumerate(sources)}
        for source, own in offered.items():
            publish(world.served / source, name, *own, requires=[f"leaf{number}<3"] if number % 4 == 0 else [])
        publish(world.served / chance.choice(["main", "more"]), f"leaf{number}", "1.0", "2.0", "3.0")
        group, value = chance.choice(["main", "main", "main", "dev"]), entry(offered, chance)
        if group == "main" and isinstance(value, dict) and "markers" not in value and chance.random() < 0.4:
            value["optional"] = True
            extras[chance.choice("xy")].append(name)
        tables[group][name] = value
    poetry = {
        "package-mode": False,
        "dependencies": tables["main"],
        "group": {"dev": {"dependencies": tables["dev"]}},
        "source": [{"name": n, "url": f"{world.server.url}/{n}", "priority": p} for n, p in SOURCES.items()],
    }
    if chance.random() < 0.5:
        poetry["dependencies"]["python"] = "^3.8"
        return {"tool": {"poetry": poetry | {"extras": extras}}}
    plain = [name for name in tables["main"] if name not in (*extras["x"], *extras["y"])]
    project = {"name": "paper", "requires-python": ">=3.8", "dependencies": plain, "optional-dependencies": extras}
    return {"project": project, "tool": {"poetry": poetry}}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_packages_are_those_of_poetry(world, poetry, seed):
    chance = random.Random(seed)
    project = generate(world, chance)
    file = world.write("pyproject.toml", tomli_w.dumps(project))
    extras, groups = chance.sample("xy", chance.randint(0, 2)), chance.choice([[], ["dev"]])
    variables = world.variables | {"POETRY_KEYRING_ENABLED": "false", "POETRY_NO_INTERACTION": "1"}

    def theirs(code=0):
        words = ["--only", ",".join(["main", *groups]), *(f"--extras={extra}" for extra in extras)]
        result = run([poetry, "install", "--dry-run", "--no-root", *words], variables, code, cwd=world.folder)
        return dict(re.findall(r"(?m)Installing (\S+) \((\S+)\)$", result.out))

    sections = [*(f"--extra={extra}" for extra in extras), *(f"--group={group}" for group in groups)]

    def ours(code=0):
        return world.wheelfit("install", "-r", file, "--dry-run", "--refresh", *sections, code=code).plan

    planned = ours()
    world.wheelfit("lock", file, *sections)
    locked = parse_toml((world.folder / "pylock.toml").read_text())["packages"]
    run([poetry, "lock"], variables, 0, cwd=world.folder)
    expected = theirs()
    assert expected
    assert planned == expected
    assert {package["name"]: package["version"] for package in locked} == expected

    for name in expected:
        publish(world.served / "main", name, "2.9.9")
    assert ours() == expected

    project["tool"]["poetry"]["group"]["dev"]["dependencies"]["leaf1"] = "*"
    file.write_text(tomli_w.dumps(project))
    assert theirs(code=1) == ours(code=2) == {}
