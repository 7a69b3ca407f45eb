"""The ways into a repository: its packages, its console scripts, and what its README runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import islice
from pathlib import Path

from wheelfit.survey.imports import Closure, OwnFiles
from wheelfit.survey.packages import RepositoryLayout
from wheelfit.survey.runs import DocumentedRun, RunReader
from wheelfit.survey.source import Import, PythonFile, When

MOST_ENTRY_POINTS = 16
MOST_PARTS = 30
_README = r"readme(\.(md|rst|txt))?"
_GUIDES = r"(docs?/(en/)?)?(get(ting)?[_-]started|quick[_-]?start|usage|inference|run|demo)\.(md|rst)"
_USUAL_SCRIPTS = ("demo", "infer", "predict", "generate", "sample", "main", "run", "app", "train", "eval", "test")
_USUAL_WORD = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(_USUAL_SCRIPTS[:-2])}|serv|cli|chat|web|gradio|finetun)[\w-]*(\.py)?$"
)
_CHORE = re.compile(
    r"(?i)download|conver|prep|process|install|setup|build|export|extract|merge|split|create|make|collect|check|bench"
    r"|(^|[/_.])(data(sets?)?|tests|docs)[/.]"
)
_NO_SCRIPT = re.compile(r"(setup|conftest|noxfile)$|test_|_")
_SAMPLES = re.compile(r"(?i)(^|[/.])(examples?|tutorials?|recipes?|eval\w*)[/.]")


class EntryPointKind(str, Enum):
    PACKAGE = "package"
    COMMAND = "command"
    SCRIPT = "script"
    EXAMPLE = "example"


@dataclass(frozen=True)
class EntryPoint:
    name: str
    """As the user knows it: ``pkg``, ``tools/train.py``, ``python -m pkg.cli``, or ``README.md:20``."""
    kind: EntryPointKind
    source: PythonFile
    """The script, or the statements that stand for it."""
    start: Closure
    """An empty closure with the path that it starts with."""
    is_main: bool = False
    is_aside: bool = False
    """Whether it prepares, converts or the like, or its section is optional."""
    parts: tuple[Import, ...] = ()
    """The modules of a package whose ``__init__.py`` imports none of them."""

    @property
    def imports(self) -> list[Import]:
        """The statements that it runs under no condition."""
        return [statement for statement in self.source.imports if statement.when <= When.AS_A_SCRIPT]

    @cached_property
    def needs(self) -> Closure:
        """What it imports under no condition."""
        return self.closure_of(self.imports)

    @cached_property
    def may_import(self) -> Closure:
        """That, with what its parts import, and what is imported in functions, under conditions and in ``try``."""
        return self.closure_of([*self.source.imports, *self.parts], When.MAYBE)

    def closure_of(self, statements: Sequence[Import], follows: When = When.ALWAYS) -> Closure:
        start = self.start
        closure = Closure(start.sources, start.cwd, list(start.path), start.spare, follows)
        closure.follow_path_edits(self.source)
        return closure.add(statements)


def find_entry_points(layout: RepositoryLayout) -> list[EntryPoint]:
    """Return the ways in, the main ones first: at most one package, and one script, command or example."""
    return _EntryFinder(layout).entry_points()[:MOST_ENTRY_POINTS]


class _EntryFinder:
    def __init__(self, layout: RepositoryLayout) -> None:
        self._layout = layout
        self._root = layout.root
        self._sources = OwnFiles(layout.root)

    def entry_points(self) -> list[EntryPoint]:
        programs = list(map(self._with_likely_path, self._programs()))
        main = next((entry for entry in programs if entry.is_main), None)
        packages = [self._package(folder, main) for folder in self._packages_beside(programs)]
        if packages and not any(entry.is_main for entry in (*packages, *programs)):
            packages[0] = replace(packages[0], is_main=True)
        entries = [*packages[:1], *programs, *packages[1:]]
        return sorted(entries, key=lambda entry: (not entry.is_main, entry.is_aside))

    def _programs(self) -> list[EntryPoint]:
        """Return the scripts, commands and examples, with the asides last."""
        documented = self._documented(_README, _GUIDES) or self._documented(rf"[\w-]+/{_README}")
        shown = [entry for entry in documented if self._may_be_main(entry)]
        usual = [entry for entry in shown if _has_a_usual_name(entry)]
        guessed = [] if usual else self._usual_scripts(is_the_last_resort=not shown)
        likely = [] if self._layout.main_package else list(filter(self._is_surely_a_script, guessed))
        main = [replace(entry, is_main=True) for entry in [*usual, *likely, *shown][:1]]
        found: dict[object, EntryPoint] = {}
        for entry in (*main, *sorted([*documented, *self._commands(), *guessed], key=lambda entry: entry.is_aside)):
            key = _own_modules(entry) if entry.kind is EntryPointKind.EXAMPLE else entry.source.file
            found.setdefault(key, entry)
        return list(found.values())[:MOST_ENTRY_POINTS]

    def _with_likely_path(self, entry: EntryPoint) -> EntryPoint:
        """Look all over the repository for the modules of one that adds some unknown folder to ``sys.path``."""
        if not entry.needs.has_unknown_path:
            return entry
        homes = filter(None, map(self._layout.home_of, entry.needs.modules))
        return replace(entry, start=replace(entry.start, spare=[*entry.start.spare, *homes]))

    def _documented(self, *patterns: str) -> list[EntryPoint]:
        """Return what some documents run."""
        reader = RunReader(self._root, self._layout.console_scripts)
        tree = self._layout.tree
        found = []
        for document in (self._root / file.relative_to(tree.root) for each in patterns for file in tree.matching(each)):
            for run in reader.runs_in(document):
                if entry := self._entry_of(run):
                    found.append(replace(entry, is_aside=run.is_aside or self._is_a_chore(entry)))
        return found

    def _is_a_chore(self, entry: EntryPoint) -> bool:
        """Return whether it gets something ready, or is the test of an extension."""
        if entry.kind is EntryPointKind.EXAMPLE:
            return False
        inner = (each.folder.resolve() for each in self._layout.projects if each.is_extension)
        is_in_an_extension = any(folder != self._root and folder in entry.source.file.parents for folder in inner)
        return is_in_an_extension or bool(_CHORE.search(entry.name))

    def _may_be_main(self, entry: EntryPoint) -> bool:
        is_a_sample = entry.kind is EntryPointKind.SCRIPT and self._layout.main_package and _SAMPLES.search(entry.name)
        return not (entry.is_aside or is_a_sample)

    def _is_surely_a_script(self, guessed: EntryPoint) -> bool:
        is_a_script = guessed.name.startswith(_USUAL_SCRIPTS) or guessed.source.has_a_main_block
        return is_a_script and self._may_be_main(guessed)

    def _entry_of(self, run: DocumentedRun) -> EntryPoint | None:
        if run.script:
            return self._script(run.script, run.cwd, run.python_path)
        if run.command:
            return self._command(run.command)
        start = self._start(run.cwd, run.cwd, *run.python_path)
        if run.module:
            return self._module(f"python -m {run.module}", EntryPointKind.SCRIPT, run.module, start)
        name = f"{self._name_of(run.document)}:{run.line}"
        example = EntryPoint(name, EntryPointKind.EXAMPLE, PythonFile(run.document, list(run.imports)), start)
        return example if _own_modules(example) else None

    def _start(self, cwd: Path, *path: Path) -> Closure:
        return Closure(self._sources, cwd, list(dict.fromkeys(path)), [*self._layout.import_roots, cwd])

    def _name_of(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()

    def _script(self, file: Path, cwd: Path, python_path: Sequence[Path] = ()) -> EntryPoint:
        start = self._start(cwd, file.parent, *python_path)
        return EntryPoint(self._name_of(file), EntryPointKind.SCRIPT, self._sources[file], start)

    def _commands(self) -> Iterator[EntryPoint]:
        return filter(None, map(self._command, self._layout.console_scripts))

    def _command(self, name: str) -> EntryPoint | None:
        return self._module(name, EntryPointKind.COMMAND, self._layout.console_scripts[name], self._start(self._root))

    def _module(self, name: str, kind: EntryPointKind, module: str, start: Closure) -> EntryPoint | None:
        """Return the entry point that runs a module, after the packages above it. None if it is another's."""
        names = ("__main__",) if kind is EntryPointKind.SCRIPT else ()
        files = start.files_of(Import(module, names))
        if not files:
            return None
        source = self._sources[files[-1]]
        parts = source.file.relative_to(start.homes[module.partition(".")[0]]).parts[:-1]
        package = [Import(".".join(parts), file=source.file, line=1)] if files[1:] else []
        return EntryPoint(name, kind, replace(source, imports=[*package, *source.imports]), start)

    def _usual_scripts(self, is_the_last_resort: bool) -> list[EntryPoint]:
        """Return the scripts at the top that have usual names; or, as the last resort, any that is there."""
        if (self._root / "__init__.py").exists():  # its modules are those of a plug-in
            return []
        layout = self._layout
        at_the_top = [file for file in layout.modules if file.parent == self._root and not _NO_SCRIPT.match(file.stem)]
        usual = [file for start in _USUAL_SCRIPTS for file in at_the_top if file.stem.startswith(start)]
        if is_the_last_resort and not (usual or layout.main_package or layout.packages):
            usual = [file for file in at_the_top if self._sources[file].has_a_main_block] or at_the_top[:1]
        entries = (self._script(file, self._root) for file in usual)
        return [replace(entry, is_aside=self._is_a_chore(entry)) for entry in entries]

    def _packages_beside(self, programs: Sequence[EntryPoint]) -> list[Path]:
        """Return the main package, and those that are not merely parts of the programs."""
        main = self._layout.main_package
        used = {home / name for entry in programs for name, home in entry.needs.homes.items()}
        others = [folder for folder in self._layout.packages if folder != main and folder not in used]
        return [main, *others] if main else others

    def _package(self, folder: Path, main: EntryPoint | None) -> EntryPoint:
        file = self._sources.find(folder.parent, folder.name) or folder
        start = replace(self._start(self._root), spare=[folder.parent, *self._layout.import_roots])
        source = PythonFile(file, [Import(folder.name, file=file, line=1)] if file != folder else [])
        entry = EntryPoint(folder.name, EntryPointKind.PACKAGE, source, start, folder == self._layout.main_package)
        if not folder.is_dir() or not _is_hollow(folder, entry.needs):
            return entry
        used = (
            [file for file in main.needs.files if file.is_relative_to(folder) and file != source.file] if main else []
        )
        if used:  # the main program shows which of its modules matter
            return replace(entry, source=PythonFile(file, [_import_of(each, folder) for each in used]))
        return replace(entry, parts=tuple(islice(self._parts(folder), MOST_PARTS)))

    def _parts(self, package: Path) -> Iterator[Import]:
        for file in self._layout.modules_in(package):
            source = self._sources[file]
            if file != package / "__init__.py" and source.imports and not source.is_a_program:
                yield _import_of(file, package)


def _has_a_usual_name(entry: EntryPoint) -> bool:
    return entry.kind is not EntryPointKind.SCRIPT or bool(_USUAL_WORD.search(entry.name))


def _is_hollow(package: Path, closure: Closure) -> bool:
    """Return whether importing a package runs none of its modules, but for one that holds its version."""
    inside = (file for file in closure.files if file.is_relative_to(package) and file != package / "__init__.py")
    return all(re.search("version|about", file.stem) for file in inside)


def _import_of(file: Path, package: Path) -> Import:
    module = ".".join(file.relative_to(package.parent).with_suffix("").parts)
    return Import(module.removesuffix(".__init__"), file=file, line=1)


def _own_modules(example: EntryPoint) -> frozenset[str]:
    return frozenset(statement.module for statement in example.imports if example.start.files_of(statement))
