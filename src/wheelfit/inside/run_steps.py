"""Run the steps of a proof, and write what became of each to a file of JSON lines.

The parent judges. It sends stdout and stderr to one file; the offsets written here tell it which step printed what.
"""

import faulthandler
import hashlib
import importlib
import json
import linecache
import marshal
import os
import site
import sys
import threading
import time
from contextlib import suppress
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, Callable, Dict, List, Set

    from wheelfit.inside import gpu_code, hooks, lazy_names, tolerance, used_names
else:
    import gpu_code
    import hooks
    import lazy_names
    import tolerance
    import used_names

    # A package to be proved may have such a name.
    for own_module in ("gpu_code", "hooks", "lazy_names", "tolerance", "used_names"):
        del sys.modules[own_module]

MOST_VALUES = 10000
PATIENCE = 4
"""A side step is given up when it has lasted so many times its package's CPU time, by the clock."""
SMALLEST_CACHED_SOURCE = 2000


def bytes_printed() -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError, OSError):  # a module has replaced or closed it
            stream.flush()
    with suppress(OSError, AttributeError, ImportError):  # C's own buffers
        import ctypes

        c_library = ctypes.CDLL("ucrtbase") if os.name == "nt" else ctypes.CDLL(None)
        c_library.fflush(None)
    return os.fstat(1).st_size


def flat(value: "Any") -> "List[float]":
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, (list, tuple)):
        return [float(value)]
    numbers = []
    for item in value:
        numbers += flat(item)
    return numbers


def torch_names(device: str) -> "Dict[str, Any]":
    """Import torch, choose the device, and return the names that a step's code gets with it."""
    torch = __import__("torch")
    if device != "cpu":
        getattr(torch, device.partition(":")[0]).set_device(device)

    def tensor(data: "Any", dtype: "Any" = None) -> "Any":
        return torch.tensor(list(data), dtype=dtype or torch.float32, device=device)

    return {"torch": torch, "tensor": tensor}


def run_once(step: "Dict[str, Any]", has_time: "Callable[[], bool]") -> "Dict[str, Any]":
    scope: "Dict[str, Any]" = {
        "__name__": "wheelfit_check",
        "device": step["device"],
        "gpu": None if step["device"] == "cpu" else int(step["device"].partition(":")[2]),
        "shipped": hooks.shipped,
        "load_gpu_code": gpu_code.load_gpu_code,
    }
    if step["torch"]:
        scope.update(torch_names(step["device"]))
    # Triton reads a kernel's source.
    linecache.cache["<check>"] = (len(step["code"]), None, step["code"].splitlines(True), "<check>")
    exec(compile(step["code"], "<check>", "exec"), scope)
    if step["torch"] and step["device"] != "cpu":
        getattr(sys.modules["torch"], step["device"].partition(":")[0]).synchronize()
    outcome: "Dict[str, Any]" = {"values": flat(scope.get("result", []))[:MOST_VALUES]}
    outcome["ran_on"] = str(scope.get("ran_on", ""))
    if step["lazy"]:
        outcome.update(lazy_names.use(sys.modules[step["lazy"]], step["names"], has_time, hooks.describe))
    if os.path.isabs(step["looks_through"] or ""):
        outcome.update(used_names.look_up_in_folder(step["looks_through"], has_time))
    elif step["looks_through"]:
        outcome.update(used_names.look_up(sys.modules[step["looks_through"]], has_time))
    return outcome


def keep_compiled(folder: str) -> None:
    """Keep bytecode in a folder of the cache, as none may be written into the environment."""
    original = SourceFileLoader.source_to_code

    def source_to_code(self: "Any", data: "Any", path: "Any", *more: "Any", **named: "Any") -> "Any":
        if not isinstance(data, bytes) or not isinstance(path, str) or len(data) < SMALLEST_CACHED_SOURCE:
            return original(self, data, path, *more, **named)
        key = repr((sys.version, sys.flags.optimize, path)).encode("utf-8", "replace")
        kept = os.path.join(folder, hashlib.sha256(key + data).hexdigest())
        with suppress(OSError), open(kept, "rb") as file:
            checksum = file.read(32)
            dumped = file.read()
            if checksum == hashlib.sha256(dumped).digest():
                return marshal.loads(dumped)
        code = original(self, data, path, *more, **named)
        with suppress(OSError), open(kept, "wb") as out:
            dumped = marshal.dumps(code)
            out.write(hashlib.sha256(dumped).digest() + dumped)
        return code

    setattr(SourceFileLoader, "source_to_code", source_to_code)  # noqa: B010


