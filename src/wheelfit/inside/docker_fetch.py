"""Downloading a locked file inside an image, with pip's certificates and credentials."""

import atexit
import base64
import hashlib
import netrc
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import lru_cache
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import BaseHandler, HTTPSHandler, build_opener

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, Dict, List, Optional

    from wheelfit.inside.docker_check import fail
else:
    from docker_check import fail

SECRET = "/run/secrets/netrc"
RETRIES = 4


@lru_cache()
def cache() -> str:
    """Give this user's folder in the cache mount; or, where a builder lets only root write there, a temporary one."""
    folder = os.path.join(os.environ.get("WHEELFIT_CACHE_DIR", "/var/cache/wheelfit"), "step-{}".format(os.getuid()))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder)
    return folder


@lru_cache()
def pip_setting(key: str) -> "List[str]":
    return (
        " ".join(re.findall(r"^\S+\.{}='(.*)'$".format(key), _pip_config(), re.MULTILINE)).replace("\\n", " ").split()
    )


@lru_cache()
def _pip_config() -> str:
    command = [sys.executable, "-m", "pip", "config", "list"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout.decode("utf-8", "replace")


def login_for(url: str) -> "Optional[str]":
    """Find USER:PASSWORD for a URL: in the mirror's URL or in one of pip's with that origin, or in a netrc file."""
    parts = urlsplit(url)
    named = [url for key in ("index-url", "extra-index-url", "find-links") for url in pip_setting(key)]
    for other in map(urlsplit, [os.environ.get("WHEELFIT_MIRROR", ""), *reversed(named)]):
        if other.username and (other.scheme, other.netloc.rpartition("@")[2]) == (parts.scheme, parts.netloc):
            return unquote(other.username) + ":" + unquote(other.password or "")
    for file in (SECRET, os.environ.get("NETRC") or os.path.expanduser("~/.netrc")):
        with suppress(OSError, KeyError, ValueError, netrc.NetrcParseError):
            user, _, password = netrc.netrc(file).hosts[parts.hostname or ""]
            return "{}:{}".format(user, password or "")
    return None


class Login(BaseHandler):
    """Gives each request its own host's credentials, so that a redirect carries none along."""

    def http_request(self, request: "Any") -> "Any":
        login = login_for(request.full_url)
        if login:
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
        return request

    https_request = http_request


class Trust(HTTPSHandler):
    def https_open(self, request: "Any") -> "Any":
        cert = [os.environ.get("REQUESTS_CA_BUNDLE"), *pip_setting("cert")][-1]
        self._context = ssl.create_default_context(cafile=cert)
        if {request.host, urlsplit(request.full_url).hostname}.intersection(pip_setting("trusted-host")):
            self._context.check_hostname = False
            self._context.verify_mode = ssl.CERT_NONE
        return super().https_open(request)


def download(url: str, into: "IO[bytes]") -> bool:
    """Write what a URL holds, and try again after a passing fault. Return False if it holds nothing."""
    for attempt in range(RETRIES + 1):
        into.seek(0)
        into.truncate()
        try:
            with build_opener(Login, Trust).open(url.replace("+", "%2B"), timeout=60) as response:
                shutil.copyfileobj(response, into)
                if getattr(response, "length", None):
                    raise IncompleteRead(b"", response.length)
            into.flush()
            return True
        except (OSError, HTTPException) as error:
            status, reason = error.code if isinstance(error, HTTPError) else None, error
        if status in (403, 404, 410) or url.startswith("file:"):
            return False
        if status == 401:
            hint = "Give the build your credentials with --secret id=netrc,src=$HOME/.netrc"
            fail("index-unreachable", "{} refused access (HTTP 401). {}".format(url, hint), 3)
        if attempt < RETRIES:
            time.sleep(0.25 * 2**attempt)
    return fail("index-unreachable", "{} could not be read: {}".format(url, reason), 3)


def places(url: str, file: "Dict[str, Any]") -> "List[str]":
    mirror = re.sub(r"(?<=://)[^/]*@", "", os.environ.get("WHEELFIT_MIRROR", "").rstrip("/"))
    if not mirror:
        return [url]
    mirror = mirror if "://" in mirror else "file://" + quote(os.path.abspath(mirror))
    return [*(mirror + "/" + path for path in file["on_mirror"]), *([] if file["vendor"] else [url])]


def digest(path: str) -> str:
    found = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            found.update(chunk)
    return found.hexdigest()


def fetch(file: "Dict[str, Any]") -> str:
    """Return what to hand to pip: a verified file in the cache, or the URL of a checkout."""
    url, _, fragment = file["url"].partition("#")
    if not fragment.startswith("sha256="):
        return str(file["url"])
    sha256, rest = fragment[7:71], fragment[72:]
    path = os.path.join(cache(), sha256, unquote(os.path.basename(urlsplit(url).path)))
    if not (os.path.isfile(path) and digest(path) == sha256):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _store(places(url, file), url, sha256, path)
    return "file://" + quote(path) + "#" + rest if rest else path


def _store(urls: "List[str]", origin: str, sha256: str, path: str) -> None:
    wrong = []  # type: List[str]
    for url in urls:
        if wrong and url == origin:  # a damaged mirror is reported, and not passed over
            break
        with tempfile.NamedTemporaryFile(dir=cache()) as part:
            if download(url, part):
                if digest(part.name) == sha256:
                    shutil.copyfile(part.name, path)
                    return
                wrong.append(url)
    if wrong:
        fail("hash-mismatch", wrong[0] + " is not the locked file: it was replaced or damaged.")
    fail("not-found", "The locked file is not at {}: it was removed, or never mirrored.".format(urls[0]))
