"""Reading constants out of Python source without running it."""

from __future__ import annotations

import ast
import threading
import warnings

_ONE_AT_A_TIME = threading.RLock()  # in two threads at once, ast.parse of Python 3.11.5 to 3.11.7 raises SystemError


def parse(source: str | bytes) -> ast.Module:
    """Return the source's syntax tree; an empty one if it is not Python."""
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # old code is full of invalid escapes
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])


def assignments(tree: ast.Module) -> dict[str, ast.expr]:
    """Return the expression last assigned to each plain name."""
    found: dict[str, ast.expr] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found.update((target.id, node.value) for target in targets if isinstance(target, ast.Name))
    return found


def strings(source: str | bytes) -> dict[str, str]:
    """Return the names that are assigned a string literal."""
    return {
        name: node.value
        for name, node in assignments(parse(source)).items()
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
