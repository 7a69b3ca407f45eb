"""Reading a PEP 751 file: wheelfit's own, or another tool's."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

from packaging import pylock
from packaging.markers import Environment, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfit.catalog.sections import Section, names_of, sections_named
from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, bad_input, failure
from wheelfit.lock.model import Inputs, Lock, Locked, LockedKind, input_key
from wheelfit.lock.selection import Selection
from wheelfit.lock.write import FORMATS
from wheelfit.network import variables
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.urls import as_url, is_url, without_variant_label
from wheelfit.target.model import Target
from wheelfit.target.saved import parse_target
from wheelfit.target.tags import ranked_tags
from wheelfit.util.files import parse_user_toml, read_user_file

_PackageSource = (
    pylock.PackageWheel | pylock.PackageSdist | pylock.PackageArchive | pylock.PackageVcs | pylock.PackageDirectory
)
_KINDS = {
    pylock.PackageWheel: LockedKind.WHEEL,
    pylock.PackageSdist: LockedKind.SDIST,
    pylock.PackageArchive: LockedKind.ARCHIVE,
    pylock.PackageVcs: LockedKind.VCS,
    pylock.PackageDirectory: LockedKind.DIRECTORY,
}
_ONE_LINE = re.compile(r"[^\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_DEFAULTS = Selection()


def read_lock(path: Path, local: Callable[[], Target], selection: Selection | None = _DEFAULTS) -> Lock:
    """Read a lock. One of wheelfit's is read whole.

    Another tool's names no target, so its files are chosen for ``local`` and the ``selection``. With None, it has the
    files of every extra and group, which may be several of one package.
    """
    values = parse_user_toml(read_user_file(path), path)
    root = Table(values, str(path))
    if "lock-version" not in values:
        raise bad_input(f"{path} is not a lock file: it has no lock-version.", "Make one with wheelfit lock.")
    own = root.table("tool").table("wheelfit")
    if own.values:
        return _read_own_lock(path, values, own)
    document = _validated(values, path)
    target = replace(local().described(), torch=None)
    defaults = sections_named(groups=document.default_groups or ())
    known = _sections_of(document) | defaults
    if selection:
        return Lock(path, target, _select(document, target, path, selection.of_another_tool(path, known, defaults)))
    packages: dict[str, Locked] = {}
    for sections in (defaults, *({section, *defaults} for section in sorted(known))):
        packages |= {package.pip_url: package for package in _select(document, target, path, sections)}
    return Lock(path, target, tuple(packages.values()))


def _sections_of(document: pylock.Pylock) -> frozenset[Section]:
    return sections_named(document.extras or (), document.dependency_groups or ())


def _read_own_lock(path: Path, values: Mapping[str, Any], own: Table) -> Lock:
    """Read a lock that wheelfit wrote. ``own`` is its ``tool.wheelfit`` table."""
    found = own.get("format", int)
    if found not in FORMATS:
        raise bad_input(
            f"{path} is in format {found}, and this wheelfit reads up to format {FORMATS[-1]}: upgrade wheelfit."
        )
    document = _validated(values, path)
    _allow_variables(own.table("variables"))
    stated = own.get("target", dict)
    target = parse_target(stated, f"{path}: tool.wheelfit")
    target = replace(target, driver=replace(target.driver, named=bool(target.driver.gpus)))
    return Lock(
        path,
        target,
        _own_packages(document, target, path),
        requires=dict(own.each("requires", _pin, [])),
        inputs=_inputs(own.table("inputs")),
        described=stated.get("described") is True,
        chose_torch=stated.get("chose_torch") is True,
        needs=_optional_list(own, "requires-need", _requirement),
        undeclared=_undeclared(own.table("undeclared")),
    )


def _inputs(table: Table) -> Inputs:
    parsers = {"offered": _section, "defaults": _section, "given_up": _section, "optional": _of_a_section}
    names = [field.name for field in fields(Inputs)]
    return Inputs(*(table.each(input_key(name), parsers.get(name, _line), []) for name in names))


def _own_packages(document: pylock.Pylock, target: Target, path: Path) -> tuple[Locked, ...]:
    """Return the packages of every extra and group, each with the sections that its marker names."""
    known = _sections_of(document)
    packages = _select(document, target, path, known)
    if not known:
        return packages

    def names_with(*sections: Section) -> set[str]:
        return {package.name for package, _ in _chosen(document, target, path, sections)}

    always = names_with()
    by_section = {section: names_with(section) - always for section in known}
    marked = []
    for package in packages:
        sections = frozenset(section for section in known if package.name in by_section[section])
        marked.append(replace(package, sections=sections))
    return tuple(marked)


def _undeclared(table: Table) -> dict[str, tuple[str, ...]]:
    return {canonicalize_name(name): table.each(name, _requirement) for name in table.values}


def _optional_list(table: Table, key: str, parse: Callable[[str], str]) -> tuple[str, ...] | None:
    """Return a list of strings, or None if the key is absent, which is not the same as an empty list."""
    if key not in table.values:
        return None
    return table.each(key, parse)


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


def _select(
    document: pylock.Pylock, target: Target, path: Path, sections: Collection[Section] = ()
) -> tuple[Locked, ...]:
    """Return the packages that apply to the target and the sections, each with the one file or tree to install."""
    chosen = _chosen(document, target, path, sections)
    return tuple(_locked(package, source, target, path) for package, source in chosen)


def _chosen(
    document: pylock.Pylock, target: Target, path: Path, sections: Collection[Section]
) -> list[tuple[pylock.Package, _PackageSource]]:
    selected = document.select(
        environment=cast(Environment, target.markers),
        tags=list(ranked_tags(target)),
        extras=names_of("extra", sections),
        dependency_groups=names_of("group", sections),
    )
    try:
        return list(selected)
    except pylock.PylockSelectError as error:
        raise failure(Cause.LOCK_MISMATCH, f"{path} does not fit {target}: {error}.") from None
    except (UndefinedComparison, UndefinedEnvironmentName) as error:
        raise bad_input(f"{path}: a marker cannot be judged: {error}") from None


def _select_nested(packages: list[Any], target: Target, path: Path) -> tuple[Locked, ...]:
    """Read the packages that another's ``tool.wheelfit`` table holds: its build tools, or its fallback."""
    if not packages:
        return ()
    document = _validated({"lock-version": "1.0", "created-by": "wheelfit", "packages": packages}, path)
    return _select(document, target, path)


