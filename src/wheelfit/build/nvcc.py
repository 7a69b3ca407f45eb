"""Finding an nvcc, and learning in seconds whether a build with it can succeed."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from wheelfit.binary.model import Code
from wheelfit.findings import Cause, Fix, WheelfitError, failure
from wheelfit.fit.gpu import gpu_arch, runs_on
from wheelfit.target.model import Environment, Gpu, Target, numbers
from wheelfit.text import last_line, listed

FIRST_FETCHED = 11  # no older nvcc comes without its whole toolkit
_TRIAL = "#include <functional>\n__global__ void trial() {}\n"  # some pairs of nvcc and g++ fail only in that header
_TOO_NEW = re.compile(r"later than (\d+)")
_PACKS = "parameter packs not expanded"  # nvcc before 11.7 accepts g++ 11, and then fails so
_IN_A_HEADER = re.compile(r"(\(\d+\)|:\d+:\d+): error")
_NVCC = "nvcc.exe" if os.name == "nt" else "nvcc"


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What it needs to find the host compiler. On Windows even a dry run needs that."""

    @classmethod
    def at(cls, home: Path) -> Toolkit | None:
        """Return the toolkit in a folder. An nvcc that is a script or a link stands for the toolkit it leads to."""
        nvcc = home / "bin" / _NVCC
        release = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version")[1])
        if not release:
            return None
        if not _has_runtime_header(home):
            real = re.search(r"_HERE_=(.+)", _output(nvcc, "--dryrun", "-c", "any.cu")[1])
            if real:
                home = Path(real[1].strip()).parent
        return cls(home, release[1])

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / _NVCC

    def suits(self, cuda: str, exactly: bool = False) -> bool:
        """Return whether it suits a torch with this CUDA. From 11, releases of one major number share a runtime."""
        parts = 1 if numbers(cuda) >= (11,) and not exactly else 2
        return numbers(self.version)[:parts] == numbers(cuda)[:parts]

    def known_archs(self) -> list[int]:
        worked, output = _output(self.nvcc, "--list-gpu-code")
        if not worked:
            _, output = _output(self.nvcc, "--help")
        return sorted({int(arch) for arch in re.findall(r"sm_(\d+)", output)})

    def archs_for(self, gpus: Sequence[Gpu], listed_archs: Sequence[Code] = ()) -> list[Code]:
        """Return the archs to compile for: each GPU's own, or else the nearest whose code it runs.

        A listed arch with a suffix, such as 90a, is taken for the GPUs that run it, unless theirs is listed too.
        """
        special = {code for code in listed_archs if code.suffix and any(runs_on(code, gpu) for gpu in gpus)}
        self._require_to_know(sorted(special))
        known = self.known_archs()
        best = {}
        for gpu in gpus:
            if Code(gpu_arch(gpu), "") in listed_archs or not any(runs_on(code, gpu) for code in special):
                best[gpu] = self._best_arch(gpu, known)
        if unknown := [gpu for gpu, arch in best.items() if not arch]:
            message = f"{self} cannot compile for {listed(unknown)}; it knows {' '.join(map(str, known))}."
            raise mismatch(message, "Use a torch that was built for a CUDA which knows that GPU.")
        return sorted(special | {Code(arch, "") for arch in best.values()})

    def _require_to_know(self, special: list[Code]) -> None:
        """Ask nvcc about each arch, as its list leaves out those with a suffix."""
        for code in special:
            if not _output(self.nvcc, "--dryrun", f"-arch=sm_{code}", "-c", "any.cu", variables=self.variables)[0]:
                fix = "Take it out of TORCH_CUDA_ARCH_LIST, or use a torch that was built for a CUDA which knows it."
                raise mismatch(f"{self} cannot compile for sm_{code}.", fix)

    def _best_arch(self, gpu: Gpu, known: list[int]) -> int:
        """Return the highest arch whose code a GPU runs, or 0."""
        return max((arch for arch in known if runs_on(Code(arch, ""), gpu, self.version)), default=0)

    def host_compiler(
        self, compilers: Sequence[str], arch: Code, get: Callable[[int], str | None] | None = None
    ) -> str | None:
        """Return the first compiler with which it compiles a kernel. With none given, as on Windows, nvcc chooses.

        If they are too new, or their headers are, ``get`` is asked for a release of g++ with old headers of glibc.
        """
        reasons = []
        for compiler in compilers or [""]:
            reason = self._trial_error(compiler, arch)
            if reason is None:
                return compiler or None
            reasons.append(reason)
        first = next(iter(compilers), "the C++ compiler")
        release = self._gcc_that_cures(reasons[0])
        if get and release and (fetched := get(_no_newer_than(first, release))):
            return self.host_compiler([fetched], arch)
        raise self._unusable_compiler(first, reasons[0])

    def _gcc_that_cures(self, reason: str) -> int | None:
        """Return the newest release of gcc that works with it. None if the trial's error is not about the compiler."""
        found = _TOO_NEW.search(reason)
        if not found and _IN_A_HEADER.search(reason):
            configs = self.home.glob("include/crt/host_config.h"), self.home.glob("targets/*/include/crt/host_config.h")
            found = _TOO_NEW.search("".join(path.read_text("latin-1") for path in chain(*configs)))
        if not found:
            return None
        if numbers(self.version) < (11, 7):
            return min(int(found[1]), 10)
        return int(found[1])

    def _trial_error(self, compiler: str, arch: Code) -> str | None:
        """Compile an empty kernel with a host compiler, and return why that failed, if it did."""
        options = ["-ccbin", compiler] if compiler else []
        if os.name == "nt":
            options.append("--use-local-env")  # as torch does, or nvcc activates Visual Studio again
        options += [f"-arch=sm_{arch}", "-cubin"]
        with tempfile.TemporaryDirectory(prefix="wheelfit-nvcc-") as folder:
            source = Path(folder, "trial.cu")
            source.write_text(_TRIAL)
            worked, output = _output(self.nvcc, *options, source, "-o", f"{source}.out", variables=self.variables)
        if worked:
            return None
        error = next((line for line in output.splitlines() if re.search("error|fatal", line)), last_line(output))
        return re.sub(r".*#error -- | The nvcc flag.*", "", error).strip().rstrip(".!")

    def _unusable_compiler(self, compiler: str, reason: str) -> WheelfitError:
        release = self._gcc_that_cures(reason)
        fix = None
        if os.name == "nt":
            fix = "Work in the Native Tools prompt of a Visual Studio that this CUDA supports."
        elif release and (_TOO_NEW.search(reason) or _PACKS in reason):
            fix = f"Install g++-{release} (apt install g++-{release}), or name a compiler in CXX."
        elif release:
            fix = (
                "The system's headers are too new for it. "
                "With micromamba or conda on PATH, and CXX unset, wheelfit fetches a g++ that has older ones."
            )
        return mismatch(f"{self} does not work with {compiler}: {reason}.", fix)

    def __str__(self) -> str:
        return f"nvcc {self.version} ({self.nvcc})"


