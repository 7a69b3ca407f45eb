"""conda's environment files, exports and lists, as requirements for pip's index."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Softness
from wheelfit.findings import Cause, Finding, bad_input, note, warning
from wheelfit.request.lines import CondaEntry, Line, Lines, is_listed, names
from wheelfit.request.match_spec import LONGEST_SPEC, MatchSpec, parse_match_spec
from wheelfit.request.pip_syntax import logical_lines

if TYPE_CHECKING:
    from yaml import Node

_LIST = re.compile(r"^(@EXPLICIT|# packages in environment at|# This file may be used to create an env)", re.MULTILINE)
_EXPORTED = re.compile(r"^[ \t]*(?:- )?[\w.-]+=[\w.!+]+=\w[\w.]*[ \t]*$", re.MULTILINE)
_ONLY_IN_AN_EXPORT = re.compile(r"^[ \t]*(?:- )?(_libgcc_mutex|_openmp_mutex|ld_impl_\S+)[= ]", re.MULTILINE)
_ARCHIVE = re.compile(r"\w+://\S+/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(#\S*)?")
_CONDAS_ROW = re.compile(r"[\w.-]+(=[^=\s]+){1,2}|[\w.-]+(\s+\w\S*){1,3}")
_NO_PYTHON_PACKAGE = "what is no Python package"
SYSTEMS = {"linux": ("linux", "unix"), "darwin": ("osx", "unix"), "win32": ("win",)}
"""By ``sys.platform``, conda's words for it."""


def is_condas(name: str, text: str) -> bool:
    """Return whether a file of this name and text is one of conda's."""
    return _is_yaml(name) or bool(_LIST.search(text) or _EXPORTED.search(text))


def _is_yaml(name: str) -> bool:
    return name.lower().endswith((".yml", ".yaml"))


def is_an_export(text: str) -> bool:
    """Return whether a file lists all of somebody's environment, with conda's build strings."""
    return len(_EXPORTED.findall(text)) > 20


def read_conda_file(text: str, file: str, platform: str) -> Lines:
    """Read an environment file or a list, for a target whose ``sys.platform`` is ``platform``."""
    read = _read_environment if _is_yaml(file) else _read_list
    found = read(text, file, platform)
    if is_an_export(text) or _LIST.search(text) or _ONLY_IN_AN_EXPORT.search(text):
        found.from_conda = [replace(entry, is_exported=True) for entry in found.from_conda]
    return found


def _read_list(text: str, file: str, platform: str) -> Lines:
    """Read conda's rows. A line that somebody has added in pip's syntax keeps pip's meaning."""
    found = Lines()
    has_header = bool(_LIST.search(text))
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
    root = _document(text, file)
    found = Lines()
    from_pip: list[Line] = []
    softness = Softness.VERSION if is_an_export(text) else Softness.NONE  # an export need not be consistent
    for entry, place, is_pips in _dependencies(root, file, platform):
        if is_pips:
            from_pip += _pips_lines(entry, place, softness)
        else:
            add_spec(found, entry, place, platform)
    found.lines = _without_reinstalled(found.lines, from_pip) + from_pip
    for channel in _channels(root):
        warn_of_channel(found, str(channel.value), _place(file, channel), "each package")
    return found


def _without_reinstalled(from_conda: list[Line], from_pip: list[Line]) -> list[Line]:
    """Drop conda's lines for the packages that pip's lines pin. conda runs pip last, so pip's version stays."""
    pinned = {line.name for line in from_pip if "==" in line.text and ";" not in line.text}
    return [line for line in from_conda if line.name not in pinned]


def _pips_lines(entry: str, place: str, softness: Softness) -> Iterator[Line]:
    for _, line in logical_lines(re.sub(r"^-r\s*file:(?!//)", "-r ", entry)):
        if line.startswith("-"):
            yield Line(line, place)
        else:
            yield Line(line, place, softness)


def _document(text: str, file: str) -> Node:
    import yaml

    try:
        root: Node | None = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}:{mark.line + 1}" if mark else file
        problem = getattr(error, "problem", None) or error
        raise bad_input(f"{place} is not valid YAML: {problem}.") from None
    if root is None:
        raise bad_input(f"{file} is empty.")
    return root


