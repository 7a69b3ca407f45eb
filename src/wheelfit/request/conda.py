"""conda's environment files, exports and lists, as requirements for pip's index."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Leeway
from wheelfit.findings import Cause, bad_input, note, warning
from wheelfit.request.lines import Line, Lines, is_listed, names
from wheelfit.request.match_spec import LONGEST_SPEC, MatchSpec, parse_match_spec
from wheelfit.request.pip_syntax import logical_lines

if TYPE_CHECKING:
    from yaml import Node

_LIST = re.compile(r"^(@EXPLICIT|# packages in environment at|# This file may be used to create an env)", re.MULTILINE)
_EXPORTED = re.compile(r"^[ \t]*(?:- )?[\w.-]+=[\w.!+]+=\w[\w.]*[ \t]*$", re.MULTILINE)
_ARCHIVE = re.compile(r"\w+://\S+/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(#\S*)?")
_CONDAS_ROW = re.compile(r"[\w.-]+(=[^=\s]+){1,2}|[\w.-]+(\s+\w\S*){1,3}")
SYSTEMS = {"linux": ("linux", "unix"), "darwin": ("osx", "unix"), "win32": ("win",)}
"""By ``sys.platform``, conda's words for it."""


def is_condas(name: str, text: str) -> bool:
    return _is_yaml(name) or bool(_LIST.search(text) or _EXPORTED.search(text))


def _is_yaml(name: str) -> bool:
    return name.lower().endswith((".yml", ".yaml"))


def is_an_export(text: str) -> bool:
    """Return whether it lists all of somebody's environment, with conda's builds."""
    return len(_EXPORTED.findall(text)) > 20


def read_conda_file(text: str, file: str, platform: str) -> Lines:
    """Read an environment file or a list, for a target whose ``sys.platform`` is ``platform``."""
    return _read_environment(text, file, platform) if _is_yaml(file) else _read_list(text, file, platform)


def _read_list(text: str, file: str, platform: str) -> Lines:
    """Read conda's rows. A line that somebody has added in pip's syntax keeps pip's meaning."""
    found, has_header = Lines(), bool(_LIST.search(text))
    for number, line in logical_lines(text):
        place = f"{file}:{number}"
        if archive := _ARCHIVE.fullmatch(line[:1000]):
            add_spec(found, "=".join(archive.groups()[:3]), place, platform)
        elif _CONDAS_ROW.fullmatch(line) or (has_header and re.fullmatch(r"[\w.-]+", line)):
            add_spec(found, "=".join(line.split()[:3]), place, platform)
        elif line != "@EXPLICIT":
            found.lines.append(Line(line, place))
    return found


def _read_environment(text: str, file: str, platform: str) -> Lines:
    found, from_pip, root = Lines(), list[Line](), _document(text, file)
    leeway = Leeway.VERSION if is_an_export(text) else Leeway.NONE  # an export need not be consistent
    for entry, place, is_pips in _dependencies(root, file, platform):
        if is_pips:
            from_pip += _pips_lines(entry, place, leeway)
        else:
            add_spec(found, entry, place, platform)
    # conda runs pip last, so pip's version is the one that stays.
    again = {line.name for line in from_pip if "==" in line.text and ";" not in line.text}
    found.lines = [*(line for line in found.lines if line.name not in again), *from_pip]
    for channel in _channels(root):
        warn_of_channel(found, str(channel.value), _place(file, channel), "each package")
    return found


def _pips_lines(entry: str, place: str, leeway: Leeway) -> Iterator[Line]:
    for _, line in logical_lines(re.sub(r"^-r\s*file:(?!//)", "-r ", entry)):
        yield Line(line, place, Leeway.NONE if line.startswith("-") else leeway)


def _document(text: str, file: str) -> Node:
    import yaml

    try:
        root: Node | None = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise bad_input(f"{file}{f':{mark.line + 1}' if mark else ''} is not valid YAML: {problem}.") from None
    if root is None:
        raise bad_input(f"{file} is empty.")
    return root


