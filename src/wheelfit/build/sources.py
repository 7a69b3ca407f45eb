"""Wheels from source code: plain packages that are published as archives only, folders, and git addresses."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from wheelfit.build.backend import SourceProject, WouldCompile, build_project, would_compile
from wheelfit.build.environment import install_into, resolve_build_requirements
from wheelfit.build.git import Repository, check_out, commit_of
from wheelfit.build.sdist import unpack
from wheelfit.build.tree import copy_tree
from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.index.files import DistFile, Tree
from wheelfit.index.wheels import Wheels
from wheelfit.network.client import Client, unreachable
from wheelfit.network.downloads import File
from wheelfit.network.links import Link
from wheelfit.network.urls import host, local_path
from wheelfit.request.read import Request
from wheelfit.session.open import Session
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate
from wheelfit.target.model import Target
from wheelfit.util.archives import LocalWheel, is_safe_name
from wheelfit.util.files import sha256_of

# What an old setup.py imports without saying so, from the days before builds were isolated.
_UNDECLARED = {"pip": "pip", "numpy": "numpy", "Cython": "cython<3", "pkg_resources": "setuptools<82"}


def wheels_for(target: Target, session: Session, sources: Sources | None = None) -> Wheels:
    return Wheels(session.downloads, session.catalog, session.tasks, sources or Sources(target, session))


def with_names(request: Request, wheels: Wheels) -> Request:
    """A folder or a git address does not say what it holds until it is built."""
    return replace(
        request, requirements=[replace(req, name=req.name or wheels.direct(req).name) for req in request.requirements]
    )


@dataclass
class Sources:
    target: Target
    session: Session
    clones: Path | None = None
    """Where an editable install of a git address keeps its code. None: nowhere lasting, as for a dry run."""
    locked_build_files: Mapping[str, Sequence[DistFile]] = field(default_factory=dict)
    """By the address of some source code, the tools to build it with. Any others are resolved."""
    compile: Callable[[Path, str], LocalWheel] | None = None
    """Given a torch extension's tree and its label. Without it, such a tree is refused."""
    _cloned: list[Path] = field(default_factory=list)

    def archive(self, file: DistFile, download: File) -> LocalWheel:
        """Built once, and then from the cache. A torch extension is refused before any of its code runs."""
        builder, cache, filename = self._builder(), self.session.cache, file.link.filename
        key = f"{download.sha256} {builder.python_minor} {builder.platform} {builder.machine} {builder.glibc}"
        if (built := cache.get("built", key)) and (path := cache.file(built["sha256"])):
            return LocalWheel(path, built["filename"], download.sha256, tuple(built["tools"]))
        project = SourceProject.at(unpack(download.path, filename, self.session.scratch()), filename)
        if project.looks_like_an_extension:
            raise would_compile(filename)
        wheel = self._build(project, file.link.url, f"{file.name} {file.version} from its source archive")
        path = cache.keep_copy(wheel.path, wheel.sha256)
        cache.put("built", key, {"sha256": wheel.sha256, "filename": wheel.filename, "tools": wheel.build_requires})
        return replace(wheel, path=path, sha256=download.sha256)

    def tree(self, url: str, editable: bool) -> Tree:
        folder, label, origin = self.fetch(url, editable)
        try:
            wheel = self._build(
                SourceProject.at(folder if editable else self._copy(folder), label), url, label, editable
            )
        except WouldCompile:
            if self.compile is None:
                raise
            if editable:
                message = f"-e {label} would compile into that folder, and wheelfit leaves a source tree as it is."
                raise bad_input(message, "Leave out -e, or build it in place with pip.") from None
            wheel = self.compile(folder, label)
            return Tree(wheel, {"url": wheel.path.as_uri(), "archive_info": {"hashes": {"sha256": wheel.sha256}}})
        if editable:
            return Tree(wheel, origin, folder)
        archive = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
        return Tree(replace(wheel, sha256=archive or wheel.sha256), origin)

    def fetch(self, url: str, editable: bool = False) -> tuple[Path, str, dict[str, Any]]:
        """The source tree that an address leads to, a name to call it by, and its ``direct_url.json``."""
        location, _, fragment = url.partition("#")
        client, inner = self.session.downloads.client, parse_qs(fragment).get("subdirectory", [""])[0]
        if inner and not is_safe_name(inner):
            raise bad_input(f"{url}: the subdirectory must lie inside it.")
        origin: dict[str, Any] = {"subdirectory": inner} if inner else {}
        if location.startswith("git+"):
            repository = Repository.parse(location)
            folder = self._clone(repository, editable)
            label = client.without_credentials(repository.url) if repository.url.startswith("http") else repository.url
            asked = {"requested_revision": repository.revision} if repository.revision else {}
            origin |= {"url": label, "vcs_info": {"vcs": "git", "commit_id": commit_of(repository, folder), **asked}}
        elif (path := local_path(location)) and path.is_dir():
            folder, label = path, str(path)
            origin |= {"url": path.as_uri(), "dir_info": {}}
        elif editable:
            raise bad_input(f"-e {path}: only a folder or a git+ address can be editable.")
        else:
            link = Link.to(client.without_credentials(url))
            link = replace(link, locked=url in self.locked_build_files and link.sha256 is not None)
            download, label = self.session.downloads.get(link), link.filename
            folder = unpack(download.path, label, self.session.scratch())
            origin |= {"url": link.url, "archive_info": {"hashes": {"sha256": download.sha256}}}
        return folder / inner, label, origin

    def discard_clones(self) -> None:
        """Those that were made for an install that has failed."""
        for folder in self._cloned:
            shutil.rmtree(folder, ignore_errors=True)

    def _clone(self, repository: Repository, editable: bool) -> Path:
        client, lasting = self.session.downloads.client, self.clones if editable else None
        folder = (lasting or self.session.scratch()) / repository.name
        if folder.exists():
            self.session.observer.message(f"{folder} is there already, and is used as it is")
            return folder
        redirects = git_redirects(repository, client)
        self.session.observer.step(f"Cloning {repository.url}")
        self._cloned.append(folder if folder.parent.exists() else folder.parent)
        check_out(repository, folder, redirects)
        return folder

    def _copy(self, folder: Path) -> Path:
        """setuptools writes into the tree that it builds. A subdirectory of a checkout may need the rest of it."""
        inside_another = any((parent / ".git").exists() for parent in folder.parents) and not (folder / ".git").exists()
        if not folder.is_dir() or (
            inside_another and not SourceProject.at(folder, str(folder)).looks_like_an_extension
        ):
            return folder
        return copy_tree(folder, self.session.scratch() / (folder.name or "tree"))

    def _builder(self) -> Target:
        """For a target that is not here only the metadata is wanted, and any Python can give that."""
        if self.target.environment:
            return self.target
        return replace(self.session.tasks.get("a Python to build with", self._nearest_python), torch=None)

    def _nearest_python(self) -> Target:
        with suppress(WheelfitError):
            return detect(locate(self.target.python_minor))
        return detect(Path(sys.executable))

    def _build(self, project: SourceProject, url: str, what: str, editable: bool = False) -> LocalWheel:
        builder, session, asked = self._builder(), self.session, list(project.build_requires)

        def install_requirements(requirements: Sequence[str], folder: Path) -> None:
            asked[:] = requirements
            try:
                tools = self.locked_build_files.get(url) or resolve_build_requirements(requirements, builder, session)
                install_into(folder, tools, builder, session)
            except WheelfitError as error:
                if error.cause.exit_code != 1 or error.cause is Cause.HASH_MISMATCH:
                    raise
                raise failure(Cause.BUILD_FAILED, f"{project.label} could not get its build tools: {error}") from None

        session.observer.step(f"Building {what}")
        isolated = session.settings.build_isolation or builder is not self.target
        try:
            wheel = build_project(
                project, builder, session.scratch(), install_requirements if isolated else None, editable
            )
        except WheelfitError as error:
            lacking = re.search(r"No module named '(pip|numpy|Cython|pkg_resources)'", str(error))
            tool = _UNDECLARED[lacking[1]] if lacking and isolated else None
            if tool is None or tool in project.requires:
                raise
            return self._build(replace(project, requires=[*project.requires, tool]), url, what, editable)
        return LocalWheel(wheel, wheel.name, sha256_of(wheel), tuple(asked))


def git_redirects(repository: Repository, client: Client) -> dict[str, str]:
    """A vendor's host is read from the mirror; and so is any repository that a mirror on this machine holds."""
    site, mirror = f"https://{host(repository.url)}/", client.mirror
    copy = f"{mirror.base}/{mirror.path_of(repository.url)}" if mirror and host(repository.url) else ""
    redirects = {site: client.real_url(site)} if client.real_url(site) != site else {}
    if (folder := local_path(copy)) and folder.is_dir():
        redirects[repository.url] = copy
    if client.offline and not any(url.startswith("file:") for url in (repository.url, *redirects.values())):
        raise unreachable(repository.url, "--offline was given", "Run once without --offline.")
    return redirects


def home_of_clones(target: Target) -> Path:
    """Where pip keeps those of editable installs."""
    here = target.environment
    return (here.prefix if here and here.virtual else Path.cwd()) / "src"
