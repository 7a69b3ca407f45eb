"""Completing a ``lock`` command with what the earlier lock remembers of the command that made it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.command import Command
from wheelfit.findings import bad_input
from wheelfit.lock.model import Lock
from wheelfit.network.urls import is_url
from wheelfit.options import Options
from wheelfit.request.project import Project
from wheelfit.request.read import is_project_file


def with_indexes_and_dates(command: Command, old: Lock | None, project: Project) -> Command:
    """Return a command with the earlier lock's indexes and dates, unless it or the project gives others."""
    if old is None:
        return command
    options = command.options
    remembered = {
        "exclude-newer": old.inputs.setting("exclude-newer"),
        "as-of": old.inputs.setting("as-of"),
        "index-url": next(iter(_locations(old, "index-url")), None),
    }
    remembered = {key: value for key, value in remembered.items() if key not in project.values}
    return command.with_options(
        exclude_newer=options.exclude_newer or remembered.get("exclude-newer"),
        as_of=options.as_of or remembered.get("as-of"),
        index_url=options.index_url or remembered.get("index-url"),
        extra_index_urls=(*options.extra_index_urls, *_locations(old, "extra-index-url")),
        find_links=(*options.find_links, *_locations(old, "find-links")),
        no_index=options.no_index or ("no-index" in old.inputs.places and not options.places()),
    )


def with_requirements(command: Command, old: Lock | None) -> Command:
    """Fill in a command that names nothing: from the earlier lock, or else with the ``pyproject.toml`` here."""
    if command.arguments or command.requirement_files or command.editables:
        projects = [text for text in command.arguments if is_project_file(text)]
        names = [text for text in command.arguments if text not in projects]
        return replace(command, arguments=names, requirement_files=[*projects, *command.requirement_files])
    if old and old.inputs.expanded:
        return _as_before(command, old)
    if not os.path.isfile("pyproject.toml"):
        raise bad_input("Name a package or a file, as in: wheelfit lock mmcv")
    return replace(command, requirement_files=["pyproject.toml"])


def _as_before(command: Command, old: Lock) -> Command:
    inputs = old.inputs
    return replace(
        command,
        options=_options_as_before(command.options, old),
        arguments=[_with_urls(text, old) for text in inputs.requirements],
        editables=[_with_urls(text, old) for text in inputs.editables],
        requirement_files=paths_from(old, inputs.files),
        constraint_files=command.constraint_files or paths_from(old, inputs.constraint_files),
        torch_backend=command.torch_backend or inputs.setting("backend"),
    )


def _options_as_before(options: Options, old: Lock) -> Options:
    inputs = old.inputs
    return replace(
        options,
        extras=options.extras or inputs.extras,
        groups=options.groups or inputs.groups,
        overrides=options.overrides or inputs.settings("override"),
        indexes=options.indexes or paths_from(old, inputs.indexes),
        pre=options.pre or "pre" in inputs.switches,
        community=options.community or "community" in inputs.switches,
        allow_sources=options.allow_sources or inputs.settings("allow-source"),
        skip=options.skip or _paths_or_names(old, "skip"),
        include=options.include or _paths_or_names(old, "with"),
        patch=options.patch or "patch" in inputs.switches,
    )


def paths_from(lock: Lock, names: Sequence[str]) -> list[str]:
    """Return the paths and URLs that a lock records, as they are reached from the current folder."""
    return [name if is_url(name) else os.path.normpath(lock.path.parent / name) for name in names]


def _paths_or_names(lock: Lock, key: str) -> list[str]:
    values = lock.inputs.settings(key)
    paths = zip(values, paths_from(lock, values), strict=True)
    return [path if os.path.exists(path) or value.startswith(".") else value for value, path in paths]


def _locations(lock: Lock, option: str) -> list[str]:
    """Return the values that a lock records for one of the index options."""
    entries = [entry.partition("=") for entry in lock.inputs.places]
    return paths_from(lock, [value for key, _, value in entries if key == option])


def _with_urls(text: str, lock: Lock) -> str:
    """Return a recorded requirement with the lock's folder filled in."""
    folder: Path = lock.path.parent.absolute()
    return _with_ssh_user(text.replace("{here}", folder.as_uri()), lock)


def _with_ssh_user(text: str, lock: Lock) -> str:
    """Mend a URL whose user is stars, as it is in the locks of 0.1.0. The locked repository has the user."""
    for package in lock.packages:
        found = re.match(r"ssh://([^/@]+@)(.*)", package.url)
        if found and f"://****@{found[2]}" in text:
            return text.replace("://****@", f"://{found[1]}")
    return text.replace("://****@", "://")
