"""The same request and date give the same versions as uv, or a difference that the plan explains."""

import sys

import pytest
from packaging.version import Version

from tests.support.world import WHEELFIT
from wheelfit.network.pip_config import pip_settings

pytestmark = pytest.mark.lab

# The last column is what wheelfit knows and the metadata does not: the packages in which the two must differ.
REQUESTS = [
    ("3.10", "2023-06-01", "pandas scikit-learn matplotlib", []),
    ("3.11", "2024-03-15", "fastapi[all] sqlalchemy", []),
    ("3.9", "2022-02-01", "boto3 awscli", []),
    ("3.12", "2025-01-10", "datasets tokenizers gradio", []),
    ("3.10", "2023-01-20", "hydra-core fvcore", []),
    ("3.11", "2025-03-01", "torch torchvision timm lightning", []),
    ("3.10", "2024-09-01", "torch==2.1.2 transformers", ["numpy"]),
]


@pytest.mark.parametrize(("python", "date", "request_", "differing"), REQUESTS, ids=[row[2] for row in REQUESTS])
def test_the_versions_are_those_of_uv(lab, python, date, request_, differing):
    (file := lab.folder / "in.txt").write_text("\n".join(request_.split()))
    words = "--python-version", python, "--exclude-newer", date, "--index-url", pip_settings(None).index_urls[0]
    uv = sys.executable, "-m", "uv", "pip", "compile", "--no-header", "--no-annotate", "--cache-dir", lab.folder / "uv"
    lines = lab.run(*uv, file, *words, "--python-platform", "x86_64-manylinux_2_28").out.split()
    theirs = {name: Version(version) for name, _, version in (line.partition("==") for line in lines)}
    command = "install", "--dry-run", "-r", file, *words, "--platform", "linux", "--glibc", "2.28", "--json"
    ours = {row["name"]: row for row in lab.run(*WHEELFIT, *command, PIP_FIND_LINKS="").json["packages"]}
    assert sorted(ours) == sorted(theirs)
    assert [name for name, row in ours.items() if Version(row["version"]) != theirs[name]] == differing
    for name in differing:
        assert f"{name}<" in ours[name]["reason"].replace(" ", ""), ours[name]
