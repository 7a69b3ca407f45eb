"""The program of an exported Dockerfile step. A failed step leaves no layer, so it needs no journal.

``install NAME@URL...`` installs a lock and copies this program beside Python's scripts, as wheelfit-check.
``wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]`` runs the ops, and then the command.
"""

import ctypes
import glob
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib.util import find_spec
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import urlopen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    from wheelfit.inside.docker_check import check, fail, serve
else:
    from docker_check import check, fail, serve

CACHE = os.environ.get("WHEELFIT_CACHE_DIR", "/var/cache/wheelfit")


def installed() -> "Dict[str, List[str]]":
    """Return each package's version and metadata folder."""
    found = {}  # type: Dict[str, List[str]]
    infos = [path for folder in sys.path for path in sorted(glob.glob(glob.escape(folder) + "/*.*-info"))]
    for info in infos + [folder for folder in sys.path if folder.endswith(".egg")]:
        name, version = [*os.path.basename(info).rpartition(".")[0].split("-"), ""][:2]
        found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), [version, info])
    return found


def release(version: str) -> str:
    return ".".join([*re.findall(r"\d+", re.split(r"[^\d.]", version)[0]), "0", "0"][:3])


def has_the_torch(job: "Dict[str, Any]") -> bool:
    """Tell whether the image has the lock's torch. End the build if it has another."""
    spec, wanted = find_spec("torch"), job["torch"]
    if not (wanted and spec and spec.origin):
        return False
    with open(os.path.join(os.path.dirname(spec.origin), "version.py")) as file:
        values = dict(re.findall(r"""^(\w+)[^=\n]*= *['"](.*)['"]""", file.read(), re.MULTILINE))
    builds = [
        "torch {} ({})".format(release(version), "CUDA " + ".".join(cuda.split(".")[:2]) if cuda else "no CUDA")
        for version, cuda in ((wanted["release"], wanted["cuda"]), (values["__version__"], values.get("cuda")))
    ]
    if builds[0] != builds[1]:
        fail("lock-mismatch", "The lock is for {}, and this image has {}.".format(*builds))
    return True


def places(url: str, sha256: str, vendor: bool) -> "List[str]":
    mirror, parts = os.environ.get("WHEELFIT_MIRROR", "").rstrip("/"), urlsplit(url)
    if not mirror:
        return [url]
    mirror = mirror if "://" in mirror else "file://" + quote(os.path.abspath(mirror))
    path = quote(unquote(parts.path))
    copies = ["{}/{}{}".format(mirror, parts.hostname, path)] if parts.hostname else []
    return [*copies, "{}/files/{}/{}".format(mirror, sha256, os.path.basename(path)), *([] if vendor else [url])]


def digest(path: str) -> str:
    found = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            found.update(chunk)
    return found.hexdigest()


def fetch(location: str, vendor: bool = False) -> str:
    """Return what to hand to pip: a verified file in the cache, or the URL of a checkout."""
    url, _, fragment = location.partition("#")
    if not fragment.startswith("sha256="):
        return location
    sha256, wrong, reason = fragment[7:71], "", ""
    path = os.path.join(CACHE, sha256, unquote(os.path.basename(urlsplit(url).path)))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    for place in [] if os.path.isfile(path) and digest(path) == sha256 else places(url, sha256, vendor):
        if wrong and place == url:
            break
        with tempfile.NamedTemporaryFile(dir=CACHE) as part:
            try:
                with urlopen(place.replace("+", "%2B"), timeout=60) as response:
                    shutil.copyfileobj(response, part)
            except OSError as error:
                absent = error.code in (403, 404, 410) if isinstance(error, HTTPError) else place.startswith("file:")
                if not absent:
                    fail("index-unreachable", "{} could not be read: {}".format(place, error), 3)
                reason = reason or place
                continue
            part.flush()
            if digest(part.name) == sha256:
                shutil.copyfile(part.name, path)
                break
            wrong = wrong or place
    if not (os.path.isfile(path) and digest(path) == sha256):
        if wrong:
            fail("hash-mismatch", wrong + " is not the locked file: it was replaced or damaged.")
        fail("not-found", "The locked file is not at {}: it was removed, or never mirrored.".format(reason))
    return "file://" + quote(path) + "#" + fragment[72:] if fragment[72:] else path


