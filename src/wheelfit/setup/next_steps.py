"""The commands that activate and lock an environment that has been set up."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import Leeway
from wheelfit.options import Options
from wheelfit.planner.invocation import Invocation
from wheelfit.report import Report
from wheelfit.request.read import Request
from wheelfit.survey.survey import Survey
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment
from wheelfit.text import command, redact


def activation(environment: Environment) -> str:
    prefix = (
        os.path.relpath(environment.prefix) if environment.prefix.is_relative_to(os.getcwd()) else environment.prefix
    )
    if environment.kind == "conda":
        return command("conda", "activate", environment.prefix)
    if not environment.virtual:
        return command(environment.python)
    return (
        command(os.path.join(prefix, "Scripts", "activate"))
        if os.name == "nt"
        else command("source", f"{prefix}/bin/activate")
    )


def _for_left_out(request: Request, there: Mapping[str, Distribution], catalog: Catalog) -> Iterator[str]:
    """Yield an override for each line that only ``setup`` leaves out, or takes by its name."""
    relaxed = (req for req in request.requirements if req.leeway in (Leeway.SYSTEM, Leeway.VERSION) and not req.url)
    absent = [req.name for req in relaxed if there.keys().isdisjoint(catalog.variants_of(req.name))]
    for name in dict.fromkeys([*request.left_out, *absent]):
        if name in there and name in request.names:
            yield f"{name}=={there[name].version.public}"
        else:
            yield f'{name}; sys_platform == "never"'


def locking(survey: Survey, options: Options, invocation: Invocation, request: Request, report: Report) -> str:
    """Write the lock command. It overrides each requirement that the environment does not meet as written."""
    assert report.target and report.target.environment
    there, here = report.target.packages, report.target.environment
    unmet = [r.name for r in request.requirements if r.name in there and not r.allows(there[r.name].version, True)]
    added = [name for name in report.extra.get("added", ()) if name in there]
    pins = [f"{name}=={there[name].version.public}" for name in dict.fromkeys([*unmet, *added])]
    pins += [pin for pin in _for_left_out(request, there, survey.catalog) if pin not in pins]
    options = replace(options, overrides=[*options.overrides, *pins], as_of=None, python=None)
    words = ["-r", survey.root, *invocation.file_argv(), "--python", os.path.relpath(here.prefix), *options.argv()]
    words += (
        ["--build"] if any(project.is_extension for project in survey.projects) or "--build" in invocation.flags else []
    )
    output = [] if os.path.samefile(survey.root, ".") else ["-o", survey.root / "pylock.toml"]
    return redact(command("wheelfit", "lock", *words, *output))
