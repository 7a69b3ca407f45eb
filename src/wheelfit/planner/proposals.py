"""Putting an alternative into words, and into a command that runs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import WheelfitError
from wheelfit.planner.invocation import Invocation, flags
from wheelfit.planner.problem import Problem
from wheelfit.planner.torch_options import TorchOption
from wheelfit.report import Alternative
from wheelfit.resolve.candidates import Candidate
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate
from wheelfit.target.model import Target
from wheelfit.text import command, listed, redact


@dataclass(frozen=True)
class Proposal:
    """A request that the indexes can meet."""

    kind: str
    target: Target
    requirements: tuple[Requirement, ...]
    chosen: Mapping[str, Candidate]
    new_torch: TorchOption | None = None
    built: str | None = None
    """The package that has to be compiled."""

    @property
    def community(self) -> set[str]:
        """The titles of the community's sources that it uses."""
        links = (candidate.file.link for candidate in self.chosen.values() if candidate.file)
        return {link.source.title for link in links if link.source and link.is_community}


def worded(proposal: Proposal, problem: Problem, invocation: Invocation, trusted: frozenset[str]) -> Alternative | None:
    """Word an offer. Return None if no command can ask for it, or only the one that has just failed."""
    proposal = replace(proposal, requirements=tuple(_pinned(req, proposal, problem) for req in proposal.requirements))
    wording, torch = _Wording(proposal, problem, invocation, proposal.community - trusted), proposal.target.torch
    if not wording.is_new():
        return None
    return Alternative(
        proposal.kind,
        wording.summary(),
        redact(wording.command()),
        torch.version.public if torch else "",
        torch.cuda if torch else None,
        proposal.target.python_minor,
        {candidate.name: candidate.version.public for candidate in wording.shown()},
    )


class _Wording:
    def __init__(self, proposal: Proposal, problem: Problem, invocation: Invocation, untrusted: set[str]) -> None:
        self._proposal, self._problem, self._invocation, self._untrusted = proposal, problem, invocation, untrusted
        self._verb = "install" if invocation.verb == "check" else invocation.verb
        self._changed = [req for req in proposal.requirements if req not in problem.requirements]
        self._named = {req.name for req in proposal.requirements}
        self._dropped = [req for req in problem.requirements if req.name not in self._named]
        self._consent = flags(
            community=bool(untrusted), patch=proposal.kind == "patch", build=proposal.kind == "source"
        )
        self._backend = problem.backend
        if option := proposal.new_torch:
            self._backend = None if option.file and not option.file.link.source else option.torch.device

    def is_new(self) -> bool:
        proposal, problem = self._proposal, self._problem
        if any(req.origin is Origin.FILE for req in self._dropped) or set(self._consent) & {*self._invocation.again()}:
            return False
        other_torch = (proposal.new_torch and not problem.may_choose_torch) or self._backend != problem.backend
        return bool(self._changed or self._dropped or self._consent or proposal.kind == "python" or other_torch)

    def command(self) -> str:
        invocation, (before, place) = self._invocation, self._place()
        words = [*self._requirement_argv(), *self._torch_argv(), *self._consent, *invocation.flags, *place]
        return before + command("wheelfit", self._verb, *words, *invocation.options.argv())

    def _requirement_argv(self) -> list[str]:
        typed = [word for req in self._proposal.requirements if req.origin is not Origin.FILE for word in req.argv()]
        in_files = (req for req in self._changed if req.origin is Origin.FILE)
        overrides = [word for req in in_files for word in ("--override", req.argv()[-1])]
        named = self._invocation.names if self._verb == "setup" else typed
        return [*named, *self._invocation.file_argv(), *overrides]

    def _torch_argv(self) -> list[str]:
        verb, option, argv = self._verb, self._proposal.new_torch, []
        if option and TORCH not in self._named:
            argv += [*(["--override"] if verb == "setup" else []), f"torch=={option.torch.version.public}"]
        if verb == "lock" and not option:
            argv += self._invocation.options.torch_argv()
        if self._backend:
            argv += ["--torch-backend", self._backend]
        if option and self._problem.target.torch and self._proposal.kind != "python" and verb != "lock":
            argv.append("--change-torch")
        return argv

    def _place(self) -> tuple[str, Sequence[str]]:
        """Give any command that must come first, and the options that name the environment or the lock."""
        place, python = self._invocation.place, self._proposal.target.python_minor
        if self._proposal.kind != "python":
            return "", place
        if self._verb != "lock":
            return _environment_with(python)
        target = replace(self._invocation.options, python=None, python_version=None).target_argv()
        return "", ["--python-version", python, *target, *(place[-2:] if "-o" in place else [])]

    def shown(self) -> list[Candidate]:
        catalog, changed = self._problem.catalog, {req.name for req in self._changed}

        def matters(candidate: Candidate) -> bool:
            name = candidate.name
            is_vendors = bool(candidate.file) and catalog.is_vendors_only(name)
            is_a_named_extension = name in self._named and catalog.package(name).known
            return name != TORCH and (name in changed or is_vendors or is_a_named_extension)

        return list(filter(matters, self._proposal.chosen.values()))

    def summary(self) -> str:
        proposal, shown, torch = self._proposal, self.shown(), self._proposal.target.torch
        packages = listed(f"{'' if c.file else 'the installed '}{c.name} {c.version.public}" for c in shown)
        summary = " with ".join(filter(None, [str(torch) if proposal.new_torch else "", packages])) or "the same"
        if proposal.kind == "python":
            summary += f", on Python {proposal.target.python_minor}"
        elif proposal.built:
            summary = f"compile {proposal.built} for {torch}, which can take an hour"
        summary += whose(self._untrusted)
        if proposal.kind == "patch":
            patched = (c.name for c in shown if self._problem.catalog.patches_for(c.name, c.version, None))
            summary += f", with a patch to {listed(patched) or 'a version check'}"
        if proposal.kind == "version" and self._dropped:
            summary += f", without {listed(sorted({req.name for req in self._dropped}))}"
        return summary