def _dependencies(root: Node, file: str, platform: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each entry of an environment file with its file and line, and whether it is under ``pip:``."""
    for item in _items(root, "dependencies", file):
        for node in _selected(item, file, platform):
            if isinstance(node.value, str):
                yield from _entries([node], file, is_pips=False)
            else:
                yield from _entries(_items(node, "pip", file), file, is_pips=True)


def _entries(nodes: list[Node], file: str, is_pips: bool) -> Iterator[tuple[str, str, bool]]:
    for node in nodes:
        if not isinstance(node.value, str):
            raise bad_input(f"{_place(file, node)}: expected a package.")
        if entry := node.value.replace("\u00a0", " ").strip():
            yield entry, _place(file, node), is_pips


def _selected(node: Node, file: str, platform: str) -> Iterator[Node]:
    """Yield the entry; or for mamba's ``sel(win): pywin32``, what it selects on this platform."""
    pairs = _pairs(node)
    if any(str(key.value).startswith("sel(") for key, _ in pairs):
        yield from _for_platform(pairs, file, platform)
    elif len(pairs) > 1:
        raise bad_input(f"{_place(file, pairs[1][0])}: expected a dash before each entry.")
    else:
        yield node


def _for_platform(selections: list[tuple[Node, Node]], file: str, platform: str) -> Iterator[Node]:
    for key, value in selections:
        selector = re.fullmatch(r"sel\((linux|osx|unix|win)\)", str(key.value))
        if not selector:
            raise bad_input(f"{_place(file, key)}: expected sel(linux), sel(osx), sel(unix) or sel(win).")
        if selector[1] not in SYSTEMS.get(platform, ()):
            continue
        if _is_a_list(value):
            yield from value.value
        else:
            yield value


def _pairs(node: Node) -> list[tuple[Node, Node]]:
    import yaml

    return list(node.value) if isinstance(node, yaml.MappingNode) else []


def _is_a_list(node: Node) -> bool:
    import yaml

    return isinstance(node, yaml.SequenceNode)


def _values_of(node: Node, key: str) -> list[Node]:
    """Return each value that a mapping has for a key. PyYAML lets a key come twice."""
    return [value for name, value in _pairs(node) if name.value == key]


def _channels(root: Node) -> list[Node]:
    for value in _values_of(root, "channels"):
        if _is_a_list(value):
            return list(value.value)
    return []


def _items(node: Node, key: str, file: str) -> list[Node]:
    """Return the list under a key, which must be there once."""
    values = _values_of(node, key)
    if len(values) > 1:
        raise bad_input(f"{_place(file, values[1])}: `{key}:` is there twice.")
    if values:
        node = values[0]
        if _is_a_list(node) or node.value == "":
            return list(node.value)
    raise bad_input(f"{_place(file, node)}: expected `{key}:` and a list below it.")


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
    spec = _parse_spec(text, place)
    name = canonicalize_name(spec.name)
    if name == "python":
        found.python = _python(spec, place), place
    elif name == "cpuonly":
        found.device = "cpu"
    elif is_listed(name, "conda", "cuda"):
        found.device = found.device or _device_of_toolkit(spec)
    elif name == "pip":
        found.findings.append(note(Cause.LEFT_OUT, f"Left out pip ({place}), whose job wheelfit does."))
    elif is_listed(name, "conda", "fetched") and not spec.build.startswith("pypi"):
        found.from_conda.append(CondaEntry(spec.name.lower(), spec.versions or SpecifierSet(), place))
    elif why := _why_left_out(spec, platform):
        found.leave_out(spec.name, place, why)
    else:
        _add_package(found, spec, place)


def _parse_spec(text: str, place: str) -> MatchSpec:
    try:
        return parse_match_spec(text)
    except ValueError as error:
        raise bad_input(f"{place}: {text[:LONGEST_SPEC]!r} is not a conda package: {error}.") from None


def _device_of_toolkit(spec: MatchSpec) -> str | None:
    """Return the build of torch that goes with a pin such as ``cudatoolkit=11.3``."""
    if cuda := re.match(r"==(\d+)\.(\d+)", str(spec.versions)):
        return f"cu{cuda[1]}{cuda[2]}"
    return None


def _python(spec: MatchSpec, place: str) -> SpecifierSet:
    """Return the Python versions that a spec allows. A pin allows every patch release of its minor version."""
    if spec.versions is None:
        raise bad_input(f"{place}: that is not a version of Python.")
    if minor := re.fullmatch(r"==(\d+\.\d+)[\w.*]*", str(spec.versions)):
        return SpecifierSet(f"=={minor[1]}.*")
    return spec.versions


def _why_left_out(spec: MatchSpec, platform: str) -> str | None:
    if platform != "win32" and is_listed(spec.name, "conda", "windows"):
        return "what is only for Windows"
    if not spec.build.startswith("pypi"):
        if is_listed(spec.name, "conda", "own"):
            return "what only conda needs"
        if _is_a_program(canonicalize_name(spec.name), spec.build):
            return _NO_PYTHON_PACKAGE
    if spec.versions is None:
        return "what has a version that no Python package can have"
    return None


def _is_a_program(name: str, build: str) -> bool:
    if name in names()["renamed"] or name in names()["substituted"]:
        return False
    return is_listed(name, "conda", "programs") or bool(re.fullmatch(r"h[0-9a-f]{7}_\d+|\d+", build))


def _add_package(found: Lines, spec: MatchSpec, place: str) -> None:
    name: str = canonicalize_name(spec.name)
    if spec.build.startswith("pypi"):
        found.lines.append(Line(name, place, Softness.VERSION, spec.versions))
        return
    cuda = re.search(r"cuda(\d+)\.(\d)", spec.build)
    if name == "pytorch" and cuda:
        found.device = f"cu{cuda[1]}{cuda[2]}"
    warn_of_channel(found, spec.channel, place, name)
    if name.startswith("lib") and "py" not in spec.build:
        message = f"{place}: {name} is taken to be the same project on pip's index."
        found.findings.append(note(Cause.NOT_CHECKED, message, name, "If it is a C library, take it out of the file."))
    on_index = _name_on_index(found, name, place)
    found.lines.append(Line(on_index, place, Softness.NAME, spec.versions))
    found.from_conda.append(CondaEntry(spec.name.lower(), spec.versions or SpecifierSet(), place, on_index))


def programs_left_out(entries: Sequence[CondaEntry]) -> Iterator[Finding]:
    """Yield the warning that names the programs among some entries."""
    found = Lines()
    for entry in entries:
        if not entry.on_index:
            found.leave_out(entry.name, entry.place, _NO_PYTHON_PACKAGE)
    return found.remarks()


def _name_on_index(found: Lines, name: str, place: str) -> str:
    """Return the name on pip's index for one of conda's packages, with a warning if that is only a substitute."""
    if substitute := names()["substituted"].get(name):
        message = f"{place}: {name} is conda's, so {substitute} is taken in its place, which may do less."
        found.findings.append(warning(Cause.LEFT_OUT, message, substitute))
        return str(substitute)
    return str(names()["renamed"].get(name, name))
