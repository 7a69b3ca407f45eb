"""Finding conda-forge's builds of some packages, and installing them into a prefix of their own."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock
from packaging.specifiers import SpecifierSet

from wheelfit.catalog.any_of import choices_of
from wheelfit.request.lines import CondaEntry, names
from wheelfit.session.open import Session
from wheelfit.target import conda, conda_prefix
from wheelfit.target.child import INSIDE
from wheelfit.target.conda import CondaRecord
from wheelfit.target.model import Target
from wheelfit.util.owned import Owned

_CONDAS_TORCH = ("pytorch", "libtorch")
_COMPLETE = f"{conda_prefix.OWN}/complete"
_FOR_BUILDS = ("bin/", "include/", "lib/")


def name_there(entry: CondaEntry) -> str:
    return str(names()["conda-forge"]["renamed"].get(entry.name, entry.name))


def is_pythons(record: CondaRecord) -> bool:
    """Return whether a package is for Python. Of one that it has cached, conda tells only the build string."""
    if record.depends:
        return "python" in record.needs
    return bool(re.search(r"(^|_)py", record.build))


@dataclass(frozen=True)
class CondaSolution:
    wanted: Sequence[str]
    """The names that were asked for, and that conda-forge has."""
    records: dict[str, CondaRecord]
    """Those and all that they need, by name."""
    specs: Sequence[str]
    """The exact builds to ask for."""

    @classmethod
    def of(cls, wanted: Sequence[str], records: dict[str, CondaRecord]) -> CondaSolution:
        pinned = [records[name] for name in wanted]
        if any(map(is_pythons, pinned)) and "python" in records:
            pinned.append(records["python"])
        return cls(wanted, records, sorted(record.spec for record in pinned))

    @property
    def prefix(self) -> Path:
        """Its folder, which every environment with these builds shares."""
        key = " ".join(self.specs).encode() + (INSIDE / "conda_libraries.py").read_bytes()
        return conda_prefix.home() / f"{self.wanted[0]}-{hashlib.sha256(key).hexdigest()[:12]}"

    @property
    def is_installed(self) -> bool:
        return (self.prefix / _COMPLETE).exists()

    def files_of(self, name: str) -> list[str]:
        """Return a package's programs, headers and libraries; or if it has none, those of its dependencies."""
        waiting = [name]
        files: list[str] = []
        for each in waiting:
            record = self.records[each]
            own = [file for file in record.files if file.startswith(_FOR_BUILDS) and "site-packages/" not in file]
            files += own
            is_only_a_name = not record.files or (not is_pythons(record) and all("/cmake/" in file for file in own))
            if is_only_a_name:
                waiting += [other for other in record.needs if other not in waiting and self._is_a_part(other, name)]
        return files

    def _is_a_part(self, other: str, name: str) -> bool:
        """Return whether a dependency is a piece of the package itself, as libboost-headers is of boost."""
        return other in self.records and name.removeprefix("lib").partition("-")[0] in other

    def read_back(self) -> CondaSolution:
        """Return it as it is installed, with each package's files."""
        return replace(self, records={record.name: record for record in conda.installed(self.prefix)})


@dataclass(frozen=True)
class CondaForge:
    target: Target
    session: Session

    @property
    def is_offline(self) -> bool:
        return self.session.downloads.client.offline or self.session.settings.no_index

    def solve(self, entries: Sequence[CondaEntry], again: bool = False) -> CondaSolution | None:
        """Return builds of as many of the entries as can be had together. An earlier answer holds, unless ``again``."""
        asked = [f"{name_there(entry)}{entry.versions}" for entry in entries]
        key = f"{asked} {self.target.python_minor} {self.target.machine} {self.target.glibc}"
        kept = None if again else self.session.cache.get("conda-forge", key)
        if kept:
            solution = CondaSolution.of(kept["wanted"], {row["name"]: CondaRecord.of(row) for row in kept["records"]})
            if solution.is_installed:
                return solution
        if not conda.program():
            return None
        self.session.observer.step("Asking conda-forge")
        found = self._solved(entries, [next(_specs_for(entry)) for entry in entries]) or self._one_by_one(entries)
        if found and (len(found.wanted) == len(entries) or not self.is_offline):
            records = list(map(asdict, found.records.values()))
            self.session.cache.put("conda-forge", key, {"wanted": found.wanted, "records": records})
        return found

    def _one_by_one(self, entries: Sequence[CondaEntry]) -> CondaSolution | None:
        """Add each entry that goes with the earlier ones, at the nearest version that does."""
        taken: list[CondaEntry] = []
        specs: list[str] = []
        best = None
        for entry in entries:
            for spec in dict.fromkeys(_specs_for(entry)):
                if solution := self._solved([*taken, entry], [*specs, spec]):
                    best = solution
                    taken.append(entry)
                    specs.append(spec)
                    break
        return best

    def _solved(self, entries: Sequence[CondaEntry], specs: Sequence[str]) -> CondaSolution | None:
        """Return None if there is no solution, or only one with conda's torch, which is not the environment's."""
        if any(entry.on_index for entry in entries):
            specs = [*specs, f"python={self.target.python_minor}"]
        records = conda.solve(self.session.scratch() / "prefix", specs, self.is_offline) or ()
        by_name = {record.name: record for record in records}
        wanted = list(map(name_there, entries))
        if by_name.keys() >= set(wanted) and by_name.keys().isdisjoint(_CONDAS_TORCH):
            return CondaSolution.of(wanted, by_name)
        return None

    def install(self, solution: CondaSolution) -> str | None:
        """Fill a solution's prefix, unless that has been done. Return why that failed, if it did."""
        prefix = solution.prefix
        owned = Owned(folders=[prefix])
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{prefix}.lock"):
                if solution.is_installed:
                    return None
                owned.discard(prefix)  # what is left of an attempt that was cut off
                reason = conda.create(prefix, solution.specs, self.is_offline)
                if reason:
                    owned.discard(prefix)
                else:
                    _complete(solution.read_back(), owned)
                return reason
        except OSError as error:
            return str(error)


def _complete(solution: CondaSolution, owned: Owned) -> None:
    """Add wheelfit's own files to a prefix, and then mark it as whole."""
    prefix = solution.prefix
    for file in {file for name in solution.wanted for file in solution.files_of(name)}:
        link = prefix / conda_prefix.FOR_BUILDS / file
        link.parent.mkdir(parents=True, exist_ok=True)
        if (prefix / file).is_file():
            link.symlink_to(prefix / file)
    owned.write(prefix / conda_prefix.HOOK, (INSIDE / "conda_libraries.py").read_bytes())
    owned.write(prefix / _COMPLETE, b"")


def _specs_for(entry: CondaEntry) -> Iterator[str]:
    """Yield conda's specs for an entry: its own versions, those of the same major release, and then any."""
    name = name_there(entry)
    if entry.versions:
        yield f"{name} {_in_condas_words(entry.versions)}"
    if major := re.fullmatch(r"==(\d+)\.[\w.*]+", str(entry.versions)):
        yield f"{name} {major[1]}.*"
    if usual := names()["conda-forge"]["unpinned"].get(name):
        yield f"{name} {usual}"
    yield name


def _in_condas_words(versions: SpecifierSet) -> str:
    text = "|".join(map(str, choices_of(versions)))
    return re.sub(r"==(?=[^,|]*\*)", "", text)
