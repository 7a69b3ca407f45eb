"""The resolver beside uv's, in CPU time, with empty caches: requests that cannot be met, and requirements files.

Both tools take wheels only, in an environment that has this one's torch and torchvision.
"""

import resource
import shutil
import statistics
import subprocess
import sys
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.tools import BIN
from tests.support.wheels import make_wheel
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import required_by
from wheelfit.target.detect import detect

PATIENCE = 90
"""The CPU seconds after which a tool is stopped."""
REFUSED = [
    "fastapi gradio pydantic<2 langchain>=0.3",
    "transformers datasets accelerate peft huggingface-hub<0.1 tokenizers>=0.14",
    "tensorflow>=2.12 protobuf<3.20 pandas",
    "diffusers>=0.30 huggingface-hub<0.20 transformers safetensors",
    "streamlit>=1.30 altair<4 pandas plotly",
    "mlflow>=2 sqlalchemy<1.4 scikit-learn",
    "aiobotocore>=2.5 botocore<1.29 s3fs boto3",
    "spacy>=3.7 thinc<8.1.8 jupyter",
    "llama-index>=0.11 pydantic<2 openai",
    "lightning>=2.2 fsspec<2022 wandb torchmetrics",
]
REFUSED_AND_NOT_TUNED_FOR = [
    "gradio>=5 pydantic<2 numpy scipy",
    "jupyterlab>=4 traitlets<5 pandas seaborn",
    "datasets>=3 pyarrow<12 evaluate transformers",
    "sentence-transformers>=3 transformers<4.30 nltk faiss-cpu",
    "apache-airflow>=2.8 jinja2<3 requests",
]
TOOLS = {"wheelfit": [BIN / "wheelfit", "install"], "uv": [BIN / "uv", "pip", "install"]}


def environment_with_torch(bench):
    """Return the Python of a new venv that has links to this environment's torch, torchvision and what they need."""
    prefix = bench.folder / "with-torch"
    python = prefix / "bin/python"
    if not prefix.exists():
        bench.run(sys.executable, "-m", "venv", "--without-pip", prefix)
        site = next(prefix.glob("lib/*/site-packages"))
        for name in required_by(["torch", "torchvision"], detect(Path(sys.executable)), load_catalog()):
            dist = metadata.distribution(name)
            for top in {file.parts[0] for file in dist.files} - {"..", "__pycache__"}:
                if top.endswith(".dist-info"):  # uv passes over a link to one
                    shutil.copytree(dist.locate_file(top), site / top)
                elif not (site / top).exists():
                    (site / top).symlink_to(dist.locate_file(top))
    return python


def cpu_time(bench, tool, words, code):
    """Return the CPU seconds of one dry run, which has to end with ``code``. uv is told to keep torch."""
    shutil.rmtree(bench.folder / "cache" / tool.upper(), ignore_errors=True)
    torch = bench.folder / "torch.txt"
    torch.write_text(f"torch=={metadata.version('torch')}\n")
    command = [*TOOLS[tool], *words, "--dry-run", "--only-binary", ":all:", "-c", torch]
    command += ["--python", environment_with_torch(bench)]
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (PATIENCE, PATIENCE))
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, env=bench.variables, capture_output=True, text=True, preexec_fn=limit)
    if done.returncode < 0:
        return float("inf")
    if done.returncode != code:
        print(f"{tool} ended with {done.returncode}, and not {code}:\n{done.stderr[-1500:]}")
        return float("nan")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare(bench, label, words, code):
    """Print and return the ratio of the tools' median times. The server's own time is not counted."""
    times = {tool: [] for tool in TOOLS}
    for _ in range(bench.runs):
        for tool in TOOLS:
            times[tool].append(cpu_time(bench, tool, words, code))
    ours = statistics.median(times["wheelfit"])
    theirs = statistics.median(times["uv"])
    print(f"{ours:6.2f} s  uv {theirs:6.2f} s  {ours / theirs:5.1f} x  {label}", flush=True)
    return ours / theirs


def refusing(bench):
    """The bar for each request is five times uv, or ten seconds."""
    for request in bench.requests or [*REFUSED, *REFUSED_AND_NOT_TUNED_FOR]:
        compare(bench, request, request.split(), code=1)


def planning(bench):
    """Plan each requirements file that ``--file`` names. The bar for the median is twice uv."""
    ratios = [compare(bench, file.stem, ["-r", file], code=0) for file in bench.files]
    if ratios:
        print(f"the median of {len(ratios)} files: {statistics.median(ratios):.1f} x")


def growing(bench):
    """Ten times the releases to go back through, packages, or lines for one package. The bar is twelve times."""

    def request(kind, count):
        folder = bench.folder / "site" / f"more-{kind}-{count}"
        lines = {"releases": ["app", "base<2"], "packages": [f"p{n}" for n in range(count)]}
        wheels = [("base", "1.0", []), ("base", "2.0", []), ("app", "0.1", [])]
        if kind == "releases":
            wheels += [("app", f"1.{n}", [f"base>=1.{n + 1}"]) for n in range(count)]
        if kind == "packages":
            wheels += [(f"p{n}", "1.0", ["base"]) for n in range(count)]
        for name, version, requires in wheels:
            wheel = make_wheel(folder / name, name, version, requires)
            with (folder / name / "index.html").open("a") as page:
                page.write(f'<a href="{wheel.name}">{wheel.name}</a>\n')
        file = folder / "requirements.txt"
        file.write_text("\n".join(lines.get(kind) or (f"base>=0.{n}" for n in range(count))))
        return ["-r", file, "-i", f"{bench.network.url}/{folder.name}"]

    for kind, count in ("releases", 100), ("packages", 100), ("lines", 500):
        jobs = {size: partial(cpu_time, bench, "wheelfit", request(kind, size), 0) for size in (count, 10 * count)}
        few, many = bench.medians(jobs).values()
        print(f"{many:6.2f} s for {10 * count} {kind}, {few:.2f} s for {count}: {many / few:.1f} x", flush=True)
