"""Windows, as far as Wine gives it: a prefix, conda-forge's Windows Python in two layouts, and wheelfit on that Python.

``fetch`` fills the lab's folder ``windows``. Each worker of the tests then gets a prefix of its own, linked from there.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from installer.scripts import Script

from tests.lab import lab as store
from wheelfit.text import parse_toml

ROOT = Path(__file__).parents[2]
HOME = store.HOME / "windows"
MINOR = "3.12"
TAG = MINOR.replace(".", "")
TORCH = ["torch==2.9.1", "torchvision==0.24.1"]
TRITON = "triton-windows==3.5.1.post24"
_LEFT_OUT = [
    *["mscoree", "mshtml"],  # or Wine fetches Mono and Gecko
    *["winemenubuilder.exe", "winedbg.exe"],
    "mountmgr.sys",  # each stat would ask it, through two more processes
]
_NOT_EMBEDDED = {"site-packages", "venv", "tkinter", "idlelib", "turtledemo", "test", "lib2to3"}


def is_installed():
    return bool(shutil.which("wine") and shutil.which("wineserver"))


def variables_for(prefix):
    return {
        "PATH": os.pathsep.join([os.path.dirname(shutil.which("wine")), os.defpath]),
        "HOME": str(prefix),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{','.join(_LEFT_OUT)}=;ucrtbase=n,b",  # Wine's C library lacks what torch calls
        "KMP_AFFINITY": "disabled",  # or torch's OpenMP aborts
    }


def on_z(path):
    """Wine's drive Z: is the root folder."""
    return str(PureWindowsPath("Z:/", path))


def wine(prefix, *command):
    done = subprocess.run(["wine", *map(str, command)], env=variables_for(prefix), input=b"", capture_output=True)
    assert done.returncode == 0, done.stderr


@contextmanager
def running(prefix):
    """Keep a prefix's server and services up for the block, and end them with it.

    They are started with no pipe of a test's, as they would hold it open.
    """
    quietly = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL) | {"env": variables_for(prefix)}
    prefix.mkdir(exist_ok=True)
    try:
        subprocess.run(["wineserver", "--persistent=300"], check=True, **quietly)
        subprocess.run(["wine", "wineboot"], check=True, **quietly)
        yield prefix
    finally:
        subprocess.run(["wineserver", "--kill"], **quietly)
        subprocess.run(["wineserver", "--wait"], **quietly)


@contextmanager
def own_prefix():
    """A running copy of the prefix. Its drive D: is another file system, so that no rename or link reaches it."""
    with (
        tempfile.TemporaryDirectory(dir=HOME, prefix="copy-") as folder,
        tempfile.TemporaryDirectory(dir="/dev/shm", prefix="wheelfit-") as other_drive,
    ):
        copy = Path(folder, "prefix")
        link_tree(prefix(), copy)
        for registry in copy.glob("*.reg"):  # Wine writes into these
            registry.unlink()
            shutil.copy(prefix() / registry.name, registry)
        (copy / "dosdevices/d:").symlink_to(other_drive)
        with running(copy):
            yield copy


def link_tree(source, destination):
    store.run("cp", "-alT", source, destination)


