"""Compiling torch extensions against the target's torch, and keeping a wheel only if it fits."""

from __future__ import annotations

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
from wheelfit.build.repairs import Repairs
from wheelfit.build.resources import GB_FOR_A_JOB, job_count
from wheelfit.build.sources import UNDECLARED, Sources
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
from wheelfit.index.files import Tree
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

    tree: Tree
    patches: list[BuildPatch]
    chain: Toolchain
    jobs: int
    summary: str


@dataclass(frozen=True)
class _Result:
    """What one tree was compiled into, before it is judged."""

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

    def rehearse(self, trees: Sequence[Tree]) -> Report:
        """Check the compilers, and say what would be compiled."""
        recipes = [self._prepare(tree) for tree in trees]
        remarks = [finding for recipe in recipes for finding in recipe.chain.remarks]
        return Report(findings=remarks, extra={"would_compile": "; and ".join(recipe.summary for recipe in recipes)})

    def compile(self, trees: Sequence[Tree]) -> tuple[Report, dict[str, Compiled]]:
        """Compile trees, once the compilers have been checked for all. Return the kept wheels by their trees' URLs."""
        report, cache = Report(), self.session.cache
        wheels = {tree.url: kept for tree in trees if self.reuses and (kept := kept_build(tree, self.target, cache))}
        for recipe in [self._prepare(tree) for tree in trees if tree.url not in wheels]:
            log = self.session.cache.new_log(recipe.tree.folder.name)
            report.include(Report(findings=recipe.chain.remarks, extra={"log": str(log)}))
            hashes, copy = source_hashes(recipe.tree.folder), full_copy(recipe.tree.folder, self.session.scratch())
            project, repairs = patched(copy, recipe.tree.label, recipe.patches)
            try:
                compiler = self._seeing(each.wheel for each in wheels.values())
                result = compiler._build(recipe, project, repairs, copy, hashes, log)
            except WheelfitError as error:
                report.findings += error.findings
                break
            finally:
                earlier, told = report.extra.get("repairs", []), _told(repairs, recipe.tree, log.with_suffix(".diff"))
                report.include(replace(told, extra={"repairs": [*earlier, *told.extra["repairs"]]}))
            report.include(self._judge(result.wheel, recipe.chain, log))
            if not report.ok:
                break
            wheels[recipe.tree.url] = kept = self._keep(recipe.tree, result)
            name, version, *_ = parse_wheel_filename(kept.wheel.filename)
            url = kept.wheel.path.as_uri()
            report.packages.append(PackageEntry(name, str(version), None, url, kept.wheel.sha256, from_source=True))
        return report, wheels

    def _build(
        self, recipe: _Recipe, project: SourceProject, repairs: Repairs, copy: Copy, hashes: dict[str, str], log: Path
    ) -> _Result:
        """Build the wheel that is judged and kept. An editable install comes first, and leaves its objects for that."""
        self.session.observer.message(f"Compiling {recipe.summary}. The log: {log}")
        tree, watch = recipe.tree, Watch(copy.folder)
        wheel = self._run(recipe, project, repairs, log, "editable" if tree.editable else "wheel")
        read, editable, outputs = watch.read(), None, {}
        if tree.editable:
            written = watch.written(but={edit.file for edit in repairs.edits})
            outputs = {name: hash_of(copy.folder / name) for name in outputs_to_place(written, copy)}
            editable = for_the_original(wheel, copy, self.session.scratch(), outputs)
            wheel = self._run(recipe, project, repairs, log, "wheel")
        return _Result(wheel, editable, built_from(tree, hashes, read, wheel), outputs)

    def _keep(self, tree: Tree, result: _Result) -> Compiled:
        store, torch = BuiltWheels(self.session.cache.built_folder), self.target.torch
        wheel, editable = result.wheel, result.editable
        name = parse_wheel_filename(wheel.filename)[0]
        kept = KeptBuild(
            str(store.keep(wheel.path, name, wheel.sha256, torch)),
            str(store.keep(editable.path, f"{name}/editable", editable.sha256, torch)) if editable else None,
            result.sources,
            result.outputs,
        )
        keep_build(tree, self.target, self.session.cache, kept)
        return kept.wheels()

    def _seeing(self, wheels: Iterable[LocalWheel]) -> Compiler:
        """Put earlier builds on the import path, as a setup.py may import one."""
        folders, here = [], self.target.environment
        for wheel in wheels:
            folders.append(self.session.scratch())
            shutil.unpack_archive(wheel.path, folders[-1], "zip")
        return replace(
            self, target=replace(self.target, environment=replace(here, sys_path=(*folders, *here.sys_path)))
        )

    def _prepare(self, tree: Tree) -> _Recipe:
        target, session = self.target, self.session
        SourceProject.at(tree.folder, tree.label)  # for its clear errors
        session.observer.step("Checking the compilers")
        if faults := errors(downgraded(Fitting(target, session.catalog, session.cache).judge_torch(), self.ignored)):
            raise WheelfitError(*faults)
        patches = patches_for(tree.folder, target.torch, session.catalog)
        memory = max([patch.memory for patch in patches if patch.memory], default=GB_FOR_A_JOB)
        jobs = job_count(self.jobs, memory, Cause.TOOLCHAIN_MISMATCH in self.ignored)
        try:
            chain = toolchain_for(target, has_cuda_sources(tree.folder), session)
        except WheelfitError as error:
            first, *rest = error.findings
            raise WheelfitError(replace(first, message=f"To compile {tree.label}: {first.message}"), *rest) from None
        summary = f"{tree.label} for {target.torch}, with {chain}, {plural(jobs, 'file')} at a time"
        return _Recipe(tree, patches, chain, jobs, summary)

    def _run(self, recipe: _Recipe, project: SourceProject, repairs: Repairs, log: Path, kind: BuildKind) -> LocalWheel:
        """Build; and again, with the objects so far, for as long as the errors show a header to be missing."""
        session, chain, target = self.session, recipe.chain, self.target
        variables = {**chain.variables, "MAX_JOBS": str(recipe.jobs), **project.variables}
        for patch in recipe.patches:
            variables |= patch.cuda_variables if chain.archs else {}
        compilation = Compilation(
            build_requires=[] if shutil.which("ninja") else ["ninja"],
            archs=chain.archs,
            drop_flags=[pattern for patch in recipe.patches for pattern in patch.drop_flags],
            objects=session.cache.subfolder("objects"),
            aside=[target.torch.folder.parent] if target.torch.folder else [],
            log=log,
            on_line=_Progress(project.label, session.observer).see,
        )
        provide = Sources(target, session).provide if session.settings.build_isolation else None
        project = replace(project, variables=variables)
        while True:
            try:
                path = build_project(project, target, session.scratch(), provide, kind, compilation)
                stamp(path, target.torch, chain.archs)
                return LocalWheel(path, path.name, sha256_of(path))
            except BuildError as error:
                if provide and (needed := UNDECLARED.get(error.missing or "")) and needed not in project.requires:
                    project = replace(project, requires=[*project.requires, needed])
                    continue
                if not repairs.after_errors(log.read_text("utf-8", "replace")):
                    fix = Fix.run("explain", log, text="Read the log, or try")
                    raise WheelfitError(error.findings[0].with_fix(fix)) from None
                session.observer.message(f"{repairs.edits[-1].file}: {repairs.edits[-1].why}; going on with that")
                log.write_bytes(b"")  # so that only the errors that remain are reported

    def _judge(self, wheel: LocalWheel, chain: Toolchain, log: Path) -> Report:
        name, version, *_ = parse_wheel_filename(wheel.filename)
        target = replace(self.target, driver=replace(self.target.driver, gpus=tuple(chain.gpus)))
        fitting = Fitting(target, self.session.catalog, self.session.cache)
        contents, label = fitting.of_wheel(wheel), f"The built {name} {version}"
        binaries = fitting.describe(name, contents)
        found = list(self._omissions(name, label, binaries, chain))
        if not errors(found):
            found += fitting.judge(
                name, version, label, contents, [Requirement(TORCH), Requirement("its dependencies")]
            )
        found = downgraded(found, self.ignored)
        faults = [fault.with_fix(f"It was not kept. The log is {log}") for fault in errors(found)]
        return Report(binaries=binaries, findings=faults or [f for f in found if f.severity is Severity.WARNING])

    def _omissions(self, name: str, label: str, binaries: Sequence[Binary], chain: Toolchain) -> Iterator[Finding]:
        """Report missing ops or GPU code. A setup.py that cannot find something tends to leave it out and succeed."""
        package, paths = self.session.catalog.package(name), [binary.path for binary in binaries]
        if self.target.platform != "macos" and not (package.compiled_among(paths) if package.compiled else paths):
            expected = error_finding if package.compiled or chain.archs else warning
            yield expected(Cause.OPS_MISSING, f"{label} holds no compiled ops.", name)
        elif chain.archs and not any(binary.cubins or binary.ptx for binary in binaries):
            message = f"{label} holds no GPU code, although its source has CUDA files."
            yield Finding(Cause.BUILT_WITHOUT_CUDA, message, name)


