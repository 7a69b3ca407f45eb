"""Reading the output of a failed test for the installed packages that it implicates."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.verdict import Clue
from wheelfit.inside.judge import DEPENDENCY_CAUSES

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"(direct cause of the following exception|another exception occurred):\s*$")
_CRASH = re.compile(r"^Fatal Python error: .*", re.MULTILINE)
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})|\\u([0-9a-f]{4})")
# Python's own frames, and pytest's.
_FRAME = re.compile(r'^[ |E]*File "(.+?)", line \d+|^(\S.*?\.py):\d+:', re.MULTILINE)
_ERROR = re.compile(r"^(?:E +)?((?:\w+\.)*\w*(?:Error|Exception|Warning)\b(?::.*)?)$", re.MULTILINE)
_MISSING = re.compile(r"No module named '([\w.]+)'")
_ABOUT_A_MODULE = re.compile(r"cannot import name '\w+' from '([\w.]+)'|module '([\w.]+)' has no attribute")
# A call with the wrong arguments, or a lost attribute, leaves no frame in the package that has changed.
_ABOUT_A_DEFINITION = re.compile(
    r"TypeError: (\w+)(?:\.\w+)?\(\) |AttributeError: (?:type object )?'(\w+)' (?:object )?has"
)
_IMPORT = re.compile(r"^\s*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)
_RUNNERS = ("pytest", "pluggy")
"""Their frames are in the traceback of every test that they run."""


class FailedTest:
    def __init__(self, output: str, folder: Path, installation: TargetInstallation) -> None:
        self._installation = installation
        self._text = _last_failure(output)
        paths = [own or pytests for own, pytests in _FRAME.findall(self._text)]
        if _CRASH.match(self._text):  # its frames come innermost first, and in ASCII
            paths = [_ESCAPE.sub(lambda found: chr(int(found[1] or found[2], 16)), path) for path in paths]
        else:
            paths.reverse()
        self._files = [os.path.abspath(folder / path) for path in paths]
        """Innermost first."""
        self._errors: list[str] = _ERROR.findall(self._text) or _CRASH.findall(self._text)

    @property
    def evidence(self) -> str:
        """The last error, after the one that caused it. Empty if the output shows none."""
        errors = dict.fromkeys([*self._errors[:1], *self._errors[-1:]])
        return self._installation.shortened(", and then ".join(errors))

    @cached_property
    def _involved(self) -> list[str]:
        """The installed packages with a frame in the traceback, innermost first."""
        return [name for name in self._installation.owners_of_files(self._files) if name not in _RUNNERS]

    @property
    def innermost(self) -> str | None:
        """The name and version of the package in whose code it failed, if any."""
        owners = self._installation.owners_of_files(self._files[:1])
        return self._installation.name_and_version(owners[0]) if owners else None

    def clue(self, evidence: str) -> Clue | None:
        """Return what the retries need to know, or None if no package but torch is implicated."""
        named = list(self._named())
        suspects = tuple(name for name in dict.fromkeys([*named, *self._involved]) if name != TORCH)
        if not suspects:
            return None
        users = [name for name in suspects if name not in named]
        package = (users or suspects)[0]
        in_torch = TORCH in named or self._involved[:1] == [TORCH]
        missing = _MISSING.search("\n".join(self._errors))
        if missing and not named:
            provider = self._installation.requirement_for(missing[1], self._installation.target.packages[package])
            return Clue(package, evidence, suspects, provider)
        if in_torch or not users:
            return Clue(package, evidence, suspects, own_fault=True, wants_other_torch=in_torch)
        package = self._outermost(package, users)
        return Clue(package, evidence, suspects, used_with=self._used_with(package))

    def _outermost(self, package: str, users: Sequence[str]) -> str:
        """Return the outermost of ``users`` that depends on a package. Its date tells which versions it expects."""
        dependents = [name for name in users if package in self._installation.with_dependencies(name)]
        return dependents[-1] if dependents else package

    def _used_with(self, package: str) -> tuple[str, ...]:
        """Return the dependencies of a package that the user's own files in the traceback import."""
        own_files = [file for file in self._files if not self._installation.owners_of_files([file])]
        imported = [name for file in own_files for name in self._imported_by(file)]
        dependencies = set(self._installation.with_dependencies(package)) - {package, TORCH}
        used = [name for name in dict.fromkeys(imported) if name in dependencies]
        return tuple(sorted(used, key=lambda name: name == "numpy"))  # nearly every script imports that

    def _imported_by(self, file: str) -> list[str]:
        """Return the installed packages that a file imports."""
        lines = _IMPORT.findall(_text_of(file))
        modules = [part.split()[0] for line in lines for part in "".join(line).split(",") if part.strip()]
        return list(dict.fromkeys(filter(None, map(self._installation.owner_of_module, modules))))

    def blamed(self) -> tuple[str, ...]:
        """Return the package whose own build is at fault, as a compiled library's error shows."""
        recognised = self._installation.recognise("\n".join(self._errors))
        if recognised is None or recognised[0] in (*DEPENDENCY_CAUSES, "not-an-install-fault", "tensor-on-cpu"):
            return ()
        return tuple(name for name in self._involved[:1] if name != TORCH and self._installation.has_libraries(name))

    def _named(self) -> Iterator[str]:
        """Yield the installed packages that the errors name, by a module, a class or a function."""
        for error in self._errors:
            if found := _MISSING.search(error) or _ABOUT_A_MODULE.search(error):
                yield from filter(None, [self._installation.owner_of_module(found[found.lastindex or 0])])
            elif found := _ABOUT_A_DEFINITION.search(error):
                yield from self._defining(found[1] or found[2])

    def _defining(self, name: str) -> Iterator[str]:
        """Yield the packages that the failing file imports, and that define a class or a function at the top level."""
        definition = re.compile(rf"^(?:class|def) {name}\b", re.MULTILINE)
        for package in self._imported_by(self._files[0]) if self._files else ():
            sources = (file for file in self._installation.files(package) if file.endswith((".py", ".pyi")))
            if any(definition.search(_text_of(self._installation.locate(package, file))) for file in sources):
                yield package


def _last_failure(output: str) -> str:
    """Return the last traceback, with those that it is chained to. In any other output, all of it may count."""
    if crashes := list(_CRASH.finditer(output)):
        return output[crashes[-1].start() :]
    before, *tracebacks = output.split(_TRACEBACK)
    if not tracebacks:
        return before
    chain = [tracebacks.pop()]
    while tracebacks and _CHAINED.search(tracebacks[-1][-200:]):
        chain.insert(0, tracebacks.pop())
    return "".join(chain)


def _text_of(path: str) -> str:
    try:
        return Path(path).read_text("utf-8", errors="replace")
    except OSError:
        return ""
