"""The proof of a host: it starts, and each plug-in loads."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, parse_declared
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.settings import CheckSettings
from wheelfit.check.verdict import Clue, Verdict
from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.inside.no_installs import ChangeRefused
from wheelfit.inside.outcomes import Outcome
from wheelfit.planner.revisions.own_lines import goes_with_torch
from wheelfit.report import EntryVerdict, Readiness
from wheelfit.setup.host.folder import Plugin
from wheelfit.setup.host.start import HostStart, HostStarts, ends_the_process
from wheelfit.setup.own_misses import OwnMisses
from wheelfit.target.installed import Distribution
from wheelfit.target.miss import Miss
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed

PLUGIN = "plug-in"


@dataclass
class HostProof:
    starts: HostStarts
    catalog: Catalog
    skipped: Collection[Plugin]
    """Those whose requirements are left out. The host imports them all the same, and they may fail."""
    ignored: Collection[Cause]
    _failures: list[Verdict] = field(default_factory=list)
    """Those that had a clue."""

    def uses(self, dist: Distribution) -> bool:
        package = self.catalog.package(dist.name)
        return package.known or bool(package.device_checks)

    def run(self, target: LiveTarget, settings: CheckSettings) -> Verdict:
        start = self.starts.after_change(target.environment)
        verdict = _Review(self, start, TargetInstallation(target, self.catalog)).verdict()
        if verdict.clues:
            self._failures.append(verdict)
        return verdict

    def fails_again(self, target: LiveTarget) -> Verdict | None:
        """Return the last failure if its plug-in, which a retry has already failed to cure, fails alike on its own.

        Any other outcome proves nothing, as a plug-in may lean on another. The whole host is then started.
        """
        clues = [verdict.clues[0] for verdict in self._failures[-2:]]
        if len(clues) < 2 or (clues[0].source, clues[0].evidence) != (clues[1].source, clues[1].evidence):
            return None
        plugin = next((plugin for plugin in self.starts.folder.plugins if plugin.path == clues[1].source), None)
        outcome = self.starts.with_only(plugin, target.environment) if plugin else None
        if outcome and outcome.error and outcome.summary == clues[1].evidence:
            return self._failures[-1]
        return None


class _Review:
    """What one start of the host comes to."""

    def __init__(self, proof: HostProof, start: HostStart, installation: TargetInstallation) -> None:
        self._proof = proof
        self._start = start
        self._installation = installation
        self._folder = proof.starts.folder
        self._title = self._folder.host.title

    def verdict(self) -> Verdict:
        plugins = self._folder.plugins
        entries = (self._entry_of_host(), *map(self._entry, plugins))
        if self._start.host.error:
            return self._failure_of_host(entries)
        failed = [(plugin, outcome) for plugin in plugins if (outcome := self._failure(plugin))]
        findings = [self._finding(plugin, outcome) for plugin, outcome in failed]
        counted = [pair for pair, finding in zip(failed, findings, strict=True) if finding.is_error]
        clues = [self._clue(plugin, outcome) for plugin, outcome in counted]
        for plugin in plugins:
            findings += self._remarks(plugin)
        findings += self._other_parts()
        # While one fails that no versions can cure, no retry can pass.
        curable = tuple(filter(None, clues)) if all(clues) else ()
        incurable = tuple(plugin.name for (plugin, _), clue in zip(counted, clues, strict=True) if not clue)
        return Verdict(findings=tuple(findings), clues=curable, entry_points=entries, incurable=incurable)

    def _failure_of_host(self, entries: tuple[EntryVerdict, ...]) -> Verdict:
        outcome = self._start.host
        message = f"{self._title} does not start: {self._evidence(outcome)}"
        finding = error_finding(self._cause(outcome), message, next(iter(self._suspects(outcome)), None))
        clue = self._clue(Plugin(self._folder.root, self._folder.root), outcome, self._title)
        return Verdict(findings=(finding,), clues=(clue,) if clue else (), entry_points=entries)

    def _failure(self, plugin: Plugin) -> Outcome | None:
        outcome = self._start.of(plugin)
        return outcome if outcome and outcome.error else None

    def _entry_of_host(self) -> EntryVerdict:
        if self._start.host.error:
            return EntryVerdict(self._title, "host", Readiness.FAILS, self._evidence(self._start.host), main=True)
        return EntryVerdict(self._title, "host", Readiness.READY, main=True)

    def _entry(self, plugin: Plugin) -> EntryVerdict:
        outcome = self._start.of(plugin)
        if outcome is None:
            return EntryVerdict(plugin.name, PLUGIN, Readiness.NOT_CHECKED, f"as {self._title} did not import it")
        if outcome.error is None:
            limit = "with its requirements left out" if plugin in self._proof.skipped and plugin.requirements else ""
            return EntryVerdict(plugin.name, PLUGIN, Readiness.READY, limit)
        if wish := _forbidden_wish(outcome):
            return EntryVerdict(plugin.name, PLUGIN, Readiness.NOT_CHECKED, f"as its import {wish}")
        if module := self._absent_module(outcome):
            return EntryVerdict(plugin.name, PLUGIN, Readiness.NEEDS, module, missing=(module,))
        return EntryVerdict(plugin.name, PLUGIN, Readiness.FAILS, self._evidence(outcome))

    def _finding(self, plugin: Plugin, outcome: Outcome) -> Finding:
        """Return what to say of a plug-in that did not load. Its ``subject`` is the plug-in's name."""
        evidence = self._evidence(outcome)
        loaded_before = self._proof.starts.loaded_before(plugin.path)
        wish = _forbidden_wish(outcome)
        if wish and not loaded_before:
            return warning(Cause.NOT_CHECKED, f"{plugin} {wish} when it is imported, so it was not checked.")
        what = "loaded before, and does not after this change" if loaded_before else "does not load"
        package = next(iter(self._suspects(outcome)), None)
        finding = Finding(self._cause(outcome), f"{plugin} {what}: {evidence}", package, subject=plugin.name)
        finding = finding.with_fix(self._advice(plugin, outcome))
        may_fail = plugin in self._proof.skipped or finding.cause in self._proof.ignored
        return finding.softened() if may_fail else finding

    def _advice(self, plugin: Plugin, outcome: Outcome) -> Fix | None:
        if ends_the_process(outcome):
            return Fix(f"{self._title} will not start until you move it out of {plugin.path.parent}.")
        if self._is_about_the_host(outcome):
            return Fix(f"It was written for another release of {self._title}. Update the one that is older.")
        scripts = [plugin.path / name for name in self._folder.host.plugins.install_scripts]
        if outcome.missing and not self._suspects(outcome) and (script := next(filter(os.path.isfile, scripts), None)):
            return Fix(f"wheelfit does not run {script}. Read there what else it needs. -r FILE adds packages.")
        return None

    def _remarks(self, plugin: Plugin) -> Iterator[Finding]:
        startup = self._start.of_startup(plugin)
        if startup and startup.error and not ends_the_process(startup):
            message = f"{plugin.startup} failed, and {self._title} went on: {self._evidence(startup)}"
            yield warning(self._cause(startup), message)
        if commands := self._start.commands_of(plugin):
            shown = listed((f"`{self._shortened(line)}`" for line in commands), 3)
            message = f"{plugin} runs {shown} when it is imported. wheelfit did not let it, but {self._title} will."
            yield warning(Cause.OTHER_OWNER, message)

    def _other_parts(self) -> Iterator[Finding]:
        """Yield a finding for each failure among the host's own parts, and plug-ins from other folders."""
        plugins = self._folder.plugins
        known = {os.path.abspath(path) for plugin in plugins for path in (plugin.path, plugin.startup) if path}
        for path, outcome in self._start.loads.items():
            if outcome.error and path not in known:
                cause = self._cause(outcome)
                message = f"{self._title} does not load {self._shortened(path)}: {self._evidence(outcome)}"
                if self._proof.starts.loaded_before(path):
                    package = next(iter(self._suspects(outcome)), None)
                    fix = Fix("To keep the change all the same", again=("--ignore", cause.value))
                    yield error_finding(cause, f"After this change, {message}", package, fix)
                else:
                    yield warning(cause, message)

    def _evidence(self, outcome: Outcome) -> str:
        return self._shortened(outcome.summary)

    def _shortened(self, text: str) -> str:
        return self._installation.shortened(text.replace(os.path.join(os.path.abspath(self._folder.root), ""), ""))

    def _is_about_the_host(self, outcome: Outcome) -> bool:
        return self._folder.host.has_module(outcome.module or "")

    def _absent_module(self, outcome: Outcome) -> str | None:
        """Return the top-level module that was not found, if it could be a package's."""
        module = outcome.missing
        if not (module and module.isidentifier()) or self._is_about_the_host(outcome):
            return None
        return module

    def _cause(self, outcome: Outcome) -> Cause:
        if outcome.timed_out:
            return Cause.TIMED_OUT
        if outcome.crashed:
            return Cause.OP_CRASHED
        if self._is_about_the_host(outcome):
            return Cause.VERSION_WINDOW
        known = self._installation.recognise(outcome.all_errors)
        if known and not Cause(known[0]).is_environmental:
            return Cause(known[0])
        if outcome.missing or self._suspects(outcome):
            return Cause.PYTHON_DEPENDENCY
        return Cause.NOT_AN_INSTALL_FAULT

    def _suspects(self, outcome: Outcome) -> tuple[str, ...]:
        """Return the installed packages that may be to blame, most likely first."""
        installation = self._installation
        named = installation.owner_of_module(outcome.module) if outcome.module else None
        if self._is_about_the_host(outcome):
            return ()
        names = [named, *installation.owners_of_files(outcome.files[-1:])]
        return tuple(name for name in dict.fromkeys(names) if name and name != TORCH)

    def _clue(self, plugin: Plugin, outcome: Outcome, name: str | None = None) -> Clue | None:
        """Return what the planner needs to try other packages, if those might cure a failure."""
        name = name or plugin.name
        missing = self._provider(plugin, outcome)
        if missing:
            missing = missing.undeclared(f"it imports {outcome.missing}", name)
        suspects = self._suspects(outcome)
        if not (missing or suspects) or self._cause(outcome) is Cause.SYSTEM_LIB:
            return None
        miss = self._miss(plugin, outcome)
        if miss and goes_with_torch(miss.dependency, self._proof.catalog):
            return None
        return Clue(name, outcome.summary, suspects, missing, miss=miss, source=plugin.path)

    def _miss(self, plugin: Plugin, outcome: Outcome) -> Miss | None:
        """Return the name that a line of the plug-in's own lacks. It can be looked for with no install."""
        own = plugin.path.resolve()
        prefix = self._installation.target.environment.prefix.resolve()
        for file, line in reversed(list(zip(map(Path, outcome.files), outcome.lines, strict=False))):
            real = file.resolve()
            if real.is_relative_to(own) and prefix not in real.parents:
                return OwnMisses(plugin.path, self._installation).behind(outcome, file, line)
        return None

    def _provider(self, plugin: Plugin, outcome: Outcome) -> Requirement | None:
        """Return what holds a missing module: by the catalog, or as the plug-in itself asked pip. It is no guess."""
        module = self._absent_module(outcome)
        if module is None:
            return None
        known = self._proof.catalog.modules.get(module)
        if known:
            return Requirement.of(known, Origin.METADATA)
        for line in self._start.commands_of(plugin):
            asked = re.search(r"pip[\d.]*(?:\.exe)?\W+install (.*)", line)
            words = [word.strip("\"'") for word in asked[1].split()] if asked and "://" not in line else []
            for declared in filter(None, map(parse_declared, words)):
                if canonicalize_name(declared.name) == canonicalize_name(module):
                    return Requirement.of(declared, Origin.METADATA)
        return None


def _forbidden_wish(outcome: Outcome) -> str | None:
    """Return what an import failed at only because the proof does not allow it."""
    if outcome.offline:
        return "needs the network"
    if any(error.startswith(ChangeRefused.__name__) for error in (outcome.error or "", *outcome.causes)):
        return "changes the environment"
    return None
