"""Putting an alternative into words, and into a command that runs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Mapping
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
class Offer:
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


def worded(offer: Offer, problem: Problem, invocation: Invocation, trusted: frozenset[str]) -> Alternative | None:
    """Word an offer. Return None if its command would be the one that has just failed."""
    kind, torch, python, option = offer.kind, offer.target.torch, offer.target.python_minor, offer.new_torch
    verb, reqs = (
        "install" if invocation.verb == "check" else invocation.verb,
        [_pinned(req, offer, problem) for req in offer.requirements],
    )
    changed = [req for req in reqs if req not in problem.requirements]
    argv = [
        word for req in reqs if req.origin is not Origin.FILE and verb != "setup" for word in req.argv()
    ] + invocation.file_argv()
    argv += [word for req in changed if req.origin is Origin.FILE for word in ("--override", req.argv()[-1])]
    argv = [*invocation.names, *argv] if verb == "setup" else argv
    if option and not any(req.name == TORCH for req in reqs):
        argv += [*(["--override"] if verb == "setup" else []), f"torch=={option.torch.version.public}"]
    backend = (
        (None if option.file and not option.file.link.source else option.torch.device) if option else problem.backend
    )
    argv += invocation.options.torch_argv() if verb == "lock" and not option else []
    argv += ["--torch-backend", backend] if backend else []
    argv += ["--change-torch"] if option and problem.target.torch and kind != "python" and verb != "lock" else []
    extra = flags(community=bool(offer.community - trusted), patch=kind == "patch", build=kind == "source")
    dropped = {req.name for req in problem.requirements} - {req.name for req in reqs}
    if dropped & {req.name for req in problem.requirements if req.origin is Origin.FILE} or set(extra) & set(
        invocation.again()
    ):
        return None
    if not (
        changed
        or dropped
        or extra
        or kind == "python"
        or (option and not problem.may_choose_torch)
        or backend != problem.backend
    ):
        return None
    place, before = invocation.place, ""
    if kind == "python" and verb == "lock":
        place = [
            "--python-version",
            python,
            *replace(invocation.options, python=None, python_version=None).target_argv(),
        ]
        place += invocation.place[-2:] if "-o" in invocation.place else []
    elif kind == "python":
        before, place = _environment_with(python)
    line = before + command("wheelfit", verb, *argv, *extra, *invocation.flags, *place, *invocation.options.argv())

    catalog, named = problem.catalog, {req.name for req in reqs}
    shown = [
        c
        for c in offer.chosen.values()
        if c.name != TORCH
        if (c.name in named and catalog.package(c.name).known)
        or (c.file and catalog.is_vendors_only(c.name))
        or c.name in (r.name for r in changed)
    ]
    summary = listed(f"{'' if c.file else 'the installed '}{c.name} {c.version.public}" for c in shown)
    summary = " with ".join(filter(None, [str(torch) if option else "", summary])) or "the same"
    if kind == "python":
        summary += f", on Python {python}"
    elif offer.built:
        summary = f"compile {offer.built} for {torch}, which can take an hour"
    summary += whose(offer.community - trusted)
    if kind == "patch":
        patched = (c.name for c in offer.chosen.values() if catalog.patches_for(c.name, c.version, None) and c in shown)
        summary += f", with a patch to {listed(patched) or 'a version check'}"
    summary += f", without {listed(sorted(dropped))}" if dropped and kind == "version" else ""
    packages = {c.name: c.version.public for c in shown}
    return Alternative(
        kind,
        summary,
        redact(line),
        torch.version.public if torch else "",
        torch.cuda if torch else None,
        python,
        packages,
    )


def whose(titles: Collection[str]) -> str:
    """Say which community sources an alternative relies on, as the end of its summary."""
    only = " ".join(f"--allow-source {canonicalize_name(title)}" for title in sorted(titles))
    return f", built by {listed(sorted(titles))} and not by its vendor ({only} trusts no other)" if titles else ""


def _pinned(req: Requirement, offer: Offer, problem: Problem) -> Requirement:
    """Pin what the search has unpinned to the version that it found."""
    was_pinned = req not in problem.requirements and any(
        old.name == req.name and old.specifier for old in problem.requirements
    )
    if req.name == TORCH and offer.new_torch:
        return replace(req, specifier=SpecifierSet(f"=={offer.new_torch.torch.version.public}"))
    if was_pinned and req.name in offer.chosen:
        return replace(req, specifier=SpecifierSet(f"=={offer.chosen[req.name].version.public}"))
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
