"""Target files: saved outputs of ``env --json``, one or several to a file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from wheelfit.findings import bad_input
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Driver, Gpu, Target, Torch, numbers
from wheelfit.util.files import read_user_file

FORMAT = 1
_LABEL = re.compile(r"^ *\d+: ?", re.MULTILINE)  # srun --label


def read_targets(files: Sequence[Path]) -> Target:
    """Return the first target, with the GPUs of all, and the oldest of their drivers and glibcs."""
    targets = [(place, _target(report, place)) for file in files for place, report in _reports(file)]
    first_place, first = targets[0]
    for place, target in targets:
        if (different := difference(first, target)) is not None:
            raise bad_input(f"{place} and {first_place} are not one environment: {different}.")
    drivers = [target.driver for _, target in targets]

    def oldest(versions: Iterator[str | None]) -> str | None:
        return min(filter(None, versions), key=numbers, default=None)

    gpus = tuple(dict.fromkeys(gpu for driver in drivers for gpu in driver.gpus))
    driver = Driver(oldest(d.version for d in drivers), oldest(d.cuda for d in drivers), gpus)
    return replace(first, driver=driver, glibc=oldest(target.glibc for _, target in targets))


def difference(one: Target, other: Target) -> str | None:
    """Say how two targets differ in what decides the choice of a wheel, their hardware aside."""

    def software(target: Target) -> tuple[object, ...]:
        torch = target.torch and target.torch.build
        return target.python_release, target.platform, target.machine, torch

    return None if software(one) == software(other) else f"{one} against {other}"


def _reports(file: Path) -> Iterator[tuple[str, Any]]:
    """Yield the reports in a file. Lines that are not JSON, such as a scheduler's own messages, are ignored."""
    text, position, found = _LABEL.sub("", read_user_file(file)), 0, False
    opening = re.compile(r"^[ \t]*\{|(?<=\})[ \t]*\{|\A\s*\[", re.MULTILINE)
    while start := opening.search(text, position):
        line = text.count("\n", 0, start.end()) + 1
        try:
            value, position = json.JSONDecoder().raw_decode(text, start.end() - 1)
        except (ValueError, RecursionError) as error:
            where = getattr(error, "lineno", line)
            raise bad_input(f"{file}:{where}: not valid JSON: {getattr(error, 'msg', 'too deep')}.") from None
        for report in value if isinstance(value, list) else [value]:
            found = True
            yield f"{file}:{line}", report
    if not found:
        raise bad_input(f"{file} holds no target; make one with: wheelfit env --json")


def _target(report: Any, place: str) -> Target:
    if not isinstance(report, dict) or not isinstance(report.get("target"), dict):
        raise bad_input(f"{place}: this is not the output of a `wheelfit env --json` that succeeded.")
    if report.get("format") != FORMAT:
        raise bad_input(f"{place}: its format is {report.get('format')!r}, and this wheelfit reads format {FORMAT}.")
    return parse_target(report["target"], place)


def parse_target(fields: dict[str, Any], place: str) -> Target:

    def text(key: str, pattern: str, required: bool = False, of: Any = fields) -> str:
        value = of.get(key) if isinstance(of, dict) else of
        if value is None and not required:
            return ""
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise bad_input(f"{place}: {json.dumps(value)} is not a valid value for target's {key}.")
        return value

    def gpu(entry: Any) -> Gpu:
        major, minor = numbers(text("capability", r"\d{1,2}\.\d", True, entry))
        return Gpu(text("name", ".*", of=entry), (major, minor))

    two, some = r"\d{1,3}\.\d{1,3}", r"\d{1,4}(\.\d{1,4})*"
    python = text("python", r"3\.\d{1,2}(\.\d{1,3}((a|b|rc)\d)?)?", True)
    platform, machine = text("platform", r"[a-z0-9]+", True), text("machine", r"[a-z0-9_]+", True)
    torch = text("torch", some + r"((a|b|rc)\d{1,9})?(\.post\d{1,9})?(\.dev\d{1,9})?(\+[a-z0-9]+(\.[a-z0-9]+)*)?")
    markers, gpus, abi = fields.get("markers") or {}, fields.get("gpus") or [], fields.get("cxx11_abi")
    if not isinstance(gpus, list) or not isinstance(markers, dict):
        raise bad_input(f"{place}: target's gpus must be a list, and its markers an object.")
    build = text("cuda", two) or None, text("rocm", some) or None, abi if isinstance(abi, bool) else None
    return Target(
        python=python,
        platform=platform,
        machine=machine,
        markers=markers_for(python, platform, machine) | {key: text(key, r"(?s).*", True, markers) for key in markers},
        glibc=text("glibc", some) or None,
        macos=text("macos", some) or None,
        free_threaded=fields.get("free_threaded") is True,
        torch=Torch(Version(torch), *build) if torch else None,
        driver=Driver(text("driver", some) or None, text("driver_cuda", two) or None, tuple(map(gpu, gpus))),
    )
