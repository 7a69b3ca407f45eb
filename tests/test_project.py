"""A project's targets, and the daily loop of add, lock and sync."""

import shutil
import sys
import venv

import packaging
import pytest
import tomli_w

from tests.support import market
from tests.support.world import ROOT, run
from tests.test_lock import locked, stock, versions

HERE = "{}.{}".format(*sys.version_info)
PROJECT = '[project]\nname = "mine"  # ours\nversion = "1"\ndependencies = [\n    "app",  # the first\n]\n'
TARGETS = f"""
[tool.wheelfit.targets.laptop]
python-version = "{HERE}"
torch = "2.1.2+cpu"

[tool.wheelfit.targets.server]
python-version = "{HERE}"
torch = "2.1.2+cu118"
gpu = "A100"
"""


def lock_bytes(world):
    return {path.name: path.read_bytes() for path in world.folder.glob("pylock*.toml")}


@pytest.mark.slow
def test_stated_targets_lock_alike_anywhere_and_sync_picks_its_own(world):
    market.stock(world)
    stock(world)
    world.publish("lib", "2.0")
    world.write("pyproject.toml", PROJECT.replace('"app"', '"app", "torchvision"') + TARGETS)
    world.wheelfit("lock", "--no-check")
    first = lock_bytes(world)
    assert set(first) == {"pylock.laptop.toml", "pylock.server.toml"}
    for name in first:
        (world.folder / name).unlink()
    market.have_torch(world, "2.4.0", "cu121")
    world.have("lib", "1.0")
    world.wheelfit("lock", "--no-check")
    assert lock_bytes(world) == first
    assert "No target of the project fits" in world.wheelfit("sync", code=1).said
    for gpus, name in (([], "laptop"), (["--gpu", "A100"], "server")):
        assert f"Using pylock.{name}.toml" in world.plainly("sync", "--venv", name, "--no-check", *gpus).err
    assert world.wheelfit("sync", "server", "-p", "laptop", code=1).causes() == ["lock-mismatch"]
    assert "laptop and server" in world.wheelfit("export", "requirements", code=2).said


def test_plain_packages_share_a_version_where_they_can(world):
    world.publish("app", "1.0")
    world.publish("app", "2.0", python=">=3.10")
    targets = "[tool.wheelfit.targets]\nnew.python-version = '3.11'\nold.python-version = '3.8'\n"
    world.write("pyproject.toml", PROJECT + targets)
    world.wheelfit("lock")
    assert versions(world, "pylock.new.toml") == versions(world, "pylock.old.toml") == {"app": "1.0"}


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("comunity = true", "Did you mean community?"),
        ("targets.a = { torch = '2.1.2' }", "targets.a.python-version"),
        ("targets.a = { python-version = 3.10 }", "targets.a.python-version"),
        ("targets.a = { python-version = '3.10', gpu = 'RTX 99999' }", "targets.a"),
        ("targets.'../a' = { python-version = '3.10' }", "letters, digits"),
    ],
)
def test_a_slip_in_the_table_is_named(world, table, said):
    world.write("pyproject.toml", f"{PROJECT}[tool.wheelfit]\n{table}")
    assert said in world.wheelfit("lock", code=2).said


def test_a_lock_keeps_its_target_until_it_is_retargeted(world):
    market.stock(world)
    market.have_torch(world, "2.1.2", "cu121")
    world.wheelfit("lock", "mmcv", "--no-check")
    venv.create(other := world.folder / "other", symlinks=True)
    site = next(other.glob("lib/*/site-packages"))
    world.have("torch", "1.13.1", files=market.torch_files("1.13.1", "cu117"), site=site)
    assert world.wheelfit("lock", "-P", "numpy", "-p", other, "--no-check").causes("warning") == ["lock-mismatch"]
    assert world.wheelfit("lock", "--check", "-p", other).causes("warning") == ["lock-mismatch"]
    assert locked(world)["tool"]["wheelfit"]["target"]["torch"] == "2.1.2"
    world.wheelfit("lock", "--retarget", "-p", other, "--no-check")
    assert locked(world)["tool"]["wheelfit"]["target"]["torch"].startswith("1.13.1")


def test_a_cpu_lock_stays_one_when_it_is_upgraded(world):
    market.stock(world)
    market.have_torch(world, "2.1.2", "cpu")
    world.wheelfit("lock", "torch", "--no-check")
    world.wheelfit("lock", "-U", "--no-check")
    assert versions(world)["torch"].endswith("+cpu")


