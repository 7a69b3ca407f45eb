"""Packages with a way to the GPU of their own. The stand-ins are small libraries, laid out like the real ones."""

import shlex
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.quick.test_scenarios import versions
from tests.support.market import ANY_LINUX, have_torch, torch_files
from tests.support.native import compile_c, container
from tests.support.pe import dll
from wheelfit.binary.loader import Loader
from wheelfit.binary.model import Code
from wheelfit.fit.gpu import coverage
from wheelfit.target.model import Gpu
from wheelfit.target.nvidia_libraries import nvidia_file

ARCHS = ("sm_75", "sm_80", "sm_90", "sm_120")
CUDA_12 = "libcublas.so.12 libcufft.so.11 libcudart.so.12"
CUDA_13 = "libcublas.so.13 libcufft.so.12 libcudart.so.13"
COLAB = "--torch 2.7.1+cu126 --gpu T4 --driver 550.54.15"
NEW = "--torch 2.11.0+cu130 --gpu H100 --driver 580.65.06"
WINDOWS = "--platform windows --torch 2.7.1+cu128 --gpu 4090 --driver 572.16"


def stub(soname):
    return compile_c("", "-nostdlib", f"-Wl,-soname,{soname}")


@cache
def library(links="", opens="", codes=ARCHS, runpath=None):
    source = "".join(f'const char name{number}[] = "{name}";' for number, name in enumerate(opens.split()))
    if codes:
        code = ",".join(map(str, container(*codes)))
        source += f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{code}}};'
    with tempfile.TemporaryDirectory() as folder:
        stubs = [Path(folder, name) for name in links.split()]
        for path in stubs:
            path.write_bytes(stub(path.name))
        return compile_c(source, "-nostdlib", *map(str, stubs), *([f"-Wl,-rpath,{runpath}"] if runpath else []))


def plain():
    return library(codes=())


def runtime(links, cuda=None):
    """Like onnxruntime-gpu: a module that loads anywhere, and providers that are opened on first use."""
    files = {
        "runtime/__init__.py": "gpu = 1",
        "runtime/capi/state.abi3.so": plain(),
        "runtime/capi/libproviders_cuda.so": library(links),
        "runtime/capi/libproviders_tensorrt.so": library(f"{links} libnvinfer.so.10", codes=()),
    }
    requires = []
    if cuda:
        suffix = "-cu12" if cuda == 12 else ""
        requires = [f"nvidia-{name}{suffix}; extra == 'cuda'" for name in ("cufft", "cuda-runtime")]  # and no cuBLAS
        requires.append(f"nvidia-cudnn-cu{cuda}; extra == 'cudnn'")
    return {"requires": requires, "files": files, "tag": ANY_LINUX, "extras": ["cuda", "cudnn"]}


