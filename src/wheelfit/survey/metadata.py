"""What a project's files say for certain, before there is an environment in which to run its backend."""

from __future__ import annotations

import ast
import configparser
import re
from collections import Counter
from contextlib import suppress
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
    """Return the arguments of ``setup()`` that are literals, or variables that are set once and used only there."""
    tree, stated = literals.parse(text), {}
    calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("setup")]
    uses = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    variables = literals.assignments(
        ast.Module([n for n in tree.body if isinstance(n, ast.Assign | ast.AnnAssign)], [])
    )
    for keyword in (keyword for call in calls for keyword in call.keywords):
        node, is_requires = keyword.value, keyword.arg == "install_requires"
        if isinstance(node, ast.Name) and (uses[node.id] == 2 or not is_requires):
            node = variables.get(node.id, node)
        if not (is_requires and calls[1:]):
            with suppress(ValueError, TypeError):
                stated[keyword.arg or ""] = ast.literal_eval(node)
    if isinstance(requires := stated.get("install_requires"), str | tuple | list):
        stated["install_requires"] = _lines(requires if isinstance(requires, str) else "\n".join(map(str, requires)))
    return stated


def _lines(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [line for line in lines if line]
