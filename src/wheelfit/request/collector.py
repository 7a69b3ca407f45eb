"""The request, and the putting of single requirements into it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement, parse_declared
from wheelfit.findings import Cause, Finding, Fix, bad_input, warning
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, default_index, with_place
from wheelfit.request.lines import Line, Lines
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


@dataclass
class Collector:
    request: Request
    markers: Mapping[str, str]
    folder: Path = Path()
    """What the paths of requirements start from."""
    overridden: frozenset[str] = frozenset()
    """The packages whose lines are not read, as ``--override`` takes their place."""
    sourced: set[str] = field(default_factory=set)
    """The packages that have been given their source."""

    def add(self, line: Line, constraint: bool) -> Requirement | None:
        """Add a requirement or a constraint, if it applies to the target."""
        if line.name in self.overridden or not (req := self.parse(line)):
            return None
        (self.request.constraints if constraint else self.request.requirements).append(req)
        return req

    def parse(self, line: Line) -> Requirement | None:
        """Return a line's requirement; None if it does not apply to the target."""
        text, prefix = line.text.strip(), f"{line.place}: " if line.place else ""
        text, label = _without_legacy_label(text)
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
        request, name = self.request, canonicalize_name(parse_requirement(text, "--override: ").name)
        request.constraints = [req for req in request.constraints if req.name != name]
        request.locked = [req for req in request.locked if req.name != name]
        request.requirements = [r for r in request.requirements if r.name != name or r.origin is not Origin.FILE]
        if req := self.parse(Line(text, "--override")):
            request.requirements.append(req)

    def take_the_rest(self, found: Lines) -> None:
        """Take in all that was found beside the lines: indexes, hints and remarks."""
        self.tie(found.indexes)
        self.request.device = self.request.device or found.device
        self.request.remarks += found.remarks()
        if found.python and not allows_python(found.python[0], self.markers["python_full_version"]):
            versions, place = found.python
            message = f"{place} asks for Python {versions}, and this is {self.markers['python_version']}."
            self.request.remarks.append(warning(Cause.CONFLICT, message))

    def tie(self, indexes: Mapping[str, Place]) -> None:
        """Tie packages to their indexes. Of two for one package, the one that was read first holds."""
        settings = self.request.settings
        new = {name: place for name, place in indexes.items() if name not in self.sourced}
        self.sourced.update(new)
        for place in dict.fromkeys(new.values()):
            if place.location != (settings.configured_index or default_index()):  # that one is the machine's
                settings = with_place(settings, "", place.location)
        self.request.settings = replace(
            settings, rules=replace(settings.rules, pinned={**settings.rules.pinned, **new})
        )


def _without_legacy_label(text: str) -> tuple[str, str | None]:
    """Take off a pin a label that makes it invalid, such as ``torch1.6.0+cu101``."""
    legacy = _LEGACY_PIN.fullmatch(text)
    if not legacy:
        return text, None
    return legacy[1] + (f"=={legacy[3]}" if legacy[3] else "") + (legacy[5] or ""), legacy[2] or legacy[4]


def _requirement(parsed: Pep508, line: Line) -> Requirement:
    req = Requirement.of(parsed, Origin.FILE if line.place else Origin.COMMAND_LINE, line.place)
    return replace(
        req,
        name="" if req.name == UNNAMED else req.name,
        specifier=req.specifier if line.versions is None else line.versions,
        hashes=frozenset(line.hashes),
        editable=line.editable,
        leeway=line.leeway,
    )
