"""Choose a fix from ``fixes.toml``. Its head says what each field means."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    """Return the first choice of a fix that ``fields`` can fill in. A name that is not in the file is the advice."""
    for choice in fixes().get(name, ()):
        if "when" in choice and choice["when"] not in fields:
            continue
        with suppress(KeyError):
            fix = _filled_in(choice, fields)
            command = fix.command or choice.get("like", "").split()
            if not (command and has_failed(command)):
                return fix
    return Fix(name)


def _filled_in(choice: Mapping[str, str], fields: Mapping[str, str]) -> Fix:
    """Return one choice as a fix. Raise KeyError if it uses a field that is missing."""
    command = tuple(word.format_map(fields) for word in choice.get("run", "").split())
    return Fix(choice.get("text", "").format_map(fields), command)


def failed_in(log: Log) -> HasFailed:
    """Return a test of whether the log shows a wheelfit command failing, so that it is not advised again."""
    commands = list(_typed_commands(log))
    is_own_build = bool(_OWN_BUILD.search(log.text))

    def has_failed(command: Sequence[str]) -> bool:
        if is_own_build and _is_a_plain_build(command):
            return True
        return any(_words(command) <= other for other in commands)

    return has_failed


def _typed_commands(log: Log) -> Iterator[set[str]]:
    """Yield the words of each wheelfit command in the log, without ``--python``."""
    for line in log.lines:
        if "wheelfit " not in line:
            continue
        if found := _COMMAND.search(line):
            yield _words(_PYTHON.sub("", found[1]).split())


def _is_a_plain_build(command: Sequence[str]) -> bool:
    return command[0] == "install" and {word for word in command if word.startswith("--")} == {"--build"}


def _words(command: Sequence[str]) -> set[str]:
    """Return a command's words, normalised so that two spellings of it compare equal."""
    return {word.strip("'\"").removeprefix("./").rstrip("/").lower().replace("_", "-") for word in command}
