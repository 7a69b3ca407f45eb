"""Signals, and ending a child together with its own children."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

_STOPS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in _STOPS if hasattr(signal, name)]

if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import HANDLE

    _SUSPENDED = 0x4
    _JOBS: dict[subprocess.Popen[bytes], HANDLE] = {}
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = HANDLE

    def start_group(command: Any, **options: Any) -> subprocess.Popen[bytes]:
        """Start a child in a job object, before it can start any of its own. Ctrl-C does not reach it."""
        child = subprocess.Popen(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _SUSPENDED, **options)
        process = HANDLE(int(vars(child)["_handle"]))
        _JOBS[child] = HANDLE(_kernel.CreateJobObjectW(None, None))
        _kernel.AssignProcessToJobObject(_JOBS[child], process)
        ctypes.WinDLL("ntdll").NtResumeProcess(process)
        return child

    def _kill_members(child: subprocess.Popen[bytes]) -> None:
        if job := _JOBS.pop(child, None):
            _kernel.TerminateJobObject(job, 1)
            _kernel.CloseHandle(job)

else:

    def start_group(command: Any, **options: Any) -> subprocess.Popen[bytes]:
        """Start a child in a session of its own. Ctrl-C does not reach it."""
        return subprocess.Popen(command, start_new_session=True, **options)

    def _kill_members(child: subprocess.Popen[bytes]) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def kill_group(child: subprocess.Popen[bytes]) -> None:
    """Kill a child of ``start_group``, and all that it has left running."""
    _kill_members(child)
    child.kill()
    child.wait()
