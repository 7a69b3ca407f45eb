"""The first steps of a command that may change an environment: make it, lock it, and say which it is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.build.clones import Clones, open_clones
from wheelfit.catalog.model import Catalog
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report
from wheelfit.session.targets import any_target, local_target, passed_over
from wheelfit.target.model import LiveTarget, Target
from wheelfit.transaction.access import Access, open_for_writing
from wheelfit.transaction.venv import virtual_environment


@dataclass
class Opened:
    options: Options
    """With the environment's Python, if it was made here."""
    target: Target
    access: Access | None
    """None in a dry run."""
    clones: Clones | None = None
    succeeded: bool = False
    """Unless the command sets this, a new environment and new clones are removed again, and moved clones go back."""

    @property
    def live(self) -> LiveTarget:
        """The target, of a command that takes no described one."""
        assert isinstance(self.target, LiveTarget)
        return self.target


@contextmanager
def opened(
    options: Options,
    report: Report,
    observer: Observer,
    *,
    venv: PathLike | None = None,
    dry_run: bool,
    break_system_packages: bool,
    described_by: Catalog | None = None,
) -> Iterator[Opened]:
    """Open the environment, and record it in the report. With ``described_by``, a dry run may be for one elsewhere."""
    result: Opened | None = None

    def succeeded() -> bool:
        return result is not None and result.succeeded

    with ExitStack() as stack:
        if venv is not None:
            python = stack.enter_context(virtual_environment(Path(venv), options.python, dry_run, succeeded, observer))
            options = replace(options, python=python)
        if dry_run:
            target, findings = any_target(options, described_by) if described_by else local_target(options)
            result = Opened(options, report.about(target, findings), None)
        else:
            access = stack.enter_context(open_for_writing(options, observer, break_system_packages))
            clones = stack.enter_context(open_clones(access.target.environment, observer, succeeded))
            result = Opened(options, report.about(access.target, access.findings), access, clones)
        if here := result.target.environment:
            observer.opened(str(venv or here.prefix))
            report.findings += passed_over(here, options)
        yield result
