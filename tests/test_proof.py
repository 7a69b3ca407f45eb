"""What was asked for is imported, in the catalog or not; and what its failure means."""

import pytest

from tests.support import acme as vendor
from tests.support.market import have_torch, library
from tests.support.native import ABSENT_FUNCTION, TAG, extension

LAZY = """
import importlib
__all__ = ["Good", "Other"]
def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module("app._" + name.lower()), name)
"""
DISABLED = "import logging; logging.warning('Disabling PyTorch because PyTorch >= 9 is required')"
SKIPPED = "import warnings; warnings.warn('Skipping import of cpp extensions due to incompatible torch version')"
SWALLOWED = """
import ctypes, os, torch
for name in {names}:
    try:
        ctypes.CDLL(os.path.join(__path__[0], name))
        break
    except OSError:
        pass
"""


def files(init="", **modules):
    return {"app/__init__.py": init} | {f"app/{name}.py": text for name, text in modules.items()}


@pytest.mark.parametrize(
    ("content", "evidence"),
    [
        (files("raise RuntimeError('at import')"), "at import"),
        (files("import sys; sys.exit(0)"), "SystemExit"),
        (files(apis="import nowhere"), "nowhere"),
        (files(models="from app.localizers import drn"), "app.localizers"),
        (files(api="from json import nothing"), "nothing"),
        (files(LAZY, _good="Good = 1", _other="import json; json.gone"), "gone"),
        ({"Other/__init__.py": "1 / 0", "tests/__init__.py": ""}, "ZeroDivisionError"),
        ({"space/app/__init__.py": "1 / 0"}, "ZeroDivisionError"),
    ],
)
@pytest.mark.slow
def test_a_broken_package_is_refused_and_check_agrees(world, content, evidence):
    world.publish("app", "1.0", files=content)
    before = world.snapshot()
    result = world.wheelfit("install", "app", code=1)
    assert result.causes() == ["python-dependency"] and evidence in result.said and world.snapshot() == before
    world.wheelfit("install", "app", "--no-check")
    assert (
        world.wheelfit("check", "app", code=1).causes()
        == world.wheelfit("check", code=1).causes()
        == ["python-dependency"]
    )


@pytest.mark.parametrize(
    ("content", "severity"),
    [
        (files(api="import flask"), "note"),
        (files(nn="try:\n import jax\nexcept ImportError as e:\n raise ImportError('install jax') from e"), "note"),
        (files(LAZY, _good="Good = 1", _other="import flask"), "note"),
        ({"app/weights.bin": "1", "tests/__init__.py": "1 / 0"}, "note"),
        (files("raise RuntimeError('no display name and no $DISPLAY environment variable')"), "warning"),
        (files("raise ImportError('libGL.so.1: cannot open shared object file')"), "warning"),
        (files("raise RuntimeError('0 active drivers ([]). There should only be one.')"), "warning"),
        (files("import urllib.request as r; r.urlopen('http://weights.example/a')"), "warning"),
    ],
)
def test_what_is_optional_or_lacking_on_this_machine_is_not_a_failure(world, content, severity):
    world.publish("app", "1.0", ["Flask; extra == 'web'"], extras=["web"], files=content)
    result = world.wheelfit("install", "app")
    assert world.installed() == {"app": "1.0"} and result.causes(severity) == ["not-checked"]


@pytest.mark.slow
def test_the_report_says_how_deep_the_proof_went(acme):
    example = '[[packages.app.examples]]\nname = "start"\ncode = "import app; assert app.run(tensor([1])) == 2"\n'
    acme.index_file.write_text(acme.index_file.read_text() + example)
    acme.publish("1.0")
    acme.world.publish("lib", "1.0")
    acme.world.publish("app", "1.0", ["acme-ops"], files=files("from acme_ops import twice as run"))
    proved = acme.wheelfit("install", "app", "lib").json["proved"]
    assert proved == {"torch": ["op"], "acme-ops": ["import", "op"], "app": ["import", "example"], "lib": ["import"]}
    acme.world.publish("app", "2.0", files=files("run = abs"))
    assert acme.wheelfit("install", "app==2.0", code=1).statuses("app")["start", "cpu"] == "failed"


def test_an_empty_top_module_is_no_proof(world):
    tree = {"app/__init__.py": "", "app/core/__init__.py": "1 / 0", "app/core/more.py": "", "app/aid/__init__.py": ""}
    world.publish("app", "1.0", files=tree)
    assert world.wheelfit("install", "app", code=1).statuses("app")["import app.core", "cpu"] == "failed"


@pytest.mark.slow
def test_an_example_that_shows_a_limit_is_a_warning(acme):
    example = '[[packages.app.examples]]\nname = "resume"\ncode = "1 / 0"\nlimitation = "It cannot resume."\n'
    acme.index_file.write_text(acme.index_file.read_text() + example)
    acme.world.publish("app", "1.0")
    report = acme.wheelfit("install", "app").json
    assert report["proved"]["app"] == ["import"]
    assert [f["fix"] for f in report["findings"] if f["severity"] == "warning"] == ["It cannot resume."]


def test_a_dependency_is_not_imported_for_its_own_sake_and_no_deps_proves_nothing(world):
    world.publish("lib", "1.0", files={"lib/__init__.py": "1 / 0"})
    world.publish("app", "1.0", ["lib"])
    assert list(world.wheelfit("install", "app").json["proved"]) == ["app"]
    assert world.wheelfit("install", "lib", "--no-deps").json["proved"] == {}


