"""A machine whose index has the packages a, b and c, each in the same versions."""

from functools import cache
from pathlib import Path

import pytest

from tests.quick.memory import Indexes, Machine
from wheelfit.text import parse_toml

VERSIONS = ["0.9", "1.0", "1.0.5", "1.1", "1.2", "1.2.4", "1.2.5", "1.3", "2.0.1", "2.5", "3.0", "4.0rc1"]


@cache
def _indexes():
    indexes = Indexes()
    for name in "abc":
        for version in VERSIONS:
            indexes.publish(name, version)
    return indexes


class Reading(Machine):
    def read(self, name, text, *words, verb="install"):
        Path(name).write_text(text)
        return self.wheelfit(verb, "-r", name, *words, *(["--dry-run"] if verb == "install" else []))

    def plan(self, name, text, *words):
        result = self.read(name, text, *words)
        assert result.code == 0, result.said
        return result.plan

    def locked(self, name, text, *words):
        result = self.read(name, text, *words, verb="lock")
        assert result.code == 0, result.said
        return {row["name"]: row["version"] for row in parse_toml(Path("pylock.toml").read_text())["packages"]}

    def refusal(self, name, text, *words):
        result = self.read(name, text, *words)
        assert result.code == 2, result.said
        return result.said


def warnings(result):
    return "\n".join(finding["message"] for finding in result.json["findings"] if finding["severity"] == "warning")


@pytest.fixture(name="machine")
def reading_machine(tmp_path, monkeypatch, capsys):
    return Reading(tmp_path, _indexes().copy(), monkeypatch, capsys)
