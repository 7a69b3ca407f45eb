"""wheelfit on a real Windows Python, under Wine. The folders have a space and an accent in their names."""

import pytest

from tests.lab import wine
from tests.support.hosts import add_plugin, make_host, write
from tests.support.market import torch_files
from tests.support.wheels import make_wheel
from wheelfit.text import parse_toml

pytestmark = pytest.mark.lab
WIN = f"cp{wine.TAG}-cp{wine.TAG}-win_amd64"
LAYOUTS = pytest.mark.parametrize("layout", ["with_venv", "with_embedded_python"])
SCRIPT = "[console_scripts]\ngreet = tool:main\n"


def tool(version):
    return {"tool/__init__.py": f"def main():\n    print('tool {version}')\n", f"tool/only_{version}.py": ""}


def native(version):
    """A package with a real extension module, which is one of Python's own."""
    library = (wine.full_python() / "DLLs/_queue.pyd").read_bytes()
    return {
        "native/__init__.py": f"from . import _queue\nversion = {version}\n",
        "native/_queue.pyd": library + bytes(version),
        "native/data.txt": str(version),
    }


@LAYOUTS
def test_an_install_is_proved_and_undone(windows, layout):
    getattr(windows, layout)()
    windows.have("tool", "1", files=tool(1))
    windows.publish("tool", "2", ["native", "source; os_name == 'nt'"], files=tool(2), entry_points=SCRIPT)
    windows.publish("native", "1", files=native(1), tag=WIN)
    windows.publish("native", "2", tag="py3-none-manylinux1_x86_64")
    windows.publish_sdist("source", "1")
    before = windows.snapshot()

    done = windows.wheelfit("install", "tool==2")

    assert done.plan == {"tool": "2", "native": "1", "source": "1"}
    assert set(done.statuses("tool").values()) == {"passed"}
    assert windows.run(windows.prefix / "Scripts/greet.exe").out.strip() == "tool 2"
    windows.wheelfit("undo")
    assert windows.snapshot() == before


def test_a_failed_proof_leaves_the_environment_as_it_was(windows):
    windows.with_venv()
    windows.have("native", "1", files=native(1), tag=WIN)
    crashes = "from . import _queue\nimport faulthandler\nfaulthandler._read_null()\n"
    windows.publish("native", "2", files=native(2) | {"native/__init__.py": crashes}, tag=WIN)
    before = windows.snapshot()

    failed = windows.wheelfit("install", "native==2", code=1)

    assert failed.causes() == ["op-crashed"]
    assert "access violation" in failed.said
    assert windows.snapshot() == before


@LAYOUTS
def test_a_project_on_another_drive_is_locked_and_synced(windows, layout):
    getattr(windows, layout)()
    windows.cwd = windows.other_drive
    windows.publish("native", "1", files=native(1), tag=WIN)
    wheels = windows.vend("wheels", "tool", "1", files=tool(1)).parent
    wanted = windows.write("requirements.txt", "native\r\ntool\r\n")

    locked = windows.wheelfit("lock", "-r", wanted, "-f", wheels)

    assert set(locked.statuses("native").values()) == {"passed"}, locked.said
    lock = parse_toml((windows.cwd / "pylock.toml").read_text("utf-8"))
    assert [package["name"] for package in lock["packages"]] == ["native", "tool"]
    assert windows.wheelfit("sync").plan == {"native": "1", "tool": "1"}
    assert windows.evaluate("import native, tool; print(native.version)") == "1"


def test_a_repository_is_set_up_and_the_next_steps_run(windows):
    """The repository is on D:, and the current folder and the cache are on C:."""
    repository = windows.other_drive.with_name("a repository")  # Wine's cmd misreads an accent in activate.bat
    repository.mkdir()
    windows.publish("native", "1", files=native(1), tag=WIN)
    (repository / "requirements.txt").write_text("native\n")
    (repository / "train.py").write_text("import native\n")

    done = windows.wheelfit("setup", repository)

    assert done.plan == {"native": "1"}
    steps = done.json["setup"]
    assert "1" in windows.cmd(f'{steps["activate"]} && python -c "import native; print(native.version)"').out
    windows.cmd(steps["lock"])
    assert (repository / "pylock.toml").exists()


def test_an_editable_project_may_be_on_another_drive(windows):
    windows.with_venv()
    project = windows.other_drive
    wheel = make_wheel(project, "mine", "1", files={"mine.pth": windows.path(project).encode("cp1252")})
    backend = f"import shutil\ndef build_editable(out, *_):\n    return shutil.copy({wheel.name!r}, out)\n"
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write(project, {"pyproject.toml": system, "backend.py": backend, "mine.py": ""})
    before = windows.snapshot()

    assert windows.wheelfit("install", "-e", project).plan == {"mine": "1"}

    assert windows.evaluate("import mine; print(mine.__file__[:2])") == "D:"
    windows.wheelfit("undo")
    assert windows.snapshot() == before


def test_a_loaded_library_is_replaced_and_its_old_copy_goes_later(windows):
    windows.with_venv()
    windows.have("native", "1", files=native(1), tag=WIN)
    windows.publish("native", "2", files=native(2), tag=WIN)
    windows.publish("other", "1")
    (windows.site / "native/data.txt").chmod(0o444)  # Windows deletes no read-only file either

    with windows.program("import native"):
        windows.wheelfit("install", "native==2", "--no-undo")
        assert windows.evaluate("import native; print(native.version)") == "2"
        assert list(windows.site.glob(".wheelfit/trash/*"))

    windows.wheelfit("install", "other", "--no-undo")
    assert not (windows.site / ".wheelfit").exists()


