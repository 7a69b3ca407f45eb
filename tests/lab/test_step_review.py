"""What a reviewer has to read of a real lock's Dockerfile step."""

import json

import pytest

from tests.test_docker_step import changed_lines, texts_in

pytestmark = pytest.mark.lab


def test_mmdets_step_is_short_and_a_changed_pin_is_one_line(lab):
    def export(*pins):
        python = lab.python("torch2.1-cpu")
        lab.wheelfit(python, "lock", "mmdet", *pins, "--no-check")
        lab.wheelfit(python, "export", "dockerfile")
        return texts_in(lab.folder / "docker")

    before = export("tqdm==4.66.4")
    packages = json.loads(before["lock.json"])["packages"]
    to_read = "".join(text for name, text in before.items() if not name.startswith("program/"))
    assert len(packages) > 25 and len(to_read.splitlines()) < len(packages) + 120
    changes = changed_lines(before, export("tqdm==4.66.5"))
    assert list(changes) == ["lock.json"]
    assert [line.partition(', "url"')[0] for line in changes["lock.json"]] == [
        '-  "tqdm": {"version": "4.66.4"',
        '+  "tqdm": {"version": "4.66.5"',
    ]
