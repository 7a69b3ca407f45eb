"""The command line with which the user consents to a proposal."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from wheelfit.catalog.requirements import TORCH, Origin, Requirement, parse_declared
from wheelfit.command import Command
from wheelfit.findings import WheelfitError
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.search import Proposal
from wheelfit.session.settings import Settings
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate, with_a_new_uv
from wheelfit.text import command, in_turn, redact


@dataclass(frozen=True)
class Change:
    """How a proposal differs from the problem that was asked."""

    proposal: Proposal
    asked: Problem
    untrusted: set[str]
    """The community's sources that it needs, and that the user has not allowed."""

    @property
    def named(self) -> set[str]:
        return {req.name for req in self.proposal.problem.requirements}

    @property
    def changed(self) -> list[Requirement]:
        return [req for req in self.proposal.problem.requirements if req not in self.asked.requirements]

    @property
    def dropped(self) -> list[Requirement]:
        named = self.named
        return [req for req in self.asked.requirements if req.name not in named]

    @property
    def torch_pin(self) -> list[str]:
        """The requirement on a new torch, if the request has none that was changed for it."""
        if self.proposal.new_torch is None or TORCH in self.named:
            return []
        return [f"torch=={self.proposal.new_torch.torch.version.public}"]

    @property
    def backend(self) -> str | None:
        """The build of torch that has to be asked for. That of pip's index need not be, if it is the usual one."""
        option = self.proposal.new_torch
        if option is None:
            return self.asked.backend
        is_unusual = option.torch.maker is None and self.asked.target.platform == "windows"
        if option.file and not option.file.link.source and not is_unusual:
            return None
        return option.torch.device


def command_line(change: Change, settings: Settings) -> str | None:
    """Return the line that asks for a proposal. None if there is none, or only the one that has just failed."""
    if not _is_new(change, settings):
        return None
    advised = _with_requirements(settings.command, change)
    if advised is None:
        return None
    advised = _with_consent(_with_torch(advised, change), change)
    first: list[str] = []
    if change.proposal.kind == "python":
        first, advised = _on_python(advised, change.proposal.problem.target.python_minor)
    if advised.argv() == settings.command.argv():
        return None
    return redact(in_turn(*first, command("wheelfit", *advised.argv())))


def _is_new(change: Change, settings: Settings) -> bool:
    kind = change.proposal.kind
    if kind == "source":
        return not settings.build and settings.can_compile_for(change.asked.target)
    if kind in ("patch", "python") or change.untrusted or change.changed or change.dropped:
        return True
    moves_torch = change.proposal.new_torch is not None and not change.asked.may_choose_torch
    return moves_torch or change.backend != change.asked.backend


def _with_requirements(given: Command, change: Change) -> Command | None:
    """Return the command with the proposal's requirements. None if that would take an edit of the user's files."""
    if given.verb == "add":
        return _adding(given, change)
    if given.verb == "remove":  # it takes no requirement
        return None if change.changed or change.dropped or change.torch_pin else given
    if any(req.origin is Origin.FILE for req in change.dropped):
        return None
    overrides = [*given.options.overrides, *(req.argv()[-1] for req in change.changed if req.origin is Origin.FILE)]
    overrides = list(dict.fromkeys(overrides))
    if given.verb == "setup":
        return given.with_options(overrides=[*overrides, *change.torch_pin])
    typed = _words([req for req in change.proposal.problem.requirements if req.origin is not Origin.FILE])
    advised = replace(given, arguments=[*typed, *change.torch_pin], editables=()).with_options(overrides=overrides)
    if given.verb == "check":
        return replace(advised, verb="install", own_options=(), repeat=1)
    return advised


def _adding(given: Command, change: Change) -> Command | None:
    """Return an ``add`` with other arguments. None if the proposal changes what the project required before."""
    replaced = {req.name for req in (*change.changed, *change.dropped)}
    arguments = {text: _name_in(text) for text in given.arguments}
    earlier = {req.name for req in change.asked.requirements}.difference(arguments.values())
    if replaced & earlier:
        return None
    kept = [text for text, name in arguments.items() if name not in replaced]
    return replace(given, arguments=[*kept, *_words(change.changed), *change.torch_pin])


def _name_in(text: str) -> str:
    declared = parse_declared(text)
    return Requirement.of(declared, Origin.COMMAND_LINE).name if declared else text


def _words(reqs: Sequence[Requirement]) -> list[str]:
    words = []
    for req in reqs:
        words += req.argv()
    return words


def _with_torch(advised: Command, change: Change) -> Command:
    advised = replace(advised, torch_backend=change.backend)
    if change.proposal.new_torch is None:
        return advised
    if advised.verb == "setup" and change.asked.hints.backend:  # only the option goes before a file's label
        advised = replace(advised, torch_backend=change.proposal.new_torch.torch.device)
    if advised.verb == "lock":
        return advised.with_options(torch=None, cuda=None, cxx11_abi=None)
    replaces_one = change.asked.target.torch is not None and change.proposal.kind != "python"
    return replace(advised, change_torch=replaces_one)


def _with_consent(advised: Command, change: Change) -> Command:
    if change.untrusted:
        advised = advised.with_options(community=True)
    if change.proposal.kind == "patch":
        return advised.with_options(patch=True)
    if change.proposal.kind == "source":
        return replace(advised, build=True)
    return advised


def _on_python(advised: Command, python: str) -> tuple[list[str], Command]:
    """Return the command for another Python; and first, if that Python is absent, the line that gets it."""
    if advised.verb == "lock":
        return [], advised.with_options(python=None, python_version=python)
    folder = f".venv{python}"
    while os.path.lexists(folder):
        folder += "-new"
    in_new_venv = replace(advised, venv=folder).with_options(python=python, user=False)
    if _is_installed(python):
        return [], in_new_venv
    maker = _environment_maker(python, folder)
    if maker is None:
        return [f"pyenv install {python}"], in_new_venv
    return [maker], replace(advised, venv=None).with_options(python=folder, user=False)


def _is_installed(python: str) -> bool:
    with suppress(WheelfitError):
        return detect(locate(python)).python_minor == python
    return False


def _environment_maker(python: str, folder: str) -> str | None:
    """Return the line that makes an environment with conda or uv. None if pyenv is the tool at hand."""
    for conda in ("micromamba", "mamba", "conda"):
        if shutil.which(conda):
            prefix = os.path.abspath(folder)
            return command(conda, "create", "-y", "-p", prefix, "-c", "conda-forge", f"python={python}", "pip")
    if shutil.which("uv"):
        return command("uv", "venv", "--python", python, folder)
    if shutil.which("pyenv"):
        return None
    return with_a_new_uv("venv", "--python", python, folder)
