"""Finding out whether the indexes have the extensions for some torch, without downloading any."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, for_platform
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.fit.variants import sibling_for
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.budget import Budget
from wheelfit.resolve.candidates import Candidates, TorchWanted
from wheelfit.resolve.failures import failure_of
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.provider import Limits
from wheelfit.resolve.solve import torch_wanted
from wheelfit.resolve.solver import DeadEnd, Solver
from wheelfit.resolve.variants import Variants
from wheelfit.resolve.verdicts import Filter
from wheelfit.target.model import Target, Torch
from wheelfit.target.nvidia_libraries import cuda_in_name

T = TypeVar("T")
_PREFETCH_AHEAD = 12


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
        """Return whether this torch would replace the installed one."""
        return torch is not self.old_torch

    def outdates(self, torch: Torch | None) -> bool:
        """Return whether extensions that were compiled for the old torch cannot work with this one."""
        old = self.old_torch
        if torch is None or old is None:
            return torch is not old
        other_abi = None not in (old.cxx11_abi, torch.cxx11_abi) and old.cxx11_abi != torch.cxx11_abi
        return (old.minor, old.device) != (torch.minor, torch.device) or other_abi

    def on(self, finder: Finder) -> tuple[list[Requirement], Policy]:
        """Return the roots and the policy for the finder's torch."""
        torch = finder.target.torch
        roots = [_renamed_for(finder.target, req, finder.catalog) for req in self.requirements]
        bound = self.bound if self.moves(torch) else ()
        rebuilt = bound if self.outdates(torch) else ()
        policy = replace(
            self.policy,
            named=_names_from(roots, Origin.COMMAND_LINE, Origin.FILE),
            proved=_names_from(roots, Origin.ENVIRONMENT),
            rebuilt=frozenset(rebuilt),
            cudas=_cudas_in_extras(roots),
            extras=frozenset((req.name, extra) for req in roots for extra in req.extras),
        )
        requested = _all_variants(roots, finder.catalog)
        roots += [_moved_to(torch, name, finder.catalog) for name in bound if name not in requested]
        return roots, policy


def _renamed_for(target: Target, req: Requirement, catalog: Catalog) -> Requirement:
    """Return the requirement under the name that its package has for this platform and CUDA. A URL keeps its name."""
    if req.url:
        return req
    is_general = not (cuda_in_name(req.name) or req.hashes or req.name in target.packages)
    if is_general and (sibling := sibling_for(req.name, target, catalog)):
        return replace(req, name=sibling)
    return for_platform(replace(req, name=catalog.name_for(req.name, target.torch)), target, catalog)


def _moved_to(torch: Torch | None, name: str, catalog: Catalog) -> Requirement:
    """Return a requirement on the build of an installed extension for this torch, which may have another name."""
    general = catalog.variants_of(name)[0]
    if catalog.package(general).by_cuda.rows:
        name = catalog.name_for(general, torch)
    return Requirement(name).undeclared("it moves with torch", "the environment")


def _cudas_in_extras(reqs: Iterable[Requirement]) -> frozenset[int]:
    cudas = (cuda_in_name(f"-{extra}") for req in reqs for extra in req.extras)
    return frozenset(filter(None, cudas))


def _names_from(reqs: Iterable[Requirement], *origins: Origin) -> frozenset[str]:
    return frozenset(req.name for req in reqs if req.origin in origins)


def _all_variants(reqs: Iterable[Requirement], catalog: Catalog) -> set[str]:
    """Return the names of every variant of the required packages."""
    names: set[str] = set()
    for req in reqs:
        names.update(catalog.variants_of(req.name))
    return names


class _Lookup(NamedTuple):
    """An extension to look for on its vendor's pages."""

    names: tuple[str, ...]
    """Its variants, of which any one is enough."""
    requirements: list[Requirement]

    def has_files(self, finder: Finder) -> bool:
        return any(finder.matching(name, self.requirements) for name in self.names)


