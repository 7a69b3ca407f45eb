"""lock, sync, export and mirror."""

import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path
from urllib.parse import quote

import pytest
import tomli_w
from packaging.pylock import Pylock

from tests.support import market
from tests.support.native import container
from tests.support.server import serving
from tests.support.wheels import make_buildable, make_wheel
from tests.support.world import ROOT, run
from wheelfit.findings import WheelfitError
from wheelfit.lock.read import read_lock
from wheelfit.lock.write import dumps
from wheelfit.text import parse_toml

RELEASED = ROOT / "tests/formats/pylock.1.toml"


def locked(world, name="pylock.toml"):
    values = parse_toml((world.folder / name).read_text())
    Pylock.from_dict(values)
    return values


def versions(world, name="pylock.toml"):
    return {package["name"]: package.get("version") for package in locked(world, name)["packages"]}


def stock(world):
    world.publish("lib", "1.0")
    world.publish("app", "1.0", ["lib"])


def test_pins_stay_until_they_are_dropped(world):
    stock(world)
    world.wheelfit("lock", "app")
    first = (world.folder / "pylock.toml").read_bytes()
    world.publish("lib", "2.0")
    world.publish("app", "2.0", ["lib"])
    assert not world.wheelfit("lock", "app", "--no-cache-dir").json["lock"]["written"]
    assert (world.folder / "pylock.toml").read_bytes() == first
    assert world.wheelfit("lock", "-P", "lib").plan == {"lib": "2.0"}
    assert world.wheelfit("lock", "-U").plan == {"app": "2.0"}


@pytest.mark.parametrize(("installed", "expected"), [("1.1", "1.1"), ("1.2.5", "1.2.3"), ("0.1", "1.0")])
def test_an_installed_package_is_locked_at_the_nearest_version(world, installed, expected):
    for version in ("1.0", "1.1", "1.2.3", "1.3", "2.0"):
        world.publish("lib", version)
    world.have("lib", installed)
    world.wheelfit("lock", "lib")
    assert versions(world) == {"lib": expected}


def test_check_sees_a_changed_input_and_asks_no_index(world):
    stock(world)
    file = world.write("requirements.txt", "app\n")
    assert world.wheelfit("lock", "-r", file, "--check", code=1).causes() == ["lock-stale"]
    world.wheelfit("lock", "-r", file, "--python-version", "3.8")
    world.server.seen.clear()
    file.write_text("# a comment changes nothing\nAPP\n")
    world.wheelfit("lock", "--check")
    assert "Python 3.8" in world.wheelfit("lock", "--check", "--python-version", "3.9", code=1).said
    file.write_text("app\nlib<1\n")
    assert "lib<1 was not asked for" in world.wheelfit("lock", "--check", code=1).said
    assert world.server.seen == []


def test_from_a_pyproject(world):
    for name in ("base", "fast", "tests", "lint", "unused"):
        world.publish(name, "1.0")
    world.write(
        "pyproject.toml",
        """[project]
        name = "mine"
        dependencies = ["base", "unused; python_version < '3'"]
        optional-dependencies = { all = ["mine[speed]"], speed = ["fast"], other = ["unused"] }
        [dependency-groups]
        dev = ["tests", { include-group = "style" }]
        style = ["lint"]""",
    )
    world.wheelfit("lock", "--extra", "all", "--group", "dev")
    assert set(versions(world)) == {"base", "fast", "tests", "lint"}
    assert not world.wheelfit("lock").json["lock"]["written"]
    assert "Did you mean speed?" in world.wheelfit("lock", "pyproject.toml", "--extra", "sped", code=2).said
    before = (world.folder / "pyproject.toml").read_bytes()
    assert "not a lock file" in world.wheelfit("lock", "base", "-o", "pyproject.toml", code=2).said
    assert (world.folder / "pyproject.toml").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("lock requirements.txt", 2, "follow -r"),
        ("lock --check pylock.x.toml", 2, "follows -o"),
        ("lock -P libb", 2, "Did you mean lib?"),
        ("lock pyproject.toml", 1, "requires Python >=4"),
        ("sync pylock.x.toml", 2, "wheelfit lock"),
    ],
)
def test_slips_are_named(world, words, code, said):
    stock(world)
    world.write("pyproject.toml", '[project]\nrequires-python = ">=4"\ndependencies = ["app"]')
    world.wheelfit("lock", "app")
    assert said in world.wheelfit(*words.split(), code=code).said


