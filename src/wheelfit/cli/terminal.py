"""The terminal: results on stdout; progress and findings on stderr.

Every piece of text goes through ``_safe`` and never through rich's markup. rich is loaded only for a terminal.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

from wheelfit.findings import Finding, Severity
from wheelfit.observer import Observer
from wheelfit.report import PackageEntry
from wheelfit.text import plural, printable, redact

if TYPE_CHECKING:
    from rich.console import Console

    from wheelfit.cli.progress import Bars
    from wheelfit.report import Alternative, Report

Cell = str | tuple[str, str]
"""Text, or text and its style."""

_NOTES_OF_A_FAILURE = 2
_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "cyan"}


class Terminal(Observer):
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.verbosity = 0
        self.findings_are_results = False
        self.on_plan: Callable[[Sequence[PackageEntry]], None] = lambda _: None
        self.to_json: Callable[[Report], dict[str, Any]] = lambda report: report.to_json()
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

    @property
    def chatty(self) -> bool:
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

    def table(self, rows: Iterable[Sequence[Cell]], indent: str = "") -> None:
        """Print aligned columns. On a terminal the last one wraps; in a pipe each row stays one line."""
        safe = [[_safe(cell) for cell in row] for row in rows]
        widths = [max(len(row[column][0]) for row in safe) for column in range(len(safe[0]) - 1)] if safe else []
        margin = len(indent) + sum(width + 2 for width in widths)
        room = _console(sys.stdout).width - margin if _is_terminal(sys.stdout) else 0
        for *cells, (last, style) in safe:
            lead = [(text.ljust(width + 2), style) for (text, style), width in zip(cells, widths, strict=True)]
            if not last and lead:
                lead[-1] = (lead[-1][0].rstrip(), lead[-1][1])
            self.line(indent, *lead, (_wrap(last, room, " " * margin), style))

    def findings(self, findings: Iterable[Finding]) -> None:
        stream = sys.stdout if self.findings_are_results and not self.as_json else sys.stderr
        room = _console(stream).width if _is_terminal(stream) else 0
        findings = list(findings)
        notes = [finding for finding in findings if finding.severity is Severity.NOTE]
        is_a_failure = room and not self.verbosity and any(finding.is_error for finding in findings)
        spared = notes[_NOTES_OF_A_FAILURE:] if is_a_failure and not self.findings_are_results else []
        for finding in findings:
            if finding.is_error or (self.chatty and finding not in spared):
                label = f"{finding.severity.value}[{finding.cause.value}]:"
                message = _wrap(f"{label} {' '.join(finding.message.splitlines())}", room - 2, "  ")[len(label) :]
                self.line((label, _STYLES[finding.severity]), message, stream=stream)
                if finding.fix:
                    self.line(("  fix: ", "bold"), finding.fix, stream=stream)  # unwrapped, to be copied
        if spared and self.chatty:
            self.line((f"-v shows {plural(len(spared), 'more note')}.", "dim"), stream=stream)

    def alternatives(self, alternatives: Sequence[Alternative]) -> None:
        if alternatives and not self.as_json:
            self.line(("\nThe nearest that the indexes have:", "bold"), stream=sys.stderr)
            for number, alternative in enumerate(alternatives, 1):
                self.line(f"  {number}. {alternative.summary}", stream=sys.stderr)
                self.line("     ", (alternative.command, "cyan"), stream=sys.stderr)

    def close(self) -> None:
        if self.conclusion and self.chatty:
            self.line(self.conclusion)
            for purpose, line in self.next_steps.items():
                self.line(f"{purpose}: ", (line, "cyan"))

    def step(self, doing: str) -> None:
        if bars := self._progress():
            bars.step(_safe(doing)[0])
        else:
            self.detail(doing)

    def long_step(self, doing: str) -> None:
        (self.step if self._progress() else self.message)(doing)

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
