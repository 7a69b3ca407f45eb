"""``wheelfit completion``: a script for the shell, made from the commands' own parsers."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass

from wheelfit.cli.parser import HELP_OPTIONS, Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause
from wheelfit.report import Report

_ZSH_PRELUDE = "autoload -U +X compinit bashcompinit; (( $+functions[compdef] )) || compinit; bashcompinit"
_TAKE_PACKAGES = ("install", "check", "find", "inspect", "lock", "add", "build")


@dataclass(frozen=True)
class _Completions:
    """What a shell offers after one command."""

    name: str
    summary: str
    options: dict[str, str]
    """Each with its help."""
    words: list[str]
    """The values of its positional arguments."""


SYNTAX = Syntax(
    usage="bash|zsh|fish",
    groups={"arguments": [Argument("shell", choices=["bash", "zsh", "fish"], help="the shell to print a script for")]},
    examples=[
        'eval "$(wheelfit completion bash)"   # in ~/.bashrc, and likewise for zsh',
        "wheelfit completion fish | source    # in config.fish",
    ],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.target.describe import PLATFORMS

    values = {"--ignore": [cause.value for cause in Cause], "--platform": list(PLATFORMS), "--cxx11-abi": ["yes", "no"]}
    write = _fish if given.shell == "fish" else _bash
    lines = list(write(list(_commands()), values))
    if given.shell == "zsh":
        lines.insert(0, _ZSH_PRELUDE)
    text = "\n".join(lines)
    if not terminal.as_json:
        terminal.plain(text)
    return Report(extra={"text": text + "\n"})


def _commands() -> Iterator[_Completions]:
    from wheelfit.catalog.load import load_catalog
    from wheelfit.cli.main import COMMANDS, syntax_of

    packages = sorted(load_catalog().packages)
    for name, summary in COMMANDS.items():
        syntax = syntax_of(name)
        options = {option: argument.help for option, argument in syntax.options.items()} | HELP_OPTIONS
        words = packages if name in _TAKE_PACKAGES else _positional_choices(syntax)
        yield _Completions(name, summary, options, words)


def _positional_choices(syntax: Syntax) -> list[str]:
    choices: list[str] = []
    for argument in syntax.arguments:
        if not argument.is_option:
            choices += argument.choices
    return choices


def _bash(commands: list[_Completions], values: dict[str, list[str]]) -> Iterator[str]:
    """Yield the lines of the script for bash. Where nothing is offered, the shell completes file names."""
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


def _fish(commands: list[_Completions], values: dict[str, list[str]]) -> Iterator[str]:
    for each in commands:
        yield f"complete -c wheelfit -f -n __fish_use_subcommand -a {each.name} -d {shlex.quote(each.summary)}"
        start = f"complete -c wheelfit -n '__fish_seen_subcommand_from {each.name}'"
        yield f"{start} -a '{' '.join(each.words)}'"
        for option, text in each.options.items():
            kind = "-l" if option.startswith("--") else "-s"
            line = f"{start} {kind} {option.lstrip('-')}"
            if option in values:
                line += f" -x -a '{' '.join(values[option])}'"
            yield f"{line} -d {shlex.quote(text)}"
