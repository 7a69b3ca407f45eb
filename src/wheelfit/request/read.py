"""What the user asks for: requirements on the command line, and in pip's requirements files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from urllib.parse import urljoin

from wheelfit.catalog.requirements import Leeway, Requirement
from wheelfit.findings import Cause, WheelfitError, bad_input, warning
from wheelfit.network import variables
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import as_url, is_url, local_path
from wheelfit.options import PathLike
from wheelfit.request.collector import Collector, Request
from wheelfit.request.conda import is_condas, read_conda_file
from wheelfit.request.freeze import advice_for, of_another_machine, without_the_machine
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.manifest import SETUP_FILES, Backend
from wheelfit.request.pip_syntax import logical_lines, options_in, with_option
from wheelfit.request.precedence import in_order_of_precedence
from wheelfit.request.project_files import ProjectFiles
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
    """Read a request. Only if it ``relaxes``, as ``setup`` does, may a line of one of pip's files give way.

    ``setup_options`` aim the ``setup`` command that is advised for a dump. ``uv`` is laid over ``settings`` already.
    """
    request = Request(settings=settings)
    collector = Collector(request, markers, overridden=frozenset(Line(text.strip(), "").name for text in overrides))
    projects = ProjectFiles(collector, sections, backend)
    reader = _Reader(collector, projects, download, edited, relaxes, setup_options)
    projects.take_uv(uv)
    files = [*(Path(text) for text in requirements if is_project_file(text)), *files]
    _require_sections(sections, files)
    _add_arguments(collector, [text for text in requirements if not is_project_file(text)], editables)
    for file in files:
        if survey and isinstance(file, Path) and file.is_dir():
            reader.repository(survey(file))
        else:
            reader.include(file, "", constraint=False)
    for file in constraint_files:
        reader.include(file, "", constraint=True)
    projects.apply_overrides()
    projects.follow_folders()
    for text in overrides:
        collector.override(text)
    collector.overridden, request.own_constraints = frozenset(), len(request.constraints)
    reader.machines_constraints(uv, settings)
    if request.settings.require_hashes:
        _require_hashes(request, reader.first_hash)
    return request


def _require_sections(sections: Sections, files: Sequence[Path | str]) -> None:
    has_sections = any(is_project_file(file) or os.path.isdir(file) or Path(file).name in SETUP_FILES for file in files)
    if (sections.extras or sections.groups) and not has_sections:
        raise bad_input("--extra and --group choose from a pyproject.toml, and none was named.")


def _add_arguments(collector: Collector, requirements: Sequence[str], editables: Sequence[str]) -> None:
    """Add what the command line names, which no ``--override`` drops."""
    for line in (*(Line(text, "") for text in requirements), *(Line(text, "", editable=True) for text in editables)):
        text = line.text.strip()
        if re.search(r"\.(txt|in)$", text) and (os.path.isfile(text) or "requirements" in text):
            raise bad_input(f"{text} looks like a requirements file, and those follow -r.")
        if req := collector.parse(line):
            collector.request.requirements.append(req)


def _require_hashes(request: Request, first_hash: str) -> None:
    requirements = request.requirements
    hashed = {req.name for req in (*requirements, *request.constraints, *request.locked) if req.has_hash}
    if req := next((req for req in requirements if req.name not in hashed), None):
        why = f"the --hash at {first_hash} turns on --require-hashes, which" if first_hash else "--require-hashes"
        raise bad_input(f"{req.sentence()}, and {why} takes no package that has no --hash.")


def is_project_file(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".toml") and (os.path.exists(name) or "pyproject" in os.fspath(name))


@dataclass
class _Reader:
    collector: Collector
    projects: ProjectFiles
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

    def machines_constraints(self, uv: UvConfig, settings: PipSettings) -> None:
        for text, place in uv.lines("constraint-dependencies", of_project=False):
            self.collector.add(Line(text, place), constraint=True)
        for location in settings.constraints:
            self.include(located(location), "pip's constraint setting", constraint=True)

    def include(self, file: Path | str, place: str, constraint: bool) -> None:
        if isinstance(file, str):
            variables.allow(file)
        text = read_user_file(file, place) if isinstance(file, Path) else self.download(file, self.request.settings)
        if not text.strip() and not place:
            self.request.remarks.append(warning(Cause.BAD_INPUT, f"{file} is empty."))
        if isinstance(file, Path) and (is_project_file(file) or file.name in SETUP_FILES):
            self._project(text, file, constraint)
        else:
            self._text(text, file, place, constraint)

    def _project(self, text: str, file: Path, constraint: bool) -> None:
        edited = next((new for path, new in self.edited.items() if path.resolve() == file.resolve()), None)
        text = text if edited is None else edited
        if file.name not in SETUP_FILES:
            values = parse_user_toml(text, file)
        elif self._repository and (project := self._repository.literals(file)):
            values = {"project": project}
        else:
            values = {}
        self.projects.read(file, text, values, constraint, needs_fresh_lock=not (self._repository or edited))

    def _text(self, text: str, file: Path | str, place: str, constraint: bool) -> None:
        """Read one of pip's files or of conda's."""
        if (real := os.path.realpath(file) if isinstance(file, Path) else file) in self._open:
            raise bad_input(f"{place}: {file} includes itself.")
        if len(self._open) >= MAX_INCLUDE_DEPTH:
            raise bad_input(f"{place}: files include each other more than {MAX_INCLUDE_DEPTH} deep.")
        self._open.append(real)
        if is_condas(str(file), text):
            found = read_conda_file(text, str(file), self.collector.markers["sys_platform"])
        else:
            found = Lines([Line(line, f"{file}:{number}") for number, line in logical_lines(text)])
        if self.relaxes:
            self._relaxed(found, file, constraint)
        else:
            self._as_written(found, file, constraint)
        self._open.pop()

    def _relaxed(self, found: Lines, file: Path | str, constraint: bool) -> None:
        eased = without_the_machine(found, self.collector.markers["sys_platform"])
        kept = {line.text for line in eased.lines}
        self.request.left_out += [line.name for line in found.lines if line.text not in kept]
        self._lines(eased, file, constraint)

    def _as_written(self, found: Lines, file: Path | str, constraint: bool) -> None:
        """Read a file in which looking like a dump changes only the advice for a refusal."""
        lines = [line for line in found.lines if line.name not in self.collector.overridden]
        foreign = of_another_machine(lines, self.collector.markers["sys_platform"])
        if foreign and isinstance(file, Path) and not constraint:
            command = "setup", str(_folder_of(file)), "-r", str(file), *self.setup_options
            self.request.if_refused = advice_for(file, foreign, command)
        try:
            self._lines(found, file, constraint)
        except WheelfitError as error:
            if self.request.if_refused and str(error).startswith(tuple(f"{line.place}:" for line in foreign)):
                raise WheelfitError(error.findings[0].with_fix(self.request.if_refused)) from None
            raise

    def repository(self, repository: Repository) -> None:
        """Read the parts of a repository, each on its own, and settle what they disagree on."""
        request, before, hints = self.request, self.request.requirements, repository.hints
        if not self.relaxes:
            hints = replace(hints, lines=[replace(line, leeway=Leeway.NONE) for line in hints.lines])
        self._repository = repository
        in_order: list[Lines | Path] = [Lines(repository.trees), *repository.files, hints]
        parts = [self._part(part, repository) for part in in_order]
        for file in repository.constraints:
            self.include(file, "", constraint=True)
        kept, remarks = in_order_of_precedence(parts, repository.own, request.overrides)
        request.requirements = [*before, *kept]
        request.remarks += [*repository.remarks, *remarks]
        self._repository, self.collector.folder = None, Path()

    def _part(self, part: Lines | Path, repository: Repository) -> list[Requirement]:
        """Read one part of a repository. A file's hashes hold for it alone, as the tree's folders can have none."""
        request, first_hash = self.request, self.first_hash
        request.requirements = []
        if isinstance(part, Path):
            self.collector.folder = _folder_of(part)
            self.include(part, "", constraint=False)
        else:
            self._lines(part, Path(), constraint=False)
        if self.first_hash != first_hash:
            _require_hashes(request, self.first_hash)
            request.settings, self.first_hash = replace(request.settings, require_hashes=False), first_hash
        paths = ((req, local_path(req.url or "")) for req in request.requirements)
        return [req for req, path in paths if not (path and repository.is_skipped(path))]

    def _lines(self, found: Lines, file: Path | str, constraint: bool) -> None:
        folder = self.collector.folder
        if isinstance(file, Path) and file.suffix in (".yml", ".yaml"):
            self.collector.folder = file.parent  # conda runs pip there
        for line in found.lines:
            self._line(line, file, constraint)
        self.collector.folder = folder
        self.collector.take_the_rest(found)

    def _line(self, line: Line, file: Path | str, constraint: bool) -> None:
        split = re.search(r"^-|(?<=\s)--?[a-zC]", line.text)
        end = split.start() if split else len(line.text)
        options = list(options_in(line.text[end:], line.place))
        added = [self._option(option, value, line.place, file, constraint) for option, value in options]
        hashes = self._hashes([value for option, value in options if option == "--hash"], line.place)
        if line.text[:end].strip():
            added.append(self.collector.add(replace(line, text=line.text[:end], hashes=hashes), constraint))
        if req := next(filter(None, reversed(added)), None):
            self._configure(req, [value for option, value in options if option == "--config-settings"])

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
        """Return a line's sha256 digests. As in pip, one ``--hash`` holds every package to hashes."""
        for value in values:
            if not re.fullmatch(r"sha256:[0-9a-fA-F]{64}|sha(384|512):\w+", value):
                raise bad_input(f"{place}: --hash {value}: expected sha256: and 64 hexadecimal digits.")
        digests = tuple(value.lower().removeprefix("sha256:") for value in values if value.startswith("sha256:"))
        if values and not digests:
            raise bad_input(f"{place}: only sha256 hashes can be verified.")
        if values and not self.request.settings.require_hashes:
            self.request.settings, self.first_hash = replace(self.request.settings, require_hashes=True), place
        return digests

    def _configure(self, req: Requirement, values: Sequence[str]) -> None:
        """Keep a line's ``--config-settings`` for its build backend."""
        settings = self.request.settings
        if more := [(req.url or req.name, *value.partition("=")[::2]) for value in values]:
            self.request.settings = replace(settings, config_settings=(*settings.config_settings, *more))


def located(location: PathLike, beside: Path | str = Path("here")) -> Path | str:
    """Return the path of a requirements file, or its URL if it is on a server. ``beside`` is the file that names it."""
    text = urljoin(beside, os.fspath(location)) if isinstance(beside, str) else os.fspath(location)
    if not is_url(text):
        return Path(beside).parent / os.path.expanduser(text)
    if isinstance(beside, str) and local_path(text):
        raise bad_input(f"{beside} names {text}, and a file on a server may not name one on this machine.")
    return local_path(as_url(text)) or text


def _folder_of(file: Path) -> Path:
    """Return the folder in which a repository's requirements file is meant to be used."""
    return file.parent.parent if file.parent.name == "requirements" else file.parent
