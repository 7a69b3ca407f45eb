"""poetry-core's version constraints, as packaging's."""

from __future__ import annotations

import re

from packaging.specifiers import SpecifierSet
from poetry.core.constraints.version import Version, VersionConstraint, VersionRange, VersionRangeConstraint
from poetry.core.constraints.version import parse_constraint as parse_poetrys

from wheelfit.catalog.any_of import any_of


def with_stars(text: str) -> str:
    """Write ``1.x``, which older releases of Poetry took, as ``1.*``."""
    return re.sub(r"(?<![\w.+-])(v?\d+(?:\.\d+)*)(?:\.[xX*])+(?![\w.])", r"\1.*", text)


def pythons(text: str) -> SpecifierSet:
    """Return the Pythons that a project's ``python`` allows. ``3.11`` is each of its patch releases."""
    parts = parse_poetrys(with_stars(text)).flatten()
    ranges = [
        parse_poetrys(f"{part}.*") if isinstance(part, Version) and part.precision < 3 else part for part in parts
    ]
    return any_of(map(specifier_of, ranges)) if ranges else specifier_of(parse_poetrys(text))


def specifier_of(constraint: VersionConstraint) -> SpecifierSet:
    parts = constraint.flatten()
    if not parts:
        raise ValueError("no version meets it")
    if len(parts) == 1:
        return _range(parts[0])
    first, last = parts[0], parts[-1]
    whole = VersionRange(first.min, last.max, first.include_min, last.include_max)
    gaps = [str(gap) if isinstance(gap, VersionRange) else f"=={gap}" for gap in whole.difference(constraint).flatten()]
    if all(gap.startswith("==") for gap in gaps):
        return _range(whole) & ",".join(f"!={gap[2:]}" for gap in gaps)
    return any_of(map(_range, parts))


def _range(part: VersionRangeConstraint) -> SpecifierSet:
    if isinstance(part, Version):
        return SpecifierSet(f"=={part}")
    if part.is_any():
        return SpecifierSet()
    # pip takes no label in a bound. And to pip, the .dev0 that poetry-core makes of a wildcard asks for pre-releases.
    return SpecifierSet(re.sub(r"\+[^,]*|(?<=\d)\.dev0\b", "", str(part)))
