"""Which plug-ins must be left out so that the others can be set up, and whom each is at odds with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, errors
from wheelfit.report import EntryVerdict, Readiness
from wheelfit.resolve.plan import Action, Failure, Plan, Step
from wheelfit.setup.host.folder import Plugin
from wheelfit.setup.host.problems import HostProblems
from wheelfit.setup.host.proof import PLUGIN
from wheelfit.text import listed

_Planning = Callable[[Sequence[Plugin]], Plan | Failure]


@dataclass(frozen=True)
class Culprit:
    """A plug-in that stands in the way."""

    plugin: Plugin
    finding: Finding
    entry: EntryVerdict

    @classmethod
    def of(cls, plugin: Plugin, problem: str, detail: str, fault: Finding) -> Culprit:
        """Return one whose finding reads ``PLUGIN PROBLEM.``, and then as ``fault`` does."""
        finding = replace(fault, message=f"{plugin} {problem}. {fault.message}", subject=None, problem=None)
        return cls(plugin, finding, EntryVerdict(plugin.name, PLUGIN, Readiness.FAILS, detail))


def without_a_plan(problems: HostProblems, plugins: Sequence[Plugin]) -> list[Culprit]:
    """Return the plug-ins to leave out so that the rest has a plan. Of two in conflict, the earlier stays.

    The list is empty if the fault is the host's own, the machine's or the network's.
    """
    failure = problems.plan(plugins)
    if isinstance(failure, Plan) or isinstance(problems.plan([]), Failure):
        return []
    kept: list[Plugin] = []
    culprits = []
    rest = [plugin for plugin in plugins if plugin.requirements]
    while isinstance(failure, Failure):
        if not _may_be_a_plugins(failure, problems, rest):
            return []
        position = _first_to_fail(problems.plan, kept, rest)
        kept += rest[:position]
        culprits.append(_in_conflict(rest[position], kept, problems))
        rest = rest[position + 1 :]
        failure = problems.plan([*kept, *rest])
    return culprits


def _may_be_a_plugins(failure: Failure, problems: HostProblems, plugins: Sequence[Plugin]) -> bool:
    """Return whether a plug-in can be at fault. For a server that is down, only one that names a server can."""
    if failure.cause is Cause.INDEX_UNREACHABLE:
        return isinstance(problems.plan([p for p in plugins if not problems.names_a_server(p)]), Plan)
    return failure.cause is Cause.BAD_INPUT or not failure.cause.is_environmental


def _first_to_fail(plan: _Planning, base: Sequence[Plugin], more: Sequence[Plugin]) -> int:
    """Return the position of the first of ``more`` with which there is no plan. ``base`` has one, and all have none."""
    low = 0
    high = len(more) - 1
    while low < high:
        middle = (low + high) // 2
        if isinstance(plan([*base, *more[: middle + 1]]), Failure):
            high = middle
        else:
            low = middle + 1
    return low


def _in_conflict(plugin: Plugin, others: Sequence[Plugin], problems: HostProblems) -> Culprit:
    rivals: list[Plugin] = []
    while isinstance(failure := problems.plan([*rivals, plugin]), Plan):
        position = _first_to_fail(problems.plan, [*rivals, plugin], others)
        rivals.append(others[position])
        others = others[:position]
    fault = errors(failure.findings)[0]
    if rivals:
        whom = listed(rivals, len(rivals))
    elif fault.cause is Cause.CONFLICT:
        whom = f"{problems.folder.host.title} or its environment"
    else:
        return Culprit.of(plugin, "requires what cannot be installed", "a requirement that cannot be met", fault)
    return Culprit.of(plugin, f"conflicts with {whom}", f"a conflict with {whom}", fault)


def askers_of(packages: Collection[str], plan: Plan, plugins: Sequence[Plugin]) -> list[Plugin]:
    """Return the plug-ins because of which a plan changes these packages. None counts if the host needs the change."""
    found: list[Plugin] = []
    for name in packages:
        askers = [_plugin_with(req, plugins) for req in _reasons_for(name, plan)]
        if all(askers):
            found += filter(None, askers)
    return list(dict.fromkeys(found))


def changed_by(plan: Plan, suspect: str | None) -> list[str]:
    """Return the changes that are the likeliest to have broken something: the suspect's, or else every replacement."""
    changes = [step.name for step in plan.changes]
    if suspect in changes:
        return [suspect]
    return [step.name for step in plan.changes if step.action is not Action.INSTALL] or changes


def _reasons_for(name: str, plan: Plan) -> Iterator[Requirement]:
    """Yield the lines of files that lead to a package's change, directly or through other packages."""
    steps = {step.name: step for step in plan.steps}
    names = [name]
    for current in names:
        for req in _unmet_before(steps[current]) if current in steps else ():
            if req.parent is None:
                yield req
            elif req.parent not in names:
                names.append(req.parent)


def _unmet_before(step: Step) -> Sequence[Requirement]:
    """Return the requirements that the old version does not meet; or all, if that does not explain the step."""
    old = step.old
    unmet = [req for req in step.required if old and not req.allows(old.version)]
    return unmet or step.required


def _plugin_with(req: Requirement, plugins: Sequence[Plugin]) -> Plugin | None:
    """Return the plug-in in whose folder a requirement was read, or for which a retry has added it."""
    for plugin in plugins:
        if req.by == plugin.name or req.by.startswith(str(plugin.path / "_")[:-1]):
            return plugin
    return None
