"""A real virtual environment, an index and a mirror on loopback, and wheelfit run on them as a user runs it."""

import hashlib
import html
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import venv
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from tests.support.fork_server import ForkServers
from tests.support.guard import SECRET, USER, Guard
from tests.support.native import torch_folder
from tests.support.wheels import make_buildable, make_wheel

ROOT = Path(__file__).parents[2]
WHEELFIT = [sys.executable, "-m", "wheelfit"]
_INHERITED = ("PATH", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "OPENBLAS_CORETYPE")
_MEASURED = ("COVERAGE_PROCESS_CONFIG",)  # under coverage, this makes each child measure itself


def _inherited():
    return {name: os.environ[name] for name in (*_INHERITED, *_MEASURED) if name in os.environ}


_FORK_SERVERS = ForkServers(_inherited())


def snapshot(folder):
    """Every name, mode, link and byte below a folder."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink():
                content = os.readlink(path)
            else:
                content = None if path.is_dir() else hashlib.blake2b(path.read_bytes()).hexdigest()
            found[str(path.relative_to(folder))] = path.lstat().st_mode, content
    return found


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def causes(self, severity="error"):
        return [finding["cause"] for finding in self.json["findings"] if finding["severity"] == severity]

    @property
    def said(self):
        return "\n".join(f"{finding['message']}\n{finding['fix'] or ''}" for finding in self.json["findings"])

    @property
    def plan(self):
        """What changes, as name → version; a removal is None."""
        changes = [package for package in self.json["packages"] if package["action"] != "keep"]
        return {package["name"]: None if package["action"] == "remove" else package["version"] for package in changes}

    def statuses(self, package):
        return {(c["op"], c["device"]): c["status"] for c in self.json["checks"] if c["package"] == package}


def run(command, variables, code=None, **more):
    done = subprocess.run([*map(str, command)], env=variables, capture_output=True, text=True, **more)
    return _result(done, code)


def _run_wheelfit(words, variables, code, folder):
    done = _FORK_SERVERS.run(words, variables, folder)
    if done is None:
        return run([*WHEELFIT, *words], variables, code, cwd=folder)
    return _result(done, code)


def _result(done, code):
    result = Result(done.returncode, done.stdout, done.stderr)
    assert "Traceback" not in result.err and "internal-error" not in result.err, result.err
    assert code is None or result.code == code, f"exit {result.code}\n{result.err}\n{result.out}"
    return result


class World:
    def __init__(self, folder, server):
        self.folder = folder
        self.server = server
        self.served = folder / "served"
        self.prefix = folder / "env"
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin/python"
        self.site = next(self.prefix.glob("lib/python3.*/site-packages"))
        self._files = {}
        self.reports = []
        self.guard = Guard(folder, unwatched=[self.served])
        # What other programs keep for themselves: conda, and the rustc that pip asks for its version.
        self.guard.allow("home/.conda", "home/.mamba", "home/.cache/conda", "home/.local/share/mamba", "home/.rustup")
        self._jobs = []
        self.variables = _inherited() | {
            "HOME": str(folder / "home"),
            "VIRTUAL_ENV": str(self.prefix),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{server.url}/simple".replace("://", f"://{USER}:{SECRET}@"),
            "PIP_RETRIES": "1",
            "UV_NO_SYSTEM_CONFIG": "1",
            "WHEELFIT_MIRROR": server.url,
            "WHEELFIT_CACHE_DIR": str(folder / "cache"),
        }

    def wheelfit(self, *words, code=0, **variables):
        """With ``--json``."""
        result = self.plainly(*words, "--json", code=code, **variables)
        self.reports.append(([*map(str, words)], result.json))
        return result

    def plainly(self, *words, code=0, **variables):
        merged = {name: str(value) for name, value in (self.variables | variables).items() if value is not None}
        command = partial(_run_wheelfit, words, merged, code, self.folder)
        if any(job.poll() is None for job in self._jobs):  # their changes could not be told from this one's
            return command()
        return self.guard.run(words, merged, command)

    def follow_advice(self, *words, code=1, works=None, **variables):
        """Run a command that fails, and then each command that it prints, in a shell and from the same start.

        Each must succeed, and ``works`` must then run. Returns those commands.
        """
        report = self.wheelfit(*words, code=code, **variables).json
        errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
        lines = [entry["command"] for entry in (*errors, *report["alternatives"]) if entry["command"]]
        assert lines and shlex.join(["wheelfit", *map(str, words)]) not in lines
        variables = self.variables | {name: str(value) for name, value in variables.items()}
        variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
        for line in dict.fromkeys(lines):
            before = self.snapshot()
            assert not re.search(r"\b(PACKAGE|NAME|HOST|PATH|DIR|SOURCE)\b", line), line
            run(["sh", "-c", line], variables, 0, cwd=self.folder)
            if self.snapshot() != before:
                self.evaluate(works or "")
                self.wheelfit("undo")
        return list(dict.fromkeys(lines))

    def start(self, *words, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A background job ignores these.
        pipes["preexec_fn"] = lambda: [signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)]
        job = subprocess.Popen([*WHEELFIT, *map(str, words)], env=self.variables | variables, cwd=self.folder, **pipes)
        self._jobs.append(job)
        return job

    def evaluate(self, code):
        return run([self.python, "-B", "-c", code], self.variables, 0).out.strip()

    def error_of(self, code):
        """What a user's program that must fail prints."""
        done = subprocess.run([self.python, "-B", "-c", code], env=self.variables, capture_output=True, text=True)
        assert done.returncode == 1, done.stderr
        return done.stderr

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def publish(self, name, version, requires=(), yanked=False, uploaded=None, **wheel):
        """A wheel on pip's index."""
        path = make_wheel(self.served / "files", name, version, requires, **wheel)
        return self.list_file(name, path, yanked, wheel.get("python"), uploaded)

    def publish_sdist(self, name, version, *arguments, **sdist):
        return self.list_file(name, make_buildable(self.served / "files", name, version, *arguments, **sdist))

    def list_file(self, name, path, yanked=False, python=None, uploaded=None):
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        url = f"../../files/{quote(path.name)}"
        entry = {"filename": path.name, "url": url, "hashes": {"sha256": sha256}, "size": path.stat().st_size}
        files = self._files.setdefault(name, {})
        files[path.name] = entry | {"yanked": yanked, "requires-python": python}
        files[path.name] |= {"upload-time": f"{uploaded}T12:00:00.000000Z"} if uploaded else {}
        page = self.served / "simple" / name
        page.mkdir(parents=True, exist_ok=True)
        (page / "index.json").write_text(json.dumps({"meta": {"api-version": "1.1"}, "files": [*files.values()]}))
        (page / "index.html").write_text("".join(map(_anchor, files.values())))
        return path

    def vend(self, folder, name, version, requires=(), **wheel):
        """A wheel on a vendor's page at ``https://FOLDER/index.html``: no hashes, as the vendors write them."""
        path = make_wheel(self.served / folder, name, version, requires, **wheel)
        names = sorted(wheel.name for wheel in path.parent.glob("*.whl"))
        (path.parent / "index.html").write_text("".join(f'<a href="./{quote(n)}">./{n}</a><br>\n' for n in names))
        return path

    def have(self, name, version, requires=(), site=None, **wheel):
        """Installed by some other tool."""
        with zipfile.ZipFile(make_wheel(self.folder / "had", name, version, requires, **wheel)) as archive:
            archive.extractall(site or self.site)

    def share_torch(self):
        """The tests' own torch, seen as a parent environment's is."""
        (self.site / "parent.pth").write_text(f"{torch_folder().parent}\n")

    def installed(self):
        return dict(path.stem.replace("_", "-").rsplit("-", 1) for path in self.site.glob("*.dist-info"))

    def snapshot(self):
        return snapshot(self.prefix)


def _anchor(entry):
    yanked = "" if entry["yanked"] is False else f' data-yanked="{"" if entry["yanked"] is True else entry["yanked"]}"'
    python = f' data-requires-python="{html.escape(entry["requires-python"])}"' if entry["requires-python"] else ""
    return f'<a href="{entry["url"]}#sha256={entry["hashes"]["sha256"]}"{yanked}{python}>{entry["filename"]}</a>\n'
