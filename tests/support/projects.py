"""Folders and git repositories that the real setuptools builds."""

import importlib.metadata
import os
import subprocess

OWN_TOOLS = "--no-build-isolation"


def lend_setuptools(site, folder):
    """Put the tests' own setuptools on an environment's path, as a parent environment would."""
    dist = importlib.metadata.distribution("setuptools")
    folder.mkdir(exist_ok=True)
    for top in {file.parts[0] for file in dist.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(dist.locate_file(top))
    (site / "lent.pth").write_text(f"{folder}\n")


def publish_setuptools(world):
    """Put the tests' own setuptools on the index, for builds that are isolated."""
    dist = importlib.metadata.distribution("setuptools")
    names = (file for file in dist.files if file.suffix != ".pyc" and "tests" not in file.parts)
    files = {str(file): file.read_binary() for file in names if ".dist-info" not in str(file)}
    world.publish("setuptools", dist.version, files=files, entry_points=dist.read_text("entry_points.txt"))
    world.publish("wheel", "1.0", files={"not_needed.py": ""})


def setup_py(name="lib", version="1.0", prelude="", **more):
    arguments = ", ".join(f"{key}={value!r}" for key, value in {"name": name, "version": version, **more}.items())
    return f"{prelude}\nfrom setuptools import setup\nsetup({arguments})\n"


def write_files(folder, files):
    """A value of None deletes its file."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    variables = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_OPTIONAL_LOCKS": "0"}
    done = subprocess.run(["git", *who, *map(str, words)], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files=(), tag=None):
    """Commit all that is in a folder, and return the commit."""
    write_files(folder, dict(files))
    if not (folder / ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", tag or "Change it")
    if tag:
        git(folder, "tag", tag)
    return git(folder, "rev-parse", "HEAD")
