"""Recognising tokens among the ordinary words and versions in a URL. What is not plainly ordinary is a token."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|credential|(^|[_.-])(tok|\w*key|pass|pwd|pat|auth|sig|signature|jwt)s?($|[_.-])"
)
_BEFORE_A_TOKEN = re.compile(r"(?i)t|priv|code|tokens?|keys?|auth")
_VERSION = r"(v|cu|cuda|rocm|torch|py|python|cp)?[-_]?\d{1,4}(\.\d{1,4}){0,3}((a|b|rc|\.post|\.dev)\d{1,8})?"
_BUILD_LABEL = re.compile(rf"(cpu|xpu|{_VERSION})([+_-](cpu|xpu|{_VERSION})){{0,3}}")
_WORD = re.compile(
    r"(?![a-z]*[^aeiouy]{6})[a-z]{0,15}|([A-Z][a-z]{2,14})+|[A-Z]{1,5}|PyPI|PyTorch|\d{1,9}|"
    r"(v|s|x|cu|cuda|rocm|torch|py|python|cp|pypi|nexus|ubuntu|debian|rhel|el|manylinux|aarch|arm|amd|win|jp)\d{1,4}"
)
_SEGMENT = re.compile(r"[^/]+")
_KEY_OR_VALUE = re.compile(r"(?<==)[^&]+|[^&=]+")
_TOO_SHORT_FOR_A_TOKEN = 5


def is_secret_name(name: str) -> bool:
    """Return whether a variable's name says that it holds a secret, as ``CI_JOB_TOKEN`` does."""
    return bool(_SECRET_NAME.search(name))


def is_build_label(value: str) -> bool:
    """Return whether a value is a version or names a build, as ``2.1.0`` and ``cu118`` do."""
    return bool(_BUILD_LABEL.fullmatch(value))


def is_ordinary(part: str) -> bool:
    """Return whether a part of a URL is short, or is made of words, small numbers and versions."""
    if len(part) <= _TOO_SHORT_FOR_A_TOKEN:
        return True
    if is_secret_name(part) and not _BEFORE_A_TOKEN.fullmatch(part):
        return False
    return all(_WORD.fullmatch(word) for word in re.split(r"%20|%2[Bb]|[-_.+@~:]", part))


def is_token(part: str, previous: str, is_in_query: bool) -> bool:
    """Return whether a part of a URL may be a token. ``previous`` is the path segment or the query's key before it."""
    is_announced = bool(_BEFORE_A_TOKEN.fullmatch(previous)) or (is_in_query and is_secret_name(previous))
    return is_announced or not is_ordinary(part) or variable_holding(part) is not None


def variable_holding(value: str) -> str | None:
    """Return the name of a variable for secrets that has this value, if there is one."""
    if len(value) <= _TOO_SHORT_FOR_A_TOKEN:
        return None
    names = (name for name, held in os.environ.items() if held == value and is_secret_name(name))
    return min((name for name in names if re.fullmatch(r"[A-Z0-9_]+", name)), default=None)


def parts_of(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yield the segments of the path in ``text[start:end]``, and then the keys and values of its query."""
    mark = text.find("?", start, end)
    if mark < 0:
        yield from _SEGMENT.finditer(text, start, end)
    else:
        yield from _SEGMENT.finditer(text, start, mark)
        yield from _KEY_OR_VALUE.finditer(text, mark + 1, end)
