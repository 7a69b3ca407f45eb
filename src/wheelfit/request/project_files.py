"""Adding to a request what projects' files say, with the settings for uv that apply to them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.catalog.sections import sections_named
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import local_path
from wheelfit.request.collector import Collector, Request
from wheelfit.request.lines import Line
from wheelfit.request.manifest import Backend, Manifest, ManifestReader, poetry_indexes
from wheelfit.request.optional import membership_in
from wheelfit.request.parse import parse_requirement
from wheelfit.request.pyproject import Sections
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.request.uv import UvProject, UvSource
from wheelfit.request.uv_config import UvConfig

_NO_SECTIONS = Sections()


@dataclass
class ProjectReader:
    collector: Collector
    sections: Sections
    backend: Backend
    uv: UvConfig = field(default_factory=UvConfig)
    """All of uv's configuration that has been taken in."""

    def read(self, file: Path, text: str, values: dict[str, Any], constraint: bool, needs_fresh_lock: bool) -> None:
        """Read a project's file, whose tables are ``values``, with its settings for uv and those of its workspace."""
        request = self.collector.request
        markers = self.collector.markers
        backend = _asked_once(self.backend)
        reader = ManifestReader(TomlPlaces(file, text), values, self.sections, markers, backend, needs_fresh_lock)
        manifest = reader.read(request.settings)
        self._take_with_sections(reader, manifest, constraint)
        project = UvProject.of(file, values)
        more = self.uv.beyond(project)
        request.settings = more.laid_over(request.settings)
        self.take_uv(more)
        self.uv.refuse_unsupported()
        self.apply_overrides()
        self._sources(project, self.sections)

    @contextmanager
    def taking(self, extras: Sequence[str]) -> Iterator[None]:
        """Read further extras in the block. What they require belongs to no section, so no lock makes it optional."""
        asked = self.sections
        self.sections = replace(asked, extras=[*asked.extras, *extras])
        yield
        self.sections = asked
        implied = sections_named(extras, ())
        reqs = self.collector.request.requirements
        reqs[:] = [req if req.sections.isdisjoint(implied) else replace(req, sections=frozenset()) for req in reqs]

    def _take(self, manifest: Manifest, constraint: bool) -> None:
        collector = self.collector
        request = collector.request
        request.settings = manifest.settings
        for line in manifest.requirements.lines:
            collector.add(line, constraint)
        for line in manifest.constraints.lines:
            collector.add(line, constraint=True)
        for req in filter(None, map(collector.parse, manifest.overrides.lines)):
            request.overrides.setdefault(req.name, []).append(req)
        self._take_lock(list(filter(None, map(collector.parse, manifest.locked.lines))))
        for found in (manifest.requirements, manifest.constraints, manifest.overrides, manifest.locked):
            collector.add_other_parts(found)

    def _take_with_sections(self, reader: ManifestReader, manifest: Manifest, constraint: bool) -> None:
        """Take a manifest, and give its requirements the extras and groups that have them."""
        collector = self.collector
        starts = [(reqs, len(reqs)) for reqs in (collector.request.requirements, collector.skipped)]
        self._take(manifest, constraint)
        membership = membership_in(reader, manifest, collector)
        if membership is None:
            collector.request.has_blended_sections = True
            return
        for reqs, start in starts:
            reqs[start:] = membership.marked(reqs[start:])

    def _take_lock(self, locked: list[Requirement]) -> None:
        """Add the pins of a poetry.lock. Our own lock keeps only their digest, as they can be thousands of hashes."""
        if not locked:
            return
        request = self.collector.request
        request.stated.append(f"poetry.lock={_digest(locked)}")
        request.locked += locked
        urls = {req.name: req.url for req in locked if req.url}
        for position, req in enumerate(request.requirements):
            if req.url and req.name in urls:  # a branch is at its locked commit
                request.requirements[position] = replace(req, url=urls[req.name])

    def take_uv(self, uv: UvConfig) -> None:
        """Add what uv's configuration says of requirements. This machine's constraints come later, with pip's."""
        self.uv = self.uv.joined(uv)
        request = self.collector.request
        request.stated += uv.stated()
        request.remarks += uv.remarks(request.settings)
        request.device = request.device or uv.device()
        for text, place in uv.lines("constraint-dependencies", of_project=True):
            self.collector.add(Line(text, place), constraint=True)
        self._take_uv_overrides(uv)

    def _take_uv_overrides(self, uv: UvConfig) -> None:
        overrides = self.collector.request.overrides
        for text, place in uv.lines("override-dependencies"):
            name = canonicalize_name(parse_requirement(text, f"{place}: ").name)
            replacements = overrides.setdefault(name, [])
            if req := self.collector.parse(Line(text, place)):
                replacements.append(req)
        for excluded, _ in uv.lines("exclude-dependencies"):
            overrides[canonicalize_name(excluded)] = []

    def apply_overrides(self) -> None:
        """Replace what files ask for with the overrides."""
        request = self.collector.request
        kept = []
        for old in request.requirements:
            for new in self._replacements(old):
                kept.append(replace(new, extras=new.extras | old.extras, sections=old.sections))
        request.requirements = list(dict.fromkeys(kept))

    def _replacements(self, req: Requirement) -> list[Requirement]:
        """Return the overrides for a requirement, or else itself. A package that is pinned to a URL keeps that."""
        if req.origin is not Origin.FILE or (req.url and req.name in self.collector.sourced):
            return [req]
        return self.collector.request.overrides.get(req.name, [req])

    def follow_folders(self) -> None:
        """Apply the uv and Poetry sources of the folders that are asked for, and of those that these lead to."""
        request = self.collector.request
        seen: set[Path] = set()
        while folder := next((path for path in _project_folders(request) if path not in seen), None):
            seen.add(folder)
            if project := UvProject.with_settings_at(folder):
                self._sources(project, _NO_SECTIONS)
            indexes = poetry_indexes(folder / "pyproject.toml", self.collector.markers, request.settings)
            self.collector.pin_to_indexes(indexes)

    def _sources(self, project: UvProject, sections: Sections) -> None:
        """Pin packages to their uv sources. If a package has two, the one that was read first wins."""
        for source in self.uv.sources(project, sections, self.collector.markers):
            if source.name in self.collector.sourced:
                continue
            if isinstance(source.origin, IndexLocation):
                self.collector.pin_to_indexes({source.name: source.origin})
            else:
                self._pin_to_url(source)

    def _pin_to_url(self, source: UvSource) -> None:
        self.collector.sourced.add(source.name)
        line = Line(f"{source.name} @ {source.origin}", f"{source.file} (tool.uv.sources)", editable=source.editable)
        pin = self.collector.add(line, constraint=True)
        if pin is None:
            return
        requirements = self.collector.request.requirements
        for position, req in enumerate(requirements):
            if req.name == source.name and not req.url:
                requirements[position] = replace(req, url=pin.url, editable=source.editable, specifier=pin.specifier)


def _asked_once(backend: Backend) -> Backend:
    """Return a backend that remembers its answers, as a file is read once for each section."""
    answers: dict[Path, str] = {}

    def ask(folder: Path, settings: PipSettings) -> str:
        if folder not in answers:
            answers[folder] = backend(folder, settings)
        return answers[folder]

    return ask


def _digest(locked: list[Requirement]) -> str:
    digest = hashlib.sha256()
    for req in locked:
        commit = ""
        if req.url and req.url.startswith("git+"):
            commit = req.url.rpartition("@")[2]
        digest.update(f"{req.name} {req.specifier} {commit} {sorted(req.hashes)}\n".encode())
    return digest.hexdigest()[:16]


def _project_folders(request: Request) -> Iterator[Path]:
    for req in (*request.requirements, *request.constraints):
        path = local_path(req.url or "")
        if path and os.path.isfile(path / "pyproject.toml"):
            yield path
