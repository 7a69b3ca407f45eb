"""Choosing the proxy for a URL, as pip does."""

from __future__ import annotations

import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(url: str, configured: str | None) -> str | None:
    """Return pip's own ``configured`` proxy; or else that of the variables, unless ``no_proxy`` names the host."""
    proxy = configured or _from_the_system(url)
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def _from_the_system(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    hostname = parts.hostname or ""
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc) or proxy_bypass(hostname) or _is_in_a_no_proxy_network(hostname):
        return None
    return proxy


def _is_in_a_no_proxy_network(hostname: str) -> bool:
    """Return whether ``no_proxy`` has a range such as ``10.0.0.0/8`` with this address in it."""
    for entry in (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(hostname) in ipaddress.ip_network(entry.strip(" []"), strict=False):
                return True
    return False
