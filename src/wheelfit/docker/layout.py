"""JSON that is laid out for review: one line for each package, op or patch, so that a change is a short diff."""

from __future__ import annotations

import json
from typing import Any


def as_lines(value: Any, levels: int) -> str:
    """Return the text of a JSON file, in which the members of the first ``levels`` each have a line.

    Below those a value stays on one line, but for the rows of a list of objects.
    """
    return _text(value, levels, "") + "\n"


def _text(value: Any, levels: int, indent: str) -> str:
    if not (_members(value) and (levels > 0 or _holds_rows(value))):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + " "
    lines = [_text(member, levels - 1, inner) for member in _members(value)]
    opening, closing = "[]"
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {line}" for key, line in zip(value, lines, strict=True)]
        opening, closing = "{}"
    body = ",\n".join(inner + line for line in lines)
    return f"{opening}\n{body}\n{indent}{closing}"


def _holds_rows(value: Any) -> bool:
    """Return whether a value is a list of objects, or has one at any depth."""
    members = _members(value)
    is_rows = not isinstance(value, dict) and any(isinstance(member, dict) for member in members)
    return is_rows or any(map(_holds_rows, members))


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    return []
