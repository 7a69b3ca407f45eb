"""How a command's arguments are declared, and the parser and the two help pages that are made from that."""

from __future__ import annotations

import argparse
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from wheelfit.findings import bad_input
from wheelfit.text import did_you_mean


class Argument:
    """An option or a positional argument. The parameters are those of argparse's ``add_argument``."""

    def __init__(self, *names: str, help: str, **settings: Any) -> None:
        self.names = names
        self.help = help
        self.settings = settings

    @property
    def is_option(self) -> bool:
        return self.names[0].startswith("-")

    @property
    def choices(self) -> Sequence[str]:
        return tuple(self.settings.get("choices", ()))

    def with_help(self, text: str) -> Argument:
        return Argument(*self.names, help=text, **self.settings)


def flag(*names: str, help: str) -> Argument:
    """Return an option that takes no value."""
    return Argument(*names, help=help, action="store_true")


def repeatable(*names: str, help: str, **settings: Any) -> Argument:
    """Return an option whose values are gathered in a list."""
    return Argument(*names, help=f"{help}; repeatable", action="append", default=[], **settings)


HELP_OPTIONS = {"-h": "list the common options", "--help": "list all options"}
_OUTPUT = (
    flag("--json", help="print one JSON object, also on failure"),
    flag("-q", "--quiet", help="print only errors and what was asked for"),
    Argument("-v", "--verbose", action="count", default=0, help="print every request and detail"),
)


@dataclass(frozen=True, kw_only=True)
class Syntax:
    """The arguments that one command takes."""

    usage: str
    """What follows the command's name in the usage line."""
    groups: Mapping[str, Sequence[Argument]]
    """The arguments under their headings, in the order of ``--help``."""
    common: Sequence[str] = ()
    """The long names of the options that ``-h`` lists."""
    examples: Sequence[str]

    @property
    def all_groups(self) -> dict[str, Sequence[Argument]]:
        """The groups, followed by the output options that every command takes."""
        return {**self.groups, "output": _OUTPUT}

    @property
    def arguments(self) -> list[Argument]:
        found: list[Argument] = []
        for group in self.all_groups.values():
            found += group
        return found

    @property
    def options(self) -> dict[str, Argument]:
        """The options, under both their short and their long names."""
        found: dict[str, Argument] = {}
        for argument in self.arguments:
            if argument.is_option:
                found |= dict.fromkeys(argument.names, argument)
        return found


class Parser(argparse.ArgumentParser):
    """The parser of one command. Its errors are one line, and reach ``--json`` like any other."""

    def __init__(self, command: str, summary: str, syntax: Syntax) -> None:
        super().__init__(
            f"wheelfit {command}",
            usage=f"%(prog)s {syntax.usage}",
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="examples:\n" + textwrap.indent("\n".join(syntax.examples), "  "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
            allow_abbrev=False,
        )
        self.syntax = syntax
        _add_groups(self, syntax.all_groups)
        group = self.add_argument_group("help")
        group.add_argument("-h", action=_PrintShortHelp, nargs=0, help=HELP_OPTIONS["-h"])
        group.add_argument("--help", action="help", help=HELP_OPTIONS["--help"])

    def format_short_help(self) -> str:
        """Return the page for ``-h``: the positional arguments, the common options and the examples."""
        short = argparse.ArgumentParser(
            self.prog,
            usage=self.usage,
            description=self.description,
            epilog=f"{self.epilog}\n\n`{self.prog} --help` lists all options.",
            formatter_class=self.formatter_class,
            add_help=False,
        )
        options = self.syntax.options
        positionals = [argument for argument in self.syntax.arguments if not argument.is_option]
        _add_groups(short, {"arguments": positionals, "common options": [options[name] for name in self.syntax.common]})
        return short.format_help()

    def error(self, message: str) -> NoReturn:
        if message.startswith("the following arguments are required"):
            required = re.sub(r" ?\[.*?\] ?", "", self.syntax.usage)
            raise bad_input(f"{self.prog} needs {required}, as in: {self.syntax.examples[0]}")
        raise bad_input(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            hint = did_you_mean(unknown[0].partition("=")[0], [*self.syntax.options, *HELP_OPTIONS])
            raise bad_input(f"{self.prog} does not take {unknown[0]}.{hint or f' See {self.prog} --help.'}")
        return arguments


class _PrintShortHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        assert isinstance(parser, Parser)
        with suppress(OSError):  # as argparse does for --help
            print(parser.format_short_help(), end="")
        parser.exit()


def _add_groups(parser: argparse.ArgumentParser, groups: Mapping[str, Sequence[Argument]]) -> None:
    for title, arguments in groups.items():
        group = parser.add_argument_group(title)
        for argument in arguments:
            group.add_argument(*argument.names, help=argument.help, **argument.settings)
