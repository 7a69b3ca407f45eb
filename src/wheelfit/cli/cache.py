"""``wheelfit cache``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import bad_input
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] dir|size|prune|clean"
    does = "print its folder or its size; remove what was used longest ago; or empty it"
    parser.add_argument("action", choices=["dir", "size", "prune", "clean"], help=does)
    parser.add_argument("--keep", type=float, default=20, metavar="GB", help="prune: what may stay (default: 20)")
    parser.add_argument("--built", action="store_true", help="clean: remove the wheels that were compiled here too")
    parser.add_argument("--cache-dir", metavar="DIR", help="the download cache (or WHEELFIT_CACHE_DIR)")


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.cache import manage_cache

    if not 0 <= given.keep < 1e9:
        raise bad_input(f"--keep {given.keep:g} is not a size in GB.")
    most = int(given.keep * 1e9) if given.action == "prune" else None
    report = manage_cache(arguments.options(given), clean=given.action == "clean", built=given.built, prune_to=most)
    if cache := report.extra.get("cache"):
        if "removed" in cache:
            terminal.conclusion = f"Removed {tables.size(cache['removed'])} from {cache['dir']}."
            if cache["built"]:
                terminal.message(f"Kept {tables.size(cache['built'])} of compiled wheels; clean --built removes them.")
        else:
            terminal.line(cache["dir"] if given.action == "dir" else tables.size(cache["size"]))
    return report
