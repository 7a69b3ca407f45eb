"""Who gets a file that two packages hold with different contents.

A file of a package outside the plan, or of none, is not overwritten. Mostly the loser can do without it, as with a
stray ``tests/__init__.py``, and there is a warning. If it is code that the loser needs, that is an error.
"""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import TORCH, parse_declared
from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.install.stage import Staged
from wheelfit.target.installed import Distribution
from wheelfit.target.overlap import is_code, main_package, top_level
from wheelfit.text import plural
from wheelfit.util import literals

NOBODY = ""
_LONGEST_STUB = 4096
_NAMESPACE_WORDS = ("extend_path", "declare_namespace", "import pkgutil", "import pkg_resources")


@dataclass
class Clashes:
    """Decides each clash of one plan, and then reports them."""

    site: Path
    incoming: Mapping[str, Sequence[Staged]]
    installed: Mapping[str, Distribution]
    planned: Collection[str]
    """The packages that the plan installs or keeps."""
    forced: bool
    """Whether the user has allowed overwriting."""
    _lost: dict[tuple[str, str, bool], list[str]] = field(default_factory=lambda: defaultdict(list))
    """By winner, loser and whether that breaks a package, the paths."""
    _requirements: dict[str, set[str]] = field(default_factory=dict)
    _needed: dict[tuple[str, str], bool] = field(default_factory=dict)

    def newcomer_wins(self, name: str, file: Staged, holder: str, held: str) -> bool:
        """Return whether an incoming file takes its path from ``holder``, and record the clash.

        ``held`` is the holder's file, which is on disk or came earlier in the plan.
        """
        path = file.destination
        wins = self._decide_harmless(name, file, holder, held)
        breaks = False
        if wins is None:
            wins, breaks = self._decide_by_need(name, path, holder)
        if wins:
            self.record(name, holder, path, breaks)
        else:
            self.record(holder, name, path, breaks)
        return wins

    def _decide_harmless(self, name: str, file: Staged, holder: str, held: str) -> bool | None:
        """Return whether the incoming file wins, where a rule says that the loser is unharmed. None if none does."""
        path = file.destination
        if _is_stub(path, file.source):
            return False
        if holder in self.planned and _is_stub(path, held):
            return True
        if self._overlays(name, holder):
            return True
        if self._overlays(holder, name) or self._is_library_of_torch(path, name, holder):
            return False
        if holder in self.incoming and self._is_library_of_torch(path, holder, name):
            return True
        return None

    def _decide_by_need(self, name: str, path: str, holder: str) -> tuple[bool, bool]:
        """Return whether the incoming file wins, and whether the clash breaks a package."""
        is_needed = self._needs(name, path)
        if holder not in self.incoming:
            return self.forced and (is_needed or holder not in self._torch_and_dependencies), is_needed
        breaks = is_needed and self._needs(holder, path)
        return is_needed and not breaks, breaks

    def record(self, winner: str, loser: str, path: str, breaks: bool = False) -> None:
        self._lost[winner, loser, breaks].append(path)

    def findings(self) -> list[Finding]:
        return [self._finding(*key, paths) for key, paths in self._lost.items()]

    def _finding(self, winner: str, loser: str, breaks: bool, paths: list[str]) -> Finding:
        files = f"{plural(len(paths), 'file')}, such as {min(paths)}"
        newcomer = loser if loser in self.incoming else winner
        if not (winner and loser):
            message = f"{newcomer} has its own version of what no package lists: {files}."
        else:
            message = f"{winner} and {loser} both have {files}, with different contents."
        if breaks and not self.forced:
            fix = Fix("To install it all the same, as pip would, add --ignore conflict", again=("--ignore", "conflict"))
            return error_finding(Cause.CONFLICT, message, newcomer, fix)
        outcome = f"The contents are those of {winner}." if winner else "What was there has been kept."
        return warning(Cause.OTHER_OWNER, f"{message} {outcome}", newcomer)

    def _overlays(self, name: str, other: str) -> bool:
        """Return whether a package requires the other. pip installs it later, and its authors count on that."""
        return other != TORCH and other in self.planned and other in self._requires(name)

    def _is_library_of_torch(self, path: str, name: str, holder: str) -> bool:
        """Return whether it is a library that torch needs from ``holder``. NVIDIA's for two CUDAs have one name."""
        is_library = is_code(path) and not path.endswith(".py")
        return (
            is_library
            and holder != TORCH
            and holder in self._torch_and_dependencies
            and name not in self._torch_and_dependencies
        )

    def _needs(self, name: str, path: str) -> bool:
        """Return whether a file is code of an incoming package's main package, or of another that it imports."""
        relative = self._relative(path)
        if not is_code(relative):
            return False
        top = top_level(relative)
        if (name, top) not in self._needed:
            self._needed[name, top] = self._needs_package(name, top)
        return self._needed[name, top]

    def _needs_package(self, name: str, top: str) -> bool:
        files = {self._relative(file.destination): file.source for file in self.incoming[name]}
        others = (source for path, source in files.items() if path.endswith(".py") and top_level(path) != top)
        return top == main_package(name, files) or _any_imports(others, top)

    def _requires(self, name: str) -> set[str]:
        """Return the names in a package's metadata, whatever their markers."""
        if name not in self._requirements:
            declared = map(parse_declared, self._requirement_lines(name))
            self._requirements[name] = {canonicalize_name(req.name) for req in declared if req}
        return self._requirements[name]

    def _requirement_lines(self, name: str) -> Sequence[str]:
        from packaging.metadata import parse_email  # slow to load

        for file in self.incoming.get(name, ()):
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", self._relative(file.destination)):
                return parse_email(Path(file.source).read_bytes())[0].get("requires_dist", [])
        if name in self.installed:
            return self.installed[name].requires
        return ()

    def _relative(self, path: str) -> str:
        prefix = os.path.join(self.site, "")
        if not path.startswith(prefix):
            return ".."
        return path.removeprefix(prefix).replace(os.sep, "/")

    @cached_property
    def _torch_and_dependencies(self) -> frozenset[str]:
        """torch, and all that it requires."""
        found = [TORCH]
        for name in found:
            found += self._requires(name).difference(found)
        return frozenset(found)


def _any_imports(modules: Iterable[str], top: str) -> bool:
    statement = re.compile(rb"^[ \t]*(from|import)[ \t]+%b\b" % re.escape(os.fsencode(top)), re.MULTILINE)
    return any(statement.search(Path(module).read_bytes()) for module in modules)


def _is_stub(path: str, content: str) -> bool:
    """Return whether an ``__init__.py`` is empty, or only declares a namespace package."""
    if os.path.basename(path) != "__init__.py" or not os.path.isfile(content):
        return False
    if os.path.getsize(content) > _LONGEST_STUB:
        return False
    source = Path(content).read_bytes()
    body = literals.parse(source).body
    if not body:  # it is empty, or this Python cannot parse it
        return re.search(rb"(?m)^\s*[^#\s]", source) is None
    return all(_is_docstring(node) or _declares_a_namespace(node) for node in body)


def _declares_a_namespace(node: ast.stmt) -> bool:
    statement = ast.unparse(node)
    return any(word in statement for word in _NAMESPACE_WORDS)


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
