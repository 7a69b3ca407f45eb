"""Building a wheel from a source tree, through its PEP 517 backend and with the target's Python."""

from __future__ import annotations

import ast
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from wheelfit.build.editable import developed_wheel, metadata_wheel
from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.target.child import ending, script_command
from wheelfit.target.model import LiveTarget
from wheelfit.text import parse_toml
from wheelfit.util import literals
from wheelfit.util.processes import kill_group

BUILD_TIMEOUT = 1800
_LEGACY = {"requires": ["setuptools>=40.8.0", "wheel"], "build-backend": "setuptools.build_meta:__legacy__"}
_TORCH = re.compile(r"(?i)torch\s*($|[<>=!~;\[])")

BuildKind = Literal["wheel", "editable", "metadata", "probe"]
InstallRequirements = Callable[[Sequence[str], Path], None]
"""Puts the given requirements into a folder."""


@dataclass(frozen=True)
class SourceProject:
    tree: Path
    label: str
    requires: list[str]
    backend: str
    backend_path: list[str]
    setup: str
    """The text of its setup.py."""
    variables: Mapping[str, str] = field(default_factory=dict)
    config_settings: Mapping[str, str] = field(default_factory=dict)
    hides_torch: bool = False
    """Whether it is built as pip would, with no torch to import."""

    @classmethod
    def at(cls, tree: Path, label: str) -> SourceProject:
        if not any((tree / name).is_file() for name in ("pyproject.toml", "setup.py")):
            raise not_built(label, "it has no pyproject.toml or setup.py")
        try:
            system = {**_LEGACY, **parse_toml(_text(tree / "pyproject.toml")).get("build-system", {})}
            requires, path = ([str(item) for item in system.get(key, [])] for key in ("requires", "backend-path"))
        except (TypeError, ValueError) as error:
            raise not_built(label, f"its pyproject.toml is not valid ({error})") from None
        return cls(tree, label, requires, str(system["build-backend"]), path, _text(tree / "setup.py"))

    @property
    def imports_torch(self) -> bool:
        imports = re.search(r"^\s*(import|from) torch\b", self.setup, re.MULTILINE)
        return bool(imports) or any(map(_TORCH.match, self.requires))

    @property
    def looks_like_an_extension(self) -> bool:
        """Whether its files mention compiling against torch. mmdet's do too, and it compiles nothing."""
        tooling = re.search(r"\b(CUDA|Cpp)Extension\b", self.setup)
        return bool(tooling) or self.links_torch_by_cmake or any(map(_TORCH.match, self.requires))

    @property
    def is_surely_an_extension(self) -> bool:
        """Whether it looks like one, with nothing conditional about that."""
        branches = (
            n for n in ast.walk(literals.parse(self.setup)) if isinstance(n, ast.If | ast.IfExp | ast.FunctionDef)
        )
        names = (getattr(node, "id", getattr(node, "attr", "")) for branch in branches for node in ast.walk(branch))
        return self.looks_like_an_extension and not any(name in ("CUDAExtension", "CppExtension") for name in names)

    @property
    def links_torch_by_cmake(self) -> bool:
        return bool(re.search(r"\bfind_package\(\s*Torch\b", _text(self.tree / "CMakeLists.txt")))

    def building_in(self, scratch: Path) -> SourceProject:
        """Have setuptools keep its ``build`` folder in ``scratch``: an old one brings deleted modules back.

        A project that names that folder keeps it where it expects it.
        """
        named = self.setup + _text(self.tree / "setup.cfg") + _text(self.tree / "pyproject.toml")
        if "DIST_EXTRA_CONFIG" in os.environ or re.search(r"""["'/]build["'/\\]|build[-_](base|lib)\s*=""", named):
            return self
        settings = f"[build]\nbuild_base = {str(scratch / 'build').replace('%', '%%')}\n"
        (scratch / "setup.cfg").write_text(settings, "utf-8")
        return replace(self, variables={**self.variables, "DIST_EXTRA_CONFIG": str(scratch / "setup.cfg")})

    @property
    def build_requires(self) -> list[str]:
        """Its build requirements, but for torch, which is the target's."""
        plain = [requirement for requirement in self.requires if not _TORCH.match(requirement)]
        if self.imports_torch:  # torch.utils.cpp_extension imports pkg_resources.packaging, which 70 lacks
            return [*plain, "setuptools<82,!=70.*"]
        return [*plain, "setuptools<82"] if "pkg_resources" in self.setup else plain


