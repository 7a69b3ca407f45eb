"""Building a wheel from a source tree, through its PEP 517 backend and with the target's Python."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from wheelfit.build.editable import developed_wheel, metadata_wheel
from wheelfit.build.process import BuildProcess
from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.target.child import script_command
from wheelfit.target.conda_prefix import build_variables
from wheelfit.target.model import LiveTarget
from wheelfit.text import parse_toml
from wheelfit.util import literals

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
            requires = list(map(str, system["requires"]))
            path = list(map(str, system.get("backend-path", [])))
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
        """Whether it looks like one, and its setup.py declares no extension under a condition or in a function."""
        conditional = set(_conditional_names(literals.parse(self.setup)))
        return self.looks_like_an_extension and conditional.isdisjoint(("CUDAExtension", "CppExtension"))

    @property
    def links_torch_by_cmake(self) -> bool:
        return bool(re.search(r"\bfind_package\(\s*Torch\b", _text(self.tree / "CMakeLists.txt")))

    def building_in(self, scratch: Path) -> SourceProject:
        """Return the project with setuptools' ``build`` folder in ``scratch``: an old one brings deleted modules back.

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
        if "pkg_resources" in self.setup:
            return [*plain, "setuptools<82"]
        return plain


def _conditional_names(tree: ast.AST) -> Iterator[str]:
    """Yield the names and attributes that are used under a condition or in a function."""
    for branch in ast.walk(tree):
        if isinstance(branch, ast.If | ast.IfExp | ast.FunctionDef):
            for node in ast.walk(branch):
                yield getattr(node, "id", getattr(node, "attr", ""))


@dataclass(frozen=True)
class Compilation:
    """How to compile a torch extension. A build that is given none may not compile one."""

    build_requires: Sequence[str]
    archs: Sequence[str]
    """Such as ``86`` and ``90a``. Empty for a build with no CUDA."""
    drop_flags: Sequence[str]
    objects: Path
    """The folder that keeps objects for later builds."""
    aside: Sequence[Path]
    """Further folders whose names change from build to build."""
    log: Path
    on_line: Callable[[str], None]

    def build_flags(self, tree: Path, scratch: Path) -> dict[str, Any]:
        """Return the arguments of ``inside.build_flags.apply_build_flags``."""
        headers = scratch / "precompiled"
        headers.mkdir(exist_ok=True)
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
    if install_requirements:
        hooks = _with_requirements(hooks, install_requirements)
    if kind == "probe":
        hooks.get_requires()
        return scratch
    return hooks.build()


def _with_requirements(hooks: _Hooks, install: InstallRequirements) -> _Hooks:
    """Install the stated build requirements and those that the backend adds. Return hooks that can import them."""
    stated = hooks.project.build_requires
    if hooks.compilation:
        stated += hooks.compilation.build_requires
    install(stated, hooks.site)
    if hooks.kind == "probe":
        return hooks
    if more := [text for text in hooks.get_requires() if text not in stated and not _TORCH.match(text)]:
        hooks = replace(hooks, site=hooks.scratch / "larger-site")
        install([*stated, *more], hooks.site)
    return hooks


