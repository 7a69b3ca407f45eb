"""How many compilers this machine can run at once."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from wheelfit.build.nvcc import mismatch
from wheelfit.findings import bad_input

GB_FOR_A_JOB = 2.5


def job_count(asked: int | None, each: float, regardless: bool) -> int:
    """Return how many compilers run at once, if one needs ``each`` GB.

    A number that the user gave, here or in MAX_JOBS, is checked and not changed. Too little memory is an error, unless
    ``regardless`` is set.
    """
    asked = _asked_jobs(asked)
    free = free_memory()
    if free is None:
        return asked or _cores()
    room = int(free / each)
    jobs = asked or max(1, min(_cores(), room))
    if jobs > room and not regardless:
        message = f"{jobs} compilers at once take {jobs * each:g} GB, and {free:.1f} GB are free."
        if room:
            raise mismatch(message, f"Use --jobs {room}.")
        raise mismatch(message, "Free some memory, or go on with --ignore toolchain-mismatch.")
    return jobs


def _asked_jobs(option: int | None) -> int | None:
    """Return the number that ``--jobs`` gives, or else MAX_JOBS."""
    jobs = option
    variable = os.environ.get("MAX_JOBS", "").strip()
    if jobs is None and variable:
        jobs = int(variable) if variable.isdecimal() else 0
    if jobs is not None and jobs < 1:
        raise bad_input("--jobs and MAX_JOBS take a whole number from 1.")
    return jobs


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory(root: Path = Path("/")) -> float | None:
    """Return the free memory in GB, within a container's or a job's limit. None where the system does not say."""
    limits = []
    with suppress(OSError):
        limits += [int(kb) * 1024 for kb in re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text())]
        limits += _cgroup_limits(root)
    if not limits:
        return None
    return min(limits) / 1e9


def _cgroup_limits(root: Path) -> list[int]:
    """Return the memory limits, in bytes, of this process's control group and of those above it."""
    limits = []
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)", (root / "proc/self/cgroup").read_text(), re.M):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):
                limits.append(int((root / "sys/fs/cgroup" / controller / level / name).read_text()))
    return limits