def stock(indexes):
    def publish(name, version, requires=(), tag=ANY_LINUX, **files):
        module = name.partition("-")[0]
        files = {f"{module}/{path}.{'dll' if 'win' in tag else 'so'}": data for path, data in files.items()}
        indexes.publish(name, version, requires, files={f"{module}/__init__.py": "", **files}, tag=tag)

    for name in ("cublas", "cufft", "cuda-runtime"):
        indexes.publish(f"nvidia-{name}", "13.0")
        indexes.publish(f"nvidia-{name}-cu12", "12.0")
    for name in ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "nvidia-nccl-cu12", "nvidia-nccl-cu13"):
        indexes.publish(name, "9.0")
    indexes.publish("runtime", "3.0", files={"runtime/__init__.py": "cpu = 1"})
    indexes.publish("runtime-gpu", "1.0", **runtime(f"{CUDA_12} libcudnn.so.8"))
    indexes.publish("runtime-gpu", "2.0", **runtime(f"{CUDA_12} libcudnn.so.9", 12))
    indexes.publish("runtime-gpu", "3.0", **runtime(f"{CUDA_13} libcudnn.so.9", 13))
    for version, cuda in (("2.0", 12), ("3.0", 13)):
        provider = dll({f"cublasLt64_{cuda}.dll": [], "cudnn64_9.dll": []}, gpu_code=container(*ARCHS))
        publish("runtime-gpu", version, tag="py3-none-win_amd64", state=dll({}), provider=provider)

    # Like ctranslate2 and xgboost: one library for both devices, with the CUDA runtime linked in.
    publish("translate", "1.0", libtranslate=plain())
    publish("translate", "2.0", ["nvidia-nccl-cu13; extra == 'many'"], libtranslate=library(opens="libcublas.so.12"))
    indexes.publish("whisper", "1.0", ["translate", "runtime"])
    publish("boost", "1.0", libboost=library(codes=("sm_60", "sm_75", "compute_90@8.7")))
    publish("boost", "2.0", libboost=library(codes=("sm_75", "compute_90@9.0")))
    publish("trees", "1.0", ["nvidia-nccl-cu12"], libtrees=library(codes=("sm_75", "compute_90@8.7")))
    publish("trees", "2.0", ["nvidia-nccl-cu13"], libtrees=library(codes=("sm_75", "compute_90@9.0")))

    # Like tensorflow, whose extra brings CUDA 12.
    with_cuda = [f"nvidia-{name}-cu12; extra == 'and-cuda'" for name in ("cublas", "cudnn")]
    flow = {"flow/__init__.py": "", "flow/libflow.so": library(opens="libcublas.so.12 libcudnn.so.9")}
    indexes.publish("flow", "1.0", with_cuda, files=flow, tag=ANY_LINUX, extras=["and-cuda"])

    by_cuda = {"cuda118": library("libcudart.so.11.0"), "cuda126": library(CUDA_12, codes=("sm_75", "sm_80"))}
    publish("bits", "1.0", ["torch"], libbits_cpu=plain(), libbits_cuda128=library(CUDA_12), **by_cuda)
    publish("oldbits", "1.0", libbits_cpu=plain(), libbits_cuda128=library(CUDA_12), **by_cuda)
    publish("cupy-cuda12x", "1.0", core=plain(), fft=library("libcufft.so.11", codes=()), cub=library())
    publish("cupy-cuda13x", "1.0", core=plain(), fft=library("libcufft.so.12", codes=()), cub=library())
    indexes.publish_sdist("cupy", "1.0")
    indexes.publish_sdist("cupy-cuda12x", "0.1")
    indexes.publish("cluster", "1.0", ["cupy-cuda12x"])
    publish("index-cu12", "1.0", ["nvidia-cublas-cu12"], libindex=library("libcublas.so.12"))
    publish("plugin-cu12", "1.0", libplugin=library("libcublas.so.12", runpath="$ORIGIN/../nvidia/cublas/lib"))
    for cuda, links in ((12, CUDA_12), (13, CUDA_13)):
        publish(f"arrays-cuda{cuda}", "1.0", [f"nvidia-cudnn-cu{cuda}"], libplugin=library(f"{links} libcudnn.so.9"))
    plugins = [f"arrays-cuda{cuda}; extra == 'cuda{cuda}'" for cuda in (12, 13)]
    indexes.publish("jaxlike", "0.9")
    indexes.publish("jaxlike", "1.0", plugins, extras=["cuda12", "cuda13"])
    publish("solver", "1.0", _solver=library(CUDA_12))

    # Like torchao, whose kernels are optional.
    indexes.publish("quant", "0.1")
    indexes.publish("quant", "1.0")
    publish("quant", "1.0", _C=library(f"libtorch_cuda.so {CUDA_13}"))

    # Like sgl-kernel, which does not require torch, and has one module that does not link it.
    kernels = {"kernel/sm90/ops.abi3.so": library(f"libtorch_cuda.so {CUDA_12}"), "_talk.abi3.so": library(CUDA_12)}
    indexes.publish("kernel", "1.0", files={"kernel/__init__.py": "", **kernels}, tag=ANY_LINUX)


@pytest.fixture
def machine(machine_with, monkeypatch):
    """It has no CUDA of its own, whatever the machine that runs the tests has."""
    monkeypatch.setattr("wheelfit.binary.loader._SYSTEM_FOLDERS", ())
    monkeypatch.setattr(Loader, "_cached", {})
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    machine = machine_with()
    stock(machine.indexes)
    return machine