@dataclass(frozen=True)
class _Hooks:
    """Calls the PEP 517 hooks of one project, each in a process of the target's Python."""

    project: SourceProject
    target: LiveTarget
    scratch: Path
    kind: BuildKind
    compilation: Compilation | None
    is_isolated: bool
    site: Path
    """Holds the build requirements."""

    @property
    def _product(self) -> str:
        """The word that ends the names of the hooks to call."""
        return "editable" if self.kind == "editable" else "wheel"

    @property
    def _log(self) -> Path:
        if self.compilation:
            return self.compilation.log
        return self.site.with_name("log")

    def get_requires(self) -> list[str]:
        return self._call(f"get_requires_for_build_{self._product}") or []

    def build(self) -> Path:
        if self.kind == "metadata":
            info = self._made_by("prepare_metadata_for_build_wheel")
            if info:
                return metadata_wheel(info)
        if self.project.backend.startswith("setuptools."):
            wheel = self._build_with_setuptools()
        else:
            wheel = self._build_from_metadata()
        if wheel is None:
            raise not_built(self.project.label, f"its build backend has no build_{self._product}")
        return wheel

    def _build_from_metadata(self) -> Path | None:
        """Ask for the metadata first, as pip does. Some backends write into the tree unless they get it back."""
        metadata = self._made_by(f"prepare_metadata_for_build_{self._product}")
        return self._made_by(f"build_{self._product}", metadata)

    def _build_with_setuptools(self) -> Path | None:
        wheel = self._made_by(f"build_{self._product}")
        if wheel or self.kind != "editable":
            return wheel
        # Before 64, which Python 3.6 cannot have, setuptools makes an editable install only with its own command.
        info = self._made_by("prepare_metadata_for_build_wheel")
        developed = self._made_by("develop")
        if info and developed:
            return developed_wheel(info, developed)
        return None

    def _made_by(self, hook: str, metadata: Path | None = None) -> Path | None:
        """Return the file or folder that a hook makes, or None if the backend does not have that hook."""
        name = self._call(hook, metadata)
        if name is None:
            return None
        return self.scratch / "out" / os.path.basename(str(name))

    def _call(self, hook: str, metadata: Path | None = None) -> Any:
        """Return a hook's result, or None if the backend does not have it."""
        reply = self.scratch / f"{hook}.json"
        job = {"hook": hook, "metadata": None, "answer": str(reply), **self._job()}
        if metadata:
            job["metadata"] = str(metadata)
        reason = self._run(job) or "its build ended without a result"
        answer = json.loads(reply.read_bytes()) if reply.exists() else {}
        if "extension" in answer:
            raise would_compile(self.project.label)
        if "result" not in answer:
            missing = answer.get("missing") or _module_of_missing_header(self._log)
            raise not_built(self.project.label, reason, missing, self._log)
        return answer["result"]

    def _run(self, job: dict[str, Any]) -> str | None:
        """Run one hook, and return why it failed, if it did. A compilation has no time limit: some take hours."""
        flags = ("-s", "-S") if self.is_isolated else ()
        command = [*script_command(self.target.environment.python, "build_wheel", *flags), json.dumps(job)]
        process = BuildProcess(command, self.project.tree, self._variables(), self._log)
        if self.compilation:
            return process.run_compilers(self.compilation.on_line)
        return process.run(BUILD_TIMEOUT)

    def _variables(self) -> dict[str, str]:
        variables = {**os.environ, **self.project.variables}
        for prefix in self.target.environment.conda_prefixes:
            variables |= build_variables(prefix, variables, compiles=bool(self.compilation))
        return variables | {
            "PYTHONPATH": str(self.site),
            "PATH": os.pathsep.join([str(self.site / "bin"), variables.get("PATH", os.defpath)]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
        }

    def _job(self) -> dict[str, Any]:
        """Return the part of the job for ``inside.build_wheel`` that is the same for every hook."""
        project = self.project
        torch = self._torch_to_import()
        job: dict[str, Any] = {
            "backend": project.backend,
            "backend_path": project.backend_path,
            "site": str(self.site),
            "isolated": self.is_isolated,
            "beside": [],
            "torch": torch,
            "compile": None,
            "kind": self.kind,
            "config": project.config_settings or None,
            "out": str(self.scratch / "out"),
        }
        if not self.is_isolated or torch == "real":
            job["beside"] = [str(folder) for folder in self.target.environment.sys_path]
        if self.compilation:
            job["compile"] = self.compilation.build_flags(project.tree, self.scratch)
        return job

    def _torch_to_import(self) -> Literal["real", "stand-in"] | None:
        imports_torch = self.project.imports_torch and not self.project.hides_torch
        if not (imports_torch or self.compilation):
            return None
        if self.target.torch and self.target.torch.folder:
            return "real"
        return "stand-in"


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
    error.missing = missing
    error.log = log
    return error


def _module_of_missing_header(log: Path) -> str | None:
    if header := re.search(rb"fatal error: '?(numpy)/\w+\.h", log.read_bytes()):
        return header[1].decode()
    return None


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    return path.read_text("utf-8-sig", "replace")
