"""Reading a TOML table with errors that name the file and the key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from wheelfit.findings import WheelfitError, bad_input
from wheelfit.text import closest, did_you_mean

T = TypeVar("T")
_REQUIRED: Any = object()
_KINDS: dict[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}


class Table:
    def __init__(self, values: dict[str, Any], file: str, path: str = "") -> None:
        self.values = values
        self.file = file
        self._path = path
        self._asked: list[str] = []

    def error(self, key: str, problem: str) -> WheelfitError:
        return bad_input(f"{self.file}: {self._path}{key}: {problem}")

    def get(self, key: str, kind: type[T], default: T = _REQUIRED) -> T:
        self._asked.append(key)
        if key not in self.values:
            if default is _REQUIRED:
                close = closest(key, self.values)
                problem = f"missing; is {close} a misspelling of it?" if close else "missing."
                raise self.error(key, problem)
            return default
        value = self.values[key]
        if kind is float and type(value) is int:
            value = float(value)
        if type(value) is not kind:
            raise self.error(key, f"expected {_KINDS[kind]}, found {value!r}.")
        return value

    def parsed(self, key: str, parse: Callable[[str], T], default: T = _REQUIRED) -> T:
        if key not in self.values and default is not _REQUIRED:
            self._asked.append(key)
            return default
        return self.convert(key, parse, self.get(key, str))

    def convert(self, key: str, parse: Callable[[Any], T], value: object) -> T:
        try:
            return parse(value)
        except ValueError as error:
            raise self.error(key, str(error).partition("\n")[0]) from None

    def each(self, key: str, parse: Callable[[str], T], default: list[str] = _REQUIRED) -> tuple[T, ...]:
        """Read a list of strings, and parse each."""
        items = self.get(key, list, default)
        if not all(isinstance(item, str) for item in items):
            raise self.error(key, "expected a list of strings.")
        return tuple(self.convert(key, parse, item) for item in items)

    def table(self, key: str) -> Table:
        return Table(self.get(key, dict, {}), self.file, f"{self._path}{key}.")

    def named(self, key: str) -> Iterator[tuple[str, Table]]:
        outer = self.table(key)
        return ((name, outer.table(name)) for name in outer.values)

    def rows(self, key: str) -> Iterator[Table]:
        for number, values in enumerate(self.get(key, list, [])):
            if not isinstance(values, dict):
                raise self.error(f"{key}[{number}]", "expected a table.")
            yield Table(values, self.file, f"{self._path}{key}[{number}].")

    def read_rows(self, key: str, read: Callable[[Table], T]) -> tuple[T, ...]:
        found = [(row, read(row)) for row in self.rows(key)]
        for row, _ in found:
            row.finish()
        return tuple(value for _, value in found)

    def finish(self, also: Iterable[str] = ()) -> None:
        """Refuse keys that nothing asked for: a misspelt one would silently do nothing. Those in ``also`` are known."""
        self._asked += also
        for remark in ("source", "seen", "unconfirmed"):
            self.get(remark, str, "")
        for key in self.values:
            if key not in self._asked:
                raise self.error(key, f"unknown key.{did_you_mean(key, self._asked)}")
