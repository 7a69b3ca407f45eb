"""The contract: exit codes, JSON, streams; and wheelfit as a package."""

import os
import pty
import re
import shlex
import shutil
import subprocess

import pytest

import wheelfit
from tests.support.world import WHEELFIT, run
from wheelfit.cli.arguments import options
from wheelfit.cli.main import COMMANDS, parser_for, syntax_of
from wheelfit.command import Command
from wheelfit.findings import Finding, Fix, WheelfitError


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("install mmcv-ful", 1, "Did you mean mmcv-full?"),
        ("instal x", 2, "Did you mean install?"),
        ("install x --dryrun", 2, "Did you mean --dry-run?"),
        ("--python p install x", 2, "Options follow the command"),
        ("install", 2, "Name a package"),
        ("install 'x >'", 2, "not a requirement"),
        ("install x --python /no/such/python", 2, "no such Python"),
        ("install x --torch 2.1.0", 2, "--dry-run"),
        ("install x --ignore conflikt", 2, "Did you mean conflict?"),
        ("install x --mirror nowhere", 2, "neither a folder"),
        ("install x --check-timeout 0", 2, "positive"),
        ("install -r absent.txt", 2, "absent.txt"),
        ("install x -i http://[", 2, "not a valid URL"),
        ("env --torch new", 2, "--torch new"),
        ("env --torch 2.1+cpu --cuda 12.1", 2, "contradict"),
        ("env --cuda 12.1", 2, "add --torch"),
        ("env --platform widows", 2, "Did you mean windows?"),
        ("env --python-version 2.7", 2, "3.6 or later"),
        ("env --driver 12.2", 2, "nvidia-smi"),
        ("env --gpu", 2, "expected one argument"),
        ("check absent", 1, "not installed"),
        ("cache purge", 2, "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_one_object(world, words, code, said):
    result = world.plainly(*shlex.split(words), code=code)
    assert (result.out, result.err.count("\n")) == ("", 1) and said in result.err
    report = world.wheelfit(*shlex.split(words), code=code).json
    assert (report["format"], report["ok"], report["findings"][0]["severity"]) == (1, False, "error")


def test_the_plan_says_what_changes_and_why(world):
    world.have("lib", "1.0")
    world.publish("lib", "2.0")
    world.publish("new", "1.0")
    world.publish("app", "1.0", ["lib>=2", "new"])
    result = world.plainly("install", "app")
    assert result.out.splitlines()[:4] == [
        f"Environment: {world.prefix}",
        " + app  1.0         requested",
        " ~ lib  1.0 -> 2.0  app 1.0 requires lib>=2",
        " + new  1.0         for app",
    ]
    assert result.err == "" and world.plainly("undo", "-q").out == ""


def test_on_a_terminal_there_are_bars_and_text_stays_text(world):
    world.publish("big", "1.0", files={"big/data": os.urandom(300_000)}, yanked="[bold]x[/] \x1b]0;title\x07")
    world.server.intercept = lambda handler: handler.path.endswith(".whl") and handler.send_slowly()
    ours, theirs = pty.openpty()
    variables = world.variables | {"TERM": "xterm", "COLUMNS": "80"}
    job = subprocess.Popen([*WHEELFIT, "install", "big==1.0"], env=variables, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:  # how Linux says that the other end closed
        while True:
            shown += terminal.read(4096)
    assert job.wait() == 0 and b" kB" in shown and b"[bold]x[/]" in shown and b"\x1b]0;" not in shown


def test_the_python_api(world, monkeypatch):
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    world.publish("lib", "1.0")
    options = wheelfit.Options(python=world.prefix)
    assert [package.version for package in wheelfit.find_wheels("lib", options).packages] == ["1.0"]
    assert wheelfit.install_packages(["lib"], options).changed
    assert [package.name for package in wheelfit.describe_target(options).packages] == ["lib"]
    assert wheelfit.check_packages(["lib"], options).checks[0].status is wheelfit.Status.PASSED
    assert wheelfit.undo_last_change(options).ok
    failed = wheelfit.install_packages(["absent"], options)
    assert (failed.exit_code, failed.findings[0].cause) == (1, wheelfit.Cause.NOT_FOUND)
    assert all(getattr(wheelfit, name) for name in wheelfit.__all__)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ins", "install inspect"),
        ("install --dry", "--dry-run"),
        ("find mmcv-f", "mmcv-full"),
        ("export d", "dockerfile"),
        ("check --ignore numpy", "numpy-abi"),
        ("install -r mm", ""),
    ],
)
def test_completion(world, line, offered):
    script = world.plainly("completion", "bash").out
    trial = (
        f'{script}\nCOMP_WORDS=(wheelfit {line}) COMP_CWORD={len(line.split())}; _wheelfit; echo "${{COMPREPLY[@]}}"'
    )
    assert subprocess.check_output(["bash", "-c", trial], text=True).strip() == offered


