"""A limit on a search that the user can do without."""

from __future__ import annotations

import time


class OutOfTime(Exception):
    """A search has used up its budget."""


class Budget:
    """So many seconds of this thread's own work, from now. Waiting for a download costs none."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.thread_time() + seconds

    def require_time_left(self) -> None:
        if time.thread_time() >= self._deadline:
            raise OutOfTime
