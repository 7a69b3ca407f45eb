"""What a repository's entry points use, of other packages and of its own extensions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelfit.survey.entry_points import EntryPoint
from wheelfit.survey.imports import Closure
from wheelfit.survey.projects import FolderProject
from wheelfit.survey.tree import FileTree


@dataclass(frozen=True)
class Uses:
    tree: FileTree
    entry_points: Sequence[EntryPoint]

    @cached_property
    def _of_the_main_ones(self) -> list[Closure]:
        return [entry.closure_of([*entry.imports, *entry.parts]) for entry in self.entry_points if entry.is_main]

    @cached_property
    def needed_modules(self) -> set[str]:
        """What the main entry points import under no condition; or, if none is known, what any of its code does."""
        if not self._of_the_main_ones:
            return set(self.tree.imports)
        return {module for closure in self._of_the_main_ones for module in closure.modules}

    @cached_property
    def _likely(self) -> list[Closure]:
        """All that the main entry points may import, and what the others surely do."""
        return [entry.may_import if entry.is_main else entry.needs for entry in self.entry_points]

    @cached_property
    def imported_modules(self) -> set[str]:
        """What any of its code imports under no condition, and what the main entry points may import."""
        return {*self.tree.imports, *(module for closure in self._likely for module in closure.modules)}

    def may_need(self, extension: FolderProject, is_optional: bool) -> bool:
        """Return whether an extension is to be compiled, although nothing asks for it.

        If the instructions call it optional, only a plain import of a main entry point counts. Without a main entry
        point, or without the extension's names, nothing can be told, and so it is compiled.
        """
        if is_optional:
            return self._is_imported(extension, self._of_the_main_ones)
        if self._is_imported(extension, self._likely):
            return True
        path = extension.folder.relative_to(self.tree.root).as_posix()
        is_an_example = re.search(r"(^|/)(tests?|examples?)(/|$)", path)
        return not (is_an_example or (self._of_the_main_ones and extension.modules))

    def _is_imported(self, extension: FolderProject, closures: Iterable[Closure]) -> bool:
        """Return whether some closure holds one of its modules, or a file in its folder."""
        modules = {module.lower() for module in extension.modules}
        folder = extension.folder.resolve()
        for closure in closures:
            if any(module.lower() in modules for module in closure.modules):
                return True
            if any(file.is_relative_to(folder) for file in closure.files):
                return True
        return False
