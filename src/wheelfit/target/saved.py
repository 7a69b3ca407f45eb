"""Target files: saved outputs of ``env --json``, one or several to a file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.version import Version

from wheelfit.findings import bad_input
from wheelfit.target.amd import TARGET_ID, amd_gpu
from wheelfit.target.describe import markers_for, of_one_maker
from wheelfit.target.intel import intel_gpu
from wheelfit.target.jetson import jetson_build
from wheelfit.target.model import Driver, Gpu, Target, Torch, numbers
from wheelfit.util.files import read_user_file

FORMATS = (1, 2)
_LABEL = re.compile(r"^ *\d+: ?", re.MULTILINE)  # srun --label
_TWO_NUMBERS = r"\d{1,3}\.\d{1,3}"
_NUMBERS = r"\d{1,4}(\.\d{1,4})*"
_PYTHON = r"3\.\d{1,2}(\.\d{1,3}((a|b|rc)\d)?)?"
_TORCH = _NUMBERS + r"((a|b|rc)\d{1,9})?(\.post\d{1,9})?(\.dev\d{1,9})?(\+[a-z0-9]+(\.[a-z0-9]+)*)?"


def read_targets(files: Sequence[Path]) -> Target:
    """Return the first target, with the GPUs of all, and the oldest of their drivers and glibcs."""
    targets = []
    for file in files:
        targets += [(where, _target(report, where)) for where, report in _reports(file)]
    first_where, first = targets[0]
    for where, target in targets:
        different = difference(first, target)
        if different is not None:
            raise bad_input(f"{where} and {first_where} are not one environment: {different}.")
    driver = _combined([target.driver for _, target in targets])
    return replace(first, driver=driver, glibc=_oldest(target.glibc for _, target in targets))


def _combined(drivers: list[Driver]) -> Driver:
    gpus = of_one_maker(list(dict.fromkeys(chain.from_iterable(driver.gpus for driver in drivers))))
    drivers = [driver for driver in drivers if not gpus or driver.maker in (None, gpus[0].maker)]
    return Driver(_oldest(driver.version for driver in drivers), _oldest(driver.cuda for driver in drivers), gpus)


def _oldest(versions: Iterator[str | None]) -> str | None:
    return min(filter(None, versions), key=numbers, default=None)


def difference(one: Target, other: Target) -> str | None:
    """Return how two targets differ in Python, platform or torch. None if they differ at most in their hardware."""

    def software(target: Target) -> tuple[object, ...]:
        torch = target.torch.build if target.torch else None
        return target.python_release, target.platform, target.machine, jetson_build(target), torch

    if software(one) == software(other):
        return None
    return f"{one} against {other}"


def _reports(file: Path) -> Iterator[tuple[str, Any]]:
    """Yield the reports in a file. Lines that are not JSON, such as a scheduler's own messages, are ignored."""
    text = _LABEL.sub("", read_user_file(file))
    position = 0
    found = False
    opening = re.compile(r"^[ \t]*\{|(?<=\})[ \t]*\{|\A\s*\[", re.MULTILINE)
    while start := opening.search(text, position):
        line = text.count("\n", 0, start.end()) + 1
        try:
            value, position = json.JSONDecoder().raw_decode(text, start.end() - 1)
        except (ValueError, RecursionError) as error:
            where = getattr(error, "lineno", line)
            raise bad_input(f"{file}:{where}: not valid JSON: {getattr(error, 'msg', 'too deep')}.") from None
        reports = value if isinstance(value, list) else [value]
        for report in reports:
            found = True
            yield f"{file}:{line}", report
    if not found:
        raise bad_input(f"{file} holds no target; make one with: wheelfit env --json")


def _target(report: Any, place: str) -> Target:
    if not isinstance(report, dict) or not isinstance(report.get("target"), dict):
        raise bad_input(f"{place}: this is not the output of a `wheelfit env --json` that succeeded.")
    if report.get("format") not in FORMATS:
        found = report.get("format")
        raise bad_input(f"{place}: its format is {found!r}, and this wheelfit reads up to format {FORMATS[-1]}.")
    return parse_target(report["target"], place)


def parse_target(fields: dict[str, Any], place: str) -> Target:
    """Parse what ``Target.to_json`` wrote. ``place`` says where it was read, for error messages."""
    values = _TargetFields(fields, place)
    python = values.required("python", _PYTHON)
    platform = values.required("platform", r"[a-z0-9]+")
    machine = values.required("machine", r"[a-z0-9_]+")
    torch = _torch(values)
    markers = fields.get("markers") or {}
    optional = not fields.get("gpus")
    gpus = fields.get("gpus") or fields.get("optional_gpus") or []
    if not isinstance(gpus, list) or not isinstance(markers, dict):
        raise bad_input(f"{place}: target's gpus must be a list, and its markers an object.")
    stated_markers = {key: _TargetFields(markers, place).required(key, r"(?s).*") for key in markers}
    return Target(
        python=python,
        platform=platform,
        machine=machine,
        markers=markers_for(python, platform, machine) | stated_markers,
        glibc=values.optional("glibc", _NUMBERS),
        macos=values.optional("macos", _NUMBERS),
        jetpack=values.optional("jetpack", _TWO_NUMBERS),
        free_threaded=fields.get("free_threaded") is True,
        torch=torch,
        driver=Driver(
            values.optional("driver", _NUMBERS),
            values.optional("driver_cuda", _TWO_NUMBERS),
            tuple(replace(_gpu(_TargetFields(entry, place)), optional=optional) for entry in gpus),
        ),
    )


@dataclass(frozen=True)
class _TargetFields:
    """An object in a target file, whose strings are checked against patterns as they are read."""

    data: Any
    place: str

    def get(self, key: str) -> Any:
        """Return a key's value. Where there is a plain value in place of an object, it stands for every key."""
        if isinstance(self.data, dict):
            return self.data.get(key)
        return self.data

    def required(self, key: str, pattern: str) -> str:
        value = self.get(key)
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise bad_input(f"{self.place}: {json.dumps(value)} is not a valid value for target's {key}.")
        return value

    def optional(self, key: str, pattern: str) -> str | None:
        if self.get(key) is None:
            return None
        return self.required(key, pattern)


def _torch(values: _TargetFields) -> Torch | None:
    version = values.optional("torch", _TORCH)
    cuda = values.optional("cuda", _TWO_NUMBERS)
    rocm = values.optional("rocm", _NUMBERS)
    if not version:
        return None
    abi = values.get("cxx11_abi")
    if not isinstance(abi, bool):
        abi = None
    return Torch(Version(version), cuda, rocm, abi, xpu=values.get("xpu") is True)


def _gpu(values: _TargetFields) -> Gpu:
    name = values.optional("name", ".*") or ""
    if gpu := intel_gpu(str(values.get("capability")), name):
        return gpu
    arch = values.required("capability", rf"\d{{1,2}}\.\d|{TARGET_ID}")
    if re.fullmatch(TARGET_ID, arch):
        return amd_gpu(arch, name)
    major, minor = numbers(arch)
    return Gpu(name, (major, minor))
