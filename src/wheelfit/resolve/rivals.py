"""Finding the variants of one package among a plan's packages, from the files that they hold."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog, Family
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, parse_declared
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.target.installed import Distribution, record_hashes
from wheelfit.target.overlap import Files, are_variants, have_related_names, is_code
from wheelfit.util.archives import dist_info, read_text
from wheelfit.util.tasks import in_parallel


@dataclass(frozen=True)
class Rivals:
    """Compares packages that are in no family of the catalog. Only those with related names are opened."""

    wheels: Wheels
    catalog: Catalog

    def families(self, candidates: Sequence[Candidate], of_interest: Collection[str]) -> list[Family]:
        """Return the families among ``candidates`` that have a member ``of_interest``."""
        plain = [candidate for candidate in candidates if self._may_be_a_variant(candidate)]
        pairs = [
            (one, other)
            for one in plain
            if one.name in of_interest
            for other in plain
            if other.name != one.name and have_related_names(one.name, other.name)
            if not (self._requires(one, other.name) or self._requires(other, one.name))
        ]
        compared = list(dict.fromkeys(candidate for pair in pairs for candidate in pair))
        files = dict(zip(compared, in_parallel(self.files, compared), strict=True))
        found = [(a.name, b.name) for a, b in pairs if are_variants(a.name, files[a], b.name, files[b])]
        return [Family(min(names), tuple(sorted(names)), exclusive=False) for names in _groups(found)]

    def files(self, candidate: Candidate) -> Files:
        """Return a candidate's modules and libraries, with their hashes."""
        if candidate.file:
            return self._files_of_release(candidate.file)
        return candidate.installed.record if candidate.installed else {}

    def _files_of_release(self, file: DistFile) -> Files:
        cache, key = self.wheels.downloads.cache, file.link.sha256 if file.is_wheel and not file.tree else None
        if key and (known := cache.get("code", key)) is not None:
            return known
        files = self.wheels.peek(file, _code_in)
        if key:
            cache.put("code", key, files)
        return files

    def _may_be_a_variant(self, candidate: Candidate) -> bool:
        name = candidate.name
        if name == TORCH or self.catalog.family(name) or self.catalog.torches.is_companion(name):
            return False
        return not (candidate.file and candidate.file.to_compile)

    def _requires(self, candidate: Candidate, name: str) -> bool:
        """Return whether a package always requires another. It is then built on that one, and no variant of it."""
        if candidate.file:
            lines: Sequence[str] = self.wheels.metadata(candidate.file).requires
        else:
            lines = candidate.installed.requires if candidate.installed else ()
        declared = (parse_declared(line) for line in lines if "extra" not in line.partition(";")[2])
        return any(req and canonicalize_name(req.name) == name for req in declared)


def same_build(dist: Distribution, candidates: Candidates) -> Requirement | None:
    """Return a requirement that only an installed package's own build meets. Its name may be a stranger's elsewhere."""
    pin = replace(Requirement.pin(dist.name, dist.version), origin=Origin.ENVIRONMENT, by="the environment")
    recorded = dist.url and dist.url + (f"#sha256={dist.sha256}" if dist.sha256 else "")
    if dist.source or (dist.info / "direct_url.json").exists():
        return replace(pin, url=recorded or dist.source) if recorded or dist.source else None
    rivals = Rivals(candidates.wheels, candidates.catalog)
    for file in candidates.finder.matching(dist.name, [pin]):
        if file.is_wheel:
            files = {path: digest for path, digest in rivals.files(Candidate.of(file)).items() if ".data/" not in path}
            is_same = bool(files) and all(dist.record.get(path) == digest for path, digest in files.items())
        else:
            is_same = dist.sha256 is not None and dist.sha256 == file.link.sha256
        if is_same:
            return replace(
                pin, hashes=frozenset([file.link.sha256 or candidates.wheels.downloads.get(file.link).sha256])
            )
    return replace(pin, url=recorded) if recorded else None


def _code_in(wheel: zipfile.ZipFile) -> dict[str, str]:
    record = f"{dist_info(wheel)}/RECORD"
    hashes = record_hashes(read_text(wheel, record)) if record in wheel.namelist() else {}
    return {path: digest for path, digest in hashes.items() if is_code(path)}


def _groups(pairs: Iterable[tuple[str, str]]) -> list[set[str]]:
    """Join the pairs that have a name in common."""
    groups: list[set[str]] = []
    for pair in pairs:
        joined = set(pair).union(*(group for group in groups if not group.isdisjoint(pair)))
        groups = [*(group for group in groups if group.isdisjoint(pair)), joined]
    return groups
