"""The lines and options of pip's requirements files."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfit.findings import bad_input
from wheelfit.network import variables
from wheelfit.network.pip_config import PipSettings, with_place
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


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines without comments, with continued lines joined and ``${VARIABLES}`` expanded."""
    start, joined = 1, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if joined else number
        line = " ".join(re.split(r"\s{80,}", re.sub(r"(^|\s)#.*", "", line.replace("\u00a0", " ")))).rstrip()
        joined += line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield start, variables.expand(joined.strip())
            joined = ""


def options_in(text: str, place: str) -> Iterator[tuple[str, str]]:
    """Yield each option by its long name, with its value."""
    try:
        words = iter(shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text))
    except ValueError as error:
        raise bad_input(f"{place}: {str(error).lower()}.") from None
    for word in words:
        name, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        longer = [option for option in (*_WITH_VALUE, *_FLAGS) if option.startswith(name)]  # pip takes abbreviations
        option = _SHORT.get(name, longer[0] if len(longer) == 1 else name)
        if option in _WITH_VALUE:
            if not (value := value or next(words, "")):
                raise bad_input(f"{place}: {name} needs a value.")
        elif option not in _FLAGS:
            hint = did_you_mean(option, [*_WITH_VALUE, *_FLAGS])
            raise bad_input(f"{place}: {word} is not an option that wheelfit takes in a file.{hint}")
        yield option, value


def with_option(settings: PipSettings, option: str, value: str, folder: Path) -> PipSettings:
    """Apply an option of a file in ``folder`` to pip's settings."""
    unset = re.match(r"(?:\w+://)?" + variables.REFERENCE.pattern, value)
    if unset and option in ("--index-url", "--extra-index-url", "--find-links") and "@" not in value:
        raise variables.not_set(unset[1], f"{option} {value}")  # or a public package could take a private one's place
    match option:
        case "--index-url":
            return with_place(replace(settings, extra_index_urls=()), option, value)  # as in pip
        case "--extra-index-url":
            return with_place(settings, option, value)
        case "--find-links":
            beside = not is_url(value) and os.path.exists(folder / value)
            return with_place(settings, option, str(folder / value) if beside else value)
        case "--trusted-host":
            return replace(settings, trusted_hosts=(*settings.trusted_hosts, value))
        case "--only-binary":
            return replace(settings, only_binary=(*settings.only_binary, *value.split(",")))
        case "--no-index":
            return replace(settings, no_index=True)
        case "--no-build-isolation":
            return replace(settings, build_isolation=False)
        case "--prefer-binary":
            return replace(settings, prefer_binary=True)
        case "--pre":
            return replace(settings, pre=True)
        case "--require-hashes":
            return replace(settings, require_hashes=True)
    return settings
