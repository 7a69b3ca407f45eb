"""The program of a Dockerfile step, and its data: all that can be decided before the image is built."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, parse_declared
from wheelfit.check.subjects import Subject, known_subject
from wheelfit.check.trials import trials_for
from wheelfit.explain.rules import plain_rules
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.network.urls import Mirror, host
from wheelfit.target.child import INSIDE
from wheelfit.target.installed import Distribution

Data = dict[str, Any]
_MODULES = (
    *("docker_check", "docker_fetch", "docker_files", "docker_image", "docker_secrets", "driver", "gpu_code"),
    *("loadable", "main_module", "run_steps", "start", "step_verdict", "torch_abi", "witness"),
)
_PIECE = 80
_UNSEEN = "?"  # the main module of a package that only the image can look into


def program_files() -> dict[str, str]:
    names = {"__main__.py": "docker_install"} | {f"{module}.py": module for module in _MODULES}
    texts = {name: (INSIDE / f"{module}.py").read_text("utf-8") for name, module in names.items()}
    return texts | {"rules.json": _json(plain_rules())}


def data_files(lock: Lock, catalog: Catalog, in_image: Callable[[Locked], Locked]) -> dict[str, str]:
    """Write ``lock.json``: the packages and steps. torch and its libraries go to ``torch.json``."""
    torch, vendors = lock.target.torch, set(map(host, catalog.urls))
    companions = {package.name for package in lock.packages if catalog.torches.is_companion(package.name)}
    of_torch = {TORCH, *_needed_by_torch(companions, lock)}

    def file(package: Locked) -> Data:
        paths = Mirror("").paths_of_locked(package.url, package.sha256) if package.sha256 else []
        is_vendors = bool(package.vendor) or host(package.url) in vendors
        return {"url": in_image(package).pip_url, "on_mirror": paths, "vendor": is_vendors}

    def entry(package: Locked) -> Data:
        family, other = catalog.family(package.name), package.fallback
        libraries = list(family.system_libraries) if family else []
        return _filled(
            version=str(package.version),
            file=file(package),
            exact=bool(package.patches) or package.kind not in (Kind.WHEEL, Kind.SDIST),
            patches=[{"name": p.name, "file": p.file, "edits": p.edits} for p in package.patches_from(catalog)],
            with_torch=package.name in of_torch,
            gives_way=package.name in companions - of_torch,
            rivals=[name for name in family.members if name != package.name] if family and family.exclusive else [],
            tools=list(map(file, package.build_files)),
            stand_in=other and {"name": other.name, "file": file(other), "libraries": libraries},
        )

    entries = {package.name: entry(package) for package in lock.packages}
    first = {name: data for name, data in entries.items() if "with_torch" in data and lock.get(TORCH)}
    rest = {name: data for name, data in entries.items() if name not in first}
    target = {
        "python": lock.target.python_minor,
        "machine": lock.target.machine,
        "torch": torch and {"release": str(torch.release), "backend": torch.backend, "cxx11_abi": torch.cxx11_abi},
        "requires": {name: str(version) for name, version in lock.requires.items()},
    }
    return {
        "torch.json": _json(target | {"packages": first}),
        "lock.json": _json(target | {"packages": rest, "steps": list(_steps(lock, catalog))}),
    }


def _needed_by_torch(names: set[str], lock: Lock) -> set[str]:
    """Return those of the names that torch depends on; or all, if the lock does not say."""
    torch = lock.get(TORCH)
    if not (torch and torch.dependencies):
        return names
    needs = {package.name: package.dependencies for package in lock.packages}
    found, pending = set[str](), [TORCH]
    while pending:
        new = set(needs.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return names & found


def _steps(lock: Lock, catalog: Catalog) -> Iterator[Data]:
    """List the steps of ``sync``'s own check. One with no code is completed in the image."""
    versions = {**lock.requires, **{p.name: p.version for p in lock.packages if p.version}}
    subjects = [s for name in sorted(versions) if (s := _subject(name, versions, lock, catalog))]
    subjects.sort(key=lambda subject: not (subject.ops or subject.loads))
    libraries = {(p.name, f"load {binary['path']}"): binary for p in lock.packages for binary in p.binaries}
    for trial in trials_for(subjects, lock.target.torch, "numpy" in versions, ["cuda:0"], 1):
        step, library = trial.step, libraries.get((trial.package, trial.label), {})
        yield _filled(
            package=trial.package,
            label=trial.label,
            id=step.id,
            after=step.after,
            device=None if step.device == "cpu" else step.device,
            torch=step.torch,
            code=None if trial.label == f"import {_UNSEEN}" else step.code,
            expect=step.expect,
            tolerance=step.tolerance,
            library=library.get("path"),
            optional=library and not library.get("required"),
            limitation=trial.limitation,
        )


def _subject(name: str, versions: dict[str, Version], lock: Lock, catalog: Catalog) -> Subject | None:
    locked, dist = lock.get(name), Distribution(name, versions[name], Path("/unseen/info"), Path("/unseen"))
    is_named = any(req and req.name == name for req in map(parse_declared, lock.inputs.expanded))
    known = known_subject(dist, lock.target.torch, catalog, versions if is_named else None)
    loads = tuple((binary["path"], "") for binary in locked.binaries) if locked and not known.ops else ()
    if name == TORCH or not (known.imports or known.ops or loads or is_named):
        return Subject(dist) if name == TORCH else None
    return Subject(dist, known.imports or (_UNSEEN,), known.ops, loads, examples=known.examples)


def _filled(**values: Any) -> Data:
    return {key: value for key, value in values.items() if value}


def _json(value: Any) -> str:
    return json.dumps(_in_pieces(value), indent=1, ensure_ascii=False) + "\n"


def _in_pieces(value: Any) -> Any:
    """Cut long texts at the ends of their lines or words, so that the file can be read and compared."""
    if isinstance(value, dict):
        return {key: _in_pieces(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_in_pieces, value))
    if not isinstance(value, str) or len(json.dumps(value)) <= _PIECE:
        return value
    size = _PIECE // (1 if value.isascii() and "\\" not in value else 2)  # escapes take room
    return {"joined": re.findall(rf".{{0,{size}}}\n|.{{1,{size}}}$|.{{1,{size}}}[ /|#]|.{{1,{size}}}", value)}
