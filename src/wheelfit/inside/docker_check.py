"""The check that an exported Dockerfile step runs, and leaves in the image."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, NoReturn, Optional, Tuple

    from wheelfit.inside.run_steps import is_close
else:
    from run_steps import is_close

TIMEOUT = 900
PLAIN = {"op": "sum", "code": "result = (tensor([1, 2, 3]) * 2).sum()", "expect": [12], "tolerance": 0}
NO_GPU = "This container sees no GPU. Start it with `docker run --gpus all`, or pass --allow-no-gpu to wheelfit-check."


def fail(cause: str, message: str, status: int = 1) -> "NoReturn":
    sys.stderr.write("error[{}]: {}\n".format(cause, re.sub(r"(?<=://)[^/\s]+@", "****@", message)))
    sys.exit(status)


def serve(words: "List[str]") -> None:
    """Become one of the other scripts, if this process is a child that was started for that."""
    if words[:1] == ["--inside"]:
        sys.argv[1:] = words[2:]
        __import__(words[1]).main()
        sys.exit(0)


def child(*words: str) -> "List[str]":
    return [sys.executable, "-B", os.path.abspath(sys.argv[0]), "--inside", *words]


def gpus(job: "Dict[str, Any]", required: bool) -> "Dict[str, str]":
    """Return a device for each kind of GPU, and its name."""
    torch = job["torch"] or {"gpu": False}
    if not torch["gpu"]:
        return fail("cpu-torch", "This image's torch has no GPU code.") if required else {}
    if not torch["cuda"]:
        found = {"gpus": [{"name": "AMD GPU"}] if os.path.exists("/dev/kfd") else [], "error": None}  # type: Any
    else:
        said = subprocess.run(child("driver"), stdout=subprocess.PIPE, timeout=60).stdout.decode()
        found = json.loads(said.rpartition("wheelfit:")[2] or '{"gpus": [], "error": "it crashed"}')
    if required and found["error"]:
        fail("gpu-unusable", "NVIDIA's driver would not start: {}.".format(found["error"]), 3)
    if required and not found["gpus"]:
        fail("no-gpu", NO_GPU, 3)
    return {"cuda:{}".format(found["gpus"].index(gpu)): gpu["name"] for gpu in found["gpus"]}


def steps_of(job: "Dict[str, Any]", devices: "List[str]") -> "List[Dict[str, Any]]":
    steps = [dict(PLAIN, name="torch", device=device) for device in devices if job["torch"]]
    for package in job["checks"]:
        loading = [("import " + module, "__import__({!a})".format(module)) for module in package["imports"]]
        for path in package["loads"]:
            full = os.path.join(sysconfig.get_path("platlib"), path)
            loading.append(("load " + path, "torch.ops.load_library({!a})".format(full)))
        steps += [{"name": package["name"], "op": op, "code": code, "device": "cpu"} for op, code in loading]
        for device in devices:
            steps += [
                dict(op, name=package["name"], device=device) for op in package["ops"] if device[:4] in op["devices"]
            ]
    return [dict(step, id=str(number), after=[], torch=bool(job["torch"])) for number, step in enumerate(steps)]


def run(steps: "List[Dict[str, Any]]") -> "Tuple[Dict[str, Any], bytes]":
    """Run the program. It is short-lived and has its process to itself, which ``main`` may not."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        job, results = os.path.join(folder, "job"), os.path.join(folder, "results")
        with open(job, "w") as file, open(results, "w"):
            json.dump({"steps": steps, "failed": [], "results": results}, file)
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(child("run_steps", job), cwd=folder, stdout=output, stderr=output, timeout=TIMEOUT)
        events = {}  # type: Dict[str, Any]
        with open(results) as file:
            for event in map(json.loads, file):
                events.setdefault(event["id"], {}).update(event)
        output.seek(0)
        return events, output.read()


def fault(step: "Dict[str, Any]", event: "Dict[str, Any]", output: bytes, rules: "Any") -> "Optional[Tuple[str, str]]":
    printed = output[event.get("began", 0) : event.get("ended")].decode("utf-8", "replace")
    error = event.get("error") if "ended" in event else "the process crashed or hung: " + printed[-300:]
    for rule in rules:
        for line in ((error or "") + "\n" + (printed if rule.get("printed") else "")).splitlines():
            if re.search(rule["pattern"], re.sub('[`"]', "'", "".join(line.lower().split()))):
                return rule["cause"], line.strip()
    if error:
        return "op-crashed" if "expect" in step else "python-dependency", error
    got, expect = event["values"], step.get("expect", [])
    if not is_close(got, expect, step.get("tolerance", 0)):
        return "wrong-result", "it gave {}, and {} is right".format(got[:8], expect[:8])
    return None


def check(job: "Dict[str, Any]", on_gpus: bool, required: bool = False) -> None:
    names = dict(gpus(job, required) if on_gpus else {}, cpu="the CPU")
    steps = steps_of(job, sorted(names))
    events, output = run(steps)
    for step in steps:
        found = fault(step, events.get(step["id"], {}), output, job["rules"])
        if found:
            message = "{}: {} failed on {}: {}".format(step["name"], step["op"], names[step["device"]], found[1])
            if step["name"] == "torch" and step["device"] != "cpu":
                fail("gpu-unusable", message, 3)
            fail(found[0], message)
    ops = {(step["name"], step["op"]) for step in steps if "expect" in step and step["name"] != "torch"}
    rest = "" if len(names) > 1 else "; no GPU was checked"
    sys.stderr.write("wheelfit: {} ops passed on {}{}.\n".format(len(ops), " and ".join(sorted(names.values())), rest))
