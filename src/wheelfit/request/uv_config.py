"""uv's variables and configuration files, merged as ``uv pip`` merges them, and laid over pip's settings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, note, warning
from wheelfit.network.index_rules import Place, Strategy
from wheelfit.network.pip_config import PipSettings, with_age_limit
from wheelfit.options import Options
from wheelfit.request import uv_files
from wheelfit.request.pyproject import Sections
from wheelfit.request.uv import LEFT_OUT_BY_EXPORT, UvProject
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
        config = cls(options=options, clone=clone)
        with _way_out():
            for folder in [clone] if clone else projects:
                config = config._with_folder(folder)
            if not clone:
                working = Path(os.environ.get("UV_WORKING_DIR", ""), os.environ.get("UV_PROJECT", ""))
                config = config._with_folder(working, is_project=not projects)
            config._validate()
        files = [*config.files, *machines]
        if portable:
            files = [file if file.is_projects else file.only(PORTABLE) for file in files]
        return replace(config, files=tuple(files))

    @classmethod
    def of_machine(cls, options: Options) -> UvConfig:
        """Read only what belongs to no project."""
        variables = uv_files.from_variables()
        with _way_out():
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
        more = self._with_folder(project.folder) if project.folder.resolve() not in self.folders else self
        files = [file for file in more.files[len(self.files) :] if file.is_projects]
        root = uv_files.of_project(project.root)
        root = root.only(REQUIREMENTS) if root.table.file.endswith("pyproject.toml") else self._trusted(root)
        if root.names and not any(file.path == root.path and set(root.names) <= set(file.names) for file in more.files):
            files.append(root)
        return replace(more, files=tuple(files), left_out=more.left_out[len(self.left_out) :])

    def joined(self, later: UvConfig) -> UvConfig:
        return replace(later, files=(*self.files, *later.files), left_out=(*self.left_out, *later.left_out))

    def _with_folder(self, folder: Path, is_project: bool = True) -> UvConfig:
        """Add the file for a folder. If it names no index, the indexes of those that uv passes over for it count."""
        chosen, passed_over = uv_files.of_folder(folder)
        files, left_out = [chosen] if chosen else [], list(self.left_out)
        has_indexes = chosen is not None and chosen.is_projects and any(key in INDEXES for key in chosen.names)
        for file in passed_over:
            files += [] if has_indexes else [file.only(INDEXES)]
            left_out += _masked(file, chosen, () if has_indexes else INDEXES)
        files = [file for file in files if all(file.path != other.path for other in self.files)]
        left_out += filter(None, map(_trust_withheld, files if self.clone else ()))
        files = [replace(self._trusted(file), is_projects=file.is_projects and is_project) for file in files]
        folders = (*self.folders, folder.resolve())
        return replace(self, files=(*self.files, *files), left_out=tuple(left_out), folders=folders)

    def _trusted(self, file: UvFile) -> UvFile:
        return file.only(set(file.names) - set(TRUST)) if self.clone and file.is_projects else file

    @cached_property
    def _layers(self) -> list[UvFile]:
        """The tables, strongest first. That of ``uv pip`` in any file comes before the top of every file."""
        files = [file for file in self.files if file.path]
        return [*(file for file in self.files if not file.path), *(file.pip for file in files), *files]

    @cached_property
    def indexes(self) -> list[UvIndex]:
        return indexes_of(self._layers)

    def _holder(self, key: str) -> UvFile | None:
        return next((layer for layer in self._layers if key in layer.table.values), None)

    def get(self, key: str, kind: type[T], default: T) -> T:
        holder = self._holder(key)
        return holder.table.get(key, kind) if holder else default

    def _all(self, key: str) -> list[str]:
        return [text for layer in self._layers for text in layer.table.each(key, str, [])]

    def laid_over(self, settings: PipSettings) -> PipSettings:
        """Apply the indexes, the limits on age, and the settings that pip has too."""
        settings = with_indexes(settings, self.indexes, self.options.extra_index_urls)
        settings = self._with_age_limits(self._with_strategy(settings))
        wheels = [":all:"] if self.get("no-build", bool, False) else self._all("no-build-package")
        hosts = [host.split("//")[-1].rstrip("/") for host in self._all("allow-insecure-host")]
        of_variables = (file.table.each("constraint", str, []) for file in self.files if not file.path)
        constraints = [*settings.constraints, *(name for names in of_variables for name in names)]
        return replace(
            settings,
            constraints=tuple(dict.fromkeys(constraints)),
            no_index=settings.no_index or self.get("no-index", bool, False),
            pre=settings.pre or self.get("prerelease", str, "") == "allow",
            only_binary=(*settings.only_binary, *wheels, *self._all("only-binary")),
            build_isolation=settings.build_isolation and not self.get("no-build-isolation", bool, False),
            require_hashes=settings.require_hashes or self.get("require-hashes", bool, False),
            trusted_hosts=(*settings.trusted_hosts, *hosts),
            keyring=settings.keyring or self.get("keyring-provider", str, "") == "subprocess",
        )

    def _with_strategy(self, settings: PipSettings) -> PipSettings:
        name = self.get("index-strategy", str, settings.rules.strategy.value)
        names = [strategy.value for strategy in Strategy]
        if name not in names and (holder := self._holder("index-strategy")):
            raise holder.table.error("index-strategy", f"{name!r} is none of {listed(names)}.")
        return replace(settings, rules=replace(settings.rules, strategy=Strategy(name)))

    def _with_age_limits(self, settings: PipSettings) -> PipSettings:
        holder = self._holder("exclude-newer")
        if holder:
            limit = _age_limit(holder.table, "exclude-newer", holder)
            settings = with_age_limit(settings, limit, holder.place_of("exclude-newer"))
        packages: dict[str, datetime | None] = {}
        for layer in reversed(self._layers):
            table = layer.table.table("exclude-newer-package")
            packages |= {canonicalize_name(name): _age_limit(table, name, layer) for name in table.values}
        by_url = {index.place.key: index for index in reversed(self.indexes)}
        for _, location in self.options.places():
            by_url.pop(Place(location).key, None)  # an option names it anew, with no limit of its own
        dated = {key: index for key, index in by_url.items() if "exclude-newer" in index.row.values}
        places = {key: _age_limit(index.row, "exclude-newer", index.file) for key, index in dated.items()}
        return replace(
            settings,
            exclude_newer_packages={**packages, **settings.exclude_newer_packages},
            exclude_newer_places={**places, **settings.exclude_newer_places},
        )

    def lines(self, key: str, of_project: bool | None = None) -> Iterator[tuple[str, str]]:
        """Yield the requirements under a key, each with its place. Those that ``export uv`` wrote are left out."""
        for file in self.files:
            if of_project in (None, file.is_projects):
                texts = [item for item in file.table.get(key, list, []) if isinstance(item, str)]
                place = f"{file.table.file} ({file.prefix}{key})"
                yield from ((text, place) for text in texts if LEFT_OUT_BY_EXPORT not in text)

    def sources(
        self, project: UvProject, sections: Sections, markers: Mapping[str, str]
    ) -> Iterator[tuple[UvProject, tuple[str, Place | str, bool]]]:
        """Yield the sources of a project, and then those of its workspace; each with the project that states it."""
        if self.get("no-sources", bool, False) or project.table.get("no-sources", bool, False):
            return
        owners = [uv_files.of_project(project), uv_files.of_project(project.root)]
        named = [index for index in self.indexes if not index.file.path]
        named += [UvIndex.of(row, owner) for owner in owners for row in owner.table.rows("index")]
        places = {index.name: index.place for index in reversed([*named, *self.indexes]) if index.name}
        for owner in [project] if project.root is project else [project, project.root]:
            yield from ((owner, source) for source in owner.sources(sections, markers, places))

    def device(self) -> str | None:
        """Return the build of torch that ``torch-backend`` names."""
        backend = self.get("torch-backend", str, "auto")
        return backend if re.fullmatch(r"cpu|cu\d+|rocm[\d.]+", backend) else None

    def stated(self) -> list[str]:
        """Return the project's other settings that decide which versions are chosen, each as ``KEY=VALUE``."""
        tables = [layer.table.values for layer in self._layers if layer.is_projects]
        texts = [f"{k}={t[k]}" for t in tables for k in ("exclude-newer", "prerelease", "torch-backend") if k in t]
        texts += [f"exclude-newer of {k}={v}" for t in tables for k, v in t.get("exclude-newer-package", {}).items()]
        for index in self.indexes:
            if index.file.is_projects and "exclude-newer" in index.row.values:
                texts.append(f"exclude-newer of the index {index.name}={index.row.values['exclude-newer']}")
        return texts

    def refuse_unsupported(self) -> None:
        """Raise an error for a setting at the top of a project's file that would change what is installed."""
        for file in self.files:
            for key in unsupported(file.table) if file.is_projects else ():
                raise file.table.error(key, "wheelfit does not support this, and it would change what is installed.")

    def remarks(self, settings: PipSettings = _NO_SETTINGS) -> list[Finding]:
        """Return a finding for each setting that is not followed. ``settings`` have this laid over them."""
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
def _way_out() -> Iterator[None]:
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
    return cutoff(in_utc(value) if file.is_projects else str(value), f"{table.file}: {key}")


def _masked(file: UvFile, chosen: UvFile | None, counted: Sequence[str]) -> list[Finding]:
    """Return a warning about the settings of a file that uv passes over."""
    is_beside = chosen is not None and chosen.folder == file.folder
    keys = [key for key in file.names if key in HONOURED and key not in counted]
    keys = [key for key in keys if not (is_beside and key in REQUIREMENTS)]
    instead = chosen.table.file if chosen else "the settings at the project's root"
    message = f"Left out {listed(keys)} of {file.table.file}, as uv reads {instead} in its place."
    return [warning(Cause.LEFT_OUT, message)] if keys else []


def _trust_withheld(file: UvFile) -> Finding | None:
    keys = [key for key in file.names if key in TRUST]
    message = f"Left out {listed(keys)} of {file.table.file}: only your own settings and options can allow that."
    return note(Cause.LEFT_OUT, message) if keys and file.is_projects else None
