"""What every command returns, whether it succeeded or not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any

from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, WheelfitError, errors, ranked
from wheelfit.options import PathLike
from wheelfit.text import redact, without_home

if TYPE_CHECKING:
    from wheelfit.target.model import AnyTarget, Target

FORMAT = 1


@dataclass(frozen=True)
class Binary:
    """What one compiled library was built for."""

    package: str
    path: str
    cubins: list[str]
    ptx: list[str]
    cuda: str | None
    """The runtime that it links."""
    cxx11_abi: bool | None
    links: list[str]
    bound_to_torch: bool
    required: bool
    """Whether the package is known not to work without it."""
    generations: dict[str, str]
    """By each GPU's arch: ``native``, ``jit``, ``partial`` or ``missing``. Empty if it has no GPU code."""
    gfx: list[str] = field(default_factory=list)
    """Its targets among AMD's GPUs."""
    packs: list[str] = field(default_factory=list)
    """Where it looks for AMD's code, if that is in other packages."""

    @property
    def has_gpu_code(self) -> bool:
        return bool(self.cubins or self.ptx or self.gfx or self.packs)


@dataclass(frozen=True)
class Alternative:
    """A request near one that failed, for which the indexes list every extension."""

    kind: str
    """What it changes: ``community``, ``patch``, ``version``, ``torch``, ``python`` or ``source``."""
    summary: str
    command: str
    torch: str
    cuda: str | None
    python: str
    packages: dict[str, str]
    """The versions that it would bring of the extensions, and of the catalog's packages that were named."""


@dataclass
class Report:
    target: Target | None = None
    packages: list[PackageEntry] = field(default_factory=list)
    binaries: list[Binary] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    entry_points: list[EntryVerdict] = field(default_factory=list)
    """What the proof found for each way into a repository."""
    findings: list[Finding] = field(default_factory=list)
    """Most severe first."""
    alternatives: list[Alternative] = field(default_factory=list)
    """Least change first."""
    changed: bool = False
    """Whether the environment is now other than it was."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Keys of one command alone."""
    status: int | None = None
    """The exit status, where the findings are about something other than this job."""
    shareable: bool = False
    """Whether its JSON hides home folders."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def exit_code(self) -> int:
        return self.status or next((finding.cause.exit_code for finding in errors(self.findings)), 0)

    @property
    def proved(self) -> dict[str, list[str]]:
        """For each checked package, the kinds of step that passed: such as ``import``, ``gpu-load`` and ``op``."""
        of_packages = [check for check in self.checks if check.package]
        found: dict[str, list[str]] = {check.package: [] for check in of_packages}
        for check in of_packages:
            if check.status is Status.PASSED and check.kind.value not in found[check.package]:
                found[check.package].append(check.kind.value)
        return found

    def about(self, target: AnyTarget, findings: Iterable[Finding]) -> AnyTarget:
        """Record the target, with what was noticed about it. Return the target."""
        self.target = target
        self.findings += findings
        return target

    def include(self, part: Report) -> None:
        """Add what one stage has returned."""
        self.target = part.target or self.target
        self.changed = self.changed or part.changed
        self.packages += part.packages
        self.binaries += part.binaries
        self.checks += part.checks
        self.entry_points += part.entry_points
        self.findings += part.findings
        self.alternatives += part.alternatives
        self.extra = {**self.extra, **part.extra}

    def to_json(self) -> dict[str, Any]:
        head: dict[str, Any] = {"format": FORMAT, "ok": self.ok}
        if self.target:
            if self.target.needs_new_format:
                head["format"] = FORMAT + 1
            head["target"] = target = self.target.to_json()
            if self.shareable and target.get("executable"):
                target["executable"] = without_home(target["executable"])
        if self.entry_points:
            head["entry_points"] = [entry.to_json() for entry in self.entry_points]
        return {
            **head,
            "packages": [asdict(package) for package in self.packages],
            "binaries": [asdict(binary) for binary in self.binaries],
            "checks": [check.to_json() for check in self.checks],
            "proved": self.proved,
            "findings": [finding.to_json() for finding in self.findings],
            "alternatives": [asdict(alternative) for alternative in self.alternatives],
            "changed": self.changed,
            **self.extra,
        }


@contextmanager
def reporting(report: Report, command: Command, environment: PathLike | None = None) -> Iterator[None]:
    """Turn an error that stops a command into findings of its report, and complete the commands that it advises.

    ``environment`` is the one that advice is for, where the command line does not name it.
    """
    try:
        yield
    except WheelfitError as error:
        repeats = [finding.softened() for finding in error.findings]
        earlier = [finding for finding in report.findings if finding not in repeats]
        report.findings = [*error.findings, *earlier]
    except OSError as error:
        report.findings.insert(0, _unwritable(error))
    report.findings = list(ranked(command.with_full_advice(finding, environment) for finding in report.findings))


def _unwritable(error: OSError) -> Finding:
    message = f"{error.strerror or error}."
    if error.filename:
        message = f"{error.filename}: {message}"
    return Finding(Cause.ENVIRONMENT_UNWRITABLE, message, fix="Check the free space and the permissions there.")


@dataclass(frozen=True)
class PackageEntry:
    """One package of a plan or a report."""

    name: str
    version: str
    action: str | None = None
    """``install``, ``replace``, ``remove`` or ``keep``; None where nothing is being changed."""
    url: str | None = None
    sha256: str | None = None
    previous: str | None = None
    """The version that is replaced."""
    reason: str | None = None
    from_source: bool = False
    torch: str | None = None
    """With ``device`` and ``cuda``, the torch that ``find --all`` found it for."""
    device: str | None = None
    cuda: str | None = None
    patches: tuple[str, ...] = ()


class StepKind(str, Enum):
    """What one step of a check does."""

    OP = "op"
    IMPORT = "import"
    LOAD = "load"
    GPU_LOAD = "gpu-load"
    EXAMPLE = "example"
    TEST = "test"
    """The user's own. Its result has no package and no device."""


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class CheckResult:
    package: str
    op: str
    """An op's name, ``import MODULE`` or ``load LIBRARY``."""
    device: str
    """``cpu``, ``cuda:0``; or ``cuda`` where there was no GPU to run on."""
    status: Status
    detail: str | None = None
    runs: int = 1
    kind: StepKind = StepKind.OP
    gpu_only: bool = False
    """Whether it was skipped because the op has no CPU kernel."""

    @property
    def is_op(self) -> bool:
        return self.kind is StepKind.OP

    def to_json(self) -> dict[str, object]:
        return {**vars(self), "status": self.status.value, "kind": self.kind.value}