@dataclass
class Preflight:
    """Resolves the catalog's packages from index pages and metadata alone."""

    request: OpenRequest
    wheels: Wheels
    wanted: set[str] = field(default_factory=set)
    """Vendors' packages that the request was found to depend on."""
    rejected: set[str] = field(default_factory=set)
    """The URLs of files that are known not to fit."""
    budget: Budget | None = None

    def learn(self, findings: Iterable[Finding], finder: Finder) -> None:
        """Remember the vendors' packages for which a resolution found no wheel, to look for them first next time."""
        for finding in findings:
            name = finding.package
            if name and finding.cause is Cause.NO_PREBUILT_WHEEL and finder.catalog.is_vendors_only(name):
                self.wanted.add(name)

    def with_prefetch(self, items: Sequence[T], finder_of: Callable[[T], Finder]) -> Iterator[T]:
        """Yield the items in order. From the second on, prefetch the pages of the next few."""
        prefetched = 0
        for number, item in enumerate(items):
            if number > 0 and self._lookups(finder_of(item)):
                end = number + _PREFETCH_AHEAD
                for coming in items[max(prefetched, number) : end]:
                    self._prefetch(finder_of(coming))
                prefetched = end
            yield item

    def _prefetch(self, finder: Finder) -> None:
        for lookup in self._lookups(finder):
            finder.prefetch(lookup.names[0], lookup.requirements)

    def pins_allow(self, finder: Finder) -> bool:
        """Return whether each pinned release was built for the finder's torch, as far as the catalog says."""
        torch = finder.target.torch
        for req in self.request.requirements:
            version = req.pinned_version
            if not version:
                continue
            built_for = finder.catalog.package(req.name).built_for(version)
            if built_for and torch and not within(torch.release, built_for):
                return False
        return True

    def may_work(self, finder: Finder) -> bool:
        """Return whether each vendor has anything at all for the finder's target. Much quicker than ``resolve``."""
        lookups = self._lookups(finder)
        return self.pins_allow(finder) and all(lookup.has_files(finder) for lookup in lookups)

    def resolve(
        self, finder: Finder, follows_all: bool = False, judge: Filter | None = None
    ) -> dict[str, Candidate] | Failure:
        """Choose the catalog's packages for the finder's torch; with ``follows_all``, the plain ones too."""
        roots, policy = self.request.on(finder)
        roots = [req for req in roots if not (req.name == TORCH and req.url)]
        policy = replace(policy, metadata_only=True, follows_all=follows_all)
        new_torch = self._new_torch(finder.target.torch)
        candidates = Candidates(finder, self.wheels, policy, judge, new_torch, banned=self.rejected)
        solver = Solver(roots, candidates, Variants(candidates), Limits(self.request.constraints), self.budget)
        try:
            return solver.solve().chosen
        except DeadEnd as dead_end:
            failure = failure_of(dead_end, candidates)
        except TorchWanted as wanted:
            return torch_wanted(wanted)
        except WheelfitError as error:
            return Failure(error.findings)
        self.learn(failure.findings, finder)
        return failure

    def _new_torch(self, torch: Torch | None) -> Candidate | None:
        if torch and self.request.moves(torch):
            return Candidate(TORCH, torch.version)
        return None

    def _lookups(self, finder: Finder) -> list[_Lookup]:
        """Return the extensions that must come from a vendor, leaving out those that can stay as installed."""
        catalog = finder.catalog
        roots, policy = self.request.on(finder)
        lookups = []
        for req in roots:
            if catalog.is_vendors_only(req.name) and not req.url:
                lookups.append(_Lookup((req.name,), [req]))
        for name in sorted(self.wanted - _all_variants(roots, catalog)):
            variants = filter(catalog.is_vendors_only, catalog.variants_of(name))
            names = tuple(dict.fromkeys([name, *variants]))
            lookups.append(_Lookup(names, []))
        kept = finder.target.packages.keys() - policy.rebuilt
        return [lookup for lookup in lookups if kept.isdisjoint(lookup.names)]
