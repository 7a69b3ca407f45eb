"""Folders and editable installs: what reaches the environment, and what happens to the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.market import library
from tests.support.projects import OWN_TOOLS, commit, git, lend_setuptools, publish_setuptools, setup_py, write_files
from tests.support.sources import tree
from tests.support.wheels import make_wheel
from tests.support.world import snapshot
from tests.test_embedded_python import embedded
from wheelfit.build.copies import full_copy, sealed_copy
from wheelfit.build.sdist import unpack
from wheelfit.inside import copy_on_write
from wheelfit.target.installed import scan

QUICKLY = OWN_TOOLS, "--no-check"


@pytest.fixture
def project(world):
    lend_setuptools(world.site, world.folder / "tools")
    return world.folder / "project"


def without_egg_info(found):
    return {name: value for name, value in found.items() if ".egg-info" not in name}


def recorded(world, name):
    return next(world.site.glob(f"{name}-*.dist-info/RECORD")).read_text()


def test_an_edited_editable_is_installed_again(world, project):
    world.publish("dep", "1.0")
    script = {"entry_points": {"console_scripts": ["lib-tool = lib:main"]}}
    write_files(project, {"lib.py": "def main(): pass"})
    for fields, plan in [
        ({}, {"lib": "1.0"}),
        ({}, {}),
        ({"install_requires": ["dep"]}, {"lib": "1.0", "dep": "1.0"}),
        (script, {"lib": "1.0"}),
        ({}, {"lib": "1.0"}),
        ({"version": "2.0"}, {"lib": "2.0"}),
    ]:
        write_files(project, {"setup.py": setup_py(py_modules=["lib"], **fields)})
        assert world.wheelfit("install", "-e", project, *QUICKLY).plan == plan
        assert (world.prefix / "bin/lib-tool").exists() == (fields is script)


def test_a_direct_wheel_that_holds_only_scripts_or_has_lost_a_file_is_installed(world):
    def install(version, folder, **files):
        scripts = {f"tool-{version}.data/scripts/{name}": text for name, text in files.items()}
        wheel = make_wheel(world.folder / folder, "tool", version, files={"tool/__init__.py": "", **scripts})
        return world.wheelfit("install", wheel, "--no-check").plan

    assert install("0.9.1", "a", tool="old") == {"tool": "0.9.1"}
    assert install("0.9.2", "a", tool="new", more="#!python\nprint()") == {"tool": "0.9.2"}
    assert install("0.9.2", "b", tool="new", more="#!python\nprint()") == {}
    assert install("0.9.2", "c", tool="new", more="#!python\nprint(1)") == {"tool": "0.9.2"}
    assert install("0.9.2", "d", tool="new") == {"tool": "0.9.2"}
    assert (world.prefix / "bin/tool").read_text() == "new" and not (world.prefix / "bin/more").exists()


def test_a_wheel_whose_record_is_not_valid_csv_is_installed_as_by_pip(world):
    world.publish("lib", "1.0", files={"lib/__init__.py": "", "lib/a, b.txt": "data"})
    world.wheelfit("install", "lib", "--no-check")
    assert (world.site / "lib/a, b.txt").read_text() == "data" and '"lib/a, b.txt",' in recorded(world, "lib")


def test_a_dependency_by_url_replaces_what_came_from_elsewhere(world):
    world.have("lib", "1.0")
    fork = make_wheel(world.folder / "fork", "lib", "1.1")
    app = make_wheel(world.folder, "app", "1.0", [f"lib @ {fork.as_uri()}"])
    assert world.wheelfit("install", app, "--no-check").plan == {"app": "1.0", "lib": "1.1"}
    fork.unlink()
    assert world.wheelfit("install", "app", "--no-check").plan == {}


@pytest.mark.parametrize("by_git", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_files_that_look_like_build_output_are_installed(world, project, by_git):
    shipped = ["lib/bunny.obj", "lib/fast.cpython-311-x86_64-linux-gnu.so", "lib/_C.so", "lib/build/lib/x.js"]
    setup = setup_py(packages=["lib"], package_data={"lib": ["*.obj", "*.so", "build/lib/*"]})
    commit(project, {"setup.py": setup, "lib/__init__.py": "", **dict.fromkeys(shipped, library())})
    world.wheelfit("install", f"git+{project.as_uri()}" if by_git else project, *QUICKLY)
    assert [name for name in shipped if not (world.site / name).is_file()] == []


@pytest.mark.slow
def test_a_module_that_was_deleted_from_the_folder_is_removed(world, project):
    write_files(project, {"setup.py": setup_py(packages=["lib"]), "lib/__init__.py": "", "lib/old.py": ""})
    world.wheelfit("install", project, *QUICKLY)
    write_files(project, {"lib/old.py": None})
    assert world.wheelfit("install", project, *QUICKLY).plan == {"lib": "1.0"}
    assert not (world.site / "lib/old.py").exists()
    (world.site / "lib/__init__.py").unlink()
    assert world.wheelfit("install", project, *QUICKLY).plan == {"lib": "1.0"}


def test_an_sdist_keeps_its_times_and_its_empty_folders(tmp_path):
    source = write_files(tmp_path / "lib-1.0", {"a.pyx": "", "a.c": ""})
    (source / "out").mkdir()
    os.utime(source / "a.pyx", (10**9, 10**9))
    archive = Path(shutil.make_archive(tmp_path / "lib", "gztar", tmp_path, source.name))
    unpacked = unpack(archive, archive.name, tmp_path / "unpacked")
    assert (unpacked / "out").is_dir() and (unpacked / "a.pyx").stat().st_mtime == 10**9


@pytest.mark.parametrize(
    ("package_dir", "home"), [({"mylib": "src"}, "src"), ({"": "python/src"}, "python/src/mylib"), ({}, "mylib")]
)
def test_setup_imports_the_code_where_the_backend_says_it_is(world, project, package_dir, home):
    setup = setup_py("mylib", packages=["mylib"], package_dir=package_dir)
    write_files(project, {"setup.py": setup, f"{home}/__init__.py": "x = 1", "src/README": ""})
    before = snapshot(project)
    world.wheelfit("setup", project, "--python", world.prefix, OWN_TOOLS)
    assert without_egg_info(snapshot(project)) == before
    write_files(project, {f"{home}/__init__.py": "x = 22"})
    assert world.evaluate("import mylib; print(mylib.x)") == "22"
    (dist,) = scan([world.site])
    assert "mylib/__init__.py" in dist.files and dist.locate("mylib/__init__.py") == project / home / "__init__.py"


def test_setup_neither_changes_nor_claims_a_library_that_the_checkout_ships(world, project):
    setup = setup_py(packages=["lib"], package_data={"lib": ["*.so*"]})
    write_files(project, {"setup.py": setup, "lib/__init__.py": "", "lib/libv.so.1": library()})
    (project / "lib/libv.so.1").chmod(0o750)
    (project / "lib/libv.so").symlink_to("libv.so.1")
    before = snapshot(project)
    world.wheelfit("setup", project, "--python", world.prefix, *QUICKLY)
    assert without_egg_info(snapshot(project)) == before and "libv" not in recorded(world, "lib")


WRITES_ALL_OVER = """
import subprocess
for name in ("lib/version.py", "logs/build.log", "data/new", "model.ckpt", "absolute/x", "up/py/y", "../shared/z"):
    open(name, "w").write("# written by the build")
