"""Running git: for a ``git+`` URL as pip spells it, and to ask about a checkout."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.network import variables
from wheelfit.network.client import unreachable
from wheelfit.network.urls import repository_name, without_secrets
from wheelfit.text import command, redact
from wheelfit.util.owned import Owned

TIMEOUT = 1800
_FETCHED = "refs/wheelfit/fetched"
_OF_ANOTHER_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set while a git hook runs
_NO_SUCH = re.compile(r"not found|does not (exist|appear to be)|couldn't find remote ref|not our ref", re.IGNORECASE)


@dataclass(frozen=True)
class GitRepository:
    url: str
    revision: str | None

    @classmethod
    def parse(cls, location: str) -> GitRepository:
        parts = urlsplit(location.removeprefix("git+"))
        is_valid = parts.scheme in ("https", "http", "ssh", "git", "file") and not parts.netloc.startswith("-")
        revision = ""
        if "@" in parts.path:
            path, _, revision = parts.path.rpartition("@")
            parts = parts._replace(path=path)
            is_valid = is_valid and bool(re.fullmatch(r"\w[^\s]*", revision))
        if not is_valid:
            raise bad_input(f"{location}: expected git+ and a repository's URL, with @ and a revision if need be.")
        return cls(parts._replace(fragment="").geturl(), unquote(revision) or None)

    @property
    def name(self) -> str:
        """A safe name for the folder of its clone."""
        name = repository_name(f"{self.url}@HEAD")  # with a revision, an @ in the path is not taken for one
        return re.sub(r"[^\w.-]", "", name).strip(".") or "checkout"


class Head(NamedTuple):
    commit: str
    branch: str | None


def check_out(repository: GitRepository, folder: Path, redirects: Mapping[str, str]) -> None:
    """Clone a repository into a new or empty folder.

    ``redirects`` maps the start of a URL to what is read in its place, for submodules too. git keeps none of them.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    _git(repository, folder.parent, *_settings(redirects), "clone", "--quiet", "--", repository.url, str(folder))
    if repository.revision:
        head = _known_head(folder, repository.revision) or _fetch_head(repository, folder, redirects)
        switch(folder, head)
    update_submodules(repository, folder, redirects)


def wanted_head(repository: GitRepository, folder: Path, redirects: Mapping[str, str] | None) -> Head:
    """Return the commit that a revision stands for now, in a clone. Without ``redirects``, nothing is fetched."""
    revision = repository.revision or _default_branch(folder)
    revision = revision.removeprefix("refs/remotes/origin/")
    if _ask(folder, "config", "remote.origin.url") != repository.url:  # it may hold a login
        _git(repository, folder, "config", "remote.origin.url", repository.url)
    known = _known_head(folder, revision)
    if known and (redirects is None or known.commit.startswith(revision)):
        return known
    if redirects is None:
        raise offline(repository)
    return _head_after_fetching(repository, folder, redirects, revision)


def _default_branch(folder: Path) -> str:
    return _ask(folder, "symbolic-ref", "refs/remotes/origin/HEAD") or "HEAD"


def _head_after_fetching(repository: GitRepository, folder: Path, redirects: Mapping[str, str], revision: str) -> Head:
    _fetch(repository, folder, redirects, "origin")
    with suppress(WheelfitError):  # git refuses to move a tag, which may be the user's own
        _fetch(repository, folder, redirects, "--tags", "origin")
    known = _known_head(folder, revision)
    if known and (known.branch or known.commit.startswith(revision)):
        return known
    return _fetch_head(repository, folder, redirects)


def _known_head(folder: Path, revision: str) -> Head | None:
    """Return what a revision stands for in a clone as it is. A branch of the remote comes first."""
    if revision != "HEAD":
        commit = _commit(folder, f"refs/remotes/origin/{revision}")
        if commit:
            return Head(commit, revision)
    if commit := _commit(folder, revision):
        return Head(commit, None)
    return None


def _fetch_head(repository: GitRepository, folder: Path, redirects: Mapping[str, str]) -> Head:
    _fetch(repository, folder, redirects, "origin", f"+{repository.revision or 'HEAD'}:{_FETCHED}")
    commit = _git(repository, folder, "rev-parse", f"{_FETCHED}^{{commit}}").strip()
    _git(repository, folder, "update-ref", f"{_FETCHED}-{commit}", commit)  # so that it is not taken for the user's
    return Head(commit, None)


def _fetch(repository: GitRepository, folder: Path, redirects: Mapping[str, str], *argv: str) -> None:
    try:
        _git(repository, folder, *_settings(redirects), "fetch", "--quiet", *argv)
    finally:
        _conceal_fetched_urls(folder)