PLANS = [
    (f"runtime-gpu {COLAB}", "runtime-gpu==2.0", "Import torch before"),
    (f"runtime-gpu {NEW}", "runtime-gpu==3.0", ""),
    (f"runtime-gpu {WINDOWS}", "runtime-gpu==2.0", "cublaslt64_12.dll"),
    ("runtime-gpu --torch 2.7.1+cu126", "runtime-gpu==2.0", "is for CUDA 13"),
    ("runtime-gpu --torch 2.3.1+cu121", "runtime-gpu==1.0", "libcudnn.so.9"),
    ("runtime-gpu", "runtime-gpu==3.0", "install 'runtime-gpu[cuda,cudnn]'"),
    (
        "runtime-gpu --gpu A100 --driver 570.86.10",
        "runtime-gpu==2.0 nvidia-cublas-cu12==12.0 nvidia-cufft-cu12==12.0 nvidia-cuda-runtime-cu12==12.0 "
        "nvidia-cudnn-cu12==9.0",
        "",
    ),
    (f"runtime-gpu whisper {NEW}", "runtime-gpu==3.0 whisper==1.0 translate==2.0", "install nvidia-cublas-cu12"),
    (f"boost {COLAB}", "boost==1.0", "boost 1.0 can use the GPU"),
    (f"boost>=2 {COLAB}", "boost==2.0", "CPU only"),
    ("boost --gpu P100", "boost==1.0", "has no code for P100"),
    (f"boost {NEW}", "boost==2.0", ""),
    (f"trees {COLAB}", "trees==1.0 nvidia-nccl-cu12==9.0", "trees 1.0 can use the GPU"),
    (f"trees==1.0 {NEW}", "trees==1.0 nvidia-nccl-cu12==9.0", ""),
    (f"trees {NEW}", "trees==2.0 nvidia-nccl-cu13==9.0", ""),
    (f"flow {NEW}", "flow==1.0", "CPU only"),
    (f"flow[and-cuda] {COLAB}", "flow==1.0 nvidia-cublas-cu12==12.0 nvidia-cudnn-cu12==9.0", ""),
    (f"boost {COLAB} --require-gpu", "boost==1.0", "needs driver 580"),
    (f"bits {COLAB}", "bits==1.0", ""),
    ("bits --torch 2.8.0+cu129 --gpu 5090", "bits==1.0", "that for 12.8 was judged"),
    ("bits --torch 2.8.0+cpu", "bits==1.0", ""),
    (f"cupy-cuda12x {NEW}", "cupy-cuda13x==1.0", "in place of cupy-cuda12x"),
    (f"cupy {COLAB}", "cupy-cuda12x==1.0", ""),
    (f"cluster {NEW}", "cluster==1.0 cupy-cuda13x==1.0", "stands in for cupy-cuda12x"),
    (f"index-cu12 {NEW}", "index-cu12==1.0 nvidia-cublas-cu12==12.0", ""),
    (f"plugin-cu12 {NEW}", "plugin-cu12==1.0 nvidia-cublas-cu12==12.0", ""),
    (f"plugin-cu12 {COLAB}", "plugin-cu12==1.0", ""),
    (f"jaxlike[cuda12] {NEW}", "jaxlike==1.0 arrays-cuda13==1.0 nvidia-cudnn-cu13==9.0", "in place of jaxlike[cuda12]"),
    (f"quant {COLAB}", "quant==1.0", "was built for CUDA 13"),
    (f"kernel {COLAB}", "kernel==1.0", ""),
]


@pytest.mark.parametrize(("ask", "plan", "said"), PLANS, ids=[row[0] for row in PLANS])
def test_the_release_that_can_use_the_gpu_is_planned(machine, ask, plan, said):
    result = machine.wheelfit("install", "--dry-run", *shlex.split(ask))
    assert (result.code, result.plan) == (0, versions(plan)), result.said
    assert said in result.said


REFUSALS = [
    (f"runtime-gpu==2.0 {NEW}", "cuda-runtime-mismatch"),
    (f"runtime-gpu==1.0 {COLAB}", "cuda-runtime-mismatch"),
    ("runtime-gpu --torch 2.7.1+cu126 --gpu V100", "arch-not-built"),
    ("runtime-gpu==3.0 --gpu A100 --driver 570.86.10", "driver-too-old"),
    ("runtime-gpu==1.0 --gpu A100", "cuda-runtime-mismatch"),
    (f"whisper {NEW} --require-gpu", "cuda-runtime-mismatch"),
    (f"bits {NEW}", "cuda-runtime-mismatch"),
    ("bits --torch 2.7.1+cu126 --gpu H100", "arch-not-built"),
    (f"oldbits {NEW}", "cuda-runtime-mismatch"),
    ("flow[and-cuda] --torch 2.7.1+cu126 --gpu V100", "arch-not-built"),
    (f"solver {NEW}", "cuda-runtime-mismatch"),
    ("kernel --torch 2.9.1+cu130 --gpu GB10", "cuda-runtime-mismatch"),
]


