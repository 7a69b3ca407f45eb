"""Which of a project's requirements only its extras and groups have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from wheelfit.catalog.requirements import Requirement
from wheelfit.catalog.sections import Section, sections_named
from wheelfit.request.collector import Collector, Request
from wheelfit.request.lines import Line
from wheelfit.request.manifest import Manifest, ManifestReader
from wheelfit.request.pyproject import Sections

_Wanted = tuple[str, frozenset[str]]
"""A package, with its extras."""


@dataclass(frozen=True)
class Membership:
    """By package and extras, the sections that require it. What the project itself requires is not listed."""

    sections: Mapping[_Wanted, frozenset[Section]] = field(default_factory=dict)

    def marked(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the file's requirements, each with its sections."""
        return [replace(req, sections=self.sections.get(_wanted(req), frozenset())) for req in reqs]


def membership_in(reader: ManifestReader, whole: Manifest, collector: Collector) -> Membership | None:
    """Read a file once for each of the reader's sections, and return which section requires what.

    Return None if the sections do not simply add to the project's own requirements, as a pixi environment may not.
    """

    def wanted_in(lines: list[Line]) -> set[_Wanted]:
        trial = replace(collector, request=Request(), skipped=[])
        for line in lines:
            trial.add(line, constraint=False)
        return set(map(_wanted, (*trial.request.requirements, *trial.skipped)))

    sections = sections_named(reader.sections.extras, reader.sections.groups)
    if not sections:
        return Membership()
    own = wanted_in(reader.lines_with(Sections(), whole.settings))
    everything = wanted_in(whole.requirements.lines)
    found: dict[_Wanted, frozenset[Section]] = {}
    for section in sorted(sections):
        with_it = wanted_in(reader.lines_with(reader.sections.only(section), whole.settings))
        if not own <= with_it <= everything:
            return None
        for wanted in with_it - own:
            found[wanted] = found.get(wanted, frozenset()) | {section}
    return Membership(found)


def _wanted(req: Requirement) -> _Wanted:
    return req.name or req.url or "", req.extras
