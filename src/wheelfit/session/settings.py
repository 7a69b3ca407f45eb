"""A command's settings: its own options, laid over ``[tool.wheelfit]``, laid over uv's and pip's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import Catalog
from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, warning
from wheelfit.network.pip_config import AGE_OPTION, PipSettings, pip_settings, with_age_limit, with_index
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.request.project import Project
from wheelfit.request.uv_config import UvConfig
from wheelfit.session.open import Session, open_session
from wheelfit.target.model import Target
from wheelfit.text import listed
from wheelfit.util.dates import cutoff

GRANTS = ("community", "allow-source", "patch", "build", "indexes", "mirror", "trusted-host", "test")
"""The keys of ``[tool.wheelfit]`` that allow what only the user may allow."""


@dataclass(frozen=True)
class Settings:
    command: Command
    project: Project
    """Without the grants, if it is a clone's."""
    options: Options
    """The command's, laid over the project's."""
    catalog: Catalog
    ignored: frozenset[Cause]
    observer: Observer
    findings: tuple[Finding, ...]
    """What was left out of the project's table."""

    @classmethod
    def read(cls, command: Command, observer: Observer | None = None) -> Settings:
        """Return the settings of a command, with the table of the current folder."""
        return cls.of(command, Project.at(), observer)

    @classmethod
    def of(
        cls, command: Command, project: Project, observer: Observer | None = None, clones: Iterable[PathLike] = ()
    ) -> Settings:
        """Return the settings of a command in a project.

        This is the one rule of trust. The project that the user works in may grant what they could. A folder that is
        handed over to be read as a repository grants nothing: one after ``-r``, or one among ``clones``.
        """
        findings: tuple[Finding, ...] = ()
        if _is_within_any(project.folder, [*clones, *command.requirement_files]):
            project, findings = _without_grants(project)
        options = project.options(command.options, locking=command.verb == "lock")
        if command.upgrade or command.upgrade_packages:
            options = replace(options, refresh=True)
        ignored = Cause.parse_all(command.ignore)
        return cls(command, project, options, load_catalog(options.indexes), ignored, observer or Observer(), findings)

    @property
    def build(self) -> bool:
        """Whether extensions may be compiled."""
        return self.command.build or self.project.build

    @property
    def torch_backend(self) -> str | None:
        return self.command.torch_backend or self.project.backend

    @property
    def test(self) -> str | None:
        """The user's own test. An empty ``--test`` turns the project's off."""
        if self.command.test is None:
            return self.project.values.get("test") or None
        return self.command.test or None

    def can_compile_for(self, target: Target) -> bool:
        """Return whether ``--build`` could help. It cannot for a lock whose target is not this machine."""
        return self.command.verb not in ("lock", "add", "remove") or target.environment is not None

    def with_options(self, **changes: object) -> Settings:
        """Return these settings with other options in force. The command stays as it was given."""
        return replace(self, options=replace(self.options, **changes))  # type: ignore[arg-type]

    def open_session(self, pip: PipSettings) -> AbstractContextManager[Session]:
        return open_session(self.options, pip, self.catalog, self.observer)


def _is_within_any(folder: Path, others: Iterable[PathLike]) -> bool:
    real = folder.resolve()
    return any(os.path.isdir(other) and real.is_relative_to(Path(other).resolve()) for other in others)


def _without_grants(project: Project) -> tuple[Project, tuple[Finding, ...]]:
    """Return a clone's table without its grants, and a warning if it had any."""
    granted = [key for key in GRANTS if project.values.get(key)]
    if not granted:
        return project, ()
    values = {key: value for key, value in project.values.items() if key not in granted}
    file = project.folder / "pyproject.toml"
    keys = listed(granted, len(granted))
    message = f"Left out {keys} of [tool.wheelfit] in {file}, as that folder is read as a repository."
    fix = "If you trust it, give that on the command line."
    return replace(project, values=values), (warning(Cause.LEFT_OUT, message, fix=fix),)


def settings_for(target: Target, options: Options, portable: bool = False, uv: UvConfig | None = None) -> PipSettings:
    """Return pip's settings for the target's environment, with uv's laid over them, and the options over both.

    If ``portable``, leave out those of this machine's settings that would change which versions are chosen.
    Without ``uv``, only those of its settings count that belong to no project.
    """
    pip = pip_settings(target.environment.prefix if target.environment else None)
    if portable:
        pip = replace(pip, constraints=(), pre=False, only_binary=(), prefer_binary=False, find_links=())
    for option, location in options.places():
        pip = with_index(pip, option, location)
    if options.exclude_newer is not None:
        pip = with_age_limit(pip, cutoff(options.exclude_newer, AGE_OPTION), AGE_OPTION)
    uv = uv or UvConfig.of_machine(options)
    return _with_switches(uv.laid_over(pip), options)


def _with_switches(pip: PipSettings, options: Options) -> PipSettings:
    only_binary = list(pip.only_binary)
    for names in options.only_binary:
        only_binary += names.split(",")
    if options.compile_bytecode is not None:
        pip = replace(pip, compile_bytecode=options.compile_bytecode)
    return replace(
        pip,
        trusted_hosts=(*pip.trusted_hosts, *options.trusted_hosts),
        no_index=options.no_index or pip.no_index,
        pre=options.pre or pip.pre,
        only_binary=tuple(only_binary),
        build_isolation=pip.build_isolation and not options.no_build_isolation,
        require_hashes=options.require_hashes or pip.require_hashes,
        as_of=cutoff(options.as_of, "--as-of"),
    )
