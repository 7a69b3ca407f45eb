"""Reading a PEP 751 file: wheelfit's own, or another tool's."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

from packaging import pylock
from packaging.markers import Environment, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.lock.model import Inputs, Kind, Lock, Locked, input_key
from wheelfit.lock.write import FORMATS
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.urls import as_url, is_url, without_variant_label
from wheelfit.options import Options, PathLike
from wheelfit.request.project import Project
from wheelfit.session.targets import any_target
from wheelfit.target.model import Target
from wheelfit.target.saved import parse_target
from wheelfit.target.tags import ranked_tags
from wheelfit.util.files import parse_user_toml, read_user_file

_Source = (
    pylock.PackageWheel | pylock.PackageSdist | pylock.PackageArchive | pylock.PackageVcs | pylock.PackageDirectory
)
_KINDS = {
    pylock.PackageWheel: Kind.WHEEL,
    pylock.PackageSdist: Kind.SDIST,
    pylock.PackageArchive: Kind.ARCHIVE,
    pylock.PackageVcs: Kind.VCS,
    pylock.PackageDirectory: Kind.DIRECTORY,
}
_ONE_LINE = re.compile(r"[^\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def read_lock(path: Path, local: Callable[[], Target]) -> Lock:
    """Read a lock. Another tool's lock names no target, so its files are chosen for ``local``."""
    values = parse_user_toml(read_user_file(path), path)
    root = Table(values, str(path))
    if "lock-version" not in values:
        raise bad_input(f"{path} is not a lock file: it has no lock-version.", "Make one with wheelfit lock.")
    own = root.table("tool").table("wheelfit")
    if own.values and (found := own.get("format", int)) not in FORMATS:
        raise bad_input(
            f"{path} is in format {found}, and this wheelfit reads up to format {FORMATS[-1]}: upgrade wheelfit."
        )
    document = _validated(values, path)
    if not own.values:
        target = replace(local().described(), torch=None)
        return Lock(path, target, _select(document, target, path))
    _allow_variables(own.table("variables"))
    stated, inputs = own.get("target", dict), own.table("inputs")
    target = parse_target(stated, f"{path}: tool.wheelfit")
    target = replace(target, driver=replace(target.driver, named=bool(target.driver.gpus)))
    return Lock(
        path,
        target,
        _select(document, target, path),
        requires=dict(own.each("requires", _pin, [])),
        inputs=Inputs(*(inputs.each(input_key(field.name), _line, []) for field in fields(Inputs))),
        described=stated.get("described") is True,
        chose_torch=stated.get("chose_torch") is True,
        needs=own.each("requires-need", lambda text: str(Requirement(text))) if "requires-need" in own.values else None,
    )


def _allow_variables(table: Table) -> None:
    """Let each variable that a lock lists be filled in for the origins that it lists, and for no others."""
    for name in table.values:
        if not variables.REFERENCE.fullmatch(f"${{{name}}}"):
            raise table.error(name, "a variable's name takes capital letters, digits and _.")
        for origin in table.each(name, _line):
            variables.allow_at(origin, name)


def _validated(values: Mapping[str, Any], path: Path) -> pylock.Pylock:
    try:
        return pylock.Pylock.from_dict(values)
    except pylock.PylockValidationError as error:
        raise bad_input(f"{path}: {error.context or 'lock-version'}: {error.message.splitlines()[0]}.") from None


def _select(document: pylock.Pylock, target: Target, path: Path) -> tuple[Locked, ...]:
    try:
        chosen = list(document.select(environment=cast(Environment, target.markers), tags=list(ranked_tags(target))))
    except pylock.PylockSelectError as error:
        raise failure(Cause.LOCK_MISMATCH, f"{path} does not fit {target}: {error}.") from None
    except (UndefinedComparison, UndefinedEnvironmentName) as error:
        raise bad_input(f"{path}: a marker cannot be judged: {error}") from None
    return tuple(_locked(package, source, target, path) for package, source in chosen)


