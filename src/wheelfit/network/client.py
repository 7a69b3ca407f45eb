"""HTTP with pip's settings: certificates, credentials, proxies and retries."""

from __future__ import annotations

import base64
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urljoin, urlsplit

from wheelfit import __version__
from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.network import variables
from wheelfit.network.credentials import BEARER, Credentials, Login
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.proxies import proxy_for
from wheelfit.network.urls import Mirror, host
from wheelfit.observer import Observer

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
MAX_REDIRECTS = 10
_SLOWEST = 10_000  # bytes a second
_TRANSIENT = (408, 429, 500, 502, 503, 504, 520, 522, 524, 527)
_REFUSED = (401, 403, 404)  # GitLab answers 404 to another project's token
_GONE = (404, 410)
_OTHER_WAY = "Check the network and any proxy, or read from a copy with --mirror."


def unreachable(url: str, reason: str, fix: str = _OTHER_WAY) -> WheelfitError:
    return failure(Cause.INDEX_UNREACHABLE, f"{url} could not be read: {reason}.", fix=fix)


class HttpError(WheelfitError):
    """The server answered, but not with the file. A local file that is absent counts as status 404."""

    def __init__(self, url: str, status: int) -> None:
        reason = f"the server answered HTTP {status}"
        fix = _OTHER_WAY
        cause = Cause.NOT_FOUND if status in _GONE else Cause.INDEX_UNREACHABLE
        if status in (401, 403):
            reason = f"the server refused access (HTTP {status})"
            fix = "If it needs a password, put the credentials in ~/.netrc, or in its URL in PIP_EXTRA_INDEX_URL."
        elif url.startswith("file:"):
            reason = "there is no such file"
            fix = "Put the file there."
        elif status in _GONE:
            reason = f"there is no such file (HTTP {status})"
            fix = "Check the URL. If an index lists it, ask for another version, or tell the index's owner."
        super().__init__(replace(unreachable(url, reason, fix).findings[0], cause=cause))
        self.status = status


class _TransientFault(Exception):
    """A request failed in a way that may not happen again."""

    def __init__(self, reason: str, retry_after: int | None = None) -> None:
        self.reason = reason
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""


