"""Watching a check's steps from inside their process: what they load, print and raise."""

import ctypes
import os
import re
import socket
import sys
import traceback
from importlib.machinery import ExtensionFileLoader, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List


class NoNetwork(OSError):
    pass


class NotShipped(Exception):
    pass


def forbid_network() -> None:
    """Make every connection to another machine fail, so that no import phones home or waits for a download."""
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def require_local(host: "Any") -> None:
        if host not in (None, "", "localhost", "::1", "0.0.0.0", socket.gethostname()) and str(host)[:4] != "127.":
            raise NoNetwork("the check has no network")

    def getaddrinfo(host: "Any", *more: "Any", **named: "Any") -> "Any":
        require_local(host)
        return look_up(host, *more, **named)

    def connect_locally(self: "Any", address: "Any") -> None:
        require_local(address[0] if isinstance(address, tuple) else None)
        connect(self, address)

    socket.getaddrinfo = getaddrinfo
    setattr(socket.socket, "connect", connect_locally)  # noqa: B010


def import_from(homes: "Dict[str, str]") -> None:
    """Take these top-level packages from their own folders, whatever comes before those on the import path."""

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: "Any") -> "Any":
            return PathFinder.find_spec(name, [homes[name]]) if name in homes else None

    sys.meta_path.insert(0, Finder)


def watch(patterns: "Dict[str, str]") -> "Dict[str, List[Any]]":
    """Collect the compiled libraries that are loaded, or fail to; and who prints text that matches a pattern."""
    seen = {"libraries": [], "notices": []}  # type: Dict[str, List[Any]]

    def watch_loads(owner: "Any", method: str, path_of: "Any") -> None:
        original = getattr(owner, method)

        def load(self: "Any", *more: "Any", **named: "Any") -> "Any":
            path = str(path_of(self, *more, **named))
            try:
                result = original(self, *more, **named)
            except (ImportError, OSError) as error:
                seen["libraries"].append([path, "{}: {}".format(type(error).__name__, error)])
                raise
            seen["libraries"].append([path, None])
            return result

        setattr(owner, method, load)

    def watch_stream(stream: "Any") -> None:
        original = stream.write

        def write(text: "Any") -> "Any":
            for line in text[:2000].splitlines() if isinstance(text, str) else ():
                for kind in (kind for kind, pattern in patterns.items() if re.search(pattern, line)):
                    seen["notices"].append([kind, line.strip(), [frame[0] for frame in traceback.extract_stack()]])
            return original(text)

        stream.write = write

    watch_loads(ExtensionFileLoader, "create_module", lambda self, *_, **__: self.path)
    watch_loads(ctypes.CDLL, "__init__", lambda self, name=None, *_, **__: name)
    watch_stream(sys.stdout)
    watch_stream(sys.stderr)
    return seen


def describe(error: BaseException) -> "Dict[str, Any]":
    """Describe an exception, and the first one in its chain, which says what is really wrong."""
    chain = [error]
    while len(chain) < 8:
        cause = chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__)
        if cause is None:
            break
        chain.append(cause)
    lines = ["{}: {}".format(type(each).__name__, str(each).strip()) for each in chain]
    # `except ImportError: import other` chains an error that was expected.
    root = next((e for e in chain if e.__cause__ is None and not _is_deliberate(e)), chain[-1])
    attribute = re.match(r"(?:partially initialized )?module '([\w.]+)'", str(root))
    name = getattr(root, "name", None) if isinstance(root, ImportError) else attribute and attribute.group(1)
    return {
        "error": lines[0],
        "causes": lines[1:],
        "files": [
            frame[0] for each in chain[: chain.index(root) + 1] for frame in traceback.extract_tb(each.__traceback__)
        ],
        "module": name,
        "missing": name if isinstance(root, ModuleNotFoundError) else None,
        "deliberate": _is_deliberate(error),
        "unshipped": isinstance(error, NotShipped),
        "offline": any(
            isinstance(getattr(each, "reason", None), NoNetwork) or isinstance(each, NoNetwork) for each in chain
        ),
    }


def _is_deliberate(error: BaseException) -> bool:
    """Tell whether a package raised it itself, as it does to name an optional dependency."""
    return isinstance(error, ImportError) and error.name is None and error.path is None


def shipped(package: str, path: str) -> str:
    """Find a file that comes with a package: inside it, where mim puts it, or beside it in a checkout."""
    folder = os.path.dirname(str(__import__(package).__file__))
    places = [os.path.normpath(os.path.join(folder, inner, path)) for inner in ("", ".mim", "..")]
    if not any(map(os.path.exists, places)):
        raise NotShipped("this copy of {} has no {}".format(package, path))
    return next(filter(os.path.exists, places))
