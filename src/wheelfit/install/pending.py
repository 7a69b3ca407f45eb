"""Where a change under way keeps its journal, and how commands that only read notice one."""

from __future__ import annotations

import os
from pathlib import Path

from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.target.model import Environment

FOLDER = ".wheelfit"
PENDING = "pending"
NAME = "journal.json"


def unfinished(environment: Environment) -> list[Finding]:
    """Return an error for an install that has begun and not ended."""
    sites: dict[Path, list[str]] = {environment.site: []}
    if environment.user_scheme:
        sites[environment.user_scheme["purelib"]] = ["--user"]
    message = "An install into this environment was cut off, or is still running, so it may be half changed."
    return [
        error_finding(Cause.INTERRUPTED_INSTALL, message, fix=Fix.run("undo", *option, text="Put it back as it was"))
        for site, option in sites.items()
        if os.path.exists(site / FOLDER / PENDING / NAME)
    ]
