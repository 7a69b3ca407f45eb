"""wheelfit beside uv, pip and mim on the lab: ``python -m benchmarks [--runs N] [JOB...]``. Needs micromamba and gcc.

Each figure is the median of interleaved runs, after one that fills the server's copy of the index.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.large import large
from benchmarks.network import Network
from benchmarks.resolving import growing, planning, refusing
from benchmarks.tools import BIN, copy_source, say, switch_off
from tests.lab import lab
from tests.support.projects import write_files
from tests.support.wheels import make_wheel, write_wheel
from wheelfit.catalog.load import load_catalog
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.subjects import subjects_among
from wheelfit.inside.proof_steps import steps_for
from wheelfit.survey.extras import Hardware
from wheelfit.survey.survey import Survey
from wheelfit.target.detect import detect

PAGE = f"{lab.MM}/cpu/torch1.13.0"
PINS = ["mmcv-full==1.7.1", "numpy<2", "yapf<=0.40.1", "setuptools<82"]


class Bench:
    def __init__(self, folder, runs, tricks):
        self.folder = folder
        self.runs = runs
        self.tricks = tricks
        shutil.copytree(lab.build_site(), folder / "site", copy_function=os.link)
        self.network = Network(folder / "site", lab.HOME / "cache")
        url = self.network.url
        self.variables = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": f"{url}/simple",
            "PIP_TRUSTED_HOST": "127.0.0.1",
            "UV_DEFAULT_INDEX": f"{url}/simple",
            "UV_NO_CONFIG": "1",
            "WHEELFIT_MIRROR": url,
            "MMCV_BASE_URL": f"{url}/download.openmmlab.com",
            **{f"{tool}_CACHE_DIR": str(folder / "cache" / tool) for tool in ("PIP", "UV", "WHEELFIT")},
        }

    def run(self, *command, code=0, **variables):
        """Run a command, and return the seconds that it took."""
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), env=self.variables | variables, capture_output=True, text=True)
        if done.returncode != code:
            raise SystemExit(f"{command} ended with {done.returncode}:\n{done.stderr[-3000:]}")
        return time.perf_counter() - started

    def medians(self, jobs, runs=None):
        """Return the median result of each job. The jobs take turns, and the first round does not count."""
        rounds = [{name: job() for name, job in jobs.items()} for _ in range(1 + (runs or self.runs))]
        return {name: statistics.median(times[name] for times in rounds[1:]) for name in jobs}

    def fresh(self, cold, name="torch1.13-cpu"):
        """Return the Python of a new copy of a lab environment, or of an empty venv. ``cold`` empties the caches."""
        shutil.rmtree(self.folder / "env", ignore_errors=True)
        if cold:
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
        if name:
            return lab.copy_env(name, self.folder / "env")
        self.run(lab.base_env("torch1.13-cpu") / "bin/python", "-m", "venv", "--without-pip", self.folder / "env")
        return self.folder / "env/bin/python"

    @contextmanager
    def throttled(self):
        """Slow the network down to 100 Mbit and 30 ms for the block."""
        self.network.rate = 100e6
        self.network.latency = 0.03
        try:
            yield
        finally:
            self.network.rate = None
            self.network.latency = 0


def proof(bench):
    """Return the ops and imports that pass in wheelfit's check of mmcv-full, as a script for the other tools."""
    python = bench.fresh(cold=True)
    command = [BIN / "wheelfit", "install", "mmcv-full", "--python", python, "--json"]
    checks = json.loads(subprocess.run(command, env=bench.variables, capture_output=True, check=True).stdout)["checks"]
    target = detect(python)
    subjects = subjects_among({check["package"] for check in checks}, ["mmcv-full"], target, load_catalog())
    steps = steps_for([subject.checklist for subject in subjects], TargetInstallation(target, load_catalog()))
    passed = [check["op"] for check in checks if check["status"] == "passed"]
    steps = [step for step in steps if step.label in passed]
    assert [step.label for step in steps] == passed
    lines = ["import torch", "device = 'cpu'"]
    lines.append("def tensor(data, dtype=torch.float32): return torch.tensor(list(data), dtype=dtype)")
    return "\n".join([*lines, *(step.code for step in steps)])


