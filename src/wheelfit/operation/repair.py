"""``check --fix``: turning what a check has found into the problem that fixes it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from wheelfit.build.tree import has_cuda_sources
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, installed_requirements, installed_versions, is_met
from wheelfit.findings import WRONG_BUILD, Cause, Finding, error_finding, errors, note
from wheelfit.network.index_rules import LockedOrigin
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import local_path
from wheelfit.planner.problem import Problem
from wheelfit.report import Report, Status
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.preferences import nearest_to
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target

_ITS_OWN_BUILD = (
    *WRONG_BUILD,
    Cause.WRONG_RESULT,
    Cause.OP_CRASHED,
    Cause.BAD_WHEEL,
    Cause.CPU_TORCH,
    Cause.DRIVER_TOO_OLD,
)


def repair_problem(empty: Problem, found: Report, named: Collection[str], may_compile: bool) -> Problem:
    """Return the problem ``empty`` with the requirements that fix what was ``found``. All else stays where it is."""
    reqs = list(_Repair(empty, found, may_compile).requirements())
    rejected = []
    for dist in _built_without_cuda(empty, found, named) if may_compile else ():
        fault = error_finding(Cause.BUILT_WITHOUT_CUDA, f"The installed {dist} holds no GPU code.", dist.name)
        rejected.append((empty.target.torch, Candidate.of_installed(dist), [fault]))
        reqs.append(Requirement(dist.name, url=dist.source))
    policy = empty.policy.preferring(nearest_to(installed_versions(empty.target).items()))
    backend = empty.backend
    if empty.target.torch and not empty.change_torch:
        backend = None  # a torch that stays is not held to the project's build
    requirements = tuple(dict.fromkeys(reqs))
    return replace(empty, requirements=requirements, rejected=tuple(rejected), policy=policy, backend=backend)


def _built_without_cuda(problem: Problem, found: Report, named: Collection[str]) -> Iterator[Distribution]:
    """Yield the packages that were built here without their kernels. Outside the catalog, no check can tell."""
    target = problem.target
    if not (target.torch and target.torch.cuda):
        return
    for package in found.packages:
        binaries = [binary for binary in found.binaries if binary.package == package.name]
        has_gpu_code = any(binary.has_gpu_code for binary in binaries)
        if has_gpu_code or package.name == TORCH or problem.catalog.package(package.name).compiled:
            continue
        dist = target.packages[package.name]
        if _should_have_kernels(dist, dist.name in named, any(binary.bound_to_torch for binary in binaries)):
            yield dist


def _should_have_kernels(dist: Distribution, is_named: bool, is_bound: bool) -> bool:
    """Judge by a package's folder. Source code that is not here is fetched again only if the user names it."""
    if dist.source is None:
        was_built_from_an_sdist = "-linux_" in dist.read("WHEEL")  # no index takes that tag
        return is_named and is_bound and was_built_from_an_sdist
    folder = local_path(dist.source)
    if folder and folder.is_dir():
        return (is_named or is_bound) and has_cuda_sources(folder)
    return is_named


