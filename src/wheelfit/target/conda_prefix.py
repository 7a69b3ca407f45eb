"""The conda prefixes that hold an environment's programs and libraries, and how the environment and its builds use one.

conda writes a prefix's path into its files, so a prefix cannot be moved. It lies outside the environment.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

OWN = "wheelfit"
"""The folder in a prefix that wheelfit has added."""
HOOK = f"{OWN}/conda_libraries.py"
FOR_BUILDS = f"{OWN}/for-builds"
"""Links to the files of the packages that were asked for. Their dependencies' headers would hide the system's."""
PATH_FILE = "_conda_forge_{}.pth"
_SEARCHED = {"PATH": "bin", "CPATH": "include", "LIBRARY_PATH": "lib", "PKG_CONFIG_PATH": "lib/pkgconfig"}


def home() -> Path:
    """Return the folder of all prefixes. It is not in the cache, since environments depend on it."""
    import platformdirs

    return platformdirs.user_data_path("wheelfit", appauthor=False) / "conda-forge"


def path_file(prefix: Path) -> str:
    """Return the text of a ``.pth`` file with which a Python finds a prefix's libraries."""
    hook = ascii(str(prefix / HOOK))
    code = f"importlib.machinery.SourceFileLoader('_', {hook}).get_code('_')"
    variables = ascii({"FOLDER": str(prefix / "lib")})
    return f"# {str(prefix)!a}\nimport os, importlib.machinery; os.path.exists({hook}) and exec({code}, {variables})\n"


def prefixes_in(site: Path) -> Iterator[Path]:
    """Yield the prefix that each such file in a site-packages names."""
    for file in sorted(site.glob(PATH_FILE.format("*"))):
        with suppress(OSError, SyntaxError, TypeError, ValueError):
            yield Path(ast.literal_eval(file.read_text().partition("\n")[0].removeprefix("# ")))


def build_variables(prefix: Path, variables: Mapping[str, str], compiles: bool) -> dict[str, str]:
    """Return the variables with which a build finds a prefix's programs, headers and libraries."""
    folders = {name: prefix / FOR_BUILDS / folder for name, folder in _SEARCHED.items()}
    folders["CMAKE_PREFIX_PATH"] = prefix
    if compiles and folders["LIBRARY_PATH"].is_dir():  # an extension is loaded once before it is installed
        folders["LD_RUN_PATH"] = prefix / "lib"
    added = {}
    for name, folder in folders.items():
        if folder.is_dir():
            added[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
    return added
