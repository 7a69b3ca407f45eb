"""Wheels and source archives, made from in-line tables."""

import base64
import hashlib
import io
import tarfile
import zipfile
from pathlib import Path


def metadata(name, version, requires=(), python=None, extras=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {requirement}" for requirement in requires), ""])


def write_wheel(path, members):
    """Adds the RECORD. ``members`` maps paths to text or bytes."""
    members = {name: data.encode() if isinstance(data, str) else data for name, data in members.items()}
    record = next(name for name in members if name.endswith(".dist-info/METADATA")).replace("METADATA", "RECORD")
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()) for name, data in members.items()}
    rows = [f"{name},sha256={digests[name].rstrip(b'=').decode()},{len(data)}" for name, data in members.items()]
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {**members, record: "\n".join([*rows, f"{record},,\n"])}.items():
            entry = zipfile.ZipInfo(name, (2024, 1, 1, 0, 0, 0))
            entry.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def wheel_members(name, version, requires=(), files=None, tag="py3-none-any", entry_points=None, **fields):
    """Return a wheel's file name and its members."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    members = dict(files or {f"{module}/__init__.py": f"__version__ = {version!r}\n"})
    members[f"{info}/METADATA"] = metadata(name, version, requires, **fields)
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if entry_points:
        members[f"{info}/entry_points.txt"] = entry_points
    return f"{module}-{version}-{tag}.whl", members


def make_wheel(folder, *arguments, **wheel):
    filename, members = wheel_members(*arguments, **wheel)
    return write_wheel(folder / filename, members)


def make_archive(folder, name, version, files):
    path = folder / f"{name}-{version}.tar.gz"
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for member, data in files.items():
            data = data.encode() if isinstance(data, str) else data
            entry = tarfile.TarInfo(f"{name}-{version}/{member}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def make_buildable(folder, name, version, requires=(), build_requires=(), prelude=""):
    """A source archive with its own backend, which needs no index. ``prelude`` runs when it is built."""
    wheel = make_wheel(folder / ".made", name, version, requires)
    backend = f"import os, shutil\n{prelude}\n"
    backend += f"def build_wheel(out, *_):\n    return os.path.basename(shutil.copy({wheel.name!r}, out))\n"
    project = f'[build-system]\nrequires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return make_archive(
        folder, name, version, {"pyproject.toml": project, "backend.py": backend, wheel.name: wheel.read_bytes()}
    )
