"""A lock of real packages, as PyPI holds them today, that resolve and do not work. ``pytest -m packages`` runs it."""

import pytest

from tests.lab.images import needs_buildah
from wheelfit.text import parse_toml

pytestmark = pytest.mark.packages

PROJECT = """
[project]
name = "paper"
version = "1"
dependencies = ["mmdet", "transformers"]

[dependency-groups]
dev = ["pytest"]

[tool.wheelfit.targets.laptop]
python-version = "3.10"
torch = "2.1.2+cpu"
cxx11-abi = true  # as conda's is

[tool.wheelfit.targets.server]  # no index has this torch, and it is not installed
python-version = "3.10"
torch = "2.1.0+cpu"
cxx11-abi = true
"""
FIRST_USE = """
import torch, mmdet.apis
from transformers import AutoModelForCausalLM, GPT2Config
model = AutoModelForCausalLM.from_config(GPT2Config(n_layer=1, n_head=2, n_embd=8))
assert model.generate(torch.tensor([[1, 2]]), min_new_tokens=3, max_new_tokens=3).shape == (1, 5)
"""


def held_back(path):
    packages = parse_toml(path.read_text())["packages"]
    return {row["name"]: row["version"] for row in packages if "held-back" in row.get("tool", {}).get("wheelfit", {})}


def test_a_project_locks_and_syncs_at_the_first_try_and_its_other_target_follows(lab):
    (lab.folder / "pyproject.toml").write_text(PROJECT)
    python = lab.copy("torch2.1-cpu")
    before = lab.snapshot(python)
    locked = lab.wheelfit(python, "lock", HF_HUB_OFFLINE=1)
    assert [lock["proof"] for lock in locked.json["locks"]] == ["passed", "not-run"]
    assert "pylock.server.toml was not run" in locked.said and lab.snapshot(python) == before
    held = held_back(lab.folder / "pylock.laptop.toml")
    assert "transformers" in held and held_back(lab.folder / "pylock.server.toml") == held
    assert {lock["proof"] for lock in lab.wheelfit(python, "lock").json["locks"]} == {"unchanged"}
    lab.wheelfit(python, "sync", "--locked", HF_HUB_OFFLINE=1)
    lab.run(python, "-B", "-c", FIRST_USE, HF_HUB_OFFLINE=1)


@needs_buildah
def test_its_image_is_built_at_the_first_try_and_has_no_pytest(lab, images):
    (lab.folder / "pyproject.toml").write_text(PROJECT)
    python = lab.python("torch2.1-cpu")
    lab.wheelfit(python, "lock", HF_HUB_OFFLINE=1)
    assert 'name = "pytest"' in (lab.folder / "pylock.laptop.toml").read_text()
    lab.wheelfit(python, "mirror", "copy", "laptop")
    step = lab.wheelfit(python, "export", "dockerfile", "laptop", "--mirror", "copy").json["text"]
    context = lab.folder / "context"
    context.mkdir()
    for name in ("copy", "docker"):
        (lab.folder / name).rename(context / name)
    (context / "Dockerfile").write_text(f"FROM localhost/base\n{step}")
    images.make_base(python.parents[1])
    assert "ops passed on the CPU" in images.build(context)
    container, root = images.container()
    images.buildah("run", "-e", "HF_HUB_OFFLINE=1", container, "--", "wheelfit-check", "--", "python", "-c", FIRST_USE)
    installed = {path.name.partition("-")[0] for path in root.glob("env/lib/python3.10/site-packages/*.dist-info")}
    assert {"mmdet", "transformers"} <= installed and not {"pytest", "pluggy", "iniconfig"} & installed
