"""``%load_ext wheelfit``: the command line as an IPython magic, for the kernel's own Python."""

from __future__ import annotations

import importlib
import os
import shlex
import signal
import subprocess
import sys
from typing import Any

from wheelfit.cli.main import COMMANDS, syntax_of
from wheelfit.text import listed


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(magic, "line", "wheelfit")


def magic(line: str) -> None:
    """Run wheelfit for this kernel's Python, as in: %wheelfit install mmcv"""
    failure = importlib.import_module("IPython.core.error").UsageError  # stops the notebook, with no traceback
    if os.name == "nt":
        line = line.replace("\\", "\\\\")
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise failure(f"{error}.") from None
    if words and words[0] in COMMANDS and "--python" in syntax_of(words[0]).options:
        words[1:1] = ["--python", sys.executable]  # one that the user gives comes later, and wins
    before = _loaded_files()
    status = _run([sys.executable, "-m", "wheelfit", *words])
    importlib.invalidate_caches()
    stale = {name.partition(".")[0] for name, (path, stamp) in before.items() if _stamp(path) != stamp}
    if stale:
        print(f"Restart the kernel: it has loaded {listed(sorted(stale))}, which has changed since.")
    if status:
        raise failure(f"wheelfit ended with exit status {status}.")


def _run(command: list[str]) -> int:
    """Run it in a process of its own, and show its output as it comes. An interrupt lets it reverse its change."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=subprocess.STDOUT, errors="replace"
    ) as child:
        while True:
            try:
                for line in child.stdout or ():
                    print(line, end="", flush=True)
                return child.wait()
            except KeyboardInterrupt:
                child.send_signal(signal.SIGTERM)


def _loaded_files() -> dict[str, tuple[str, tuple[int, int] | None]]:
    """Return the file of each loaded module, with its inode and its time of change."""
    paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: (path, _stamp(path)) for name, path in paths.items() if isinstance(path, str)}


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        return os.stat(path).st_ino, os.stat(path).st_mtime_ns
    except OSError:
        return None
