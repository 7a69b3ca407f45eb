"""The parent's side of ``run_steps``: handing steps to a child that may crash or hang, and reading what became of each.

The two talk through files in one folder: the job, the results, and all that the child prints.
"""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.installation import TORCH
    from wheelfit.inside.proof_steps import ProofStep
else:
    from installation import TORCH
    from proof_steps import ProofStep

CHILD_VARIABLES = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8", "MPLBACKEND": "agg"}
_WINDOWS_ERRORS = 0xC0000000
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC00000FD: "a stack overflow",
    0xC0000409: "an abort",
}
LIBRARY_PATH = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
OUTPUT = "output"
MOST_OUTPUT = 1 << 16
RESULTS = "results"
_LONGEST_WRAPPER = 240


MissingName = Tuple[str, str, int, bool]
"""A name that another package lacks, the file and the line that use it, and whether that file was imported."""


class Outcome(NamedTuple):
    values: Sequence[float] = ()
    error: Optional[str] = None
    causes: Sequence[str] = ()
    """The exceptions behind the error."""
    root: str = ""
    """The one of those that says what is really wrong, if the error only passes it on."""
    statement: str = ""
    """The line of source that raised the root error."""
    exit: Optional[str] = None
    """The status or the message that it gave to ``sys.exit``, if that was the error."""
    declined: bool = False
    """Whether a package raised the root error itself, in its own words."""
    files: Sequence[str] = ()
    """The files of its traceback, outermost first."""
    lines: Sequence[int] = ()
    """The line in each of those."""
    output: str = ""
    crashed: bool = False
    timed_out: bool = False
    skipped: bool = False
    run: int = 1
    """The number of its last run."""
    missing: Optional[str] = None
    """The module that was not found, if that was the error."""
    module: Optional[str] = None
    """The module that the error names: one that was not found, or that lacks a name."""
    deliberate: bool = False
    """Whether it is an ImportError that the package raised itself."""
    offline: bool = False
    """Whether it failed for want of the network."""
    unshipped: bool = False
    """Whether it failed for want of a data file that an example uses."""
    libraries: Sequence[Tuple[str, Optional[str]]] = ()
    """The compiled libraries that it tried to load, each with its error."""
    notices: Sequence[Tuple[str, str, Sequence[str]]] = ()
    """The printed lines that match the job's patterns: the pattern's name, the line, and the files of the stack."""
    parts: Sequence["Outcome"] = ()
    """The failures of its lazy names, one for each root error."""
    name: str = ""
    """For one of those: the name."""
    unreached: int = 0
    """How many of its lazy names or source files were not tried."""
    misses: Sequence[MissingName] = ()
    has_library: bool = False
    """Whether the machine has the step's system library."""
    out_of_time: bool = False
    """Whether it is a side step for which the time did not last."""
    ran_on: str = ""
    """What the step's code says that it ran on, such as one of onnxruntime's providers."""
    only_with: str = ""
    """If it passed only when it was helped to find NVIDIA's libraries: what a program must do for that."""

    @property
    def root_error(self) -> str:
        return self.root or self.error or ""

    @property
    def summary(self) -> str:
        """The error's first line, with that of its root. Of a wrapper that only quotes the root, nothing is kept."""
        first = _first_line(self.error or "")
        if not self.root:
            return first
        root = _first_line(self.root)
        quoted = root.partition(": ")[2]
        if quoted and quoted in (self.error or "") and not self.deliberate:
            return root
        return f"{first[:_LONGEST_WRAPPER]} ({root})"

    @property
    def all_errors(self) -> str:
        """The whole text of the error, and of those behind it."""
        return "\n".join([self.error or "", *self.causes])


Outcomes = Dict[str, Outcome]


def run_remaining(
    steps: Sequence[ProofStep],
    known: Mapping[str, Outcome],
    run_one_process: Callable[[List[ProofStep], List[str]], Outcomes],
) -> Outcomes:
    """Run the steps that have no ``known`` outcome: in one process, and in another whenever a step ends it.

    Those that run alone come last.
    ``run_one_process`` gets the steps that are left, and the ids of those that have failed.
    """
    outcomes = dict(known)
    while True:
        remaining = [step for step in steps if step.id not in outcomes]
        if not remaining:
            return outcomes
        failed = [step_id for step_id, outcome in outcomes.items() if outcome.error or outcome.skipped]
        outcomes.update(run_one_process(sharing_a_process(remaining) or remaining[:1], failed))


def sharing_a_process(steps: Sequence[ProofStep]) -> List[ProofStep]:
    return [step for step in steps if not step.alone]


