"""What the user asks for: requirements on the command line, and in pip's requirements files."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any
from urllib.parse import urljoin

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Leeway, Origin, Requirement, applies, parse_declared
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, bad_input, warning
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, with_place
from wheelfit.network.urls import as_url, is_url, local_path
from wheelfit.options import PathLike
from wheelfit.request.conda import is_condas, read_conda_file
from wheelfit.request.freeze import of_another_machine, without_the_machine
from wheelfit.request.lines import Line, Lines, Repository
from wheelfit.request.manifest import SETUP_FILES, Backend, Manifest, ManifestReader, poetry_indexes
from wheelfit.request.parse import UNNAMED, parse_requirement
from wheelfit.request.pip_syntax import logical_lines, options_in, with_option
from wheelfit.request.precedence import in_order_of_precedence
from wheelfit.request.pyproject import Sections, allows_python
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.request.uv import UvProject, mentions_uv
from wheelfit.request.uv_config import UvConfig
from wheelfit.text import listed
from wheelfit.util.files import parse_user_toml, read_user_file

MAX_INCLUDE_DEPTH = 20
_NO_SECTIONS = Sections()
_NO_UV = UvConfig()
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
    locked: list[Requirement] = field(default_factory=list)
    """The pins of ``poetry.lock``. They become constraints once the vendors' packages are known."""
    left_out: list[str] = field(default_factory=list)
    """The packages whose lines ``setup`` did not take as they are written in a dump."""
    if_refused: Fix | None = None
    """The advice for a refusal, where a file looks like a dump and was read as it is written."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(req.name for req in self.requirements))


def _no_download(url: str, settings: PipSettings) -> str:
    raise bad_input(f"{url} is not on this machine.")


def _no_backend(folder: Path, settings: PipSettings) -> str:
    raise bad_input(f"Only its build backend can tell what {folder} requires.")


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
    backend: Backend = _no_backend,
    relaxes: bool = False,
    setup_options: Sequence[str] = (),
    uv: UvConfig = _NO_UV,
) -> Request:
    """Read a request. Only if it ``relaxes``, as ``setup`` does, may a line of one of pip's files give way.

    ``setup_options`` aim the ``setup`` command that is advised for a dump. ``uv`` is laid over ``settings`` already.
    """
    reader = _Reader(Request(settings=settings), markers, sections, download, backend, edited, relaxes, setup_options)
    reader.overridden = {Line(text.strip(), "").name for text in overrides}
    reader.take_uv(uv)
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
    reader.apply_overrides()
    reader.follow_folders()
    reader.overridden = set()
    for text in overrides:
        reader.override(text)
    reader.request.own_constraints = len(reader.request.constraints)
    for line, where in uv.lines("constraint-dependencies", of_project=False):
        reader.add(line, where, constraint=True)
    for location in settings.constraints:
        reader.include(located(location), "pip's constraint setting", True)
    if reader.request.settings.require_hashes:
        _require_hashes(reader.request.requirements, reader.request, reader.first_hash)
    return reader.request


def _require_hashes(requirements: Sequence[Requirement], request: Request, first_hash: str) -> None:
    hashed = {req.name for req in (*requirements, *request.constraints, *request.locked) if req.has_hash}
    if req := next((req for req in requirements if req.name not in hashed), None):
        why = f"the --hash at {first_hash} turns on --require-hashes, which" if first_hash else "--require-hashes"
        raise bad_input(f"{req.sentence()}, and {why} takes no package that has no --hash.")


def is_project_file(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".toml") and (os.path.exists(name) or "pyproject" in os.fspath(name))


class _Reader:
    def __init__(
        self,
        request: Request,
        markers: Mapping[str, str],
        sections: Sections,
        download: Download,
        backend: Backend,
        edited: Mapping[Path, str],
        relaxes: bool,
        setup_options: Sequence[str],
    ) -> None:
        self._sections, self._download, self._backend = sections, download, backend
        self._relaxes, self._setup_options = relaxes, setup_options
        self._repository: Repository | None = None
        self.overridden: set[str] = set()
        """The packages whose lines are not read, as ``--override`` takes their place."""
        self.first_hash = ""
        """The place of the ``--hash`` that turned on ``--require-hashes``."""
        self.request = request
        self._markers = markers
        self._open: list[str] = []
        self._edited = {path.resolve(): text for path, text in edited.items()}
        self._sourced: set[str] = set()
        self._uv = _NO_UV
        self._folder = Path()
        """What the paths of requirements start from."""

    def add(
        self,
        text: str,
        place: str,
        constraint: bool,
        hashes: Sequence[str] = (),
        editable: bool = False,
        leeway: Leeway = Leeway.NONE,
        versions: SpecifierSet | None = None,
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
                leeway=leeway,
                specifier=requirement.specifier if versions is None else versions,
            )
            req = replace(req, name="") if req.name == UNNAMED else req
            variables.allow(req.url or "")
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
        request.locked = [req for req in request.locked if req.name != name]
        request.requirements = [r for r in request.requirements if r.name != name or r.origin is not Origin.FILE]
        self.add(text, "--override", constraint=False)

    def include(self, file: Path | str, place: str, constraint: bool) -> None:
        if isinstance(file, str):
            variables.allow(file)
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
            self._lines(read_conda_file(text, str(file), self._markers["sys_platform"]), file, constraint)
        else:
            self._pips([Line(line, f"{file}:{number}") for number, line in logical_lines(text)], file, constraint)
        self._open.pop()

    def _pips(self, lines: list[Line], file: Path | str, constraint: bool) -> None:
        """Read one of pip's files. Outside ``setup``, looking like a dump changes only the advice for a refusal."""
        request, platform = self.request, self._markers["sys_platform"]
        if self._relaxes:
            found = without_the_machine(lines, platform)
            kept = {line.text for line in found.lines}
            request.left_out += [line.name for line in lines if line.text not in kept]
            self._lines(found, file, constraint)
            return
        foreign = [line for line in of_another_machine(lines, platform) if line.name not in self.overridden]
        if foreign and isinstance(file, Path) and not constraint:
            names = listed((line.name for line in foreign), 3)
            text = f"{file} looks like a dump of another machine's packages ({names}). To take what this one can have"
            command = "setup", str(_folder_of(file)), "-r", str(file), *self._setup_options
            request.if_refused = Fix(text, command, is_whole=True)
        try:
            self._lines(Lines(lines), file, constraint)
        except WheelfitError as error:
            if request.if_refused and any(str(error).startswith(f"{line.place}:") for line in foreign):
                raise WheelfitError(error.findings[0].with_fix(request.if_refused)) from None
            raise

    def repository(self, repository: Repository) -> None:
        """Read the parts of a repository, each on its own, and settle what they disagree on."""
        request, before = self.request, self.request.requirements
        parts: list[list[Requirement]] = []
        hints = [line if self._relaxes else replace(line, leeway=Leeway.NONE) for line in repository.hints.lines]
        in_order: list[Lines | Path] = [
            Lines(repository.trees),
            *repository.files,
            replace(repository.hints, lines=hints),
        ]
        self._repository = repository
        for part in in_order:
            request.requirements = []
            if isinstance(part, Path):
                self._part(part)
            else:
                self._lines(part, Path(), False)
            paths = ((req, local_path(req.url or "")) for req in request.requirements)
            parts.append([req for req, path in paths if not (path and repository.is_skipped(path))])
        kept, remarks = in_order_of_precedence(parts, repository.own, request.overrides)
        request.requirements, self._folder = [*before, *kept], Path()
        request.remarks += [*repository.remarks, *remarks]
        self._repository = None

    def _part(self, file: Path) -> None:
        """Read one file of a repository. Its hashes hold for it alone, as the tree's folders can have none."""
        request, self._folder = self.request, _folder_of(file)
        was_required, first_hash = request.settings.require_hashes, self.first_hash
        self.include(file, "", constraint=False)
        if self.first_hash != first_hash:
            _require_hashes(request.requirements, request, self.first_hash)
            request.settings, self.first_hash = replace(request.settings, require_hashes=was_required), first_hash

    def _lines(self, found: Lines, file: Path | str, constraint: bool) -> None:
        request, folder = self.request, self._folder
        if isinstance(file, Path) and file.suffix in (".yml", ".yaml"):
            self._folder = file.parent  # conda runs pip there
        for line in found.lines:
            if line.name not in self.overridden:
                self._line(line, file, constraint)
        self._tie(found.indexes)
        request.device, self._folder = request.device or found.device, folder
        request.remarks += found.remarks()
        if found.python and not allows_python(found.python[0], self._markers["python_full_version"]):
            message = (
                f"{found.python[1]} asks for Python {found.python[0]}, and this is {self._markers['python_version']}."
            )
            request.remarks.append(warning(Cause.CONFLICT, message))

    def _manifest(self, text: str, file: Path) -> tuple[Manifest, dict[str, Any]]:
        """Read a project's file, and return its tables too."""
        if file.name not in SETUP_FILES:
            values = parse_user_toml(text, file)
        elif self._repository and (project := self._repository.literals(file)):
            values = {"project": project}
        else:
            values = {}
        needs_fresh_lock = not (self._repository or file.resolve() in self._edited)
        reader = ManifestReader(
            TomlPlaces(file, text), values, self._sections, self._markers, self._backend, needs_fresh_lock
        )
        return reader.read(self.request.settings), values

    def _take(self, manifest: Manifest, file: Path, constraint: bool) -> None:
        request = self.request
        request.settings = manifest.settings
        self._lines(manifest.requirements, file, constraint)
        self._lines(manifest.constraints, file, constraint=True)
        for req in self._apart(manifest.overrides, file):
            request.overrides.setdefault(req.name, []).append(req)
        locked = self._apart(manifest.locked, file)
        request.locked += locked
        urls = {req.name: req.url for req in locked if req.url}  # a branch is at its locked commit
        request.requirements = [replace(r, url=urls.get(r.name, r.url)) if r.url else r for r in request.requirements]
        if locked:
            pins = "\n".join(sorted(f"{req.name} {req.specifier} {sorted(req.hashes)}" for req in locked))
            pins += "".join(sorted(url.rpartition("@")[2] for url in urls.values() if url.startswith("git+")))
            request.stated.append(f"poetry.lock={hashlib.sha256(pins.encode()).hexdigest()[:16]}")

    def _apart(self, found: Lines, file: Path) -> list[Requirement]:
        """Read lines that are neither requirements nor constraints."""
        count = len(self.request.constraints)
        self._lines(found, file, constraint=True)
        reqs, self.request.constraints = self.request.constraints[count:], self.request.constraints[:count]
        return reqs

    def _tie(self, indexes: Mapping[str, Place]) -> None:
        """Tie packages to their indexes. Of two for one package, the one that was read first holds."""
        settings, pinned = self.request.settings, dict(self.request.settings.rules.pinned)
        new = {name: place for name, place in indexes.items() if name not in self._sourced}
        self._sourced.update(new)
        for place in dict.fromkeys(new.values()):
            settings = with_place(settings, "", place.location)
        self.request.settings = replace(settings, rules=replace(settings.rules, pinned=pinned | new))

    def _project(self, text: str, file: Path, constraint: bool) -> None:
        """Read a project's file, with its settings for uv and those of its workspace."""
        request = self.request
        manifest, values = self._manifest(text, file)
        self._take(manifest, file, constraint)
        project = UvProject.of(file, values)
        more = self._uv.beyond(project)
        request.settings = more.laid_over(request.settings)
        self.take_uv(more)
        self._uv.refuse_unsupported()
        self.apply_overrides()
        self._sources(project, self._sections)

    def take_uv(self, uv: UvConfig) -> None:
        """Take in what uv's configuration says of requirements. This machine's constraints come later, with pip's."""
        request, self._uv = self.request, self._uv.joined(uv)
        request.stated += uv.stated()
        request.remarks += uv.remarks()
        request.device = request.device or uv.device()
        for line, where in uv.lines("constraint-dependencies", of_project=True):
            self.add(line, where, constraint=True)
        for line, where in uv.lines("override-dependencies"):
            name = canonicalize_name(parse_requirement(line, f"{where}: ").name)
            standing = request.overrides.setdefault(name, [])
            if self.add(line, where, constraint=True):
                standing.append(request.constraints.pop())
        request.overrides |= {canonicalize_name(name): [] for name, _ in uv.lines("exclude-dependencies")}

    def apply_overrides(self) -> None:
        """Put the overrides in place of what files ask for. A package that has been given its source keeps that."""
        kept = []
        for old in self.request.requirements:
            is_settled = old.origin is not Origin.FILE or (old.url and old.name in self._sourced)
            standing = [old] if is_settled else self.request.overrides.get(old.name, [old])
            kept += [replace(new, extras=new.extras | old.extras) for new in standing]
        self.request.requirements = list(dict.fromkeys(kept))

    def follow_folders(self) -> None:
        """Apply the uv and Poetry sources of the folders that are asked for, and of those that these lead to."""
        seen: set[Path] = set()
        while folders := [
            path
            for req in (*self.request.requirements, *self.request.constraints)
            if (path := local_path(req.url or "")) and path not in seen and (path / "pyproject.toml").is_file()
        ]:
            seen.add(folders[0])
            if mentions_uv(folders[0]) and (project := UvProject.at(folders[0])):
                self._sources(project, _NO_SECTIONS)
            self._tie(poetry_indexes(folders[0] / "pyproject.toml", self._markers, self.request.settings))

    def _sources(self, project: UvProject, sections: Sections) -> None:
        """Tie packages to their sources. Of two for one package, the one that was read first holds."""
        request = self.request
        for owner, (name, source, editable) in self._uv.sources(project, sections, self._markers):
            if name in self._sourced:
                continue
            if isinstance(source, Place):
                self._tie({name: source})
                continue
            self._sourced.add(name)
            if tied := self.add(f"{name} @ {source}", f"{owner.table.file} (tool.uv.sources)", True, editable=editable):
                request.requirements = [
                    replace(req, url=tied.url, editable=editable, specifier=tied.specifier)
                    if req.name == name and not req.url
                    else req
                    for req in request.requirements
                ]

    def _line(self, line: Line, file: Path | str, constraint: bool) -> None:
        text, place = line.text, line.place
        split = re.search(r"^-|(?<=\s)--?[a-zC]", text)
        requirement, options = (text[: split.start()], text[split.start() :]) if split else (text, "")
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
        if hashes and not self.request.settings.require_hashes:  # as in pip
            self.request.settings, self.first_hash = replace(self.request.settings, require_hashes=True), place
        if requirement.strip():
            hashed = [*usable, *line.hashes]
            req = self.add(requirement, place, constraint, hashed, line.editable, line.leeway, line.versions)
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


def _folder_of(file: Path) -> Path:
    """Return the folder in which a repository's requirements file is meant to be used."""
    return file.parent.parent if file.parent.name == "requirements" else file.parent
