"""The version ranges that mmdet and its kin assert at import, read without running them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelfit.util import literals

_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def read_version_asserts(source: str | bytes) -> dict[str, SpecifierSet]:
    """Return, for each module whose ``__version__`` the source asserts on, the versions that pass."""
    tree = literals.parse(source)
    names = literals.assignments(tree)
    is_unpadded = any(map(_is_old_digit_version, tree.body))
    ranges: dict[str, SpecifierSet] = {}
    for comparison in _asserted_comparisons(tree):
        for module, operator, version in _bounds(comparison, names):
            if operator == "<=" and is_unpadded and len(version.release) < 3:
                operator = "<"
            ranges[module] = ranges.get(module, SpecifierSet()) & f"{operator}{version.public}"
    return ranges


def lowest(version_range: SpecifierSet) -> Version:
    """Return the lower bound of a range, or 0 if it has none."""
    floors = (Version(spec.version) for spec in version_range if spec.operator in (">", ">=", "==", "~="))
    return max(floors, default=Version("0"))


def _is_old_digit_version(node: ast.stmt) -> bool:
    """Return whether it defines the old ``digit_version``. That does not pad, so to it 1.3.0 is more than 1.3."""
    return isinstance(node, ast.FunctionDef) and node.name == "digit_version" and len(node.args.args) == 1


def _asserted_comparisons(tree: ast.Module) -> Iterator[ast.Compare]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            yield from _comparisons(node.test)


def _bounds(comparison: ast.Compare, names: dict[str, ast.expr]) -> Iterator[tuple[str, str, Version]]:
    """Yield a module, an operator and a version for each pair in a comparison such as ``low <= version < high``."""
    sides = [_meaning(side, names) for side in (comparison.left, *comparison.comparators)]
    for (left, right), node in zip(pairwise(sides), comparison.ops, strict=True):
        operator = _OPERATORS.get(type(node))
        if not operator:
            continue
        if isinstance(left, str) and isinstance(right, Version):
            yield left, operator, right
        elif isinstance(left, Version) and isinstance(right, str):
            yield right, _MIRRORED[operator], left


def _comparisons(test: ast.expr) -> Iterator[ast.Compare]:
    """Yield the comparisons that must all hold."""
    if isinstance(test, ast.Compare):
        yield test
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        for value in test.values:
            yield from _comparisons(value)


def _meaning(node: ast.expr, names: dict[str, ast.expr]) -> str | Version | None:
    """Return the module's name for ``module.__version__``, the version for a string literal, and otherwise None."""
    node = _unwrapped(node, names)
    if isinstance(node, ast.Attribute) and node.attr == "__version__" and isinstance(node.value, ast.Name):
        return node.value.id
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            return Version(node.value)
        except InvalidVersion:
            return None
    return None


def _unwrapped(node: ast.expr, names: dict[str, ast.expr]) -> ast.expr:
    """Return the expression behind any variables, and behind calls such as ``digit_version(...)``."""
    for _ in range(10):  # variables may form a circle
        if isinstance(node, ast.Name) and node.id in names:
            node = names[node.id]
        elif isinstance(node, ast.Call) and node.args:
            node = node.args[0]
    return node
