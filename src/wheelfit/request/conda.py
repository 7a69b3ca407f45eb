"""conda's environment files, exports and lists, as requirements for pip's index."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Leeway
from wheelfit.findings import bad_input
from wheelfit.request.lines import Line, Lines, is_listed, names

if TYPE_CHECKING:
    from yaml import Node

_CLAUSE = r"[<>=!~]* ?[\w*][\w.*+!]*"
_SPEC = re.compile(rf"(?:\S+::)?([\w.-]+) ?(\[.*\])? ?((?:{_CLAUSE}[,|])*{_CLAUSE})?(?:[= ] ?(\S+))?")
_LONGEST_SPEC = 300
_LIST = re.compile(r"^(@EXPLICIT|# packages in environment at|# This file may be used to create an env)", re.MULTILINE)
_EXPORTED = re.compile(r"^[ \t]*(?:- )?[\w.-]+=[\w.!+]+=\w+[ \t]*$", re.MULTILINE)
_WINDOWS_ONLY = "; sys_platform == 'win32'"


def is_condas(name: str, text: str) -> bool:
    return name.lower().endswith((".yml", ".yaml")) or bool(_LIST.search(text) or _EXPORTED.search(text))


def is_an_export(text: str) -> bool:
    """Tell whether it lists all of somebody's environment, with conda's builds."""
    return len(_EXPORTED.findall(text)) > 20


def read_conda_file(text: str, file: str) -> Lines:
    found = Lines()
    if not file.lower().endswith((".yml", ".yaml")):
        for number, line in enumerate(text.split("\n"), 1):
            if (line := line.partition("#")[0].strip()) and line != "@EXPLICIT":
                archive = re.fullmatch(r"\w+://\S+/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)", line[:1000])
                add_spec(found, "=".join(archive.groups() if archive else line.split()[:3]), f"{file}:{number}")
        return found
    from_pip = []
    for entry, number, is_pips in _dependencies(text, file):
        if is_pips:
            from_pip.append(Line(re.sub(r"^-r\s*file:(?!//)", "-r ", entry), f"{file}:{number}"))
        else:
            add_spec(found, entry, f"{file}:{number}")
    # conda runs pip last, so pip's version is the one that stays. An export need not be consistent.
    again = {canonicalize_name(re.split(r"[^\w.-]", line.text)[0]) for line in from_pip if "==" in line.text}
    found.lines = [line for line in found.lines if re.split(r"[^\w.-]", line.text)[0] not in again]
    leeway = Leeway.VERSION if is_an_export(text) else Leeway.NONE
    found.lines += [Line(line.text, line.place, leeway) for line in from_pip]
    return found


def _dependencies(text: str, file: str) -> Iterator[tuple[str, int, bool]]:
    """Yield each entry of an environment file with its line, and whether it is pip's."""
    import yaml

    def items(node: Node, key: str) -> list[Node]:
        inner = next((v for k, v in node.value if k.value == key), None) if isinstance(node, yaml.MappingNode) else None
        if isinstance(inner, yaml.SequenceNode):
            return list(inner.value)
        if inner is None or inner.value != "":
            raise bad_input(f"{file}:{(inner or node).start_mark.line + 1}: expected `{key}:` and a list below it.")
        return []

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise bad_input(f"{file}{f':{mark.line + 1}' if mark else ''} is not valid YAML: {problem}.") from None
    if root is None:
        raise bad_input(f"{file} is empty.")
    for outer in items(root, "dependencies"):
        for node in [outer] if isinstance(outer, yaml.ScalarNode) else items(outer, "pip"):
            if not isinstance(node, yaml.ScalarNode):
                raise bad_input(f"{file}:{node.start_mark.line + 1}: expected a package.")
            if entry := node.value.replace("\u00a0", " ").strip():
                yield entry, node.start_mark.line + 1, node is not outer


def add_spec(found: Lines, spec: str, place: str) -> None:
    """Add one of conda's match specs, such as ``pytorch::pytorch=1.13=py3.10_cuda11.7_0``."""
    tidy = re.sub(r" ?([,|]) ?", r"\1", " ".join(spec.split()))
    if len(tidy) > _LONGEST_SPEC or not (parts := _SPEC.fullmatch(tidy)):
        raise bad_input(f"{place}: {spec[:_LONGEST_SPEC]!r} is not a conda package.")
    theirs, build = parts[1], parts[4] or ""
    name, versions = canonicalize_name(theirs), _versions(parts[3] or "")
    if name == "python":
        minor = re.match(r"==(\d+\.\d+)", str(versions))
        found.python = SpecifierSet(f"=={minor[1]}.*") if minor else versions, place
    elif name == "cpuonly":
        found.device = "cpu"
    elif is_listed(name, "conda", "cuda"):
        cuda = re.match(r"==(\d+)\.(\d+)", str(versions))
        found.device = found.device or (cuda and f"cu{cuda[1]}{cuda[2]}")
    elif build.startswith("pypi"):
        found.lines.append(Line(f"{name}{versions}", place, Leeway.VERSION))
    elif is_listed(theirs, "conda", "own"):
        found.leave_out(theirs, place, "what only conda needs")
    elif _is_a_program(name, build):
        found.leave_out(theirs, place, "what is no Python package")
    else:
        if cuda := re.search(r"cuda(\d+)\.(\d)", build) if name == "pytorch" else None:
            found.device = f"cu{cuda[1]}{cuda[2]}"
        marker = _WINDOWS_ONLY if is_listed(name, "conda", "windows") else ""
        found.lines.append(Line(f"{names()['renamed'].get(name, name)}{versions}{marker}", place, Leeway.NAME))


def _is_a_program(name: str, build: str) -> bool:
    if name in names()["renamed"] or is_listed(name, "conda", "python"):
        return False
    return is_listed(name, "conda", "programs") or bool(re.fullmatch(r"h[0-9a-f]{7}_\d+|\d+", build))


def _versions(text: str) -> SpecifierSet:
    """Translate a version or range. One that pip has no words for allows every version."""
    text = text.replace(" ", "")
    if bare := re.fullmatch(r"(=?=?)(\d[\w.!+]*?)(\.?\*)?", text):
        is_exact = not bare[3] and (bare[1] == "==" or bare[2].count(".") > 1)
        text = f"=={bare[2]}" if is_exact else f"=={bare[2]}.*"
    with suppress(InvalidSpecifier):
        return SpecifierSet(re.sub(r"([<>]=?[\d.]*\d)\.?\*", r"\1", text))
    return SpecifierSet()