subprocess.run(["git", "tag", "by-the-build"], check=True)
assert open("../VERSION").read() == subprocess.check_output(["git", "describe", "--tags", "--match=[0-9]*"], text=True)
"""


@pytest.mark.parametrize(
    "words",
    [
        ("install", "--dry-run", "project/py"),
        ("install", "--dry-run", "-e", "project/py"),
        ("lock", "-e", "project/py"),
        ("setup", "--dry-run", "project/py", "--python", "env"),
    ],
)
def test_a_dry_run_leaves_the_checkout_as_it_was(world, project, words):
    files = {"py/setup.py": setup_py(prelude=WRITES_ALL_OVER, packages=["lib"]), "VERSION": "1.0\n"}
    write_files(project, files | dict.fromkeys(["py/lib/__init__.py", "py/logs/a", "py/data/a", "shared/a"], ""))
    (project / "py/absolute").symlink_to(project / "shared")
    (project / "py/up").symlink_to("..")
    commit(project, tag="1.0")
    with (project / "py/model.ckpt").open("wb") as file:
        file.truncate(40 << 20)
    before = snapshot(project)
    assert "lib" in [package["name"] for package in world.wheelfit(*words, OWN_TOOLS).json["packages"]]
    assert snapshot(project) == before


@pytest.mark.slow
def test_a_dry_run_sees_what_the_install_sees(world, project):
    """A build may read its neighbours, and write its own path into its metadata."""
    dep = make_wheel(project / "wheels", "dep", "1.0")
    setup = "from pathlib import Path\nfrom setuptools import setup\n"
    setup += f"dep = 'dep @ ' + Path('wheels/{dep.name}').resolve().as_uri()\n"
    setup += "setup(name='lib', version=open('../VERSION').read(), py_modules=['lib'], install_requires=[dep])"
    write_files(project, {"setup.py": setup, "lib.py": "", "../VERSION": "3.0"})
    words = "install", "-e", project, *QUICKLY
    planned = world.wheelfit(*words, "--dry-run")
    assert dep.as_uri() in [package["url"] for package in planned.json["packages"]]
    assert world.wheelfit(*words).plan == planned.plan == {"lib": "3.0", "dep": "1.0"}
    assert world.wheelfit(*words, "--dry-run").plan == {}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="on Linux, ._pth files came with Python 3.11")
def test_a_build_in_an_embedded_python_is_isolated_from_the_environment(world):
    embedded(world)
    world.have("tool", "1.0")
    world.have("stranger", "1.0")
    world.publish("tool", "2.0")
    prelude = "import importlib.util as u, tool\nassert tool.__version__ == '2.0' and not u.find_spec('stranger')"
    world.publish_sdist("lib", "1.0", build_requires=["tool>=2"], prelude=prelude)
    assert world.wheelfit("install", "lib", "--no-check").plan == {"lib": "1.0"}


def test_a_backend_without_the_hook_for_editables_is_an_error(world, project):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write_files(project, {"pyproject.toml": system, "backend.py": "def build_wheel(out): pass"})
    assert "has no build_editable" in world.wheelfit("install", "-e", project, code=1).said


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"_lib.pth": "# a comment\n{checkout}/code\n"}, "code/lib"),
        ({"a.pth": "import hook", "hook.py": "F.map_module('lib', '{checkout}/code/lib/__init__.py')"}, "code/lib"),
        ({"a.pth": "import hook", "hook.py": "MAPPING: dict = {{'lib': '{checkout}/code'}}"}, "code"),
    ],
)
def test_an_installed_editable_is_found_where_its_files_point(world, project, files, place):
    write_files(project, {f"{place}/__init__.py": "", "src/unrelated.c": ""})
    origin = json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}})
    pointers = {name: text.format(checkout=project) for name, text in files.items()}
    world.have("my-lib", "1.0", files=pointers | {"my_lib-1.0.dist-info/direct_url.json": origin})
    (dist,) = scan([world.site])
    assert dist.files == ("lib/__init__.py",) and dist.locate(dist.files[0]) == project / place / "__init__.py"


def extension(project, **more):
    """Its op multiplies by a constant from a header and one from a module that the setup.py imports."""
    files = tree("False", cuda=False)
    files["ops.cpp"] = '#include "csrc/data/k.hxx"\nextern "C" float twice(float x) { return K * L * x; }\n'
    files["setup.py"] = "import flags\n" + files["setup.py"].replace('"-std=c++11"', 'f"-DL={flags.L}"')
    return write_files(project, files | {"csrc/data/k.hxx": "#define K 2\n", "flags.py": "L = 1\n"} | more)


@pytest.mark.slow
def test_a_kept_build_depends_on_every_source_and_on_no_data(world, project):
    world.share_torch()
    extension(project)
    words = "install", "-e", project, *QUICKLY

    def factor():
        return float(world.evaluate("import acme_ops; print(acme_ops.library.twice(1))"))

    world.wheelfit(*words, "--build")
    edited = (project / "acme_ops/__init__.py").read_text() + "\nedited = True\n"
    data = ["coco/1.jpg", "data/labels/1.txt", "runs/a/config.yaml", "slurm-1.out"]
    write_files(project, {"acme_ops/__init__.py": edited, **dict.fromkeys(data, "new")})
    assert world.wheelfit(*words).plan == {} and factor() == 2
    for change, expected in ({"csrc/data/k.hxx": "#define K 3\n"}, 3), ({"flags.py": "L = 5\n"}, 15):
        write_files(project, change)
        assert world.wheelfit(*words, "--build").plan == {"acme-ops": "1.0"} and factor() == expected


@pytest.mark.slow
def test_an_editable_extension_adds_only_its_outputs_and_claims_nothing_in_the_checkout(world, project):
    world.share_torch()
    extension(project, **{"acme_ops/libv.so.1": library()})
    (project / "acme_ops").rename(project / "code")
    (project / "code/libv.so").symlink_to("libv.so.1")
    layout = 'package_dir={"acme_ops": "code"}, package_data={"acme_ops": ["*.so*"]}, packages='
    commit(project, {"setup.py": (project / "setup.py").read_text().replace("packages=", layout)})
    before = snapshot(project), world.snapshot()
    world.wheelfit("install", "-e", project, "--build", OWN_TOOLS)
    assert Path(world.evaluate("import acme_ops; print(acme_ops.__file__)")).parent == project / "code"
    assert git(project, "status", "--short") == "?? code/_C.so" and ".so" not in recorded(world, "acme_ops")
    world.wheelfit("undo")
    assert (snapshot(project), world.snapshot()) == before
    world.wheelfit("install", "-e", project, "--build", *QUICKLY)
    (project / "code/_C.so").write_text("the user's own build")
    world.wheelfit("undo")
    assert ((project / "code/_C.so").read_text(), world.snapshot()) == ("the user's own build", before[1])
    commit(project, {"code/_C.so": "an old build"})
    refused = world.wheelfit("install", "-e", project, "--build", *QUICKLY, code=1)
    assert "code/_C.so is part of the checkout" in refused.said and not git(project, "status", "--short")


def test_a_copy_has_nothing_of_earlier_builds_and_copies_no_data_set(tmp_path):
    kept = ["setup.py", "build/script.py", "third_party/libvendor.so", "src/a.cu", "src/a.o", "data/k.h"]
    left = ["sub/build/temp.linux/x", "env/pyvenv.cfg"]
    images = [f"data/train/{n % 3}/{n}.jpg" for n in range(1200)]
    source = write_files(tmp_path / "tree", dict.fromkeys([*kept, *left, *images], ""))
    os.mkfifo(source / "pipe")
    for make in sealed_copy, full_copy:
        copy = make(source, tmp_path / "scratch").folder
        files = {
            Path(folder, name).relative_to(copy).as_posix() for folder, _, names in os.walk(copy) for name in names
        }
        assert files == set(kept) and (copy / images[0]).exists() == (make is full_copy)
        assert (copy / "src/a.o").stat().st_mtime < (copy / "src/a.cu").stat().st_mtime - 1e6
        shutil.rmtree(tmp_path / "scratch")


def test_a_build_does_not_write_through_the_links_to_data(tmp_path):
    source = write_files(tmp_path / "tree", {f"coco/train/{n}.json": "old" for n in range(1000)})
    with (source / "model.ckpt").open("wb") as file:
        file.truncate(40 << 20)
    before = snapshot(source)
    build = """
