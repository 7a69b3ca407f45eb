"""``wheelfit lock``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.pylock import is_valid_pylock_path
from packaging.utils import canonicalize_name

from wheelfit.catalog.load import load_catalog
from wheelfit.findings import Cause, Fix, bad_input
from wheelfit.lock.create import Locking
from wheelfit.lock.inputs import Asked, inputs_of, staleness, target_to_lock
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import earlier_lock
from wheelfit.lock.write import save
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike, as_list
from wheelfit.planner.invocation import Invocation, flags
from wheelfit.planner.problem import Problem
from wheelfit.report import Report, reporting
from wheelfit.request.hints import backend_for
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import require_finished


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
    """Write the lock file ``output``; or with ``check``, only say whether it is stale, without asking any index.

    With no requirements, those that made the lock are used again, or else the ``pyproject.toml`` here. ``upgrade``
    drops all its pins, and ``upgrade_packages`` some. The other parameters are those of ``install_packages``.
    """
    options, observer, report, path = options or Options(), observer or Observer(), Report(), Path(output)
    with reporting(report, options):
        policy = Policy(upgrade=upgrade, ignored=Cause.parse_all(ignore))
        texts = as_list(requirements)
        if named := [text for text in texts if is_valid_pylock_path(Path(text))]:
            raise bad_input("The lock file follows -o.", Fix.run("lock", "-o", named[0]))
        old = earlier_lock(path, options, check)
        asked = (
            Asked(options, texts, requirement_files, constraint_files, editables, torch_backend)
            .with_dates(old)
            .completed(old)
        )
        options = replace(asked.options, refresh=options.refresh or upgrade or bool(upgrade_packages))
        catalog = load_catalog(options.indexes)
        target = report.about(*target_to_lock(options, old, catalog))
        request, hints = request_for(
            target, options, catalog, asked.requirements, asked.files, asked.constraint_files, asked.editables
        )
        backend = backend_for(asked.backend, hints)
        inputs = inputs_of(request, asked, backend, path.absolute().parent)
        report.include(Report(findings=request.remarks, extra={"lock": {"path": str(path), "written": False}}))
        if check and old:
            report.findings += staleness(old, inputs, request, target)
        else:
            require_finished(target)
            problem = Problem(
                target, catalog, tuple(request.requirements), tuple(request.constraints), policy, hints, backend=backend
            )
            place = [*options.target_argv(), *(["-o", str(path)] if path != Path(DEFAULT_NAME) else [])]
            invocation = Invocation(
                "lock",
                options,
                place,
                asked.requirements,
                asked.files,
                asked.constraint_files,
                flags(policy.ignored),
                options.torch_argv(),
            )
            with open_session(options, request.settings, catalog, observer) as session:
                lock, result = Locking(
                    path, problem, session, invocation, old, frozenset(map(canonicalize_name, upgrade_packages))
                ).run()
            report.include(result)
            if lock:
                report.include(save(replace(lock, inputs=inputs)))
    return report
