"""What scenario tables cannot say."""

import json
import random
import sys

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

import wheelfit
from tests.support.market import CP310, have_torch, library, stock
from tests.support.wheels import make_archive
from tests.support.world import snapshot
from wheelfit.findings import Cause, WheelfitError
from wheelfit.network.links import parse_page
from wheelfit.util.dates import cutoff, written


def test_metadata_files_are_read_in_place_of_wheels(machine_with):
    machine = machine_with()
    machine.indexes.publish("app", "1.0", ["lib"])
    machine.indexes.publish("lib", "1.0")
    assert machine.wheelfit("install", "app", "--dry-run").plan == {"app": "1.0", "lib": "1.0"}
    assert {path.rpartition(".")[2] for path in machine.indexes.seen if path.startswith("/files/")} == {"metadata"}


def test_a_metadata_file_that_is_not_there_falls_back_to_the_wheel(machine_with):
    machine = machine_with()
    machine.indexes.publish("app", "1.0", ["lib"])
    machine.indexes.publish("lib", "1.0")
    del machine.indexes.files["/files/app-1.0-py3-none-any.whl.metadata"]
    assert machine.wheelfit("install", "app", "--dry-run").plan == {"app": "1.0", "lib": "1.0"}


def test_an_observer_hears_the_plan_and_planning_changes_nothing(machine_with):
    class Listener(wheelfit.Observer):
        def planned(self, packages):
            heard.extend(packages)

        def download_ended(self, name):
            downloads.append(name)

    machine, heard, downloads = machine_with(stocked=True), [], []
    have_torch(machine, "2.1.2", "cu121")
    before = snapshot(machine.site)
    report = wheelfit.install_packages("mmcv", dry_run=True, observer=Listener())
    assert report.ok and heard == report.packages and snapshot(machine.site) == before
    assert any(name.startswith("mmcv-2.2.0") for name in downloads)


def test_advice_is_aimed_at_the_named_environment_for_api_callers_too(machine_with):
    machine_with(stocked=True)
    report = wheelfit.find_wheels("mmcv", wheelfit.Options(python=sys.executable))
    assert report.findings[0].advice.command[:4] == ("find", "mmcv", "--all", "--python")


def test_libraries_that_are_each_for_one_gpu_generation_are_alternatives(machine_with):
    machine = machine_with(stocked=True)
    have_torch(machine, "2.11.0", "cu130")
    files = {
        f"flashinfer_jit_cache/jit_cache/{name}/k.so": library(arch) for name, arch in (("plain", 80), ("hopper", 90))
    }
    machine.indexes.vend(
        "flashinfer.ai/whl/cu130/flashinfer-jit-cache", "flashinfer-jit-cache", "0.5+cu130", files=files
    )
    words = "install", "flashinfer-jit-cache", "--dry-run", "--no-deps"
    assert machine.wheelfit(*words, "--gpu", "8.6", "--gpu", "9.0").causes() == []
    assert set(machine.wheelfit(*words, "--gpu", "8.6", "--gpu", "12.0").causes()) == {"arch-not-built"}


def commands(result):
    return {a["kind"]: a["command"].partition("wheelfit install ")[2] for a in result.json["alternatives"]}


@pytest.mark.parametrize("python", ["3.11", "3.12"])
def test_a_range_is_kept_and_the_python_that_has_wheels_is_offered(machine_with, python):
    machine = machine_with()
    stock(machine.indexes, CP310)
    offered = commands(machine.wheelfit("install", "mmdet<3", "--dry-run", "--python-version", python))
    assert "version" not in offered and offered["python"].startswith("'mmdet<3' torch==1.13.1 --python ")


def test_the_python_is_named_where_it_is_the_obstacle(machine_with):
    machine = machine_with()
    machine.indexes.vend("download.pytorch.org/whl/cu117/torch", "torch", "1.13.1+cu117", tag=CP310)
    machine.indexes.publish("numpy", "1.26")
    result = machine.wheelfit("install", "torch==1.13.1+cu117", "--dry-run", "--python-version", "3.12")
    assert "3.10" in result.said and "--torch-backend" not in result.said
    assert commands(result)["python"].startswith("torch==1.13.1 --torch-backend cu117 --python ")


def test_find_names_the_python_that_has_a_wheel(machine_with):
    machine = machine_with()
    stock(machine.indexes, CP310)
    advised = machine.wheelfit("find", "mmcv", "--all", "--python-version", "3.11").json["findings"][0]["command"]
    assert (
        advised == "wheelfit find mmcv --all --python-version 3.10" and machine.wheelfit(*advised.split()[1:]).code == 0
    )


@pytest.mark.parametrize(("header", "kinds"), [("THC/THC.h", []), ("ATen/ATen.h", ["source"])])
def test_old_source_is_not_offered_to_a_torch_that_lacks_its_headers(machine_with, tmp_path, header, kinds):
    machine = machine_with()
    have_torch(machine, "2.11.0", "cu130")
    sdist = make_archive(tmp_path, "mmcv-full", "1.4.0", {"ops.cu": f"#include <{header}>"})
    machine.indexes.add("mmcv-full", sdist.name, sdist.read_bytes(), "2021-11-29")
    assert list(commands(machine.wheelfit("install", "mmcv-full==1.4.0", "--dry-run"))) == kinds


def test_old_source_is_offered_a_torch_of_its_time(machine_with, tmp_path):
    machine = machine_with()
    stock(machine.indexes)
    sdist = make_archive(tmp_path, "mmcv-full", "1.6.1", {"ops.cu": ""})
    machine.indexes.add("mmcv-full", sdist.name, sdist.read_bytes(), "2022-08-04")
    offers = machine.wheelfit("install", "mmcv-full==1.6.1", "--dry-run").json["alternatives"]
    assert [offer["torch"] for offer in offers if offer["kind"] == "source"] == ["1.13.1"]


