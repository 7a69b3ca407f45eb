"""The wide part of the proof: every public submodule and lazy name, what excuses a failure, and the time limit."""

from unittest.mock import Mock

import pytest

from tests.support.native import ABSENT_FUNCTION, TAG, extension
from tests.test_proof import files
from wheelfit.inside.judge import judge
from wheelfit.inside.outcomes import Outcome
from wheelfit.inside.proof_steps import IMPORT, ProofStep
from wheelfit.inside.submodules import is_script

WRAPS = """
import importlib
__all__ = ["Name%d" % number for number in range({count})]
def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    if name != "Name7":
        return 1
    try:
        return importlib.import_module("app._model")
    except Exception as e:
        raise RuntimeError("Failed to import app._model because of the following error:\\n%s" % e) from e
"""
CODE = "import os"
GUARDED = "try:\n    import nowhere as n\nexcept ImportError:\n    {}\nclass A(n.Base): pass"
REGISTERS = "import app\nassert not app.seen, 'already registered'\napp.seen.append(1)"


def messages(result, severity):
    return [finding["message"] for finding in result.json["findings"] if finding["severity"] == severity]


def test_one_lazy_name_among_many_fails_with_its_root_error(world):
    world.publish("lib", "2.0")
    world.publish("app", "1.0", ["lib"], files=files(WRAPS.format(count=400), _model="import lib\nlib.old"))
    [error] = messages(world.wheelfit("install", "app", code=1), "error")
    assert error.startswith("app 1.0: from app import Name7 failed")
    assert "module 'lib' has no attribute 'old'" in error and "Failed to import" not in error


def test_a_name_that_the_loader_itself_denies_is_a_warning(world):
    loader = "__all__ = ['Pipeline']\ndef __getattr__(name):\n    raise AttributeError('app has no attribute ' + name)"
    world.publish("app", "1.0", files=files(loader))
    [remark] = messages(world.wheelfit("install", "app"), "warning")
    assert "from app import Pipeline" in remark


def test_any_public_submodule_is_imported(world):
    world.publish("vision", "2.0", files={"vision/__init__.py": ""})
    world.publish("app", "1.0", ["vision"], files=files(CODE, transforms="import vision.functional_tensor", good=""))
    result = world.wheelfit("install", "app", code=1)
    assert "vision.functional_tensor" in result.said
    assert result.statuses("app") == {
        ("import app", "cpu"): "passed",
        ("import app.good", "cpu"): "passed",
        ("import app.transforms", "cpu"): "failed",
    }


def test_a_main_module_that_holds_only_a_version_is_no_proof(world):
    world.publish("app", "1.0", files=files("__version__ = '1.0'", features="import nowhere  # the largest", aid=""))
    assert world.wheelfit("install", "app", code=1).statuses("app")["import app.features", "cpu"] == "failed"


def test_side_modules_are_excused_by_evidence(world):
    excused = {
        "plots": "import nowhere",
        "swallows": GUARDED.format("pass"),
        "answers": GUARDED.format("raise RuntimeError('no luck')"),
        "leaves": GUARDED.format("raise SystemExit(1)"),
        "asks": "raise RuntimeError('Please install nowhere')",
        "console": "import ctypes\nctypes.windll.kernel32",
        "registry": "import sys\nassert sys.platform == 'win32'",
        "kernels": "raise AssertionError('Torch not compiled with CUDA enabled')",
        "sound": "import ctypes\nctypes.CDLL('libnowhere.so.1')",
        "cli": "import argparse\ndef go():\n p = argparse.ArgumentParser(); p.add_argument('x'); p.parse_args()\ngo()",
        "done": "if True:\n    raise SystemExit",
    }
    left_out = {"train": "import sys\nname = sys.argv[1]", "tests": "1 / 0", "io_test": "1 / 0", "config": "FOLDER"}
    init = "seen = []\nif 0: exec(open('config.py').read())\nimport os"
    world.publish("app", "1.0", files=files(init, one=REGISTERS, two=REGISTERS, **excused, **left_out))
    statuses = {label: status for (label, _), status in world.wheelfit("install", "app").statuses("app").items()}
    passed = dict.fromkeys(["import app", "import app.one", "import app.two"], "passed")
    assert statuses == passed | {f"import app.{name}": "skipped" for name in excused}


def test_side_modules_without_such_evidence_fail(world):
    broken = {
        "typo": "nowhere",
        "own": "import app.gone",
        "refuses": "raise ImportError('lib>=2 is required, but found lib==1. Try: pip install -U lib')",
        "exits": "import sys\nif True:\n    sys.exit('torch is too old')",
        "signal": "from json import windows",
        "crashes": "import os\nos.abort()",
    }
    world.publish("app", "1.0", files=files(CODE, **broken))
    statuses = world.wheelfit("install", "app", code=1).statuses("app")
    assert {name: statuses[f"import app.{name}", "cpu"] for name in broken} == dict.fromkeys(broken, "failed")


@pytest.mark.slow
def test_what_the_time_does_not_reach_is_not_checked(world):
    spends = "import time\nreal = time.process_time\ntime.process_time = lambda: real() + 31"
    modules = {"a": "import time\ntime.sleep(600)", "b": spends, "c": "1 / 0"}
    world.publish("app", "1.0", files=files(CODE, **modules))
    result = world.wheelfit("install", "app", "--check-timeout", 5)
    assert [result.statuses("app")[f"import app.{name}", "cpu"] for name in modules] == ["skipped", "passed", "skipped"]
    assert "for lack of time" in result.said


def test_of_very_many_lazy_names_the_rest_is_counted(world):
    world.publish("app", "1.0", files=files(WRAPS.format(count=1500), _model=""))
    assert "1400 of app's lazy names were not checked" in world.wheelfit("install", "app").said


def test_a_library_that_the_package_loads_itself_need_not_load_twice():
    error = "ImportError: it has another name"
    steps = [
        ProofStep("main", "", "app", "import app", IMPORT),
        ProofStep("side", "", "app", "import app.app", IMPORT, seconds=1),
    ]
    twice = Outcome(error=error, libraries=[("app/app.abi3.so", error)])
    installation = Mock(**{"recognise.return_value": None})
    for loaded, fails in ([("app/app.abi3.so", None)], False), ([], True):
        assert judge(steps, {"main": Outcome(libraries=loaded), "side": twice}, installation)[1].failed is fails


def test_optional_ops_for_torch_need_no_torch(world):
    libraries = {"app/cpu/torch_ops.so": extension(symbols=(ABSENT_FUNCTION,))}
    world.publish("app", "1.0", files=files(CODE) | libraries, tag=TAG)
    world.write("paper/requirements.txt", "app")
    world.write("paper/train.py", "import app")
    assert world.wheelfit("setup", "paper", "--python", world.python).json["proved"] == {"app": ["import"]}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("args = parser.parse_args()", True),
        ("sys.exit(run())", True),
        ("main()", True),
        ("while True:\n    serve()", True),
        ("while True:\n    break", False),
        ("if __name__ == '__main__':\n    main()", False),
        ("def main():\n    sys.exit(sys.argv[1])", False),
        ("'''\nmain()\n'''", False),
        ("stop = lambda: sys.exit(1)", False),
        ("main(", False),
    ],
)
def test_a_script_is_told_from_a_module(source, expected):
    assert is_script(source.encode()) is expected
