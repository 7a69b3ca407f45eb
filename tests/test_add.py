"""What ``add`` and ``remove`` make of ``pyproject.toml``, held against uv; and what a failed one leaves."""

import os
import random
import re
import subprocess
import sys
from unittest import mock

import pytest
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

import wheelfit
from tests.support.layouts import as_if_started, seeds
from wheelfit.catalog.sections import Section, sections_named
from wheelfit.findings import WheelfitError
from wheelfit.lock import pyproject
from wheelfit.lock.add_edit import with_requirements
from wheelfit.lock.remove_edit import package_names, without_requirements
from wheelfit.text import parse_toml

HEAD = '[project]\nname = "mine"\nversion = "1"\n'
NAMES = [["lib"], ["my-lib", "My_Lib", "my.lib"]]
EXTRAS = ["", "", "[fast]", "[Fast,gpu]", " [cli]"]
VERSIONS = ["", "", "<2", ">=1,<3", " == 1.5", "~=1.2", " @ https://files.test/{name}-1.0-py3-none-any.whl "]
MARKERS = [
    *([""],) * 4,
    ["; sys_platform == 'linux'", ' ; sys_platform=="linux"'],
    ["; python_version < '3.11'", "; python_full_version < '3.11'", "; python_version <= '3.10'"],
    ["; os_name == 'nt' and python_version >= '3.9'", "; python_version >= '3.9' and os_name == 'nt'"],
]
MACHINES = [
    {"sys_platform": system, "os_name": family, "python_version": minor, "python_full_version": f"{minor}.5"}
    for system, family in (("linux", "posix"), ("darwin", "posix"), ("win32", "nt"))
    for minor in ("3.8", "3.10", "3.12")
]


def some_requirement(chance):
    name = chance.choice(chance.choice(NAMES))
    version = chance.choice(VERSIONS).format(name=re.sub("[-.]", "_", name.lower()))
    return (name + chance.choice(EXTRAS) + version + chance.choice(chance.choice(MARKERS))).strip()


def some_list(chance, others=()):
    texts = [some_requirement(chance) for _ in range(chance.randint(0, 3))]
    items = [f'"{text}"' if "'" in text else f"'{text}'" for text in texts] + list(others)
    if chance.random() < 0.3:
        return f"[{', '.join(items)}]  # note {chance.random()}"
    rows = [f"    {item}," + chance.choice(["", f"  # note {chance.random()}"]) for item in items]
    rows.insert(chance.randint(0, len(rows)), f"    # note {chance.random()}")
    return "\n".join(["[", *rows, "]"])


def some_project(chance):
    parts = [f"dependencies = {some_list(chance)}"] if chance.random() < 0.9 else []
    tables = [
        f"[project.optional-dependencies]\nGPU_ops = {some_list(chance)}",
        f"[dependency-groups]\nbase = []\ndev = {some_list(chance, ['''{ include-group = 'base' }'''])}",
        f"[tool.uv]\ndev-dependencies = {some_list(chance)}",
        "[tool.other]\n# note on it\nkey = 1",
        "[project.urls]\nhome = 'https://files.test'",
    ]
    parts += chance.sample(tables, chance.randint(2, 5))
    return (HEAD + "\n".join(parts) + chance.choice(["", "\n"])).replace("\n", chance.choice(["\n", "\r\n"]))


