"""Name the package that an error is about, and the places from which it can be built."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from wheelfit.catalog.model import Catalog
from wheelfit.explain.frames import Frame, last_traceback
from wheelfit.explain.log import Log
from wheelfit.explain.names import Names, table
from wheelfit.explain.rules import Hit
from wheelfit.explain.sources import sources_in, usable
from wheelfit.findings import Cause

_OF_TORCH = (Cause.CPU_TORCH, Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD)
_OF_A_BUILD = (Cause.TOOLCHAIN_MISMATCH, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL)
_OF_A_NEIGHBOUR = (Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW)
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


class Culprits:
    """Work out, for each hit in one log, the fields that ``fixes.toml`` can use."""

    def __init__(self, log: Log, catalog: Catalog) -> None:
        self._log = log
        self._names = Names(catalog)

    def fields(self, hit: Hit) -> dict[str, str]:
        """Give the fields that the log supports, and leave the others out."""
        names, lines = self._names, self._log.lines
        end = hit.match.last + 1 if hit.match else len(lines)
        evidence = " ".join(lines[hit.match.first : end])[:2000] if hit.match else ""
        frames = last_traceback(lines[:end])
        places = [*map(Frame.of, _PATH.findall(evidence)), *reversed(frames)]
        module = next(filter(None, self._candidates(hit, evidence, places, end)), "")
        package = names.distribution(module) if module else ""
        source = self._source(package, hit.rule.cause in _OF_A_BUILD)
        published = package if names.is_published(package) else None
        entered = (names.distribution(f.installed) for f in frames if f.installed and not f.is_plumbing)
        is_folder = any(f"-packages/{module}/" in place.path or f".egg/{module}/" in place.path for place in places)
        compiles_late = hit.rule.cause in _OF_A_BUILD and not self._is_install and self._is_run(places)
        fields = {
            "package": package,
            "installed": package if names.knows(package) or is_folder else None,
            "published": published,
            "vendored": package if names.is_vendored(package) else None,
            "outermost": next(entered, None),
            "source": source,
            "target": source or published,
            "built": self._built,
            "checkout": _checkout(module, places),
            "jit": (package or "The program") if compiles_late else None,
        }
        return {key: value for key, value in fields.items() if value}

    def _candidates(self, hit: Hit, evidence: str, places: list[Frame], end: int) -> Iterator[str | None]:
        """Yield names of modules or distributions, the surest first."""
        names, cause = self._names, hit.rule.cause
        yield "torch" if cause in _OF_TORCH else hit.rule.package
        named = [name for groups in _NAMED.findall(evidence) for name in groups if name and name[0] != "_"]
        if cause in _OF_A_BUILD:
            yield from (name for name in named if name not in ("torch", "pip") or not self._is_install)
            yield self._failed_build
        elif cause in _OF_A_NEIGHBOUR:
            yield from named
            yield from names.mentioned(evidence)
        if cause is Cause.OPS_MISSING:  # a compiled module at the top level is seldom named as its package is
            yield from (name for name in named if names.knows(name) or f"'{name}." in evidence or "from" in evidence)
        for library in (place for place in places if not place.path.endswith(".py") and "." in place.path[-6:]):
            yield library.module if cause not in _OF_A_BUILD else None
        yield from names.mentioned(evidence)
        yield from (place.module for place in places if not place.is_plumbing)
        yield from named
        if cause in _OF_A_BUILD and len(self._sources) == 1 and re.search(r"\w$", self._sources[0]):
            yield re.split(r"@|\.git", self._sources[0].rpartition("/")[2])[0]
        lines = self._log.lines
        for line in [*reversed(lines[max(0, end - _NEAR) : end]), *lines[end : end + _NEAR]]:
            if not _LISTING.match(line):
                yield from reversed(names.mentioned(line))
        if cause not in (*_OF_A_BUILD, Cause.NOT_AN_INSTALL_FAULT, Cause.TENSOR_ON_CPU):
            yield from ("torch" for place in places[:1] if place.installed == "torch")

    def _source(self, package: str, is_build: bool) -> str | None:
        """Pick the source that is this package's. A build's only source is taken to be, unless an index has it."""
        for source in self._sources if package else ():
            words = re.split(r"[/@]|\.git", source)[-4:] if source.startswith("git+") else source.split("/")[-1:]
            if package in (*map(self._names.distribution, words), *self._names.mentioned(words[-1])):
                return source
        is_only = is_build and len(self._sources) == 1
        is_from_index = self._names.is_published(package) and self._sources != ["."]
        return self._sources[0] if is_only and not is_from_index else None

    def _is_run(self, places: list[Frame]) -> bool:
        """Tell whether the log is of a running program, and not of a build that someone started."""
        if re.search(r"torch_extensions|_jit_compile|Error building extension|will be disabled", self._log.text):
            return True
        return any(place.installed and not place.is_plumbing for place in places)

    @cached_property
    def _is_install(self) -> bool:
        return bool(re.search(r"setup\.py|pyproject|build_meta|Failed to build|running build", self._log.text))

    @cached_property
    def _built(self) -> str | None:
        """Give the source or the published name of the package whose build failed."""
        if not self._is_install or not re.search(r"Failed (?:to )?build|-with-error", self._log.text):
            return None
        package = self._names.distribution(self._failed_build or "")
        return self._source(package, True) or (package if self._names.is_published(package) else None)

    @cached_property
    def _sources(self) -> list[str]:
        return sources_in(self._log)

    @cached_property
    def _failed_build(self) -> str | None:
        found = next(filter(None, (pattern.search(self._log.text) for pattern in _FAILED)), None)
        return next(filter(None, found.groups())) if found else None


def _checkout(module: str, places: list[Frame]) -> str | None:
    """Give the checkout of ``module``, if the failing file is in one."""
    failing = next((place for place in places if not place.is_plumbing), None)
    folder = failing.checkout_of(module) if failing and module not in table()["plumbing"] else None
    return usable(folder) if folder else None
