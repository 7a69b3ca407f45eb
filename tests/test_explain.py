"""Test explain. These logs were written for the tests, after the messages of torch, CUDA, pip and the vendors."""

import itertools
import random
import re
import string
import sys
import textwrap

import pytest

from tests.support.world import WHEELFIT, run
from wheelfit import Options, explain_log
from wheelfit.cli.main import parser_for
from wheelfit.explain.fixes import choose_fix, fixes
from wheelfit.explain.rules import cause_fix, recognise, rules

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
MISSING = "ImportError: /env/lib/python3.10/site-packages/mmcv/_ext.so: undefined symbol: "
PARSE_SCHEMA = MISSING + "_ZN5torch3jit17parseSchemaOrNameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
LOGS = [
    (MISSING + "_ZN2at4_ops5zeros4callEN3c108ArrayRefIlEE", "torch-abi-mismatch"),
    (MISSING + "_ZN3c105ErrorC2ENS_14SourceLocationESs", "cxx11-abi-mismatch"),
    (PARSE_SCHEMA, "torch-abi-mismatch"),
    (PARSE_SCHEMA + "\nCXX_FLAGS= -D_GLIBCXX_USE_CXX11_ABI=0 -O2", "cxx11-abi-mismatch"),
    (MISSING + "_ZN3c105ErrorC2ENS_14SourceLocationESs\n-D_GLIBCXX_USE_CXX11_ABI=0", "torch-abi-mismatch"),
    (MISSING + "__cudaPopCallConfiguration", "cuda-runtime-mismatch"),
    (
        "ImportError: DLL load failed while importing _C: Die angegebene Prozedur wurde nicht gefunden.",
        "torch-abi-mismatch",
    ),
    ("OSError: [WinError 127] 找不到指定的程序。", "torch-abi-mismatch"),
    ("OSError: libcusparse.so.11: cannot open shared object file: No such file or directory", "cuda-runtime-mismatch"),
    ("OSError: libcusparse.so.11: cannot open shared object file\nPyTorch: 2.1.0+cpu", "cpu-torch"),
    ("ImportError: libGL.so.1: cannot open shared object file: No such file or directory", "system-lib"),
    (NO_KERNEL, "arch-not-built"),
    (NO_KERNEL + "\nPyTorch version: 2.4.0+cu121\nGPU 0: NVIDIA GeForce RTX 5090", "torch-arch-not-built"),
    (NO_KERNEL + "\nPyTorch version: 2.4.0+cu121\nGPU 0: NVIDIA H100 PCIe", "arch-not-built"),
    ('File "/e/site-packages/torch/nn/functional.py", line 9, in relu\n' + NO_KERNEL, "torch-arch-not-built"),
    (
        "error in k_cuda: invalid device function\nCUDA compiler  CUDA 10.0\nPyTorch 1.4.0+cu101",
        "cuda-runtime-mismatch",
    ),
    ("RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.", "driver-too-old"),
    ("MMCV CUDA Compiler: not available\nPyTorch: 1.13.1+cu117\nCUDA available: True", "built-without-cuda"),
    ("PyTorch version: 2.2.0+cu121\nNvidia driver version: 470.82.01", "driver-too-old"),
    ("PyTorch version: 2.1.2+cu121\nVersions of relevant libraries:\n[pip3] numpy==2.0.1", "numpy-abi"),
    ("ModuleNotFoundError: No module named 'mmcv.runner'", "version-window"),
    ("ModuleNotFoundError: No module named 'flash_attn_2_cuda'", "ops-missing"),
    ("TypeError: FormatCode() got an unexpected keyword argument 'verify'", "python-dependency"),
    (
        "Getting requirements to build wheel ... error\nModuleNotFoundError: No module named 'torch'",
        "toolchain-mismatch",
    ),
    ("Collecting torch-sparse\n  Downloading torch_sparse-0.6.18.tar.gz (209 kB)", "no-prebuilt-wheel"),
    ("RuntimeError: Expected x.is_cuda() to be true, but got false.", "tensor-on-cpu"),
    ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "not-an-install-fault"),
    (
        f"UserWarning: Failed to load image: {PARSE_SCHEMA[13:]}\nRuntimeError: CUDA out of memory.",
        "not-an-install-fault",
    ),
]
SITE = "/opt/v/lib/python3.11/site-packages"
OTHER_TORCH = "undefined symbol: _ZN2at4_ops5zeros4callEv"


