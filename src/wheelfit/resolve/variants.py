"""Families whose members stand in for each other, as the four builds of OpenCV do."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.model import Family
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, note
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.target.detect import missing_libraries
from wheelfit.text import listed


class Variants:
    def __init__(self, candidates: Candidates) -> None:
        self._catalog = candidates.catalog
        self._target = candidates.target
        self._policy = candidates.policy
        self._tasks = candidates.finder.tasks
        self._settled: dict[str, str] = {}
        for family in self._catalog.families if any(self._catalog.package(n).known for n in self._policy.named) else ():
            if family.system_libraries and not self._present(family):  # it takes a process, so it is begun now
                self._tasks.start(("ahead", family.name), partial(self._lacking, family))

    def redirect(self, req: Requirement) -> list[Requirement]:
        """Aim a requirement at the variants that the environment has or should get."""
        family = self._catalog.family(req.name)
        if family is None or req.url:
            return [req]
        if family.exclusive:
            return [replace(req, name=self._catalog.name_for(req.name, self._target.torch))]
        if present := self._present(family):
            return [replace(req, name=name) for name in present]
        if family.name in self._settled:
            return [replace(req, name=self._settled[family.name])]
        if req.name in family.without_libraries and self._lacking(family):
            return [replace(req, name=family.without_libraries[req.name])]
        return [req]

    def settle(self, chosen: Collection[str]) -> bool:
        """Where several new variants were chosen, aim at the one that covers them all. Tell whether there were any."""
        settled = {}
        for family in self._catalog.families:
            members = [name for name in family.members if name in chosen]
            if len(members) > 1 and not family.exclusive and not self._present(family):
                full = {lean: name for name, lean in family.without_libraries.items()}
                fullest = max((full.get(name, name) for name in members), key=family.members.index)
                settled[family.name] = family.without_libraries[fullest] if set(members) <= set(full) else fullest
        self._settled |= settled
        return bool(settled)

    def companions(self, candidate: Candidate) -> Iterator[Requirement]:
        """Require the same version of the other variants that are there, since they share their files."""
        family = self._catalog.family(candidate.name)
        if family and not family.exclusive and candidate.file:
            for name in self._present(family):
                if name != candidate.name:
                    same = SpecifierSet(f"=={candidate.version.public}")
                    yield Requirement(name, same, parent=candidate.name).undeclared(
                        "they share their files", str(candidate)
                    )

    def notes(self, reqs: Iterable[Requirement], chosen: Iterable[str]) -> Iterator[Finding]:
        """Say where a new package's requirement is met by another variant, since ``pip check`` will not see that."""
        names = {*chosen, *self._target.packages}
        for req in reqs:
            family = self._catalog.family(req.name)
            if family and not family.exclusive and req.name not in names:
                used = self.redirect(req)[0].name
                lacking = [] if self._present(family) else self._lacking(family)
                because = f"This machine has no {listed(lacking)}, so " if lacking else ""
                message = f"{because}{used} stands in for {req.name}; `pip check` will call that one missing."
                yield note(Cause.SYSTEM_LIB if lacking else Cause.PYTHON_DEPENDENCY, message, used)

    def _present(self, family: Family) -> list[str]:
        there = [name for name in family.members if name in self._target.packages or name in self._policy.named]
        pinned, near = (
            [name for name in family.members if name in v] for v in (self._policy.pinned, self._policy.near)
        )
        return there or pinned or near

    def _lacking(self, family: Family) -> list[str]:
        here = self._target.environment
        if here is None or self._target.platform != "linux":
            return []
        return self._tasks.get(("lacking", family.name), partial(missing_libraries, here, family.system_libraries))