def _locked(package: pylock.Package, source: _PackageSource, target: Target, path: Path) -> Locked:
    where = f"{path}: {package.name}"
    own = Table(dict(package.tool or {}), where, "tool.").table("wheelfit")
    locked = Locked(
        name=package.name,
        version=package.version,
        kind=_KINDS[type(source)],
        url=_url_of(source, path.parent, where),
        sha256=getattr(source, "hashes", {}).get("sha256", "").lower() or None,
        size=getattr(source, "size", None),
        commit=getattr(source, "commit_id", None),
        subdirectory=getattr(source, "subdirectory", None),
        editable=bool(getattr(source, "editable", False)) or own.get("editable", bool, False),
        place=_index_of(package, own, path.parent),
        vendor=own.parsed("vendor", _line, None),
        page=own.parsed("page", lambda text: as_url(_line(text)), None),
        community=own.get("community", bool, False),
        patches=own.each("patches", _line, []),
        binaries=tuple(map(_binary, own.rows("binaries"))),
        build_files=_select_nested(own.get("build-tools", list, []), target, path),
        fallback=_fallback(own, target, path),
        dependencies=tuple(str(entry.get("name")) for entry in package.dependencies or ()),
        requires_dist=_optional_list(own, "requires-dist", _line),
        stands_in_for=own.each("stands-in-for", _name, []),
        built_from=own.parsed("built-from", _line, None),
        held_back=own.parsed("held-back", _line, None),
    )
    if not locked.is_file:
        return locked
    _check_hash_and_filename(locked, where)
    if locked.filename.endswith(".whl"):
        return replace(locked, version=_wheel_version(locked, where))
    return locked