def test_a_lock_for_windows_made_here(world):
    tag, files = "cp38-cp38-win_amd64", {"mmcv/__init__.py": "", "mmcv/_ext.pyd": "not judged"}
    for name in ("colorama", "pexpect", "numpy", "yapf", "setuptools"):
        world.publish(name, "0.40")
    world.publish("torchvision", "0.11.1", tag=tag, files={"torchvision/_C.pyd": ""})
    needs = ["colorama; sys_platform == 'win32'", "pexpect; os_name == 'posix'"]
    for each in (tag, "cp38-cp38-manylinux1_x86_64"):
        world.vend(f"{market.MM}/cu113/torch1.10.0", "mmcv-full", "1.7.1", needs, tag=each, files=files)
        world.vend("download.pytorch.org/whl/cu113/torch", "torch", "1.10.0+cu113", tag=each)
    described = ("--platform", "windows", "--python-version", "3.8", "--torch", "1.10.0", "--cuda", "11.3")
    world.wheelfit("lock", "mmcv-full", *described, "-o", "pylock.win.toml")
    lock = locked(world, "pylock.win.toml")
    archives = {p["name"]: p["archive"]["url"] for p in lock["packages"] if "archive" in p}
    assert {"mmcv-full", "torch"} <= archives.keys() and all(url.endswith("win_amd64.whl") for url in archives.values())
    assert "colorama" in (names := versions(world, "pylock.win.toml")) and "pexpect" not in names
    assert lock["environments"] == ["sys_platform == 'win32' and platform_machine == 'AMD64'"]
    assert "it is for windows x86_64" in world.wheelfit("sync", "pylock.win.toml", code=1).said


@pytest.mark.slow
def test_torch_is_chosen_locked_and_moved_only_when_asked(world):
    market.stock(world)
    world.wheelfit("lock", "mmdet", "--gpu", "8.6", "--no-check")
    assert {"torch": "2.1.2", "mmcv": "2.1.0"}.items() <= versions(world).items()
    lock = locked(world)
    assert lock["tool"]["wheelfit"]["target"]["gpus"] == [{"name": "", "capability": "8.6"}]
    mmcv = next(package for package in lock["packages"] if package["name"] == "mmcv")
    assert "80" in mmcv["tool"]["wheelfit"]["binaries"][0]["cubins"]
    market.have_torch(world, "2.4.0", "cu121")
    assert "--change-torch" in world.wheelfit("sync", "--no-check", code=1).said
    assert world.wheelfit("sync", "--no-check", "--change-torch").plan["torch"] == "2.1.2"
    assert world.wheelfit("sync", "--no-check").plan == {}
    assert not world.wheelfit("lock").json["lock"]["written"]


def test_a_torch_that_no_index_has_is_a_prerequisite(world):
    market.stock(world)
    world.have("torch", "2.1.2", files=market.torch_files("2.1.2", "cu121") | {"torch/local.py": "patched"})
    (world.site / "torch/__init__.py").write_text("# built here")
    record = next(world.site.glob("torch-*/RECORD"))
    record.write_text(record.read_text().replace("torch/__init__.py,sha256=", "torch/__init__.py,sha256=x"))
    world.wheelfit("lock", "mmcv", "--no-check")
    assert locked(world)["tool"]["wheelfit"]["requires"] == ["torch==2.1.2"] and "torch" not in versions(world)
    assert "Prerequisites, which no index has: torch 2.1.2 (CUDA 12.1)" in world.plainly("export", "requirements").out
    assert "would be empty" in world.wheelfit("sync", "--venv", "empty", code=1).said


@pytest.mark.slow
def test_sync_replaces_another_build_and_judges_the_gpu(acme):
    world = acme.world
    acme.publish("1.0", gpu_code=container("sm_80"))
    acme.offer_torchs_needs()
    acme.wheelfit("lock", "acme-ops", "--no-check")
    acme.have("1.0", body="return 3 * x;")
    refused = world.wheelfit("sync", "--gpu", "9.0", code=1)
    assert refused.causes()[0] == "lock-mismatch" and {"arch-not-built", "cpu-torch"} & set(refused.causes())
    result = world.wheelfit("sync")
    assert result.plan == {"acme-ops": "1.0"} and result.statuses("acme-ops")["twice", "cpu"] == "passed"


def a_dependent(world, needs="lib<2", site=None):
    """`app` is installed and works with lib 1.0. The index has lib 2.0."""
    world.publish("lib", "2.0")
    world.have("lib", "1.0", site=site)
    world.have("app", "1.0", [needs], site=site)


def a_parent_site(world):
    (world.site / "parent.pth").write_text(f"{world.folder / 'parent'}\n")
    return world.folder / "parent"


