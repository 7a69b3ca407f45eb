"""Variants of one package, such as the builds of OpenCV or onnxruntime. One is installed, and stands in for the rest.

It is the one that the user named. Otherwise it is the one that does most on the target, of the installed one and those
that the new packages ask for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from wheelfit.catalog.model import Family
from wheelfit.catalog.requirements import Requirement, for_platform
from wheelfit.findings import Cause, Finding, note, warning
from wheelfit.fit.variants import best_first, lacking_libraries, sibling_for
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.preferences import Prefer
from wheelfit.resolve.rivals import Rivals
from wheelfit.target.nvidia_libraries import cuda_in_name
from wheelfit.target.overlap import Files
from wheelfit.text import listed

Chosen = Mapping[str, Candidate]
Required = Mapping[str, Sequence[Requirement]]


class Variants:
    def __init__(self, candidates: Candidates) -> None:
        self.catalog = candidates.catalog
        """With the families that have been found since."""
        self._shipped = candidates.catalog
        self._candidates = candidates
        self._target = candidates.target
        self._policy = candidates.policy
        self._tasks = candidates.finder.tasks
        self._rivals = Rivals(candidates.wheels, candidates.catalog)
        self._taken: dict[str, str] = {}
        """By family, its one variant."""
        self._rankings: dict[frozenset[str], list[str]] = {}
        self._files: dict[str, Files] = {}
        self._asked: dict[Requirement, set[str]] = {}
        """By a requirement as it was redirected, the variants that it named."""
        self._tied_to_a_cuda: set[str] = set()
        """The variants that a package for one CUDA requires. No sibling for another stands in for them."""
        if any(self.catalog.package(name).known for name in self._policy.named):
            self._prefetch_system_libraries()

    def _prefetch_system_libraries(self) -> None:
        """Start looking for the families' system libraries, since that takes a process."""
        for family in self.catalog.families:
            if family.system_libraries and not self._present(family):
                self._tasks.start(("ahead", family.name), partial(self._lacking, family))

    def redirect(self, req: Requirement) -> Requirement:
        """Return a requirement with the name of the variant that the environment has or should get."""
        req = for_platform(req, self._target, self.catalog)
        family = self.catalog.family(req.name)
        if family is None or req.url or req.parent in family.members:
            return req
        if family.exclusive:
            return replace(req, name=self.catalog.name_for(req.name, self._target.torch))
        if cuda_in_name(req.parent or ""):
            self._tied_to_a_cuda.add(req.name)
        redirected = replace(req, name=self._the_one(family, req.name))
        self._asked.setdefault(redirected, set()).add(req.name)
        return redirected

    def _the_one(self, family: Family, asked: str) -> str:
        """Return the variant that serves a requirement on ``asked``."""
        return self._taken.get(family.name) or self._choose(family, self._present(family) or [asked])[0]

    def roots(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the request without the named variants that another stands in for. Their pins are for other files."""
        kept = []
        for req in reqs:
            family = self.catalog.family(req.name)
            if family is None or family.exclusive:
                kept.append(req)
            elif req.name not in self._policy.named:
                kept.append(self.redirect(req))
            elif req.name == self._the_one(family, req.name):
                kept.append(req)
        return kept

    def discover(self, chosen: Chosen) -> list[Family]:
        """Return the families that a solution's files reveal, and that the catalog does not know."""
        if self._policy.metadata_only:
            return []
        candidates = self._without_a_family(chosen)
        of_interest = {name for name, candidate in chosen.items() if candidate.file or name in self._policy.named}
        families = self._rivals.families(list(candidates.values()), of_interest)
        for family in families:
            for name in family.members:
                self._files[name] = self._rivals.files(candidates[name])
        return families

    def _without_a_family(self, chosen: Chosen) -> dict[str, Candidate]:
        """Return the chosen candidates, and the other installed ones, that are in no known family."""
        candidates = dict(chosen)
        for present in filter(None, map(self._candidates.present, self._target.packages)):
            candidates.setdefault(present.name, present)
        return {name: candidate for name, candidate in candidates.items() if not self.catalog.family(name)}

    def options(self, family: Family, chosen: Chosen, required: Required) -> list[str]:
        """Return the variants that could be the one, best first. Empty if the solution needs none."""
        members = [name for name in family.members if name in chosen]
        if not members:
            return []
        if named := self._named(family):
            return self._choose(family, named)
        present = self._present(family)
        names = list(present)
        for req in chain.from_iterable(required[name] for name in members):
            # What is installed was good enough for the packages that stay.
            if not present or req.parent is None or _is_new(chosen, req):
                names += self._named_by(req)
        return self._choose(family, names)

    def take(self, family: Family, name: str | None) -> None:
        """Redirect all requirements on a family to one variant; with None, leave each as it is written."""
        families = [known for known in self.catalog.families if known != family]
        if name:
            families.append(family)
            self._taken[family.name] = name
        self.catalog = replace(self.catalog, families=tuple(families))

    def stood_in_for(self, name: str, required: Required) -> tuple[str, ...]:
        """Return the other variants that were asked for, and that ``name`` serves."""
        if original := self.catalog.original_of(name, self._target.platform):
            return (original,)
        family = self.catalog.family(name)
        if family is None or family.exclusive:
            return ()
        asked = set(self._named(family)).union(*map(self._named_by, required[name]))
        return tuple(sorted(asked - required.keys()))

    def notes(self, chosen: Chosen, required: Required) -> Iterator[Finding]:
        """Yield a finding wherever a variant stands in for another, since ``pip check`` will not see that."""
        for name in chosen:
            family = self.catalog.family(name)
            others = self.stood_in_for(name, required)
            if family is None or not others:
                continue
            if named := [other for other in others if other in self._policy.named]:
                message = f"{listed([name, *named])} install the same files, so {name} stands in for {listed(named)}."
                yield warning(Cause.CONFLICT, message, name, "Name only the one that you want.")
            elif _is_new_or_newly_required(name, chosen, required):
                yield self._stand_in_note(name, family, others)

    def _stand_in_note(self, name: str, family: Family, others: Sequence[str]) -> Finding:
        message = f"{name} stands in for {listed(others)}; `pip check` will call that missing."
        if not self._present(family) and (lacking := self._lacking(family)):
            return note(Cause.SYSTEM_LIB, f"This machine has no {listed(lacking)}, so {message}", name)
        return note(Cause.PYTHON_DEPENDENCY, message, name)

    def _choose(self, family: Family, names: Sequence[str]) -> list[str]:
        """Return the variants that may serve those of ``names``, best first."""
        present = self._present(family)
        ranked = self._ranked(names, present)
        sibling = sibling_for(ranked[0], self._target, self._shipped)
        if sibling and not present and ranked[0] not in self._tied_to_a_cuda:
            return list(dict.fromkeys([sibling, *ranked]))
        if ranked[0] in present or not family.without_libraries:
            return ranked
        return [self._fullest(family, names, present)]

    def _ranked(self, names: Sequence[str], present: Sequence[str]) -> list[str]:
        key = frozenset(names)
        if key not in self._rankings:
            files = {name: self._files.get(name, {}) for name in names}
            self._rankings[key] = best_first(files, self._target, self._shipped, present)
        return self._rankings[key]

    def _fullest(self, family: Family, names: Sequence[str], present: Sequence[str]) -> str:
        """Return the fullest of the variants asked for, with a GUI only if one was asked for and can run."""
        full_of = {lean: full for full, lean in family.without_libraries.items()}
        fullest = max((full_of.get(name, name) for name in names), key=family.members.index)
        if full_of.keys() >= set(present or names) or self._lacking(family):
            return family.without_libraries.get(fullest, fullest)
        return fullest

    def _named_by(self, req: Requirement) -> set[str]:
        return self._asked.get(req, {req.name})

    def _named(self, family: Family) -> list[str]:
        return [name for name in family.members if name in self._policy.named]

    def _present(self, family: Family) -> list[str]:
        """Return the variants that are named; or else installed; or else those of an earlier lock."""
        preferences = self._policy.preferences
        tests: tuple[Callable[[str], bool], ...] = (
            lambda name: name in self._policy.named,
            lambda name: name in self._target.packages,
            partial(preferences.has, Prefer.LOCKED),
            partial(preferences.has, Prefer.NEAREST),
        )
        for test in tests:
            if found := list(filter(test, family.members)):
                return found
        return []

    def _lacking(self, family: Family) -> list[str]:
        key = ("lacking", family.name, self._target.environment is None)
        return self._tasks.get(key, partial(lacking_libraries, family, self._target))


def _is_new(chosen: Chosen, req: Requirement) -> bool:
    """Return whether a requirement is that of a package which the plan installs."""
    parent = chosen.get(req.parent or "")
    return parent is not None and parent.file is not None


def _is_new_or_newly_required(name: str, chosen: Chosen, required: Required) -> bool:
    return chosen[name].file is not None or any(_is_new(chosen, req) for req in required[name])
