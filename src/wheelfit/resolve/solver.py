"""One search for versions that meet some requirements. It ends in a solution, or in a proof that there is none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from resolvelib import ResolutionImpossible, ResolutionTooDeep
from resolvelib.structs import State

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.resolve.budget import Budget
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.extras import PredatesAnExtra
from wheelfit.resolve.graph import FAMILY, Edge, Node, edges_of
from wheelfit.resolve.incompatibilities import Incompatibility, Learned, Rejection
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.priorities import StartOver
from wheelfit.resolve.provider import Limits, Provider
from wheelfit.resolve.resolution import LearningResolution, Refuted
from wheelfit.resolve.variants import Variants

MAX_ROUNDS = 20_000
_WORTH_A_STEP = 10  # rejected releases of one package
_WORTH_A_LINE = 100


@dataclass(frozen=True)
class Solution:
    chosen: dict[str, Candidate]
    requirements: dict[str, list[Requirement]]
    """For each chosen package, who requires it."""
    dead_ends: Mapping[Candidate, DeadEnd] = field(default_factory=dict)
    """What each release of a named package led to, if it was given up."""


@dataclass(eq=False)
class DeadEnd(Exception):
    """No candidate meets all of ``requirements``."""

    requirements: Sequence[Requirement]
    family: bool = False
    """Whether they are on variants that exclude each other."""
    proof: Incompatibility | None = None
    """Why no other choice helps. ``requirements`` are those that the best candidates led to."""
    asked: Sequence[Requirement] = ()
    """Those of the request and the constraints on the packages of the proof."""

    @property
    def involved(self) -> tuple[Requirement, ...]:
        """Every requirement that has a part in it."""
        steps = self.proof.derivation() if self.proof else ()
        edges = (edge for step in steps for rejection in step.rejections for edge in rejection.edges)
        return (*self.requirements, *self.asked, *(edge.req for edge in edges))


class TooDeep(WheelfitError):
    """The resolver has run out of steps."""


class Solver:
    def __init__(
        self,
        roots: Sequence[Requirement],
        candidates: Candidates,
        variants: Variants,
        limits: Limits,
        budget: Budget | None = None,
    ) -> None:
        self._roots = roots
        self._candidates = candidates
        self._limits = limits
        self._budget = budget
        self._provider = Provider(roots, candidates, variants, limits)
        self._learned = Learned()
        self._given_up: dict[Candidate, Incompatibility] = {}
        self._rejected: set[Candidate] = set()
        self._counts = Counter[str]()

    def solve(self) -> Solution:
        """Return a solution, or raise ``DeadEnd``. What was learned is kept when the search starts over."""
        edges = _narrowest(edges_of(self._roots))
        self._provider.look_ahead.best_for((edge.req for edge in edges), deep=False)
        while True:
            try:
                if hopeless := self._hopeless(edges):
                    self._resolve(hopeless)
                self._provider.look_ahead.best_for(edge.req for edge in edges)
                return self._resolve(edges)
            except StartOver as again:
                self._constrain_if_fixed(again.key)
            except PredatesAnExtra as early:
                self._provider.constrain([early.limit])

    def _hopeless(self, edges: Sequence[Edge]) -> list[Edge]:
        """Return a range of the request whose every release the request itself rules out, if there is one.

        That alone is then refuted, before any other package is searched through or downloaded.
        """
        if self._limits.rounds or not all(self._provider.best([edge]) for edge in edges):
            return []
        ranges = (edge for edge in edges if edge.req.specifier)
        ruled_out = (edge for edge in ranges if self._provider.rules_out_all(edge))
        return list(islice(ruled_out, 1))

    def _constrain_if_fixed(self, name: str) -> None:
        """Apply from the start the requirements of a package that cannot change, such as torch.

        Putting it first does not help while only other packages lead to it.
        """
        if fixed := self._candidates.fixed(name):
            self._provider.constrain(self._provider.followed(self._candidates.dependencies.of(fixed)))

    def _resolve(self, edges: Sequence[Edge]) -> Solution:
        resolution = LearningResolution(self._provider, self._learned, self)
        try:
            return self._solution(resolution.resolve(edges, self._limits.rounds or MAX_ROUNDS))
        except Refuted as refuted:
            raise self._refutation(refuted.proof) from None
        except ResolutionImpossible as error:  # the request has no candidate for one of its own packages
            raise self._dead_end([cause.requirement for cause in error.causes]) from None
        except ResolutionTooDeep:
            if self._limits.rounds:
                raise DeadEnd(self._roots) from None
            message = f"No set of versions was found in {MAX_ROUNDS} steps."
            raise TooDeep(Finding(Cause.CONFLICT, message, fix="Pin the packages that matter most.")) from None

    def rejected(self, rejections: Sequence[Rejection]) -> None:
        last = rejections[-1]
        candidate = last.node.candidate
        if last.cause and candidate.name in self._candidates.policy.named:
            self._given_up[candidate] = last.cause
        if last.cause and candidate not in self._rejected:
            self._rejected.add(candidate)
            self._show_progress(candidate, last.cause)
        if last.cause and self._budget:
            self._budget.require_time_left()
        self._provider.priorities.rejected(rejections)

    def dead_end(self, found: Incompatibility) -> None:
        self._provider.priorities.dead_end(found)

    def _show_progress(self, candidate: Candidate, cause: Incompatibility) -> None:
        """Say which package a long search is going back through. Only the plan's own search does so."""
        self._counts[candidate.name] += 1
        count = self._counts[candidate.name]
        if count % _WORTH_A_STEP or self._candidates.policy.metadata_only:
            return
        observer = self._candidates.wheels.downloads.client.observer
        show = observer.long_step if count == _WORTH_A_LINE else observer.step
        show(f"Trying older releases of {candidate.name}: {count} so far conflict over {cause.first_cause().key}")

    def _dead_end(self, edges: Sequence[Edge]) -> DeadEnd:
        reqs = [edge.req for edge in edges]
        if edges[0].key.startswith(FAMILY):
            return DeadEnd(reqs, family=True)
        return DeadEnd(self._provider.with_asked(reqs[0].name, reqs))

    def _refutation(self, proof: Incompatibility) -> DeadEnd:
        dead_end = self._dead_end(proof.first_cause().edges)
        names = dict.fromkeys(step.edges[0].req.name for step in proof.derivation())
        dead_end.proof = proof
        dead_end.asked = [req for name in names for req in self._provider.with_asked(name, ())]
        return dead_end

    def _solution(self, state: State[Edge, Node, str]) -> Solution:
        chosen = {key: node.candidate for key, node in state.mapping.items() if key == node.candidate.name}
        required: dict[str, list[Requirement]] = {name: [] for name in chosen}
        for req in self._roots:
            required[req.name].append(req)
        for name, reqs in required.items():
            reqs += [edge.req for edge, parent in state.criteria[name].information if parent and not edge.exactly]
        dead_ends = {each: self._dead_end(cause.first_cause().edges) for each, cause in self._given_up.items()}
        return Solution(chosen, required, dead_ends)


def _narrowest(edges: Sequence[Edge]) -> list[Edge]:
    """Return one edge for each key: a pin, or else the first. The provider holds to the others anyway."""
    by_key: dict[str, Edge] = {}
    for edge in edges:
        if edge.key not in by_key or (edge.is_exact and not by_key[edge.key].is_exact):
            by_key[edge.key] = edge
    return list(by_key.values())