def _told(repairs: Repairs, tree: Tree, diff: Path) -> Report:
    """List a build's edits, and write them to ``diff``."""
    places: dict[str, list[str]] = {}
    for edit in repairs.edits:
        places.setdefault(edit.why, []).append(f"{edit.file}:{edit.line}")
    findings = [note(Cause.PATCHED, f"Repaired {listed(where, 12)}: {why}.") for why, where in places.items()]
    if findings:
        diff.write_bytes(repairs.diff())
        folder = ["-d", tree.folder] if tree.source.dir_info else []
        fix = f"To make them in your own copy: {command('patch', '-p1', '--binary', *folder, '-i', diff)}"
        findings.append(note(Cause.PATCHED, f"Those edits were made in a copy of {tree.label}.", fix=fix))
    rows = [{"source": tree.label, **asdict(edit), "diff": str(diff)} for edit in repairs.edits]
    return Report(findings=findings, extra={"repairs": rows})


@dataclass
class _Progress:
    label: str
    observer: Observer
    total: int = 0
    done: int = 0

    def see(self, line: str) -> None:
        """Count a line of the log. ninja reports a file when it is done, and setuptools when it begins."""
        if announced := re.match(r"wheelfit: (\d+) files to compile", line):
            self.total, self.done = int(announced[1]), 0
        elif self.total and re.search(r"^\[\d+/\d+\] |^\S+ .*\s[-/]c\s", line):
            self.done = min(self.total, self.done + 1)
        else:
            return
        self.observer.long_step(f"Building {self.label}: {self.done} of {self.total} files")
