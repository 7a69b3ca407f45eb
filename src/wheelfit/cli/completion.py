"""``wheelfit completion``: a script for the shell, made from the commands' own parsers."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass

from wheelfit.cli import arguments
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause
from wheelfit.report import Report

_TAKE_PACKAGES = ("install", "check", "find", "inspect", "lock", "add", "build")


@dataclass(frozen=True)
class _Command:
    name: str
    does: str
    options: dict[str, str]
    """Each with its help."""
    words: list[str]


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s bash|zsh|fish"
    parser.epilog = (
        'In ~/.bashrc or ~/.zshrc: eval "$(wheelfit completion bash)". fish: wheelfit completion fish | source'
    )
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell to print a script for")


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.target.describe import PLATFORMS

    values = {"--ignore": [cause.value for cause in Cause], "--platform": list(PLATFORMS), "--cxx11-abi": ["yes", "no"]}
    lines = (_fish if given.shell == "fish" else _bash)(list(_commands()), values)
    prelude = ["autoload -U +X compinit bashcompinit; (( $+functions[compdef] )) || compinit; bashcompinit"]
    text = "\n".join([*(prelude if given.shell == "zsh" else []), *lines])
    if not terminal.as_json:
        terminal.plain(text)
    return Report(extra={"text": text + "\n"})


def _commands() -> Iterator[_Command]:
    from wheelfit.catalog.load import load_catalog
    from wheelfit.cli.main import COMMANDS, parser_for

    packages = sorted(load_catalog().packages)
    for name, does in COMMANDS.items():
        actions = parser_for(name).actions
        options = {option: action.help or "" for action in actions for option in action.option_strings}
        choices = [choice for action in actions if not action.option_strings for choice in action.choices or ()]
        yield _Command(name, does, options, packages if name in _TAKE_PACKAGES else choices)


def _bash(commands: list[_Command], values: dict[str, list[str]]) -> Iterator[str]:
    """Write the script for bash. Where nothing is offered, the shell completes file names."""
    yield "_wheelfit() {"
    yield '  local now="${COMP_WORDS[COMP_CWORD]}" options="" words=""'
    yield '  case "${COMP_WORDS[1]}" in'
    for each in commands:
        yield f"    {each.name}) options='{' '.join(each.options)}' words='{' '.join(each.words)}' ;;"
    yield "  esac"
    yield '  case "${COMP_WORDS[COMP_CWORD-1]}" in'
    yield from (f"    {option}) words='{' '.join(words)}' ;;" for option, words in values.items())
    yield "    -r|-c|-e|-o|-p|-f|--python|--target|--mirror|--indexes|--venv|--cache-dir) words= ;;"
    yield "  esac"
    yield '  case "$now" in -*) words="$options" ;; esac'
    yield f"  [ \"$COMP_CWORD\" = 1 ] && words='{' '.join(each.name for each in commands)}'"
    yield '  COMPREPLY=($(compgen -W "$words" -- "$now"))'
    yield "}"
    yield "complete -o default -F _wheelfit wheelfit"


def _fish(commands: list[_Command], values: dict[str, list[str]]) -> Iterator[str]:
    for each in commands:
        yield f"complete -c wheelfit -f -n __fish_use_subcommand -a {each.name} -d {shlex.quote(each.does)}"
        start = f"complete -c wheelfit -n '__fish_seen_subcommand_from {each.name}'"
        yield f"{start} -a '{' '.join(each.words)}'"
        for option, does in each.options.items():
            choices = f" -x -a '{' '.join(values[option])}'" if option in values else ""
            yield f"{start} {'-l' if option[1] == '-' else '-s'} {option.lstrip('-')}{choices} -d {shlex.quote(does)}"
