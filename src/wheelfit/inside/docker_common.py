"""What every part of an exported Dockerfile step uses: its messages, its data files, and the image's packages."""

import csv
import glob
import json
import os
import re
import sys
from contextlib import suppress
from typing import Any, Dict, Iterator, List, NamedTuple, Set

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

Data = Dict[str, Any]


class ImagePackage(NamedTuple):
    version: str
    info: str
    """The path of its metadata folder."""


def say(severity: str, cause: str, message: str) -> None:
    without_logins = re.sub(r"(?<=://)[^/\s]+@", "****@", message)
    sys.stderr.write(f"{severity}[{cause}]: {without_logins}\n")


def fail(cause: str, message: str, status: int = 1) -> "NoReturn":
    say("error", cause, message)
    sys.exit(status)


def read_data(program: str, name: str) -> Any:
    """Read one of the program's JSON files."""
    with open(os.path.join(program, name), "rb") as file:
        return json.load(file)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> Dict[str, ImagePackage]:
    """Return the packages on the import path, by name."""
    infos = []
    for folder in sys.path:
        infos += sorted(glob.glob(glob.escape(folder) + "/*.*-info"))
    infos += [folder for folder in sys.path if folder.endswith(".egg")]
    packages: Dict[str, ImagePackage] = {}
    for info in infos:
        name, _, rest = os.path.basename(info).rpartition(".")[0].partition("-")
        packages.setdefault(normalised(name), ImagePackage(rest.partition("-")[0], info))
    return packages


def record_of(info: str) -> Dict[str, str]:
    """Return the hash of each file in a package's RECORD, by the path that is written there. Some have none."""
    with suppress(OSError), open(os.path.join(info, "RECORD"), encoding="utf-8", errors="surrogateescape") as record:
        return {row[0]: "".join(row[1:2]) for row in csv.reader(record) if row}
    return {}


def top_level_of(info: str) -> Set[str]:
    """Return the import names that a package's metadata lists."""
    with suppress(OSError), open(os.path.join(info, "top_level.txt"), encoding="utf-8") as file:
        return set(file.read().split())
    return set()


def files_of(info: str) -> List[str]:
    """Return a package's files, by their paths from the folder that holds its metadata."""
    return list(record_of(info) or _unrecorded_files(info))


def _unrecorded_files(info: str) -> Iterator[str]:
    """Yield the files of a package that kept no RECORD, as conda's and Debian's may not."""
    site = os.path.dirname(info)
    own_name = os.path.basename(info).partition("-")[0].partition(".")[0]
    for top in sorted(top_level_of(info)) or [own_name]:
        if os.path.isfile(os.path.join(site, top + ".py")):
            yield top + ".py"
        for folder, _, names in os.walk(os.path.join(site, top)):
            yield from (os.path.relpath(os.path.join(folder, name), site) for name in names)
