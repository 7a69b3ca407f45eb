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
    project = stated_project(file)
    if _may_be_overridden(file) or not isinstance(project.get("dependencies"), list):
        return None
    return project


def _may_be_overridden(file: Path) -> bool:
    """Return whether a setup.py or pyproject.toml beside this file may set the dependencies instead."""
    setup = file.with_name("setup.py")
    if file != setup and setup.is_file() and re.search(r"install_requires|\*\*", read_user_file(setup)):
        return True
    pyproject = file.with_name("pyproject.toml")
    return pyproject.is_file() and "project" in parse_user_toml(read_user_file(pyproject), pyproject)


def _setup_cfg(text: str, file: Path) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(re.sub(r"[ \t]{200,}", " ", text), str(file))
    except configparser.Error as error:
        raise bad_input(" ".join(str(error).split())) from None
    stated: dict[str, Any] = {}
    for section in filter(parser.has_section, ("metadata", "options")):
        stated |= {key.replace("-", "_"): value for key, value in parser.items(section)}
    requires = stated.pop("install_requires", "")
    if "\n" in requires and "file:" not in requires:  # on one line, a semicolon may separate entries or begin a marker
        stated["install_requires"] = _lines(requires)
    return stated


def _setup_call(text: str) -> dict[str, Any]:
    """Return those arguments of ``setup()`` that are literals, or variables that hold one."""
    stated = {}
    for name, node in _arguments(literals.parse(text)):
        with suppress(ValueError, TypeError):
            stated[name] = ast.literal_eval(node)
    requires = stated.get("install_requires")
    if isinstance(requires, tuple | list):
        requires = "\n".join(map(str, requires))
    if isinstance(requires, str):
        stated["install_requires"] = _lines(requires)
    return stated


def _arguments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Yield the arguments of ``setup()``. ``install_requires`` is left out if other code could change it."""
    calls = _setup_calls(tree)
    uses = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    variables = _top_level_variables(tree)
    for keyword in chain.from_iterable(call.keywords for call in calls):
        variable = getattr(keyword.value, "id", "")
        is_certain = len(calls) == 1 and uses[variable] <= 2
        if is_certain or keyword.arg != "install_requires":
            yield keyword.arg or "", variables.get(variable, keyword.value)


def _setup_calls(tree: ast.Module) -> list[ast.Call]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if ast.unparse(call.func).endswith("setup")]


def _top_level_variables(tree: ast.Module) -> dict[str, ast.expr]:
    statements: list[ast.stmt] = [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    return literals.assignments(ast.Module(statements, []))


def _lines(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [line for line in lines if line]
