"""Telling that a build failed because the extension needs CUDA, and its torch has none."""

from __future__ import annotations

import re

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.target.model import BuildHost

_IN_THE_LOG = re.compile(
    r"in _check_cuda_version$"  # an older torch compares nvcc's version with its own None
    r"|^ +assert .*\b(torch\.cuda|CUDA_HOME)\b"
    r"|cannot find -l(c10_cuda|torch_cuda|cudart)|(c10|torch)_cuda\.lib'"
    r"|fatal error.*\b(cuda|cuda_\w+|cublas\w*)\.h\b",
    re.MULTILINE,
)
_IN_THE_LAST_LINE = re.compile(r"(?<![\w/\\.-])(cuda|nvcc|gpu)", re.IGNORECASE)


def cpu_torch_fault(label: str, log: str, target: BuildHost, catalog: Catalog) -> Finding | None:
    """Return the error for a failed build, if its log shows that it asked a torch for the CPU for CUDA."""
    last_line = log.rstrip().rpartition("\n")[2]
    if target.torch.maker or not (_IN_THE_LOG.search(log) or _IN_THE_LAST_LINE.search(last_line)):
        return None
    message = f"{label} is a CUDA extension, and {target.torch} has no CUDA. It needs a torch for CUDA to compile."
    return error_finding(Cause.CPU_TORCH, message, TORCH, _advice(target, catalog))


def _advice(target: BuildHost, catalog: Catalog) -> Fix | str:
    """Return how to get the same release of torch for CUDA: in PyPI's build, if that is one of them."""
    series = catalog.torches.series_of(target.torch)
    builds = [build for build in catalog.torches.builds_for(series, target) if build.startswith("cu")]
    if target.platform == "macos" or not builds:
        return "No such torch is published for this machine. Compile it on Linux or Windows."
    build = series.pypi if series.pypi in builds else builds[-1]
    options = ("--torch-backend", build, "--change-torch")
    command = ("install", f"{TORCH}=={target.torch.release}", *options)
    return Fix("Install one, which needs no GPU, and try again", command, again=options)
