"""Indexes in memory, and the command line run on them in this process. There is no socket, no child and no torch."""

import hashlib
import io
import os
import tarfile
import zipfile
from functools import cache
from unittest.mock import Mock
from urllib.parse import quote

import httpx

from tests.quick import proof
from tests.support.guard import Guard
from tests.support.in_process import load_catalog_once, replace_everywhere, run_in_process
from tests.support.market import stock
from tests.support.wheels import wheel_members, write_wheel
from wheelfit.catalog.load import load_catalog
from wheelfit.check.runner import Worker, run_steps
from wheelfit.target.describe import markers_for
from wheelfit.target.detect import detect, driver_to_use, missing_libraries, read_torch
from wheelfit.target.intel import intels_or
from wheelfit.target.model import Driver, Environment, LiveTarget
from wheelfit.target.prefetch import ask_ahead
from wheelfit.transaction.venv import create_environment

INDEX, MIRROR = "http://index.test", "http://mirror.test"


class Indexes:
    """pip's index, as JSON with ``.metadata`` files; and the vendors' pages, as bare HTML on a mirror."""

    def __init__(self):
        self.files, self.projects, self.pages, self.seen = {}, {}, {}, []
        self.status = None
        """If set, the answer to every request."""

    def copy(self):
        other = Indexes()
        other.files, other.projects, other.pages = dict(self.files), dict(self.projects), dict(self.pages)
        return other

    def publish(self, name, version, requires=(), yanked=False, uploaded=None, **wheel):
        filename, members = wheel_members(name, version, requires, **wheel)
        self.files[f"/files/{filename}.metadata"] = next(
            v for k, v in members.items() if k.endswith("/METADATA")
        ).encode()
        fields = {"yanked": yanked, "requires-python": wheel.get("python"), "core-metadata": True}
        self.add(name, filename, write_wheel(io.BytesIO(), members).getvalue(), uploaded, **fields)

    def publish_sdist(self, name, version, uploaded=None):
        """Nothing in this tier is built, so it is empty."""
        tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz").close()
        self.add(name, f"{name}-{version}.tar.gz", data.getvalue(), uploaded)

    def add(self, name, filename, data, uploaded=None, **fields):
        self.files[f"/files/{filename}"] = data
        fields |= {
            "url": f"/files/{quote(filename)}",
            "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
            "size": len(data),
        }
        fields |= {"upload-time": f"{uploaded}T12:00:00.000000Z"} if uploaded else {}
        self.projects[name] = (*self.projects.get(name, ()), {"filename": filename, **fields})

    def vend(self, folder, name, version, requires=(), uploaded=None, **wheel):
        filename, members = wheel_members(name, version, requires, **wheel)
        self.files[f"/{folder}/{filename}"] = write_wheel(io.BytesIO(), members).getvalue()
        page = f"/{folder}" if folder.endswith(".html") else f"/{folder}/"
        date = f' data-upload-time="{uploaded}T12:00:00Z"' if uploaded else ""
        link = f'<a href="https://{quote(folder)}/{quote(filename)}"{date}>x</a>'
        self.pages[page] = self.pages.get(page, "") + link

    def answer(self, request):
        self.seen.append(path := request.url.path)
        if self.status:
            return httpx.Response(self.status)
        if request.url.host == "index.test" and (files := self.projects.get(path.removeprefix("/simple/").rstrip("/"))):
            return httpx.Response(200, json={"files": files})
        if page := self.pages.get(path.removesuffix("index.html")):
            return httpx.Response(200, html=page)
        return (
            httpx.Response(200, stream=httpx.ByteStream(self.files[path]))
            if path in self.files
            else httpx.Response(404)
        )


@cache
def market():
    return stock(Indexes())


def _site_of(python):
    return python.parents[1] / "lib/python3.10/site-packages"


def _create_environment(_base, folder, with_pip=False):
    python = folder / "bin/python"
    _site_of(python).mkdir(parents=True)
    python.parent.mkdir()
    python.touch()
    (folder / "pyvenv.cfg").touch()
    return python


class Machine:
    """A Linux with Python 3.10 and no GPU. Its active environment is a plain folder, and ``proof.py`` runs its code."""

    def __init__(self, folder, indexes, monkeypatch, capsys):
        self.folder, self.indexes, self._capsys = folder, indexes, capsys
        self.prefix = folder / "env"
        self.site = _site_of(_create_environment(None, self.prefix))
        self.nvidia = self.amd = self.intel = Driver()
        self.guard = Guard(folder)
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{INDEX}/simple",
            "VIRTUAL_ENV": str(self.prefix),
            "WHEELFIT_MIRROR": MIRROR,
            "XDG_DATA_HOME": str(folder / ".data"),
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(folder)
        replace_everywhere(monkeypatch, load_catalog, load_catalog_once)
        self._replace_network_and_children(monkeypatch)

    def _replace_network_and_children(self, monkeypatch):
        client = httpx.Client(transport=httpx.MockTransport(self.indexes.answer))
        monkeypatch.setattr("wheelfit.network.client.Client._client", lambda *_, **__: client)
        monkeypatch.setattr("wheelfit.target.conda.program", lambda: None)
        for original, replacement in {
            detect: self._detect,
            create_environment: _create_environment,
            ask_ahead: lambda *_: None,
            missing_libraries: lambda *_: [],
            run_steps: lambda job, steps, *_, **__: proof.run_steps(_site_of(job.python), job, steps),
            Worker: lambda *_: Mock(),
        }.items():
            replace_everywhere(monkeypatch, original, replacement)

    def _detect(self, python):
        """Every Python is that of the active environment, but for those of the environments that were made here."""
        if not (python.is_relative_to(self.folder) and _site_of(python).is_dir()):
            python = self.prefix / "bin/python"
        prefix, site = python.parents[1], _site_of(python)
        scheme = dict.fromkeys(("purelib", "platlib"), site)
        scheme |= {"scripts": prefix / "bin", "data": prefix, "headers": prefix / "include"}
        path = (
            site,
            *((site / line).resolve() for file in site.glob("*.pth") for line in file.read_text().splitlines()),
        )
        markers = markers_for("3.10.14", "linux", "x86_64")
        torch = next(filter(None, (read_torch(folder / "torch") for folder in path)), None)
        driver = intels_or(driver_to_use(self.nvidia, self.amd, torch), self.intel, torch)
        here = Environment(python, prefix, scheme, path, virtual=True, driver=driver)
        return LiveTarget("3.10.14", "linux", "x86_64", markers, "2.35", torch=torch, driver=driver, environment=here)

    def have(self, name, version, requires=(), **wheel):
        with zipfile.ZipFile(write_wheel(io.BytesIO(), wheel_members(name, version, requires, **wheel)[1])) as archive:
            archive.extractall(self.site)

    def wheelfit(self, *words):
        return run_in_process([*words, "--json"], self.guard, self._capsys)