@dataclass(frozen=True)
class _Repair:
    problem: Problem
    found: Report
    may_compile: bool

    def requirements(self) -> Iterator[Requirement]:
        """Yield what to install. An undeclared requirement keeps its package if it can. Any other replaces it."""
        overwritten = [finding.package for finding in self.found.findings if _is_overwritten(finding)]
        yield from map(Requirement, filter(None, overwritten))
        faults = [fault for fault in errors(self.found.findings) if fault.package not in overwritten]
        for fault in faults:
            yield from self._cure_for(fault)
        if faults:
            yield from self._failed_packages()
        for package in self.found.packages:
            if package.name != TORCH:
                yield from self._with_its_requirements(self.problem.target.packages[package.name], faults)

    def _cure_for(self, fault: Finding) -> list[Requirement]:
        packages = self.problem.target.packages
        if fault.package == TORCH:
            return self._cure_for_torch()
        dist = packages.get(fault.package or "")
        if dist and (fault.cause in _ITS_OWN_BUILD or fault.blames_build):
            return [self._another_build(dist)]
        if fault.cause is Cause.NUMPY_ABI and "numpy" in packages and packages["numpy"].version.major >= 2:
            return [
                Requirement("numpy", SpecifierSet("<2")).undeclared("it was built for numpy 1", "a compiled module")
            ]
        return []

    def _cure_for_torch(self) -> list[Requirement]:
        dist = self.problem.target.packages.get(TORCH)
        if dist and (unmet := self._unmet(dist)):
            return [req.undeclared(req.why or "it does not work") for req in unmet]
        if self.problem.change_torch:
            return [Requirement(TORCH)]
        return []

    def _another_build(self, dist: Distribution) -> Requirement:
        """Ask for the vendor's wheel; or, if there is none or compiling is allowed, for the package's own source."""
        if self.problem.catalog.package(dist.name).compiled and not self.may_compile:
            return Requirement(dist.name)
        return Requirement(dist.name, url=dist.source)

    def _failed_packages(self) -> Iterator[Requirement]:
        """Ask for each package that failed as it is. The install's own proof then shows what must move."""
        for check in self.found.checks:
            if check.status is Status.FAILED and check.package != TORCH:
                yield Requirement(check.package, origin=Origin.ENVIRONMENT, by="the environment")

    def _with_its_requirements(self, dist: Distribution, faults: Sequence[Finding]) -> Iterator[Requirement]:
        """Ask for a package whose requirements are unmet, also where no op showed it: a new yapf breaks mmcv later."""
        has_failed = any(fault.package == dist.name for fault in faults)
        if not any(has_failed or req.is_undeclared or req.name == TORCH for req in self._unmet(dist)):
            return
        series = SpecifierSet()
        if self.problem.catalog.package(dist.name).version_asserts:
            series = SpecifierSet(f"=={dist.version.major}.*")  # code for mmdet 3 does not run on mmdet 2
        yield Requirement(dist.name, series).undeclared("its own are not met", "the environment")

    def _unmet(self, dist: Distribution) -> list[Requirement]:
        target = self.problem.target
        catalog = self.problem.catalog
        versions = installed_versions(target)
        return [req for req in installed_requirements(dist, catalog, target) if not is_met(req, versions, catalog)]


def _is_overwritten(finding: Finding) -> bool:
    """Return whether a finding is about a package that has lost files to another variant of it."""
    return finding.cause is Cause.CONFLICT and finding.blames_build and finding.package is not None


def on_their_own_indexes(pip: PipSettings, target: Target, catalog: Catalog) -> PipSettings:
    """Keep each plain package on the index that it came from. Elsewhere its name may be a stranger's."""
    plain = [dist for dist in target.packages.values() if not catalog.package(dist.name).known]
    from_indexes = [dist for dist in plain if dist.installer != "conda"]  # conda records the folder of its own build
    origins = {dist.name: LockedOrigin(dist.url, dist.sha256, None) for dist in from_indexes if dist.url}
    return replace(pip, rules=replace(pip.rules, origins=origins))


def repair_report(before: Report, change: Report, after: Report) -> Report:
    """Combine the checks before and after a repair with the report of its install."""
    findings = _after_success(before, change, after) if change.ok else _after_failure(before, change)
    return replace(change, checks=after.checks, binaries=after.binaries, findings=findings)


def _after_failure(before: Report, change: Report) -> list[Finding]:
    """Return what is wrong, and then why it stays so. But an index that cannot be reached comes first."""
    faults = [fault.with_fix(None) for fault in errors(before.findings)]
    if change.findings[0].cause.is_environmental:
        return [*change.findings, *faults]
    again = {finding.message for finding in change.findings}
    return [*(fault for fault in faults if fault.message not in again), *change.findings]


def _after_success(before: Report, change: Report, after: Report) -> list[Finding]:
    left = {(finding.cause, finding.package) for finding in errors(after.findings)}
    found = dict.fromkeys((finding.cause, finding.package) for finding in errors(before.findings))
    fixed = [fault for fault in found if fault not in left]
    # Why a build was passed over only repeats the fault. What a retry has moved is news.
    repeated = [(cause, package) for cause, package in fixed if cause is not Cause.PYTHON_DEPENDENCY]
    findings = [finding for finding in change.findings if (finding.cause, finding.package) not in repeated]
    mended = [(cause, package) for cause, package in fixed if cause is not Cause.TEST_FAILED]  # its row says so
    notes = [
        note(cause, f"This fault of {package or 'the environment'} is fixed.", package) for cause, package in mended
    ]
    return [*findings, *after.findings, *notes]
