"""Judging binaries before they land, with the real torch as the target."""

import io

import pytest

from tests.simgpu import driver_only
from tests.support import acme as vendor
from tests.support.native import ABSENT_FUNCTION, TAG, compile_c, container, extension
from tests.support.pe import dll
from tests.support.sources import needs_cuda_torch
from tests.support.wheels import make_wheel
from wheelfit.binary.read import read_library
from wheelfit.fit.gpu import coverage, judge_driver
from wheelfit.target.model import Driver, Target
from wheelfit.target.nvidia import parse_gpu

OLD_ABI_FUNCTION = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
DESCRIBED = ("--torch", "2.1.2+cu121", "--platform", "linux", "--glibc", "2.28")


def linked_to(tmp_path, soname, version=None):
    """Flags that make a library need another, which then is nowhere; with ``version``, in that version."""
    (script := tmp_path / "versions").write_text(f"{version} {{ stub; }};")
    flags = [f"-Wl,--version-script={script}"] if version else []
    (stub := tmp_path / f"{soname}.stub").write_bytes(compile_c("int stub;", f"-Wl,-soname,{soname}", *flags))
    return {"flags": (str(stub),), "body": "extern int stub; return stub;"}


def inspect(acme, *words, code, **build):
    wheel = make_wheel(acme.world.folder, "acme-ops", "1.0", files=vendor.files(**build), tag=TAG)
    return acme.wheelfit("inspect", wheel, *words, code=code)


@pytest.mark.parametrize(
    ("codes", "gpu", "way"),
    [
        *[("sm_80", "8.9", "native"), ("sm_86", "8.0", "missing"), ("sm_86", "9.0", "missing")],
        *[("sm_50", "5.2", "native"), ("sm_100", "12.0", "missing"), ("sm_120", "12.1", "native")],
        *[("compute_86", "12.0", "jit"), ("compute_86", "8.0", "missing"), ("sm_80 compute_80", "8.6", "native")],
        *[("sm_90a", "9.0", "native"), ("sm_100a", "10.3", "missing"), ("compute_90a", "10.0", "missing")],
        *[("sm_100f", "10.3", "native"), ("compute_100f", "10.3", "jit"), ("compute_100f", "12.0", "missing")],
        *[("sm_80", "8.7", "missing"), ("sm_87", "8.9", "missing"), ("compute_80", "8.7", "jit")],
        *[("sm_101", "11.0", "native"), ("sm_100", "10.1", "missing")],
    ],
)
def test_nvidias_rules(codes, gpu, way):
    library = read_library(io.BytesIO(dll({}, gpu_code=container(*codes.split()))))
    assert coverage(library.containers, parse_gpu(gpu), "12.9", None).way.value == way


@pytest.mark.parametrize(
    ("cuda", "driver", "fits"),
    [
        *[("11.7", Driver("450.80.02"), True), ("11.7", Driver("450.51"), False), ("10.2", Driver("418.87"), False)],
        *[("12.8", Driver("525"), True), ("12.1", Driver("520.61", "11.8"), False), ("13.0", Driver("575.51"), False)],
        ("12.4", Driver("470.57", "12.4"), True),  # a forward-compatible library on an old kernel driver
        *[("14.0", Driver(None, "13.2"), False), ("14.0", Driver("700"), True), ("12.1", Driver(), True)],
    ],
)
def test_the_drivers_floor(cuda, driver, fits):
    assert (list(judge_driver(cuda, "x", "x", Target("3.10", "linux", "x86_64", {}, driver=driver))) == []) == fits


@pytest.mark.parametrize(
    ("codes", "words", "errors", "warnings"),
    [
        (container("sm_75"), ["--gpu", "7.5", "--gpu", "9.0"], ["arch-not-built"], []),
        (container("sm_75", "compute_75@8.1"), ["--gpu", "9.0", "--driver", "530.30"], [], ["arch-not-built"]),
        (container("sm_75", "compute_75@8.1"), ["--gpu", "9.0", "--driver", "525.60.13"], ["driver-too-old"], []),
        (container("sm_90") + container("sm_75") * 2, ["--gpu", "9.0"], [], ["arch-not-built"]),
        (container("sm_90") * 2 + container("sm_75"), ["--gpu", "9.0"], [], []),
        (container("sm_75"), ["--gpu", "9.0", "--ignore", "arch-not-built"], [], ["arch-not-built"]),
        (b"", [], ["built-without-cuda"], []),
    ],
    ids=["one left out", "jit", "ptx too new", "most missing", "some missing", "ignored", "cpu only"],
)
def test_gpu_code(acme, codes, words, errors, warnings):
    result = inspect(acme, *DESCRIBED, *words, gpu_code=codes, code=1 if errors else 0)
    assert (result.causes(), result.causes("warning")) == (errors, warnings)