@pytest.mark.parametrize(
    ("shell", "trial"),
    [
        ("zsh", "complete -p wheelfit; (( $+functions[_wheelfit] )) && echo --dry-run"),
        ("fish", "complete -C 'wheelfit install --dry'"),
    ],
)
def test_other_shells_take_their_script(world, shell, trial):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    script = world.write("script", f"{world.plainly('completion', shell).out}\n{trial}\n")
    done = run([shell, script], world.variables, 0)
    assert "--dry-run" in done.out and done.err == ""


def test_a_reader_that_stops_early_gets_no_traceback(world):
    job = world.start("env")
    job.stdout.close()
    assert job.stderr.read() == "" and job.wait() == 3


@pytest.mark.parametrize("command", COMMANDS)
def test_the_short_help_fits_a_screen_and_its_examples_parse(command, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit) as stop:
        parser_for(command).parse(["-h"])
    lines = capsys.readouterr().out.splitlines()
    assert stop.value.code == 0
    assert len(lines) <= 35
    assert max(map(len, lines)) <= 80
    examples = lines[lines.index("examples:") + 1 : -2]
    assert len(examples) in (1, 2)
    for example in examples:
        name, *words = shlex.split(re.search(r"wheelfit ([^>|)#]*)", example)[1])
        assert name == command
        parser_for(command).parse(words)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_long_help_lists_every_option(command, capsys):
    with pytest.raises(SystemExit):
        parser_for(command).parse(["--help"])
    heads = re.findall(r"^  (-\S+(?: \S+)*)", capsys.readouterr().out, re.MULTILINE)
    assert set(re.findall(r"(?<!\S)--?[\w-]+", " ".join(heads))) == {*syntax_of(command).options, "-h", "--help"}


@pytest.mark.parametrize(
    "line",
    [
        "undo --mirror copy",
        "undo --offline",
        "env --cache-dir cache",
        "explain log --mirror copy",
        "export uv --offline",
        "inspect lib --patch",
        "build lib --link-mode copy",
        "mirror copy --link-mode copy",
    ],
)
def test_an_option_that_would_be_ignored_is_refused(line):
    command, *words = line.split()
    with pytest.raises(WheelfitError, match="does not take"):
        parser_for(command).parse(words)


@pytest.mark.parametrize(
    "advice",
    ["install lib", "check --fix", "find lib --all", "lock", "build lib", "sync", "setup", "undo", "explain -"],
)
def test_advice_takes_the_options_that_it_inherits(advice):
    """Each option of ``install`` that reaches ``Options`` is given, so that none can be passed on and then refused."""
    words = []
    for name, argument in syntax_of("install").options.items():
        takes_value = argument.settings.get("action") not in ("store_true", "count")
        words += [name, next(iter(argument.choices), "1")] if takes_value else [name]
    failed = Command("install", options(parser_for("install").parse(words)))
    finding = Finding(wheelfit.Cause.CONFLICT, "It failed.").with_fix(Fix.run(*advice.split()))
    command, *inherited = failed.with_full_advice(finding).advice.command
    assert parser_for(command).parse(inherited).python == "1"
