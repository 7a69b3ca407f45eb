"""Keep code that installs packages when it is imported from changing the environment.

This guards against habit and not against malice: compiled code can still write where it likes.
"""

import os
import re
import subprocess
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, List, Optional, Sequence

    Note = Callable[[str], None]

_INSTALLERS = re.compile(r"pip[\d.]*|uv|pipx|poetry|conda|(micro)?mamba|mim|apt(-get)?|dnf|yum|brew|npm|setup\.py")
_CHANGES = {"install", "uninstall", "download", "sync", "add", "remove", "update", "upgrade", "develop"}
_DOWNLOADERS = {"curl", "wget", "aria2c"}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGED_PATHS = {  # by audit event, the arguments that it changes
    "os.chmod": (0,),
    "os.link": (1,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "shutil.copyfile": (1,),
    "shutil.rmtree": (0,),
    "_winapi.CopyFile2": (1,),
}
_PIP_CONFIG = """\
[global]
no-index = true
disable-pip-version-check = true
[install]
dry-run = true
[uninstall]
retries = wheelfit allows no change here
"""


class ChangeRefused(PermissionError):
    pass


def status_in_place_of(line: str, scripts: "Sequence[str]") -> "Optional[int]":
    """Return the exit status to answer a command with, or None if it may run.

    An install seems to succeed, as it would where all is there. If something is lacking, the next import shows it.
    """
    words = [re.split(r"[/\\]", word)[-1].lower() for word in re.split(r"""[\s"';&|]+""", line)]
    words = [re.sub(r"^-m|\.exe$", "", word) for word in words if word]
    for position, word in enumerate(words):
        if word in scripts or word == "ensurepip":
            return 0
        if _INSTALLERS.fullmatch(word) and _CHANGES.intersection(words[position + 1 :]):
            return 0
    if _DOWNLOADERS.intersection(words[:1]):
        return 1
    return None


def _line_of(command: "Any") -> str:
    if isinstance(command, (str, bytes, os.PathLike)):
        return os.fsdecode(command)
    return subprocess.list2cmdline([os.fsdecode(word) for word in command])


def stop_installers(scripts: "Sequence[str]", note: "Note") -> None:
    """Run no installer, no downloader, and none of the ``scripts``. ``note`` gets each such command."""
    start = subprocess.Popen.__init__
    system = os.system

    def stand_in(command: "Any") -> "Optional[List[str]]":
        line = _line_of(command)
        status = status_in_place_of(line, scripts)
        if status is None:
            return None
        note(line)
        return [sys.executable, "-S", "-B", "-c", f"raise SystemExit({status})"]

    def start_checked(self: "Any", args: "Any", *more: "Any", **named: "Any") -> None:
        if not isinstance(args, (str, bytes, os.PathLike)):
            args = list(args)
        other = stand_in(args)
        if other:
            named = {name: value for name, value in named.items() if name not in ("shell", "executable")}
        start(self, other or args, *more, **named)

    def system_checked(command: "Any") -> int:
        other = stand_in(command)
        return subprocess.call(other) if other else system(command)

    setattr(subprocess.Popen, "__init__", start_checked)  # noqa: B010
    os.system = system_checked


def disarm_children(folder: str) -> None:
    """Set the variables under which the pip, uv or git that a child starts fetches and installs nothing."""
    for name in list(os.environ):
        if name.upper().startswith("PIP_") or name.upper().endswith("_PROXY"):  # a proxy on localhost is a way out
            del os.environ[name]
    config = os.path.join(folder, "pip.conf")
    with open(config, "w") as file:
        file.write(_PIP_CONFIG)
    os.environ.update(PIP_CONFIG_FILE=config, UV_OFFLINE="1", UV_NO_CACHE="1", GIT_ALLOW_PROTOCOL="file", NO_PROXY="*")


def forbid_changes(folders: "Sequence[str]") -> None:
    """Refuse this process every write in the folders, and a restart, which would shed these hooks."""
    starts = tuple(os.path.join(os.path.normcase(os.path.realpath(folder)), "") for folder in folders)

    def require_outside(path: "Any") -> None:
        if isinstance(path, int):
            return
        real = os.path.realpath(os.fsdecode(path))
        if os.path.join(os.path.normcase(real), "").startswith(starts):
            raise ChangeRefused(13, "the check may not change the environment", real)

    def audit(event: str, arguments: "Any") -> None:
        if event == "open" and arguments[2] & _WRITES:
            require_outside(arguments[0])
        elif event == "os.exec" and os.getpid() == own_process:
            raise ChangeRefused(13, "the check may not be restarted")
        for position in _CHANGED_PATHS.get(event, ()):
            require_outside(arguments[position])

    own_process = os.getpid()
    if hasattr(sys, "addaudithook"):  # from Python 3.8
        sys.addaudithook(audit)
