"""Read what a log says of the machine, and draw the conclusions that rules ask for by name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from packaging.version import Version

from wheelfit.binary.model import Code
from wheelfit.binary.torch_symbols import string_abi
from wheelfit.catalog.torch_builds import TorchBuilds
from wheelfit.explain.frames import last_traceback
from wheelfit.explain.log import Log
from wheelfit.findings import WheelfitError
from wheelfit.fit.gpu import judge_driver, runs_on
from wheelfit.inside.amd_gpus import BUILT_IN
from wheelfit.target.amd import amd_gpu
from wheelfit.target.model import Driver, Gpu, Maker, Target, Torch, numbers
from wheelfit.target.nvidia import parse_gpu
from wheelfit.text import listed

_IS = r"""['"]?[ \t]*(?:[:=,]|==)?[ \t]*['"]?"""
_TORCH = (
    rf"(?i)(?<![\w/-])(?:py)?torch(?:\.__version__|[ _]version)?{_IS}v?([12]\.\d{{1,2}}\.\d{{1,2}})[\w.]*(?:\+(\w+))?"
)
_TORCH_CUDA = (
    r"(?:CUDA used to build PyTorch|- CUDA Runtime|torch\.version\.cuda|PyTorch has CUDA [vV]ersion)"
    rf"{_IS}(None|\d+\.\d+)"
)
_BUILT_WITH = rf"(?m)(?:^|\w |')CUDA [cC]ompiler{_IS}(?:CUDA )?(not available|\d+\.\d+)"
_XFORMERS_WARNING = (  # it gives the torch that the extension was built for, and the installed one
    r"PyTorch (\d+\.\d+\.\d+)\S*?(?:\+(\w+))? with CUDA (\w+)\s+\(you\s+have\s+(\d+\.\d+\.\d+)[\w.]*(?:\+(\w+))?"
)
_TORCH_ARCHS = r"(?:NVCC architecture flags|supports CUDA capabilities|get_arch_list\(\))(.{1,900})"
_BUILDING = re.compile(
    r"Getting requirements to build|pip-build-env|build backend returned|Preparing metadata|setup\.py|pyproject_hooks"
    r"|Failed to build|build_meta\.py|subprocess-exited-with-error"
)
_PLATFORMS = {
    "windows": re.compile(r"\b[A-Za-z]:\\|WinError|\.(?:pyd|exe)\b|win_amd64|Visual (?:C\+\+|Studio)|DLL load failed"),
    "macos": re.compile(r"(?<![\w:])/Users/|/opt/homebrew/|\.dylib\b|\bdarwin\b|\bmacosx[_-]|OS: macOS"),
}
_ROCM = re.compile(r"HIP error|hipError|rocBLAS|\+rocm\d|\bgfx\d{3}|ROCM used to build PyTorch: \d")
_SYSTEM_CUDA = re.compile(r"(?:/usr/local/cuda|/opt/cuda|/usr/lib)[\w./-]*/lib(?:cu|nv|nccl)\w*\.so")
_CALLS_TORCH = re.compile(r"\btorch\.(?!ops\b)[\w.]+\(|\.(?:cuda|to)\(")
_CARD = (
    r"(?i)\b(?:GPU ?[\d,]+|GPU models and configuration|gpu\.name|GPU(?= ?:)|device name)\b(.{3,80})"
    r"|((?:NVIDIA|GeForce|Tesla|Quadro) .{2,40})"
)


@dataclass(frozen=True)
class Facts:
    torch: Version | None = None
    cuda: str | None = None  # torch's: empty if it has none, None if the log does not say
    cxx11_abi: bool | None = None
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    torch_code: tuple[Code, ...] = ()
    extension_code: tuple[Code, ...] = ()
    extension_cuda: str | None = None
    extension_torch: Version | None = None
    numpy: int | None = None
    platform: str | None = None
    rocm: bool = False
    rocm_build: str | None = None  # such as rocm6.2
    circumstances: tuple[str, ...] = ()  # the conclusions on where the error arose
    symbols: tuple[str, ...] = ()

    def knowing(self, torch: Torch | None, driver: Driver) -> Facts:
        """Return these facts with what is known for certain in place of what the log suggests."""
        facts = replace(self, gpus=driver.required or self.gpus, driver=driver.version or self.driver)
        if torch is None:
            return facts
        if torch.cxx11_abi is not None:
            facts = replace(facts, cxx11_abi=torch.cxx11_abi)
        without_cuda = None if torch.rocm else ""
        facts = replace(facts, rocm_build=torch.device if torch.rocm else None)
        return replace(facts, torch=torch.version, cuda=torch.cuda or without_cuda, rocm=bool(torch.rocm))

    def conclusions(self, table: TorchBuilds | None) -> dict[str, str]:
        """Return the name of each conclusion that holds, with a sentence that says why, if it needs one."""
        drawn = chain(
            self._of_the_machine(),
            self._of_torch_cuda(),
            self._of_extension_cuda(),
            self._of_versions(),
            self._of_driver(),
            self._of_gpus(table),
            self._of_symbols(),
        )
        return dict(drawn) | dict.fromkeys(self.circumstances, "")

    def _of_the_machine(self) -> Iterator[tuple[str, str]]:
        if self.platform:
            yield self.platform, ""
        if self.rocm:
            yield "rocm", ""

    def _of_torch_cuda(self) -> Iterator[tuple[str, str]]:
        if self.cuda:
            yield "cuda-torch", ""
        elif self.cuda == "":
            yield "cpu-torch", "This torch has no CUDA."

    def _of_extension_cuda(self) -> Iterator[tuple[str, str]]:
        if self.extension_cuda == "":
            yield "extension-without-cuda", "The extension was compiled with no CUDA compiler."
        elif self.extension_cuda and self.cuda and not _share_a_runtime(self.extension_cuda, self.cuda):
            said = f"The extension was compiled with CUDA {self.extension_cuda}, and torch with {self.cuda}."
            yield "other-cuda", said

    def _of_versions(self) -> Iterator[tuple[str, str]]:
        if self.torch is None:
            return
        if self.extension_torch and self.extension_torch.release != self.torch.release:
            yield "other-torch", f"It was built for torch {self.extension_torch}, and this is {self.torch}."
        if self.numpy == 2 and self.torch.release < (2, 3):
            yield "numpy-too-new", f"torch {self.torch} was built for numpy 1, and this is numpy 2."

    def _as_target(self) -> tuple[Torch, Target]:
        torch = Torch(self.torch or Version("0"), self.cuda or None)
        return torch, Target("3", "linux", "x86_64", {}, torch=torch, driver=Driver(self.driver))

    def _of_driver(self) -> Iterator[tuple[str, str]]:
        if not self.cuda:
            return
        _, target = self._as_target()
        if too_old := next(judge_driver(self.cuda, f"CUDA {self.cuda}", "torch", target), None):
            yield "driver-too-old", too_old.message

    def _of_gpus(self, table: TorchBuilds | None) -> Iterator[tuple[str, str]]:
        if self.gpus:
            yield "has-gpu", ""
        if self.gpus and self.gpus[0].maker is Maker.AMD:
            yield from self._of_hip_code(table)
        elif self.gpus:
            yield from self._of_gpu_code("torch", "This torch", self.torch_code or self._usual_torch_code(table))
            yield from self._of_gpu_code("extension", "The extension", self.extension_code)

    def _of_hip_code(self, table: TorchBuilds | None) -> Iterator[tuple[str, str]]:
        """Draw no conclusion from a listed chip: a build that has it may still lack its device package."""
        if not (table and self.torch and self.rocm_build):
            return
        torch = Torch.of(self.torch, self.rocm_build)
        chips = table.gfx(torch) if table.knows(torch) else ()
        if chips and (lacking := [gpu for gpu in self.gpus if gpu.chip not in chips]):
            yield "torch-lacks-gpu", f"This torch has code for {' '.join(chips)}, and none for {listed(lacking)}."

    def _usual_torch_code(self, table: TorchBuilds | None) -> list[Code]:
        """Return the GPU code that the catalog lists for this torch."""
        torch, target = self._as_target()
        if table and self.torch and table.knows(torch):
            return [Code(arch, "") for arch in table.cubins(torch, target)]
        return []

    def _of_gpu_code(self, who: str, subject: str, codes: Sequence[Code]) -> Iterator[tuple[str, str]]:
        if not codes:
            return
        if lacking := [gpu for gpu in self.gpus if not any(runs_on(code, gpu) for code in codes)]:
            archs = " ".join(dict.fromkeys(map(str, codes)))
            yield f"{who}-lacks-gpu", f"{subject} has code for {archs}, and none for {listed(lacking)}."
        else:
            yield f"{who}-has-gpu", ""

    def _of_symbols(self) -> Iterator[tuple[str, str]]:
        if not self.symbols:
            return
        is_cxx11 = string_abi(self.symbols[-1])
        if is_cxx11 is None or is_cxx11 == self.cxx11_abi:
            return
        abi = "C++11" if is_cxx11 else "pre-C++11"
        yield "string-symbol", f"The missing symbol takes a std::string of the {abi} ABI."
        if self.cxx11_abi is not None:
            yield "other-abi", f"The missing symbol is of the {abi} ABI, and this torch is not."


def read_facts(log: Log) -> Facts:
    text = log.text
    facts = replace(
        _read_versions(text),
        cxx11_abi=_read_abi(text),
        gpus=tuple(dict.fromkeys(_gpus_by_capability(text) or _amd_gpus(text) or _gpus_by_name(text))),
        driver=_last(rf"(?i)driver version{_IS}(\d{{3}}\.\d+)", text),
        torch_code=_codes(_last(_TORCH_ARCHS, text)),
        extension_code=_codes(_last(rf"\w arch flags{_IS}(.{{1,300}})", text)),
        numpy=_read_numpy(text),
        platform=next((name for name, sign in _PLATFORMS.items() if sign.search(text)), None),
        rocm=bool(_ROCM.search(text)),
        rocm_build=_last(r"\d\+(rocm\d{1,2}(?:\.\d{1,2}){1,2})", text),
        circumstances=tuple(_circumstances(log)),
        symbols=tuple(re.findall(r"(?i)(?:undefined\s+symbol|symbol not found)\W+_?(_Z\w+)", text)),
    )
    if stated_cuda := _last(_TORCH_CUDA, text):  # surer than the label of torch's version
        return replace(facts, cuda=stated_cuda.replace("None", ""))
    return facts


def _read_versions(text: str) -> Facts:
    """Return the installed torch and its CUDA, and those that the extension was built with."""
    if warning := re.search(_XFORMERS_WARNING, text):
        built_for, built_label, built_cuda, torch, label = warning.groups("")
        return Facts(
            torch=Version(torch),
            cuda=_cuda_of(label),
            extension_torch=Version(built_for),
            extension_cuda=_xformers_cuda(built_cuda, built_label),
        )
    compiler = _last(_BUILT_WITH, text)
    if compiler == "not available":
        compiler = ""
    facts = Facts(extension_cuda=compiler)
    if installed := re.search(_TORCH, text):
        torch, label = installed.groups("")
        return replace(facts, torch=Version(torch), cuda=_cuda_of(label))
    return facts


def _xformers_cuda(number: str, label: str) -> str | None:
    """Return the CUDA of an xformers build, which writes 12.1 as 1201."""
    if number == "None":
        return ""
    if label:
        return _cuda_of(label)
    if number.isdecimal():
        return f"{int(number) // 100}.{int(number) % 100}"
    return None


def _read_numpy(text: str) -> int | None:
    """Return the major version of numpy."""
    if major := _last(r"(?im)(?:^|\] )numpy[ =:]+([12])\.\d+\.\d", text):
        return int(major)
    return None


def _read_abi(text: str) -> bool | None:
    value = _last(r"(?i)(?:_GLIBCXX_USE_CXX11_ABI|cxx11_abi\(\))\W{1,4}(0|1|True|False)\b", text)
    if value is None:
        return None
    return value in ("1", "True")


def _last(pattern: str, text: str) -> str | None:
    """Return the group of a pattern's last match."""
    found = re.findall(pattern, text)
    return str(found[-1]) if found else None


def _share_a_runtime(cuda: str, other: str) -> bool:
    """Return whether two CUDA releases share a runtime, as those of one major number do from 11."""
    return cuda == other or numbers(cuda)[0] == numbers(other)[0] >= 11


def _circumstances(log: Log) -> Iterator[str]:
    """Yield whose code raised the last error, whether something was being built, and whose CUDA was loaded."""
    frames = last_traceback(log.lines)
    if frames and (frames[-1].installed == "torch" or _CALLS_TORCH.search(frames[-1].code)):
        yield "in-torch"
    if caller := next((frame for frame in reversed(frames) if not frame.is_plumbing), None):
        if caller.module:
            yield "in-library"
        else:
            yield "in-own-code"
    if _BUILDING.search(log.text):
        yield "building"
    if _SYSTEM_CUDA.search(log.text):
        yield "system-cuda"


def _cuda_of(label: str) -> str | None:
    """Return the CUDA of a label such as ``cu118``: empty for ``cpu``, and None for any other."""
    if label == "cpu":
        return ""
    if re.fullmatch(r"cu\d{2,3}", label):
        return Torch.of(Version("0"), label).cuda
    return None


def _gpus_by_capability(text: str) -> list[Gpu]:
    pattern = r"CUDA capability sm_(\d{1,2})(\d)\b|\(arch=(\d{1,2})\.(\d)\)|compute_capability:? +(\d{1,2})\.(\d)"
    gpus = []
    for groups in re.findall(pattern, text):
        major, minor = map(int, filter(None, groups))
        gpus.append(Gpu("", (major, minor)))
    return gpus


def _amd_gpus(text: str) -> list[Gpu]:
    """Return the cards that collect_env or torch's properties name. None if the runtime was told to take another."""
    if "HSA_OVERRIDE_GFX_VERSION" in text:
        return []
    chips = re.findall(r"(?:\w \(|gcnArchName\W{1,4})(gfx\d{1,2}[0-9a-f]{2})[:)'\"\s]", text)
    return list(map(amd_gpu, [chip for chip in chips if chip not in BUILT_IN] or chips))


def _gpus_by_name(text: str) -> list[Gpu]:
    gpus = []
    for groups in re.findall(_CARD, text)[:64]:
        name = re.split(r"['\"](?:\)|,? *\()|[(|;]", "".join(groups).strip("'\", :\t"))[0].strip("'\", :\t")
        if re.search("[A-Za-z]", name):
            with suppress(WheelfitError):
                gpus.append(parse_gpu(name))
    return [gpu for gpu in gpus if gpu.name]


def _codes(text: str | None) -> tuple[Code, ...]:
    """Read the archs from nvcc's flags, torch's list, or detectron2's."""
    found = re.findall(r"(?<!arch=)(sm|compute)_(\d{2,3})|(?<![\w./])(\d{1,2})\.(\d)(?![\w./])", text or "")
    codes = []
    for kind, arch, major, minor in found:
        ptx_version = (0, 0) if kind == "compute" else None
        codes.append(Code(int(arch or major + minor), "", ptx_version))
    return tuple(codes)
