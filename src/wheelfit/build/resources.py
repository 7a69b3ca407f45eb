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
    """Choose how many compilers run at once.

    ``each`` is in GB. A number that the user gave, here or in MAX_JOBS, is checked and not changed.
    """
    if asked is None and (text := os.environ.get("MAX_JOBS", "").strip()):
        asked = int(text) if text.isdecimal() else 0
    if asked is not None and asked < 1:
        raise bad_input("--jobs and MAX_JOBS take a whole number from 1.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    free = free_memory()
    room = cores if free is None else int(free / each)
    if free is not None and (asked or 1) > room and not regardless:
        message = f"{asked or 1} compilers at once take {(asked or 1) * each:g} GB, and {free:.1f} GB are free."
        raise mismatch(
            message, f"Use --jobs {room}." if room else "Free some memory, or go on with --ignore toolchain-mismatch."
        )
    return asked or max(1, min(cores, room))


def free_memory(root: Path = Path("/")) -> float | None:
    """Return the free memory in GB, within a container's or a job's limit. None where the system does not say."""
    limits = []
    with suppress(OSError):
        limits += [int(kb) * 1024 for kb in re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text())]
        for controller, group in re.findall(r"^\d+:(memory|):/(.*)", (root / "proc/self/cgroup").read_text(), re.M):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            for level in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / controller / level / name).read_text()))
    return min(limits) / 1e9 if limits else None
