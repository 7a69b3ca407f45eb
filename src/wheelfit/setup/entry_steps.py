"""The steps that import what an entry point imports, and the processes that they share. No script is run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from wheelfit.inside.installation import Installation
from wheelfit.inside.proof_steps import IMPORT, ProofStep
from wheelfit.survey.entry_points import EntryPoint, EntryPointKind
from wheelfit.survey.imports import Closure
from wheelfit.survey.source import Import


@dataclass(frozen=True)
class ImportStep:
    statement: Import
    step: ProofStep


@dataclass(frozen=True)
class EntrySteps:
    entry: EntryPoint
    installation: Installation

    @cached_property
    def closure(self) -> Closure:
        return self.entry.closure_of([*self.entry.imports, *self.entry.parts])

    @cached_property
    def own(self) -> list[ImportStep]:
        """Its own statements, in their order. A script is first compiled, to see that it is for this Python."""
        steps = self._steps(self._safely(self.entry.imports, set()))
        file = self.entry.source.file
        if self.entry.kind is EntryPointKind.PACKAGE or file.suffix != ".py":
            return steps
        code = f"with open({str(file)!a}, 'rb') as file:\n    compile(file.read(), {file.name!a}, 'exec')"
        step = ProofStep(str(file), code, self.closure.sources.root.name, f"compile {file.name}", IMPORT, torch=False)
        return [ImportStep(Import("", file=file, line=1), step._replace(for_repository=True, own_code=True)), *steps]

    @cached_property
    def behind(self) -> list[ImportStep]:
        """The foreign imports of the files that those run. An import that stops early does not reach them all."""
        foreign = self.entry.needs.foreign.values()
        return self._steps(replace(each, names=()) for each in foreign if each.top not in self.closure.homes)

    @cached_property
    def parts(self) -> dict[str, list[ImportStep]]:
        return {part.module: self._steps(self._safely([part], set())) for part in self.entry.parts}

    @cached_property
    def spare_folders(self) -> list[Path]:
        """The folders with its modules that neither its own path nor an install leads to."""
        homes = self.closure.homes.items()
        folders = (home for name, home in homes if not self.installation.owner_of_module(name))
        return [folder for folder in dict.fromkeys(folders) if folder not in self.closure.path]

    @cached_property
    def shadows(self) -> set[str]:
        """Its own modules that an installed package has too."""
        installation = self.installation
        others = (None, *installation.repository_packages)
        return {name for name in self.closure.homes if installation.owner_of_module(name) not in others}

    def all_steps(self) -> list[ProofStep]:
        of_parts = [each for steps in self.parts.values() for each in steps]
        return [each.step for each in (*self.own, *of_parts, *self.behind)]

    def can_follow(self, other: EntrySteps) -> bool:
        """Return whether each name means the same to both, so that they can share a process."""
        mine, theirs = self.closure, other.closure
        if any(theirs.homes.get(name, home) != home for name, home in mine.homes.items()):
            return False
        is_apart = mine.homes.keys().isdisjoint(theirs.modules) and theirs.homes.keys().isdisjoint(mine.modules)
        return is_apart and self.shadows == other.shadows

    def _safely(self, statements: Iterable[Import], seen: set[Path]) -> Iterator[Import]:
        """Yield the statements. In place of one that would run a script, yield that script's own imports."""
        for statement in statements:
            absolute = self._absolute(statement)
            if absolute and not self._runs_a_program(statement):
                yield absolute
                continue
            for file in self.closure.files_of(statement) or ():
                if file not in seen:
                    seen.add(file)
                    yield from self._safely(self.closure.imports_of(file), seen)

    def _absolute(self, statement: Import) -> Import | None:
        """Return a statement without leading dots. None if its file is in no package."""
        if not statement.level:
            return statement
        for name, home in self.closure.homes.items():
            if statement.file.is_relative_to(home / name):
                package = statement.file.relative_to(home).parts[: -statement.level]
                module = ".".join([*package, statement.module]).rstrip(".")
                return replace(statement, module=module, level=0) if package else None
        return None

    @cached_property
    def _programs(self) -> set[Path]:
        return {file for file in self.closure.files if self.closure.sources[file].is_a_program}

    def _runs_a_program(self, statement: Import) -> bool:
        if not self._programs:
            return False
        closure = self.closure
        reached = Closure(closure.sources, closure.cwd, list(closure.path), closure.spare).add([statement])
        return not self._programs.isdisjoint(reached.files)

    @cached_property
    def _setting_the_path(self) -> str:
        """The code before each step, as any may be the first in its process."""
        first = list(map(str, self.closure.path))
        last = list(map(str, self.spare_folders))
        return f"import sys\nsys.path[:] = dict.fromkeys({first!a} + sys.path + {last!a})\n"

    def _steps(self, statements: Iterable[Import]) -> list[ImportStep]:
        steps: dict[str, ImportStep] = {}
        for statement in statements:
            label = statement.statement
            if statement.module != "__future__" and label not in steps:
                owner = self.installation.owner_of_module(statement.module)
                is_own = owner is None or statement.top in self.closure.homes
                package = owner or self.closure.sources.root.name
                step = ProofStep(label, self._setting_the_path + label, package, label, IMPORT, torch=False)
                steps[label] = ImportStep(statement, step._replace(for_repository=True, own_code=is_own))
        return list(steps.values())


@dataclass
class SharedProcess:
    """Entry points that are imported one after another, so that torch is loaded once."""

    entries: list[EntrySteps] = field(default_factory=list)
    first: Sequence[ProofStep] = ()
    """Imports of installed packages."""

    def takes(self, entry: EntrySteps) -> bool:
        return not (self.first and entry.shadows) and all(map(entry.can_follow, self.entries))

    def steps(self) -> list[ProofStep]:
        steps: dict[str, ProofStep] = {}
        for step in (*self.first, *(step for entry in self.entries for step in entry.all_steps())):
            steps.setdefault(step.id, step)
        return list(steps.values())


def shared_processes(first: Sequence[ProofStep], entries: Iterable[EntrySteps]) -> list[SharedProcess]:
    processes = [SharedProcess(first=first)]
    for entry in entries:
        process = next((process for process in processes if process.takes(entry)), None)
        if process is None:
            processes.append(process := SharedProcess())
        process.entries.append(entry)
    return processes
