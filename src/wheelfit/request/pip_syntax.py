"""The lines and options of pip's requirements files."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wheelfit.findings import bad_input
from wheelfit.network import variables
from wheelfit.network.pip_config import PipSettings, with_index
from wheelfit.network.urls import is_url
from wheelfit.text import did_you_mean

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-i": "--index-url",
    "-f": "--find-links",
    "-e": "--editable",
    "-C": "--config-settings",
}
_WITH_VALUE = (
    *_SHORT.values(),
    "--extra-index-url",
    "--trusted-host",
    "--only-binary",
    "--no-binary",
    "--hash",
    "--use-feature",
)
_FLAGS = (
    "--pre",
    "--no-index",
    "--prefer-binary",
    "--require-hashes",
    "--no-build-isolation",
    "--no-cache-dir",
    "--use-pep517",
)
_SETTING_OF_FLAG: dict[str, dict[str, Any]] = {
    "--no-index": {"no_index": True},
    "--no-build-isolation": {"build_isolation": False},
    "--prefer-binary": {"prefer_binary": True},
    "--pre": {"pre": True},
    "--require-hashes": {"require_hashes": True},
}


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines without comments, with continued lines joined and ``${VARIABLES}`` expanded."""
    start = 1
    joined = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not joined:
            start = number
        line = re.sub(r"(^|\s)#.*", "", line.replace("\u00a0", " "))
        line = re.sub(r"\s{80,}", " ", line).rstrip()
        joined += line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield start, variables.expand(joined.strip())
            joined = ""


def split_line(text: str, place: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a line's requirement, which may be empty, and the options after it."""
    first_option = re.search(r"^-|(?<=\s)--?[a-zC]", text)
    if not first_option:
        return text, []
    start = first_option.start()
    return text[:start], list(_options_in(text[start:], place))


def sha256_digests(hashes: Sequence[str], place: str) -> tuple[str, ...]:
    """Return the sha256 digests among the values of a line's ``--hash`` options. There must be one."""
    for value in hashes:
        if not re.fullmatch(r"sha256:[0-9a-fA-F]{64}|sha(384|512):\w+", value):
            raise bad_input(f"{place}: --hash {value}: expected sha256: and 64 hexadecimal digits.")
    digests = tuple(value.lower().removeprefix("sha256:") for value in hashes if value.startswith("sha256:"))
    if not digests:
        raise bad_input(f"{place}: only sha256 hashes can be verified.")
    return digests


def _options_in(text: str, place: str) -> Iterator[tuple[str, str]]:
    """Yield each option by its long name, with its value."""
    words = iter(_split(text, place))
    for word in words:
        name, value = _name_and_value(word)
        option = _long_name(name)
        if option in _WITH_VALUE:
            value = value or next(words, "")
            if not value:
                raise bad_input(f"{place}: {name} needs a value.")
        elif option not in _FLAGS:
            hint = did_you_mean(option, [*_WITH_VALUE, *_FLAGS])
            raise bad_input(f"{place}: {word} is not an option that wheelfit takes in a file.{hint}")
        yield option, value


def _split(text: str, place: str) -> list[str]:
    if os.name == "nt":
        text = text.replace("\\", "\\\\")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise bad_input(f"{place}: {str(error).lower()}.") from None


def _name_and_value(word: str) -> tuple[str, str]:
    """Split ``--name=value`` or ``-nvalue``."""
    if not word.startswith("--"):
        return word[:2], word[2:]
    name, _, value = word.partition("=")
    return name, value


def _long_name(name: str) -> str:
    """Return an option's full name. Like pip, this takes any abbreviation that is not ambiguous."""
    if name in _SHORT:
        return _SHORT[name]
    matches = [option for option in (*_WITH_VALUE, *_FLAGS) if option.startswith(name)]
    return matches[0] if len(matches) == 1 else name


def with_option(settings: PipSettings, option: str, value: str, folder: Path) -> PipSettings:
    """Return pip's settings with one more option, from a file in ``folder``."""
    if option in ("--index-url", "--extra-index-url", "--find-links"):
        return _with_index(settings, option, value, folder)
    if option == "--trusted-host":
        return replace(settings, trusted_hosts=(*settings.trusted_hosts, value))
    if option == "--only-binary":
        return replace(settings, only_binary=(*settings.only_binary, *value.split(",")))
    if option in _SETTING_OF_FLAG:
        return replace(settings, **_SETTING_OF_FLAG[option])
    return settings


def _with_index(settings: PipSettings, option: str, value: str, folder: Path) -> PipSettings:
    unset = re.match(r"(?:\w+://)?" + variables.REFERENCE.pattern, value)
    if unset and "@" not in value:
        raise variables.not_set(unset[1], f"{option} {value}")  # or a public package could take a private one's place
    if option == "--index-url":
        settings = replace(settings, extra_index_urls=())  # as in pip
    elif option == "--find-links" and not is_url(value) and os.path.exists(folder / value):
        value = str(folder / value)
    return with_index(settings, option, value)
