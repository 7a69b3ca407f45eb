"""Whether the indexes have the extensions for some torch: a resolution of the catalog's packages, downloading none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.candidates import Candidate, Candidates, TorchWanted
from wheelfit.resolve.failures import explain_dead_end
from wheelfit.resolve.plan import Failure
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.provider import DeadEnd, Limits, Provider
from wheelfit.resolve.solve import torch_wanted
from wheelfit.resolve.variants import Variants
from wheelfit.target.model import Torch

T = TypeVar("T")
_WAVE = 12


@dataclass(frozen=True)
class OpenRequest:
    """A request, before it is known which torch it is for."""

    requirements: tuple[Requirement, ...]
    constraints: tuple[Requirement, ...]
    policy: Policy
    old_torch: Torch | None
    bound: tuple[str, ...] = ()
    """The installed extensions, which move with torch."""

    def moves(self, torch: Torch | None) -> bool:
        return torch is not self.old_torch

    def outdates(self, torch: Torch | None) -> bool:
        """Tell whether what was compiled for the old torch is of no use with this one."""
        old = self.old_torch
        if torch is None or old is None:
            return torch is not old
        other_abi = None not in (old.cxx11_abi, torch.cxx11_abi) and old.cxx11_abi != torch.cxx11_abi
        return (old.minor, old.device) != (torch.minor, torch.device) or other_abi

    def on(self, finder: Finder) -> tuple[list[Requirement], Policy]:
        """Return the roots and the policy for the finder's torch."""
        torch, catalog = finder.target.torch, finder.catalog
        roots = [
            replace(req, name=req.name if req.url else catalog.name_for(req.name, torch)) for req in self.requirements
        ]
        named = frozenset(req.name for req in roots if req.origin in (Origin.COMMAND_LINE, Origin.FILE))
        proved = frozenset(req.name for req in roots if req.origin is Origin.ENVIRONMENT)
        bound = self.bound if self.moves(torch) else ()
        taken = {variant for req in roots for variant in catalog.variants_of(req.name)}
        for name in bound:
            if name not in taken:
                general = catalog.variants_of(name)[0]
                twin = catalog.name_for(general, torch) if catalog.package(general).by_cuda.rows else name
                roots.append(Requirement(twin).undeclared("it moves with torch", "the environment"))
        return roots, replace(
            self.policy, named=named, proved=proved, rebuilt=frozenset(bound if self.outdates(torch) else ())
        )


@dataclass
class Preflight:
    request: OpenRequest
    wheels: Wheels
    wanted: set[str] = field(default_factory=set)
    """Vendors' packages that the request was found to lead to."""
    rejected: set[str] = field(default_factory=set)
    """The URLs of files that are known not to fit."""

    def learn(self, findings: Iterable[Finding], finder: Finder) -> None:
        lacking = (f.package for f in findings if f.package and f.cause is Cause.NO_PREBUILT_WHEEL)
        self.wanted.update(filter(finder.catalog.is_vendors_only, lacking))

    def in_waves(self, items: Sequence[T], finder_of: Callable[[T], Finder]) -> Iterator[T]:
        """Yield the items in order, with the pages of the next few on their way."""
        ahead = 0
        for number, item in enumerate(items):
            end = number + _WAVE if number and self._looked_for(finder_of(item)) else 0
            for coming in map(finder_of, items[max(ahead, number) : end]):
                for names, reqs in self._looked_for(coming):
                    coming.prefetch(names[0], reqs)
            ahead = max(ahead, end)
            yield item

    def pins_allow(self, finder: Finder) -> bool:
        """Tell whether each pinned release was built for the finder's torch, as far as the catalog says."""
        for req in self.request.requirements:
            built_for = (version := req.pinned_version) and finder.catalog.package(req.name).built_for(version)
            if built_for and finder.target.torch and not within(finder.target.torch.release, built_for):
                return False
        return True

    def may_work(self, finder: Finder) -> bool:
        """Tell, much sooner than ``resolve``, whether each vendor has anything at all for the finder's target."""
        wanted = self._looked_for(finder)
        return self.pins_allow(finder) and all(any(finder.matching(n, reqs) for n in names) for names, reqs in wanted)

    def resolve(self, finder: Finder, follows_all: bool = False) -> dict[str, Candidate] | Failure:
        """Choose the catalog's packages for the finder's torch; with ``follows_all``, the plain ones too."""
        roots, policy = self.request.on(finder)
        torch = finder.target.torch
        new = Candidate(TORCH, torch.version) if torch and self.request.moves(torch) else None
        candidates = Candidates(
            finder,
            self.wheels,
            replace(policy, metadata_only=True, follows_all=follows_all),
            torch=new,
            banned=self.rejected,
        )
        provider = Provider(candidates, Variants(candidates), Limits(self.request.constraints))
        try:
            return provider.solve([req for req in roots if not (req.name == TORCH and req.url)]).chosen
        except DeadEnd as dead_end:
            failure = Failure(tuple(explain_dead_end(dead_end, candidates)), tuple(dead_end.requirements))
        except TorchWanted as wanted:
            return torch_wanted(wanted)
        except WheelfitError as error:
            return Failure(error.findings)
        self.learn(failure.findings, finder)
        return failure

    def _looked_for(self, finder: Finder) -> list[tuple[tuple[str, ...], list[Requirement]]]:
        """List, for each extension: the names that would do, and the requirements on it."""
        catalog, (roots, policy) = finder.catalog, self.request.on(finder)
        found: list[tuple[tuple[str, ...], list[Requirement]]] = [
            ((req.name,), [req]) for req in roots if catalog.is_vendors_only(req.name) and not req.url
        ]
        named = {variant for req in roots for variant in catalog.variants_of(req.name)}
        for name in sorted(self.wanted - named):
            variants = filter(catalog.is_vendors_only, catalog.variants_of(name))
            found.append((tuple(dict.fromkeys([name, *variants])), []))
        kept = finder.target.packages.keys() - policy.rebuilt
        return [(names, reqs) for names, reqs in found if kept.isdisjoint(names)]
