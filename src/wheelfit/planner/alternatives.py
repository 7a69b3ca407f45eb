"""When nothing fits: the nearest requests that the indexes can meet, each with its command."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Need
from wheelfit.catalog.versions import supports_python, within
from wheelfit.findings import Cause, Finding, WheelfitError, errors
from wheelfit.index.finder import Finder
from wheelfit.options import Options, PathLike
from wheelfit.planner.planner import Planner, substituted
from wheelfit.planner.preflight import Sketcher
from wheelfit.planner.torch_options import Option, TorchOptions
from wheelfit.report import Alternative
from wheelfit.resolve.candidates import Candidate
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Torch
from wheelfit.text import command, listed, redact

MOST = 3
MAX_PAGES = 48
MAX_SKETCHES = 40
TIMEOUT = 5
_PAGES_FOR_TORCHES = 30
_PYTHONS = range(6, 15)
_WRONG_TORCH = (Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD, Cause.CPU_TORCH)
_WRONG_BUILD = (
    *(Cause.NO_PREBUILT_WHEEL, Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH),
    *(Cause.BUILT_WITHOUT_CUDA, Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.VERSION_WINDOW, Cause.SYSTEM_LIB),
)


@dataclass(frozen=True)
class Invocation:
    """The command that failed, in the parts that an alternative keeps."""

    verb: str
    files: Sequence[str]
    options: Sequence[str]
    place: Sequence[str]
    """The options that name the environment."""
    torch: Sequence[str]
    """Those that describe its torch."""

    @classmethod
    def of(
        cls,
        verb: str,
        options: Options,
        files: Sequence[PathLike],
        constraints: Sequence[PathLike],
        place: Sequence[str],
    ) -> Invocation:
        named = [("-r", file) for file in files] + [("-c", file) for file in constraints]
        return cls(
            verb,
            [os.fspath(word) for pair in named for word in pair],
            options.words(),
            place,
            options.torch_words() if verb == "lock" else (),
        )


def alternatives(planner: Planner, findings: Sequence[Finding], invocation: Invocation) -> list[Alternative]:
    """Least change first. An index that does not answer at once only means that there are fewer."""
    catalog, faults = planner.shared.catalog, errors(findings)
    relevant = (*_WRONG_TORCH, *_WRONG_BUILD, Cause.CONFLICT)
    if not any(f.cause in relevant and f.package and catalog.package(f.package).known for f in faults[:1]):
        return []
    planner.shared.observer.step("Looking for the nearest that fits")
    planner.shared.pages.ration(MAX_PAGES, TIMEOUT)
    return list(islice(_Search(planner, faults, invocation).run(), MOST))


class _Search:
    def __init__(self, planner: Planner, faults: Sequence[Finding], invocation: Invocation) -> None:
        self._planner = planner
        self._finder = planner.finder
        self._catalog = planner.shared.catalog
        self._target = planner.target
        self._old = planner.target.torch
        self._faults = faults
        self._invocation = invocation
        self._wish = planner.wish
        self._sketcher = Sketcher(self._wish, planner.wheels, rejected=planner.rejected)
        self._sketcher.learn(faults, self._finder)
        self._sketches = iter(range(MAX_SKETCHES))
        wrong = any(f.cause in _WRONG_TORCH and f.package == TORCH for f in faults)
        if self._old and self._old.folder is None:
            wrong |= bool(TorchOptions(self._finder, planner.wheels, ()).faults(Option(self._old)))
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
                self._planner.shared.observer.detail(str(error))

    def _other_version(self) -> Alternative | None:
        at_fault = {fault.package for fault in self._faults}
        fewest = self._loosened(lambda name: name != TORCH and name in at_fault)
        every = self._loosened(lambda name: name != TORCH and self._catalog.package(name).known)
        for needs in dict.fromkeys(needs for needs in (fewest, every) if needs != self._wish.needs):
            if found := self._in_place(self._finder, needs) if self._old else self._elsewhere(self._finder, needs, 12):
                return self._offer("version", *found)
        return None

    def _other_torch(self) -> Alternative | None:
        if self._planner.stuck and self._old:
            return None
        for needs in dict.fromkeys([self._loosened(lambda name: name == TORCH), self._without_torch_pins()]):
            if found := self._elsewhere(self._finder, needs, _PAGES_FOR_TORCHES):
                return self._offer("torch", *found)
        return None

    def _other_python(self) -> Alternative | None:
        """In a new environment. With this torch if possible; with another only if there is none for this Python."""
        own = self._target.python_release[1]
        finders = []
        for minor in sorted(set(_PYTHONS) - {own}, key=lambda minor: (abs(minor - own), -minor)):
            markers = markers_for(f"3.{minor}", self._target.platform, self._target.machine)
            target = replace(self._target, python=f"3.{minor}", markers=markers, environment=None, free_threaded=False)
            finders.append(replace(self._finder, target=target))
        if self._keeps and Cause.NO_PREBUILT_WHEEL in (fault.cause for fault in self._faults):
            for finder in finders:
                same = [Need(TORCH, SpecifierSet(f"=={self._keeps.release}"))]
                if self._try(finder, self._wish.needs) and (
                    found := self._elsewhere(finder, self._wish.needs, 1, same)
                ):
                    return self._offer("python", *found)
        for finder in [] if self._moved else [f for f in finders if f.target.python_release[1] < own][:4]:
            if found := self._elsewhere(finder, self._without_torch_pins(), _PAGES_FOR_TORCHES):
                return self._offer("python", *found)
        return None

    def _community(self) -> Alternative | None:
        finder = replace(self._finder, community=True)
        for needs in dict.fromkeys([self._wish.needs, substituted(self._wish.needs, self._planner.shared)]):
            found = self._in_place(finder, needs) if self._keeps else self._elsewhere(finder, needs, 6)
            outsiders = {index.title for index in self._catalog.indexes if index.community}
            if found and any(c.release and c.release.link.vendor in outsiders for c in found[2].values()):
                return self._offer("community", *found)
        return None

    def _source(self) -> Alternative | None:
        lacking = [f.package for f in self._faults if f.package and self._catalog.package(f.package).compiled]
        lacking += [need.name for need in self._wish.needs if self._catalog.is_vendors_only(need.name)]
        lacking += sorted(self._sketcher.wanted)
        if not lacking or self._invocation.verb != "install" or not self._has_source(lacking[0]):
            return None
        option = None
        if not self._keeps:
            options = TorchOptions(
                self._finder, self._planner.wheels, self._torch_needs(self._wish.needs), self._planner.backend
            )
            running = (o for o in options.all if o.release and options.is_default(o) and not options.faults(o))
            if (option := next(running, None)) is None:
                return None
        finder = self._finder.on(option.torch) if option else self._finder
        offer = self._offer("source", finder, self._wish.needs, {}, option)
        return replace(offer, summary=f"compile {lacking[0]} for {finder.target.torch}, which can take an hour")

    def _has_source(self, name: str) -> bool:
        package, python = self._catalog.package(name), self._target.markers["python_full_version"]
        needs = [need for need in self._wish.needs if need.name == name]
        return package.repository is not None or any(
            not r.is_wheel and package.is_extension(r.version) and all(need.allows(r.version) for need in needs)
            for r in self._finder.on_pip_index(name)
            if supports_python(r.link.requires_python, python)
        )

    # The searches. Each gives the finder, the needs, what they resolve to, and the torch if that is a new one.

    def _in_place(self, finder: Finder, needs: tuple[Need, ...]) -> _Found | None:
        chosen = self._try(finder, needs) if self._keeps else None
        return (finder, needs, chosen, None) if chosen else None

    def _elsewhere(
        self, finder: Finder, needs: tuple[Need, ...], most: int, only: Sequence[Need] = ()
    ) -> _Found | None:
        """With the nearest torch that has the extensions. ``most`` limits the minor releases and builds tried."""
        options = TorchOptions(finder, self._planner.wheels, [*only, *self._torch_needs(needs)])
        old, here = self._old, finder.target.python == self._target.python
        own = {old.device if old else None, self._planner.backend}
        on_cpu = [] if self._target.driver.gpus or self._planner.backend else ["cpu"]

        def is_offered(option: Option) -> bool:
            torch = option.torch
            admitted = torch.device in (*own, *on_cpu) or (options.is_default(option) and not (old and old.rocm))
            return admitted and not (here and old and torch.build == old.build) and not options.faults(option)

        sketcher = self._sketcher_for(finder, needs)
        order = sorted(
            (o for o in options.all if is_offered(o) and sketcher.pins_allow(finder.on(o.torch))), key=self._distance
        )
        groups = list(dict.fromkeys((option.torch.minor, option.torch.device) for option in order))[:most]
        order = [option for option in order if (option.torch.minor, option.torch.device) in groups]
        for option in sketcher.in_waves(order, lambda option: finder.on(option.torch)):
            moved = finder.on(option.torch)
            try:
                if (chosen := self._try(moved, needs)) and options.release(option):
                    self._moved |= here
                    return moved, needs, chosen, option
            except WheelfitError as error:
                self._planner.shared.observer.detail(str(error))
        return None

    def _distance(self, option: Option) -> tuple[object, ...]:
        """The releases that the vendors are known to build for come first, so that few pages are asked for in vain."""
        torch, old, series = option.torch, self._old, self._catalog.torches.series
        names = {*self._sketcher.wanted, *(need.name for need in self._wish.needs)}
        indexes = [[i for i in self._catalog.indexes_for(name) if not i.community] for name in names]
        usual = all(any(within(torch.release, index.usual_torch) for index in group) for group in indexes if group)

        def place(torch: Torch) -> int:
            return sum(row.versions[0] <= torch.release for row in series)

        wanted = self._planner.backend or (old.device if old else None)
        other_kind = (torch.device == "cpu") != (wanted == "cpu")
        apart = abs(place(torch) - place(old)) if old else 0
        same = old is not None and torch.release == old.release
        return not usual, other_kind, apart, -place(torch), torch.device != wanted, not same

    def _sketcher_for(self, finder: Finder, needs: tuple[Need, ...]) -> Sketcher:
        bound = self._wish.bound if finder.target.environment else ()
        renamed = {need.name for need in needs} != {need.name for need in self._wish.needs}
        wanted = set() if renamed else self._sketcher.wanted
        return replace(self._sketcher, wish=replace(self._wish, needs=needs, bound=bound), wanted=wanted)

    def _try(self, finder: Finder, needs: tuple[Need, ...]) -> dict[str, Candidate] | None:
        sketcher = self._sketcher_for(finder, needs)
        if not sketcher.may_work(finder) or next(self._sketches, None) is None:
            return None
        try:
            return sketcher.sketch(finder)
        except WheelfitError as error:
            if error.cause.exit_code != 1:
                raise
            return None

    def _torch_needs(self, needs: Iterable[Need]) -> list[Need]:
        return [need for need in (*needs, *self._wish.constraints) if need.name == TORCH]

    def _loosened(self, which: Callable[[str], bool]) -> tuple[Need, ...]:
        return tuple(
            replace(n, specifier=SpecifierSet(), hashes=frozenset()) if which(n.name) else n for n in self._wish.needs
        )

    def _without_torch_pins(self) -> tuple[Need, ...]:
        return self._loosened(lambda name: name == TORCH or bool(self._catalog.package(name).torch_for.rows))

    # The wording.

    def _offer(
        self, kind: str, finder: Finder, needs: tuple[Need, ...], chosen: dict[str, Candidate], option: Option | None
    ) -> Alternative:
        torch, invocation = finder.target.torch, self._invocation
        assert torch
        words, edits = [], []
        for old, new in zip(self._wish.needs, needs, strict=True):
            picked = chosen.get(new.name)
            if new.name == TORCH and option:
                new = replace(new, specifier=SpecifierSet(f"=={torch.version.public}"))
            elif picked and new.specifier != old.specifier:
                new = replace(new, specifier=SpecifierSet(f"=={Version(picked.version.public)}"))
            if not old.by:
                words += new.words()
            elif new != old:
                edits.append(f"{old.by} to {new}")
        words += invocation.files
        if option:
            words += [] if any(need.name == TORCH for need in needs) else [f"torch=={torch.version.public}"]
            from_pip = option.release is not None and not option.release.link.vendor
            words += [] if from_pip else ["--torch-backend", torch.device]
            words += ["--change-torch"] if self._old and kind != "python" and invocation.verb == "install" else []
        else:
            words += [*invocation.torch, *(["--torch-backend", self._planner.backend] if self._planner.backend else [])]
        words += {"community": ["--community"], "source": ["--build"]}.get(kind, [])
        python, place = finder.target.python_minor, invocation.place
        if kind == "python":
            new_environment = ["--python", python, "--venv", _unused(f".venv{python}")]
            place = new_environment if invocation.verb == "install" else [*place, "--python-version", python]
        shown = [c for c in chosen.values() if c.name != TORCH and self._is_telling(c, needs)]
        summary = listed(f"{'' if c.release else 'the installed '}{c.name} {c.version.public}" for c in shown)
        if option:
            summary = f"{torch} with {summary}" if summary else str(torch)
        vendors = dict.fromkeys(c.release.link.vendor for c in shown if c.release and c.release.link.vendor)
        summary += {"python": f", on Python {python}", "community": f", from the community ({listed(vendors)})"}.get(
            kind, ""
        )
        summary += f", after changing {listed(edits, 4)}" if edits else ""
        line = redact(command("wheelfit", invocation.verb, *words, *place, *invocation.options))
        packages = {c.name: c.version.public for c in shown}
        return Alternative(kind, summary, line, torch.version.public, torch.cuda, python, packages)

    def _is_telling(self, candidate: Candidate, needs: Sequence[Need]) -> bool:
        named = any(need.name == candidate.name for need in needs) and self._catalog.package(candidate.name).known
        return named or (candidate.release is not None and self._catalog.is_vendors_only(candidate.name))


_Found = tuple[Finder, tuple[Need, ...], dict[str, Candidate], Option | None]


def _unused(folder: str) -> str:
    while os.path.lexists(folder):
        folder += "-new"
    return folder
