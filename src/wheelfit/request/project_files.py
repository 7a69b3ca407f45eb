"""Putting into a request what projects' files say, with the settings for uv that apply to them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.network.index_rules import Place
from wheelfit.network.urls import local_path
from wheelfit.request.collector import Collector, Request
from wheelfit.request.lines import Line
from wheelfit.request.manifest import Backend, Manifest, ManifestReader, poetry_indexes
from wheelfit.request.parse import parse_requirement
from wheelfit.request.pyproject import Sections
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.request.uv import UvProject, mentions_uv
from wheelfit.request.uv_config import UvConfig

_NO_SECTIONS = Sections()


@dataclass
class ProjectFiles:
    collector: Collector
    sections: Sections
    backend: Backend
    uv: UvConfig = field(default_factory=UvConfig)
    """All of uv's configuration that has been taken in."""

    def read(self, file: Path, text: str, values: dict[str, Any], constraint: bool, needs_fresh_lock: bool) -> None:
        """Read a project's file, whose tables are ``values``, with its settings for uv and those of its workspace."""
        request, markers = self.collector.request, self.collector.markers
        reader = ManifestReader(TomlPlaces(file, text), values, self.sections, markers, self.backend, needs_fresh_lock)
        self._take(reader.read(request.settings), constraint)
        project = UvProject.of(file, values)
        more = self.uv.beyond(project)
        request.settings = more.laid_over(request.settings)
        self.take_uv(more)
        self.uv.refuse_unsupported()
        self.apply_overrides()
        self._sources(project, self.sections)

    def _take(self, manifest: Manifest, constraint: bool) -> None:
        collector, request = self.collector, self.collector.request
        request.settings = manifest.settings
        for line in manifest.requirements.lines:
            collector.add(line, constraint)
        for line in manifest.constraints.lines:
            collector.add(line, constraint=True)
        for req in filter(None, map(collector.parse, manifest.overrides.lines)):
            request.overrides.setdefault(req.name, []).append(req)
        self._take_lock(list(filter(None, map(collector.parse, manifest.locked.lines))))
        for found in (manifest.requirements, manifest.constraints, manifest.overrides, manifest.locked):
            collector.take_the_rest(found)

    def _take_lock(self, locked: list[Requirement]) -> None:
        """Take the pins of a poetry.lock. Our lock keeps only their digest, as they can be thousands of hashes."""
        request, digest = self.collector.request, hashlib.sha256()
        for req in locked:
            commit = req.url.rpartition("@")[2] if req.url and req.url.startswith("git+") else ""
            digest.update(f"{req.name} {req.specifier} {commit} {sorted(req.hashes)}\n".encode())
        if locked:
            request.stated.append(f"poetry.lock={digest.hexdigest()[:16]}")
        request.locked += locked
        urls = {req.name: req.url for req in locked if req.url}  # a branch is at its locked commit
        request.requirements = [replace(r, url=urls.get(r.name, r.url)) if r.url else r for r in request.requirements]

    def take_uv(self, uv: UvConfig) -> None:
        """Take in what uv's configuration says of requirements. This machine's constraints come later, with pip's."""
        request, self.uv = self.collector.request, self.uv.joined(uv)
        request.stated += uv.stated()
        request.remarks += uv.remarks(request.settings)
        request.device = request.device or uv.device()
        for line, where in uv.lines("constraint-dependencies", of_project=True):
            self.collector.add(Line(line, where), constraint=True)
        for line, where in uv.lines("override-dependencies"):
            name = canonicalize_name(parse_requirement(line, f"{where}: ").name)
            standing = request.overrides.setdefault(name, [])
            if req := self.collector.parse(Line(line, where)):
                standing.append(req)
        request.overrides |= {canonicalize_name(name): [] for name, _ in uv.lines("exclude-dependencies")}

    def apply_overrides(self) -> None:
        """Put the overrides in place of what files ask for. A package that has been given its source keeps that."""
        kept = []
        for old in self.collector.request.requirements:
            is_settled = old.origin is not Origin.FILE or (old.url and old.name in self.collector.sourced)
            standing = [old] if is_settled else self.collector.request.overrides.get(old.name, [old])
            kept += [replace(new, extras=new.extras | old.extras) for new in standing]
        self.collector.request.requirements = list(dict.fromkeys(kept))

    def follow_folders(self) -> None:
        """Apply the uv and Poetry sources of the folders that are asked for, and of those that these lead to."""
        request, seen = self.collector.request, set[Path]()
        while folder := next((path for path in _project_folders(request) if path not in seen), None):
            seen.add(folder)
            if mentions_uv(folder) and (project := UvProject.at(folder)):
                self._sources(project, _NO_SECTIONS)
            self.collector.tie(poetry_indexes(folder / "pyproject.toml", self.collector.markers, request.settings))

    def _sources(self, project: UvProject, sections: Sections) -> None:
        """Tie packages to their sources. Of two for one package, the one that was read first holds."""
        request = self.collector.request
        for owner, (name, source, editable) in self.uv.sources(project, sections, self.collector.markers):
            if name in self.collector.sourced:
                continue
            if isinstance(source, Place):
                self.collector.tie({name: source})
                continue
            self.collector.sourced.add(name)
            line = Line(f"{name} @ {source}", f"{owner.table.file} (tool.uv.sources)", editable=editable)
            if tied := self.collector.add(line, constraint=True):
                request.requirements = [
                    replace(req, url=tied.url, editable=editable, specifier=tied.specifier)
                    if req.name == name and not req.url
                    else req
                    for req in request.requirements
                ]


def _project_folders(request: Request) -> Iterator[Path]:
    for req in (*request.requirements, *request.constraints):
        if req.url and (path := local_path(req.url)) and os.path.isfile(path / "pyproject.toml"):
            yield path
