"""Container images, built by buildah from the lab's environments."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

needs_buildah = pytest.mark.skipif(not shutil.which("buildah") or os.geteuid() != 0, reason="needs buildah, as root")


class Images:
    def __init__(self, lab):
        self.lab, self.driver = lab, "overlay"
        if self.buildah("info", code=None).code:
            shutil.rmtree(lab.folder / "images", ignore_errors=True)
            self.driver = "vfs"

    def buildah(self, *words, code=0):
        folder = self.lab.folder
        storage = ["--storage-driver", self.driver, "--root", folder / "images", "--runroot", folder / "run"]
        return self.lab.run("buildah", *storage, *words, code=code, BUILDAH_ISOLATION="chroot", TMPDIR=folder)

    def make_base(self, environment):
        """Make the image ``base``: a shell, glibc and one of the lab's environments."""
        base = self.buildah("from", "scratch").out.strip()
        root = self.buildah("mount", base).out.strip()
        tools = ["/bin/sh", "/bin/rm", "/bin/mkdir", "/bin/chown"]
        linked = re.findall(r"/\S+\.so\S*", subprocess.check_output(["ldd", *tools], text=True))
        libc = os.path.dirname(next(path for path in linked if "libc.so" in path))
        glibc = [f"{libc}/lib{name}" for name in ("m.so.6", "dl.so.2", "pthread.so.0", "rt.so.1", "util.so.1")]
        self.lab.run("cp", "-L", "--parents", *sorted({*tools, *linked, *glibc}), root)
        os.mkdir(f"{root}/tmp")
        os.chmod(f"{root}/tmp", 0o1777)
        unused = shutil.ignore_patterns("include", "*.a", "__pycache__", "test", "libmkl_scalapack*", "libmkl_sycl*")
        shutil.copytree(environment, f"{root}/env", True, unused)
        self.buildah("config", "--env", "PATH=/env/bin:/usr/bin:/bin", base)
        self.buildah("commit", "-q", "--rm", base, "base")

    def build(self, context, *words, succeeds=True):
        """Return the build's log."""
        done = self.buildah("bud", "--pull-never", "-t", "image", *words, context, code=None)
        assert (done.code == 0) == succeeds, done.out + done.err
        return done.out + done.err

    def container(self):
        """Return a new container of the last image, and its root folder."""
        name = self.buildah("from", "--pull-never", "localhost/image").out.strip()
        return name, Path(self.buildah("mount", name).out.strip())

    def close(self):
        self.buildah("rm", "--all")
        self.lab.run("umount", self.lab.folder / "images/overlay", code=None)
