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
    # An old, local digit_version() does not pad, so to it 1.3.0 is more than 1.3.
    unpadded = any(
        isinstance(node, ast.FunctionDef) and node.name == "digit_version" and len(node.args.args) == 1
        for node in tree.body
    )
    ranges: dict[str, SpecifierSet] = {}
    for comparison in (c for node in ast.walk(tree) if isinstance(node, ast.Assert) for c in _comparisons(node.test)):
        sides = [_meaning(side, names) for side in (comparison.left, *comparison.comparators)]
        for (left, right), node in zip(pairwise(sides), comparison.ops, strict=True):
            operator = _OPERATORS.get(type(node))
            if operator and isinstance(left, Version):
                left, right, operator = right, left, _MIRRORED[operator]
            if operator and isinstance(left, str) and isinstance(right, Version):
                if operator == "<=" and unpadded and len(right.release) < 3:
                    operator = "<"
                ranges[left] = ranges.get(left, SpecifierSet()) & f"{operator}{right.public}"
    return ranges


def lowest(version_range: SpecifierSet) -> Version:
    return max(
        (Version(spec.version) for spec in version_range if spec.operator in (">", ">=", "==")), default=Version("0")
    )


def _comparisons(test: ast.expr) -> Iterator[ast.Compare]:
    """Yield the comparisons that must all hold."""
    if isinstance(test, ast.Compare):
        yield test
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        for value in test.values:
            yield from _comparisons(value)


def _meaning(node: ast.expr, names: dict[str, ast.expr]) -> str | Version | None:
    """Return a module's name for ``module.__version__``, a version for a literal;
    seen through variables and parsers.
    """
    for _ in range(10):  # variables may form a circle
        if isinstance(node, ast.Name) and node.id in names:
            node = names[node.id]
        elif isinstance(node, ast.Call) and node.args:
            node = node.args[0]
    if isinstance(node, ast.Attribute) and node.attr == "__version__" and isinstance(node.value, ast.Name):
        return node.value.id
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            return Version(node.value)
        except InvalidVersion:
            return None
    return None
