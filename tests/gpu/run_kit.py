"""Run a kit's GPU tests with the Python that has torch, and write the verdicts: python run.py [FILE]"""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent


class Verdicts:
    """A pytest plugin that collects each test's outcome, and the reports of its commands."""

    def __init__(self):
        self.tests = {}

    def pytest_runtest_logreport(self, report):
        entry = self.tests.setdefault(report.nodeid, {"outcome": "passed"})
        entry["commands"] = [value for _, value in report.user_properties]
        if not report.passed:
            entry.update(outcome=report.outcome, why=report.longreprtext[-4000:])


def run_tests(output):
    import pytest

    from tests.gpu.conftest import HARDWARE, SIMULATED, TARGET

    made_for = json.loads((HERE / "kit.json").read_text())
    here = {"python": TARGET.python_minor, "torch": TARGET.torch and str(TARGET.torch.release)}
    here["cuda"] = TARGET.torch and TARGET.torch.cuda
    card = int(HARDWARE.compute.replace(".", "") if HARDWARE else SIMULATED.rpartition(":")[2])
    if any(made_for[key] != here[key] for key in here) or not 0 <= card - made_for["arch"] <= card % 10:
        sys.exit(f"This kit is for {made_for}, and this machine has {dict(here, arch=card)}.")
    verdicts, started = Verdicts(), time.monotonic()
    status = pytest.main(["-m", "gpu", "-v", "-p", "no:cacheprovider", str(HERE / "tests/gpu")], [verdicts])
    machine = {
        "hardware": bool(HARDWARE),
        "card": str(HARDWARE or f"simulated {SIMULATED}"),
        "driver": TARGET.driver.version,
    }
    results = {
        **machine,
        **here,
        "seconds": round(time.monotonic() - started),
        "ok": status == 0,
        "tests": verdicts.tests,
    }
    output.write_text(json.dumps(results, indent=1))
    print(f"On {machine['card']}: {'no test failed' if status == 0 else 'FAILED'}. The verdicts are in {output}")
    return status


def main():
    output = Path(sys.argv[1] if sys.argv[1:] else "wheelfit-gpu-results.json").absolute()
    if "WHEELFIT_KIT_BUILT" in os.environ:
        return run_tests(output)
    made_for = json.loads((HERE / "kit.json").read_text())
    if "{}.{}".format(*sys.version_info) != made_for["python"]:
        sys.exit(f"This kit is for Python {made_for['python']}.")
    # An environment that sees the kit's packages and then this Python's. PYTHONPATH would reach the tests' own too.
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        paths = [HERE / "lib", *(path for path in sys.path if path.endswith("-packages"))]
        next(Path(folder).glob("lib/*/site-packages")).joinpath("kit.pth").write_text("".join(f"{p}\n" for p in paths))
        variables = {"WHEELFIT_KIT_BUILT": str(HERE / "built"), "WHEELFIT_KIT_ARCH": str(made_for["arch"])}
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        return subprocess.call([Path(folder, "bin/python"), __file__, output], env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main())
