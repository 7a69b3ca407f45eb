"""From the imports of one entry point to its verdict, and to what is said and tried if it does not work."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.verdict import Clue
from wheelfit.check.wording import notice_clue, notice_finding, timeout_finding
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.inside.judge import Fault, Judgement
from wheelfit.inside.outcomes import Outcome
from wheelfit.inside.waivers import Waiver, suspects_of
from wheelfit.planner.revisions.own_lines import goes_with_torch
from wheelfit.report import EntryVerdict, Readiness
from wheelfit.setup.entry_steps import EntrySteps, ImportStep
from wheelfit.setup.holders import Holders
from wheelfit.setup.own_misses import OwnMisses
from wheelfit.survey.entry_points import EntryPointKind
from wheelfit.survey.source import Import, When
from wheelfit.target.miss import Miss
from wheelfit.text import command, listed

_LACKS = {Waiver.NO_NETWORK: "the network", Waiver.NO_DRIVER: "a GPU", Waiver.NO_DISPLAY: "a display"}
_ABOUT_A_GPU = re.compile(r"(?i)cuda|\bgpus?\b|nvidia|nccl|nvcc")
_ABOUT_CODE = ("ImportError", "ModuleNotFoundError", "AttributeError", "SyntaxError", "TypeError")
_A_LIBRARY = re.compile(r"\.(so|dll|dylib)\b")
_ABOUT_A_FILE = re.compile(r"^(FileNotFound|NotADirectory|IsADirectory)Error|\b(exists|isfile|isdir|is_file|is_dir)\(")
_ABOUT_INPUT = re.compile(r"^EOFError|\bargv\b|\benviron\b|\bgetenv\b|_sys\.exit\(status\)|(?i:\bapi.?key\b)")
_LOST_NAME = re.compile(r"(?:ImportError: cannot import|NameError:) name '(\w+)'")
_LONGEST_ERROR = 160


def lack_of_the_proof(judgement: Judgement, has_gpu: bool) -> str | None:
    """Return what a failed import wanted that the proof does not have, and that no package could give it."""
    outcome = judgement.outcome
    error = outcome.root_error
    if judgement.waiver in _LACKS and not (judgement.waiver is Waiver.NO_DISPLAY and _A_LIBRARY.search(error)):
        return _LACKS[judgement.waiver]
    if not has_gpu and "'torch._C' has no attribute '_cuda_" in error:
        return "a GPU"
    if outcome.crashed or outcome.timed_out or error.startswith(_ABOUT_CODE) or _A_LIBRARY.search(error):
        return None
    evidence = f"{error}\n{outcome.statement}"
    if not has_gpu and _ABOUT_A_GPU.search(evidence) and judgement.cause in ("", "python-dependency", "cpu-torch"):
        return "a GPU"
    if not judgement.step.own_code:
        return None
    if _ABOUT_A_FILE.search(evidence):
        return "a file, such as weights or data"
    return "arguments or settings" if _ABOUT_INPUT.search(evidence) or outcome.exit == "0" else None


def clue_for(judgement: Judgement, installation: TargetInstallation) -> Clue | None:
    """Return what the planner needs to try other versions, if they might cure a failed import."""
    if judgement.notice:
        return notice_clue(judgement.notice, judgement.step.package, installation)
    if judgement.fault not in (None, Fault.ERROR):
        return None
    suspects = tuple(name for name in suspects_of(judgement.step, judgement.outcome, installation) if name != TORCH)
    return Clue(suspects[0], judgement.outcome.summary, suspects) if suspects else None


def failure_of(judgement: Judgement, subject: str, installation: TargetInstallation, timeout: float) -> Finding:
    """Return the error for a failed import. ``subject`` names it."""
    if judgement.fault is Fault.TIMEOUT:
        return timeout_finding(judgement, subject, timeout)
    outcome = judgement.outcome
    recognised = installation.recognise(outcome.all_errors) or (Cause.PYTHON_DEPENDENCY, "")
    cause = Cause(judgement.cause or recognised[0])
    if cause.is_environmental or cause is Cause.NOT_AN_INSTALL_FAULT:
        cause = Cause(judgement.cause or Cause.PYTHON_DEPENDENCY)
    fix = Fix("To keep the environment as it is, run", again=("--ignore", cause.value))
    if cause is Cause.SYSTEM_LIB:
        fix = replace(fix, text=f"Install that library with the system's package manager. {fix.text}")
    if judgement.notice:
        return notice_finding(judgement.notice, installation).with_fix(fix)
    suspects = suspects_of(judgement.step, outcome, installation)
    return error_finding(cause, f"{subject} failed: {outcome.summary}", next(iter(suspects), None), fix)


@dataclass(frozen=True)
class Reading:
    """What came of some imports that belong together."""

    status: Readiness
    judgement: Judgement | None = None
    """The one that decides."""
    statement: Import | None = None
    lack: str = ""
    missing: Sequence[Import] = ()
    """For each top-level module that was not found, the line that imports it."""

    @property
    def is_broken(self) -> bool:
        return self.status in (Readiness.NEEDS, Readiness.FAILS)


@dataclass(frozen=True)
class EntryJudge:
    steps: EntrySteps
    judgements: Mapping[str, Judgement]
    installation: TargetInstallation
    holders: Holders

    @cached_property
    def reading(self) -> Reading:
        """What came of its own statements; or of its parts, if most of those are broken."""
        reading = self._read(self.steps.own, self.steps.behind)
        if reading.is_broken or not self._parts:
            return reading
        if len(self._broken_parts) * 2 > len(self._parts):
            return self._read([each for name in self._broken_parts for each in self.steps.parts[name]], ())
        working = [part for part in self._parts.values() if not part.is_broken]
        return next((part for part in working if part.status is Readiness.READY), working[0])

    @property
    def verdict(self) -> EntryVerdict:
        entry = self.steps.entry
        reading = self.reading
        missing = tuple(statement.top for statement in reading.missing)
        detail = self._detail(reading) or "; ".join(self._limits())
        return EntryVerdict(entry.name, entry.kind.value, reading.status, detail, entry.is_main, missing)

    @property
    def is_fatal(self) -> bool:
        """Whether it is a main entry point that is broken, and not by the user's own ``--skip``."""
        if not (self.steps.entry.is_main and self.reading.is_broken):
            return False
        skipped = [self.holders.is_skipped(statement.top) for statement in self.reading.missing]
        return not (skipped and all(skipped)) and not self._is_an_outdated_example()

    @property
    def errors(self) -> set[str]:
        """Its failures that an earlier import in the process may have caused, as by registering the same name."""
        readings = (self.reading, *self._parts.values())
        failed = [each.judgement.outcome for each in readings if each.status is Readiness.FAILS and each.judgement]
        return {outcome.summary for outcome in failed if not outcome.timed_out}

    def behind_a_swallowed_error(self) -> EntrySteps | None:
        """If it lacks a name because a ``try`` hid a failed import, return the foreign imports that may have failed."""
        judgement = self.reading.judgement
        lost = _LOST_NAME.match(judgement.outcome.root_error) if judgement and self.reading.is_broken else None
        if not (judgement and lost):
            return None
        entry, closure = self.steps.entry, self.steps.closure
        files = closure.files_of(Import(judgement.outcome.module)) if judgement.outcome.module else None
        files = files or [file for file, _ in self._own_frames(judgement.outcome)]
        imports = closure.sources[files[-1]].imports if files else []
        guarded = [each for each in imports if each.when is When.MAYBE and lost[1] in (each.top, *each.names)]
        foreign = [replace(each, when=When.ALWAYS) for each in entry.closure_of(guarded[:1]).foreign.values()]
        if not foreign:
            return None
        return EntrySteps(replace(entry, source=replace(entry.source, imports=foreign), parts=()), self.installation)

    def finding(self, timeout: float) -> Finding:
        """Return the error for a broken entry point."""
        reading = self.reading
        name = self.steps.entry.name
        assert reading.judgement
        if not reading.missing:
            subject = f"import {name}" if self.steps.entry.kind is EntryPointKind.PACKAGE else f"An import in {name}"
            error = failure_of(reading.judgement, subject, self.installation, timeout)
            return replace(error, message=f"{error.message} (at {self._place(reading)})")
        modules = [f"{each.top} ({self.holders.place_of(each.file, each.line)})" for each in reading.missing]
        message = f"{name} imports what is not installed: {listed(modules, len(modules))}."
        return error_finding(Cause.PYTHON_DEPENDENCY, message, fix=self._fix_for_missing())

    def clues(self) -> Iterator[Clue]:
        judgement = self.reading.judgement
        assert judgement
        # What the source shows has been tried in the plan.
        foreseen = {name for entry in self.holders.survey.entry_points if entry.is_main for name in entry.needs.modules}
        unforeseen = (each for each in self.reading.missing if each.top not in foreseen)
        for requirement in filter(None, map(self.holders.requirement_for, unforeseen)):
            yield Clue(requirement.name, judgement.outcome.summary, (), missing=requirement)
        is_its_own_import = any(each.top in self.steps.closure.modules for each in self.reading.missing)
        if miss := self._miss_behind(self.reading):
            yield Clue(miss.dependency, judgement.outcome.summary, (miss.dependency,), in_own_code=True, miss=miss)
        elif not is_its_own_import and (clue := clue_for(judgement, self.installation)):
            catalog = self.holders.survey.catalog
            yield replace(clue, in_own_code=all(goes_with_torch(name, catalog) for name in clue.suspects))

    def misses(self) -> Iterator[Miss]:
        """Yield what the repository's own lines lack, in its failed imports and in the files that it has imported."""
        yield from filter(None, map(self._miss_behind, (self.reading, *self._parts.values())))
        if searched := self.judgements.get(self._own_misses.step.id):
            yield from self._own_misses.seen(searched.outcome)

    @cached_property
    def _own_misses(self) -> OwnMisses:
        return OwnMisses(self.holders.survey.root, self.installation)

    def _miss_behind(self, reading: Reading) -> Miss | None:
        if reading.status is not Readiness.FAILS or not (reading.judgement and reading.statement):
            return None
        outcome = reading.judgement.outcome
        frames = self._own_frames(outcome) or [(reading.statement.file, reading.statement.line)]
        return self._own_misses.behind(outcome, *frames[-1])

    def _fix_for_missing(self) -> Fix:
        keeping = ("--ignore", Cause.PYTHON_DEPENDENCY.value)
        holders = filter(None, (self.holders.of(statement.top) for statement in self.reading.missing))
        options = dict.fromkeys(holder.option for holder in holders if holder.requirement.url)
        if options:
            text = f"{command(*keeping)} keeps the environment as it is. If you trust the repository's URL, run"
            words = [word for option in options for word in option]
            may_compile = any(word.startswith("git+") for word in words)
            return Fix(text, again=(*words, "--build") if may_compile else tuple(words))
        return Fix("To keep the environment as it is, and install what it lacks yourself, run", again=keeping)

    def _is_an_outdated_example(self) -> bool:
        """Return whether an example's own line asks for a name that the repository does not have."""
        judgement = self.reading.judgement
        if self.steps.entry.kind is not EntryPointKind.EXAMPLE or judgement is None or not judgement.step.own_code:
            return False
        module = judgement.outcome.module or ""
        return module.partition(".")[0] in self.steps.closure.homes and not self._own_frames(judgement.outcome)

    @cached_property
    def _parts(self) -> dict[str, Reading]:
        return {name: self._read(steps, ()) for name, steps in self.steps.parts.items()}

    @cached_property
    def _broken_parts(self) -> list[str]:
        return [name for name, part in self._parts.items() if part.is_broken]

    def _read(self, steps: Sequence[ImportStep], behind: Sequence[ImportStep]) -> Reading:
        """Return the worst that came of some steps. Those ``behind`` them count only if one has not passed."""
        readings = list(map(self._read_step, steps))
        statuses = {reading.status for reading in readings}
        if Readiness.NOT_CHECKED in statuses:
            readings += map(self._read_step, behind)
        elif Readiness.NEEDS in statuses:
            readings += [each for each in map(self._read_step, behind) if each.missing]
        broken = [reading for reading in readings if reading.is_broken]
        if lacking := [reading for reading in broken if reading.missing]:
            missing = {each.missing[0].top: each.missing[0] for each in lacking}
            return Reading(Readiness.NEEDS, lacking[0].judgement, missing=list(missing.values()))
        unchecked = [reading for reading in readings if reading.status is Readiness.NOT_CHECKED]
        return next(iter(broken or unchecked), Reading(Readiness.READY))

    def _read_step(self, each: ImportStep) -> Reading:
        judgement = self.judgements[each.step.id]
        if judgement.passed:
            return Reading(Readiness.READY)
        lack = lack_of_the_proof(judgement, self.installation.has_gpu)
        module = (judgement.outcome.missing or "").partition(".")[0]
        survey = self.holders.survey
        if survey.host and survey.is_the_hosts(module):
            return Reading(Readiness.NOT_CHECKED, judgement, each.statement, survey.host.title)
        is_absent = judgement.waiver is Waiver.UNDECLARED_IMPORT and module not in self.steps.closure.homes
        if is_absent and not (each.statement.is_prepared and module not in self.steps.closure.modules):
            return Reading(Readiness.NEEDS, judgement, missing=[self._import_of(module, each, judgement.outcome)])
        if not lack and each.statement.is_prepared and not judgement.outcome.crashed:
            lack = "a patch that only its script makes"
        if lack:
            return Reading(Readiness.NOT_CHECKED, judgement, each.statement, lack)
        return Reading(Readiness.FAILS, judgement, each.statement)

    def _import_of(self, module: str, each: ImportStep, outcome: Outcome) -> Import:
        """Return the repository's line that imports a missing module, or that leads to its import."""
        frames = self._own_frames(outcome) or [(each.statement.file, each.statement.line)]
        file, line = frames[-1]
        return self.steps.closure.modules.get(module) or Import(module, file=file, line=line)

    def _own_frames(self, outcome: Outcome) -> list[tuple[Path, int]]:
        """Return the lines of a traceback that are in the repository, and not in an environment there."""
        root = self.steps.closure.sources.root
        prefix = self.installation.target.environment.prefix.resolve()
        frames = [(Path(file), line) for file, line in zip(outcome.files, outcome.lines, strict=False)]
        return [(file, line) for file, line in frames if file.is_relative_to(root) and prefix not in file.parents]

    def _place(self, reading: Reading) -> str:
        assert reading.judgement and reading.statement
        frames = self._own_frames(reading.judgement.outcome) or [(reading.statement.file, reading.statement.line)]
        return self.holders.place_of(*frames[-1])

    def _detail(self, reading: Reading) -> str:
        if reading.missing:
            return listed((self._needed(statement.top) for statement in reading.missing), 8)
        if reading.lack:
            return f"as {self._place(reading)} needs {reading.lack}"
        if reading.judgement is None:
            return ""
        error = self.installation.shortened(reading.judgement.outcome.summary)
        return f"{error[:_LONGEST_ERROR]} ({self._place(reading)})"

    def _needed(self, module: str) -> str:
        holder = self.holders.of(module)
        if self.holders.is_skipped(module):
            return f"{module} (left out by --skip)"
        if holder is None:
            return f"the module {module}"
        name = holder.requirement.name or module
        return f"{name} ({command(*holder.option)})" if holder.option else name

    def _limits(self) -> Iterator[str]:
        """Yield what one that is ready still asks of its user, and what in it does not work."""
        closure = self.steps.closure
        is_a_package = self.steps.entry.kind is EntryPointKind.PACKAGE
        folders = [folder for folder in self.steps.spare_folders if not (is_a_package and folder == closure.cwd)]
        if folders and not closure.has_unknown_path:
            root = self.holders.survey.root
            yield "with PYTHONPATH=" + ":".join(str(root / each.relative_to(closure.sources.root)) for each in folders)
        if broken := self._broken_parts:
            first = self._parts[broken[0]]
            reason = EntryVerdict(broken[0], "", first.status, self._detail(first)).words
            yield f"but for {len(broken)} of the {len(self._parts)} modules tried: {broken[0]} {reason}"
