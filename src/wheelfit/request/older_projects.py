"""Poetry's tables, ``setup.cfg`` and ``setup.py``, put into the tables of a standard ``pyproject.toml``."""

from __future__ import annotations

import ast
import configparser
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelfit.catalog.table import Table
from wheelfit.findings import bad_input
from wheelfit.util import literals
from wheelfit.util.files import parse_user_toml

SETUP_FILES = ("setup.cfg", "setup.py")
_UV_KEYS = ("git", "rev", "tag", "branch", "subdirectory", "path", "url")


def project_values(text: str, file: Path) -> dict[str, Any]:
    """Read what a project's file states. None of it is run."""
    if file.name in SETUP_FILES:
        stated = _setup_cfg(text, file) if file.name == "setup.cfg" else _setup_call(text)
        keys = {"name": "name", "python_requires": "requires-python", "install_requires": "dependencies"}
        keys["extras_require"] = "optional-dependencies"
        return {"project": {new: stated[old] for old, new in keys.items() if old in stated}}
    values = parse_user_toml(text, file)
    poetry, project = Table(values, str(file)).table("tool").table("poetry"), values.get("project", {})
    if "dependencies" in poetry.values and isinstance(project, dict) and "dependencies" not in project:
        return _from_poetry(poetry, values)
    return values


def _setup_cfg(text: str, file: Path) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(re.sub(r"[ \t]{200,}", " ", text), str(file))
    except configparser.Error as error:
        raise bad_input(" ".join(str(error).split())) from None

    def section(name: str) -> dict[str, Any]:
        return {key.replace("-", "_"): value for key, value in parser.items(name)} if parser.has_section(name) else {}

    def entries(value: str) -> list[str]:
        lines = (line.partition(" #")[0].strip() for line in value.split("\n"))
        return [line for line in lines if line and not line.startswith("file:")]

    stated = section("metadata") | section("options")
    stated["install_requires"] = entries(stated.get("install_requires", ""))
    return stated | {"extras_require": {k: entries(v) for k, v in section("options.extras_require").items()}}


def _setup_call(text: str) -> dict[str, Any]:
    """Give those arguments of ``setup()`` that are literals, or variables that hold one."""
    tree, stated = literals.parse(text), {}
    variables = literals.assignments(tree)
    calls = (n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("setup"))
    for keyword in (keyword for call in calls for keyword in call.keywords):
        node = variables.get(keyword.value.id, keyword.value) if isinstance(keyword.value, ast.Name) else keyword.value
        with suppress(ValueError, TypeError):
            value = ast.literal_eval(node)
            stated[keyword.arg or ""] = list(value) if isinstance(value, tuple) else value
    if isinstance(lines := stated.get("install_requires"), str):
        stated["install_requires"] = [line for line in lines.splitlines() if line.strip()]
    return stated


def _from_poetry(poetry: Table, values: dict[str, Any]) -> dict[str, Any]:
    sources: dict[str, Any] = {}

    def requirements(table: Table, optional: bool = False) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, value in ((name, value) for name, value in table.values.items() if name != "python"):
            rows = (
                table.rows(name) if isinstance(value, list) else [table.table(name)] if isinstance(value, dict) else []
            )
            for row in list(rows) or [Table({"version": table.get(name, str)}, table.file)]:
                if row.get("optional", bool, False) == optional:
                    found.setdefault(name, []).append(_requirement(name, row))
                    source = {key: row.values[key] for key in _UV_KEYS if key in row.values}
                    source |= {"editable": True} if row.values.get("develop") and "path" in source else {}
                    source |= {"index": index} if (index := row.get("source", str, "pypi")).lower() != "pypi" else {}
                    sources.update({name: source} if source else {})
        return found

    def flat(table: Table) -> list[str]:
        return [text for texts in requirements(table).values() for text in texts]

    main, extras = poetry.table("dependencies"), poetry.table("extras")
    optional = requirements(main, optional=True)
    project = {
        "name": poetry.get("name", str, ""),
        "requires-python": _range(main.get("python", str, "")),
        "dependencies": flat(main),
        "optional-dependencies": {
            extra: [text for name in extras.each(extra, str) for text in optional.get(name, [name])]
            for extra in extras.values
        },
    }
    groups = {name: flat(group.table("dependencies")) for name, group in poetry.named("group")}
    groups.setdefault("dev", flat(poetry.table("dev-dependencies")))
    indexes = [
        {"name": row.get("name", str), "url": row.get("url", str), "explicit": row.values.get("priority") == "explicit"}
        for row in poetry.rows("source")
        if "url" in row.values
    ]
    uv = {"sources": sources, "index": indexes}
    return values | {"project": project, "dependency-groups": groups, "tool": values["tool"] | {"uv": uv}}


def _requirement(name: str, row: Table) -> str:
    extras = ",".join(row.each("extras", str, []))
    pythons = re.findall(r"([<>=!]+)([\d.*]+)", _range(row.get("python", str, "")))
    markers = [f"python_full_version {operator} '{version}'" for operator, version in pythons]
    markers += [f"sys_platform == '{row.get('platform', str)}'"] if "platform" in row.values else []
    markers += [f"({row.get('markers', str)})"] if "markers" in row.values else []
    text = name + (f"[{extras}]" if extras else "") + _range(row.get("version", str, ""))
    return f"{text}; {' and '.join(markers)}" if markers else text


def _range(text: str) -> str:
    """Translate Poetry's ``^1.2`` and ``~1.2``. Of alternatives, the last is taken."""
    parts = []
    text = " ".join(text.rpartition("|")[2].split())
    for operator, version in re.findall(r"([\^~<>=!]{0,3}) ?(\d[\w.*+!-]*)", text):
        numbers = [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
        if operator in ("^", "~"):
            fixed = next((n for n, number in enumerate(numbers) if number), len(numbers) - 1) if operator == "^" else 1
            *same, last = numbers[: fixed + 1]
            parts += [f">={version}", "<" + ".".join(map(str, [*same, last + 1]))]
        else:
            parts.append(("==" if operator in ("", "=") else operator) + version)
    return ",".join(parts)
