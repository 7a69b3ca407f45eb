"""A dry run of ``setup`` gives a plan to decide by, and data neither hides a file nor gets copied."""

import os
from pathlib import Path

import pytest

from tests.quick.test_instructions import advised, extension, machine, plan, write
from wheelfit.build.copies import sealed_copy
from wheelfit.cli.folding import folded
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause, error_finding, warning

__all__ = ["machine"]


def size_of(machine, name):
    return machine.indexes.projects[name][0]["size"]


def test_it_lists_the_packages_and_the_download_although_it_must_compile(machine):
    write({"requirements.txt": "base\ntrainer\n./ops", **extension("ops", "ops")})
    result = plan(machine, code=1)
    assert result.plan == {"base": "1.0", "trainer": "1.0"} and result.causes() == ["no-prebuilt-wheel"]
    assert result.json["would_compile"] == "repo/ops"
    assert result.json["download"] == {"bytes": size_of(machine, "base") + size_of(machine, "trainer"), "unknown": 0}


def test_it_names_each_obstacle_and_plans_the_rest(machine):
    write({"requirements.txt": "base\nabsent\nserver>5"})
    result = plan(machine, code=1)
    assert result.plan == {"base": "1.0"} and sorted(result.json["not_planned"]) == ["absent", "server"]
    assert len(result.causes()) == 2


@pytest.mark.parametrize("pin", ["torch==2.7.1+cu117", "torch==99"])
def test_it_plans_the_rest_with_another_torch_than_one_that_does_not_exist(machine_with, pin):
    machine = machine_with(stocked=True)
    write({"requirements.txt": pin})
    result = plan(machine, code=1)
    assert "torch" in result.plan and "torch" in result.json["not_planned"][0]


def test_the_users_build_of_torch_goes_before_the_authors(machine_with):
    machine = machine_with(stocked=True)
    write({"requirements.txt": "torch==2.7.1+cpu"})
    assert plan(machine, "--torch-backend", "cu128").plan["torch"] == "2.7.1+cu128"


def test_the_plan_of_a_refused_torch_is_that_of_the_offer(machine_with):
    machine = machine_with(stocked=True)
    write({"requirements.txt": "torch==1.13.1"})
    result = plan(machine, "--gpu", "RTX 5090", code=1)
    assert result.causes() == ["torch-arch-not-built"] and result.plan["torch"] == "2.7.1+cu128"


def test_a_refusal_advises_to_skip_only_what_the_main_entry_point_does_not_import(machine):
    write({"requirements.txt": "base\nabsent", "main.py": "import base"})
    assert advised(machine, plan(machine, code=1), "do not import absent") == {"base": "1.0"}
    write({"main.py": "import base, absent"})
    assert "--skip" not in plan(machine, code=1).said


def test_what_is_installed_is_not_downloaded(machine):
    machine.have("base", "1.0")
    write({"requirements.txt": "base"})
    assert plan(machine).json["download"] == {"bytes": 0, "unknown": 0}


def test_like_warnings_are_folded_and_the_error_comes_last(capsys):
    alike = [warning(Cause.SYSTEM_LIB, f"lib (libfast_cuda{n}.so) needs libcudart.so.{n}.", "lib") for n in range(35)]
    findings = [error_finding(Cause.CONFLICT, "It stops here."), *alike, warning(Cause.SYSTEM_LIB, "Another.", "lib")]
    terminal = Terminal(as_json=False)
    terminal.findings(findings)
    assert capsys.readouterr().err.splitlines() == [
        "warning[system-lib]: lib (libfast_cuda0.so) needs libcudart.so.0. There are 34 more like it; -v lists them.",
        "warning[system-lib]: Another.",
        "",
        "error[conflict]: It stops here.",
    ]
    terminal.verbosity = 1
    terminal.findings(findings)
    assert capsys.readouterr().err.count("warning[") == 36


def test_folding_names_the_other_packages():
    missing = {"one": "django", "two": "flask", "three": "gunicorn"}
    alike = [warning(Cause.NOT_CHECKED, f"{name} 1.0: no '{module}'.", name) for name, module in missing.items()]
    (only,) = folded(alike)
    assert only.message == "one 1.0: no 'django'. There are 2 more like it, for two and three; -v lists them."


def test_a_poetry_lock_that_disagrees_with_an_earlier_file_is_passed_over(machine):
    project = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\nserver = "*"\n'
    package = '[[package]]\nname = "server"\nversion = "2.0"\nfiles = []\n'
    digest = "51c80573c6d1fb3f1a56831e7669ab4e084c74b77751125f5103c53bbf82664b"
    lock = f'{package}[metadata]\nlock-version = "2.0"\ncontent-hash = "{digest}"\n'
    write({"pyproject.toml": project, "poetry.lock": lock, "requirements.txt": "server==1.0"})
    result = plan(machine)
    assert result.plan == {"server": "1.0"} and "repo/poetry.lock:1" in result.said


@pytest.mark.parametrize("pattern", ["slurm-{}.out", "{}.txt"])
def test_a_crowded_folder_hides_no_requirements_file(machine, pattern):
    write({"requirements.txt": "base", **dict.fromkeys(map(pattern.format, range(2500)), "")})
    assert plan(machine).plan == {"base": "1.0"}


@pytest.mark.parametrize("pattern", ["coco/{0}.json", "kitti/{0}/label.txt", "scans/a/{0}", "{0}.xml"])
def test_no_data_set_is_copied_whatever_its_name(machine, pattern):
    kept = {"setup.py": "open('docs/intro.md')", "docs/intro.md": "", "docs/large.gif": "", "configs/a.json": ""}
    write(kept | dict.fromkeys(map(pattern.format, range(1000)), "data"))
    os.truncate("repo/docs/large.gif", 40 << 20)
    copy = sealed_copy(Path("repo"), Path("scratch")).folder
    assert {path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()} == set(kept)
    assert (copy / "docs/large.gif").stat().st_size == 0


def test_the_offer_to_compile_keeps_the_torch_of_a_pinned_torchvision(machine_with):
    machine = machine_with(stocked=True)
    machine.indexes.publish_sdist("flash-attn", "2.8.3", uploaded="2025-08-15")
    write({"requirements.txt": "torchvision==0.14.1\nflash-attn==2.8.3"})
    offers = plan(machine, code=1).json["alternatives"]
    assert [offer["torch"] for offer in offers if offer["kind"] == "source"] == ["1.13.1"]
