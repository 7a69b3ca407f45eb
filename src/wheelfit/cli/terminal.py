"""The terminal: results on stdout; progress and findings on stderr.

Every piece of text goes through ``_safe`` and never through rich's markup. rich is loaded only for a terminal.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

from wheelfit.cli.folding import folded
from wheelfit.findings import Finding, Severity, errors
from wheelfit.observer import Observer
from wheelfit.report import EntryVerdict, PackageEntry, Readiness
from wheelfit.text import plural, printable, redact

if TYPE_CHECKING:
    from rich.console import Console

    from wheelfit.cli.progress import Bars
    from wheelfit.report import Alternative, Report

Cell = str | tuple[str, str]
"""Text, or text and its style."""

_FIX = "  fix: "
_SENTENCES = re.compile(r"[A-Z](?:(?!: )[^`\n])*\w\.")
"""Advice with no command to copy, which may be wrapped. A command stands alone, after a colon or in backticks."""
_NOTES_OF_A_FAILURE = 2
_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "cyan"}
_READINESS_STYLES = {Readiness.READY: "green", Readiness.FAILS: "red"}


class Terminal(Observer):
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.verbosity = 0
        self.findings_are_results = False
        self._shown_early: dict[str, str | None] = {}
        """The errors that were shown before the end: by message, the fix."""
        self.on_plan: Callable[[Sequence[PackageEntry]], None] = lambda _: None
        self.to_json: Callable[[Report], dict[str, Any]] = lambda report: report.to_json()
        self.entry_points: Sequence[EntryVerdict] = ()
        """Each gets a line, between the findings and the conclusion."""
        self.conclusion: Cell | None = None
        """The last line, after the findings."""
        self.next_steps: dict[str, str] = {}
        self.environment: str | None = None
        self.has_committed = False
        self.warnings: dict[str, Finding] = {}
        self.output_fault: OSError | None = None
        self._bars: Bars | None = None
        self._lock = threading.RLock()
        self._stopped = False
        self._has_named_environment = False

    @property
    def chatty(self) -> bool:
        """Whether more than errors and results is printed."""
        return not self.as_json and self.verbosity >= 0

    def plain(self, text: str) -> None:
        with self._writing_to(sys.stdout):
            print(text + "\n", end="", flush=True)  # in one write, for a file that several processes append to

    @contextmanager
    def _writing_to(self, stream: TextIO) -> Iterator[None]:
        """Drop all further output to a stream that fails, so that the job still ends as it should."""
        try:
            yield
        except OSError as error:
            if stream is sys.stdout:
                self.output_fault = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def line(self, *cells: Cell, stream: TextIO | None = None) -> None:
        if stream is None and self.as_json:
            return
        stream = stream or sys.stdout
        pieces = [_safe(cell) for cell in cells]
        with self._lock, self._writing_to(stream):
            self._clear()
            if _is_terminal(stream):
                from rich.text import Text

                _console(stream).print(Text.assemble(*pieces), soft_wrap=True)
            else:
                print("".join(text for text, _ in pieces), file=stream, flush=True)

    def paragraph(self, cell: Cell) -> None:
        """Print sentences that hold no command. On a terminal they wrap between words."""
        text, style = _safe(cell)
        self.line((_wrap(text, _width(sys.stdout), ""), style))

    def name_environment(self) -> None:
        """Say which environment is worked on, unless that has been said."""
        if self.environment and not self._has_named_environment:
            self.line((f"Environment: {self.environment}", "dim"))
            self._has_named_environment = True

    def table(self, rows: Iterable[Sequence[Cell]], indent: str = "") -> None:
        """Print aligned columns. On a terminal the last one wraps; in a pipe each row stays one line."""
        safe = [list(map(_safe, row)) for row in rows]
        widths = _padded_widths(safe)
        margin = len(indent) + sum(widths)
        room = _width(sys.stdout) - margin
        for *cells, (last, last_style) in safe:
            lead = [(text.ljust(width), style) for (text, style), width in zip(cells, widths, strict=True)]
            if lead and not last:
                text, style = lead.pop()
                lead.append((text.rstrip(), style))
            self.line(indent, *lead, (_wrap(last, room, " " * margin), last_style))

    def findings(self, findings: Sequence[Finding]) -> None:
        stream = sys.stdout if self.findings_are_results and not self.as_json else sys.stderr
        hidden = self._notes_to_hide(findings, stream)
        shown = [finding for finding in findings if finding.is_error or (self.chatty and finding not in hidden)]
        shown = list(filter(self._is_new, shown))
        if not self.verbosity:
            shown = folded(shown)
        last = [] if self.findings_are_results else errors(shown)
        first = [finding for finding in shown if finding not in last]
        for finding in first:
            self._finding(finding, stream)
        if hidden and self.chatty:
            self.line((f"-v shows {plural(len(hidden), 'more note')}.", "dim"), stream=stream)
        if first and last:
            self.line("", stream=stream)
        for finding in last:
            self._finding(finding, stream)

    def refused(self, errors: Sequence[Finding]) -> None:
        self.findings(errors)
        self._shown_early.update((error.message, error.fix) for error in errors)

    def _is_new(self, finding: Finding) -> bool:
        return (finding.message, finding.fix) not in self._shown_early.items()

    def _notes_to_hide(self, findings: Sequence[Finding], stream: TextIO) -> list[Finding]:
        """Return all but the first few notes of a failure on a terminal, so that its error stays in view."""
        if self.verbosity or self.findings_are_results or not _is_terminal(stream):
            return []
        if not any(finding.is_error for finding in findings):
            return []
        notes = [finding for finding in findings if finding.severity is Severity.NOTE]
        return notes[_NOTES_OF_A_FAILURE:]

    def _finding(self, finding: Finding, stream: TextIO) -> None:
        label = f"{finding.severity.value}[{finding.cause.value}]:"
        message = " ".join(finding.message.splitlines())
        wrapped = _wrap(f"{label} {message}", _width(stream) - 2, "  ")
        if finding.message not in self._shown_early:
            self.line((label, _STYLES[finding.severity]), wrapped.removeprefix(label), stream=stream)
        if finding.fix:
            room = _width(stream) - len(_FIX) if _SENTENCES.fullmatch(finding.fix) else 0
            self.line((_FIX, "bold"), _wrap(finding.fix, room, " " * len(_FIX)), stream=stream)

    def alternatives(self, alternatives: Sequence[Alternative]) -> None:
        if alternatives and not self.as_json:
            self.line(("\nThe nearest that the indexes have:", "bold"), stream=sys.stderr)
            for number, alternative in enumerate(alternatives, 1):
                self.line(f"  {number}. {alternative.summary}", stream=sys.stderr)
                self.line("     ", (alternative.command, "cyan"), stream=sys.stderr)

    def close(self) -> None:
        if self.conclusion and self.chatty:
            names = [entry.name for entry in self.entry_points]
            for entry in self.entry_points:
                name = f"{entry.name} ({entry.kind})" if names.count(entry.name) > 1 else entry.name
                self.line(f"{name}: ", (entry.words, _READINESS_STYLES.get(entry.status, "yellow")))
            self.paragraph(self.conclusion)
            for purpose, line in self.next_steps.items():
                self.line(f"{purpose}: ", (line, "cyan"))

    def step(self, doing: str) -> None:
        if bars := self._progress():
            bars.step(_safe(doing)[0])
        else:
            self.detail(doing)

    def long_step(self, doing: str) -> None:
        if self._progress():
            self.step(doing)
        else:
            self.message(doing)

    def message(self, text: str) -> None:
        if self.verbosity >= 0:
            self.line((text, "dim"), stream=sys.stderr)

    def detail(self, text: str) -> None:
        if self.verbosity > 0:
            self.line((text, "dim"), stream=sys.stderr)

    def opened(self, environment: str) -> None:
        self.environment = environment

    def committed(self) -> None:
        self.has_committed = True

    def warned(self, finding: Finding) -> None:
        self.warnings[finding.message] = finding

    def planned(self, packages: Sequence[PackageEntry]) -> None:
        self.on_plan(packages)

    def download(self, name: str, done: int, total: int | None) -> None:
        if bars := self._progress():
            bars.download(_safe(name)[0], done, total)

    def download_ended(self, name: str) -> None:
        if bars := self._bars:
            bars.download_ended(_safe(name)[0])

    def stop_progress(self) -> None:
        with self._lock:
            self._stopped = True
            self._clear()

    def _progress(self) -> Bars | None:
        with self._lock:
            if self._bars is None and not self._stopped and self.verbosity == 0 and _is_terminal(sys.stderr):
                from wheelfit.cli.progress import Bars

                self._bars = Bars(_console(sys.stderr))
            return self._bars

    def _clear(self) -> None:
        if self._bars:
            with suppress(OSError):  # after a hang-up
                self._bars.stop()
            self._bars = None


def _safe(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return printable(redact(text)), style


def _padded_widths(rows: Sequence[Sequence[tuple[str, str]]]) -> list[int]:
    """Return the width of each column but the last, with the gap after it."""
    columns = list(zip(*rows, strict=True))
    return [max(len(text) for text, _ in column) + 2 for column in columns[:-1]]


def _width(stream: TextIO) -> int:
    """Return the terminal's width, or 0 for a pipe or a file."""
    if not _is_terminal(stream):
        return 0
    return _console(stream).width


def _wrap(text: str, room: int, indent: str) -> str:
    """Wrap text. URLs are never broken, so that they can be copied."""
    if room < 20:
        return text
    import textwrap

    return f"\n{indent}".join(textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False))


@cache
def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


@cache
def _console(stream: TextIO) -> Console:
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)
