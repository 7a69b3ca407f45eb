"""The request, and the collector that adds single requirements to it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement, parse_declared
from wheelfit.catalog.sections import Section
from wheelfit.findings import Cause, Finding, Fix, bad_input, warning
from wheelfit.network import variables
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings, default_index, with_index
from wheelfit.request.lines import CondaEntry, Line, Lines
from wheelfit.request.parse import UNNAMED, parse_requirement
from wheelfit.request.pyproject import allows_python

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
    """The files' other settings that decide which versions are chosen, each as ``KEY=VALUE``."""
    overrides: dict[str, list[Requirement]] = field(default_factory=dict)
    """uv's overrides: by package, what replaces every declared requirement on it."""
    device: str | None = None
    """The build of torch that a file's authors had."""
    locked: list[Requirement] = field(default_factory=list)
    """The pins of ``poetry.lock``. They become constraints once the vendors' packages are known."""
    left_out: list[str] = field(default_factory=list)
    """The packages whose lines ``setup`` did not take as they are written in a dump."""
    from_conda: list[CondaEntry] = field(default_factory=list)
    """What the files take from conda. ``setup`` asks conda-forge for those that pip's index lacks."""
    if_refused: Fix | None = None
    """The advice for a refusal, where a file looks like a dump and was read as it is written."""
    has_blended_sections: bool = False
    """Whether a file's extras and groups do more than add requirements, so that none can be left out later."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(req.name for req in self.requirements))

    def forget(self, name: str) -> None:
        """Remove what the files say of a package. What the command line says stays."""
        self.constraints = [req for req in self.constraints if req.name != name]
        self.locked = [req for req in self.locked if req.name != name]
        self.requirements = [req for req in self.requirements if req.name != name or req.origin is not Origin.FILE]


@dataclass
class Collector:
    request: Request
    markers: Mapping[str, str]
    folder: Path = Path()
    """The folder to which the paths in requirements are relative."""
    overridden: frozenset[str] = frozenset()
    """The packages whose lines are not read, as ``--override`` takes their place."""
    sourced: set[str] = field(default_factory=set)
    """The packages that are already pinned to an index or a URL."""
    skipped: list[Requirement] = field(default_factory=list)
    """A bare requirement for each line of an overridden package."""

    def add(self, line: Line, constraint: bool) -> Requirement | None:
        """Add a requirement or a constraint, and return it. Return None if it is overridden or does not apply."""
        if line.name in self.overridden:
            if not constraint:
                self.skipped.append(Requirement(line.name))
            return None
        req = self.parse(line)
        if req is None:
            return None
        if constraint:
            self.request.constraints.append(req)
        else:
            self.request.requirements.append(req)
        return req

    def parse(self, line: Line) -> Requirement | None:
        """Return a line's requirement; None if it does not apply to the target."""
        prefix = f"{line.place}: " if line.place else ""
        text, label = _without_legacy_label(line.text.strip())
        if not self._applies(parse_declared(f"any;{text.rpartition(';')[2]}"), prefix):
            return None  # before its file is looked for
        parsed = parse_requirement(text, prefix, line.editable, self.folder)
        if not self._applies(parsed, prefix):
            return None
        if line.editable and not re.match(r"git\+|file:", parsed.url or ""):
            raise bad_input(f"{prefix}-e {text}: only a folder or a git+ URL can be editable.")
        req = _requirement(parsed, line)
        variables.allow(req.url or "")
        if label:
            self.request.legacy_labels.append((req, label))
        return req

    def _applies(self, parsed: Pep508 | None, prefix: str) -> bool:
        if parsed is None or parsed.marker is None:
            return True
        try:
            return parsed.marker.evaluate({**self.markers, "extra": ""})
        except (ValueError, KeyError) as error:
            raise bad_input(f"{prefix}the marker {parsed.marker} cannot be judged: {error}") from None

    def override(self, text: str) -> None:
        """Drop what the files say of a package, and take this requirement in its place."""
        name = canonicalize_name(parse_requirement(text, "--override: ").name)
        theirs = [req.sections for req in (*self.request.requirements, *self.skipped) if req.name == name]
        sections = frozenset[Section]().union(*theirs) if all(theirs) else frozenset()
        self.request.forget(name)
        if req := self.parse(Line(text, "--override")):
            self.request.requirements.append(replace(req, sections=sections))

    def add_other_parts(self, found: Lines) -> None:
        """Add all that a file has other than its requirements: indexes, hints and remarks."""
        self.pin_to_indexes(found.indexes)
        self.request.device = self.request.device or found.device
        self.request.remarks += found.remarks()
        self.request.from_conda += found.from_conda
        if found.python and not allows_python(found.python[0], self.markers["python_full_version"]):
            versions, place = found.python
            message = f"{place} asks for Python {versions}, and this is {self.markers['python_version']}."
            self.request.remarks.append(warning(Cause.CONFLICT, message))

    def pin_to_indexes(self, indexes: Mapping[str, IndexLocation]) -> None:
        """Pin packages to their indexes. If a package has two, the one that was read first wins."""
        settings = self.request.settings
        new = {name: index for name, index in indexes.items() if name not in self.sourced}
        self.sourced.update(new)
        for index in dict.fromkeys(new.values()):
            if index.location != (settings.configured_index or default_index()):  # that one is the machine's
                settings = with_index(settings, "", index.location)
        rules = replace(settings.rules, pinned={**settings.rules.pinned, **new})
        self.request.settings = replace(settings, rules=rules)


def _without_legacy_label(text: str) -> tuple[str, str | None]:
    """Return a pin without a label that makes it invalid, such as ``torch1.6.0+cu101``, and that label."""
    legacy = _LEGACY_PIN.fullmatch(text)
    if not legacy:
        return text, None
    name, label_of_latest, version, label, marker = legacy.groups("")
    if label_of_latest:
        return name + marker, label_of_latest
    return f"{name}=={version}{marker}", label


def _requirement(parsed: Pep508, line: Line) -> Requirement:
    origin = Origin.FILE if line.place else Origin.COMMAND_LINE
    req = Requirement.of(parsed, origin, line.place)
    if req.name == UNNAMED:
        req = replace(req, name="")
    if line.versions is not None:
        req = replace(req, specifier=line.versions)
    req = replace(req, hashes=frozenset(line.hashes), editable=line.editable)
    return replace(req, softness=line.softness, is_hint=line.is_hint)
