"""What the user asks for: requirements on the command line, and in pip's requirements files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from urllib.parse import urljoin

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Leeway, Origin, Requirement, applies, parse_declared
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, Finding, bad_input, warning
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, with_place
from wheelfit.network.urls import as_url, is_url, local_path
from wheelfit.options import PathLike
from wheelfit.request.conda import is_condas, read_conda_file
from wheelfit.request.freeze import without_the_machine
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.older_projects import SETUP_FILES, project_values
from wheelfit.request.parse import UNNAMED, parse_requirement
from wheelfit.request.pip_syntax import logical_lines, options_in, with_option
from wheelfit.request.precedence import in_order_of_precedence
from wheelfit.request.pyproject import Sections, project_requirements
from wheelfit.request.uv import UvSettings, mentions_uv
from wheelfit.util.files import read_user_file

MAX_INCLUDE_DEPTH = 20
_NO_SECTIONS = Sections()
_LEGACY_PIN = re.compile(r"([\w.-]+\s*)==\s*(?:latest\+([\w.+]+)|([\w.]+)\+([\w.]+\+[\w.+]+))\s*(;.*)?")


@dataclass
class Request:
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    own_constraints: int = 0
    """How many of the constraints the user named. The rest come from pip's settings."""
    settings: PipSettings = field(default_factory=PipSettings)
    """pip's settings, with the options in the files applied."""
    legacy_labels: list[tuple[Requirement, str]] = field(default_factory=list)
    """The labels that had to be taken off pins to make them valid, such as ``torch1.6.0+cu101``."""
    remarks: list[Finding] = field(default_factory=list)
    stated: list[str] = field(default_factory=list)
    """uv's other settings that decide which versions are chosen, each as ``KEY=VALUE``."""
    overrides: dict[str, list[Requirement]] = field(default_factory=dict)
    """uv's: by package, what stands in for every declared requirement on it."""
    device: str | None = None
    """The build of torch that a file's authors had."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(req.name for req in self.requirements))


def _no_download(url: str, settings: PipSettings) -> str:
    raise bad_input(f"{url} is not on this machine.")


Download = Callable[[str, PipSettings], str]
"""Gives the text of a requirements file on a server."""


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
) -> Request:
    reader = _Reader(Request(settings=settings), markers, sections, download, edited)
    files = [*(Path(text) for text in requirements if is_project_file(text)), *files]
    has_sections = any(is_project_file(file) or os.path.isdir(file) or Path(file).name in SETUP_FILES for file in files)
    if (sections.extras or sections.groups) and not has_sections:
        raise bad_input("--extra and --group choose from a pyproject.toml, and none was named.")
    for text in requirements:
        if not is_project_file(text):
            reader.add(text, "", constraint=False)
    for text in editables:
        reader.add(text, "", constraint=False, editable=True)
    for file in files:
        if survey and isinstance(file, Path) and file.is_dir():
            reader.repository(survey(file))
        else:
            reader.include(file, "", constraint=False)
    for file in constraint_files:
        reader.include(file, "", constraint=True)
    reader.follow_folders()
    for text in overrides:
        reader.override(text)
    reader.request.own_constraints = len(reader.request.constraints)
    for location in settings.constraints:
        reader.include(located(location), "pip's constraint setting", True)
    if reader.request.settings.require_hashes:
        _require_hashes(reader.request)
    return reader.request


def _require_hashes(request: Request) -> None:
    hashed = {req.name for req in (*request.requirements, *request.constraints) if req.has_hash}
    if req := next((req for req in request.requirements if req.name not in hashed), None):
        raise bad_input(f"{req.sentence()}, and --require-hashes takes no package that has no --hash.")


def is_project_file(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".toml") and (os.path.exists(name) or "pyproject" in os.fspath(name))


class _Reader:
    def __init__(
        self,
        request: Request,
        markers: Mapping[str, str],
        sections: Sections,
        download: Download,
        edited: Mapping[Path, str],
    ) -> None:
        self._sections, self._download = sections, download
        self.request = request
        self._markers = markers
        self._open: list[str] = []
        self._edited = {path.resolve(): text for path, text in edited.items()}
        self._sourced: set[str] = set()
        self._folder = Path()
        """What the paths of requirements start from."""

    def add(
        self, text: str, place: str, constraint: bool, hashes: Sequence[str] = (), editable: bool = False
    ) -> Requirement | None:
        text, prefix = text.strip(), f"{place}: " if place else ""
        if not place and re.search(r"\.(txt|in)$", text) and (os.path.isfile(text) or "requirements" in text):
            raise bad_input(f"{text} looks like a requirements file, and those follow -r.")
        if legacy := _LEGACY_PIN.fullmatch(text):
            text = legacy[1] + (f"=={legacy[3]}" if legacy[3] else "") + (legacy[5] or "")
        if (marker := parse_declared(f"any;{text.rpartition(';')[2]}")) and not applies(marker, self._markers):
            return None  # before its file is looked for
        requirement = parse_requirement(text, prefix, editable, self._folder)
        if applies(requirement, self._markers):
            req = replace(
                Requirement.of(requirement, Origin.FILE if place else Origin.COMMAND_LINE, place),
                hashes=frozenset(hashes),
                editable=editable,
            )
            req = replace(req, name="") if req.name == UNNAMED else req
            if editable and not re.match(r"git\+|file:", req.url or ""):
                raise bad_input(f"{prefix}-e {text}: only a folder or a git+ URL can be editable.")
            (self.request.constraints if constraint else self.request.requirements).append(req)
            self.request.legacy_labels += [(req, legacy[2] or legacy[4])] if legacy else []
            return req
        return None

    def override(self, text: str) -> None:
        """Drop what the files say of a package, and take this requirement in its place."""
        request, name = self.request, canonicalize_name(parse_requirement(text, "--override: ").name)
        request.constraints = [req for req in request.constraints if req.name != name]
        request.requirements = [r for r in request.requirements if r.name != name or r.origin is not Origin.FILE]
        self.add(text, "--override", constraint=False)

    def include(self, file: Path | str, place: str, constraint: bool) -> None:
        text = read_user_file(file, place) if isinstance(file, Path) else self._download(file, self.request.settings)
        if isinstance(file, Path) and (is_project_file(file) or file.name in SETUP_FILES):
            self._project(self._edited.get(file.resolve(), text), file, constraint)
            return
        if (real := os.path.realpath(file) if isinstance(file, Path) else file) in self._open:
            raise bad_input(f"{place}: {file} includes itself.")
        if len(self._open) >= MAX_INCLUDE_DEPTH:
            raise bad_input(f"{place}: files include each other more than {MAX_INCLUDE_DEPTH} deep.")
        if not text.strip() and not place:
            self.request.remarks.append(warning(Cause.BAD_INPUT, f"{file} is empty."))
        self._open.append(real)
        if is_condas(str(file), text):
            self._lines(read_conda_file(text, str(file)), file, constraint)
        else:
            lines = [Line(line, f"{file}:{number}") for number, line in logical_lines(text)]
            self._lines(without_the_machine(lines), file, constraint)
        self._open.pop()

    def repository(self, repository: Repository) -> None:
        """Read the parts of a repository, each on its own, and settle what they disagree on."""
        request, before = self.request, self.request.requirements
        parts: list[list[Requirement]] = []
        in_order: list[Lines | Path] = [Lines(repository.trees), *repository.files, repository.hints]
        for part in in_order:
            request.requirements = []
            if isinstance(part, Path):
                self._folder = part.parent if part.parent.name != "requirements" else part.parent.parent
                self.include(part, "", constraint=False)
            else:
                self._lines(part, Path(), False)
            paths = ((req, local_path(req.url or "")) for req in request.requirements)
            parts.append([req for req, path in paths if not (path and repository.is_skipped(path))])
        kept, remarks = in_order_of_precedence(parts, repository.own, request.overrides)
        request.requirements, self._folder = [*before, *kept], Path()
        request.remarks += [*repository.remarks, *remarks]

    def _lines(self, found: Lines, file: Path | str, constraint: bool) -> None:
        request, folder = self.request, self._folder
        if isinstance(file, Path) and file.suffix in (".yml", ".yaml"):
            self._folder = file.parent  # conda runs pip there
        for line in found.lines:
            count = len(request.requirements)
            self._line(line.text, file, line.place, constraint)
            if line.leeway is not Leeway.NONE:
                request.requirements[count:] = [replace(r, leeway=line.leeway) for r in request.requirements[count:]]
        request.device, self._folder = request.device or found.device, folder
        request.remarks += found.remarks()
        if found.python and not supports_python(str(found.python[0]), self._markers["python_full_version"]):
            message = (
                f"{found.python[1]} asks for Python {found.python[0]}, and this is {self._markers['python_version']}."
            )
            request.remarks.append(warning(Cause.CONFLICT, message))

    def _project(self, text: str, file: Path, constraint: bool) -> None:
        """Read a ``pyproject.toml``, with its settings for uv and those of its workspace."""
        values, request = project_values(text, file), self.request
        for requirement, where in project_requirements(values, file, self._sections, self._markers):
            self.add(requirement, _with_line(where, file, text, requirement), constraint)
        own = UvSettings.of(file, values)
        for uv in [own] if own.root is own else [own, own.root]:
            uv.refuse_unsupported()
            request.settings = uv.laid_over(request.settings)
            request.stated += [
                f"{k}={uv.table.values[k]}" for k in ("exclude-newer", "prerelease") if k in uv.table.values
            ]
            for line, where in uv.lines("constraint-dependencies"):
                self.add(line, where, constraint=True)
            for line, where in uv.lines("override-dependencies"):
                name = canonicalize_name(parse_requirement(line, f"{where}: ").name)
                standing = request.overrides.setdefault(name, [])
                standing += [request.constraints.pop()] if self.add(line, where, constraint=True) else []
            request.overrides |= {canonicalize_name(name): [] for name, _ in uv.lines("exclude-dependencies")}
        request.requirements = [
            replace(new, extras=new.extras | old.extras)
            for old in request.requirements
            for new in (request.overrides.get(old.name, [old]) if old.origin is Origin.FILE else [old])
        ]
        self._sources(own, self._sections)

    def follow_folders(self) -> None:
        """Apply the uv sources of the folders that are asked for, and of those that these lead to."""
        seen: set[Path] = set()
        while folders := [
            path
            for req in (*self.request.requirements, *self.request.constraints)
            if (path := local_path(req.url or "")) and path not in seen and mentions_uv(path)
        ]:
            seen.add(folders[0])
            if uv := UvSettings.at(folders[0]):
                self._sources(uv, _NO_SECTIONS)

    def _sources(self, own: UvSettings, sections: Sections) -> None:
        """Tie packages to their sources. Of two for one package, the one that was read first holds."""
        request = self.request
        for uv in (own, own.root):
            for name, source, editable in uv.sources(sections, self._markers):
                if name in self._sourced:
                    continue
                self._sourced.add(name)
                if isinstance(source, Place):
                    settings = with_place(request.settings, "", source.location)
                    request.settings = replace(
                        settings, rules=replace(settings.rules, pinned={**settings.rules.pinned, name: source})
                    )
                elif tied := self.add(
                    f"{name} @ {source}", f"{uv.table.file} (tool.uv.sources)", True, editable=editable
                ):
                    request.requirements = [
                        replace(req, url=tied.url, editable=editable, specifier=tied.specifier)
                        if req.name == name and not req.url
                        else req
                        for req in request.requirements
                    ]

    def _line(self, line: str, file: Path | str, place: str, constraint: bool) -> None:
        split = re.search(r"^-|(?<=\s)--?[a-zC]", line)
        requirement, options = (line[: split.start()], line[split.start() :]) if split else (line, "")
        hashes, configs, req = [], [], None
        for option, value in options_in(options, place):
            if option == "--hash":
                if not re.fullmatch(r"sha256:[0-9a-fA-F]{64}|sha(384|512):\w+", value):
                    raise bad_input(f"{place}: --hash {value}: expected sha256: and 64 hexadecimal digits.")
                hashes.append(value.lower())
            elif option in ("--requirement", "--constraint"):
                self.include(located(value, file), place, constraint or option == "--constraint")
            elif option == "--editable":
                req = self.add(value, place, constraint, editable=True)
            elif option == "--config-settings":
                configs.append(value.partition("=")[::2])
            elif option == "--no-binary":
                message = f"{place}: --no-binary is ignored: wheelfit takes a wheel wherever one fits."
                self.request.remarks.append(warning(Cause.BAD_INPUT, message))
            else:
                self.request.settings = with_option(
                    self.request.settings, option, value, file.parent if isinstance(file, Path) else Path()
                )
        usable = [digest.removeprefix("sha256:") for digest in hashes if digest.startswith("sha256:")]
        if hashes and not usable:
            raise bad_input(f"{place}: only sha256 hashes can be verified.")
        if requirement.strip():
            req = self.add(requirement, place, constraint, usable)
        if req and configs:
            more = ((req.url or req.name, key, value) for key, value in configs)
            self.request.settings = replace(
                self.request.settings, config_settings=(*self.request.settings.config_settings, *more)
            )


def located(location: PathLike, beside: Path | str = Path("here")) -> Path | str:
    """Give the path of a requirements file, or its URL if it is on a server. ``beside`` is the file that names it."""
    text = urljoin(beside, os.fspath(location)) if isinstance(beside, str) else os.fspath(location)
    if not is_url(text):
        return Path(beside).parent / os.path.expanduser(text)
    if isinstance(beside, str) and local_path(text):
        raise bad_input(f"{beside} names {text}, and a file on a server may not name one on this machine.")
    return local_path(as_url(text)) or text


def _with_line(place: str, file: Path, text: str, requirement: str) -> str:
    """Add to a place in a project's file the first line on which an entry begins with that name."""
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    found = re.search(rf"""(^[ \t]*|["']){re.escape(name)}(?![\w.-])""", text, re.MULTILINE) if name else None
    return place.replace(str(file), f"{file}:{text.count(chr(10), 0, found.end()) + 1}", 1) if found else place
