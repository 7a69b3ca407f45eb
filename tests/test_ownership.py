"""An install deletes or overwrites only what it made, or what a package in its plan owns."""

import json
import os
import shutil
import threading

import pytest

import wheelfit
from tests.support.wheels import metadata
from tests.support.world import snapshot


def conda_has(world, record, files):
    """Put files in as conda does. Paths start at site-packages."""
    paths = [os.path.normpath(world.write(world.site / name, text)) for name, text in files.items()]
    names = [os.path.relpath(path, world.prefix) for path in paths]
    world.write(f"env/conda-meta/{record}.json", json.dumps({"files": names}))


def conda_dist(name, version):
    info = f"{name}-{version}.dist-info"
    return {f"{info}/METADATA": metadata(name, version), f"{info}/INSTALLER": "conda\n"}


def content(world):
    return {name: value for name, value in world.snapshot().items() if ".wheelfit" not in name}


@pytest.mark.parametrize("vendored", ["tools/_vendor/lib-1.0.dist-info/METADATA", "lib-1.0.dist-info.txt"])
def test_a_conda_package_that_vendors_a_dist_info_stays(world, vendored):
    conda_has(world, "a-tools-80-0", conda_dist("tools", "80") | {"tools/__init__.py": "", vendored: ""})
    conda_has(world, "lib-1.0-0", conda_dist("lib", "1.0") | {"lib/__init__.py": "", "lib/old.py": ""})
    world.publish("lib", "2.0")
    before = world.snapshot()
    world.wheelfit("install", "lib==2.0")
    assert world.installed() == {"tools": "80", "lib": "2.0"}
    assert (world.site / vendored).exists()
    assert not (world.site / "lib/old.py").exists()
    world.wheelfit("undo")
    assert world.snapshot() == before


def test_a_conda_package_with_two_distributions_keeps_the_other(world):
    files = {"lib/__init__.py": "", "sip/__init__.py": ""}
    files |= {"lib-1.0.dist-info/RECORD": "lib/__init__.py,,\n", "sip-1.0.dist-info/RECORD": "sip/__init__.py,,\n"}
    conda_has(world, "lib-1.0-0", files | conda_dist("lib", "1.0") | conda_dist("sip", "1.0"))
    world.publish("lib", "2.0")
    world.wheelfit("install", "lib==2.0")
    assert world.installed() == {"lib": "2.0", "sip": "1.0"}
    assert (world.site / "sip/__init__.py").exists()


def test_condas_record_of_a_replaced_package_owns_nothing(world):
    conda_has(world, "lib-1.0-0", conda_dist("lib", "1.0") | {"lib/__init__.py": "", "lib/extra.py": "1"})
    world.publish("lib", "2.0", files={"lib/__init__.py": "v = 2", "lib/extra.py": "v = 2"})
    world.publish("lib", "3.0", files={"lib/__init__.py": "v = 3"})
    world.wheelfit("install", "lib==2.0")
    assert world.wheelfit("install", "lib==3.0").causes("warning") == []
    assert [path.read_text() for path in (world.site / "lib").glob("*.py")] == ["v = 3"]


def test_a_file_that_a_staying_package_lists_too_is_not_removed(world):
    conda_has(world, "other-1-0", conda_dist("other", "1") | {"space/__init__.py": "", "space/other.py": ""})
    world.have("one", "1.0", files={"shared.py": "", "one.py": ""})
    world.have("two", "1.0", files={"space/__init__.py": "", "space/two.py": "", "shared.py": ""})
    world.publish("two", "2.0", files={"two.py": ""})
    world.wheelfit("install", "-U", "two")
    left = {str(path.relative_to(world.site)) for path in world.site.glob("**/*.py")}
    assert left == {"space/__init__.py", "space/other.py", "shared.py", "one.py", "two.py"}


