"""What a resolution may change, and which versions it prefers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.findings import Cause, Finding, downgraded
from wheelfit.resolve.preferences import Preference, Preferences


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
    require_gpu: bool = False
    """Whether a package that also serves on the CPU must be able to use the GPU."""
    cudas: frozenset[int] = frozenset()
    """The major releases of CUDA that the user asked for with an extra, as in ``jax[cuda12]``."""
    extras: frozenset[tuple[str, str]] = frozenset()
    """The extras that the user asked for, each after its package's name."""
    rebuilt: frozenset[str] = frozenset()
    """Installed extensions that were compiled for the torch that is being replaced."""
    chooses_torch: bool = False
    metadata_only: bool = False
    """Whether to follow only the catalog's packages, and to open no extension."""
    preferences: Preferences = field(default_factory=Preferences)
    follows_all: bool = False
    """With ``metadata_only``: whether to follow plain packages too."""
    overrides: Mapping[str, Sequence[Requirement]] = field(default_factory=dict)
    """By package, what stands in for every declared requirement on it, as in uv."""
    loosened: frozenset[str] = frozenset()
    """The packages of which the metadata of ``folders`` limits no versions, as the request does that in its place."""
    folders: frozenset[str] = frozenset()
    provided: Mapping[str, Version] = field(default_factory=dict)
    """The packages that a target which is not here is known to have."""
    is_for_a_repository: bool = False
    """Whether a repository's own imports are proved too. They show whether it uses a mere dependency."""

    def counted(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return findings on packages, with those as warnings that are not to stop this request."""
        return [each.softened() if self._is_spared(each) else each for each in downgraded(findings, self.ignored)]

    def _is_spared(self, finding: Finding) -> bool:
        is_the_machines = finding.cause is Cause.SYSTEM_LIB and not finding.blames_build
        return self.is_for_a_repository and is_the_machines and finding.package not in self.named

    def preferring(self, preferences: Iterable[Preference]) -> Policy:
        """Return this policy with more preferences, which come before the others of their kind."""
        return replace(self, preferences=self.preferences.with_first(preferences))

    def in_force(self, reqs: Iterable[Requirement]) -> Iterator[Requirement]:
        """Apply the overrides to requirements, and drop those that are provided for."""
        for req in reqs:
            is_excluded = req.origin is Origin.UNDECLARED and not self.overrides.get(req.name, [req])
            if is_excluded or (req.name in self.overrides and req.origin is Origin.METADATA):
                for override in self.overrides[req.name]:
                    extras = override.extras | req.extras
                    yield replace(override, extras=extras, parent=req.parent, of_extra=req.of_extra)
            elif req.name in self.loosened and req.parent in self.folders and req.origin is Origin.METADATA:
                yield replace(req, specifier=SpecifierSet())
            elif not self._is_provided(req):
                yield req

    def _is_provided(self, req: Requirement) -> bool:
        return req.name in self.provided and req.allows(self.provided[req.name], by_release=True)
