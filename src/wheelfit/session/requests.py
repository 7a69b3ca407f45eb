"""Reading what a command asks for, from its arguments and its files."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, bad_input, warning
from wheelfit.network.links import Link
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import is_url
from wheelfit.observer import Observer
from wheelfit.request.hints import BuildHints, extract_hints
from wheelfit.request.lines import Repository
from wheelfit.request.pyproject import Sections
from wheelfit.request.read import Request, is_project_file, located, read_request
from wheelfit.request.uv_config import UvConfig
from wheelfit.session.open import Session
from wheelfit.session.settings import Settings, settings_for
from wheelfit.target.model import Target
from wheelfit.text import redact
from wheelfit.util.files import read_user_file

if TYPE_CHECKING:
    from wheelfit.survey.survey import Survey

FolderMetadata = Callable[[Path, Target, Session], str]
"""Returns a folder's core metadata, from its build backend."""


def request_for(
    settings: Settings,
    target: Target,
    inputs: Command | None = None,
    *,
    metadata: FolderMetadata | None = None,
    edited: Mapping[Path, str] | None = None,
    relaxes: bool = False,
    survey: Survey | None = None,
    repositories: Mapping[Path, Repository] = MappingProxyType({}),
) -> tuple[Request, BuildHints]:
    """Return what the command asks for, or what ``inputs`` does. Options in its files override its own, as in pip.

    A folder among the files is read as a repository, and the other files then take the place of the repository's own.
    ``edited`` holds texts to read in place of files. ``relaxes`` is that of ``read_request``. ``survey`` is that of
    the folder, if one has been made. ``repositories`` says what some folders ask for, so that they need none.
    """
    inputs = inputs or settings.command
    options = settings.options
    files = [located(file) for file in inputs.requirement_files]
    beside = _files_beside_a_folder(files)
    fetcher = _Fetcher(replace(settings, observer=Observer()), target, metadata, beside, survey)
    portable = settings.project.target is not None
    uv = _uv_config(settings, [*inputs.arguments, *files], portable)
    request = read_request(
        list(inputs.arguments),
        [file for file in files if file not in beside],
        [located(file) for file in inputs.constraint_files],
        settings_for(target, options, portable, uv),
        target.markers,
        [os.fspath(path) for path in inputs.editables],
        Sections(options.extras, options.groups),
        fetcher.download,
        options.overrides,
        edited or {},
        lambda folder: repositories.get(folder) or fetcher.survey(folder),
        fetcher.ask_backend,
        relaxes,
        _setup_options(settings, target),
        uv,
    )
    request.remarks += fetcher.findings
    for setting in request.settings.not_followed:
        request.remarks.append(warning(Cause.LEFT_OUT, f"{setting} is not followed, so pip may do something else."))
    return extract_hints(request, settings.catalog, target.torch)


@dataclass
class _Fetcher:
    """Does for ``read_request`` what takes the network, a survey or a build backend."""

    settings: Settings
    target: Target
    metadata: FolderMetadata | None
    chosen_files: list[Path]
    surveyed: Survey | None
    findings: list[Finding] = field(default_factory=list)

    def download(self, url: str, pip: PipSettings) -> str:
        with self.settings.open_session(pip) as session:
            link = Link.to(session.downloads.client.without_credentials(url))
            path = session.downloads.get(link).path
            text = read_user_file(path)
            holds_credentials = redact(text) != text
            if holds_credentials and session.cache.owned.covers(path):
                session.cache.owned.discard(path)
            return text

    def survey(self, folder: Path) -> Repository:
        from wheelfit.survey.extras import Hardware  # slow to load
        from wheelfit.survey.survey import Survey

        settings = self.settings
        hardware = Hardware(self.target, settings.catalog.torches, settings.torch_backend)
        survey = self.surveyed
        if survey is None or survey.root != folder:
            survey = Survey(folder, settings.catalog, settings.options, self.chosen_files, hardware.kind)
        return survey.repository(hardware)

    def ask_backend(self, folder: Path, pip: PipSettings) -> str:
        if self.metadata is None:
            raise bad_input(f"Only its build backend can tell what {folder} requires, and this command runs none.")
        setup = folder / "setup.py"
        if _may_answer_for_the_wrong_machine(setup, self.target):
            message = f"{setup} looks at the system or the Python, and it ran on this machine, not on the target."
            fix = "State those dependencies with environment markers."
            self.findings.append(warning(Cause.NOT_CHECKED, message, fix=fix))
        with self.settings.open_session(pip) as session:
            return self.metadata(folder, self.target, session)


def _folders(files: Sequence[Path | str]) -> list[Path]:
    return [file for file in files if isinstance(file, Path) and file.is_dir()]


def _files_beside_a_folder(files: Sequence[Path | str]) -> list[Path]:
    """Return the local files among ``files``, if there is a folder among them too."""
    if not _folders(files):
        return []
    return [file for file in files if isinstance(file, Path) and not file.is_dir()]


def _uv_config(settings: Settings, named: Sequence[Path | str], portable: bool) -> UvConfig:
    """Return uv's settings for the requirements and files that a command has ``named``."""
    projects = [Path(file).parent for file in named if not is_url(str(file)) and is_project_file(file)]
    if not projects and settings.command.verb == "lock":
        projects = [settings.project.folder]
    clone = next(iter(_folders(named)), None)
    return UvConfig.find(settings.options, projects, portable, clone)


def _setup_options(settings: Settings, target: Target) -> Sequence[str]:
    """Return the options that aim an advised ``setup`` at the same environment and sources."""
    python = target.environment.python if target.environment else None
    return Command("setup", replace(settings.options, python=python, user=False)).argv()[1:]


def _may_answer_for_the_wrong_machine(setup: Path, target: Target) -> bool:
    """Return whether a setup.py looks at the machine, and the target is not the one on which it runs."""
    here = sys.platform, "{}.{}".format(*sys.version_info)
    there = target.markers["sys_platform"], target.python_minor
    if target.environment or here == there or not setup.is_file():
        return False
    return re.search(r"\b(platform|version_info|os\.name)\b", read_user_file(setup)) is not None
