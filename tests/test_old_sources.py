"""Repairs of old source code, the compilers that are fetched, and what a build keeps for the next."""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from packaging.version import Version

from tests.support.market import have_torch
from tests.support.projects import write_files
from tests.support.sources import CPP, needs_nvcc, tree, write_tree
from tests.support.world import snapshot
from wheelfit.build.repairs import Repairs
from wheelfit.build.tree import patches_for
from wheelfit.catalog.load import load_catalog
from wheelfit.inside.build_flags import with_archs
from wheelfit.target.model import Torch

OWN_TOOLS = "--no-build-isolation"
WITH_NINJA = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def repaired(folder, name, text, torch="2.14.1"):
    (folder / name).write_bytes(text)
    Repairs(folder, patches_for(folder, Torch(Version(torch)), load_catalog())).by_pattern()
    return (folder / name).read_bytes()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] { y.type(), 1; });', ("x.type", "x.scalar_type")),
        ('AT_DISPATCH_ALL_TYPES_AND(\r\n  at::kHalf,\r\n  xs[0]->type() , "f", g);', ("type()", "scalar_type()")),
        ('AT_DISPATCH_ALL_TYPES(x.type().scalarType(), "f", g); f(x.type(), 1);', ("", "")),
        ("#define C(x) AT_CHECK(x.type().is_cuda()) // \xe9", ("AT_CHECK", "TORCH_CHECK")),
        ("#ifndef AT_CHECK\n#define AT_CHECK(...) TORCH_CHECK(__VA_ARGS__)\n#endif", ("", "")),
        ("#include <THC/THCAtomics.cuh>\n// #include <THC/THC.h>", ("", "")),
        ("THCudaCheck(cudaGetLastError());", ("THCudaCheck", "C10_CUDA_CHECK")),
        ("p = THCudaMalloc(state, n);", ("THCudaMalloc(state, ", "c10::cuda::CUDACachingAllocator::raw_alloc(")),
        ('THArgCheck(f(a, 2) > 0, 5, "no");', ("THArgCheck(f(a, 2) > 0, 5,", "TORCH_CHECK(f(a, 2) > 0,")),
        ("void THCudaBlas_Sgemv(THCState *state, char t); void THFloatBlas_gemm(char ta, char tb);", ("", "")),
        ("#define THCudaBlas_Sgemm(state, ...) own(__VA_ARGS__)\nTHCudaBlas_Sgemv('t', m, n);", ("", "")),
    ],
)
def test_only_the_fault_is_repaired(tmp_path, old, new):
    assert repaired(tmp_path, "a.cu", old.encode("latin-1")) == old.replace(*new).encode("latin-1")
    assert repaired(tmp_path, "a.cu", old.encode("latin-1"), torch="1.4.0") == old.encode("latin-1")


def test_the_diff_brings_the_header_that_a_repair_needs(tmp_path):
    for folder in ("copy", "own"):
        write_files(tmp_path / folder, {"src/a.cu": "THCudaBlas_Sdot(state, n); THFloatBlas_dot(n);"})
    repairs = Repairs(tmp_path / "copy", patches_for(tmp_path, Torch(Version("1.8.1")), load_catalog()))
    repairs.by_pattern()
    subprocess.run(["patch", "-p1", "--binary"], input=repairs.diff(), cwd=tmp_path / "own", check=True)
    calls = "th_blas::dot(at::kCUDA, n); th_blas::dot(at::kCPU, n);"
    assert (tmp_path / "own/src/a.cu").read_text() == f'#include "wheelfit_th_blas.h"\n{calls}'
    assert "namespace th_blas" in (tmp_path / "own/src/wheelfit_th_blas.h").read_text()


def test_an_edit_has_its_line_in_the_users_own_file(tmp_path):
    (tmp_path / "a.cu").write_text("#include <THC/THC.h>\nTHCudaCheck(error);")
    repairs = Repairs(tmp_path, patches_for(tmp_path, None, load_catalog()))
    repairs.by_pattern()
    assert [edit.line for edit in repairs.edits] == [1, 2]