@pytest.mark.parametrize(("ask", "cause"), REFUSALS)
def test_a_package_with_no_way_to_the_gpu_is_refused(machine, ask, cause):
    result = machine.wheelfit("install", "--dry-run", *shlex.split(ask))
    assert result.code == 1 and cause in result.causes(), result.said


def test_a_pin_on_a_release_for_another_cuda_gets_the_command_for_one_that_fits(machine):
    have_torch(machine, "2.11.0", "cu130")
    machine.indexes.publish("runtime-gpu", "2.1", **runtime(f"{CUDA_12} libcudnn.so.9", 12))
    refused = machine.wheelfit("install", "runtime-gpu==2.0")
    assert refused.causes() == ["cuda-runtime-mismatch"]
    assert not any(path.endswith("2.0-py3-none-manylinux1_x86_64.whl") for path in machine.indexes.seen)
    offered = shlex.split(refused.json["alternatives"][0]["command"])[1:]
    assert machine.wheelfit(*offered).plan == {"runtime-gpu": "3.0"}


def test_an_extra_whose_libraries_would_overwrite_torchs_is_refused(machine):
    result = machine.wheelfit("install", "--dry-run", "flow[and-cuda]", *NEW.split())
    assert result.code == 1
    assert "requires nvidia-cudnn-cu12, whose files clash with those of nvidia-cudnn-cu13" in result.said


@pytest.mark.parametrize(("last_that_fits", "taken", "most_read"), [(14, "14.0", 7), (7, "20.0", 6)])
def test_the_search_for_a_release_that_can_use_the_gpu_halves_and_ends(machine, last_that_fits, taken, most_read):
    for number in range(1, 21):
        ptx = "compute_90@8.7" if number <= last_that_fits else "compute_90@9.0"
        files = {"sim/__init__.py": "", "sim/libsim.so": library(codes=("sm_75", ptx))}
        machine.indexes.publish("sim", f"{number}.0", files=files, tag=ANY_LINUX)
    assert machine.wheelfit("install", "--dry-run", "sim", *COLAB.split()).plan == {"sim": taken}
    assert len({path for path in machine.indexes.seen if path.endswith(".whl")}) <= most_read


def test_no_installed_package_moves_for_a_release_that_can_use_the_gpu(machine):
    files = {"boost/__init__.py": "", "boost/libboost.so": library(codes=("sm_75", "compute_90@8.7"))}
    machine.indexes.publish("boost", "1.5", ["base<2"], files=files, tag=ANY_LINUX)
    machine.indexes.publish("base", "1.0")
    machine.have("base", "2.0")
    words = ["install", "boost", "--gpu", "T4", "--driver", "550.54.15"]
    assert machine.wheelfit(*words).plan == {"boost": "2.0"}
    assert machine.wheelfit(*words).plan == {}


@pytest.mark.parametrize(
    ("others", "count", "is_partial"), [("sm_90a", 6, False), ("sm_90", 6, True), ("sm_90a", 60, True)]
)
def test_source_files_for_other_chips_are_no_gap(others, count, is_partial):
    containers = {frozenset([Code(80, "")]): 5, frozenset([Code(90, others.removeprefix("sm_90"))]): count}
    assert coverage(containers, Gpu("A100", (8, 0)), "12.8", None).is_partial is is_partial


def test_a_gpu_with_source_files_of_its_own_does_not_lack_those_of_the_next():
    turing, ampere = Code(75, ""), Code(80, "")
    containers = {frozenset([turing, ampere]): 3, frozenset([ampere]): 14}
    assert coverage(containers, Gpu("T4", (7, 5)), "12.8", None).is_partial
    assert not coverage({**containers, frozenset([turing]): 7}, Gpu("T4", (7, 5)), "12.8", None).is_partial


def install_cuda_12(folder, monkeypatch):
    for name in (*CUDA_12.split(), "libcudnn.so.9"):
        (folder / name).write_bytes(stub(name))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))


def test_the_machines_own_cuda_counts(machine, monkeypatch, tmp_path):
    have_torch(machine, "2.11.0", "cu130")
    install_cuda_12(tmp_path, monkeypatch)
    result = machine.wheelfit("install", "runtime-gpu==2.0", "translate")
    assert (result.code, result.causes("warning")) == (0, [])


