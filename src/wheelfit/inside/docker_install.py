"""The program of an exported Dockerfile step. A failed step leaves no layer, so it needs no journal.

``install FILE`` installs the packages in a data file. If the file has steps to check, they run, and the script
wheelfit-check is left among Python's scripts.
``wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]`` runs them again, and then the command.
"""

import os
import shlex
import site
import subprocess
import sys
import sysconfig
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

    from wheelfit.inside.docker_check import check, fail, installed, read_data
    from wheelfit.inside.docker_fetch import fetch, git_settings
    from wheelfit.inside.docker_files import others_files_kept, remove_if_unlisted, report_clashes
    from wheelfit.inside.docker_image import apply_patch, require_a_fit
    from wheelfit.inside.loadable import loads
else:
    from docker_check import check, fail, installed, read_data
    from docker_fetch import fetch, git_settings
    from docker_files import others_files_kept, remove_if_unlisted, report_clashes
    from docker_image import apply_patch, require_a_fit
    from loadable import loads

QUIET = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def own_folder(kind: str) -> str:
    """Give one of Python's folders; or the user's own of that kind, to which pip turns too if it may not write."""
    is_writable = os.access(sysconfig.get_path("purelib"), os.W_OK)
    return sysconfig.get_path(kind) if is_writable else sysconfig.get_path(kind, "posix_user")


def variant_for_here(name: str, package: "Dict[str, Any]", there: "Dict[str, List[str]]") -> "Tuple[str, Any]":
    """Return the name and the file to install: the package's own, or its stand-in's if the image lacks a library."""
    file, other = package["file"], package.get("stand_in")
    if other and name not in there and (other["name"] in there or not all(map(loads, other["libraries"]))):
        name, file = other["name"], other["file"]
    for rival in set(package.get("rivals", ())).intersection(there).difference([name]):
        fail("conflict", "{} installs the same files as {}: uninstall it first.".format(rival, name))
    return name, file


def is_there(package: "Dict[str, Any]", found: "Optional[List[str]]", has_torch: bool) -> bool:
    if has_torch and package.get("with_torch"):
        return True
    return found is not None and found[0] == package["version"] and not package.get("exact")


def install(job: "Dict[str, Any]") -> None:
    has_torch, there = require_a_fit(job), installed()
    if not find_spec("pip"):
        fail("environment-unwritable", "This step needs pip, and {} has none.".format(sys.executable), 3)
    locked, wanted, tools = set(), {}, []
    for name, package in job["packages"].items():
        name, file = variant_for_here(name, package, there)
        locked.add(name)
        if not is_there(package, there.get(name), has_torch):
            wanted[name] = fetch(file)
            tools += ["--find-links=" + os.path.dirname(fetch(tool)) for tool in package.get("tools", ())]
    for name in wanted.keys() & there.keys():
        remove_if_unlisted(there[name][1])
    giving_way = {name: file for name, file in wanted.items() if job["packages"].get(name, {}).get("gives_way")}
    with others_files_kept([file for file in giving_way.values() if file.endswith(".whl")], wanted):
        run_pip(tools, list(wanted.values()))
    site.addsitedir(own_folder("purelib"))  # the user's own may be new
    report_clashes(wanted, locked, giving_way)
    apply_patches(job)


def run_pip(options: "List[str]", files: "List[str]") -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-cache-dir", "--force-reinstall"]
    if files and subprocess.call([*pip, *options, *files], env={**os.environ, **QUIET, **git_settings(files)}):
        fail("environment-unwritable", "pip could not install the locked files; its reason is above.", 3)


def apply_patches(job: "Dict[str, Any]") -> None:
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
    job = read_data(program, words[1])
    install(job)
    if "steps" in job:
        check(program, job, on_gpus=False)
        leave_the_check(program)
    return None


if __name__ == "__main__":
    main()
