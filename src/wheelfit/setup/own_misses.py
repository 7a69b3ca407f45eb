"""The lines of a repository's own code that fail on an installed package's version."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

from wheelfit.build.git import last_commit
from wheelfit.check.installation import TargetInstallation
from wheelfit.inside.outcomes import Outcome
from wheelfit.inside.proof_steps import IMPORT, ProofStep
from wheelfit.target.miss import Miss
from wheelfit.util import literals
from wheelfit.util.version_tests import VersionTest, version_tests

_NO_SUCH_NAME = re.compile(r"(?:cannot import name|has no attribute) '(\w+)'")
_SECONDS = 3


@dataclass(frozen=True)
class OwnMisses:
    root: Path
    installation: TargetInstallation

    @cached_property
    def step(self) -> ProofStep:
        """The step that looks through those of the repository's files that the steps before it have imported."""
        root = self.root.resolve()
        step = ProofStep("own source files", "", root.name, "source files", IMPORT, torch=False)
        return step._replace(looks_through=str(root), seconds=_SECONDS, for_repository=True, own_code=True)

    def seen(self, outcome: Outcome) -> Iterator[Miss]:
        """Yield what that step has found."""
        for name, path, line, _ in outcome.misses:
            if dependency := self._owner_of(name):
                yield self._miss(dependency, name, Path(path), line, ())

    def behind(self, outcome: Outcome, file: Path, line: int) -> Miss | None:
        """Return the miss behind a failed import, if the last of the repository's lines in it is to blame itself."""
        try:
            source = file.read_bytes()
        except OSError:
            return None
        tests = list(version_tests(literals.parse(source), line))
        name = _missing_name(outcome)
        if name and name.rpartition(".")[2].encode() in source and self._is_direct(name, outcome, file):
            dependency = self._owner_of(name)
        elif tests and not name and str(file) in outcome.files[-1:]:
            dependency = self._owner_of(tests[0].module)
        else:
            return None
        if dependency is None:
            return None
        tests = [test for test in tests if self._owner_of(test.module) == dependency]
        return self._miss(dependency, name, file, line, tuple(tests))

    def _is_direct(self, name: str, outcome: Outcome, file: Path) -> bool:
        """Return whether no other package stands between the repository's line and the one that lacks the name."""
        files = list(outcome.files)
        later = files[::-1][: files[::-1].index(str(file))] if str(file) in files else files
        return set(self.installation.owners_of_files(later)) <= {self._owner_of(name)}

    def _owner_of(self, dotted: str) -> str | None:
        owner = self.installation.owner_of_module(dotted.partition(".")[0])
        return None if owner in self.installation.repository_packages else owner

    @cached_property
    def _written(self) -> datetime | None:
        return last_commit(self.root)

    def _miss(self, dependency: str, name: str, file: Path, line: int, tests: tuple[VersionTest, ...]) -> Miss:
        target = self.installation.target
        root = self.root.resolve()
        inner = file.relative_to(root) if file.is_relative_to(root) else file.resolve().relative_to(root)
        place = f"{self.root / inner}:{line}"
        use = f"{place} uses {name}" if name else place
        version = target.packages[dependency].version
        python = target.environment.python
        return Miss(root.name, dependency, version, name, use, True, python, None, True, self._written, tests)


def _missing_name(outcome: Outcome) -> str:
    """Return the dotted name that an error is about, or an empty string."""
    if outcome.missing:
        return outcome.missing if "." in outcome.missing else ""
    found = _NO_SUCH_NAME.search(outcome.root_error)
    return f"{outcome.module}.{found[1]}" if found and outcome.module else ""
