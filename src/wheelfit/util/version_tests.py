"""The tests of a package's version on the way to a line of source, judged for other versions. No code is run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda part, whole: part in whole,
    ast.NotIn: lambda part, whole: part not in whole,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("parse", "parse_version", "Version", "LooseVersion", "StrictVersion"), Version),
    **{function.__name__: function for function in (float, int, str, tuple, list, map)},
}
_METHODS = ("split", "startswith", "partition")


@dataclass(frozen=True)
class VersionTest:
    module: str
    """The one whose ``__version__`` it reads."""
    condition: ast.expr
    leads_there_if: bool

    def leads_there(self, version: Version) -> bool | None:
        """Return whether a version takes the way to the line. None if that cannot be told."""
        try:
            return bool(_value(self.condition, str(version))) == self.leads_there_if
        except (AttributeError, LookupError, TypeError, ValueError):
            return None


def version_tests(tree: ast.AST, line: int) -> Iterator[VersionTest]:
    """Yield the tests of the ``if`` statements around a line, and that of an ``assert`` on it."""
    aliases = {node.asname: node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    for node in ast.walk(tree):
        if not (isinstance(node, ast.If | ast.Assert) and node.lineno <= line <= (node.end_lineno or 0)):
            continue
        is_in_the_body = isinstance(node, ast.If) and line <= (node.body[-1].end_lineno or 0)
        attributes = (each for each in ast.walk(node.test) if isinstance(each, ast.Attribute))
        modules = {ast.unparse(each.value) for each in attributes if each.attr == "__version__"}
        if len(modules) == 1:
            module = modules.pop()
            yield VersionTest(aliases.get(module, module), node.test, is_in_the_body)


def _value(node: ast.expr, version: str) -> Any:
    """Return what an expression comes to. Raise LookupError if it has anything but plain work on the version."""
    match node:
        case ast.Attribute(attr="__version__"):
            return version
        case ast.Name(id=name):
            return _FUNCTIONS[name]
        case ast.Subscript(value=whole, slice=part):
            return _value(whole, version)[_value(part, version)]
        case ast.Slice(lower=lower, upper=upper, step=None):
            return slice(*(end and _value(end, version) for end in (lower, upper)))
        case ast.Call():
            return _function(node.func, version)(*(_value(each, version) for each in node.args))
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return _truth(node, version)
    return ast.literal_eval(node)


def _truth(node: ast.Compare | ast.BoolOp | ast.UnaryOp, version: str) -> bool:
    if isinstance(node, ast.UnaryOp):
        return not _value(node.operand, version)
    if isinstance(node, ast.BoolOp):
        joined = all if isinstance(node.op, ast.And) else any
        return joined(_value(each, version) for each in node.values)
    values = [_value(each, version) for each in (node.left, *node.comparators)]
    return all(_COMPARISONS[type(op)](values[n], values[n + 1]) for n, op in enumerate(node.ops))


def _function(node: ast.expr, version: str) -> Any:
    if not isinstance(node, ast.Attribute):
        return _value(node, version)
    if node.attr in _METHODS:
        return getattr(str(_value(node.value, version)), node.attr)
    return _FUNCTIONS[node.attr]