def test_sync_refuses_to_break_an_installed_dependent(world):
    a_dependent(world)
    world.wheelfit("lock", "lib>=2")
    before = world.snapshot()
    refused = world.wheelfit("sync", code=1)
    assert refused.causes() == ["conflict"]
    assert "app 1.0 (installed) requires lib<2" in refused.said
    assert "--exact" in refused.said
    assert world.snapshot() == before
    assert world.wheelfit("sync", "--exact", "--dry-run").plan == {"lib": "2.0", "app": None}
    forced = world.wheelfit("sync", "--ignore", "conflict")
    assert forced.plan == {"lib": "2.0"}
    assert "conflict" in forced.causes("warning")


def test_add_refuses_to_break_an_installed_dependent(world):
    a_dependent(world)
    world.write("pyproject.toml", '[project]\nname = "mine"\ndependencies = []\n')
    assert world.wheelfit("add", "lib>=2", code=1).causes() == ["conflict"]
    assert world.installed() == {"app": "1.0", "lib": "1.0"}


def test_exact_is_not_advised_for_a_dependent_that_it_would_leave(world):
    a_dependent(world, site=a_parent_site(world))
    world.wheelfit("lock", "lib>=2")
    assert "--exact" not in world.wheelfit("sync", code=1).said


@pytest.mark.parametrize("why", ["broken before", "locked", "overridden", "editable project", "installed project"])
def test_sync_is_not_refused_for_a_dependent_that_is(world, why):
    a_dependent(world, "lib<1" if why == "broken before" else "lib<2")
    world.publish("app", "1.0")
    more = {"locked": ["app"], "overridden": ["--override", "lib==2.0"]}
    world.wheelfit("lock", "lib>=2", *more.get(why, []))
    if why.endswith("project"):
        origin = {"url": world.folder.as_uri(), "dir_info": {"editable": why == "editable project"}}
        world.write(world.site / "app-1.0.dist-info/direct_url.json", json.dumps(origin))
    assert world.wheelfit("sync", "--dry-run").plan == {"lib": "2.0"}


def test_exact_may_remove_what_a_parent_environment_has_too(world):
    a_dependent(world, site=a_parent_site(world))
    world.have("lib", "1.1")
    world.publish("other", "1.0")
    world.wheelfit("lock", "other")
    assert world.wheelfit("sync", "--exact", "--dry-run").plan == {"other": "1.0", "lib": None}


def test_a_locked_variant_serves_the_dependents_of_the_one_that_it_replaces(world):
    world.have("runtime", "1.0", files={"runtime/__init__.py": "device = 'cpu'"})
    world.have("app", "1.0", ["runtime<2"])
    for version in ("1.0", "2.0"):
        world.publish("runtime-gpu", version, files={"runtime/__init__.py": "device = 'gpu'"})
    world.wheelfit("lock", "runtime-gpu==1.0")
    assert world.wheelfit("sync", "--dry-run").plan == {"runtime-gpu": "1.0", "runtime": None}
    world.wheelfit("lock", "runtime-gpu==2.0")
    assert world.wheelfit("sync", "--dry-run", code=1).causes() == ["conflict"]


def test_sync_removes_the_libraries_that_only_the_old_torch_needed(world):
    market.stock(world)
    world.wheelfit("lock", "torch==2.1.2", "--torch-backend", "cu121", "--no-check")
    market.have_torch(world, "2.0.1", "cu118")
    plan = world.wheelfit("sync", "--change-torch", "--dry-run").plan
    assert plan["nvidia-cuda-runtime-cu12"] == "0.40"
    assert plan["nvidia-cuda-runtime-cu11"] is None


def test_a_replaced_or_removed_file_is_reported_as_that(world):
    market.stock(world)
    market.have_torch(world, "2.1.2", "cu121")
    world.wheelfit("lock", "mmcv", "--no-check")
    folder, before = f"{market.MM}/cu121/torch2.1.0", world.snapshot()
    files = {"mmcv/__init__.py": "rebuilt = 1", "mmcv/_ext.so": market.library()}
    wheel = world.vend(folder, "mmcv", "2.2.0", ["numpy"], files=files, tag=market.ANY_LINUX)
    result = world.wheelfit("sync", "--no-check", "--no-cache-dir", code=1)
    assert result.causes() == ["hash-mismatch"] and "replaced" in result.said
    assert "--upgrade-package mmcv" in world.wheelfit("lock", code=1).said
    wheel.unlink()
    result = world.wheelfit("sync", "--no-check", "--no-cache-dir", code=1)
    assert result.causes() == ["not-found"] and "removed" in result.said and world.snapshot() == before


