"""Turn the names of modules, libraries and folders into those of distributions."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.hosts import Host
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.text import parse_toml

_ENVIRONMENT = re.compile(r"(?:envs|virtualenvs|versions)[/\\]+[^/\\]+|^\([^)]{1,60}\)|https?://\S+")


@cache
def table() -> dict[str, Any]:
    """Load ``packages.toml``."""
    return parse_toml(Path(__file__).with_name("packages.toml").read_text("utf-8"))


def is_listed(module: str) -> bool:
    """Return whether ``packages.toml`` lists a distribution of this module's name."""
    return canonicalize_name(module) in (*table()["published"], *table()["unpublished"])


class Names:
    """Look names up in the catalog and in ``packages.toml``."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        modules = _compiled_modules(catalog)
        own = {name: name for name in (*catalog.packages, *table()["published"], *table()["unpublished"])}
        self._known: dict[str, str] = modules | own | table()["aliases"]
        # These are also everyday words of build logs and paths.
        telling = self._known.keys() - {"torch", "nvidia", "ninja", "numpy", "setuptools", "pkg-resources", "yaml"}
        choices = "|".join(map(re.escape, sorted(telling - {"datasets"}, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![a-z0-9])({choices})(?![a-z0-9])")

    def distribution(self, module: str) -> str:
        """Return the distribution that holds a module, or else the module's own name."""
        name = canonicalize_name(module)
        return self._known.get(name, name)

    def knows(self, name: str) -> bool:
        return canonicalize_name(name) in self._known

    def is_published(self, name: str) -> bool:
        """Return whether installing this name from an index gives the package that is meant."""
        is_listed = name in self._catalog.packages or name in table()["published"]
        return is_listed and not self._catalog.package(name).namesake

    def is_buildable(self, name: str) -> bool:
        """Return whether ``install --build`` takes this name for the package that is meant."""
        return self.is_published(name) or bool(self._catalog.package(name).repository)

    def is_tied_to_torch(self, name: str) -> bool:
        """Return whether a package's version follows from torch's, so that no retry moves it alone."""
        return name in (TORCH, "triton") or bool(self._catalog.package(name).compiled)

    def provider(self, module: str) -> str | None:
        """Return the requirement that the catalog gives for a top-level module."""
        requirement = self._catalog.modules.get(module)
        return str(requirement) if requirement else None

    def host_of(self, module: str) -> Host | None:
        """Return the host that a top-level module belongs to, if no other program has one of that name."""
        return next((host for host in self._catalog.hosts if module in host.modules), None)

    def is_vendored(self, name: str) -> bool:
        """Return whether a package is an extension that a vendor's index serves."""
        return name != TORCH and bool(self._catalog.indexes_for(name))

    def mentioned(self, line: str) -> list[str]:
        """Return the known packages that a line names, other than in a URL or as an environment's name."""
        text = _ENVIRONMENT.sub(" ", line[:2000]).lower().replace("_", "-")
        return [self._known[word] for word in self._pattern.findall(text)]


def _compiled_modules(catalog: Catalog) -> dict[str, str]:
    """Return the catalog's first package for each top-level module that holds compiled code."""
    modules: dict[str, str] = {}
    for name, package in catalog.packages.items():
        for path in package.compiled:
            if module := re.split(r"[/.*]", path)[0]:
                modules.setdefault(canonicalize_name(module), name)
    return modules
