"""The scratch environment of ``lock``, with real processes. ``quick/test_lock_proof.py`` has the rest."""

import pytest

from tests.support.verdicts import TORCH
from tests.support.world import snapshot

pytestmark = pytest.mark.slow


def test_it_borrows_a_prerequisite_and_sees_nothing_beside_it(world):
    world.have("torch", TORCH.version, files={**TORCH.files, "shared/of_torch/__init__.py": ""})
    world.have("pyyaml", "6.0", files={"yaml.py": "", "shared/other/__init__.py": ""})
    world.publish("pyyaml", "6.0", files={"yaml.py": ""})
    code = "import torch, yaml, shared.of_torch, importlib.util\nassert not importlib.util.find_spec('shared.other')"
    world.publish("app", "1.0", ["torch"], files={"app/__init__.py": code})
    before = world.snapshot()
    result = world.wheelfit("lock", "app", "--test", "python -c 'import app'")
    assert result.plan == {"app": "1.0", "pyyaml": "6.0"} and result.json["lock"]["requires"] == ["torch 2.4.0 (CPU)"]
    assert world.snapshot() == before


def test_the_users_test_chooses_the_versions(world):
    world.publish("lib", "1.5", files={"lib/__init__.py": "def old(): pass"}, uploaded="2023-05-01")
    world.publish("lib", "2.0", files={"lib/__init__.py": ""}, uploaded="2025-01-01")
    code = "def run():\n    from lib import old"
    world.publish("app", "1.0", ["lib"], files={"app/__init__.py": code}, uploaded="2023-06-01")
    world.write("demo.py", "import app\napp.run()\n")
    world.wheelfit("lock", "app", "--no-check")
    said = world.plainly("lock", "--test", "python demo.py")
    lock = (world.folder / "pylock.toml").read_text()
    assert (
        'held-back = "with lib 2.0' in lock
        and "scratch" not in lock
        and "In a scratch environment" in said.err + said.out
    )


def test_a_folder_is_built_and_run_in_a_copy(world):
    backend = (
        "import pathlib, zipfile\n"
        "def build_editable(folder, *_, **__):\n"
        "    pathlib.Path('made.py').write_text('')\n"
        "    with zipfile.ZipFile(f'{folder}/own-1-py3-none-any.whl', 'w') as wheel:\n"
        "        wheel.writestr('own.pth', str(pathlib.Path.cwd()))\n"
        "        wheel.writestr('own-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n')\n"
        "        wheel.writestr('own-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n')\n"
        "        wheel.writestr('own-1.dist-info/RECORD', '')\n"
        "    return 'own-1-py3-none-any.whl'\n"
    )
    world.write("own/backend.py", backend)
    world.write(
        "own/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    world.write("own/own/__init__.py", "import made")
    before = snapshot(world.folder / "own")
    assert world.wheelfit("lock", "-e", "own").json["proved"] == {"own": ["import"]}
    assert snapshot(world.folder / "own") == before
