"""Under Wine: the commands that wheelfit prints, Triton's headers, and finding the compilers."""

import json
import subprocess
import zipfile

import pytest

from tests.lab import lab as store
from tests.lab import wine
from tests.support.hosts import write
from tests.support.market import torch_files
from wheelfit.text import VERBATIM, windows_command

PLAIN_WORDS = [
    *["install", "-r", "--python", "3.10", "1kb", "0x10", r"C:\a wörld\env", r"..\wheels", "D:\\", "-i.x", "-a:b"],
    *["numpy<2", "a>=1,!=1.5", "jax[cuda13]", "torch==2.6.0+cu124", "x @ https://h/a%2Bb%2F.whl?c=1&d=2#e", "@x", "*"],
    *["a; os_name == 'nt'", "a|b^c", "(a)", "{a}", "#a", "~", "a!b!"],
]
HARD_WORDS = [
    'a; python_version < "3.12" and b > "1"',
    "https://${TOKEN}@h/",
    "a`b",
    "",
    "C:\\a b\\",
    'a\\"b',
    "%PATH%",
]
# Triton's own stub for the driver, and then a module that can be loaded with no driver.
COMPILES = """
import pathlib, tempfile
from triton.backends.nvidia import driver
from triton.runtime import build
with tempfile.TemporaryDirectory() as out:
    source = str(pathlib.Path(driver.dirname, 'driver.c'))
    build._build('cuda_utils', source, out, driver.library_dirs(), driver.include_dirs, driver.libraries, [])
source = '''
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "made", "compiled here"};
__attribute__((dllexport)) PyObject *PyInit_made(void) { return PyModule_Create(&module); }
'''
print(build.compile_module_from_src(source, 'made').__doc__)
"""
PARSES = """
foreach ($line in $input | ConvertFrom-Json) {
    $errors = $null
    $tree = [Management.Automation.Language.Parser]::ParseInput($line, [ref]$null, [ref]$errors)
    $words = $tree.EndBlock.Statements.PipelineElements.CommandElements
    $constant = @($words | Where-Object { $_.GetType().Name -match 'ConstantExpression|CommandParameter' })
    $texts = $constant | ForEach-Object { if ($_.Value -is [string]) { $_.Value } else { $_.Extent.Text } }
    ConvertTo-Json -Compress @{ errors = $errors.Count; others = $words.Count - $constant.Count; words = @($texts) }
}
"""


def stand_in(windows, path, code):
    """A program whose code has a function ``main``."""
    windows.write(f"stand_ins/{path.stem}.py", code)
    windows.variables["PYTHONPATH"] = windows.path(windows.folder / "stand_ins")
    wine.write_program(path, wine.full_python() / "python.exe", path.stem, "main")


def command_in(result):
    (line,) = [finding["command"] for finding in result.json["findings"] if finding["severity"] == "error"]
    return line


