"""Installing a CUDA torch, with the flush and the verification timed apart. It needs 20 GB of disk.

Each is timed against a copy of the source without it. No op is run: importing torch takes more memory than the bar.
"""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from typing import NamedTuple

from benchmarks.tools import BIN, copy_source, say, switch_off

TORCH = "torch==2.14.1"
# A child starts with its parent's peak memory, so it is measured from a small process in between.
USAGE = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
open(sys.argv[1], "w").write(json.dumps([used.ru_utime + used.ru_stime, used.ru_maxrss / 1024]))
"""
FLUSH = [
    ("transaction/run.py", "Flush(journal.new_files, journal.changed_folders)", "Flush([], [])"),
    ("install/flush.py", 'sys.platform == "linux"', "False"),
]
VERIFICATION = [
    ("network/downloads.py", "self.digest.update(data)", "pass"),
    ("network/downloads.py", "transfer.digest.hexdigest()", "link.sha256"),
    ("network/cache.py", "sha256_of(path) == sha256 and ", ""),
    ("install/unpacked.py", "    left = member.size\n", "    if not destination: return\n    left = member.size\n"),
]
SOURCES = {"whole": [], "no flush": FLUSH, "neither": FLUSH + VERIFICATION}


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


class Installs:
    """Runs installs into a new venv, and keeps their costs by job and by tool."""

    def __init__(self, bench):
        self.bench = bench
        self.costs = defaultdict(list)
        self.sources = {}
        for name, edits in SOURCES.items():
            self.sources[name] = copy_source(bench.folder / name)
            for edit in edits:
                switch_off(self.sources[name], *edit)
            compileall.compile_dir(self.sources[name], quiet=1)

    def cache_of(self, tool):
        return self.bench.folder / "cache" / ("UV" if tool == "uv" else "WHEELFIT")

    def run(self, job, tool, *options):
        """``tool`` is uv, or a key of ``SOURCES``."""
        command = [BIN / "uv", "pip", "install"]
        variables = {}
        if tool != "uv":
            command = [sys.executable, "-m", "wheelfit", "install", "--no-check"]
            variables = {"PYTHONPATH": str(self.sources[tool])}
        python = self.bench.fresh(False, None)
        if job == "cold":
            shutil.rmtree(self.cache_of(tool), ignore_errors=True)
        os.sync()  # or this run would wait for what the last one has left unwritten
        usage = self.bench.folder / "usage.json"
        measured = [sys.executable, "-c", USAGE, usage, *command, TORCH, "--python", python, *options]
        seconds = self.bench.run(*measured, **variables)
        self.costs[job, tool].append(Cost(seconds, *json.loads(usage.read_text())))

    def median(self, job, tool):
        return Cost(*map(statistics.median, zip(*self.costs[job, tool], strict=True)))


def gigabytes_in(folder):
    """du counts a file once, however many links to it a cache holds."""
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e9


def large(bench):
    installs = Installs(bench)
    installs.run("filling the server's copy", "uv")
    for _ in range(bench.runs):
        for tool in ("uv", *SOURCES):
            installs.run("cold", tool)
        installs.run("warm", "uv", "--link-mode", "copy")
        for tool in SOURCES:
            installs.run("warm", tool)
        ours, uvs = (gigabytes_in(installs.cache_of(tool)) for tool in ("whole", "uv"))
        installs.run("filling the cache", "no flush", "--link-mode", "hardlink")
        for tool in ("uv", *SOURCES):
            installs.run("warm, hard links", tool, "--link-mode", "hardlink")
    jobs = {"cold": ("uv", 1.25), "warm": ("uv, copying", 1.25), "warm, hard links": ("uv", 2)}
    for job, (peer, bar) in jobs.items():
        uv, whole, unflushed, bare = (installs.median(job, tool) for tool in ("uv", *SOURCES))
        say(f"a CUDA torch, {job}", whole.seconds, peer, uv.seconds, bar)
        say("  without flush and verification", bare.seconds, peer, uv.seconds, bar)
        say("  the same, in CPU time", bare.cpu, peer, uv.cpu, bar)
        for part, more, less in ("the flush", whole, unflushed), ("the verification", unflushed, bare):
            print(f"  {part:36} {more.seconds - less.seconds:6.2f} s, and {more.cpu - less.cpu:.2f} s of CPU")
    say("its memory, cold", installs.median("cold", "whole").megabytes, "the limit", 300, 1, "MB")
    say("the cache, by default", ours, "uv", uvs, 1.2, "GB")