def _locked(package: pylock.Package, source: _Source, target: Target, path: Path) -> Locked:
    place = f"{path}: {package.name}"
    own, kind = Table(dict(package.tool or {}), place, "tool.").table("wheelfit"), _KINDS[type(source)]

    def nested(entries: list[Any]) -> tuple[Locked, ...]:
        inner = {"lock-version": "1.0", "created-by": "wheelfit", "packages": entries}
        return _select(_validated(inner, path), target, path) if entries else ()

    url, sha256 = getattr(source, "url", None), getattr(source, "hashes", {}).get("sha256", "").lower()
    if not _ONE_LINE.fullmatch(source.path or url or "") or (
        not source.path and kind is not Kind.VCS and not is_url(url or "")
    ):
        raise bad_input(f"{place}: {source.path or url!r} is not a URL or a path.")
    if isinstance(source, pylock.PackageVcs) and (source.type != "git" or not re.fullmatch(r"\w+", source.commit_id)):
        raise bad_input(f"{place}: only a commit of a git repository can be installed.")
    if source.path:
        url = as_url(f"./{source.path}" if is_url(source.path) else source.path, path.parent)
    fallback = own.get("stand-in", dict, {})
    links = own.parsed("find-links", _line, None)
    index = links or own.parsed("index", _line, None) or package.index
    locked = Locked(
        name=package.name,
        version=package.version,
        kind=kind,
        url=as_url(url or "").partition("#")[0] if kind is not Kind.VCS else url or "",
        sha256=sha256 or None,
        size=getattr(source, "size", None),
        commit=getattr(source, "commit_id", None),
        subdirectory=getattr(source, "subdirectory", None),
        editable=bool(getattr(source, "editable", False)) or own.get("editable", bool, False),
        vendor=own.parsed("vendor", _line, None),
        page=own.parsed("page", lambda text: as_url(_line(text)), None),
        community=own.get("community", bool, False),
        patches=own.each("patches", _line, []),
        binaries=tuple(map(_binary, own.rows("binaries"))),
        build_files=nested(own.get("build-tools", list, [])),
        fallback=next(iter(nested([fallback] if fallback else [])), None),
        dependencies=tuple(str(entry.get("name")) for entry in package.dependencies or ()),
        place=Place(as_url(index, path.parent), flat=bool(links)) if index else None,
        requires_dist=tuple(own.each("requires-dist", _line, [])) if "requires-dist" in own.values else None,
        stands_in_for=own.each("stands-in-for", _name, []),
        built_from=own.parsed("built-from", _line, None),
    )
    return _with_sound_file(locked, place) if locked.is_file else locked


def _with_sound_file(locked: Locked, place: str) -> Locked:
    if not re.fullmatch(r"[0-9a-f]{64}", locked.sha256 or ""):
        raise bad_input(f"{place}: expected a sha256 of 64 hexadecimal digits.")
    if not re.fullmatch(r"\w[\w.+!-]*", variables.REFERENCE.sub("x", locked.filename), re.ASCII):
        raise bad_input(f"{place}: {locked.filename!r} is not the name of a wheel or an archive.")
    if not locked.filename.endswith(".whl"):
        return locked
    try:
        name, version, *_ = parse_wheel_filename(without_variant_label(locked.filename))
    except ValueError as error:
        raise bad_input(f"{place}: {error}") from None
    if name != locked.name or (locked.version or version).public != version.public:
        raise bad_input(f"{place}: {locked.filename} is not a wheel of {locked}.")
    return replace(locked, version=version)


def _binary(row: Table) -> dict[str, Any]:
    codes = {key: list(row.each(key, _arch, [])) for key in ("cubins", "ptx")}
    return {**row.values, "path": row.parsed("path", _line), **codes}


def _arch(text: str) -> str:
    if not re.fullmatch(r"\d+[af]?", text):
        raise ValueError(f"{text!r} is not a GPU arch.")
    return text


def _line(text: str) -> str:
    if not _ONE_LINE.fullmatch(text):
        raise ValueError("expected one line of text.")
    return text


def _name(text: str) -> str:
    return canonicalize_name(text, validate=True)


def _pin(text: str) -> tuple[str, Version]:
    requirement = Requirement(text)
    return canonicalize_name(requirement.name), Version(str(requirement.specifier).removeprefix("=="))


def open_lock(file: PathLike, options: Options) -> tuple[Lock, Catalog]:
    """Read a lock, and the catalog with the index files that made it, if they are still beside it."""
    if not os.path.lexists(file):
        raise bad_input(f"There is no {file}.", "Make one with wheelfit lock.")
    lock = read_lock(Path(file), lambda: any_target(options, load_catalog())[0])
    beside = [path for name in lock.inputs.indexes if (path := lock.path.parent / name).is_file()]
    return lock, load_catalog([*beside, *Project.at(lock.path.parent).options(options).indexes])


def earlier_lock(path: Path, options: Options, check: bool) -> Lock | None:
    """Read the lock that is about to be replaced. Any other file is refused, so that it is not overwritten."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        if check:
            raise failure(Cause.LOCK_STALE, f"There is no {path}.", fix="Run this without --check.")
        return None
    try:
        return read_lock(path, lambda: any_target(options, load_catalog())[0])
    except WheelfitError as error:
        raise WheelfitError(error.findings[0].with_fix("Fix or delete it, or name another file with -o.")) from None
