"""Recording in a lock the command that made it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.lock.model import HeldSections, Inputs
from wheelfit.lock.write import written_index
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.network.urls import index_key, is_url, local_path, without_secrets
from wheelfit.options import Options, PathLike
from wheelfit.request.read import Request
from wheelfit.session.settings import Settings
from wheelfit.util.dates import recorded
from wheelfit.util.files import path_from


def inputs_of(request: Request, settings: Settings, backend: str | None, folder: Path, held: HeldSections) -> Inputs:
    """Return the record of a command, for the lock in ``folder``."""
    command = settings.command
    options = command.options
    named = [req for req in request.requirements if req.origin is Origin.COMMAND_LINE]
    stated = {*_stated_indexes(request.settings, options, folder), *_stated_overrides(request, folder)}
    inputs = Inputs(
        requirements=tuple(sorted({_spelled(req, folder) for req in named if not req.editable})),
        editables=tuple(sorted({_spelled(req, folder) for req in named if req.editable})),
        files=_paths(command.requirement_files, folder),
        constraint_files=_paths(command.constraint_files, folder),
        extras=tuple(sorted(options.extras)),
        groups=tuple(sorted(options.groups)),
        indexes=_paths(options.indexes, folder),
        switches=_switches(options, backend, folder),
        expanded=_in_full(request.requirements, folder),
        constraints=_in_full(request.constraints[: request.own_constraints], folder),
        places=_index_options(request.settings, options, folder),
        project=tuple(sorted({*stated, *settings.project.stated(), *request.stated})),
    )
    if request.has_blended_sections or not held.all:
        return inputs
    return replace(
        inputs,
        offered=tuple(sorted(map(str, held.offered))),
        defaults=tuple(sorted(map(str, held.defaults))),
        given_up=tuple(sorted(map(str, held.given_up))),
        optional=_optional(request.requirements, folder),
    )


def _optional(reqs: Sequence[Requirement], folder: Path) -> tuple[str, ...]:
    """Return the requirements that only extras and groups have, once for each of those."""
    always = _in_full((req for req in reqs if not req.sections), folder)
    entries = set()
    for req in reqs:
        [text] = _in_full([req], folder)
        if text not in always:
            entries |= {f"{section}: {text}" for section in req.sections}
    return tuple(sorted(entries))


def spelled_url(url: str, folder: Path) -> str:
    """Return a requirement's URL with no credentials, and written so that it moves with the lock's ``folder``."""
    path = local_path(url)
    if path and path.is_relative_to(folder):
        return url.replace(folder.as_uri(), "{here}", 1)
    return without_secrets(url)


def is_remembered(place: IndexLocation, settings: PipSettings, options: Options) -> bool:
    """Return whether a lock may hold a named index: never pip's own, nor this machine's unless a file names that."""
    defaults: list[str | None] = [default_index()]
    if place.key in _keys_of(options):
        defaults.append(settings.configured_index)
    return place.key not in map(index_key, filter(None, defaults))


def _keys_of(options: Options) -> set[str]:
    return {index_key(location) for _, location in options.places()}


def _paths(names: Sequence[PathLike], folder: Path) -> tuple[str, ...]:
    def spelled(name: PathLike) -> str:
        if is_url(str(name)):
            return without_secrets(str(name))
        return Path(path_from(folder, name)).as_posix()

    return tuple(map(spelled, names))


def _spelled(req: Requirement, folder: Path) -> str:
    if req.url:
        req = replace(req, url=spelled_url(req.url, folder))
    if req.name:
        return req.argv()[-1]
    return f"{req.url}[{','.join(sorted(req.extras))}]".removesuffix("[]")


def _in_full(reqs: Iterable[Requirement], folder: Path) -> tuple[str, ...]:
    """Return requirements with their ``-e`` and their hashes."""
    return tuple(sorted({" ".join([*req.argv()[:-1], _spelled(req, folder), *sorted(req.hashes)]) for req in reqs}))


def _index_options(pip: PipSettings, options: Options, folder: Path) -> tuple[str, ...]:
    entries = []
    for option, location in options.places():
        if is_remembered(IndexLocation(location), pip, options):
            entries.append(f"{option.removeprefix('--')}={written_index(IndexLocation(location), folder)}")
    if options.no_index:
        entries.append("no-index")
    return tuple(dict.fromkeys(entries))


def _stated_indexes(pip: PipSettings, options: Options, folder: Path) -> Iterable[str]:
    """Yield the indexes that the project's files name, and the packages that they tie to one."""
    for place in pip.rules.named:
        if place.key not in _keys_of(options) and is_remembered(place, pip, options):
            yield f"index={written_index(place, folder)}"
    defaults = {index_key(url) for url in (default_index(), pip.configured_index) if url}
    for name, place in pip.rules.pinned.items():
        if place.key in defaults and not pip.rules.is_named(place):
            yield f"source={name} from default"  # that has another address on each machine
        else:
            yield f"source={name} from {written_index(place, folder)}"


def _stated_overrides(request: Request, folder: Path) -> Iterable[str]:
    for name, reqs in request.overrides.items():
        allowed = " or ".join(_spelled(req, folder) for req in reqs)
        yield f"override={allowed or f'no {name}'}"


def _path_or_name(value: PathLike, folder: Path) -> str:
    """Return a path as it is reached from a folder, and a package's name or URL as it is."""
    if "://" in str(value):
        return without_secrets(str(value))
    if os.path.exists(value) or os.path.dirname(value):
        return _paths([value], folder)[0]
    return os.fspath(value)


def _switches(options: Options, backend: str | None, folder: Path) -> tuple[str, ...]:
    switches = []
    if options.pre:
        switches.append("pre")
    if options.community:
        switches.append("community")
    if backend:
        switches.append(f"backend={backend}")
    for key, values in ("skip", options.skip), ("with", options.include):
        switches += [f"{key}={_path_or_name(value, folder)}" for value in values]
    if options.patch:
        switches.append("patch")
    switches += [f"allow-source={name}" for name in options.allow_sources]
    for name, text in ("exclude-newer", options.exclude_newer), ("as-of", options.as_of):
        if text:
            switches.append(f"{name}={recorded(text, f'--{name}')}")
    switches += [f"override={without_secrets(text)}" for text in options.overrides]
    return tuple(dict.fromkeys(switches))
