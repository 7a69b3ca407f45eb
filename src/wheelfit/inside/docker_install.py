"""The program of an exported Dockerfile step. A failed step leaves no layer, so it needs no journal.

``install FILE [NAME@URL...]`` installs the packages in a data file, from these URLs where any are given. If the file
has steps to check, they run, and the script wheelfit-check is left among Python's scripts.
``wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]`` runs them again, and then the command.
"""

import os
import shlex
import site
import subprocess
import sys
import sysconfig
import zipfile
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    from wheelfit.inside.docker_check import check, fail, installed, read_data
    from wheelfit.inside.docker_fetch import fetch
    from wheelfit.inside.docker_image import apply_patch, remove_if_unlisted, require_a_fit
    from wheelfit.inside.loadable import loads
else:
    from docker_check import check, fail, installed, read_data
    from docker_fetch import fetch
    from docker_image import apply_patch, remove_if_unlisted, require_a_fit
    from loadable import loads


def own_folder(kind: str) -> str:
    """Give one of Python's folders; or the user's own of that kind, to which pip turns too if it may not write."""
    is_writable = os.access(sysconfig.get_path("purelib"), os.W_OK)
    return sysconfig.get_path(kind) if is_writable else sysconfig.get_path(kind, "posix_user")


def install(job: "Dict[str, Any]") -> None:
    has_torch, there = require_a_fit(job), installed()
    if not find_spec("pip"):
        fail("environment-unwritable", "This step needs pip, and {} has none.".format(sys.executable), 3)
    wanted, tools = [], []
    for name, package in job["packages"].items():
        file, other = package["file"], package.get("stand_in")
        if other and name not in there and (other["name"] in there or not all(map(loads, other["libraries"]))):
            name, file = other["name"], other["file"]
        for rival in set(package.get("rivals", ())).intersection(there).difference([name]):
            fail("conflict", "{} installs the same files as {}: uninstall it first.".format(rival, name))
        same = name in there and there[name][0] == package["version"] and not package.get("exact")
        if not (same or (has_torch and package.get("with_torch"))):
            wanted.append(fetch(file))
            tools += ["--find-links=" + os.path.dirname(fetch(tool)) for tool in package.get("tools", ())]
            if name in there:
                remove_if_unlisted(there[name][1])
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-cache-dir", "--force-reinstall"]
    quiet = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if wanted and subprocess.call([*pip, *tools, *wanted], env=dict(os.environ, **quiet)):
        fail("environment-unwritable", "pip could not install the locked files; its reason is above.", 3)
    site.addsitedir(own_folder("purelib"))  # the user's own may be new
    for name, package in job["packages"].items():
        for patch in package.get("patches", ()):
            apply_patch(installed()[name][1], patch)


def leave_the_check(program: str) -> None:
    script = os.path.join(own_folder("scripts"), "wheelfit-check")
    os.makedirs(os.path.dirname(script), exist_ok=True)
    with open(script, "wb") as file:
        file.write(os.fsencode('#!/bin/sh\nexec {} -B {} "$@"\n'.format(*map(shlex.quote, (sys.executable, program)))))
    os.chmod(script, 0o755)
    if os.path.dirname(script) not in os.get_exec_path():
        sys.stderr.write("wheelfit: {} is not on PATH.\n".format(script))


def check_and_run(program: str, words: "List[str]") -> None:
    options, command = (words[: words.index("--")], words[words.index("--") + 1 :]) if "--" in words else (words, [])
    if options not in ([], ["--require-gpu"], ["--allow-no-gpu"]):
        fail("bad-input", "usage: wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]", 2)
    job = read_data(program, "lock.json")
    expected = bool(job["torch"]) and job["torch"]["backend"] != "CPU"
    check(program, job, on_gpus=True, required=options == ["--require-gpu"] or (expected and not options))
    if command:
        sys.stderr.flush()
        try:
            os.execvp(command[0], command)
        except OSError as error:
            fail("bad-input", "{} cannot be run: {}.".format(command[0], error.strerror), 127)


def main() -> None:
    program, words = os.path.abspath(sys.argv[0]), sys.argv[1:]
    if words[:1] != ["install"]:
        return check_and_run(program, words)
    if os.path.isfile(program):  # the one-line step brings it zipped
        with zipfile.ZipFile(program) as archive:
            program = os.path.join(own_folder("data"), "share", "wheelfit-check")
            archive.extractall(program)
    job = read_data(program, words[1])
    for name, _, url in (word.partition("@") for word in words[2:]):
        job["packages"][name]["file"]["url"] = url
    install(job)
    if "steps" in job:
        check(program, job, on_gpus=False)
        leave_the_check(program)
    return None


if __name__ == "__main__":
    main()
