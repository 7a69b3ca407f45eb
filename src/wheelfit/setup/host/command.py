"""``wheelfit setup`` in a host's folder, in the portable folder above it, or in a plug-in's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.findings import Cause, Finding, bad_input, warning
from wheelfit.operation.workspace import Workspace
from wheelfit.report import Report, reporting
from wheelfit.session.settings import Settings, settings_for
from wheelfit.setup.environment import SetupEnvironment
from wheelfit.setup.host.folder import HostFolder, Plugin
from wheelfit.setup.host.problems import HostProblems
from wheelfit.setup.host.rounds import HostRounds
from wheelfit.setup.host.start import HostStarts
from wheelfit.setup.python import OWN_MINOR
from wheelfit.target.locate import is_embedded
from wheelfit.text import command, did_you_mean, listed, plural


def set_up_host(folder: HostFolder, given: Path, settings: Settings, report: Report) -> None:
    """Set up a host and its plug-ins, and fill in the report. ``given`` is the folder that the user named."""
    environment, reason = _environment(folder, settings)
    with reporting(report, settings.command, environment.venv):
        _refuse_sections(folder, settings)
        plugins, packages = _skipped(folder, settings)
        choices = [f"{folder.host.title} with {plural(len(folder.plugins), 'plug-in')}", *reason]
        summary: dict[str, object] = {"choices": choices, "host": os.path.abspath(folder.root)}
        report.extra = {"setup": summary}
        for choice in choices:
            settings.observer.message(choice)
        report.findings += _remarks(folder, given)
        with environment.opened(environment.named_minor() or OWN_MINOR, settings) as here:
            report.about(here.target, here.findings)
            here.require_gpu(keeps_torch=False)
            problems = HostProblems(folder, here, packages)
            report.include(HostRounds(problems, _starts(folder, here), plugins).run())
            here.succeeded = report.ok
            if here.access and report.ok:
                summary["start"] = _start_command(folder, here.live.environment.python)


def _environment(folder: HostFolder, settings: Settings) -> tuple[SetupEnvironment, list[str]]:
    """Return the environment that is named, or else the host's own; and what to say of that choice."""
    given = settings.command
    environment = SetupEnvironment.of(folder.root, given.options, given.venv)
    if given.venv is not None or environment.venv is None:
        return environment, []
    if not folder.environments:
        reason = f"It has no environment of its own, so this makes {environment.venv}. Name another with --python"
        return environment, [reason]
    own, *others = folder.environments
    reason = f"Its environment is {own}, and not {listed(others)}. Name another with --python"
    return replace(environment, venv=own), [reason] if others else []


def _refuse_sections(folder: HostFolder, settings: Settings) -> None:
    options = settings.command.options
    if options.extras or options.groups or options.include:
        message = f"--extra, --group and --with do not apply to {folder.host.title} and its plug-ins."
        raise bad_input(message, "Name a further file with -r.")


def _skipped(folder: HostFolder, settings: Settings) -> tuple[list[Plugin], list[str]]:
    """Return the plug-ins that ``--skip`` names, and the packages, which are those that a file mentions."""
    plugins = []
    packages = []
    for name in map(str, settings.options.skip):
        if plugin := folder.plugin_named(name):
            plugins.append(plugin)
        elif folder.mentions(name):
            packages.append(str(canonicalize_name(name)))
        else:
            hint = did_you_mean(name, [plugin.name for plugin in folder.plugins])
            raise bad_input(f"--skip {name}: there is no such plug-in, and no file names such a package.{hint}")
    return plugins, packages


def _remarks(folder: HostFolder, given: Path) -> Iterator[Finding]:
    if folder.is_disabled_plugin(given):
        yield warning(Cause.LEFT_OUT, f"Left out {os.path.abspath(given)}, which is disabled.")


def _starts(folder: HostFolder, here: Workspace) -> HostStarts:
    """Return what starts the host. Unless nothing is to be run, it has seen what loads before any change."""
    starts = HostStarts(folder, here.check, here.settings.observer)
    if here.access and here.check.wanted:
        session = here.open_session(settings_for(here.target, here.settings.options))
        starts.settings = here.check.caching_in(session.cache)
        starts.begin(here.live.environment)
    return starts


def _start_command(folder: HostFolder, python: Path) -> str:
    flags = ["-s"] if is_embedded(python) else []  # as it was proved
    if python.is_relative_to(os.getcwd()):
        python = python.relative_to(os.getcwd())
    return command(python, *flags, folder.root / folder.host.program.script)
