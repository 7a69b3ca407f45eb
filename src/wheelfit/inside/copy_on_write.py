"""Keep a build in a copy from writing through the links that stand in for the checkout's data.

Such a link leads to its own path without the copy's base. It is replaced before Python writes through it.
"""

import os
import shutil
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Tuple

MARK = ".wheelfit-copy"
"""The file in a copy's base. A user's own link, such as ``project/data`` to ``/data``, has none above it."""
_CHANGES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
_PATHS_OF_EVENT = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 1, "os.rename": 2, "shutil.rmtree": 1}


def install() -> None:
    if hasattr(sys, "addaudithook"):  # since Python 3.8
        sys.addaudithook(_before)


def _before(event: str, arguments: "Tuple[Any, ...]") -> None:
    if event == "open" and arguments[2] & _CHANGES:
        _detach(arguments[0], with_content=True)
    for path in arguments[: _PATHS_OF_EVENT.get(event, 0)]:
        _detach(path, with_content=False)


def _detach(name: "Any", with_content: bool) -> None:
    """Make the folders above a path the copy's own, and with ``with_content`` the file too."""
    if isinstance(name, int):
        return
    parts = os.path.abspath(os.fsdecode(name)).split(os.sep)
    for depth in range(2, len(parts) + with_content):
        place = os.sep.join(parts[:depth])
        original = os.readlink(place) if os.path.islink(place) else ""
        base = place[: -len(original)]
        if os.path.isabs(original) and place.endswith(original) and os.path.isfile(os.path.join(base, MARK)):
            _replace(place, original)


def _replace(link: str, original: str) -> None:
    """Put a copy of a file, or a folder of further links, in place of a link."""
    os.unlink(link)
    if os.path.isdir(original):
        os.mkdir(link)
        for name in os.listdir(original):
            os.symlink(os.path.join(original, name), os.path.join(link, name))
    elif os.path.exists(original):
        shutil.copyfile(original, link)
