"""Runs each row of ``machines.toml``: a described machine gets the right torch from the right source, or a refusal."""

import shlex
from pathlib import Path

import pytest

from tests.support.hip import make_sysfs
from wheelfit.inside.amd_gpus import amd_gpus
from wheelfit.target.detect import amd_driver
from wheelfit.target.saved import parse_target
from wheelfit.text import parse_toml

ROWS = parse_toml(Path(__file__).with_name("machines.toml").read_text())


def plan(machine, ask):
    words = shlex.split(ask)
    if words[0].startswith("-"):
        words.insert(0, "torchvision")
    return machine.wheelfit("install", "--dry-run", "--python-version", "3.12", *words)


@pytest.mark.parametrize("name", ROWS)
def test_machine(everywhere, name, tmp_path):
    row = ROWS[name]
    assert row["evidence"] and set(row) <= {"ask", "sysfs", "torch", "from", "refused", "says", "offers", "evidence"}
    everywhere.amd = amd_driver(amd_gpus(str(make_sysfs(tmp_path / "root", *row.get("sysfs", ())))))

    result = plan(everywhere, row["ask"])

    assert result.causes()[:1] == ([row["refused"]] if "refused" in row else []), result.said
    assert row.get("says", "") in result.said
    if "offers" in row:
        assert row["offers"] in result.json["alternatives"][0]["command"]
        assert plan(everywhere, f"{row['ask']} {row['offers']}").causes() == []
    if "refused" not in row:
        urls = {package["name"]: package["url"] for package in result.json["packages"]}
        torch = parse_target(result.json["target"], name).torch
        assert f"{torch.version.public} {torch.device}" == row["torch"]
        planned = [urls[name] for name in ("torch", "torchvision") if urls.get(name)]
        assert planned and all(row["from"] in url for url in planned), planned
