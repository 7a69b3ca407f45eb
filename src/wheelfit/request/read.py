"""What the user asks for: requirements on the command line, and in pip's requirements files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path
from types import MappingProxyType
from typing import Any
from urllib.parse import urljoin

from wheelfit.catalog.requirements import Requirement, Softness
from wheelfit.findings import Cause, WheelfitError, bad_input, warning
from wheelfit.network import variables
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import as_url, is_url, local_path
from wheelfit.options import PathLike
from wheelfit.request.collector import Collector, Request
from wheelfit.request.conda import is_condas, programs_left_out, read_conda_file
from wheelfit.request.freeze import advice_for, of_another_machine, without_the_machine
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.manifest import FOLLOWED_LOCK, SETUP_FILES, Backend, is_metadata
from wheelfit.request.pip_syntax import logical_lines, sha256_digests, split_line, with_option
from wheelfit.request.precedence import RepositoryPart, against_a_lock, in_order_of_precedence
from wheelfit.request.project_files import ProjectReader
from wheelfit.request.pyproject import Sections
from wheelfit.request.uv_config import UvConfig
from wheelfit.util.files import parse_user_toml, read_user_file

__all__ = ["Request", "is_project_file", "located", "read_request"]

MAX_INCLUDE_DEPTH = 20
_NO_SECTIONS = Sections()
_NO_UV = UvConfig()


def _no_download(url: str, settings: PipSettings) -> str:
    raise bad_input(f"{url} is not on this machine.")


def _no_backend(folder: Path, settings: PipSettings) -> str:
    raise bad_input(f"Only its build backend can tell what {folder} requires.")


Download = Callable[[str, PipSettings], str]
"""Returns the text of a requirements file on a server."""


def read_request(
    requirements: Sequence[str],
    files: Sequence[Path | str],
    constraint_files: Sequence[Path | str],
    settings: PipSettings,
    markers: Mapping[str, str],
    editables: Sequence[str] = (),
    sections: Sections = _NO_SECTIONS,
    download: Download = _no_download,
    overrides: Sequence[str] = (),
    edited: Mapping[Path, str] = MappingProxyType({}),
    survey: Callable[[Path], Repository] | None = None,
    backend: Backend = _no_backend,
    relaxes: bool = False,
    setup_options: Sequence[str] = (),
    uv: UvConfig = _NO_UV,
) -> Request:
    """Return what the command line and its files ask for.

    A pin in one of pip's files is soft only if ``relaxes`` is set, as it is for ``setup``. ``setup_options`` go into
    the ``setup`` command that is advised for a dump. ``uv`` has been applied to ``settings`` already.
    """
    request = Request(settings=settings)
    collector = Collector(request, markers, overridden=frozenset(Line(text.strip(), "").name for text in overrides))
    projects = ProjectReader(collector, sections, backend)
    reader = _Reader(collector, projects, download, edited, relaxes, setup_options)
    projects.take_uv(uv)
    files = [*map(Path, filter(is_project_file, requirements)), *files]
    _require_sections(sections, files)
    _add_arguments(collector, list(filterfalse(is_project_file, requirements)), editables)
    reader.read_files(files, constraint_files, survey)
    if not relaxes:
        request.remarks += programs_left_out(request.from_conda)
    projects.apply_overrides()
    projects.follow_folders()
    for text in overrides:
        collector.override(text)
    collector.overridden = frozenset()
    request.own_constraints = len(request.constraints)
    reader.machines_constraints(uv, settings)
    if request.settings.require_hashes:
        _require_hashes(request, reader.first_hash)
    return request


def _require_sections(sections: Sections, files: Sequence[Path | str]) -> None:
    if (sections.extras or sections.groups) and not any(map(_can_have_sections, files)):
        raise bad_input("--extra and --group choose from a pyproject.toml, and none was named.")


def _can_have_sections(file: Path | str) -> bool:
    return is_project_file(file) or os.path.isdir(file) or Path(file).name in SETUP_FILES


def _add_arguments(collector: Collector, requirements: Sequence[str], editables: Sequence[str]) -> None:
    """Add what the command line names, which no ``--override`` drops."""
    lines = [Line(text, "") for text in requirements]
    lines += [Line(text, "", editable=True) for text in editables]
    for line in lines:
        _refuse_requirements_file(line.text.strip())
        if req := collector.parse(line):
            collector.request.requirements.append(req)


def _refuse_requirements_file(text: str) -> None:
    if re.search(r"\.(txt|in)$", text) and (os.path.isfile(text) or "requirements" in text):
        raise bad_input(f"{text} looks like a requirements file, and those follow -r.")


def _require_hashes(request: Request, first_hash: str) -> None:
    requirements = request.requirements
    hashed = {req.name for req in (*requirements, *request.constraints, *request.locked) if req.has_hash}
    why = f"the --hash at {first_hash} turns on --require-hashes, which" if first_hash else "--require-hashes"
    for req in requirements:
        if req.name not in hashed:
            raise bad_input(f"{req.sentence()}, and {why} takes no package that has no --hash.")


def is_project_file(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".toml") and (os.path.exists(name) or "pyproject" in os.fspath(name))


@dataclass
class _Reader:
    """Reads requirements files, and the files that they include, into a request."""

    collector: Collector
    projects: ProjectReader
    download: Download
    edited: Mapping[Path, str]
    relaxes: bool
    setup_options: Sequence[str]
    first_hash: str = ""
    """The place of the ``--hash`` that turned on ``--require-hashes``."""
    _repository: Repository | None = None
    _open: list[str] = field(default_factory=list)

    @property
    def request(self) -> Request:
        return self.collector.request

    def read_files(
        self,
        files: Sequence[Path | str],
        constraint_files: Sequence[Path | str],
        survey: Callable[[Path], Repository] | None,
    ) -> None:
        for file in files:
            if survey and isinstance(file, Path) and file.is_dir():
                self._read_repository(survey(file))
            else:
                self.include(file, "", constraint=False)
        for file in constraint_files:
            self.include(file, "", constraint=True)

    def machines_constraints(self, uv: UvConfig, settings: PipSettings) -> None:
        """Add the constraints of this machine's settings for uv and pip."""
        for text, place in uv.lines("constraint-dependencies", of_project=False):
            self.collector.add(Line(text, place), constraint=True)
        for location in settings.constraints:
            self.include(located(location), "pip's constraint setting", constraint=True)

    def include(self, file: Path | str, place: str, constraint: bool) -> None:
        """Read a file, or a URL. ``place`` is the line that names it, and is empty for the command line."""
        text = self._text_of(file, place)
        if not text.strip() and not place:
            self.request.remarks.append(warning(Cause.BAD_INPUT, f"{file} is empty."))
        if isinstance(file, Path) and (is_project_file(file) or file.name in SETUP_FILES):
            self._project(text, file, constraint)
        else:
            self._text(text, file, place, constraint)

    def _text_of(self, file: Path | str, place: str) -> str:
        if isinstance(file, Path):
            return read_user_file(file, place)
        variables.allow(file)
        return self.download(file, self.request.settings)

    def _project(self, text: str, file: Path, constraint: bool) -> None:
        edited = next((new for path, new in self.edited.items() if path.resolve() == file.resolve()), None)
        if edited is not None:
            text = edited
        needs_fresh_lock = not (self._repository or edited)
        self.projects.read(file, text, self._tables_of(text, file), constraint, needs_fresh_lock)

    def _tables_of(self, text: str, file: Path) -> dict[str, Any]:
        """Return a project file's tables. A setup.py or setup.cfg has some only if a survey is certain of them."""
        if file.name not in SETUP_FILES:
            return parse_user_toml(text, file)
        project = self._repository.literals(file) if self._repository else None
        if project:
            return {"project": project}
        return {}

    def _text(self, text: str, file: Path | str, place: str, constraint: bool) -> None:
        """Read one of pip's files or of conda's."""
        self._enter(file, place)
        found = _lines_in(text, str(file), self.collector.markers["sys_platform"])
        if self.relaxes:
            self._relaxed(found, file, constraint)
        else:
            self._as_written(found, file, constraint)
        self._open.pop()

    def _enter(self, file: Path | str, place: str) -> None:
        """Record that a file is being read. Refuse a cycle of includes, or too deep a chain."""
        real = os.path.realpath(file) if isinstance(file, Path) else file
        if real in self._open:
            raise bad_input(f"{place}: {file} includes itself.")
        if len(self._open) >= MAX_INCLUDE_DEPTH:
            raise bad_input(f"{place}: files include each other more than {MAX_INCLUDE_DEPTH} deep.")
        self._open.append(real)

    def _relaxed(self, found: Lines, file: Path | str, constraint: bool) -> None:
        relaxed = without_the_machine(found, self.collector.markers["sys_platform"])
        kept = {line.text for line in relaxed.lines}
        self.request.left_out += [line.name for line in found.lines if line.text not in kept]
        self._lines(relaxed, file, constraint)

    def _as_written(self, found: Lines, file: Path | str, constraint: bool) -> None:
        """Read every line as it is. If the file looks like a dump, that changes only the advice for a refusal."""
        lines = [line for line in found.lines if line.name not in self.collector.overridden]
        foreign = of_another_machine(lines, self.collector.markers["sys_platform"])
        if foreign and isinstance(file, Path) and not constraint:
            command = "setup", str(_folder_of(file)), "-r", str(file), *self.setup_options
            self.request.if_refused = advice_for(file, foreign, command)
        self._lines(found, file, constraint, foreign)

    def _read_repository(self, repository: Repository) -> None:
        """Read each part of a repository on its own, and then drop what disagrees with an earlier part."""
        request = self.request
        before = request.requirements
        hints = replace(repository.hints, lines=[replace(line, is_hint=True) for line in repository.hints.lines])
        if not self.relaxes:
            hints = replace(hints, lines=[replace(line, softness=Softness.NONE) for line in hints.lines])
        self._repository = repository
        self.collector.overridden |= frozenset(repository.skipped_names)
        in_order: list[Lines | Path] = [Lines(repository.trees), *repository.files, hints]
        parts = [self._part(part, repository) for part in in_order]
        for file in repository.constraints:
            self.include(file, "", constraint=True)
        kept, remarks = in_order_of_precedence(parts, repository.own, request.overrides)
        if stale := against_a_lock([req for req in kept if not req.is_hint], request.locked):
            request.locked = []
            request.remarks = [stale, *(each for each in request.remarks if each.subject != FOLLOWED_LOCK)]
        request.requirements = [*before, *kept]
        request.overrides.update((name, []) for name in repository.skipped_names)
        request.remarks += [*repository.remarks, *remarks]
        self._repository = None
        self.collector.folder = Path()

    def _part(self, part: Lines | Path, repository: Repository) -> RepositoryPart:
        """Read one part of a repository. A file's hashes apply to it alone, as the folders can have none."""
        request = self.request
        first_hash = self.first_hash
        request.requirements = []
        if isinstance(part, Path):
            self.collector.folder = _folder_of(part)
            with self.projects.taking(repository.extras if part.name == "pyproject.toml" else ()):
                self.include(part, "", constraint=False)
        else:
            self._lines(part, Path(), constraint=False)
        if self.first_hash != first_hash:
            _require_hashes(request, self.first_hash)
            request.settings = replace(request.settings, require_hashes=False)
            self.first_hash = first_hash
        kept = [req for req in request.requirements if not _is_skipped(req, repository)]
        return RepositoryPart(kept, isinstance(part, Path) and is_metadata(part))

    def _lines(self, found: Lines, file: Path | str, constraint: bool, foreign: Sequence[Line] = ()) -> None:
        """Read a file's lines. An error in one of the ``foreign`` ones gets the advice for a dump."""
        folder = self.collector.folder
        if isinstance(file, Path) and file.suffix in (".yml", ".yaml"):
            self.collector.folder = file.parent  # conda runs pip there
        for line in found.lines:
            try:
                self._line(line, file, constraint)
            except WheelfitError as error:
                if self.request.if_refused and line in foreign:
                    raise WheelfitError(error.findings[0].with_fix(self.request.if_refused)) from None
                raise
        self.collector.folder = folder
        self.collector.add_other_parts(found)

    def _line(self, line: Line, file: Path | str, constraint: bool) -> None:
        text, options = split_line(line.text, line.place)
        req = None
        for option, value in options:
            req = self._option(option, value, line.place, file, constraint) or req
        hashes = self._hashes(_values_of("--hash", options), line.place)
        if text.strip():
            req = self.collector.add(replace(line, text=text, hashes=hashes), constraint) or req
        if req:
            self._configure(req, _values_of("--config-settings", options))

    def _option(self, option: str, value: str, place: str, file: Path | str, constraint: bool) -> Requirement | None:
        """Apply an option of a file. Return the requirement that it adds, if any."""
        if option == "--editable":
            return self.collector.add(Line(value, place, editable=True), constraint)
        if option in ("--requirement", "--constraint"):
            self.include(located(value, file), place, constraint or option == "--constraint")
        elif option == "--no-binary":
            message = f"{place}: --no-binary is ignored: wheelfit takes a wheel wherever one fits."
            self.request.remarks.append(warning(Cause.BAD_INPUT, message))
        else:
            folder = file.parent if isinstance(file, Path) else Path()
            self.request.settings = with_option(self.request.settings, option, value, folder)
        return None

    def _hashes(self, values: Sequence[str], place: str) -> tuple[str, ...]:
        """Return a line's sha256 digests. As in pip, one ``--hash`` makes every package need one."""
        if not values:
            return ()
        digests = sha256_digests(values, place)
        if not self.request.settings.require_hashes:
            self.request.settings = replace(self.request.settings, require_hashes=True)
            self.first_hash = place
        return digests

    def _configure(self, req: Requirement, values: Sequence[str]) -> None:
        """Keep a line's ``--config-settings`` for its build backend."""
        for text in values:
            key, _, value = text.partition("=")
            config_settings = (*self.request.settings.config_settings, (req.url or req.name, key, value))
            self.request.settings = replace(self.request.settings, config_settings=config_settings)


