"""A program fails in a broken environment, ``explain`` reads its traceback, and after explain's command it runs.

Each stand-in fails in the words of the real package. The cures that compile are in tests/test_explain_builds.py.
"""

import linecache
import shlex
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pytest

from tests.quick.proof import Process
from tests.support.verdicts import ACME, TORCH, Wheel, build, torch, wheel
from wheelfit.check.user_test import UserTest


@dataclass(frozen=True, kw_only=True)
class Broken:
    installed: Sequence[Wheel]
    index: Sequence[Wheel]
    program: str
    command: str
    """What explain advises, without the options that it was given."""
    options: str = ""


def with_code(package, code, file="__init__.py"):
    path = f"{package.name.replace('-', '_')}/{file}"
    return replace(package, files={**package.files, path: f"{package.files.get(path, '')}\n{code}\n"})


def torch_that_fails(version, error):
    return with_code(torch(version), f"def use_gpu():\n    raise {error}")


def good_torch(version):
    return with_code(torch(version), "def use_gpu():\n    pass")


def acme(version, error):
    return with_code(build(version), f"raise ImportError({error})")


ITS_LIBRARY = "__file__.replace('__init__.py', '_C.so')"
USES_GPU = "import torch\ntorch.use_gpu()"
OLD_AND_NEW = [wheel("lib 1.5", code="old = 1"), wheel("lib 2.0")]
NEEDS_ARGUMENTS = "\nassert arguments, 'the following arguments are required: config'"
NUMPYS = [wheel(f"numpy {version}", code=f"release = {version!r}") for version in ("1.19.5", "1.26.4", "2.2.0")]


def with_numpy(installed, condition, error):
    code = f"import numpy\nif {condition}:\n    raise ValueError({error!r})"
    return Broken(
        installed=[installed, wheel("app 1.0", ["numpy"], code)],
        index=NUMPYS,
        program="import app",
        command="install --upgrade 'numpy<2'",
    )


def asks_for(error, command, name="tokenizers"):
    """An app that, in use, wants release 1.x of a package and says so."""
    code = f"import {name}\ndef run():\n    if {name}.major != 1:\n        raise ImportError({error!r})"
    releases = [wheel(f"{name} {major}.0", code=f"major = {major}") for major in (0, 1)]
    return Broken(
        installed=[wheel("diffusers 1.0", code=code), releases[0]],
        index=releases,
        program="import diffusers\ndiffusers.run()",
        command=command,
    )


