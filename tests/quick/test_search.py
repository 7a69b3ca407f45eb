"""Retries that search through a package's releases: forward, far back, and within the stated number of attempts."""

import json
import random
from datetime import date, timedelta

import pytest
from packaging.tags import platform_tags
from packaging.version import Version

from tests.quick import proof
from tests.support.world import snapshot
from wheelfit.planner.revisions.halving import Halving
from wheelfit.planner.revisions.releases import MAX_PER_PACKAGE, MAX_PROBES

USES_LIB = "from lib import old"
WORKS, LOST, TOO_OLD = "old = 1", "", "raise TypeError('too old')"


class Shop:
    """A machine whose proofs are counted."""

    def __init__(self, machine, monkeypatch):
        self.machine, self.wheelfit, self.proofs = machine, machine.wheelfit, []
        run_steps = proof.run_steps

        def counted(*arguments):
            self.proofs.append(self.installed())
            return run_steps(*arguments)

        monkeypatch.setattr(proof, "run_steps", counted)

    def publish(self, name, version, code="", requires=(), **more):
        self.machine.indexes.publish(name, version, requires, files={f"{name}/__init__.py": code}, **more)

    def have(self, name, version, code="", requires=()):
        self.machine.have(name, version, requires, files={f"{name}/__init__.py": code})

    def record_origin(self, name, url, installer="pip"):
        [info] = self.machine.site.glob(f"{name}-*.dist-info")
        (info / "direct_url.json").write_text(json.dumps({"url": url, "archive_info": {}}))
        (info / "INSTALLER").write_text(installer)

    def installed(self):
        return dict(path.stem.split("-") for path in self.machine.site.glob("*.dist-info"))

    def tried(self, name):
        return list(dict.fromkeys(versions[name] for versions in self.proofs))


@pytest.fixture
def shop(machine_with, monkeypatch):
    return Shop(machine_with(), monkeypatch)


def history(rng, count):
    """Return ``count`` versions in order, in series of random lengths."""
    versions, minor, patch = [], 0, 0
    new_series = rng.choice([0, 0.2, 0.5, 1])
    for _ in range(count):
        versions.append(Version(f"1.{minor}.{patch}"))
        minor, patch = (minor + 1, 0) if rng.random() < new_series else (minor, patch + 1)
    return versions


def series(version):
    return Version(str(version)).release[:2]


def search(releases, start, error_of):
    """Return what a search ends on, and how many releases it has tried."""
    outcomes = {start: error_of(start)}
    while len(outcomes) <= MAX_PER_PACKAGE and (version := Halving(releases, start, outcomes).next()):
        assert version not in outcomes
        outcomes[version] = error_of(version)
    return Halving(releases, start, outcomes).best, len(outcomes) - 1


def test_a_range_that_works_is_found_among_60_releases_and_so_is_its_newest_series():
    attempts = []
    for seed in range(1000):
        rng = random.Random(seed)
        releases = history(rng, rng.randint(2, 60))
        low, high = sorted(rng.choices(releases[:-1], k=2))
        errors = {each: "too old" if each < low else "too new" for each in releases if not low <= each <= high}
        best, count = search(releases, releases[-1], errors.get)
        assert best and low <= best <= high, f"seed {seed}"
        whole = [
            each for each in releases if each <= high and series(each) != series(releases[releases.index(high) + 1])
        ]
        assert best >= max(whole, default=low), f"seed {seed}"
        attempts.append(count)
    assert sum(attempts) / len(attempts) < 7


def test_a_name_that_came_and_went_is_found_between_two_releases_that_fail_alike():
    releases = [Version(f"1.{minor}") for minor in range(16)]
    errors = {each: "no such name" for each in releases if each.minor not in (3, 4, 5)}
    assert search(releases, releases[-1], errors.get)[0] == Version("1.5")


@pytest.mark.parametrize("seed", range(12))
def test_install_finds_the_range_with_dates_or_without(shop, seed):
    rng = random.Random(seed)
    releases = history(rng, rng.randint(5, 40))
    low, high = sorted(rng.choices(releases[:-1], k=2))
    days = [str(date(2020, 1, 1) + timedelta(days=30 * n)) if seed % 2 else None for n in range(len(releases))]
    for version, day in zip(releases, days, strict=True):
        shop.publish(
            "lib", str(version), TOO_OLD if version < low else WORKS if version <= high else LOST, uploaded=day
        )
    shop.publish("app", "1.0", USES_LIB, ["lib", "other"], uploaded=rng.choice(days))
    shop.publish("other", "1.0", uploaded=days[0])
    shop.publish("other", "2.0", uploaded=days[-1])
    before = snapshot(shop.machine.prefix)
    result = shop.wheelfit("install", "app")
    assert low <= Version(result.plan["lib"]) <= high and shop.tried("other") == ["2.0"]
    assert len(shop.tried("lib")) <= 2 + MAX_PER_PACKAGE
    assert f"lib {result.plan['lib']} in place of {releases[-1]}" in result.said and "'old'" in result.said
    shop.wheelfit("undo")
    assert snapshot(shop.machine.prefix) == before


