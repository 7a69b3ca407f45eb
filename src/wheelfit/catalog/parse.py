"""Parsers for the values in an index file. Each raises ValueError, to which ``Table`` adds the file and key."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from string import Formatter
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.indexes import DEVICE, FILE_PLACEHOLDERS, placeholders
from wheelfit.catalog.table import Table
from wheelfit.catalog.versions import ByVersion
from wheelfit.target.model import Target, Torch
from wheelfit.text import did_you_mean, listed
from wheelfit.util import literals
from wheelfit.util.archives import is_safe_name

T = TypeVar("T")
ANY_VERSION = SpecifierSet()
PLACEHOLDERS = list(placeholders(Target("3.10", "linux", "x86_64", {}), Torch(Version("2")), ""))


def conda_name(text: str) -> str:
    distribution(text)  # only to validate it: conda keeps its underscores
    return text


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}.") from None


def inner_path(text: str) -> str:
    if not is_safe_name(text):
        raise ValueError(f"{text!r} is not a path inside the source tree.")
    return text


def by_version(table: Table, parser: Callable[[str], T]) -> ByVersion[T]:
    return ByVersion(tuple((table.convert(key, versions, key), table.parsed(key, parser)) for key in table.values))


@cache
def versions(text: str) -> SpecifierSet:
    if text[:1].isdigit():
        text = f"=={text}"
    return SpecifierSet(text)


def distribution(text: str) -> str:
    return canonicalize_name(text, validate=True)


def module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"{text!r} is not a module's name.")
    return text


def code(text: str) -> str:
    if "result" not in literals.assignments(literals.parse(text)):
        raise ValueError("expected valid Python, not indented, that assigns to `result`.")
    return text


def numbers(value: object) -> list[float]:
    if isinstance(value, list):
        return list(chain.from_iterable(map(numbers, value)))
    if not isinstance(value, int | float):
        raise ValueError(f"expected numbers, found {value!r}.")
    return [float(value)]


def one_of(*choices: str) -> Callable[[str], str]:
    def parser(text: str) -> str:
        if text not in choices:
            raise ValueError(f"the choices are {listed(choices)}, not {text!r}.")
        return text

    return parser


def device(text: str) -> str:
    if not re.fullmatch(DEVICE, text):
        raise ValueError(f"expected a build such as cu118, rocm6.2, xpu or cpu, not {text!r}.")
    return text


def template(text: str, by_file: bool = False) -> str:
    if not re.match(r"(https?://[^/]|file://)", text):
        raise ValueError("expected a URL that starts with https://, http:// or file://.")
    if by_file:
        return filled(text, [*PLACEHOLDERS, *FILE_PLACEHOLDERS])
    return filled(text)


def filled(text: str, known: Sequence[str] = PLACEHOLDERS) -> str:
    """Return a text whose placeholders are all among the ``known`` ones."""
    for _, field, spec, conversion in Formatter().parse(text):
        if field is not None and (field not in known or spec or conversion):
            hint = did_you_mean(field, known) or f" There are {listed(known, 20)}."
            raise ValueError(f"unknown placeholder {{{field}}}.{hint}")
    return text
