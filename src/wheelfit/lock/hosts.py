"""Finding the Python on this machine that can run a lock."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import WheelfitError
from wheelfit.lock.borrow import has_the_torch
from wheelfit.lock.model import Lock
from wheelfit.lock.spec import LockSpec
from wheelfit.session.open import Session
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed


class CannotRun(Exception):
    """This machine cannot prove a lock. The text says why, as a clause."""


def tools_host(spec: LockSpec, session: Session) -> LiveTarget | None:
    """Return the user's environment, if ``--no-build-isolation`` says that source code is built with its packages."""
    if session.settings.build_isolation:
        return None
    if isinstance(spec.target, LiveTarget):
        return spec.target
    return detect(locate(spec.settings.options.python))


class Hosts:
    """The Pythons that may run one target's lock: the user's environment, one of that version, and wheelfit's own."""

    def __init__(self, spec: LockSpec) -> None:
        self._spec = spec

    def best_for(self, lock: Lock) -> LiveTarget:
        """Return one that fits the lock, with the lock's torch if any has it. Raise ``CannotRun`` if none fits."""
        fitting = [host for host in self._all if not lock.differences(host)]
        if not fitting:
            raise CannotRun(self._what_is_missing(lock))
        complete = [host for host in fitting if self._has_prerequisites(host, lock)]
        if not complete:
            raise CannotRun(f"it requires {listed(lock.prerequisites)}, which no index has and is not installed here")
        return max(complete, key=lambda host: has_the_torch(host, lock))

    @cached_property
    def _all(self) -> list[LiveTarget]:
        return list(self._found())

    def _found(self) -> Iterator[LiveTarget]:
        target = self._spec.target
        if isinstance(target, LiveTarget):
            yield target
            return
        version = target.python_minor + ("t" if target.free_threaded else "")
        for name in (self._spec.settings.options.python, version, sys.executable):
            with suppress(WheelfitError):
                host = detect(locate(name))
                yield host
                is_another_platform = (host.platform, host.machine) != (target.platform, target.machine)
                if is_another_platform or (host.python_minor == target.python_minor and host.torch):
                    return

    def _what_is_missing(self, lock: Lock) -> str:
        wanted = lock.target
        if any((host.platform, host.machine) == (wanted.platform, wanted.machine) for host in self._all):
            return f"no Python {wanted.python_minor} was found on this machine"
        return f"this machine is not {wanted.platform} {wanted.machine}"

    def _has_prerequisites(self, host: LiveTarget, lock: Lock) -> bool:
        if TORCH in lock.requires and not has_the_torch(host, lock):
            return False
        for name in lock.requires.keys() - {TORCH}:
            dist = host.packages.get(name)
            by_release = self._spec.settings.catalog.package(name).match_release
            if dist is None or not Requirement.pin(name, lock.requires[name]).allows(dist.version, by_release):
                return False
        return True
