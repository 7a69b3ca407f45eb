"""``wheelfit export``."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.sections import names_of
from wheelfit.command import Command, written
from wheelfit.docker.step import DEFAULT_FOLDER, DockerStep
from wheelfit.findings import Cause, Finding, Fix, bad_input, note, warning
from wheelfit.lock import exports
from wheelfit.lock.choose import one_lock
from wheelfit.lock.model import DEFAULT_NAME, Lock
from wheelfit.lock.opening import open_lock, settings_beside
from wheelfit.lock.own_project import own_entries, project_to_install
from wheelfit.lock.selection import Selection, blended_sections, without_packages
from wheelfit.lock.uv_export import uv_tables
from wheelfit.lock.write import relative_path
from wheelfit.network import variables
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.text import listed


def export_lock(
    form: str,
    file: PathLike = DEFAULT_NAME,
    options: Options | None = None,
    *,
    folder: PathLike | None = None,
    write: bool = False,
    no_extras: Sequence[str] = (),
    no_groups: Sequence[str] = (),
) -> Report:
    """Write the lock ``file`` into ``extra["text"]``, in the ``form`` ``requirements``, ``dockerfile`` or ``uv``.

    A Dockerfile step keeps its program and data in ``folder``, which is ``docker`` by default. ``write`` merges uv's
    tables into ``pyproject.toml``. Extras and groups are chosen as in ``sync_lock``, but a step has no default group.
    """
    options = options or Options()
    command = Command("export", options)
    report = Report()
    with reporting(report, command):
        _validate(form, folder, write)
        project = Project.at()
        selection = replace(Selection.of(options, no_extras, no_groups), default_groups=form != "dockerfile")
        whole = open_lock(one_lock(file, project), options, selection)
        lock = selection.applied_to(whole)
        catalog = settings_beside(lock, command, project).catalog
        report.target = lock.target
        if form == "dockerfile":
            report.findings += _remarks_on_groups(whole, selection)
            lock, left_out = _without_the_project(lock)
            report.findings += left_out
            step = DockerStep(lock, catalog, os.fspath(options.mirror) if options.mirror else None)
            report.extra = {"text": step.with_files(Path(DEFAULT_FOLDER if folder is None else folder))}
            report.findings += _remarks_on_a_step(lock, options)
        else:
            report.extra = {"text": uv_tables(lock, catalog, write) if form == "uv" else exports.requirements(lock)}
            report.findings += _remarks(lock, form)
    return report


def _validate(form: str, folder: PathLike | None, write: bool) -> None:
    if (folder is not None and form != "dockerfile") or (write and form != "uv"):
        raise bad_input("--dir goes with export dockerfile, and --write with export uv.")
    if form not in ("requirements", "dockerfile", "uv"):
        raise bad_input(f"There is no export {form}; there are requirements, dockerfile and uv.")


def _remarks(lock: Lock, form: str) -> Iterator[Finding]:
    if patched := [package for package in lock.packages if package.patches]:
        message = f"pip and uv will install {listed(patched)} without the lock's patches."
        yield warning(Cause.PATCHED, message, fix=Fix.run("sync", lock.path, text="After them, run"))
    names = listed(map(variables.describe, lock.variables))
    if names and form == "uv":
        message = f"uv needs {names} to be set, and writes the values into uv.lock."
        yield warning(Cause.NOT_CHECKED, message, fix="Do not commit uv.lock.")
    elif names:
        yield note(Cause.NOT_CHECKED, f"pip and uv need {names} to be set.")


def _without_the_project(lock: Lock) -> tuple[Lock, list[Finding]]:
    """Return a lock without the project's own editable entry, which no image could install, and a note on that."""
    names = [package.name for package in own_entries(lock) if package.editable]
    if not (names or project_to_install(lock)):
        return lock, []
    fix = "If the image needs it, COPY it after the step, and RUN pip install --no-deps on it."
    return without_packages(lock, names), [note(Cause.LEFT_OUT, "The step leaves out the project itself.", fix=fix)]


def _remarks_on_groups(lock: Lock, selection: Selection) -> Iterator[Finding]:
    """Say where a step's groups are not those of a plain ``sync``, and where they cannot be left out."""
    unmentioned = lock.inputs.held.defaults - selection.wanted - selection.unwanted
    if names := names_of("group", unmentioned):
        message = f"The step leaves out the packages that are only in {_groups(names)}."
        yield note(Cause.LEFT_OUT, message, fix=f"To have them, add {' '.join(written({'--group': names}))}.")
    if names := names_of("group", blended_sections(lock) - selection.wanted):
        message = f"{lock.path} does not say which of its packages are only in {_groups(names)}, so the step has all."
        fix = Fix.run("lock", "-o", lock.path, text="If an earlier wheelfit made it, lock again")
        yield note(Cause.LOCK_STALE, message, fix=fix)


def _groups(names: Sequence[str]) -> str:
    noun = "group" if len(names) == 1 else "groups"
    return f"the {noun} {listed(names)}"


def _remarks_on_a_step(lock: Lock, options: Options) -> Iterator[Finding]:
    beside = lock.path.absolute().parent
    local = [p.name for p in lock.packages if p.url.startswith("file:") and not relative_path(p.url, beside)]
    if local and not options.mirror:
        message = f"The files of {listed(local, 3)} are on this machine, where a build cannot see them."
        yield warning(Cause.NOT_FOUND, message, fix="Run wheelfit mirror DIR, and export with --mirror DIR.")
    if names := sorted(set(map(variables.source_of, lock.variables))):
        secrets = " ".join(f"--secret id={name},env={name}" for name in names)
        yield note(Cause.NOT_CHECKED, f"The build needs {listed(names)}.", fix=f"Add to docker build: {secrets}")
