"""A spinner for the current step, above a bar for each download. It leaves nothing on the screen."""

from __future__ import annotations

import threading

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn, TransferSpeedColumn
from rich.spinner import Spinner
from rich.text import Text

_WORTH_A_BAR = 256 << 10


class Bars:
    def __init__(self, console: Console) -> None:
        frames = "dots" if console.encoding.startswith("utf") else "line"
        self._spinner = Spinner(frames, style="cyan")
        name = TextColumn("  {task.description}", markup=False)
        self._progress = Progress(name, BarColumn(24), DownloadColumn(), TransferSpeedColumn(), console=console)
        self._tasks: dict[str, TaskID] = {}
        self._lock = threading.Lock()
        view = Group(self._spinner, self._progress)
        self._live = Live(view, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._live.start()

    def step(self, doing: str) -> None:
        self._spinner.update(text=Text(doing, no_wrap=True, overflow="ellipsis"))

    def download(self, name: str, done: int, total: int | None) -> None:
        with self._lock:
            if name not in self._tasks and (total or done) >= _WORTH_A_BAR:
                self._tasks[name] = self._progress.add_task(name.partition("-")[0][:24], total=total)
            if name in self._tasks:
                self._progress.update(self._tasks[name], completed=done, total=total)

    def download_ended(self, name: str) -> None:
        with self._lock:
            if name in self._tasks:
                self._progress.remove_task(self._tasks.pop(name))

    def stop(self) -> None:
        self._live.stop()
