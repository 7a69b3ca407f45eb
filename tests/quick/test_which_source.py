"""Which source code ``--build`` takes: it obeys the ranges and dates that a wheel would."""

from pathlib import Path

import pytest

from tests.support.market import WINDOW, have_torch
from tests.support.projects import commit, git
from wheelfit.findings import Cause, failure

RELEASES = {"1.3.9": "2021-07-10", "1.5.0": "2022-04-27", "1.6.0": "2022-07-12", "1.7.2": "2023-12-29"}
COMMITS = [
    ("2020-06-01", "v0.1"),
    ("2021-06-01", "v0.4"),
    ("2021-09-01", None),
    ("2022-03-01", "v0.6"),
    ("2025-01-01", None),
]


@pytest.fixture
def taken(monkeypatch):
    """The URLs of the source code that is chosen. The command stops there, as nothing in this tier is built."""
    urls = []

    def stop(url):
        urls.append(url.partition("#")[0])
        raise failure(Cause.INDEX_UNREACHABLE, "It was chosen.")

    monkeypatch.setattr("wheelfit.build.sources.Sources.extension_tree", lambda _, url: stop(url))
    monkeypatch.setattr("wheelfit.api.build.fetch", lambda url, _: stop(url))
    return urls


@pytest.mark.parametrize(
    ("words", "version"),
    [
        ("install mmcv-full --build", "1.7.2"),
        ("install mmcv-full>=1.3.8 mmpose --build", "1.5.0"),
        ("install mmdet mmpose --build", "1.5.0"),
        ("install mmcv-full tool --build", "1.6.0"),
        ("install mmcv-full -c limits.txt --build", "1.3.9"),
        ("install mmcv-full --as-of 2022-08-01 --build", "1.6.0"),
        ("install mmcv-full>1.4 --as-of 2020-01-01 --build", "1.5.0"),
        ("install mmcv-full --exclude-newer 2022-05-01 --build", "1.5.0"),
        ("build mmcv-full --as-of 2022-08-01", "1.6.0"),
    ],
)
def test_the_sdist(machine_with, taken, words, version):
    machine = machine_with()
    have_torch(machine, "1.11.0", "cpu")
    for release, date in RELEASES.items():
        machine.indexes.add("mmcv-full", f"mmcv-full-{release}.tar.gz", release.encode(), date)
    for name, release, highest in ("mmdet", "2.28.2", "1.8.0"), ("mmpose", "0.24.0", "1.5.0"):
        machine.indexes.publish(name, release, files={f"{name}/__init__.py": WINDOW.format("1.3.8", highest, "<=")})
    for name in ("setuptools", "yapf", "numpy"):
        machine.indexes.publish(name, "0.40")
    machine.have("torchvision", "0.12.0")
    machine.indexes.publish("tool", "1.0", ["mmcv-full<1.7"])
    Path("limits.txt").write_text("mmcv-full<1.4")
    said = machine.wheelfit(*words.split(), "--dry-run").said
    assert {url.rpartition("/")[2] for url in taken} == {f"mmcv-full-{version}.tar.gz"}, said


def test_with_no_sdist_it_still_says_why_no_wheel_fits(machine_with):
    machine = machine_with()
    have_torch(machine, "1.11.0", "cpu")
    machine.indexes.publish("mmcv-full", "1.7.2", tag="cp36-cp36m-linux_x86_64")
    without = machine.wheelfit("install", "mmcv-full").json["findings"][0]["message"]
    result = machine.wheelfit("install", "mmcv-full", "--build")
    assert result.causes() == ["not-found"] and without in result.said


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The commits, by date, of a vendor's repository in a mirror."""
    folder = tmp_path / "mirror/github.com/facebookresearch/detectron2.git"
    commits = {}
    for date, tag in COMMITS:
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{date}T12:00:00Z")
        commits[date] = commit(folder, {"setup.py": date}, tag)
    git(folder, "tag", "--annotate", "--message", "A release", "v0.5", commits["2021-09-01"])
    git(folder, "tag", "nightly")
    return commits


@pytest.mark.parametrize(
    ("torch", "words", "revision"),
    [
        ("1.8.1", "detectron2", ""),
        ("1.8.1", "detectron2>=0.4", ""),
        ("1.8.1", "detectron2>0.6", ""),
        ("1.8.1", "detectron2==0.4", "v0.4"),
        ("1.8.1", "detectron2<0.6", "v0.5"),
        ("1.8.1", "detectron2 --as-of 2021-10-01", "2021-09-01"),
        ("1.8.1", "detectron2>=0.6 --as-of 2021-10-01", ""),
        ("1.8.1", "detectron2<0.5 --exclude-newer 2021-10-01", "v0.4"),
        ("1.13.1", "detectron2 --as-of 2021-10-01", "2022-03-01"),
        ("1.13.1", "detectron2 --exclude-newer 2021-10-01", "2021-09-01"),
        ("1.8.1", "detectron2>=0.6 --exclude-newer 2021-10-01", None),
    ],
)
def test_the_revision_of_a_vendors_repository(machine_with, repository, taken, torch, words, revision):
    machine = machine_with()
    have_torch(machine, torch, "cpu")
    result = machine.wheelfit("build", *words.split(), "--dry-run", "--mirror", "mirror")
    if revision is None:
        assert result.causes() == ["not-found"] and not taken
    else:
        assert [url.partition("@")[2] for url in taken] == [repository.get(revision, revision)], result.said
