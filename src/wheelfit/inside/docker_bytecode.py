"""Writing the bytecode that an image's packages lack. A container often cannot, and would compile at every start."""

import compileall
import os
import warnings
from contextlib import suppress
from importlib.util import MAGIC_NUMBER, cache_from_source
from typing import TYPE_CHECKING, Container, Iterable

if TYPE_CHECKING:
    from wheelfit.inside.docker_common import files_of, installed
else:
    from docker_common import files_of, installed

_HASHED = (MAGIC_NUMBER + b"\1\0\0\0", MAGIC_NUMBER + b"\3\0\0\0")  # the headers of PEP 552


def write_bytecode(names: Container[str], sites: Iterable[str]) -> None:
    """Compile what is missing or stale of the named packages that lie in one of the ``sites``.

    pip has compiled what it installed, unless the image tells it not to. That leaves patched files, and the packages
    that the image had already.
    """
    own_sites = set(map(os.path.realpath, sites))
    for name, package in installed().items():
        site = os.path.dirname(package.info)
        if name in names and os.path.realpath(site) in own_sites:
            for file in files_of(package.info):
                if file.endswith(".py") and not file.startswith(("..", "/")):
                    _compile(os.path.join(site, file))


def _compile(module: str) -> None:
    """Compile a module unless its bytecode is current. One that does not compile is passed over, as pip does."""
    with suppress(OSError, ValueError), open(cache_from_source(module), "rb") as file:
        if file.read(8) in _HASHED:  # compileall would take it for stale
            return
    with suppress(OSError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compileall.compile_file(module, quiet=2)
