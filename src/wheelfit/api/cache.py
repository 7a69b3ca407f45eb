"""``wheelfit cache``."""

from __future__ import annotations

from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, note
from wheelfit.network import prune
from wheelfit.network.cache import Cache
from wheelfit.options import Options
from wheelfit.report import Report, reporting


def manage_cache(
    options: Options | None = None, *, clean: bool = False, built: bool = False, prune_to: int | None = None
) -> Report:
    """Report the cache's place and size in ``extra["cache"]``.

    ``clean`` empties it: of compiled wheels too if ``built``. ``prune_to`` leaves so many bytes beside those.
    """
    options = options or Options()
    report = Report()
    with reporting(report, Command("cache", options)):
        cache = Cache.at(options.cache_dir)
        sizes = _sizes(cache)
        if clean or prune_to is not None:
            before = sizes["size"]
            report.findings += _shrink(cache, None if clean else prune_to, built)
            sizes = _sizes(cache)
            sizes["removed"] = max(0, before - sizes["size"])
        report.extra = {"cache": {"dir": str(cache.folder), **sizes}}
    return report


def _sizes(cache: Cache) -> dict[str, int]:
    built = cache.size(built=True)
    return {"built": built, "size": cache.size() + built}


def _shrink(cache: Cache, size: int | None, built: bool) -> list[Finding]:
    """Prune the cache to a size, or with none, empty it."""
    if size is None:
        prune.clean(cache, built)
    else:
        prune.prune(cache, size)
    if prune.running_since(cache) is None:
        return []
    return [note(Cause.OTHER_OWNER, "Another wheelfit is using the cache, so what it may need was kept.")]
