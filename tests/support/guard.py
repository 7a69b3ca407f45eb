"""Holds every command that a test runs to its promise: it changes what it was asked to change, and nothing else.

The guard watches a whole folder: the project, the home folder, a second environment, and the packages outside the plan.
It plants files that look like wheelfit's own, and a secret that must be in nothing that a command writes or prints.
"""

import base64
import csv
import json
import os
import re
import stat
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

USER, SECRET = "reader", "planted-8f3a1c77e2d94b05"
_SPELLINGS = (SECRET.encode(), base64.b64encode(f"{USER}:{SECRET}".encode()))
_LARGEST_SEARCHED = 4 << 20
_CACHES = ("wheelfit-v1", "wheelfit-built-v1")
_SITE = "other-env/lib/python3.11/site-packages"
DECOYS = (
    ".wheelfit/pending/journal.json",
    ".0123456789abcdef.tmp",
    "src/.mine/notes.txt",
    "cache/mine.txt",
    "cache/wheelfit-v1.old/files/mine",
    "home/.local/share/wheelfit/mine.txt",
    "other-env/pyvenv.cfg",
    f"{_SITE}/lib/__init__.py",
    f"{_SITE}/lib-0.dist-info/RECORD",
    f"{_SITE}/.wheelfit/pending/old/0",
)
# What a backend writes into a folder that it builds, and where wheelfit puts an editable extension's libraries.
_BUILD_OUTPUT = re.compile(r"\.egg-info(/|$)|/build(/|$)|\.so$|/__pycache__(/|$)")
_CHANGES_ENVIRONMENTS = ("install", "sync", "add", "remove", "setup", "undo")


class Guard:
    def __init__(self, folder, unwatched=()):
        self.folder, self._unwatched = Path(folder), {str(path) for path in unwatched}
        self._allowed = []
        for name in DECOYS:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text("mine\n")

    def allow(self, *patterns):
        """Let commands write these paths, which start at the folder: the marks that a test's own packages leave."""
        self._allowed += [f"{self.folder}/{pattern}" for pattern in patterns]

    def run(self, words, variables, command):
        """Return ``command()``, which runs wheelfit with these arguments in the folder."""
        words, before = [*map(str, words)], self._state()
        owned_before = {site: _records(site) for site in _sites(before)} if _may_install(words) else {}
        result = command()
        after = self._state()
        changed = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
        assert SECRET not in result.out + result.err, "the secret was printed"
        assert [path for path in changed if _holds_the_secret(path)] == []
        rules = _Rules(self.folder, words, variables, result, before, after, owned_before)
        unasked = [path for path in changed if not (self._is_allowed(path) or rules.allow(path))]
        assert unasked == [], f"wheelfit {' '.join(words)} also changed {unasked[:10]}"
        return result

    def verify_the_end(self):
        """Check what can be checked of commands that ran in the background, or in the test's own process."""
        lasting = (
            self.folder / name for name in DECOYS if not name.startswith(("cache/", "src/"))
        )  # tests empty those
        assert [path for path in lasting if path.read_text() != "mine\n"] == []
        assert [path for path in self._state() if _holds_the_secret(path)] == []

    def _is_allowed(self, path):
        return any(fnmatch(path, pattern) or fnmatch(path, f"{pattern}/*") for pattern in self._allowed)

    def _state(self):
        """Return each path's mode, and for a file also what changes when it is written or replaced."""
        found, folders = {}, [str(self.folder)]
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in (entry for entry in entries if entry.path not in self._unwatched):
                    status = entry.stat(follow_symlinks=False)
                    is_folder = stat.S_ISDIR(status.st_mode)
                    found[entry.path] = status.st_mode, *(() if is_folder else (status.st_size, status.st_mtime_ns))
                    folders += [entry.path] if is_folder else []
        return found


