"""Choosing the command, and turning its report into output and an exit status."""

from __future__ import annotations

import gc
import io
import json
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module

from wheelfit import __version__
from wheelfit.cli.parser import Parser, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input
from wheelfit.network.variables import restore_references
from wheelfit.report import Report
from wheelfit.target.prefetch import ask_ahead
from wheelfit.text import VERBATIM, did_you_mean, listed, redact
from wheelfit.util.processes import STOP_SIGNALS

COMMANDS = {
    "install": "install what fits this torch and GPU, and run its ops",
    "setup": "make a cloned repository work, in an environment of its own",
    "check": "run the ops of what is installed",
    "undo": "reverse the last change to the environment",
    "find": "list the wheels published for this torch",
    "inspect": "show what a wheel was built for, and whether it fits",
    "explain": "name the cause of a pasted error",
    "build": "compile a wheel for this torch and these GPUs",
    "lock": "write a pylock.toml that pins every build",
    "sync": "install what a lock holds, and run its ops",
    "add": "add to pyproject.toml, then lock and sync",
    "remove": "remove from pyproject.toml, then lock and sync",
    "export": "print a lock for pip, uv or a Dockerfile",
    "mirror": "copy all that locks need into a folder",
    "env": "describe the Python, torch, driver and GPUs",
    "cache": "show, prune or empty the download cache",
    "completion": "print a completion script for bash, zsh or fish",
}
_PROBE_EARLY = ("install", "sync", "check", "find", "inspect", "env")
"""The commands whose target Python is asked about itself while their own modules load."""
_MOST_USED = ("install", "setup", "check", "undo")
_COMMANDS_OF_PIP = {
    "uninstall": "Use pip's or uv's. `wheelfit undo` reverses the last change, and `wheelfit remove` edits a project.",
    "list": "`wheelfit env -v` lists the installed packages.",
    "wheel": "`wheelfit build` compiles a wheel.",
}
"""What to do in place of the commands that a user of pip will try."""
_OVERVIEW = """\
Install the compiled PyTorch extension that fits, and prove that it runs.

usage: wheelfit COMMAND [options]

{most_used}

more commands:
{others}

Start with `wheelfit install mmcv`. `wheelfit COMMAND -h` shows examples."""


def run() -> None:
    """Tune the process for a short-lived program, run ``main``, and exit."""
    sys.stdout = sys.stdout or io.StringIO()  # if it was closed
    sys.stderr = sys.stderr or io.StringIO()
    gc.set_threshold(200_000)
    # Where click is installed, httpx loads its own command line. `python -m benchmarks tricks` measures the gain.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    terminal = Terminal(as_json="--json" in argv)
    handler = _StopHandler(terminal)
    for number in STOP_SIGNALS:  # a scheduler's stop and a hang-up are a Ctrl-C, except under nohup
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
    report = _report_of(list(argv), terminal)
    handler.is_armed = False
    if report is not None:
        _print_report(report, terminal)
    return _exit_status(report or Report(), terminal)


@dataclass
class _StopHandler:
    """Interrupts the job at a signal. Once its change is committed, it takes a second signal."""

    terminal: Terminal
    is_armed: bool = True
    _was_asked: bool = False

    def __call__(self, *_: object) -> None:
        lets_it_finish = self.terminal.has_committed and not self._was_asked
        self._was_asked = True
        if self.is_armed and not lets_it_finish:
            raise KeyboardInterrupt


def syntax_of(name: str) -> Syntax:
    syntax: Syntax = import_module(f"wheelfit.cli.{name}").SYNTAX
    return syntax


def parser_for(name: str) -> Parser:
    return Parser(name, COMMANDS[name], syntax_of(name))


def _report_of(argv: list[str], terminal: Terminal) -> Report | None:
    """Run the command, and turn whatever stops it into a report. Return None if only help was asked for."""
    try:
        return _dispatch(argv, terminal)
    except WheelfitError as error:
        return Report(findings=list(error.findings))
    except KeyboardInterrupt:
        message = "Interrupted. Any change under way was reversed."
        if terminal.has_committed:
            message = "Interrupted. The change had been made, and stays."
        return Report(findings=[Finding(Cause.INTERRUPTED, message)], changed=terminal.has_committed)
    except Exception as error:
        return Report(findings=[_crash_finding(error, terminal)])


