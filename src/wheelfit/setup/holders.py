"""Which package holds a module that a repository imports and does not require. It is never a guess."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement, applies, extra_requirements, parse_declared
from wheelfit.findings import WheelfitError
from wheelfit.network.urls import repository_name
from wheelfit.survey.files import all_requirement_files
from wheelfit.survey.metadata import stated_project
from wheelfit.survey.source import Import
from wheelfit.survey.survey import Survey
from wheelfit.target.model import Target
from wheelfit.util.files import read_user_file

_EXTRA = re.compile(r"""extra *== *['"]([^'"]+)""")
_FOR_DEVELOPERS = re.compile(r"dev\w*|tests?|testing|docs?|lint\w*|all|full")


@dataclass(frozen=True)
class Holder:
    requirement: Requirement
    option: tuple[str, ...] = ()
    """If the repository names it as optional: the option of ``setup`` that takes it."""


@dataclass(frozen=True)
class Holders:
    survey: Survey
    target: Target
    requires: Sequence[str] = ()
    """The Requires-Dist lines of the repository's own project, once it has been built."""

    def of(self, module: str) -> Holder | None:
        """Return what holds a top-level module: by the repository's own word, or else by the catalog's."""
        if self.survey.is_the_hosts(module):
            return None
        known = self._known(module)
        names = {str(canonicalize_name(module)), *(self.survey.catalog.variants_of(known.name) if known else ())}
        declared = next((each for each in self._optional if each.requirement.name in names), None)
        return declared or (Holder(known) if known else self._at_a_url(module))

    def is_skipped(self, module: str) -> bool:
        """Return whether ``--skip`` has left out the package or the folder that holds a module."""
        holder = self.of(module)
        names = {canonicalize_name(module), holder.requirement.name if holder else ""}
        if not names.isdisjoint(self.survey.skipped.names):
            return True
        return any(module in project.modules for project in self.survey.skipped_projects)

    def requirement_for(self, statement: Import) -> Requirement | None:
        """Return the requirement to add for an import, with its line as the reason."""
        module = statement.top
        holder = self.of(module)
        if holder is None or holder.requirement.url or self.is_skipped(module):
            return None
        if any(module in project.modules for project in self.survey.projects):
            return None
        requirement = replace(holder.requirement, parent=None, is_hint=True)
        why = "imported, but not declared" if canonicalize_name(module) == requirement.name else f"it imports {module}"
        return requirement.undeclared(why, self.place_of(statement.file, statement.line))

    def place_of(self, file: Path, line: int) -> str:
        """Return a file and line as the plan shows them."""
        root = self.survey.root
        return f"{root / file.relative_to(root.resolve())}:{line}"

    def _known(self, module: str) -> Requirement | None:
        catalog = self.survey.catalog
        if module in catalog.modules:
            known = Requirement.of(catalog.modules[module], Origin.METADATA)
            return replace(known, name=catalog.name_on(known.name, self.target.platform))
        name = self.survey.package_of(module)
        return Requirement(name) if catalog.package(name).known else None

    def _at_a_url(self, module: str) -> Holder | None:
        """Return the URL in the instructions that is named after a module. Only the user can say that it is trusted."""
        words = module.lower().replace("_", "")
        for url in self.survey.hinted.urls:
            name = canonicalize_name(repository_name(url))
            if words in (name.replace("-", ""), *name.split("-")):
                return Holder(Requirement("", url=url), ("--with", url))
        return None

    @cached_property
    def _optional(self) -> list[Holder]:
        """What the repository declares for some of its users only."""
        return [*self._in_extras(), *self._in_files(), *self._in_instructions()]

    def _in_extras(self) -> Iterator[Holder]:
        """Yield the packages of each extra, the most particular extra first."""
        requires = self.requires or list(self._stated_extras())
        names = dict.fromkeys(_EXTRA.findall("\n".join(requires)))
        extras = {name: extra_requirements(requires, name, self.target, "", "") for name in names}
        for name in sorted(extras, key=lambda name: (bool(_FOR_DEVELOPERS.fullmatch(name)), len(extras[name]))):
            yield from (Holder(requirement, ("--extra", name)) for requirement in extras[name])

    def _stated_extras(self) -> Iterator[str]:
        """Yield the extras of pyproject.toml as Requires-Dist lines."""
        for file in self.survey.tree.matching(r"pyproject\.toml"):
            extras = stated_project(file).get("optional-dependencies")
            for name, lines in extras.items() if isinstance(extras, dict) else ():
                for line in lines if isinstance(lines, list) else ():
                    text, _, marker = str(line).partition(";")
                    condition = f"({marker}) and " if marker else ""
                    yield f'{text} ; {condition}extra == "{name}"'

    def _in_files(self) -> Iterator[Holder]:
        for file in (file for file in all_requirement_files(self.survey.tree) if file.suffix == ".txt"):
            with suppress(WheelfitError):
                for line in read_user_file(file).splitlines():
                    declared = parse_declared(re.sub(r"(^|\s)(#|--).*", "", line).strip())
                    if declared and applies(declared, self.target.markers):
                        yield Holder(Requirement.of(declared, Origin.METADATA), ("--with", str(file)))

    def _in_instructions(self) -> Iterator[Holder]:
        for line in self.survey.commands.wanted.lines:
            if (declared := parse_declared(line.text)) and applies(declared, self.target.markers):
                option = ("--with", line.name) if line.is_optional else ()
                yield Holder(Requirement.of(declared, Origin.METADATA), option)
