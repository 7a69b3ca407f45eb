"""Finding the variants of one package among a plan's packages, from the files that they hold."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog, Family
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, parse_declared
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate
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
        pairs = list(self._pairs_to_compare(candidates, of_interest))
        compared = list(dict.fromkeys(chain.from_iterable(pairs)))
        files = dict(zip(compared, in_parallel(self.files, compared), strict=True))
        found = [(a.name, b.name) for a, b in pairs if are_variants(a.name, files[a], b.name, files[b])]
        return [Family(min(names), tuple(sorted(names)), exclusive=False) for names in _groups(found)]

    def _pairs_to_compare(
        self, candidates: Sequence[Candidate], of_interest: Collection[str]
    ) -> Iterator[tuple[Candidate, Candidate]]:
        eligible = list(filter(self._may_be_a_variant, candidates))
        for one in eligible:
            if one.name in of_interest:
                yield from ((one, other) for other in eligible if self._may_be_rivals(one, other))

    def _may_be_rivals(self, one: Candidate, other: Candidate) -> bool:
        if one.name == other.name or not have_related_names(one.name, other.name):
            return False
        return not (self._requires(one, other.name) or self._requires(other, one.name))

    def files(self, candidate: Candidate) -> Files:
        """Return a candidate's modules and libraries, with their hashes."""
        if candidate.file:
            return self._files_of_release(candidate.file)
        return candidate.installed.record if candidate.installed else {}

    def _files_of_release(self, file: DistFile) -> Files:
        if not file.is_wheel or file.tree or not file.link.sha256:
            return self.wheels.peek(file, _code_in)
        cache = self.wheels.downloads.cache
        files = cache.get("code", file.link.sha256)
        if files is None:
            files = self.wheels.peek(file, _code_in)
            cache.put("code", file.link.sha256, files)
        return files

    def _may_be_a_variant(self, candidate: Candidate) -> bool:
        name = candidate.name
        if name == TORCH or self.catalog.family(name) or self.catalog.torches.is_companion(name):
            return False
        return not (candidate.file and candidate.file.to_compile)

    def _requires(self, candidate: Candidate, name: str) -> bool:
        """Return whether a package always requires another. It is then built on that one, and no variant of it."""
        lines = self._requires_dist(candidate)
        declared = (parse_declared(line) for line in lines if "extra" not in line.partition(";")[2])
        return any(req and canonicalize_name(req.name) == name for req in declared)

    def _requires_dist(self, candidate: Candidate) -> Sequence[str]:
        if candidate.file:
            return self.wheels.metadata(candidate.file).requires
        return candidate.installed.requires if candidate.installed else ()


def pin_to_build(dist: Distribution, candidates: Candidates) -> Requirement | None:
    """Return a requirement that only an installed package's own build meets, or None if that cannot be found.

    Its name and version are not enough: on another index they may be an unrelated project's.
    """
    pin = replace(Requirement.pin(dist.name, dist.version), origin=Origin.ENVIRONMENT, by="the environment")
    is_direct = (dist.info / "direct_url.json").exists()
    if not is_direct and (sha256 := _hash_on_an_index(dist, pin, candidates)):
        return replace(pin, hashes=frozenset([sha256]))
    url = _recorded_url(dist)
    return replace(pin, url=url) if url else None


def _recorded_url(dist: Distribution) -> str | None:
    if dist.url and dist.sha256:
        return f"{dist.url}#sha256={dist.sha256}"
    return dist.url or dist.source


def _hash_on_an_index(dist: Distribution, pin: Requirement, candidates: Candidates) -> str | None:
    """Return the sha256 of the published file that a package was installed from."""
    rivals = Rivals(candidates.wheels, candidates.catalog)
    for file in candidates.finder.matching(dist.name, [pin]):
        if _came_from(dist, file, rivals):
            return file.link.sha256 or candidates.wheels.downloads.get(file.link).sha256
    return None


def _came_from(dist: Distribution, file: DistFile, rivals: Rivals) -> bool:
    """Return whether a file is a package's source. Only its RECORD is read, as its files may be lost."""
    if not file.is_wheel:
        return dist.sha256 is not None and dist.sha256 == file.link.sha256
    code = {path: digest for path, digest in rivals.files(Candidate.of(file)).items() if ".data/" not in path}
    return bool(code) and code.items() <= dist.record.items()


def _code_in(wheel: zipfile.ZipFile) -> dict[str, str]:
    record = f"{dist_info(wheel)}/RECORD"
    if record not in wheel.namelist():
        return {}
    hashes = record_hashes(read_text(wheel, record))
    return {path: digest for path, digest in hashes.items() if is_code(path)}


def _groups(pairs: Iterable[tuple[str, str]]) -> list[set[str]]:
    """Join the pairs that have a name in common."""
    groups: list[set[str]] = []
    for pair in pairs:
        touching = [group for group in groups if not group.isdisjoint(pair)]
        for group in touching:
            groups.remove(group)
        groups.append(set(pair).union(*touching))
    return groups