import os, copy_on_write
copy_on_write.install()
open("model.ckpt", "ab").write(b"new")
open("coco/train/1.json", "a").write("new")
os.remove("coco/train/2.json")
os.rename("coco/train/3.json", "coco/moved.json")
"""
    copy = full_copy(source, tmp_path / "scratch").folder
    variables = {"PYTHONPATH": str(Path(copy_on_write.__file__).parent), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", build], cwd=copy, env=variables, check=True)
    assert snapshot(source) == before
    assert [(copy / f"coco/train/{n}.json").read_text() for n in (0, 1)] == ["old", "oldnew"]
    (tmp_path / "scratch" / copy_on_write.MARK).unlink()  # its links are now like a user's own
    own = "import copy_on_write\ncopy_on_write.install()\nopen('coco/train/0.json', 'w').write('new')"
    subprocess.run([sys.executable, "-c", own], cwd=copy, env=variables, check=True)
    assert (source / "coco/train/0.json").read_text() == "new"


@pytest.mark.slow
def test_a_lock_is_stale_once_its_folder_needs_more(world, project):
    publish_setuptools(world)
    world.publish("dep", "1.0")
    table = '[project]\nname = "lib"\nversion = "1.0"\ndependencies = {}\n'
    write_files(project, {"lib.py": "", "pyproject.toml": table.format([])})
    world.wheelfit("lock", project)
    write_files(project, {"pyproject.toml": table.format(["dep"])})
    assert "lib now requires dep" in world.wheelfit("lock", "--check", code=1).said
    assert world.wheelfit("sync", code=1).causes() == ["lock-stale"]
    world.wheelfit("lock")
    assert world.wheelfit("sync", "--locked").plan == {"lib": "1.0", "dep": "1.0"}


@pytest.mark.slow
def test_the_extras_of_a_setup_py_are_taken_from_the_readme_and_from_the_user(world, project):
    publish_setuptools(world)
    for name in ("dep", "other"):
        world.publish(name, "1.0")
    setup = setup_py(py_modules=["lib"], extras_require={"train": ["dep"], "more": ["other"]})
    write_files(project, {"lib.py": "", "setup.py": setup, "README.md": 'pip install -e ".[train]"\n'})
    words = "setup", project, "--python", world.prefix
    assert world.wheelfit(*words).plan == {"lib": "1.0", "dep": "1.0"}
    assert world.wheelfit(*words, "--extra", "more", "--skip", "dep").plan == {"other": "1.0"}