def gencode(virtual, real=None):
    return f"-gencode=arch=compute_{virtual},code={real or f'sm_{virtual}'}"


PLAIN_80 = f"{gencode(80)} {gencode(80, 'compute_80')}"


@pytest.mark.parametrize(
    ("own", "archs", "expected"),
    [
        (f"-gencode arch=compute_35,code=sm_35 -O3 -arch=sm_52 {gencode('90a')}", "80", f"-O3 {PLAIN_80}"),
        (f"-arch=sm_52 {gencode('90a')}", "80 90", f"{gencode('90a')} {PLAIN_80}"),
        (gencode(90), "80 90a", f"{gencode(80)} {gencode('90a')} {gencode(80, 'compute_80')}"),
        (gencode("90a"), "90a", None),
        (gencode("100f"), "103", None),
        (gencode("120f"), "120 121", None),
        (gencode("100f", "sm_100"), "100 103", None),
        (gencode("90a", "[sm_90a,compute_90a]"), "90", None),
        ("-arch=compute_90a -code=sm_90a", "90", None),
        ("--gpu-architecture sm_90a", "90", None),
        ("-arch compute_90a -code sm_90a", "80", PLAIN_80),
        (gencode("100f"), "103a", f"{gencode('100f')} {gencode('103a')}"),
        (gencode("100a"), "103", f"{gencode(103)} {gencode(103, 'compute_103')}"),
        (gencode("100f", "sm_103"), "100", f"{gencode(100)} {gencode(100, 'compute_100')}"),
        (gencode("100f"), "101 120f", f"{gencode(101)} {gencode('120f')} {gencode(101, 'compute_101')}"),
    ],
)
def test_a_setups_own_archs_give_way_but_for_a_wanted_chip_or_family(own, archs, expected):
    assert with_archs(own.split(), archs.split()) == (expected or own).split()


@needs_nvcc
@pytest.mark.slow
def test_an_arch_keeps_its_suffix_and_nvcc_its_host_compiler(acme):
    files = tree() | {"kernel.cu": '__global__ void hopper() { asm volatile("wgmma.fence.sync.aligned;"); }\n'}
    files["setup.py"] = "import os; os.environ['CC'] = 'absent'" + files["setup.py"]
    source = write_tree(acme.world, files)
    result = acme.wheelfit("build", source, OWN_TOOLS, TORCH_CUDA_ARCH_LIST="9.0a", CXX="g++", PATH=WITH_NINJA)
    assert [binary["cubins"] for binary in result.json["binaries"]] == [["90a"]]


@needs_nvcc
@pytest.mark.parametrize(
    ("listed", "gpus", "said"),
    [
        ("8.0;9.0;9.0a 10.0f+PTX", (), "for sm_80 sm_90 sm_90a sm_100f,"),
        ("Ampere;9.0a;12.0a", ("--gpu", "H100", "--gpu", "A100"), "for sm_80 sm_90a,"),
        ("8.6a", (), "cannot compile for sm_86a"),
    ],
)
def test_the_suffixes_of_the_arch_list(world, listed, gpus, said):
    have_torch(world, "2.11.0", "cu130")
    source = write_tree(world, tree())
    result = world.wheelfit(
        "build", source, *gpus, "--dry-run", TORCH_CUDA_ARCH_LIST=listed, code=int("cannot" in said)
    )
    assert said in result.json.get("would_compile", result.said)


@pytest.mark.slow
def test_the_edits_are_listed_and_their_diff_applies(acme):
    old = "#define TORCH_CHECK(x)\r\nfloat most() { AT_CHECK(1); return FLT_MAX; }\r\n" + CPP.rstrip()
    old += "\n#define TORCH_CHECK_EQ(a, b)\nvoid same() { CHECK_EQ(1, 1); }"
    source = write_tree(acme.world, tree("False", cuda=False) | {"ops.cpp": old})
    before = snapshot(source)
    result = acme.world.wheelfit("build", source, OWN_TOOLS)
    assert {(edit["file"], edit["line"]) for edit in result.json["repairs"]} == {
        ("ops.cpp", 1), ("ops.cpp", 2), ("ops.cpp", 7), ("setup.py", 9)
    }  # fmt: skip
    assert snapshot(source) == before
    subprocess.run(result.said.rpartition("your own copy: ")[2].splitlines()[0], shell=True, check=True)
    assert acme.world.wheelfit("build", source, OWN_TOOLS).json["repairs"] == []


