"""Finding the nearest torch with which a whole repository resolves, and the options that it takes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.command import Command
from wheelfit.findings import Finding, WheelfitError, errors
from wheelfit.operation.loop import Operation
from wheelfit.planner.planner import Planner
from wheelfit.planner.revisions import REVISERS
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.session.settings import Settings
from wheelfit.setup.conda_packages import CondaPackages
from wheelfit.setup.newer_torch import NewerTorch, UsableTorches
from wheelfit.setup.repository import RepositorySetup
from wheelfit.setup.rest import Rest
from wheelfit.setup.undeclared import AddImported

_MOST_SKIPPED = 3


@dataclass(frozen=True)
class Consent:
    """What a plan may do, beyond what the user has allowed."""

    community: bool = False
    build: bool = False
    skip: tuple[str, ...] = ()

    def added_to(self, given: Command) -> Command:
        advised = replace(given, change_torch=True, build=given.build or self.build)
        skip = [*given.options.skip, *self.skip]
        return advised.with_options(community=given.options.community or self.community, skip=skip)


@dataclass(frozen=True)
class TorchFound:
    torch: NewerTorch
    plan: Plan
    to_compile: Sequence[str]
    unread: Sequence[str]
    """Those of them that do not say what they require until they are compiled. The plan lacks them."""
    needs: Consent
    untrusted: frozenset[str]
    """The titles of the community's sources that it uses, and that the user has not allowed."""

    def prepare(self, rest: Rest) -> None:
        """Add what would be compiled to the plan of a dry run. It knows of the tree's own extensions."""
        rest.to_compile += [name for name in self.to_compile if os.sep not in name]
        rest.may_compile = bool(rest.to_compile)
        for name in self.unread:
            if name in rest.to_compile:
                rest.leave_out(name)


@dataclass
class TorchSearch:
    setup: RepositorySetup
    torches: Sequence[NewerTorch]
    """Nearest first."""
    usable: UsableTorches
    environment: Path | None
    python: str
    obstacles: list[Finding] = field(default_factory=list)
    """Why the nearest torch that could be had has no plan, even with all that can be allowed."""
    _in_the_way: str | None = None
    """The requirement of the repository that the latest round has failed on first."""

    def best(self, must_compile: bool) -> TorchFound | None:
        """Return the torch that takes the least: what was allowed, then any build, and last leaving packages out."""
        settings = self.setup.settings
        is_all_allowed = settings.build and settings.options.community
        if not is_all_allowed and (found := self._nearest(Consent(build=must_compile))):
            return found
        consent = Consent(community=True, build=True)
        while not (found := self._nearest(consent)):
            if self._in_the_way is None or len(consent.skip) == _MOST_SKIPPED:
                return None
            consent = replace(consent, skip=(*consent.skip, self._in_the_way))
        return found

    def _nearest(self, consent: Consent) -> TorchFound | None:
        """Try one torch after another, until one package has been in the way of two and another torch will not help."""
        setup = self.allowing(consent)
        self._in_the_way = None
        blamed: list[str | None] = []
        for torch in self.torches:
            trial = _Trial.of(setup.with_torch(torch), self.environment, torch.python_near(self.python))
            result = trial.result
            if isinstance(result, Plan):
                if result.target.torch and self.usable.can_compile_for(result.target.torch.cuda):
                    return self._found(torch, result, trial.rest, consent)
                continue
            faults = errors(result.findings)
            if not consent.skip and set(blamed) <= {TORCH}:
                self.obstacles = [fault.with_fix(None) for fault in faults]
            self._in_the_way = self._in_the_way or trial.culprit(result, torch)
            name = faults[0].package
            if name in blamed and not _varies_with_torch(name, setup.settings):
                break
            blamed.append(name)
        return None

    def allowing(self, consent: Consent) -> RepositorySetup:
        """Return the setup with --change-torch and more options."""
        setup = self.setup
        given = consent.added_to(setup.settings.command)
        options = setup.settings.options
        options = replace(
            options, community=options.community or consent.community, skip=[*options.skip, *consent.skip]
        )
        survey = replace(setup.survey, options=options) if consent.skip else setup.survey
        return replace(setup, survey=survey, settings=replace(setup.settings, command=given, options=options))

    def _found(self, torch: NewerTorch, plan: Plan, rest: Rest, consent: Consent) -> TorchFound:
        """Return a plan with only the consent that it has used."""
        settings = self.setup.settings
        options = settings.options
        trusted = settings.catalog.community_sources(None if options.community else options.allow_sources)
        links = [file.link for file in plan.files]
        untrusted = frozenset(link.source.title for link in links if link.source and link.is_community) - trusted
        needs = Consent(bool(untrusted), bool(rest.to_compile) and not settings.build, consent.skip)
        return TorchFound(torch, plan, rest.to_compile, rest.taken_out, needs, untrusted)


def _varies_with_torch(name: str | None, settings: Settings) -> bool:
    """Return whether a package that has no fitting wheel for one torch may have one for the next."""
    package = settings.catalog.package(name or "")
    return name == TORCH or bool(package.torch_for.rows) or (bool(package.compiled) and not settings.build)


@dataclass(frozen=True)
class _Trial:
    """What comes of planning a repository for one torch."""

    rest: Rest
    result: Plan | Failure

    @classmethod
    def of(cls, setup: RepositorySetup, environment: Path | None, minor: str) -> _Trial:
        settings = replace(setup.settings, command=replace(setup.settings.command, dry_run=True))
        problem, request = setup.problem(setup.target(environment, minor))
        with settings.open_session(request.settings) as session:
            rest = Rest(
                CondaPackages(setup, problem, request.from_conda, session).without_them(), [AddImported(setup.survey)]
            )
            sources = Sources(problem.target, session, may_compile=settings.build, keeps_torch=problem.torch_stays)
            result = _planned(rest, Operation(settings, Planner(sources), retries=(*REVISERS, *rest.revisers)))
        if isinstance(result, Failure) and result.cause.is_environmental:
            raise WheelfitError(*result.findings)
        return cls(rest, result)

    def culprit(self, failure: Failure, torch: NewerTorch) -> str | None:
        """Return the requirement of the repository that a failure is about, if that can be left out."""
        problem = self.rest.problem
        plain = [
            req for req in problem.requirements if not (req.url or problem.catalog.package(req.name).torch_for.rows)
        ]
        named = {req.name for req in plain} - {TORCH}
        against = [
            req
            for req in (*failure.unmet, *failure.unmet_with_a_torch)
            if req.name != TORCH or not req.allows(torch.version, True)
        ]
        blamed = [*(fault.package for fault in errors(failure.findings)), *(req.parent for req in against)]
        return next((name for name in blamed if name in named), None)


def _planned(rest: Rest, operation: Operation) -> Plan | Failure:
    """Plan; and if that stops at an extension which must be compiled first, go on without that one."""
    while True:
        history = operation.attempt(rest.problem)
        plan = history.last.result
        if isinstance(plan, Failure):
            return plan
        names = {url: name for name, url in history.problem.from_source.items()}
        builds = {names.get(tree.url, tree.label): tree for tree in plan.builds}
        rest.to_compile += [name for name in builds if name not in rest.to_compile]
        unread = [name for name, tree in builds.items() if not tree.wheel and name not in rest.taken_out]
        if plan.steps or not unread:
            return plan
        for name in unread:
            rest.leave_out(name, builds[name].url)