class _Rules:
    """What one command may change."""

    def __init__(self, folder, words, variables, result, before, after, owned_before):
        self._folder, self._words, self._before, self._after = folder, words, before, after
        self._report = {}
        with suppress(ValueError):
            self._report = json.loads(result.out) if "--json" in words else {}
        self._installs = _may_install(words)
        self._prefixes = [*self._targets(variables)] if self._installs else []
        self._outputs = [] if "--dry-run" in words else [*self._named_outputs()]
        is_recovery = any(
            path.endswith(".wheelfit/pending/journal.json") and _is_below(path, self._prefixes) for path in before
        )
        self._keeps_changes = result.code == 0 or self._report.get("changed") or is_recovery
        sites = [site for site in {*owned_before, *_sites(after)} if _is_below(site, self._prefixes)]
        self._may_go, self._may_come = set(), set()
        for site in sites if self._keeps_changes else ():
            old, new = owned_before.get(site, {}), _records(site)
            planned = self._planned(old, new) if is_recovery or not self._report else self._in_the_report()
            self._may_go |= {path for name in planned for path in old.get(name, ())}
            self._may_come |= {path for name in planned for path in new.get(name, ())}
        # These put files back, or leave them, that no RECORD need list.
        self._is_unlisted = is_recovery or words[:1] == ["undo"] or "conflict" in words

    def allow(self, path):
        if any(part in _CACHES for part in path.split("/")):
            return True
        is_a_new_folder = path not in self._before and stat.S_ISDIR(self._after[path][0])
        if is_a_new_folder and (_is_below(path, self._prefixes) or any(map(_below(path), self._after))):
            return True  # its files are judged
        if any(fnmatch(path, output) or _is_below(path, [output]) for output in self._outputs):
            return True
        if _is_below(path, self._prefixes):
            return self._allow_in_environment(path)
        return self._installs and bool(_BUILD_OUTPUT.search(path.removeprefix(str(self._folder))))

    def _allow_in_environment(self, path):
        prefix = next(prefix for prefix in self._prefixes if _is_below(path, [prefix]))
        if "/.wheelfit" in path.removeprefix(prefix) or _is_below(path, [f"{prefix}/src"]):
            return True
        if not self._keeps_changes:
            return False
        if f"{prefix}/pyvenv.cfg" in self._after.keys() - self._before.keys():
            return path not in self._before
        if path in self._may_go or path.endswith("/easy-install.pth") or self._is_unlisted:
            return True
        if path not in self._before:
            return path in self._may_come
        if path.endswith(".pyc"):
            return re.sub(r"/__pycache__/([^/.]+)[^/]*$", r"/\1.py", path) in self._may_go
        is_gone = path not in self._after
        return (is_gone and stat.S_ISDIR(self._before[path][0])) or any(map(_below(path), self._may_go))

    def _in_the_report(self):
        return {_canonical(row["name"]) for row in self._report["packages"] if row["action"] not in ("keep", None)}

    def _planned(self, old, new):
        """With no report, take the packages whose metadata has changed."""
        paths = ((name, path) for records in (old, new) for name in records for path in records[name])
        metadata = ((name, path) for name, path in paths if "-info" in path or path.endswith(".egg-link"))
        return {name for name, path in metadata if self._before.get(path) != self._after.get(path)}

    def _targets(self, variables):
        if "--user" in self._words:
            yield f"{variables['HOME']}/.local"
        elif executable := (self._report.get("target") or {}).get("executable"):
            yield str(Path(re.sub("^~", lambda _: variables["HOME"], executable)).parents[1])  # check hides the home
        elif named := self._value("--venv") or self._value("--python", "-p"):
            yield re.sub(r"/bin/python[^/]*$", "", named)
        elif self._words[0] != "setup" and (active := variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX")):
            yield str(active)
        if self._words[0] == "setup":
            yield from (os.path.dirname(path) for path in self._after if path.endswith("/.venv/pyvenv.cfg"))

    def _named_outputs(self):
        verb = self._words[0] if self._words else ""
        locks = verb in ("lock", "add", "remove") or (verb == "sync" and "--fix" in self._words)
        if locks and "--check" not in self._words:
            yield from (f"{self._folder}/{pattern}" for pattern in ("*pylock*.toml", "*wheels/*.whl"))
        if verb in ("add", "remove") or "--write" in self._words:
            yield f"{self._folder}/*pyproject.toml"
        if verb == "export" and "dockerfile" in self._words:
            yield self._value("--dir") or f"{self._folder}/docker"
        if verb == "mirror":
            yield os.path.normpath(self._folder / self._words[1])
        if verb in ("lock", "build") and (output := self._value("-o", "--output")):
            yield output

    def _value(self, *options):
        """Return the last value of an option, as an absolute path."""
        values = [value for option, value in zip(self._words, self._words[1:], strict=False) if option in options]
        return os.path.normpath(self._folder / values[-1]) if values else None


def _may_install(words):
    return bool(words) and (words[0] in _CHANGES_ENVIRONMENTS or "--fix" in words) and "--dry-run" not in words


def _is_below(path, folders):
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def _below(folder):
    return lambda path: path.startswith(f"{folder}/")


def _sites(state):
    return [path for path in state if path.endswith("/site-packages")]


def _canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def _records(site):
    """Return the files of each package, by its own list and by conda's. This shares no code with wheelfit."""
    found = {}
    condas = list(_conda_records(Path(site).parents[2]))
    for info in (*Path(site).glob("*-info"), *Path(site).glob("*.egg*")):
        files = found.setdefault(_canonical(re.split(r"-|\.egg", info.name)[0]), set())
        files |= {str(info), *map(str, info.rglob("*"))} if info.is_dir() else {str(info)}
        for listing, root in ((info / "RECORD", site), (info / "installed-files.txt", info)):
            with suppress(OSError, csv.Error):
                rows = csv.reader(listing.read_text("utf-8", "replace").splitlines())
                files |= {os.path.normpath(f"{root}/{row[0]}") for row in rows if row}
        own = (str(info), f"{info}/METADATA", f"{info}/PKG-INFO")
        files |= {path for paths in condas if not paths.isdisjoint(own) for path in paths}
    return found


def _conda_records(prefix):
    for record in prefix.glob("conda-meta/*.json"):
        with suppress(ValueError, KeyError):
            yield {f"{prefix}/{name}" for name in json.loads(record.read_bytes())["files"]}


def _holds_the_secret(path):
    with suppress(OSError):
        if SECRET in path or (os.path.isfile(path) and os.path.getsize(path) < _LARGEST_SEARCHED):
            data = os.fsencode(path) + Path(path).read_bytes()
            return any(spelling in data for spelling in _SPELLINGS)
    return SECRET in path
