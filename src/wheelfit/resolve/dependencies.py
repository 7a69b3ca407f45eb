"""What each candidate requires, with the patches that it would get."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.patches import Patch, patched
from wheelfit.catalog.requirements import (
    TORCH,
    Requirement,
    extra_requirements,
    installed_requirements,
    installed_versions,
    is_met,
    release_requirements,
)
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.policy import Policy
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Maker


class Dependencies:
    def __init__(self, finder: Finder, wheels: Wheels, policy: Policy) -> None:
        self._finder = finder
        self._wheels = wheels
        self._policy = policy
        self._target = finder.target
        self._catalog = finder.catalog
        self._requirements: dict[Candidate, list[Requirement]] = {}

    def of(self, candidate: Candidate) -> list[Requirement]:
        if candidate not in self._requirements:
            self._requirements[candidate] = [*self._read_requirements(candidate), *self._device_code(candidate)]
        return self._requirements[candidate]

    def _device_code(self, candidate: Candidate) -> list[Requirement]:
        """Return the packages with a release's code for the target's AMD GPUs, which it names in extras.

        Without them it has no GPU code. So where nothing names a GPU, a new release gets them all.
        """
        torch = self._target.torch
        if not (torch and torch.rocm and self._catalog.package(candidate.name).match_release):
            return []
        chips = [gpu.chip for gpu in self._target.driver.of(Maker.AMD).kinds]
        if not chips and candidate.file:
            chips = self._chosen_chips() or ["all"]
        reqs = (req for chip in dict.fromkeys(chips) for req in self.of_extra(candidate, f"device-{chip}"))
        return [replace(req, of_extra="") for req in reqs]

    def _chosen_chips(self) -> list[str]:
        """Return the chips whose device packages are asked for or installed."""
        names = [*(extra for _, extra in self._policy.extras), *self._policy.named, *self._target.packages]
        return sorted(re.findall(r"device-(gfx\w+)", " ".join(names)))

    def _read_requirements(self, candidate: Candidate) -> list[Requirement]:
        if candidate.file and not self.is_opaque(candidate.file):
            return self._requirements_of_file(candidate.file)
        if candidate.installed:
            return self._requirements_of_installed(candidate.installed)
        return release_requirements(candidate.name, candidate.version, (), "", self._catalog, self._target)

    def _requirements_of_file(self, file: DistFile) -> list[Requirement]:
        metadata = self._wheels.metadata(file)
        requires = list(metadata.requires)
        if file.to_compile:
            requires.append(TORCH)
        path = self._catalog.package(file.name).version_asserts
        patches = (patch for patch in self.patches_for(Candidate.of(file)) if patch.file == path)
        source = metadata.asserts_source
        with suppress(ValueError):  # a fork that has changed the line
            source = patched(source, patches)
        reqs = release_requirements(file.name, file.version, requires, source, self._catalog, self._target)
        return [*reqs, *self._taken_for_granted(file, {req.name for req in reqs})]

    def _taken_for_granted(self, file: DistFile, declared: Collection[str]) -> Iterator[Requirement]:
        """Yield the ports that a wheel imports and does not declare, because on Linux torch brings the original.

        Only the source of a wheel that is named or has a device check is read. For others the proof finds out.
        """
        catalog = self._catalog
        is_of_interest = file.name in self._policy.named or catalog.package(file.name).device_checks
        if not (is_of_interest and file.is_wheel) or file.name == TORCH or catalog.package(file.name).compiled:
            return
        for module, provider in catalog.modules.items():
            port = catalog.name_on(provider.name, self._target.platform)
            if port in (provider.name, *declared):
                continue
            if module in self._wheels.always_imported(file):
                yield Requirement(port, parent=file.name).undeclared(f"it imports {module}", str(Candidate.of(file)))

    def _requirements_of_installed(self, dist: Distribution) -> list[Requirement]:
        reqs = installed_requirements(dist, self._catalog, self._target)
        if dist.name != TORCH:
            return reqs
        versions = installed_versions(self._target)  # people swap or drop torch's NVIDIA libraries on purpose
        return [req for req in reqs if req.is_undeclared or is_met(req, versions, self._catalog)]

    def of_extra(self, candidate: Candidate, extra: str) -> list[Requirement]:
        requires: Sequence[str] = candidate.installed.requires if candidate.installed else ()
        if candidate.file and not self.is_opaque(candidate.file):
            requires = self._wheels.metadata(candidate.file).requires
        by = f"{candidate.name}[{extra}] {candidate.version.public}"
        reqs = extra_requirements(requires, extra, self._target, by, candidate.name)
        return [replace(req, of_extra=extra) for req in reqs]

    def lacks_extra(self, candidate: Candidate, extra: str) -> bool:
        """Return whether a release is known not to have an extra."""
        if candidate.file and not self.is_opaque(candidate.file):
            provided = self._wheels.metadata(candidate.file).extras
        elif candidate.installed and (metadata := candidate.installed.read("METADATA")):
            provided = re.findall(r"(?m)^Provides-Extra: *(\S+)", metadata)
        else:
            return False
        return canonicalize_name(extra) not in map(canonicalize_name, provided) and not self.of_extra(candidate, extra)

    def patches_for(self, candidate: Candidate) -> list[Patch]:
        """Return the patches that a candidate may get. An editable install gets none."""
        file = candidate.file
        if not self._finder.patch or (file and file.tree and file.tree.editable):
            return []
        return self._catalog.patches_for(candidate.name, candidate.version, self._target.torch)

    def is_opaque(self, file: DistFile) -> bool:
        """Return whether a file must not be opened. A preflight knows extensions and sdists from the catalog alone."""
        package = self._catalog.package(file.name)
        extension = package.is_extension(file.version) if package.compiled else file.link.source
        return self._policy.metadata_only and bool(extension or not file.is_wheel)
