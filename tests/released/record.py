"""Wrote ``data/``, as ``python -m tests.released.record`` with 0.1.0 installed. It is of no use with any other."""

import base64
import json
import re
import stat
import sys
import tempfile
from pathlib import Path

import wheelfit
from tests.released.inputs import make_inputs
from tests.released.observe import ACME, ELSEWHERE, MAPS, STORIES, describe, json_type, outcome, tell, walk
from tests.released.stored import DATA, Site, sha256, site_in
from tests.support.server import serving
from tests.support.world import run
from wheelfit.cli.main import COMMANDS, parser_for

# The real program, killed just before it renames a new file into the place given.
KILLED = """
import os, sys
place = sys.argv.pop(1)
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).endswith(place) and os.kill(os.getpid(), 9))
from wheelfit.cli.main import run
run()
"""


def save(name, value):
    """One line for each entry, down to a depth at which they are short."""

    def text(value, indent):
        flat = json.dumps(value)
        if not isinstance(value, dict) or "mode" in value or len(flat) < 100:
            return flat
        rows = (f"{indent} {json.dumps(key)}: {text(item, indent + ' ')}" for key, item in value.items())
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"

    (DATA / name).write_text(text(value, "") + "\n")


def general(site, text):
    for placeholder, value in site.placeholders.items():
        text = re.sub(rf"(?<![\d.]){re.escape(value)}(?!\d)", placeholder, text)
    return text


def tree(site, *patterns, times=False):
    keys = {sha256(url.encode()): url for url in (site.server.url + seen.path for seen in site.server.seen)}
    found = {}
    for path in sorted({path for pattern in patterns for path in site.folder.glob(pattern)}):
        place, entry = general(site, str(path.relative_to(site.folder))), {}
        if path.is_dir():
            if not any(path.iterdir()):
                found[f"{place}/"] = {"mode": f"{stat.S_IMODE(path.stat().st_mode):o}"}
            continue
        data = path.read_bytes()
        if data[:64] == sha256(data[65:]).encode():
            entry, data = {"note": True}, data[65:]
            entry |= {"key": general(site, keys[path.name])} if path.name in keys else {}
        entry |= {"mode": f"{stat.S_IMODE(path.stat().st_mode):o}"}
        entry |= {"mtime": path.stat().st_mtime_ns} if times else {}
        if data.isascii() and b"\0" not in data:
            found[place] = entry | {"text": general(site, data.decode())}
        else:
            found[place] = entry | {"base64": base64.b64encode(data).decode()}
    return found


def inputs(folder):
    (folder / "served").mkdir(parents=True)
    with serving(folder / "served") as server:
        make_inputs(site := Site(folder, server))
        found = tree(site, "**/*")
        save("inputs.json", {p: entry for p, entry in found.items() if not p.startswith("env/") or "/torch" in p})


def interface(folder):
    commands = {
        name: {" ".join(a.option_strings): a.nargs != 0 for a in parser_for(name).actions if a.option_strings}
        for name in COMMANDS
    }
    save("commands.json", commands)
    save("api.json", {name: describe(getattr(wheelfit, name)) for name in wheelfit.__all__})
    save("exit-codes.json", {cause.value: cause.exit_code for cause in wheelfit.Cause})
    results, types, always = {}, {}, {}
    for story in STORIES:
        with site_in(folder / story) as site:
            results[story] = dict(tell(site, story))
    for result in (result for told in results.values() for result in told.values()):
        for path, value in walk(result.json):
            types.setdefault(path, set()).add(json_type(value))
            if isinstance(value, dict) and path not in MAPS:
                always[path] = [key for key in always.get(path, value) if key in value]
    save("json.json", {"keys": always, "types": {path: sorted(types[path]) for path in sorted(types)}})
    usual = {f"{path}.{key}".lstrip(".") for path, keys in always.items() for key in keys} | {""}

    def step(result):
        paths = {path for path, _ in walk(result.json) if not path.startswith(("findings", "target.gpus"))}
        return outcome(result) | {"has": sorted(paths - usual)}

    save("stories.json", {story: {line: step(r) for line, r in told.items()} for story, told in results.items()})


def locks_and_targets(folder):
    with site_in(folder) as site:
        commands = {
            "pylock.toml": "-r requirements.txt -c constraints.txt plain ./wheels/local_wheel-1.0-py3-none-any.whl "
            f"-e ./checkout git+file://{folder}/repository --gpu T4",
            "pylock.described.toml": f"pyproject.toml --extra see --group dev --pre {ELSEWHERE} --gpu H100 "
            "--driver 535.104 --torch-backend cu121",
        }
        for name, words in commands.items():
            site.wheelfit("lock", "-o", name, *f"{words} {ACME}".split())
            (DATA / name).write_text(general(site, (folder / name).read_text()))
        described = f"--torch 2.1.2+cu118 --cxx11-abi no --glibc 2.31 --gpu A100 --driver 525.60.13 {ELSEWHERE}"
        targets = {
            "target-described.json": site.wheelfit("env", *described.split()).out,
            "target-nodes.json": site.wheelfit("env", "--gpu", "T4", "--driver", "535.104").out
            + site.wheelfit("env", "--gpu", "H100", "--driver", "550.54", SLURM_STEP_NUM_TASKS=2).out,
        }
        for name, text in targets.items():
            (DATA / name).write_text(general(site, text))


def journals(folder):
    with site_in(folder) as site:
        site.have("acme-lite", "1.0", files={"acme_ops/__init__.py": "lite = True\n", "acme_ops/lite/only.py": ""})
        site.have("acme-data", "1.0", files={"acme_data/__init__.py": "old = True\n", "acme_data/run.so": "runs"})
        (site.site / "acme_data/__init__.py").chmod(0o600)
        patterns = [f"env/lib/*/*/{start}*{rest}" for start in ("acme", ".wheelfit") for rest in ("", "/**/*")]
        patterns, install = [*patterns, "env/bin/acme*"], ["install", "acme-ops", *ACME.split()]
        save("env-before.json", tree(site, *patterns, times=True))
        site.wheelfit(*install)
        save("env-finished.json", tree(site, *patterns, times=True))
        site.wheelfit("undo")
        run(
            [sys.executable, "-c", KILLED, "acme_data-2.0.dist-info/METADATA", *install], site.variables, -9, cwd=folder
        )
        save("env-interrupted.json", tree(site, *patterns, times=True))


def cache(folder):
    with site_in(folder) as site:
        site.wheelfit("install", "acme-ops", "plain", *ACME.split())
        site.wheelfit("undo")
        site.wheelfit("build", "./source", *ACME.split())
        save("cache.json", {p: entry for p, entry in tree(site, "cache/**/*").items() if "/logs/" not in p})


if __name__ == "__main__":
    assert wheelfit.__version__ == "0.1.0"
    with tempfile.TemporaryDirectory() as scratch:
        for part in inputs, interface, locks_and_targets, journals, cache:
            part(Path(scratch, part.__name__))
