"""A conda that answers in this process, from a channel in memory. tests/lab/test_conda_forge.py uses the real one."""

import json
import subprocess
from pathlib import Path

from packaging.version import Version

from wheelfit.request.match_spec import parse_match_spec

SITE = "lib/python3.10/site-packages"


class Conda:
    def __init__(self, monkeypatch):
        self.builds, self.commands = [], []
        self.can_download = True
        self.add("python", "3.10.14")
        monkeypatch.setattr("wheelfit.target.conda.program", lambda: "micromamba")
        monkeypatch.setattr("wheelfit.target.conda._run", self._run)

    def add(self, name, version, files=None, depends=()):
        row = {"name": name, "version": version, "build": "0", "depends": list(depends), "size": 5_000_000}
        self.builds.append((row, files or {}))

    def add_python(self, name, version, depends=(), code=""):
        files = {f"{SITE}/{name}/__init__.py": code, f"{SITE}/{name}-{version}.dist-info/METADATA": ""}
        self.add(name, version, files, ["python", *depends])

    def _solve(self, specs):
        chosen = {}
        for spec in map(parse_match_spec, specs):
            builds = [b for b in self.builds if b[0]["name"] == spec.name and b[0]["version"] in spec.versions]
            if not builds:
                return None
            if spec.name not in chosen:
                chosen[spec.name] = max(builds, key=lambda build: Version(build[0]["version"]))
                specs += chosen[spec.name][0]["depends"]
        return list(chosen.values())

    def _run(self, words, timeout):
        self.commands.append(words)
        specs = [word for word in words[words.index("conda-forge") + 1 :] if not word.startswith("-")]
        chosen = self._solve(specs)
        if chosen is None:
            return subprocess.CompletedProcess(words, 1, '{"success": false}', "")
        if "--dry-run" in words:
            return subprocess.CompletedProcess(words, 0, json.dumps({"actions": {"LINK": [b[0] for b in chosen]}}), "")
        prefix = Path(words[words.index("-p") + 1])
        for row, files in chosen:
            record = json.dumps(row | {"files": list(files)})
            for name, text in (files | {f"conda-meta/{row['name']}-{row['version']}-0.json": record}).items():
                (prefix / name).parent.mkdir(parents=True, exist_ok=True)
                (prefix / name).write_text(text)
                (prefix / name).chmod(0o755)
        if self.can_download:
            return subprocess.CompletedProcess(words, 0, "", "")
        return subprocess.CompletedProcess(words, 1, "", "Download error")