def whose(titles: Collection[str]) -> str:
    """Say which community sources an alternative relies on, as the end of its summary."""
    only = " ".join(f"--allow-source {canonicalize_name(title)}" for title in sorted(titles))
    return f", built by {listed(sorted(titles))} and not by its vendor ({only} trusts no other)" if titles else ""


def _pinned(req: Requirement, proposal: Proposal, problem: Problem) -> Requirement:
    """Pin what the search has unpinned to the version that it found."""
    was_pinned = req not in problem.requirements and any(
        old.name == req.name and old.specifier for old in problem.requirements
    )
    if req.name == TORCH and proposal.new_torch:
        return replace(req, specifier=SpecifierSet(f"=={proposal.new_torch.torch.version.public}"))
    if was_pinned and req.name in proposal.chosen:
        return replace(req, specifier=SpecifierSet(f"=={proposal.chosen[req.name].version.public}"))
    return req


def _environment_with(python: str) -> tuple[str, list[str]]:
    """Give the options for a new environment; and first, if that Python is absent, the command that makes it."""
    folder = f".venv{python}"
    while os.path.lexists(folder):
        folder += "-new"
    with suppress(WheelfitError):
        if detect(locate(python)).python_minor == python:
            return "", ["--python", python, "--venv", folder]
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        first = command(
            conda, "create", "-y", "-p", os.path.abspath(folder), "-c", "conda-forge", f"python={python}", "pip"
        )
    elif shutil.which("uv"):
        first = command("uv", "venv", "--python", python, folder)
    elif shutil.which("pyenv"):
        return f"pyenv install {python} && ", ["--python", python, "--venv", folder]
    else:
        first = f"python3 -m pip install uv && {command('python3', '-m', 'uv', 'venv', '--python', python, folder)}"
    return f"{first} && ", ["--python", folder]
