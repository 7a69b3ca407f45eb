"""Name the package that an error is about, and the sources from which it can be built."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.explain import reproduce
from wheelfit.explain.asked import asked_by_error, asked_of_installer
from wheelfit.explain.frames import Frame, last_traceback
from wheelfit.explain.log import Log
from wheelfit.explain.names import Names, table
from wheelfit.explain.rules import Hit, Rule
from wheelfit.explain.sources import sources_in, usable
from wheelfit.findings import Cause

_OF_TORCH = (Cause.CPU_TORCH, Cause.TORCH_ARCH_NOT_BUILT)
_OF_A_BUILD = (Cause.TOOLCHAIN_MISMATCH, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL)
_OF_A_DEPENDENCY = (Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW)
_NAME = r"([A-Za-z]\w{0,60}(?:-[A-Za-z]\w{0,30}|-\d{1,3}[a-z]\w{0,30}){0,6})"
_PATH = re.compile(  # where its start is sure, it may hold spaces
    r"""(?:(?:(?<=[('"])|(?<=: ))(?:\w:)?[/\\](?:[^\s:'"()]| (?![/\\])){1,300}?"""
    r"""|(?:(?<=[\s('"])|^)(?:\w:)?[^\s:'"()]{0,300}[/\\][^\s:'"()]{1,300})"""
    r"\.(?:so|pyd|dll|py)(?![\w/\\])"
)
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
_INSTALL = re.compile(r"setup\.py|pyproject|build_meta|Failed to build|running build|Getting requirements to build")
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
        fields = {
            "package": package,
            "provider": self._names.provider(module),
            "source": source,
            "target": source or self._if_buildable(package),
            "built": self._built,
            "checkout": clues.checkout_of(module),
            **self._asked(clues, package),
            **self._to_try_versions(clues, package),
        }
        if self._names.is_published(package):
            fields["published"] = self._as_requested(package)
        if package != TORCH and (self._names.knows(package) or clues.shows_installed(module)):
            fields["installed"] = package
        if self._names.is_vendored(package):
            fields["vendored"] = package
        if host := self._names.host_of(module):
            fields |= {"host": host.title, "plugins": host.plugins.folder}
        if self._compiles_at_run_time(clues):
            fields["jit"] = package or "The program"
        return {key: value for key, value in fields.items() if value}

    def _if_buildable(self, package: str) -> str | None:
        if package == TORCH or not self._names.is_buildable(package):
            return None
        return self._as_requested(package)

    def _as_requested(self, package: str) -> str:
        return package + asked_of_installer(package, self._log, self._names)

    def _asked(self, clues: _Clues, package: str) -> dict[str, str]:
        """Return the field for what the error asks for. pip asks for a build of torch that only its vendor has."""
        if package == TORCH and "+" in (requested := self._as_requested(package)):
            return {"asked_torch": requested}
        following = " ".join(self._log.lines[clues.end : clues.end + 3])[:2000]
        asked = asked_by_error(f"{clues.evidence} {following}", self._names)
        if asked is None or clues.is_of_a_build:
            return {}
        name, versions = asked
        if name == TORCH:
            return {"asked_torch": name + versions}
        if self._names.is_vendored(name):
            return {"asked_extension": name + versions}
        return {"asked": name + versions}

    def _to_try_versions(self, clues: _Clues, package: str) -> dict[str, str | None]:
        """Return the package to check, and the quickest test that fails as the program did."""
        if self._is_install:
            return {}
        outermost = self._outermost(clues.frames)
        can_move = bool(package) and not self._names.is_tied_to_torch(package)
        if package and not (outermost or can_move):
            return {}
        test = self._import_that_fails(clues)
        if test is None and can_move:
            test = reproduce.lost_name(clues.evidence)
        fields = {"outermost": outermost, "checked": outermost or package, "test": test}
        if test is None:
            fields["test"] = fields["script"] = reproduce.script(clues.frames)
        return fields

    def _import_that_fails(self, clues: _Clues) -> str | None:
        """Return the user's own import if it shows. Behind a lazy loader that is only in the last traceback."""
        own = reproduce.own_import(clues.frames) or reproduce.own_import(last_traceback(self._log.lines))
        return own or reproduce.failed_import(clues.frames)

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
        return bool(_INSTALL.search(self._log.text))

    @cached_property
    def _built(self) -> str | None:
        """The source or the published name of the package whose build failed."""
        if not self._is_install or not re.search(r"Failed (?:to )?build|-with-error", self._log.text):
            return None
        package = self._names.distribution(self._failed_build or "")
        return self._source(package, True) or self._if_buildable(package)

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
