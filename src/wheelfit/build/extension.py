"""Compiling a torch extension against the target's torch, and keeping the wheel only if it fits."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wheelfit.build.backend import Compilation, SourceProject, build_project
from wheelfit.build.environment import install_into, resolve_build_requirements
from wheelfit.build.resources import GB_FOR_A_JOB, job_count
from wheelfit.build.sdist import unpack
from wheelfit.build.sources import Sources
from wheelfit.build.toolchain import Toolchain, toolchain_for
from wheelfit.build.tree import apply_edits, copy_tree, has_cuda_sources
from wheelfit.catalog.requirements import Requirement, pinned_version
from wheelfit.catalog.versions import supports_python, within
from wheelfit.findings import Cause, Finding, Severity, WheelfitError, errors, failure, warning
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.report import PackageEntry, Rehearsed, Report
from wheelfit.session.open import Session
from wheelfit.target.model import Target
from wheelfit.text import command, listed, plural
from wheelfit.util.archives import LocalWheel
from wheelfit.util.files import sha256_of


@dataclass
class Compiler:
    target: Target
    """With a torch that is on this machine."""
    session: Session
    report: Report
    ignored: frozenset[Cause]
    jobs: int | None = None
    dry_run: bool = False

    def source_of(self, reqs: Sequence[Requirement]) -> tuple[Path, str]:
        """The newest source archive that meets the needs, or else the package's repository; and its label."""
        name, python = reqs[0].name, self.target.markers["python_full_version"]
        package, pinned = self.session.catalog.package(name), next(filter(None, map(pinned_version, reqs)), None)
        archives = [
            r
            for r in self.session.finder(self.target).on_pip_index(name)
            if not r.is_wheel and all(req.allows(r.version) for req in reqs)
            if not package.is_early(r.version) and supports_python(r.link.requires_python, python)
        ]
        if package.repository:  # what has its name on PyPI is not the vendor's
            location = f"git+{package.repository}" + (f"@v{pinned.public}" if pinned else "")
            return Sources(self.target, self.session).fetch(location)[:2]
        if not archives:
            wanted = listed(dict.fromkeys(str(req) for req in reqs))
            fix = f"Name its repository: {command('wheelfit', 'build', 'git+https://HOST/PATH')}"
            raise failure(Cause.NOT_FOUND, f"The index has no source archive of {wanted}.", name, fix)
        link = min(archives, key=lambda file: file.version.is_prerelease).link
        return unpack(self.session.downloads.get(link).path, link.filename, self.session.scratch()), link.filename

    def compile(self, source: Path, label: str) -> LocalWheel:
        target, session, torch = self.target, self.session, self.target.torch
        assert torch and target.environment
        SourceProject.at(source, label)  # for its clear errors
        patches = [
            patch
            for patch in session.catalog.patches
            if within(torch.release, patch.torch)
            and (not patch.folders or any((source / f).is_dir() for f in patch.folders))
        ]
        session.observer.step("Checking the compilers")
        if faults := errors(
            f for f in Fitting(target, session.catalog, session.cache).judge_torch() if f.cause not in self.ignored
        ):
            raise WheelfitError(*faults)
        memory = max([patch.memory for patch in patches if patch.memory], default=GB_FOR_A_JOB)
        jobs = job_count(self.jobs, memory, Cause.TOOLCHAIN_MISMATCH in self.ignored)
        chain = toolchain_for(target, has_cuda_sources(source), session)
        self.report.findings += chain.remarks
        how = f"{label} for {torch}, with {chain}, {plural(jobs, 'file')} at a time"
        if self.dry_run:
            raise Rehearsed(how)
        tree = copy_tree(source, session.scratch() / (source.name or "tree"))
        apply_edits(tree, patches)
        stem = re.sub(r"[^\w.-]", "", source.name)[:60]
        log = session.cache.subfolder("logs") / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}.log"
        variables = chain.variables | {"MAX_JOBS": str(jobs)}
        for patch in patches:
            variables |= {**patch.variables, **(patch.cuda_variables if chain.archs else {})}
        tools = [
            *(tool for patch in patches for tool in patch.build_requires),
            *([] if shutil.which("ninja") else ["ninja"]),
        ]
        dropped = [pattern for patch in patches for pattern in patch.drop_flags]
        compilation = Compilation(tools, variables, chain.archs, dropped, log, _Progress(label, session.observer).see)
        session.observer.message(f"Compiling {how}. The log: {log}")
        self.report.extra = {**self.report.extra, "log": str(log)}
        path = self._run(SourceProject.at(tree, label), compilation)
        return self._keep(LocalWheel(path, path.name, sha256_of(path)), chain, log)

    def _run(self, project: SourceProject, compilation: Compilation) -> Path:
        session = self.session

        def install_requirements(requirements: Sequence[str], folder: Path) -> None:
            install_into(folder, resolve_build_requirements(requirements, self.target, session), self.target, session)

        try:
            isolated = install_requirements if session.settings.build_isolation else None
            return build_project(project, self.target, session.scratch(), isolated, compilation=compilation)
        except WheelfitError as error:
            if error.cause is not Cause.BUILD_FAILED:
                raise
            fix = f"Read the log, or try: {command('wheelfit', 'explain', compilation.log)}"
            raise WheelfitError(replace(error.findings[0], fix=fix)) from None

    def _keep(self, wheel: LocalWheel, chain: Toolchain, log: Path) -> LocalWheel:
        assert self.target.torch
        name, version, *_ = parse_wheel_filename(wheel.filename)
        target = replace(self.target, driver=replace(self.target.driver, gpus=tuple(chain.gpus)))
        fitting = Fitting(target, self.session.catalog, self.session.cache)
        contents, label = fitting.of_wheel(wheel), f"The built {name} {version}"
        binaries = fitting.describe(name, contents)
        found = list(
            self._omissions(name, label, [b.path for b in binaries], any(b.cubins or b.ptx for b in binaries), chain)
        )
        if not errors(found):
            found += fitting.judge(name, version, label, contents, [Requirement("its dependencies")])
        self.report.binaries += binaries
        found = [f.softened() if f.cause in self.ignored else f for f in found]
        if faults := errors(found):
            raise WheelfitError(*(replace(fault, fix=f"It was not kept. The log is {log}") for fault in faults))
        self.report.findings += [finding for finding in found if finding.severity is Severity.WARNING]
        path = self.session.cache.built_wheels.keep(wheel.path, name, wheel.sha256, self.target.torch)
        self.report.packages.append(
            PackageEntry(name, str(version), None, path.as_uri(), wheel.sha256, from_source=True)
        )
        return replace(wheel, path=path)

    def _omissions(
        self, name: str, label: str, paths: list[str], gpu_code: bool, chain: Toolchain
    ) -> Iterator[Finding]:
        """A setup.py that misses something tends to leave it out and succeed."""
        package, readable = self.session.catalog.package(name), self.target.platform != "macos"
        if readable and not (package.compiled_among(paths) if package.compiled else paths):
            expected = Finding if package.compiled or chain.archs else warning
            yield expected(Cause.OPS_MISSING, f"{label} holds no compiled ops.", name)
        elif chain.archs and not gpu_code:
            yield Finding(
                Cause.BUILT_WITHOUT_CUDA, f"{label} holds no GPU code, although its source has CUDA files.", name
            )


@dataclass
class _Progress:
    label: str
    observer: Observer
    total: int = 0
    done: int = 0

    def see(self, line: str) -> None:
        """ninja reports a file when it is done, and setuptools when it begins."""
        if announced := re.match(r"wheelfit: (\d+) files to compile", line):
            self.total, self.done = int(announced[1]), 0
        elif self.total and re.search(r"^\[\d+/\d+\] |^\S+ .*\s[-/]c\s", line):
            self.done = min(self.total, self.done + 1)
        else:
            return
        self.observer.step(f"Building {self.label}: {self.done} of {self.total} files")
