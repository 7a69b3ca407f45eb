"""The program of an exported Dockerfile step. A failed step leaves no layer, so it needs no journal.

``install FILE [--ignore conflict]`` installs the packages in a data file. If the file has a proof, that runs, and the
script wheelfit-check is left among Python's scripts.
``wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]`` runs the proof again, and then the command.
"""

import importlib
import os
import shlex
import site
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from typing import TYPE_CHECKING, Container, Dict, List, Mapping, Optional, Tuple

if TYPE_CHECKING:
    from wheelfit.inside.docker_bytecode import write_bytecode
    from wheelfit.inside.docker_check import check, visible_gpus
    from wheelfit.inside.docker_common import Data, ImagePackage, fail, installed, read_data, say
    from wheelfit.inside.docker_fetch import fetch, git_settings
    from wheelfit.inside.docker_files import others_files_kept, remove_if_unlisted, report_clashes
    from wheelfit.inside.docker_image import apply_patch, require_a_fit
    from wheelfit.inside.docker_requirements import broken_requirements
    from wheelfit.inside.loadable import loads
else:
    from docker_bytecode import write_bytecode
    from docker_check import check, visible_gpus
    from docker_common import Data, ImagePackage, fail, installed, read_data, say
    from docker_fetch import fetch, git_settings
    from docker_files import others_files_kept, remove_if_unlisted, report_clashes
    from docker_image import apply_patch, require_a_fit
    from docker_requirements import broken_requirements
    from loadable import loads

QUIET = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def own_folder(kind: str) -> str:
    """Return one of Python's folders; or the user's own of that kind, to which pip turns too if it may not write."""
    if os.access(sysconfig.get_path("purelib"), os.W_OK):
        return sysconfig.get_path(kind)
    return sysconfig.get_path(kind, "posix_user")


def variant_for_here(name: str, package: Data, present: Container[str]) -> Tuple[str, Data]:
    """Return the name and the entry to install: the package's own, or its stand-in's if the image lacks a library."""
    stand_in = package.get("stand_in")
    if stand_in and name not in present and should_stand_in(stand_in, present):
        name = stand_in["name"]
        package = dict(package, url=stand_in["url"], vendor=stand_in.get("vendor", False))
    for rival in package.get("rivals", ()):
        if rival in present and rival != name:
            fail("conflict", f"{rival} installs the same files as {name}: uninstall it first.")
    return name, package


def should_stand_in(stand_in: Data, present: Container[str]) -> bool:
    return stand_in["name"] in present or not all(map(loads, stand_in["libraries"]))


def is_present(package: Data, found: Optional[ImagePackage], has_torch: bool) -> bool:
    if has_torch and package.get("with_torch"):
        return True
    return found is not None and found.version == package["version"] and not package.get("exact")


def install(job: Data, locked_with_torch: List[str], ignore_conflicts: bool) -> None:
    has_torch = require_a_fit(job)
    if not find_spec("pip"):
        fail("environment-unwritable", f"This step needs pip, and {sys.executable} has none.", 3)
    present = installed()
    locked = dict(variant_for_here(name, package, present) for name, package in job["packages"].items())
    new = {name: package for name, package in locked.items() if not is_present(package, present.get(name), has_torch)}
    protect_installed_packages(present, new, {*locked, *locked_with_torch}, ignore_conflicts)
    yielding = [name for name, package in new.items() if package.get("yields_to_torch")]
    put_in_place(new, yielding, present)
    report_clashes(new, locked, yielding, ignore_conflicts)
    apply_patches(job)
    write_bytecode({*locked, *job["requires"]}, map(own_folder, ("purelib", "platlib")))


def protect_installed_packages(
    present: Mapping[str, ImagePackage], new: Mapping[str, Data], locked: Container[str], ignore_conflicts: bool
) -> None:
    """End the build if the lock would leave a requirement of another installed package unmet."""
    versions = {name: package["version"] for name, package in new.items()}
    for message in broken_requirements(present, versions, locked):
        if not ignore_conflicts:
            advice = "Lock that package too, uninstall it first, or add --ignore conflict to the end of this RUN line."
            fail("conflict", f"{message} {advice}")
        say("warning", "conflict", message)


def put_in_place(new: Mapping[str, Data], yielding: List[str], present: Mapping[str, ImagePackage]) -> None:
    """Download the packages and have pip install them. The ``yielding`` ones leave torch's libraries in place."""
    files: Dict[str, str] = {}
    options = []
    for name, package in new.items():
        files[name] = fetch(package)
        options += ["--find-links=" + os.path.dirname(fetch(tool)) for tool in package.get("tools", ())]
    for name in files.keys() & present.keys():
        remove_if_unlisted(present[name].info)
    with others_files_kept([files[name] for name in yielding if files[name].endswith(".whl")], files):
        run_pip(options, list(files.values()))
    site.addsitedir(own_folder("purelib"))  # the user's own may be new
    importlib.invalidate_caches()


def run_pip(options: List[str], files: List[str]) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-cache-dir", "--force-reinstall"]
    if files and subprocess.call([*pip, *options, *files], env={**os.environ, **QUIET, **git_settings(files)}):
        fail("environment-unwritable", "pip could not install the locked files; its reason is above.", 3)


def apply_patches(job: Data) -> None:
    for name, package in job["packages"].items():
        for patch in package.get("patches", ()):
            apply_patch(installed()[name].info, patch)


def leave_the_check(program: str) -> None:
    script = os.path.join(own_folder("scripts"), "wheelfit-check")
    os.makedirs(os.path.dirname(script), exist_ok=True)
    with open(script, "wb") as file:
        file.write(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -B {shlex.quote(program)} "$@"\n'))
    os.chmod(script, 0o755)
    if os.path.dirname(script) not in os.get_exec_path():
        sys.stderr.write(f"wheelfit: {script} is not on PATH.\n")


def install_and_check(program: str, words: List[str]) -> None:
    options = words[1:]
    if not words or options not in ([], ["--ignore", "conflict"]):
        fail("bad-input", "usage: install FILE [--ignore conflict]", 2)
    job = read_data(program, words[0])
    install(job, list(read_data(program, "torch.json")["packages"]), ignore_conflicts=bool(options))
    if "proof" in job:
        check(program, job, gpus=[])
        leave_the_check(program)


def check_and_run(program: str, words: List[str]) -> None:
    end = words.index("--") if "--" in words else len(words)
    options = words[:end]
    command = words[end + 1 :]
    if options not in ([], ["--require-gpu"], ["--allow-no-gpu"]):
        fail("bad-input", "usage: wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]", 2)
    job = read_data(program, "lock.json")
    has_gpu_torch = bool(job["torch"]) and job["torch"]["backend"] != "CPU"
    required = options == ["--require-gpu"] or (has_gpu_torch and not options)
    check(program, job, visible_gpus(program, job, required))
    if command:
        become(command)


def become(command: List[str]) -> None:
    """Replace this process with the user's command."""
    sys.stderr.flush()
    try:
        os.execvp(command[0], command)
    except OSError as error:
        fail("bad-input", f"{command[0]} cannot be run: {error.strerror}.", 127)


def main() -> None:
    program = os.path.abspath(sys.argv[0])
    if sys.argv[1:2] == ["install"]:
        install_and_check(program, sys.argv[2:])
    else:
        check_and_run(program, sys.argv[1:])


if __name__ == "__main__":
    main()
