"""Locks of real extensions: air-gapped, in other tools, and in an image that is really built."""

import os
import re
import shutil
import sys

import pytest

from tests.lab.images import needs_buildah
from tests.lab.test_installs import MMCV_FULL
from tests.support.server import serving

pytestmark = pytest.mark.lab

NO_NETWORK = dict.fromkeys(("PIP_INDEX_URL", "https_proxy", "http_proxy", "HTTPS_PROXY"), "http://127.0.0.1:9")


def lock_and_mirror(lab, name, *request):
    lab.wheelfit(lab.python(name), "lock", *request)
    lab.wheelfit(lab.python(name), "mirror", "copy")


def test_an_air_gapped_machine_and_other_tools(lab):
    lock_and_mirror(lab, "torch1.13-cpu", "mmcv-full")
    sync, python = ("sync", "--mirror", "copy", "--cache-dir", "empty"), lab.copy("torch1.13-cpu")
    assert lab.wheelfit(lab.python("torch2.1-cpu"), *sync, "--dry-run", code=1).causes() == ["lock-mismatch"]
    wheel = next((lab.folder / "copy").rglob("mmcv_full*.whl"))
    sound, before = wheel.read_bytes(), lab.snapshot(python)
    wheel.write_bytes(sound[:999] + bytes([sound[999] ^ 1]) + sound[1000:])
    assert lab.wheelfit(python, *sync, code=1, **NO_NETWORK).causes() == ["hash-mismatch"]
    assert lab.snapshot(python) == before
    wheel.write_bytes(sound)
    assert lab.wheelfit(python, *sync, **NO_NETWORK).statuses("mmcv-full")["nms", "cpu"] == "passed"
    lab.run(python, "-c", f"import torch; {MMCV_FULL}")

    with serving(lab.folder / "copy") as server:  # pip and uv know no mirror, and no vendor's host may be contacted
        text = (lab.folder / "pylock.toml").read_text()
        (lab.folder / "pylock.here.toml").write_text(text.replace("https://", f"{server.url}/"))
        for tool in (["-m", "uv", "pip", "install", "--no-cache"], ["-m", "pip", "install", "--no-compile"]):
            shutil.rmtree(python.parent.parent)
            python = lab.copy("torch1.13-cpu")
            runner = [sys.executable, *tool, "--python", python] if "uv" in tool else [python, *tool]
            lab.run(*runner, "-r", "pylock.here.toml")
            lab.run(python, "-c", f"import torch; {MMCV_FULL}")


def test_python_3_7s_pip_takes_the_export(lab):
    python = lab.copy("torch1.6-cu102-py37")
    lab.wheelfit(python, "lock", "torchvision")
    (lab.folder / "r.txt").write_text(lab.wheelfit(python, "export", "requirements").json["text"])
    lab.run(python, "-m", "pip", "install", "--no-compile", "--require-hashes", "-r", "r.txt")
    assert lab.wheelfit(python, "check", "torchvision").statuses("torchvision")["nms", "cpu"] == "passed"


@needs_buildah
def test_the_step_is_built_into_a_slim_image_with_python_3_8(lab, images):
    images.make_base(lab.python("torch1.11-cpu-py38").parents[1])
    lock_and_mirror(lab, "torch1.11-cpu-py38", "mmcv-full")
    step = lab.wheelfit(lab.python("torch1.11-cpu-py38"), "export", "dockerfile", "--mirror", "copy").json["text"]
    context = lab.folder / "context"
    context.mkdir()
    for name in ("copy", "docker"):
        os.rename(lab.folder / name, context / name)
    (context / "Dockerfile").write_text(f"FROM localhost/base\n{step}")
    wheel = next(context.rglob("mmcv_full*.whl"))
    sound = wheel.read_bytes()
    wheel.write_bytes(sound + b"another build")
    assert "error[hash-mismatch]" in images.build(context, succeeds=False)
    wheel.write_bytes(sound)
    images.build(context)
    container, root = images.container()

    def start(*words, code=0):
        images.buildah("run", container, "--", "sh", "-c", 'wheelfit-check "$@" 2>/said', "sh", *words, code=code)
        return (root / "said").read_text()

    assert "ops passed on the CPU" in start("--", "python", "-c", f"import torch; {MMCV_FULL}")
    assert "error[cpu-torch]" in start("--require-gpu", code=1)
    left = [name for _, _, names in os.walk(root) for name in names]
    assert "roi_align_rotated.cpython-38.pyc" in left
    assert [name for name in left if re.search(r"^(mmcv|opencv).*\.whl$|journal\.json", name)] == []
