"""What a resolution may change, and which versions it prefers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from packaging.version import Version

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.findings import Cause


@dataclass(frozen=True)
class Policy:
    named: frozenset[str] = frozenset()
    """The packages that the user asked for by name."""
    proved: frozenset[str] = frozenset()
    """Further packages whose check goes as deep as that of the named ones."""
    upgrade: bool = False
    reinstall: bool = False
    no_deps: bool = False
    ignored: frozenset[Cause] = frozenset()
    rebuilt: frozenset[str] = frozenset()
    """Installed extensions that were compiled for the torch that is being replaced."""
    chooses_torch: bool = False
    metadata_only: bool = False
    """Whether to follow only the catalog's packages, and to open no extension."""
    pinned: Mapping[str, Version] = field(default_factory=dict)
    """The versions of an earlier lock, which are kept where they still do."""
    near: Mapping[str, Version] = field(default_factory=dict)
    """Versions to stay as close to as the indexes allow."""
    held: Mapping[str, datetime] = field(default_factory=dict)
    """The packages that go back to a date, although they may be installed."""
    neighbours_as_of: datetime | None = None
    """The date to prefer for new packages that are neither named nor in the catalog."""
    follows_all: bool = False
    """With ``metadata_only``: whether to follow plain packages too."""
    overrides: Mapping[str, Sequence[Requirement]] = field(default_factory=dict)
    """By package, what stands in for every declared requirement on it, as in uv."""
    provided: Mapping[str, Version] = field(default_factory=dict)
    """The packages that a target which is not here is known to have."""
    shared: Mapping[str, Sequence[Version]] = field(default_factory=dict)
    """The versions in the locks of a project's other targets, which are preferred where they have a wheel."""

    def in_force(self, reqs: Iterable[Requirement]) -> Iterator[Requirement]:
        """Apply the overrides to requirements, and drop those that are provided for."""
        for req in reqs:
            if req.name in self.overrides and req.origin is Origin.METADATA:
                yield from (
                    replace(other, extras=other.extras | req.extras, parent=req.parent)
                    for other in self.overrides[req.name]
                )
            elif not (req.name in self.provided and req.allows(self.provided[req.name], by_release=True)):
                yield req
