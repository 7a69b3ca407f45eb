"""uv's variables and configuration files, merged as ``uv pip`` merges them, and applied to pip's settings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, note, warning
from wheelfit.network.index_rules import IndexLocation, Strategy
from wheelfit.network.pip_config import PipSettings, with_age_limit
from wheelfit.options import Options
from wheelfit.request import uv_files
from wheelfit.request.pyproject import Sections
from wheelfit.request.uv import LEFT_OUT_BY_EXPORT, UvProject, UvSource
from wheelfit.request.uv_files import UvFile
from wheelfit.request.uv_indexes import UvIndex, indexes_of, replaced_default, with_indexes
from wheelfit.request.uv_keys import HONOURED, INDEXES, PORTABLE, REQUIREMENTS, TRUST, misspelt, unsupported
from wheelfit.text import listed
from wheelfit.util.dates import cutoff, in_utc

T = TypeVar("T")
_NO_SETTINGS = PipSettings()


@dataclass(frozen=True)
class UvConfig:
    files: tuple[UvFile, ...] = ()
    """Strongest first; but the variables among them come before all files."""
    options: Options = Options()  # noqa: RUF009 (it is frozen)
    """The command's, which come before all of them."""
    left_out: tuple[Finding, ...] = ()
    folders: tuple[Path, ...] = ()
    """The projects whose files were looked for."""
    clone: Path | None = None

    @classmethod
    def find(
        cls, options: Options, projects: Sequence[Path] = (), portable: bool = False, clone: Path | None = None
    ) -> UvConfig:
        """Read the variables; the files of the ``projects`` and of the working folder; the user's and the system's.

        If ``portable``, this machine gives only indexes, their trust, and limits on age. A ``clone`` takes the place
        of the working folder, and its files grant no trust.
        """
        machines = cls.of_machine(options).files
        with _advising_a_way_out():
            config = cls(options=options, clone=clone)._with_folders(projects)
            config._validate()
        files = (*config.files, *machines)
        if portable:
            files = tuple(map(_portable, files))
        return replace(config, files=files)

    def _with_folders(self, projects: Sequence[Path]) -> UvConfig:
        if self.clone:
            return self._with_folder(self.clone)
        config = self
        for folder in projects:
            config = config._with_folder(folder)
        working = Path(os.environ.get("UV_WORKING_DIR", ""), os.environ.get("UV_PROJECT", ""))
        return config._with_folder(working, is_project=not projects)

    @classmethod
    def of_machine(cls, options: Options) -> UvConfig:
        """Read only what belongs to no project."""
        variables = uv_files.from_variables()
        with _advising_a_way_out():
            files = tuple(uv_files.of_machine())
            cls(files)._validate()
        return cls((*variables, *files), options)

    def _validate(self) -> None:
        replace(self, options=Options()).laid_over(_NO_SETTINGS)  # a fault of an option is not one of these files
        self.remarks()

    def beyond(self, project: UvProject) -> UvConfig:
        """Return the settings that a ``pyproject.toml`` brings, as far as they have not been read yet.

        Its workspace's constraints and overrides count whichever file has the other settings, as in ``uv lock``.
        """
        more = self
        if project.folder.resolve() not in self.folders:
            more = self._with_folder(project.folder)
        files = [file for file in more.files[len(self.files) :] if file.is_projects]
        root = self._workspace_settings(project)
        if root.names and not more._has_read(root):
            files.append(root)
        return replace(more, files=tuple(files), left_out=more.left_out[len(self.left_out) :])

    def _workspace_settings(self, project: UvProject) -> UvFile:
        root = uv_files.of_project(project.root)
        if root.table.file.endswith("pyproject.toml"):
            return root.only(REQUIREMENTS)
        return self._without_clones_trust(root)

    def _has_read(self, wanted: UvFile) -> bool:
        return any(file.path == wanted.path and set(wanted.names) <= set(file.names) for file in self.files)

    def joined(self, later: UvConfig) -> UvConfig:
        return replace(later, files=(*self.files, *later.files), left_out=(*self.left_out, *later.left_out))

    def _with_folder(self, folder: Path, is_project: bool = True) -> UvConfig:
        """Return this configuration with a folder's files added."""
        found, warnings = _files_for(folder)
        files = list(self.files)
        left_out = [*self.left_out, *warnings]
        already_read = {file.path for file in self.files}
        for file in found:
            if file.path in already_read:
                continue
            if self.clone:
                left_out += _trust_withheld(file)
            files.append(replace(self._without_clones_trust(file), is_projects=file.is_projects and is_project))
        return replace(self, files=tuple(files), left_out=tuple(left_out), folders=(*self.folders, folder.resolve()))

    def _without_clones_trust(self, file: UvFile) -> UvFile:
        """Return a file without its settings that grant trust, if it is a clone's."""
        if self.clone and file.is_projects:
            return file.only(set(file.names) - set(TRUST))
        return file

    @cached_property
    def _variables(self) -> list[UvFile]:
        return [file for file in self.files if not file.path]

    @cached_property
    def _layers(self) -> list[UvFile]:
        """The tables, strongest first. The ``pip`` table of any file comes before the top of every file."""
        files = [file for file in self.files if file.path]
        return [*self._variables, *(file.pip for file in files), *files]

    @cached_property
    def indexes(self) -> list[UvIndex]:
        return indexes_of(self._layers)

    def _holder(self, key: str) -> UvFile | None:
        """Return the strongest table that has a setting."""
        return next((layer for layer in self._layers if key in layer.table.values), None)

    def get(self, key: str, kind: type[T], default: T) -> T:
        holder = self._holder(key)
        return holder.table.get(key, kind) if holder else default

    def _all(self, key: str) -> list[str]:
        """Return a list that uv joins from all the tables."""
        texts: list[str] = []
        for layer in self._layers:
            texts += layer.table.each(key, str, [])
        return texts

    def laid_over(self, settings: PipSettings) -> PipSettings:
        """Return pip's settings with uv's applied: the indexes, the limits on age, and those that pip has too."""
        settings = with_indexes(settings, self.indexes, self.options.extra_index_urls)
        settings = self._with_strategy(settings)
        settings = self._with_age_limits(settings)
        settings = self._with_build_settings(settings)
        settings = self._with_trust(settings)
        settings = self._with_constraint_files(settings)
        return replace(
            settings,
            no_index=settings.no_index or self.get("no-index", bool, False),
            pre=settings.pre or self.get("prerelease", str, "") == "allow",
            require_hashes=settings.require_hashes or self.get("require-hashes", bool, False),
            compile_bytecode=self.get("compile-bytecode", bool, settings.compile_bytecode),
        )

    def _with_build_settings(self, settings: PipSettings) -> PipSettings:
        never_built = [":all:"] if self.get("no-build", bool, False) else self._all("no-build-package")
        return replace(
            settings,
            only_binary=(*settings.only_binary, *never_built, *self._all("only-binary")),
            build_isolation=settings.build_isolation and not self.get("no-build-isolation", bool, False),
        )

    def _with_trust(self, settings: PipSettings) -> PipSettings:
        hosts = [host.split("//")[-1].rstrip("/") for host in self._all("allow-insecure-host")]
        return replace(
            settings,
            trusted_hosts=(*settings.trusted_hosts, *hosts),
            keyring=settings.keyring or self.get("keyring-provider", str, "") == "subprocess",
        )

    def _with_constraint_files(self, settings: PipSettings) -> PipSettings:
        files = list(settings.constraints)
        for variable in self._variables:
            files += variable.table.each("constraint", str, [])
        return replace(settings, constraints=tuple(dict.fromkeys(files)))

    def _with_strategy(self, settings: PipSettings) -> PipSettings:
        name = self.get("index-strategy", str, settings.rules.strategy.value)
        names = [strategy.value for strategy in Strategy]
        holder = self._holder("index-strategy")
        if holder and name not in names:
            raise holder.table.error("index-strategy", f"{name!r} is none of {listed(names)}.")
        return replace(settings, rules=replace(settings.rules, strategy=Strategy(name)))

    def _with_age_limits(self, settings: PipSettings) -> PipSettings:
        if holder := self._holder("exclude-newer"):
            limit = _age_limit(holder.table, "exclude-newer", holder)
            settings = with_age_limit(settings, limit, holder.place_of("exclude-newer"))
        return replace(
            settings,
            exclude_newer_packages={**self._age_limits_by_package(), **settings.exclude_newer_packages},
            exclude_newer_indexes={**self._age_limits_by_index(), **settings.exclude_newer_indexes},
        )

    def _age_limits_by_package(self) -> dict[str, datetime | None]:
        limits: dict[str, datetime | None] = {}
        for layer in reversed(self._layers):
            table = layer.table.table("exclude-newer-package")
            for name in table.values:
                limits[canonicalize_name(name)] = _age_limit(table, name, layer)
        return limits

    def _age_limits_by_index(self) -> dict[str, datetime | None]:
        by_url = {index.place.key: index for index in reversed(self.indexes)}
        for _, location in self.options.places():
            by_url.pop(IndexLocation(location).key, None)  # an option names it anew, with no limit of its own
        limits = {}
        for key, index in by_url.items():
            if "exclude-newer" in index.row.values:
                limits[key] = _age_limit(index.row, "exclude-newer", index.file)
        return limits

    def lines(self, key: str, of_project: bool | None = None) -> Iterator[tuple[str, str]]:
        """Yield the requirements under a key, each with where it is. Those that ``export uv`` wrote are left out."""
        for file in self.files:
            if of_project not in (None, file.is_projects):
                continue
            for item in file.table.get(key, list, []):
                if isinstance(item, str) and LEFT_OUT_BY_EXPORT not in item:
                    yield item, f"{file.table.file} ({file.prefix}{key})"

    def sources(self, project: UvProject, sections: Sections, markers: Mapping[str, str]) -> Iterator[UvSource]:
        """Yield the sources of a project, and then those of its workspace."""
        if self.get("no-sources", bool, False) or project.table.get("no-sources", bool, False):
            return
        indexes = self._indexes_by_name(project)
        yield from project.sources(sections, markers, indexes)
        if project.root is not project:
            yield from project.root.sources(sections, markers, indexes)

    def _indexes_by_name(self, project: UvProject) -> dict[str, IndexLocation]:
        """Return the indexes that a source may name. Variables win, then the project, its workspace and other files."""
        indexes = [index for index in self.indexes if not index.file.path]
        for file in map(uv_files.of_project, (project, project.root)):
            indexes += [UvIndex.of(row, file) for row in file.table.rows("index")]
        indexes += self.indexes
        return {index.name: index.place for index in reversed(indexes) if index.name}

    def device(self) -> str | None:
        """Return the build of torch that ``torch-backend`` names."""
        backend = self.get("torch-backend", str, "auto")
        return backend if re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", backend) else None

    def stated(self) -> list[str]:
        """Return the project's other settings that decide which versions are chosen, each as ``KEY=VALUE``."""
        tables = [layer.table.values for layer in self._layers if layer.is_projects]
        texts = []
        for table, key in product(tables, ("exclude-newer", "prerelease", "torch-backend")):
            if key in table:
                texts.append(f"{key}={table[key]}")
        return [*texts, *self._stated_age_limits(tables)]

    def _stated_age_limits(self, tables: list[dict[str, Any]]) -> Iterator[str]:
        """Yield the project's limits on age for single packages and indexes."""
        for table in tables:
            for name, limit in table.get("exclude-newer-package", {}).items():
                yield f"exclude-newer of {name}={limit}"
        for index in self.indexes:
            if index.file.is_projects and "exclude-newer" in index.row.values:
                yield f"exclude-newer of the index {index.name}={index.row.values['exclude-newer']}"

    def refuse_unsupported(self) -> None:
        """Raise an error for a setting at the top of a project's file that would change what is installed."""
        for file in self.files:
            if not file.is_projects:
                continue
            for key in unsupported(file.table):
                raise file.table.error(key, "wheelfit does not support this, and it would change what is installed.")

    def remarks(self, settings: PipSettings = _NO_SETTINGS) -> list[Finding]:
        """Return a finding for each setting that is not followed. This has been applied to ``settings``."""
        found = [*self.left_out, *replaced_default(settings, self.indexes)]
        for layer in self._layers:
            for key in unsupported(layer.table):
                if key not in ("resolution", "prerelease") or self._holder(key) is layer:
                    message = f"{layer.place_of(key)} is not followed, so uv may install something else."
                    found.append(warning(Cause.LEFT_OUT, message))
            for key, hint in misspelt(layer.table):
                found.append(warning(Cause.BAD_INPUT, f"{layer.place_of(key)} is not a known setting of uv's.{hint}"))
        return found