def test_check_and_inspect_agree_with_install_and_the_fix_mends_it(machine):
    have_torch(machine, "2.7.1", "cu126")
    machine.have("runtime-gpu", "3.0", **runtime(f"{CUDA_13} libcudnn.so.9", 13))
    for words in (["check"], ["check", "runtime-gpu"], ["inspect", "runtime-gpu"]):
        assert machine.wheelfit(*words).causes()[0] == "cuda-runtime-mismatch", words
    assert machine.wheelfit("check", "runtime-gpu", "--fix").plan == {"runtime-gpu": "2.0"}
    assert machine.wheelfit("check", "runtime-gpu").code == machine.wheelfit("inspect", "runtime-gpu").code == 0


def test_an_installed_dependency_that_cannot_use_the_gpu_stays_with_a_warning(machine):
    have_torch(machine, "2.7.1", "cu126")
    machine.have("runtime-gpu", "3.0", **runtime(f"{CUDA_13} libcudnn.so.9", 13))
    machine.indexes.publish("app", "1.0", ["runtime-gpu"])
    result = machine.wheelfit("install", "app")
    assert (result.plan, result.causes("warning")) == ({"app": "1.0"}, ["cuda-runtime-mismatch"])


def test_check_mends_a_sibling_for_another_cuda(machine):
    assert machine.wheelfit("install", "cupy-cuda12x").code == 0
    have_torch(machine, "2.11.0", "cu130")
    assert "wheelfit install cupy-cuda13x" in machine.wheelfit("check").said
    assert machine.wheelfit("check", "--fix").plan == {"cupy-cuda13x": "1.0", "cupy-cuda12x": None}


def test_a_lock_holds_nvidias_libraries_and_sync_holds_it_against_the_driver(machine):
    assert machine.wheelfit("lock", "runtime-gpu", "--gpu", "A100", "--driver", "580.65.06").code == 0
    assert "nvidia-cudnn-cu13" in Path("pylock.toml").read_text()
    assert "driver-too-old" in machine.wheelfit("sync", "--gpu", "A100", "--driver", "550.54.15").causes()
    synced = machine.wheelfit("sync", "--gpu", "A100", "--driver", "580.65.06")
    assert (synced.code, synced.causes("warning")) == (0, [])
    assert machine.wheelfit("check", "--gpu", "A100").code == 0


def test_a_torch_for_another_cuda_comes_with_a_warning_about_what_it_leaves_behind(machine):
    have_torch(machine, "2.7.1", "cu126")
    machine.have("runtime-gpu", "2.0", **runtime(f"{CUDA_12} libcudnn.so.9", 12))
    machine.indexes.publish("torch", "2.11.0", files=torch_files("2.11.0", "cu130"), tag=ANY_LINUX)
    result = machine.wheelfit("install", "torch==2.11.0", "--change-torch", "--dry-run")
    assert result.code == 0 and "wheelfit check runtime-gpu --fix" in result.said, result.said


def test_sync_judges_a_package_that_was_locked_on_a_machine_with_its_own_cuda(machine, monkeypatch, tmp_path):
    have_torch(machine, "2.11.0", "cu130")
    machine.indexes.publish("torch", "2.11.0", files=torch_files("2.11.0", "cu130"), tag=ANY_LINUX)
    install_cuda_12(tmp_path, monkeypatch)
    assert machine.wheelfit("lock", "torch", "runtime-gpu==2.0", "--no-check").code == 0
    assert machine.wheelfit("sync", "--dry-run").code == 0
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert "cuda-runtime-mismatch" in machine.wheelfit("sync", "--dry-run").causes()


def test_a_lock_with_a_sibling_is_not_stale(machine):
    have_torch(machine, "2.11.0", "cu130")
    machine.indexes.publish("torch", "2.11.0", files=torch_files("2.11.0", "cu130"), tag=ANY_LINUX)
    Path("requirements.txt").write_text("cupy-cuda12x\n")
    assert machine.wheelfit("lock", "-r", "requirements.txt").code == 0
    assert machine.wheelfit("lock", "--check").code == 0
    assert machine.wheelfit("sync").plan == {"cupy-cuda13x": "1.0"}


@pytest.mark.parametrize(
    ("name", "cudas"),
    [
        ("libcublasLt.so.12", [12]),
        ("libcudart-9335f6a2.so.11.0", [11]),
        ("libcusparse.so.12", [12, 13]),
        ("cudart64_110.dll", [11]),
        ("cublasLt64_13.dll", [13]),
        ("nvrtc64_120_0.dll", [12]),
        ("nvJitLink_130_0.dll", [13]),
        ("cufft64_11.dll", [12]),
        ("cudnn64_9.dll", []),
    ],
)
def test_a_librarys_name_tells_its_cuda(name, cudas):
    assert nvidia_file(name).cudas == cudas
