"""URLs: local paths as URLs, and vendors' addresses on a mirror."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from wheelfit.findings import bad_input
from wheelfit.network import variables
from wheelfit.text import redact

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def is_url(text: str) -> bool:
    return bool(re.match(r"(?i)(https?|file):/", text))


def as_url(location: str, base: Path = Path()) -> str:
    """Turn a path into a ``file://`` URL. A URL stays as it is."""
    if not is_url(location):
        return Path(os.path.abspath(base / os.path.expanduser(location))).as_uri()
    try:
        parts = urlsplit(location)
        if parts.scheme == "file" or (parts.hostname and parts.port != 0):
            return location
    except ValueError:
        pass
    fix = None
    if redact(location) != location:
        fix = "In a password, write / as %2F, ? as %3F and # as %23."
    raise bad_input(f"{location} is not a valid URL.", fix)


def repository_name(url: str) -> str:
    """Return the name of the repository or folder that a URL leads to, as ``git clone`` names it.

    The URL may be pip's, with a revision and a fragment, or git's short form ``git@host:owner/name``.
    """
    path = re.sub(r"^.*?(://[^/]*|@[\w.-]+:)", "", re.split("[#?]", url)[0])
    without_revision = path.rsplit("@", 1)[0]
    return without_revision.rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2]


def local_path(url: str) -> Path | None:
    """Return the file that a ``file://`` URL names; None for any other URL."""
    parts = urlsplit(url)
    if parts.scheme != "file":
        return None
    path = unquote(parts.path)
    if os.name == "nt":
        path = re.sub(r"^/(?=\w:)", "", path)
        if parts.netloc not in ("", "localhost"):  # a network share
            path = f"//{parts.netloc}{path}"
    return Path(path)


def filename(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def without_variant_label(name: str) -> str:
    """Take PEP 817's label off the end of a wheel's name. A build tag, unlike a Python tag, begins with a digit."""
    if name.count("-") < 5:
        return name
    parts = name.removesuffix(".whl").split("-")
    labelled = name.endswith(".whl") and (len(parts) == 7 or (len(parts) == 6 and not parts[2][:1].isdigit()))
    if not labelled:
        return name
    return "-".join(parts[:-1]) + ".whl"


def host(url: str) -> str:
    return urlsplit(url).hostname or ""


@dataclass(frozen=True)
class Mirror:
    """Holds ``https://HOST/PATH`` at ``BASE/HOST/PATH``; or, standing in for one host, at ``BASE/PATH``."""

    base: str
    only_host: str | None = None

    @classmethod
    def at(cls, location: str, only_host: str | None = None) -> Mirror:
        url = as_url(location)
        folder = local_path(url)
        if folder and not os.path.isdir(folder):
            raise bad_input(f"The mirror {location} is neither a folder nor an http(s) URL.")
        return cls(url.rstrip("/"), only_host)

    def url_of(self, url: str) -> str:
        """Return where the mirror keeps a vendor's file. A URL on this machine stays as it is."""
        parts = urlsplit(url)
        if parts.scheme == "file" or _LOOPBACK.fullmatch(host(url)) or url.startswith(self.base + "/"):
            return url
        return f"{self.base}/{self.path_of(url)}"

    def path_of(self, url: str) -> str:
        """Return the path of a remote file below the mirror's base, quoted."""
        parts = urlsplit(url)
        path = quote(posixpath.normpath("/" + unquote(parts.path).replace("\\", "/").lstrip("/")))
        if parts.path.endswith("/") and path != "/":
            path += "/"
        if not self.only_host:
            path = quote(host(url).strip(".")) + path
        return path.lstrip("/")

    def paths_of_locked(self, url: str, sha256: str) -> list[str]:
        """Return the paths at which a locked file may lie.

        The one by hash is for a file with no host, or one whose URL has served other bytes too.
        """
        by_hash = f"files/{sha256}/{quote(filename(url))}"
        if not host(url).strip("."):
            return [by_hash]
        return [self.path_of(url), by_hash]

    def vendor_url(self, url: str) -> str:
        """Turn a link that was rewritten to point at the mirror back into the vendor's URL."""
        rest = url.removeprefix(self.base + "/")
        if rest == url:
            return url
        if self.only_host:
            return f"https://{self.only_host}/{rest}"
        hostname, slash, _ = rest.partition("/")
        if slash and "." in hostname:
            return f"https://{rest}"
        return url


def without_secrets(text: str) -> str:
    """Take the credentials out of every URL in a text. An ssh URL keeps its user, which is no secret."""
    text = re.sub(r"(ssh://[^/\s:@]+):[^/\s]*@", r"\1@", text)
    text = re.sub(r"(?<!ssh)://[^/\s]+@", "://", text)
    return re.sub(r"\?[^\s#]*", _unless_secret, text)


def _unless_secret(query: re.Match[str]) -> str:
    if redact(query[0]) != query[0]:
        return ""
    return query[0]


def cache_key(url: str) -> str:
    """Return the key under which a URL's content is cached. It holds variables' values, so store only its hash."""
    filled = variables.fill(url, strict=False)
    if filled == url:
        return url
    return f"{url} {filled}"  # not ``filled`` alone: what is cached for that has the values in it


def index_key(location: str) -> str:
    """Return an index's URL or folder in one spelling, with no credentials."""
    return without_secrets(as_url(location)).rstrip("/")


def with_login(url: str, start: str) -> str:
    """Put into a URL the credentials of the variables ``START_USERNAME`` and ``START_PASSWORD``, if one is set."""
    user, password = (quote(os.environ.get(f"{start}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password):
        return url
    return re.sub(r"://([^/]*@)?", lambda _: f"://{user}:{password}@", url, count=1)
