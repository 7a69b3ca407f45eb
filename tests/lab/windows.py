"""A ``World`` under Wine: a Windows Python on drive C:, an empty folder on D:, and wheelfit run there."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from tests.lab import wine
from tests.support.server import serving
from tests.support.world import World, run

_IN_CMD = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1], shell=True))"  # Wine would quote it again


class Windows(World):
    def __init__(self, wine_prefix, folder, other_drive, server):
        self.folder = folder
        self.other_drive = other_drive
        self.server = server
        self.served = folder / "served"
        self.reports = []
        self._files = {}
        self._wine_prefix = wine_prefix
        self.cwd = folder
        self.app_data = next(wine_prefix.glob("drive_c/users/*/AppData/Roaming"))
        self.variables = wine.variables_for(wine_prefix) | {
            "WINEPATH": wine.on_z(wine.tool()),
            "PIP_CONFIG_FILE": "nul",
            "PIP_INDEX_URL": f"{server.url}/simple",
            "PIP_RETRIES": "1",
            "UV_NO_SYSTEM_CONFIG": "1",
            "WHEELFIT_MIRROR": server.url,
            "WHEELFIT_CACHE_DIR": self.path(folder / "cache"),
        }

    def with_venv(self, prefix=None):
        """An active venv."""
        self.use(prefix or self.folder / "env", "Scripts/python.exe")
        wine.make_venv(self.prefix)
        self.variables["VIRTUAL_ENV"] = self.path(self.prefix)
        return self

    def with_embedded_python(self, prefix=None):
        """An embedded Python, first on PATH."""
        self.use(prefix or self.folder / "python_embeded", "python.exe")
        self.prefix.parent.mkdir(parents=True, exist_ok=True)
        wine.link_tree(wine.embedded_python(), self.prefix)
        self.variables["WINEPATH"] = f"{self.path(self.prefix)};{self.variables['WINEPATH']}"
        return self

    def use(self, prefix, python):
        self.prefix = prefix
        self.python = prefix / python
        self.site = prefix / "Lib/site-packages"

    def share_torch(self):
        (self.site / "parent.pth").write_text(f"{wine.on_z(wine.torch())}\n")

    def have_wheelfit(self):
        shutil.copy(wine.tool().parent / "Lib/site-packages/wheelfit.pth", self.site)

    def offer(self, name, wheel):
        """A real wheel on pip's index."""
        (self.served / "files").mkdir(exist_ok=True)
        self.list_file(name, Path(shutil.copy(wheel, self.served / "files")))

    def path(self, path):
        """A path as Windows spells it."""
        for drive in ("c:", "d:"):
            root = (self._wine_prefix / "dosdevices" / drive).resolve()
            if path.is_relative_to(root):
                return str(PureWindowsPath(f"{drive.upper()}/", path.relative_to(root)))
        return wine.on_z(path)

    def _command(self, words):
        return ["wine", *(self.path(word) if isinstance(word, Path) else word for word in words)]

    def run(self, *words, code=0, **variables):
        """Run a Windows program."""
        merged = {name: value for name, value in (self.variables | variables).items() if value is not None}
        more = {"cwd": self.cwd, "stdin": subprocess.DEVNULL, "encoding": "cp1252", "errors": "replace", "timeout": 900}
        return run(self._command(words), merged, code, **more)

    def plainly(self, *words, code=0, **variables):
        return self.run(wine.tool() / "wheelfit.exe", *words, code=code, **variables)

    def cmd(self, line, code=0, **variables):
        """Run a line as it is written."""
        return self.run(wine.full_python() / "python.exe", "-S", "-c", _IN_CMD, line, code=code, **variables)

    def evaluate(self, code):
        return self.run(self.python, "-B", "-c", code).out.strip()

    def error_of(self, code):
        done = subprocess.run(self._command([self.python, "-B", "-c", code]), env=self.variables, capture_output=True)
        assert done.returncode == 1, done.stderr
        return (done.stdout + done.stderr).decode("cp1252")

    @contextmanager
    def program(self, code):
        """A program of the user's that has run ``code``, and goes on until the block ends."""
        command = self._command([self.python, "-B", "-c", f"{code}\nprint('ready', flush=True)\nopen(0).read()"])
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, env=self.variables, **pipes) as child:
            assert child.stdout.readline().strip() == b"ready"
            yield


@contextmanager
def new_windows(wine_prefix):
    drives = [wine_prefix / "drive_c", (wine_prefix / "dosdevices/d:").resolve()]
    on_c, on_d = (Path(tempfile.mkdtemp(dir=drive, prefix="a wörld ")) for drive in drives)
    (on_c / "served").mkdir()
    try:
        with serving(on_c / "served") as server:
            yield Windows(wine_prefix, on_c, on_d, server)
    finally:
        shutil.rmtree(on_c)
        shutil.rmtree(on_d)
        for made in wine_prefix.glob("drive_c/users/*/AppData/Roaming/*"):
            if made.name != "Microsoft":
                shutil.rmtree(made)