class ImportRecorder:
    """A finder that finds nothing, and remembers the top-level names that it was asked for."""

    def __init__(self) -> None:
        self.sought: "Set[str]" = set()

    def find_spec(self, name: str, *_: "Any") -> None:
        self.sought.add(name.partition(".")[0])


def warm_up() -> str:
    """Import what the parent names until it sends a job, and return the job's file.

    End the process if the install has since changed any of those modules.
    This reaches into ``sys.modules``. ``python -m benchmarks tricks`` measures the gain.
    """
    loaded_at_start = set(sys.modules)
    recorder = ImportRecorder()
    sys.meta_path.insert(0, recorder)
    order = follow_orders()
    sys.meta_path.remove(recorder)
    changed = set(order["changed"])
    if changed & recorder.sought:
        os._exit(0)
    # What a .pth file loaded, such as setuptools' shim, is loaded again from the new one.
    forget_modules({name for name in loaded_at_start if name.partition(".")[0] in changed})
    for path in order["pth"]:
        site.addpackage(os.path.dirname(path), os.path.basename(path), None)
    return str(order["job"])


def follow_orders() -> "Any":
    """Do what the parent sends, and return the order that holds the job. End the process if none comes."""
    for order in map(json.loads, sys.stdin):
        if "job" in order:
            return order
        if "compiled" in order:
            keep_compiled(order["compiled"])
        else:
            __import__(order["import"])
    os._exit(0)


def forget_modules(names: "Set[str]") -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "__module__", "") not in names]
    for name in names:
        del sys.modules[name]
    importlib.invalidate_caches()


def report(results: "IO[str]", step: "Dict[str, Any]", **event: "Any") -> None:
    results.write(json.dumps(dict(event, id=step["id"])) + "\n")


def run_step(
    step: "Dict[str, Any]", results: "IO[str]", has_time: "Callable[[], bool]" = lambda: True
) -> "Dict[str, Any]":
    """Run a step as often as it asks, or until it goes wrong. Return the last outcome."""
    try:
        for number in range(1, step["repeat"] + 1):
            report(results, step, run=number)
            outcome = run_once(step, has_time)
            if not tolerance.is_close(outcome["values"], step["expect"], step["tolerance"]):
                break
    except BaseException as error:
        has_library = bool(step["system_library"]) and hooks.has_library(step["system_library"])
        return dict(hooks.describe(error), has_library=has_library)
    return outcome


def run_side_step(step: "Dict[str, Any]", results: "IO[str]", spent: "Dict[str, float]") -> "Dict[str, Any]":
    """Run a step if its package has time left. ``spent`` holds the CPU time of each package's side steps."""
    start = time.process_time() - spent.get(step["package"], 0)

    def has_time() -> bool:
        return bool(time.process_time() - start < step["seconds"])

    def give_up() -> None:
        report(results, step, ended=os.fstat(1).st_size, out_of_time=True)
        os._exit(0)  # an import cannot be stopped safely; the parent starts another process for the rest

    if not has_time():
        return {"out_of_time": True}
    watchdog = threading.Timer(step["seconds"] * PATIENCE, give_up)
    watchdog.start()
    outcome = run_step(step, results, has_time)
    watchdog.cancel()
    spent[step["package"]] = time.process_time() - start
    return outcome


def run_job(job: "Dict[str, Any]", results: "IO[str]") -> None:
    hooks.forbid_network()
    hooks.import_from(job["homes"])
    libraries = hooks.watch_libraries()
    notices = hooks.watch_output(job["notices"])
    failed = set(job["failed"])
    spent: "Dict[str, float]" = {}
    for step in job["steps"]:
        if failed.intersection(step["after"]):
            failed.add(step["id"])
            report(results, step, skipped=True)
            continue
        report(results, step, began=bytes_printed())
        if step["seconds"]:
            outcome = run_side_step(step, results, spent)
        else:
            outcome = run_step(step, results)
        report(results, step, ended=bytes_printed(), libraries=libraries, notices=notices, **outcome)
        libraries.clear()
        notices.clear()
        if "error" in outcome:
            failed.add(step["id"])
            if step["device"] != "cpu":
                return  # a CUDA error sticks to the process; the parent starts another for the rest


def print_in_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # an embedded Python ignores PYTHONIOENCODING
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def main() -> None:
    if os.path.abspath(sys.path[0]) == os.path.dirname(os.path.abspath(__file__)):
        del sys.path[0]
    faulthandler.enable()
    print_in_utf8()
    job_file = sys.argv[1] if len(sys.argv) > 1 else warm_up()
    with open(job_file) as file:
        job = json.load(file)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    del sys.argv[1:]  # some packages parse it at import
    with open(job["results"], "a", buffering=1) as results:
        run_job(job, results)
    os._exit(0)  # torch takes its time to shut down


if __name__ == "__main__":
    main()
