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

    def may_need(self, extension: FolderProject, is_optional: bool) -> bool:
        """Return whether an extension is to be compiled, although nothing asks for it.

        If the instructions call it optional, only a plain import of a main entry point counts. Otherwise any import
        does, and so does the lack of entry points or of the extension's names, as then nothing can be told.
        """
        if is_optional:
            return self._is_imported(extension, self._of_the_main_ones)
        if self._is_imported(extension, (entry.may_import for entry in self.entry_points)):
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
