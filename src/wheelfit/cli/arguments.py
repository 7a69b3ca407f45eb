"""The options that commands share, so that each means the same everywhere."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import fields
from typing import NoReturn

from wheelfit.findings import bad_input
from wheelfit.options import LINK_MODES, Options
from wheelfit.text import did_you_mean

_MOST_USED = ("requirement", "python", "gpus", "build", "change_torch", "community", "dry_run")


class Parser(argparse.ArgumentParser):
    """Its errors are one line, and reach ``--json`` like any other."""

    def __init__(self, command: str, does: str) -> None:
        description = f"{does[0].upper()}{does[1:]}."
        super().__init__(f"wheelfit {command}", description=description, allow_abbrev=False)

    @property
    def actions(self) -> list[argparse.Action]:
        return self._actions

    def format_help(self) -> str:
        """Lead with the options that most people need, where a command has many."""
        used = [action for action in self._actions if action.dest in _MOST_USED]
        if len(self._actions) > 20 and used:
            first = self.add_argument_group("most used")
            self._action_groups.insert(1, self._action_groups.pop())
            for group in self._action_groups:
                group._group_actions[:] = used if group is first else [a for a in group._group_actions if a not in used]
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise bad_input(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            hint = did_you_mean(unknown[0].partition("=")[0], list(self._option_string_actions))
            raise bad_input(f"{self.prog} does not take {unknown[0]}.{hint or f' See {self.prog} --help.'}")
        return arguments


def requirement_arguments(parser: Parser, editable: bool = False) -> None:
    parser.usage = "%(prog)s [options] REQUIREMENT..."
    parser.add_argument("requirements", nargs="*", metavar="REQUIREMENT", help="as for pip: mmcv, 'mmdet<3'")
    if editable:
        parser.add_argument(
            "-e", "--editable", action="append", default=[], metavar="DIR|URL", help="a checkout, installed in place"
        )
    file_options(parser)


def file_options(parser: Parser) -> None:
    for short, name, does in ("-r", "requirement", "read requirements from"), ("-c", "constraint", "limit versions by"):
        parser.add_argument(short, f"--{name}", action="append", default=[], metavar="FILE", help=f"{does} a file")
    does = "take this in place of what the files ask of that package; repeatable"
    parser.add_argument("--override", dest="overrides", action="append", metavar="REQUIREMENT", help=does)
    for name in ("extra", "group"):
        does = f"also this {name} of a pyproject.toml; repeatable"
        parser.add_argument(f"--{name}", dest=f"{name}s", action="append", metavar="NAME", help=does)
    does = "leave out this folder of a repository; repeatable"
    parser.add_argument("--skip", action="append", metavar="PATH", help=does)


def target_options(
    parser: Parser, describe: bool = True, hardware: bool = True, writes: bool = False, default: str = "the active one"
) -> None:
    add = parser.add_argument_group("target").add_argument
    add("-p", "--python", metavar="PATH", help=f"the environment's Python or folder (default: {default})")
    if writes:
        add("--user", action="store_true", help="that Python's folder for this user")
    if hardware:
        add(
            "--gpu", dest="gpus", action="append", metavar="GPU", help="must run on: 8.6, sm_86, 'RTX 3090'; repeatable"
        )
        add("--driver", metavar="VERSION", help="NVIDIA's driver there, such as 535.104")
        add("--target", dest="targets", action="append", metavar="FILE", help="saved `env --json` output; repeatable")
    if describe:
        add = parser.add_argument_group("a target that is not here").add_argument
        add("--torch", metavar="VERSION", help="2.1.2, or 2.1.2+cu121")
        add("--cuda", metavar="VERSION", help="torch's build: 11.8, cu118, rocm6.2 or cpu")
        add("--python-version", metavar="VERSION", help="such as 3.10")
        add("--platform", help="linux, linux-aarch64, windows, macos or macos-x86_64")
        add("--glibc", metavar="VERSION", help="such as 2.31")
        add("--cxx11-abi", choices=["yes", "no"], help="torch's C++ ABI")


def source_options(parser: Parser, indexes: bool = True, downloads: bool = False) -> None:
    add = parser.add_argument_group("sources").add_argument
    add("--mirror", metavar="URL|DIR", help="read vendors' files from here (or WHEELFIT_MIRROR)")
    add("--indexes", action="append", metavar="FILE", help="your own vendors and checks; repeatable")
    add("--cache-dir", metavar="DIR", help="the download cache (or WHEELFIT_CACHE_DIR)")
    add("--offline", action="store_true", help="use only the cache and local folders")
    if indexes or downloads:
        add("--no-cache-dir", action="store_true", help="neither read nor keep anything in the cache")
        add(
            "--link-mode",
            choices=LINK_MODES,
            help="how large binaries come from the cache (default: clone)",
        )
        add("--trusted-host", dest="trusted_hosts", action="append", metavar="HOST", help="skip its certificate check")
    if indexes:
        add("--refresh", action="store_true", help="ask for every page, although the cache's copy is fresh")
        add("--community", action="store_true", help="also take builds that are not the vendor's own")
        does = "as --community, but for one source; repeatable"
        add("--allow-source", dest="allow_sources", action="append", metavar="NAME", help=does)
        add("--patch", action="store_true", help="edit the known lines that keep an abandoned package from working")
        add("-i", "--index-url", metavar="URL", help="the index for plain packages (default: pip's)")
        add("--extra-index-url", dest="extra_index_urls", action="append", metavar="URL", help="a further index")
        add("-f", "--find-links", action="append", metavar="URL|DIR", help="a further page or folder of wheels")
        add("--no-index", action="store_true", help="use find-links in place of pip's index")
        add("--pre", action="store_true", help="take pre-releases too")
        add("--exclude-newer", metavar="DATE", help="take no file that was uploaded after this date")
        add("--as-of", metavar="DATE", help="prefer what existed then, and else the nearest later version")
        add("--only-binary", action="append", metavar="NAMES", help="build no sdist of these, or of :all:")
        add("--require-hashes", action="store_true", help="take only files whose hash a requirements file lists")
        add("--no-build-isolation", action="store_true", help="build source code with the environment's own packages")


def backend_option(parser: Parser) -> None:
    parser.add_argument("--torch-backend", metavar="BUILD", help="torch's build: cu118, rocm6.2 or cpu")


def jobs_option(parser: Parser) -> None:
    parser.add_argument("-j", "--jobs", type=int, metavar="N", help="compilers at once (default: what memory allows)")


def check_options(parser: Parser) -> None:
    parser.add_argument("--require-gpu", action="store_true", help="fail unless the ops ran on a GPU")
    parser.add_argument(
        "--check-timeout", type=float, default=300, metavar="SECONDS", help="for each op (default: 300)"
    )


def ignore_option(parser: Parser) -> None:
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="CAUSE", help="go on despite such findings; repeatable"
    )


def output_options(parser: Parser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object, also on failure")
    add("-q", "--quiet", action="store_true", help="print only errors and what was asked for")
    add("-v", "--verbose", action="count", default=0, help="print every request and detail")


def options(arguments: argparse.Namespace) -> Options:
    values = {field.name: value for field in fields(Options) if (value := vars(arguments).get(field.name)) is not None}
    if "cxx11_abi" in values:
        values["cxx11_abi"] = values["cxx11_abi"] == "yes"
    return Options(**values)
