"""The options that commands share, so that each means the same everywhere.

A command lists only those that have an effect on it.
"""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields

from wheelfit.cli.parser import Argument, flag, repeatable
from wheelfit.options import LINK_MODES, Options

# What is asked for.
REQUIREMENTS = Argument("requirements", nargs="*", metavar="REQUIREMENT", help="as for pip: mmcv, 'mmdet<3'")
EDITABLE = repeatable("-e", "--editable", metavar="DIR|URL", help="install a checkout in place")
FILES = (
    repeatable("-r", "--requirement", metavar="FILE", help="read requirements from a file"),
    repeatable("-c", "--constraint", metavar="FILE", help="limit versions by a file"),
    repeatable("--extra", dest="extras", metavar="NAME", help="also this extra of a pyproject.toml"),
    repeatable("--group", dest="groups", metavar="NAME", help="also this group of a pyproject.toml"),
    repeatable("--override", dest="overrides", metavar="REQUIREMENT", help="replace what the files ask of a package"),
    repeatable("--skip", metavar="PATH|NAME", help="leave out this folder or package of a repository"),
    repeatable("--with", dest="include", metavar="PATH|NAME", help="also this part of a repository that was left out"),
)

# Which versions are chosen.
UPGRADE = flag("-U", "--upgrade", help="take the newest of the named packages")
FORCE_REINSTALL = flag("--force-reinstall", help="reinstall the named packages")
PRE = flag("--pre", help="take pre-releases too")
DATES = (
    Argument("--exclude-newer", metavar="DATE", help="take no file that was uploaded after this date"),
    Argument("--as-of", metavar="DATE", help="prefer what existed then, or else the nearest later version"),
)
VERSIONS = (PRE, *DATES)
CHANGE_TORCH = flag("--change-torch", help="replace torch if that is what it takes")
TORCH_BACKEND = Argument(
    "--torch-backend", metavar="BUILD", help="take this build of torch: cu118, rocm6.2, xpu or cpu"
)

# Where no official wheel fits.
BUILD = flag("--build", help="compile an extension of which no wheel fits")
JOBS = Argument("-j", "--jobs", type=int, metavar="N", help="compilers at once (default: what memory allows)")
COMMUNITY = (
    flag("--community", help="also take builds that are not the vendor's own"),
    repeatable("--allow-source", dest="allow_sources", metavar="NAME", help="as --community, for one source"),
)
PATCH = flag("--patch", help="edit the known lines that keep an abandoned package from working")
ONLY_BINARY = repeatable("--only-binary", metavar="NAMES", help="build no sdist of these, or of :all:")
NO_BUILD_ISOLATION = flag("--no-build-isolation", help="build source code with the environment's own packages")
SDISTS = (ONLY_BINARY, NO_BUILD_ISOLATION)

# The environment, and the machines that it runs on.
PYTHON = Argument("-p", "--python", metavar="PATH", help="the environment's Python or folder (default: the active one)")
VENV = Argument("--venv", metavar="DIR", help="install into this venv, creating it if need be")
USER = flag("--user", help="use that Python's folder for this user")
BREAK_SYSTEM_PACKAGES = flag("--break-system-packages", help="change a Python that the system manages")
ENVIRONMENT = (PYTHON, VENV, USER, BREAK_SYSTEM_PACKAGES)
GPU = repeatable("--gpu", dest="gpus", metavar="GPU", help="must run on: 8.6, gfx1100, 'RTX 3090'")
DRIVER = Argument("--driver", metavar="VERSION", help="NVIDIA's driver there, such as 535.104")
TARGET = repeatable("--target", dest="targets", metavar="FILE", help="a machine's saved `env --json` output")
HARDWARE = (GPU, DRIVER, TARGET)
DESCRIPTION = (
    Argument("--torch", metavar="VERSION", help="assume this torch: 2.1.2, or 2.1.2+cu121"),
    Argument("--cuda", metavar="VERSION", help="assume this build of it: 11.8, cu118, rocm6.2, xpu or cpu"),
    Argument("--cxx11-abi", choices=["yes", "no"], help="assume that it has the C++11 ABI, or not"),
    Argument("--python-version", metavar="VERSION", help="assume this Python, such as 3.10"),
    Argument("--platform", help="assume linux, linux-aarch64, windows, macos, macos-x86_64 or jetpack6.2"),
    Argument("--glibc", metavar="VERSION", help="assume this glibc, such as 2.31"),
)

# The proof, and what follows it.
DRY_RUN = flag("--dry-run", help="show the plan and change nothing")
REQUIRE_GPU = flag("--require-gpu", help="fail unless the ops ran on a GPU")
CHECK_TIMEOUT = Argument(
    "--check-timeout", type=float, default=300, metavar="SECONDS", help="the limit for each step (default: 300)"
)
TEST = Argument("--test", metavar="COMMAND", help="your own test, as the last step of the proof")
IGNORE = repeatable("--ignore", metavar="CAUSE", help="turn such errors into warnings")
SAFEGUARDS = (
    DRY_RUN,
    REQUIRE_GPU,
    TEST,
    CHECK_TIMEOUT,
    IGNORE,
    flag("--no-check", help="do not run the ops"),
    flag("--no-undo", help="keep no backup of what is replaced"),
)

# Where files come from.
MIRROR = Argument("--mirror", metavar="URL|DIR", help="read vendors' files from here (or WHEELFIT_MIRROR)")
CATALOG = repeatable("--indexes", metavar="FILE", help="a TOML file of your own vendors and checks")
TRUSTED_HOST = repeatable("--trusted-host", dest="trusted_hosts", metavar="HOST", help="skip its certificate check")
PIP_INDEXES = (
    Argument("-i", "--index-url", metavar="URL", help="the index for plain packages (default: pip's)"),
    repeatable("--extra-index-url", dest="extra_index_urls", metavar="URL", help="a further index"),
    repeatable("-f", "--find-links", metavar="URL|DIR", help="a further page or folder of wheels"),
    flag("--no-index", help="use find-links in place of pip's index"),
    flag("--require-hashes", help="take only files whose hash a requirements file lists"),
    TRUSTED_HOST,
)
INDEXES = (*PIP_INDEXES, MIRROR, CATALOG)
CACHE_DIR = Argument("--cache-dir", metavar="DIR", help="the download cache (or WHEELFIT_CACHE_DIR)")
NO_CACHE_DIR = flag("--no-cache-dir", help="neither read nor keep anything in the cache")
OFFLINE = flag("--offline", help="use only the cache and local folders")
CACHE = (CACHE_DIR, NO_CACHE_DIR, OFFLINE)
REFRESH = flag("--refresh", help="fetch index pages although the cached ones are fresh")
LINK_MODE = Argument("--link-mode", choices=LINK_MODES, help="how files come from the cache (default: clone)")
BYTECODE = (
    Argument("--compile-bytecode", action="store_const", const=True, help="write the new packages' .pyc files"),
    Argument(
        "--no-compile-bytecode",
        dest="compile_bytecode",
        action="store_const",
        const=False,
        help="write none, whatever uv's settings say",
    ),
)

YES = flag("-y", "--yes", help="accepted for mim's scripts; wheelfit asks no questions")


def options(given: Namespace) -> Options:
    """Return the ``Options`` that the parsed arguments hold. Those that were not given keep their defaults."""
    values = {}
    for field in fields(Options):
        value = getattr(given, field.name, None)
        if value is not None and value != []:
            values[field.name] = value
    if "cxx11_abi" in values:
        values["cxx11_abi"] = values["cxx11_abi"] == "yes"
    return Options(**values)
