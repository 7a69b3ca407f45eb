"""What a repository takes from conda, and pip's index lacks."""

import shlex
import subprocess
from pathlib import Path

import pytest

from tests.quick.conda_forge import Conda
from tests.quick.readers import reading_machine, warnings  # noqa: F401
from tests.support.world import snapshot
from wheelfit.target.conda_prefix import home
from wheelfit.text import parse_toml


@pytest.fixture
def conda(machine, monkeypatch):
    conda = Conda(monkeypatch)
    machine.guard.allow(".data/wheelfit/conda-forge")
    for version in ("4.4.2", "7.1.1", "9.0"):
        files = {"bin/ffmpeg": f'#!/bin/sh\necho {version} "$@"', "lib/libavcodec.so": ""}
        conda.add("ffmpeg", version, files, ["x264"])
    conda.add("x264", "1", {"bin/x264": "", "include/x264.h": ""})
    conda.add("sparsehash", "2.0.4", {"include/google/dense_hash_map": "// hashes"})
    conda.add("mpich", "5.0", {"bin/mpiexec": ""})
    conda.add("openmpi", "5.0", {"bin/mpiexec": ""})
    conda.add_python("mpi4py", "4.1")
    conda.add_python("a", "3.0")
    conda.add_python("solvent", "1.0")
    conda.add_python("fixer", "1.12", ["a >=1", "solvent"])
    return conda


def environment(*entries):
    text = "channels: [bioconda, private]\ndependencies:\n" + "".join(f"  - {entry}\n" for entry in entries)
    Path("environment.yml").write_text(text)


def set_up(machine, *words):
    result = machine.wheelfit("setup", "--python", str(machine.prefix), "--no-check", *words)
    assert result.code == 0, result.said
    return result


def test_a_readmes_program_runs_in_the_environment_and_undo_takes_it_out(machine, conda):
    Path("README.md").write_text("```\nconda install -c bioconda ffmpeg google-sparsehash\n```\n")
    Path("requirements.txt").write_text("b==1.0\n")
    before = snapshot(machine.prefix)
    result = set_up(machine)
    assert result.plan == {"b": "1.0", "conda-forge-ffmpeg": "7.1.1", "conda-forge-sparsehash": "2.0.4"}
    assert "ffmpeg 7.1.1 (README.md:2)" in result.said and "A lock does not hold them" in result.said
    assert subprocess.check_output([machine.prefix / "bin/ffmpeg", "a b"]) == b"7.1.1 a b\n"
    assert (machine.prefix / "include/google/dense_hash_map").read_text() == "// hashes"
    assert not list(machine.prefix.rglob("x264*"))
    asked = len(conda.commands)
    assert set_up(machine).plan == {} and len(conda.commands) == asked
    assert machine.wheelfit("undo").code == 0 and snapshot(machine.prefix) == before


def test_only_conda_forge_is_asked_and_a_dry_run_gets_nothing(machine, conda):
    environment("private::ffmpeg", "b")
    result = set_up(machine, "--dry-run")
    assert "conda-forge-ffmpeg" in result.plan and "at most 10 MB" in result.said and not home().exists()
    for words in conda.commands:
        assert "--override-channels" in words and not any("private" in word or "bioconda" in word for word in words)


def test_offline_is_passed_on(machine, conda):
    environment("ffmpeg")
    set_up(machine, "--offline")
    assert len(conda.commands) == 2 and all("--offline" in words for words in conda.commands)


def test_one_that_conda_forge_lacks_sinks_nothing(machine, conda):
    environment("ffmpeg=4.2.2", "hhsuite", "unheard-of", "sparsehash", "b=1.0")
    result = set_up(machine)
    assert result.plan == {"b": "1.0.5", "conda-forge-ffmpeg": "4.4.2", "conda-forge-sparsehash": "2.0.4"}
    assert "hhsuite (environment.yml:4) and unheard-of (environment.yml:5)" in warnings(result)
    assert "Took ffmpeg 4.4.2 from conda-forge, although environment.yml:3" in warnings(result)


