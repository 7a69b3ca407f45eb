"""The one way that any stage says something is wrong."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum

from wheelfit.text import command, did_you_mean, redact


class Cause(str, Enum):
    """Why something does not work. The values are part of the JSON contract."""

    TORCH_ABI_MISMATCH = "torch-abi-mismatch"
    CXX11_ABI_MISMATCH = "cxx11-abi-mismatch"
    CUDA_RUNTIME_MISMATCH = "cuda-runtime-mismatch"
    BUILT_WITHOUT_CUDA = "built-without-cuda"
    CPU_TORCH = "cpu-torch"
    ARCH_NOT_BUILT = "arch-not-built"
    TORCH_ARCH_NOT_BUILT = "torch-arch-not-built"
    DRIVER_TOO_OLD = "driver-too-old"
    SYSTEM_LIB = "system-lib"
    OPS_MISSING = "ops-missing"
    NO_PREBUILT_WHEEL = "no-prebuilt-wheel"
    INDEX_UNREACHABLE = "index-unreachable"
    VERSION_WINDOW = "version-window"
    NUMPY_ABI = "numpy-abi"
    PYTHON_DEPENDENCY = "python-dependency"
    TOOLCHAIN_MISMATCH = "toolchain-mismatch"
    WRONG_RESULT = "wrong-result"
    OP_CRASHED = "op-crashed"
    TEST_FAILED = "test-failed"
    TIMED_OUT = "timed-out"
    NO_GPU = "no-gpu"
    GPU_UNUSABLE = "gpu-unusable"
    CONFLICT = "conflict"
    NOT_FOUND = "not-found"
    HASH_MISMATCH = "hash-mismatch"
    LOCK_MISMATCH = "lock-mismatch"
    LOCK_STALE = "lock-stale"
    BAD_INPUT = "bad-input"
    BAD_WHEEL = "bad-wheel"
    BUILD_FAILED = "build-failed"
    ENVIRONMENT_UNWRITABLE = "environment-unwritable"
    INTERRUPTED_INSTALL = "interrupted-install"
    TENSOR_ON_CPU = "tensor-on-cpu"
    NOT_AN_INSTALL_FAULT = "not-an-install-fault"
    OTHER_OWNER = "other-owner"
    OTHER_ENVIRONMENT = "other-environment"
    LEFT_OUT = "left-out"
    PATCHED = "patched"
    NOT_CHECKED = "not-checked"
    INTERRUPTED = "interrupted"
    INTERNAL_ERROR = "internal-error"

    @classmethod
    def parse_all(cls, names: Iterable[Cause | str]) -> frozenset[Cause]:
        """Parse the causes given to ``--ignore``."""
        known = [cause.value for cause in cls]
        for name in (names := list(names)):
            if name not in known:
                raise bad_input(f"--ignore {name}: there is no such cause.{did_you_mean(name, known)}")
        return frozenset(map(cls, names))

    @property
    def is_environmental(self) -> bool:
        """Whether the input, the machine or the network is at fault, so that no other candidate can do better."""
        return self in _ENVIRONMENTAL

    @property
    def exit_code(self) -> int:
        """The status of a command whose first error has this cause."""
        return _ENVIRONMENTAL.get(self, 1)


_ENVIRONMENTAL = {  # each with its exit status
    Cause.BAD_INPUT: 2,
    Cause.INDEX_UNREACHABLE: 3,
    Cause.ENVIRONMENT_UNWRITABLE: 3,
    Cause.NO_GPU: 3,
    Cause.GPU_UNUSABLE: 3,
    Cause.INTERNAL_ERROR: 3,
    Cause.INTERRUPTED: 130,
}
WRONG_BUILD = (
    Cause.TORCH_ABI_MISMATCH,
    Cause.CXX11_ABI_MISMATCH,
    Cause.CUDA_RUNTIME_MISMATCH,
    Cause.BUILT_WITHOUT_CUDA,
    Cause.ARCH_NOT_BUILT,
    Cause.OPS_MISSING,
)
"""The causes that say that a binary was built for another torch or GPU, or without its ops."""


class Severity(str, Enum):
    """Only an error makes a command fail."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