def _url_of(source: _PackageSource, folder: Path, where: str) -> str:
    """Return the URL of a file or a tree. A relative path starts from ``folder``."""
    _check_location(source, where)
    if not source.path:
        url: str = getattr(source, "url", "")
    elif is_url(source.path):  # a path is a path, even if it looks like a URL
        url = as_url(f"./{source.path}", folder)
    else:
        url = as_url(source.path, folder)

    if not isinstance(source, pylock.PackageVcs):
        return as_url(url).partition("#")[0]
    if source.type != "git" or not re.fullmatch(r"\w+", source.commit_id):
        raise bad_input(f"{where}: only a commit of a git repository can be installed.")
    return url


def _check_location(source: _PackageSource, where: str) -> None:
    """Raise an error unless a source has a path or a URL, on one line. A repository's address may have any form."""
    location = source.path or getattr(source, "url", None)
    is_one_line = location and _ONE_LINE.fullmatch(location)
    must_be_url = not source.path and not isinstance(source, pylock.PackageVcs)
    if not is_one_line or (must_be_url and not is_url(str(location))):
        raise bad_input(f"{where}: {location!r} is not a URL or a path.")


def _index_of(package: pylock.Package, own: Table, folder: Path) -> IndexLocation | None:
    """Return the index or find-links page that a package came from, if the lock records one."""
    if find_links := own.parsed("find-links", _line, None):
        return IndexLocation(as_url(find_links, folder), flat=True)
    if index := own.parsed("index", _line, None) or package.index:
        return IndexLocation(as_url(index, folder))
    return None


def _fallback(own: Table, target: Target, path: Path) -> Locked | None:
    package = own.get("stand-in", dict, {})
    if not package:
        return None
    return next(iter(_select_nested([package], target, path)), None)


def _check_hash_and_filename(locked: Locked, where: str) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", locked.sha256 or ""):
        raise bad_input(f"{where}: expected a sha256 of 64 hexadecimal digits.")
    if not re.fullmatch(r"\w[\w.+!-]*", variables.REFERENCE.sub("x", locked.filename), re.ASCII):
        raise bad_input(f"{where}: {locked.filename!r} is not the name of a wheel or an archive.")


def _wheel_version(locked: Locked, where: str) -> Version:
    """Return the version in a wheel's filename, which must agree with the entry's name and version."""
    try:
        name, version, *_ = parse_wheel_filename(without_variant_label(locked.filename))
    except ValueError as error:
        raise bad_input(f"{where}: {error}") from None
    if name != locked.name or (locked.version or version).public != version.public:
        raise bad_input(f"{where}: {locked.filename} is not a wheel of {locked}.")
    return version


def _binary(row: Table) -> dict[str, Any]:
    archs = {key: list(row.each(key, _arch, [])) for key in ("cubins", "ptx")}
    return {**row.values, "path": row.parsed("path", _line), **archs}


def _arch(text: str) -> str:
    if not re.fullmatch(r"\d+[af]?", text):
        raise ValueError(f"{text!r} is not a GPU arch.")
    return text


def _line(text: str) -> str:
    if not _ONE_LINE.fullmatch(text):
        raise ValueError("expected one line of text.")
    return text


def _section(text: str) -> str:
    return str(Section.parse(text))


def _of_a_section(text: str) -> str:
    Section.parse(text.partition(": ")[0])
    return _line(text)


def _name(text: str) -> str:
    return canonicalize_name(text, validate=True)


def _requirement(text: str) -> str:
    return str(Requirement(text))


def _pin(text: str) -> tuple[str, Version]:
    requirement = Requirement(text)
    return canonicalize_name(requirement.name), Version(str(requirement.specifier).removeprefix("=="))
