"""Getting source code: from a folder, a git URL, an sdist's URL, or a package's name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.direct_url import DirectUrl, DirInfo, VcsInfo
from packaging.version import Version

from wheelfit.build.git import Repository, check_out, commit_of
from wheelfit.build.sdist import unpack
from wheelfit.catalog.requirements import Requirement
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, bad_input, failure
from wheelfit.index.files import Tree
from wheelfit.index.finder import Finder
from wheelfit.network.client import Client, unreachable
from wheelfit.network.links import Link
from wheelfit.network.urls import host, local_path, without_secrets
from wheelfit.session.open import Session
from wheelfit.target.installed import archive_origin
from wheelfit.text import listed
from wheelfit.util.archives import is_safe_name


def fetch(url: str, session: Session, clones: Path | None = None, locked: bool = False) -> Tree:
    """Fetch the tree that a URL names. A repository is cloned below ``clones``, if that is given."""
    location, _, fragment = url.partition("#")
    client, inner = session.downloads.client, parse_qs(fragment).get("subdirectory", [""])[0]
    if inner and not is_safe_name(inner):
        raise bad_input(f"{url}: the subdirectory must lie inside it.")
    if location.startswith("git+"):
        repository = Repository.parse(location)
        folder = (clones or session.scratch()) / repository.name
        if folder.exists():
            session.observer.message(f"{folder} is there already, and is used as it is")
        else:
            session.observer.step(f"Cloning {repository.url}")
            check_out(repository, folder, git_redirects(repository, client))
        label = client.without_credentials(repository.url) if repository.url.startswith("http") else repository.url
        commit = VcsInfo(vcs="git", commit_id=commit_of(repository, folder), requested_revision=repository.revision)
        source = DirectUrl(url=label, vcs_info=commit)
    elif (path := local_path(location)) and path.is_dir():
        folder, label, source = path, str(path), DirectUrl(url=path.as_uri(), dir_info=DirInfo())
    else:
        link = Link.to(client.without_credentials(url))
        download, label = session.downloads.get(replace(link, locked=locked and link.sha256 is not None)), link.filename
        folder = unpack(download.path, label, session.scratch())
        source = archive_origin(without_secrets(link.url), download.sha256)
    return Tree(url, folder / inner, label, replace(source, subdirectory=inner or None))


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
    """Map a repository's URL to the mirror, if its host is a vendor's or a mirror on this machine holds it."""
    site, mirror = f"https://{host(repository.url)}/", client.mirror
    copy = f"{mirror.base}/{mirror.path_of(repository.url)}" if mirror and host(repository.url) else ""
    redirects = {site: client.real_url(site)} if client.real_url(site) != site else {}
    if (folder := local_path(copy)) and folder.is_dir():
        redirects[repository.url] = copy
    if client.offline and not any(url.startswith("file:") for url in (repository.url, *redirects.values())):
        raise unreachable(repository.url, "--offline was given", "Run once without --offline.")
    return redirects
