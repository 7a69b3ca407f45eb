"""Choose a fix from ``fixes.toml``. Its head says what each field means."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from wheelfit.explain.log import Log
from wheelfit.findings import Fix
from wheelfit.text import parse_toml

_COMMAND = re.compile(r"(?:^|[$#>%!] ?|-m |uvx |RUN |/)wheelfit ([a-z].{0,500})")
_PYTHON = re.compile(r"(?<!\S)(?:--python|-p)[ =]\S+")
_OWN_BUILD = re.compile(
    r"wheelfit[/\\]inside[/\\]|[/\\]wheelfit-\w{8}[/\\]|^error\[(?:build-failed|toolchain-mismatch)\]", re.MULTILINE
)

HasFailed = Callable[[Sequence[str]], bool]


@cache
def fixes() -> dict[str, list[dict[str, str]]]:
    """Load the choices of each fix."""
    return parse_toml(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def choose_fix(name: str, fields: Mapping[str, str], has_failed: HasFailed = lambda _: False) -> Fix:
    """Fill in the first choice that ``fields`` suffice for. A name that is no fix's is itself the advice."""
    for choice in fixes().get(name, ()):
        with suppress(KeyError):
            command = tuple(word.format_map(fields) for word in choice.get("run", "").split())
            meant = command or choice.get("like", "").split()
            if not (meant and has_failed(meant)):
                return Fix(choice.get("text", "").format_map(fields), command)
    return Fix(name)


def failed_in(log: Log) -> HasFailed:
    """Make a test of whether the log is the output of a wheelfit command, which is then no advice."""
    typed = (found[1] for line in log.lines if "wheelfit " in line and (found := _COMMAND.search(line)))
    commands = [_words(_PYTHON.sub("", text).split()) for text in typed]
    is_own_build = bool(_OWN_BUILD.search(log.text))

    def has_failed(command: Sequence[str]) -> bool:
        words = _words(command)
        only_builds = command[0] == "install" and {word for word in command if word.startswith("--")} == {"--build"}
        return (is_own_build and only_builds) or any(words <= other for other in commands)

    return has_failed


def _words(command: Sequence[str]) -> set[str]:
    """Reduce a command to what is the same however it was spelt."""
    return {word.strip("'\"").removeprefix("./").rstrip("/").lower().replace("_", "-") for word in command}
