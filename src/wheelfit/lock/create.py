"""From a request to a lock: a resolution in which nothing counts as installed, save what no index has."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from wheelfit.build.environment import resolve_build_requirements
from wheelfit.build.sources import wheels_for, with_names
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.check.subjects import is_bound
from wheelfit.findings import Cause, Finding, failure, note, warning
from wheelfit.index.files import DistFile
from wheelfit.install.owners import is_condas
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.planner.planner import Planned, Planner, TorchPolicy
from wheelfit.planner.torch_options import TorchOptions
from wheelfit.report import Report
from wheelfit.request.hints import BuildHints
from wheelfit.request.read import Request
from wheelfit.resolve.candidates import Policy
from wheelfit.resolve.plan import Action
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Driver, Target
from wheelfit.text import listed, redact
from wheelfit.util.files import sha256_of
from wheelfit.util.tasks import in_parallel

_OF_A_BINARY = ("path", "cubins", "ptx", "cuda", "cxx11_abi", "required")


@dataclass
class Locking:
    path: Path
    target: Target
    request: Request
    hints: BuildHints
    backend: str | None
    session: Session
    policy: Policy
    old: Lock | None
    freed: frozenset[str]
    """The packages whose pins are dropped, where not all are."""
    planner: Planner | None = None
    _remarks: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._wheels = wheels_for(self.target, self.session)
        self._kept = {p.name: p for p in (self.old.packages if self.old else ()) if not self._is_freed(p.name)}

    def run(self, report: Report) -> Lock:
        self.session.observer.step(f"Resolving {listed(filter(None, self.request.names), 4)}")
        planned = self._plan(with_names(self._at_locked_commits(), self._wheels))
        steps = [step for step in planned.plan.steps if step.action is not Action.REMOVE]
        files = [step.candidate.file for step in steps if step.candidate.file]
        self.session.observer.step("Recording sizes and hashes")
        packages = in_parallel(lambda file: self._entry(file, planned), files)
        kept, catalog = [step.candidate for step in steps if not step.candidate.file], self.session.catalog
        target, driver = planned.target, planned.target.driver
        torch = target.torch if any(step.name == TORCH for step in steps) else None
        if torch and torch.cxx11_abi is None and not any(candidate.name == TORCH for candidate in kept):
            torch = replace(torch, cxx11_abi=catalog.torches.cxx11_abi(torch, target))
        report.binaries = [b for step in steps for b in planned.binary_filter.binaries.get(step.candidate, ())]
        report.findings += [*planned.binary_filter.gaps(), *planned.plan.findings, *self._remarks]
        described = self.target.environment is None
        return Lock(
            self.path,
            replace(target, torch=torch, environment=None, driver=driver if driver.named or described else Driver()),
            tuple(packages),
            requires={c.name: Version(catalog.package(c.name).known_as(c.version).public) for c in kept},
            described=described,
            chose_torch=described and self.target.torch is None,
        )

    def _is_freed(self, name: str) -> bool:
        return self.policy.upgrade or name in self.freed

    def _at_locked_commits(self) -> Request:
        """A branch stays at its locked commit for as long as it is asked for in the same words."""

        def held(req: Requirement) -> Requirement:
            asked = self.old and any(redact(req.url or "") in text for text in self.old.inputs.expanded)
            for package in self._kept.values() if req.url and asked else ():
                if package.kind is Kind.VCS and f"{req.url}@".replace("#", "@").startswith(f"git+{package.url}@"):
                    return replace(req, url=package.pip_url)
            return req

        return replace(self.request, requirements=[held(req) for req in self.request.requirements])

    def _plan(self, request: Request) -> Planned:
        target, catalog, torch = self.target, self.session.catalog, self.target.torch
        asked, backend = [req for req in request.requirements if req.name == TORCH], self.backend or self.hints.backend
        met = (
            torch
            and all(not n.url and n.allows(torch.version, True) for n in asked)
            and backend in (None, torch.device)
        )
        if not met or (asked and self._is_freed(TORCH)):
            target = replace(target, torch=None)
        own = (
            {n for n, dist in target.packages.items() if n == TORCH or is_bound(dist, catalog)}
            if target.torch
            else set()
        )
        policy = replace(
            self.policy,
            upgrade=self.policy.upgrade and TORCH not in request.names,
            pinned={name: package.version for name, package in self._kept.items() if package.version},
            near={name: dist.version for name, dist in target.packages.items() if not self._is_freed(name)},
        )
        own -= {name for name in self._kept if name != TORCH}
        choice = TorchPolicy(
            backend=backend, former=self.old.target.torch if self.old and TORCH in self._kept else None
        )
        looked_up: set[str] = set()
        while True:
            counted = replace(target, counted=frozenset(own))
            self.planner = Planner(counted, request, self.hints, policy, choice, self.session, self._wheels)
            planned = self.planner.plan()
            kept = [s for s in planned.plan.steps if s.action is Action.KEEP and s.name not in looked_up]
            looked_up.update(step.name for step in kept)
            found = {s.name: file for s in kept if (file := self._published(s.name, s.candidate.installed))}
            if not found:
                return planned
            own -= found.keys()
            choice = replace(choice, published=found.get(TORCH, choice.published))

    def _published(self, name: str, dist: Distribution | None) -> DistFile | None:
        """The file of this very build, if an index has it."""
        here, torch, finder = self.target.environment, self.target.torch, self.session.finder(self.target)
        assert torch
        if dist is None:
            options = TorchOptions(finder, self._wheels, [Requirement.pin(TORCH, torch.version)])
            same = (option for option in options.all if option.torch.build == torch.build)
            option = next((o for o in same if torch.cxx11_abi in (None, o.torch.cxx11_abi)), None)
            return options.file(option) if option else None
        if dist.checkout or not dist.record or (here and is_condas(dist, here)):
            return None
        wheels = (r for r in finder.matching(name, [Requirement.pin(name, dist.version)]) if r.is_wheel)
        return next((file for file in wheels if self._wheels.is_installed(file, dist)), None)

    def _entry(self, file: DistFile, planned: Planned) -> Locked:
        name, target, catalog = file.name, planned.target, self.session.catalog
        binaries = next((found for c, found in planned.binary_filter.binaries.items() if c.file == file), [])
        exact = file.direct or file.link.vendor or binaries or name == TORCH
        entry = self._tree(file) if file.tree else self._file(file, Kind.ARCHIVE if exact else None)
        before = self._kept.get(name)
        if before and before.url == entry.url and entry.sha256 != before.sha256 and not file.direct:
            message = f"The publisher has replaced {entry.url}: its sha256 is now {entry.sha256}, not {before.sha256}."
            raise failure(Cause.HASH_MISMATCH, message, name, f"To take the new file, add --upgrade-package {name}.")
        if before and before.pip_url == entry.pip_url:
            entry = replace(entry, build_files=before.build_files, fallback=before.fallback)
        else:
            tools = () if file.is_wheel and not file.tree else self._wheels.local(file).build_requires
            wheels = resolve_build_requirements(tools, target, self.session) if tools else ()
            entry = replace(
                entry, build_files=tuple(map(self._file, wheels)), fallback=next(self._fallback(file, target), None)
            )
        pages = self.session.finder(target).pages_for(name, [Requirement.pin(name, file.version)], file.link.vendor)
        return replace(
            entry,
            vendor=file.link.vendor,
            page=self._public(pages[0]) if file.link.vendor and pages and not pages[0].endswith(".whl") else None,
            binaries=tuple(
                {key: getattr(b, key) for key in _OF_A_BINARY}
                for b in binaries
                if b.bound_to_torch or b.required or catalog.package(name).compiled_among([b.path])
            ),
        )

    def _fallback(self, file: DistFile, target: Target) -> Iterator[Locked]:
        """The machine that syncs may lack libGL, although this one has it."""
        family = self.session.catalog.family(file.name)
        other = family.without_libraries.get(file.name) if family and target.platform == "linux" else None
        if other and file.name not in self.request.names:
            found = self.session.finder(target).matching(other, [Requirement.pin(other, file.version)])
            yield from (self._file(each) for each in found if each.is_wheel)

    def _file(self, file: DistFile, kind: Kind | None = None) -> Locked:
        link, downloads = file.link, self.session.downloads
        if self.session.cache.built_wheels.holds(link.url):  # the lock must outlive the cache
            download = downloads.get(link)
            copy = self.path.absolute().parent / "wheels" / download.sha256[:12] / link.filename
            if not copy.is_file() or sha256_of(copy) != download.sha256:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(download.path, copy)
            link = replace(link, url=copy.as_uri())
            self._remarks.append(note(Cause.NOT_CHECKED, f"{file.name} was compiled here. Keep {copy} with the lock."))
        return Locked(
            file.name,
            file.version,
            kind or (Kind.WHEEL if file.is_wheel else Kind.SDIST),
            self._public(link.url),
            link.sha256 or downloads.get(link).sha256,
            downloads.size(link),
        )

    def _tree(self, file: DistFile) -> Locked:
        assert file.tree
        origin = file.tree.source
        entry = Locked(
            file.name,
            file.version,
            Kind.DIRECTORY,
            self._public(origin["url"]),
            subdirectory=origin.get("subdirectory"),
            editable=file.tree.checkout is not None,
        )
        if "vcs_info" in origin:
            return replace(entry, kind=Kind.VCS, commit=origin["vcs_info"]["commit_id"])
        if "archive_info" in origin:
            sha256 = origin["archive_info"]["hashes"]["sha256"]
            return replace(entry, kind=Kind.ARCHIVE, sha256=sha256, size=self.session.downloads.size(file.link))
        return entry

    def _public(self, url: str) -> str:
        """The publisher's address, with no credentials."""
        client = self.session.downloads.client
        url = client.without_credentials(url) if url.startswith("http") else url
        if "?" in url and redact(url) != url:
            url = url.partition("?")[0]
            self._remarks.append(warning(Cause.BAD_INPUT, f"{url} was locked without the credentials in its query."))
        return client.mirror.vendor_url(url) if client.mirror else url
