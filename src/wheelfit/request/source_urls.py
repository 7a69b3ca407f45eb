"""The URL of a package's source, from the keys that ``[tool.uv.sources]`` and pixi's dependencies share."""

from __future__ import annotations

from wheelfit.catalog.table import Table


def git_url(row: Table) -> str:
    """Return the ``git+`` URL of a table that has ``git``, with its revision."""
    url = "git+" + row.get("git", str).removeprefix("git+")
    for key in ("rev", "tag", "branch"):
        if key in row.values:
            return f"{url}@{row.get(key, str)}"
    return url


def subdirectory_fragment(row: Table) -> str:
    """Return what follows a URL to name the table's ``subdirectory``, or an empty string."""
    if "subdirectory" not in row.values:
        return ""
    return f"#subdirectory={row.get('subdirectory', str)}"
