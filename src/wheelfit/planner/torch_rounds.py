"""Which torch to try next, where a named package's releases are each for their own torch, as those of vllm are.

Its newest release that has a plan counts for more than the newest torch. So its releases are walked by their metadata,
and each run of them that requires the same torch is tried with the builds of that torch alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import WheelfitError
from wheelfit.planner.problem import keeps_torch
from wheelfit.planner.torch_options import TorchOption
from wheelfit.planner.torch_resolver import TorchResolver
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.preferences import Prefer
from wheelfit.target.model import Torch

_UPPER_BOUNDS = ("==", "===", "~=", "<", "<=")


@dataclass(frozen=True)
class Round:
    """Some torches to try, best first."""

    options: Sequence[TorchOption]
    floor: Requirement | None = None
    """Keeps the resolver from the package's older releases, for which another torch may be the better one."""


class TorchRounds:
    def __init__(self, resolver: TorchResolver) -> None:
        self._problem = resolver.problem
        policy = replace(self._problem.policy, metadata_only=True)
        self._candidates = Candidates(resolver.finder.on(None), resolver.wheels, policy)

    def of(self, options: Sequence[TorchOption]) -> Iterator[Round]:
        """Yield the rounds for the ranked ``options``. Metadata is read only as far as they are asked for."""
        name = next((req.name for req in self._problem.requirements if self._is_tied_to_torch(req.name)), None)
        if name is None:
            yield Round(options)
            return
        if locked := self._problem.policy.preferences.version(Prefer.LOCKED, TORCH):
            yield Round([option for option in options if option.torch.build == (Torch(locked).release, locked.local)])
        versions = []
        for specifier, run in groupby(self._releases(name), key=self._on_torch):
            versions += [candidate.version for candidate in run]
            at_least = SpecifierSet(f">={min(versions).public}") if not min(versions).is_prerelease else SpecifierSet()
            floor = Requirement(name, at_least, origin=Origin.ENVIRONMENT, by="this attempt")
            yield Round([o for o in options if keeps_torch(o.torch, [Requirement(TORCH, specifier)])], floor)
        yield Round(options[:1])  # for its sdists, and to find out why there is no plan

    def _is_tied_to_torch(self, name: str) -> bool:
        """Return whether a package's best release has an upper bound on torch. A vendor's builds follow the torch."""
        if name == TORCH or name in self._problem.policy.overrides or self._candidates.varies_with_torch(name):
            return False
        if any(req.url for req in self._asked(name)) or TORCH in self._problem.policy.overrides:
            return False
        with suppress(WheelfitError):  # the resolution reports it
            best = next(self._candidates.ordered(name, self._asked(name)), None)
            return best is not None and any(spec.operator in _UPPER_BOUNDS for spec in self._on_torch(best))
        return False

    def _asked(self, name: str) -> list[Requirement]:
        return [req for req in (*self._problem.requirements, *self._problem.constraints) if req.name == name]

    def _releases(self, name: str) -> Iterator[Candidate]:
        """Yield a package's wheels whose metadata can be read, and its installed release, best first."""
        candidates = self._candidates
        asked = self._asked(name)
        for candidate in candidates.ordered(name, asked):
            if candidate.file and not candidate.file.is_wheel:
                continue
            candidates.verdicts.first_look(candidate, asked)
            if not candidates.verdicts.is_rejected(candidate):
                yield candidate

    def _on_torch(self, candidate: Candidate) -> SpecifierSet:
        specifier = SpecifierSet()
        for req in self._candidates.dependencies.of(candidate):
            if req.name == TORCH:
                specifier &= req.specifier
        return specifier
