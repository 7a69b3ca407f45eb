"""The build requirements of the project itself, which no lock holds: a mirror has them, on a page of their own."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from packaging.utils import canonicalize_name

from wheelfit.build.backend import SourceProject, WouldCompile
from wheelfit.build.sources import Sources
from wheelfit.findings import WheelfitError
from wheelfit.index.files import DistFile, parse_file
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.own_project import editable_build, is_an_extension, project_to_install
from wheelfit.session.open import Session


def tools_to_mirror(lock: Lock, session: Session) -> Lock | None:
    """Return the wheels that build a lock's project, as a lock that is named after their page. None if it needs none.

    A backend may ask for more than the project states, so the project is built once, in a copy.
    """
    project = project_to_install(lock)
    if project is None or is_an_extension(SourceProject.at(project.folder, str(project.folder))):
        return None
    try:
        files = mirrored_tools(lock, project, session) or _resolved_tools(lock, project, session)
    except WouldCompile:
        return None
    packages = tuple(_entry(file, session) for file in files)
    return replace(lock, path=lock.path.with_stem(_page_name(lock, project)), packages=packages, requires={})


def mirrored_tools(lock: Lock, project: DeclaredProject, session: Session) -> list[DistFile]:
    """Return the wheels that the mirror holds for building the project as it is now. Empty if it has none."""
    mirror = session.downloads.client.mirror
    if mirror:
        with suppress(WheelfitError):
            links = session.pages.get(f"{mirror.base}/locks/{quote(_page_name(lock, project))}.html").links
            files = (parse_file(canonicalize_name(link.filename.partition("-")[0]), link) for link in links)
            return list(filter(None, files))
    return []


def _page_name(lock: Lock, project: DeclaredProject) -> str:
    """Return a name that changes with ``[build-system]``, so that an old mirror's tools are not taken for new ones."""
    system = json.dumps(project.root.table("build-system").values, sort_keys=True, default=str)
    return f"{lock.path.stem}.build-{hashlib.sha256(system.encode()).hexdigest()[:8]}"


def _resolved_tools(lock: Lock, project: DeclaredProject, session: Session) -> list[DistFile]:
    sources = Sources(lock.target, session)
    built = sources.wheels.local(editable_build(project, sources.wheels))
    return sources.build_files(built.build_requires)


def _entry(file: DistFile, session: Session) -> Locked:
    download = session.downloads.get(file.link)
    mirror = session.downloads.client.mirror
    url = mirror.vendor_url(file.link.url) if mirror else file.link.url
    kind = LockedKind.WHEEL if file.is_wheel else LockedKind.SDIST
    return Locked(file.name, file.version, kind, url, download.sha256, download.path.stat().st_size)
