"""Compiling torch extensions against the target's torch, and keeping a wheel only if it fits."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wheelfit.build.backend import BuildError, BuildKind, Compilation, SourceProject, build_project
from wheelfit.build.copies import Copy, full_copy
from wheelfit.build.editable import for_the_original, outputs_to_place
from wheelfit.build.kept import Compiled, KeptBuild, Watch, built_from, hash_of, keep_build, kept_build, source_hashes
from wheelfit.build.needs_cuda import cpu_torch_fault
from wheelfit.build.repairs import Repairs
from wheelfit.build.resources import GB_FOR_A_JOB, job_count
from wheelfit.build.sources import Sources, undeclared_requirement
from wheelfit.build.toolchain import Toolchain, toolchain_for
from wheelfit.build.tree import has_cuda_sources, patched, patches_for
from wheelfit.catalog.build_patches import BuildPatch
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import (
    Cause,
    Finding,
    Fix,
    Severity,
    WheelfitError,
    downgraded,
    error_finding,
    errors,
    note,
    warning,
)
from wheelfit.fit.gather import Fitting
from wheelfit.index.built import BuiltWheels, stamp
from wheelfit.index.files import SourceTree
from wheelfit.observer import Observer
from wheelfit.report import Binary, PackageEntry, Report
from wheelfit.session.open import Session
from wheelfit.target.model import BuildHost
from wheelfit.text import command, listed, plural
from wheelfit.util.archives import LocalWheel
from wheelfit.util.files import sha256_of


@dataclass(frozen=True)
class _Recipe:
    """How one tree will be compiled."""

    tree: SourceTree
    patches: list[BuildPatch]
    chain: Toolchain
    jobs: int
    summary: str

    def variables(self, project: SourceProject) -> dict[str, str]:
        """Return the environment variables of the build."""
        variables = {**self.chain.variables, "MAX_JOBS": str(self.jobs), **project.variables}
        if self.chain.archs:
            for patch in self.patches:
                variables |= patch.cuda_variables
        return variables

    def drop_flags(self) -> list[str]:
        """Return the patterns of the compiler flags that are taken out."""
        patterns: list[str] = []
        for patch in self.patches:
            patterns += patch.drop_flags
        return patterns


@dataclass(frozen=True)
class _Result:
    """What one tree was compiled into, before it is checked."""

    wheel: LocalWheel
    editable: LocalWheel | None
    sources: dict[str, str]
    outputs: dict[str, str]


@dataclass(frozen=True)
class Compiler:
    target: BuildHost
    session: Session
    ignored: frozenset[Cause]
    jobs: int | None = None
    reuses: bool = False
    """Whether a folder that has not changed since its last build is left as it was built then."""

    def dry_run(self, trees: Sequence[SourceTree]) -> Report:
        """Check the compilers, and return a report of what would be compiled."""
        recipes = [self._prepare(tree) for tree in trees]
        report = Report(extra={"would_compile": "; and ".join(recipe.summary for recipe in recipes)})
        for recipe in recipes:
            report.findings += recipe.chain.remarks
        return report

    def compile(self, trees: Sequence[SourceTree]) -> tuple[Report, dict[str, Compiled]]:
        """Compile trees, once the compilers have been checked for all. Return the kept wheels by their trees' URLs."""
        report = Report()
        wheels = self._earlier_builds(trees)
        recipes = [self._prepare(tree) for tree in trees if tree.url not in wheels]
        for recipe in recipes:
            compiled = self._compile_one(recipe, wheels.values(), report)
            if compiled is None:
                break
            wheels[recipe.tree.url] = compiled
            report.packages.append(_package_entry(compiled.wheel))
        return report, wheels

    def _earlier_builds(self, trees: Sequence[SourceTree]) -> dict[str, Compiled]:
        """Return, by URL, the builds in the cache that can be used again."""
        if not self.reuses:
            return {}
        builds = {}
        for tree in trees:
            if kept := kept_build(tree, self.target, self.session.cache):
                builds[tree.url] = kept
        return builds

    def _compile_one(self, recipe: _Recipe, earlier: Iterable[Compiled], report: Report) -> Compiled | None:
        """Compile, check and keep one tree, and add what happened to ``report``. Return None if that fails."""
        tree = recipe.tree
        log = self.session.cache.new_log(tree.folder.name)
        report.include(Report(findings=recipe.chain.remarks, extra={"log": str(log)}))
        hashes = source_hashes(tree.folder)
        copy = full_copy(tree.folder, self.session.scratch())
        project, repairs = patched(copy, tree.label, recipe.patches)
        try:
            result = self._with_on_path(earlier)._build(recipe, project, repairs, copy, hashes, log)
        except WheelfitError as error:
            report.findings += error.findings
            return None
        finally:
            _report_repairs(report, repairs, tree, log.with_suffix(".diff"))
        report.include(self._judge(result.wheel, recipe.chain, log))
        if not report.ok:
            return None
        return self._keep(tree, result)

    def _build(
        self, recipe: _Recipe, project: SourceProject, repairs: Repairs, copy: Copy, hashes: dict[str, str], log: Path
    ) -> _Result:
        """Build the wheel that is checked and kept. An editable wheel comes first, and its objects are used again."""
        self.session.observer.message(f"Compiling {recipe.summary}. The log: {log}")
        tree = recipe.tree
        watch = Watch(copy.folder)
        if not tree.editable:
            wheel = self._run(recipe, project, repairs, log, "wheel")
            return _Result(wheel, None, built_from(tree, hashes, watch.read(), wheel), {})
        editable = self._run(recipe, project, repairs, log, "editable")
        read = watch.read()
        written = watch.written(but={edit.file for edit in repairs.edits})
        outputs = {name: hash_of(copy.folder / name) for name in outputs_to_place(written, copy)}
        editable = for_the_original(editable, copy, self.session.scratch(), outputs)
        wheel = self._run(recipe, project, repairs, log, "wheel")
        return _Result(wheel, editable, built_from(tree, hashes, read, wheel), outputs)

    def _keep(self, tree: SourceTree, result: _Result) -> Compiled:
        """Store a build's wheels in the cache, with what they were built from."""
        store = BuiltWheels(self.session.cache.built_folder)
        torch = self.target.torch
        name = parse_wheel_filename(result.wheel.filename)[0]
        wheel = str(store.keep(result.wheel.path, name, result.wheel.sha256, torch))
        editable = None
        if result.editable:
            editable = str(store.keep(result.editable.path, f"{name}/editable", result.editable.sha256, torch))
        kept = KeptBuild(wheel, editable, result.sources, result.outputs)
        keep_build(tree, self.target, self.session.cache, kept)
        return kept.wheels()

    def _with_on_path(self, builds: Iterable[Compiled]) -> Compiler:
        """Return a compiler that has earlier builds on its import path, as a setup.py may import one."""
        folders = []
        for build in builds:
            folder = self.session.scratch()
            shutil.unpack_archive(build.wheel.path, folder, "zip")
            folders.append(folder)
        environment = self.target.environment
        environment = replace(environment, sys_path=(*folders, *environment.sys_path))
        return replace(self, target=replace(self.target, environment=environment))

    def _prepare(self, tree: SourceTree) -> _Recipe:
        """Return how a tree will be compiled, or raise why it cannot be."""
        SourceProject.at(tree.folder, tree.label)  # for its clear errors
        self.session.observer.step("Checking the compilers")
        self._require_a_fitting_torch()
        patches = patches_for(tree.folder, self.target.torch, self.session.catalog)
        memory = max([patch.memory for patch in patches if patch.memory], default=GB_FOR_A_JOB)
        jobs = job_count(self.jobs, memory, Cause.TOOLCHAIN_MISMATCH in self.ignored)
        chain = self._toolchain(tree, any(patch.exact_nvcc for patch in patches))
        summary = f"{tree.label} for {self.target.torch}, with {chain}, {plural(jobs, 'file')} at a time"
        return _Recipe(tree, patches, chain, jobs, summary)

    def _require_a_fitting_torch(self) -> None:
        findings = Fitting(self.target, self.session.catalog, self.session.cache).judge_torch()
        if faults := errors(downgraded(findings, self.ignored)):
            raise WheelfitError(*faults)

    def _toolchain(self, tree: SourceTree, exact_nvcc: bool) -> Toolchain:
        try:
            return toolchain_for(self.target, has_cuda_sources(tree.folder), self.session, exact_nvcc)
        except WheelfitError as error:
            first, *rest = error.findings
            raise WheelfitError(replace(first, message=f"To compile {tree.label}: {first.message}"), *rest) from None

    def _run(self, recipe: _Recipe, project: SourceProject, repairs: Repairs, log: Path, kind: BuildKind) -> LocalWheel:
        """Build a wheel. Try again, with the objects so far, for as long as the errors show something to add."""
        compilation = self._compilation(recipe, project.label, log)
        install = None
        if self.session.settings.build_isolation:
            install = Sources(self.target, self.session).provide
        project = replace(project, variables=recipe.variables(project))
        while True:
            try:
                path = build_project(project, self.target, self.session.scratch(), install, kind, compilation)
                stamp(path, self.target.torch, recipe.chain.archs)
                return LocalWheel(path, path.name, sha256_of(path))
            except BuildError as error:
                undeclared = undeclared_requirement(error, self.session)
                if install and undeclared and undeclared not in project.requires:
                    project = replace(project, requires=[*project.requires, undeclared])
                else:
                    self._repair(project.label, repairs, error, log)

    def _compilation(self, recipe: _Recipe, label: str, log: Path) -> Compilation:
        torch = self.target.torch
        build_requires = [] if shutil.which("ninja") else ["ninja"]
        aside = [torch.folder.parent] if torch.folder else []
        return Compilation(
            build_requires=build_requires,
            archs=recipe.chain.archs,
            drop_flags=recipe.drop_flags(),
            objects=self.session.cache.subfolder("objects"),
            aside=aside,
            log=log,
            on_line=_Progress(label, self.session.observer).see,
        )

    def _repair(self, label: str, repairs: Repairs, error: BuildError, log: Path) -> None:
        """Edit the source as the compilers' errors call for. Raise the build's error if no edit is known."""
        text = log.read_text("utf-8", "replace")
        if fault := cpu_torch_fault(label, text, self.target, self.session.catalog):
            raise WheelfitError(fault) from None
        if not repairs.after_errors(text):
            fix = Fix.run("explain", log, text="Read the log, or try")
            raise WheelfitError(error.findings[0].with_fix(fix)) from None
        edit = repairs.edits[-1]
        self.session.observer.message(f"{edit.file}: {edit.why}; going on with that")
        log.write_bytes(b"")  # so that only the errors that remain are reported

    def _judge(self, wheel: LocalWheel, chain: Toolchain, log: Path) -> Report:
        """Return a report on how a built wheel fits the torch and the GPUs that it was compiled for."""
        name, version, *_ = parse_wheel_filename(wheel.filename)
        label = f"The built {name} {version}"
        target = replace(self.target, driver=replace(self.target.driver, gpus=tuple(chain.gpus)))
        fitting = Fitting(target, self.session.catalog, self.session.cache)
        contents = fitting.of_wheel(wheel)
        binaries = fitting.describe(name, contents)
        found = list(self._omissions(name, label, binaries, chain))
        if not errors(found):
            requirements = [Requirement(TORCH), Requirement("its dependencies")]
            found += fitting.judge(name, version, label, contents, requirements)
        return Report(binaries=binaries, findings=_errors_or_warnings(downgraded(found, self.ignored), log))

    def _omissions(self, name: str, label: str, binaries: Sequence[Binary], chain: Toolchain) -> Iterator[Finding]:
        """Report missing ops or GPU code. A setup.py that cannot find something tends to leave it out and succeed."""
        if self._lacks_ops(name, binaries):
            are_expected = self.session.catalog.package(name).compiled or chain.archs
            finding = error_finding if are_expected else warning
            yield finding(Cause.OPS_MISSING, f"{label} holds no compiled ops.", name)
        elif chain.archs and not any(binary.cubins or binary.ptx for binary in binaries):
            message = f"{label} holds no GPU code, although its source has CUDA files."
            yield Finding(Cause.BUILT_WITHOUT_CUDA, message, name)

    def _lacks_ops(self, name: str, binaries: Sequence[Binary]) -> bool:
        if self.target.platform == "macos":
            return False
        package = self.session.catalog.package(name)
        paths = [binary.path for binary in binaries]
        if package.compiled:
            return not package.compiled_among(paths)
        return not paths


