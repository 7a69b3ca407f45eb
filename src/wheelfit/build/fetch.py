"""Getting source code: from a folder, a git URL, an sdist's URL, or a package's name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.direct_url import DirectUrl, DirInfo, VcsInfo
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.build import git
from wheelfit.build.clones import Clones
from wheelfit.build.git import Repository
from wheelfit.build.sdist import unpack
from wheelfit.catalog.requirements import Requirement
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, bad_input, failure
from wheelfit.index.files import Tree
from wheelfit.index.finder import Finder
from wheelfit.network import variables
from wheelfit.network.client import Client
from wheelfit.network.links import Link
from wheelfit.network.urls import host, local_path, without_secrets
from wheelfit.session.open import Session
from wheelfit.target.installed import archive_origin
from wheelfit.text import listed
from wheelfit.util.archives import is_safe_name


def fetch(url: str, session: Session, clones: Clones | None = None, locked: bool = False, name: str = "") -> Tree:
    """Fetch the tree that a URL names. A repository goes among the ``clones`` as ``name``, if they are given."""
    location, _, fragment = url.partition("#")
    client, inner = session.downloads.client, parse_qs(fragment).get("subdirectory", [""])[0]
    if inner and not is_safe_name(inner):
        raise bad_input(f"{url}: the subdirectory must lie inside it.")
    is_fresh = False
    if location.startswith("git+"):
        repository = Repository.parse(location)
        if repository.url.startswith("http"):
            repository = replace(repository, url=client.without_credentials(repository.url))
        egg = re.match(r"\w[\w.-]*", name or parse_qs(fragment).get("egg", [""])[0])
        folder = _cloned(repository, canonicalize_name(egg[0]) if egg else "", session, clones)
        commit = VcsInfo(vcs="git", commit_id=git.head_of(folder).commit, requested_revision=repository.revision)
        label, source = repository.url, DirectUrl(url=repository.url, vcs_info=commit)
        is_fresh = clones is not None and clones.has_changed(folder)
    elif (path := local_path(location)) and path.is_dir():
        folder, label, source = path, str(path), DirectUrl(url=path.as_uri(), dir_info=DirInfo())
    else:
        link = Link.to(client.without_credentials(url))
        download, label = session.downloads.get(replace(link, locked=locked and link.sha256 is not None)), link.filename
        folder = unpack(download.path, label, session.scratch())
        source = archive_origin(without_secrets(link.url), download.sha256)
    return Tree(url, folder / inner, label, replace(source, subdirectory=inner or None), is_fresh=is_fresh)


def _cloned(repository: Repository, name: str, session: Session, clones: Clones | None) -> Path:
    client = session.downloads.client
    if clones:
        is_cut_off = client.offline and not _is_here(repository, _mirror_redirects(repository, client))
        return clones.check_out(repository, name, None if is_cut_off else git_redirects(repository, client))
    session.observer.step(f"Cloning {repository.url}")
    git.check_out(repository, folder := session.scratch() / repository.name, git_redirects(repository, client))
    return folder


def source_url(reqs: Sequence[Requirement], finder: Finder) -> tuple[str, Version | None]:
    """Find the URL and version of a package's source: its vendor's repository, or else the best sdist."""
    name, python = reqs[0].name, finder.target.markers["python_full_version"]
    package, pinned = finder.catalog.package(name), next(filter(None, (req.pinned_version for req in reqs)), None)
    if package.repository:  # what has its name on PyPI is not the vendor's
        return f"git+{package.repository}" + (f"@v{pinned.public}" if pinned else ""), pinned
    sdists = [
        file
        for file in finder.on_pip_index(name)
        if not file.is_wheel and all(req.allows(file.version) for req in reqs)
        if not package.is_early(file.version) and supports_python(file.link.requires_python, python)
    ]
    if not sdists:
        message = f"The index has no sdist of {listed(dict.fromkeys(map(str, reqs)))}."
        raise failure(Cause.NOT_FOUND, message, name, "In place of its name, give its folder or its git+ URL.")
    best = min(sdists, key=lambda file: file.version.is_prerelease)
    return best.link.url + (f"#sha256={best.link.sha256}" if best.link.sha256 else ""), best.version


def git_redirects(repository: Repository, client: Client) -> dict[str, str]:
    """Map the start of a repository's URL to what git is to read: a mirror, or the URL with its credentials."""
    redirects = _mirror_redirects(repository, client)
    if client.offline and not _is_here(repository, redirects):
        raise git.offline(repository)
    if redirects:
        return {old: client.authenticated_url(new) for old, new in redirects.items()}
    real = client.authenticated_url(repository.url)
    if real == repository.url:
        return {}
    # Only the part that differs, so that the relative URLs of submodules get the same credentials.
    last = max((found.end() for found in variables.REFERENCE.finditer(repository.url)), default=0)
    rest = repository.url[max(last, len(variables.origin_of(repository.url))) :].partition("/")[2]
    return {repository.url.removesuffix(rest): real.removesuffix(rest)}


def _mirror_redirects(repository: Repository, client: Client) -> dict[str, str]:
    """Map a repository's URL to the mirror, if its host is a vendor's or a mirror on this machine holds it."""
    site, mirror = f"https://{host(repository.url)}/", client.mirror
    copy = f"{mirror.base}/{mirror.path_of(repository.url)}" if mirror and host(repository.url) else ""
    redirects = {site: client.real_url(site)} if client.real_url(site) != site else {}
    if (folder := local_path(copy)) and folder.is_dir():
        redirects[repository.url] = copy
    return redirects


def _is_here(repository: Repository, redirects: dict[str, str]) -> bool:
    return any(url.startswith("file:") for url in (repository.url, *redirects.values()))
