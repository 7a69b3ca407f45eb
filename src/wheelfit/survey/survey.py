"""All that a repository says of its environment, and how far each part is believed."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.markers import default_environment
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Leeway, parse_declared
from wheelfit.catalog.version_asserts import lowest, read_version_asserts
from wheelfit.findings import Cause, Finding, Fix, bad_input, note, warning
from wheelfit.options import PathLike
from wheelfit.request.conda import is_condas, read_conda_file
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.manifest import python_of
from wheelfit.request.pyproject import parse_pythons
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.survey.commands import Commands
from wheelfit.survey.files import requirement_files
from wheelfit.survey.metadata import certain_project, stated_project
from wheelfit.survey.projects import Project, empty_submodules, projects_in
from wheelfit.survey.tree import Tree
from wheelfit.text import command, listed
from wheelfit.util.files import parse_user_toml, read_user_file


@dataclass(frozen=True)
class Survey:
    root: Path
    catalog: Catalog
    skip: Sequence[PathLike] = ()
    given: Sequence[Path] = ()
    """The user's own choice of files, in place of the survey's."""

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.root)

    @cached_property
    def commands(self) -> Commands:
        return Commands.of(self.tree)

    @cached_property
    def _files(self) -> tuple[list[Path], list[Finding]]:
        return (list(self.given), []) if self.given else requirement_files(self.tree, self.commands.files)

    @cached_property
    def _declared(self) -> set[str]:
        """Every word of its requirement files that could be a package's name."""
        texts = map(read_user_file, self._files[0])
        return {canonicalize_name(word) for text in texts for word in re.findall(r"[A-Za-z][\w.-]*", text)}

    @cached_property
    def _all_projects(self) -> list[Project]:
        return projects_in(self.tree)

    @cached_property
    def projects(self) -> list[Project]:
        """Those to install: itself, every extension, and any other that its commands install or its files ask for."""
        asked = {*self._declared, *map(_name, self.commands.wanted.lines)}
        found: dict[str, Project] = {}
        for project in (project for project in self._all_projects if not self._is_skipped(project.folder)):
            is_named = project.folder in (self.root, *self.commands.folders) or project.name in asked
            is_an_example = re.search(r"(^|/)(tests?|examples?)(/|$)", project.folder.relative_to(self.root).as_posix())
            if is_named or (project.is_extension and not is_an_example):
                if other := found.get(project.name or str(project.folder)):
                    message = f"{other.folder} and {project.folder} both hold {project.name}."
                    raise bad_input(message, f"Leave one out, as with --skip {command(project.folder)}")
                found[project.name or str(project.folder)] = project
        return list(found.values())

    @cached_property
    def python(self) -> tuple[SpecifierSet, str] | None:
        """The Pythons that it is for, and the place that says so. One version comes before a range."""
        stated = list(self._pythons())
        return next((each for each in stated if str(each[0]).startswith("==")), next(iter(stated), None))

    def _pythons(self) -> Iterator[tuple[SpecifierSet, str]]:
        for file in self._files[0]:
            text, found = read_user_file(file), None
            if file.suffix == ".toml":
                here = {key: str(value) for key, value in default_environment().items()}
                found = python_of(TomlPlaces(file, text), parse_user_toml(text, file), here)
            elif is_condas(file.name, text):
                found = read_conda_file(text, str(file), sys.platform).python
            if found:
                yield found
        for file in self.tree.matching(r"\.python-version"):
            yield from ((SpecifierSet(f"=={v}.*"), f"{file}:1") for v in re.findall(r"^3\.\d+", read_user_file(file)))
        for file in self.tree.matching(r"pyproject\.toml|setup\.cfg|setup\.py"):
            if wanted := stated_project(file).get("requires-python"):
                yield parse_pythons(wanted, file), str(file)
        yield from filter(None, [self.commands.wanted.python])

    def repository(self) -> Repository:
        for path in (path for path in self.skip if not (Path(path).exists() or (self.root / path).exists())):
            raise bad_input(f"--skip {path}: there is no such folder.")
        hints, remarks = self._hints()
        known = (name for name in map(canonicalize_name, self.tree.packages) if self.catalog.package(name).known)
        skipped = (project.name for project in self._all_projects if self._is_skipped(project.folder))
        own = frozenset({*known, *skipped, *(project.name for project in self.projects)} - {""})
        trees = [self._line(project) for project in self.projects]
        remarks += [*self._files[1], *self._submodules(), *self._unread()]
        constraints = list(dict.fromkeys(self.commands.constraints))
        return Repository(trees, self._files[0], hints, own, remarks, self._is_skipped, certain_project, constraints)

    def _line(self, project: Project) -> Line:
        in_place, place = self.commands.folders.get(project.folder, (not project.is_extension, str(project.file)))
        return Line(
            ("-e " if in_place or project.folder == self.root else "") + project.folder.resolve().as_uri(), place
        )

    def _is_skipped(self, folder: Path) -> bool:
        paths = (path.resolve() for name in self.skip for path in (Path(name), self.root / name) if path.exists())
        is_itself = folder.resolve() == self.root.resolve()
        return any(
            folder.resolve() == path
            or (path in folder.resolve().parents and path != self.root.resolve() and not is_itself)
            for path in paths
        )

    def _unread(self) -> Iterator[Finding]:
        """Warn of the lock files that are not followed, and of the extras that the instructions install."""
        for lock in self.tree.matching(r"uv\.lock|pdm\.lock|pipfile\.lock|pylock(\.[^./]+)?\.toml"):
            fix = Fix.run("sync", lock, text="To install exactly those") if lock.suffix == ".toml" else None
            yield warning(Cause.LEFT_OUT, f"{lock} is not read, so the versions may differ from those in it.", fix=fix)
        for folder, extras in self.commands.extras.items():
            if extras and not self._is_skipped(folder):
                in_place, place = self.commands.folders[folder]
                fix = Fix.run(
                    "install", *(["-e"] if in_place else []), f"{folder.resolve()}{extras}", text="To add them"
                )
                yield warning(Cause.LEFT_OUT, f"Left out the extras {extras}, which {place} installs.", fix=fix)

    def _submodules(self) -> Iterator[Finding]:
        if not (empty := [folder for folder in empty_submodules(self.root) if not self._is_skipped(folder)]):
            return
        texts = "\n".join(map(read_user_file, self._files[0]))
        message = f"The submodule {listed(empty)} was not checked out."
        fix = command("git", "-C", self.root, "submodule", "update", "--init", "--recursive")
        if any(f in self.commands.folders or f.relative_to(self.root).as_posix() in texts for f in empty):
            raise bad_input(message, fix)
        yield warning(Cause.NOT_FOUND, message, fix=fix)

    def _hints(self) -> tuple[Lines, list[Finding]]:
        """Take from the commands what the catalog, a file or an import vouches for. Suggest the rest."""
        said = self.commands.wanted
        hints, unvouched = Lines(device=said.device), dict[str, Line]()
        imported = {self.package_of(module) for module in self.tree.imports}
        for line in said.lines:
            name = _name(line)
            if name in (*imported, *self._declared) or self.catalog.package(name).known:
                if not any(_name(other) == name and (other.text != name or line.text == name) for other in hints.lines):
                    hints.lines.append(replace(line, leeway=Leeway.VERSION))
            elif name not in ("pip", "wheel", "setuptools", "openmim", "ninja"):
                unvouched.setdefault(name, line)
        hints.lines += self._asserted()
        if TORCH in self.tree.imports and TORCH not in (*self._declared, *map(_name, hints.lines)):
            hints.lines.append(Line(TORCH, self.tree.imports[TORCH]))
        return hints, list(self._suggestions(list(unvouched.values())))

    def _suggestions(self, unvouched: list[Line]) -> Iterator[Finding]:
        if unvouched:
            entries = listed((f"{line.text} ({line.place})" for line in unvouched), len(unvouched))
            fix = Fix.run("install", *(line.text for line in unvouched), text="If you trust those names, run")
            yield note(Cause.LEFT_OUT, f"Left out what only a document names, and no code imports: {entries}.", fix=fix)
        for words, place in self.commands.foreign:
            urls = [word for word in words if "://" in word]
            is_vendors = all(any(index.owns(url) for index in self.catalog.indexes) for url in urls)
            if urls and not is_vendors:
                builds = ["--build"] if "git+" in urls[0] else []
                fix = Fix.run("install", *words, *builds, text="If you trust it, run")
                if words[0].startswith("-"):  # an index for a file's packages
                    fix = Fix.run("setup", self.root, *words, text="If you trust it, run")
                yield note(Cause.LEFT_OUT, f"Left out {listed(urls)}, which only {place} names.", fix=fix)

    def _asserted(self) -> Iterator[Line]:
        """Yield the ranges of the catalog's packages that its own packages assert at import."""
        for file in (self.root / name / "__init__.py" for name in self.tree.packages):
            for module, versions in read_version_asserts(file.read_bytes()).items():
                if self.catalog.package(name := self.catalog.asserted_distribution(module, lowest(versions))).known:
                    yield Line(f"{name}{versions}", str(file))

    def package_of(self, module: str) -> str:
        """Name the package that holds a module: as the catalog knows it, or else by the module's own name."""
        known = self.catalog.modules.get(module)
        return (
            canonicalize_name(known.name)
            if known
            else self.catalog.asserted_distribution(module, lowest(SpecifierSet(">=2")))
        )


def _name(line: Line) -> str:
    requirement = parse_declared(line.text)
    return canonicalize_name(requirement.name) if requirement else ""
