"""The environment that ``setup`` works on, and what must hold before it is touched."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.operation.workspace import Workspace, check_settings, open_workspace
from wheelfit.options import Options, PathLike
from wheelfit.session.settings import Settings, settings_for
from wheelfit.session.targets import any_target
from wheelfit.setup.python import OWN_MINOR, fetched, installed
from wheelfit.survey.projects import FolderProject
from wheelfit.survey.survey import Survey
from wheelfit.target.detect import detect
from wheelfit.target.locate import is_embedded, locate, python_in
from wheelfit.target.model import Target
from wheelfit.text import in_words, listed


@dataclass(frozen=True)
class SetupEnvironment:
    venv: Path | None
    """None if ``named`` is the environment itself."""
    named: str | None
    """What ``--python`` gives."""

    @classmethod
    def of(cls, root: Path, options: Options, venv: PathLike | None) -> SetupEnvironment:
        """Only a path names an environment. A version or a command names the Python to make one with."""
        named = None if options.python is None else os.fspath(options.python)
        if venv is not None:
            return cls(Path(venv), named)
        if named is not None and (os.path.exists(named) or os.sep in named):
            return cls(None, named)
        return cls(root / ".venv", named)

    def existing(self) -> Path | None:
        """Return its Python, if the environment exists."""
        if self.venv:
            return python_in(self.venv)
        return locate(self.named)

    def named_minor(self) -> str | None:
        """Return the minor release of the Python that ``--python`` names."""
        if self.named is None or re.fullmatch(r"3\.\d+", self.named):
            return self.named
        return detect(locate(self.named)).python_minor

    @contextmanager
    def opened(self, minor: str, settings: Settings) -> Iterator[Workspace]:
        """Open it. A dry run that would have to get its Python plans for a described one."""
        if python := self._python(minor, settings):
            with open_workspace(settings.with_options(python=python), self.venv) as here:
                yield here
            return
        here = Workspace(settings, new_target(minor, settings), [], check_settings(settings))
        with here.stack:
            yield here

    def _python(self, minor: str, settings: Settings) -> Path | None:
        """Return its Python, or the one to make it with. None if a dry run would have to get that."""
        if found := self.existing() or self._at_hand(minor):
            return found
        if settings.command.dry_run:
            settings.observer.message(f"Would get Python {minor}")
            return None
        with settings.open_session(settings_for(detect(Path(sys.executable)), settings.options)) as session:
            return fetched(minor, session)

    def _at_hand(self, minor: str) -> Path | None:
        if self.named not in (None, minor):
            return locate(self.named)
        if minor == OWN_MINOR and not is_embedded(Path(sys.executable)):
            return Path(sys.executable)
        return installed(minor)


def new_target(minor: str, settings: Settings) -> Target:
    """Return the target of a new environment on this machine."""
    options = replace(settings.options, python=sys.executable, python_version=minor)
    return replace(any_target(options, settings.catalog)[0].described(), torch=None)


def still_to_compile(survey: Survey, environment: SetupEnvironment) -> list[FolderProject]:
    """Return the extensions of the repository that are not installed from it already."""
    extensions = [project for project in survey.projects if project.is_extension]
    python = environment.existing() if extensions else None
    packages = detect(python).packages.values() if python else ()
    sources = {dist.origin.url for dist in packages if dist.origin}
    return [project for project in extensions if project.folder.resolve().as_uri() not in sources]


def refusal_to_compile(extensions: Sequence[FolderProject]) -> Finding:
    folders = listed((in_words(project.folder) for project in extensions), 12)
    message = f"The code in {folders} must be compiled against torch, which wheelfit does only if you ask."
    fix = Fix("Leave one out with --skip, or compile" if len(extensions) > 1 else "To compile it", again=("--build",))
    return error_finding(Cause.NO_PREBUILT_WHEEL, message, fix=fix)