def test_every_fault_is_reported(acme, tmp_path):
    build = linked_to(tmp_path, "libGL.so.99") | {"symbols": (ABSENT_FUNCTION, OLD_ABI_FUNCTION)}
    assert set(inspect(acme, **build, code=1).causes()) == {"torch-abi-mismatch", "cxx11-abi-mismatch", "system-lib"}
    assert inspect(acme, symbols=(OLD_ABI_FUNCTION,), code=1).causes() == ["cxx11-abi-mismatch"]


@pytest.mark.parametrize(
    ("soname", "version", "cause"),
    [
        ("libcudart.so.9.2", None, "cuda-runtime-mismatch"),
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "system-lib"),
        ("libm.so.6", "GLIBC_2.99", "system-lib"),
        ("libcaffe2.so", None, "torch-abi-mismatch"),
        ("libcuda.so.1", None, None),
    ],
)
def test_needed_libraries(acme, tmp_path, soname, version, cause):
    result = inspect(acme, **linked_to(tmp_path, soname, version), code=1 if cause else 0)
    assert result.causes() == ([cause] if cause else []) and (not cause or (version or soname) in result.said)


@needs_cuda_torch
def test_a_runtime_that_the_loader_finds_is_only_a_warning(acme, tmp_path):
    wheel = make_wheel(
        tmp_path, "acme-ops", "1.0", files=vendor.files(**linked_to(tmp_path, "libcudart.so.9.2")), tag=TAG
    )
    (tmp_path / "libcudart.so.9.2.stub").rename(tmp_path / "libcudart.so.9.2")
    assert acme.wheelfit("inspect", wheel, LD_LIBRARY_PATH=tmp_path).causes("warning") == ["cuda-runtime-mismatch"]


@pytest.mark.slow
def test_a_described_target_says_what_it_could_not_judge(acme, tmp_path):
    result = inspect(acme, *DESCRIBED, symbols=(ABSENT_FUNCTION, OLD_ABI_FUNCTION), code=0)
    assert all(gap in result.said for gap in ("torch's symbols", "libstdc++", "--gpu", "--driver"))
    assert inspect(acme, *DESCRIBED, "--cxx11-abi", "yes", symbols=(OLD_ABI_FUNCTION,), code=1).causes() == [
        "cxx11-abi-mismatch"
    ]
    assert inspect(acme, *DESCRIBED, **linked_to(tmp_path, "libcudart.so.11.0"), code=1).causes() == [
        "cuda-runtime-mismatch"
    ]
    assert inspect(acme, *DESCRIBED, **linked_to(tmp_path, "libm.so.6", "GLIBC_2.32"), code=1).causes() == [
        "system-lib"
    ]
    assert inspect(acme, "--torch", "2.1+cpu", **linked_to(tmp_path, "libc10_cuda.so"), code=1).causes() == [
        "cpu-torch"
    ]
    assert inspect(acme, "--torch", "2.1+cpu", "--gpu", "8.6", code=1).causes() == ["cpu-torch"]


def test_a_windows_wheel(acme):
    library = dll({"c10_cuda.dll": ["f"], "cudart64_110.dll": ["g"]}, gpu_code=container("sm_86"))
    wheel = make_wheel(
        acme.world.folder, "acme-ops", "1.0", files={"acme_ops/_C.pyd": library}, tag="py3-none-win_amd64"
    )
    windows = "inspect", wheel, "--platform", "windows", "--gpu", "8.6", "--torch"
    assert acme.wheelfit(*windows, "1.13.1+cu117").json["binaries"][0]["cuda"] == "11"
    assert acme.wheelfit(*windows, "2.1.0+cu121", code=1).causes() == ["cuda-runtime-mismatch"]
    assert acme.wheelfit("inspect", wheel, code=1).causes() == ["no-prebuilt-wheel"]


@pytest.mark.parametrize(
    ("good", "bad", "code"),
    [("_C.so", "codec.so", 0), ("codec.so", "_C.so", 1), ("one.so", "two.so", 0), (None, "one.so", 1)],
)
def test_an_optional_library_is_a_warning(acme, good, bad, code):
    files = {f"unknown/{bad}": extension(symbols=(ABSENT_FUNCTION,))} | (
        {f"unknown/{good}": extension()} if good else {}
    )
    result = acme.wheelfit("inspect", make_wheel(acme.world.folder, "unknown", "1.0", files=files, tag=TAG), code=code)
    assert result.causes("error" if code else "warning") == ["torch-abi-mismatch"]


def test_a_wheel_may_bring_its_own_libraries_and_symbols(acme, tmp_path):
    helper = compile_c(f'int stub; char own __asm__("{ABSENT_FUNCTION}");', "-Wl,-soname,libhelper.so.1")
    files = vendor.files(symbols=(ABSENT_FUNCTION,), **linked_to(tmp_path, "libhelper.so.1")) | {
        "libs/libhelper-1f.so": helper
    }
    assert acme.wheelfit("inspect", make_wheel(tmp_path, "acme-ops", "1.0", files=files, tag=TAG)).causes() == []


