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
from wheelfit.cli.arguments import Parser, output_options
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input
from wheelfit.network.variables import restore_references
from wheelfit.report import Report
from wheelfit.target.prefetch import ask_ahead
from wheelfit.text import did_you_mean, listed, redact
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
    "export": "print a lock for pip, uv or a Dockerfile",
    "mirror": "copy all that locks need into a folder",
    "env": "describe the Python, torch, driver and GPUs",
    "cache": "show, prune or empty the download cache",
    "completion": "print a completion script for bash, zsh or fish",
}
_LOOK_FIRST = ("install", "sync", "check", "find", "inspect", "env")
_MOST_USED = ("install", "setup", "check", "undo")
_OVERVIEW = """\
Install the compiled PyTorch extension that fits, and prove that it runs.

usage: wheelfit COMMAND [options]

{most_used}

more commands:
{others}

Start with `wheelfit install mmcv`. `wheelfit COMMAND --help` lists the options."""


def run() -> None:
    """Tune the process for a short-lived program, run ``main``, and exit."""
    sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdout, sys.stderr))  # if one was closed
    gc.set_threshold(200_000)
    # Where click is installed, httpx loads its own command line. `python -m benchmarks tricks` measures the gain.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    terminal = Terminal(as_json="--json" in argv)
    stop = _Stop(terminal)
    for number in STOP_SIGNALS:  # a scheduler's stop and a hang-up are a Ctrl-C, except under nohup
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    report = _run(argv, terminal)
    stop.is_armed = False
    if report is None:
        return 3 if terminal.output_fault else 0
    report.findings += terminal.warnings.values()
    if terminal.as_json:
        terminal.plain(json.dumps(terminal.to_json(report), indent=2 if sys.stdout.isatty() else None))
    terminal.findings(report.findings)
    terminal.alternatives(report.alternatives)
    terminal.close()
    if terminal.output_fault and not isinstance(terminal.output_fault, BrokenPipeError):
        terminal.line(f"The output could not be written: {terminal.output_fault.strerror}.", stream=sys.stderr)
    return report.exit_code or (3 if terminal.output_fault and not report.changed else 0)


@dataclass
class _Stop:
    """Interrupts the job at a signal. Once its change is committed, it takes a second signal."""

    terminal: Terminal
    is_armed: bool = True
    _was_asked: bool = False

    def __call__(self, *_: object) -> None:
        lets_it_finish, self._was_asked = self.terminal.has_committed and not self._was_asked, True
        if self.is_armed and not lets_it_finish:
            raise KeyboardInterrupt


def parser_for(name: str) -> Parser:
    parser = Parser(name, COMMANDS[name])
    import_module(f"wheelfit.cli.{name}").configure(parser)
    output_options(parser)
    return parser


def _run(argv: list[str], terminal: Terminal) -> Report | None:
    """Run a command. Return None where there is only help to give."""
    try:
        if argv[:1] == ["help"]:
            argv = [*argv[1:2], "--help"]
        if argv[:1] in (["-V"], ["--version"]):
            terminal.plain(f"wheelfit {__version__}")
            return None
        if argv[:1] in ([], ["-h"], ["--help"]):
            rows = {name: f"  {name:11} {does}" for name, does in COMMANDS.items()}
            most_used = "\n".join(map(rows.pop, _MOST_USED))
            terminal.plain(_OVERVIEW.format(most_used=most_used, others="\n".join(rows.values())))
            return None
        name = _command(argv)
        arguments = parser_for(name).parse([restore_references(word) for word in argv[1:]])
        if name in _LOOK_FIRST and not vars(arguments).get("venv"):
            ask_ahead(arguments.python)
        terminal.verbosity = arguments.verbose - arguments.quiet
        try:
            report: Report = import_module(f"wheelfit.cli.{name}").run(arguments, terminal)
        finally:
            terminal.stop_progress()
    except WheelfitError as error:
        return Report(findings=list(error.findings))
    except KeyboardInterrupt:
        what = "The change had been made, and stays" if terminal.has_committed else "Any change under way was reversed"
        return Report(findings=[Finding(Cause.INTERRUPTED, f"Interrupted. {what}.")], changed=terminal.has_committed)
    except Exception as error:
        if unmet := _own_unmet_requirement():
            fix = "Keep wheelfit in an environment of its own, as pipx and `uv tool install` do."
            return Report(findings=[Finding(Cause.BAD_INPUT, f"wheelfit cannot run here: {unmet}.", fix=fix)])
        import traceback

        terminal.detail(redact(traceback.format_exc()))
        message = f"wheelfit has a bug: {type(error).__name__}: {error}"
        return Report(
            findings=[Finding(Cause.INTERNAL_ERROR, message, fix="Run again with -v, and report the output.")]
        )
    return report


def _command(argv: list[str]) -> str:
    if argv[0] in COMMANDS:
        return argv[0]
    if argv[0].startswith("-"):
        raise bad_input(f"Options follow the command, as in: wheelfit install mmcv {argv[0]}")
    hint = did_you_mean(argv[0], list(COMMANDS)) or f" There are {listed(COMMANDS, len(COMMANDS))}."
    raise bad_input(f"{argv[0]} is not a command.{hint}")


def _own_unmet_requirement() -> str | None:
    """Name a requirement of wheelfit that another package has pushed aside. That is the usual cause of a crash."""
    from importlib import metadata

    with suppress(ImportError):
        from packaging.requirements import Requirement

        for requirement in map(Requirement, metadata.requires("wheelfit") or ()):
            if not requirement.marker and not requirement.specifier.contains(
                there := metadata.version(requirement.name), True
            ):
                return f"it requires {requirement}, and this is {there}"
    return None
