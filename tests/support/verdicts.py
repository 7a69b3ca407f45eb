"""What a row of the table of faults means, and how each command is held to it. Only the command line is used."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from tests.support.market import library, torch_files
from tests.support.projects import write_files
from tests.support.world import snapshot
from wheelfit.text import parse_toml

COMMANDS = ("install", "check --fix", "setup", "lock", "sync", "add", "step")
_INSTALL_A_LOCK = ("sync", "step")
_PROJECT_FILES = ("pyproject.toml", "pylock.toml", "requirements.txt", "environment.yml")
_PLACEHOLDER = re.compile(r"\b(PACKAGE|NAME|HOST|PATH|DIR|SOURCE|CAUSE)\b")

ACME = """
format = 1

[indexes.acme]
page = "https://wheels.acme.example/{device}/torch{torch_minor}/index.html"
packages = ["acme-ops"]

[packages.acme-ops]
compiled = ["acme_ops/_C.*"]
imports = ["acme_ops"]
checks = [{ op = "twice", code = "import acme_ops; result = acme_ops.twice(tensor([1, 2]))", expect = [2, 4] }]
"""
_TENSORS = """
float32 = float

class tensor(list):
    def __init__(self, data, dtype=None, device=None):
        super().__init__(data)

    def __mul__(self, factor):
        return tensor([number * factor for number in self])

    def sum(self):
        return tensor([sum(self)])

    def item(self):
        return self[0]
"""


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    requires: Sequence[str]
    files: Mapping[str, str]
    uploaded: str | None = None
    page: str | None = None
    """The vendor's page that lists it. With none, it is on pip's index."""
    library: str | None = None
    """The path of a compiled library in it."""

    def arguments(self):
        if not self.library:
            return {"requires": self.requires, "files": self.files}
        files = {**self.files, self.library: library()}
        return {"requires": self.requires, "files": files, "tag": "py3-none-manylinux1_x86_64"}


def wheel(release, requires=(), code="", files=(), **more):
    """Describe a wheel, such as ``"app 1.0"``, whose main module holds ``code``."""
    name, version = release.split()
    return Wheel(name, version, requires, {f"{name.replace('-', '_')}/__init__.py": code, **dict(files)}, **more)


def torch(version, on_pypi=False):
    """Describe a stand-in for torch, which has just enough of a tensor for the proof."""
    release, device = version.split("+")
    files = torch_files(release, device) | {"torch/__init__.py": _TENSORS}
    if on_pypi:
        return Wheel("torch", release, (), files)
    return Wheel("torch", version, (), files, page=f"download.pytorch.org/whl/{device}/torch")


def build(version, twice="values * 2", page="wheels.acme.example/cpu/torch2.4"):
    """Describe a build of the extension that ``ACME`` declares, for ``TORCH``."""
    code = f"def twice(values):\n    return {twice}\n"
    return wheel(f"acme-ops {version}", ["torch"], code, page=page, library="acme_ops/_C.so")


TORCH = torch("2.4.0+cpu")


@dataclass(frozen=True)
class Works:
    versions: str
    """What is installed then, as in ``app==1.0 -absent``."""
    after: str | None = None
    """The cause of a first attempt that fails. A command that installs a lock cannot retry, so it fails with that."""
    holds: Mapping[str, str] = field(default_factory=dict)
    """Installed files, and their texts."""
    untouched: str | None = None
    """As for a ``Fault``."""


@dataclass(frozen=True)
class Fails:
    cause: str
    code: int = 1
    advises: bool = False
    """Whether it has to print a command. Any that it prints has to work."""


@dataclass(frozen=True)
class NotMet:
    """By its nature, the command cannot meet the fault."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Fault:
    index: Sequence[Wheel]
    ask: Sequence[str]
    verdict: Works | Fails
    stage: str | None = None
    """``resolve`` if it shows before anything is installed; ``proof`` if only when code runs. ``lock`` finds both."""
    differs: Mapping[str, Works | Fails | NotMet] = field(default_factory=dict)
    """The commands that have another verdict."""
    installed: Sequence[Wheel] = ()
    table: str = ""
    """The lines of ``[tool.wheelfit]``."""
    catalog: str | None = None
    """A file for ``--indexes``."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Other files in the current folder."""
    conda: bool = False
    """Whether ``ask`` is the dependencies of an ``environment.yml``."""
    repository: Mapping[str, str] | None = None
    """The files that ``setup`` finds. By default they ask for ``ask``, and a script imports that."""
    broken: Sequence[str] = ()
    """The releases of ``index`` that ``check --fix`` finds. By default, it finds what ``install --no-check`` leaves."""
    replaced: str | None = None
    removed: str | None = None
    status: int | None = None
    """Damage to the index: a package's wheels are others, it is gone, or every request gets this HTTP status."""
    untouched: str | None = None
    """A text that is in no request and no lock."""
    takes_a_guess: bool = False
    """Whether a command that cures it would have to guess a package's name, so that none need be advised."""

    def verdict_of(self, command):
        verdict = self.differs.get(command, self.verdict)
        if command in _INSTALL_A_LOCK and isinstance(verdict, Works) and verdict.after:
            verdict = Fails(verdict.after)
        if command in ("lock", "sync") and isinstance(verdict, Fails) and self.stage == "proof":
            return replace(verdict, advises=not self.takes_a_guess)
        return verdict

    @property
    def depends_on_the_environment(self):
        """Whether it takes installed packages, which a scratch environment does not see."""
        return any(each.name != "torch" for each in self.installed)

    @property
    def names(self):
        return [re.match(r"[\w-]+", text)[0] for text in self.ask]