def test_a_fix_goes_forward_before_it_goes_back(shop):
    for version in ("0.44.1", "0.45.0", "0.45.1", "0.46.0", "1.0"):
        shop.publish("app", version, USES_LIB if version < "0.45.1" else "", ["lib"])
    shop.publish("lib", "1.0", WORKS)
    shop.have("app", "0.45.0", USES_LIB, ["lib"])
    shop.have("lib", "2.0")
    result = shop.wheelfit("check", "app", "--fix")
    assert result.plan == {"app": "0.45.1"} and shop.tried("app") == ["0.45.0", "0.45.1"]
    assert "Moved forward: app 0.45.1 in place of 0.45.0" in result.said


def test_going_forward_ends_on_the_nearest_series_that_passes(shop):
    for minor in range(12):
        shop.publish("lib", f"1.{minor}", WORKS if minor >= 5 else LOST)
    shop.have("lib", "1.0")
    shop.publish("app", "1.0", USES_LIB, ["lib"])
    assert shop.wheelfit("install", "app").plan == {"app": "1.0", "lib": "1.5"}


@pytest.mark.parametrize("uploaded", [None, "2023-01-01"])
def test_an_installed_package_that_is_not_in_the_plan_moves(shop, uploaded):
    shop.publish("lib", "1.0", WORKS, uploaded=uploaded)
    shop.have("lib", "2.0")
    shop.publish("app", "1.0", USES_LIB, uploaded=uploaded)
    assert shop.wheelfit("install", "app").plan == {"app": "1.0", "lib": "1.0"}


@pytest.fixture
def drifted(shop):
    shop.publish("lib", "1.0", WORKS)
    shop.have("lib", "2.0")
    shop.have("app", "1.0", USES_LIB, ["lib"])
    return shop


@pytest.mark.parametrize("built_in", ["work/lib-2.0-py3-none-any.whl", "work"])
def test_a_package_of_condas_moves_although_it_names_the_folder_of_its_build(drifted, built_in):
    drifted.record_origin("lib", f"file:///home/conda/feedstock_root/{built_in}", installer="conda")
    assert drifted.wheelfit("check", "app", "--fix").plan == {"lib": "1.0"}


def test_a_package_from_a_file_does_not_keep_its_dependency_from_moving(drifted):
    drifted.record_origin("app", "file:///wheels/app-1.0-py3-none-any.whl")
    assert drifted.wheelfit("check", "app", "--fix").plan == {"lib": "1.0"}


def test_a_suspect_from_an_unknown_index_stays_and_the_report_says_why(drifted):
    drifted.record_origin("lib", "https://private.example/lib-2.0-py3-none-any.whl")
    result = drifted.wheelfit("check", "app", "--fix")
    assert result.causes() == ["python-dependency"] and "lib came from https://private.example" in result.said
    assert drifted.installed()["lib"] == "2.0"


def test_no_release_is_tried_that_a_pin_or_an_installed_package_rules_out(shop):
    for minor in range(20):
        shop.publish("lib", f"1.{minor}", WORKS if minor < 14 else LOST)
    shop.have("lib", "1.19")
    shop.have("bystander", "1.0", requires=["lib>=1.13"])
    shop.publish("app", "1.0", USES_LIB, ["lib"])
    assert shop.wheelfit("install", "app", "lib!=1.18").plan["lib"] == "1.13"
    assert "1.18" not in shop.tried("lib")


def test_a_release_without_a_plan_costs_no_attempt(shop):
    for minor in range(6):
        shop.publish("lib", f"1.{minor}", WORKS if minor < 5 else LOST, ["absent"] if minor in (3, 4) else [])
    shop.publish("app", "1.0", USES_LIB, ["lib"])
    assert shop.wheelfit("install", "app").plan["lib"] == "1.2" and shop.tried("lib") == ["1.5", "1.2"]


@pytest.mark.parametrize(("early", "broken"), [("0.9", "1.0"), ("0.0.1", "0.1")])
def test_a_package_that_is_broken_is_not_replaced_by_an_early_release_that_only_imports(shop, early, broken):
    shop.publish("app", early)
    shop.publish("app", broken, "raise TypeError('broken')")
    assert shop.wheelfit("install", "app").code == 1