def install(bench):
    """The peers get the right page and pins, and then run the same proof."""
    script = proof(bench)
    page = f"{bench.network.url}/{PAGE}/index.html"
    tools = bench.folder / "mim"
    base = lab.base_env("torch1.13-cpu") / "bin/python"
    pip = [base, "-m", "pip", "install", "--target", tools]
    bench.run(*pip, "--no-deps", "openmim")  # aside, and without what only its other commands need
    bench.run(*pip, "click", "colorama", "model-index", "pandas", "numpy<2", "rich", "tabulate", "setuptools<70")
    for info in tools.glob("[!c]*.dist-info"):  # click reads its own; or pip would take them for installed
        shutil.rmtree(info)
    mim = f"import sys; sys.path.insert(0, {str(tools)!r}); from mim.cli import cli; cli()"
    commands = {
        "wheelfit": lambda python: [BIN / "wheelfit", "install", "mmcv-full", "--python", python],
        "uv": lambda python: [BIN / "uv", "pip", "install", "--python", python, "-f", page, *PINS],
        "pip": lambda python: [python, "-m", "pip", "install", "-f", page, *PINS],
        "mim": lambda python: [python, "-c", mim, "install", *PINS],
    }

    def timed(tool, cold):
        python = bench.fresh(cold)
        seconds = bench.run(*commands[tool](python))
        if tool != "wheelfit":
            seconds += bench.run(python, "-c", script)
        return seconds

    for job, cold in ("install, loopback, cold", True), ("install, loopback, warm", False):
        times = bench.medians({tool: partial(timed, tool, cold) for tool in commands})
        for peer, bar in ("uv", 1.25), ("pip", 0.5), ("mim", 0.5):
            say(job, times["wheelfit"], f"{peer} + proof", times[peer], bar)


def throttled(bench):
    """The same, cold, over a link like an office's."""
    script = proof(bench)
    page = f"{bench.network.url}/{PAGE}/index.html"

    def ours():
        return bench.run(BIN / "wheelfit", "install", "mmcv-full", "--python", bench.fresh(cold=True))

    def uvs():
        python = bench.fresh(cold=True)
        seconds = bench.run(BIN / "uv", "pip", "install", "--python", python, "-f", page, *PINS)
        return seconds + bench.run(python, "-c", script)

    with bench.throttled():
        times = bench.medians({"wheelfit": ours, "uv": uvs})
    say("install, 100 Mbit and 30 ms, cold", times["wheelfit"], "uv + proof", times["uv"], 0.85)


def looking(bench):
    python = bench.fresh(cold=True)
    jobs = {"env": 0.25, "find mmcv-full": 0.5, "install mmcv-full --dry-run": 0.5}
    commands = {job: [BIN / "wheelfit", *job.split(), "--python", python] for job in jobs}
    commands["torch"] = [python, "-c", "import torch"]
    times = bench.medians({job: partial(bench.run, *words) for job, words in commands.items()}, 3 * bench.runs)
    for job, bar in jobs.items():
        say(job, times[job], "import torch", times["torch"], bar)


def rejecting(bench):
    """torch 1.13's mmcv-full under the page of torch 2.1, with 100 MB more in its library, as GPU code would be."""
    wheel = next((bench.folder / "site" / lab.MM / "cpu/torch2.1.0").glob("mmcv_full*"))
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if not name.endswith("RECORD")}
    wheel.unlink()
    for name in members:
        if name.endswith(".so"):
            members[name] += os.urandom(10**8)
    write_wheel(wheel, members)
    python = bench.fresh(True, "torch2.1-cpu")
    bench.network.sent = 0
    bench.run(BIN / "wheelfit", "install", "mmcv-full", "--python", python, code=1)
    say(
        "rejecting a wheel for another torch",
        bench.network.sent / 1e6,
        "its size",
        wheel.stat().st_size / 1e6,
        0.1,
        "MB",
    )


def resolving(bench):
    """CPU time. Each tool's time to plan one package counts as its start."""
    python = bench.fresh(True, None)
    tools = {"wheelfit": [BIN / "wheelfit", "install"], "uv": [BIN / "uv", "pip", "install"]}

    def cpu(tool, request, cold):
        if cold:
            shutil.rmtree(bench.folder / "cache" / tool.upper(), ignore_errors=True)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        bench.run(*tools[tool], *request.split(), "--dry-run", "--python", python)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def both(request, cold=False):
        runs = 1 if cold else None
        return bench.medians({tool: partial(cpu, tool, request, cold) for tool in tools}, runs)

    start = both("six")
    times = both("jupyter pandas matplotlib scikit-learn")
    say("resolving over 100 packages", times["wheelfit"] - start["wheelfit"], "uv", times["uv"] - start["uv"], 2)
    for request in ("boto3 aiobotocore", "aiobotocore boto3"):
        for cache in ("cold", "warm"):
            times = both(request, cache == "cold")
            say(f"{request}, {cache}", times["wheelfit"], "uv", times["uv"], 1)


