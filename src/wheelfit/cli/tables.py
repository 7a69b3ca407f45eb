"""The tables that more than one command prints."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import Binary, CheckResult, PackageEntry, Status, StepKind
from wheelfit.text import listed, plural

_LONG_PLAN = 20
_SIGNS = {"install": ("+", "green"), "replace": ("~", "yellow"), "remove": ("-", "red"), "keep": ("=", "dim")}
_STATUSES = {
    Status.PASSED: ("passed", "green"),
    Status.FAILED: ("FAILED", "bold red"),
    Status.SKIPPED: ("not run", "yellow"),
}


def changes(
    terminal: Terminal, packages: Sequence[PackageEntry], shown: Sequence[PackageEntry] = (), whole: bool = True
) -> None:
    """Print a plan; or how it differs from one that was ``shown`` before.

    Unless ``whole``, a long one has a single line for the new packages that others bring.
    """
    known = {(package.name, package.url) for package in shown}
    rows: list[list[Cell]] = []
    for package in packages:
        if (package.action != "keep" or terminal.verbosity > 0) and (package.name, package.url) not in known:
            sign, style = _SIGNS[package.action or "keep"]
            version = f"{package.previous} -> {package.version}" if package.previous else package.version
            remarks = [package.reason, package.from_source and "built from source", package.patches and "patched"]
            reason = "; ".join(remark for remark in remarks if isinstance(remark, str))
            rows.append([(f"{sign} {package.name}", style), version, (reason, "dim")])
    is_long = len(rows) > _LONG_PLAN and not whole and terminal.verbosity < 1
    brought = [row for row in rows if is_long and re.match(r"for [^;]*$", row[2][0]) and row[0][0][0] == "+"]
    terminal.table([row for row in rows if row not in brought], " ")
    if brought:
        terminal.line((f" + {len(brought)} more that these need; -v lists them", "dim"))


def lock(terminal: Terminal, entry: Mapping[str, Any]) -> str:
    """Print what has changed in a lock, and return the line that sums it up."""
    packages = [PackageEntry(**package) for package in entry.get("packages", ())]
    changes(terminal, packages)
    if entry.get("requires"):
        terminal.line((f"To be installed already, as no index has it: {listed(entry['requires'])}.", "dim"))
    if not entry["written"]:
        return f"{entry['path']} is up to date."
    count = sum(package.action != "remove" for package in packages)
    return f"Locked {plural(count, 'package')} in {entry['path']} for {entry['target']}."


def checks(terminal: Terminal, results: Sequence[CheckResult]) -> None:
    groups: dict[tuple[str, str, Cell], list[str]] = {}
    for result in results:
        loaded = result.kind is StepKind.GPU_LOAD and result.status is Status.PASSED
        status = ("loaded", "green") if loaded else _STATUSES[result.status]
        ops = groups.setdefault((result.package, result.device, status), [])
        ops.append(f"{result.op} (GPU only)" if result.gpu_only else result.op)
    order = list(dict.fromkeys(result.package for result in results))
    rows = sorted(groups.items(), key=lambda row: order.index(row[0][0]))
    terminal.table(([package, device, status, listed(ops, 8)] for (package, device, status), ops in rows), " ")


def libraries(terminal: Terminal, binaries: Sequence[Binary]) -> None:
    rows: list[list[Cell]] = []
    for binary in binaries:
        abi = {True: "C++11 ABI", False: "pre-C++11 ABI", None: ""}[binary.cxx11_abi]
        code = [
            f"{kind} {' '.join(archs)}" for kind, archs in (("cubins", binary.cubins), ("PTX", binary.ptx)) if archs
        ]
        words = [binary.cuda and f"CUDA {binary.cuda}", abi, *(code or ["no GPU code"])]
        rows.append([binary.path, "; ".join(filter(None, words))])
    terminal.table(rows, " ")


def proof(results: Sequence[CheckResult]) -> str:
    """Say how deep the check went, as the end of a sentence."""
    passed = [result for result in results if result.status is Status.PASSED and result.package != "torch"]
    ops = [result for result in passed if result.is_op]
    examples = dict.fromkeys(result.package for result in passed if result.kind is StepKind.EXAMPLE)
    loads = [result for result in passed if result.kind is StepKind.GPU_LOAD]
    deeper = {*examples, *(result.package for result in (*ops, *loads))}
    imported = dict.fromkeys(result.package for result in passed if result.package not in deeper)
    said = []
    if ops:
        times = f" {ops[0].runs} times each" if ops[0].runs > 1 else ""
        devices = ["the CPU" if device == "cpu" else device for device in dict.fromkeys(op.device for op in ops)]
        said.append(f"{plural(len({(op.package, op.op) for op in ops}), 'op')} passed{times} on {listed(devices)}")
    if loads:
        names, cards = dict.fromkeys(load.package for load in loads), dict.fromkeys(load.device for load in loads)
        said.append(f"the GPU code of {listed(names, 4)} was loaded on {listed(cards)}, but not run")
    said += [f"{listed(examples, 4)} ran a first example"] if examples else []
    said += [f"{listed(imported, 4)} {'was' if len(imported) == 1 else 'were'} only imported"] if imported else []
    return "; ".join(said) or "no extension's op was run"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"