def test_a_failed_download_sinks_nothing_and_leaves_no_prefix(machine, conda):
    environment("ffmpeg", "b=1.0")
    conda.can_download = False
    result = set_up(machine)
    assert result.plan == {"b": "1.0.5"} and "conda said: Download error" in warnings(result)
    assert not any(path.is_dir() for path in home().iterdir())


def test_with_no_conda_the_advice_needs_no_root(machine):
    environment("sparsehash", "fixer", "b=1.0")
    result = set_up(machine)
    assert result.plan == {"b": "1.0.5"}
    assert "sparsehash (environment.yml:3) and fixer (environment.yml:4); there is no conda" in warnings(result)
    assert "Put micromamba on PATH" in result.said and "apt" not in result.said


def test_a_python_package_takes_its_dependencies_from_the_index_where_that_has_them(machine, conda):
    environment("fixer", "a=1.2")
    result = set_up(machine)
    assert result.plan == {"fixer": "1.12", "solvent": "1.0", "a": "1.2.5"}
    assert set_up(machine).plan == {}
    assert machine.wheelfit(*shlex.split(result.json["setup"]["lock"])[1:], "--no-check").code == 0
    assert [row["name"] for row in parse_toml(Path("pylock.toml").read_text())["packages"]] == ["a"]


def test_one_that_is_built_for_condas_torch_is_not_taken(machine, conda):
    conda.add_python("pytorch", "2.0")
    conda.add_python("kernels", "1.0", ["pytorch"])
    environment("kernels", "b=1.0")
    result = set_up(machine)
    assert result.plan == {"b": "1.0.5"} and "kernels (environment.yml:3)" in warnings(result)


@pytest.mark.parametrize(("named", "mpi"), [([], "mpich"), (["openmpi"], "openmpi")])
def test_mpi4py_comes_with_one_mpi(machine, conda, named, mpi):
    machine.indexes.publish_sdist("mpi4py", "3.1")
    environment("mpi4py", *named)
    assert set_up(machine).plan == {"mpi4py": "4.1", f"conda-forge-{mpi}": "5.0"}


def test_one_that_does_not_build_is_left_out_by_setup_alone(machine):
    machine.indexes.publish_sdist("mpi4py", "3.1")
    environment("mpi4py", "b=1.0")
    result = set_up(machine)
    assert result.plan == {"b": "1.0.5"} and "Left out mpi4py (environment.yml:3), which has no wheel" in result.said
    assert machine.wheelfit("install", "-r", "environment.yml").code == 1


def test_a_conda_environments_own_packages_and_files_stay(machine, conda):
    (machine.prefix / "conda-meta").mkdir()
    (machine.prefix / "conda-meta/sparsehash-2.0.2-0.json").write_text('{"files": []}')
    (machine.prefix / "bin/ffmpeg").write_text("theirs")
    environment("ffmpeg", "sparsehash")
    assert set_up(machine).plan == {"conda-forge-ffmpeg": "7.1.1"}
    assert (machine.prefix / "bin/ffmpeg").read_text() == "theirs"


def test_an_export_brings_no_programs(machine, conda):
    environment("_libgcc_mutex=0.1", "ffmpeg=4.3", "solvent=1.0", "b=1.0")
    result = set_up(machine)
    assert result.plan == {"b": "1.0.5"} and "ffmpeg (environment.yml:4)" in warnings(result) and not conda.commands


def test_skip_leaves_one_out(machine, conda):
    environment("ffmpeg", "b=1.0")
    assert set_up(machine, "--skip", "ffmpeg").plan == {"b": "1.0.5"} and not conda.commands


def test_install_gets_none_and_says_so(machine, conda):
    environment("ffmpeg", "b=1.0")
    result = machine.wheelfit("install", "-r", "environment.yml", "--dry-run")
    assert result.plan == {"b": "1.0.5"} and "ffmpeg (environment.yml:3)" in warnings(result) and not conda.commands
