"""The same operations through wheelfit and through pip, and the differences between what they leave.

These differences are allowed, and no others:

- bytecode, which wheelfit does not write;
- ``INSTALLER``, wheelfit's ``provenance_url.json``, and its ``.wheelfit`` folder;
- the order of RECORD's rows, and the older spelling of the hash in ``direct_url.json``;
- the text of an entry point's launcher, of which the function that it imports and its mode are compared;
- a script that its wheel does not mark executable, which wheelfit marks so, as uv does;
- an empty folder that pip leaves behind;
- setuptools' ``build`` folder in a checkout, which wheelfit keeps elsewhere;
- what lies in ``.git``, of which the commit is compared.
"""

import base64
import csv
import hashlib
import json
import os
import random
import re
import shutil
import stat
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tests.support.projects import commit, git, setup_py, write_files
from tests.support.wheels import wheel_members, write_wheel
from tests.support.world import WHEELFIT, run

STEPS = int(os.environ.get("WHEELFIT_TEST_STEPS", "12"))
SEED = int(os.environ.get("WHEELFIT_TEST_SEED", "1"))
_NOT_COMPARED = re.compile(r"(.*/)?(__pycache__|\.wheelfit|[^/]*\.dist-info/(INSTALLER|provenance_url\.json))(/.*)?")