class Readiness(str, Enum):
    READY = "ready"
    NEEDS = "needs"
    """It imports a module that is not installed."""
    FAILS = "fails"
    NOT_CHECKED = "not-checked"
    """Its import wants what the proof does not have, such as a GPU or the network."""


@dataclass(frozen=True)
class EntryVerdict:
    """Whether one way into a repository works, such as a package, a script or a plug-in."""

    name: str
    kind: str
    status: Readiness
    detail: str = ""
    """What it needs, how it fails, why it was not checked, or a limit to its being ready."""
    main: bool = False
    """Whether the repository is of no use without it."""
    missing: tuple[str, ...] = ()
    """The top-level modules that were not found. They are not the names of packages."""

    @property
    def words(self) -> str:
        """What follows its name in a line, such as ``needs deepspeed (--extra train)``."""
        status = self.status.value.replace("-", " ")
        if not self.detail:
            return status
        separator = {Readiness.NEEDS: " ", Readiness.FAILS: " with "}.get(self.status, ", ")
        return f"{status}{separator}{self.detail}"

    def to_json(self) -> dict[str, object]:
        return {**vars(self), "status": self.status.value, "missing": list(self.missing)}


def shareable(report: Report) -> Report:
    """Hide credentials and home folders, so that a report can be pasted into a bug report."""

    def clean(text: str | None) -> str | None:
        return text and without_home(redact(text))

    report.findings = [_without_home(finding) for finding in report.findings]
    report.checks = [replace(result, detail=clean(result.detail)) for result in report.checks]
    report.packages = [replace(package, url=clean(package.url)) for package in report.packages]
    report.shareable = True
    return report


def _without_home(finding: Finding) -> Finding:
    """Hide the home folders in a finding's words. Its command must still run, so ``text.command`` sees to that."""
    finding = replace(finding, message=without_home(finding.message))
    if finding.advice:
        return finding.with_fix(replace(finding.advice, text=without_home(finding.advice.text)))
    return replace(finding, fix=finding.fix and without_home(finding.fix))