def syncing(bench):
    python = bench.fresh(cold=True)
    lock = bench.folder / "pylock.toml"
    bench.run(BIN / "wheelfit", "lock", "mmcv-full", "--python", python, "-o", lock)
    jobs = {
        "sync": [BIN / "wheelfit", "sync", lock, "--no-check", "-p", python],
        "torch": [python, "-c", "import torch"],
    }
    times = bench.medians({job: partial(bench.run, *words) for job, words in jobs.items()}, 3 * bench.runs)
    say("sync with nothing to do", times["sync"], "import torch", times["torch"], 0.5)


def setting_up(bench):
    """Time a second ``setup``, which has nothing to change, without its proof."""
    python = bench.fresh(cold=True)
    root = bench.folder / "paper"
    layer = "import torch\nfrom mmcv.ops import nms\n" + "".join(
        f"def f{n}(x):\n    return x + {n}\n" for n in range(150)
    )
    files = {f"paper/layer{number}.py": layer for number in range(100)} | {
        "paper/__init__.py": "".join(f"from . import layer{number}\n" for number in range(100)),
        "README.md": "```\npython demo.py\npython train.py\n```\n",
        "demo.py": "import einops, paper\n",
        "train.py": "import tqdm, paper\n",
        "requirements.txt": "mmcv-full\n",
    }
    write_files(root, files)
    command = [BIN / "wheelfit", "setup", root, "--python", python]
    bench.run(*command)
    jobs = {"whole": command, "no proof": [*command, "--no-check"]}
    times = bench.medians({job: partial(bench.run, *words) for job, words in jobs.items()})
    say("a second setup", times["whole"], "its proof + 2 s", times["whole"] - times["no proof"] + 2, 1)


def scaling(bench):
    """Ten times the links, packages or files should take about ten times as long, at most."""

    def site(label, links=0, packages=0, files=0):
        folder = bench.folder / "site" / label
        modules = {f"top/m{n // 50}/f{n}.py": f"x = {n}" for n in range(files)}
        others = [f"p{n}" for n in range(packages)]
        older = [f"top-0.{n}-py3-none-any.whl" for n in range(links)]
        for name in ("top", *others):
            requires = others if name == "top" else ()
            wheel = make_wheel(folder / name, name, "1.0", requires, modules or None)
            page = "".join(f'<a href="{file}">{file}</a>\n' for file in (wheel.name, *older))
            (folder / name / "index.html").write_text(page)
        return f"{bench.network.url}/{label}"

    def timed(index):
        return bench.run(BIN / "wheelfit", "install", "top", "-i", index, "--python", bench.fresh(True, None))

    for kind, count in ("links", 5000), ("packages", 50), ("files", 3000):
        jobs = {size: partial(timed, site(f"{kind}{size}", **{kind: size})) for size in (count, 10 * count)}
        times = bench.medians(jobs, 1)
        say(f"{10 * count} {kind}", times[10 * count], f"{count} {kind}", times[count], 12)


def surveying(bench):
    """The survey of a repository with 200,000 data files, in three layouts, in CPU time. The bar is two seconds."""
    layouts = {
        "in one folder": "coco/{}.jpg".format,
        "in 1,000 folders": lambda n: f"imagenet/{n % 1000}/{n}.JPEG",
        "beside the code": "slurm-{}.out".format,
    }
    root = bench.folder / "repository"

    def timed():
        started = time.process_time()
        found = Survey(root, catalog).repository(hardware)
        assert found.files == [root / "requirements.txt"]
        return time.process_time() - started

    catalog = load_catalog()
    hardware = Hardware(detect(Path(sys.executable)), catalog.torches)
    for label, name_of in layouts.items():
        for name in ("requirements.txt", "train.py", *map(name_of, range(200_000))):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        say(f"survey, 200,000 files {label}", bench.medians({label: timed})[label], "the limit", 2, 1)
        shutil.rmtree(root)


