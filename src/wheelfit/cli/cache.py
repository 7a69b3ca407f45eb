"""``wheelfit cache``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Argument, Syntax, flag
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] dir|size|prune|clean",
    groups={
        "what to do": [
            Argument(
                "action",
                choices=["dir", "size", "prune", "clean"],
                help="print its folder or its size; remove what was used longest ago; or empty it",
            ),
            arguments.CACHE_DIR,
        ],
        "only with prune": [
            Argument("--keep", metavar="GB", help="prune: what may stay (default: WHEELFIT_CACHE_SIZE, or 20)")
        ],
        "only with clean": [flag("--built", help="clean: also remove the wheels that were compiled here")],
    },
    common=["--keep", "--built", "--cache-dir"],
    examples=["wheelfit cache size", "wheelfit cache prune --keep 5"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.cache import manage_cache
    from wheelfit.network.prune import size_limit

    most = size_limit(given.keep) if given.action == "prune" else None
    report = manage_cache(arguments.options(given), clean=given.action == "clean", built=given.built, prune_to=most)
    cache = report.extra.get("cache")
    if not cache:
        return report
    if given.action == "dir":
        terminal.line(cache["dir"])
    elif given.action == "size":
        terminal.line(tables.size(cache["size"]))
    else:
        terminal.conclusion = f"Removed {tables.size(cache['removed'])} from {cache['dir']}."
        if cache["built"]:
            terminal.message(f"Kept {tables.size(cache['built'])} of compiled wheels; clean --built removes them.")
    return report
