"""Putting a proof that there is no solution into words: the chain of requirements that conflict, in ranges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from packaging.version import Version

from wheelfit.catalog.any_of import enclosing, exclude_each_other
from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.findings import Cause, Finding
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.incompatibilities import Incompatibility, Rejection
from wheelfit.text import listed, plural

_MOST_RUNS = 2  # of one package
_MOST_PACKAGES = 5
_MOST_ASKED = 8


@dataclass(frozen=True)
class _Run:
    """Consecutive releases of a package, newest first, and by name the range that holds what each of them requires."""

    label: str
    versions: tuple[Version, ...]
    requires: Mapping[str, Requirement]

    def __add__(self, older: _Run) -> _Run:
        requires = {
            name: replace(req, specifier=enclosing([req.specifier, older.requires[name].specifier]))
            for name, req in self.requires.items()
        }
        return _Run(self.label, self.versions + older.versions, requires)

    def sentence(self) -> str:
        reqs = list(self.requires.values())
        if len(self.versions) == 1 and len(reqs) == 1:
            return reqs[0].sentence()
        whats = listed(f"{req} ({req.why})" if req.is_undeclared else req for req in reqs)
        if len(self.versions) == 1:
            return f"{self.label} {self.versions[0].public} requires {whats}"
        between = "and" if len(self.versions) == 2 else "to"
        return f"{self.label} {self.versions[-1].public} {between} {self.versions[0].public} require {whats}"


@dataclass(frozen=True)
class Chain:
    proof: Incompatibility
    asked: Sequence[Requirement]
    """The request's requirements and the constraints on the packages of the proof."""
    candidates: Candidates

    def finding(self, name: str) -> Finding:
        """Return the error for a proof whose best candidates end in a conflict over the package ``name``."""
        by_package = self._releases()
        shown = list(by_package)[:_MOST_PACKAGES]
        links: list[str] = []
        mentioned = {name}
        for label in shown:
            runs = self._runs(by_package[label], self._rivals(label, by_package))
            links += self._sentences(runs)
            mentioned.update([_name_of(label)], *(run.requires for run in runs[:_MOST_RUNS]))
        if others := list(by_package)[_MOST_PACKAGES:]:
            links.append(f"the releases of {listed(others, 3)} lead to conflicts too")
        asked = [req for req in self._telling() if req.name in mentioned]
        first = [req.sentence() for req in asked if req.name != name][:_MOST_ASKED]
        last = [req.sentence() for req in asked if req.name == name][:_MOST_ASKED]
        message = f"These cannot all be met: {'; '.join(dict.fromkeys([*first, *links, *last]))}."
        return Finding(Cause.CONFLICT, message, name, what_to_loosen(asked, name))

    def _telling(self) -> list[Requirement]:
        """Return the request's requirements that give a version, and those with which the chain begins."""
        limited = {req.name for req in self.asked if req.specifier or req.url}
        starts = set(map(_name_of, self.proof.terms)) - limited
        return [req for req in self.asked if req.specifier or req.url or req.name in starts]

    def _releases(self) -> dict[str, dict[Version, _Run]]:
        """Return by package, from the request downwards, each release that its own requirements have ruled out."""
        found: dict[str, dict[Version, _Run]] = {}
        requested = {req.name for req in self.asked if req.origin in (Origin.COMMAND_LINE, Origin.FILE)}
        for rejection in chain.from_iterable(step.rejections for step in self.proof.derivation()):
            key = rejection.node.key
            version = rejection.node.candidate.version
            if requires := _requires(rejection, requested & self.proof.terms.keys()):
                releases = found.setdefault(key, {})
                known = releases[version].requires if version in releases else {}
                releases[version] = _Run(key, (version,), {**requires, **known})
        return found

    def _rivals(self, label: str, by_package: Mapping[str, Mapping[Version, _Run]]) -> list[Requirement]:
        """Return what the request and the other packages' newest releases require."""
        newest = (releases[max(releases)] for other, releases in by_package.items() if other != label)
        return [*self.asked, *(req for run in newest for req in run.requires.values())]

    def _runs(self, releases: Mapping[Version, _Run], rivals: Sequence[Requirement]) -> list[_Run]:
        """Join releases into runs, newest first, for as long as the joined ranges still show the conflict."""
        name = _name_of(next(iter(releases.values())).label)
        runs: list[_Run] = []
        follows_a_run = False
        for version in sorted({*releases, *self._usable(name, releases)}, reverse=True):
            release = releases.get(version)
            if release and follows_a_run and _can_join(runs[-1], release, rivals):
                runs[-1] += release
            elif release:
                runs.append(release)
            follows_a_run = release is not None
        return runs

    def _usable(self, name: str, releases: Mapping[Version, _Run]) -> Iterator[Version]:
        """Yield the versions that a run must not pass over, as nothing is known of them."""
        if len(releases) > 1:
            for candidate in self.candidates.ordered(name, [req for req in self.asked if req.name == name]):
                if not self.candidates.verdicts.is_rejected(candidate):
                    yield candidate.version

    def _sentences(self, runs: Sequence[_Run]) -> Iterator[str]:
        """Yield a package's first runs, and in a few words what is wrong with its other releases."""
        if len(runs) == _MOST_RUNS + 1 and len(runs[-1].requires) == 1:
            yield from (run.sentence() for run in runs)
        else:
            yield from (run.sentence() for run in runs[:_MOST_RUNS])
            if rest := runs[_MOST_RUNS:]:
                count = plural(sum(len(run.versions) for run in rest), "older release")
                over = dict.fromkeys(chain.from_iterable(run.requires for run in rest))
                yield f"it is the same with {count}, over {listed(over, 3)}"
        name = _name_of(runs[0].label)
        if faulty := self.candidates.verdicts.faulty(name):
            why = faulty[max(faulty)].message.removesuffix(".")
            yield f"{name} {listed(faulty, 3)} cannot be installed here ({why})"