def _lines_in(text: str, file: str, platform: str) -> Lines:
    if is_condas(file, text):
        return read_conda_file(text, file, platform)
    return Lines([Line(line, f"{file}:{number}") for number, line in logical_lines(text)])


def _values_of(wanted: str, options: Sequence[tuple[str, str]]) -> list[str]:
    return [value for option, value in options if option == wanted]


def _is_skipped(req: Requirement, repository: Repository) -> bool:
    path = local_path(req.url or "")
    return req.name in repository.skipped_names or (path is not None and repository.is_skipped(path))


def located(location: PathLike, beside: Path | str = Path("here")) -> Path | str:
    """Return the path of a requirements file, or its URL if it is on a server. ``beside`` is the file that names it."""
    text = os.fspath(location)
    if isinstance(beside, str):
        text = urljoin(beside, text)
    if not is_url(text):
        return Path(beside).parent / os.path.expanduser(text)
    if isinstance(beside, str) and local_path(text):
        raise bad_input(f"{beside} names {text}, and a file on a server may not name one on this machine.")
    return local_path(as_url(text)) or text


def _folder_of(file: Path) -> Path:
    """Return the folder in which a repository's requirements file is meant to be used."""
    if file.parent.name == "requirements":
        return file.parent.parent
    return file.parent
