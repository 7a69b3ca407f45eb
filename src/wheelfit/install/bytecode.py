"""Compiling modules while they are still in the stage, so that their bytecode is swapped in and out with them."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wheelfit.findings import Cause, failure
from wheelfit.install.paths import is_file
from wheelfit.install.stage import Staged, digest_of
from wheelfit.target.child import ending, script_command
from wheelfit.target.model import Environment
from wheelfit.text import last_line

_MODULES_FOR_A_PROCESS = 50  # fewer are compiled sooner than another Python starts
_LONGEST_NAME = 200  # leaves room for the tag and for a temporary ending


def stage_bytecode(environment: Environment, files: Iterable[Staged], stage: Path) -> dict[str, Staged]:
    """Return the staged bytecode of each module among the files that compiles, by the module's destination."""
    roots = tuple(os.path.join(environment.scheme[name], "") for name in ("purelib", "platlib"))
    modules = [file for file in files if file.destination.startswith(roots) and _can_have_bytecode(file.destination)]
    count = min(_cores(), -(-len(modules) // _MODULES_FOR_A_PROCESS))
    shares = [modules[number::count] for number in range(count)]
    bytecode: dict[str, Staged] = {}
    with ExitStack() as stack:
        children = []
        for number, share in enumerate(shares):
            children.append(stack.enter_context(_compiling(environment.python, share, stage / f"modules-{number}")))
        for child, share in zip(children, shares, strict=True):
            bytecode |= _written_by(child, share)
    return bytecode


def _can_have_bytecode(path: str) -> bool:
    """Return whether a path is a module's, and its ``__pycache__`` is neither a file nor a link to another place."""
    folder, name = os.path.split(path)
    if os.path.splitext(name)[1] != ".py" or len(os.fsencode(name)) > _LONGEST_NAME:
        return False
    return not is_file(os.path.join(folder, "__pycache__"))


def _cores() -> int:
    """Return how many cores this process may use, which on a cluster's node is fewer than there are."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _compiling(python: Path, modules: Sequence[Staged], job: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process that compiles the modules. After the block it has ended, so that the stage can be cleared."""
    job.write_text(json.dumps([(module.source, module.destination) for module in modules]), "ascii")
    command = [*script_command(python, "compile_modules", "-S"), str(job)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            yield child
        finally:
            child.kill()


def _written_by(child: subprocess.Popen[bytes], modules: Sequence[Staged]) -> dict[str, Staged]:
    """Wait for a process, and return the bytecode that it wrote, by the module's destination."""
    printed, errors = child.communicate()
    if child.returncode:
        reason = last_line(errors.decode(errors="replace")) or ending(child.returncode)
        fix = "Free some space if the disk is full, or go without bytecode: --no-compile-bytecode."
        raise failure(Cause.ENVIRONMENT_UNWRITABLE, f"The bytecode could not be written: {reason}", fix=fix)
    answer = json.loads(printed.splitlines()[-1])
    compiled = set(answer["compiled"])
    return {module.destination: _bytecode_of(module, answer["tag"]) for module in modules if module.source in compiled}


def _bytecode_of(module: Staged, tag: str) -> Staged:
    source = _cached_path(module.source, tag)
    return Staged(source, _cached_path(module.destination, tag), digest_of(source) or "")


def _cached_path(module: str, tag: str) -> str:
    folder, name = os.path.split(module)
    return os.path.join(folder, "__pycache__", f"{os.path.splitext(name)[0]}.{tag}.pyc")
