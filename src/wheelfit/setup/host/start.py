"""Starting a host in its environment, to see which of its plug-ins load."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.check.settings import CheckSettings
from wheelfit.findings import Cause, failure
from wheelfit.inside.outcomes import OUTPUT, RESULTS, Outcome, child_variables, read_every_outcome, wait_for
from wheelfit.observer import Observer
from wheelfit.setup.host.folder import HostFolder, Plugin
from wheelfit.target.child import script_command
from wheelfit.target.installed import scan
from wheelfit.target.model import Environment
from wheelfit.text import last_line, listed, plural
from wheelfit.util.files import read_user_file
from wheelfit.util.processes import kill_group, start_group

_Stamps = frozenset[tuple[str, int]]
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class HostStart:
    """What came of starting a host."""

    host: Outcome
    loads: Mapping[str, Outcome]
    """By absolute path: the plug-ins, their startup scripts, and all else that went through the host's loader."""

    def of(self, plugin: Plugin) -> Outcome | None:
        """Return how a plug-in fared, or None if the host did not come to it."""
        startup = self.of_startup(plugin)
        if startup and ends_the_process(startup):
            return startup
        return self.loads.get(os.path.abspath(plugin.path))

    def of_startup(self, plugin: Plugin) -> Outcome | None:
        return self.loads.get(os.path.abspath(plugin.startup)) if plugin.startup else None

    def has_loaded(self, path: Path | str) -> bool:
        outcome = self.loads.get(os.path.abspath(path))
        return outcome is not None and outcome.error is None

    def commands_of(self, plugin: Plugin) -> list[str]:
        """Return the installs and downloads that a plug-in tried to run."""
        outcomes = filter(None, (self.of_startup(plugin), self.of(plugin)))
        return list(dict.fromkeys(line for outcome in outcomes for _, line, _ in outcome.notices))


@dataclass
class HostStarts:
    """Starts a host before any change, and then once for each set of packages."""

    folder: HostFolder
    settings: CheckSettings
    observer: Observer
    _before: HostStart | None = None
    _stamps_before: _Stamps = frozenset()
    _seen: dict[frozenset[tuple[str, int]], HostStart] = field(default_factory=dict)

    def begin(self, environment: Environment) -> None:
        self._stamps_before = _stamps(environment)
        self._before = self._start(environment, "as it is")

    def after_change(self, environment: Environment) -> HostStart:
        if self._before and _stamps(environment) == self._stamps_before:
            return self._before
        builds = _builds(environment)
        if builds not in self._seen:
            self._seen[builds] = self._start(environment, f"with {plural(len(self.folder.plugins), 'plug-in')}")
        return self._seen[builds]

    def with_only(self, plugin: Plugin, environment: Environment) -> Outcome | None:
        """Return how a plug-in fares when the host imports no other, which takes a fraction of the time."""
        if whole := self._seen.get(_builds(environment)):
            return whole.of(plugin)
        others = [other for other in self.folder.plugins if other != plugin]
        return self._start(environment, f"with only {plugin}", others).of(plugin)

    def loaded_before(self, path: Path | str) -> bool:
        return self._before is not None and self._before.has_loaded(path)

    def _start(self, environment: Environment, how: str, left_out: Sequence[Plugin] = ()) -> HostStart:
        title = self.folder.host.title
        self.observer.step(f"Starting {title} {how}")
        stamps = _stamps(environment)
        start = start_host(self.folder, environment, self.settings, left_out)
        if changed := sorted({name for name, _ in stamps ^ _stamps(environment)}):
            message = f"A plug-in changed {listed(changed)} while {title} started, in a way that wheelfit cannot undo."
            fix = "Check those packages, and disable the plug-in that installs them."
            raise failure(Cause.ENVIRONMENT_UNWRITABLE, message, fix=fix)
        return start


def _builds(environment: Environment) -> frozenset[tuple[str, int]]:
    """Return each installed package with a digest of its files."""
    return frozenset((dist.name, hash(repr(dist.record))) for dist in environment.distributions)


