"""Reads damaged copies of a sample, under a cap on memory and time: ``python -m tests.support.fuzz NAME DIR``."""

import json
import os
import random
import resource
import signal
import sys
from pathlib import Path

from wheelfit.catalog.load import load_catalog
from wheelfit.command import Command
from wheelfit.findings import WheelfitError, bad_input
from wheelfit.lock.read import read_lock
from wheelfit.network.links import parse_list
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.request.poetry import marker_environment
from wheelfit.request.poetry_lock import PoetryLock
from wheelfit.request.project import Project
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
from wheelfit.survey.extras import Hardware
from wheelfit.survey.metadata import stated_project
from wheelfit.survey.survey import Survey
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Target

MEMORY = 1 << 30
CPU_SECONDS_A_FILE = 10
TARGET = Target("3.10", "linux", "x86_64", markers_for("3.10", "linux", "x86_64"))
CATALOG = load_catalog()
ASSET = {"name": "a-1-py3-none-any.whl", "browser_download_url": "https://h.example/a-1-py3-none-any.whl", "size": 1}
SAMPLES = {
    "environment.yml": """name: a
dependencies:
  - python=3.10
  - pytorch::pytorch=1.13=py3.10_cuda11.7_0
  - numpy>=1.20,<2|2.1
  - pip:
    - mmcv==2.0
""",
    "conda-list.txt": """@EXPLICIT
https://h.example/linux-64/numpy-1.2-py310_0.conda
scipy=1.9=py310_0
six 1.1 pypi_0
""",
    "requirements.txt": """six @ file:///tmp/build/80754af9/six_1/work
ufw==0.36
torch==2.1.0+cu118 ; os_name == 'posix'
""",
    "poetry/pyproject.toml": """[tool.poetry]
name = "a"
[tool.poetry.dependencies]
python = "^3.9"
six = { version = "~1.16 || ^2", extras = ["x"], markers = "os_name == 'posix'" }
""",
    "poetry.lock": """[[package]]
name = "six"
version = "1.16.0"
groups = ["main"]
markers = { main = "os_name == 'posix'" }
files = [{ file = "six.whl", hash = "sha256:00" }]
source = { type = "legacy", url = "https://h.example/simple", reference = "own" }
[[package]]
name = "b"
version = "1"
python-versions = ">=3.8"
source = { type = "git", url = "https://h.example/b.git", reference = "main", resolved_reference = "abc" }
[metadata]
lock-version = "2.1"
""",
    "pixi.toml": """[workspace]
platforms = ["linux-64", { name = "gpu", platform = "linux-64" }]
[dependencies]
six = { version = "1.16.*|>=2,<3", channel = "conda-forge" }
[target.unix.pypi-dependencies]
b = { version = ">=1", extras = ["x"], index = "https://h.example/simple" }
[pypi-options]
index-url = "https://h.example/simple"
find-links = [{ url = "https://h.example/links" }]
""",
    "uv/pyproject.toml": """[project]
name = "a"
requires-python = ">=3.9"
dependencies = ["six[x]>=1"]
[dependency-groups]
dev = ["b", { include-group = "more" }]
more = ["c"]
[tool.uv]
override-dependencies = ["six<2"]
sources = { six = { index = "own" } }
index = [{ name = "own", url = "https://h.example/simple", explicit = true }]
[tool.wheelfit]
group = ["dev"]
as-of = "2024-01-01"
targets.server = { python-version = "3.12", gpu = ["A100"] }
""",
    "setup.cfg": """[metadata]
name = a
[options]
python_requires = >=3.8
install_requires =
    six>=1
    b; os_name=='nt'
""",
    "setup.py": "from setuptools import setup\nsetup(name='a', install_requires=['six>=1'], python_requires='>=3')\n",
    "README.md": """```sh
conda create -n a python=3.8 pytorch=1.9 cudatoolkit=11.1
git clone https://h.example/b.git && cd b && python setup.py develop
pip install mmcv-full==1.4.0+cu111 -f https://h.example/cu111 \\
  -r requirements.txt
```
Or `mim install mmdet`.
""",
    "pylock.toml": (Path(__file__).parents[1] / "formats/pylock.1.toml").read_text(),
    "releases.json": json.dumps([{"tag_name": "v1", "assets": [ASSET]}]),
}


def mutations(text, seed, count=150):
    rng = random.Random(seed)
    for _ in range(count):
        letters = list(text)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(letters))
            letters[at : at + rng.randint(0, 6)] = rng.choices("\"'[]{}<>=@#:/\\.,;-\n \0é01a", k=rng.randint(0, 3))
        yield "".join(letters)


def stretched(text, seed, count):
    """Each has a few letters many times over, and often a stray one after them. That shows up a slow pattern."""
    rng = random.Random(seed)
    for _ in range(count):
        start = rng.randrange(len(text))
        end = start + rng.randint(1, 3)
        yield text[:start] + text[start:end] * 30_000 + rng.choice(["", "", "(", "é"]) + text[end:]


def read(file):
    """Return what was found in a file that is searched. Any other is read whole, or refused."""
    if file.name == "README.md":
        return Survey(file.parent, CATALOG).repository(Hardware(TARGET, CATALOG.torches)).hints
    if file.name in ("setup.py", "setup.cfg"):
        return stated_project(file)
    if file.name == "poetry.lock":
        return PoetryLock.read(file).pins([], {"main"}, marker_environment(TARGET.markers, set()))
    if file.name == "releases.json":
        try:
            return parse_list(file.read_text("utf-8"), "https://h.example/")
        except ValueError as error:
            raise bad_input(str(error)) from None
    if file.name == "pylock.toml":
        read_lock(file, lambda: TARGET)
    else:
        project = Project.at(file.parent)
        command = Command("install", requirement_files=[file])
        options = project.options(Options(), locking=True)
        request_for(Settings(command, project, options, CATALOG, frozenset(), Observer(), ()), TARGET, relaxes=True)
    return None


def main(name, folder, count=100, seed=1):
    """Print how many were refused or read otherwise. A file that crashes, or takes too long, stays in the folder."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    os.chdir(folder)
    file, sample, noticed = Path(Path(name).name), SAMPLES[name], 0

    def read_in_time(text):
        file.write_text(text, "utf-8")
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_A_FILE)
        return read(file)

    whole = read_in_time(sample)
    assert read_in_time(sample) == whole
    for text in (*mutations(sample, seed, int(count)), *stretched(sample, seed, int(count) // 4)):
        try:
            noticed += read_in_time(text) != whole
        except WheelfitError:
            noticed += 1
    print(noticed)


if __name__ == "__main__":
    main(*sys.argv[1:])
