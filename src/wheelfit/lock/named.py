"""The packages of a lock that the user asked for, and that get the whole proof."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import parse_declared
from wheelfit.lock.inputs import spelled_url
from wheelfit.lock.model import Lock, Locked


def named_in(lock: Lock) -> frozenset[str]:
    """Return the packages that the lock's inputs ask for: by name, or by a folder, a file or a URL."""
    names: set[str] = set()
    for text in lock.inputs.expanded:
        text = text.removeprefix("-e ")
        if req := parse_declared(text):
            names.add(canonicalize_name(req.name))
        else:
            names.update(package.name for package in lock.packages if _comes_from(text, package, lock))
    stand_ins = [package.name for package in lock.packages if names.intersection(package.stands_in_for)]
    return frozenset([*names, *stand_ins])


def _comes_from(asked: str, package: Locked, lock: Lock) -> bool:
    """Return whether a requirement is a package's URL, with any revision, fragment, extras or hashes."""
    source = package.built_from or spelled_url(package.url, lock.path.absolute().parent)
    return re.match(rf"(git\+)?{re.escape(source)}/?($|[@#\[ ])", asked) is not None
