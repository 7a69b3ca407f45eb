"""The check that an exported Dockerfile step runs, and leaves in the image. Its steps were written at the export."""

import csv
import glob
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, NoReturn, Optional, Tuple

    from wheelfit.inside.main_module import main_module
    from wheelfit.inside.step_verdict import fault_of, lack_of_machine, summary, wants_a_driver

    Data = Dict[str, Any]
else:
    from main_module import main_module
    from step_verdict import fault_of, lack_of_machine, summary, wants_a_driver

TIMEOUT = 900
NO_GPU = "This container sees no GPU. Start it with `docker run --gpus all`, or pass --allow-no-gpu to wheelfit-check."
STEP_DEFAULTS: "Data" = {"device": "cpu", "after": [], "torch": False, "expect": [], "tolerance": 0, "code": ""}


def say(severity: str, cause: str, message: str) -> None:
    sys.stderr.write("{}[{}]: {}\n".format(severity, cause, re.sub(r"(?<=://)[^/\s]+@", "****@", message)))


def fail(cause: str, message: str, status: int = 1) -> "NoReturn":
    say("error", cause, message)
    sys.exit(status)


def read_data(program: str, name: str) -> "Any":
    """Read one of the program's JSON files. A long text is stored in pieces, under the key ``joined``."""
    with open(os.path.join(program, name), "rb") as file:
        return json.load(file, object_hook=lambda data: "".join(data["joined"]) if list(data) == ["joined"] else data)


def installed() -> "Dict[str, List[str]]":
    """Return each package's version and metadata folder."""
    found = {}  # type: Dict[str, List[str]]
    infos = [path for folder in sys.path for path in sorted(glob.glob(glob.escape(folder) + "/*.*-info"))]
    for info in infos + [folder for folder in sys.path if folder.endswith(".egg")]:
        name, version = [*os.path.basename(info).rpartition(".")[0].split("-"), ""][:2]
        found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), [version, info])
    return found


def gpus(program: str, job: "Data", required: bool) -> "Dict[str, str]":
    """Return a device for each kind of GPU, and its name."""
    backend = job["torch"]["backend"] if job["torch"] else "CPU"
    if backend == "CPU":
        return fail("cpu-torch", "This image's torch has no GPU code.") if required else {}
    if backend.startswith("ROCm"):
        found = {"gpus": [{"name": "AMD GPU"}] if os.path.exists("/dev/kfd") else [], "error": None}  # type: Any
    else:
        command = [sys.executable, "-B", os.path.join(program, "driver.py")]
        said = subprocess.run(command, stdout=subprocess.PIPE, timeout=60).stdout.decode()
        found = json.loads(said.rpartition("wheelfit:")[2] or '{"gpus": [], "error": "it crashed"}')
    if required and found["error"]:
        fail("gpu-unusable", "NVIDIA's driver would not start: {}.".format(found["error"]), 3)
    if required and not found["gpus"]:
        fail("no-gpu", NO_GPU, 3)
    return {"cuda:{}".format(found["gpus"].index(gpu)): gpu["name"] for gpu in found["gpus"]}


def completed(step: "Data", info: str) -> "Data":
    """Write the code of a step that depends on the package's files, which the export has not seen."""
    if step.get("library"):
        path = os.path.join(os.path.dirname(info), step["library"])
        module = step["library"].partition(".")[0].replace("/", ".")
        is_module = os.path.isfile(path) and _holds(path, "PyInit_{}\0".format(module.rpartition(".")[2]).encode())
        code = "__import__({!a})".format(module) if is_module else "torch.ops.load_library({!a})".format(path)
        return dict(step, code=code)
    if not step["code"]:
        with suppress(OSError), open(os.path.join(info, "RECORD"), encoding="utf-8") as record:
            main = main_module(step["package"], [row[0] for row in csv.reader(record) if row])
            return dict(step, code="__import__({!a})".format(main), label="import " + main) if main else step
    return step


def _holds(path: str, part: bytes) -> bool:
    with open(path, "rb") as file:
        return part in file.read()


