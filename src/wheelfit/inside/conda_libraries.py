"""Lets a Python find the shared libraries of a conda prefix that is not its own. A ``.pth`` file runs this at startup.

A library is taken from there only after the system's loader has not found it, so whatever loaded before loads the same.
"""

import _imp
import os
import sys

TYPE_CHECKING = False  # typing takes longer to import than all of this
if TYPE_CHECKING:
    from typing import Any, Optional

_NOT_FOUND = ": cannot open shared object file"


def install(folder: str) -> None:
    try:
        import _ctypes
    except ImportError:
        return
    dlopen = _ctypes.dlopen
    # A process has one libstdc++. The system's would come first, and is often too old for conda-forge's libraries.
    try:  # noqa: SIM105
        dlopen(os.path.join(folder, "libstdc++.so.6"), os.RTLD_LAZY)
    except OSError:
        pass
    _ctypes.dlopen = _with_fallback(dlopen, dlopen, folder)
    _imp.create_dynamic = _with_fallback(_imp.create_dynamic, dlopen, folder)
    if "ctypes" in sys.modules:
        sys.modules["ctypes"]._dlopen = _ctypes.dlopen  # type: ignore[attr-defined]
    if "ctypes.util" in sys.modules:
        _extend_find_library(sys.modules["ctypes.util"], folder)
    else:
        sys.meta_path.insert(0, _AfterCtypesUtil(folder))


def _with_fallback(load: "Any", dlopen: "Any", folder: str) -> "Any":
    """Return a function like ``load`` that opens each missing library in the folder, and then tries again."""

    def loading(*arguments: "Any") -> "Any":
        opened = set()
        while True:
            try:
                return load(*arguments)
            except (ImportError, OSError) as error:
                name, is_missing, _ = str(error).partition(_NOT_FOUND)
                path = os.path.join(folder, name)
                if not is_missing or os.sep in name or name in opened or not os.path.exists(path):
                    raise
            if arguments[0] == name:  # it was asked for by a name that need not be its soname
                return load(path, *arguments[1:])
            dlopen(path, os.RTLD_LAZY)
            opened.add(name)

    return loading


def _extend_find_library(module: "Any", folder: str) -> None:
    original = module.find_library

    def find_library(name: str) -> "Optional[str]":
        path = os.path.join(folder, f"lib{name}.so")
        return original(name) or (path if os.path.exists(path) else None)

    module.find_library = find_library


class _AfterCtypesUtil:
    """Extends ``find_library`` when its module is imported. To import that at every start would take too long."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._is_asking = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "ctypes.util" or self._is_asking:
            return None
        from importlib.util import find_spec

        self._is_asking = True
        try:
            spec = find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                run(module)
                _extend_find_library(module, self._folder)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


if "FOLDER" in globals():
    install(globals()["FOLDER"])
