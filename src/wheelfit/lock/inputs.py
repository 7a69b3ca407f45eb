"""The command that a lock remembers."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.findings import bad_input
from wheelfit.lock.model import Inputs, Lock
from wheelfit.lock.write import spelled_place
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.network.urls import index_key, is_url, local_path, without_secrets
from wheelfit.options import Options, PathLike
from wheelfit.request.project import Project
from wheelfit.request.read import Request, is_project_file
from wheelfit.util.dates import recorded


@dataclass(frozen=True)
class Asked:
    """What a ``lock`` command names."""

    options: Options
    requirements: Sequence[str]
    files: Sequence[PathLike]
    constraint_files: Sequence[PathLike]
    editables: Sequence[PathLike]
    backend: str | None
    edited: Mapping[Path, str] = field(default_factory=dict)
    """Texts to read in place of files."""

    def remembering(self, old: Lock | None, project: Project) -> Asked:
        """Keep the earlier lock's indexes and dates, unless the command or the project gives others."""
        if old is None:
            return self
        options, inputs = self.options, old.inputs

        def places(option: str) -> list[str]:
            values = (value for key, _, value in (p.partition("=") for p in inputs.places) if key == option)
            return [value if is_url(value) else os.path.normpath(old.path.parent / value) for value in values]

        def unless_stated(key: str, value: str | None) -> str | None:
            return None if key in project.values else value

        options = replace(
            options,
            exclude_newer=options.exclude_newer or unless_stated("exclude-newer", inputs.setting("exclude-newer")),
            as_of=options.as_of or unless_stated("as-of", inputs.setting("as-of")),
            index_url=options.index_url or unless_stated("index-url", next(iter(places("index-url")), None)),
            extra_index_urls=(*options.extra_index_urls, *places("extra-index-url")),
            find_links=(*options.find_links, *places("find-links")),
            no_index=options.no_index or ("no-index" in inputs.places and not options.places()),
        )
        return replace(self, options=options)

    def completed(self, old: Lock | None) -> Asked:
        """Fill in a command that names nothing: from the earlier lock, or else with the ``pyproject.toml`` here."""
        if self.requirements or self.files or self.editables:
            projects = [text for text in self.requirements if is_project_file(text)]
            names = [text for text in self.requirements if text not in projects]
            return replace(self, requirements=names, files=[*projects, *self.files])
        if not (old and old.inputs.expanded):
            if not os.path.isfile("pyproject.toml"):
                raise bad_input("Name a package or a file, as in: wheelfit lock mmcv")
            return replace(self, files=["pyproject.toml"])
        inputs, options, folder = old.inputs, self.options, old.path.parent

        def paths(names: Sequence[str]) -> list[str]:
            return [name if is_url(name) else os.path.normpath(folder / name) for name in names]

        def urls(texts: Sequence[str]) -> list[str]:
            filled = (text.replace("{here}", folder.absolute().as_uri()) for text in texts)
            return [_with_ssh_user(text, old) for text in filled]

        options = replace(
            options,
            extras=options.extras or inputs.extras,
            groups=options.groups or inputs.groups,
            overrides=options.overrides or inputs.settings("override"),
            indexes=options.indexes or paths(inputs.indexes),
            pre=options.pre or "pre" in inputs.switches,
            community=options.community or "community" in inputs.switches,
            allow_sources=options.allow_sources or inputs.settings("allow-source"),
            skip=options.skip or paths(inputs.settings("skip")),
            patch=options.patch or "patch" in inputs.switches,
        )
        constraints = self.constraint_files or paths(inputs.constraint_files)
        backend = self.backend or inputs.setting("backend")
        return Asked(
            options,
            urls(inputs.requirements),
            paths(inputs.files),
            constraints,
            urls(inputs.editables),
            backend,
            self.edited,
        )


def _with_ssh_user(text: str, lock: Lock) -> str:
    """Mend a URL whose user 0.1.0 wrote as stars. The locked repository has it."""
    users = (re.match(r"ssh://([^/@]+@)(.*)", package.url) for package in lock.packages)
    user = next((found[1] for found in users if found and f"://****@{found[2]}" in text), "")
    return text.replace("://****@", f"://{user}")