class Client:
    """Safe to share between threads. httpx is loaded at the first request, so local jobs never pay for it."""

    def __init__(
        self,
        settings: PipSettings,
        observer: Observer,
        mirror: str | None = None,
        vendor_hosts: Iterable[str] = (),
        offline: bool = False,
        bases: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        """``bases`` holds the URL that stands in for a host, where a variable such as MMCV_BASE_URL gives one."""
        self.offline = offline
        self.observer = observer
        self._settings = settings
        self._vendor_hosts = frozenset(vendor_hosts)
        self._credentials = Credentials(settings.keyring)
        self._clients: dict[tuple[bool, str | None], httpx.Client] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        for url in settings.logins:
            variables.allow(url)
            self._credentials.add_index(url)
        self.mirror: Mirror | None = None
        if mirror:
            self.mirror = self._mirror_at(variables.hide_secrets("WHEELFIT_MIRROR", mirror))
        self._bases = {name: self._mirror_at(base, name) for name, base in bases.items()}

    def _mirror_at(self, location: str, only_host: str | None = None) -> Mirror:
        variables.allow(location)
        return Mirror.at(self.without_credentials(location), only_host)

    @contextmanager
    def short_timeout(self, timeout: float) -> Iterator[None]:
        """Wait ``timeout`` seconds at most for an answer, and ask only once, inside the block."""
        usual = self._settings
        self._settings = replace(usual, timeout=min(timeout, usual.timeout), retries=0)
        try:
            yield
        finally:
            self._settings = usual

    def close(self) -> None:
        self._closed.set()
        for client in self._clients.values():
            client.close()

    def stop_if_closed(self) -> None:
        if self._closed.is_set():
            raise failure(Cause.INTERRUPTED, "The job has ended.")

    def without_credentials(self, url: str) -> str:
        """Take the credentials out of a URL. They are kept, and never sent to another origin."""
        return self._credentials.take_from(url)

    def authenticated_url(self, url: str) -> str:
        """Return a URL as git needs it: with its variables filled in, and with the credentials that it came with."""
        if not url.startswith("http"):
            return variables.fill(url)
        login = self._credentials.stated_login(url)
        filled = variables.fill(url)
        if login is None:
            return filled
        user, password = (quote(part, safe="") for part in login)
        userinfo = f"{user}:{password}" if password else user
        return filled.replace("://", f"://{userinfo}@", 1)

    def mirror_for(self, url: str, vendor: bool = False) -> Mirror | None:
        """Return the mirror of a URL. ``vendor`` says that a vendor's page gave the URL, whatever its host."""
        if base := self._bases.get(host(url)):
            return base
        if vendor or host(url) in self._vendor_hosts:
            return self.mirror
        return None

    def real_url(self, url: str, vendor: bool = False) -> str:
        """Return the URL that ``url`` is really read from: its mirror's, or else itself."""
        mirror = self.mirror_for(url, vendor)
        return mirror.url_of(url) if mirror else url

    def get(
        self,
        url: str,
        read: Callable[[httpx.Response], T],
        headers: Callable[[], Mapping[str, str]] = dict,
        received: Callable[[], int] | None = None,
    ) -> T:
        """Pass the response to ``read``, and return its result. Retry after a transient fault, even within the body.

        A download says how many bytes it has ``received``, and is never given up while that grows.
        """
        if self.offline:
            raise unreachable(url, "it is not in the cache, and --offline was given", "Run once without --offline.")
        failures = 0
        most_received = 0
        while True:
            self.stop_if_closed()
            try:
                return self._get_once(url, read, headers, is_download=received is not None)
            except _TransientFault as fault:
                reason = fault.reason
                pause = 0.25 * 2**failures
                if fault.retry_after is not None:
                    pause = fault.retry_after
            if received and received() > most_received:
                most_received = received()
                failures = 0
                pause = 0.25
            else:
                failures += 1
                if failures > self._settings.retries:
                    raise unreachable(url, reason, self._advice(url))
            self.observer.detail(f"{url}: {reason}; trying again")
            self._closed.wait(min(pause, 30))

    def _get_once(
        self, url: str, read: Callable[[httpx.Response], T], headers: Callable[[], Mapping[str, str]], is_download: bool
    ) -> T:
        """Make one attempt. Raises ``_TransientFault`` if another may succeed."""
        import httpx

        try:
            with closing(self._follow(url, headers())) as response:
                if response.status_code in _TRANSIENT:
                    raise _TransientFault(f"the server answered HTTP {response.status_code}", _retry_after(response))
                if not is_download:
                    _set_a_deadline(response, url, 2 * self._settings.timeout)
                return read(response)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
            raise unreachable(url, variables.conceal(f"the URL is not valid ({error})")) from None
        except httpx.TimeoutException:
            raise _TransientFault(f"no answer within {self._settings.timeout:g} s") from None
        except httpx.RequestError as error:
            _raise_if_bad_certificate(url, error)
            raise _TransientFault(variables.conceal(str(error)).rstrip(".") or type(error).__name__) from None

    def _advice(self, url: str) -> str:
        """Return advice that names the setting which led to a URL, if pip's configuration did."""
        for index, origin in self._settings.origins.items():
            if url.startswith(index):
                return f"That index is named by {origin}. Check it, the network and any proxy."
        return _OTHER_WAY

    def _follow(self, url: str, headers: Mapping[str, str]) -> httpx.Response:
        """Send a request and follow its redirects, giving each hop its own credentials, trust and mirror."""
        first = url
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send_with_a_login(url, headers)
            if not response.has_redirect_location:
                return response
            response.close()
            location = variables.conceal(response.headers["Location"], url)
            variables.pass_on(url, location)
            url = self.real_url(self.without_credentials(urljoin(url, location)))
        raise unreachable(first, f"it redirects in a circle, or more than {MAX_REDIRECTS} times")

    def _send_with_a_login(self, url: str, headers: Mapping[str, str]) -> httpx.Response:
        """Send a request with each login that may be the URL's, until one is not refused."""
        logins = self._credentials.logins_for(url)
        for login in logins[:-1]:
            response = self._send(url, headers, login)
            refusals = _REFUSED if login else (401, 403)
            if response.status_code not in refusals:
                return response
            response.close()
        response = self._send(url, headers, logins[-1])
        unset = variables.REFERENCE.search(":".join(logins[-1] or ()))
        if unset and response.status_code in (401, 403):
            response.close()
            raise variables.not_set(unset[1], url)
        return response

    def _send(self, url: str, headers: Mapping[str, str], login: Login | None) -> httpx.Response:
        if login and login[0] == BEARER:
            if not self._is_trusted(url):  # the user did not give the token for a server that nobody has verified
                headers = {**headers, "Authorization": f"Bearer {login[1]}"}
        elif login:
            headers = {**headers, "Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()}
        client = self._client(url)
        timeout = {"timeout": dict.fromkeys(("connect", "read", "write"), self._settings.timeout)}
        request = client.build_request("GET", variables.fill(url), headers=headers, extensions=timeout)
        response = client.send(request, stream=True)
        response.extensions["url"] = url
        self.observer.detail(f"GET {url} {response.status_code}")
        return response

    def _is_trusted(self, url: str) -> bool:
        return bool({host(url), urlsplit(url).netloc.lower()} & {name.lower() for name in self._settings.trusted_hosts})

    def _client(self, url: str) -> httpx.Client:
        proxy = proxy_for(url, self._settings.proxy)
        # Plain HTTP need not wait for the system's certificates to load.
        verify = not self._is_trusted(url) and any(each.startswith("https:") for each in (url, proxy or ""))
        with self._lock:
            if (verify, proxy) not in self._clients:
                self._clients[verify, proxy] = self._new_client(verify, proxy)
            return self._clients[verify, proxy]

    def _new_client(self, verify: bool, proxy: str | None) -> httpx.Client:
        import httpx

        from wheelfit.network.tls import tls_context

        context = tls_context(verify, self._settings.cert, self._settings.client_cert)
        headers = {"User-Agent": f"wheelfit/{__version__}"}
        try:
            through = None
            if proxy:
                proxy_context = context if proxy.startswith("https:") else None
                through = httpx.Proxy(proxy, ssl_context=proxy_context)
            return httpx.Client(verify=context, proxy=through, trust_env=False, headers=headers)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise bad_input(f"The proxy {proxy} cannot be used: {error}") from None


def url_of(response: httpx.Response) -> str:
    """Return the URL that gave a response, after any redirects, with references in place of variables' values."""
    return str(response.extensions["url"])


def _retry_after(response: httpx.Response) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else None


def _raise_if_bad_certificate(url: str, error: Exception) -> None:
    from wheelfit.network.tls import certificate_fault

    if why := certificate_fault(error):
        fix = f"Name your CA bundle in PIP_CERT, or accept the risk with --trusted-host {host(url)}."
        raise unreachable(url, f"its certificate is not valid ({why})", fix) from None


def _set_a_deadline(response: httpx.Response, url: str, grace: float) -> None:
    """Make reading a body fail if it comes too slowly: it has ``grace`` seconds, and one more for each 10 kB."""
    import httpx

    deadline = time.monotonic() + grace
    inner = response.stream
    assert isinstance(inner, httpx.SyncByteStream)
    chunks = iter(inner)
    close = inner.close

    class Timed(httpx.SyncByteStream):
        def __iter__(self) -> Iterator[bytes]:
            size = 0
            for chunk in chunks:
                size += len(chunk)
                if time.monotonic() > deadline + size / _SLOWEST:
                    raise unreachable(url, f"it came too slowly, and was not whole after {grace:g} s")
                yield chunk

        def close(self) -> None:
            close()

    response.stream = Timed()
