"""Run the steps of a check, and write what became of each to a file of JSON lines.

The parent judges. It sends stdout and stderr to one file; the offsets written here tell it which step printed what.
"""

import faulthandler
import hashlib
import importlib
import json
import marshal
import os
import site
import sys
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    from wheelfit.inside import gpu_code, step_verdict, witness
else:
    import gpu_code
    import step_verdict
    import witness

    del sys.modules["gpu_code"], sys.modules["witness"]  # a package to be checked may have such a name

MOST_VALUES = 10000
MOST_LAZY_NAMES = 16


def printed() -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    with suppress(OSError, AttributeError, ImportError):  # C's own buffers
        import ctypes

        (ctypes.CDLL("ucrtbase") if os.name == "nt" else ctypes.CDLL(None)).fflush(None)
    return os.fstat(1).st_size


def flat(value: "Any") -> "List[float]":
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [number for item in value for number in flat(item)]
    return [float(value)]


def run(step: "Dict[str, Any]") -> "Dict[str, Any]":
    scope = {"__name__": "wheelfit_check", "device": step["device"], "shipped": witness.shipped}  # type: Dict[str, Any]
    scope["load_gpu_code"] = gpu_code.load_gpu_code
    on_gpu = step["device"] != "cpu"
    if step["torch"]:
        torch = scope["torch"] = __import__("torch")
        if on_gpu:
            torch.cuda.set_device(step["device"])

        def tensor(data: "Any", dtype: "Any" = None) -> "Any":
            return torch.tensor(list(data), dtype=dtype or torch.float32, device=step["device"])

        scope["tensor"] = tensor
    exec(compile(step["code"], "<check>", "exec"), scope)
    if on_gpu:
        torch.cuda.synchronize()
    outcome = {"values": flat(scope.get("result", []))[:MOST_VALUES]}
    return dict(outcome, **load_lazy_names(sys.modules[step["lazy"]])) if step.get("lazy") else outcome


def load_lazy_names(module: "Any") -> "Dict[str, Any]":
    """Use the public names that a module loads on first use: all of them, or an even sample of many."""
    offered = getattr(module, "__all__", None) or dir(module)
    names = sorted(name for name in map(str, offered) if name not in vars(module) and not name.startswith("_"))
    sample, parts = names[:: -(-len(names) // MOST_LAZY_NAMES) or 1], []
    for name in sample:
        try:
            if not hasattr(module, "__path__") or not find_submodule(module, name):
                getattr(module, name)
            else:
                importlib.import_module(module.__name__ + "." + name)
        except Exception as error:
            parts.append(witness.describe(error))
    return {"parts": parts, "sampled": len(sample) if len(sample) < len(names) else 0}


def find_submodule(module: "Any", name: str) -> bool:
    return PathFinder.find_spec(name, list(module.__path__)) is not None


def keep_compiled(folder: str) -> None:
    """Keep bytecode in a folder of the cache, as none may be written into the environment."""
    original = SourceFileLoader.source_to_code

    def source_to_code(self: "Any", data: "Any", path: "Any", *more: "Any", **named: "Any") -> "Any":
        if not isinstance(data, bytes) or not isinstance(path, str) or len(data) < 2000:
            return original(self, data, path, *more, **named)
        key = repr((sys.version, sys.flags.optimize, path)).encode("utf-8", "replace")
        kept = os.path.join(folder, hashlib.sha256(key + data).hexdigest())
        with suppress(OSError), open(kept, "rb") as file:
            checksum, dumped = file.read(32), file.read()
            if checksum == hashlib.sha256(dumped).digest():
                return marshal.loads(dumped)
        code = original(self, data, path, *more, **named)
        with suppress(OSError), open(kept, "wb") as out:
            dumped = marshal.dumps(code)
            out.write(hashlib.sha256(dumped).digest() + dumped)
        return code

    setattr(SourceFileLoader, "source_to_code", source_to_code)  # noqa: B010


def warm_up() -> str:
    """Import what the parent names, until it sends a job. End if the install has since changed any of that.

    This reaches into ``sys.modules``. ``python -m benchmarks tricks`` measures the gain.
    """
    at_start, sought = set(sys.modules), set()

    class Witness:
        @staticmethod
        def find_spec(name: str, *_: "Any") -> None:
            sought.add(name.partition(".")[0])

    sys.meta_path.insert(0, Witness)
    for order in map(json.loads, sys.stdin):
        if "job" in order:
            break
        if "compiled" in order:
            keep_compiled(order["compiled"])
        else:
            __import__(order["import"])
    else:
        os._exit(0)
    sys.meta_path.remove(Witness)
    changed = set(order["changed"])
    if changed & sought:
        os._exit(0)
    # What a .pth file loaded, such as setuptools' shim, is loaded again from the new one.
    hooks = {name for name in at_start if name.partition(".")[0] in changed}
    sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "__module__", "") not in hooks]
    for name in hooks:
        del sys.modules[name]
    importlib.invalidate_caches()
    for path in order["pth"]:
        site.addpackage(os.path.dirname(path), os.path.basename(path), None)
    return str(order["job"])


def main() -> None:
    if os.path.abspath(sys.path[0]) == os.path.dirname(os.path.abspath(__file__)):
        del sys.path[0]
    faulthandler.enable()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # an embedded Python ignores PYTHONIOENCODING
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    with open(sys.argv[1] if len(sys.argv) > 1 else warm_up()) as file:
        job = json.load(file)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    del sys.argv[1:]  # some packages parse it at import
    witness.forbid_network()
    witness.import_from(job.get("homes", {}))
    seen = witness.watch(job.get("notices", {}))
    failed = set(job["failed"])
    with open(job["results"], "a", buffering=1) as results:
        for step in job["steps"]:
            if failed.intersection(step["after"]):
                failed.add(step["id"])
                results.write(json.dumps({"id": step["id"], "skipped": True}) + "\n")
                continue
            results.write(json.dumps({"id": step["id"], "began": printed()}) + "\n")
            try:
                for number in range(1, step.get("repeat", 1) + 1):
                    results.write(json.dumps({"id": step["id"], "run": number}) + "\n")
                    outcome = run(step)
                    if not step_verdict.is_close(outcome["values"], step.get("expect", []), step.get("tolerance", 0)):
                        break
            except BaseException as error:
                outcome = witness.describe(error)
                failed.add(step["id"])
            results.write(json.dumps(dict(outcome, id=step["id"], ended=printed(), **seen)) + "\n")
            for events in seen.values():
                del events[:]
            if "error" in outcome and step["device"] != "cpu":
                break  # a CUDA error sticks to the process; the parent starts another for the rest
    os._exit(0)  # torch takes its time to shut down


if __name__ == "__main__":
    main()
