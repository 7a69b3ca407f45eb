"""The files that state requirements in other terms than pip's: conda's, dumps, Poetry's and pixi's."""

import random
from pathlib import Path

import pytest
from packaging.markers import default_environment

from wheelfit.findings import Cause, WheelfitError
from wheelfit.network.pip_config import PipSettings
from wheelfit.request.read import read_request

ENVIRONMENT = """\
name: paper
channels: [pytorch, defaults]
dependencies:
  - python=3.10
  - pip
  - pytorch::pytorch=1.13
  - cudatoolkit=11.3
  - opencv >=4.2,<5  # for the demo
  - numpy=1.23.5=py310h14f4228_0
  - libgcc-ng=11.2.0
  - pip:
      - -r file:more.txt
      - timm==0.6.13
"""
POETRY = """\
[tool.poetry]
name = "paper"
[tool.poetry.dependencies]
python = "^3.8"
a = "^0.4.2"
b = "~1.2"
c = { version = "*", extras = ["x"] }
d = { version = "1.0", optional = true }
e = [{ version = "1.0", python = "<3.5" }, { version = ">=2", python = ">=3.5" }]
"""
PIXI = """\
[workspace]
channels = ["conda-forge", { channel = "pytorch", priority = 1 }]
[dependencies]
python = "3.*"
a = { version = "1.0.*|>=2,<3", build = "py*" }
[target.unix.pypi-dependencies]
b = { version = ">=1", extras = ["x"], index = "http://corp.test/simple" }
c = { git = "https://corp.test/c", tag = "v1" }
[feature.x.pypi-options]
find-links = [{ path = "." }]
[environments]
default = { features = ["x"] }
"""
FREEZE = """\
certifi @ file:///croot/certifi_1671487769961/work/certifi
python-apt==2.0.1+ubuntu0.20.4.1
mkl-service==2.4.0
tqdm==4.64.1
"""


def read(folder, name, text):
    (folder / "more.txt").write_text("einops\n")
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_request([], [folder / name], [], PipSettings(), default_environment(), relaxes=True)


def asked(request):
    return {req.name: set(map(str, req.specifier)) for req in request.requirements}


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_an_environment_file(tmp_path, saved):
    request = read(tmp_path, "environment.yml", saved(ENVIRONMENT))
    assert asked(request) == {
        "torch": {"==1.13.*"}, "opencv-python": {">=4.2", "<5"}, "numpy": {"==1.23.5"}, "einops": set(),
        "timm": {"==0.6.13"},
    }  # fmt: skip
    assert request.device == "cu113" and Path(request.requirements[0].by).name == "environment.yml:6"
    said = " ".join(finding.message for finding in request.remarks)
    assert f"libgcc-ng ({tmp_path}/environment.yml:10)" in said


@pytest.mark.parametrize(
    "text",
    [
        "# This file may be used to create an environment using:\npytorch=2.1.0=py3.10_cuda11.8_0\nzlib=1.2=h5eee18b_0",
        "# packages in environment at /e:\n# Name  Version  Build  Channel\npytorch  2.1.0  py3.10_cuda11.8_0  pytorch",
        "@EXPLICIT\nhttps://conda.example/pytorch/linux-64/pytorch-2.1.0-py3.10_cuda11.8_0.tar.bz2#abc",
    ],
)
def test_condas_lists(tmp_path, text):
    request = read(tmp_path, "requirements.txt", text)
    assert asked(request) == {"torch": {"==2.1.0"}} and request.device == "cu118"


def test_a_dump_loses_its_machine_and_each_line_is_named(tmp_path):
    request = read(tmp_path, "requirements.txt", FREEZE)
    assert asked(request) == {"certifi": set(), "tqdm": {"==4.64.1"}}
    said = " ".join(finding.message for finding in request.remarks)
    assert all(f"requirements.txt:{line})" in said for line in (1, 2, 3))


def test_poetrys_tables(tmp_path):
    poetry = {"a": {">=0.4.2", "<0.5.0"}, "b": {">=1.2", "<1.3"}, "c": set(), "e": {">=2"}}
    assert asked(read(tmp_path, "pyproject.toml", POETRY)) == poetry


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("env.yml", "dependencies:\n  - a\n - b: [\n", "env.yml:3 is not valid YAML"),
        ("env.yml", "name: x\ndependencies: numpy\n", "env.yml:2: expected `dependencies:`"),
        ("env.yml", "dependencies:\n  - pip:\n    - [a]\n", "env.yml:3: expected a package"),
        ("env.yml", "dependencies:\n  - pip:\n    - -r gone.txt\n", "env.yml:3"),
        ("r.txt", "a\nours @ file:///home/ann/ours\n", "r.txt:2"),
    ],
)
def test_bad_input_names_its_place(tmp_path, name, text, said):
    with pytest.raises(WheelfitError) as caught:
        read(tmp_path, name, text)
    assert caught.value.cause is Cause.BAD_INPUT and said in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text"),
    [("env.yml", ENVIRONMENT), ("pyproject.toml", POETRY), ("pixi.toml", PIXI), ("requirements.txt", FREEZE)],
)
def test_a_damaged_file_is_read_or_refused(tmp_path, name, text):
    chance, refused = random.Random(15), 0
    for _ in range(300):
        at = chance.randrange(len(text))
        piece = chance.choice(["", *"[]{}:=*&^~|,\"'\n\t-@", "1", "::", "\n  - ", "!!x "])
        try:
            read(tmp_path, name, text[:at] + piece + text[at + chance.randrange(4) :])
        except WheelfitError as error:
            refused += 1
            assert error.cause in (Cause.BAD_INPUT, Cause.CONFLICT) and str(tmp_path) in str(error)
    assert 0 < refused < 300