@dataclass(frozen=True)
class Compilation:
    """Leave to compile a torch extension, and how to."""

    build_requires: Sequence[str]
    archs: Sequence[int]
    """Empty for a build with no CUDA."""
    drop_flags: Sequence[str]
    objects: Path
    """The folder that keeps objects for later builds."""
    aside: Sequence[Path]
    """Further folders whose names change from build to build."""
    log: Path
    on_line: Callable[[str], None]

    def steering(self, tree: Path, scratch: Path) -> dict[str, Any]:
        """Give the arguments of ``inside.steering.steer``."""
        (headers := scratch / "precompiled").mkdir(exist_ok=True)
        roots = [os.path.realpath(folder) for folder in (tree, scratch, *self.aside)]
        launcher = {"objects": str(self.objects), "headers": str(headers), "roots": roots}
        return {"archs": self.archs, "drop_flags": self.drop_flags, "launcher": launcher}


def build_project(
    project: SourceProject,
    target: LiveTarget,
    scratch: Path,
    install_requirements: InstallRequirements | None,
    kind: BuildKind = "wheel",
    compilation: Compilation | None = None,
) -> Path:
    """Build a wheel in ``scratch``. Without ``install_requirements``, do not isolate.

    Raises ``WouldCompile`` for a torch extension, unless ``compilation`` is given or only metadata is asked for.
    The wheel of ``metadata`` may hold nothing else. A ``probe`` builds nothing: it only lets the setup.py believe that
    there is a GPU, to see whether it would compile.
    """
    if project.links_torch_by_cmake and not compilation and kind != "metadata":
        raise would_compile(project.label)
    (scratch / "out").mkdir()
    hooks = _Hooks(project, target, scratch, kind, compilation, install_requirements is not None, scratch / "site")
    asking = "get_requires_for_build_editable" if kind == "editable" else "get_requires_for_build_wheel"
    if install_requirements:
        stated = [*project.build_requires, *(compilation.build_requires if compilation else ())]
        install_requirements(stated, hooks.site)
        asked = [] if kind == "probe" else hooks.call(asking) or []
        if more := [text for text in asked if text not in stated and not _TORCH.match(text)]:
            hooks = replace(hooks, site=scratch / "larger-site")
            install_requirements([*stated, *more], hooks.site)
    if kind == "probe":
        hooks.call(asking)
        return scratch
    return hooks.build()


