"""The parts that a job shares between its stages: settings, network, cache and background work."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.findings import Cause, Finding, bad_input, warning
from wheelfit.index.built import BuiltWheels
from wheelfit.index.finder import Finder
from wheelfit.index.pages import Pages
from wheelfit.network import variables
from wheelfit.network.cache import Cache
from wheelfit.network.client import Client
from wheelfit.network.downloads import Downloads
from wheelfit.network.links import Link
from wheelfit.network.pip_config import AGE_OPTION, PipSettings, pip_settings, with_age_limit, with_place
from wheelfit.network.urls import host, is_url
from wheelfit.observer import Observer
from wheelfit.options import LINK_MODES, Options, PathLike, as_list
from wheelfit.request.hints import BuildHints, extract_hints
from wheelfit.request.lines import Repository
from wheelfit.request.pyproject import Sections
from wheelfit.request.read import Request, is_project_file, located, read_request
from wheelfit.request.uv_config import UvConfig
from wheelfit.target.model import Target
from wheelfit.text import listed, redact
from wheelfit.util.dates import cutoff
from wheelfit.util.files import read_user_file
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
        return Path(
            self._stack.enter_context(tempfile.TemporaryDirectory(prefix="wheelfit-", ignore_cleanup_errors=True))
        )


def settings_for(target: Target, options: Options, portable: bool = False, uv: UvConfig | None = None) -> PipSettings:
    """Lay uv's settings over pip's for the target's environment, and the options over both.

    If ``portable``, leave out those of this machine's settings that would change which versions are chosen.
    Without ``uv``, only those of its settings count that belong to no project.
    """
    pip = pip_settings(target.environment.prefix if target.environment else None)
    if portable:
        pip = replace(pip, constraints=(), pre=False, only_binary=(), prefer_binary=False, find_links=())
    for option, location in options.places():
        pip = with_place(pip, option, location)
    if options.exclude_newer is not None:
        pip = with_age_limit(pip, cutoff(options.exclude_newer, AGE_OPTION), AGE_OPTION)
    pip = (uv or UvConfig.of_machine(options)).laid_over(pip)
    return replace(
        pip,
        trusted_hosts=(*pip.trusted_hosts, *options.trusted_hosts),
        no_index=options.no_index or pip.no_index,
        pre=options.pre or pip.pre,
        only_binary=(*pip.only_binary, *(name for names in options.only_binary for name in names.split(","))),
        build_isolation=pip.build_isolation and not options.no_build_isolation,
        require_hashes=options.require_hashes or pip.require_hashes,
        as_of=cutoff(options.as_of, "--as-of"),
    )


def request_for(
    target: Target,
    options: Options,
    catalog: Catalog,
    requirements: Sequence[str] | str,
    files: Sequence[PathLike] = (),
    constraints: Sequence[PathLike] = (),
    editables: Sequence[PathLike] = (),
    edited: Mapping[Path, str] | None = None,
    portable: bool = False,
    metadata: Callable[[Path, Target, Session], str] | None = None,
    relaxes: bool = False,
    project: Path | None = None,
) -> tuple[Request, BuildHints]:
    """Read what the user asks for. Options in requirements files override the command's, as in pip.

    A folder among the ``files`` is surveyed, and the other files take the place of those that the survey would choose.
    ``edited`` holds texts to read in place of files. ``portable`` is that of ``settings_for``, and ``relaxes``
    that of ``read_request``. ``metadata`` asks a folder's build backend. ``project`` is the folder whose settings
    for uv count if no project's file is named.
    """

    def download(url: str, settings: PipSettings) -> str:
        with open_session(options, settings, catalog, Observer()) as session:
            path = session.downloads.get(Link.to(session.downloads.client.without_credentials(url))).path
            text = read_user_file(path)
            if redact(text) != text and session.cache.owned.covers(path):  # it holds credentials
                session.cache.owned.discard(path)
            return text

    remarks: list[Finding] = []

    def backend(folder: Path, settings: PipSettings) -> str:
        if metadata is None:
            raise bad_input(f"Only its build backend can tell what {folder} requires, and this command runs none.")
        remarks.extend(_run_for_another_target(folder / "setup.py", target))
        with open_session(options, settings, catalog, Observer()) as session:
            return metadata(folder, target, session)

    located_files = [*map(located, files)]
    has_folder = any(isinstance(file, Path) and file.is_dir() for file in located_files)
    beside = [file for file in located_files if has_folder and isinstance(file, Path) and not file.is_dir()]

    def survey(folder: Path) -> Repository:
        from wheelfit.survey.survey import Survey  # slow to load

        return Survey(folder, catalog, options.skip, beside).repository()

    uv = _uv_config(options, [*as_list(requirements), *located_files], portable, project)
    request = read_request(
        as_list(requirements),
        [file for file in located_files if file not in beside],
        [*map(located, constraints)],
        settings_for(target, options, portable, uv),
        target.markers,
        [os.fspath(path) for path in editables],
        Sections(options.extras, options.groups),
        download,
        options.overrides,
        edited or {},
        survey,
        backend,
        relaxes,
        [*(["--python", str(target.environment.python)] if target.environment else []), *options.argv()],
        uv,
    )
    request.remarks += remarks
    for place in request.settings.not_followed:
        request.remarks.append(warning(Cause.LEFT_OUT, f"{place} is not followed, so pip may do something else."))
    return extract_hints(request, catalog, target.torch)


def _uv_config(options: Options, named: Sequence[Path | str], portable: bool, project: Path | None) -> UvConfig:
    """Find uv's settings for the requirements and files that a command has ``named``."""
    clones = [file for file in named if isinstance(file, Path) and file.is_dir()]
    projects = [Path(file).parent for file in named if not is_url(str(file)) and is_project_file(file)]
    return UvConfig.find(options, projects or ([project] if project else []), portable, next(iter(clones), None))