def _kept(name, fill):
    folder = HOME / name
    if not (HOME / f"{name}.ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        HOME.mkdir(parents=True, exist_ok=True)
        fill(folder)
        (HOME / f"{name}.ready").touch()
    return folder


def prefix():
    def fill(folder):
        with running(folder):
            wine(folder, "reg", "add", r"HKCU\Software\Wine", "/v", "Version", "/d", "win10", "/f")

    release = subprocess.run(["wine", "--version"], capture_output=True, text=True).stdout.split()[0]
    return _kept(f"prefix-{release}", fill)


def full_python():
    """conda-forge's Python, with its libraries where python.org's has them, and no sign of conda."""

    def fill(folder):
        packages = ["-c", "conda-forge", f"python={MINOR}"]
        store.run("micromamba", "create", "-q", "-y", "-p", folder, "--platform", "win-64", "--always-copy", *packages)
        for pattern in ("ffi*", "libcrypto*", "libssl*", "*bz2*", "*lzma*", "*expat*", "sqlite3*", "zlib*"):
            for library in folder.glob(f"Library/bin/{pattern}.dll"):
                shutil.copy(library, folder / "DLLs")
        for name in ("Library", "conda-meta", "lib", "bin", "etc", "share", "Tools", "Scripts"):
            shutil.rmtree(folder / name, ignore_errors=True)
        for unwanted in (*folder.glob("api-ms-*.dll"), *folder.glob("**/*.pdb")):
            unwanted.unlink()
        shutil.rmtree(folder / "Lib/ensurepip")  # under Wine, pip's install of itself takes half a minute
        (folder / "DLLs/_wmi.pyd").unlink()  # with it, platform.platform() aborts in Wine

    return _kept(f"python{TAG}", fill)


def embedded_python():
    """Laid out as python.org's embeddable zip: one folder, the library in an archive, and no headers, venv or pip."""

    def fill(folder):
        full = full_python()
        (folder / "Lib/site-packages").mkdir(parents=True)
        for pattern in ("*.exe", "*.dll", "DLLs/*.pyd", "DLLs/*.dll"):
            for file in full.glob(pattern):
                shutil.copy(file, folder)
        with zipfile.ZipFile(folder / f"python{TAG}.zip", "w") as archive:
            for compiled in full.glob(f"Lib/**/__pycache__/*.cpython-{TAG}.pyc"):
                name = compiled.parent.with_name(compiled.name.replace(f".cpython-{TAG}", "")).relative_to(full / "Lib")
                if name.parts[0] not in _NOT_EMBEDDED:
                    archive.write(compiled, name)
        (folder / f"python{TAG}._pth").write_text(f"python{TAG}.zip\n.\nimport site\n")

    return _kept(f"embedded{TAG}", fill)


def packages(name, *requirements):
    """A folder of PyPI's packages for Windows. Linux unpacks them, as file work under Wine is slow."""

    def fill(folder):
        target = ["--python-platform", "windows", "--python-version", MINOR, "--target", folder, "--only-binary=:all:"]
        store.run(
            sys.executable, "-m", "uv", "pip", "install", "-q", "--no-config", "--no-cache", *target, *requirements
        )

    return _kept(f"{name}-{hashlib.sha256(repr(requirements).encode()).hexdigest()[:8]}", fill)


def torch():
    """With the bytecode of what an import loads. Under Wine, compiling that is half of a check's time."""
    folder = packages("torch", *TORCH)

    def compile_modules(_):
        imports = f"import sys; sys.path.append({on_z(folder)!r}); import torchvision"
        with own_prefix() as copy:
            wine(copy, full_python() / "python.exe", "-c", imports)

    _kept(f"{folder.name}-compiled", compile_modules)
    return folder


def triton():
    return store.pypi_wheel(TRITON, MINOR, "win_amd64")


def tool():
    """The folder of a wheelfit.exe that runs this checkout, in a venv of its own, as uvx and pipx make one."""
    libraries = packages("libraries", *parse_toml((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])

    def fill(folder):
        make_venv(folder)
        (folder / "Lib/site-packages/wheelfit.pth").write_text(f"{on_z(libraries)}\n{on_z(ROOT / 'src')}\n")
        write_program(folder / "Scripts/wheelfit.exe", folder / "Scripts/python.exe", "wheelfit.__main__", "run")

    return _kept(f"tool-{hashlib.sha256(f'{ROOT} {libraries}'.encode()).hexdigest()[:8]}", fill) / "Scripts"


def write_program(path, python, module, function):
    """An .exe that calls a function, as pip makes one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(Script(path.stem, module, function, "console").generate(on_z(python), "win-amd64")[1])


def make_venv(folder):
    """What ``python -m venv --without-pip`` makes, without starting Wine."""
    (folder / "Lib/site-packages").mkdir(parents=True)
    (folder / "Scripts").mkdir()
    shutil.copy(full_python() / "Lib/venv/scripts/nt/python.exe", folder / "Scripts")
    (folder / "pyvenv.cfg").write_text(f"home = {on_z(full_python())}\ninclude-system-site-packages = false\n")


def fetch():
    for part in (prefix, embedded_python, torch, triton, tool):
        part()
