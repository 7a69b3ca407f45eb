"""poetry-core's version constraints, as packaging's."""

from __future__ import annotations

import re

from packaging.specifiers import SpecifierSet
from poetry.core.constraints.version import Version, VersionConstraint, VersionRange, VersionRangeConstraint
from poetry.core.constraints.version import parse_constraint as parse_poetrys

from wheelfit.catalog.any_of import any_of


def with_stars(text: str) -> str:
    """Return a constraint with ``1.x``, which older releases of Poetry took, as ``1.*``."""
    return re.sub(r"(?<![\w.+-])(v?\d+(?:\.\d+)*)(?:\.[xX*])+(?![\w.])", r"\1.*", text)


def pythons(text: str) -> SpecifierSet:
    """Return the Python versions that a project's ``python`` allows."""
    parts = parse_poetrys(with_stars(text)).flatten()
    if not parts:
        return specifier_of(parse_poetrys(text))
    return any_of(specifier_of(_with_patch_releases(part)) for part in parts)


def _with_patch_releases(part: VersionConstraint) -> VersionConstraint:
    """Return ``3.11`` as ``3.11.*``, and any other constraint as it is."""
    if isinstance(part, Version) and part.precision < 3:
        return parse_poetrys(f"{part}.*")
    return part


def specifier_of(constraint: VersionConstraint) -> SpecifierSet:
    parts = constraint.flatten()
    if not parts:
        raise ValueError("no version meets it")
    if len(parts) == 1:
        return _range(parts[0])
    whole = VersionRange(parts[0].min, parts[-1].max, parts[0].include_min, parts[-1].include_max)
    gaps = list(map(_with_operator, whole.difference(constraint).flatten()))
    if all(gap.startswith("==") for gap in gaps):  # one range, less some versions
        return _range(whole) & ",".join(f"!={gap[2:]}" for gap in gaps)
    return any_of(map(_range, parts))


def _with_operator(part: VersionRangeConstraint) -> str:
    return str(part) if isinstance(part, VersionRange) else f"=={part}"


def _range(part: VersionRangeConstraint) -> SpecifierSet:
    if isinstance(part, Version):
        return SpecifierSet(f"=={part}")
    if part.is_any():
        return SpecifierSet()
    # pip takes no label in a bound. And to pip, the .dev0 that poetry-core makes of a wildcard asks for pre-releases.
    return SpecifierSet(re.sub(r"\+[^,]*|(?<=\d)\.dev0\b", "", str(part)))