def spelled_url(url: str, folder: Path) -> str:
    """Write a requirement's URL with no credentials, and so that it moves with the lock's ``folder``."""
    path = local_path(url)
    return url.replace(folder.as_uri(), "{here}", 1) if path and path.is_relative_to(folder) else without_secrets(url)


def inputs_of(request: Request, asked: Asked, project: Project, backend: str | None, folder: Path) -> Inputs:
    """Write down a command for the lock in ``folder``."""
    options = asked.options

    def paths(names: Sequence[PathLike]) -> tuple[str, ...]:
        return tuple(
            without_secrets(str(name)) if is_url(str(name)) else Path(os.path.relpath(name, folder)).as_posix()
            for name in names
        )

    def spelled(req: Requirement) -> str:
        req = replace(req, url=req.url and spelled_url(req.url, folder))
        return req.argv()[-1] if req.name else f"{req.url}[{','.join(sorted(req.extras))}]".removesuffix("[]")

    def in_full(reqs: Sequence[Requirement]) -> tuple[str, ...]:
        return tuple(sorted({" ".join([*req.argv()[:-1], spelled(req), *sorted(req.hashes)]) for req in reqs}))

    named = [req for req in request.requirements if req.origin is Origin.COMMAND_LINE]
    rules, given = request.settings.rules, {index_key(location) for _, location in options.places()}
    own = [(option[2:], Place(location)) for option, location in options.places()]
    places = [
        f"{option}={spelled_place(place, folder)}"
        for option, place in own
        if is_remembered(place, request.settings, options)
    ]
    stated = [
        f"index={spelled_place(place, folder)}"
        for place in rules.named
        if place.key not in given and is_remembered(place, request.settings, options)
    ]
    stated += [
        f"source={name} from {_spelled_source(place, request.settings, folder)}" for name, place in rules.pinned.items()
    ]
    stated += [
        f"override={' or '.join(map(spelled, reqs)) or f'no {name}'}" for name, reqs in request.overrides.items()
    ]
    return Inputs(
        requirements=tuple(sorted({spelled(req) for req in named if not req.editable})),
        editables=tuple(sorted({spelled(req) for req in named if req.editable})),
        files=paths(asked.files),
        constraint_files=paths(asked.constraint_files),
        extras=tuple(sorted(options.extras)),
        groups=tuple(sorted(options.groups)),
        indexes=paths(options.indexes),
        switches=_switches(options, backend, paths(options.skip)),
        expanded=in_full(request.requirements),
        constraints=in_full(request.constraints[: request.own_constraints]),
        places=tuple(dict.fromkeys([*places, *(["no-index"] if options.no_index else [])])),
        project=tuple(sorted({*stated, *project.stated(), *request.stated})),
    )


def _spelled_source(place: Place, settings: PipSettings, folder: Path) -> str:
    """Write the index that a package is tied to. The default one has another address on each machine."""
    defaults = map(index_key, filter(None, [default_index(), settings.configured_index]))
    return "default" if place.key in defaults and not settings.rules.is_named(place) else spelled_place(place, folder)


def _switches(options: Options, backend: str | None, skipped: Sequence[str]) -> tuple[str, ...]:
    switches = {"pre": options.pre, "community": options.community, f"backend={backend}": backend}
    switches |= {f"skip={path}": True for path in skipped}
    switches |= {"patch": options.patch} | {f"allow-source={name}": True for name in options.allow_sources}
    dates = {"exclude-newer": options.exclude_newer, "as-of": options.as_of}
    switches |= {f"{name}={recorded(text, f'--{name}')}": True for name, text in dates.items() if text}
    switches |= {f"override={without_secrets(text)}": True for text in options.overrides}
    return tuple(switch for switch, given in switches.items() if given)


def is_remembered(place: Place, settings: PipSettings, options: Options) -> bool:
    """Tell whether a lock may hold a named index: never pip's own, nor this machine's unless a file names that."""
    by_option = place.key in (index_key(location) for _, location in options.places())
    defaults = [default_index(), settings.configured_index if by_option else None]
    return place.key not in map(index_key, filter(None, defaults))
