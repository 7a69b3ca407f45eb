"""Real kernels, on hardware or on the simulated GPU. Needs no network."""

import json
import re

import pytest

from tests.gpu import twice
from tests.gpu.conftest import TARGET
from tests.support.native import TAG

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def test_env_sees_the_gpus_that_torch_sees(acme):
    code = "import torch.cuda as c; print([[*c.get_device_capability(i)] for i in range(c.device_count())])"
    target, seen = acme.wheelfit("env").json["target"], json.loads(acme.world.evaluate(code))
    assert [gpu["capability"] for gpu in target["gpus"]] == [f"{major}.{minor}" for major, minor in seen] != []
    assert target["driver"] and acme.wheelfit("env", CUDA_VISIBLE_DEVICES="").json["target"]["gpus"] == []


@pytest.mark.parametrize("build", ["own", "ptx"])
def test_the_build_that_fits_is_chosen_and_its_ops_run_on_the_gpu(acme, publish, build):
    publish("1.0", build)
    publish("2.0", "other")
    publish("3.0", "cpu")
    result = acme.wheelfit("install", "acme-ops", "--require-gpu")
    assert result.plan == {"acme-ops": "1.0"} and "built-without-cuda" in result.causes("warning")
    assert re.search(r"acme-ops 3.0 holds no GPU code.* acme-ops 2.0 .* has no code for", result.said), result.said
    assert {result.statuses("torch")[op, "cuda:0"] for op in ("sum", "matmul", "conv2d")} == {"passed"}
    assert result.statuses("acme-ops")["twice", "cuda:0"] == "passed"


@pytest.mark.parametrize(
    ("build", "predicted", "observed"),
    [
        ("other", "arch-not-built", "no kernel image"),
        ("cpu", "built-without-cuda", "Not compiled with GPU"),
        ("silent", "arch-not-built", "it gave [1, 2]"),
    ],
)
def test_what_is_predicted_to_fail_does(acme, publish, build, predicted, observed):
    publish("1.0", build)
    assert acme.wheelfit("install", "acme-ops", code=1).causes() == [predicted]
    acme.wheelfit("install", "acme-ops", "--ignore", predicted, "--no-check")
    checks = acme.wheelfit("check", "acme-ops", code=1).json["checks"]
    ran = {check["device"]: check for check in checks if check["op"] == "twice"}
    assert ran["cpu"]["status"] == "passed" and observed in ran["cuda:0"]["detail"]


@pytest.mark.parametrize("build", ["own", "ptx"])
def test_an_extension_in_no_catalog_is_loaded_on_the_gpu(world, compiler, build):
    world.share_torch()
    world.have("unknown", "1.0", ["torch"], files=twice.files(compiler, build, "unknown"), tag=TAG)
    result = world.wheelfit("check", "unknown", "--require-gpu")
    assert result.json["proved"]["unknown"] == ["import", "load", "gpu-load"]
    assert result.statuses("unknown")["the GPU code of unknown/_C.so", "cuda:0"] == "passed"


def test_the_driver_refuses_an_extension_in_no_catalog_that_has_no_code_for_the_gpu(world, compiler):
    world.share_torch()
    world.publish("unknown", "1.0", ["torch"], files=twice.files(compiler, "other", "unknown"), tag=TAG)
    assert world.wheelfit("install", "unknown", code=1).causes() == ["arch-not-built"]
    result = world.wheelfit("install", "unknown", "--ignore", "arch-not-built")
    assert result.statuses("unknown")["the GPU code of unknown/_C.so", "cuda:0"] == "failed"
    assert "CUDA_ERROR_NO_BINARY_FOR_GPU" in result.said and "gpu-load" not in result.json["proved"]["unknown"]


@pytest.mark.skipif("torchvision" not in TARGET.packages, reason="torchvision is not installed")
def test_torchvisions_kernels(acme):
    statuses = acme.wheelfit("check", "torchvision", "--require-gpu").statuses("torchvision")
    assert [statuses[op, device] for op in ("nms", "roi_pool") for device in ("cpu", "cuda:0")] == ["passed"] * 4