def run(program: str, steps: "List[Data]") -> "Dict[str, Data]":
    """Run the steps in a child process. Return the outcome of each that began."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        job, results = os.path.join(folder, "job"), os.path.join(folder, "results")
        with open(job, "w") as file, open(results, "w"):
            json.dump({"steps": steps, "failed": [], "results": results}, file)
        command = [sys.executable, "-B", os.path.join(program, "start.py"), "run_steps", job]
        try:
            subprocess.run(command, cwd=folder, stdout=output, stderr=output, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            fail("timed-out", "The check did not finish within {} s.".format(TIMEOUT))
        outcomes = {steps[0]["id"]: {}}  # type: Dict[str, Data]
        with open(results) as file:
            for event in map(json.loads, file):
                outcomes.setdefault(event["id"], {}).update(event)
        output.seek(0)
        printed = output.read()
    for outcome in outcomes.values():
        outcome["output"] = printed[outcome.get("began", 0) : outcome.get("ended")].decode("utf-8", "replace")
        if "ended" not in outcome and "skipped" not in outcome:
            outcome.update(error="the process crashed: " + " ".join(outcome["output"].split())[:300], crashed=True)
    return outcomes


def excuse(step: "Data", steps: "List[Data]", outcomes: "Dict[str, Data]", has_gpu: bool) -> "Optional[str]":
    """Say why a failed step does not count against its package, if it does not."""
    own = [(other, outcomes.get(other["id"], {})) for other in steps if other["package"] == step["package"]]
    tried = [
        error for other, seen in own if not other.get("library") for _, error in seen.get("libraries", ()) if error
    ]
    outcome, has_ops = outcomes[step["id"]], any(other["expect"] for other, _ in own)
    lack = lack_of_machine(outcome, has_gpu, has_ops)
    if step["package"] == "torch" or outcome.get("crashed"):
        return None
    if lack or (not has_gpu and any(map(wants_a_driver, tried))):
        return "there is no " + (lack or "GPU driver")
    if step.get("library") and any(other.get("library") and "values" in seen for other, seen in own):
        return "another of its libraries loads"
    if step.get("optional") and not any(os.path.basename(step["library"]) in error for error in tried):
        return "importing it does not use that library"
    return "it lacks a file of the example" if outcome.get("unshipped") else step.get("limitation")


def passed_ops(program: str, job: "Data", device: str, name: str) -> "List[Tuple[str, str]]":
    """Run the steps for the CPU, and those for a GPU on ``device``. End the program at the first fault."""
    rules, there = read_data(program, "rules.json"), installed()
    steps = [dict(STEP_DEFAULTS, **step) for step in job["steps"] if "device" not in step or device != "cpu"]
    steps = [completed(step, there.get(step["package"], ["", ""])[1]) for step in steps]
    steps = [step if step["device"] == "cpu" else dict(step, device=device) for step in steps]
    outcomes, passed = run(program, steps) if steps else {}, []

    def recognise(text: str, printed_only: bool) -> "Optional[Tuple[str, str]]":
        for rule in (rule for rule in rules if rule["printed"] or not printed_only):
            for line in text.splitlines():
                if re.search(rule["pattern"], re.sub('[`"]', "'", "".join(line.lower().split()))):
                    return rule["cause"], line.strip()
        return None

    for step in steps:
        outcome = outcomes.get(
            step["id"], {"error": "an earlier step ended the process", "crashed": True, "output": ""}
        )
        what = "{}: {}".format(step["package"], step["label"])
        reason = outcome.get("error") and excuse(step, steps, dict(outcomes, **{step["id"]: outcome}), device != "cpu")
        fault = None if reason or outcome.get("skipped") else fault_of(step, outcome, recognise)
        if reason:
            say("warning", "not-checked", "{} does not count, as {}: {}".format(what, reason, summary(outcome)))
        elif fault:
            message = "{} failed on {}: {}".format(what, "the CPU" if step["device"] == "cpu" else name, fault[1])
            is_the_cards = step["package"] == "torch" and step["device"] != "cpu"
            fail("gpu-unusable" if is_the_cards else fault[0], message, 3 if is_the_cards else 1)
        elif step["expect"] and not outcome.get("skipped"):
            passed.append((step["package"], step["label"]))
    return passed


def check(program: str, job: "Data", on_gpus: bool, required: bool = False) -> None:
    cards = gpus(program, job, required) if on_gpus else {}
    ops = {op for device, name in (cards or {"cpu": ""}).items() for op in passed_ops(program, job, device, name)}
    where = " and ".join(sorted([*cards.values(), "the CPU"])) + ("" if cards else "; no GPU was checked")
    sys.stderr.write("wheelfit: {} ops passed on {}.\n".format(len(ops), where))