@needs_cuda_torch
@pytest.mark.slow
def test_the_resolver_drops_what_does_not_fit(acme):
    acme.publish("1.0", gpu_code=container("sm_75", "sm_90"))
    acme.publish("2.0", gpu_code=container("sm_75"))
    acme.publish("2.1", gpu_code=container("sm_75"))
    acme.publish("3.0", symbols=(ABSENT_FUNCTION,))
    dry = "install", "acme-ops", "--dry-run"
    assert acme.wheelfit(*dry, "--gpu", "T4").plan == {"acme-ops": "2.1"}
    assert acme.wheelfit(*dry, "--gpu", "T4", "--gpu", "H100").plan == {"acme-ops": "1.0"}
    assert acme.wheelfit(*dry, "--ignore", "torch-abi-mismatch").plan == {"acme-ops": "3.0"}
    refused = acme.wheelfit(*dry, "--gpu", "A100", code=1)
    assert refused.causes() == ["torch-abi-mismatch", "arch-not-built", "arch-not-built"]
    assert all(text in refused.said for text in ("acme-ops 3.0", "acme-ops 2.1", "holds for 2.0", "acme-ops 1.0"))


@needs_cuda_torch
@pytest.mark.slow
def test_visible_gpus_and_target_files_count(acme):
    acme.publish("1.0", gpu_code=container("sm_75", "sm_90"))
    acme.publish("2.0", gpu_code=container("sm_75"))
    dry = "install", "acme-ops", "--dry-run"
    assert acme.wheelfit(*dry, **driver_only("T4:75;H100:90")).plan == {"acme-ops": "1.0"}
    nodes = [acme.world.write(gpu, acme.wheelfit("env", **driver_only(gpu)).out) for gpu in ("T4:75", "H100:90")]
    assert acme.wheelfit(*dry, "--target", nodes[0]).plan == {"acme-ops": "2.0"}
    assert acme.wheelfit(*dry, "--target", nodes[0], "--target", nodes[1]).plan == {"acme-ops": "1.0"}


@needs_cuda_torch
@pytest.mark.slow
def test_torch_is_judged_before_any_candidate(acme):
    acme.publish("1.0", gpu_code=container("sm_30"))
    assert acme.wheelfit("install", "acme-ops", "--gpu", "3.0", code=1).causes() == ["torch-arch-not-built"]
    assert acme.wheelfit("install", "acme-ops", "--driver", "390.46", code=1).causes() == ["driver-too-old"]
    assert acme.world.server.asked_for(".whl") == []
    acme.world.publish("plain", "1.0")
    assert acme.wheelfit("install", "plain", "--gpu", "3.0").json["changed"]


@needs_cuda_torch
@pytest.mark.slow
def test_check_reports_every_fault_of_what_is_installed(acme):
    acme.have("1.0", symbols=(ABSENT_FUNCTION,), gpu_code=container("sm_75"))
    causes = acme.wheelfit("check", "acme-ops", "--gpu", "9.0", "--driver", "390.46", code=1).causes()
    assert sorted(causes) == ["arch-not-built", "driver-too-old", "torch-abi-mismatch"]


def test_an_op_that_passed_overrides_a_prediction(acme):
    """The package supplies the symbol by means that no reader can see."""
    provider = acme.world.write("provider.so", compile_c(f'char own __asm__("{ABSENT_FUNCTION}");'))
    acme.have(
        "1.0", symbols=(ABSENT_FUNCTION,), prelude=f"import ctypes; ctypes.CDLL({str(provider)!r}, ctypes.RTLD_GLOBAL)"
    )
    assert acme.wheelfit("inspect", "acme-ops", code=1).causes() == ["torch-abi-mismatch"]
    assert acme.wheelfit("check", "acme-ops").causes() == []


def test_inspect_takes_a_name_an_address_or_a_library(acme):
    wheel = acme.publish("1.0", gpu_code=container("sm_80", "compute_80"))
    library = acme.world.write("_C.so", vendor.files(gpu_code=container("sm_80", "compute_80"))["acme_ops/_C.so"])
    for subject in ("acme-ops", f"https://{vendor.page()}/{wheel.name}", library):
        (binary,) = acme.wheelfit("inspect", subject).json["binaries"]
        assert [binary["generations"][gpu] for gpu in ("7.5", "8.6", "9.0")] == ["missing", "native", "jit"]
    table = acme.world.plainly("inspect", wheel, "--gpu", "H100").out
    assert [line.split()[3:] for line in table.splitlines() if "Hopper" in line] == [["JIT", "<-", "H100"]]


@pytest.mark.parametrize("damage", ["zip", "library", "not a library"])
def test_inspect_refuses_what_is_damaged(acme, damage):
    library = {"zip": extension(), "library": extension()[:5000], "not a library": b"text"}[damage]
    wheel = make_wheel(acme.world.folder, "acme-ops", "1.0", files={"acme_ops/_C.so": library}, tag=TAG)
    if damage == "zip":
        wheel.write_bytes(wheel.read_bytes()[:-30])
    assert acme.wheelfit("inspect", wheel, code=2).causes() == ["bad-input"]
