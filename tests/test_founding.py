"""The five failures that wheelfit exists to end, with no GPU. tests/gpu reproduces and repairs 1, 2 and 4 on one."""

import json

from tests.support.acme import files
from tests.support.native import container
from tests.support.sources import needs_cuda_torch, write_tree
from tests.support.world import snapshot


def explained(world, text):
    return world.wheelfit("explain", world.write("log.txt", text), code=1)


@needs_cuda_torch
def test_1_a_checkout_that_was_compiled_without_cuda(acme):
    world = acme.world
    error = "RuntimeError: roi_align_forward_impl: implementation for device cuda:0 not found."
    assert explained(world, error).causes() == ["built-without-cuda"]
    checkout = write_tree(world, files(gpu_code=b""))
    origin = json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}})
    world.have("acme-ops", "1.0", files={"acme.pth": str(checkout), "acme_ops-1.0.dist-info/direct_url.json": origin})
    before = snapshot(checkout)
    acme.publish("2.0", gpu_code=b"")
    acme.publish("1.0")
    assert acme.wheelfit("check", "acme-ops", code=1).causes() == ["built-without-cuda"]
    mended = acme.wheelfit("check", "acme-ops", "--fix")
    assert mended.plan == {"acme-ops": "1.0"} and mended.json["binaries"][0]["cubins"] and snapshot(checkout) == before
    assert acme.wheelfit("install", "-U", "acme-ops", "--dry-run").plan == {}


@needs_cuda_torch
def test_2_a_cluster_whose_nodes_have_different_gpus(acme):
    log = """CUDA error: no kernel image is available for execution on the device
    detectron2 arch flags  sm_75
    GPU 0                  GeForce GTX TITAN X"""
    assert "none for GeForce GTX TITAN X (5.2)" in explained(acme.world, log).said
    acme.publish("2.0", gpu_code=container("sm_75"))
    install = ("install", "acme-ops", "--dry-run", "--gpu", "7.5", "--gpu", "9.0")
    refused = acme.wheelfit(*install, code=1)
    assert refused.causes() == ["arch-not-built"] and "no code for compute capability 9.0;" in refused.said
    acme.publish("1.0", gpu_code=container("sm_75", "sm_90"))
    assert acme.wheelfit(*install).plan == {"acme-ops": "1.0"}


def test_3_a_gpu_only_op_that_was_given_a_cpu_tensor(acme):
    result = explained(acme.world, "NotImplementedError: ModulatedDeformConv is not implemented on CPU")
    assert result.causes() == ["tensor-on-cpu"] and "wheelfit install" not in result.said and "--fix" not in result.said
    acme.have("1.0")
    shown = acme.world.plainly("check", "acme-ops", "--indexes", acme.index_file).out
    assert "gpu_only (GPU only)" in shown and "no GPU is visible" in shown


def test_4_a_setup_py_that_compiles_cuda_only_where_it_sees_a_gpu(world):
    assert explained(world, "RuntimeError: Not compiled with GPU support").causes() == ["built-without-cuda"]


def test_5_a_crash_that_comes_and_goes(acme):
    result = explained(acme.world, "RuntimeError: CUDA error: an illegal memory access was encountered")
    assert result.causes() == ["not-an-install-fault"] and "CUDA_LAUNCH_BLOCKING=1" in result.said
    acme.have("1.0", body="static int n; if (x == 2 && ++n == 7) *(volatile int *)0 = 1; return 2 * x;")
    result = acme.wheelfit("check", "acme-ops", "--repeat", 20, code=1)
    assert result.causes() == ["op-crashed"] and "run 7 of 20, after 6 that passed" in result.said
    assert [(c["status"], c["runs"]) for c in result.json["checks"] if (c["op"], c["device"]) == ("zero", "cpu")] == [
        ("passed", 20)
    ]