@pytest.mark.slow
def test_a_second_build_compiles_only_what_changed_and_a_precompiled_header_changes_nothing(acme):
    """The header is a small one with the name of torch's."""
    world, files = acme.world, tree("False", cuda=False)
    header = world.write(
        "system/torch/script.h", "#pragma once\n#ifndef FACTOR\n#define FACTOR 2\n#endif\nint clash();\n"
    )
    starts = {"a": "", "b": "", "c": "", "own": "#define FACTOR 3\n", "clash": "#if 0\n"}
    for name, start in starts.items():
        end = "#endif\n#define FACTOR 4\nstatic float clash;\n" if name == "clash" else ""
        files[f"{name}.cpp"] = (
            f'{start}#include <torch/script.h>\n{end}extern "C" int f_{name}() {{ return FACTOR; }}\n'
        )
    sources = ["ops.cpp", *(f"{name}.cpp" for name in starts)]
    setup = files["setup.py"].replace('CppExtension, ["ops.cpp"]', f"CppExtension, {sources}")
    files["setup.py"] = setup.replace("**flags)", f"include_dirs=[{str(header.parents[1])!r}], **flags)")

    def build():
        result = acme.world.wheelfit("build", write_tree(world, files), OWN_TOOLS, "-j1", PATH=WITH_NINJA)
        log = Path(result.json["log"]).read_text()
        acme.world.wheelfit("install", result.json["wheel"], "--no-check", "--force-reinstall")
        values = world.evaluate(f"import acme_ops; print([acme_ops.library['f_' + n]() for n in {list(starts)}])")
        return log.count("with a precompiled header"), log.count("unchanged since"), values

    assert build() == (3, 0, "[2, 2, 2, 3, 4]")
    files["a.cpp"] = files["a.cpp"].replace("return FACTOR", "return 7")
    assert build() == (1, 5, "[7, 2, 2, 3, 4]")
    header.write_text(header.read_text().replace("FACTOR 2", "FACTOR 5"))
    assert build() == (3, 2, "[7, 5, 5, 3, 4]")


REDIST = "developer.download.nvidia.com/compute/cuda/redist"
NVCC = """#!/bin/sh
case "$*" in --version) echo release {},;; --list*) echo sm_80;; *-linux-gnu-g++*) ;; *) {};; esac
"""
TOO_NEW = "echo '#error -- unsupported GNU version! gcc versions later than 9 are not supported!'; exit 1"


