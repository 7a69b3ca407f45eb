"""From a request to a lock: a resolution in which nothing counts as installed, save what no index has."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, bad_input, failure, note, warning
from wheelfit.index.files import DistFile, Tree
from wheelfit.install.owners import is_condas
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.network.links import SourceKind
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.planner.torch_options import TorchOptions
from wheelfit.report import PackageEntry, Report
from wheelfit.resolve.plan import Action, Failure, Plan
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution, archive_hash
from wheelfit.target.model import Driver, Target, Torch
from wheelfit.text import did_you_mean, redact
from wheelfit.util.dates import written
from wheelfit.util.files import sha256_of
from wheelfit.util.tasks import in_parallel

_OF_A_BINARY = ("path", "cubins", "ptx", "cuda", "cxx11_abi", "required")


@dataclass
class Locking:
    path: Path
    problem: Problem
    session: Session
    invocation: Invocation
    old: Lock | None
    freed: frozenset[str]
    """The packages whose pins are dropped, where not all are."""

    def __post_init__(self) -> None:
        self._sources = Sources(self.problem.target, self.session)
        self._wheels = self._sources.wheels
        self._kept = {p.name: p for p in (self.old.packages if self.old else ()) if not self._is_freed(p.name)}
        as_of = self.session.settings.as_of
        if self.old and as_of and self.old.inputs.setting("as-of") != written(as_of):
            self._kept = {}  # a new date asks for other versions
        self._remarks: list[Finding] = []
        if self.old and (unknown := sorted(name for name in self.freed if not self.old.get(name))):
            hint = did_you_mean(unknown[0], [package.name for package in self.old.packages])
            raise bad_input(f"--upgrade-package {unknown[0]}: {self.path} has no such package.{hint}")

    def run(self) -> tuple[Lock | None, Report]:
        """Make the lock. If there is none, the report says why."""
        planner, plan = self._plan()
        if isinstance(plan, Failure):
            findings, alternatives = planner.advice(plan)
            return None, Report(findings=findings, alternatives=alternatives)
        steps = [step for step in plan.steps if step.action is not Action.REMOVE]
        self.session.observer.step("Recording sizes and hashes")
        packages = in_parallel(lambda file: self._entry(file, plan), plan.files)
        kept, catalog = [step.candidate for step in steps if not step.candidate.file], self.session.catalog
        target, described = plan.target.described(), plan.target.environment is None
        torch = target.torch if any(step.name == TORCH for step in steps) else None
        if torch and torch.cxx11_abi is None and not any(candidate.name == TORCH for candidate in kept):
            torch = replace(torch, cxx11_abi=catalog.torches.cxx11_abi(torch, target))
        lock = Lock(
            self.path,
            replace(target, torch=torch, driver=target.driver if target.driver.named or described else Driver()),
            tuple(packages),
            requires={c.name: Version(catalog.package(c.name).known_as(c.version).public) for c in kept},
            described=described,
            chose_torch=described and self.problem.target.torch is None,
        )
        findings = [*plan.not_judged, *plan.findings, *self._remarks]
        return lock, Report(lock.target, list(_changes(self.old, lock)), list(plan.binaries), findings=findings)

    def _is_freed(self, name: str) -> bool:
        return self.problem.policy.upgrade or name in self.freed

    def _at_locked_commit(self, req: Requirement) -> Requirement:
        """Keep a branch at its locked commit, for as long as it is asked for in the same words."""
        if req.url and self.old and any(redact(req.url) in text for text in self.old.inputs.expanded):
            for package in self._kept.values():
                if package.kind is Kind.VCS and f"{req.url}@".replace("#", "@").startswith(f"git+{package.url}@"):
                    return replace(req, url=package.pip_url)
        return req

    def _plan(self) -> tuple[Planner, Plan | Failure]:
        """Plan with only torch and its extensions counted as installed; and again without those that an index has."""
        problem, target = self.problem, self.problem.target
        own = set[str]()
        if keeps_torch(target.torch, problem.requirements, problem.backend) and not (
            problem.on_torch and self._is_freed(TORCH)
        ):
            own = {TORCH, *(dist.name for dist in problem.extensions if dist.name not in self._kept)}
        policy = replace(
            problem.policy,
            upgrade=problem.policy.upgrade and not problem.on_torch,
            pinned={name: package.version for name, package in self._kept.items() if package.version},
            near={
                name: dist.version
                for name, dist in target.packages.items()
                if not (self._is_freed(name) or self.session.settings.as_of)
            },
        )
        problem = replace(
            problem,
            requirements=tuple(map(self._at_locked_commit, problem.requirements)),
            policy=policy,
            former_torch=self.old.target.torch if self.old and TORCH in self._kept else None,
        )
        torch, looked_up = target.torch if own else None, set[str]()
        while True:
            problem = replace(problem, target=replace(target.counting(own), torch=torch))
            plan = (planner := Planner(problem, self._sources, self.invocation)).plan()
            if isinstance(plan, Failure) or torch is None:
                return planner, plan
            kept = [s for s in plan.steps if s.action is Action.KEEP and s.name not in looked_up]
            looked_up.update(step.name for step in kept)
            found = {s.name: file for s in kept if (file := self._published(s.name, s.candidate.installed, torch))}
            if not found:
                return planner, plan
            own -= found.keys()
            problem = replace(problem, published_torch=found.get(TORCH, problem.published_torch))

    def _published(self, name: str, dist: Distribution | None, torch: Torch) -> DistFile | None:
        """Return the file of this very build, if an index has it."""
        here, finder = self.problem.target.environment, self.session.finder(self.problem.target)
        if dist is None:
            options = TorchOptions(finder, self._wheels, [Requirement.pin(TORCH, torch.version)])
            same = (option for option in options.all if option.torch.build == torch.build)
            option = next((o for o in same if torch.cxx11_abi in (None, o.torch.cxx11_abi)), None)
            return options.file(option) if option else None
        if dist.checkout or not dist.record or (here and is_condas(dist, here)):
            return None
        wheels = (r for r in finder.matching(name, [Requirement.pin(name, dist.version)]) if r.is_wheel)
        return next((file for file in wheels if self._wheels.is_installed(file, dist)), None)

    def _entry(self, file: DistFile, plan: Plan) -> Locked:
        name, target, catalog = file.name, plan.target, self.session.catalog
        binaries = [binary for binary in plan.binaries if binary.package == name]
        exact = file.direct or file.link.source or binaries or name == TORCH
        entry = self._tree(file, file.tree) if file.tree else self._file(file, Kind.ARCHIVE if exact else None)
        before = self._kept.get(name)
        if before and before.url == entry.url and entry.sha256 != before.sha256 and not file.direct:
            message = f"The publisher has replaced {entry.url}: its sha256 is now {entry.sha256}, not {before.sha256}."
            raise failure(Cause.HASH_MISMATCH, message, name, f"To take the new file, add --upgrade-package {name}.")
        if before and before.pip_url == entry.pip_url:
            entry = replace(entry, build_files=before.build_files, fallback=before.fallback)
        else:
            requires = () if file.is_wheel and not file.tree else self._wheels.local(file).build_requires
            wheels = self._sources.build_files(requires) if requires else ()
            entry = replace(entry, build_files=tuple(map(self._file, wheels)), fallback=self._fallback(file, target))
        pages = self.session.finder(target).pages_for(name, [Requirement.pin(name, file.version)], file.link.source)
        return replace(
            entry,
            vendor=file.link.source.title if file.link.source else None,
            page=self._public(pages[0]) if file.link.source and pages and not pages[0].endswith(".whl") else None,
            binaries=tuple(
                {key: getattr(b, key) for key in _OF_A_BINARY}
                for b in binaries
                if b.bound_to_torch or b.required or catalog.package(name).compiled_among([b.path])
            ),
        )

    def _fallback(self, file: DistFile, target: Target) -> Locked | None:
        """Lock the variant to take where the machine that syncs lacks libGL, although this one has it."""
        family = self.session.catalog.family(file.name)
        other = family.without_libraries.get(file.name) if family and target.platform == "linux" else None
        if other and all(req.name != file.name for req in self.problem.requirements):
            found = self.session.finder(target).matching(other, [Requirement.pin(other, file.version)])
            return next((self._file(each) for each in found if each.is_wheel), None)
        return None

    def _file(self, file: DistFile, kind: Kind | None = None) -> Locked:
        link, downloads = file.link, self.session.downloads
        if link.source and link.source.kind is SourceKind.BUILT_HERE:  # the lock must outlive the cache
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

    def _tree(self, file: DistFile, tree: Tree) -> Locked:
        source = tree.source
        entry = Locked(
            file.name,
            file.version,
            Kind.DIRECTORY,
            self._public(source.url),
            subdirectory=source.subdirectory,
            editable=tree.editable,
        )
        if source.vcs_info:
            return replace(entry, kind=Kind.VCS, commit=source.vcs_info.commit_id)
        if source.archive_info:
            size = self.session.downloads.size(file.link)
            return replace(entry, kind=Kind.ARCHIVE, sha256=archive_hash(source), size=size)
        return entry

    def _public(self, url: str) -> str:
        """Return the publisher's URL, with no credentials."""
        client = self.session.downloads.client
        url = client.without_credentials(url) if url.startswith("http") else url
        if "?" in url and redact(url) != url:
            url = url.partition("?")[0]
            self._remarks.append(warning(Cause.BAD_INPUT, f"{url} was locked without the credentials in its query."))
        return client.mirror.vendor_url(url) if client.mirror else url


def _changes(old: Lock | None, lock: Lock) -> Iterator[PackageEntry]:
    """List the packages, with actions that are against the earlier lock."""
    for package in lock.packages:
        before = old.get(package.name) if old else None
        action = "install" if not before else "keep" if before.pip_url == package.pip_url else "replace"
        previous = str(before.version) if before and action == "replace" and before.version else None
        from_source = not package.filename.endswith(".whl")
        yield PackageEntry(
            package.name,
            str(package.version),
            action,
            package.url,
            package.sha256,
            previous,
            package.vendor,
            from_source,
        )
    for gone in old.packages if old else ():
        if not lock.get(gone.name):
            yield PackageEntry(gone.name, str(gone.version or ""), "remove")