def trace(error, *files):
    frames = [f'  File "{file}", line 7, in run\n    step()' for file in ("/srv/job/main.py", *files)]
    return "\n".join(["Traceback (most recent call last):", *frames, error])


def pip_build(error, source="./extern/blur-ops", name="blur_ops"):
    return f"Processing {source}\n  running build_ext\n  {error}\n  ERROR: Failed building wheel for {name}"


def called(line, error):
    return trace(error).replace("step()", line)


def lib(name):
    return f"{SITE}/{name}/core.py"


BUILD = "install ./extern/blur-ops --build"
BUILD_ERRORS = [  # the compiler's line, the cause, the advised command
    ("OSError: CUDA_HOME environment variable is not set.", "toolchain-mismatch", BUILD),
    ("nvcc fatal : Unsupported gpu architecture 'compute_120'", "toolchain-mismatch", BUILD),
    ("host_config.h:9:2: error: #error -- unsupported GNU version!", "toolchain-mismatch", BUILD),
    ("blur.h:2:10: fatal error: cusparse.h: No such file or directory", "toolchain-mismatch", BUILD),
    ("No CMAKE_CUDA_COMPILER could be found.", "toolchain-mismatch", BUILD),
    ("/usr/bin/ld: cannot find -lcudart", "toolchain-mismatch", BUILD),
    ("setup.py: ModuleNotFoundError: No module named 'torch'", "toolchain-mismatch", BUILD),
    ("blur.h:2:10: fatal error: Python.h: No such file or directory", "toolchain-mismatch", None),
    ("CMake 3.29 or higher is required.", "toolchain-mismatch", None),
    ("arch_list[-1] += '+PTX'\nIndexError: list index out of range", "toolchain-mismatch", BUILD),
    ("blur.cu:2:10: fatal error: glm/vec3.hpp: No such file or directory", "build-failed", None),
    ("blur.cu:2:10: fatal error: THC/THCAtomics.cuh: No such file or directory", "build-failed", None),
    ("blur.cc:2:10: fatal error: png.h: No such file or directory", "build-failed", None),
    ('blur.cu(8): error: identifier "uint64_t" is undefined', "build-failed", BUILD),
    ("blur.cu:2:10: fatal error: THC/THC.h: No such file or directory", "build-failed", BUILD),
    ("blur.cc:9:3: error: 'AT_CHECK' was not declared in this scope", "build-failed", BUILD),
    ('blur.cu(8): error: namespace "cub" has no member "Sum"', "build-failed", None),
    ("error: command 'g++' failed: No such file or directory", "toolchain-mismatch", None),
    ("error: Microsoft Visual C++ 14.0 or greater is required.", "toolchain-mismatch", None),
    ("C:\\src\\ext.py: OSError: CUDA_HOME environment variable is not set.", "toolchain-mismatch", None),
    ("blur.cpp(41): error C2065: 'radius': undeclared identifier", "build-failed", None),
    ("blur.o: undefined reference to `smooth'", "build-failed", None),
    ("RuntimeError: Error compiling objects for extension", "build-failed", BUILD),
    ("c++: fatal error: Killed signal terminated program cc1plus", "build-failed", BUILD + " --jobs 1"),
    (
        "blur.cu:5:1: error: cannot convert 'const at::DeprecatedTypeProperties' to 'c10::ScalarType'",
        "build-failed",
        BUILD,
    ),
]
WEIGHTS = "_pickle.UnpicklingError: Weights only load failed.\nUnsupported global: GLOBAL some.Buffer"
HIP = "RuntimeError: HIP error: invalid device function"
NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled"
NVJITLINK = f"ImportError: {SITE}/nvidia/cusparse/lib/libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4"
KINDS = [  # the log, the cause, the package, the advised command
    *((pip_build(error), cause, "blur-ops", command) for error, cause, command in BUILD_ERRORS),
    (
        pip_build("ninja: build stopped", "git+https://me:pw@git.invalid/a/simple-knn.git@v2", "simple_knn").replace(
            "Processing", "Collecting"
        ),
        *("build-failed", "simple-knn", "install git+https://git.invalid/a/simple-knn.git@v2 --build"),
    ),
    (
        "Processing ./extern/other\n" + pip_build("ninja: build stopped"),
        *("build-failed", "blur-ops", BUILD),
    ),
    ("Failed to build `blur-ops @ file:///srv/blur-ops`", "build-failed", "blur-ops", "install /srv/blur-ops --build"),
    ("ERROR: Failed building wheel for nunchaku", "build-failed", "nunchaku", "install nunchaku --build"),
    ("ERROR: Failed building wheel for fused-ssim", "build-failed", "fused-ssim", None),
    ("ERROR: Failed building wheel for mmcv-full", "no-prebuilt-wheel", "mmcv-full", "install mmcv-full --build"),
    (
        "Collecting mmcv<2.2,>=2.0.0rc4 (from mmdet)\n  Downloading mmcv-2.1.0.tar.gz (471 kB)",
        *("no-prebuilt-wheel", "mmcv", "install mmcv<2.2,>=2.0.0rc4 --build"),
    ),
    (
        "ERROR: No matching distribution found for torch==1.13.1+cu117",
        *("no-prebuilt-wheel", "torch", "install torch==1.13.1+cu117 --change-torch"),
    ),
    ("ERROR: No matching distribution found for torch", "no-prebuilt-wheel", "torch", None),
    (
        f"ImportError: {SITE}/blur_ops/_C.so: {OTHER_TORCH}",
        *("torch-abi-mismatch", "blur-ops", "check blur-ops --fix --build"),
    ),
    (f"ImportError: {SITE}/blur_cuda.so: {OTHER_TORCH}", "torch-abi-mismatch", "blur-cuda", "check --fix --build"),
    (
        f"WARNING 01-02 03:04:05 ops.py:1] Failed to import from vllm._C with ImportError('{SITE}/vllm/_C.so: "
        f"{OTHER_TORCH}')\nAttributeError: '_OpNamespace' '_C' object has no attribute 'gelu'",
        *("torch-abi-mismatch", "vllm", "check vllm --fix --build"),
    ),
    (
        trace(f"ImportError: cannot import name '_C' from 'blur_ops' ({SITE}/blur_ops/__init__.py)", lib("blur_ops")),
        *("ops-missing", "blur-ops", "check blur-ops --fix --build"),
    ),
    (
        trace("ImportError: cannot import name '_C' from 'blur_ops' (/srv/Blur/blur_ops/__init__.py)"),
        *("ops-missing", "blur-ops", "install -e /srv/Blur --build"),
    ),
    (
        trace("NameError: name '_C' is not defined", "D:\\src\\GroundingDINO\\groundingdino\\ops.py"),
        *("ops-missing", "groundingdino", "install -e D:/src/GroundingDINO --build"),
    ),
    (
        trace("NameError: name '_C' is not defined", "/path/to/GroundingDINO/groundingdino/ops.py"),
        *("ops-missing", "groundingdino", "check groundingdino --fix --build"),
    ),
    (
        trace("ModuleNotFoundError: No module named 'simple_knn'"),
        "ops-missing",
        "simple-knn",
        "install simple-knn --build",
    ),
    (
        f"ImportError: /srv/my work/Blur-Ops/blur_ops/_C.so: {OTHER_TORCH}",
        *("torch-abi-mismatch", "blur-ops", "install -e /srv/my work/Blur-Ops --build"),
    ),
    (trace("ModuleNotFoundError: No module named 'apex'"), "python-dependency", "apex", "install apex --build"),
    (trace("ModuleNotFoundError: No module named 'blur'"), "python-dependency", "blur", None),
    (
        trace("ModuleNotFoundError: No module named 'cv2'"),
        "python-dependency",
        "opencv-python",
        "install opencv-python",
    ),
    (trace("ModuleNotFoundError: No module named 'triton'"), "python-dependency", "triton", "install triton"),
    (
        trace(
            f"ImportError: cannot import name 'Old' from 'base' ({lib('base')})", lib("click"), lib("top"), lib("mid")
        ),
        *("python-dependency", "base", 'check top --fix --test python -c "from base import Old"'),
    ),
    (
        trace("AttributeError: module 'base' has no attribute 'old'", lib("mmseg")).replace(
            "/srv/job/main.py", "<stdin>"
        ),
        *("python-dependency", "base", 'check mmsegmentation --fix --test python -c "from base import old"'),
    ),
    (trace(WEIGHTS, lib("mmengine"), lib("torch")), "version-window", "mmengine", "install torch<2.6 --change-torch"),
    (trace(WEIGHTS, lib("torch")), "not-an-install-fault", None, None),
    (
        "Disabling PyTorch because PyTorch >= 2.6 is required but found 2.1.2",
        *("version-window", "transformers", "check transformers --fix"),
    ),
    (
        "Skipping import of cpp extensions due to incompatible torch version 2.7.0 for torchao version 0.15.0",
        *("torch-abi-mismatch", "torchao", "check torchao --fix --build"),
    ),
    (
        "TypeError: GaussianRasterizationSettings.__new__() missing 1 required positional argument: 'blur'",
        *("version-window", "diff-gaussian-rasterization", None),
    ),
    (trace("RuntimeError: Error building extension 'blur'", lib("blur")), "build-failed", "blur", None),
    (
        "ImportError: /c/torch_extensions/py311_cu124/blur/blur.so: cannot open shared object file",
        *("build-failed", "blur", None),
    ),
    (trace("RuntimeError: 0 active drivers ([]).", lib("triton")), "no-gpu", "triton", None),
    ("RuntimeError: Failed to find C compiler.", "toolchain-mismatch", "triton", None),
    (
        trace("ptxas fatal : Value 'sm_130' is not defined for option 'gpu-name'", lib("triton")),
        *("toolchain-mismatch", "triton", None),
    ),
    (
        f"Configured CUDA binary not found at {SITE}/bitsandbytes/libbitsandbytes_cuda140.so",
        *("cuda-runtime-mismatch", "bitsandbytes", "install --upgrade bitsandbytes"),
    ),
    (
        f"AttributeError: {SITE}/bitsandbytes/libbitsandbytes_cpu.so: undefined symbol: cgemm_4bit",
        *("built-without-cuda", "bitsandbytes", "install --upgrade bitsandbytes"),
    ),
    (
        trace("OSError: libavcodec.so.61: cannot open shared object", lib("torchcodec")),
        "system-lib",
        "torchcodec",
        None,
    ),
    ("ERROR: No matching distribution found for blur-ops==9.1", "not-found", "blur-ops", None),
    ("ERROR: No matching distribution found for triton", "no-prebuilt-wheel", "triton", None),
    (pip_build("ld: cannot find -ltorch_cuda"), "cpu-torch", "torch", "install torch --change-torch"),
    (pip_build("setup.py: UnicodeDecodeError: 'gbk' codec can't decode"), "build-failed", "blur-ops", None),
    ("AttributeError: module 'torch' has no attribute 'uint3'", "python-dependency", "torch", None),
    # No command can end these.
    (called("x = torch.randn(9, device=device)", HIP), "torch-arch-not-built", "torch", None),
    (HIP, "torch-arch-not-built", "torch", None),
    (trace(HIP, lib("blur_ops")), "arch-not-built", "blur-ops", None),
    (trace(NO_CUDA, "/Users/me/v/lib/python3.11/site-packages/torch/cuda/__init__.py"), "cpu-torch", "torch", None),
    ("Error 804: forward compatibility was attempted on non supported HW", "driver-too-old", None, None),
    (
        f"{NVJITLINK}\n libnvJitLink.so.12 => /usr/local/cuda-12.1/lib64/libnvJitLink.so.12",
        *("cuda-runtime-mismatch", "torch", None),
    ),
    (f"version `GLIBC_2.34' not found (required by {SITE}/torch/lib/libc10.so)", "system-lib", "torch", None),
    ("RuntimeError: CUDA error: an illegal memory access was encountered", "not-an-install-fault", None, None),
    (
        trace("ImportError: Printer requires the rich library.", lib("transformers")),
        "python-dependency",
        "transformers",
        None,
    ),
    # Their twins, which one can.
    (called("x = torch.randn(9).cuda()", NO_KERNEL), "torch-arch-not-built", "torch", "install torch --change-torch"),
    (called("x = torch.ops.blur.run(x)", NO_KERNEL), "arch-not-built", None, "check --fix --build"),
    (
        trace(NO_CUDA, "C:/Users/me/v/Lib/site-packages/torch/cuda/__init__.py"),
        "cpu-torch",
        "torch",
        "install torch --change-torch",
    ),
    (
        "C:\\app> pip install triton\nERROR: No matching distribution found for triton",
        *("no-prebuilt-wheel", "triton", "install triton"),
    ),
    (
        trace("RuntimeError: Library libcublas.so.12 is not found or cannot be loaded", lib("faster_whisper")),
        *("cuda-runtime-mismatch", "faster-whisper", "check --fix"),
    ),
    (NVJITLINK, "cuda-runtime-mismatch", "torch", "check torch --fix"),
    (
        f"version `GLIBC_2.34' not found (required by {SITE}/mmcv/_ext.so)",
        *("system-lib", "mmcv", "check mmcv --fix --build"),
    ),
    ("ERROR: ResolutionImpossible", "conflict", None, None),
    ("ERROR: Directory 'extern/x' is not installable. Neither 'setup.py' nor", "bad-input", None, None),
    ("ValueError: No available memory for the cache blocks.", "not-an-install-fault", None, None),
    ("OSError: Can't load tokenizer for 'some/model'.", "not-an-install-fault", None, None),
    (
        "ld: cannot find -laio\ncollect2: error: ld returned 1 exit status\nRuntimeError: CUDA out of memory.",
        *("not-an-install-fault", None, None),
    ),
]
DISGUISES = {
    "plain": lambda text: text,
    "coloured": lambda text: "".join(f"\x1b[1;31m{word}\x1b[0m " for word in text.split(" ")),
    "ranked": lambda text: textwrap.indent(text, "[rank3]: "),
    "in a build": lambda text: textwrap.indent(text, "#8 12.45   │ "),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cut at 60": lambda text: "\n".join(line[n : n + 60] for line in text.split("\n") for n in range(0, len(line), 60)),
}


