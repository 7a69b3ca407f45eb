"""Installing a lock: the loop, with the lock's files as the plan and with no retries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelfit.build.sources import Sources
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.verdict import Verdict
from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, WheelfitError, failure
from wheelfit.lock.leftovers import Leftovers
from wheelfit.lock.model import Lock
from wheelfit.lock.named import named_in
from wheelfit.lock.own_project import project_to_install
from wheelfit.lock.project_tools import mirrored_tools
from wheelfit.lock.scope import Scope
from wheelfit.lock.spec import LockSpec, spec_of
from wheelfit.lock.stale import staleness
from wheelfit.lock.sync_plan import BeyondTheLock, SyncPlanner, locked_file
from wheelfit.network.pip_config import PipSettings
from wheelfit.operation.workspace import Workspace
from wheelfit.options import Options
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.report import Report
from wheelfit.request.uv_config import UvConfig
from wheelfit.resolve.plan import Doubts, Failure, Plan, no_doubts
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import Session
from wheelfit.session.settings import Settings, settings_for
from wheelfit.target.model import LiveTarget, Target

_WHOLE_LOCK = Scope()


def read_inputs(lock: Lock, settings: Settings, must_be_fresh: bool = False) -> tuple[LockSpec | None, list[Finding]]:
    """Read again what a lock was made from. Return that, with a warning if the lock is stale.

    A lock may have been copied without its inputs, or be another tool's. That matters only if it ``must_be_fresh``.
    """
    if not lock.is_ours:
        if must_be_fresh:
            message = f"{lock.path} is another tool's, so --locked cannot tell whether it is stale."
            raise failure(Cause.LOCK_STALE, message)
        return None, []
    try:
        spec = spec_of(lock.path, lock, _lock_command(settings), settings.project.for_lock(lock.path), None)
    except WheelfitError:
        if must_be_fresh:
            raise
        return None, []
    stale = staleness(spec, lock)
    if must_be_fresh and stale:
        raise WheelfitError(*stale)
    return spec, [finding.softened() for finding in stale]


def _lock_command(settings: Settings) -> Command:
    """Return the ``lock`` command that repeats a lock's own, with nothing of this one that the lock would record."""
    given = settings.command.options
    options = Options(
        python=settings.options.python,
        mirror=given.mirror,
        cache_dir=given.cache_dir,
        no_cache_dir=given.no_cache_dir,
        offline=given.offline,
        trusted_hosts=given.trusted_hosts,
    )
    return Command("lock", options, ignore=settings.command.ignore)


def logins_in(spec: LockSpec | None) -> list[str]:
    """Return the URLs in a lock's inputs that may hold credentials."""
    if spec is None:
        return []
    return [*spec.request.settings.logins, *(req.url for req in spec.request.requirements if req.url)]


def settings_to_fetch(target: Target, options: Options, logins: Sequence[str]) -> PipSettings:
    pip = settings_for(target, options, uv=UvConfig.find(options))
    return replace(pip, logins=(*pip.logins, *logins))


def install_lock(
    lock: Lock,
    settings: Settings,
    here: Workspace,
    logins: Sequence[str],
    scope: Scope = _WHOLE_LOCK,
    session: Session | None = None,
    doubts: Doubts = no_doubts,
    host: LiveTarget | None = None,
) -> tuple[Report, Verdict]:
    """Install a lock's files and prove them, or show that plan in a dry run. ``settings`` say how to fetch them.

    ``host`` is that of ``Sources``.
    """
    pip = settings_to_fetch(here.live, settings.options, logins)
    session = session or here.stack.enter_context(settings.open_session(pip))
    whole = lock
    lock = scope.part_of(whole, here.live)
    leftovers = scope.removal.leftovers(lock, here.live, settings.catalog) if scope.removal else Leftovers()
    project = project_to_install(whole) if scope.project else None
    beyond = BeyondTheLock(project, scope.exact, leftovers, whole)
    build_files = {}
    for package in lock.packages:
        build_files[package.url] = build_files[package.pip_url] = [*map(locked_file, package.build_files)]
    if project:
        build_files[project.folder.as_uri()] = mirrored_tools(whole, project, session)
    if lock.target.torch:
        here.preload_torch()
    policy = Policy(named_in(lock), ignored=here.settings.ignored, require_gpu=here.check.require_gpu)
    problem = Problem(here.live, settings.catalog, (), policy=policy, change_torch=here.settings.command.change_torch)
    sources = Sources(here.live, session, here.clones, build_files, host=host)
    planner = _LockedFiles(sources, lock, here, beyond, doubts)
    operation = replace(here.operation(planner), retries=(), offers=())
    history = operation.attempt(problem)
    return operation.report(history), history.last.verdict


@dataclass(frozen=True)
class _LockedFiles(Planner):
    """Plans the files of a lock, and resolves nothing."""

    lock: Lock
    here: Workspace
    beyond: BeyondTheLock
    doubts: Doubts

    def plan(self, problem: Problem) -> Plan | Failure:
        target = self.here.live
        planner = SyncPlanner(self.lock, target, self.sources.session, self.sources.wheels, problem.policy, self.beyond)
        try:
            plan = planner.plan(problem.change_torch)
            if self.here.access and self.here.check.require_gpu:
                require_a_gpu(replace(target, torch=plan.target.torch))
        except WheelfitError as error:
            return Failure(error.findings)
        return replace(plan, doubts=self.doubts)
