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
from wheelfit.catalog.requirements import TORCH, Softness, parse_declared
from wheelfit.catalog.version_asserts import lowest, read_version_asserts
from wheelfit.findings import Cause, Finding, Fix, bad_input, note, warning
from wheelfit.options import PathLike
from wheelfit.request.conda import is_condas, read_conda_file
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.manifest import python_of
from wheelfit.request.pyproject import parse_pythons
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.survey.commands import Commands
from wheelfit.survey.entry_points import EntryPoint, find_entry_points
from wheelfit.survey.files import requirement_files
from wheelfit.survey.metadata import certain_project, stated_project
from wheelfit.survey.packages import RepositoryLayout
from wheelfit.survey.projects import FolderProject, empty_submodules, projects_in
from wheelfit.survey.tree import FileTree
from wheelfit.text import command, listed
from wheelfit.util.files import parse_user_toml, read_user_file

_BUILD_TOOLS = ("pip", "wheel", "setuptools", "openmim", "ninja")


@dataclass(frozen=True)
class Survey:
    root: Path
    catalog: Catalog
    skip: Sequence[PathLike] = ()
    given: Sequence[Path] = ()
    """The user's own choice of files, in place of the survey's."""

    @cached_property
    def tree(self) -> FileTree:
        return FileTree(self.root)

    @cached_property
    def commands(self) -> Commands:
        return Commands.of(self.tree)

    @cached_property
    def _choice_of_files(self) -> tuple[list[Path], list[Finding]]:
        if self.given:
            return list(self.given), []
        return requirement_files(self.tree, self.commands.files)

    @property
    def _files(self) -> list[Path]:
        return self._choice_of_files[0]

    @cached_property
    def _declared(self) -> set[str]:
        """Every word of its requirement files that could be a package's name."""
        return set(map(canonicalize_name, re.findall(r"[A-Za-z][\w.-]*", self._text_of_files())))

    def _text_of_files(self) -> str:
        return "\n".join(map(read_user_file, self._files))

    @cached_property
    def _all_projects(self) -> list[FolderProject]:
        return projects_in(self.tree)

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        return find_entry_points(RepositoryLayout(self.tree, self._all_projects))

    @cached_property
    def projects(self) -> list[FolderProject]:
        """The projects to install: the root, every extension, and any that its commands or files ask for."""
        asked = {*self._declared, *map(_name, self.commands.wanted.lines)}
        found: dict[str, FolderProject] = {}
        for project in self._all_projects:
            if not self._is_wanted(project, asked):
                continue
            key = project.name or str(project.folder)
            if key in found:
                message = f"{found[key].folder} and {project.folder} both hold {project.name}."
                raise bad_input(message, f"Leave one out, as with --skip {command(project.folder)}")
            found[key] = project
        return list(found.values())

    def _is_wanted(self, project: FolderProject, asked: set[str]) -> bool:
        if self._is_skipped(project.folder):
            return False
        if project.folder in (self.root, *self.commands.folders) or project.name in asked:
            return True
        is_an_example = re.search(r"(^|/)(tests?|examples?)(/|$)", project.folder.relative_to(self.root).as_posix())
        return project.is_extension and not is_an_example

    @cached_property
    def python(self) -> tuple[SpecifierSet, str] | None:
        """The Python versions that it asks for, and the line that does. An exact version wins over a range."""
        stated = list(self._pythons())
        for versions, place in stated:
            if str(versions).startswith("=="):
                return versions, place
        return next(iter(stated), None)

    def _pythons(self) -> Iterator[tuple[SpecifierSet, str]]:
        """Yield each statement of a Python version, the most trusted first."""
        yield from filter(None, map(_python_in, self._files))
        yield from self._python_version_file()
        yield from self._requires_python()
        if self.commands.wanted.python:
            yield self.commands.wanted.python

    def _python_version_file(self) -> Iterator[tuple[SpecifierSet, str]]:
        for file in self.tree.matching(r"\.python-version"):
            if version := re.match(r"3\.\d+", read_user_file(file)):
                yield SpecifierSet(f"=={version[0]}.*"), f"{file}:1"

    def _requires_python(self) -> Iterator[tuple[SpecifierSet, str]]:
        for file in self.tree.matching(r"pyproject\.toml|setup\.cfg|setup\.py"):
            if wanted := stated_project(file).get("requires-python"):
                yield parse_pythons(wanted, file), str(file)

    def repository(self) -> Repository:
        """Return all that the repository asks for, for ``read_request``."""
        self._require_skipped_folders()
        hints, remarks = self._hints()
        own = self._own_packages()
        trees = [self._line(project) for project in self.projects]
        remarks += self._choice_of_files[1]
        remarks += self._check_submodules()
        remarks += self._unread_locks()
        remarks += self._unread_extras()
        constraints = list(dict.fromkeys(self.commands.constraints))
        return Repository(trees, self._files, hints, own, remarks, self._is_skipped, certain_project, constraints)

    def _require_skipped_folders(self) -> None:
        for path in self.skip:
            if not (Path(path).exists() or (self.root / path).exists()):
                raise bad_input(f"--skip {path}: there is no such folder.")

    def _own_packages(self) -> frozenset[str]:
        """Return the packages of which the repository has its own copy."""
        skipped = [project for project in self._all_projects if self._is_skipped(project.folder)]
        names = {project.name for project in skipped + self.projects}
        return frozenset({*names, *self._copies_of_known_packages()} - {""})

    def _copies_of_known_packages(self) -> list[str]:
        """Return the top-level import packages that have the name of a package in the catalog."""
        names = map(canonicalize_name, self.tree.packages)
        return [name for name in names if self.catalog.package(name).known]

    def _line(self, project: FolderProject) -> Line:
        """Return the requirement that installs a project."""
        editable, place = self.commands.folders.get(project.folder, (not project.is_extension, str(project.file)))
        url = project.folder.resolve().as_uri()
        if editable or project.folder == self.root:
            return Line(f"-e {url}", place)
        return Line(url, place)

    def _is_skipped(self, folder: Path) -> bool:
        """Return whether ``--skip`` covers a folder. Skipping the root does not skip what is in it."""
        folder = folder.resolve()
        skipped = set(self._skipped_paths())
        if folder in skipped:
            return True
        root = self.root.resolve()
        return folder != root and not (skipped - {root}).isdisjoint(folder.parents)

    def _skipped_paths(self) -> Iterator[Path]:
        for name in self.skip:
            for path in (Path(name), self.root / name):
                if path.exists():
                    yield path.resolve()

    def _unread_locks(self) -> Iterator[Finding]:
        """Yield a warning for each lock file that is not followed."""
        for lock in self.tree.matching(r"uv\.lock|pdm\.lock|pipfile\.lock|pylock(\.[^./]+)?\.toml"):
            fix = Fix.run("sync", lock, text="To install exactly those") if lock.suffix == ".toml" else None
            yield warning(Cause.LEFT_OUT, f"{lock} is not read, so the versions may differ from those in it.", fix=fix)

    def _unread_extras(self) -> Iterator[Finding]:
        """Yield a warning for each folder that the commands install with extras."""
        for folder, extras in self.commands.extras.items():
            if extras and not self._is_skipped(folder):
                editable, place = self.commands.folders[folder]
                flags = ["-e"] if editable else []
                fix = Fix.run("install", *flags, f"{folder.resolve()}{extras}", text="To add them")
                yield warning(Cause.LEFT_OUT, f"Left out the extras {extras}, which {place} installs.", fix=fix)

    def _check_submodules(self) -> Iterator[Finding]:
        """Yield a warning about submodules that were not checked out. Raise an error if one is to be installed."""
        empty = [folder for folder in empty_submodules(self.root) if not self._is_skipped(folder)]
        if not empty:
            return
        text = self._text_of_files()
        message = f"The submodule {listed(empty)} was not checked out."
        fix = command("git", "-C", self.root, "submodule", "update", "--init", "--recursive")
        for folder in empty:
            if folder in self.commands.folders or folder.relative_to(self.root).as_posix() in text:
                raise bad_input(message, fix)
        yield warning(Cause.NOT_FOUND, message, fix=fix)

    def _hints(self) -> tuple[Lines, list[Finding]]:
        """Return the requirements that commands and code suggest, and notes about those that are not trusted."""
        lines, unconfirmed = self._split_commands()
        lines += self._asserted()
        if TORCH in self.tree.imports and TORCH not in (*self._declared, *map(_name, lines)):
            lines.append(Line(TORCH, self.tree.imports[TORCH]))
        notes = [*_unconfirmed_names(unconfirmed), *self._foreign_urls()]
        return Lines(lines, device=self.commands.wanted.device, from_conda=self.commands.wanted.from_conda), notes

    def _split_commands(self) -> tuple[list[Line], list[Line]]:
        """Return the commands' packages that the catalog, a file or an import confirms, and then the rest."""
        confirmed: list[Line] = []
        unconfirmed: dict[str, Line] = {}
        imported = set(map(self.package_of, self.tree.imports))
        for line in self.commands.wanted.lines:
            name = _name(line)
            if name in (*imported, *self._declared) or self.catalog.package(name).known:
                if not _is_redundant(line, confirmed):
                    confirmed.append(replace(line, softness=Softness.VERSION))
            elif name not in _BUILD_TOOLS:
                unconfirmed.setdefault(name, line)
        return confirmed, list(unconfirmed.values())

    def _foreign_urls(self) -> Iterator[Finding]:
        """Yield a note for each command that names a URL which is not a known vendor's."""
        for words, place in self.commands.foreign:
            urls = [word for word in words if "://" in word]
            if not all(map(self._is_vendor_url, urls)):
                fix = Fix.run(*self._command_for(words, urls[0]), text="If you trust it, run")
                yield note(Cause.LEFT_OUT, f"Left out {listed(urls)}, which only {place} names.", fix=fix)

    def _is_vendor_url(self, url: str) -> bool:
        return any(index.owns(url) for index in self.catalog.indexes)

    def _command_for(self, words: list[str], url: str) -> list[str]:
        """Return the wheelfit command that does what pip would do with these arguments."""
        if words[0].startswith("-"):  # only an index, for a file's packages
            return ["setup", str(self.root), *words]
        if "git+" in url:
            return ["install", *words, "--build"]
        return ["install", *words]

    def _asserted(self) -> Iterator[Line]:
        """Yield the version ranges that its own packages assert at import, for packages that the catalog knows."""
        for package in self.tree.packages:
            file = self.root / package / "__init__.py"
            for module, versions in read_version_asserts(file.read_bytes()).items():
                name = self.catalog.asserted_distribution(module, lowest(versions))
                if self.catalog.package(name).known:
                    yield Line(f"{name}{versions}", str(file))

    def package_of(self, module: str) -> str:
        """Return the package that provides a module: the one that the catalog knows, or else the module's name."""
        if known := self.catalog.modules.get(module):
            return canonicalize_name(known.name)
        return self.catalog.asserted_distribution(module, lowest(SpecifierSet(">=2")))


def _name(line: Line) -> str:
    requirement = parse_declared(line.text)
    return canonicalize_name(requirement.name) if requirement else ""


def _python_in(file: Path) -> tuple[SpecifierSet, str] | None:
    """Return the Python versions that one of conda's, pixi's or Poetry's files asks for, and where it does."""
    text = read_user_file(file)
    if file.suffix == ".toml":
        markers = {key: str(value) for key, value in default_environment().items()}
        return python_of(TomlPlaces(file, text), parse_user_toml(text, file), markers)
    if is_condas(file.name, text):
        return read_conda_file(text, str(file), sys.platform).python
    return None


def _is_redundant(line: Line, earlier: list[Line]) -> bool:
    """Return whether an earlier line names the same package. A line with a version adds to a bare name."""
    name = _name(line)
    return any(_name(other) == name and (other.text != name or line.text == name) for other in earlier)


def _unconfirmed_names(lines: list[Line]) -> Iterator[Finding]:
    if lines:
        entries = listed((f"{line.text} ({line.place})" for line in lines), len(lines))
        fix = Fix.run("install", *(line.text for line in lines), text="If you trust those names, run")
        yield note(Cause.LEFT_OUT, f"Left out what only a document names, and no code imports: {entries}.", fix=fix)
