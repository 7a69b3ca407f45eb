"""The credentials and variables of a download inside an image: from the build's secrets, and from pip's settings."""

import netrc
import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List, Optional, Tuple

    from wheelfit.inside.docker_common import fail
else:
    from docker_common import fail

SECRETS = "/run/secrets"
REFERENCE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@lru_cache()
def pip_setting(key: str) -> "List[str]":
    values = re.findall(r"^\S+\.{}='(.*)'$".format(key), _pip_config(), re.MULTILINE)
    return " ".join(values).replace("\\n", " ").split()


@lru_cache()
def _pip_config() -> str:
    command = [sys.executable, "-m", "pip", "config", "list"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout.decode("utf-8", "replace")


def logins_for(url: str) -> "List[Optional[str]]":
    """Return each USER:PASSWORD to try for a URL in turn, by the rule of ``network/credentials.py``."""
    indexes = _indexes_at_origin_of(url)
    own = _logins_of(_nearest(url, indexes)) or _from_netrc(urlsplit(url).hostname or "")
    if own:
        return [*own]
    return [None, *_logins_of(_nearest(url, [index for index in indexes if urlsplit(index).username]))]


def _indexes_at_origin_of(url: str) -> "List[str]":
    indexes = [os.environ.get("WHEELFIT_MIRROR", "")]
    for key in ("index-url", "extra-index-url", "find-links"):
        indexes += pip_setting(key)
    return [index for index in indexes if _origin(index) == _origin(url)]


def _origin(url: str) -> "Tuple[str, str]":
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _segments(url: str) -> "List[str]":
    return [segment for segment in unquote(urlsplit(url).path).split("/") if segment]


def _nearest(url: str, indexes: "List[str]") -> "List[str]":
    """Return the indexes that hold a URL most closely, or else those whose path shares most with it."""
    own = _segments(url)

    def nearness(index: str) -> "Tuple[bool, int]":
        path = _segments(index)
        shared = max(count for count in range(len(path) + 1) if path[:count] == own[:count])
        return shared == len(path), shared

    best = max(map(nearness, indexes), default=None)
    return [index for index in indexes if nearness(index) == best]


def _logins_of(indexes: "List[str]") -> "List[str]":
    found = (parts for parts in map(urlsplit, indexes) if parts.username)
    return sorted({unquote(parts.username or "") + ":" + unquote(parts.password or "") for parts in found})


def _from_netrc(host: str) -> "List[str]":
    for file in (os.path.join(SECRETS, "netrc"), os.environ.get("NETRC") or os.path.expanduser("~/.netrc")):
        with suppress(OSError, KeyError, ValueError, netrc.NetrcParseError):
            user, _, password = netrc.netrc(file).hosts[host]
            return ["{}:{}".format(user, password or "")]
    return []


def values_for(url: str) -> "Dict[str, str]":
    """Return the value of each variable in a URL, by its reference. End the build if one is not set."""
    return {"${" + name + "}": _required_value(name, url) for name in REFERENCE.findall(url)}


def _required_value(name: str, url: str) -> str:
    value = _variable(name)
    source, _, number = name.rpartition("_PART_")
    if not value and source and number.isdigit():
        name = source
        value = _part(source, int(number), url)
    if not value:
        advice = f"Give it to the build with --secret id={name},env={name}"
        fail("bad-input", f"{url} needs the variable {name}. {advice}", 2)
    return value


def filled(url: str) -> str:
    values = values_for(url)
    return REFERENCE.sub(lambda reference: values[reference.group()], url)


def _variable(name: str) -> str:
    with suppress(OSError), open(os.path.join(SECRETS, name), encoding="utf-8-sig") as file:
        return file.read().strip() or os.environ.get(name, "")
    return os.environ.get(name, "")


def _part(name: str, number: int, url: str) -> str:
    """Return a part of a variable's value, counted as in ``network/variables.py``."""
    parts: "List[str]" = []
    for text in _secret_texts(name, url):
        path, _, query = text.partition("?")
        parts += re.findall(r"[^/]+", path) + re.findall(r"(?<==)[^&]+|[^&=]+", query)
    if 0 < number <= len(parts):
        return parts[number - 1]
    return ""


def _secret_texts(name: str, url: str) -> "List[str]":
    """Return the path and query of a variable's URLs at the origin of ``url``; or its words, if it has no URL."""
    words = _variable(name).split()
    if not words and name.startswith("PIP_"):
        words = pip_setting(name[4:].lower().replace("_", "-"))
    urls = re.findall(r"""(?i)((?:https?|ssh|git)://(?:[^/\s]*@)?[^/?#\s"']+)([^#\s"']*)""", " ".join(words))
    if not urls:
        return words
    return [rest for start, rest in urls if _origin(start) == _origin(url)]
