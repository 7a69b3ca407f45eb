"""Whether a Jetson has the libraries that its torch links. Such a torch bundles none, and declares none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from wheelfit.findings import Cause, Finding, about
from wheelfit.target.jetson import EXTRA_LIBRARIES
from wheelfit.target.model import Target
from wheelfit.text import listed

_THE_DRIVERS = ("libcuda.so", "libnvidia-", "libpython")


def judge_jetson_libraries(absent: Iterable[str], target: Target) -> Iterator[Finding]:
    """Yield an error for the libraries of the target's torch that are ``absent``.

    For a described target these are all that it links, and those that a JetPack need not have get a warning.
    """
    names = sorted({name for name in absent if not name.startswith(_THE_DRIVERS)})
    if target.environment:
        problem = f"needs {listed(names, 6)}, which is not on this machine"
    else:
        names = [name for name in names if name.startswith(tuple(EXTRA_LIBRARIES))]
        problem = f"needs {listed(names, 6)}, which does not come with JetPack"
    if names:
        fix = f"Install {'; and '.join(dict.fromkeys(map(_source_of, names)))}."
        finding = about(str(target.torch), problem, Cause.SYSTEM_LIB, "torch", fix)
        yield finding if target.environment else finding.softened()


def _source_of(name: str) -> str:
    sources = (source for start, source in EXTRA_LIBRARIES.items() if name.startswith(start))
    return next(sources, "apt's nvidia-jetpack" if name.startswith(("libcu", "libnv")) else f"the package with {name}")