@pytest.mark.parametrize("holder", ["a package", "conda", "nobody"])
def test_a_file_that_the_newcomer_can_do_without_is_kept(world, holder):
    theirs = {"tests/__init__.py": "theirs = 1", "../../../bin/tool": "theirs"}
    if holder == "conda":
        conda_has(world, "tool-1-0", theirs)
    else:
        world.have("other", "1.0")
        rows = [f"{name},," for name in theirs if world.write(world.site / name, theirs[name]) and holder != "nobody"]
        with (world.site / "other-1.0.dist-info/RECORD").open("a") as record:
            record.write("\n".join(rows))
    files = {"app/__init__.py": "", "tests/__init__.py": "ours = 1", "app-1.0.data/scripts/tool": "ours"}
    world.publish("app", "1.0", files=files)
    world.publish("app", "2.0")
    result = world.wheelfit("install", "app==1.0")
    assert result.causes("warning") == ["other-owner"]
    assert "2 files" in result.said
    world.wheelfit("install", "app==2.0")  # its RECORD does not claim them
    assert {name: (world.site / name).read_text() for name in theirs} == theirs


@pytest.mark.parametrize("holder", ["a package", "nobody"])
@pytest.mark.parametrize("files", [{"jwt/__init__.py": "x = 2"}, {"app.py": "import jwt", "jwt/__init__.py": "x = 2"}])
def test_code_that_the_newcomer_needs_is_overwritten_only_on_request(world, holder, files):
    world.have("other", "1.0", files={"jwt/__init__.py": "x = 1"})
    if holder == "nobody":
        shutil.rmtree(world.site / "other-1.0.dist-info")
    world.publish("app", "1.0", files=files)
    before = world.snapshot()
    advice = world.follow_advice("install", "app", works="import jwt; assert jwt.x == 2")
    assert advice == ["wheelfit install app --ignore conflict"]
    assert world.snapshot() == before


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_of_two_packages_in_one_plan_the_one_that_needs_a_file_gets_it(world, order):
    world.publish("one", "1.0", files={"one.py": "import util", "util.py": "x = 1", "space/__init__.py": "x = 1"})
    world.publish("two", "1.0", files={"two.py": "", "util.py": "x = 2", "space/__init__.py": "# a namespace"})
    result = world.wheelfit("install", *order)
    assert "2 files" in result.said
    assert world.evaluate("import util, space; print(util.x, space.x)") == "1 1"
    assert "util.py" not in (world.site / "two-1.0.dist-info/RECORD").read_text()


def test_two_packages_of_one_plan_that_need_different_code_in_one_file(world):
    world.publish("one", "1.0", files={"one.py": "import util", "util.py": "x = 1"})
    world.publish("two", "1.0", files={"two.py": "from util import x", "util.py": "x = 2"})
    assert world.wheelfit("install", "one", "two", code=1).causes() == ["conflict"]
    assert world.installed() == {}


def test_a_package_may_replace_a_file_of_one_that_it_requires(world):
    world.publish("cli", "1.0", entry_points="[console_scripts]\ntool = cli:main\n")
    world.publish("app", "1.0", ["cli"], entry_points="[console_scripts]\ntool = app:main\n")
    assert world.wheelfit("install", "cli", "app").causes("warning") == ["other-owner"]
    assert "from app import" in (world.prefix / "bin/tool").read_text()


