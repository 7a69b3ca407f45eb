"""Which Python the user means."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from wheelfit.findings import bad_input
from wheelfit.text import command, in_turn

_INSIDE_A_PREFIX = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def locate(python: str | os.PathLike[str] | None) -> Path:
    """Return the interpreter given as a path, a folder, a command or a version; else the active one."""
    if python is not None:
        return _named(os.fspath(python))
    if found := active():
        return found
    raise bad_input("No Python was found: activate an environment, or name one with --python.")


def active() -> Path | None:
    """Return the Python of the active venv or conda environment, or else the first on PATH.

    An embedded Python cannot be activated, so it comes first if it runs wheelfit.
    """
    if is_embedded(Path(sys.executable)):
        return Path(sys.executable)
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if prefix := os.environ.get(variable):
            if found := python_in(Path(prefix)):
                return found
            raise bad_input(f"{variable} is {prefix}, which holds no Python: unset it, or name one with --python.")
    return _first_on_path()


def _first_on_path() -> Path | None:
    for name in ("python", "python3"):
        for folder in os.get_exec_path():
            program = shutil.which(name, path=folder)
            if program and not _is_tool_environment(Path(program)):
                return Path(program).absolute()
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
    if re.fullmatch(r"3\.\d+t?", text) and (found := next(pythons_of(text), None)):
        return found
    if program := shutil.which(text):
        return Path(program).absolute()
    raise bad_input(f"--python {text}: there is no such Python.")


def pythons_of(version: str) -> Iterator[Path]:
    """Yield the Pythons of a release, such as 3.12 or 3.13t: those on PATH, then Windows' own, pyenv's and uv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    for folder in map(Path, os.get_exec_path()):
        if folder in (pyenv / "shims", pyenv / "pyenv-win/shims"):  # one fails unless that version is active
            continue
        if program := shutil.which(f"python{version}", path=folder):
            yield Path(program).absolute()
        yield from _windows_python_in(folder, version)
    for folder in _registered_folders():
        yield from _windows_python_in(folder, version)
    for home in (pyenv / "versions", pyenv / "pyenv-win/versions", *_homes_of_uv()):
        for folder in sorted(home.absolute().glob("*"), reverse=True):
            yield from folder.glob(f"bin/python{version}")
            yield from _windows_python_in(folder, version)


def _windows_python_in(folder: Path, version: str) -> Iterator[Path]:
    """Yield a folder's python.exe if it is of this release, which only the name of its DLL tells."""
    python = folder / (f"python{version}.exe" if version.endswith("t") else "python.exe")
    library = folder / f"python{version.replace('.', '')}.dll"
    if os.name == "nt" and os.path.isfile(python) and os.path.isfile(library):
        yield python.absolute()


def _registered_folders() -> Iterator[Path]:
    """Yield the folders of the Pythons in Windows' registry (PEP 514), where the launcher py finds them too."""
    if sys.platform != "win32":
        return
    import winreg

    def below(key: str) -> list[str]:
        with suppress(OSError), winreg.OpenKey(root, key) as opened:
            return [rf"{key}\{winreg.EnumKey(opened, number)}" for number in range(winreg.QueryInfoKey(opened)[0])]
        return []

    for root in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
        for python in chain.from_iterable(map(below, below(r"Software\Python"))):
            with suppress(OSError):
                yield Path(winreg.QueryValue(root, rf"{python}\InstallPath"))


def _homes_of_uv() -> list[Path]:
    if named := os.environ.get("UV_PYTHON_INSTALL_DIR"):
        return [Path(named)]
    if os.name == "nt":
        own = Path(os.environ.get("APPDATA", ""), "uv")
        return [own / "python", own / "data/python"]
    return [Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "uv/python")]


def with_a_new_uv(*arguments: str) -> str:
    """Return the commands that install uv with pip, and then run it."""
    python = "python" if os.name == "nt" else "python3"
    if is_embedded(Path(sys.executable)):
        python = sys.executable
    return in_turn(command(python, "-m", "pip", "install", "uv"), command(python, "-m", "uv", *arguments))


def path_file(python: Path) -> Path | None:
    """Return the ``._pth`` file that fixes an embedded Python's import path."""
    return min(python.parent.glob("python*._pth"), default=None)


def is_embedded(python: Path) -> bool:
    return path_file(python) is not None


def _is_tool_environment(python: Path) -> bool:
    """Return whether a Python is wheelfit's own, which uvx and pipx put first on PATH. One with torch is the user's."""
    own = sys.prefix != sys.base_prefix and python.parent.parent.resolve() == Path(sys.prefix).resolve()
    return own and find_spec("torch") is None
