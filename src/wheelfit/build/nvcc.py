"""Finding an nvcc, and learning in seconds whether a build with it can succeed."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfit.binary.model import Code
from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.fit.gpu import runs_on
from wheelfit.target.model import Environment, Gpu, Target, numbers
from wheelfit.text import last_line, listed

FIRST_FETCHED = 11  # no older nvcc comes without its whole toolkit
_NVCC = "nvcc.exe" if os.name == "nt" else "nvcc"


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str

    @classmethod
    def at(cls, home: Path) -> Toolkit | None:
        """Find the toolkit in a folder. An nvcc that is a script or a link stands for the toolkit that it leads to."""
        found = re.search(r"release (\d+\.\d+)", _output(home / "bin" / _NVCC, "--version")[1])
        if found and not any(
            next(home.glob(f"{folder}/cuda_runtime.h"), None) for folder in ("include", "targets/*/include")
        ):
            real = re.search(r"_HERE_=(.+)", _output(home / "bin" / _NVCC, "--dryrun", "-c", "any.cu")[1])
            home = Path(real[1].strip()).parent if real else home
        return cls(home, found[1]) if found else None

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / _NVCC

    def suits(self, cuda: str) -> bool:
        """Tell whether it suits a torch with this CUDA. From 11, the releases of one major number share a runtime."""
        parts = 1 if numbers(cuda) >= (11,) else 2
        return numbers(self.version)[:parts] == numbers(cuda)[:parts]

    def known_archs(self) -> list[int]:
        worked, said = _output(self.nvcc, "--list-gpu-code")
        return sorted(
            {int(arch) for arch in re.findall(r"sm_(\d+)", said if worked else _output(self.nvcc, "--help")[1])}
        )

    def archs_for(self, gpus: Sequence[Gpu]) -> list[int]:
        """Choose for each GPU its own, or else the nearest whose code it runs."""
        known = self.known_archs()
        best = {gpu: max((a for a in known if runs_on(Code(a, ""), gpu, self.version)), default=0) for gpu in gpus}
        if unknown := [gpu for gpu, arch in best.items() if not arch]:
            message = f"{self} cannot compile for {listed(unknown)}; it knows {' '.join(map(str, known))}."
            raise mismatch(message, "Use a torch that was built for a CUDA which knows that GPU.")
        return sorted(set(best.values()))

    def host_compiler(
        self, compilers: Sequence[str], arch: int, get: Callable[[int], str | None] | None = None
    ) -> str | None:
        """Choose the first compiler with which it compiles a kernel. With none given, as on Windows, nvcc chooses.

        If they are too new, ``get`` is asked for the newest release of g++ that it takes.
        """
        reasons = []
        with tempfile.TemporaryDirectory(prefix="wheelfit-nvcc-") as folder:
            (source := Path(folder, "trial.cu")).write_text("__global__ void trial() {}\n")
            for compiler in compilers or [""]:
                choice = ["-ccbin", compiler] if compiler else []
                worked, said = _output(self.nvcc, *choice, f"-arch=sm_{arch}", "-cubin", source, "-o", f"{source}.out")
                if worked:
                    return compiler or None
                reasons.append(
                    next((line for line in said.splitlines() if re.search("error|fatal", line)), last_line(said))
                )
        reason = re.sub(r".*#error -- | The nvcc flag.*", "", reasons[0]).strip().rstrip(".!")
        highest = re.search(r"later than (\d+)", reason)
        if highest and get and (older := get(int(highest[1]))):
            return self.host_compiler([older], arch)
        fix = (
            f"Install g++-{highest[1]} (apt install g++-{highest[1]}), or name a compiler in CXX." if highest else None
        )
        raise mismatch(f"{self} does not work with {compilers[0] if compilers else 'the C++ compiler'}: {reason}.", fix)

    def __str__(self) -> str:
        return f"nvcc {self.version} ({self.nvcc})"


def mismatch(message: str, fix: str | None) -> WheelfitError:
    return failure(Cause.TOOLCHAIN_MISMATCH, message, fix=fix)


def chosen_home() -> tuple[str, Path] | None:
    """Return the variable by which the user names a toolkit, as torch reads it."""
    return next(((name, Path(os.environ[name])) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)), None)


def can_be_fetched(cuda: str, target: Target) -> bool:
    return target.platform == "linux" and numbers(cuda)[0] >= FIRST_FETCHED


def can_be_had(cuda: str | None, target: Target) -> bool:
    """Tell whether a torch with this CUDA needs no nvcc, or one that is here or can be fetched."""
    if cuda is None or can_be_fetched(cuda, target):
        return True
    chosen = chosen_home()
    kits = [Toolkit.at(chosen[1])] if chosen else installed_toolkits(target.environment)
    return any(kit and kit.suits(cuda) for kit in kits)


def installed_toolkits(environment: Environment | None) -> Iterator[Toolkit]:
    homes = []
    if environment:
        homes += [environment.prefix, *(home for site in environment.sys_path for home in site.glob("nvidia/cu[0-9]*"))]
    if command := shutil.which(_NVCC):
        real = Path(command).resolve()
        homes.append((Path(command) if "targets" in real.parts else real).parent.parent)  # conda's is a link
    homes += sorted([*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("cuda*")])
    yield from dict.fromkeys(filter(None, map(Toolkit.at, dict.fromkeys(home.resolve() for home in homes))))


def how_to_get(cuda: str) -> str:
    if numbers(cuda) >= (12,):
        create = f"conda create -y -p ~/cuda-{cuda} -c conda-forge cuda-nvcc-impl={cuda} cuda-version={cuda}"
    else:
        create = f"conda create -y -p ~/cuda-{cuda} -c conda-forge cudatoolkit-dev={cuda}"
        if numbers(cuda) >= (11, 3):
            create = f"conda create -y -p ~/cuda-{cuda} -c nvidia/label/cuda-{cuda}.0 cuda-toolkit"
    return f"{create} && export CUDA_HOME=~/cuda-{cuda}"


def host_compilers() -> list[str]:
    """Return the one that CXX names; or else the system's, and then its older releases."""
    if os.name == "nt":
        return []
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "c++", *(f"g++-{n}" for n in range(20, 4, -1))]
    found: dict[str, str] = {}
    for path in filter(None, (shutil.which(name.split()[-1]) for name in names)):
        found.setdefault(os.path.realpath(path), path)
    if not found:
        raise mismatch(f"There is no C++ compiler: {names[0]} was not found.", "Install one, as with: apt install g++")
    return list(found.values())


def _output(*command: object) -> tuple[bool, str]:
    try:
        done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
