"""The tables that more than one command prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse
from typing import Any

from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import Binary, CheckResult, PackageEntry, Status, StepKind
from wheelfit.text import listed, plural

ABI_NAMES = {True: "C++11 ABI", False: "pre-C++11 ABI"}
_DEVICE_NAMES = {"cpu": "the CPU"}
_LONG_PLAN = 20
_STEPS_IN_A_ROW = 8
_SIGNS = {"install": ("+", "green"), "replace": ("~", "yellow"), "remove": ("-", "red"), "keep": ("=", "dim")}
_STATUSES = {
    Status.PASSED: ("passed", "green"),
    Status.FAILED: ("FAILED", "bold red"),
    Status.SKIPPED: ("not run", "yellow"),
}


def changes(
    terminal: Terminal, packages: Sequence[PackageEntry], shown: Sequence[PackageEntry] = (), whole: bool = True
) -> None:
    """Print a plan, or how it differs from one that was ``shown`` before.

    Unless ``whole``, a long plan has a single line for all the new dependencies.
    """
    known = {(package.name, package.url) for package in shown}
    news = [package for package in packages if (package.name, package.url) not in known]
    if terminal.verbosity > 0:
        terminal.table(map(_change_row, news), " ")
        return
    news = [package for package in news if package.action != "keep"]
    printed = news
    if len(news) > _LONG_PLAN and not whole:
        printed = list(filterfalse(_is_plain_dependency, news))
    terminal.table(map(_change_row, printed), " ")
    if hidden := len(news) - len(printed):
        terminal.line((f" + {hidden} more that these need; -v lists them", "dim"))


def _change_row(package: PackageEntry) -> list[Cell]:
    sign, style = _SIGNS[package.action or "keep"]
    version = f"{package.previous} -> {package.version}" if package.previous else package.version
    return [(f"{sign} {package.name}", style), version, (_remarks(package), "dim")]


def _remarks(package: PackageEntry) -> str:
    remarks = []
    if package.reason is not None:
        remarks.append(package.reason)
    if package.from_source:
        remarks.append("built from source")
    if package.patches:
        remarks.append("patched")
    return "; ".join(remarks)


def _is_plain_dependency(package: PackageEntry) -> bool:
    """Return whether a package is new, and its row would say no more than which package needs it."""
    return package.action == "install" and re.fullmatch(r"for [^;]*", _remarks(package)) is not None


def lock(terminal: Terminal, entry: Mapping[str, Any]) -> str:
    """Print what has changed in a lock, and return the line that sums it up."""
    packages = [PackageEntry(**package) for package in entry.get("packages", ())]
    changes(terminal, packages)
    if entry.get("requires"):
        required = listed(entry["requires"])
        terminal.paragraph((f"No index has this build of {required}, so sync needs that installed already.", "dim"))
    if not entry["written"]:
        return f"{entry['path']} is up to date."
    count = sum(package.action != "remove" for package in packages)
    return f"Locked {plural(count, 'package')} in {entry['path']} for {entry['target']}."


def checks(terminal: Terminal, results: Sequence[CheckResult]) -> None:
    """Print a row for each package, device and outcome."""
    groups: dict[tuple[str, str, Cell], list[CheckResult]] = {}
    for result in results:
        loaded = result.kind is StepKind.GPU_LOAD and result.status is Status.PASSED
        status = ("loaded", "green") if loaded else _STATUSES[result.status]
        groups.setdefault((result.package or "your test", result.device, status), []).append(result)
    order = list(dict.fromkeys(result.package or "your test" for result in results))
    rows = sorted(groups.items(), key=lambda row: order.index(row[0][0]))
    terminal.table(([*row, _steps(steps, whole=terminal.verbosity > 0)] for row, steps in rows), " ")


def _steps(results: Sequence[CheckResult], whole: bool) -> str:
    """Return the ops of a row, and then its imports. Unless ``whole``, most imports that passed are only counted."""
    imports = [result for result in results if result.kind is StepKind.IMPORT]
    others = [result for result in results if result not in imports]
    most = len(results) if whole else _STEPS_IN_A_ROW
    parts = [listed(map(_step_name, others), most)]
    if imports:
        modules = [result.op.removeprefix("import ") for result in imports]
        if not whole and imports[0].status is Status.PASSED and len(modules) > 2:
            most = 1
        parts.append(f"import {listed(modules, most)}")
    return "; ".join(filter(None, parts))


def _step_name(result: CheckResult) -> str:
    if result.is_op and result.status is Status.PASSED and result.detail:
        return f"{result.op} ({result.detail})"
    if result.gpu_only:
        return f"{result.op} (GPU only)"
    return result.op


def libraries(terminal: Terminal, binaries: Sequence[Binary]) -> None:
    terminal.table(([binary.path, _built_for(binary)] for binary in binaries), " ")


def _built_for(binary: Binary) -> str:
    parts = []
    if binary.cuda:
        parts.append(f"CUDA {binary.cuda}")
    if binary.cxx11_abi is not None:
        parts.append(ABI_NAMES[binary.cxx11_abi])
    if binary.cubins:
        parts.append(f"cubins {' '.join(binary.cubins)}")
    if binary.ptx:
        parts.append(f"PTX {' '.join(binary.ptx)}")
    if binary.gfx:
        parts.append(f"HIP {' '.join(binary.gfx)}")
    elif binary.packs:
        parts.append("HIP code in device packages")
    if not binary.has_gpu_code:
        parts.append("no GPU code")
    return "; ".join(parts)


def proof(results: Sequence[CheckResult]) -> str:
    """Return how deep the check went, as the end of a sentence."""
    passed = [result for result in results if result.status is Status.PASSED]
    clauses = _package_clauses([result for result in passed if result.package not in ("", "torch")])
    if any(result.kind is StepKind.TEST for result in passed):
        clauses.append("your test passed")
    return "; ".join(clauses) or "no extension's op was run"


def _package_clauses(passed: Sequence[CheckResult]) -> list[str]:
    ops = [result for result in passed if result.is_op]
    loads = [result for result in passed if result.kind is StepKind.GPU_LOAD]
    examples = [result for result in passed if result.kind is StepKind.EXAMPLE]
    exercised = _packages([*ops, *loads, *examples])
    imported = [name for name in _packages(passed) if name not in exercised]
    clauses = (_ops_clause(ops), _loads_clause(loads), _examples_clause(examples), _imports_clause(imported))
    return [clause for clause in clauses if clause]


def _packages(results: Iterable[CheckResult]) -> list[str]:
    return list(dict.fromkeys(result.package for result in results))


def _devices(results: Iterable[CheckResult]) -> list[str]:
    return list(dict.fromkeys(result.device for result in results))


def _ops_clause(ops: Sequence[CheckResult]) -> str | None:
    if not ops:
        return None
    count = len({(op.package, op.op) for op in ops})
    times = f" {ops[0].runs} times each" if ops[0].runs > 1 else ""
    devices = [_DEVICE_NAMES.get(device, device) for device in _devices(ops)]
    return f"{plural(count, 'op')} passed{times} on {listed(devices)}"


def _loads_clause(loads: Sequence[CheckResult]) -> str | None:
    if not loads:
        return None
    return f"the GPU code of {listed(_packages(loads), 4)} was loaded on {listed(_devices(loads))}, but not run"


def _examples_clause(examples: Sequence[CheckResult]) -> str | None:
    if not examples:
        return None
    return f"{listed(_packages(examples), 4)} ran a first example"


def _imports_clause(names: Sequence[str]) -> str | None:
    if not names:
        return None
    verb = "was" if len(names) == 1 else "were"
    return f"{listed(names, 4)} {verb} only imported"


def first_and_count(items: Sequence[str]) -> str:
    """Return the first item and the number of the others, as in ``2.1.0 +3``."""
    if len(items) == 1:
        return items[0]
    return f"{items[0]} +{len(items) - 1}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"
