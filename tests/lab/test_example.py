"""The project in ``examples/``, locked, synced and built."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.lab.images import needs_buildah
from tests.support.private import PASSWORD, files_with_the_password, refuses
from tests.support.server import serving
from tests.support.wheels import make_wheel
from tests.support.world import ROOT

pytestmark = pytest.mark.lab

LOCKS = ["pylock.laptop.toml", "pylock.server.toml"]
OUTPUT = "On cpu, at 0.5: boxes [0, 2]\nOn cpu, at 0.9: boxes [0, 1, 2]\n"
WRONG = """format = 1
[[packages.twice.checks]]
op = "twice"
code = "import twice; result = twice.twice(tensor([1]))"
expect = [2]
"""


@pytest.fixture
def laptop(lab):
    shutil.copytree(ROOT / "examples/classifier", lab.folder, dirs_exist_ok=True)
    return lab.python("torch1.13-cpu")


def test_it_locks_alike_anywhere_and_each_target_syncs(lab, laptop):
    made = []
    for name, words in (("torch2.1-cpu", ["--no-check"]), ("torch1.13-cu117", [])):  # the second lends its CUDA torch
        python = lab.python(name)
        for lock in LOCKS:
            (lab.folder / lock).unlink(missing_ok=True)
        result = lab.wheelfit(python, "lock", *words)
        made.append([(lab.folder / name).read_bytes() for name in LOCKS])
    assert made[0] == made[1]
    assert [lock["proof"] for lock in result.json["locks"]] == ["not-run", "passed"] and "on the CPU" in result.said
    for name, own, other in (("torch1.13-cpu", *LOCKS), ("torch1.13-cu117", *LOCKS[::-1])):
        python = lab.copy(name)
        assert lab.wheelfit(python, "sync", other, code=1).causes() == ["lock-mismatch"]
        result = lab.wheelfit(python, "sync", "--locked")
        assert result.json["lock"]["path"] == own and result.statuses("torchvision")["nms", "cpu"] == "passed"
        assert lab.run(python, "-B", "main.py").out == OUTPUT

    (lab.folder / "torch1.13-cpu").rename(lab.folder / ".venv")
    lab.wheelfit(laptop, "export", "dockerfile", "server")
    lab.run("sh", "-c", "git init -q && git add docker")
    assert lab.run("sh", "ci.sh", PATH=f"{Path(sys.executable).parent}:{lab.variables['PATH']}").out.endswith(OUTPUT)


@needs_buildah
def test_its_image_is_built_from_a_private_index(lab, laptop, images):
    def export(lock):
        step = lab.wheelfit(laptop, "export", "dockerfile", lock).json["text"]
        assert step in (lab.folder / "Dockerfile").read_text()
        for name in ("Dockerfile", "main.py", "docker"):
            lab.run("cp", "-r", name, "context")

    def build(succeeds=True):
        arguments = ["BASE=localhost/base", f"WHEELFIT_MIRROR={lab.variables['WHEELFIT_MIRROR']}"]
        options = ["--layers", "--secret", f"id=netrc,src={netrc}", *(f"--build-arg={each}" for each in arguments)]
        return images.build(lab.folder / "context", *options, succeeds=succeeds)

    def fails_once(handler):
        return refuses(handler) or (len(server.asked_for("tqdm-")) == 1 and handler.answer(503))

    (lab.folder / "context").mkdir()
    (netrc := lab.folder / "netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
    project = lab.folder / "pyproject.toml"
    project.write_text(project.read_text().partition("[tool.wheelfit.targets.server]")[0])
    lab.wheelfit(laptop, "lock", "tqdm==4.64.0", "-o", "pylock.other.toml")
    lab.wheelfit(laptop, "lock")
    lab.wheelfit(laptop, "mirror", "copy", "pylock.other.toml", "laptop")
    images.make_base(laptop.parents[1])
    with serving(lab.folder / "copy") as server:
        server.intercept = refuses
        private = ["-i", f"{server.url}/simple".replace("//", f"//me:{PASSWORD}@")]
        (lab.folder / LOCKS[0]).unlink()
        lab.wheelfit(laptop, "lock", *private)
        export("laptop")
        server.seen.clear()
        server.intercept = fails_once
        assert "ops passed on the CPU" in build() and 503 in [seen.status for seen in server.seen]
        project.write_text(project.read_text().replace('"tqdm"', '"tqdm==4.64.0"'))
        lab.wheelfit(laptop, "lock", *private)
        export("laptop")
        assert re.search(r"install torch\.json\n--> Using cache", log := build()) and "tqdm-4.64.0" in log
        container, root = images.container()
        assert (
            images.buildah("run", container, "--", "wheelfit-check", "--", "python", "/home/app/main.py").out == OUTPUT
        )
        assert [path for top in ("home", "opt", "run", "tmp") for path in files_with_the_password(root / top)] == []

        (lab.folder / "twice.toml").write_text(WRONG)
        wheel = make_wheel(
            lab.folder / "copy", "twice", "1.0", ["torch"], files={"twice.py": "twice = lambda x: 3 * x"}
        )
        wrong = [f"{server.url}/{wheel.name}", "--indexes", "twice.toml", *private]
        lab.wheelfit(laptop, "lock", *wrong, "-o", "pylock.wrong.toml", "--no-check")
        export("pylock.wrong.toml")
        assert "error[wrong-result]" in build(succeeds=False)
    lab.wheelfit(laptop, "lock", "torch", "--torch", "1.13.1+rocm5.2", "-o", "pylock.rocm.toml")
    export("pylock.rocm.toml")
    assert "The lock is for torch 1.13.1 (ROCm 5.2), and this image has 1.13.1 (CPU)" in build(succeeds=False)
