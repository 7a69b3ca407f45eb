"""Installing the project that a lock was made from, as an editable package beside the locked ones."""

from __future__ import annotations

import hashlib
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.build.backend import SourceProject, WouldCompile
from wheelfit.build.kept import hash_of
from wheelfit.build.walk import has_sources
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, warning
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.selection import without_packages
from wheelfit.network.urls import local_path
from wheelfit.resolve.changes import Choice
from wheelfit.resolve.model import Candidate
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget, Target
from wheelfit.util.files import record_digest

_REASON = "the project"
_DECIDE_THE_METADATA = ("pyproject.toml", "setup.py", "setup.cfg")
_NEEDS_ITS_TOOLS = (
    "Its build requirements come with wheelfit mirror: run that in the project's folder, on a machine with a network. "
    "If they are installed here, add --no-build-isolation."
)
_WITHOUT_IT = Fix("To install only the locked packages, add --no-install-project", again=("--no-install-project",))


def own_entries(lock: Lock) -> list[Locked]:
    """Return the entries that are the project's own folder, as after ``lock -e .``."""
    folders = _own_folders(lock)
    return [package for package in lock.packages if _folder_of(package) in folders]


def without_own_project(lock: Lock) -> Lock:
    return without_packages(lock, [package.name for package in own_entries(lock)])


def installed_own_projects(lock: Lock, target: Target) -> list[str]:
    """Return the packages that were installed from the lock's folder, or from that of a pyproject.toml that it read.

    Their installed metadata is out of date whenever that file has been edited.
    """
    folders = _own_folders(lock)
    return [dist.name for dist in target.packages.values() if _source_folder(dist) in folders]


def _own_folders(lock: Lock) -> set[Path]:
    files = [lock.path, *(lock.path.parent / name for name in lock.inputs.files if name.endswith("pyproject.toml"))]
    return {file.resolve().parent for file in files}


def _folder_of(package: Locked) -> Path | None:
    folder = local_path(package.url) if package.kind is LockedKind.DIRECTORY else None
    return (folder / (package.subdirectory or "")).resolve() if folder else None


def _source_folder(dist: Distribution) -> Path | None:
    if dist.link:  # setup.py develop links to the folder that holds the code
        return dist.root.resolve().parent if dist.root.name == "src" else dist.root.resolve()
    folder = local_path(dist.origin.url) if dist.origin and dist.origin.dir_info else None
    return folder.resolve() if folder else None


def project_to_install(lock: Lock) -> DeclaredProject | None:
    """Return the project that a lock was made from, if that is a package and the lock does not hold it."""
    project = DeclaredProject.of(lock)
    if project is None or not project.is_package:
        return None
    if lock.get(project.name) or project.file.resolve().parent in map(_folder_of, lock.packages):
        return None
    return project


def is_an_extension(source: SourceProject) -> bool:
    return source.looks_like_an_extension and has_sources(source.tree, ".cpp", ".cc", ".cu")


def editable_build(project: DeclaredProject, wheels: Wheels) -> DistFile:
    return wheels.direct(Requirement(project.name, url=project.folder.as_uri(), editable=True))


@dataclass
class OwnProject:
    """Chooses between a new editable build of the project and the one that is installed."""

    project: DeclaredProject
    target: LiveTarget
    session: Session
    wheels: Wheels
    notes: list[Finding] = field(default_factory=list)

    def choices(self) -> list[Choice]:
        """Return the project's one choice. If it has to be left out, return none, and say why in ``notes``."""
        dist = next(
            (dist for dist in self.target.packages.values() if _source_folder(dist) == self.project.folder), None
        )
        if dist and self._is_as_last_built(dist):
            return [Choice(Candidate.of_installed(dist), _REASON)]
        file = self._built(is_installed=dist is not None)
        if file is None:
            return []
        self._remember(file)
        if dist and self.wheels.is_installed(file, dist):
            return [Choice(Candidate.of_installed(dist), _REASON)]
        return [Choice(Candidate.of(file), _REASON)]

    def _built(self, is_installed: bool) -> DistFile | None:
        source = SourceProject.at(self.project.folder, str(self.project.folder))
        if is_an_extension(source):
            self._leave_uncompiled(is_installed)
            return None
        try:
            return editable_build(self.project, self.wheels)
        except WouldCompile:
            self._leave_uncompiled(is_installed)
        except WheelfitError as error:
            self._excuse(error, source)
        return None

    def _leave_uncompiled(self, is_installed: bool) -> None:
        if not is_installed:
            message = "The project itself is not installed: it is a torch extension, which is compiled only if you ask."
            fix = Fix.run("install", "-e", self.project.folder, "--build")
            self.notes.append(warning(Cause.LEFT_OUT, message, self.project.name or None, fix))

    def _excuse(self, error: WheelfitError, source: SourceProject) -> None:
        """Warn of a build that could not have worked yet. Raise any other failure, with the way round it."""
        if source.imports_torch and self.target.torch is None:
            message = "The project itself is not installed: its build needs torch, which was not there yet."
            fix = "Sync again once it is."
        elif self.session.downloads.client.offline:
            message = f"The project itself could not be built offline, so it stays as it is. {error}"
            fix = _NEEDS_ITS_TOOLS
        else:
            first = error.findings[0]
            message = " ".join(filter(None, [f"The project itself could not be built. {first.message}", first.fix]))
            raise WheelfitError(Finding(first.cause, message, self.project.name or None).with_fix(_WITHOUT_IT))
        self.notes.append(warning(Cause.LEFT_OUT, message, self.project.name or None, fix))

    def _is_as_last_built(self, dist: Distribution) -> bool:
        """Return whether an install has the files of a build from the project's files as they are now."""
        built = self.session.cache.get("projects", self._cache_key)
        if not (built and dist.checkout):
            return False
        has_every_file = all((dist.root / name).exists() for name in dist.record if not name.endswith(".pyc"))
        return has_every_file and all(dist.record.get(name) == digest for name, digest in built.items())

    def _remember(self, file: DistFile) -> None:
        self.session.cache.put("projects", self._cache_key, self.wheels.peek(file, _digests))

    @property
    def _cache_key(self) -> str:
        """All that makes a build out of date. As in uv, the code does not; a new top-level package does."""
        folder = self.project.folder
        digests = [hash_of(folder / name) for name in _DECIDE_THE_METADATA]
        packages = sorted(map(str, (*folder.glob("*/__init__.py"), *folder.glob("src/*/__init__.py"))))
        return json.dumps([str(folder), self.target.abi_tag, digests, packages])


def _digests(wheel: zipfile.ZipFile) -> dict[str, str]:
    """Return the rows that a RECORD has for those of a wheel's files that are installed unchanged, by their names."""
    names = (name for name in wheel.namelist() if not name.endswith(("/", "/RECORD")) and ".data/" not in name)
    return {name: f"sha256={record_digest(hashlib.sha256(wheel.read(name)).digest())}" for name in names}