def causes(text):
    return [finding.cause.value for finding in explain_log(text).findings]


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.slow
def test_the_cause_is_named_however_the_text_was_pasted(disguise):
    assert [causes(DISGUISES[disguise](text))[:1] for text, _ in LOGS] == [[cause] for _, cause in LOGS]


def test_where_the_log_cannot_decide_each_cause_has_its_own_cure():
    first, second = explain_log(NO_KERNEL).findings
    assert (first.cause.value, second.cause.value) == ("arch-not-built", "torch-arch-not-built")
    assert second.fix.endswith("wheelfit install torch --change-torch")
    assert causes(NO_KERNEL + "\nPyTorch: 2.4.0+cu121\nGPU 0: A100") == ["arch-not-built"]


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'labels'",
        "Segmentation fault (core dumped)",
        trace("AttributeError: module 'helpers' has no attribute 'lod'"),
        trace("TypeError: fit() got an unexpected keyword argument 'epocs'"),
        trace("ValueError: the window requires at least 2 frames", lib("video")),
        "Error caught was: No module named 'triton'\nKeyError: 'labels'",
        "PyTorch version: 2.4.0+cu121\nGPU 0: NVIDIA A10\nNvidia driver version: 535.104.05",
        f"UserWarning: Failed to load image: {PARSE_SCHEMA[13:]}\nKeyError: 'labels'",
    ],
)
def test_unknown_is_not_a_guess(world, text):
    result = run([*WHEELFIT, "explain", "-", "--json"], world.variables, 3, input=text)
    assert (result.json["ok"], result.json["findings"]) == (False, [])


