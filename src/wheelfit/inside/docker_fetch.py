"""Downloading a locked file inside an image, with pip's certificates and credentials."""

import atexit
import base64
import hashlib
import os
import posixpath
import re
import shutil
import ssl
import tempfile
import time
from functools import lru_cache
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import BaseHandler, HTTPSHandler, build_opener

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, Dict, List, Tuple

    from wheelfit.inside.docker_common import fail
    from wheelfit.inside.docker_secrets import filled, logins_for, pip_setting, values_for
else:
    from docker_common import fail
    from docker_secrets import filled, logins_for, pip_setting, values_for

USER_AGENT = "wheelfit (Dockerfile step)"  # PyTorch's CDN refuses urllib's own
GIVE_CREDENTIALS = "Give the build your credentials with --secret id=netrc,src=$HOME/.netrc"
RETRIES = 4


@lru_cache()
def cache() -> str:
    """Return this user's folder in the cache mount; or, where a builder lets only root write there, a temporary one."""
    folder = os.path.join(os.environ.get("WHEELFIT_CACHE_DIR", "/var/cache/wheelfit"), "step-{}".format(os.getuid()))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder)
    return folder


class Login(BaseHandler):
    """Adds to each request its own URL's credentials, so that a redirect carries none along."""

    def __init__(self, turn: int) -> None:
        self.turn = turn

    def http_request(self, request: "Any") -> "Any":
        request.add_unredirected_header("User-Agent", USER_AGENT)
        login = logins_for(request.full_url)[: self.turn + 1][-1]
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


def open_url(url: str) -> "Any":
    """Open a URL with each login that may be its own, until one is not refused."""
    path, mark, query = url.partition("?")
    real_url = filled(path.replace("+", "%2B") + mark + query)  # S3 reads a bare + as a space
    logins = logins_for(real_url)
    for turn, login in enumerate(logins[:-1]):
        try:
            return build_opener(Login(turn), Trust).open(real_url, timeout=60)
        except HTTPError as error:
            is_refusal = error.code in (401, 403) or (error.code == 404 and bool(login))
            if not is_refusal:
                raise
    return build_opener(Login(len(logins)), Trust).open(real_url, timeout=60)


def download(url: str, into: "IO[bytes]") -> int:
    """Write what a URL holds, and try again after a passing fault. Return 200, or the status of a missing file."""
    for attempt in range(RETRIES + 1):
        status, reason = try_download(url, into)
        if status in (200, 403, 404, 410) or url.startswith("file:"):
            return status or 404
        if status == 401:
            fail("index-unreachable", f"{shown(url)} refused access (HTTP 401). {GIVE_CREDENTIALS}", 3)
        if attempt < RETRIES:
            time.sleep(0.25 * 2**attempt)
    for reference, value in values_for(url).items():
        reason = reason.replace(value, reference)
    return fail("index-unreachable", f"{shown(url)} could not be read: {reason}", 3)


def try_download(url: str, into: "IO[bytes]") -> "Tuple[int, str]":
    """Return the HTTP status of one attempt, or 0 if there is none; and what went wrong."""
    into.seek(0)
    into.truncate()
    try:
        with open_url(url) as response:
            shutil.copyfileobj(response, into)
            if getattr(response, "length", None):
                raise IncompleteRead(b"", response.length)
        into.flush()
    except HTTPError as error:
        return error.code, str(error)
    except (OSError, HTTPException, ValueError) as error:
        return 0, str(error)
    return 200, ""


def git_settings(files: "List[str]") -> "Dict[str, str]":
    """Return the variable that has git fill in the repositories' URLs, so that pip neither prints nor records them."""
    rules = []
    for file in files:
        if file.startswith("git+") and "${" in file:
            url = file[4:].partition("#")[0].rpartition("@")[0]
            rule = f"url.{filled(url)}.insteadOf={url}".replace("'", "%27")
            rules.append(f"'{rule}'")
    if not rules:
        return {}
    return {"GIT_CONFIG_PARAMETERS": " ".join([*rules, os.environ.get("GIT_CONFIG_PARAMETERS", "")])}


def mirror_base() -> str:
    return re.sub(r"(?<=://)[^/]*@", "", os.environ.get("WHEELFIT_MIRROR", "").rstrip("/"))


def shown(url: str) -> str:
    """Return a URL for the build's log, without the path of a mirror's server, which may hold a token."""
    mirror = mirror_base()
    has_a_path = mirror.startswith("http") and urlsplit(mirror).path
    if has_a_path:
        return url.replace(mirror, "${WHEELFIT_MIRROR}", 1)
    return url


def paths_on_a_mirror(url: str, sha256: str) -> "List[str]":
    """Return the paths at which ``wheelfit mirror`` may have put a file: by its URL, and by its hash."""
    parts = urlsplit(url)
    by_hash = "files/{}/{}".format(sha256, quote(unquote(parts.path.rpartition("/")[2])))
    host = (parts.hostname or "").strip(".")
    if not host:
        return [by_hash]
    path = posixpath.normpath("/" + unquote(parts.path).replace("\\", "/").lstrip("/"))
    return [quote(host + path), by_hash]


def urls_to_try(url: str, sha256: str, is_vendors: bool) -> "List[str]":
    """Return a file's URLs on the mirror, if there is one, and its own. With a mirror, no vendor is contacted."""
    mirror = mirror_base()
    if not mirror:
        return [url]
    if "://" not in mirror:
        mirror = "file://" + quote(os.path.abspath(mirror))
    urls = [f"{mirror}/{path}" for path in paths_on_a_mirror(url, sha256)]
    if not is_vendors:
        urls.append(url)
    return urls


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
    sha256 = fragment[7:71]
    rest = fragment[72:]
    path = os.path.join(cache(), sha256, unquote(os.path.basename(urlsplit(url).path)))
    if not (os.path.isfile(path) and digest(path) == sha256):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _store(url, file.get("vendor", False), sha256, path)
    if rest:
        return f"file://{quote(path)}#{rest}"
    return path


def _store(origin: str, is_vendors: bool, sha256: str, path: str) -> None:
    statuses = {}  # type: Dict[str, int]
    for url in urls_to_try(origin, sha256, is_vendors):
        if 200 in statuses.values() and url == origin:  # a damaged mirror is reported, and not passed over
            break
        with tempfile.NamedTemporaryFile(dir=cache()) as part:
            statuses[url] = download(url, part)
            if statuses[url] == 200 and digest(part.name) == sha256:
                shutil.copyfile(part.name, path)
                return
    _give_up(statuses, origin, is_vendors)


def _give_up(statuses: "Dict[str, int]", origin: str, is_vendors: bool) -> None:
    """End the build, by what each URL answered. A 403 is how a vendor's or a mirror's S3 bucket says 404."""
    for url, status in statuses.items():
        if status == 200:
            fail("hash-mismatch", shown(url) + " is not the locked file: it was replaced or damaged.")
        if status == 403 and url == origin and not is_vendors:
            fail("index-unreachable", "{} refused access (HTTP 403). {}".format(url, GIVE_CREDENTIALS), 3)
    url, status = next(iter(statuses.items()))
    where = shown(url)
    if not url.startswith("file:"):
        where += f" (HTTP {status})"
    message = f"The locked file is not at {where}: it was removed, or never mirrored."
    if status == 403:
        message += " Or the server refuses this build."
    fail("not-found", message)
