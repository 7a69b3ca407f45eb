"""Variants of one package, such as the builds of OpenCV or onnxruntime. One is installed, and stands in for the rest.

It is the one that the user named. Otherwise it is the one that does most on the target, of the installed one and those
that the new packages ask for.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from wheelfit.catalog.model import Family
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, note, warning
from wheelfit.fit.variants import best_first, lacking_libraries
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.resolve.preferences import Prefer
from wheelfit.resolve.rivals import Rivals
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
        self._asked: dict[tuple[str, str], set[str]] = {}
        """By a requirement's author and the variant that it was aimed at, the variants that it named."""
        if any(self.catalog.package(name).known for name in self._policy.named):
            for family in self.catalog.families:
                if family.system_libraries and not self._present(family):  # it takes a process, so it is begun now
                    self._tasks.start(("ahead", family.name), partial(self._lacking, family))

    def redirect(self, req: Requirement) -> Requirement:
        """Aim a requirement at the variant that the environment has or should get."""
        family = self.catalog.family(req.name)
        if family is None or req.url or req.parent in family.members:
            return req
        if family.exclusive:
            return replace(req, name=self.catalog.name_for(req.name, self._target.torch))
        name = self._taken.get(family.name) or self._choose(family, self._present(family) or [req.name])[0]
        self._asked.setdefault((req.by, name), set()).add(req.name)
        return replace(req, name=name)

    def roots(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the request without the named variants that have given way. Their pins were for other files."""
        kept = []
        for req in reqs:
            family = self.catalog.family(req.name)
            if family is None or family.exclusive:
                kept.append(req)
            elif req.name not in self._policy.named:
                kept.append(self.redirect(req))
            elif req.name == (self._taken.get(family.name) or self._choose(family, self._named(family))[0]):
                kept.append(req)
        return kept

    def discover(self, chosen: Chosen) -> list[Family]:
        """Return the families that a solution's files reveal, and that the catalog does not know."""
        if self._policy.metadata_only:
            return []
        installed = (self._candidates.present(name) for name in self._target.packages if name not in chosen)
        candidates = [c for c in (*chosen.values(), *installed) if c and not self.catalog.family(c.name)]
        of_interest = {name for name, candidate in chosen.items() if candidate.file or name in self._policy.named}
        families = self._rivals.families(candidates, of_interest)
        members = {name for family in families for name in family.members}
        self._files |= {c.name: self._rivals.files(c) for c in candidates if c.name in members}
        return families

    def options(self, family: Family, chosen: Chosen, required: Required) -> list[str]:
        """Return the variants that could be the one, best first. Empty if the solution needs none."""
        members = [name for name in family.members if name in chosen]
        if not members or self._named(family):
            return self._choose(family, self._named(family)) if members else []
        present = self._present(family)
        reqs = (req for name in members for req in required[name])
        # What is installed was good enough for the packages that stay.
        heard = (req for req in reqs if not present or req.parent is None or _is_new(chosen, req))
        return self._choose(family, [*present, *(name for req in heard for name in self._named_by(req))])

    def take(self, family: Family, name: str | None) -> None:
        """Aim all requirements on a family at one variant; with None, leave each as it is written."""
        others = tuple(known for known in self.catalog.families if known != family)
        self.catalog = replace(self.catalog, families=(*others, family) if name else others)
        if name:
            self._taken[family.name] = name

    def stood_in_for(self, name: str, required: Required) -> tuple[str, ...]:
        """Return the other variants that were asked for, and that ``name`` serves."""
        family = self.catalog.family(name)
        if family is None or family.exclusive:
            return ()
        asked = {*self._named(family), *(each for req in required[name] for each in self._named_by(req))}
        return tuple(sorted(asked - required.keys()))

    def notes(self, chosen: Chosen, required: Required) -> Iterator[Finding]:
        """Say where a variant stands in for another, since ``pip check`` will not see that."""
        for name, candidate in chosen.items():
            family, others = self.catalog.family(name), self.stood_in_for(name, required)
            if family and (named := [other for other in others if other in self._policy.named]):
                message = f"{listed([name, *named])} install the same files, so {name} stands in for {listed(named)}."
                yield warning(Cause.CONFLICT, message, name, "Name only the one that you want.")
            elif family and others and (candidate.file or any(map(partial(_is_new, chosen), required[name]))):
                lacking = [] if self._present(family) else self._lacking(family)
                because = f"This machine has no {listed(lacking)}, so " if lacking else ""
                message = f"{because}{name} stands in for {listed(others)}; `pip check` will call that missing."
                yield note(Cause.SYSTEM_LIB if lacking else Cause.PYTHON_DEPENDENCY, message, name)

    def _choose(self, family: Family, names: Sequence[str]) -> list[str]:
        present = self._present(family)
        if frozenset(names) not in self._rankings:
            files = {name: self._files.get(name, {}) for name in names}
            self._rankings[frozenset(names)] = best_first(files, self._target, self._shipped, present)
        ranked = self._rankings[frozenset(names)]
        if ranked[0] in present or not family.without_libraries:
            return ranked
        # The fullest of those asked for, with a GUI only if one was asked for and can run.
        full_of = {lean: full for full, lean in family.without_libraries.items()}
        fullest = max((full_of.get(name, name) for name in names), key=family.members.index)
        is_lean = all(name in full_of for name in present or names) or bool(self._lacking(family))
        return [family.without_libraries.get(fullest, fullest) if is_lean else fullest]

    def _named_by(self, req: Requirement) -> set[str]:
        return self._asked.get((req.by, req.name), {req.name})

    def _named(self, family: Family) -> list[str]:
        return [name for name in family.members if name in self._policy.named]

    def _present(self, family: Family) -> list[str]:
        """Return the variants that are named; or else installed; or else those of an earlier lock."""
        preferences = self._policy.preferences
        locked = [name for name in family.members if preferences.has(Prefer.LOCKED, name)]
        near = [name for name in family.members if preferences.has(Prefer.NEAREST, name)]
        for names in (self._policy.named, self._target.packages, locked, near):
            if found := [name for name in family.members if name in names]:
                return found
        return []

    def _lacking(self, family: Family) -> list[str]:
        key = ("lacking", family.name, self._target.environment is None)
        return self._tasks.get(key, partial(lacking_libraries, family, self._target))


def _is_new(chosen: Chosen, req: Requirement) -> bool:
    """Return whether a requirement is that of a package which the plan installs."""
    parent = chosen.get(req.parent or "")
    return parent is not None and parent.file is not None