def test_the_command(world):
    log = world.write("a log.txt", f"{NO_KERNEL} in /home/somebody/x.py [red]\x1b]0;title\x07".encode("utf-16"))
    result = world.plainly("explain", log, "--torch", "2.4.0+cu121", "--gpu", "12.0", code=1)
    assert result.out.startswith("error[torch-arch-not-built]") and "none for compute capability 12.0" in result.out
    assert "somebody" not in result.out and "\x1b" not in result.out and "[red]" in result.out
    assert "cannot be read" in world.wheelfit("explain", "absent.txt", code=2).said


def advised(finding):
    return " ".join(finding.advice.command) or None


@pytest.mark.parametrize("prefix", ["", "(Worker pid=7) ERROR 01-02 03:04:05 [core.py:9] "])
@pytest.mark.parametrize(("text", "cause", "package", "command"), KINDS, ids=range(len(KINDS)))
def test_each_kind_has_its_cause_package_and_command(text, cause, package, command, prefix):
    first = explain_log(textwrap.indent(text, prefix)).findings[0]
    assert (first.cause.value, first.package, advised(first)) == (cause, package, command)


def test_every_fix_parses_and_holds_no_placeholder():
    names = {rule.fix for rule in rules() if rule.cause} | {cause_fix(c) for rule in rules() for c in rule.others}
    assert {name for name in names if " " not in name} == set(fixes())
    for name in names | set(fixes()):
        choices = fixes().get(name, ())
        templates = " ".join(value for choice in choices for value in choice.values())
        keys = {key for _, key, _, _ in string.Formatter().parse(templates) if key}
        keys |= {choice["when"] for choice in choices if "when" in choice}
        subsets = (subset for size in range(len(keys) + 1) for subset in itertools.combinations(keys, size))
        for subset, failed in itertools.product(subsets, (False, True)):
            fix = choose_fix(name, dict.fromkeys(subset, "blur-ops"), lambda _, failed=failed: failed)
            assert fix.command or " " in fix.text, name
            assert not re.search(r"[{}]|\b(PACKAGE|NAME|FOLDER|None)\b", str(fix)) and "wheelfit" not in fix.text
            if fix.command:
                assert not failed
                parser_for(fix.command[0]).parse([*fix.command[1:], "--python", "python3"])