def mismatch(message: str, fix: Fix | str | None) -> WheelfitError:
    return failure(Cause.TOOLCHAIN_MISMATCH, message, fix=fix)


def _has_runtime_header(home: Path) -> bool:
    return any(home.glob("include/cuda_runtime.h")) or any(home.glob("targets/*/include/cuda_runtime.h"))


def _no_newer_than(compiler: str, release: int) -> int:
    """Return a release of gcc, or the system's if that is older: a newer one's code may need a newer libstdc++."""
    own = re.match(r"\d+", _output(compiler, "-dumpversion")[1])
    return min(release, int(own[0])) if own else release


def chosen_home() -> tuple[str, Path] | None:
    """Return the variable by which the user names a toolkit, as torch reads it, and its value.

    On Windows, CUDA_PATH is no choice: each toolkit's installer sets it.
    """
    for name in ("CUDA_HOME",) if os.name == "nt" else ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(name):
            return name, Path(os.environ[name])
    return None


def can_be_fetched(cuda: str, target: Target) -> bool:
    return target.platform == "linux" and numbers(cuda)[0] >= FIRST_FETCHED


def can_be_had(cuda: str | None, target: Target) -> bool:
    """Return whether a torch with this CUDA needs no nvcc, or one that is here or can be fetched."""
    if cuda is None or can_be_fetched(cuda, target):
        return True
    if chosen := chosen_home():
        named = Toolkit.at(chosen[1])
        return named is not None and named.suits(cuda)
    return any(kit.suits(cuda) for kit in installed_toolkits(target.environment))


def installed_toolkits(environment: Environment | None) -> Iterator[Toolkit]:
    homes = dict.fromkeys(home.resolve() for home in _possible_homes(environment))
    yield from dict.fromkeys(filter(None, map(Toolkit.at, homes)))


def _possible_homes(environment: Environment | None) -> Iterator[Path]:
    """Yield the folders that may hold a toolkit: the environment's, that of PATH, and the system's."""
    if environment:
        yield environment.prefix / "Library" if os.name == "nt" else environment.prefix  # conda's
        for site in environment.sys_path:
            yield from site.glob("nvidia/cu[0-9]*")
    if command := shutil.which(_NVCC):
        nvcc = Path(command).resolve()
        if "targets" in nvcc.parts:  # conda's is a link from the folder that is wanted
            nvcc = Path(command)
        yield nvcc.parent.parent
    if os.name == "nt":
        yield from (Path(home) for name, home in sorted(os.environ.items()) if name.startswith("CUDA_PATH"))
        yield from sorted(Path(os.environ.get("PROGRAMFILES", ""), "NVIDIA GPU Computing Toolkit/CUDA").glob("v*"))
    yield from sorted([*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("cuda*")])


def how_to_get(cuda: str) -> str:
    """Return a shell command that installs this CUDA's nvcc with conda; or, on Windows, what to do."""
    if os.name == "nt":
        return f"Install NVIDIA's CUDA Toolkit {cuda}, which can stand beside others, and leave CUDA_HOME unset."
    if numbers(cuda) >= (12,):
        packages = f"-c conda-forge cuda-nvcc-impl={cuda} cuda-version={cuda}"
    elif numbers(cuda) >= (11, 3):
        packages = f"-c nvidia/label/cuda-{cuda}.0 cuda-toolkit"
    else:
        packages = f"-c conda-forge cudatoolkit-dev={cuda}"
    return f"conda create -y -p ~/cuda-{cuda} {packages} && export CUDA_HOME=~/cuda-{cuda}"


def host_compilers() -> list[str]:
    """Return the compiler that CXX names; or else the system's, and then its older releases."""
    if os.name == "nt":
        return []
    names = _compiler_names()
    by_real_path: dict[str, str] = {}
    for name in names:
        if path := shutil.which(name.split()[-1]):
            by_real_path.setdefault(os.path.realpath(path), path)
    if not by_real_path:
        raise mismatch(f"There is no C++ compiler: {names[0]} was not found.", "Install one, as with: apt install g++")
    return list(by_real_path.values())


def _compiler_names() -> list[str]:
    if named := os.environ.get("CXX"):
        return [named]
    return ["g++", "c++", *(f"g++-{release}" for release in range(20, 4, -1))]


def _output(*command: object, variables: Mapping[str, str] | None = None) -> tuple[bool, str]:
    """Run a command, and return whether it succeeded and all that it printed."""
    try:
        done = subprocess.run(
            list(map(str, command)),
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
