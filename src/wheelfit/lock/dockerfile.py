"""A lock as one step of a Dockerfile.

The step brings its own installer (``inside/docker_install.py``), so the image needs no wheelfit or second Python.
"""

from __future__ import annotations

import base64
import io
import json
import re
import shlex
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import bad_input
from wheelfit.lock.exports import comments
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.lock.write import relative_path
from wheelfit.network.urls import as_url, host, is_url
from wheelfit.target.child import INSIDE
from wheelfit.text import redact

_CONTEXT = "/mnt/wheelfit"
_PROGRAM = "/tmp/wheelfit.pyz"
_SCRIPTS = {
    "__main__.py": "docker_install",
    "docker_check.py": "docker_check",
    "run_steps.py": "run_steps",
    "witness.py": "witness",
    "gpu_code.py": "gpu_code",
    "driver.py": "driver",
}


def dockerfile(lock: Lock, catalog: Catalog, mirror: str | None, rules: list[dict[str, Any]]) -> str:
    """Write the step.

    ``mirror`` is a URL, or a folder in the build's context. ``rules`` name the cause of a failed op.
    """
    if lock.target.platform != "linux":
        raise bad_input(f"{lock.path} is for {lock.target.platform}, and a Dockerfile step is made for Linux only.")
    if mirror and redact(mirror) != mirror:
        raise bad_input("--mirror holds credentials, which must not go into a Dockerfile.")
    folder = lock.path.absolute().parent
    near = {
        p.url: path for each in lock.packages for p in each.with_its_own() if (path := relative_path(p.url, folder))
    }
    mounted = [*near.values(), *([mirror] if mirror and not is_url(mirror) else [])]

    def in_image(package: Locked) -> Locked:
        if package.kind is Kind.DIRECTORY and (package.editable or package.url not in near):
            fix = "Leave it out of the lock, and install it in a step of your own, after a COPY."
            raise bad_input(f"{lock.path} holds {package.name} as a folder that the image would not have.", fix)
        return replace(package, url=f"file://{_CONTEXT}/{near[package.url]}") if package.url in near else package

    default = "" if not mirror else "=" + _plain(as_url(mirror) if is_url(mirror) else f"{_CONTEXT}/{mirror}")
    files = [f"{package.name}@{in_image(package).pip_url}" for package in lock.packages]
    command = [
        "RUN --mount=type=cache,target=/var/cache/wheelfit,mode=0777",
        *(
            f"--mount=type=bind,source={_plain(path, True)},target={_CONTEXT}/{path},rw"
            for path in dict.fromkeys(mounted)
        ),
        f"echo {_program(_job(lock, catalog, in_image, rules))} | base64 -d > {_PROGRAM} &&",
        f'"${{WHEELFIT_PYTHON:-$(command -v python || command -v python3)}}" -B {_PROGRAM} install',
        *(f"  {shlex.quote(file)}" for file in files),
        f"&& rm {_PROGRAM}",
    ]
    about = comments(
        lock,
        *_gpu_code(lock),
        "This installs the files below, runs their CPU ops, and leaves wheelfit-check in the image.",
        'To prove the GPU at container start: ENTRYPOINT ["wheelfit-check", "--"]',
        "The long line is that program, zipped: read it with base64 -d and unzip.",
    )
    return "\n".join([*about, f"ARG WHEELFIT_MIRROR{default}", "ARG WHEELFIT_PYTHON", " \\\n    ".join(command), ""])


def _plain(text: str, in_context: bool = False) -> str:
    """Refuse text that is not plain: ARG and --mount have no quoting that every builder agrees on."""
    if not re.fullmatch(r"[\w./:%+@~-]+", text, re.ASCII) or (in_context and re.match(r"/|(.*/)?\.\.(/|$)", text)):
        raise bad_input(
            f"{text} cannot go into a Dockerfile: expected a plain URL, or a plain path below the build's folder."
        )
    return text


def _gpu_code(lock: Lock) -> Iterator[str]:
    for package in lock.packages:
        codes = {
            kind: dict.fromkeys(a for binary in package.binaries for a in binary[kind]) for kind in ("cubins", "ptx")
        }
        if any(codes.values()):
            yield f"GPU code of {package}: " + "; ".join(
                f"{k} {' '.join(archs)}" for k, archs in codes.items() if archs
            )


def _job(
    lock: Lock, catalog: Catalog, in_image: Callable[[Locked], Locked], rules: list[dict[str, Any]]
) -> dict[str, Any]:
    torch, vendors = lock.target.torch, set(map(host, catalog.urls))

    def entry(package: Locked) -> dict[str, Any]:
        family = catalog.family(package.name)
        return {
            "version": str(package.version),
            "exact": package.kind not in (Kind.WHEEL, Kind.SDIST),
            "vendor": bool(package.vendor) or host(package.url) in vendors,
            "with_torch": package.name == TORCH or catalog.torches.is_companion(package.name),
            "rivals": [name for name in family.members if name != package.name] if family and family.exclusive else [],
            "tools": [in_image(tool).pip_url for tool in package.build_files],
            "stand_in": package.fallback and [package.fallback.name, in_image(package.fallback).pip_url],
            "libraries": list(family.system_libraries) if family else [],
        }

    versions = {**lock.requires, **{p.name: p.version for p in lock.packages if p.version}}
    checks = []
    for name, version in sorted(versions.items()):
        known, locked = catalog.package(name).at(version, torch), lock.get(name)
        paths = [binary["path"] for binary in locked.binaries if binary.get("required")] if locked else []
        if name != TORCH and (known.is_extension(version) or not known.compiled):
            ops = [
                {key: getattr(op, key) for key in ("op", "code", "expect", "devices", "tolerance")}
                for op in known.checks
            ]
            tops = sorted({b["path"].split("/")[0].partition(".")[0] for b in locked.binaries} if locked else ())
            imports = known.imports or [top for top in tops if top.isidentifier()][:1]
            checks.append({"name": name, "imports": imports, "ops": ops, "loads": [] if ops else paths})
    return {
        "python": lock.target.python_minor,
        "machine": lock.target.machine,
        "torch": torch and {"release": str(torch.release), "cuda": torch.cuda, "gpu": torch.device != "cpu"},
        "requires": {name: str(version) for name, version in lock.requires.items()},
        "packages": {package.name: entry(package) for package in lock.packages},
        "checks": [check for check in checks if check["imports"] or check["ops"]],
        "rules": rules,
    }


def _program(job: dict[str, Any]) -> str:
    members = {name: (INSIDE / f"{script}.py").read_text("utf-8") for name, script in _SCRIPTS.items()}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in {**members, "job.json": json.dumps(job, indent=1)}.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, 9)
    return base64.b64encode(data.getvalue()).decode()