def child_variables(scratch: str, library_path: Sequence[str] = ()) -> Dict[str, str]:
    """Return the environment variables of a process for steps. It writes no cache beside the modules."""
    variables = {**os.environ, **CHILD_VARIABLES}
    variables.setdefault("NUMBA_CACHE_DIR", os.path.join(scratch, "numba"))
    if library_path:
        folders = [*library_path, variables.get(LIBRARY_PATH, "")]
        variables[LIBRARY_PATH] = os.pathsep.join(filter(None, folders))
    return variables


def write_job(
    folder: str, steps: Sequence[ProofStep], failed: Sequence[str], homes: Mapping[str, str], notices: Mapping[str, str]
) -> str:
    """Write the file that tells the child what to run, and return its path."""
    path = os.path.join(folder, "job.json")
    results = os.path.join(folder, RESULTS)
    job = {
        "steps": [step._asdict() for step in steps],
        "failed": failed,
        "results": results,
        "homes": homes,
        "notices": notices,
    }
    with open(path, "w") as file, open(results, "a"):
        json.dump(job, file)
    return path


def wait_for(child: "subprocess.Popen[bytes]", folder: str, timeout: float) -> Optional[int]:
    """Return the child's exit status, or None if it takes too long. Its time starts anew whenever it reports."""
    reported = 0
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return child.wait(0.005)
        size = os.path.getsize(os.path.join(folder, RESULTS))
        if size != reported:
            reported = size
            deadline = time.monotonic() + timeout
    return None


def read_outcomes(folder: str, steps: Sequence[ProofStep], status: Optional[int], timeout: float) -> Outcomes:
    """Return the outcome of each step that the child began. ``status`` is what ``wait_for`` returned."""
    outcomes = read_every_outcome(folder, steps[0].id, status, timeout)
    ran = [step for step in steps if step.id in outcomes]
    last = ran[-1]
    other_packages = {step.package for step in ran} - {last.package, TORCH}
    if other_packages and outcomes[last.id].crashed:
        del outcomes[last.id]  # some packages cannot share a process, so it is run again in one of its own
    return outcomes


def read_every_outcome(folder: str, first: str, status: Optional[int], timeout: float) -> Outcomes:
    """Return the outcomes as they were written. If the child began no step, its end counts against the ``first``."""
    events = _read_events(folder) or {first: {"began": 0}}
    return {step_id: _outcome(event, folder, status, timeout) for step_id, event in events.items()}


def _read_events(folder: str) -> Dict[str, Dict[str, Any]]:
    """Return all that the child has written about each step."""
    events: Dict[str, Dict[str, Any]] = {}
    with open(os.path.join(folder, RESULTS)) as file:
        for line in file:
            with suppress(ValueError):
                event = json.loads(line)
                events.setdefault(event["id"], {}).update(event)
    return events


def _outcome(event: Dict[str, Any], folder: str, status: Optional[int], timeout: float) -> Outcome:
    if event.get("skipped"):
        return Outcome(skipped=True)
    output = _output_of(event, os.path.join(folder, OUTPUT))
    if "ended" in event:
        return _parsed(event)._replace(output=output, parts=tuple(map(_parsed, event.get("parts", ()))))
    error = _ending(status, timeout)
    printed = output.partition("Fatal Python error")[0].strip().splitlines()
    if printed:
        error += f" after printing: {printed[-1].strip()}"
    timed_out = status is None
    return Outcome(error=error, output=output, crashed=not timed_out, timed_out=timed_out, run=event.get("run", 1))


def _output_of(event: Dict[str, Any], log: str) -> str:
    """Return the end of what was printed during a step."""
    stop = event.get("ended", os.path.getsize(log))
    start = max(event["began"], stop - MOST_OUTPUT)
    with open(log, "rb") as file:
        file.seek(start)
        return file.read(max(0, stop - start)).decode("utf-8", "replace")


def _ending(status: Optional[int], timeout: float) -> str:
    if status is None:
        return f"it did not finish within {timeout:g} s"
    if status >= _WINDOWS_ERRORS:
        return f"the process crashed, with {_WINDOWS_CRASHES.get(status, 'an exception')} (0x{status:X})"
    if status >= 0:
        return f"the process ended, exit status {status}"
    killed = f"the process ended, killed by signal {-status}"
    if hasattr(signal, "strsignal"):  # from Python 3.8
        return f"{killed} ({signal.strsignal(-status)})"
    return killed


def _parsed(event: Dict[str, Any]) -> Outcome:
    return Outcome(**{field: event[field] for field in Outcome._fields if field in event})


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
