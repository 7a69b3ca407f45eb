"""Hooks in the process of a proof's steps: they cut off the network, and record what is loaded, printed and raised."""

import ctypes
import glob
import opcode
import os
import re
import socket
import sys
import traceback
from importlib.machinery import ExtensionFileLoader, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional

LONGEST_CHAIN = 32


class NoNetwork(OSError):
    pass


class NotShipped(Exception):
    pass


def forbid_network() -> None:
    """Make every connection to another machine fail, so that no import phones home or waits for a download."""
    look_up = socket.getaddrinfo
    connect = socket.socket.connect

    def require_local(host: "Any") -> None:
        if host not in (None, "", "localhost", "::1", "0.0.0.0", socket.gethostname()) and str(host)[:4] != "127.":
            raise NoNetwork("the check has no network")

    def getaddrinfo(host: "Any", *more: "Any", **named: "Any") -> "Any":
        require_local(host)
        return look_up(host, *more, **named)

    def connect_locally(self: "Any", address: "Any") -> None:
        if isinstance(address, tuple):
            require_local(address[0])
        connect(self, address)

    socket.getaddrinfo = getaddrinfo
    setattr(socket.socket, "connect", connect_locally)  # noqa: B010


def import_from(homes: "Dict[str, str]") -> None:
    """Take these top-level packages from their own folders, whatever comes before those on the import path."""

    class HomeFinder:
        @staticmethod
        def find_spec(name: str, *_: "Any") -> "Any":
            if name in homes:
                return PathFinder.find_spec(name, [homes[name]])
            return None

    sys.meta_path.insert(0, HomeFinder)


def watch_libraries() -> "List[Any]":
    """Return a list to which each compiled library is added as it loads or fails to, with its error."""
    libraries: "List[Any]" = []

    def watch(owner: "Any", method: str, path_of: "Any") -> None:
        original = getattr(owner, method)

        def load(self: "Any", *more: "Any", **named: "Any") -> "Any":
            path = str(path_of(self, *more, **named))
            try:
                result = original(self, *more, **named)
            except (ImportError, OSError) as error:
                libraries.append([path, f"{type(error).__name__}: {error}"])
                raise
            libraries.append([path, None])
            return result

        setattr(owner, method, load)

    watch(ExtensionFileLoader, "create_module", lambda self, *_, **__: self.path)
    watch(ctypes.CDLL, "__init__", lambda self, name=None, *_, **__: name)
    return libraries


def watch_output(patterns: "Dict[str, str]") -> "List[Any]":
    """Return a list to which each printed line that matches a pattern is added, with the files of the stack."""
    notices: "List[Any]" = []

    def record(line: str) -> None:
        for name, pattern in patterns.items():
            if re.search(pattern, line):
                notices.append([name, line.strip(), [frame[0] for frame in traceback.extract_stack()]])

    def watch(stream: "Any") -> None:
        original = stream.write

        def write(text: "Any") -> "Any":
            if isinstance(text, str):
                for line in text[:2000].splitlines():
                    record(line)
            return original(text)

        stream.write = write

    watch(sys.stdout)
    watch(sys.stderr)
    return notices


def describe(error: BaseException) -> "Dict[str, Any]":
    """Describe an exception, and the first one in its chain, which says what is really wrong."""
    chain = _chain(error)
    root = _root(chain)
    lines = [f"{type(each).__name__}: {str(each).strip()}" for each in chain]
    frames = [frame for each in chain[: chain.index(root) + 1] for frame in traceback.extract_tb(each.__traceback__)]
    module = _module_named_by(root)
    missing = module if isinstance(root, ModuleNotFoundError) else None
    return {
        "error": lines[0],
        "causes": lines[1:],
        "root": lines[chain.index(root)] if root is not error else "",
        "files": [frame[0] for frame in frames],
        "lines": [frame[1] for frame in frames],
        "statement": _statement_of(root),
        "exit": _exit_of(error),
        "declined": _was_raised_on_purpose(root) and module is None,
        "module": module,
        "missing": missing,
        "deliberate": _is_deliberate(error),
        "unshipped": isinstance(error, NotShipped),
        "offline": any(map(_is_for_want_of_network, chain)),
    }


def _chain(error: BaseException) -> "List[BaseException]":
    """Return an exception and those behind it, as a traceback would show them, but the last one first."""
    chain = [error]
    while len(chain) < LONGEST_CHAIN:
        last = chain[-1]
        context = None if last.__suppress_context__ else last.__context__
        cause = last.__cause__ or context
        if cause is None:
            break
        chain.append(cause)
    return chain


def _root(chain: "List[BaseException]") -> BaseException:
    """Return the exception that matters. ``except ImportError: import other`` chains one that was expected."""
    for error in chain:
        if not _only_passes_on(error):
            return error
    return chain[-1]


def _only_passes_on(error: BaseException) -> bool:
    """Return whether an exception is its author's answer to the one behind it."""
    if error.__cause__ is not None or _is_deliberate(error) or isinstance(error, SystemExit):
        return True
    return _was_raised_on_purpose(error) and not isinstance(error, (ImportError, AttributeError))


def _was_raised_on_purpose(error: BaseException) -> bool:
    """Return whether a ``raise`` or an ``assert`` made it, and not Python itself or compiled code."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None:
        return False
    instruction = last.tb_frame.f_code.co_code[last.tb_lasti : last.tb_lasti + 1]
    return list(instruction) == [opcode.opmap["RAISE_VARARGS"]]


def _statement_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return ""
    return frames[-1].line or ""


def _exit_of(error: BaseException) -> "Optional[str]":
    if isinstance(error, SystemExit):
        return str(error.code or 0)
    return None


def _module_named_by(error: BaseException) -> "Optional[str]":
    if isinstance(error, ImportError):
        return getattr(error, "name", None)
    lacks_an_attribute = re.match(r"(?:partially initialized )?module '([\w.]+)'", str(error))
    if lacks_an_attribute:
        return lacks_an_attribute.group(1)
    return None


def _is_for_want_of_network(error: BaseException) -> bool:
    return isinstance(error, NoNetwork) or isinstance(getattr(error, "reason", None), NoNetwork)


def _is_deliberate(error: BaseException) -> bool:
    """Return whether a package raised it itself, as it does to name an optional dependency."""
    return isinstance(error, ImportError) and error.name is None and error.path is None


def has_library(name: str) -> bool:
    """Return whether the system, or conda in this environment, has a shared library of any version."""
    from ctypes.util import find_library

    folders = [os.path.join(sys.prefix, "lib"), os.path.join(sys.prefix, "Library", "bin")]
    folders += os.environ.get("PATH" if os.name == "nt" else "LD_LIBRARY_PATH", "").split(os.pathsep)
    patterns = (f"lib{name}.so*", f"lib{name}.*dylib", f"{name}*.dll")
    for folder in filter(None, folders):
        if any(glob.glob(os.path.join(glob.escape(folder), pattern)) for pattern in patterns):
            return True
    return bool(find_library(name))


def shipped(package: str, path: str) -> str:
    """Return the path of a file that comes with a package: in it, where mim puts it, or beside it in a checkout."""
    folder = os.path.dirname(str(__import__(package).__file__))
    for inner in ("", ".mim", ".."):
        candidate = os.path.normpath(os.path.join(folder, inner, path))
        if os.path.exists(candidate):
            return candidate
    raise NotShipped(f"this copy of {package} has no {path}")
