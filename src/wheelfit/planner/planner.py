"""From a problem to a plan. Planning changes no environment and compiles no extension.

These are all the loops that resolve more than once, from the outside in:

1. ``transaction.retry`` plans again once a plan's builds are compiled, and with ``Planner.after`` if its check fails:
   without a build that is to blame, with a package that was found missing, or with the dates of ``hold_back``.
2. ``Planner._with_leeway`` plans again without a version that only conda, a dump or a README asked for.
3. ``Planner._with_builds`` plans again with the source code of each extension of which no wheel fits (``--build``).
4. ``Planner._with_forks`` plans once more with community forks in place of the named packages (``--community``).
5. ``choose_torch`` tries the installed torch, and then up to ``MAX_TORCHES`` others.
6. ``resolve.solve`` resolves again for one variant of each package, to spare installed packages, and to keep those
   outside the request working.
7. ``Provider.solve`` starts over with a package first that keeps being the dead end; and resolvelib backtracks.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelfit.build.fetch import source_url
from wheelfit.build.sources import Sources
from wheelfit.build.tree import has_cuda_sources
from wheelfit.catalog.requirements import TORCH, Leeway, Origin, Requirement, sentences
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, WheelfitError, errors
from wheelfit.index.files import is_wheel_url
from wheelfit.planner.attempts import Attempts
from wheelfit.planner.choose_torch import with_best_torch
from wheelfit.planner.ease import MAX_EASINGS, concessions, eased_after, fitted_to_the_index
from wheelfit.planner.hold_back import Hold, explained, holds_for, with_holds
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.report import Alternative
from wheelfit.resolve.plan import Failure, Plan, Step
from wheelfit.resolve.policy import Policy
from wheelfit.text import listed
from wheelfit.util.dates import last_day

MAX_REJECTIONS = 2
MAX_ADDITIONS = 6
_A_BUILD_FIXES = (
    *(Cause.NO_PREBUILT_WHEEL, Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH),
    *(Cause.BUILT_WITHOUT_CUDA, Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.SYSTEM_LIB, Cause.CPU_TORCH),
)


@dataclass(frozen=True)
class Planner:
    problem: Problem
    sources: Sources
    invocation: Invocation
    rejections: int = 0
    failed: tuple[Mapping[str, Version], ...] = ()
    """The versions of each plan that has failed its check."""
    holds: tuple[Hold, ...] = ()
    tried: tuple[Hold, ...] = ()

    def plan(self) -> Plan | Failure:
        problem = self.problem
        self.sources.session.observer.step(
            f"Resolving {listed(filter(None, (r.name for r in problem.requirements)), 4)}"
        )
        try:
            result = self._with_leeway(problem)
        except WheelfitError as error:
            result = Failure(error.findings)
        if isinstance(result, Failure):
            return replace(result, findings=(*result.findings, *problem.hints.remarks(problem.target.torch, {})))
        remarks = problem.hints.remarks(result.target.torch, {s.name: s.candidate.version for s in result.steps})
        result = replace(result, findings=(*remarks, *result.findings))
        return explained(result, self.holds, self.failed[0]) if self.holds else result

    def after(self, plan: Plan, verdict: Verdict) -> Planner | None:
        """Give the planner to try after a plan has failed its check, or None if nothing else is worth trying."""
        problem, say = self.problem, self.sources.session.observer.message
        seen = replace(self, failed=(*self.failed, {step.name: step.candidate.version for step in plan.steps}))
        if verdict.blamed:
            return seen._without(plan, verdict.blamed, verdict)
        if not verdict.clues or problem.policy.no_deps:
            return None
        added = [req for req in problem.requirements if req.is_undeclared]
        missing = {c.missing.name: c.missing for c in verdict.clues if c.missing and c.missing not in added}
        if missing and len(self.failed) < MAX_ADDITIONS:
            say(f"{sentences(missing.values())}; trying again with that")
            return replace(seen, problem=replace(problem, requirements=(*problem.requirements, *missing.values())))
        clue = verdict.clues[0]
        helped = tuple(hold for hold in self.holds if hold.clue.evidence != clue.evidence)
        for hold in holds_for(clue, plan, self.sources.session.finder(plan.target), self.tried):
            holds = (*helped, hold)
            policy = with_holds(problem.policy, holds)
            other = replace(seen, problem=replace(problem, policy=policy), holds=holds, tried=(*self.tried, hold))
            if (
                isinstance(new := other.plan(), Plan)
                and {s.name: s.candidate.version for s in new.steps} not in seen.failed
            ):
                what = "its neighbours" if hold.wide else listed(hold.packages)
                say(f"{clue.package} failed the check; trying {what} as of {last_day(hold.date)} ({hold.occasion})")
                return other
        return seen._without(plan, clue.suspects[:1], verdict) if clue.switched_off else None

    def _without(self, plan: Plan, names: Sequence[str], verdict: Verdict) -> Planner | None:
        faults, blamed = errors(verdict.findings), [step.candidate for step in plan.steps if step.name in names]
        if not blamed or self.rejections == MAX_REJECTIONS:
            return None
        self.sources.session.observer.message(f"{listed(blamed)} failed the check; looking for another build")
        rejected = ((plan.target.torch, c, [f for f in faults if f.package == c.name] or faults) for c in blamed)
        problem = replace(self.problem, rejected=(*self.problem.rejected, *rejected))
        return replace(self, problem=problem, rejections=self.rejections + 1)

    def advice(self, failure: Failure) -> tuple[list[Finding], list[Alternative]]:
        """Complete the findings' commands, and find the nearest requests that the indexes can meet."""
        from wheelfit.planner.alternatives import alternatives
        from wheelfit.planner.conda_forge import conda_hints

        findings = [self.invocation.completed(finding) for finding in failure.findings]
        if self.failed and not self.rejections:  # it installs; the indexes cannot tell what would also work
            return findings, []
        if any(finding.advice and finding.advice.again == ("--ignore", "conflict") for finding in failure.findings):
            return findings, []  # packages hold the same files, as they would on any other Python or torch
        if not self.sources.session.downloads.client.offline:
            findings += conda_hints(self.problem, failure.findings)
        try:
            return findings, alternatives(self._named(self.problem), failure, self.sources, self.invocation)
        except WheelfitError:
            return findings, []

    def _named(self, problem: Problem) -> Problem:
        """Fill in the names of folders and git URLs, which only their metadata tells."""
        named = (replace(req, name=req.name or self.sources.wheels.direct(req).name) for req in problem.requirements)
        return replace(problem, requirements=tuple(named))

    def _with_leeway(self, asked: Problem) -> Plan | Failure:
        sources = self.sources
        sources.keeps_torch = not asked.change_torch and keeps_torch(
            asked.target.torch, asked.requirements, asked.backend
        )
        if all(req.leeway is Leeway.NONE for req in asked.requirements):
            return self._with_builds(asked)
        problem = fitted_to_the_index(asked, sources.session.finder(asked.target))
        result = self._with_builds(problem)
        for _ in range(MAX_EASINGS):
            if isinstance(result, Plan) or not (eased := eased_after(problem, result)):
                break
            result = self._with_builds(problem := eased)
        if isinstance(result, Plan):
            return replace(result, findings=(*concessions(asked, problem, result), *result.findings))
        return result

    def _with_builds(self, problem: Problem) -> Plan | Failure:
        sources = self.sources
        if not sources.may_compile:
            return self._with_forks(self._named(problem))
        trees = [
            sources.tree(req.url, req.editable, req.name)
            for req in problem.requirements
            if req.url and not is_wheel_url(req.url)
        ]
        if any(tree.to_compile and has_cuda_sources(tree.folder) for tree in trees):
            problem = replace(problem, needs_nvcc=True)
        result = self._with_forks(self._named(problem)) if all(tree.wheel for tree in trees) else None
        if isinstance(result, Plan):
            return self._with_torch_files(result)
        if result and result.cause.is_environmental:
            return result
        # No wheel of something fits any torch. Settle the torch, and compile for that one.
        if isinstance(base := self._torch_alone(problem), Failure):
            return base
        while all(tree.wheel for tree in trees):
            attempt = Attempts(self._named(problem), sources.session, sources.wheels).on(
                base.target.torch, base.new_torch
            )
            if isinstance(attempt, Plan):
                return self._with_torch_files(attempt)
            if not _a_build_fixes(attempt):
                return attempt if trees or base.new_torch is None else result or attempt
            url = source_url(attempt.unmet, sources.session.finder(base.target))[0]
            # A compiled wheel is found in the cache. But a hash is its sdist's, and so it is reached through that.
            if url in sources.compiled and not any(req.hashes for req in attempt.unmet):
                return attempt
            sources.extensions.add(url)
            trees.append(sources.tree(url, False))
            source = Requirement(attempt.unmet[0].name, url=url, origin=Origin.ENVIRONMENT, by="--build")
            problem = replace(problem, constraints=(*problem.constraints, source))
        steps = self._steps_so_far(problem, base, {tree.url for tree in trees if not tree.wheel})
        return replace(base, steps=steps, builds=tuple(t for t in trees if t.to_compile), torch_files=tuple(base.files))

    def _steps_so_far(self, problem: Problem, base: Plan, unread: set[str]) -> tuple[Step, ...]:
        """Plan all but the trees that do not say what they require until they are compiled."""
        rest = replace(problem, requirements=tuple(req for req in problem.requirements if req.url not in unread))
        if not unread.isdisjoint(req.url for req in problem.constraints):
            return ()
        attempts = Attempts(self._named(rest), self.sources.session, self.sources.wheels)
        plan = attempts.on(base.target.torch, base.new_torch)
        return plan.steps if isinstance(plan, Plan) else ()

    def _with_torch_files(self, plan: Plan) -> Plan | Failure:
        """List the plan's builds, with the files of the torch that they are compiled against."""
        builds = tuple(file.tree for file in plan.files if file.tree and file.to_compile)
        if not (builds and plan.new_torch):
            return replace(plan, builds=builds)
        alone = Attempts(self._only_torch(self.problem), self.sources.session, self.sources.wheels)
        base = alone.on(plan.target.torch, plan.new_torch)
        return base if isinstance(base, Failure) else replace(plan, builds=builds, torch_files=tuple(base.files))

    def _torch_alone(self, problem: Problem) -> Plan | Failure:
        if keeps_torch(problem.target.torch, problem.requirements, problem.backend):
            return Plan(problem.target, problem.policy, ())
        result = self._with_forks(self._only_torch(problem))
        return (
            result
            if isinstance(result, Failure)
            else replace(result, target=replace(problem.target, torch=result.target.torch))
        )

    @staticmethod
    def _only_torch(problem: Problem) -> Problem:
        reqs, policy = tuple(problem.on_torch or [Requirement(TORCH)]), Policy(ignored=problem.policy.ignored)
        return replace(problem, target=problem.target.counting(), requirements=reqs, policy=policy, needs_nvcc=True)

    def _with_forks(self, problem: Problem) -> Plan | Failure:
        session, wheels = self.sources.session, self.sources.wheels
        attempts = Attempts(problem, session, wheels)
        result = with_best_torch(attempts)
        if isinstance(result, Plan):
            return result
        if session.trusted and not result.cause.is_environmental and problem.with_forks() != problem.requirements:
            with suppress(WheelfitError):
                forked = with_best_torch(Attempts(replace(problem, requirements=problem.with_forks()), session, wheels))
                if isinstance(forked, Plan):
                    return forked
        return replace(result, rejected=frozenset(attempts.rejected))


def _a_build_fixes(failure: Failure) -> bool:
    fixable = any(f.cause in _A_BUILD_FIXES and f.package != TORCH for f in errors(failure.findings))
    return fixable and bool(failure.unmet) and not any(req.url or req.name == TORCH for req in failure.unmet)
