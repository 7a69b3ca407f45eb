"""Editing a ``pyproject.toml`` so that its comments and layout stay."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import parse_declared
from wheelfit.findings import bad_input
from wheelfit.network.urls import without_secrets
from wheelfit.util.files import parse_user_toml, read_user_file, write_whole

PYPROJECT = Path("pyproject.toml")


def load(file: Path) -> tomlkit.TOMLDocument:
    parse_user_toml(text := read_user_file(file), file)  # for its errors, which name the line
    return tomlkit.parse(text)


def store(file: Path, text: str) -> None:
    """Write the file as UTF-8, with the line endings and the permissions that it had."""
    real = file.resolve()
    ending, mode = "\r\n" if b"\r" in real.read_bytes() else "\n", real.stat().st_mode
    write_whole(real, text.replace("\n", ending).encode(), durable=True)
    real.chmod(mode)


def table_at(document: Any, keys: Sequence[str], file: Path) -> Any:
    """Find a table, and make it if it is not there."""
    for number, key in enumerate(keys, 1):
        if key not in document:
            document[key] = tomlkit.table(is_super_table=key == "tool")
        if not isinstance(document := document[key], dict):
            raise bad_input(f"{file}: {'.'.join(keys[:number])}: expected a table.")
    return document


def with_requirements(file: Path, texts: Sequence[str], extra: str | None, group: str | None) -> str:
    """Give the file's text with these requirements. Each takes the place of one for that package and marker."""
    document = load(file)
    keys = ["dependency-groups"] if group else ["project", *(["optional-dependencies"] if extra else [])]
    if not group and "project" not in document:
        raise bad_input(f"{file} has no [project] table.", "Add one, with a name and a version.")
    table, wanted = table_at(document, keys, file), group or extra or "dependencies"
    key = next((key for key in table if canonicalize_name(key) == canonicalize_name(wanted)), wanted)
    if key not in table:
        table[key] = tomlkit.array().multiline(True)
    if not isinstance(items := table[key], list):
        raise bad_input(f"{file}: {'.'.join(keys)}.{key}: expected a list.")
    for text in map(str.strip, texts):
        new = _checked(text)
        parsed = (parse_declared(item) if isinstance(item, str) else None for item in items)
        same = [(n, old) for n, old in enumerate(parsed) if old and _identity(old) == _identity(new)]
        if not same:
            items.append(text)
        elif new.specifier or new.url or new.extras - same[0][1].extras:  # a bare name leaves the old versions
            items[same[0][0]] = text
    return tomlkit.dumps(document)


def _checked(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise bad_input(f"{text!r} is not a requirement.", "Write it as NAME, NAME>=VERSION or 'NAME @ URL'.") from None
    if without_secrets(text) != text:
        raise bad_input(f"{text} holds credentials, which must not go into pyproject.toml.", "Put them in ~/.netrc.")
    return requirement


def _identity(requirement: Requirement) -> tuple[str, str]:
    return canonicalize_name(requirement.name), str(requirement.marker)


@contextmanager
def restored_unless(succeeded: Callable[[], bool], files: Sequence[Path]) -> Iterator[None]:
    """Put files back as they were after the block, unless it has ``succeeded()``."""
    before = {file.resolve(): (file.read_bytes(), file.stat().st_mode) if file.exists() else None for file in files}
    try:
        yield
    finally:
        for file, old in () if succeeded() else before.items():
            if old is None:
                file.unlink(missing_ok=True)
            elif file.read_bytes() != old[0]:
                write_whole(file, old[0], durable=True)
                file.chmod(old[1])
