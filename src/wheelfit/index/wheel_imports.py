"""What importing a wheel's package imports, read from its source."""

from __future__ import annotations

import ast
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name

from wheelfit.inside.main_module import main_module
from wheelfit.util import literals

MOST_FILES = 40
_LARGEST_FILE = 1 << 20


def always_imported(name: str, wheel: zipfile.ZipFile) -> set[str]:
    """Return the top-level modules of other packages that the main module imports under no condition.

    The package's own modules are followed, the nearest first.
    """
    files = {_module_of(info.filename): info for info in wheel.infolist() if info.filename.endswith(".py")}
    own = {path.partition("/")[0].partition(".")[0] for path in wheel.namelist()}
    main = main_module(name, wheel.namelist())
    queue = [main] if main and main in files else []
    foreign = set()
    for module in queue:
        info = files[module]
        package = info.filename.rpartition("/")[0].replace("/", ".")
        for imported in _imports(wheel.read(info) if info.file_size <= _LARGEST_FILE else b"", package):
            parts = imported.split(".")
            foreign.add(parts[0])
            parents = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
            queue += [each for each in parents if each in files and each not in queue]
        del queue[MOST_FILES:]
    return foreign - own


def _module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Yield the full names in the import statements of a module's top level."""
    with suppress(ImportError):  # its import will tell
        for statement in literals.parse(source).body:
            if isinstance(statement, ast.Import):
                yield from (alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                origin = resolve_name("." * statement.level + (statement.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in statement.names)