def test_a_described_platform_does_not_take_this_machines_glibc(world):
    stock(world)
    world.wheelfit("lock", "app", "--platform", "linux")
    assert locked(world)["tool"]["wheelfit"]["target"]["glibc"] != world.wheelfit("env").json["target"]["glibc"]


@pytest.mark.slow
def test_add_edits_locks_and_syncs_or_does_nothing(world):
    stock(world)
    world.publish("more", "1.0")
    world.publish("broken", "1.0", files={"broken.py": "import absent"})
    file = world.write("pyproject.toml", PROJECT.replace("\n", "\r\n"))
    assert world.wheelfit("add", "more>=1").plan == {"app": "1.0", "lib": "1.0", "more": "1.0"}
    assert file.read_bytes() == PROJECT.replace("first\n", 'first\n    "more>=1",\n').replace("\n", "\r\n").encode()
    before = file.read_bytes(), lock_bytes(world), world.snapshot()
    for words, code in ((["broken"], 1), (["absent"], 1), (["x >"], 2), (["lib", "--dry-run"], 0)):
        world.wheelfit("add", *words, code=code)
        assert (file.read_bytes(), lock_bytes(world), world.snapshot()) == before, words
    world.wheelfit("lock", "--check")


def test_a_stale_or_incomplete_lock_is_noticed(world):
    stock(world)
    file = world.write("pyproject.toml", PROJECT)
    assert "+ lib" in world.plainly("lock").out
    file.write_text(PROJECT.replace('"app"', '"app", "lib"'))
    assert world.wheelfit("sync", "--locked", code=1).causes() == ["lock-stale"] and world.installed() == {}
    assert world.wheelfit("sync").causes("warning") == ["lock-stale"]
    file.write_text(PROJECT)
    values = locked(world)
    values["packages"] = [package for package in values["packages"] if package["name"] != "lib"]
    world.write("pylock.toml", tomli_w.dumps(values))
    assert "lacks lib, which app requires" in world.wheelfit("lock", "--check", code=1).said


def test_exact_removes_what_is_not_locked_and_can_be_undone(world):
    stock(world)
    for name in ("stray", "pip"):
        world.have(name, "1.0")
    world.wheelfit("lock", "app")
    before = world.snapshot()
    assert world.wheelfit("sync", "--exact").plan == {"app": "1.0", "lib": "1.0", "stray": None}
    world.wheelfit("undo")
    assert world.snapshot() == before


def test_the_plan_names_its_environment_and_a_venv_that_was_passed_over(world):
    stock(world)
    venv.create(world.folder / ".venv", symlinks=True)
    result = world.plainly("install", "app", "--dry-run")
    assert f"Environment: {world.prefix}" in result.out and "--python .venv" in result.err
    assert ".venv" not in world.plainly("install", "app", "--dry-run", "-p", world.prefix).err


NOTEBOOK = """
import sys
from jupyter_client.manager import KernelManager
manager = KernelManager()
manager.kernel_spec.argv[0] = sys.executable
manager.start_kernel()
client = manager.client()
client.wait_for_ready(120)
for cell in sys.argv[1:]:
    print(client.execute_interactive(cell)["content"]["status"])
manager.shutdown_kernel(now=True)
"""


def test_the_magic_installs_into_a_real_kernel(world):
    stock(world)
    world.publish("lib", "2.0")
    (world.site / "parent.pth").write_text(
        "\n".join([str(ROOT / "src"), *(p for p in sys.path if "site-packages" in p)])
    )
    cells = ["%load_ext wheelfit", "%wheelfit install lib==1.0", "import lib; print('has', lib.__version__)"]
    cells += ["%wheelfit install lib==2.0", "%wheelfit install absent"]
    venv.create(other := world.folder / "other", symlinks=True)
    out = run([world.python, "-c", NOTEBOOK, *cells], world.variables | {"VIRTUAL_ENV": str(other)}, 0).out
    assert "has 1.0" in out and out.count("Restart the kernel: it has loaded lib") == 1 and out.endswith("error\n")
    assert world.installed() == {"lib": "2.0"}


def test_an_older_packaging_beside_wheelfit_is_named(world):
    """As where openmim has been installed into wheelfit's environment."""
    stock(world)
    old = world.folder / "old"
    shutil.copytree(packaging.__path__[0], old / "packaging", ignore=shutil.ignore_patterns("pylock*", "direct_url*"))
    world.write("old/packaging-24.0.dist-info/METADATA", "Name: packaging\nVersion: 24.0\n")
    assert "this is 24.0" in world.wheelfit("lock", "app", code=2, PYTHONPATH=old).said
