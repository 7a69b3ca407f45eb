"""All that a repository says of its environment, and how far each part is believed."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.markers import default_environment
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.hosts import Host
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.catalog.version_asserts import lowest, read_version_asserts
from wheelfit.findings import Cause, Finding, Fix, bad_input, note, warning
from wheelfit.options import Options
from wheelfit.request.conda import is_condas, read_conda_file
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.manifest import is_metadata, python_of
from wheelfit.request.pyproject import allows_python, parse_pythons
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.survey.commands import Commands
from wheelfit.survey.entry_points import EntryPoint, find_entry_points
from wheelfit.survey.extras import Extras, Hardware
from wheelfit.survey.files import all_requirement_files, requirement_files
from wheelfit.survey.hinted import Hinted
from wheelfit.survey.metadata import certain_project, stated_project
from wheelfit.survey.packages import RepositoryLayout
from wheelfit.survey.plugin import host_of
from wheelfit.survey.projects import FolderProject, empty_submodules, name_of_the_root, projects_in, with_their_needs
from wheelfit.survey.selection import LeftOut, Named, offers
from wheelfit.survey.tree import FileTree
from wheelfit.survey.uses import Uses
from wheelfit.text import command, listed
from wheelfit.util.files import parse_user_toml, read_user_file


@dataclass(frozen=True)
class Survey:
    root: Path
    catalog: Catalog
    options: Options = field(default_factory=Options)
    given: Sequence[Path] = ()
    """The user's own choice of files, in place of the survey's."""
    accelerator: str = ""
    """This machine's kind of hardware, such as ``rocm``. Instructions for another maker's are optional."""

    @cached_property
    def tree(self) -> FileTree:
        return FileTree(self.root)

    @cached_property
    def commands(self) -> Commands:
        return Commands.of(self.tree, name_of_the_root(self.tree), self.accelerator)

    @cached_property
    def skipped(self) -> Named:
        return Named("--skip", self.root, self.options.skip)

    @cached_property
    def _added(self) -> Named:
        return Named("--with", self.root, self.options.include)

    @cached_property
    def _choice_of_files(self) -> tuple[list[Path], list[Path]]:
        if self.given:
            return list(self.given), []
        return requirement_files(self.tree, self.commands.files, self.accelerator)

    @cached_property
    def _files(self) -> list[Path]:
        chosen = [file for file in self._choice_of_files[0] if not self.skipped.covers(file)]
        return [*chosen, *self._added.files]

    @cached_property
    def _declared(self) -> set[str]:
        """Every word of its requirement files that could be a package's name."""
        return _words_in(self._text_of_files())

    def _text_of_files(self) -> str:
        return "\n".join(map(read_user_file, self._files))

    @cached_property
    def _all_projects(self) -> list[FolderProject]:
        by_pip = [folder for folder, install in self.commands.folders.items() if "pip" in install.instruction.command]
        return projects_in(self.tree, by_pip)

    @cached_property
    def host(self) -> Host | None:
        """The program whose plug-in it is."""
        return host_of(self.tree, self.catalog.hosts)

    def is_the_hosts(self, module: str) -> bool:
        return self.host is not None and self.host.has_module(module)

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        return find_entry_points(RepositoryLayout(self.tree, self._all_projects))

    @cached_property
    def projects(self) -> list[FolderProject]:
        """The projects to install: the root, those that are asked for, and the extensions that are imported."""
        asked = {*self._declared, *(line.name for line in self.commands.wanted.lines if not line.is_optional)}
        found: dict[str, FolderProject] = {}
        available = [project for project in self._all_projects if not self._is_skipped(project)]
        wanted = with_their_needs([project for project in available if self._is_wanted(project, asked)], available)
        named = {project.name for project in wanted if self._is_named(project)} - {""}
        for project in wanted:
            if project.name in named and not self._is_named(project):
                continue  # another copy is meant
            key = project.name or str(project.folder)
            if key in found:
                message = f"{found[key].folder} and {project.folder} both hold {project.name}."
                raise bad_input(message, Fix("Leave one out", again=("--skip", str(project.folder))))
            found[key] = project
        return list(found.values())

    @cached_property
    def skipped_projects(self) -> list[FolderProject]:
        return [project for project in self._all_projects if self._is_skipped(project)]

    def _is_wanted(self, project: FolderProject, asked: set[str]) -> bool:
        if self._is_named(project) or project.name in asked or project.name in self._added.names:
            return True
        return project.is_extension and self._uses.may_need(project, self.commands.is_optional(project.folder))

    def _is_named(self, project: FolderProject) -> bool:
        """Return whether it is the root, or the user, the main instructions or a requirement file gives its path."""
        if project.folder in (self.root, *self.commands.folders) or project.folder.resolve() in self._added.paths:
            return True
        path = re.escape(project.folder.relative_to(self.root).as_posix())
        return bool(re.search(rf"(?m)^[\s-]*(e +)?(\./)?{path}/?\s*(\[|#|$)", self._text_of_files()))

    def _is_skipped(self, project: FolderProject) -> bool:
        return self.skipped.covers(project.folder) or project.name in self.skipped.names

    @cached_property
    def _uses(self) -> Uses:
        return Uses(self.tree, self.entry_points)

    @property
    def runs_uninstalled(self) -> bool:
        """Whether a file of its own lists what it needs, and no main instruction installs the root."""
        return self.root not in self.commands.folders and not all(map(is_metadata, self._files))

    def may_do_without(self, package: str) -> bool:
        """Return whether it has a main entry point, and none needs a module that the package is known to hold."""
        return any(entry.is_main for entry in self.entry_points) and not self._is_needed(package)

    def _is_needed(self, package: str) -> bool:
        modules = self._uses.needed_modules
        own = {module.partition(".")[0] for module in self.catalog.package(package).imports}
        return package in map(self.package_of, modules) or not modules.isdisjoint(own)

    @cached_property
    def python(self) -> tuple[SpecifierSet, str] | None:
        """The Python versions that it asks for, and the line that does. An exact one wins, if the project allows it."""
        stated = list(self._pythons())
        required = [versions for versions, _ in self._requires_python()]
        for versions, place in stated:
            minor = re.match(r"==(3\.\d+)", str(versions))
            if minor and all(allows_python(each, f"{minor[1]}.99") for each in required):
                return versions, place
        return next((each for each in stated if not str(each[0]).startswith("==")), next(iter(stated), None))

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

    def repository(self, hardware: Hardware) -> Repository:
        """Return all that the repository asks for, for ``read_request``."""
        self.skipped.require_known(self._names_in_it)
        self._added.require_known(self._names_that_can_be_added)
        remarks = list(self.hinted.notes())
        extras = self._extras_of(self.root)
        implied = self._extras_taken(extras, hardware, self.options.extras)
        files = self._with_the_file_of(extras, implied)
        on_the_root = [] if self.root / "pyproject.toml" in files and extras.stated else implied
        if not any(map(is_metadata, files)):
            on_the_root = [*on_the_root, *self.options.extras]
        remarks += offers("the extras that the main instructions do not take here", self._other_extras(implied))
        remarks += self._left_out()
        remarks += self._check_submodules()
        remarks += self._unread_locks()
        return Repository(
            trees=[self._line(project, on_the_root, hardware) for project in self.projects],
            files=files,
            hints=self._hints(),
            own=self._own_packages(),
            remarks=remarks,
            is_skipped=self.skipped.covers,
            literals=certain_project,
            constraints=list(dict.fromkeys(self.commands.constraints)),
            extras=[name for name in implied if name not in on_the_root],
            skipped_names=sorted(self.skipped.names and self.skipped.names & self._names_in_it()),
        )

    def _names_in_it(self) -> set[str]:
        """Return every word that may be the name of a package or an extra that the repository asks for."""
        files = {*self._files, *all_requirement_files(self.tree)}
        imported = map(self.package_of, self.tree.imports)
        programs = (canonicalize_name(entry.name) for entry in self.commands.wanted.from_conda)
        return {
            *_words_in("\n".join(map(read_user_file, files))),
            *self._names_that_can_be_added(),
            *imported,
            *programs,
        }

    def _names_that_can_be_added(self) -> set[str]:
        parts: list[Line | FolderProject] = [*self.commands.wanted.lines, *self._all_projects]
        return {*(part.name for part in parts), *self.hinted.urls} - {""}

    def _extras_of(self, folder: Path) -> Extras:
        return Extras(folder, [install for install in self.commands.installs if install.folder == folder])

    def _extras_taken(self, extras: Extras, hardware: Hardware, asked: Sequence[str] = ()) -> list[str]:
        taken = extras.taken(hardware, list(map(canonicalize_name, asked)))
        return [name for name in taken if name not in self.skipped.names]

    def _other_extras(self, implied: Sequence[str]) -> list[LeftOut]:
        taken = [*implied, *map(canonicalize_name, self.options.extras)]
        return list(self._extras_of(self.root).left_out(taken))

    def _with_the_file_of(self, extras: Extras, implied: Sequence[str]) -> list[Path]:
        """Return the files to read, with the pyproject.toml if it lists only extras and some are wanted."""
        file = self.root / "pyproject.toml"
        if (implied or self.options.extras) and extras.stated and not extras.is_dynamic and file not in self._files:
            return [*self._files, file]
        return self._files

    def _left_out(self) -> Iterator[Finding]:
        """Yield notes on the folders and files that are not taken, and on the commands that could not be read."""
        commands = self.commands
        places = {install.folder: install.instruction.place for install in reversed(commands.installs)}
        others = [each for each in self._all_projects if each not in self.projects and not self._is_skipped(each)]
        folders = [
            LeftOut(("--with", str(project.folder)), places.get(project.folder, ""), project.is_extension)
            for project in others
            if project.is_extension or project.folder in places
        ]
        yield from offers("the folders that neither the main instructions nor an entry point needs", folders)
        unused = [file for file in (*self._choice_of_files[1], *commands.optional_files) if file not in self._files]
        taken = self._added.paths
        yield from offers("these files", [LeftOut(("--with", str(f)), "") for f in unused if f.resolve() not in taken])
        if unreadable := commands.unreadable | self._extras_of(self.root).unknown():
            entries = listed((f"{text} ({place})" for text, place in unreadable.items()), 12)
            yield note(Cause.LEFT_OUT, f"Could not follow these parts of the instructions: {entries}.")

    def _own_packages(self) -> frozenset[str]:
        """Return the packages of which the repository has its own copy, or its host has."""
        names = {project.name for project in self.skipped_projects + self.projects}
        if self.host:
            names.update(map(canonicalize_name, self.host.modules))
        return frozenset({*names, *self._copies_of_known_packages()} - {""})

    def _copies_of_known_packages(self) -> list[str]:
        """Return the top-level import packages that have the name of a package in the catalog."""
        names = map(canonicalize_name, self.tree.packages)
        return [name for name in names if self.catalog.package(name).known]

    def _line(self, project: FolderProject, extras_of_the_root: Sequence[str], hardware: Hardware) -> Line:
        """Return the requirement that installs a project."""
        install = self.commands.folders.get(project.folder)
        place = install.instruction.place if install else str(project.file)
        editable = install.editable if install else not project.is_extension
        extras = extras_of_the_root
        if project.folder != self.root:
            extras = self._extras_taken(self._extras_of(project.folder), hardware)
        url = project.folder.resolve().as_uri() + (f"[{','.join(extras)}]" if extras else "")
        if editable or project.folder == self.root:
            return Line(f"-e {url}", place)
        return Line(url, place)

    def _unread_locks(self) -> Iterator[Finding]:
        """Yield a warning for each lock file that is not followed."""
        for lock in self.tree.matching(r"uv\.lock|pdm\.lock|pipfile\.lock|pylock(\.[^./]+)?\.toml"):
            fix = Fix.run("sync", lock, text="To install exactly those") if lock.suffix == ".toml" else None
            yield warning(Cause.LEFT_OUT, f"{lock} is not read, so the versions may differ from those in it.", fix=fix)

    def _check_submodules(self) -> Iterator[Finding]:
        """Yield a warning about submodules that were not checked out. Raise an error if one is to be installed."""
        empty = [folder for folder in empty_submodules(self.root) if not self.skipped.covers(folder)]
        if not empty:
            return
        text = self._text_of_files()
        message = f"The submodule {listed(empty)} was not checked out."
        if len(empty) > 1:
            message = f"The submodules {listed(empty)} were not checked out."
        fix = command("git", "-C", self.root, "submodule", "update", "--init", "--recursive")
        for folder in empty:
            if folder in self.commands.folders or folder.relative_to(self.root).as_posix() in text:
                raise bad_input(message, fix)
        yield warning(Cause.NOT_FOUND, message, fix=fix)

    @cached_property
    def hinted(self) -> Hinted:
        return Hinted(
            self.commands,
            self.catalog,
            self.skipped,
            self._added,
            declared=self._declared,
            imported=set(map(self.package_of, self._uses.imported_modules)),
            needed=set(filter(self._is_needed, {line.name for line in self.commands.wanted.lines})),
        )

    def _hints(self) -> Lines:
        """Return the requirements that commands and code suggest."""
        lines = [*self.hinted.lines, *self._asserted()]
        if TORCH in self.tree.imports and TORCH not in (*self._declared, *(line.name for line in lines)):
            lines.append(Line(TORCH, self.tree.imports[TORCH]))
        return Lines(lines, device=self.commands.wanted.device, from_conda=self.commands.wanted.from_conda)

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


def _python_in(file: Path) -> tuple[SpecifierSet, str] | None:
    """Return the Python versions that one of conda's, pixi's or Poetry's files asks for, and where it does."""
    text = read_user_file(file)
    if file.suffix == ".toml":
        markers = {key: str(value) for key, value in default_environment().items()}
        return python_of(TomlPlaces(file, text), parse_user_toml(text, file), markers)
    if is_condas(file.name, text):
        return read_conda_file(text, str(file), sys.platform).python
    return None


def _words_in(text: str) -> set[str]:
    """Return the words of a file that could be a package's name."""
    return set(map(canonicalize_name, re.findall(r"[A-Za-z][\w.-]*", re.sub(r"(?m)(^|\s)#.*", "", text))))
