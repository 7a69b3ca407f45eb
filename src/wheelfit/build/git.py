"""Checking out a ``git+`` URL, as pip spells it."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheelfit.findings import Cause, WheelfitError, bad_input, failure

TIMEOUT = 1800
_NO_SUCH = re.compile(r"not found|does not (exist|appear to be)|couldn't find remote ref|not our ref", re.IGNORECASE)


@dataclass(frozen=True)
class Repository:
    url: str
    revision: str | None

    @classmethod
    def parse(cls, location: str) -> Repository:
        parts = urlsplit(location.removeprefix("git+"))
        path, at, revision = parts.path.rpartition("@") if "@" in parts.path else (parts.path, "", "")
        known = parts.scheme in ("https", "http", "ssh", "git", "file") and not parts.netloc.startswith("-")
        if not known or (at and not re.fullmatch(r"\w[^\s]*", revision)):
            raise bad_input(f"{location}: expected git+ and a repository's URL, with @ and a revision if need be.")
        return cls(parts._replace(path=path, fragment="").geturl(), unquote(revision) or None)

    @property
    def name(self) -> str:
        return (
            re.sub(r"[^\w.-]", "", self.url.rstrip("/").rpartition("/")[2]).removesuffix(".git").strip(".")
            or "checkout"
        )


def check_out(repository: Repository, folder: Path, redirects: Mapping[str, str]) -> None:
    """Clone a repository.

    ``redirects`` maps the start of a URL to what is read in its place, for submodules too.
    """
    settings = _settings(redirects)
    folder.parent.mkdir(parents=True, exist_ok=True)
    _git(repository, folder.parent, *settings, "clone", "--quiet", "--", repository.url, str(folder))
    if revision := repository.revision:
        known = (
            name
            for name in (f"origin/{revision}", revision)
            if _run(folder, "rev-parse", "--verify", f"{name}^{{commit}}").returncode == 0
        )
        if (found := next(known, None)) is None:
            _git(repository, folder, *settings, "fetch", "--quiet", "origin", revision)
        _git(repository, folder, "checkout", "--quiet", "--detach", found or "FETCH_HEAD")
    if (folder / ".gitmodules").exists():
        _git(repository, folder, *settings, "submodule", "update", "--quiet", "--init", "--recursive")


def commit_of(repository: Repository, folder: Path) -> str:
    return _git(repository, folder, "rev-parse", "HEAD").strip()


def last_commit(folder: Path) -> datetime | None:
    """Tell when a folder last changed in its repository, if it is in one."""
    with suppress(WheelfitError, OSError):
        seconds = _run(folder, "log", "-1", "--format=%ct", "--", ".").stdout.strip()
        return datetime.fromtimestamp(int(seconds), timezone.utc) if seconds.isdigit() else None
    return None


def _run(folder: Path, *argv: str) -> subprocess.CompletedProcess[bytes]:
    variables = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    try:
        return subprocess.run(
            ["git", *argv], cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT
        )
    except FileNotFoundError:
        raise bad_input("A git+ URL needs git, and there is none on PATH.") from None
    except subprocess.TimeoutExpired:
        raise failure(Cause.INDEX_UNREACHABLE, f"git did not finish within {TIMEOUT // 60} minutes.") from None


def _git(repository: Repository, folder: Path, *argv: str) -> str:
    done = _run(folder, *argv)
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        reason = next((line for line in said.splitlines() if line.startswith(("fatal:", "error:"))), said.strip())
        cause = Cause.NOT_FOUND if _NO_SUCH.search(reason) else Cause.INDEX_UNREACHABLE
        raise failure(
            cause, f"{repository.url} could not be checked out: {reason.removeprefix('fatal: ').rstrip('.')}."
        )
    return done.stdout.decode(errors="replace")


def copy_bare(repository: Repository, folder: Path, redirects: Mapping[str, str]) -> None:
    """Make or update a copy that any static web server can serve."""
    folder.mkdir(parents=True, exist_ok=True)
    _git(repository, folder, "init", "--quiet", "--bare")
    wanted = ["+HEAD:refs/heads/default", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
    _git(repository, folder, *_settings(redirects), "fetch", "--quiet", "--", repository.url, *wanted)
    _git(repository, folder, "symbolic-ref", "HEAD", "refs/heads/default")
    _git(repository, folder, "update-server-info")


def _settings(redirects: Mapping[str, str]) -> list[str]:
    settings = [word for old, new in redirects.items() for word in ("-c", f"url.{new}.insteadOf={old}")]
    local = any(new.startswith("file:") for new in redirects.values())
    return [*settings, "-c", "protocol.file.allow=always"] if local else settings
