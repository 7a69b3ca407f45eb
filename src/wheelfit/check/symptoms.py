"""What a failed or noisy step means: a broken package, an optional feature, or a machine that lacks something."""

from __future__ import annotations

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import Origin, Requirement, extra_requirements
from wheelfit.check.modules import owner_of
from wheelfit.check.runner import Outcome
from wheelfit.findings import Cause
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch

# What packages print when they go on without torch or without their ops, by the cause that it shows.
NOTICES = {
    Cause.VERSION_WINDOW.value: (
        r"(?i)\bdisabl(ing|ed) (py)?torch\b(?![.-]\w| ?(compile|jit|dynamo))|"
        r"\b(py)?torch (support|backend|integration) (is |has been |will be )?disabled"
    ),
    Cause.OPS_MISSING.value: (
        r"(?i)\b(skipp(ing|ed)|(failed to|can'?t|cannot|could ?n[o']t|unable to) (load|import))\b.{0,30}?"
        r"\b(c\+\+|cpp|cuda|compiled|native|custom)\W[\w+/ ]{0,15}?(extensions?|ops|operators|kernels)\b"
    ),
}
_NOT_A_FEATURE = re.compile(r"mim|dev\w*|tests?|testing|docs?|lint\w*|typing")


def recognised(text: str, torch: Torch | None, printed_only: bool = False) -> tuple[Cause, str] | None:
    """Name the cause that an error's text shows, with the line that shows it."""
    if not text.strip():
        return None
    from wheelfit.explain.rules import recognise  # slow to load

    return recognise(text, torch, printed_only)


def is_optional_feature(outcome: Outcome, dist: Distribution, target: Target, catalog: Catalog) -> bool:
    """Tell whether a part of a package failed only for want of a dependency that it calls optional."""
    if outcome.missing is None:
        return outcome.deliberate and outcome.module is None and not outcome.causes
    if owner_of(outcome.missing, target):
        return False
    extras = {
        extra: [r for r in reqs if r.name not in target.packages] for extra, reqs in _extras(dist, target).items()
    }
    features = [req for extra, reqs in extras.items() if not _NOT_A_FEATURE.fullmatch(extra) for req in reqs]
    provider = provider_of(outcome.missing, dist, target, catalog)
    if provider and any(req.name == provider.name for req in extras.get("mim", ())):
        return False
    return outcome.deliberate or any(provider is None or req.name == provider.name for req in features)


def provider_of(module: str, dist: Distribution, target: Target, catalog: Catalog) -> Requirement | None:
    """Find the package that holds a missing module: among the extras of ``dist``, or in the catalog. Never a guess."""
    top = module.partition(".")[0]
    known = Requirement.of(catalog.modules[top], Origin.METADATA) if top in catalog.modules else None
    names = {canonicalize_name(top), known and known.name}
    declared = (req for reqs in _extras(dist, target).values() for req in reqs if req.name in names and not req.url)
    in_catalog = Requirement(name) if catalog.package(name := canonicalize_name(top)).known else None
    req = next(declared, None) or known or in_catalog
    return req and replace(req, parent=dist.name).undeclared(f"it imports {top}", str(dist))


def _extras(dist: Distribution, target: Target) -> dict[str, list[Requirement]]:
    names = dict.fromkeys(name for text in dist.requires for name in re.findall(r"""extra *== *['"]([^'"]+)""", text))
    return {name: extra_requirements(dist.requires, name, target, str(dist), dist.name) for name in names}
