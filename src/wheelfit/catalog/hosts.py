"""A host: a program whose plug-ins all share its environment, as ComfyUI's do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from wheelfit.catalog import parse
from wheelfit.catalog.table import Table


@dataclass(frozen=True)
class HostPlugins:
    folder: str
    entry: str
    """The file that the host imports, in a plug-in's folder."""
    single_files: bool
    """Whether a Python file is a plug-in too."""
    disabled: tuple[str, ...]
    """Patterns for the names that the host passes over."""
    requirements: tuple[str, ...]
    """The first of these files that a plug-in has is read."""
    startup: str | None
    """A plug-in's script that the host runs before it imports any."""
    install_scripts: tuple[str, ...]
    sign: re.Pattern[str] | None
    """Found in the entry file of any plug-in of this host."""


@dataclass(frozen=True)
class HostProgram:
    """How a host is started so that it loads its plug-ins, and ends."""

    script: str
    arguments: tuple[str, ...]
    options: Mapping[str, str]
    """Further options, each with its value, in which ``{scratch}`` is an empty folder."""
    options_file: str | None
    """An option is given only if this file mentions it, as older releases lack some."""
    loader: str | None
    """``MODULE:FUNCTION``, which is called with a plug-in's path, and returns False if it did not load."""


@dataclass(frozen=True)
class Host:
    title: str
    marks: tuple[str, ...]
    """The files by which its folder is known."""
    requirements: str
    portable: tuple[str, ...]
    """The folders beside its own in which a portable copy has its Python."""
    environments: tuple[str, ...]
    modules: frozenset[str]
    """Those of its modules whose names are its alone."""
    common_modules: frozenset[str]
    """Those whose names any program might use."""
    plugins: HostPlugins
    program: HostProgram

    def has_module(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top in self.modules or top in self.common_modules


def read_host(name: str, table: Table) -> Host:
    host = Host(
        title=table.get("title", str, name),
        marks=table.each("marks", parse.inner_path),
        requirements=table.parsed("requirements", parse.inner_path, "requirements.txt"),
        portable=table.each("portable", parse.inner_path, []),
        environments=table.each("environments", parse.inner_path, [".venv", "venv"]),
        modules=frozenset(table.each("modules", parse.module, [])),
        common_modules=frozenset(table.each("common-modules", parse.module, [])),
        plugins=_plugins(table.table("plugins")),
        program=_program(table.table("start")),
    )
    if not host.marks:
        raise table.error("marks", "expected at least one file.")
    table.finish()
    return host


def _plugins(table: Table) -> HostPlugins:
    plugins = HostPlugins(
        folder=table.parsed("folder", parse.inner_path),
        entry=table.parsed("entry", parse.inner_path, "__init__.py"),
        single_files=table.get("single-files", bool, False),
        disabled=table.each("disabled", str, []),
        requirements=table.each("requirements", parse.inner_path, ["requirements.txt"]),
        startup=table.parsed("startup", parse.inner_path, None),
        install_scripts=table.each("install-scripts", parse.inner_path, []),
        sign=table.parsed("sign", parse.pattern, None),
    )
    table.finish()
    return plugins


def _program(table: Table) -> HostProgram:
    options = table.table("options")
    program = HostProgram(
        script=table.parsed("script", parse.inner_path),
        arguments=table.each("arguments", str, []),
        options={name: options.parsed(name, _option_value) for name in options.values},
        options_file=table.parsed("options-file", parse.inner_path, None),
        loader=table.parsed("loader", _function, None),
    )
    table.finish()
    return program


def _option_value(text: str) -> str:
    return parse.filled(text, ["scratch"])


def _function(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:\w+", text):
        raise ValueError(f"expected MODULE:FUNCTION, not {text!r}.")
    return text