def test_no_mirror_or_password_is_written(world):
    market.stock(world)
    index = world.variables["PIP_INDEX_URL"].replace("//", "//me:hunter2@")
    world.wheelfit("lock", "mmcv", "--torch", "2.1.2+cu118", "-i", index, "--no-check")
    text = (world.folder / "pylock.toml").read_text()
    assert "hunter2" not in text and f"{world.server.url}/download" not in text and f"https://{market.MM}" in text


@pytest.mark.slow
def test_a_mirror_serves_sync_a_web_server_and_pip(world):
    stock(world)
    world.publish("tool", "1.0")
    world.list_file(
        "old", make_buildable(world.served / "files", "old", "1.0", build_requires=["tool"], prelude="import tool")
    )
    world.wheelfit("lock", "app", "old", "--no-check")  # which would fill the cache
    world.server.intercept = lambda handler: "lib-1.0" in handler.path and handler.answer(500)
    assert world.wheelfit("mirror", "copy", "--no-cache-dir", code=3).plan.keys() == {"app", "old", "tool"}
    world.server.intercept = lambda handler: False
    assert world.wheelfit("mirror", "copy", "--no-cache-dir").plan == {"lib": "1.0"}
    world.server.intercept = lambda handler: handler.answer(500)
    with serving(world.folder / "copy") as server:
        for mirror in ("copy", server.url):
            assert set(world.wheelfit("sync", "--mirror", mirror, "--no-cache-dir").plan) == {"app", "lib", "old"}
            world.wheelfit("undo")
        for source in (["-i", f"{server.url}/simple"], ["--no-index", "-f", world.folder / "copy"]):
            pip = [sys.executable, "-m", "pip", "download", "-d", world.folder / "got", "app", *source]
            assert "lib" in run(pip, world.variables, 0).out
    wheel, before = next((world.folder / "copy").rglob("lib-1.0*.whl")), world.snapshot()
    wheel.write_bytes(wheel.read_bytes()[:-1] + b"x")
    assert world.wheelfit("sync", "--mirror", "copy", code=1).causes() == ["hash-mismatch"]
    assert world.snapshot() == before


@pytest.mark.slow
def test_a_mirror_keeps_two_builds_of_one_address_and_vendors_pages(world):
    market.stock(world)
    market.have_torch(world, "2.1.2", "cu121")
    for name in ("a", "b"):
        files = {"mmcv/__init__.py": f"build = {name!r}", "mmcv/_ext.so": market.library()}
        world.vend(f"{market.MM}/cu121/torch2.1.0", "mmcv", "2.2.0", files=files, tag=market.ANY_LINUX)
        world.wheelfit("lock", "mmcv", "-o", f"pylock.{name}.toml", "--no-check")
        world.wheelfit("mirror", "copy", f"pylock.{name}.toml")
    for name in ("b", "a"):
        world.wheelfit("sync", f"pylock.{name}.toml", "--mirror", "copy", "--offline", "--no-cache-dir", "--no-check")
        assert world.evaluate("import mmcv; print(mmcv.build)") == name
    assert market.url_of(world.wheelfit("find", "mmcv", "--mirror", "copy"), "mmcv").startswith(f"https://{market.MM}")


def test_a_machine_with_no_libgl_takes_the_locks_stand_in(world):
    for name in ("opencv-python", "opencv-python-headless"):
        world.publish(name, "4.8.0")
    world.publish("app", "1.0", ["opencv-python"])
    world.wheelfit("lock", "app", "--platform", "linux")
    world.write("slim/libGL.so.1", "found first, and no library")
    assert set(world.wheelfit("sync", LD_LIBRARY_PATH=world.folder / "slim").plan) == {"app", "opencv-python-headless"}


def test_a_branch_stays_at_its_commit_and_local_files_move_with_the_lock(world):
    def commit(version):
        shutil.unpack_archive(make_buildable(world.folder / "made", "tree", version), world.folder / "made")
        shutil.copytree(world.folder / f"made/tree-{version}", world.folder / "repo", dirs_exist_ok=True)
        for words in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm v"):
            subprocess.run(["git", *words.split()], cwd=world.folder / "repo", check=True)

    commit("1.0")
    wheel = make_wheel(world.folder / "project/wheels", "near", "1.0")
    world.wheelfit("lock", f"git+{(world.folder / 'repo').as_uri()}", wheel, "-o", "project/pylock.toml")
    commit("2.0")
    os.rename(world.folder / "project", world.folder / "moved")
    assert not world.wheelfit("lock", "-o", "moved/pylock.toml").json["lock"]["written"]
    assert world.wheelfit("sync", "moved/pylock.toml").plan == {"tree": "1.0", "near": "1.0"}
    assert world.wheelfit("sync", "moved/pylock.toml").plan == {}