def test_any_text_is_a_date_or_a_clear_error():
    rng, pieces = (
        random.Random(11),
        ["2024", "-", "06", "T", ":", "Z", "+", "P", "7", "D", " days", "9999", "00", " ", "w"],
    )
    for _ in range(3000):
        try:
            found = cutoff("".join(rng.choices(pieces, k=rng.randint(1, 9))), "--as-of")
        except WheelfitError as error:
            assert error.cause is Cause.BAD_INPUT
        else:
            assert cutoff(written(found), "--as-of") == found


def test_a_conflict_that_shows_late_does_not_try_every_pair_of_releases(machine_with):
    machine = machine_with()
    machine.indexes.publish("model", "1.0", ["words"])
    machine.indexes.publish("words", "1.0", ["hub<2"])
    for version in range(1, 41):
        machine.indexes.publish("hub", str(version))
        machine.indexes.publish("web", str(version), ["hub>=2" if version > 38 else "hub"])
        machine.indexes.publish("speed", str(version), ["hub"])
    plan = machine.wheelfit("install", "model==1.0", "web", "speed", "--dry-run").plan
    assert plan == {"model": "1.0", "words": "1.0", "hub": "1", "web": "38", "speed": "40"}
    assert sum(path.startswith("/files/speed") for path in machine.indexes.seen) < 20


def test_a_wheel_that_is_not_there_is_the_fault_and_not_the_torch(machine_with, tmp_path):
    url = (tmp_path / "mamba_ssm-1.0.1-py3-none-any.whl").as_uri()
    result = machine_with().wheelfit("install", f"mamba-ssm @ {url}", "--dry-run")
    assert result.causes() == ["not-found"] and url in result.json["findings"][0]["message"]


def test_a_listed_wheel_that_answers_404_is_not_found_in_install_as_in_sync(machine_with):
    machine = machine_with()
    machine.indexes.publish("lib", "1.0")
    assert not machine.wheelfit("lock", "lib", "--no-cache-dir", "--no-check").causes()
    machine.indexes.files.clear()
    for words in (["install", "lib"], ["install", "lib", "--dry-run"], ["sync"]):
        result = machine.wheelfit(*words)
        assert (result.code, result.causes()) == (1, ["not-found"])


@pytest.mark.parametrize("seed", range(10))
def test_the_newest_release_is_taken_however_its_versions_are_written(machine_with, seed):
    rng, machine = random.Random(seed), machine_with()
    endings = ["", "", ".0", "rc1", ".post1", ".dev1"]
    texts = (".".join(rng.choices(["0", "1", "2", "10"], k=2)) + rng.choice(endings) for _ in range(30))
    yanked = {Version(text): rng.random() < 0.2 for text in texts}
    for version, is_yanked in yanked.items():
        machine.indexes.publish("lib", str(version), yanked=is_yanked)
    for bound in rng.sample(sorted({version.base_version for version in yanked}), 5):
        allowed = SpecifierSet(rng.choice(["<", "<=", "!=", ">"]) + bound)
        best = max(allowed.filter(version for version in yanked if not yanked[version]), default=None)
        result = machine.wheelfit("install", f"lib{allowed}", "--dry-run")
        assert result.plan == ({"lib": str(best)} if best else {}), allowed


def test_a_page_with_no_etag_is_parsed_again_only_once_it_has_changed(machine_with, monkeypatch):
    machine, parsed = machine_with(), []
    monkeypatch.setattr("wheelfit.index.pages.parse_page", lambda *page: parsed.append(page) or parse_page(*page))
    for version, total in ("1.0", 1), ("2.0", 2):
        machine.indexes.publish("lib", version)
        for _ in range(2):
            assert machine.wheelfit("install", "lib", "--dry-run").plan == {"lib": version}
        assert len(parsed) == total


@pytest.fixture(params=["torch", "mine"])
def reached_late(machine_with, request, tmp_path):
    """``net`` leads to torch or to an editable install, which cannot use the numpy that the newest ``cv`` needs."""
    machine = machine_with()
    if request.param == "torch":
        have_torch(machine, "2.1.2", "cpu")
    else:
        origin = json.dumps({"url": tmp_path.as_uri(), "dir_info": {"editable": True}})
        machine.have("mine", "2.1.2", ["numpy<2"], files={"mine-2.1.2.dist-info/direct_url.json": origin})
    for release in "1.26", "2.0":
        machine.indexes.publish("numpy", release)
        machine.indexes.publish("cv", release, [f"numpy>={release}"])
    for minor in range(40):
        machine.indexes.publish("bystander", f"1.{minor}", ["numpy"])
    machine.indexes.publish("net", "1.0", [request.param])
    return machine


def test_a_late_clash_does_not_walk_through_a_bystanders_releases(reached_late):
    plan = reached_late.wheelfit("install", "cv", "bystander", "net", "--dry-run").plan
    assert plan == {"cv": "1.26", "bystander": "1.39", "net": "1.0", "numpy": "1.26"}
    assert sum(path.startswith("/files/bystander") for path in reached_late.indexes.seen) < 20


def test_a_late_clash_that_cannot_be_avoided_names_both_sides(reached_late):
    result = reached_late.wheelfit("install", "cv>=2", "bystander", "net", "--dry-run")
    assert result.causes() == ["conflict"] and "bystander 1" not in result.said
    assert "cv 2.0 requires numpy>=2.0" in result.said and "2.1.2 requires numpy<2" in result.said