@pytest.mark.parametrize("together", [True, False])
def test_torchs_library_wins_over_that_for_another_cuda(world, together):
    torch = {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.14.1'\ncuda = '13.0'\n"}
    world.publish("torch", "2.14.1", ["nvidia-nccl-cu13"], files=torch)
    world.publish("boost", "1.0", ["nvidia-nccl-cu12"])
    for cuda in ("12", "13"):
        files = {"nvidia/__init__.py": "", "nvidia/nccl/lib/libnccl.so.2": cuda}
        world.publish(f"nvidia-nccl-cu{cuda}", "2.0", files=files)
    for names in [["boost", "torch"]] if together else [["torch"], ["boost"]]:
        result = world.wheelfit("install", *names, "--no-check")
    assert "are those of nvidia-nccl-cu13" in result.said
    assert (world.site / "nvidia/nccl/lib/libnccl.so.2").read_text() == "13"
    assert {"nvidia-nccl-cu12", "nvidia-nccl-cu13"} < set(world.installed())


def test_a_package_whose_folder_is_a_link_leaves_what_lies_behind_it(world):
    world.have("lib", "1.0", files={"lib/__init__.py": "v = 1", "lib/deep/old.py": ""})
    shutil.move(world.site / "lib", elsewhere := world.folder / "checkout")
    (world.site / "lib").symlink_to(elsewhere)
    world.publish("lib", "2.0", files={"lib/__init__.py": "v = 2", "lib/deep/new.py": ""})
    before, behind = world.snapshot(), snapshot(elsewhere)
    assert "was a link" in world.wheelfit("install", "-U", "lib").said
    assert snapshot(elsewhere) == behind
    assert world.evaluate("import lib.deep.new; print(lib.v)") == "2"
    world.wheelfit("undo")
    assert world.snapshot() == before


def test_nothing_is_written_behind_a_link_that_stays(world):
    world.have("one", "1.0", files={"space/one.py": ""})
    shutil.move(world.site / "space", shared := world.folder / "shared")
    (world.site / "space").symlink_to(shared)
    world.publish("two", "1.0", files={"space/two.py": ""})
    assert world.wheelfit("install", "two", code=1).causes() == ["conflict"]
    assert list(snapshot(shared)) == ["one.py"]


def test_an_old_editable_takes_its_scripts_along(world):
    world.write("checkout/app.egg-info/entry_points.txt", "[console_scripts]\napp = app:old\n")
    checkout = world.write("checkout/app.egg-info/PKG-INFO", metadata("app", "1.0")).parents[1]
    world.write(world.site / "app.egg-link", f"{checkout}\n.")
    world.write(world.site / "easy-install.pth", f"{checkout}\n")
    world.write("env/bin/app", "# EASY-INSTALL-ENTRY-SCRIPT")
    world.guard.allow("env/bin/app")
    world.publish("app", "2.0", entry_points="[console_scripts]\napp = app:new\n")
    assert world.wheelfit("install", "app==2.0").causes("warning") == []
    assert "import new" in (world.prefix / "bin/app").read_text()


def test_files_named_like_wheelfits_partial_copies_stay(world):
    world.have("lib", "1.0")
    world.publish("lib", "2.0")
    world.write(world.site / "lib/__init__.py.wheelfit-part", "mine")
    before = world.snapshot()
    world.wheelfit("install", "-U", "lib")
    world.wheelfit("undo")
    assert world.snapshot() == before


def test_undo_leaves_a_file_that_another_tool_has_since_installed_too(world):
    world.publish("one", "1.0", files={"space/__init__.py": "", "space/one.py": ""})
    world.wheelfit("install", "one")
    world.have("two", "1.0", files={"space/__init__.py": "", "space/two.py": ""})
    world.wheelfit("undo")
    assert sorted(snapshot(world.site / "space")) == ["__init__.py", "two.py"]


def test_undo_refuses_where_a_folder_has_taken_an_old_files_place(world):
    world.have("lib", "1.0", files={"lib/__init__.py": "", "lib/data": "old"})
    world.publish("lib", "2.0")
    world.wheelfit("install", "-U", "lib")
    world.write(world.site / "lib/data/mine.txt", "mine")
    before = world.snapshot()
    assert world.wheelfit("undo", code=1).causes() == ["conflict"]
    assert world.snapshot() == before


class HeldIndex:
    """Holds back the page of the package ``absent``, so that its install fails at a moment of the test's choice."""

    def __init__(self, world):
        self.reached, self.go_on = threading.Event(), threading.Event()
        world.server.intercept = self

    def __call__(self, handler):
        if "simple/absent" in handler.path:
            self.reached.set()
            self.go_on.wait(60)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--venv", "--python"])
def test_a_new_environment_outlives_its_makers_failure_if_another_install_used_it(world, option):
    world.publish("app", "1.0")
    held = HeldIndex(world)
    failing = world.start("install", "absent", "--venv", "new")
    assert held.reached.wait(60)
    other = world.start("install", "app", option, "new")
    assert any("Waiting for another wheelfit" in line for line in other.stderr)
    held.go_on.set()
    errors = failing.communicate()[1] + other.communicate()[1]
    assert failing.returncode == 1, errors
    is_there = bool(list(world.folder.glob("new/lib/*/site-packages/app")))
    assert (other.returncode == 0) == is_there, errors
    assert is_there or (option == "--python" and not (world.folder / "new").exists()), errors


@pytest.mark.slow
def test_a_file_that_appears_in_a_new_environment_outlives_a_failure(world):
    held = HeldIndex(world)
    failing = world.start("install", "absent", "--venv", "deep/new")
    assert held.reached.wait(60)
    notes = world.write("deep/new/notes.txt", "mine")
    held.go_on.set()
    assert "stays" in failing.communicate()[1]
    assert notes.read_text() == "mine"
    world.wheelfit("install", "absent", "--venv", "other/deep/new", code=1)
    assert not (world.folder / "other").exists()


def test_new_files_reach_the_disk_before_the_change_is_committed(world, monkeypatch):
    world.publish("lib", "1.0", files={"lib/__init__.py": "", "lib/deep/data.bin": "x"})
    flushed, at_commit, fsync = set(), set(), os.fsync

    def recording(descriptor):
        fsync(descriptor)
        flushed.add(os.fstat(descriptor).st_ino)

    class Observer(wheelfit.Observer):
        def committed(self):
            at_commit.update(flushed)

    monkeypatch.setattr(os, "fsync", recording)
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    assert wheelfit.install_packages(["lib"], wheelfit.Options(python=world.python), observer=Observer()).ok
    new = [world.site, *world.site.glob("lib*"), *world.site.glob("lib*/**/*")]
    assert [path for path in new if path.stat().st_ino not in at_commit] == []


def test_a_disk_that_cannot_take_the_files_reverses_the_change(world, monkeypatch):
    world.have("lib", "1.0")
    world.publish("lib", "2.0")
    fsync, before = os.fsync, content(world)

    def full(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith("__init__.py"):
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    report = wheelfit.install_packages(["lib==2.0"], wheelfit.Options(python=world.python))
    assert [finding.cause.value for finding in report.findings] == ["environment-unwritable"]
    assert content(world) == before


def test_what_an_editables_record_claims_in_its_checkout_stays(world):
    library = world.write("env/src/lib/lib/_C.so", "compiled")
    world.have("lib", "1.0", files={"lib.pth": str(library.parents[1])})
    origin = {"url": library.parents[1].as_uri(), "dir_info": {"editable": True}}
    world.write(world.site / "lib-1.0.dist-info/direct_url.json", json.dumps(origin))
    with (world.site / "lib-1.0.dist-info/RECORD").open("a") as record:
        record.write(f"{os.path.relpath(library, world.site)},,\n")
    world.publish("lib", "2.0")
    world.wheelfit("install", "lib==2.0")
    assert library.read_text() == "compiled"


def test_an_init_that_cannot_be_parsed_is_not_taken_for_an_empty_one(world):
    world.have("other", "1.0", files={"app/__init__.py": "x = 1"})
    world.publish("app", "1.0", files={"app/__init__.py": "code of a later Python"})
    assert world.wheelfit("install", "app", "--no-check", code=1).causes() == ["conflict"]


def test_a_damaged_note_of_moved_clones_is_named(world):
    world.publish("lib", "1.0")
    world.write(world.site / ".wheelfit/clones.json", "{")
    assert "clones.json is damaged" in world.wheelfit("install", "lib", code=1).said