def publish_archives(world):
    manifest = {"release_date": "2022-10-03"}
    for part, (name, text) in {
        "cuda_nvcc": ("bin/nvcc", NVCC.format("11.8", ":")),
        "cuda_cudart": ("include/cuda_runtime.h", ""),
    }.items():
        stem = f"{part}-linux-x86_64-11.8.89-archive"
        world.write(f"made/{stem}/{name}", text).chmod(0o755)
        archive = world.write(f"served/{REDIST}/{part}/linux-x86_64/{stem}.tar.xz", "")
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(world.folder / "made" / stem, stem)
        entry = {"relative_path": f"{part}/linux-x86_64/{archive.name}", "size": str(archive.stat().st_size)}
        manifest[part] = {"linux-x86_64": entry | {"sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}}
    world.write(f"served/{REDIST}/redistrib_11.8.0.json", json.dumps(manifest))
    return archive


@pytest.fixture
def build_for_cuda_11(world):
    have_torch(world, "2.1.2", "cu118")
    source = write_tree(world, tree())
    path = f"{world.folder / 'bin'}:/usr/bin:/bin"
    return lambda **more: world.wheelfit("build", source, "--gpu", "8.0", "--dry-run", PATH=path, **more)


def test_nvcc_comes_from_nvidias_archives_by_hash_and_the_headers_by_range(world, build_for_cuda_11):
    archive, files = publish_archives(world), {"nvidia/cusparse/include/cusparse.h": "", "a.so": os.urandom(4 << 20)}
    world.publish("cuda-toolkit", "11.8.0", ["nvidia-cusparse-cu11; extra == 'cusparse'"], extras=["cusparse"])
    world.publish("nvidia-cusparse-cu11", "11.7", files=files)
    sound = archive.read_bytes()
    archive.write_bytes(sound + b"x")
    assert build_for_cuda_11(code=1).causes() == ["hash-mismatch"]
    archive.write_bytes(sound)
    assert "nvcc 11.8" in build_for_cuda_11().json["would_compile"]
    assert list(world.folder.glob("cache/**/cusparse.h"))
    assert sum(seen.sent for seen in world.server.asked_for("nvidia_cusparse")) < 1 << 20
    world.server.seen.clear()
    assert build_for_cuda_11().code == 0 and world.server.seen == []


def test_source_that_demands_torchs_very_nvcc_does_not_get_a_near_one(world, build_for_cuda_11):
    publish_archives(world)
    world.write("near/include/cuda_runtime.h", "")
    near = world.write("near/bin/nvcc", NVCC.format("11.7", ":"))
    near.chmod(0o755)
    (world.folder / "bin").mkdir(exist_ok=True)
    (world.folder / "bin/nvcc").symlink_to(near)
    assert "nvcc 11.7" in build_for_cuda_11().json["would_compile"]
    world.write("source/apex/normalization/__init__.py", "")
    assert "nvcc 11.8" in build_for_cuda_11().json["would_compile"]
    assert "unset CUDA_HOME" in build_for_cuda_11(code=1, CUDA_HOME=world.folder / "near").said


def test_mambas_kernel_is_asked_for(tmp_path):
    (tmp_path / "mamba_ssm").mkdir()
    patches = patches_for(tmp_path, None, load_catalog())
    assert any(patch.variables.get("MAMBA_KEEP_CUDA_BUILD") == "TRUE" for patch in patches)


COSPI = "echo '/usr/include/bits/mathcalls.h(79): error: exception specification is incompatible'; exit 1"
PACKS = """for word; do case $word in *.cu) grep -q '<functional>' $word || exit 0;; esac; done
echo '/usr/include/c++/11/bits/std_function.h:435:145: error: parameter packs not expanded with ...'; exit 1"""


@pytest.mark.parametrize(
    ("release", "trial", "advice", "fetched"),
    [
        ("11.8", TOO_NEW, "g++-9", 9),
        ("11.8", COSPI, "micromamba", 11),
        ("11.5", PACKS, "g++-10", 10),
        ("11.4", TOO_NEW.replace("9", "11"), "g++-10", 10),
    ],
    ids=["too new", "glibc", "functional", "too new for an early nvcc"],
)
def test_a_compiler_that_nvcc_fails_with_gives_way_to_conda_forges(
    world, build_for_cuda_11, release, trial, advice, fetched
):
    world.write("kit/include/cuda_runtime.h", "")
    world.write("kit/include/crt/host_config.h", "#error -- gcc versions later than 12 are not supported!")
    world.write("bin/g++", "#!/bin/sh\necho 11").chmod(0o755)
    world.write("kit/bin/nvcc", NVCC.format(release, trial)).chmod(0o755)
    assert advice in build_for_cuda_11(code=1, CUDA_HOME=world.folder / "kit").said
    make = 'mkdir -p "$5/bin" "$5/x/sysroot/usr/include"; echo "$*" > "$5/bin/x86_64-conda-linux-gnu-g++"'
    world.write("bin/micromamba", f"#!/bin/sh\n{make}").chmod(0o755)
    build_for_cuda_11(CUDA_HOME=world.folder / "kit")
    assert f"gxx_impl_linux-64={fetched} " in next(world.folder.glob("cache/**/*-g++")).read_text()
