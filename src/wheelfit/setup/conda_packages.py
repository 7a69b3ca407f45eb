"""What a repository takes from conda and pip's index lacks: getting it from conda-forge, or saying why not."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement, Softness
from wheelfit.findings import Cause, Finding, note, warning
from wheelfit.index.finder import Finder
from wheelfit.planner.problem import Problem
from wheelfit.request.lines import CondaEntry, names
from wheelfit.request.match_spec import parse_match_spec
from wheelfit.session.open import Session
from wheelfit.setup.conda_solution import CondaForge, CondaSolution, is_pythons, name_there
from wheelfit.setup.conda_wheels import CondaWheels, project_name, version_of
from wheelfit.setup.repository import RepositorySetup
from wheelfit.target import conda, conda_prefix
from wheelfit.target.conda import CondaRecord
from wheelfit.target.installed import Distribution
from wheelfit.text import listed
from wheelfit.util.tasks import in_parallel

_GET_A_CONDA = "Put micromamba on PATH, and run this again. It is one file, and neither it nor these need root."


def is_from_conda_forge(dist: Distribution) -> bool:
    return (dist.url or "").startswith(conda_prefix.home().as_uri())


@dataclass
class CondaPackages:
    setup: RepositorySetup
    problem: Problem
    entries: Sequence[CondaEntry]
    """All that the repository takes from conda."""
    session: Session
    findings: list[Finding] = field(default_factory=list)

    def without_them(self) -> Problem:
        """Return the problem without the Python packages that only conda has."""
        lacking = {entry.on_index for entry in self._wanted if entry.name not in _beside()}
        reqs = tuple(req for req in self.problem.requirements if not (req.name in lacking and _is_condas(req)))
        soft = {req.name for req in reqs if req.softness is Softness.NAME}
        plain = frozenset(name for name in soft if not self.problem.catalog.package(name).known)
        return replace(self.problem, requirements=reqs, dispensable=plain)

    def with_them(self) -> Problem:
        """Get them, unless this is a dry run. Return the problem that installs them, and fill ``findings``."""
        problem = self.without_them()
        self._note_the_exported()
        solution, why_not = self._solution()
        got = [entry for entry in self._wanted if solution and name_there(entry) in solution.wanted]
        self._say_what_is_missing([entry for entry in self._wanted if entry not in got], why_not)
        if solution is None:
            return problem
        added = list(self._requirements(solution, got))
        self._say_what_comes(solution, got)
        replaced = {req.name for req in added if req.url}
        kept = [req for req in problem.requirements if not (req.name in replaced and _is_condas(req))]
        problem = replace(problem, requirements=(*kept, *added))
        if not (here := problem.target.environment):
            return problem
        here = replace(here, conda_prefixes=tuple(dict.fromkeys([solution.prefix, *here.conda_prefixes])))
        return replace(problem, target=replace(problem.target, environment=here))

    @cached_property
    def _finder(self) -> Finder:
        return self.session.finder(self.problem.target)

    @cached_property
    def _wanted(self) -> list[CondaEntry]:
        """The entries to ask conda-forge for. Of two for one package, the earlier holds."""
        by_name = {name_there(entry): entry for entry in reversed(self.entries) if self._is_used(entry)}
        entries = list(reversed(by_name.values()))
        lacks = in_parallel(self._index_lacks, entries)
        wanted = [entry for entry, is_lacking in zip(entries, lacks, strict=True) if is_lacking]
        for entry in list(wanted):
            choices = _beside().get(entry.name)
            if choices and by_name.keys().isdisjoint(choices):
                wanted.append(CondaEntry(choices[0], SpecifierSet(), entry.place))
        return [entry for entry in wanted if not self._conda_has_put_here(entry)]

    def _is_used(self, entry: CondaEntry) -> bool:
        """Return whether the repository itself wants an entry, and the user has not ruled it out."""
        if entry.on_index:
            reqs = [req for req in self.problem.requirements if req.name == entry.on_index]
            if not reqs or any(req.url for req in reqs) or not entry.name[0].isalnum():
                return False
        elif self.setup.survey.skipped.names & {canonicalize_name(entry.name), name_there(entry)}:
            return False
        return not entry.is_exported or entry.on_index in set(map(canonicalize_name, self.setup.survey.tree.imports))

    def _index_lacks(self, entry: CondaEntry) -> bool:
        if not entry.on_index:
            return True
        dist = self.problem.target.packages.get(entry.on_index)
        if dist and not is_from_conda_forge(dist):
            return False
        if entry.name in _beside():
            return all(_is_condas(req) for req in self.problem.requirements if req.name == entry.on_index)
        return not self._index_has(entry.on_index)

    def _index_has(self, name: str) -> bool:
        if self.problem.catalog.package(name).known or self.problem.catalog.indexes_for(name):
            return True
        return bool(self._finder.file_list(name, [Requirement(name)]).usable)

    def _conda_has_put_here(self, entry: CondaEntry) -> bool:
        here = self.problem.target.environment
        records = here.prefix.glob(f"conda-meta/{name_there(entry)}-*.json") if here else ()
        return any(path.name.rsplit("-", 2)[0] == name_there(entry) for path in records)

    def _solution(self) -> tuple[CondaSolution | None, tuple[str, str | None]]:
        """Return what conda-forge has; and for the rest, why it is missing and what to do."""
        command = self.setup.settings.command
        forge = CondaForge(self.problem.target, self.session)
        if not self._wanted or self.problem.target.platform != "linux":
            return None, ("wheelfit gets conda's packages only on Linux", "Install them with conda.")
        solution = forge.solve(self._wanted, again=command.upgrade or self.setup.settings.options.refresh)
        why_not: tuple[str, str | None] = "conda-forge gave no build that goes with this Python and torch", None
        if not conda.program():
            why_not = "there is no conda, mamba or micromamba here", _GET_A_CONDA
        elif forge.is_offline:
            why_not = "conda's cache lacks them, and conda-forge may not be asked", None
        if solution and not (solution.is_installed or command.dry_run):
            self.session.observer.long_step(f"Getting {listed(solution.wanted)} from conda-forge")
            if reason := forge.install(solution):
                return None, (f"conda said: {reason.rstrip('.')}", None)
        if solution and solution.is_installed:
            solution = solution.read_back()
        return solution, why_not

    def _requirements(self, solution: CondaSolution, entries: Sequence[CondaEntry]) -> Iterator[Requirement]:
        """Yield one for each package's wheel, and for the Python packages that those import."""
        wheels = CondaWheels(solution, self.problem.target.environment, self.session.scratch())
        waiting = {name_there(entry): (entry.versions, entry.place) for entry in entries}
        seen = set(waiting)
        while waiting:
            name = next(iter(waiting))
            versions, place = waiting.pop(name)
            record = solution.records[name]
            req = Requirement(project_name(record), origin=Origin.FILE, by=place)
            if is_pythons(record) and name not in _beside() and self._index_has(req.name):
                yield replace(req, specifier=versions, softness=Softness.NAME)
                continue
            yield replace(req, url=wheels.wheel(record).as_uri())
            for other, versions in _python_dependencies(record, solution):
                if other not in seen:
                    seen.add(other)
                    waiting[other] = versions, f"conda-forge's {name}"

    def _say_what_comes(self, solution: CondaSolution, entries: Sequence[CondaEntry]) -> None:
        records = {entry: solution.records[name_there(entry)] for entry in entries}
        what = [f"{record.name} {record.version} ({entry.place})" for entry, record in records.items()]
        message = f"From conda-forge: {listed(what, len(what))}."
        if not solution.is_installed:
            size = sum(record.size for record in solution.records.values())
            message += f" That is a download of at most {size / 1e6:.0f} MB."
        message += f" The files lie in {solution.prefix}. A lock does not hold them, so sync does not bring them."
        self.findings.append(note(Cause.NOT_CHECKED, message))
        for entry, record in records.items():
            if not entry.versions.contains(version_of(record), prereleases=True):
                asked = f"{entry.place} asks for {entry.name}{entry.versions}"
                message = f"Took {record.name} {record.version} from conda-forge, although {asked}."
                self.findings.append(warning(Cause.LEFT_OUT, message))

    def _say_what_is_missing(self, entries: Sequence[CondaEntry], why_not: tuple[str, str | None]) -> None:
        """Name what was not got. One that an earlier setup got is no loss, nor is one that the index has too."""
        packages = self.problem.target.packages
        missing = []
        for entry in entries:
            is_here = (entry.on_index or canonicalize_name(f"conda-forge-{name_there(entry)}")) in packages
            if not entry.on_index and not is_here and (program := shutil.which(entry.name)):
                self.findings.append(note(Cause.LEFT_OUT, f"{program} stands in for conda's {entry}."))
            elif not (is_here or entry.name in _beside()):
                missing.append(entry)
        if missing:
            message = f"Left out what only conda has: {listed(missing, len(missing))}; {why_not[0]}."
            self.findings.append(warning(Cause.LEFT_OUT, message, fix=why_not[1]))

    def _note_the_exported(self) -> None:
        wanted = set(map(name_there, self._wanted))
        programs = [entry for entry in self.entries if entry.is_exported and not entry.on_index]
        if programs := [entry for entry in programs if name_there(entry) not in wanted]:
            message = f"Left out the programs of an export, which others may have brought: {listed(programs, 99)}."
            self.findings.append(warning(Cause.LEFT_OUT, message))


def _beside() -> dict[str, list[str]]:
    return dict(names()["conda-forge"]["beside"])


def _is_condas(req: Requirement) -> bool:
    """Return whether a requirement is from conda's file, or from an install command."""
    return req.softness is Softness.NAME or req.is_hint


def _python_dependencies(record: CondaRecord, solution: CondaSolution) -> Iterator[tuple[str, SpecifierSet]]:
    """Yield the Python packages that a Python package needs. A program that is written in Python has its prefix's."""
    if not is_pythons(record):
        return
    for name, text in zip(record.needs, record.depends, strict=True):
        other = solution.records.get(name)
        if other and is_pythons(other) and name not in ("python_abi", "pip"):
            try:
                yield name, parse_match_spec(text).versions or SpecifierSet()
            except ValueError:
                yield name, SpecifierSet()
