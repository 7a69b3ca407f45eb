"""Choosing the user and password for a URL, as pip does: by the nearest index, then from netrc or keyring."""

from __future__ import annotations

import netrc
import operator
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from urllib.parse import unquote, urlsplit

from wheelfit.network import variables
from wheelfit.network.urls import host

Login = tuple[str, str]
BEARER = "\0bearer"
"""The user of a login whose password is a bearer token."""
GITHUB_API = "https://api.github.com"


@dataclass(frozen=True)
class _Index:
    """A URL that the user named or a server gave, with the credentials that it held."""

    url: str
    user: str | None
    password: str


class Credentials:
    def __init__(self, use_keyring: bool) -> None:
        self._use_keyring = use_keyring
        self._by_origin: dict[tuple[str, str], dict[tuple[str, ...], _Index]] = {}

    def add_index(self, url: str) -> None:
        """Remember an index. One with no credentials takes netrc's before those of other indexes on the host."""
        if self.take_from(url) == url:
            with suppress(ValueError):
                self._on_origin(url).setdefault(_segments(url), _Index(url, None, ""))

    def take_from(self, url: str) -> str:
        """Return a URL without its credentials, and remember them."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return url
        if parts.username is None:
            return url
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._on_origin(url)[_segments(url)] = _Index(url, unquote(parts.username), unquote(parts.password or ""))
        return url

    def logins_for(self, url: str) -> list[Login | None]:
        """Return the logins to try for a URL in turn. None stands for a request with no login.

        A URL below an index gets that index's login and no other's. Any other URL on the host may be a file of any
        index there, so each index that is as near as the nearest is tried. Where the nearest has no login, those
        of the host's other indexes are kept for a server that asks for one.
        """
        indexes = list(self._on_origin(url).values())
        if own := self._logins_of(_nearest(url, indexes)):
            return [*own]
        if login := from_netrc(host(url)):
            return [login]
        if token := _github_token(url):
            return [(BEARER, token), None]  # one that has expired must not do harm
        return [None, *self._logins_of(_nearest(url, [index for index in indexes if index.user is not None]))]

    def stated_login(self, url: str) -> Login | None:
        """Return the login that was written in this very URL."""
        index = self._on_origin(url).get(_segments(url))
        if index is None or index.user is None:
            return None
        return self._login_of(index)

    def _on_origin(self, url: str) -> dict[tuple[str, ...], _Index]:
        parts = urlsplit(url.removeprefix("git+"))
        return self._by_origin.setdefault((parts.scheme, parts.netloc.lower()), {})

    def _logins_of(self, indexes: list[_Index]) -> list[Login]:
        return list(dict.fromkeys(self._login_of(index) for index in indexes if index.user is not None))

    def _login_of(self, index: _Index) -> Login:
        user = index.user or ""
        if index.password or not self._use_keyring:
            return user, index.password
        url = variables.fill(index.url, strict=False)
        services = dict.fromkeys([url.rstrip("/") + "/", url, urlsplit(url).netloc])  # pip's, uv's, and the host
        return user, next(filter(None, (_from_keyring(service, user) for service in services)), "")


def _segments(url: str) -> tuple[str, ...]:
    path = urlsplit(url).path
    if url.startswith("git+") and "@" in path:
        path = path.rpartition("@")[0]
    return tuple(filter(None, unquote(path).split("/")))


def _nearest(url: str, indexes: list[_Index]) -> list[_Index]:
    """Return the innermost indexes that contain a URL, or else those whose path shares most with it."""
    own = _segments(url)

    def nearness(index: _Index) -> tuple[bool, int]:
        path = _segments(index.url)
        shared = sum(1 for _ in takewhile(bool, map(operator.eq, path, own)))
        return shared == len(path), shared

    best = max(map(nearness, indexes), default=None)
    return [index for index in indexes if nearness(index) == best]


def _github_token(url: str) -> str | None:
    """Return the user's GitHub token, if the URL is a list of releases on GitHub's API, whose rate limit it lifts."""
    is_a_list = re.fullmatch(rf"{re.escape(GITHUB_API)}/(repos/\w[\w-]*/\w[\w.-]*|repositories/\d+)/releases", url)
    is_for_another_server = os.environ.get("GITHUB_API_URL", GITHUB_API) != GITHUB_API  # as in GitHub Enterprise's CI
    token = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or "").strip()
    if not is_a_list or is_for_another_server or not re.fullmatch(r"[\w.-]+", token, re.ASCII):
        return None
    return token


def from_netrc(hostname: str) -> Login | None:
    """Return a host's entry in the netrc file. The file's default entry names no host, and is not used."""
    names = ["~/.netrc", "~/_netrc"]
    if named := os.environ.get("NETRC"):
        names = [named]
    file = next(filter(os.path.exists, map(os.path.expanduser, names)), None)
    if not file:
        return None
    with suppress(OSError, netrc.NetrcParseError, UnicodeError):  # as in pip
        if entry := netrc.netrc(file).hosts.get(hostname):
            return entry[0], entry[2] or ""
    return None


@cache
def _from_keyring(service: str, user: str) -> str:
    """Ask the keyring program for a password, as pip does where its keyring-provider says so."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["keyring", "get", service, user]
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=60).rstrip("\r\n")
    return ""
