"""The docs, held against the code."""

import re
import shlex

import wheelfit
from tests.support.world import ROOT
from wheelfit.cli.main import COMMANDS, parser_for, syntax_of

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_docs_name_every_option_and_cause():
    text = "".join(page.read_text() for page in DOCS)
    options = {option for command in COMMANDS for option in syntax_of(command).options}
    assert {
        word
        for word in (*options, *(cause.value for cause in wheelfit.Cause))
        if not re.search(rf"(?<![\w-]){word}(?![\w-])", text)
    } == set()


def test_the_docs_commands_parse():
    lines = [
        line
        for page in DOCS
        for line in re.findall(r"^(?:\$ )?wheelfit (\w+ .*?|\w+)(?: +[#>|].*)?$", page.read_text(), re.M)
    ]
    commands = [shlex.split(line) for line in lines if line.split()[0] in COMMANDS]
    assert len(commands) > 5
    for command, *words in commands:
        parser_for(command).parse(words)