def _stamps(environment: Environment) -> _Stamps:
    """Return each installed package with the time at which it was installed."""
    return frozenset((dist.name, dist.info.stat().st_mtime_ns) for dist in scan(environment.sys_path))


def ends_the_process(outcome: Outcome) -> bool:
    return outcome.crashed or outcome.timed_out or outcome.exit is not None


def start_host(
    folder: HostFolder, environment: Environment, settings: CheckSettings, left_out: Sequence[Plugin] = ()
) -> HostStart:
    """Start the host; and again without each plug-in that crashes it or hangs, so that the others are seen."""
    files = _watched_files(folder.plugins)
    unwanted = [os.path.abspath(plugin.path) for plugin in left_out]
    fatal: dict[str, Outcome] = {}
    while True:
        loads = _run(folder, environment, settings, files, [*unwanted, *fatal])
        host = loads.pop(os.path.abspath(folder.root / folder.host.program.script))
        ended = {path: outcome for path, outcome in loads.items() if outcome.crashed or outcome.timed_out}
        new = ended.keys() & {*files.values()} - fatal.keys()
        if not new:
            return HostStart(host, {**loads, **fatal})
        fatal.update((path, ended[path]) for path in new)


def _watched_files(plugins: Sequence[Plugin]) -> dict[str, str]:
    """Return the files with which the host enters a plug-in, each with the path that stands for it."""
    files = {plugin.entry: plugin.path for plugin in plugins}
    files.update((plugin.startup, plugin.startup) for plugin in plugins if plugin.startup)
    return {os.path.abspath(file): os.path.abspath(path) for file, path in files.items()}


def _run(
    folder: HostFolder, environment: Environment, settings: CheckSettings, files: dict[str, str], left_out: list[str]
) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory(prefix="wheelfit-host-", ignore_cleanup_errors=True) as scratch:
        work = Path(scratch)
        (work / "host").mkdir()
        (work / RESULTS).touch()
        argv = _argv(folder, work / "host")
        job = {
            "argv": argv,
            "files": files,
            "left_out": left_out,
            "loader": folder.host.program.loader,
            "install_scripts": [Path(script).name.lower() for script in folder.host.plugins.install_scripts],
            "environment": [str(path) for path in _folders_of(environment, folder.root)],
            "bytecode": str(settings.bytecode or ""),
            "results": str(work / RESULTS),
        }
        (work / "job.json").write_text(json.dumps(job))
        with (work / OUTPUT).open("ab") as output:
            child = start_group(
                [*script_command(environment.python, "run_host"), work / "job.json"],
                cwd=folder.root,
                env=child_variables(scratch),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            status = wait_for(child, scratch, settings.timeout)
        finally:
            kill_group(child)
        outcomes = read_every_outcome(scratch, argv[0], status, settings.timeout)
    return {path: _with_the_hosts_reason(outcome) for path, outcome in outcomes.items()}


def _argv(folder: HostFolder, scratch: Path) -> list[str]:
    program = folder.host.program
    options = program.options
    if program.options_file:
        file = folder.root / program.options_file
        known = read_user_file(file) if file.is_file() else ""
        options = {name: value for name, value in options.items() if name in known}
    argv = [os.path.abspath(folder.root / program.script), *program.arguments]
    for name, value in options.items():
        argv += [name, value.format(scratch=scratch)]
    return argv


def _folders_of(environment: Environment, root: Path) -> list[Path]:
    """Return the folders that packages are installed in, but for any that holds the host too."""
    sites = [path for path in environment.sys_path if path.name.endswith("-packages")]
    folders = [*sites, *(environment.scheme[part] for part in ("purelib", "platlib", "scripts"))]
    return [folder for folder in folders if not root.resolve().is_relative_to(folder.resolve())]


def _with_the_hosts_reason(outcome: Outcome) -> Outcome:
    """Return the outcome of a plug-in that the host turned down with no exception, with the last line it printed."""
    if not (outcome.error and outcome.declined and not outcome.files):
        return outcome
    reason = last_line(_COLOUR.sub("", outcome.output))
    return outcome._replace(error=f"the host's refusal: {reason or 'it gives no reason'}")