def test_two_culprits_are_found_one_after_the_other(shop):
    for minor in range(10):
        shop.publish("lib", f"1.{minor}", WORKS if minor < 6 else LOST)
        shop.publish("other", f"1.{minor}", "" if minor < 4 else "raise TypeError('too new')")
    shop.publish("app", "1.0", f"{USES_LIB}; import other", ["lib", "other"])
    plan = shop.wheelfit("install", "app").plan
    assert Version(plan["lib"]).minor < 6 and plan["other"] == "1.3"


def test_a_package_that_moves_with_another_gets_that_ones_error(shop):
    for name, version, code, requires in (
        ("lib", "1.0", WORKS, ["helper<2"]),
        ("lib", "2.0", LOST, ["helper"]),
        ("helper", "1.0", "", []),
        ("helper", "2.0", "", []),
        ("other", "1.0", "", []),
        ("other", "2.0", "raise TypeError('too new')", []),
    ):
        shop.publish(name, version, code, requires)
    shop.publish("app", "1.0", f"{USES_LIB}; import other", ["lib", "other"])
    [said] = [line for line in shop.wheelfit("install", "app").said.splitlines() if "helper 1.0 in place" in line]
    assert "'old'" in said


def test_when_nothing_passes_the_report_has_the_first_error_and_what_was_tried(shop):
    for minor in range(50):
        shop.publish("lib", f"1.{minor}", f"raise TypeError({'abcdefg'[minor % 7] * 3!r})")
        shop.publish("app", f"1.{minor}", "import lib", ["lib"])
    result = shop.wheelfit("install", "app")
    [error, note] = result.json["findings"]
    assert result.code == 1 and shop.installed() == {} and "TypeError: aaa" in error["message"]
    assert len({str(versions) for versions in shop.proofs}) <= 1 + MAX_PROBES
    for name in ("lib", "app"):
        listed = ", ".join(sorted(shop.tried(name)[1:], key=Version, reverse=True))
        assert f"{name} {listed}" in note["message"]


def test_a_dependency_is_searched_before_the_named_package_goes_back(shop):
    shop.publish("lib", "1.0", WORKS, uploaded="2020-01-01")
    shop.publish("lib", "2.0", LOST, uploaded="2021-01-01")
    shop.publish("app", "1.0", "", ["lib"], uploaded="2022-01-01")
    shop.publish("app", "1.1", USES_LIB, ["lib"], uploaded="2023-01-01")
    assert shop.wheelfit("install", "app").plan == {"app": "1.1", "lib": "1.0"}


def test_a_release_that_is_left_for_a_side_module_can_be_had_as_the_warning_says(shop):
    for version, side in ("1.0", ""), ("1.1", "raise TypeError('broken')"):
        shop.machine.indexes.publish("app", version, files={"app/__init__.py": "import sys", "app/side.py": side})
    [held] = shop.wheelfit("install", "app").json["findings"]
    assert "app 1.0 in place of 1.1. Without that, import app.side failed: TypeError: broken" in held["message"]
    assert shop.wheelfit("install", *held["fix"].partition("ask for ")[2].split()).plan == {"app": "1.1"}


def test_a_date_takes_no_sdist_from_before_the_first_compiled_wheel(shop):
    shop.machine.indexes.publish_sdist("lib", "0.20", uploaded="2017-05-01")
    for version, code, uploaded in ("1.3", WORKS, "2021-09-01"), ("2.0", LOST, "2023-04-01"):
        shop.publish("lib", version, code, uploaded=uploaded, tag=f"py3-none-{next(platform_tags())}")
    shop.publish("app", "1.0", USES_LIB, ["lib"], uploaded="2017-06-01")
    assert shop.wheelfit("install", "app", "--as-of", "2017-06-01", "--dry-run").plan["lib"] == "1.3"
    assert shop.wheelfit("install", "app").plan["lib"] == "1.3"


@pytest.mark.parametrize(
    ("code", "requires", "tried"),
    [("import helper", [], ["1.4"]), ("", [], ["1.4", "1.3"]), ("import helper", ["other-name"], ["1.4", "1.3"])],
    ids=["every release imports it", "an earlier one does not", "an earlier one declares it"],
)
def test_for_an_undeclared_module_only_releases_that_may_work_are_installed(shop, code, requires, tried):
    shop.machine.indexes.publish("other-name", "1", files={"helper.py": ""})
    for minor in range(4):
        shop.publish("app", f"1.{minor}", code, requires, uploaded=f"202{minor}-01-01")
    shop.publish("app", "1.4", "import helper", uploaded="2024-01-01")
    result = shop.wheelfit("install", "app")
    assert shop.tried("app") == tried
    assert (result.code == 0) == (len(tried) > 1)
