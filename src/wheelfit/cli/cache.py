"""``wheelfit cache``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] dir|size|clean"
    parser.add_argument("action", choices=["dir", "size", "clean"], help="print its folder or its size, or empty it")
    parser.add_argument("--built", action="store_true", help="clean: remove the wheels that were compiled here too")
    parser.add_argument("--cache-dir", metavar="DIR", help="the download cache (or WHEELFIT_CACHE_DIR)")


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.cache import manage_cache

    report = manage_cache(arguments.options(given), clean=given.action == "clean", built=given.built)
    if cache := report.extra.get("cache"):
        if given.action == "clean":
            terminal.conclusion = f"Removed {tables.size(cache['removed'])} from {cache['dir']}."
            if cache["built"]:
                terminal.message(f"Kept {tables.size(cache['built'])} of compiled wheels; --built removes them.")
        else:
            terminal.line(cache["dir"] if given.action == "dir" else tables.size(cache["size"]))
    return report
