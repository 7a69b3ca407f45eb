"""Unions of version ranges: Poetry's ``a || b`` and conda's ``a|b``, which PEP 440 cannot write."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, product

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version


class AnyOf(SpecifierSet):
    """The versions that meet one of several ranges. Iterating gives the bounds that enclose them all."""

    def __init__(self, choices: Sequence[SpecifierSet]) -> None:
        self.choices = tuple(choices)
        super().__init__(_enclosing(choices), prereleases=any(choice.prereleases for choice in choices))

    def contains(self, item: Version | str, prereleases: bool | None = None, installed: bool | None = None) -> bool:
        return any(choice.contains(item, prereleases, installed) for choice in self.choices)

    def __and__(self, other: SpecifierSet | str) -> SpecifierSet:
        if isinstance(other, str):
            other = SpecifierSet(other)
        return any_of(mine & theirs for mine, theirs in product(self.choices, choices_of(other)))

    __rand__ = __and__

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AnyOf) and self.choices == other.choices

    def __hash__(self) -> int:
        return hash(self.choices)

    def __str__(self) -> str:
        return " || ".join(map(str, self.choices))


def any_of(ranges: Iterable[SpecifierSet]) -> SpecifierSet:
    """Return the union of one or more ranges; a plain range where one is enough."""
    choices = list(dict.fromkeys(chain.from_iterable(map(choices_of, ranges))))
    choices = [choice for choice in choices if not choice.is_unsatisfiable()] or choices[:1]
    if not all(choices):
        return SpecifierSet()
    return AnyOf(choices) if len(choices) > 1 else choices[0]


def choices_of(versions: SpecifierSet) -> tuple[SpecifierSet, ...]:
    return versions.choices if isinstance(versions, AnyOf) else (versions,)


def exclude_each_other(one: SpecifierSet, other: SpecifierSet) -> bool:
    return (one & other).is_unsatisfiable()


def enclosing(ranges: Sequence[SpecifierSet]) -> SpecifierSet:
    """Return one range that holds all of these."""
    if all(each == ranges[0] for each in ranges):
        return ranges[0]
    return SpecifierSet(_enclosing(ranges))


def _enclosing(choices: Sequence[SpecifierSet]) -> list[Specifier]:
    """Return the lowest and the highest bound of all choices, where each of them has one."""
    floors = [list(filter(None, map(_floor, choice))) for choice in choices]
    ceilings = [list(filter(None, map(_ceiling, choice))) for choice in choices]
    bounds = []
    if all(floors):
        bounds.append(Specifier(f">={min(map(max, floors))}"))
    if all(ceilings):
        version, operator = max(map(min, ceilings))
        bounds.append(Specifier(f"{operator}{version}"))
    return bounds


def _floor(spec: Specifier) -> Version | None:
    if spec.operator in (">=", ">", "==", "~="):
        return _public(spec)
    return None


def _ceiling(spec: Specifier) -> tuple[Version, str] | None:
    if spec.operator in ("<", "<="):
        return _public(spec), spec.operator
    if spec.operator == "==" and not spec.version.endswith("*"):
        return _public(spec), "<="
    if spec.operator in ("==", "~="):
        version = _public(spec)
        *same, last = version.release
        if spec.operator == "~=":
            *same, last = same
        return Version.from_parts(epoch=version.epoch, release=(*same, last + 1)), "<"
    return None


def _public(spec: Specifier) -> Version:
    return Version(spec.version.removesuffix(".*").partition("+")[0])
