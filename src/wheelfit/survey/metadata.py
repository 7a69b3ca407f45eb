"""What a project's files say for certain, before there is an environment in which to run its backend."""

from __future__ import annotations

import ast
import configparser
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from wheelfit.catalog.table import Table
from wheelfit.findings import bad_input
from wheelfit.util import literals
from wheelfit.util.files import parse_user_toml, read_user_file

_KEYS = {"name": "name", "python_requires": "requires-python", "install_requires": "dependencies"}


def stated_project(file: Path) -> dict[str, Any]:
    """Return the ``name``, ``requires-python`` and ``dependencies`` that a file has as plain literals."""
    text = read_user_file(file)
    if file.suffix == ".toml":
        root = Table(parse_user_toml(text, file), str(file))
        name = root.table("tool").table("poetry").get("name", str, "")
        return {"name": name} | root.table("project").values
    stated = _setup_cfg(text, file) if file.name == "setup.cfg" else _setup_call(text)
    return {new: stated[old] for old, new in _KEYS.items() if old in stated}


def certain_project(file: Path) -> dict[str, Any] | None:
    """Return the project of a setup.py or setup.cfg, if no other file and no code can change its dependencies."""
    project, setup, pyproject = stated_project(file), file.with_name("setup.py"), file.with_name("pyproject.toml")
    if file != setup and setup.is_file() and re.search(r"install_requires|\*\*", read_user_file(setup)):
        return None
    if pyproject.is_file() and "project" in parse_user_toml(read_user_file(pyproject), pyproject):
        return None
    return project if isinstance(project.get("dependencies"), list) else None


def _setup_cfg(text: str, file: Path) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(re.sub(r"[ \t]{200,}", " ", text), str(file))
    except configparser.Error as error:
        raise bad_input(" ".join(str(error).split())) from None
    sections = (parser.items(name) for name in ("metadata", "options") if parser.has_section(name))
    stated: dict[str, Any] = {key.replace("-", "_"): value for items in sections for key, value in items}
    requires = stated.pop("install_requires", "")
    if "\n" in requires and "file:" not in requires:  # on one line, a semicolon may part entries or begin a marker
        stated["install_requires"] = _lines(requires)
    return stated


def _setup_call(text: str) -> dict[str, Any]:
    """Return those arguments of ``setup()`` that are literals, or variables that hold one."""
    tree, stated = literals.parse(text), {}
    for name, node in _arguments(tree):
        with suppress(ValueError, TypeError):
            stated[name] = ast.literal_eval(node)
    requires = stated.get("install_requires")
    if isinstance(requires, str | tuple | list):
        stated["install_requires"] = _lines(requires if isinstance(requires, str) else "\n".join(map(str, requires)))
    return stated


def _arguments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Yield the arguments of ``setup()``. ``install_requires`` is left out where other code could have a say in it."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")]
    uses = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    at_the_top: list[ast.stmt] = [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    variables = literals.assignments(ast.Module(at_the_top, []))
    for keyword in chain.from_iterable(call.keywords for call in calls):
        variable = getattr(keyword.value, "id", "")
        is_certain = len(calls) == 1 and uses[variable] <= 2
        if is_certain or keyword.arg != "install_requires":
            yield keyword.arg or "", variables.get(variable, keyword.value)


def _lines(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [line for line in lines if line]
