"""Getting source code: from a folder, a git URL, an sdist's URL, or a package's name."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.direct_url import DirectUrl, DirInfo, VcsInfo
from packaging.utils import canonicalize_name

from wheelfit.build import git
from wheelfit.build.clones import Clones
from wheelfit.build.git import GitRepository
from wheelfit.build.sdist import unpack
from wheelfit.findings import bad_input
from wheelfit.index.files import SourceTree
from wheelfit.network import variables
from wheelfit.network.client import Client
from wheelfit.network.links import Link
from wheelfit.network.urls import host, local_path, without_secrets
from wheelfit.session.open import Session
from wheelfit.target.installed import archive_origin
from wheelfit.util.archives import is_safe_name


def fetch(url: str, session: Session, clones: Clones | None = None, locked: bool = False, name: str = "") -> SourceTree:
    """Fetch the tree that a URL names. A repository goes among the ``clones`` as ``name``, if they are given."""
    location, _, fragment = url.partition("#")
    subdirectory = _fragment_value(fragment, "subdirectory")
    if subdirectory and not is_safe_name(subdirectory):
        raise bad_input(f"{url}: the subdirectory must lie inside it.")
    if location.startswith("git+"):
        tree = _fetch_repository(url, name or _fragment_value(fragment, "egg"), session, clones)
    else:
        tree = _local_folder(url) or _fetch_sdist(url, session, locked)
    source = replace(tree.source, subdirectory=subdirectory or None)
    return replace(tree, folder=tree.folder / subdirectory, source=source)


def _fragment_value(fragment: str, key: str) -> str:
    return parse_qs(fragment).get(key, [""])[0]


def _fetch_repository(url: str, name: str, session: Session, clones: Clones | None) -> SourceTree:
    repository = GitRepository.parse(url.partition("#")[0])
    if repository.url.startswith("http"):
        repository = replace(repository, url=session.downloads.client.without_credentials(repository.url))
    bare_name = re.match(r"\w[\w.-]*", name)
    name = canonicalize_name(bare_name[0]) if bare_name else ""
    folder = _cloned(repository, name, session, clones)
    commit = VcsInfo(vcs="git", commit_id=git.head_of(folder).commit, requested_revision=repository.revision)
    is_fresh = clones is not None and clones.has_changed(folder)
    return SourceTree(url, folder, repository.url, DirectUrl(url=repository.url, vcs_info=commit), is_fresh=is_fresh)


def _local_folder(url: str) -> SourceTree | None:
    path = local_path(url.partition("#")[0])
    if path and path.is_dir():
        return SourceTree(url, path, str(path), DirectUrl(url=path.as_uri(), dir_info=DirInfo()))
    return None


def _fetch_sdist(url: str, session: Session, locked: bool) -> SourceTree:
    link = Link.to(session.downloads.client.without_credentials(url))
    download = session.downloads.get(replace(link, locked=locked and link.sha256 is not None))
    folder = unpack(download.path, link.filename, session.scratch())
    return SourceTree(url, folder, link.filename, archive_origin(without_secrets(link.url), download.sha256))


def _cloned(repository: GitRepository, name: str, session: Session, clones: Clones | None) -> Path:
    client = session.downloads.client
    if clones:
        if _is_out_of_reach(repository, client):
            return clones.check_out(repository, name, redirects=None)
        return clones.check_out(repository, name, git_redirects(repository, client))
    session.observer.step(f"Cloning {repository.url}")
    folder = session.scratch() / repository.name
    git.check_out(repository, folder, git_redirects(repository, client))
    return folder


def git_redirects(repository: GitRepository, client: Client) -> dict[str, str]:
    """Map the start of a repository's URL to what git is to read: a mirror, or the URL with its credentials."""
    if _is_out_of_reach(repository, client):
        raise git.offline(repository)
    if redirects := _mirror_redirects(repository, client):
        return {old: client.authenticated_url(new) for old, new in redirects.items()}
    real = client.authenticated_url(repository.url)
    if real == repository.url:
        return {}
    # Only the part that differs, so that the relative URLs of submodules get the same credentials.
    last = max((found.end() for found in variables.REFERENCE.finditer(repository.url)), default=0)
    rest = repository.url[max(last, len(variables.origin_of(repository.url))) :].partition("/")[2]
    return {repository.url.removesuffix(rest): real.removesuffix(rest)}


def _mirror_redirects(repository: GitRepository, client: Client) -> dict[str, str]:
    """Map a repository's URL to the mirror, if its host is a vendor's or a mirror on this machine holds it."""
    redirects = {}
    site = f"https://{host(repository.url)}/"
    if client.real_url(site) != site:
        redirects[site] = client.real_url(site)
    if client.mirror and host(repository.url):
        copy = f"{client.mirror.base}/{client.mirror.path_of(repository.url)}"
        folder = local_path(copy)
        if folder and folder.is_dir():
            redirects[repository.url] = copy
    return redirects


def _is_out_of_reach(repository: GitRepository, client: Client) -> bool:
    """Return whether ``--offline`` keeps git from a repository, as neither it nor a mirror is on this machine."""
    if not client.offline:
        return False
    urls = [repository.url, *_mirror_redirects(repository, client).values()]
    return not any(url.startswith("file:") for url in urls)
