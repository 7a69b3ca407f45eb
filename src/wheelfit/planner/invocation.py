"""The command that was run, from which the advised ones are made."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wheelfit.findings import Cause, Finding, Fix
from wheelfit.options import Options, PathLike


@dataclass(frozen=True)
class Invocation:
    verb: str
    """``install``, ``setup``, ``lock`` or ``check``. The alternatives to ``check --fix`` are installs."""
    options: Options
    place: Sequence[str]
    """The options that name the environment, or the lock file."""
    names: Sequence[str] = ()
    """The requirements or packages on the command line, as they were written."""
    files: Sequence[PathLike] = ()
    constraints: Sequence[PathLike] = ()
    flags: Sequence[str] = ()
    """Other options that affect the result, and that an alternative keeps."""
    torch_flags: Sequence[str] = ()
    """Those that an alternative with another torch drops."""
    may_build: bool = True
    """False for a lock whose target this machine cannot compile for."""

    def file_argv(self) -> list[str]:
        pairs = [*(("-r", file) for file in self.files), *(("-c", file) for file in self.constraints)]
        return [os.fspath(word) for pair in pairs for word in pair]

    def again(self, *more: str) -> tuple[str, ...]:
        """Give the same command with further options."""
        own = (*self.names, *self.file_argv(), *self.flags, *self.torch_flags)
        return self.verb, *own, *more, *self.place, *self.options.argv()

    def completed(self, finding: Finding) -> Finding:
        """Spell out the advice to run this command again with further options, if it takes them."""
        fix = finding.advice
        takes_it = fix and fix.again == ("--build",) and self.may_build
        if fix is None or not fix.again or (self.verb == "lock" and fix.command and not takes_it):
            return finding
        return finding.with_fix(Fix("" if fix.command else fix.text, self.again(*fix.again), is_whole=True))


def flags(ignored: Iterable[Cause] = (), **given: bool) -> list[str]:
    """Write options that take no value, and ``--ignore``."""
    ignoring = (word for cause in sorted(ignored) for word in ("--ignore", cause.value))
    return [*("--" + name.replace("_", "-") for name, value in given.items() if value), *ignoring]
