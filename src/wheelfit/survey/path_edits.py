"""The folders that a module adds to ``sys.path``, where its source says plainly which they are."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_EDITS = ("sys.path.append", "sys.path.insert", "sys.path.extend", "site.addsitedir")
_CONSTANTS = {"pardir": "..", "curdir": ".", "sep": "/"}
_JOINING = ("join", "joinpath", "Path", "str", "fspath", "as_posix", "normpath")
_MAKING_ABSOLUTE = ("abspath", "realpath", "resolve", "absolute", "getcwd", "cwd")


class _NotPlain(Exception):
    """Only running the code would tell."""


def dotted(node: ast.AST) -> str:
    """Return a name with its attributes, such as ``sys.path.append``. It starts with a dot if no name begins it."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def added_to_the_path(statement: ast.stmt) -> list[ast.expr]:
    """Return the expressions that a statement adds to ``sys.path``."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        if not dotted(statement.value.func).endswith(_EDITS):
            return []
        added = statement.value.args[-1:]
    elif isinstance(statement, ast.AugAssign) and dotted(statement.target) == "sys.path":
        added = [statement.value]
    elif isinstance(statement, ast.Assign) and dotted(statement.targets[0]) == "sys.path":
        added = [node for node in ast.walk(statement.value) if isinstance(node, ast.List)]
    else:
        return []
    return [part for node in added for part in getattr(node, "elts", [node])]


@dataclass
class PathValues:
    """Works out the paths in one module, statement by statement."""

    file: Path
    cwd: Path
    first_on_the_path: Path
    _variables: dict[str, str] = field(default_factory=dict)

    def assign(self, name: str, value: ast.expr) -> None:
        try:
            self._variables[name] = self._value(value)
        except (_NotPlain, RecursionError):
            self._variables.pop(name, None)

    def folder(self, node: ast.expr) -> Path | None:
        """Return the folder that an expression names. None if that is not plain."""
        with suppress(_NotPlain, RecursionError):
            return Path(self._absolute(self._value(node)))
        return None

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, path))

    def _value(self, node: ast.expr) -> str:
        readers: dict[type, Callable[..., str]] = {
            ast.Constant: self._constant,
            ast.Name: self._name,
            ast.Attribute: self._attribute,
            ast.Subscript: self._item,
            ast.BinOp: self._operation,
            ast.Call: self._call,
            ast.JoinedStr: lambda text: "".join(map(self._value, text.values)),
            ast.FormattedValue: lambda part: self._value(part.value),
        }
        if type(node) not in readers:
            raise _NotPlain
        return readers[type(node)](node)

    def _constant(self, node: ast.Constant) -> str:
        if not isinstance(node.value, str):
            raise _NotPlain
        return node.value

    def _name(self, node: ast.Name) -> str:
        if node.id == "__file__":
            return str(self.file)
        if node.id not in self._variables:
            raise _NotPlain
        return self._variables[node.id]

    def _attribute(self, node: ast.Attribute) -> str:
        if node.attr == "parent":
            return os.path.dirname(self._value(node.value))
        if node.attr not in _CONSTANTS:
            raise _NotPlain
        return _CONSTANTS[node.attr]

    def _item(self, node: ast.Subscript) -> str:
        index = node.slice.value if isinstance(node.slice, ast.Constant) else None
        if index == 0 and dotted(node.value) == "sys.path":
            return str(self.first_on_the_path)
        if isinstance(index, int) and isinstance(node.value, ast.Attribute) and node.value.attr == "parents":
            with suppress(IndexError):
                return str(Path(self._value(node.value.value)).parents[index])
        raise _NotPlain

    def _operation(self, node: ast.BinOp) -> str:
        if isinstance(node.op, ast.Div):
            return os.path.join(self._value(node.left), self._value(node.right))
        if isinstance(node.op, ast.Add):
            return self._value(node.left) + self._value(node.right)
        raise _NotPlain

    def _call(self, node: ast.Call) -> str:
        name = dotted(node.func).rpartition(".")[2]
        arguments = list(map(self._value, node.args))
        if isinstance(node.func, ast.Attribute):
            if name == "format":
                return self._value(node.func.value).replace("{}", "".join(arguments[:1]), 1)
            with suppress(_NotPlain):  # a method of a path, and not a function of a module
                arguments.insert(0, self._value(node.func.value))
        joined = os.path.join("", *arguments)
        if name == "dirname":
            return os.path.dirname(joined)
        if name in _MAKING_ABSOLUTE:
            return self._absolute(joined)
        if name not in _JOINING:
            raise _NotPlain
        return joined