def test_an_open_file_stops_the_install_with_nothing_changed(windows):
    windows.with_venv()
    windows.have("native", "1", files=native(1), tag=WIN)
    windows.publish("native", "2", files=native(2), tag=WIN)
    before = windows.snapshot()

    with windows.program("import native; held = open(native.__path__[0] + '/data.txt')"):
        refused = windows.wheelfit("install", "native==2", code=3)

    assert refused.causes() == ["environment-unwritable"]
    assert "data.txt" in refused.said and "Close the program" in refused.said
    assert windows.snapshot() == before


def test_what_the_users_test_leaves_running_is_ended(windows):
    """Or it would hold the files that have to go back."""
    windows.with_venv()
    windows.publish("tool", "1", files=tool(1))
    windows.write("holds.py", "import time, tool\nheld = open(tool.__file__)\nprint(flush=True)\ntime.sleep(120)\n")
    starts = "Popen([sys.executable, 'holds.py'], stdout=PIPE).stdout.readline()"
    windows.write("fails.py", f"import sys\nfrom subprocess import PIPE, Popen\n{starts}\nsys.exit(1)\n")
    before = windows.snapshot()

    failed = windows.wheelfit("install", "tool", "--test", "python fails.py", code=1)

    assert failed.causes() == ["test-failed"]
    assert windows.snapshot() == before


def test_an_embedded_python_does_not_count_the_users_own_packages(windows):
    """Its programs are started with -s."""
    windows.with_embedded_python()
    windows.have("lib", "1", site=windows.app_data / f"Python/Python{wine.TAG}/site-packages")
    windows.publish("lib", "1")
    windows.publish("app", "1", ["lib"], files={"app.py": "import lib"})

    assert windows.wheelfit("install", "app").plan == {"app": "1", "lib": "1"}

    windows.run(windows.python, "-s", "-c", "import app")


def test_an_embedded_python_that_reads_no_site_packages_is_told_apart(windows):
    """python.org's zip comes so."""
    windows.with_embedded_python()
    paths = windows.prefix / f"python{wine.TAG}._pth"
    paths.unlink()
    paths.write_text(f"python{wine.TAG}.zip\n.\n#import site\n")
    windows.publish("tool", "1")

    refused = windows.wheelfit("install", "tool", code=3)

    assert paths.name in refused.said and "import site" in refused.said


def test_pythons_are_found_by_their_version(windows):
    """uv's, and then one that python.org's installer has put into the registry."""
    home = windows.app_data / f"uv/python/cpython-{wine.MINOR}.0-windows-x86_64-none"
    home.parent.mkdir(parents=True)
    wine.link_tree(wine.full_python(), home)

    def found():
        return windows.wheelfit("env", "--python", wine.MINOR).json["target"]["executable"]

    assert home.name in found()
    key = r"HKCU\Software\Python"
    windows.run("reg", "add", rf"{key}\PythonCore\{wine.MINOR}\InstallPath", "/ve", "/d", wine.full_python(), "/f")
    try:
        assert wine.full_python().name in found()
    finally:
        windows.run("reg", "delete", key, "/f")


def test_real_torch_and_torchvision_are_checked(windows):
    windows.with_embedded_python().share_torch()

    checked = windows.wheelfit("check")

    assert checked.statuses("torch")["sum", "cpu"] == checked.statuses("torchvision")["nms", "cpu"] == "passed"
    assert "failed" not in {check["status"] for check in checked.json["checks"]}


def test_a_host_with_three_plugins_is_set_up_proved_and_undone(windows):
    """ComfyUI's portable layout. Its Python is on no PATH, and its torch is a stand-in for a CUDA build."""
    windows.with_embedded_python()
    windows.variables["WINEPATH"] = ""
    paths = windows.prefix / f"python{wine.TAG}._pth"
    listed = paths.read_text()
    paths.unlink()
    paths.write_text(f"../ComfyUI\n{listed}")
    host = make_host(windows.folder / "ComfyUI", "torch\ntool\n")
    add_plugin(host, "compiled", "import native", "native\n")
    add_plugin(host, "pinned", "from lib import old", "lib<2\n", {"install.py": "open('ran', 'w')"})
    add_plugin(host, "plain one", "import lib, tool", "lib\ntorch>=2\n")
    windows.have("torch", "2.6.0+cu124", files=torch_files("2.6.0", "cu124"))
    windows.publish("torch", "2.7.0", files=torch_files("2.7.0", "cpu"), tag=WIN)
    windows.publish("tool", "1", files=tool(1))
    windows.publish("native", "1", files=native(1), tag=WIN)
    windows.publish("lib", "1", files={"lib.py": "old = True"})
    windows.publish("lib", "2")
    before = windows.snapshot()

    done = windows.wheelfit("setup")

    assert done.plan == {"tool": "1", "native": "1", "lib": "1"}
    verdicts = {entry["name"]: entry["status"] for entry in done.json["entry_points"] if entry["kind"] == "plug-in"}
    assert verdicts == dict.fromkeys(["compiled", "pinned", "plain one"], "ready")
    start = f"{done.json['setup']['start']} --cpu --quick-test-for-ci --temp-directory ."
    assert windows.cmd(start).out.count(" loaded") == 3
    assert not list(windows.folder.rglob("ran"))
    windows.wheelfit("undo", "--python", "python_embeded")
    assert windows.snapshot() == before
