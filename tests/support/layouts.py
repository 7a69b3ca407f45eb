"""Seeded layouts of configuration files and variables, over loopback indexes. A version names the index that has it.

``WHEELFIT_TEST_SEEDS=500`` runs that many of each kind, in place of the few that CI runs.
"""

import json
import os
import random
import time
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from unittest import mock

import wheelfit
from tests.support.server import serving
from tests.support.wheels import make_wheel

INDEXES = ["public", "one", "two", "three", "four"]
FOLDERS = ["links-a", "links-b"]
NAMES = [f"pkg{number}" for number in range(12)]
ZONES = ["UTC0", "JST-9", "PST8"]
_NOW = datetime.now(timezone.utc)
# By major version. Some lie on another day in another zone, and the last ones are a few days old.
_UPLOADED = {
    1: datetime(2020, 1, 1, tzinfo=timezone.utc),
    2: datetime(2024, 3, 9, 20, tzinfo=timezone.utc),
    3: datetime(2024, 3, 10, 3, tzinfo=timezone.utc),
    4: datetime(2024, 3, 10, 20, tzinfo=timezone.utc),
    5: datetime(2024, 3, 11, 3, tzinfo=timezone.utc),
    6: _NOW - timedelta(days=10, hours=12),
    7: _NOW - timedelta(days=2, hours=12),
}


def seeds(usual):
    return range(int(os.environ.get("WHEELFIT_TEST_SEEDS", usual)))


@contextmanager
def stocked(folder):
    """Serve the indexes, and yield their common URL. The public one has every version of every package."""
    chance = random.Random(0)
    for minor, place in enumerate([*INDEXES, *FOLDERS]):
        for name in NAMES if place == "public" else chance.sample(NAMES, 6):
            majors = _UPLOADED if place == "public" else {1, *chance.sample(list(_UPLOADED), 3)}
            _publish(folder / place, name, {f"{major}.{minor}": _UPLOADED[major] for major in majors})
    with serving(folder) as server:
        yield server.url


def _publish(folder, name, dates):
    if folder.name in FOLDERS:
        for version in dates:
            make_wheel(folder, name, version)
        return
    files = []
    for version, date in dates.items():
        wheel = make_wheel(folder / name, name, version).name
        files.append({"filename": wheel, "url": wheel, "hashes": {}, "upload-time": f"{date:%Y-%m-%dT%H:%M:%SZ}"})
    page = {"meta": {"api-version": "1.1"}, "name": name, "files": files}
    (folder / name / "index.json").write_text(json.dumps(page))


def base_variables(folder, url, chance):
    """Return the variables of a machine with nothing configured. No tool can reach another host with them."""
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder / "home"),
        "XDG_CONFIG_DIRS": str(folder / "etc"),
        "TZ": chance.choice(ZONES),
        "HTTPS_PROXY": url,
        "WHEELFIT_MIRROR": url,
        "WHEELFIT_CACHE_DIR": str(folder / "cache"),
    }


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def described(folder, variables):
    """Return a layout as text, for the message of a test that fails."""
    files = [path for path in sorted(folder.rglob("*")) if path.suffix in (".toml", ".conf") and path.is_file()]
    texts = [f"--- {path.relative_to(folder)}\n{path.read_text()}" for path in files if "pylock" not in path.name]
    return "\n".join([*texts, *(f"{name}={value}" for name, value in variables.items())])


@contextmanager
def as_if_started(folder, variables):
    """Give this process a working folder, variables and a time zone."""
    before = os.getcwd()
    try:
        with mock.patch.dict(os.environ, variables, clear=True):
            os.chdir(folder)
            time.tzset()
            yield
    finally:
        os.chdir(before)
        time.tzset()


def target(**options):
    return wheelfit.Options(python_version="3.11", platform="linux", **options)


def chosen(report):
    """Return the versions of a plan, or None if nothing meets the request."""
    causes = {finding.cause.value for finding in report.findings if finding.is_error}
    assert causes <= {"not-found", "no-prebuilt-wheel", "conflict"}, report.findings
    return {package.name: package.version for package in report.packages} if report.ok else None
