"""``wheelfit check --fix``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from packaging.utils import canonicalize_name

from wheelfit.build.sources import Sources
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import installed_versions
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.diagnose import diagnose
from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.options import Options, as_list
from wheelfit.planner.invocation import Invocation, flags
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.planner.repair import at_home, repair_report, repair_requirements
from wheelfit.report import Report, reporting, shareable
from wheelfit.request.project import Project
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import nearest_to
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import local_target, require_finished
from wheelfit.transaction.opening import opened
from wheelfit.transaction.retry import install, rehearse
from wheelfit.transaction.run import Transaction


def fix_packages(
    packages: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    change_torch: bool = False,
    build: bool = False,
    dry_run: bool = False,
    require_gpu: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    repeat: int = 1,
    ignore: Sequence[Cause | str] = (),
    break_system_packages: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Check, fix in one transaction what an install can fix, and report what is left. ``undo`` reverses it.

    The parameters are those of ``check_packages`` and ``install_packages``.
    """
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options), ExitStack() as stack:
        options = Project.at().options(options)
        settings = CheckSettings(require_gpu=require_gpu, timeout=timeout, repeat=repeat)
        ignored, catalog = Cause.parse_all(ignore), load_catalog(options.indexes)
        names = as_list(packages)
        here = stack.enter_context(
            opened(options, report, observer, dry_run=dry_run, break_system_packages=break_system_packages)
        )
        target, access = here.live, here.access
        require_finished(target)
        if require_gpu:
            require_a_gpu(target, keeps_torch=not change_torch)
        request, hints = request_for(target, options, catalog, ())
        session = stack.enter_context(
            open_session(options, at_home(request.settings, target, catalog), catalog, observer)
        )
        before = diagnose(target, names, Fitting(target, catalog, session.cache), settings, ignored, observer)
        if not (roots := tuple(dict.fromkeys(repair_requirements(before, target, catalog, change_torch, build)))):
            report.include(before)
        else:
            policy = Policy(ignored=ignored).preferring(nearest_to(installed_versions(target).items()))
            sources = Sources(target, session, here.clones, may_compile=build)
            problem = Problem(target, catalog, roots, tuple(request.constraints), policy, hints, change_torch)
            kept, on_torch = flags(ignored, build=build, require_gpu=require_gpu), flags(change_torch=change_torch)
            planner = Planner(
                problem,
                sources,
                Invocation("check", options, options.place_argv(), [*names, "--fix"], (), (), kept, on_torch),
            )
            if access:
                change = install(planner, sources, Transaction(access, session, sources.wheels, settings))
            else:
                change = rehearse(planner, sources)
            after = before
            if change.changed:
                target = local_target(options)[0]
                removed = {package.name for package in change.packages if package.action == "remove"}
                left = [name for name in names if canonicalize_name(name) not in removed]
                fitting = Fitting(target, catalog, session.cache)
                after = diagnose(target, left, fitting, settings, ignored, observer, may_be_empty=True)
            report.include(repair_report(before, change, after))
    return shareable(report)