def test_uv_takes_the_lock_and_the_export_and_sync_takes_uvs(world):
    stock(world)
    direct = world.vend("direct", "ops", "1.0+cu121", ["lib"])
    world.wheelfit("lock", "app", f"{world.server.url}/direct/{direct.name}")
    uv, variables = (
        [sys.executable, "-m", "uv", "-q"],
        world.variables | {"UV_DEFAULT_INDEX": world.variables["PIP_INDEX_URL"]},
    )
    run([*uv, "pip", "install", "--python", world.python, "-r", "pylock.toml"], variables, 0, cwd=world.folder)
    assert world.installed() == {"app": "1.0", "lib": "1.0", "ops": "1.0+cu121"}
    lines = world.plainly("export", "uv").out.replace("[project]", '[project]\nname = "p"\nversion = "1"')
    project = world.write("p/pyproject.toml", lines).parent
    run([*uv, "export", "--python", world.python, "--no-emit-project", "-o", "pylock.toml"], variables, 0, cwd=project)
    venv.create(world.folder / "other", symlinks=True)
    assert world.wheelfit("sync", project / "pylock.toml", "--python", "other").plan == world.installed()


def test_nothing_in_a_lock_becomes_a_command(world):
    stock(world)
    world.wheelfit("lock", "app")
    text = (world.folder / "pylock.toml").read_text()
    name = "pylock.x\nRUN touch pwned #.toml"
    world.write(name, text.replace("/files/", "/$(touch pwned)' `x` --hash=1/"))
    for form in ("dockerfile", "requirements", "uv"):
        exported = world.plainly("export", form, name).out
        assert "$(touch" not in exported
        assert not any(line.startswith("RUN touch") for line in exported.splitlines())
    assert "plain" in world.wheelfit("export", "dockerfile", "--mirror", "../x,ro", code=2).said


def test_a_lock_of_format_1_opens_whole():
    assert dumps(read_lock(RELEASED, None)) == RELEASED.read_text()


def test_a_damaged_lock_gets_an_error_or_is_read(tmp_path):
    random.seed(5)
    junk = [0, "", "x\ny", "../..", [], {}, [1], True, "http://[", [{}]]

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    refused, sound = 0, json.dumps(parse_toml(RELEASED.read_text()))
    for _ in range(400):
        holder, key = random.choice(list(places(values := json.loads(sound))))
        holder[key] = random.choice(junk)
        (path := tmp_path / "pylock.toml").write_text(tomli_w.dumps(values))
        try:
            dumps(read_lock(path, lambda: read_lock(RELEASED, None).target))
        except WheelfitError as error:
            refused += 1
            assert str(path) in str(error)
    assert refused > 200


def test_a_dry_run_of_sync_changes_nothing_and_reports_an_interrupted_install(world):
    world.publish("lib", "1.0")
    world.wheelfit("lock", "lib")
    assert world.wheelfit("sync", "--dry-run").plan == {"lib": "1.0"}
    world.write(world.site / ".wheelfit/pending/journal.json", "{}")
    before = world.snapshot()
    assert world.wheelfit("sync", "--dry-run").causes("warning") == ["interrupted-install"]
    assert world.wheelfit("check", "--fix", "--dry-run", code=1).causes() == ["interrupted-install"]
    assert world.snapshot() == before


def test_a_repository_is_cloned_over_ssh(world):
    source = world.folder / "repository"
    with tarfile.open(make_buildable(world.folder, "lib", "1.0")) as sdist:
        for member in sdist:
            world.write(source / Path(member.name).name, sdist.extractfile(member).read())
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@b.example commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=source, check=True)
    ssh = world.write("ssh", '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n')
    ssh.chmod(0o755)
    url = f"git+ssh://git@host.example{quote(str(source))}"
    assert world.wheelfit("install", url, GIT_SSH=ssh, GIT_SSH_VARIANT="simple").plan == {"lib": "1.0"}
    assert json.loads((world.site / "lib-1.0.dist-info/direct_url.json").read_text())["url"] == url[4:]
    ssh.write_text(ssh.read_text().replace("\n", '\ncase "$*" in *git@host.example*) ;; *) exit 9;; esac\n', 1))
    for words in (["lock", url], ["lock", "-U"]):
        world.wheelfit(*words, GIT_SSH=ssh, GIT_SSH_VARIANT="simple")


def test_toml_1_1_is_read():
    assert parse_toml("a = {\n b = 1,\n}") == {"a": {"b": 1}}
