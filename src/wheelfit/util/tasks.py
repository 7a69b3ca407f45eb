"""Background work that is done once, and that never holds up Ctrl-C."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Tasks:
    """Runs each piece of work once, and keeps its result by key.

    Work that is wanted before a thread has got to it runs in the thread that wants it, so tasks may wait for other
    tasks. An error surfaces only where its result is asked for.
    """

    def __init__(self, threads: int = 8) -> None:
        self._lock = threading.Lock()
        self._results: dict[Hashable, Future[Any]] = {}
        self._queue: queue.SimpleQueue[tuple[Hashable, Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._most = threads
        self._closed = False

    def start(self, key: Hashable, work: Callable[[], object]) -> None:
        with self._lock:
            if key in self._results or self._closed:
                return
            self._queue.put((key, work))
            if len(self._threads) < self._most:
                self._threads.append(threading.Thread(target=self._serve, daemon=True))
                self._threads[-1].start()

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        result: T = self._run(key, work).result()
        return result

    def close(self, wait: float | None = 0) -> None:
        """Drop the work that has not begun, and give the rest ``wait`` seconds a thread to end."""
        with self._lock:
            self._closed = True
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(wait)

    def _run(self, key: Hashable, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            if key in self._results:
                return self._results[key]
            future: Future[T] = Future()
            self._results[key] = future
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        return future

    def _serve(self) -> None:
        while item := self._queue.get():
            if self._closed:
                return
            self._run(*item)


def in_parallel(work: Callable[[T], U], items: Iterable[T], threads: int = 8) -> list[U]:
    """Return ``work`` of each item, in order."""
    tasks = Tasks(threads - 1)
    jobs = [partial(work, item) for item in items]
    try:
        for number, job in enumerate(jobs[1:], 1):
            tasks.start(number, job)
        return [tasks.get(number, job) for number, job in enumerate(jobs)]
    finally:
        tasks.close()
