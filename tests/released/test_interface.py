"""The command line and its JSON, as 0.1.0 released them. Anything may be added, and no message's wording counts."""

import re

import pytest

from tests.released.observe import STORIES, json_type, outcome, tell, walk
from tests.released.stored import load
from tests.support.world import WHEELFIT, run

COMMANDS, JSON, OUTCOMES = load("commands.json"), load("json.json"), load("stories.json")
VALUES = {
    "--cuda": "11.8",
    "--cxx11-abi": "yes",
    "--driver": "535.104",
    "--glibc": "2.31",
    "--gpu": "8.6",
    "--ignore": "conflict",
    "--platform": "linux",
    "--python-version": "3.10",
    "--torch": "2.1.2",
    "--torch-backend": "cu118",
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


@pytest.mark.parametrize("story", STORIES)
def test_exit_codes_outcomes_and_json(site, story):
    for line, result in tell(site, story):
        then, now, values = dict(OUTCOMES[story][line]), outcome(result), list(walk(result.json))
        assert set(then.pop("has")) <= {path for path, _ in values}, line
        assert set(then.pop("checks")) <= set(now.pop("checks")), line
        if line.startswith("check "):  # it may check more
            assert set(then.pop("packages")) <= set(now.pop("packages")), line
        assert now == then, f"{line}\n{result.err}"
        assert result.json["ok"] is (result.code == 0), line
        for path, value in values:
            types = JSON["types"].get(path, ["null"])  # nothing is known of a new key, or of one that was always null
            assert types == ["null"] or json_type(value) in types, (line, path, value)
            assert all(key in value for key in JSON["keys"].get(path, ())), (line, path, value)
            assert path not in VOCABULARY or value in VOCABULARY[path], (line, path, value)


def test_the_stories_hold_every_command_exit_code_and_action():
    steps = {line: step for story in OUTCOMES.values() for line, step in story.items()}
    assert {line.split()[0] for line in steps} >= set(COMMANDS)
    assert {step["exit"] for step in steps.values()} == {0, 1, 2, 3}
    actions = {package.split()[0] for step in steps.values() for package in step["packages"]}
    assert actions >= {"install", "replace", "remove", "keep"}
    assert JSON["types"]["findings[].fix"] == ["null", "string"]