def meaning(value):
    """Return a document with each list of requirements as what it asks for, in any order and spelling."""
    if isinstance(value, dict):
        return {canonicalize_name(key): meaning(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    rows = [str(item) for item in value if not isinstance(item, str)]
    for req in (Requirement(item) for item in value if isinstance(item, str)):
        where = [(req.marker or Marker("os_name != ''")).evaluate(machine) for machine in MACHINES]
        extras, versions = sorted(set(map(canonicalize_name, req.extras))), sorted(map(str, req.specifier))
        rows.append(str((canonicalize_name(req.name), extras, versions, req.url, where)))
    return sorted(rows)


@pytest.mark.parametrize("seed", seeds(100))
def test_the_edit_is_uvs(seed, tmp_path):
    chance, ours, theirs = random.Random(seed), tmp_path / "ours.toml", tmp_path / "pyproject.toml"
    text, added = some_project(chance), some_requirement(chance)
    extra, group = chance.choice([(None, None), (None, None), ("gpu-ops", None), (None, "dev"), (None, "new")])
    for file in (ours, theirs):
        file.write_bytes(text.encode())
    words = ["--optional", extra] if extra else ["--group", group] if group else []
    command = [find_uv_bin(), "add", "--frozen", "--raw", "--offline", "--no-config", "--no-workspace", *words, added]
    variables = {"HOME": str(tmp_path), "UV_PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    story = f"{text}\nadd {added} {words}\n{done.stderr}"
    if done.returncode:
        assert "ambiguous" in done.stderr, story
        with pytest.raises(WheelfitError, match="more than once"):
            with_requirements(ours, [added], extra, group)
        return

    pyproject.store(ours, with_requirements(ours, [added], extra, group))

    written = ours.read_bytes().decode()
    assert meaning(parse_toml(written)) == meaning(parse_toml(theirs.read_text())), story
    assert sorted(re.findall(r"# note[^\r\n]*", written)) == sorted(re.findall(r"# note[^\r\n]*", text)), story
    assert set(re.findall("\r?\n", written)) == set(re.findall("\r?\n", text)), story


SOURCES = ["", '\n[tool.uv.sources]\nMy_Lib = { path = "a" }\n', '\n[tool.uv.sources]\nlib.path = "a"\nx.path = "b"\n']


@pytest.mark.parametrize("seed", seeds(100))
def test_the_removal_is_uvs(seed, tmp_path):
    chance, ours, theirs = random.Random(seed), tmp_path / "ours.toml", tmp_path / "pyproject.toml"
    text = some_project(chance).replace("\r", "") + chance.choice(SOURCES)
    removed = chance.choice(chance.choice(NAMES)) + chance.choice(["", "", ">=1"])
    extra, group = chance.choice([(None, None), (None, None), ("gpu-ops", None), (None, "dev")])
    for file in (ours, theirs):
        file.write_text(text)
    words = ["--optional", extra] if extra else ["--group", group] if group else []
    command = [find_uv_bin(), "remove", "--frozen", "--offline", "--no-config", *words, removed]
    variables = {"HOME": str(tmp_path), "UV_PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    story = f"{text}\nremove {removed} {words}\n{done.stderr}"
    arguments = ours, package_names([removed]), next(iter(sections_named([extra], [group])), Section())
    if done.returncode:
        assert "could not be found" in done.stderr, story
        with pytest.raises(WheelfitError, match=r"does not list|has no"):
            without_requirements(*arguments)
        return

    written = without_requirements(*arguments)

    assert meaning(parse_toml(written)) == meaning(parse_toml(theirs.read_text())), story
    own_lines = re.findall(r"(?m)^ *(# note.*)|\]  (# note.*)", text)
    assert all(first + second in written for first, second in own_lines), story


@pytest.mark.parametrize(
    ("old", "added", "new"),
    [
        ("lib<2", "lib[fast]", "lib[fast]<2"),
        ("two[fast]", "two>=1", "two[fast]>=1"),
        ("Lib[a] >= 1, < 3 ; os_name=='posix'", "lib[b]; os_name == 'posix'", "Lib[a,b] >= 1, < 3 ; os_name=='posix'"),
        ("lib>=1", "lib", "lib>=1"),
    ],
)
def test_what_is_not_named_stays_as_it_was_written(tmp_path, old, added, new):
    (file := tmp_path / "pyproject.toml").write_text(f'{HEAD}dependencies = ["{old}"]\n')
    assert with_requirements(file, [added], None, None) == f'{HEAD}dependencies = ["{new}"]\n'


POETRY = '[tool.poetry.dependencies]\npython = "^3.9"\napp = "^1"\n'


@pytest.mark.parametrize(
    ("text", "extra", "said"),
    [
        (POETRY, None, "poetry add"),
        (HEAD + POETRY, None, "poetry add"),
        (HEAD + 'dependencies = []\n[tool.poetry.extras]\ngpu = ["app"]\n', "cli", "poetry add"),
        (HEAD + 'dynamic = ["dependencies"]\n', None, "project.dynamic"),
        (HEAD + 'dynamic = ["optional-dependencies"]\n', "cli", "project.dynamic"),
    ],
)
def test_a_list_that_would_hide_the_real_one_is_not_started(world, text, extra, said):
    world.publish("app", "1.0")
    world.publish("lib", "1.0")
    file = world.write("pyproject.toml", text)
    with as_if_started(world.folder, world.variables):
        report = wheelfit.add_requirements(["lib"], extra=extra)
    assert report.exit_code == 2 and said in f"{report.findings[0].message} {report.findings[0].fix}"
    assert file.read_text() == text


@pytest.fixture
def project(world):
    world.publish("app", "1.0")
    file = world.write("pyproject.toml", HEAD + 'dependencies = ["app"]\n')
    with as_if_started(world.folder, world.variables):
        assert wheelfit.lock_packages([]).ok
        yield file


def append_to(file):
    with file.open("a") as opened:
        opened.write("# mine\n")


@pytest.mark.parametrize("edited", ["pyproject.toml", "pylock.toml"])
def test_a_failed_add_keeps_an_edit_that_was_made_during_its_proof(world, project, edited):
    edits_and_fails = f"open({str(world.folder / edited)!a}, 'a').write('# mine\\n')\nraise ImportError"
    world.publish("broken", "1.0", files={"broken.py": edits_and_fails})
    other = world.folder / ({"pyproject.toml", "pylock.toml"} - {edited}).pop()
    before = other.read_bytes()

    report = wheelfit.add_requirements(["broken"])

    assert not report.ok
    assert (world.folder / edited).read_text().endswith("# mine\n")
    assert other.read_bytes() == before
    assert any(edited in finding.message and not finding.is_error for finding in report.findings)


@pytest.mark.parametrize("edited", ["pyproject.toml", "pylock.toml"])
def test_an_edit_that_was_made_while_it_locked_is_not_overwritten(world, project, edited):
    world.publish("lib", "1.0")
    world.server.intercept = lambda handler: "/simple/lib" in handler.path and append_to(world.folder / edited)
    before = {name: (world.folder / name).read_text() for name in ("pyproject.toml", "pylock.toml")}

    report = wheelfit.add_requirements(["lib"])

    assert [finding.cause.value for finding in report.findings if finding.is_error] == ["conflict"]
    assert {name: (world.folder / name).read_text() for name in before} == before | {
        edited: before[edited] + "# mine\n"
    }
    assert world.installed() == {}


def test_an_interrupted_add_puts_its_files_back(world, project):
    world.publish("lib", "1.0")
    project.chmod(0o640)
    os.unlink(world.folder / "pylock.toml")
    before = project.read_bytes()
    with (
        mock.patch("wheelfit.lock.relock.install_lock", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        wheelfit.add_requirements(["lib"])
    assert (project.read_bytes(), project.stat().st_mode & 0o777) == (before, 0o640)
    assert not (world.folder / "pylock.toml").exists()
