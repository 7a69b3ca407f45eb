"""Telling that a repository is a plug-in, whose host is not there."""

from __future__ import annotations

import re
from collections.abc import Iterable

from wheelfit.catalog.hosts import Host
from wheelfit.findings import Cause, Finding, warning
from wheelfit.survey.tree import FileTree


def host_of(tree: FileTree, hosts: Iterable[Host]) -> Host | None:
    """Return the host whose sign is in the file that it would import."""
    for host in hosts:
        rules = host.plugins
        files = tree.matching(re.escape(rules.entry))
        if rules.single_files and not files:
            files = tree.matching(r"[^/]+\.py")
        if rules.sign and any(rules.sign.search(file.read_text("utf-8", "replace")) for file in files):
            return host
    return None


def not_loaded(tree: FileTree, host: Host) -> Finding:
    message = f"{tree.root.resolve().name} is a plug-in for {host.title}, which is not around it, so it was not loaded."
    fix = f"Move it into {host.title}'s {host.plugins.folder}, and run wheelfit setup there."
    return warning(Cause.NOT_CHECKED, message, fix=fix)