@dataclass(frozen=True)
class Fix:
    """What to do about a finding: a sentence, a wheelfit command, or words that lead up to such a command."""

    text: str = ""
    command: tuple[str, ...] = ()
    """The arguments that follow ``wheelfit``."""
    again: tuple[str, ...] = ()
    """Options with which to run the failed command again. That replaces the rest, where the command takes them."""
    is_whole: bool = False
    """Whether ``command`` names its environment and sources already."""
    if_building: str = ""
    """Where the text advises ``--build``, what takes its place if that was given."""

    @classmethod
    def run(cls, *argv: object, text: str = "") -> Fix:
        return cls(text, tuple(map(str, argv)))

    def __str__(self) -> str:
        if not self.command:
            return self.text
        line = command("wheelfit", *self.command)
        return f"{self.text}: {line}" if self.text else line


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong or worth knowing, and what to do about it."""

    cause: Cause
    message: str
    package: str | None = None
    fix: str | None = None
    severity: Severity = Severity.ERROR
    advice: Fix | None = field(default=None, compare=False)
    """``fix`` as data, where ``with_fix`` made it."""
    subject: str | None = field(default=None, compare=False)
    problem: str | None = field(default=None, compare=False)
    """With ``subject``, the two parts of the message. Findings with one problem are repeats of each other."""
    blames_build: bool = field(default=False, compare=False)
    """Set where another build would fix it, although the cause mostly lies elsewhere."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))
        object.__setattr__(self, "fix", self.fix and redact(self.fix))

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    def softened(self) -> Finding:
        """Return the same finding, as a warning if it is an error."""
        if not self.is_error:
            return self
        return replace(self, severity=Severity.WARNING)

    def with_fix(self, fix: Fix | str | None) -> Finding:
        if not fix:
            return replace(self, fix=None, advice=None)
        if isinstance(fix, str):
            fix = Fix(fix)
        return replace(self, fix=str(fix), advice=fix)

    def to_json(self) -> dict[str, str | None]:
        fields = {"package": self.package, "message": self.message, "fix": self.fix}
        line = str(replace(self.advice, text="")) if self.advice else ""
        fields["command"] = redact(line) or None
        return {"cause": self.cause.value, "severity": self.severity.value, **fields}


class WheelfitError(Exception):
    """Stops a command. The API turns the findings that it carries into a report."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(findings[0].message)
        self.findings = findings

    @property
    def cause(self) -> Cause:
        return self.findings[0].cause


def error_finding(cause: Cause, message: str, package: str | None = None, fix: Fix | str | None = None) -> Finding:
    return Finding(cause, message, package).with_fix(fix)


def about(subject: str, problem: str, cause: Cause, package: str, fix: Fix | str | None = None) -> Finding:
    """Make an error that reads ``SUBJECT PROBLEM.``, and that keeps the two apart."""
    return replace(error_finding(cause, f"{subject} {problem}.", package, fix), subject=subject, problem=problem)


def warning(cause: Cause, message: str, package: str | None = None, fix: Fix | str | None = None) -> Finding:
    return error_finding(cause, message, package, fix).softened()


def note(cause: Cause, message: str, package: str | None = None, fix: Fix | str | None = None) -> Finding:
    return replace(error_finding(cause, message, package, fix), severity=Severity.NOTE)


def failure(cause: Cause, message: str, package: str | None = None, fix: Fix | str | None = None) -> WheelfitError:
    return WheelfitError(error_finding(cause, message, package, fix))


def bad_input(message: str, fix: Fix | str | None = None) -> WheelfitError:
    return failure(Cause.BAD_INPUT, message, fix=fix)


def downgraded(findings: Iterable[Finding], ignored: Container[Cause]) -> list[Finding]:
    """Turn the errors whose cause is ``ignored`` into warnings."""
    return [finding.softened() if finding.cause in ignored else finding for finding in findings]


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.is_error]


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings, most severe first, and drop repeats. Equals keep their order, which is most likely first."""
    order = list(Severity)
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: order.index(finding.severity)))