def lacks(libraries: "List[str]") -> bool:
    try:
        for name in libraries:
            ctypes.CDLL(name)
    except OSError:
        return True
    return False


def forget(info: str) -> None:
    """Remove a package that kept no list of its files, as some of conda's do. pip refuses to replace those."""
    if any(os.path.exists(os.path.join(info, name)) for name in ("RECORD", "installed-files.txt")):
        return
    if os.path.isfile(os.path.join(info, "top_level.txt")):
        with open(os.path.join(info, "top_level.txt")) as file:
            for name in filter(str.isidentifier, file.read().split()):
                shutil.rmtree(os.path.join(os.path.dirname(info), name), ignore_errors=True)
    (shutil.rmtree if os.path.isdir(info) else os.unlink)(info)


def install(job: "Dict[str, Any]", files: "List[str]") -> None:
    ours = "Python {} on {}".format(job["python"], job["machine"])
    theirs = "Python {}.{} on {}".format(sys.version_info[0], sys.version_info[1], platform.machine())
    if ours != theirs:
        fail("lock-mismatch", "The lock is for {}, and {} is {}.".format(ours, sys.executable, theirs))
    if not find_spec("pip"):
        fail("environment-unwritable", "This step needs pip, and {} has none.".format(sys.executable), 3)
    there, keeps_torch = installed(), has_the_torch(job)
    for name, version in job["requires"].items():
        if not (keeps_torch if name == "torch" else name in there and release(there[name][0]) == release(version)):
            fail("lock-mismatch", "The lock requires {} {} to be in the image already.".format(name, version))
    wanted, tools = [], []
    for name, _, location in (file.partition("@") for file in files):
        package = job["packages"][name]
        if (
            package["stand_in"]
            and name not in there
            and (package["stand_in"][0] in there or lacks(package["libraries"]))
        ):
            name, location = package["stand_in"]
        for rival in set(package["rivals"]).intersection(there):
            fail("conflict", "{} installs the same files as {}: uninstall it first.".format(rival, name))
        same = name in there and there[name][0] == package["version"] and not package["exact"]
        if not (same or (keeps_torch and package["with_torch"])):
            wanted.append(fetch(location, package["vendor"]))
            tools += ["--find-links=" + os.path.dirname(fetch(tool)) for tool in package["tools"]]
            if name in there:
                forget(there[name][1])
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-cache-dir", "--force-reinstall"]
    quiet = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if wanted and subprocess.call([*pip, *tools, *wanted], env=dict(os.environ, **quiet)):
        fail("environment-unwritable", "pip could not install the locked files; its reason is above.", 3)
    check(job, on_gpus=False)
    copy = os.path.join(sysconfig.get_path("scripts"), "wheelfit-check")
    shutil.copyfile(sys.argv[0], copy + ".pyz")
    with open(copy, "wb") as file:
        file.write(os.fsencode('#!/bin/sh\nexec {} -B {}.pyz "$@"\n'.format(*map(shlex.quote, (sys.executable, copy)))))
    os.chmod(copy, 0o755)


def main() -> None:
    with zipfile.ZipFile(sys.argv[0]) as archive:
        job = json.loads(archive.read("job.json").decode())
    words = sys.argv[1:]
    if words[:1] == ["install"]:
        return install(job, words[1:])
    serve(words)
    options, command = (words[: words.index("--")], words[words.index("--") + 1 :]) if "--" in words else (words, [])
    if options not in ([], ["--require-gpu"], ["--allow-no-gpu"]):
        fail("bad-input", "usage: wheelfit-check [--require-gpu | --allow-no-gpu] [-- COMMAND...]", 2)
    expected = bool(job["torch"] and job["torch"]["gpu"])
    check(job, on_gpus=True, required=options == ["--require-gpu"] or (expected and not options))
    if command:
        sys.stderr.flush()
        try:
            os.execvp(command[0], command)
        except OSError as error:
            fail("bad-input", "{} cannot be run: {}.".format(command[0], error.strerror), 127)
    return None


if __name__ == "__main__":
    main()
