"""What scenario tables cannot say."""

import sys

import wheelfit
from tests.support.market import have_torch
from tests.support.world import snapshot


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
    report = wheelfit.install_packages("yapf==9", wheelfit.Options(python=sys.executable), dry_run=True)
    assert report.findings[0].advice.command[:4] == ("install", "yapf", "--python", sys.executable)