BROKEN = {
    # ------------------------------------------------------------------------------------------- Another build
    "an extension for another torch": Broken(
        installed=[TORCH, acme("1.0", f"{ITS_LIBRARY} + ': undefined symbol: _ZN2at4_ops5zeros4callEv'")],
        index=[build("1.0")],
        program="import acme_ops",
        command="check acme-ops --fix --build",
    ),
    "an extension for another CUDA, in a log that names no file": Broken(
        installed=[TORCH, acme("1.0", "'libcudart.so.10.2: cannot open shared object file'")],
        index=[build("1.0")],
        program="try:\n    import acme_ops\nexcept ImportError as error:\n    raise ImportError(str(error)) from None",
        command="check --fix --build",
    ),
    "an extension whose module is not named as its package is": Broken(
        installed=[
            TORCH,
            Wheel(
                "blurlib",
                "2.0",
                ["torch"],
                {"blur_ops/__init__.py": f"raise ImportError({ITS_LIBRARY} + ': undefined symbol: torch_from_blob')"},
                library="blur_ops/_C.so",
            ),
        ],
        index=[Wheel("blurlib", "2.1", ["torch"], {"blur_ops/__init__.py": ""}, library="blur_ops/_C.so")],
        program="import blur_ops",
        command="check blur-ops --fix --build",
    ),
    "an extension without its ops": Broken(
        installed=[TORCH, wheel("acme-ops 1.0", ["torch"], "import acme_ops._C")],
        index=[build("1.0")],
        program="import acme_ops",
        command="check acme-ops --fix --build",
    ),
    "an extension for a newer driver": Broken(
        installed=[TORCH, acme("2.0", f"{ITS_LIBRARY} + ': undefined symbol: cuTensorMapEncodeTiled'")],
        index=[build("1.0")],
        program="import acme_ops",
        command="check acme-ops --fix --build --change-torch",
    ),
    "a CUDA extension on a torch for the CPU": Broken(
        installed=[TORCH, acme("1.0", "'libc10_cuda.so: cannot open shared object file'")],
        index=[build("1.0"), TORCH],
        program="import acme_ops",
        command="check --fix --build --change-torch",
    ),
    # --------------------------------------------------------------------------------------------------- torch
    "a torch for the CPU": Broken(
        installed=[torch_that_fails("2.4.0+cpu", "AssertionError('Torch not compiled with CUDA enabled')")],
        index=[good_torch("2.4.0+cu121")],
        program=USES_GPU,
        options="--gpu A100",
        command="install torch --change-torch",
    ),
    "a torch for a newer driver": Broken(
        installed=[torch_that_fails("2.11.0+cu130", "RuntimeError('The NVIDIA driver on your system is too old')")],
        index=[good_torch("2.11.0+cu128")],
        program=USES_GPU,
        options="--gpu A100 --driver 570.86.10",
        command="install torch --change-torch",
    ),
    "a torch that loads no pickles safely": Broken(
        installed=[
            torch_that_fails("2.4.0+cpu", "ValueError('we now require users to upgrade torch to at least v2.6')")
        ],
        index=[good_torch("2.7.1+cu126")],
        program=USES_GPU,
        command="install 'torch>=2.6' --change-torch",
    ),
    "a torch that the error calls too old": Broken(
        installed=[torch_that_fails("2.4.0+cpu", "ImportError('This model requires torch>=2.5')")],
        index=[good_torch("2.7.1+cu126")],
        program=USES_GPU,
        command="install 'torch>=2.5' --change-torch",
    ),
    "one of torch's own packages has been replaced": Broken(
        installed=[
            replace(with_code(TORCH, "import nvidia_nccl"), requires=["nvidia-nccl==2.0"]),
            wheel("nvidia-nccl 1.0", code="raise ImportError('libtorch_cuda.so: undefined symbol: ncclCommRegister')"),
        ],
        index=[wheel("nvidia-nccl 2.0")],
        program="import torch",
        command="check torch --fix",
    ),
    # ------------------------------------------------------------------------------------------ Other versions
    "a module for numpy 1": with_numpy(
        NUMPYS[2], "numpy.release > '2'", "numpy.dtype size changed. Expected 96 from C header, got 88"
    ),
    "a module for a later numpy": with_numpy(
        NUMPYS[0], "numpy.release < '1.20'", "numpy.ndarray size changed. Expected 88 from C header, got 80"
    ),
    "an import fails in a program that wants arguments": Broken(
        installed=[wheel("app 1.0", ["lib"], "from lib import old"), OLD_AND_NEW[1]],
        index=OLD_AND_NEW,
        program="import app" + NEEDS_ARGUMENTS,
        command="check app --fix --test 'python -c \"import app\"'",
    ),
    "a deep module fails, which no proof imports": Broken(
        installed=[
            wheel("app 1.0", ["lib"], files={"app/io/__init__.py": "", "app/io/png.py": "from lib import old as read"}),
            OLD_AND_NEW[1],
        ],
        index=OLD_AND_NEW,
        program="from app.io.png import read" + NEEDS_ARGUMENTS,
        command="check app --fix --test 'python -c \"from app.io.png import read\"'",
    ),
    "a function imports a module that fails": Broken(
        installed=[
            wheel(
                "app 1.0",
                ["lib"],
                "def run():\n    import app._late",
                files={"app/_late.py": "from lib import old"},
            ),
            OLD_AND_NEW[1],
        ],
        index=OLD_AND_NEW,
        program="import app\napp.run()" + NEEDS_ARGUMENTS,
        command="check app --fix --test 'python -c \"import app._late\"'",
    ),
    "a name is lost that is used only in a call": Broken(
        installed=[wheel("app 1.0", ["lib"], "import lib\ndef run():\n    lib.old"), OLD_AND_NEW[1]],
        index=OLD_AND_NEW,
        program="import app\napp.run()" + NEEDS_ARGUMENTS,
        command="check app --fix --test 'python -c \"from lib import old\"'",
    ),
    "the program itself imports a lost name": Broken(
        installed=[OLD_AND_NEW[1]],
        index=OLD_AND_NEW,
        program="from lib import old" + NEEDS_ARGUMENTS,
        command="check lib --fix --test 'python -c \"from lib import old\"'",
    ),
    "a function has lost a parameter": Broken(
        installed=[
            wheel("app 1.0", ["lib"], "import lib\ndef run():\n    lib.fit(sparse=1)"),
            wheel("lib 2.0", code="def fit(): pass"),
        ],
        index=[wheel("lib 1.5", code="def fit(sparse): pass"), wheel("lib 2.0", code="def fit(): pass")],
        program="import app\napp.run()",
        command="check app --fix --test 'python main.py'",
    ),
    "the dependency that has lost a module is pinned by torch": Broken(
        installed=[
            replace(TORCH, requires=["triton==3.2.0"]),
            wheel("triton 3.2.0"),
            wheel("app 0.45.0", ["torch"], "import triton.ops"),
        ],
        index=[wheel("app 0.45.0", ["torch"], "import triton.ops"), wheel("app 0.45.1", ["torch"])],
        program="import app",
        command="check app --fix --test 'python -c \"import app\"'",
    ),
    "a range that the error states": asks_for(
        "tokenizers>=1,<2 is required for a normal functioning of this module, but found tokenizers==0.0.",
        "install --upgrade 'tokenizers>=1,<2'",
    ),
    "a least version that the error states": asks_for(
        "This needs peft 1.0 or newer.", "install --upgrade 'peft>=1.0'", name="peft"
    ),
    "the error names the package that asks before the one that it asks for": asks_for(
        "Using `bitsandbytes` 8-bit quantization requires Accelerate: `pip install accelerate`",
        "install --upgrade accelerate",
        name="accelerate",
    ),
    "the error wants the latest version": asks_for(
        "Quantization requires the latest version of bitsandbytes.", "install --upgrade bitsandbytes", "bitsandbytes"
    ),
    "a model is newer than its library": Broken(
        installed=[
            wheel(
                "transformers 4.0",
                code="def load():\n    raise ValueError('but Transformers does not recognize this architecture')",
            )
        ],
        index=[wheel("transformers 4.1", code="def load(): pass")],
        program="import transformers\ntransformers.load()",
        command="install --upgrade transformers",
    ),
    # --------------------------------------------------------------------------------------- A missing package
    "a module that is not named as its package is": Broken(
        installed=[],
        index=[wheel("python-dateutil 2.0", files={"dateutil/__init__.py": ""}), wheel("dateutil 1.0", code="1 / 0")],
        program="import dateutil",
        command="install python-dateutil",
    ),
    "a module that its package has dropped": Broken(
        installed=[wheel("setuptools 82.0")],
        index=[wheel("setuptools 81.0", files={"pkg_resources/__init__.py": ""}), wheel("setuptools 82.0")],
        program="import pkg_resources",
        command="install 'setuptools<82'",
    ),
    "a program hides that a package lacks triton": Broken(
        installed=[TORCH, wheel("sageattention 1.0", code="import triton")],
        index=[wheel("sageattention 1.0", code="import triton"), wheel("triton 3.0.0")],
        program="try:\n    import sageattention\nexcept ImportError:\n"
        "    raise RuntimeError('The sageattention package must be installed.') from None",
        command="install --upgrade sageattention",
    ),
    "a vendor's extension": Broken(
        installed=[TORCH], index=[build("1.0")], program="import acme_ops", command="install acme-ops --build"
    ),
}