def _dispatch(argv: list[str], terminal: Terminal) -> Report | None:
    if argv[:1] == [VERBATIM]:
        argv = argv[1:]
    if argv[:1] == ["help"]:
        argv = [*argv[1:2], "--help"]
    if argv[:1] in (["-V"], ["--version"]):
        terminal.plain(f"wheelfit {__version__}")
        return None
    if argv[:1] in ([], ["-h"], ["--help"]):
        terminal.plain(_overview())
        return None
    name = _command(argv)
    given = parser_for(name).parse([restore_references(word) for word in argv[1:]])
    if name in _PROBE_EARLY and not getattr(given, "venv", None):
        ask_ahead(given.python)
    terminal.verbosity = given.verbose - given.quiet
    try:
        report: Report = import_module(f"wheelfit.cli.{name}").run(given, terminal)
    finally:
        terminal.stop_progress()
    return report


def _overview() -> str:
    rows = {name: f"  {name:11} {summary}" for name, summary in COMMANDS.items()}
    most_used = [rows[name] for name in _MOST_USED]
    others = [rows[name] for name in COMMANDS if name not in _MOST_USED]
    return _OVERVIEW.format(most_used="\n".join(most_used), others="\n".join(others))


def _print_report(report: Report, terminal: Terminal) -> None:
    report.findings += terminal.warnings.values()
    if terminal.as_json:
        indent = 2 if sys.stdout.isatty() else None
        terminal.plain(json.dumps(terminal.to_json(report), indent=indent))
    terminal.findings(report.findings)
    terminal.alternatives(report.alternatives)
    terminal.close()
    if terminal.output_fault and not isinstance(terminal.output_fault, BrokenPipeError):
        terminal.line(f"The output could not be written: {terminal.output_fault.strerror}.", stream=sys.stderr)


def _exit_status(report: Report, terminal: Terminal) -> int:
    """Return the report's exit code. Output that was lost fails a command only if that changed nothing."""
    if report.exit_code == 0 and terminal.output_fault and not report.changed:
        return 3
    return report.exit_code


def _command(argv: list[str]) -> str:
    if argv[0] in COMMANDS:
        return argv[0]
    if argv[0].startswith("-"):
        raise bad_input(f"Options follow the command, as in: wheelfit install mmcv {argv[0]}")
    if advice := _COMMANDS_OF_PIP.get(argv[0]):
        raise bad_input(f"{argv[0]} is not a command. {advice}")
    hint = did_you_mean(argv[0], list(COMMANDS)) or f" There are {listed(COMMANDS, len(COMMANDS))}."
    raise bad_input(f"{argv[0]} is not a command.{hint}")


def _crash_finding(error: Exception, terminal: Terminal) -> Finding:
    """Return the finding for the unexpected exception that is being handled."""
    if unmet := _own_unmet_requirement():
        fix = "Keep wheelfit in an environment of its own, as pipx and `uv tool install` do."
        return Finding(Cause.BAD_INPUT, f"wheelfit cannot run here: {unmet}.", fix=fix)
    import traceback

    terminal.detail(redact(traceback.format_exc()))
    message = f"wheelfit has a bug: {type(error).__name__}: {error}"
    return Finding(Cause.INTERNAL_ERROR, message, fix="Run again with -v, and report the output.")


def _own_unmet_requirement() -> str | None:
    """Describe a requirement of wheelfit that another package has displaced. That is the usual cause of a crash."""
    from importlib import metadata

    with suppress(ImportError):
        from packaging.requirements import Requirement

        for requirement in map(Requirement, metadata.requires("wheelfit") or ()):
            if requirement.marker:
                continue
            installed = metadata.version(requirement.name)
            if not requirement.specifier.contains(installed, prereleases=True):
                return f"it requires {requirement}, and this is {installed}"
    return None
