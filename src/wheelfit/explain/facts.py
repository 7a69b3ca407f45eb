"""Read what a log says of the machine, and draw the conclusions that rules ask for by name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelfit.binary.model import Code
from wheelfit.binary.torch_symbols import string_abi
from wheelfit.catalog.torch_builds import TorchBuilds
from wheelfit.explain.frames import last_traceback
from wheelfit.explain.log import Log
from wheelfit.findings import WheelfitError
from wheelfit.fit.gpu import judge_driver, runs_on
from wheelfit.target.model import Driver, Gpu, Target, Torch, numbers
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
_BUILDING = re.compile(
    r"Getting requirements to build|pip-build-env|build backend returned|Preparing metadata|setup\.py|pyproject_hooks"
    r"|Failed to build|build_meta\.py|subprocess-exited-with-error"
)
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
    circumstances: tuple[str, ...] = ()  # the conclusions on where the error arose
    symbols: tuple[str, ...] = ()

    def knowing(self, torch: Torch | None, driver: Driver) -> Facts:
        """Put what is known for certain in place of what the log suggests."""
        facts = replace(self, gpus=driver.gpus or self.gpus, driver=driver.version or self.driver)
        if torch is None:
            return facts
        abi = self.cxx11_abi if torch.cxx11_abi is None else torch.cxx11_abi
        return replace(facts, torch=torch.version, cuda=torch.cuda or (None if torch.rocm else ""), cxx11_abi=abi)

    def conclusions(self, table: TorchBuilds | None) -> dict[str, str]:
        """Give each name that holds, with the sentence that says why."""
        drawn = dict([*self._of_versions(), *self._of_gpus(table), *self._of_symbols()])
        return drawn | dict.fromkeys(self.circumstances, "")

    def _of_versions(self) -> Iterator[tuple[str, str]]:
        if self.cuda is not None:
            yield ("cuda-torch", "") if self.cuda else ("cpu-torch", "This torch has no CUDA.")
        if self.extension_cuda == "":
            yield "extension-without-cuda", "The extension was compiled with no CUDA compiler."
        elif self.extension_cuda and self.cuda and self.extension_cuda != self.cuda:
            said = f"The extension was compiled with CUDA {self.extension_cuda}, and torch with {self.cuda}."
            ours, theirs = numbers(self.extension_cuda)[0], numbers(self.cuda)[0]
            if ours != theirs or ours < 11:
                yield "other-cuda", said
        if self.extension_torch and self.torch and self.extension_torch.release != self.torch.release:
            yield "other-torch", f"It was built for torch {self.extension_torch}, and this is {self.torch}."
        if self.numpy == 2 and self.torch and self.torch.release < (2, 3):
            yield "numpy-too-new", f"torch {self.torch} was built for numpy 1, and this is numpy 2."

    def _of_gpus(self, table: TorchBuilds | None) -> Iterator[tuple[str, str]]:
        torch = Torch(self.torch or Version("0"), self.cuda or None)
        target = Target("3", "linux", "x86_64", {}, torch=torch, driver=Driver(self.driver))
        if self.cuda and (too_old := next(judge_driver(self.cuda, f"CUDA {self.cuda}", "torch", target), None)):
            yield "driver-too-old", too_old.message
        if not self.gpus:
            return
        yield "has-gpu", ""
        tabled = table.cubins(torch, target) if table and self.torch and table.knows(torch) else ()
        for who, codes in (
            ("torch", self.torch_code or [Code(arch, "") for arch in tabled]),
            ("extension", self.extension_code),
        ):
            if lacking := [gpu for gpu in self.gpus if codes and not any(runs_on(code, gpu) for code in codes)]:
                subject = "The extension" if who == "extension" else "This torch"
                archs = " ".join(dict.fromkeys(map(str, codes)))
                said = f"{subject} has code for {archs}, and none for {listed(lacking)}."
                yield f"{who}-lacks-gpu", said
            elif codes:
                yield f"{who}-has-gpu", ""

    def _of_symbols(self) -> Iterator[tuple[str, str]]:
        for symbol in self.symbols[-1:]:
            new = string_abi(symbol)
            if new is not None and new != self.cxx11_abi:
                abi = "C++11" if new else "pre-C++11"
                yield "string-symbol", f"The missing symbol takes a std::string of the {abi} ABI."
                if self.cxx11_abi is not None:
                    yield "other-abi", f"The missing symbol is of the {abi} ABI, and this torch is not."


def read_facts(log: Log) -> Facts:
    text = log.text

    def last(pattern: str) -> str | None:
        found = re.findall(pattern, text)
        return str(found[-1]) if found else None

    torch, label = next(iter(re.findall(_TORCH, text)), ("", ""))
    built_for, its_label, its_cuda = "", "", last(_BUILT_WITH)
    if both := re.search(
        r"PyTorch (\d+\.\d+\.\d+)\S*?(?:\+(\w+))? with CUDA (\w+)\s+\(you\s+have\s+(\d+\.\d+\.\d+)[\w.]*(?:\+(\w+))?",
        text,
    ):
        built_for, its_label, number, torch, label = both.groups("")
        if number == "None":
            its_cuda = ""
        elif its_label:
            its_cuda = _cuda_of(its_label)
        else:
            its_cuda = f"{int(number) // 100}.{int(number) % 100}" if number.isdecimal() else None
    stated = last(_TORCH_CUDA)
    abi = last(r"(?i)(?:_GLIBCXX_USE_CXX11_ABI|cxx11_abi\(\))\W{1,4}(0|1|True|False)\b")
    numpy = last(r"(?im)(?:^|\] )numpy[ =:]+([12])\.\d+\.\d")
    return Facts(
        torch=Version(torch) if torch else None,
        cuda=_cuda_of(label) if stated is None else stated.replace("None", ""),
        cxx11_abi=abi in ("1", "True") if abi else None,
        gpus=tuple(dict.fromkeys(_gpus(text))),
        driver=last(rf"(?i)driver version{_IS}(\d{{3}}\.\d+)"),
        torch_code=_codes(last(r"(?:NVCC architecture flags|supports CUDA capabilities|get_arch_list\(\))(.{1,900})")),
        extension_code=_codes(last(rf"\w arch flags{_IS}(.{{1,300}})")),
        extension_cuda="" if its_cuda == "not available" else its_cuda,
        extension_torch=Version(built_for) if built_for else None,
        numpy=int(numpy) if numpy else None,
        circumstances=tuple(_circumstances(log)),
        symbols=tuple(re.findall(r"(?i)(?:undefined\s+symbol|symbol not found)\W+_?(_Z\w+)", text)),
    )


def _circumstances(log: Log) -> Iterator[str]:
    """Say whose code raised the last error, and whether something was being built."""
    frames = last_traceback(log.lines)
    if frames and frames[-1].installed == "torch":
        yield "in-torch"
    if caller := next((frame for frame in reversed(frames) if not frame.is_plumbing), None):
        yield "in-library" if caller.module else "in-own-code"
    if _BUILDING.search(log.text):
        yield "building"


def _cuda_of(label: str) -> str | None:
    return "" if label == "cpu" else Torch.of(Version("0"), label).cuda if re.fullmatch(r"cu\d{2,3}", label) else None


def _gpus(text: str) -> Iterator[Gpu]:
    stated = re.findall(
        r"CUDA capability sm_(\d{1,2})(\d)\b|\(arch=(\d{1,2})\.(\d)\)|compute_capability:? +(\d{1,2})\.(\d)", text
    )
    for groups in stated:
        major, minor = (int(group) for group in groups if group)
        yield Gpu("", (major, minor))
    for groups in [] if stated else re.findall(_CARD, text)[:64]:
        name = re.split(r"['\"](?:\)|,? *\()|[(|;]", "".join(groups).strip("'\", :\t"))[0].strip("'\", :\t")
        with suppress(WheelfitError):
            if re.search("[A-Za-z]", name) and (gpu := parse_gpu(name)).name:
                yield gpu


def _codes(text: str | None) -> tuple[Code, ...]:
    """Read the archs from nvcc's flags, torch's list, or detectron2's."""
    found = re.findall(r"(?<!arch=)(sm|compute)_(\d{2,3})|(?<![\w./])(\d{1,2})\.(\d)(?![\w./])", text or "")
    return tuple(
        Code(int(arch or major + minor), "", (0, 0) if kind == "compute" else None)
        for kind, arch, major, minor in found
    )
