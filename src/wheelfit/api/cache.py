"""``wheelfit cache``."""

from __future__ import annotations

from wheelfit.findings import Cause, note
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
    report = Report()
    with reporting(report):
        folder = Cache.at((options or Options()).cache_dir)
        before = folder.size() + folder.size(built=True)
        if clean:
            prune.clean(folder, built)
        elif prune_to is not None:
            prune.prune(folder, prune_to)
        sizes = {"built": folder.size(built=True), "size": before}
        if clean or prune_to is not None:
            sizes["size"] = folder.size() + sizes["built"]
            sizes["removed"] = max(0, before - sizes["size"])
            if prune.running_since(folder) is not None:
                message = "Another wheelfit is using the cache, so what it may need was kept."
                report.findings.append(note(Cause.OTHER_OWNER, message))
        report.extra = {"cache": {"dir": str(folder.folder), **sizes}}
    return report
