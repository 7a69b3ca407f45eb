"""``wheelfit lock``."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.pylock import is_valid_pylock_path
from packaging.utils import canonicalize_name

from wheelfit.catalog.load import load_catalog
from wheelfit.findings import Cause, WheelfitError, bad_input, failure, warning
from wheelfit.install.pending import unfinished
from wheelfit.lock.create import Locking
from wheelfit.lock.inputs import inputs_of, options_as_before, staleness, target_to_lock
from wheelfit.lock.model import DEFAULT_NAME, Lock
from wheelfit.lock.read import read_lock
from wheelfit.lock.write import dumps
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.planner.alternatives import Invocation, alternatives
from wheelfit.report import PackageEntry, Report, reporting
from wheelfit.request.read import is_project_file
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import request_for, services
from wheelfit.session.targets import any_target, backend_of
from wheelfit.text import command, did_you_mean
from wheelfit.util.files import write_whole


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
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Write a ``pylock.toml``; or with ``check``, only say whether it is stale, without asking any index.

    With no requirements, those that made the lock are used again, or else the ``pyproject.toml`` here.
    """
    options, observer, report, path = options or Options(), observer or Observer(), Report(), Path(output)
    with reporting(report):
        ignored, folder = Cause.parse_all(ignore), path.absolute().parent
        options = replace(options, refresh=options.refresh or upgrade or bool(upgrade_packages))
        if named := [text for text in requirements if is_valid_pylock_path(Path(text))]:
            raise bad_input(f"The lock file follows -o: {command('wheelfit', 'lock', '-o', named[0])}")
        old = _earlier(path, options, check)
        texts = [requirements] if isinstance(requirements, str) else list(requirements)
        files: Sequence[PathLike] = [*filter(is_project_file, texts), *requirement_files]
        texts = [text for text in texts if not is_project_file(text)]
        if not (texts or files or editables) and old and old.inputs.expanded:
            inputs = old.inputs
            texts, editables = (
                [t.replace("{here}", folder.as_uri()) for t in x] for x in (inputs.requirements, inputs.editables)
            )
            files, constraints, indexes = (
                [os.path.normpath(path.parent / name) for name in names]
                for names in (inputs.files, inputs.constraint_files, inputs.indexes)
            )
            constraint_files, options = constraint_files or constraints, options_as_before(options, inputs, indexes)
            torch_backend = torch_backend or next((s[8:] for s in inputs.switches if s.startswith("backend=")), None)
        elif not (texts or files or editables):
            if not os.path.isfile("pyproject.toml"):
                raise bad_input("Name a package or a file, as in: wheelfit lock mmcv")
            files = ["pyproject.toml"]
        catalog, backend = load_catalog([Path(file) for file in options.indexes]), backend_of(torch_backend)
        target = report.target = target_to_lock(options, old, catalog, report.findings)
        request, hints = request_for(target, options, catalog, texts, files, constraint_files, editables)
        inputs = inputs_of(request, options, backend or hints.backend, folder, files, constraint_files)
        report.findings += request.remarks
        report.extra = {"lock": {"path": str(path), "written": False}}
        if check:
            assert old
            report.findings += staleness(old, inputs, request, target)
            return report
        if target.environment and (cut_off := unfinished(target.environment)):
            raise WheelfitError(*cut_off)
        with services(options, request.settings, catalog, observer) as session:
            freed = frozenset(map(canonicalize_name, upgrade_packages))
            for name in sorted(name for name in freed if old and not old.get(name)):
                hint = did_you_mean(name, [package.name for package in old.packages]) if old else ""
                raise bad_input(f"--upgrade-package {name}: {path} has no such package.{hint}")
            job = Locking(
                path, target, request, hints, backend, session, Policy(upgrade=upgrade, ignored=ignored), old, freed
            )
            try:
                lock = replace(job.run(report), inputs=inputs)
            except WheelfitError as error:
                if job.planner:
                    place = [*options.target_argv(), *(["-o", str(path)] if path != Path(DEFAULT_NAME) else [])]
                    invocation = Invocation.of("lock", options, files, constraint_files, place)
                    report.alternatives = alternatives(job.planner, error.findings, invocation)
                raise
        data = dumps(lock).encode()
        if written := not path.exists() or path.read_bytes() != data:
            write_whole(path.resolve(), data, durable=True)
        report.target, report.packages = lock.target, list(_changes(old, lock))
        report.extra = {"lock": {"path": str(path), "written": written, "requires": lock.prerequisites}}
        if not is_valid_pylock_path(path):
            report.findings.append(
                warning(Cause.BAD_INPUT, f"pip and uv take only pylock.toml or pylock.NAME.toml, not {path.name}.")
            )
    return report


def _earlier(path: Path, options: Options, check: bool) -> Lock | None:
    """A file that is not a lock is never overwritten."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        if check:
            raise failure(Cause.LOCK_STALE, f"There is no {path}.", fix="Run this without --check.")
        return None
    try:
        return read_lock(path, lambda: any_target(options, load_catalog(), []))
    except WheelfitError as error:
        raise WheelfitError(
            replace(error.findings[0], fix="Mend or delete it, or name another file with -o.")
        ) from None


def _changes(old: Lock | None, lock: Lock) -> Iterator[PackageEntry]:
    """The actions are against the earlier lock."""
    for package in lock.packages:
        before = old.get(package.name) if old else None
        action = "install" if not before else "keep" if before.pip_url == package.pip_url else "replace"
        previous = str(before.version) if before and action == "replace" and before.version else None
        from_source = not package.filename.endswith(".whl")
        yield PackageEntry(
            package.name,
            str(package.version),
            action,
            package.url,
            package.sha256,
            previous,
            package.vendor,
            from_source,
        )
    for gone in old.packages if old else ():
        if not lock.get(gone.name):
            yield PackageEntry(gone.name, str(gone.version or ""), "remove")
