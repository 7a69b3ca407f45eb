"""Read the requirements that a log states: what an error asks for, and what an installer was asked for."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfit.explain.log import Log
from wheelfit.explain.names import Names

_NAME = r"(?P<name>[A-Za-z][\w-]{0,60})"
_CLAUSE = r"(?:[<>=!~]=|[<>]) ?v?\d(?:[\w.+*]{0,30}[\w*])?"
_RANGE = rf"(?P<range>{_CLAUSE}(?:, ?{_CLAUSE}){{0,5}})"
_QUOTE = "[`'\"]{0,2}"
_IN_AN_ERROR = (  # the most exact first
    re.compile(rf"(?i:requires?|needs|install)(?: -[\w-]+)* {_QUOTE}{_NAME}{_QUOTE}(?: version)? ?{_RANGE}"),
    re.compile(rf"\b{_NAME} ?{_RANGE} is required"),
    re.compile(
        rf"(?i:requires?|needs) {_QUOTE}{_NAME}{_QUOTE} v?(?P<least>\d[\d.]*\d) or (?:newer|later|higher|above)"
    ),
    re.compile(rf"pip3? install(?: -[\w-]+)* {_QUOTE}{_NAME}(?![\w\[/+-])"),
    re.compile(rf"(?:latest version of|metadata was found for|(?i:please install)) {_QUOTE}{_NAME}"),
    re.compile(rf"(?:requires the|The) {_QUOTE}{_NAME}{_QUOTE} (?:library|package|distribution)"),
    re.compile(
        rf"\b{_NAME}{_QUOTE}(?: package| library| module)? (?:is required|(?:is not|must be|seems to be not) installed)"
    ),
)
_TO_AN_INSTALLER = re.compile(
    rf"(?:Collecting|the requirement|distribution found for|Failed to build) `?{_NAME}{_RANGE}"
)


def asked_by_error(text: str, names: Names) -> tuple[str, str] | None:
    """Return the name and the range of the package that an error asks for, if that is safe to install by name."""
    for pattern in _IN_AN_ERROR:
        for name, versions in _requirements(pattern, text, names):
            if names.is_published(name):
                return name, versions
    return None


def asked_of_installer(package: str, log: Log, names: Names) -> str:
    """Return the range of a package that pip or uv was asked for. It is empty if the log shows none."""
    return dict(_requirements(_TO_AN_INSTALLER, log.text, names)).get(package, "")


def _requirements(pattern: re.Pattern[str], text: str, names: Names) -> Iterator[tuple[str, str]]:
    for found in pattern.finditer(text):
        parts = found.groupdict()
        versions = parts.get("range", "").replace(" ", "")
        if "least" in parts:
            versions = f">={parts['least']}"
        try:
            SpecifierSet(versions)
        except InvalidSpecifier:
            continue
        yield names.distribution(parts["name"]), versions
