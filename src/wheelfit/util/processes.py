"""Signals, and ending a child together with its own children."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def kill_group(child: subprocess.Popen[bytes]) -> None:
    """Kill a child that was started in a session of its own, and all that it has left running there."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()
