"""One requirement as pip takes it: a name, a wheel, a folder, an sdist or a git URL."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelfit.findings import bad_input
from wheelfit.network.urls import as_url, filename, is_url, local_path, without_variant_label

UNNAMED = "wheelfit-unnamed"
_WHEEL = re.compile(r"([^@;]+\.whl(?:[?#]\S*)?|\w+://\S+\.whl(?:[?#]\S*)?)(\[[^\]]*\])?\s*(;.*)?")
_TREE = re.compile(r"[.~/]|\w:[\\/]|git\+|(https?|file):/|[^@<>=;]*([/\\]|\.(tar\.\w+|tgz|zip)(\[.*\])?$)")


def parse_requirement(text: str, prefix: str, editable: bool = False, folder: Path = Path()) -> Pep508:
    """Parse a requirement. Its errors begin with ``prefix``, and a path in it is relative to ``folder``."""
    text = _with_a_name(text, prefix, editable, folder)
    try:
        requirement = Pep508(text)
    except InvalidRequirement as error:
        raise bad_input(f"{prefix}{text!r} is not a requirement: {_hint(text, error)}") from None
    if requirement.url:
        _check_url(requirement.url, f"{prefix}{text}")
        if _is_a_missing_path(requirement.url.partition("#")[0]) and prefix:
            fix = "If an index has it, write its name alone."
            raise bad_input(f"{prefix}{text}: there is no such folder or file.", fix)
    return requirement


def _with_a_name(text: str, prefix: str, editable: bool, folder: Path) -> str:
    """Return a bare path or URL as ``name @ URL``, and any other requirement as it is."""
    if wheel := _WHEEL.fullmatch(text):
        return _wheel(wheel, prefix, folder)
    if _TREE.match(text) or (editable and not re.match(r"[\w.-]+(\[.*\])?\s*@", text)):
        return _tree(text, prefix, folder)
    return text


def _wheel(found: re.Match[str], prefix: str, folder: Path) -> str:
    location, extras, marker = found.groups("")
    url = as_url(location, folder)
    try:
        name = parse_wheel_filename(without_variant_label(filename(url)))[0]
    except InvalidWheelFilename as error:
        raise bad_input(f"{prefix}{error}") from None
    path = local_path(url)
    if path and not os.path.isfile(path):
        raise bad_input(f"{prefix}{location}: there is no such file.")
    return f"{name}{extras} @ {url} {marker}".strip()


def _is_a_missing_path(url: str) -> bool:
    path = local_path(url)
    return path is not None and not os.path.exists(path)


def _check_url(url: str, said: str) -> None:
    try:
        urlsplit(url)
    except ValueError:
        raise bad_input(f"{said}: that is not a valid URL.") from None
    if not url.startswith("git+") and not (is_url(url) and as_url(url)):
        raise bad_input(f"{said}: expected an http(s), file or git+ URL.")


def _tree(text: str, prefix: str, folder: Path) -> str:
    """Return a folder, an sdist or a git URL as a requirement, with a placeholder for its name."""
    found = re.fullmatch(r"(.+?)(\[[\w\s,.-]*\])?\s*(;\s.*)?", text, re.DOTALL)
    if not found or re.match(r"(hg|svn|bzr)\+", text):
        raise bad_input(f"{prefix}{text!r}: expected a folder, an sdist or a git+ URL.")
    location, extras, marker = found.groups("")
    url = location if text.startswith("git+") else as_url(location, folder)
    _check_url(url, f"{prefix}{text}")
    if _is_a_missing_path(url):
        raise bad_input(f"{prefix}{location}: there is no such folder or file.")
    return f"{UNNAMED}{extras} @ {url.replace(' ', '%20')} {marker}".strip()


def _hint(text: str, error: InvalidRequirement) -> str:
    if single := re.fullmatch(r"([\w.-]+)\s*[= ]\s*(\d[\w.*+]*)", text):
        return f"did you mean {single[1]}=={single[2]}?"
    reason = str(error).partition("\n")[0]
    return f"{reason[:1].lower()}{reason[1:]}."