def test_packages_that_cannot_share_a_process_get_their_own(world):
    world.publish("a", "1.0")
    world.publish("b", "1.0", files={"b.py": "import os, sys\nif 'a' in sys.modules: os.abort()"})
    assert world.wheelfit("install", "a", "b").json["proved"] == {"a": ["import"], "b": ["import"]}


@pytest.mark.parametrize(("init", "cause"), [(DISABLED, "version-window"), (SKIPPED, "ops-missing")])
@pytest.mark.slow
def test_a_package_that_switches_itself_off_has_failed(world, init, cause):
    world.share_torch()
    world.publish("app", "2.0", files=files(init) | {"app/plain.so": library()})
    assert world.wheelfit("install", "app==2.0", code=1).causes() == [cause]
    world.publish("app", "1.0")
    assert world.wheelfit("install", "app").plan == {"app": "1.0"}


def test_only_a_required_package_that_switches_itself_off_counts(world):
    world.share_torch()
    world.have("lib", "1.0", files={"lib.py": DISABLED})
    world.publish("app", "1.0", files=files("import lib"))
    assert world.wheelfit("install", "app").causes("warning") == ["version-window"]
    world.publish("app", "2.0", ["lib"], files=files("import lib"))
    assert world.wheelfit("install", "app==2.0", code=1).json["findings"][0]["package"] == "lib"


def test_a_notice_counts_although_another_package_drew_it_first(world):
    have_torch(world, "2.1.2", "cpu")
    world.publish("lib", "1.0", files={"lib.py": DISABLED})
    world.publish("aside", "1.0", files={"aside.py": "import lib"})
    world.publish("user", "1.0", ["lib"], files={"user.py": "import lib"})
    result = world.wheelfit("install", "aside", "user", code=1)
    assert result.causes() == ["version-window"]
    assert result.json["proved"] == {"aside": ["import"], "user": []}


@pytest.mark.slow
def test_the_installed_copy_is_proved_and_pythonpath_serves_the_rest(acme):
    world = acme.world
    for path, text in vendor.files().items():
        world.write(f"work/{path}", text)
    world.write("work/helper.py", "")
    acme.publish("1.0", body="return x;", prelude="import helper\n")
    assert acme.wheelfit("install", "acme-ops", code=1, PYTHONPATH=world.folder / "work").causes() == ["wrong-result"]
    acme.publish("2.0", prelude="import helper\n")
    result = acme.wheelfit("install", "acme-ops", PYTHONPATH=world.folder / "work")
    assert "ops-missing" in result.causes("warning") and str(world.folder / "work") in result.said


def test_an_unbuilt_checkout_in_the_current_folder_gets_a_warning(acme):
    acme.publish("1.0")
    acme.world.write("acme_ops/__init__.py", "")
    assert "ops-missing" in acme.wheelfit("install", "acme-ops").causes("warning")


@pytest.mark.slow
def test_the_run_decides_whether_a_library_is_optional(world):
    world.share_torch()
    bad = {"app/cpu/torch_ops.so": extension(symbols=(ABSENT_FUNCTION,))}
    world.publish("app", "1.0", files=files() | bad, tag=TAG)
    world.publish("app", "2.0", files=files(SWALLOWED.format(names=["cpu/torch_ops.so"])) | bad, tag=TAG)
    assert world.wheelfit("install", "app==2.0", code=1).causes() == ["torch-abi-mismatch"]
    result = world.wheelfit("install", "app==1.0")
    assert "failed" not in result.statuses("app").values()
    world.wheelfit("check", "app")


def test_one_of_several_alternative_libraries_is_enough(world):
    world.share_torch()
    libraries = {"app/libcodec6.so": extension(symbols=(ABSENT_FUNCTION,)), "app/libcodec7.so": extension()}
    world.have(
        "app",
        "1.0",
        ["torch"],
        files=files(SWALLOWED.format(names=["libcodec6.so", "libcodec7.so"])) | libraries,
        tag=TAG,
    )
    result = world.wheelfit("check", "app")
    assert "failed" not in result.statuses("app").values() and set(result.causes("warning")) <= {"no-gpu"}


def repository_that_imports(world, code):
    """Write a repository that imports ``dep``, which holds ``code`` and comes with the package that it requires."""
    world.publish("dep", "1.0", files={"dep.py": code})
    world.publish("lib", "1.0", ["dep"])
    world.write("paper/requirements.txt", "lib")
    world.write("paper/train.py", "import lib\nimport dep")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import os; os.abort()", "op-crashed"),
        ("import os; os._exit(0)", "op-crashed"),
        ("import json; json.loads('')", "python-dependency"),
    ],
)
def test_setup_fails_an_import_as_check_does(world, code, cause):
    repository_that_imports(world, code)
    assert world.wheelfit("setup", "paper", "--python", world.python, code=1).causes() == [cause]
    assert world.installed() == {}
    world.wheelfit("setup", "paper", "--python", world.python, "--ignore", cause)
    assert world.wheelfit("check", "dep", code=1).causes() == [cause]


def test_setup_fails_an_import_that_hangs(world):
    repository_that_imports(world, "import time; time.sleep(600)")
    result = world.wheelfit("setup", "paper", "--python", world.python, "--check-timeout", 3, code=1)
    assert result.causes() == ["timed-out"]