def run_program(machine, code, file="<string>", arguments=()):
    """Run code on the installed files. Return its traceback as Python prints it, or None."""
    scope = {"__builtins__": Process(machine.site, {})._builtins, "arguments": arguments}
    try:
        exec(compile(code, file, "exec"), scope)
    except Exception as error:
        linecache.clearcache()
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename.startswith((file, str(machine.folder)))]
        return "".join(report.format(chain=False))
    return None


@pytest.fixture
def machine(machine_with, monkeypatch):
    """A machine that also runs the command of ``--test`` in this process."""
    machine = machine_with()

    def execute(test, *_):
        _, first, *rest = shlex.split(test.command)
        script = machine.folder / first
        log = run_program(machine, rest[0]) if first == "-c" else run_program(machine, script.read_text(), str(script))
        return int(log is not None), log or ""

    monkeypatch.setattr(UserTest, "_execute", execute)
    (machine.folder / "acme.toml").write_text(ACME)
    return machine


def rebuild(machine, broken):
    for package in broken.installed:
        machine.have(package.name, package.version, **package.arguments())
    for package in broken.index:
        if package.page:
            machine.indexes.vend(package.page, package.name, package.version, **package.arguments())
        else:
            machine.indexes.publish(package.name, package.version, **package.arguments())


@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
def test_the_command_ends_the_fault(machine, broken):
    rebuild(machine, broken)
    script = machine.folder / "main.py"
    script.write_text(broken.program)
    log = run_program(machine, broken.program, str(script), ["config"])
    (machine.folder / "log.txt").write_text(log)

    explained = machine.wheelfit("explain", "log.txt", "--indexes", "acme.toml", *broken.options.split())
    command = explained.json["findings"][0]["command"] or ""
    assert command.startswith(f"wheelfit {broken.command} --"), log

    result = machine.wheelfit(*shlex.split(command)[1:])
    assert result.code == 0, result.said
    assert run_program(machine, broken.program, str(script), ["config"]) is None
