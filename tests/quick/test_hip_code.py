"""Reading AMD's GPU code, and judging it. tests/lab/test_amd.py holds the reader against LLVM on real libraries."""

import io
import random
import tracemalloc
from collections import Counter

import pytest

from tests.support.hip import PACKS, bundle, compressed, hip_library, pack_marker, section
from tests.support.pe import dll
from wheelfit.binary.bundles import read_bundles
from wheelfit.binary.contents import Contents, of_files
from wheelfit.binary.read import read_library
from wheelfit.binary.source import BoundedReader, Malformed
from wheelfit.fit.gpu import hip_coverage
from wheelfit.inside.docker_libraries import gpu_code_section
from wheelfit.inside.gpu_code import bundles
from wheelfit.target.amd import amd_gpu

TARGETS = ["gfx803", "gfx90a:xnack+", "gfx90a:sramecc-:xnack-", "gfx1100", "gfx9-4-generic", "gfx11-generic"]
FORMS = {
    "plain": lambda plain: plain,
    **{f"zstd {n}": lambda plain, n=n: compressed(plain, n) for n in (1, 2, 3)},
    **{f"zlib {n}": lambda plain, n=n: compressed(plain, n, method=0) for n in (1, 2, 3)},
}


def read(data):
    return read_bundles(BoundedReader(io.BytesIO(data)), 0, len(data))


def random_section(rng):
    sets = [rng.sample([*TARGETS, "amdgcnspirv"], rng.randint(1, 4)) for _ in range(rng.randint(1, 5))]
    plain = [bundle(*targets, payload=rng.randbytes(rng.randint(1, 6000))) for targets in sets]
    return section(*(rng.choice(list(FORMS.values()))(each) for each in plain)), Counter(map(frozenset, sets))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_in_elf_and_pe(form):
    code = section(FORMS[form](bundle(*TARGETS)), FORMS[form](bundle("amdgcnspirv")))
    expected = {frozenset(TARGETS): 1, frozenset(["amdgcnspirv"]): 1}
    for data in (hip_library(code), dll({}, gpu_code=code, section=b".hip_fat")):
        library = read_library(io.BytesIO(data))
        assert (library.bundles, library.containers) == (expected, {})


def test_any_mixture_is_read_as_it_was_written_and_the_proof_cuts_it_alike():
    for seed in range(60):
        data, expected = random_section(random.Random(seed))
        assert read(data) == expected, seed
        parts = [read(data[at : at + size]) for size, at in bundles(data, 0, len(data))]
        assert sum(map(Counter, parts), Counter()) == expected and len(parts) == expected.total(), seed


def test_damage_is_read_or_named_and_never_crashes():
    noticed = 0
    for seed in range(600):
        rng = random.Random(seed)
        data, expected = random_section(rng)
        data = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(0, len(data), 4096) + rng.randrange(100)
            data[at : at + 4] = rng.choice([b"\xff" * 4, bytes(4), rng.randbytes(4)])
        try:
            noticed += read(bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])) != expected
        except Malformed:
            noticed += 1
    assert noticed > 400


def test_a_bundle_that_unpacks_to_much_is_not_unpacked():
    data = compressed(bundle("gfx1100", payload=bytes(32 << 20)))
    tracemalloc.start()
    found = read(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == {frozenset(["gfx1100"]): 1} and peak < 1 << 20


def test_a_later_form_is_unknown_and_refuses_nothing():
    found = read(section(compressed(bundle("gfx906"), version=4), bundle("gfx1100")))
    assert found == {frozenset(["unknown"]): 1, frozenset(["gfx1100"]): 1}
    assert not hip_coverage(found, amd_gpu("gfx1201")).is_absent


@pytest.mark.parametrize(
    ("targets", "gpu", "label"),
    [
        ("gfx1030", "gfx1031", "missing"),
        ("gfx1100", "gfx1100", "native"),
        ("gfx10-3-generic", "gfx1031", "native"),
        ("gfx11-generic", "gfx1151", "native"),
        ("gfx9-generic", "gfx90a", "missing"),
        ("gfx9-4-generic:xnack+", "gfx950:xnack-", "missing"),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", "missing"),
        ("gfx90a:xnack+", "gfx90a", "native"),
        ("gfx90a", "gfx90a:xnack+", "native"),
        ("gfx942 amdgcnspirv", "gfx1201", "jit"),
        ("gfx942 gfx1100, gfx942, gfx942", "gfx1100", "native"),
        ("gfx1100, gfx942, gfx942", "gfx1100", "partial"),
    ],
)
def test_which_code_runs_where(targets, gpu, label):
    found = Counter(frozenset(each.split()) for each in targets.split(","))
    assert hip_coverage(found, amd_gpu(gpu)).label == label


def test_code_in_kernel_packs(tmp_path, monkeypatch):
    marker = pack_marker(PACKS, "@GFXARCH@.kpack")
    assert read_library(io.BytesIO(dll({}, gpu_code=marker, section=b".kpackrf"))).packs == (PACKS, "@GFXARCH@.kpack")
    path = tmp_path / "lib/a.so"
    path.parent.mkdir()
    path.write_bytes(hip_library(b"scraps", marker=marker))
    in_a_wheel = Contents()
    in_a_wheel.add("a.so", io.BytesIO(path.read_bytes()))
    assert in_a_wheel.has_gpu_code and not in_a_wheel.libraries["a.so"].bundles
    assert gpu_code_section(str(path), hip=True) is None
    assert of_files({"a.so": path}).libraries["a.so"].bundles == {frozenset(): 1}

    (tmp_path / ".kpack").mkdir()
    for name, start in {"torch_gfx1100": b"KPAK", "torch_gfx1201": b"", "blas_gfx942": b"KPAK"}.items():
        (tmp_path / f".kpack/{name}.kpack").write_bytes(start)
    installed = of_files({"a.so": path})
    assert installed.libraries["a.so"].gfx == ["gfx1100"]
    assert Contents.from_json(installed.to_json()) == installed
    monkeypatch.setenv("ROCM_KPACK_PATH", "elsewhere")
    assert not of_files({"a.so": path}).libraries["a.so"].bundles


def test_a_marker_that_is_cut_off():
    marker = pack_marker(PACKS)
    for length in range(1, len(marker)):
        with pytest.raises(Malformed):
            read_library(io.BytesIO(dll({}, gpu_code=marker[:length], section=b".kpackrf")))
