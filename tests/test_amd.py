"""A machine with AMD's GPUs, simulated: a made-up sysfs in a mount namespace, and a HIP that only loads code."""

import shlex
import subprocess

import pytest

from tests.support.hip import bundle, hip_library, make_sysfs, rocm_torch_files, section
from tests.support.market import ANY_LINUX
from tests.support.native import compile_c
from tests.support.wheels import make_buildable
from tests.support.world import WHEELFIT, run
from tests.test_docker_step import run_step

pytestmark = pytest.mark.slow

AMD = "stable.repo.amd.com/rocm/whl-next"
VERSION = "2.14.0+rocm10.1.0"
RUNTIME = """
#define _GNU_SOURCE
#include <string.h>
static int device;
int hipSetDevice(int number) { device = number; return 0; }
int hipModuleLoadData(void **module, const char *code) {
    return memmem(code, 160, device ? "gfx1031" : "gfx1036", 7) ? 0 : 209;
}
int hipModuleUnload(void *module) { return 0; }
int hipGetLastError(void) { return 0; }
const char *hipGetErrorString(int code) { return "no kernel image is available for execution on the device"; }
"""
TORCH = """
import ctypes, os, types
here = os.path.dirname(__file__)
for name in ("libc10.so", "libtorch_hip.so", "libamdhip64.so"):
    ctypes.CDLL(f"{here}/lib/{name}")
float32 = None

class Tensor:
    def __init__(self, value): self.value = value
    def __mul__(self, other): return Tensor(12)
    def __matmul__(self, other): return Tensor(54)
    def __getitem__(self, index): return Tensor(204)
    def item(self): return self.value
    sum = view = lambda self, *shape: self
    tolist = item

def tensor(data, dtype, device):
    chip = {"cuda:0": "gfx1036", "cuda:1": "gfx1031"}.get(device)
    if chip and not os.path.exists(f"{here}/.kpack/torch_{chip}.kpack"):
        raise RuntimeError("HIP error: invalid device function")
    return Tensor(0)

cuda = types.SimpleNamespace(set_device=lambda device: None, synchronize=lambda: None)
nn = types.SimpleNamespace(functional=types.SimpleNamespace(conv2d=lambda x, y, padding: x))
ops = types.SimpleNamespace(load_library=ctypes.CDLL)
"""


@pytest.fixture
def on_amd(world):
    """Runs a command where there are a Ryzen's GPU and, after it, an RX 6700."""
    if subprocess.run("unshare -rm mount -t tmpfs none /sys/class", shell=True, capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    root = make_sysfs(world.folder / "root", 100306, 100301)
    mounts = ["mount --bind root/sys/class /sys/class"]
    for name in ("null", "urandom"):
        (root / "dev" / name).touch()
        mounts.append(f"mount --bind /dev/{name} root/dev/{name}")
    del world.variables["CUDA_VISIBLE_DEVICES"]
    script = " && ".join([*mounts, "mount --rbind root/dev /dev", "exec "])

    def go(*command, code=0, **variables):
        shell = ["unshare", "-rm", "sh", "-c", script + shlex.join(map(str, command))]
        return run(shell, world.variables | variables, code, cwd=world.folder)

    return go


def torch_files():
    return rocm_torch_files(VERSION) | {"torch/__init__.py": TORCH, "torch/lib/libamdhip64.so": compile_c(RUNTIME)}


def stock(world):
    extras = [f"amd-torch-device-gfx1031=={VERSION}; extra == 'device-{name}'" for name in ("gfx1031", "all")]
    sdist = make_buildable(world.served / AMD / "rocm", "rocm", "10.1.0")  # AMD has no wheel of it
    world.write(f"served/{AMD}/rocm/index.html", f'<a href="{sdist.name}">rocm</a>')
    world.publish("rocm", "0.1.0")
    world.vend(f"{AMD}/torch", "torch", VERSION, ["rocm==10.1.*", *extras], files=torch_files(), tag=ANY_LINUX)
    name = "amd-torch-device-gfx1031"
    world.vend(f"{AMD}/{name}", name, VERSION, files={"torch/.kpack/torch_gfx1031.kpack": "KPAK"})
    for name, chip in {"good": "gfx1031", "bad": "gfx1100"}.items():
        files = {f"{name}/_C.so": hip_library(section(bundle(chip), bundle(chip)), ("libc10.so",))}
        world.publish(name, "1", ["torch"], files=files | {f"{name}/__init__.py": ""}, tag=ANY_LINUX)


def test_an_install_is_proved_on_the_card_and_not_on_the_built_in_gpu(world, on_amd):
    stock(world)
    done = on_amd(*WHEELFIT, "install", "good", "--require-gpu", "--json")
    assert done.plan == {"torch": VERSION, "amd-torch-device-gfx1031": VERSION, "rocm": "10.1.0", "good": "1"}
    on_gpus = [
        (each["kind"], each["device"], each["status"]) for each in done.json["checks"] if each["package"] == "good"
    ]
    assert [each for each in on_gpus if each[1] != "cpu"] == [("gpu-load", "cuda:1", "passed")]
    assert "HIP_VISIBLE_DEVICES=1" in done.said
    assert on_amd(*WHEELFIT, "install", "bad", "--json", code=1).causes() == ["arch-not-built"]

    world.wheelfit("undo")
    world.have(
        "torch", VERSION, [f"amd-torch-device-gfx1031=={VERSION}; extra == 'device-gfx1031'"], files=torch_files()
    )
    broken = on_amd(*WHEELFIT, "check", "--json", code=1)
    assert set(broken.causes()) == {"torch-arch-not-built"}
    for command in {finding["command"] for finding in broken.json["findings"] if finding["severity"] == "error"}:
        on_amd(*WHEELFIT, *shlex.split(command)[1:])
    on_amd(*WHEELFIT, "check", "--require-gpu")


def test_the_dockerfile_step_loads_the_code_on_the_card(world, on_amd):
    stock(world)
    world.wheelfit("lock", "bad", "--torch-backend", "rocm10.1.0", "--no-check")
    run_step(world)
    check = world.prefix / "bin/wheelfit-check"
    said = on_amd(check, code=1).err
    assert "[arch-not-built]" in said and "bad/_C.so failed on gfx1031" in said
    assert "--device /dev/kfd" in on_amd(check, code=3, ROCR_VISIBLE_DEVICES="").err