def current_pip(folder):
    """Return the folder of the newest pip, from the index that pip uses."""
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, "pip"]
    subprocess.run(download, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("pip-*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder / "pip"


@dataclass
class Side:
    """One installer's folder, with its environment in ``env`` and its checkouts in ``work``."""

    folder: Path
    command: list
    variables: dict

    @classmethod
    def pair(cls, folder, pip, variables):
        """Return pip's and wheelfit's. Their paths are of one length. pip needs a ``folder`` with a plain name."""
        ours, pips = folder / "wheelfit", folder / "with-pip"
        for each in ours, pips:
            (each / "work").mkdir(parents=True)
        by_pip = [pips / "env/bin/python", pip, "install", "-q", "--no-compile", "--disable-pip-version-check"]
        by_us = [*WHEELFIT, "install", "--no-check", "--python", ours / "env/bin/python"]
        plain = {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"}
        return cls(pips, by_pip, plain), cls(ours, by_us, plain)

    def install(self, *words, code=0):
        return run([*self.command, *words], self.variables, code, cwd=self.folder / "work")

    def state(self, unchanged=frozenset()):
        """Return each path's mode and content. Those among the ``stamps`` in ``unchanged`` are not read."""
        found = {}
        for name, path in self._paths():
            content = "as it was" if (name, _stamp(path)) in unchanged else self._content(path)
            found[name] = stat.filemode(path.lstat().st_mode), content
        return found

    def stamps(self):
        return {(name, _stamp(path)) for name, path in self._paths() if not path.is_dir()}

    def _paths(self):
        for parent, folders, files in os.walk(self.folder):
            for path in [Path(parent, name) for name in (*folders, *files)]:
                name = path.relative_to(self.folder).as_posix()
                is_build = path.name == "build" and any(path.glob("bdist.*"))
                if path.name in folders and (is_build or path.name == ".git"):
                    folders.remove(path.name)
                if not (is_build or _NOT_COMPARED.fullmatch(name)):
                    yield name, path

    def _content(self, path):
        if path.name == ".git":
            return git(path.parent, "rev-parse", "HEAD")
        if path.is_symlink():
            return self._portable(os.fsencode(os.readlink(path)))
        if path.is_dir():
            return None
        data = self._portable(path.read_bytes())
        if path.parent.suffix == ".dist-info" and path.name == "RECORD":
            return self._record(path)
        if path.parent.suffix == ".dist-info" and path.name == "direct_url.json":
            origin = json.loads(data)
            origin.get("archive_info", {}).pop("hash", None)
            return origin
        launcher = re.search(rb"(?m)^from (\S+) import \S+\n(?s:.*)sys\.exit\((\S+)\(\)\)\n\Z", data)
        return launcher.groups() if launcher and path.parent.name == "bin" else data

    def _portable(self, data):
        return data.replace(f"/{self.folder.name}/".encode(), b"/SIDE/")

    def _record(self, path):
        """Return its paths. Where a file's bytes may differ between the sides, its hash is held to its own file."""
        rows = {}
        for name, digest, _ in csv.reader(path.read_text().splitlines()):
            file = path.parents[1] / name
            if not _NOT_COMPARED.fullmatch(name):
                rows[name] = file.is_file() and (not digest or digest == _digest(file))
        return rows


def _stamp(path):
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _digest(file):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).rstrip(b"=").decode()


def differences(pips, ours):
    """Describe how two states differ, by path."""
    found = {}
    for name in sorted({*pips, *ours}):
        one, other = pips.get(name), ours.get(name)
        if one and other and isinstance(one[1], dict) and isinstance(other[1], dict):
            keys = [key for key in {*one[1], *other[1]} if one[1].get(key) != other[1].get(key)]
            one, other = ((mode, {key: rows.get(key) for key in keys}) for mode, rows in (one, other))
        if one != other and not _is_allowed(name, pips, ours):
            found[name] = f"pip: {str(one)[:300]}; wheelfit: {str(other)[:300]}"
    return found


def _is_allowed(name, pips, ours):
    if name not in pips:
        return False
    mode, content = pips[name]
    if name not in ours:
        inside = (value for path, value in pips.items() if path.startswith(f"{name}/"))
        return mode.startswith("d") and all(inner.startswith("d") for inner, _ in inside)
    return name.startswith("env/bin/") and (ours[name][0].replace("x", "-"), ours[name][1]) == (mode, content)


class Series:
    """Seeded packages on an index, in folders and in git, and operations on them."""

    WHEELS, FOLDERS, VERSIONS = ("alpha", "beta-two", "gamma"), ("delta", "epsilon"), ("1.0", "2.0", "3.0")

    def __init__(self, world, sides, seed):
        self.world, self.sides, self.chance = world, sides, random.Random(seed)
        self.repository = sides[0].folder.with_name("zeta")
        self._written = dict.fromkeys(self.FOLDERS, ())
        self._files = {}
        self._kinds = []
        for number, name in enumerate(self.WHEELS):
            for version in self.VERSIONS:
                self._publish(name, version, self._some(self.WHEELS[number + 1 :]))
        old = {}
        for version in self.VERSIONS:
            new = self._project("zeta", version)
            commit(self.repository, dict.fromkeys(old) | new, f"v{version}")
            old = new

    def run(self, steps, first=()):
        """Fail at the first step after which the sides differ. ``first`` holds operations to begin with."""
        done, unchanged = [], [side.stamps() for side in self.sides]
        for words in chain(first, (self._next() for _ in range(steps))):
            done.append(words)
            for side in self.sides:
                side.install(*words, "--no-build-isolation")
            states = [side.state(stamps) for side, stamps in zip(self.sides, unchanged, strict=True)]
            assert differences(*states) == {}, "after:\n" + "\n".join(" ".join(words) for words in done)

    def _next(self):
        """Return an operation. Each kind comes once before any comes again."""
        pick = self.chance.choice
        if not self._kinds:
            self._kinds = ["pin", "pin", "upgrade", "reinstall", "file", "folder", "folder", "editable", "editable"]
            self._kinds += ["git", "editable git", "editable git"]
            self.chance.shuffle(self._kinds)
        kind, name, version = self._kinds.pop(), pick(self.WHEELS), pick(self.VERSIONS)
        if kind in ("folder", "editable"):
            self._edit(folder := pick(self.FOLDERS), version)
            return ["-e", f"./{folder}"] if kind == "editable" else [f"./{folder}"]
        url = f"git+{self.repository.as_uri()}@v{version}#egg=zeta"
        return {
            "pin": [f"{name}=={version}"],
            "upgrade": ["--upgrade", name],
            "reinstall": ["--force-reinstall", "--no-deps", f"{name}=={version}"],
            "file": ["--force-reinstall", "--no-deps", str(self._files[name, version])],
            "git": [url],
            "editable git": ["-e", url],
        }[kind]

    def _some(self, items):
        return [item for item in items if self.chance.random() < 0.5]

    def _publish(self, name, version, requires):
        module = name.replace("-", "_")
        data, mark = f"{module}-{version}.data", f"# {name} {version}\n"
        odd = [
            f"{module}/sub/deep/mod.py",
            f"{module}/mesh.obj",
            f"{module}/native.so",
            f"{module}/with space and ü.txt",
            f"{module}/.hidden",
            f"{module}/_vendor/other-1.0.dist-info/NOTICE",
            f"{module}_single.py",
            f"{module}.pth",
            f"{module}.libs/libx.so.1",
            f"space/{module}/__init__.py",
            f"{module}-{version}.dist-info/licenses/LICENSE",
            f"{data}/data/share/{module}/notes.txt",
            f"{data}/data/share/common/{module}.json",
            f"{data}/data/etc/{module}.conf",
            f"{data}/headers/{module}.h",
            f"{data}/purelib/{module}_pure.py",
            f"{data}/platlib/{module}_plat/__init__.py",
            self.chance.choice([f"{module}/shape", f"{module}/shape/inner.py"]),
        ]
        files = dict.fromkeys([f"{module}/__init__.py", *self._some(odd)], mark)
        scripts = {"py": "#!python\n", "sh": "#!/bin/sh\n", "gui": "#!pythonw\n", "flag": "#!python -u\n", "bare": ""}
        files |= {f"{data}/scripts/{module}-{kind}": scripts[kind] + mark for kind in self._some(scripts)}
        points = [f"[console_scripts]\n{name} = {module}:main\n", f"[gui_scripts]\n{name}.ui = {module}.ui:App.run\n"]
        filename, members = wheel_members(name, version, requires, files, entry_points="".join(self._some(points)))
        self._files[name, version] = write_wheel(self.world.served / "files" / filename, members)
        self.world.list_file(name, self._files[name, version])

    def _project(self, name, version):
        """Return the files of a setuptools project in one of its layouts."""
        package, package_dir, home = self.chance.choice(
            [
                (name, {}, name),
                (name, {"": "src"}, f"src/{name}"),
                (name, {"": "python/src"}, f"python/src/{name}"),
                (name, {name: "code"}, "code"),
                (f"space.{name}", {}, f"space/{name}"),
            ]
        )
        inner = ["extra.py", "mesh.obj", "fast.cpython-311-x86_64-linux-gnu.so", "data/table.csv"]
        files = {f"{home}/{file}": f"# {self.chance.random()}\n" for file in ["__init__.py", *self._some(inner)]}
        files |= {"tool": "#!/usr/bin/env python\nprint()\n", "notes.txt": version, "api.h": version}
        optional = {
            "scripts": ["tool"] if name == "delta" else [],
            "data_files": [(f"share/{name}", ["notes.txt"])],
            "headers": ["api.h"],
            "entry_points": {"console_scripts": [f"{name} = {package}:main"]},
            "install_requires": self._some(self.WHEELS),
        }
        fields = {key: optional[key] for key in self._some(optional)}
        fields |= {"packages": [package], "package_dir": package_dir, "package_data": {"": ["*.obj", "*.so", "data/*"]}}
        return files | {"setup.py": setup_py(name, version, **fields)}

    def _edit(self, name, version):
        files = self._project(name, version)
        for side in self.sides:
            folder = write_files(side.folder / "work" / name, dict.fromkeys(self._written[name]) | files)
            shutil.rmtree(folder / "build", ignore_errors=True)  # pip would install deleted modules from it
        self._written[name] = tuple(files)