@contextmanager
def _advising_a_way_out() -> Iterator[None]:
    """Add to an error about one of uv's files how to go on without it."""
    try:
        yield
    except WheelfitError as error:
        variable = "unset UV_CONFIG_FILE" if os.environ.get("UV_CONFIG_FILE") else "set UV_NO_CONFIG=1"
        raise bad_input(str(error), f"Correct that; or, to go on without uv's configuration, {variable}.") from None


def _age_limit(table: Table, key: str, file: UvFile) -> datetime | None:
    value = table.values[key]
    if value is False:
        return None
    text = in_utc(value) if file.is_projects else str(value)
    return cutoff(text, f"{table.file}: {key}")


def _portable(file: UvFile) -> UvFile:
    return file if file.is_projects else file.only(PORTABLE)


def _files_for(folder: Path) -> tuple[list[UvFile], list[Finding]]:
    """Return the file that uv reads for a folder, and warnings about the settings of those that it ignores.

    If that file names no index, the indexes of the ignored ones are returned too.
    """
    chosen, ignored = uv_files.of_folder(folder)
    files = [chosen] if chosen else []
    still_read: Sequence[str] = ()
    if not _names_projects_indexes(chosen):
        still_read = INDEXES
        files += [file.only(INDEXES) for file in ignored]
    warnings: list[Finding] = []
    for file in ignored:
        warnings += _warn_of_ignored(file, chosen, still_read)
    return files, warnings


def _names_projects_indexes(file: UvFile | None) -> bool:
    return file is not None and file.is_projects and any(key in INDEXES for key in file.names)


def _warn_of_ignored(file: UvFile, chosen: UvFile | None, still_read: Sequence[str]) -> Iterator[Finding]:
    """Yield a warning about the settings of a file that uv ignores in favour of ``chosen``."""
    if chosen and chosen.folder == file.folder:
        still_read = (*still_read, *REQUIREMENTS)
    if keys := [key for key in file.names if key in HONOURED and key not in still_read]:
        instead = chosen.table.file if chosen else "the settings at the project's root"
        message = f"Left out {listed(keys)} of {file.table.file}, as uv reads {instead} in its place."
        yield warning(Cause.LEFT_OUT, message)


def _trust_withheld(file: UvFile) -> Iterator[Finding]:
    keys = [key for key in file.names if key in TRUST]
    if keys and file.is_projects:
        message = f"Left out {listed(keys)} of {file.table.file}: only your own settings and options can allow that."
        yield note(Cause.LEFT_OUT, message)
