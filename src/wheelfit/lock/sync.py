"""Installing a lock into an environment that has been opened."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from wheelfit.build.sources import Sources
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import parse_declared
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.settings import CheckSettings
from wheelfit.findings import Cause, Finding, WheelfitError, failure
from wheelfit.lock.draft import drafts
from wheelfit.lock.inputs import Asked
from wheelfit.lock.model import Lock
from wheelfit.lock.stale import staleness
from wheelfit.lock.sync_plan import SyncPlanner, locked_file
from wheelfit.network.pip_config import PipSettings
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.report import Report
from wheelfit.request.project import Project
from wheelfit.request.uv_config import UvConfig
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import open_session, settings_for
from wheelfit.target.model import Target
from wheelfit.transaction.opening import Opened
from wheelfit.transaction.run import Transaction, preview


@dataclass(frozen=True)
class Syncing:
    check: CheckSettings
    ignored: frozenset[Cause]
    change_torch: bool
    keep_undo: bool
    exact: bool = False


def review(lock: Lock, options: Options, must_be_fresh: bool) -> tuple[tuple[str, ...], list[Finding]]:
    """Read a lock's inputs again. Return the URLs in them that may hold credentials, and a warning if it is stale.

    A lock may have been copied without its inputs, or be another tool's. That matters only if it ``must_be_fresh``.
    """
    if not lock.is_ours:
        if must_be_fresh:
            raise failure(
                Cause.LOCK_STALE, f"{lock.path} is another tool's, so --locked cannot tell whether it is stale."
            )
        return (), []
    plain = Options(python=options.python, mirror=options.mirror, cache_dir=options.cache_dir, offline=options.offline)
    try:
        draft = drafts(Asked(plain, (), (), (), (), None), lock.path, check=True)[0]
    except WheelfitError:
        if must_be_fresh:
            raise
        return (), []
    found = staleness(draft, lock)
    if must_be_fresh and found:
        raise WheelfitError(*found)
    urls = (req.url for req in draft.request.requirements if req.url)
    return (*draft.request.settings.logins, *urls), [finding.softened() for finding in found]


def settings_to_fetch(target: Target, options: Options, logins: Sequence[str]) -> PipSettings:
    settings = settings_for(target, options, uv=UvConfig.find(options))
    return replace(settings, logins=(*settings.logins, *logins))


def sync(lock: Lock, catalog: Catalog, here: Opened, how: Syncing, logins: Sequence[str], observer: Observer) -> Report:
    """Plan the lock's files; and unless it is a dry run, install and check them."""
    target, access, options = here.live, here.access, Project.at(lock.path.parent).options(here.options)
    with ExitStack() as stack:
        session = stack.enter_context(
            open_session(options, settings_to_fetch(target, options, logins), catalog, observer)
        )
        build_files = {url: [*map(locked_file, p.build_files)] for p in lock.packages for url in (p.url, p.pip_url)}
        wheels = Sources(target, session, here.clones, build_files).wheels
        named = frozenset(req.name for req in map(parse_declared, lock.inputs.expanded) if req)
        check = how.check.begun(target, stack) if access and lock.target.torch else how.check
        planner = SyncPlanner(lock, target, session, wheels, Policy(named, ignored=how.ignored), how.exact)
        plan = planner.plan(how.change_torch)
        if access is None:
            return preview(plan, wheels, observer)
        if check.require_gpu:
            require_a_gpu(replace(target, torch=plan.target.torch))
        return Transaction(access, session, wheels, check, how.keep_undo).carry_out(plan)[0]
