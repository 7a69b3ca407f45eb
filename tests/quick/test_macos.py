"""The Mach-O reader, and the verdict on a macOS extension beside a torch."""

import io
import random
import shutil
from dataclasses import replace

import pytest

from tests.quick.memory import Machine
from tests.support.macho import assert_llvm_agrees, dylib, fat
from tests.support.market import torch_files
from tests.support.native import ABSENT_FUNCTION as ABSENT
from tests.support.native import TORCH_FUNCTION as IN_C10
from tests.support.native import compile_c
from wheelfit.binary.read import read_library
from wheelfit.binary.source import Malformed
from wheelfit.target.describe import markers_for

IN_CPU = "_ZN2at4_ops3add4callERKNS_6TensorE"
C10, CPU = "libc10.dylib", "libtorch_cpu.dylib"
RIGHT = {C10: [IN_C10], CPU: [IN_CPU], "libSystem.B.dylib": ["malloc"]}


def read(data):
    return read_library(io.BytesIO(data))


def made_up(rng):
    names = iter(f"_Z{'x' * rng.randrange(300)}{number}" for number in range(999))

    def some():
        return [next(names) for _ in range(rng.randrange(6))]

    imports = {f"lib{number}.dylib": some() for number in range(rng.randrange(5))}
    weak = [f"/usr/lib/libweak{number}.dylib" for number in range(rng.randrange(3))]
    return {"imports": imports, "exports": some(), "loose": some(), "optional": some(), "weak_libraries": weak}


@pytest.mark.parametrize("seed", range(4))
def test_what_was_written_is_read_thin_or_fat(seed):
    rng = random.Random(seed)
    for _ in range(50):
        parts = made_up(rng)
        thin = read(dylib(**parts))
        assert thin.imports == {name: set(names) for name, names in parts["imports"].items()}
        assert thin.undefined == set(parts["loose"]).union(*parts["imports"].values())
        assert (thin.needed, thin.exports) == (tuple(parts["imports"]), set(parts["exports"]))
        slices = [dylib(**parts, machine=machine) for machine in rng.sample(["arm64", "x86_64", "ppc"], 3)]
        assert read(fat(*slices, wide=rng.random() < 0.5)) == replace(thin, machine="arm64+x86_64")


@pytest.mark.skipif(not shutil.which("llvm-nm"), reason="needs LLVM's tools")
def test_llvm_reads_the_same(tmp_path):
    parts = made_up(random.Random(5))
    (tmp_path / "a").write_bytes(data := fat(dylib(**parts, machine="x86_64"), dylib(**parts)))
    assert any(parts["imports"].values())
    assert_llvm_agrees(read(data), tmp_path / "a")


@pytest.mark.parametrize("data", [dylib(RIGHT, ["a"], ["b"]), fat(dylib(RIGHT), dylib(RIGHT, machine="x86_64"))])
def test_damage_is_read_or_refused_and_a_cut_is_always_refused(data):
    rng, refused = random.Random(1), 0
    for _ in range(2000):
        copy = bytearray(data)
        for at in rng.sample(range(4, len(data)), rng.randint(1, 6)):
            value = rng.choice([b"\0", b"\xff" * 4, b"\xff\xff\xff\x7f", rng.randbytes(1), rng.randbytes(4)])
            copy[at : at + len(value)] = value
        try:
            read(bytes(copy))
        except Malformed:
            refused += 1
    assert 200 < refused < 2000
    for size in range(4, len(data)):
        with pytest.raises(Malformed):
            read(data[:size])


@pytest.fixture
def mac(machine_with, monkeypatch):
    on_linux = Machine._detect
    system = {"platform": "macos", "machine": "arm64", "markers": markers_for("3.10.14", "macos", "arm64")}
    monkeypatch.setattr(Machine, "_detect", lambda *args: replace(on_linux(*args), glibc=None, **system))
    machine = machine_with()
    libraries = {f"torch/lib/{C10}": dylib(exports=[IN_C10]), f"torch/lib/{CPU}": dylib(exports=[IN_CPU])}
    machine.have("torch", "2.7.1", files=torch_files("2.7.1", "cpu") | libraries)
    return machine


def publish(mac, version, library, **others):
    files = {"ops/__init__.py": "", "ops/_C.so": library, **{f"ops/{name}": data for name, data in others.items()}}
    mac.indexes.publish("ops", version, ["torch"], files=files, tag="cp310-cp310-macosx_11_0_arm64")


CASES = {
    "right": (dylib(RIGHT), None),
    "a symbol is absent": (dylib({CPU: [ABSENT]}), "torch-abi-mismatch"),
    "a symbol has moved to another library": (dylib({C10: [IN_CPU]}), "torch-abi-mismatch"),
    "a library is absent": (dylib({"libcaffe2.dylib": []}), "torch-abi-mismatch"),
    "from any library": (dylib(loose=[IN_CPU, IN_C10, "PyModule_Create2"]), None),
    "from any library, and absent": (dylib(loose=[ABSENT]), "torch-abi-mismatch"),
    "from a library that is not torch's": (dylib({**RIGHT, "libother.dylib": [ABSENT]}), None),
    "optional and absent": (dylib(RIGHT, optional=[ABSENT], weak_libraries=["libtorch_cuda.dylib"]), None),
    "fat": (fat(dylib(RIGHT, machine="x86_64"), dylib(RIGHT)), None),
    "fat, and wrong for the other machine": (fat(dylib({CPU: [ABSENT]}, machine="x86_64"), dylib(RIGHT)), None),
    "fat and wrong": (fat(dylib({CPU: [ABSENT]}, machine="x86_64"), dylib({CPU: [ABSENT]})), "torch-abi-mismatch"),
    "for Intel's Macs": (dylib(RIGHT, machine="x86_64"), "no-prebuilt-wheel"),
    "for Linux": (compile_c("int x;"), "no-prebuilt-wheel"),
    "cut off": (dylib(RIGHT)[:-9], "bad-wheel"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(mac, case):
    library, cause = CASES[case]
    publish(mac, "1", library)
    assert mac.wheelfit("inspect", "ops").causes() == ([cause] if cause else [])


def test_install_passes_over_a_release_for_another_torch(mac):
    publish(mac, "1", dylib(RIGHT, loose=[ABSENT]), **{"libhelp.dylib": dylib(exports=[ABSENT])})
    publish(mac, "2", dylib({CPU: [ABSENT]}))
    assert mac.wheelfit("install", "--dry-run", "ops").plan == {"ops": "1"}
