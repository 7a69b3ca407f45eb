"""Which of the packages and URLs that a repository's instructions name are taken."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Softness
from wheelfit.findings import Cause, Finding, Fix, note
from wheelfit.request.lines import Line
from wheelfit.survey.commands import Commands
from wheelfit.survey.selection import LeftOut, Named, offers
from wheelfit.text import listed

_BUILD_TOOLS = ("pip", "wheel", "setuptools", "openmim", "ninja")


@dataclass
class _Sorted:
    taken: list[Line] = field(default_factory=list)
    unconfirmed: list[Line] = field(default_factory=list)
    optional: list[Line] = field(default_factory=list)


@dataclass(frozen=True)
class Hinted:
    commands: Commands
    catalog: Catalog
    skipped: Named
    added: Named
    declared: Collection[str]
    """The packages that the repository's files may name."""
    imported: Collection[str]
    """Those that its code imports."""
    needed: Collection[str]
    """Those that its main entry points cannot do without."""

    @property
    def lines(self) -> list[Line]:
        """The requirements to take. A URL is among them only if the user has added it."""
        urls = [Line(url, place) for url, place in self.urls.items() if url in self.added.values]
        return [*self._sorted.taken, *urls]

    @cached_property
    def urls(self) -> dict[str, str]:
        """The URLs of wheels and of source code, each with its first place."""
        found: dict[str, str] = {}
        for words, place in self.commands.foreign:
            if len(words) == 1:
                found.setdefault(words[0], place)
        return found

    def notes(self) -> Iterator[Finding]:
        """Yield notes on all that is not taken."""
        yield from offers("what only an optional part of the instructions installs", _options(self._sorted.optional))
        yield from offers("what only a document names, and no code imports", _options(self._sorted.unconfirmed))
        urls = [
            LeftOut(("--with", url), place, compiles="git+" in url)
            for url, place in self.urls.items()
            if not (url in self.added.values or self._is_a_vendors(url))
        ]
        yield from offers("the URLs that only a document names, which you may not trust", urls)
        yield from self._notes_on_indexes()

    @cached_property
    def _sorted(self) -> _Sorted:
        found = _Sorted()
        lines = self.commands.wanted.lines
        in_the_main = {*self.declared, *(line.name for line in lines if not line.is_optional)} - self.added.names
        for line in lines:
            if line.name not in self.skipped.names and not (line.is_optional and line.name in in_the_main):
                self._sort(line, found)
        return found

    def _sort(self, line: Line, found: _Sorted) -> None:
        name = line.name
        is_needed = name in self.needed or name in self.added.names
        if line.is_optional and not is_needed:
            found.optional.append(line)
        elif not (is_needed or name in self.declared or name in self.imported or self._is_well_known(name)):
            found.unconfirmed.append(line)
        elif not _is_redundant(line, found.taken):
            softness = Softness.VERSION if is_needed or name == TORCH else Softness.NAME
            found.taken.append(replace(line, softness=softness, is_optional=False))

    @cached_property
    def _holders_of_modules(self) -> set[str]:
        return {canonicalize_name(requirement.name) for requirement in self.catalog.modules.values()}

    def _is_well_known(self, name: str) -> bool:
        return self.catalog.package(name).known or (name not in _BUILD_TOOLS and name in self._holders_of_modules)

    def _notes_on_indexes(self) -> Iterator[Finding]:
        """Yield a note for each command that names an index which is not a known vendor's."""
        for words, place in self.commands.foreign:
            urls = [word for word in words if "://" in word]
            if len(words) > 1 and not all(map(self._is_a_vendors, urls)):
                start = next(position for position, word in enumerate(words) if word.startswith("-"))
                packages = [part for text in words[:start] for part in ("--with", Line(text, place).name)]
                fix = Fix("If you trust it, give its option", again=(*words[start:], *packages))
                yield note(Cause.LEFT_OUT, f"Left out {listed(urls)}, which only {place} names.", fix=fix)

    def _is_a_vendors(self, url: str) -> bool:
        return any(index.owns(url) for index in self.catalog.indexes)


def _is_redundant(line: Line, earlier: list[Line]) -> bool:
    """Return whether an earlier line names the same package. A line with a version adds to a bare name."""
    name = line.name
    return any(other.name == name and (other.text != name or line.text == name) for other in earlier)


def _options(lines: list[Line]) -> list[LeftOut]:
    return [LeftOut(("--with", line.name), line.place) for line in lines if line.name not in _BUILD_TOOLS]
