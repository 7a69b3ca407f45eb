"""``wheelfit lock``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from packaging.pylock import is_valid_pylock_path
from packaging.utils import canonicalize_name

from wheelfit.findings import Cause, Fix, bad_input
from wheelfit.lock.create import Relocking
from wheelfit.lock.draft import drafts
from wheelfit.lock.inputs import Asked
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.stale import staleness
from wheelfit.lock.update import make_locks, save_all
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike, as_list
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
    retarget: bool = False,
    build: bool = False,
    jobs: int | None = None,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Write the lock file ``output``; or with ``check``, only say whether it is stale, without asking any index.

    By default that is ``pylock.toml``, or one file for each target that the project states. With no
    requirements, those that made the lock are used again, or else the ``pyproject.toml`` here. ``upgrade`` drops all
    its pins, and ``upgrade_packages`` some. The other parameters are those of ``install_packages``.
    """
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options):
        freed, texts = frozenset(map(canonicalize_name, upgrade_packages)), as_list(requirements)
        how = Relocking(upgrade, freed, Cause.parse_all(ignore), build, jobs)
        if named := [text for text in texts if is_valid_pylock_path(Path(text))]:
            raise bad_input("The lock file follows -o.", Fix.run("lock", "-o", named[0]))
        asked = Asked(options, texts, requirement_files, constraint_files, editables, torch_backend)
        wanted = drafts(asked, None if output == DEFAULT_NAME else output, check, retarget)
        for draft in wanted:
            report.about(draft.target, [*draft.findings, *(staleness(draft, draft.old) if check and draft.old else [])])
        unwritten = [{"path": str(draft.path), "written": False} for draft in wanted]
        report.extra = {"lock": unwritten[-1], "locks": unwritten}
        if not check:
            made, refusal = make_locks(wanted, how, observer)
            report.include(save_all(made) if made else refusal)
            report.findings = advising(report.findings, wanted[0].request.if_refused)
    return report
