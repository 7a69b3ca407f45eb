"""The environment that ``setup`` works on, and what must hold before it is touched."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.findings import Cause, Finding, Fix, error_finding, note
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.request.project import Project
from wheelfit.session.open import open_session, settings_for
from wheelfit.setup.python import fetched, installed
from wheelfit.survey.survey import Survey
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate, python_in
from wheelfit.text import listed

_GRANTS = ("community", "allow-source", "patch", "build", "indexes", "mirror", "trusted-host")


@dataclass(frozen=True)
class Place:
    venv: Path | None
    """None if ``named`` is the environment itself."""
    named: str | None
    """What ``--python`` gives."""

    @classmethod
    def of(cls, root: Path, options: Options, venv: PathLike | None) -> Place:
        """Only a path names an environment. A version or a command names the Python to make one with."""
        named = None if options.python is None else os.fspath(options.python)
        is_a_path = named is not None and (os.path.exists(named) or os.sep in named)
        return cls(Path(venv) if venv is not None else None if is_a_path else root / ".venv", named)

    def environment(self) -> Path | None:
        """Give its Python, if it exists."""
        return python_in(self.venv) if self.venv else locate(self.named)

    def base_minor(self) -> str | None:
        if self.named is None or re.fullmatch(r"3\.\d+", self.named):
            return self.named
        return detect(locate(self.named)).python_minor

    def python(self, minor: str, options: Options, catalog: Catalog, dry_run: bool, observer: Observer) -> Path | None:
        """Give its Python, or the one to make it with. None if a dry run would have to get that."""
        if found := self.environment() or (locate(self.named) if self.named not in (None, minor) else None):
            return found
        if found := Path(sys.executable) if minor == "{}.{}".format(*sys.version_info) else installed(minor):
            return found
        if dry_run:
            observer.message(f"Would get Python {minor}")
            return None
        with open_session(options, settings_for(detect(Path(sys.executable)), options), catalog, observer) as session:
            return fetched(minor, session)


def without_grants(project: Project, given: Options) -> tuple[Options, list[Finding]]:
    """Lay the options over a clone's ``[tool.wheelfit]``, without what only the user may allow."""
    ignored = [key for key in _GRANTS if project.values.get(key)]
    plain = replace(project, values={key: value for key, value in project.values.items() if key not in _GRANTS})
    message = f"Left out {listed(ignored)} of [tool.wheelfit]: setup takes that only from the command line."
    return plain.options(given), [note(Cause.LEFT_OUT, message)] if ignored else []


def unbuilt(survey: Survey, place: Place) -> Finding | None:
    """Refuse the extensions of the tree that are not installed from it already, as nobody has asked to compile them."""
    python = place.environment()
    sources = {dist.origin.url for dist in detect(python).packages.values() if dist.origin} if python else set()
    folders = [p.folder for p in survey.projects if p.is_extension and p.folder.resolve().as_uri() not in sources]
    if not folders:
        return None
    message = f"{listed(folders, 12)} must be compiled against torch, which wheelfit does only if you ask."
    fix = Fix("Leave one out with --skip, or compile", again=("--build",))
    return error_finding(Cause.NO_PREBUILT_WHEEL, message, fix=fix)