@dataclass(frozen=True)
class _Hooks:
    project: SourceProject
    target: LiveTarget
    scratch: Path
    kind: BuildKind
    compilation: Compilation | None
    is_isolated: bool
    site: Path
    """Holds the build requirements."""

    def build(self) -> Path:
        if self.kind == "metadata" and (info := self._made_by("prepare_metadata_for_build_wheel")):
            return metadata_wheel(info)
        what = "editable" if self.kind == "editable" else "wheel"
        is_setuptools = self.project.backend.startswith("setuptools.")
        # pip asks for the metadata first, and some backends write into the tree unless they get it back.
        prepared = None if is_setuptools else self._made_by(f"prepare_metadata_for_build_{what}")
        if wheel := self._made_by(f"build_{what}", prepared):
            return wheel
        # Before 64, which Python 3.6 cannot have, setuptools makes an editable install only with its own command.
        if what == "editable" and is_setuptools:
            info, developed = self._made_by("prepare_metadata_for_build_wheel"), self._made_by("develop")
            if info and developed:
                return developed_wheel(info, developed)
        raise not_built(self.project.label, f"its build backend has no build_{what}")

    def _made_by(self, hook: str, metadata: Path | None = None) -> Path | None:
        name = self.call(hook, metadata)
        return None if name is None else self.scratch / "out" / os.path.basename(str(name))

    def call(self, hook: str, metadata: Path | None = None) -> Any:
        """Return a hook's result, or None if the backend does not have it."""
        project, reply = self.project, self.scratch / f"{hook}.json"
        flags = ("-s", "-S") if self.is_isolated else ()
        job = json.dumps({"hook": hook, "metadata": metadata and str(metadata), "answer": str(reply), **self._job()})
        argv = [*script_command(self.target.environment.python, "build_wheel", *flags), job]
        reason = _run(argv, project, self.site, self.compilation) or "its build ended without a result"
        answer = json.loads(reply.read_bytes()) if reply.exists() else {}
        if "extension" in answer:
            raise would_compile(project.label)
        if "result" not in answer:
            log = self.compilation.log if self.compilation else self.site.with_name("log")
            header = re.search(rb"fatal error: '?(numpy)/\w+\.h", log.read_bytes())
            raise not_built(project.label, reason, answer.get("missing") or (header and header[1].decode()), log)
        return answer["result"]

    def _job(self) -> dict[str, Any]:
        project, compilation, torch = self.project, self.compilation, self.target.torch
        has_torch = torch is not None and torch.folder is not None
        uses_torch = (project.imports_torch and not project.hides_torch) or compilation is not None
        sees_target = not self.is_isolated or (uses_torch and has_torch)
        return {
            "backend": project.backend,
            "backend_path": project.backend_path,
            "site": str(self.site),
            "isolated": self.is_isolated,
            "beside": [str(folder) for folder in self.target.environment.sys_path] if sees_target else [],
            "torch": uses_torch and ("real" if has_torch else "stand-in"),
            "compile": compilation and compilation.steering(project.tree, self.scratch),
            "kind": self.kind,
            "config": [project.config_settings] if project.config_settings else [],
            "out": str(self.scratch / "out"),
        }


class WouldCompile(WheelfitError):
    """The source turned out to be that of a torch extension."""


def would_compile(label: str) -> WouldCompile:
    message = f"{label} is the source of a torch extension, which wheelfit compiles only if you ask."
    return WouldCompile(Finding(Cause.NO_PREBUILT_WHEEL, message))


class BuildError(WheelfitError):
    missing: str | None = None
    """The module that the build could not import, or whose headers it lacked."""
    log: Path | None = None


def not_built(label: str, reason: str, missing: str | None = None, log: Path | None = None) -> BuildError:
    error = BuildError(Finding(Cause.BUILD_FAILED, f"{label} could not be built: {reason.rstrip('.')}."))
    error.missing, error.log = missing, log
    return error


def _run(command: list[str], project: SourceProject, site: Path, compilation: Compilation | None) -> str | None:
    """Run one hook, and return why it failed, if it did. A compilation has no time limit: some take hours."""
    variables = {**os.environ, **project.variables}
    path = os.pathsep.join([str(site / "bin"), variables.get("PATH", os.defpath)])
    variables |= {"PYTHONPATH": str(site), "PATH": path, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    deadline = math.inf if compilation else time.monotonic() + BUILD_TIMEOUT
    log = compilation.log if compilation else site.with_name("log")
    with log.open("ab") as output, log.open("rb") as written:
        written.seek(0, os.SEEK_END)
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = subprocess.Popen(command, cwd=project.tree, env=variables, start_new_session=True, **streams)
        try:
            while child.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.5)
                while compilation and (line := written.readline()):
                    compilation.on_line(line.decode(errors="replace"))
                if time.monotonic() > deadline:
                    return f"it did not finish within {BUILD_TIMEOUT // 60} minutes"
        finally:
            _stop(child)
    if not child.returncode:
        return None
    lines = [line for line in log.read_text("utf-8", "replace").splitlines() if line[:1].strip()]
    of_compilers = [
        line for line in lines if compilation and re.search(r"\b(error|fatal)\b.*:|Killed|\bld: (?!warn)", line)
    ]
    return [*of_compilers, *lines[-1:], ending(child.returncode)][0][:400]


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Stop a build and its compilers. ninja gives each a process group, and ends them only if it is asked to stop."""
    if child.poll() is None and sys.platform != "win32":
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGTERM)
            child.wait(1.5)
    kill_group(child)


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