@pytest.mark.parametrize(
    "sign",
    [
        "$ wheelfit install --build extern/blur-ops/ --python .venv",
        f'File "{SITE}/wheelfit/inside/build_wheel.py", line 1',
    ],
)
def test_the_command_that_failed_is_not_advised(sign):
    findings = explain_log(f"{sign}\n{pip_build('ninja: build stopped')}").findings
    assert findings and not any(advised(finding) or "--build" in finding.fix for finding in findings)


def test_the_command_names_the_python_that_was_given():
    report = explain_log(pip_build("ninja: build stopped"), Options(python=sys.executable))
    assert advised(report.findings[0]) == f"{BUILD} --python {sys.executable}"


def test_the_test_holds_nothing_of_the_log_but_a_modules_name():
    log = trace("ImportError: cannot import name 'old' from 'base'", lib("top"))
    first = explain_log(log.replace("step()", "from top import run; note = '$HOME'  # \"old\"", 1)).findings[0]
    assert first.advice.command == ("check", "top", "--fix", "--test", 'python -c "from top import run"')


def test_a_check_leaves_the_uncertain_rules_out():
    errors = ["No module named 'base'", "module 'base' has no attribute 'old'", WEIGHTS, "ninja: build stopped"]
    assert [recognise(error, None) for error in errors] == [None] * len(errors)


def test_jumbled_text_neither_crashes_nor_gets_a_command_that_cannot_run():
    random.seed(6)
    texts = [case[0] for case in (*LOGS, *KINDS)]
    words = [*" ".join(texts).split(" "), "\n", "\x00", "GPU 0:", "sm_", "torch==9", "+cu", "99999", "{x}", "-"]
    commands = []
    for _ in range(60):
        jumble = random.choice(["", " "]).join(random.choices(words, k=random.randint(1, 300)))
        findings = explain_log(f"x {jumble}\n{random.choice(texts)}").findings
        commands += [finding.advice.command for finding in findings if finding.advice.command]
    assert len(commands) > 20
    for name, *arguments in commands:
        parser_for(name).parse(arguments)