def update_submodules(repository: GitRepository, folder: Path, redirects: Mapping[str, str] | None) -> None:
    if not (folder / ".gitmodules").exists():
        return
    mode = "--no-fetch" if redirects is None else "--init"
    argv = ["submodule", "update", "--quiet", "--recursive", mode]
    try:
        _git(repository, folder, "submodule", "sync", "--quiet", "--recursive")
        _git(repository, folder, *_settings(redirects or {}), *argv)
    finally:
        _conceal_fetched_urls(folder)


def _conceal_fetched_urls(folder: Path) -> None:
    """Take the values of variables out of FETCH_HEAD, where git writes a URL as it was really read."""
    top = folder / ".git"
    if not top.is_dir():  # a bare repository
        top = folder
    for file in [*top.glob("FETCH_HEAD"), *top.glob("modules/**/FETCH_HEAD")]:
        text = os.fsdecode(file.read_bytes())
        concealed = variables.conceal(text)
        if concealed != text:
            Owned(files=[file]).write(file, os.fsencode(concealed))


def head_of(folder: Path) -> Head:
    commit = _git(GitRepository(str(folder), None), folder, "rev-parse", "HEAD").strip()
    return Head(commit, _ask(folder, "symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/") or None)


def without_loss(folder: Path, head: Head) -> Head:
    """Return ``head``; but without its branch, if the clone's branch of that name has other commits."""
    if not head.branch:
        return head
    own = _commit(folder, f"refs/heads/{head.branch}")
    if own and not _is_ancestor(folder, own, head.commit):
        return Head(head.commit, None)
    return head


def switch(folder: Path, head: Head) -> None:
    """Check out a commit. git carries edits over, and refuses if one of them, or an ignored file, would be lost."""
    where = ["-B", head.branch] if head.branch else ["--detach"]
    is_new_branch = head.branch and not _commit(folder, f"refs/heads/{head.branch}")
    done = _run(folder, "checkout", "--quiet", "--no-overwrite-ignore", *where, head.commit)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").partition("\nPlease")[0].split()).removeprefix("error: ")
        fix = f"Commit that work on a branch, or put it aside: {command('git', '-C', folder, 'stash', '--all')}"
        raise failure(Cause.CONFLICT, f"{folder} cannot move to {head.commit[:12]}: {said.rstrip('.')}.", fix=fix)
    if is_new_branch:
        _run(folder, "branch", "--quiet", f"--set-upstream-to=origin/{head.branch}")


def is_clone_of(repository: GitRepository, folder: Path) -> bool:
    def plain(url: str) -> str:
        return without_secrets(url).rstrip("/").removesuffix(".git")

    if not (folder / ".git").exists():
        return False
    url = _ask(folder, "config", "remote.origin.url")
    return bool(url) and plain(url) in (plain(repository.url), plain(variables.fill(repository.url, strict=False)))


def is_on_a_ref(folder: Path) -> bool:
    """Return whether a branch or a tag leads to the commit that is checked out."""
    return bool(_ask(folder, "for-each-ref", "--count=1", "--contains", "HEAD"))


def is_ahead_by_own_commits(folder: Path, commit: str) -> bool:
    """Return whether the clone is past ``commit``, with commits that no remote has."""
    own = _ask(folder, "rev-list", "-1", "HEAD", "--not", "--remotes")
    return bool(own) and _is_ancestor(folder, commit, "HEAD")


def offline(repository: GitRepository) -> WheelfitError:
    return unreachable(repository.url, "--offline was given", "Run once without --offline.")


def top_of(folder: Path) -> Path | None:
    """Return the checkout that a folder is part of. One that merely lies in a checkout, untracked, has none."""
    top = _ask(folder, "rev-parse", "--show-toplevel")
    if top and _ask(folder, "ls-files", "--", "."):
        return Path(top).resolve()
    return None


def tracked_files(folder: Path) -> list[Path]:
    """Return the files and submodules below a folder that git tracks; none, if it is in no checkout."""
    return [folder / name for name in _ask(folder, "ls-files", "-z").split("\0") if name]


def copy_state(checkout: Path, place: Path) -> None:
    """Make a ``.git`` with a checkout's commit, refs and index. It borrows the objects, and writes only to itself."""
    if not _ask(checkout, "rev-parse", "--git-dir"):
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    if _run(place.parent, "clone", "--quiet", "--mirror", "--shared", "--", str(checkout), place.name).returncode:
        return  # a build that needs git says so
    _run(place, "config", "core.bare", "false")
    _run(place, "config", "remote.origin.url", _ask(checkout, "config", "remote.origin.url"))
    for name in ("HEAD", "index", "info/exclude"):
        with suppress(FileNotFoundError):
            shutil.copy2(checkout / _ask(checkout, "rev-parse", "--git-path", name), place / name)


