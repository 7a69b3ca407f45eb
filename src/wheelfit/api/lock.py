"""``wheelfit lock``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from packaging.pylock import is_valid_pylock_path

from wheelfit.command import Command, written
from wheelfit.findings import Cause, Fix, bad_input
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.proofs import Proofs
from wheelfit.lock.spec import LockSpec, lock_specs
from wheelfit.lock.stale import staleness
from wheelfit.lock.update import make_locks, open_locker, require_locked, save_all
from wheelfit.lock.widest import write_widest
from wheelfit.observer import Observer
from wheelfit.operation.workspace import check_settings
from wheelfit.options import DEFAULT_TIMEOUT, Options, PathLike, as_list
from wheelfit.report import Report, reporting
from wheelfit.request.freeze import advising


def lock_packages(
    requirements: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    requirement_files: Sequence[PathLike] = (),
    constraint_files: Sequence[PathLike] = (),
    editables: Sequence[PathLike] = (),
    output: PathLike = DEFAULT_NAME,
    torch_backend: str | None = None,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    check: bool = False,
    prove: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    test: str | None = None,
    retarget: bool = False,
    build: bool = False,
    jobs: int | None = None,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Write the lock file ``output``; or with ``check``, only say whether it is stale, without asking any index.

    By default that is ``pylock.toml``, or one file for each target that the project states. With no
    requirements, those that made the lock are used again, or else the ``pyproject.toml`` here. ``upgrade`` drops all
    its pins, and ``upgrade_packages`` some. Each new or changed lock that this machine can run is proved in a scratch
    environment, unless ``prove`` is false. The other parameters are those of ``install_packages``.
    """
    named = None if output == DEFAULT_NAME else output
    command = Command(
        "lock",
        options or Options(),
        arguments=as_list(requirements),
        own_options=written({"-o": named, "--retarget": retarget}),
        requirement_files=requirement_files,
        constraint_files=constraint_files,
        editables=editables,
        torch_backend=torch_backend,
        upgrade=upgrade,
        upgrade_packages=upgrade_packages,
        build=build,
        jobs=jobs,
        ignore=ignore,
        check=prove,
        timeout=timeout,
        test=test,
    )
    report = Report()
    with reporting(report, command):
        for text in command.arguments:
            if is_valid_pylock_path(Path(text)):
                raise bad_input("The lock file follows -o.", Fix.run("lock", "-o", text))
        specs_for = partial(lock_specs, command, named, observer, check, retarget)
        wanted = specs_for()
        check_settings(wanted[0].settings)  # for its errors, before any index is asked
        for spec in wanted:
            report.about(spec.target, spec.findings)
            if check and spec.old:
                report.findings += staleness(spec, spec.old)
        unwritten = [{"path": str(spec.path), "written": False} for spec in wanted]
        report.extra = {"lock": unwritten[-1], "locks": unwritten}
        if not check:
            require_locked(upgrade_packages, wanted)
            report.include(write_widest(wanted, specs_for, _write))
            report.findings = advising(report.findings, wanted[0].request.if_refused)
    return report


def _write(wanted: Sequence[LockSpec]) -> Report:
    """Make and prove every lock, and write them all or none."""
    with ExitStack() as stack:
        lockers = [open_locker(spec, stack) for spec in wanted]
        made = make_locks(lockers)
        if isinstance(made, Report):
            return made
        proved = Proofs(wanted[0].settings, stack).of_all(dict(zip(lockers, made, strict=True)))
    if isinstance(proved, Report):
        return proved
    return save_all(list(proved.values()))
