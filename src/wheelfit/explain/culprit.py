"""Name the package that an error is about, and the sources from which it can be built."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from wheelfit.catalog.model import Catalog
from wheelfit.explain.frames import Frame, last_traceback
from wheelfit.explain.log import Log
from wheelfit.explain.names import Names, table
from wheelfit.explain.rules import Hit, Rule
from wheelfit.explain.sources import sources_in, usable
from wheelfit.findings import Cause

_OF_TORCH = (Cause.CPU_TORCH, Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD)
_OF_A_BUILD = (Cause.TOOLCHAIN_MISMATCH, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL)
_OF_A_DEPENDENCY = (Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW)
_NAME = r"([A-Za-z]\w{0,60}(?:-[A-Za-z]\w{0,30}|-\d{1,3}[a-z]\w{0,30}){0,6})"
_PATH = re.compile(r"""(?:(?<=[\s('"])|^)((?:\w:)?[^\s:'"()]{0,300}[/\\][^\s:'"()]{1,300}\.(?:so|pyd|dll|py))\b""")
_NAMED = re.compile(
    rf"""(?:No module named|[Mm]odule|from|building(?: extension)?) ['"](?!\w:)([A-Za-z_]\w{{0,79}})[\w.]*['"]"""
    rf"|(?:the requirement|distribution found for|no version of|metadata was found for|latest version of) {_NAME}"
    rf"|torch_extensions[/\\](?:py\w+[/\\])?{_NAME}|\b{_NAME}-\d[\w.+-]{{0,200}}\.(?:whl|tar\.gz)"
)
_FAILED = (
    re.compile(
        rf"(?:Failed building (?:wheel|editable) for|Failed to build(?! installable)|not build wheels for) `?{_NAME}"
        rf"|(?:Building (?:wheel|editable)|Running setup\.py \w+) for {_NAME}.{{0,50}}error|based projects \({_NAME}"
    ),
    re.compile(rf"(?:Error building extension|building) '{_NAME}[\w.]*'|pip-install-\w+[/\\]{_NAME}_[0-9a-f]{{32}}"),
    re.compile(rf"Building (?:wheel|editable)s? for (?:collected packages: )?{_NAME}|submodules[/\\]{_NAME}"),
    re.compile(rf"(?:Downloading|Using cached) (?:\S*/)?{_NAME}-\d[\w.]*\.tar\.gz"),
)
_LISTING = re.compile(r"Requirement already|\[(?:pip3?|conda)\]|Collecting|Downloading|Using cached|\S+(?: +|==)\d\S*$")
_NEAR = 60  # lines


@dataclass(frozen=True)
class _Clues:
    """The parts of a log that belong to one hit."""

    rule: Rule
    end: int
    """The number of lines up to the end of the match."""
    evidence: str
    """The text of the matched lines."""
    frames: list[Frame]
    """The last traceback before the end, outermost first."""

    @classmethod
    def of(cls, hit: Hit, lines: list[str]) -> _Clues:
        if hit.match is None:
            return cls(hit.rule, len(lines), "", last_traceback(lines))
        end = hit.match.last + 1
        evidence = " ".join(lines[hit.match.first : end])[:2000]
        return cls(hit.rule, end, evidence, last_traceback(lines[:end]))

    @property
    def is_of_a_build(self) -> bool:
        return self.rule.cause in _OF_A_BUILD

    @cached_property
    def files(self) -> list[Frame]:
        """The files that the evidence names, and then the traceback's, innermost first."""
        return [*map(Frame.of, _PATH.findall(self.evidence)), *reversed(self.frames)]

    @cached_property
    def non_plumbing_files(self) -> list[Frame]:
        return [file for file in self.files if not file.is_plumbing]

    @cached_property
    def named(self) -> list[str]:
        """The public modules and the distributions that the evidence names."""
        names = chain.from_iterable(_NAMED.findall(self.evidence))
        return [name for name in names if name and not name.startswith("_")]

    def library_modules(self) -> Iterator[str | None]:
        """Yield the top-level module of each compiled library among the files."""
        for file in self.files:
            if not file.path.endswith(".py") and "." in file.path[-6:]:
                yield file.module

    def shows_installed(self, module: str) -> bool:
        """Return whether one of the files lies in an installed package of this name."""
        return any(f"-packages/{module}/" in file.path or f".egg/{module}/" in file.path for file in self.files)

    def checkout_of(self, module: str) -> str | None:
        """Return the checkout of ``module``, if the failing file is in one."""
        if not self.non_plumbing_files or module in table()["plumbing"]:
            return None
        folder = self.non_plumbing_files[0].checkout_of(module)
        return usable(folder) if folder else None


class Culprits:
    """Work out, for each hit in one log, the fields that ``fixes.toml`` can use."""

    def __init__(self, log: Log, catalog: Catalog) -> None:
        self._log = log
        self._names = Names(catalog)

    def fields(self, hit: Hit) -> dict[str, str]:
        """Return the fields for which the log has a value."""
        clues = _Clues.of(hit, self._log.lines)
        module = next(filter(None, self._candidates(clues)), "")
        package = self._names.distribution(module) if module else ""
        source = self._source(package, clues.is_of_a_build)
        published = self._if_published(package)
        fields = {
            "package": package,
            "published": published,
            "outermost": self._outermost(clues.frames),
            "test": _test_of(clues.frames),
            "source": source,
            "target": source or published,
            "built": self._built,
            "checkout": clues.checkout_of(module),
        }
        if self._names.knows(package) or clues.shows_installed(module):
            fields["installed"] = package
        if self._names.is_vendored(package):
            fields["vendored"] = package
        if self._compiles_at_run_time(clues):
            fields["jit"] = package or "The program"
        return {key: value for key, value in fields.items() if value}

    def _if_published(self, package: str) -> str | None:
        return package if self._names.is_published(package) else None

    def _outermost(self, frames: list[Frame]) -> str | None:
        """Return the first installed package that the traceback enters."""
        for frame in frames:
            if frame.installed and not frame.is_plumbing:
                return self._names.distribution(frame.installed)
        return None

    def _candidates(self, clues: _Clues) -> Iterator[str | None]:
        """Yield names of modules or distributions, the surest first."""
        if clues.rule.cause in _OF_TORCH:
            yield "torch"
        yield clues.rule.package
        if clues.is_of_a_build:
            yield from self._candidates_of_a_build(clues)
        else:
            yield from self._candidates_of_a_run(clues)

    def _candidates_of_a_build(self, clues: _Clues) -> Iterator[str | None]:
        for name in clues.named:
            if name not in ("torch", "pip") or not self._is_install:
                yield name
        yield self._failed_build
        yield from self._in_the_error(clues)
        if len(self._sources) == 1 and re.search(r"\w$", self._sources[0]):
            yield re.split(r"@|\.git", self._sources[0].rpartition("/")[2])[0]
        yield from self._mentioned_near(clues.end)

    def _candidates_of_a_run(self, clues: _Clues) -> Iterator[str | None]:
        cause = clues.rule.cause
        if cause in _OF_A_DEPENDENCY:
            yield from clues.named
            yield from self._names.mentioned(clues.evidence)
        if cause is Cause.OPS_MISSING:
            yield from self._named_packages(clues)
        yield from clues.library_modules()
        yield from self._in_the_error(clues)
        yield from self._mentioned_near(clues.end)
        is_in_torch = clues.files and clues.files[0].installed == "torch"
        if is_in_torch and cause not in (Cause.NOT_AN_INSTALL_FAULT, Cause.TENSOR_ON_CPU):
            yield "torch"

    def _named_packages(self, clues: _Clues) -> Iterator[str]:
        """Yield the names that are surely packages. A compiled module at the top level seldom has its package's."""
        for name in clues.named:
            if self._names.knows(name) or f"'{name}." in clues.evidence or "from" in clues.evidence:
                yield name

    def _in_the_error(self, clues: _Clues) -> Iterator[str | None]:
        """Yield the known packages in the evidence, then the modules of its files, then any name in it."""
        yield from self._names.mentioned(clues.evidence)
        yield from (file.module for file in clues.non_plumbing_files)
        yield from clues.named

    def _mentioned_near(self, end: int) -> Iterator[str]:
        """Yield the known packages in the lines before ``end``, nearest first, and then in those after it."""
        before = self._log.lines[max(0, end - _NEAR) : end]
        after = self._log.lines[end : end + _NEAR]
        for line in [*reversed(before), *after]:
            if not _LISTING.match(line):
                yield from reversed(self._names.mentioned(line))

    def _source(self, package: str, is_build: bool) -> str | None:
        """Return the package's folder or git URL. A build's only source counts, unless an index has the package."""
        for source in self._sources:
            if package and self._is_source_of(package, source):
                return source
        if not is_build or len(self._sources) != 1:
            return None
        if self._names.is_published(package) and self._sources != ["."]:
            return None
        return self._sources[0]

    def _is_source_of(self, package: str, source: str) -> bool:
        words = source.split("/")[-1:]
        if source.startswith("git+"):
            words = re.split(r"[/@]|\.git", source)[-4:]
        return package in (*map(self._names.distribution, words), *self._names.mentioned(words[-1]))

    def _compiles_at_run_time(self, clues: _Clues) -> bool:
        """Return whether a running program started the failed build, and not the user."""
        if not clues.is_of_a_build or self._is_install:
            return False
        if re.search(r"torch_extensions|_jit_compile|Error building extension|will be disabled", self._log.text):
            return True
        return any(file.installed for file in clues.non_plumbing_files)

    @cached_property
    def _is_install(self) -> bool:
        return bool(re.search(r"setup\.py|pyproject|build_meta|Failed to build|running build", self._log.text))

    @cached_property
    def _built(self) -> str | None:
        """The source or the published name of the package whose build failed."""
        if not self._is_install or not re.search(r"Failed (?:to )?build|-with-error", self._log.text):
            return None
        package = self._names.distribution(self._failed_build or "")
        return self._source(package, True) or self._if_published(package)

    @cached_property
    def _sources(self) -> list[str]:
        return sources_in(self._log)

    @cached_property
    def _failed_build(self) -> str | None:
        """The name that the log gives the package whose build failed."""
        for pattern in _FAILED:
            if found := pattern.search(self._log.text):
                return next(filter(None, found.groups()))
        return None


def _test_of(frames: list[Frame]) -> str | None:
    """Return the command that runs the user's script with which a traceback begins."""
    first = next(iter(frames), None)
    if first is None or first.installed or first.is_plumbing or not first.path.endswith(".py"):
        return None
    name = first.path.rpartition("/")[2]
    if name == "setup.py" or name.startswith("-") or "/wheelfit/" in first.path:
        return None
    # A pasted log may be anybody's, so its folders are left out.
    return shlex.join(["python", name if first.path[0] == "/" or ":" in first.path else first.path])
