"""When nothing fits: the nearest requests that the indexes can meet, each with its command."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.catalog.versions import supports_python, within
from wheelfit.findings import Cause, WheelfitError, errors
from wheelfit.index.finder import Finder
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.problem import Problem
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.report import Alternative
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Torch
from wheelfit.text import command, listed, redact

MOST = 3
MAX_PAGES = 48
MAX_PREFLIGHTS = 40
TIMEOUT = 5
_PAGES_FOR_TORCHES = 30
_PYTHONS = range(6, 15)
_WRONG_TORCH = (Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD, Cause.CPU_TORCH)
_WRONG_BUILD = (
    *(Cause.NO_PREBUILT_WHEEL, Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH),
    *(Cause.BUILT_WITHOUT_CUDA, Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.VERSION_WINDOW, Cause.SYSTEM_LIB),
)


def alternatives(problem: Problem, failure: Failure, sources: Sources, invocation: Invocation) -> list[Alternative]:
    """List them, least change first. An index that does not answer at once only means that there are fewer."""
    first = errors(failure.findings)[0]
    if (
        first.cause not in (*_WRONG_TORCH, *_WRONG_BUILD, Cause.CONFLICT)
        or not problem.catalog.package(first.package or "").known
    ):
        return []
    sources.session.observer.step("Looking for the nearest that fits")
    with sources.session.pages.budget(MAX_PAGES, TIMEOUT):
        return list(islice(_Search(problem, failure, sources, invocation).run(), MOST))


class _Search:
    def __init__(self, problem: Problem, failure: Failure, sources: Sources, invocation: Invocation) -> None:
        self._problem, self._invocation = problem, invocation
        self._wheels, self._observer = sources.wheels, sources.session.observer
        self._finder = replace(sources.session.finder(problem.target), vendor_first=problem.backend is not None)
        self._catalog, self._target, self._old = problem.catalog, problem.target, problem.target.torch
        self._faults = errors(failure.findings)
        self._request = problem.open_request()
        failed = {candidate.file.link.url for _, candidate, _ in problem.rejected if candidate.file}
        self._preflight = Preflight(self._request, self._wheels, rejected=failed | failure.rejected)
        self._preflight.learn(self._faults, self._finder)
        self._preflights_left = MAX_PREFLIGHTS
        wrong = any(f.cause in _WRONG_TORCH and f.package == TORCH for f in self._faults)
        if self._old and self._old.folder is None:
            wrong |= bool(TorchOptions(self._finder, self._wheels, ()).faults(TorchOption(self._old)))
        self._keeps = self._old if not wrong else None
        """The torch that an alternative may leave in place."""
        self._moved = False
        """Whether another torch has been found that works with this Python."""

    def run(self) -> Iterator[Alternative]:
        for kind in (self._other_version, self._other_torch, self._other_python, self._community, self._source):
            try:
                if found := kind():
                    yield found
            except WheelfitError as error:
                self._observer.detail(str(error))

    def _other_version(self) -> Alternative | None:
        at_fault = {fault.package for fault in self._faults}
        fewest = self._unpinned(lambda name: name != TORCH and name in at_fault)
        every = self._unpinned(lambda name: name != TORCH and self._catalog.package(name).known)
        for reqs in dict.fromkeys(reqs for reqs in (fewest, every) if reqs != self._request.requirements):
            if found := self._in_place(self._finder, reqs) if self._old else self._elsewhere(self._finder, reqs, 12):
                return self._offer("version", *found)
        return None

    def _other_torch(self) -> Alternative | None:
        if self._problem.not_rebuildable and self._old:
            return None
        for reqs in dict.fromkeys([self._unpinned(lambda name: name == TORCH), self._without_torch_pins()]):
            if found := self._elsewhere(self._finder, reqs, _PAGES_FOR_TORCHES):
                return self._offer("torch", *found)
        return None

    def _other_python(self) -> Alternative | None:
        """Offer another Python: with this torch if possible, and with another only if there is none for this Python."""
        own = self._target.python_release[1]
        finders = []
        for minor in sorted(set(_PYTHONS) - {own}, key=lambda minor: (abs(minor - own), -minor)):
            markers = markers_for(f"3.{minor}", self._target.platform, self._target.machine)
            target = replace(self._target, python=f"3.{minor}", markers=markers, environment=None, free_threaded=False)
            finders.append(replace(self._finder, target=target))
        if self._keeps and Cause.NO_PREBUILT_WHEEL in (fault.cause for fault in self._faults):
            for finder in finders:
                same = [Requirement(TORCH, SpecifierSet(f"=={self._keeps.release}"))]
                if self._try(finder, self._request.requirements) and (
                    found := self._elsewhere(finder, self._request.requirements, 1, same)
                ):
                    return self._offer("python", *found)
        if self._moved:
            return None
        for finder in [f for f in finders if f.target.python_release[1] < own][:4]:
            if found := self._elsewhere(finder, self._without_torch_pins(), _PAGES_FOR_TORCHES):
                return self._offer("python", *found)
        return None

    def _community(self) -> Alternative | None:
        finder = replace(self._finder, community=True)
        for reqs in dict.fromkeys([self._request.requirements, self._problem.with_forks()]):
            found = self._in_place(finder, reqs) if self._keeps else self._elsewhere(finder, reqs, 6)
            if found and any(c.file and c.file.link.is_community for c in found[2].values()):
                return self._offer("community", *found)
        return None

    def _source(self) -> Alternative | None:
        lacking = [f.package for f in self._faults if f.package and self._catalog.package(f.package).compiled]
        lacking += [req.name for req in self._request.requirements if self._catalog.is_vendors_only(req.name)]
        lacking += sorted(self._preflight.wanted)
        if not lacking or self._invocation.verb != "install" or not self._has_source(lacking[0]):
            return None
        option = None
        if not self._keeps:
            options = TorchOptions(
                self._finder,
                self._wheels,
                self._torch_requirements(self._request.requirements),
                self._problem.backend,
            )
            running = (o for o in options.all if o.file and options.is_default(o) and not options.faults(o))
            if (option := next(running, None)) is None:
                return None
        finder = self._finder.on(option.torch) if option else self._finder
        offer = self._offer("source", finder, self._request.requirements, {}, option)
        return replace(offer, summary=f"compile {lacking[0]} for {finder.target.torch}, which can take an hour")

    def _has_source(self, name: str) -> bool:
        package, python = self._catalog.package(name), self._target.markers["python_full_version"]
        reqs = [req for req in self._request.requirements if req.name == name]
        return package.repository is not None or any(
            not r.is_wheel and package.is_extension(r.version) and all(req.allows(r.version) for req in reqs)
            for r in self._finder.on_pip_index(name)
            if supports_python(r.link.requires_python, python)
        )

    # The searches. Each gives the finder, the requirements, what they resolve to, and the torch if that is a new one.

    def _in_place(self, finder: Finder, reqs: tuple[Requirement, ...]) -> _Found | None:
        chosen = self._try(finder, reqs) if self._keeps else None
        return (finder, reqs, chosen, None) if chosen else None

    def _elsewhere(
        self, finder: Finder, reqs: tuple[Requirement, ...], most: int, only: Sequence[Requirement] = ()
    ) -> _Found | None:
        """Find the nearest torch that has the extensions. ``most`` limits the minor releases and builds tried."""
        options = TorchOptions(finder, self._wheels, [*only, *self._torch_requirements(reqs)])
        old, here = self._old, finder.target.python == self._target.python
        own = {old.device if old else None, self._problem.backend}
        on_cpu = [] if self._target.driver.gpus or self._problem.backend else ["cpu"]

        def is_offered(option: TorchOption) -> bool:
            torch = option.torch
            admitted = torch.device in (*own, *on_cpu) or (options.is_default(option) and not (old and old.rocm))
            return admitted and not (here and old and torch.build == old.build) and not options.faults(option)

        preflight = self._preflight_for(finder, reqs)
        order = sorted(
            (o for o in options.all if is_offered(o) and preflight.pins_allow(finder.on(o.torch))), key=self._distance
        )
        groups = list(dict.fromkeys((option.torch.minor, option.torch.device) for option in order))[:most]
        order = [option for option in order if (option.torch.minor, option.torch.device) in groups]
        for option in preflight.in_waves(order, lambda option: finder.on(option.torch)):
            moved = finder.on(option.torch)
            try:
                if (chosen := self._try(moved, reqs)) and options.file(option):
                    self._moved |= here
                    return moved, reqs, chosen, option
            except WheelfitError as error:
                self._observer.detail(str(error))
        return None

    def _distance(self, option: TorchOption) -> tuple[object, ...]:
        """Rank a torch.

        Those that the vendors are known to build for come first, so few pages are asked for in vain.
        """
        torch, old, series = option.torch, self._old, self._catalog.torches.series
        names = {*self._preflight.wanted, *(req.name for req in self._request.requirements)}
        indexes = [[i for i in self._catalog.indexes_for(name) if not i.community] for name in names]
        usual = all(any(within(torch.release, index.usual_torch) for index in group) for group in indexes if group)

        def place(torch: Torch) -> int:
            return sum(row.versions[0] <= torch.release for row in series)

        wanted = self._problem.backend or (old.device if old else None)
        other_kind = (torch.device == "cpu") != (wanted == "cpu")
        apart = abs(place(torch) - place(old)) if old else 0
        same = old is not None and torch.release == old.release
        return not usual, other_kind, apart, -place(torch), torch.device != wanted, not same

    def _preflight_for(self, finder: Finder, reqs: tuple[Requirement, ...]) -> Preflight:
        bound = self._request.bound if finder.target.environment else ()
        renamed = {req.name for req in reqs} != {req.name for req in self._request.requirements}
        wanted = set() if renamed else self._preflight.wanted
        return replace(self._preflight, request=replace(self._request, requirements=reqs, bound=bound), wanted=wanted)

    def _try(self, finder: Finder, reqs: tuple[Requirement, ...]) -> dict[str, Candidate] | None:
        preflight = self._preflight_for(finder, reqs)
        if not (self._preflights_left and preflight.may_work(finder)):
            return None
        self._preflights_left -= 1
        result = preflight.resolve(finder)
        if isinstance(result, Failure) and result.cause.is_environmental:
            raise WheelfitError(*result.findings)
        return None if isinstance(result, Failure) else result

    def _torch_requirements(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        return [req for req in (*reqs, *self._request.constraints) if req.name == TORCH]

    def _unpinned(self, which: Callable[[str], bool]) -> tuple[Requirement, ...]:
        return tuple(
            replace(n, specifier=SpecifierSet(), hashes=frozenset()) if which(n.name) else n
            for n in self._request.requirements
        )

    def _without_torch_pins(self) -> tuple[Requirement, ...]:
        return self._unpinned(lambda name: name == TORCH or bool(self._catalog.package(name).torch_for.rows))

    # The wording.

    def _offer(
        self,
        kind: str,
        finder: Finder,
        reqs: tuple[Requirement, ...],
        chosen: dict[str, Candidate],
        option: TorchOption | None,
    ) -> Alternative:
        torch, invocation = finder.target.torch, self._invocation
        assert torch
        argv, edits = [], []
        for old, new in zip(self._request.requirements, reqs, strict=True):
            picked = chosen.get(new.name)
            if new.name == TORCH and option:
                new = replace(new, specifier=SpecifierSet(f"=={torch.version.public}"))
            elif picked and new.specifier != old.specifier:
                new = replace(new, specifier=SpecifierSet(f"=={Version(picked.version.public)}"))
            if old.origin is not Origin.FILE:
                argv += new.argv()
            elif new != old:
                edits.append(f"{old.by} to {new}")
        argv += invocation.files
        if option:
            argv += [] if any(req.name == TORCH for req in reqs) else [f"torch=={torch.version.public}"]
            from_pip = option.file is not None and not option.file.link.source
            argv += [] if from_pip else ["--torch-backend", torch.device]
            argv += ["--change-torch"] if self._old and kind != "python" and invocation.verb == "install" else []
        else:
            argv += [*invocation.torch, *(["--torch-backend", self._problem.backend] if self._problem.backend else [])]
        argv += {"community": ["--community"], "source": ["--build"]}.get(kind, [])
        python, place = finder.target.python_minor, invocation.place
        if kind == "python":
            new_environment = ["--python", python, "--venv", _unused(f".venv{python}")]
            place = new_environment if invocation.verb == "install" else [*place, "--python-version", python]
        shown = [c for c in chosen.values() if c.name != TORCH and self._is_telling(c, reqs)]
        summary = listed(f"{'' if c.file else 'the installed '}{c.name} {c.version.public}" for c in shown)
        if option:
            summary = f"{torch} with {summary}" if summary else str(torch)
        vendors = dict.fromkeys(c.file.link.source.title for c in shown if c.file and c.file.link.source)
        summary += {"python": f", on Python {python}", "community": f", from the community ({listed(vendors)})"}.get(
            kind, ""
        )
        summary += f", after changing {listed(edits, 4)}" if edits else ""
        line = redact(command("wheelfit", invocation.verb, *argv, *place, *invocation.options))
        packages = {c.name: c.version.public for c in shown}
        return Alternative(kind, summary, line, torch.version.public, torch.cuda, python, packages)

    def _is_telling(self, candidate: Candidate, reqs: Sequence[Requirement]) -> bool:
        named = any(req.name == candidate.name for req in reqs) and self._catalog.package(candidate.name).known
        return named or (candidate.file is not None and self._catalog.is_vendors_only(candidate.name))


_Found = tuple[Finder, tuple[Requirement, ...], dict[str, Candidate], TorchOption | None]


def _unused(folder: str) -> str:
    while os.path.lexists(folder):
        folder += "-new"
    return folder