def _dependencies(root: Node, file: str, platform: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each entry of an environment file with its place, and whether it is pip's."""
    for outer in _items(root, "dependencies", file):
        for node in _selected(outer, file, platform):
            is_pips = not isinstance(node.value, str)
            for inner in _items(node, "pip", file) if is_pips else [node]:
                if not isinstance(inner.value, str):
                    raise bad_input(f"{_place(file, inner)}: expected a package.")
                if entry := inner.value.replace("\u00a0", " ").strip():
                    yield entry, _place(file, inner), is_pips


def _selected(node: Node, file: str, platform: str) -> Iterator[Node]:
    """Yield the entry; or for mamba's ``sel(win): pywin32``, what it selects on this platform."""
    pairs = _pairs(node)
    if not any(str(key.value).startswith("sel(") for key, _ in pairs):
        if len(pairs) > 1:
            raise bad_input(f"{_place(file, pairs[1][0])}: expected a dash before each entry.")
        yield node
        return
    for key, value in pairs:
        selector = re.fullmatch(r"sel\((linux|osx|unix|win)\)", str(key.value))
        if not selector:
            raise bad_input(f"{_place(file, key)}: expected sel(linux), sel(osx), sel(unix) or sel(win).")
        if selector[1] in SYSTEMS.get(platform, ()):
            yield from value.value if _is_a_list(value) else [value]


def _pairs(node: Node) -> list[tuple[Node, Node]]:
    import yaml

    return list(node.value) if isinstance(node, yaml.MappingNode) else []


def _is_a_list(node: Node) -> bool:
    import yaml

    return isinstance(node, yaml.SequenceNode)


def _channels(root: Node) -> list[Node]:
    lists = (value.value for key, value in _pairs(root) if key.value == "channels" and _is_a_list(value))
    return next(lists, [])


def _items(node: Node, key: str, file: str) -> list[Node]:
    values = [value for name, value in _pairs(node) if name.value == key]
    if values[1:]:
        raise bad_input(f"{_place(file, values[1])}: `{key}:` is there twice.")
    if values and _is_a_list(values[0]):
        return list(values[0].value)
    if not values or values[0].value != "":
        raise bad_input(f"{_place(file, values[0] if values else node)}: expected `{key}:` and a list below it.")
    return []


def _place(file: str, node: Node) -> str:
    return f"{file}:{node.start_mark.line + 1}"


def warn_of_channel(found: Lines, channel: str, place: str, what: str) -> None:
    """Warn of a channel that may be private. Its address is not shown, as it may hold a token."""
    words = channel.split("/")
    if channel and not any(is_listed(word, "conda", "channels") for word in words):
        message = f"{place}: this channel is not read, and {what} is taken by its name from pip's index."
        fix = "If the channel has private packages, take those out of the file."
        found.findings.append(warning(Cause.NOT_CHECKED, message, fix=fix))


def add_spec(found: Lines, text: str, place: str, platform: str) -> None:
    """Add what one of conda's match specs asks for, or why it is left out."""
    try:
        spec = parse_match_spec(text)
    except ValueError as error:
        raise bad_input(f"{place}: {text[:LONGEST_SPEC]!r} is not a conda package: {error}.") from None
    name = canonicalize_name(spec.name)
    if name == "python":
        found.python = _python(spec, place), place
    elif name == "cpuonly":
        found.device = "cpu"
    elif is_listed(name, "conda", "cuda"):
        cuda = re.match(r"==(\d+)\.(\d+)", str(spec.versions))
        found.device = found.device or (cuda and f"cu{cuda[1]}{cuda[2]}")
    elif name == "pip":
        found.findings.append(note(Cause.LEFT_OUT, f"Left out pip ({place}), whose job wheelfit does."))
    elif why := _why_left_out(spec, platform):
        found.leave_out(spec.name, place, why)
    else:
        _add_package(found, spec, place)


def _python(spec: MatchSpec, place: str) -> SpecifierSet:
    """Return the Pythons that will do. Any patch release does for another."""
    if spec.versions is None:
        raise bad_input(f"{place}: that is not a version of Python.")
    minor = re.fullmatch(r"==(\d+\.\d+)[\w.*]*", str(spec.versions))
    return SpecifierSet(f"=={minor[1]}.*") if minor else spec.versions


def _why_left_out(spec: MatchSpec, platform: str) -> str | None:
    if platform != "win32" and is_listed(spec.name, "conda", "windows"):
        return "what is only for Windows"
    if not spec.build.startswith("pypi"):
        if is_listed(spec.name, "conda", "own"):
            return "what only conda needs"
        if _is_a_program(canonicalize_name(spec.name), spec.build):
            return "what is no Python package"
    return "what has a version that no Python package can have" if spec.versions is None else None


def _is_a_program(name: str, build: str) -> bool:
    if name in names()["renamed"] or name in names()["substituted"]:
        return False
    return is_listed(name, "conda", "programs") or bool(re.fullmatch(r"h[0-9a-f]{7}_\d+|\d+", build))


def _add_package(found: Lines, spec: MatchSpec, place: str) -> None:
    name: str = canonicalize_name(spec.name)
    if spec.build.startswith("pypi"):
        found.lines.append(Line(name, place, Leeway.VERSION, spec.versions))
        return
    if name == "pytorch" and (cuda := re.search(r"cuda(\d+)\.(\d)", spec.build)):
        found.device = f"cu{cuda[1]}{cuda[2]}"
    warn_of_channel(found, spec.channel, place, name)
    if name.startswith("lib") and "py" not in spec.build:
        message = f"{place}: {name} is taken to be the same project on pip's index."
        found.findings.append(note(Cause.NOT_CHECKED, message, name, "If it is a C library, take it out of the file."))
    if other := names()["substituted"].get(name):
        message = f"{place}: {name} is conda's, so {other} is taken in its place, which may do less."
        found.findings.append(warning(Cause.LEFT_OUT, message, other))
    found.lines.append(Line(other or names()["renamed"].get(name, name), place, Leeway.NAME, spec.versions))
