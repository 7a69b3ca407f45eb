"""What a published file's hash and metadata hold against it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelfit.catalog.requirements import Requirement, applies, parse_declared, sentences, unreadable
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, Finding, about, bad_input, warning
from wheelfit.index.built import is_for
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels


@dataclass(frozen=True)
class FileChecks:
    finder: Finder
    wheels: Wheels

    def hashes(self, file: DistFile, reqs: Sequence[Requirement]) -> Finding | None:
        """Return an error if a requirement lists hashes, and the file's is not among them."""
        if self.finder.settings.require_hashes and not any(req.has_hash for req in reqs):
            raise bad_input(f"{sentences(reqs)}, and --require-hashes takes no package that has no --hash.")
        for req in reqs:
            if req.hashes and (mismatch := self._hash_mismatch(file, req)):
                return Finding(Cause.HASH_MISMATCH, mismatch, file.name)
        return None

    def _hash_mismatch(self, file: DistFile, req: Requirement) -> str | None:
        sha256 = self.wheels.published_hash(file)
        if sha256 is None:
            return f"{req.by} lists hashes for {file.link.url}, which is not one file."
        if sha256 not in req.hashes:
            return f"{file.link.url} has sha256 {sha256}, which {req.by} does not list."
        return None

    def metadata(self, file: DistFile) -> Iterator[Finding]:
        """Yield what is wrong with a file for the target. For an sdist, finding out takes a build."""
        yield from self._other_python(file)
        yield from self._missing_ops(file)
        yield from self._other_torch(file)
        yield from self._invalid_requirements(file)

    def _other_python(self, file: DistFile) -> Iterator[Finding]:
        target = self.finder.target
        requires_python = self.wheels.metadata(file).requires_python
        if not supports_python(requires_python, target.markers["python_full_version"]):
            problem = f"requires Python {requires_python}, and this is {target.python}"
            yield about(f"{file.name} {file.version}", problem, Cause.NO_PREBUILT_WHEEL, file.name)

    def _missing_ops(self, file: DistFile) -> Iterator[Finding]:
        package = self.finder.catalog.package(file.name)
        should_have_ops = package.is_extension(file.version) and not file.to_compile
        if should_have_ops and not package.compiled_among(self.wheels.metadata(file).libraries):
            problem = f"holds no compiled ops ({package.compiled[0]})"
            yield about(file.link.filename, problem, Cause.OPS_MISSING, file.name)

    def _other_torch(self, file: DistFile) -> Iterator[Finding]:
        """Yield an error if a wheel was built for another torch, and there are no libraries to hold it against."""
        torch = self.finder.target.torch
        built_for = self.wheels.metadata(file).built_for
        if built_for and torch and torch.folder is None and not is_for(built_for, torch):
            problem = f"was built for {built_for}, not {torch}"
            yield about(file.link.filename, problem, Cause.TORCH_ABI_MISMATCH, file.name)

    def _invalid_requirements(self, file: DistFile) -> Iterator[Finding]:
        markers = self.finder.target.markers
        for text in unreadable(self.wheels.metadata(file).requires, markers):
            kept = parse_declared(text)
            outcome = f"it was read as {kept}" if kept and applies(kept, markers) else "it was left out"
            message = f"{file.name} {file.version} requires {text!r}, which is not valid; {outcome}."
            yield warning(Cause.PYTHON_DEPENDENCY, message, file.name)

    def version_range(
        self, file: DistFile, own: Sequence[Requirement], reqs: Sequence[Requirement]
    ) -> Iterator[Finding]:
        """Yield an error if a release should assert a range among its ``own`` requirements, and does not.

        A pin or a URL among ``reqs`` waives that.
        """
        if not self.finder.catalog.package(file.name).version_asserts:
            return
        states_range = any(req.cause is Cause.VERSION_WINDOW for req in own)
        if not states_range and not any(req.is_pin or req.url for req in reqs):
            problem = "does not say which versions it works with, so it is taken only when pinned"
            yield about(f"{file.name} {file.version}", problem, Cause.VERSION_WINDOW, file.name)