def what_to_loosen(reqs: Sequence[Requirement], name: str) -> str:
    """Return advice that names the user's own requirements among these, first those on the package ``name``."""
    own = [req for req in reqs if req.origin in (Origin.COMMAND_LINE, Origin.FILE)]
    limited = sorted((req for req in own if req.specifier), key=lambda req: req.name != name)
    if limited:
        return f"Loosen {', or '.join(list(dict.fromkeys(map(_with_its_place, limited)))[:3])}."
    if len(names := dict.fromkeys(req.name for req in own)) > 1:
        return f"Leave out one of {listed(names)}."
    return "Loosen or drop one of these requirements."


def _with_its_place(req: Requirement) -> str:
    return f"{req} ({req.by})" if req.origin is Origin.FILE else str(req)


def _name_of(key: str) -> str:
    return key.partition("[")[0]


def _requires(rejection: Rejection, needed_anyway: set[str]) -> dict[str, Requirement]:
    """Return by name the requirements that have ruled a release out."""
    found: dict[str, Requirement] = {}
    for edge in rejection.edges:
        req = edge.req
        says_nothing = edge.key in needed_anyway and not (req.specifier or req.url)
        if edge.exactly or says_nothing:
            continue
        if req.name in found:
            req = replace(req, specifier=found[req.name].specifier & req.specifier)
        found[req.name] = req
    return found


def _can_join(run: _Run, older: _Run, rivals: Sequence[Requirement]) -> bool:
    """Return whether one range for both would still exclude each rival that both exclude."""
    if run.requires.keys() != older.requires.keys():
        return False
    for name, req in run.requires.items():
        other = older.requires[name]
        if (req.url, req.why) != (other.url, other.why):
            return False
        both = enclosing([req.specifier, other.specifier])
        for rival in (each.specifier for each in rivals if each.name == name):
            each_conflicts = exclude_each_other(req.specifier, rival) and exclude_each_other(other.specifier, rival)
            if each_conflicts and not exclude_each_other(both, rival):
                return False
    return True
