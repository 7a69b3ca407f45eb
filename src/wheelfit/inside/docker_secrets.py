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

    from wheelfit.inside.docker_check import fail
else:
    from docker_check import fail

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
    """List each USER:PASSWORD to try for a URL in turn, by the rule of ``network/credentials.py``."""
    named = [index for key in ("index-url", "extra-index-url", "find-links") for index in pip_setting(key)]
    indexes = [index for index in [os.environ.get("WHEELFIT_MIRROR", ""), *named] if _origin(index) == _origin(url)]
    own = _logins_of(_nearest(url, indexes)) or _from_netrc(urlsplit(url).hostname or "")
    if own:
        return [*own]
    return [None, *_logins_of(_nearest(url, [index for index in indexes if urlsplit(index).username]))]


def _origin(url: str) -> "Tuple[str, str]":
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _segments(url: str) -> "List[str]":
    return [segment for segment in unquote(urlsplit(url).path).split("/") if segment]


def _nearest(url: str, indexes: "List[str]") -> "List[str]":
    """List the indexes that hold a URL most closely, or else those whose path shares most with it."""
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
    values = {}
    for name in REFERENCE.findall(url):
        source, _, number = name.rpartition("_PART_")
        is_a_part = bool(source) and number.isdigit()
        value = _variable(name) or (_part(source, int(number), url) if is_a_part else "")
        if not value:
            message = "{0} needs the variable {1}. Give it to the build with --secret id={1},env={1}"
            fail("bad-input", message.format(url, source if is_a_part else name), 2)
        values["${" + name + "}"] = value
    return values


def filled(url: str) -> str:
    values = values_for(url)
    return REFERENCE.sub(lambda reference: values[reference.group()], url)


def _variable(name: str) -> str:
    with suppress(OSError), open(os.path.join(SECRETS, name), encoding="utf-8-sig") as file:
        return file.read().strip() or os.environ.get(name, "")
    return os.environ.get(name, "")


def _part(name: str, number: int, url: str) -> str:
    """Return a part of a variable's value, counted as in ``network/variables.py``."""
    words = _variable(name).split()
    if not words and name.startswith("PIP_"):
        words = pip_setting(name[4:].lower().replace("_", "-"))
    found = re.findall(r"""(?i)((?:https?|ssh|git)://(?:[^/\s]*@)?[^/?#\s"']+)([^#\s"']*)""", " ".join(words))
    rests = [rest for start, rest in found if _origin(start) == _origin(url)] if found else words
    parts = []  # type: List[str]
    for path, _, query in (rest.partition("?") for rest in rests):
        parts += re.findall(r"[^/]+", path) + re.findall(r"(?<==)[^&]+|[^&=]+", query)
    return parts[number - 1] if 0 < number <= len(parts) else ""
