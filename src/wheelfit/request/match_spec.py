"""conda's match specs, such as ``pytorch::pytorch=1.13=py3.10_cuda11.7_0`` or ``numpy[version='>=1.20,<2']``."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfit.catalog.any_of import any_of, choices_of

LONGEST_SPEC = 300
MAX_CHOICES = 64

_SPEC = re.compile(r"(?:(?P<channel>\S+)::)?(?P<name>[\w.-]+) ?(?P<rest>[^\[\]]*?) ?(?:\[(?P<keys>.*)\])?")
_VERSION_AND_BUILD = re.compile(r"(?P<version>.*?[\w*.)])(?:[= ](?P<build>[\w*.+]+))?")
_KEY = re.compile(r""" ?(\w+) ?= ?(?:'([^']*)'|"([^"]*)"|([^'", ]+)) ?(?:,|$| (?=\w))""")
_CLAUSE = re.compile(r"(==|!=|<=|>=|~=|<|>|=)?(\*|\w[\w.+!]*?)(\.?\*|\.)?")
_KEYS_OF_A_FILE = ("build_number", "subdir", "md5", "sha256", "license", "license_family", "fn", "url", "features")


@dataclass(frozen=True)
class MatchSpec:
    name: str
    versions: SpecifierSet | None
    """None if it names a version that no Python package can have, such as ``1.1.1w``."""
    build: str = ""
    channel: str = ""


def parse_match_spec(text: str) -> MatchSpec:
    """Parse a spec. Raise ValueError, with the reason, if it cannot be read."""
    if len(text) > LONGEST_SPEC:
        raise ValueError(f"it is longer than {LONGEST_SPEC} characters")
    parts = _SPEC.fullmatch(" ".join(text.split()))
    if not parts:
        raise ValueError("expected a name, and then a version and a build")
    version, build = _version_and_build(parts["rest"])
    keys = _keys(parts["keys"] or "")
    try:
        versions = parse_versions(version) & parse_versions(keys.get("version", "*"))
    except InvalidSpecifier:
        versions = None
    return MatchSpec(parts["name"], versions, keys.get("build", build), keys.get("channel", parts["channel"] or ""))


def _version_and_build(text: str) -> tuple[str, str]:
    if not text:
        return "*", ""
    parts = _VERSION_AND_BUILD.fullmatch(_without_spaces(text))
    if not parts:
        raise ValueError(f"{text!r} is not a version")
    version = parts["version"]
    build = parts["build"] or ""
    if build and re.fullmatch(r"=[\w.+!]+", version):  # name=1.2=build is exactly that version
        version = "=" + version
    return version, build


def _without_spaces(text: str) -> str:
    """Drop the spaces inside a range. One that is left comes before the build."""
    return re.sub(r"(?<=[<>=(,|]) | (?=[),|])", "", text.strip())


def _keys(text: str) -> dict[str, str]:
    """Parse the ``key=value`` pairs in a spec's brackets."""
    keys = {}
    position = 0
    while position < len(text):
        found = _KEY.match(text, position)
        if not found:
            raise ValueError("expected key=value in the brackets, as in [version='>=1,<2']")
        key, single_quoted, double_quoted, bare = found.groups("")
        if key not in ("version", "build", "channel", *_KEYS_OF_A_FILE):
            raise ValueError(f"wheelfit does not know the key {key}")
        keys[key] = single_quoted or double_quoted or bare
        position = found.end()
    return keys


def parse_versions(text: str) -> SpecifierSet:
    """Parse a range, in which a comma is "and", ``|`` is "or", and parentheses group."""
    tokens = re.findall(r"[(),|]|[^(),|]+", _without_spaces(text))[::-1]
    versions = _either(tokens)
    if tokens:
        raise ValueError(f"{text!r} is not a range of versions")
    return versions


def _either(tokens: list[str]) -> SpecifierSet:
    choices = [_both(tokens)]
    while _take(tokens, "|"):
        choices.append(_both(tokens))
    return any_of(choices)


def _both(tokens: list[str]) -> SpecifierSet:
    versions = _term(tokens)
    while _take(tokens, ","):
        versions &= _term(tokens)
        if len(choices_of(versions)) > MAX_CHOICES:
            raise ValueError(f"it has more than {MAX_CHOICES} alternatives")
    return versions


def _term(tokens: list[str]) -> SpecifierSet:
    if not _take(tokens, "("):
        text = tokens.pop() if tokens else ""
        return _clause(text)
    versions = _either(tokens)
    if not _take(tokens, ")"):
        raise ValueError("a parenthesis is not closed")
    return versions


def _take(tokens: list[str], wanted: str) -> bool:
    """Remove the next token if it is the wanted one, and return whether it was. The tokens are in reverse order."""
    if tokens[-1:] != [wanted]:
        return False
    tokens.pop()
    return True


def _clause(text: str) -> SpecifierSet:
    found = _CLAUSE.fullmatch(text)
    if found:
        operator, version, ending = found.groups("")
        if version != "*":
            return _comparison(operator or "==", version, has_star="*" in ending)
        if operator in ("", "=", "==", ">="):
            return SpecifierSet()
    raise ValueError(f"{text!r} is not a version that wheelfit can read")


def _comparison(operator: str, version: str, has_star: bool) -> SpecifierSet:
    """Return one of conda's comparisons in pip's terms. ``=1.2`` means ``==1.2.*``."""
    is_prefix = operator == "=" or (has_star and operator in ("==", "!="))
    if is_prefix and re.fullmatch(r"[\d.!]+", version):  # pip has no prefix of a pre-release or of a label
        version += ".*"
    if operator == "=":
        operator = "=="
    return SpecifierSet(operator + version)
