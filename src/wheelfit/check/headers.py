"""Packages that compile C on first use, in a Windows Python that has no headers, as an embedded one has none."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from wheelfit.catalog.model import Catalog
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.target.model import Target
from wheelfit.text import listed

ADD_HEADERS = Fix("Add them", ("install", "--python-headers"), again=("--python-headers",))


def missing_headers(names: Iterable[str], named: Collection[str], target: Target, catalog: Catalog) -> list[Finding]:
    """Return an error if a named package needs the headers, or a warning if another of ``names`` does."""
    environment = target.environment
    if target.platform != "windows" or environment is None or environment.has_headers:
        return []
    needing = [name for name in names if catalog.package(name).needs_headers]
    if not needing:
        return []
    message = f"{environment.python} has no headers (Python.h), so {listed(needing)} cannot compile any kernel."
    finding = error_finding(Cause.TOOLCHAIN_MISMATCH, message, None, ADD_HEADERS)
    if any(name in named for name in needing):
        return [finding]
    return [finding.softened()]