def _run_for_another_target(setup: Path, target: Target) -> Iterator[Finding]:
    """Warn of a setup.py that looks at the machine, where the target is not the one on which it runs."""
    here = sys.platform, "{}.{}".format(*sys.version_info)
    if target.environment or here == (target.markers["sys_platform"], target.python_minor) or not setup.is_file():
        return
    if re.search(r"\b(platform|version_info|os\.name)\b", read_user_file(setup)):
        message = f"{setup} looks at the system or the Python, and it ran on this machine, not on the target."
        yield warning(Cause.NOT_CHECKED, message, fix="State those dependencies with environment markers.")


@contextmanager
def open_session(options: Options, settings: PipSettings, catalog: Catalog, observer: Observer) -> Iterator[Session]:
    """Set up the network, the cache and the background tasks of one command."""
    mirror = os.fspath(options.mirror or os.environ.get("WHEELFIT_MIRROR", ""))
    if (link_mode := options.link_mode or os.environ.get("WHEELFIT_LINK_MODE") or LINK_MODES[0]) not in LINK_MODES:
        raise bad_input(f"The link mode {link_mode} is none of {listed(LINK_MODES)}.")
    hosts = set(map(host, catalog.urls))
    bases = {
        host(index.template): variables.hide_secrets(name, os.environ[name])
        for index in catalog.indexes
        if (name := index.base_variable) and os.environ.get(name)
    }
    client = Client(settings, observer, mirror, hosts, options.offline, bases)
    with ExitStack() as stack:
        cache, tasks = Cache.at(options.cache_dir), Tasks()
        built = BuiltWheels(cache.built_folder) if os.path.isdir(cache.built_folder) else None
        if fault := not (options.no_cache_dir or options.offline) and cache.fault():
            message = f"The cache at {cache.folder} cannot be written ({fault}), so nothing is kept."
            observer.warned(warning(Cause.ENVIRONMENT_UNWRITABLE, message, fix="Name another folder with --cache-dir."))
        if options.no_cache_dir or fault:
            cache = Cache.at(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="wheelfit-", ignore_cleanup_errors=True))
            )
        stack.enter_context(cache.in_use())
        stack.callback(tasks.close, wait=0.05)  # long enough for a dropped download to clear its scratch folder
        stack.callback(client.close)
        pages, downloads = Pages(client, cache, tasks, options.refresh), Downloads(client, cache, tasks)
        yield Session(
            catalog,
            settings,
            cache,
            pages,
            downloads,
            tasks,
            observer,
            catalog.community_sources(None if options.community else options.allow_sources),
            options.patch,
            built if fault and built else BuiltWheels(cache.built_folder),
            link_mode,
            stack,
        )
