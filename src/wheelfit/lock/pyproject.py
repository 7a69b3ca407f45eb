"""Editing a ``pyproject.toml`` so that its comments and layout stay."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from wheelfit.findings import bad_input
from wheelfit.util.files import parse_user_toml, read_user_file, write_whole

PYPROJECT = Path("pyproject.toml")


def load(file: Path) -> tomlkit.TOMLDocument:
    """Return the file as a document that can be edited."""
    text = read_user_file(file)
    parse_user_toml(text, file)  # for its errors, which name the line
    return tomlkit.parse(text)


def store(file: Path, text: str) -> None:
    """Write the file as UTF-8, with the permissions that it had, and the line ending that most of its lines had."""
    real = file.resolve()
    old = real.read_bytes()
    ending = "\r\n" if 2 * old.count(b"\r") > old.count(b"\n") else "\n"
    write_whole(real, text.replace("\n", ending).encode(), durable=True)


def table_at(document: Any, keys: Sequence[str], file: Path) -> Any:
    """Return the table that ``keys`` lead to, and make it if it is not there."""
    table = document
    for depth, key in enumerate(keys, 1):
        if key not in table:
            table[key] = tomlkit.table(is_super_table=key == "tool")
        table = table[key]
        if not isinstance(table, dict):
            raise bad_input(f"{file}: {'.'.join(keys[:depth])}: expected a table.")
    return table
