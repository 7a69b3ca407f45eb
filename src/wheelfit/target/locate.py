"""Which Python the user means."""

from __future__ import annotations

import os
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from wheelfit.findings import bad_input

_INSIDE_A_PREFIX = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def locate(python: str | os.PathLike[str] | None) -> Path:
    """Return the interpreter given as a path, a folder, a command or a version; else the active one."""
    if python is not None:
        return _named(os.fspath(python))
    if found := active():
        return found
    raise bad_input("No Python was found: activate an environment, or name one with --python.")


def active() -> Path | None:
    """Return the Python of the active venv or conda environment, or else the first on PATH."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if prefix := os.environ.get(variable):
            if found := python_in(Path(prefix)):
                return found
            raise bad_input(f"{variable} is {prefix}, which holds no Python: unset it, or name one with --python.")
    return _first_on_path()


def _first_on_path() -> Path | None:
    for name in ("python", "python3"):
        for folder in os.get_exec_path():
            command = shutil.which(name, path=folder)
            if command and not _is_tool_environment(Path(command)):
                return Path(command).absolute()
    return None


def python_in(prefix: Path) -> Path | None:
    return next((prefix.absolute() / name for name in _INSIDE_A_PREFIX if os.path.isfile(prefix / name)), None)


def _named(text: str) -> Path:
    path = Path(os.path.expanduser(text))
    if text and os.path.isdir(path):
        if found := python_in(path):
            return found
        raise bad_input(f"--python {text}: this folder holds no Python.")
    if os.path.isfile(path):
        return path.absolute()  # not resolved: a venv's python is a link to another environment
    if re.fullmatch(r"3\.\d+t?", text):
        found = _of_version(text)
        if found:
            return found
    if command := shutil.which(text):
        return Path(command).absolute()
    raise bad_input(f"--python {text}: there is no such Python.")


def _of_version(version: str) -> Path | None:
    """Return a Python on PATH, or else one of pyenv's or uv's. pyenv's shim fails unless that version is active."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or os.path.expanduser("~/.local/share/uv/python"))
    for folder in os.get_exec_path():
        if Path(folder) == pyenv / "shims":
            continue
        if command := shutil.which(f"python{version}", path=folder):
            return Path(command).absolute()
    for home in (pyenv / "versions", uv):
        if managed := max(home.glob(f"*/bin/python{version}"), default=None):
            return managed.absolute()
    return None


def _is_tool_environment(python: Path) -> bool:
    """Return whether a Python is wheelfit's own, which uvx and pipx put first on PATH. One with torch is the user's."""
    own = sys.prefix != sys.base_prefix and python.parent.parent.resolve() == Path(sys.prefix).resolve()
    return own and find_spec("torch") is None
