"""How a check is run."""

from __future__ import annotations

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.runner import Worker
from wheelfit.check.user_test import UserTest
from wheelfit.findings import bad_input
from wheelfit.network.cache import Cache
from wheelfit.options import DEFAULT_TIMEOUT
from wheelfit.target.model import LiveTarget


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    wanted: bool = True
    require_gpu: bool = False
    timeout: float = DEFAULT_TIMEOUT
    repeat: int = 1
    test: UserTest | None = None
    early: Worker | None = None
    bytecode: Path | None = None
    """A folder in which the steps keep the modules that they compile."""

    def __post_init__(self) -> None:
        if self.require_gpu and not self.wanted:
            raise bad_input("--require-gpu asks for a check, and --no-check for none.")
        if not 0 < self.timeout < 1e9:
            raise bad_input(f"--check-timeout {self.timeout:g}: expected a positive number of seconds.")
        if self.repeat < 1:
            raise bad_input(f"--repeat {self.repeat}: expected a number from 1.")

    def begun(self, target: LiveTarget, stack: ExitStack) -> CheckSettings:
        """Return these settings with a worker that has begun to import torch.

        There is none on Windows, where it would lock the libraries that are to be replaced.
        """
        if not (self.wanted and target.torch) or target.platform == "windows":
            return self
        worker = stack.enter_context(closing(Worker(target.environment.python)))
        worker.preload(TORCH)
        return replace(self, early=worker)

    def caching_in(self, cache: Cache) -> CheckSettings:
        """Return these settings with a folder for bytecode, if the cache can be written."""
        if self.bytecode:
            return self
        try:
            return replace(self, bytecode=cache.subfolder("compiled"))
        except OSError:
            return self
