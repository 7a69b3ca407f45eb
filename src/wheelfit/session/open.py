"""What a command's stages share: the network, the cache and background work."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.findings import Cause, bad_input, warning
from wheelfit.index.built import BuiltWheels
from wheelfit.index.finder import Finder
from wheelfit.index.pages import Pages
from wheelfit.network import variables
from wheelfit.network.cache import Cache
from wheelfit.network.client import Client
from wheelfit.network.downloads import Downloads
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.prune import size_limit, using
from wheelfit.network.urls import host
from wheelfit.observer import Observer
from wheelfit.options import LINK_MODES, Options
from wheelfit.target.model import Target
from wheelfit.text import listed
from wheelfit.util.tasks import Tasks


@dataclass(frozen=True)
class Session:
    catalog: Catalog
    settings: PipSettings
    cache: Cache
    pages: Pages
    downloads: Downloads
    tasks: Tasks
    observer: Observer
    trusted: frozenset[str]
    """The titles of the community sources that the user allows."""
    patch: bool
    built: BuiltWheels | None
    """The wheels that were compiled on this machine, if they count."""
    link_mode: str
    _stack: ExitStack

    def finder(self, target: Target) -> Finder:
        return Finder(target, self.catalog, self.settings, self.pages, self.tasks, self.built, self.trusted, self.patch)

    def scratch(self) -> Path:
        """Make a folder that lasts as long as the command. The cache will not do: it may lie inside a checkout."""
        return _temporary_folder(self._stack)


@contextmanager
def open_session(options: Options, settings: PipSettings, catalog: Catalog, observer: Observer) -> Iterator[Session]:
    """Set up the network, the cache and the background tasks of one command."""
    link_mode = _link_mode(options)
    mirror = os.fspath(options.mirror or os.environ.get("WHEELFIT_MIRROR", ""))
    hosts = set(map(host, catalog.urls))
    client = Client(settings, observer, mirror, hosts, options.offline, _vendor_bases(catalog))
    trusted = catalog.community_sources(None if options.community else options.allow_sources)
    with ExitStack() as stack:
        cache, built = _open_cache(options, observer, stack)
        tasks = Tasks()
        stack.enter_context(using(cache, size_limit(), options.offline, observer))
        stack.callback(tasks.close, wait=0.05)  # long enough for a dropped download to clear its scratch folder
        stack.callback(client.close)
        pages = Pages(client, cache, tasks, options.refresh)
        downloads = Downloads(client, cache, tasks)
        yield Session(
            catalog, settings, cache, pages, downloads, tasks, observer, trusted, options.patch, built, link_mode, stack
        )


def _link_mode(options: Options) -> str:
    mode = options.link_mode or os.environ.get("WHEELFIT_LINK_MODE") or LINK_MODES[0]
    if mode not in LINK_MODES:
        raise bad_input(f"The link mode {mode} is none of {listed(LINK_MODES)}.")
    return mode


def _vendor_bases(catalog: Catalog) -> dict[str, str]:
    """Return, by a vendor's host, the address that a variable such as mim's MMCV_BASE_URL puts in its place."""
    bases = {}
    for index in catalog.indexes:
        name = index.base_variable
        if name and os.environ.get(name):
            bases[host(index.template)] = variables.hide_secrets(name, os.environ[name])
    return bases


def _open_cache(options: Options, observer: Observer, stack: ExitStack) -> tuple[Cache, BuiltWheels]:
    """Return the cache and the compiled wheels. A temporary cache stands in for one that is unwanted or read-only."""
    if options.no_cache_dir:
        temporary = Cache.at(_temporary_folder(stack))
        return temporary, BuiltWheels(temporary.built_folder)
    cache = Cache.at(options.cache_dir)
    fault = None if options.offline else cache.fault()
    if not fault:
        return cache, BuiltWheels(cache.built_folder)
    message = f"The cache at {cache.folder} cannot be written ({fault}), so nothing is kept."
    observer.warned(warning(Cause.ENVIRONMENT_UNWRITABLE, message, fix="Name another folder with --cache-dir."))
    temporary = Cache.at(_temporary_folder(stack))
    if os.path.isdir(cache.built_folder):  # what was compiled can still be read
        return temporary, BuiltWheels(cache.built_folder)
    return temporary, BuiltWheels(temporary.built_folder)


def _temporary_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wheelfit-", ignore_cleanup_errors=True)))