def _commit(folder: Path, name: str) -> str:
    return _ask(folder, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")


def _is_ancestor(folder: Path, older: str, newer: str) -> bool:
    return _run(folder, "merge-base", "--is-ancestor", older, newer).returncode == 0


def _ask(folder: Path, *argv: str) -> str:
    """Return git's answer; or nothing, if it has none or there is no git."""
    if shutil.which("git") is None or not folder.is_dir():
        return ""
    done = _run(folder, *argv)
    if done.returncode:
        return ""
    return os.fsdecode(done.stdout).rstrip("\r\n")


def described(folder: Path) -> str:
    """Return the commit and its nearest tag, from which build backends derive a version. Nothing, if there is none."""
    return _ask(folder, "describe", "--tags", "--always", "--long")


def last_commit(folder: Path) -> datetime | None:
    """Return when a folder last changed in its repository, if it is in one."""
    with suppress(WheelfitError, OSError):
        seconds = _run(folder, "log", "-1", "--format=%ct", "--", ".").stdout.strip()
        if seconds.isdigit():
            return datetime.fromtimestamp(int(seconds), timezone.utc)
    return None


def commit_before(folder: Path, date: datetime | None) -> str:
    """Return the commit at which the checked-out branch stood at a date, or stands now. Empty if it had none."""
    before = [f"--before={date.isoformat(timespec='seconds')}"] if date else []
    return _ask(folder, "rev-list", "-1", "--first-parent", *before, "HEAD")


def tags_up_to(folder: Path, commit: str) -> list[str]:
    """Return the tags of the commits that are no later than this one. A release may be tagged on another branch."""
    last = int(_ask(folder, "log", "-1", "--format=%ct", commit))
    dates = "%(committerdate:unix)%(*committerdate:unix)"  # the first for a plain tag, the second for an annotated one
    lines = _ask(folder, "for-each-ref", f"--format=%(refname:strip=2) {dates}", "refs/tags").splitlines()
    tags = (line.partition(" ") for line in lines)
    return [name for name, _, seconds in tags if seconds and int(seconds) <= last]


def _run(folder: Path, *argv: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_CHECKOUT}
    env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    try:
        return subprocess.run(
            ["git", *argv], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT
        )
    except FileNotFoundError:
        raise bad_input("A git+ URL needs git, and there is none on PATH.") from None
    except subprocess.TimeoutExpired:
        raise failure(Cause.INDEX_UNREACHABLE, f"git did not finish within {TIMEOUT // 60} minutes.") from None


def _git(repository: GitRepository, folder: Path, *argv: str) -> str:
    """Return git's output, or raise an error about the repository."""
    done = _run(folder, *argv)
    if done.returncode:
        raise _checkout_failure(repository, done.stderr.decode(errors="replace"))
    return done.stdout.decode(errors="replace")


def _checkout_failure(repository: GitRepository, stderr: str) -> WheelfitError:
    said = redact(variables.conceal(stderr))
    reason = next((line for line in said.splitlines() if line.startswith(("fatal:", "error:"))), said.strip())
    cause = Cause.NOT_FOUND if _NO_SUCH.search(reason) else Cause.INDEX_UNREACHABLE
    return failure(cause, f"{repository.url} could not be checked out: {reason.removeprefix('fatal: ').rstrip('.')}.")


def copy_bare(repository: GitRepository, folder: Path, redirects: Mapping[str, str]) -> None:
    """Make or update a copy that any static web server can serve."""
    folder.mkdir(parents=True, exist_ok=True)
    _git(repository, folder, "init", "--quiet", "--bare")
    wanted = ["+HEAD:refs/heads/default", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
    _fetch(repository, folder, redirects, "--", repository.url, *wanted)
    _git(repository, folder, "symbolic-ref", "HEAD", "refs/heads/default")
    _git(repository, folder, "update-server-info")


def _settings(redirects: Mapping[str, str]) -> list[str]:
    settings = []
    for old, new in redirects.items():
        settings += ["-c", f"url.{new.replace('=', '%3D')}.insteadOf={old}"]  # the first = would end the key
    if any(new.startswith("file:") for new in redirects.values()):
        settings += ["-c", "protocol.file.allow=always"]
    return settings
