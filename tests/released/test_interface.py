"""The commands, options, exit codes and JSON keys that the docs of 0.1.0 show."""

import re
import shlex

import pytest

from tests.released.stored import ACME, ELSEWHERE, load, walk
from tests.support.world import WHEELFIT, run

COMMANDS = load("commands.json")
VALUES = {
    "--cuda": "11.8",
    "--cxx11-abi": "yes",
    "--driver": "535.104",
    "--glibc": "2.31",
    "--gpu": "8.6",
    "--ignore": "conflict",
    "--link-mode": "copy",
    "--platform": "linux",
    "--python-version": "3.10",
    "--torch": "2.1.2",
    "--torch-backend": "cu118",
}
KEYS = {
    "": "format ok changed packages binaries checks findings alternatives",
    "target": "python platform machine glibc markers torch cuda rocm cxx11_abi driver gpus",
    "packages[]": "name version url sha256 reason action",
    "binaries[]": "package path cubins ptx cuda cxx11_abi generations",
    "checks[]": "package op kind device gpu_only runs detail status",
    "findings[]": "cause severity package message fix command",
    "alternatives[]": "kind summary command torch cuda python packages",
}
# Each command runs after those before it. Then come its exit code, its first error, and the keys that it must fill.
SESSIONS = {
    "install": [
        (f"install acme-ops==1.0 --dry-run {ACME}", 0, None, "target packages"),
        (f"install acme-det {ACME}", 0, None, "changed packages binaries checks proved"),
        (f"install acme-ops==1.5.post1 {ACME}", 1, "wrong-result", "findings"),
        (f"check {ACME}", 0, None, "checks"),
        (f"check --require-gpu {ACME}", 3, "no-gpu", "findings"),
        (f"inspect acme-ops --gpu 7.0 {ACME}", 1, "arch-not-built", "binaries"),
        ("undo", 0, None, "changed packages"),
        (f"install acme-fork --community {ACME}", 0, None, "changed"),
    ],
    "lock": [
        (f"lock acme-ops {ACME}", 0, None, "lock locks"),
        ("lock --check", 0, None, "lock"),
        (f"lock plain --check {ACME}", 1, "lock-stale", "findings"),
        ("sync", 0, None, "changed"),
        ("export uv", 0, None, "text"),
        ("mirror copy", 0, None, "mirror"),
    ],
    "build": [
        (f"build ./source --dry-run {ACME}", 0, None, "would_compile"),
        (f"build ./source -o out {ACME}", 0, None, "wheel log"),
        ("cache clean", 0, None, "cache"),
    ],
    "look": [
        (f"find acme-mixed acme-conv acme-vision --torch 2.1.2+cu118 {ELSEWHERE} {ACME}", 0, None, "packages"),
        (f"install acme-ops==1.1 {ACME}", 1, "no-prebuilt-wheel", "alternatives"),
        ("env --gpu T4 --driver 535.104", 0, None, "target"),
        ("explain known.log", 1, "arch-not-built", "findings"),
        ("explain unknown.log", 3, None, ""),
        ("completion bash", 0, None, "text"),
        ("install plain --offline", 3, "index-unreachable", "findings"),
        ("install --no-such-option", 2, "bad-input", "findings"),
    ],
}
VOCABULARY = {
    "format": {1},
    "packages[].action": {"install", "replace", "remove", "keep", None},
    "checks[].status": {"passed", "failed", "skipped"},
    "findings[].severity": {"error", "warning", "note"},
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_its_options(command, tmp_path):
    """The parser reads them all before --help: it refuses a flag that wants a value, and a value given to a flag."""
    words = []
    for names, takes_value in COMMANDS[command].items():
        long = names.split()[-1]
        words += [f"{long}={VALUES.get(long, 1)}"] if takes_value else [long] * (long != "--help")
    variables = {"WHEELFIT_MIRROR": str(tmp_path), "HOME": str(tmp_path), "COLUMNS": "1000"}
    text = run([*WHEELFIT, command, *words, "--help"], variables, 0, cwd=tmp_path).out
    heads = re.findall(r"^ {1,8}(-\S+(?: \S+)*)", text, re.MULTILINE)
    listed = [set(re.findall(r"(?<!\S)--?[\w-]+", head)) for head in heads]
    assert [names for names in COMMANDS[command] if not any(set(names.split()) <= row for row in listed)] == []


@pytest.mark.parametrize("word", ["--version", "-V", "--help", "-h", "help"])
def test_what_needs_no_command(word, tmp_path):
    assert run([*WHEELFIT, word], {"WHEELFIT_MIRROR": str(tmp_path)}, 0).out


@pytest.mark.parametrize("session", SESSIONS)
def test_exit_codes_and_json(site, session):
    for line, code, cause, filled in SESSIONS[session]:
        result = site.wheelfit(*shlex.split(line), code=code)
        assert next(iter(result.causes()), None) == cause, line
        assert result.json["ok"] is (code == 0), line
        assert result.json["changed"] is ("changed" in filled.split()), line
        assert [key for key in filled.split() if not result.json.get(key)] == [], line
        for path, value in walk(result.json):
            assert [key for key in KEYS.get(path, "").split() if key not in value] == [], (line, path)
            assert path not in VOCABULARY or value in VOCABULARY[path], (line, path)
