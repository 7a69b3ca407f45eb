"""What the outcome of one step means. wheelfit's own check and the exported Dockerfile step both ask here."""

import math
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Mapping, Optional, Sequence, Tuple

    Fault = Optional[Tuple[str, str]]

NUMPY_STEP = "numpy"
_NO_DISPLAY = re.compile(
    r"(?i)\$?\bDISPLAY\b['\"]?( env|$)|no display|(connect to|open) (the )?(display|x server)|NoSuchDisplay|Xlib\.|"
    r"Qt platform plugin|\blib(E?GL\w*|X\w+|xcb[\w-]*|glib-2\.0|gthread-2\.0)\.so\S*: cannot open"
)
_NO_DRIVER = re.compile(
    r"(?i)\b0 active drivers|found no NVIDIA driver|no CUDA(-capable)? (GPUs?|devices?)|NVML.{0,40}not found|"
    r"lib(cuda|nvidia-ml)\.so\S*(: cannot open| cannot found)|driver version is insufficient|CUDA is not available"
)


def is_close(got: "Sequence[float]", expect: "Sequence[float]", tolerance: float) -> bool:
    pairs = ((got[n], expect[n]) for n in range(len(got)))
    return len(got) == len(expect) and all(math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) for a, b in pairs)


def wants_a_driver(text: str) -> bool:
    return bool(_NO_DRIVER.search(text))


def lack_of_machine(outcome: "Mapping[str, Any]", has_gpu: bool, needs_ops: bool) -> "Optional[str]":
    """Name what this machine lacks, if a step failed for that alone. Where ``needs_ops``, libGL is no excuse."""
    if outcome.get("offline"):
        return "network during the check"
    if not has_gpu and wants_a_driver(_errors(outcome)):
        return "GPU driver"
    return "display" if not needs_ops and _NO_DISPLAY.search(_errors(outcome)) else None


def summary(outcome: "Mapping[str, Any]") -> str:
    """Give the error's first line; with that of its cause, where it only wraps another."""
    lines = [text.strip().partition("\n")[0] for text in (outcome.get("error") or "", *outcome.get("causes", ())[-1:])]
    return "{} ({})".format(*lines) if len(lines) > 1 and outcome.get("deliberate") else lines[0]


def fault_of(
    step: "Mapping[str, Any]", outcome: "Mapping[str, Any]", recognise: "Callable[[str, bool], Fault]"
) -> "Fault":
    """Name the cause of a failure, and its evidence. ``recognise`` takes a text, and whether it was only printed."""
    is_op, crashed = bool(step["expect"]), outcome.get("crashed")
    if outcome.get("error"):
        if step["id"] == NUMPY_STEP:
            return "numpy-abi", summary(outcome)
        known = recognise(_errors(outcome), False) or recognise(outcome["output"], not crashed)
        in_python = (not is_op or outcome.get("module") is not None) and not crashed
        return known or ("python-dependency" if in_python else "op-crashed", summary(outcome))
    printed = recognise(outcome["output"], True) if is_op else None
    if is_op and not (printed or is_close(outcome["values"], step["expect"], step["tolerance"])):
        return "wrong-result", "it gave {}, and {} is right".format(*map(_numbers, (outcome["values"], step["expect"])))
    return printed


def _errors(outcome: "Mapping[str, Any]") -> str:
    return "\n".join([outcome.get("error") or "", *outcome.get("causes", ())])


def _numbers(values: "Sequence[float]") -> str:
    return "[{}{}]".format(", ".join(map("{:.6g}".format, values[:8])), ", ..." if len(values) > 8 else "")