def _errors_or_warnings(findings: Sequence[Finding], log: Path) -> list[Finding]:
    if faults := errors(findings):
        return [fault.with_fix(f"It was not kept. The log is {log}") for fault in faults]
    return [finding for finding in findings if finding.severity is Severity.WARNING]


def _package_entry(wheel: LocalWheel) -> PackageEntry:
    name, version, *_ = parse_wheel_filename(wheel.filename)
    return PackageEntry(name, str(version), None, wheel.path.as_uri(), wheel.sha256, from_source=True)


def _report_repairs(report: Report, repairs: Repairs, tree: SourceTree, diff: Path) -> None:
    """Add a build's edits to the report, and write them to ``diff``."""
    rows = [{"source": tree.label, **asdict(edit), "diff": str(diff)} for edit in repairs.edits]
    if rows:
        diff.write_bytes(repairs.diff())
        report.findings += _notes_of_repairs(repairs, tree, diff)
    report.include(Report(extra={"repairs": [*report.extra.get("repairs", []), *rows]}))


def _notes_of_repairs(repairs: Repairs, tree: SourceTree, diff: Path) -> Iterator[Finding]:
    lines_by_reason: dict[str, list[str]] = {}
    for edit in repairs.edits:
        lines_by_reason.setdefault(edit.why, []).append(f"{edit.file}:{edit.line}")
    for why, lines in lines_by_reason.items():
        yield note(Cause.PATCHED, f"Repaired {listed(lines, 12)}: {why}.")
    fix = f"To make them in your own copy: {_command_to_apply(diff, tree)}"
    yield note(Cause.PATCHED, f"Those edits were made in a copy of {tree.label}.", fix=fix)


def _command_to_apply(diff: Path, tree: SourceTree) -> str:
    if os.name == "nt":  # which has no patch
        folder = ["-C", tree.folder] if tree.source.dir_info else []
        return command("git", *folder, "apply", diff)
    folder = ["-d", tree.folder] if tree.source.dir_info else []
    return command("patch", "-p1", "--binary", *folder, "-i", diff)


@dataclass
class _Progress:
    label: str
    observer: Observer
    total: int = 0
    done: int = 0

    def see(self, line: str) -> None:
        """Count a line of the log. ninja reports a file when it is done, and setuptools when it begins."""
        if announced := re.match(r"wheelfit: (\d+) files to compile", line):
            self.total = int(announced[1])
            self.done = 0
        elif self.total and re.search(r"^\[\d+/\d+\] |^\S+ .*\s[-/]c\s", line):
            self.done = min(self.total, self.done + 1)
        else:
            return
        self.observer.long_step(f"Building {self.label}: {self.done} of {self.total} files")
