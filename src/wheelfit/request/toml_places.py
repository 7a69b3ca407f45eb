"""The line of a TOML file on which a package is named, for messages."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.utils import canonicalize_name

_HEADER = re.compile(r"""\s*\[\[?([\w."' -]+)\]\]?\s*(#.*)?""")
_NAME = re.compile(r"""(?:^[ \t]*|["'])([\w.-]+)""")


class TomlPlaces:
    def __init__(self, file: Path, text: str) -> None:
        self.file = file
        self._lines: dict[tuple[str | None, str], int] = {}
        table = ""
        for number, line in enumerate(text.split("\n"), 1):
            if header := _HEADER.fullmatch(line):
                table = re.sub(r"""["' ]""", "", header[1])
                outer, _, name = table.rpartition(".")
                self._add(outer, name, number)
            elif not line.lstrip().startswith("#"):
                for name in _NAME.findall(line):
                    self._add(table, name, number)

    def _add(self, table: str, name: str, number: int) -> None:
        self._lines.setdefault((table, canonicalize_name(name)), number)
        self._lines.setdefault((None, canonicalize_name(name)), number)

    def of(self, entry: str, *tables: str) -> str:
        """Return ``FILE:LINE`` for an entry: in the first of the ``tables`` that names it, or else anywhere."""
        name = canonicalize_name(re.split(r"[^\w.-]", entry.strip())[0])
        for table in (*tables, None):
            if number := self._lines.get((table, name)):
                return f"{self.file}:{number}"
        return str(self.file)
