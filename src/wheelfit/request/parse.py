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
_TREE = re.compile(r"[.~/]|\w:[\\/]|git\+|(https?|file):/|[^@<>=;]*([/\\]|\.(tar\.\w+|tgz|zip)(\[.*\])?$)")


def parse_requirement(text: str, prefix: str, editable: bool = False, folder: Path = Path()) -> Pep508:
    """Parse a requirement whose errors begin with ``prefix``, and whose path starts from ``folder``."""
    wheel = re.fullmatch(r"([^@;]+\.whl(?:[?#]\S*)?|\w+://\S+\.whl(?:[?#]\S*)?)(\[[^\]]*\])?\s*(;.*)?", text)
    if wheel:
        url = as_url(wheel[1], folder)
        try:
            name = parse_wheel_filename(without_variant_label(filename(url)))[0]
        except InvalidWheelFilename as error:
            raise bad_input(f"{prefix}{error}") from None
        if (path := local_path(url)) and not os.path.isfile(path):
            raise bad_input(f"{prefix}{wheel[1]}: there is no such file.")
        text = f"{name}{wheel[2] or ''} @ {url} {wheel[3] or ''}".strip()
    elif _TREE.match(text) or (editable and not re.match(r"[\w.-]+(\[.*\])?\s*@", text)):
        text = _tree(text, prefix, folder)
    try:
        requirement = Pep508(text)
    except InvalidRequirement as error:
        raise bad_input(f"{prefix}{text!r} is not a requirement: {_hint(text, error)}") from None
    url = requirement.url or ""
    if url:
        _check_url(url, f"{prefix}{text}")
    if (path := local_path(url.partition("#")[0])) and prefix and not os.path.exists(path):
        raise bad_input(
            f"{prefix}{text}: there is no such folder or file.", "If an index has it, write its name alone."
        )
    return requirement


def _check_url(url: str, said: str) -> None:
    try:
        urlsplit(url)
    except ValueError:
        raise bad_input(f"{said}: that is not a valid URL.") from None
    if not url.startswith("git+") and not (is_url(url) and as_url(url)):
        raise bad_input(f"{said}: expected an http(s), file or git+ URL.")


def _tree(text: str, prefix: str, folder: Path) -> str:
    """Write a folder, an sdist or a git URL that has no name before it as a requirement."""
    found = re.fullmatch(r"(.+?)(\[[\w\s,.-]*\])?\s*(;\s.*)?", text, re.DOTALL)
    if not found or re.match(r"(hg|svn|bzr)\+", text):
        raise bad_input(f"{prefix}{text!r}: expected a folder, an sdist or a git+ URL.")
    url = found[1] if text.startswith("git+") else as_url(found[1], folder)
    _check_url(url, f"{prefix}{text}")
    if (path := local_path(url)) and not os.path.exists(path):
        raise bad_input(f"{prefix}{found[1]}: there is no such folder or file.")
    return f"{UNNAMED}{found[2] or ''} @ {url.replace(' ', '%20')} {found[3] or ''}".strip()


def _hint(text: str, error: InvalidRequirement) -> str:
    if single := re.fullmatch(r"([\w.-]+)\s*[= ]\s*(\d[\w.*+]*)", text):
        return f"did you mean {single[1]}=={single[2]}?"
    reason = str(error).partition("\n")[0]
    return f"{reason[:1].lower()}{reason[1:]}."