def building(bench):
    """Compile mmcv for the CPU, once with each tool and MAX_JOBS at a time. pip takes about half an hour of CPU."""
    python = bench.fresh(True, "torch2.1-cpu")
    jobs = os.environ.get("MAX_JOBS", "2")
    bench.run(BIN / "wheelfit", "install", "mmengine", "ninja", "wheel", "pip", "--no-check", "--python", python)
    variables = {"MAX_JOBS": jobs, "PATH": f"{python.parent}:{os.environ['PATH']}"}
    ours = [BIN / "wheelfit", "build", "mmcv==2.2.0", "--python", python]
    pip = [python, "-m", "pip", "wheel", "mmcv==2.2.0", "--no-deps", "--no-build-isolation", "-w", bench.folder / "out"]
    wall = {}
    cpu = {}
    for name, command in {"first": ours, "again": ours, "pip": pip}.items():
        before = sum(os.times()[2:4])
        wall[name] = bench.run(*command, **variables)
        cpu[name] = sum(os.times()[2:4]) - before
        print(f"{name}: {wall[name]:.0f} s, and {cpu[name]:.0f} s of CPU", flush=True)
    say(f"building mmcv, {jobs} at a time", wall["first"], "pip", wall["pip"], 0.5)
    say("the same, CPU time", cpu["first"], "pip", cpu["pip"], 0.5)
    say("the same again, unchanged", wall["again"], "the first", wall["first"], 0.2)
    (bench.folder / "empty").mkdir()
    bench.run(BIN / "wheelfit", "install", "mmcv==2.2.0", "--python", python, "--mirror", bench.folder / "empty")
    print("Its ops passed.")


@dataclass(frozen=True)
class Trick:
    """A saving that complicates the code, how to switch it off, and the job that it is meant to speed up."""

    title: str
    file: str
    on: str
    off: str
    """The text that replaces ``on`` in the file."""
    command: str = "install mmcv-full"
    cold: bool = False
    throttled: bool = False
    env: str | None = "torch1.13-cpu"


TRICKS = {
    "isal": Trick(
        "ISA-L",
        "util/archives.py",
        "member.file_size > 1 << 14",
        "False",
        command="install torch==1.13.1 --no-deps --no-check",
        cold=True,
        env=None,
    ),
    "worker": Trick("the early worker", "check/settings.py", "self.wanted and target.torch", "False"),
    "httpx": Trick(
        "no httpx command line", "cli/main.py", 'sys.modules["httpx._main"]', "_", command="install mmcv-full --dry-run"
    ),
    "streaming": Trick(
        "unpacking during the download", "index/wheels.py", 'sys.platform == "win32"', "True", cold=True, throttled=True
    ),
    "bytecode": Trick("the check's bytecode cache", "check/settings.py", 'cache.subfolder("compiled")', "None"),
}


def tricks(bench):
    """Time each trick against a copy of the source without it."""

    def timed(trick, source):
        python = bench.fresh(trick.cold, trick.env)
        command = [sys.executable, "-m", "wheelfit", *trick.command.split(), "--python", python]
        return bench.run(*command, PYTHONPATH=str(source))

    unchanged = copy_source(bench.folder / "with")
    for name in bench.tricks:
        trick = TRICKS[name]
        changed = copy_source(bench.folder / f"without-{name}")
        switch_off(changed, trick.file, trick.on, trick.off)
        with bench.throttled() if trick.throttled else nullcontext():
            times = bench.medians({source: partial(timed, trick, source) for source in (unchanged, changed)})
        say(trick.title, times[unchanged], "without it", times[changed], 0.95)


def main():
    jobs = {
        job.__name__: job
        for job in (
            looking,
            install,
            throttled,
            rejecting,
            large,
            resolving,
            refusing,
            planning,
            growing,
            syncing,
            setting_up,
            scaling,
            surveying,
            tricks,
            building,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(jobs)} (default: all but the last)")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--trick", action="append", choices=TRICKS, help="for the job tricks (default: all)")
    parser.add_argument("--request", action="append", help="for the job refusing, in place of its own")
    parser.add_argument("--file", action="append", type=Path, help="a requirements file for the job planning")
    options = parser.parse_args()
    lab.HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=lab.HOME, prefix="bench-") as folder:
        bench = Bench(Path(folder), options.runs, options.trick or list(TRICKS))
        bench.requests = options.request
        bench.files = options.file or []
        for name in options.jobs or list(jobs)[:-1]:
            jobs[name](bench)


if __name__ == "__main__":
    main()
