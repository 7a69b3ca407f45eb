"""Laying the stored files out on this machine. A tree of files is one JSON object, from path to entry."""

import base64
import json
import os
import platform
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import serving
from tests.support.world import World

DATA = Path(__file__).parent / "data"
ACME = "--indexes acme.toml"
ELSEWHERE = "--platform linux --python-version 3.9"


def load(name):
    return json.loads((DATA / name).read_text())


class Site(World):
    """An environment with a fake torch 2.1.2+cu118, the user's project, and what the indexes served to 0.1.0."""

    def __init__(self, folder, server):
        super().__init__(folder, server)
        self.variables["CUDA_VISIBLE_DEVICES"] = ""
        self.placeholders = {
            "@SERVER@": server.url,
            "@FOLDER@": str(folder),
            "@KERNEL_VERSION@": platform.version(),
            "@KERNEL@": platform.release(),
            "@PYTHON@": platform.python_version(),
            "@PYTHON_MINOR@": ".".join(platform.python_version_tuple()[:2]),
            "@GLIBC@": platform.libc_ver()[1],
        }

    def filled(self, text):
        for placeholder, value in self.placeholders.items():
            text = text.replace(placeholder, value)
        return text

    def put(self, name):
        return self.write(name, self.filled((DATA / name).read_text()))

    def lay(self, name, folder=None):
        for place, entry in load(name).items():
            path = (folder or self.folder) / self.filled(place)
            data = self.filled(entry["text"]).encode() if "text" in entry else base64.b64decode(entry.get("base64", ""))
            path.parent.mkdir(parents=True, exist_ok=True)
            if place.endswith("/"):
                path.mkdir(exist_ok=True)
            else:
                path.write_bytes(data)
            path.chmod(int(entry["mode"], 8))
            if "mtime" in entry:
                os.utime(path, ns=(entry["mtime"], entry["mtime"]))


def walk(value, path=""):
    """Yield each value in some JSON, with a path such as ``target.gpus[].name``."""
    yield path, value
    if isinstance(value, list):
        for item in value:
            yield from walk(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from walk(item, f"{path}.{key}".lstrip("."))


@contextmanager
def site_in(folder):
    (folder / "served").mkdir(parents=True)
    with serving(folder / "served") as server:
        site = Site(folder, server)
        site.lay("inputs.json")
        site.put("acme.toml")
        yield site
