"""The ELF, PE and fatbin readers: against the toolchain's own output, and against damage."""

import io
import json
import random
import re
import struct
import subprocess
import sys
import zipfile

import pytest

from tests.support.native import TORCH_FUNCTION, compile_c, container, extension, torch_folder
from tests.support.pe import dll
from tests.support.wheels import make_wheel
from tests.support.world import WHEELFIT, run
from wheelfit.binary.contents import Contents, of_wheel
from wheelfit.binary.read import read_file, read_library
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import cuda_runtime, is_torch_symbol, string_abi
from wheelfit.findings import WheelfitError
from wheelfit.util.archives import open_wheel

CODE = container("sm_80", "sm_90a", "sm_100f", "compute_86@7.8") + bytes(8) + container("sm_80") * 2
DLL = dll({"c10.dll": ["?warn@c10@@YAXXZ"], "CUDART64_110.dll": ["cudaMalloc"]}, ["PyInit__C"], CODE)


def read(data):
    return read_library(io.BytesIO(data))


def binutils(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_elf_agrees_with_binutils():
    path = torch_folder() / "lib/libc10.so"
    library, symbols = read_file(path), re.findall(r"^.{16} (\w) ([^@\n]+)", binutils("nm", "-D", path), re.M)
    assert library.undefined == {name for kind, name in symbols if kind == "U"}
    assert library.exports == {name for kind, name in symbols if kind not in "Uwv"}
    headers = binutils("objdump", "-p", path)
    assert list(library.needed) == re.findall(r"NEEDED +(\S+)", headers)
    assert {v for wanted in library.needed_versions.values() for v in wanted} == set(
        re.findall(r" 0x00 \d+ (\S+)", headers)
    )


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_elf_without_a_section_table(style):
    data = bytearray(extension(flags=(f"-Wl,--hash-style={style}",)))
    whole = read(data)
    data[40:48] = bytes(8)
    assert TORCH_FUNCTION in whole.undefined
    assert (read(data).undefined, read(data).exports) == (whole.undefined, whole.exports)


def test_pe():
    library = read(DLL)
    assert library.imports == {"c10.dll": {"?warn@c10@@YAXXZ"}, "cudart64_110.dll": {"cudaMalloc"}}
    assert (library.exports, library.machine, cuda_runtime(library)) == ({"PyInit__C"}, "x86_64", "11")


@pytest.mark.parametrize("data", [extension(gpu_code=CODE), DLL], ids=["elf", "pe"])
def test_gpu_code_and_its_way_through_the_cache(data):
    contents = Contents()
    contents.add("lib", io.BytesIO(data))
    library = contents.libraries["lib"]
    assert (library.cubins, library.ptx, sorted(library.containers.values())) == (["80", "90a", "100f"], ["86"], [1, 2])
    assert Contents.from_json(json.loads(json.dumps(contents.to_json()))) == contents


@pytest.mark.parametrize(
    ("symbol", "torchs", "abi"),
    [
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", True, False),
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcEE", True, True),
        ("_ZNK2at10TensorBase8toStringB5cxx11Ev", True, True),
        ("_ZN2at9classSsesEl", True, None),
        ("_ZTVN5torch8autograd4NodeE", True, None),
        ("_ZN3c10lsERSoRKNS_6DeviceE", True, None),
        ("aoti_torch_get_dim", True, None),
        ("_ZN10torchaudio3sox4loadERKSs", False, False),
        ("_ZN6vision3ops3nmsERKN2at6TensorES4_d", False, None),
    ],
)
def test_symbols(symbol, torchs, abi):
    assert (is_torch_symbol(symbol), string_abi(symbol)) == (torchs, abi)


def damaged(data, seed, count):
    """Cut off, or with extreme values written over the bytes that are not padding."""
    rng, places = random.Random(seed), [at for at, byte in enumerate(data) if byte]
    for _ in range(count):
        copy = bytearray(data)
        for at in rng.sample(places, rng.randint(1, 6)):
            value = rng.choice(
                [b"\0", b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", rng.randbytes(1), rng.randbytes(4)]
            )
            copy[at : at + len(value)] = value
        yield bytes(copy[: rng.randrange(len(copy))] if rng.random() < 0.1 else copy)


@pytest.mark.parametrize("data", [extension(gpu_code=CODE, flags=("-s",)), DLL], ids=["elf", "pe"])
def test_a_damaged_library_is_read_or_refused(data):
    refused = 0
    for mutant in damaged(data, 1, 4000):
        try:
            read(mutant)
        except Malformed:
            refused += 1
    assert 400 < refused < 4000


@pytest.mark.parametrize("data", [extension(gpu_code=CODE), DLL], ids=["elf", "pe"])
def test_a_library_that_is_cut_off_is_always_refused(data):
    for size in range(4, len(data), 37):
        with pytest.raises(Malformed):
            read(data[:size])


def test_a_damaged_zip_is_read_or_refused(tmp_path):
    wheel, refused = make_wheel(tmp_path, "a", "1", files={"a/_C.so": compile_c("int x;", "-s")}), 0
    for mutant in damaged(wheel.read_bytes(), 2, 1500):
        wheel.write_bytes(mutant)
        try:
            with open_wheel(wheel, "a.whl") as archive:
                of_wheel(archive, archive.namelist(), tmp_path)
        except WheelfitError:
            refused += 1
    assert 300 < refused < 1500


@pytest.mark.slow
def test_memory_for_a_library_of_a_gigabyte(world):
    """One container whose cubin fills the file."""
    size, small = 1 << 30, bytearray(extension(gpu_code=container("sm_86")))
    table, count = struct.unpack_from("<Q", small, 40)[0], struct.unpack_from("<H", small, 60)[0]
    start = small.index(container("sm_86"))
    (entry,) = (
        at for at in range(table, table + 64 * count, 64) if struct.unpack_from("<Q", small, at + 24)[0] == start
    )
    struct.pack_into("<QQ", small, entry + 24, len(small), 80 + size)
    head = bytearray(container("sm_86")[:80])
    struct.pack_into("<Q", head, 8, 64 + size)
    struct.pack_into("<Q", head, 24, size)
    wheel = make_wheel(world.folder, "huge", "1.0")
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("huge/_C.so", "w") as file,
    ):
        file.write(small + head)
        for _ in range(size >> 24):
            file.write(bytes(1 << 24))
    world.share_torch()
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
    result = run([sys.executable, "-c", measure, *WHEELFIT, "inspect", wheel, "--gpu", "8.6"], world.variables, 0)
    assert "cubins 86" in result.out and int(result.out.split()[-1]) * 1024 < 200e6