@pytest.mark.lab
def test_cmd_passes_each_word_on_as_it_was(windows):
    windows.with_embedded_python(windows.folder / "a (b) c")
    (windows.site / "words.py").write_text("import json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    for words, start in (PLAIN_WORDS, []), (PLAIN_WORDS + HARD_WORDS, [VERBATIM]):
        line = windows_command(["wheelfit", *words], [windows.path(windows.python), "-m", "words"])
        assert windows.cmd(line).json == [*start, *words], line


@pytest.mark.lab
def test_a_wheelfit_in_a_venv_that_is_not_active_prints_the_way_to_itself(windows):
    windows.with_venv().have_wheelfit()
    windows.variables["WINEPATH"] = ""

    line = command_in(windows.run(windows.python, "-B", "-m", "wheelfit", "check", "torchvision", "--json", code=1))

    assert windows.cmd(f"{line} -h").out.lower().startswith("usage: wheelfit install")


@pytest.mark.packages
def test_powershell_reads_each_line_as_cmd_does():
    """After ``--%``, it passes the rest on as it is written, which is the command line that cmd passes on."""
    programs = [r"C:\a (b) & c\python.exe", r"a b\Scripts\activate", r".venv\Scripts\activate"]
    lines = [windows_command(["wheelfit", *PLAIN_WORDS], [program]) for program in programs]
    lines += [windows_command(["wheelfit", "install", word], ["wheelfit"]) for word in HARD_WORDS]
    powershell = [store.base_env("powershell") / "bin/pwsh", "-NoProfile", "-Command", PARSES]
    variables = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off", "HOME": str(store.HOME)}
    variables["DOTNET_ROOT"] = str(store.base_env("powershell") / "lib/dotnet")

    done = subprocess.run(powershell, input=json.dumps(lines), env=variables, capture_output=True, text=True)

    parsed = [json.loads(row) for row in done.stdout.splitlines()]
    assert [(row["errors"], row["others"]) for row in parsed] == [(0, 0)] * len(lines), done.stderr
    for program, row in zip(programs, parsed, strict=False):
        assert [row["words"][0].removeprefix(".\\"), *row["words"][1:]] == [program, *PLAIN_WORDS]
    for line, row in list(zip(lines, parsed, strict=True))[len(programs) :]:
        assert row["words"] == line.split(" ", 2)


@pytest.mark.parametrize(
    "is_real", [pytest.param(False, marks=pytest.mark.lab), pytest.param(True, marks=pytest.mark.packages)]
)
def test_triton_is_refused_without_headers_and_the_printed_command_adds_them(windows, is_real):
    """The embedded Python runs wheelfit itself, and neither is on PATH."""
    windows.with_embedded_python().have_wheelfit()
    windows.variables["WINEPATH"] = wine.on_z(wine.full_python())
    if is_real:
        windows.offer("triton-windows", wine.triton())
    else:
        windows.publish("triton-windows", "3.5.1", files={"triton/__init__.py": ""})
    before = windows.snapshot()
    wheelfit = [windows.python, "-B", "-m", "wheelfit"]

    refused = windows.run(*wheelfit, "install", 'triton>=3; os_name == "nt"', "--json", code=1)

    assert refused.causes() == ["toolchain-mismatch"] and "Python.h" in refused.said
    assert windows.snapshot() == before
    windows.cmd(command_in(refused))
    assert {"triton-windows", "wheelfit-python-headers"} == set(windows.installed())
    assert not is_real or windows.evaluate(COMPILES).endswith("compiled here")
    windows.run(*wheelfit, "undo")
    assert windows.snapshot() == before


@pytest.mark.lab
def test_explain_cures_real_tritons_missing_headers(windows):
    windows.with_embedded_python()
    windows.variables["WINEPATH"] += f";{wine.on_z(wine.full_python())}"
    with zipfile.ZipFile(wine.triton()) as wheel:
        wheel.extractall(windows.site)
    log = windows.write("log.txt", windows.error_of(COMPILES))
    assert "include file 'Python.h' not found" in log.read_text()

    windows.cmd(command_in(windows.wheelfit("explain", log, code=1)))

    assert windows.evaluate(COMPILES).endswith("compiled here")


NVCC = """
import os, shutil, sys
def main():
    if "--version" in sys.argv:
        print("Cuda compilation tools, release", sys.argv[0].split("\\\\")[-3][1:])
    elif "--list-gpu-code" in sys.argv:
        print("sm_80 sm_86")
    elif not (shutil.which("cl") and os.environ.get("DISTUTILS_USE_SDK")):
        sys.exit("nvcc fatal : Cannot find compiler 'cl.exe' in PATH")
"""


@pytest.mark.lab
def test_the_compilers_are_found_from_a_plain_prompt(windows):
    """Visual Studio and nvcc are stand-ins, in their usual places. CUDA_PATH names the toolkit installed last."""
    windows.with_venv()
    windows.have("torch", "2.6.0+cu124", files=torch_files("2.6.0", "cu124"))
    write(windows.folder / "ops", {"setup.py": "import torch\nCUDAExtension", "kernel.cu": ""})
    programs = windows.folder / "Program Files (x86)"
    for cuda in ("12.4", "13.0"):
        stand_in(windows, programs / f"v{cuda}/bin/nvcc.exe", NVCC)
        write(programs / f"v{cuda}/include", dict.fromkeys(["cuda_runtime.h", "cublas_v2.h"], ""))
    windows.variables["CUDA_PATH"] = windows.path(programs / "v13.0")
    windows.variables["CUDA_PATH_V12_4"] = windows.path(programs / "v12.4")
    build = f'set "ProgramFiles(x86)={windows.path(programs)}" && wheelfit build .\\ops --gpu 8.6 --dry-run --json'
    assert "C++ Build Tools" in windows.cmd(build, code=1).said

    studio = windows.folder / "Visual Studio"
    write(
        studio,
        {"VC/Auxiliary/Build/vcvarsall.bat": '@set "PATH=%~dp0%1;%PATH%"\n', "VC/Auxiliary/Build/x64/cl.exe": ""},
    )
    answer = f"import sys\ndef main():\n    sys.stdout.buffer.write({windows.path(studio).encode()!r})\n"
    stand_in(windows, programs / "Microsoft Visual Studio/Installer/vswhere.exe", answer)

    assert "nvcc 12.4" in windows.cmd(build).json["would_compile"]
