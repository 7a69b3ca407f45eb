"""``wheelfit cache``."""

from __future__ import annotations

from wheelfit.network.cache import Cache
from wheelfit.options import Options
from wheelfit.report import Report, reporting


def manage_cache(
    options: Options | None = None, *, clean: bool = False, built: bool = False, prune_to: int | None = None
) -> Report:
    """Report the cache's place and size in ``extra["cache"]``.

    ``clean`` empties it: of compiled wheels too if ``built``. ``prune_to`` leaves so many bytes beside those.
    """
    report = Report()
    with reporting(report):
        folder = Cache.at((options or Options()).cache_dir)
        before = folder.size() + folder.size(built=True)
        if clean:
            folder.clean(built)
        elif prune_to is not None:
            folder.prune(prune_to)
        sizes = {"built": folder.size(built=True), "size": before}
        if clean or prune_to is not None:
            sizes["size"] = folder.size() + sizes["built"]
            sizes["removed"] = before - sizes["size"]
        report.extra = {"cache": {"dir": str(folder.folder), **sizes}}
    return report
