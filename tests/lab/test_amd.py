"""Real libraries for AMD's GPUs, and clang's own output: what ``inspect`` lists, against LLVM's tools."""

import shutil
import subprocess
import zipfile

import pytest

from tests.lab import lab as store
from tests.support.llvm_hip import BUNDLER, READOBJ, bundles_by_llvm
from wheelfit.binary.read import read_file

pytestmark = [pytest.mark.packages, pytest.mark.skipif(not (BUNDLER and READOBJ), reason="needs LLVM 19's tools")]

CLANG = shutil.which("clang-19")
KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void NAME(int *x) { *x = 1; }
"""


def assert_llvm_agrees(binaries, folder):
    """Return how many of the libraries have HIP code."""
    for binary in binaries:
        expected = bundles_by_llvm(folder / binary["path"])
        assert read_file(folder / binary["path"], symbols=False).bundles == expected, binary["path"]
        assert set(binary["gfx"]) == set().union(*expected), binary["path"]
    return sum(bool(binary["gfx"]) for binary in binaries)


@pytest.mark.parametrize(
    ("requirement", "tag", "torch", "libraries", "lacked"),
    [
        ("bitsandbytes==0.51.0", "manylinux_2_24_x86_64", "2.11.0+rocm7.2", 6, "RX 6700"),
        ("bitsandbytes==0.51.0", "win_amd64", "2.9.1+rocm7.2.1", 3, "RX 6800"),
        ("cupy-rocm-7-0==14.2.0", "manylinux2014_x86_64", "2.14.0+rocm10.1.0", 3, "Strix Halo"),
    ],
)
def test_a_wheel(world, requirement, tag, torch, libraries, lacked):
    wheel = store.pypi_wheel(requirement, "3.11", tag)
    platform = "windows" if tag == "win_amd64" else "linux"
    words = ["inspect", wheel, "--platform", platform, "--python-version", "3.11", "--torch", torch]
    binaries = world.wheelfit(*words, "--gpu", "RX 7900 XTX").json["binaries"]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(world.folder / "unpacked", [binary["path"] for binary in binaries])
    assert assert_llvm_agrees(binaries, world.folder / "unpacked") == libraries
    assert world.wheelfit(*words, "--gpu", lacked, code=1).causes() == ["arch-not-built"]


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs Debian")
def test_debians_librocrand(world):
    subprocess.run(
        "apt-get download librocrand1 && dpkg -x librocrand1*.deb .", shell=True, cwd=world.folder, check=True
    )
    (path,) = world.folder.glob("usr/lib/*/librocrand.so.1.*")
    binaries = world.wheelfit("inspect", path, "--gpu", "MI250", code=None).json["binaries"]
    assert assert_llvm_agrees(binaries, path.parent) == 1
    assert {"gfx90a:xnack+", "gfx90a:xnack-"} < set(binaries[0]["gfx"])


@pytest.mark.skipif(not CLANG, reason="needs clang 19")
def test_what_clang_makes(tmp_path):
    builds = {"plain": ["gfx906:xnack-", "gfx11-generic"], "packed": ["gfx90a:sramecc+:xnack-", "gfx10-3-generic"]}
    for name, targets in builds.items():
        flags = [f"--offload-arch={target}" for target in targets] + ["--offload-compress"] * (name == "packed")
        flags += ["-nogpulib", "-nogpuinc", "-mcode-object-version=6", "-fPIC", "-c", "-o", tmp_path / f"{name}.o"]
        source = tmp_path / f"{name}.hip"
        source.write_text(KERNEL.replace("NAME", name))
        subprocess.run([CLANG, source, *flags], check=True)
    subprocess.run(["gcc", "-shared", *tmp_path.glob("*.o"), "-o", tmp_path / "both.so"], check=True)
    assert read_file(tmp_path / "both.so").bundles == dict.fromkeys(map(frozenset, builds.values()), 1)