def cells(faults, is_wanted):
    """Return a parameter for each row and command that ``is_wanted``, and that can meet."""
    found = []
    for name, fault in faults.items():
        assert set(fault.differs) <= set(COMMANDS)
        for command in COMMANDS:
            if is_wanted(name, fault, command) and not isinstance(fault.verdict_of(command), NotMet):
                found.append(pytest.param(fault, command, id=f"{name}-{command}"))
    return found


class Meeting:
    """One command meets one fault.

    ``host`` has an environment (``prefix``, ``site``, ``have``), a current ``folder``, indexes (``publish``, ``vend``,
    ``replace_wheels``, ``remove_project``, ``answer_with``, ``requests``), and runs commands (``wheelfit``, and
    ``run_step`` if it can).
    """

    def __init__(self, host, fault, command):
        self._host, self._fault, self._command = host, fault, command
        self._verdict = fault.verdict_of(command)
        self._options = ["--indexes", "catalog.toml"] if fault.catalog else []
        self._request = [*(["-r", "environment.yml"] if fault.conda else fault.ask), *self._options]

    def run(self):
        self.prepare()
        ways = (self._install, self._check_fix, self._setup, self._lock, self._sync, self._add, self._step)
        dict(zip(COMMANDS, ways, strict=True))[self._command]()
        untouched = getattr(self._verdict, "untouched", None) or self._fault.untouched
        if untouched:
            assert [path for path in self._host.requests() if untouched in path] == [], f"{untouched} was requested"
            assert untouched not in self._project_files().get("pylock.toml", ""), f"the lock holds {untouched}"

    def prepare(self):
        """Publish the wheels, and write the current folder's files."""
        fault = self._fault
        for each in fault.index:
            if each.page:
                self._host.vend(each.page, each.name, each.version, **each.arguments())
            else:
                self._host.publish(each.name, each.version, uploaded=each.uploaded, **each.arguments())
        files = dict(fault.files)
        if fault.catalog:
            files["catalog.toml"] = fault.catalog
        if fault.table:
            files["pyproject.toml"] = f"[tool.wheelfit]\n{fault.table}\n"
        if fault.conda:
            files["environment.yml"] = f"dependencies: {list(fault.ask)}\n"
        write_files(self._host.folder, files)
        self._install_by_hand(each for each in fault.installed if each.name == "torch")

    # The commands

    def _install(self):
        self._bring_about()
        self._judge("install", *self._request)

    def _check_fix(self):
        self._install_by_hand(self._fault.installed)
        if self._fault.broken:
            self._install_by_hand(w for w in self._fault.index if f"{w.name} {w.version}" in self._fault.broken)
        else:
            self._succeed("install", *self._request, "--no-check")
        self._damage_the_index()
        self._judge("check", *self._fault.names, "--fix", *self._options)

    def _setup(self):
        fault = self._fault
        files = {"main.py": "".join(f"import {name.replace('-', '_')}\n" for name in fault.names)}
        if not fault.conda:
            files["requirements.txt"] = "\n".join(fault.ask)
        write_files(self._host.folder, fault.repository or files)
        self._bring_about()
        result = self._judge("setup", "--python", self._host.prefix.name, *self._options)
        if result.code == 0:
            self._follow(result.json["setup"]["lock"])
            self._require_locked()

    def _add(self):
        file = self._host.folder / "pyproject.toml"
        table = file.read_text() if file.exists() else ""
        file.write_text(f'[project]\nname = "paper"\nversion = "1"\ndependencies = []\n\n{table}')
        self._bring_about()
        if self._judge("add", *self._request).code == 0:
            assert len(parse_toml(file.read_text())["project"]["dependencies"]) >= len(self._fault.ask)
            self._require_locked()
            assert self._succeed("sync", "--locked").plan == {}

    def _lock(self):
        """Lock where the fault is, and then sync. The first of them that fails gives the verdict."""
        self._bring_about()
        before = self._state()
        result = self._host.wheelfit("lock", *self._request)
        if result.code != 0:
            self._require_verdict(["lock", *self._request], result, before)
            return
        assert self._fault.stage != "resolve", "lock did not refuse"
        assert result.json["locks"][0]["proof"] == "passed", result.err
        if self._fault.stage == "proof" and not self._fault.depends_on_the_environment:
            assert isinstance(self._verdict, Works), "lock did not find the fault"
        assert self._state()[0] == before[0], "lock changed the environment"
        self._succeed("lock", "--check")
        self._judge("sync", "--locked")
        locked = self._project_files()
        assert self._succeed("lock").json["locks"][0]["proof"] == "unchanged"
        assert self._project_files() == locked

    def _sync(self):
        self._lock_elsewhere()
        self._judge("sync")

    def _step(self):
        """A failed step leaves no layer, so it need not put anything back."""
        self._lock_elsewhere()
        result = self._host.run_step()
        causes = re.findall(r"error\[([\w-]+)\]", result.err)
        if isinstance(self._verdict, Fails):
            assert (result.code, causes[:1]) == (self._verdict.code, [self._verdict.cause]), result.err
        else:
            assert result.code == 0, result.err
            self._require_installed()

    # Setting the scene

    def _lock_elsewhere(self):
        """Lock as a machine would have that ran nothing: with only the same torch, and before the index's damage."""
        self._succeed("lock", *self._request, "--no-check")
        self._bring_about()

    def _bring_about(self):
        self._install_by_hand(self._fault.installed)
        self._damage_the_index()

    def _install_by_hand(self, wheels):
        for each in wheels:
            self._host.have(each.name, each.version, **each.arguments())

    def _damage_the_index(self):
        fault = self._fault
        shutil.rmtree(self._host.folder / "cache/wheelfit-v1", ignore_errors=True)
        if fault.replaced:
            self._host.replace_wheels(fault.replaced)
        if fault.removed:
            self._host.remove_project(fault.removed)
        if fault.status:
            self._host.answer_with(fault.status)

    # Judging

    def _succeed(self, *words):
        result = self._host.wheelfit(*words)
        assert result.code == 0, f"wheelfit {shlex.join(words)} failed:\n{result.err}"
        return result

    def _judge(self, *words):
        before = self._state()
        result = self._host.wheelfit(*words)
        self._require_verdict(list(words), result, before)
        return result

    def _require_verdict(self, words, result, before):
        verdict, said = self._verdict, f"wheelfit {shlex.join(words)} said:\n{result.err}"
        if isinstance(verdict, Works):
            assert (result.code, result.causes()) == (0, []), said
            self._require_installed()
            return
        causes = result.causes()
        if self._fault.broken and words[0] == "check":  # what is broken comes first, and then why it stays so
            causes = [cause for cause in causes if cause == verdict.cause] or causes
        assert (result.code, causes[:1]) == (verdict.code, [verdict.cause]), said
        assert self._state() == before, "a command that failed has changed something"
        self._require_working_advice(words, result)

    def _require_installed(self):
        stems = (path.stem.rsplit("-", 1) for path in self._host.site.glob("*.dist-info"))
        self._require_versions({name.replace("_", "-"): version for name, version in stems}, "installed")
        for path, text in self._verdict.holds.items():
            assert (self._host.site / path).read_text() == text, f"{path} holds another text"

    def _require_locked(self):
        lock = parse_toml((self._host.folder / "pylock.toml").read_text())
        self._require_versions({row["name"]: row["version"] for row in lock["packages"]}, "locked")

    def _require_versions(self, found, how):
        expected = dict((w[1:], None) if w[0] == "-" else w.split("==") for w in self._verdict.versions.split())
        assert {name: found.get(name) for name in expected} == expected, f"expected {expected}, but {how} are {found}"

    def _require_working_advice(self, failed, result):
        """Run each command that a failure printed, from the state in which the failure left things."""
        entries = [*result.json["findings"], *result.json["alternatives"]]
        lines = dict.fromkeys(entry["command"] for entry in entries if entry["command"])
        assert lines or not self._verdict.advises, f"no command was advised:\n{result.err}"
        for line in lines:
            assert sorted(shlex.split(line)[1:]) != sorted(failed), f"the command that failed was advised: {line}"
            with self._restored():
                last = self._follow(line)
                if failed[0] == "sync" and last[0] == "lock":  # a new lock is no cure until it has been installed
                    self._succeed(*failed)

    def _follow(self, line):
        """Run a printed line, which may join commands with ``&&``. Return the arguments of the last."""
        assert not _PLACEHOLDER.search(line), f"this cannot be run as it is printed: {line}"
        for part in line.split(" && "):
            program, *words = shlex.split(part)
            assert program == "wheelfit", f"the table can run no other program: {line}"
            result = self._host.wheelfit(*words)
            assert result.code == 0, f"the advice `{line}` failed:\n{result.err}"
        return words

    def _state(self):
        return snapshot(self._host.prefix), self._project_files()

    def _project_files(self):
        paths = (self._host.folder / name for name in _PROJECT_FILES)
        return {path.name: path.read_text() for path in paths if path.exists()}

    @contextmanager
    def _restored(self):
        site, files = self._host.site, self._project_files()
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(site, Path(scratch, "site"), symlinks=True)
            yield
            shutil.rmtree(site)
            shutil.move(copy, site)
        write_files(self._host.folder, dict.fromkeys(self._project_files()) | files)
