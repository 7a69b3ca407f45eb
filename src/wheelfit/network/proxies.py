"""Choosing the proxy for a URL, as pip does."""

from __future__ import annotations

import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(url: str, configured: str | None) -> str | None:
    """Give pip's own ``configured`` proxy; or else that of the variables, unless ``no_proxy`` names the host."""
    proxy = configured or _from_the_system(url)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _from_the_system(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy, name = proxies.get(parts.scheme) or proxies.get("all"), parts.hostname or ""
    if not proxy or proxy_bypass(parts.netloc) or proxy_bypass(name):
        return None
    for entry in (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(name) in ipaddress.ip_network(entry.strip(" []"), strict=False):
                return None
    return proxy
