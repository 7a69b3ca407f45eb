"""Gathering what ``fit`` judges: a distribution's libraries, and what the target's loader makes of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from wheelfit.binary import contents
from wheelfit.binary.contents import Contents
from wheelfit.binary.loader import Loader
from wheelfit.binary.model import Library, Linking
from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import cuda_runtime, cxx11_abi, is_bound_to_torch
from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements
from wheelfit.findings import Finding, warning
from wheelfit.fit.extension import by_file_name, judge_extension, needed_paths
from wheelfit.fit.gpu import generations
from wheelfit.fit.torch import judge_published, judge_torch, not_judged
from wheelfit.network.cache import Cache
from wheelfit.report import Binary
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Driver, Target
from wheelfit.util.archives import LocalWheel, open_wheel

_BRINGS_NO_LIBRARY = (TORCH, "numpy", "pillow", "scipy")


class Fitting:
    def __init__(self, target: Target, catalog: Catalog, cache: Cache) -> None:
        self.target = target
        self.catalog = catalog
        self._cache = cache
        described = target.torch is not None and target.torch.folder is None
        self._loader = Loader(target, target.environment, cache.memo) if target.environment and not described else None

    def of_wheel(self, wheel: LocalWheel) -> Contents:
        key = f"{wheel.sha256} {wheel.filename}"  # an sdist gives one wheel for each Python
        if known := self._cache.get("libraries-2", key):
            return Contents.from_json(known)
        with open_wheel(wheel.path, wheel.filename) as archive, self._cache.scratch() as scratch:
            found = contents.of_wheel(archive, filter(is_library, archive.namelist()), scratch)
        self._cache.put("libraries-2", key, found.to_json())
        return found

    def of_installed(self, dist: Distribution) -> Contents:
        return contents.of_files({name: dist.locate(name) for name in dist.files if is_library(name)})

    def is_extension(self, name: str, found: Contents) -> bool:
        return bool(self.catalog.package(name).compiled) or any(map(is_bound_to_torch, found.libraries.values()))

    def judge(
        self,
        name: str,
        version: Version | None,
        label: str,
        found: Contents,
        reqs: Sequence[Requirement],
        root: Path | None = None,
        driver: Driver | None = None,
    ) -> list[Finding]:
        """Find a distribution's faults.

        ``root`` is where it is installed, if it is. ``driver`` stands in for the target's.
        """
        target, linkings = replace(self.target, driver=driver or self.target.driver), dict[str, Linking]()
        if self._loader and target.environment:
            siblings, base = by_file_name(found.libraries), root or target.environment.scheme["platlib"]
            for path, library in found.libraries.items():
                linkings[path] = self._link(self._loader, library, base / path, siblings, reqs)
        coming = any(req.name not in (*target.packages, *_BRINGS_NO_LIBRARY) for req in reqs) and root is None
        more_to_come = coming and not self.catalog.package(name).compiled
        package = self.catalog.package(name)
        return judge_extension(
            label,
            package.at(version, target.torch) if version else package,
            found,
            linkings,
            target,
            more_to_come,
            bool(package.compiled) or not version or any(r.name == TORCH for r in reqs),
        )

    def describe(self, name: str, found: Contents) -> list[Binary]:
        needed = needed_paths(found, self.catalog.package(name))
        return [
            Binary(
                package=name,
                path=path,
                cubins=library.cubins,
                ptx=library.ptx,
                cuda=cuda_runtime(library),
                cxx11_abi=cxx11_abi(library),
                links=list(library.needed),
                bound_to_torch=is_bound_to_torch(library),
                required=path in needed,
                generations=generations(library, self.target),
            )
            for path, library in sorted(found.libraries.items())
        ]

    def judge_torch(self, driver: Driver | None = None) -> list[Finding]:
        target, table = replace(self.target, driver=driver or self.target.driver), self.catalog.torches
        found = list(judge_torch(target, self.kernels))
        if target.torch and target.torch.folder is None:  # conda's or NGC's build may have more
            published = judge_published(target, table.cubins(target.torch, target), table.knows(target.torch))
            found += [
                warning(f.cause, f"PyTorch's build of {f.subject} {f.problem}.", TORCH, f.advice)
                for f in published
                if f not in found
            ]
        return found

    def judge_installed(self, dist: Distribution, driver: Driver | None = None) -> tuple[list[Binary], list[Finding]]:
        contents = self.of_installed(dist)
        if not self.is_extension(dist.name, contents):
            return [], []
        reqs = installed_requirements(dist, self.catalog, self.target)
        faults = self.judge(dist.name, dist.version, str(dist), contents, reqs, dist.code_root, driver)
        return self.describe(dist.name, contents), faults

    def not_judged(self) -> list[Finding]:
        return list(not_judged(self.target, self.kernels))

    @cached_property
    def kernels(self) -> Library | None:
        """The library with most of torch's GPU code; read only when there is a GPU to hold it against."""
        found: list[Library] = []
        for path in self._loader.torch_libraries if self._loader and self.target.driver.gpus else ():
            with suppress(OSError, Malformed):
                found += filter(None, [read_file(path, symbols=False)])
        return max(found, key=lambda library: sum(library.containers.values()), default=None)

    def _link(
        self, loader: Loader, library: Library, at: Path, siblings: dict[str, Library], reqs: Sequence[Requirement]
    ) -> Linking:
        linking = loader.link(library, at, siblings)
        # A package loads its dependencies' libraries by importing them first.
        dists = [
            self.target.packages[req.name] for req in reqs if req.name in self.target.packages and req.name != TORCH
        ]
        brought = {os.path.basename(path) for dist in dists for path in dist.files} if linking.libraries else set()
        return replace(linking, libraries=tuple(name for name in linking.libraries if name not in brought))
