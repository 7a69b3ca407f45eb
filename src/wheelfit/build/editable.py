"""An editable install from an ordinary wheel of a folder, so that nothing is built in the user's tree."""

from __future__ import annotations

import hashlib
import os
import zipfile
from pathlib import Path

from wheelfit.catalog.model import is_library
from wheelfit.install.stage import record_digest
from wheelfit.install.unpacked import is_plain
from wheelfit.util.archives import IN_TREE, LocalWheel, dist_info, open_wheel
from wheelfit.util.files import sha256_of


def as_editable(wheel: LocalWheel, folder: Path, scratch: Path) -> LocalWheel:
    """Replace a wheel's modules by a path file. What its build has added to its packages goes into ``folder``."""
    with open_wheel(wheel.path, wheel.filename) as archive:
        info, comment = dist_info(archive), archive.comment
        members = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    packaged = [name for name in members if "/" in name and is_plain(name)]
    modules = [name for name in members if name.endswith(".py") and ".data/" not in name]
    root = max([folder, *sorted(folder.glob("*/"))], key=lambda top: sum((top / name).is_file() for name in modules))
    built = {name: members[name] for name in packaged if is_library(name) or not os.path.lexists(root / name)}
    inner = root.relative_to(folder).as_posix()
    kept = {name: data for name, data in members.items() if name not in packaged and not (root / name).is_file()}
    kept |= {name: data for name, data in members.items() if name not in packaged and is_library(name)}
    kept |= {f"{info}/{IN_TREE}/{os.path.normpath(f'{inner}/{name}')}": data for name, data in built.items()}
    digest = hashlib.sha256(b"".join(built.values())).hexdigest()  # so that another build is another install
    kept[f"__editable__.{info.removesuffix('.dist-info')}.pth"] = os.fsencode(f"# {digest}\n{root}\n")
    kept.pop(f"{info}/RECORD", None)
    rows = (
        f'"{name}",sha256={record_digest(hashlib.sha256(data).digest())},{len(data)}\n' for name, data in kept.items()
    )
    kept[f"{info}/RECORD"] = f"{''.join(rows)}{info}/RECORD,,\n".encode()
    with zipfile.ZipFile(path := scratch / wheel.filename, "w") as out:
        out.comment = comment
        for name, data in kept.items():
            out.writestr(zipfile.ZipInfo(name), data)
    return LocalWheel(path, wheel.filename, sha256_of(path), wheel.build_requires)
