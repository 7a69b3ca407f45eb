"""Reading the shipped ``indexes.toml`` and the user's own files."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any, TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.build_patches import C_FILES, BuildPatch, Repair, Toolkits
from wheelfit.catalog.indexes import DEVICE, FILE_PLACEHOLDERS, FIRST_TORCH, Builds, Index, placeholders
from wheelfit.catalog.model import Catalog, Example, Family, Namesake, OpCheck, Package, Undeclared
from wheelfit.catalog.patches import Patch
from wheelfit.catalog.table import Table
from wheelfit.catalog.torch_builds import Archs, Series, TorchBuilds
from wheelfit.catalog.versions import ByVersion
from wheelfit.findings import Cause, bad_input
from wheelfit.options import PathLike
from wheelfit.target.model import Target, Torch
from wheelfit.text import did_you_mean, listed, parse_toml
from wheelfit.util import literals
from wheelfit.util.archives import is_safe_name
from wheelfit.util.dates import day_start
from wheelfit.util.files import parse_user_toml, read_user_file

T = TypeVar("T")
FORMAT = 1
_ANY = SpecifierSet()
_PLACEHOLDERS = list(placeholders(Target("3.10", "linux", "x86_64", {}), Torch(Version("2")), ""))


@cache
def shipped_file() -> Path:
    """Find ``indexes.toml``: in the package when installed from a wheel, and at the root of a checkout."""
    packaged = Path(__file__).with_name("indexes.toml")
    return packaged if packaged.exists() else Path(__file__).parents[3] / "indexes.toml"


def load_catalog(user_files: Sequence[PathLike] = ()) -> Catalog:
    """Load the shipped catalog, and lay each user's file over it: new entries are added, and old keys replaced."""
    shipped = shipped_file()
    merged = parse_toml(shipped.read_text("utf-8"))
    catalog = None
    for file in map(Path, user_files):
        for section, entries in _read(file).items():
            if not isinstance(entries, dict) or not isinstance(old := merged.get(section, {}), dict):
                merged[section] = entries
                continue
            if section == "packages":
                entries = {canonicalize_name(name): entry for name, entry in entries.items()}
            # New entries go first, so that a user's index is preferred to a vendor's.
            merged[section] = {**entries, **old}
            for name, entry in entries.items():
                both = isinstance(entry, dict) and isinstance(old.get(name), dict)
                merged[section][name] = {**old[name], **entry} if both else entry
        catalog = _catalog(Table(merged, str(file)))  # all before it was valid, so any fault is this file's
    return catalog or _catalog(Table(merged, str(shipped)))


def _read(file: Path) -> dict[str, Any]:
    values = parse_user_toml(read_user_file(file), file)
    if (found := Table(values, str(file)).get("format", int, FORMAT)) != FORMAT:
        raise bad_input(f"{file} is in format {found}, and this wheelfit reads format {FORMAT}: upgrade wheelfit.")
    return values


def _catalog(root: Table) -> Catalog:
    root.get("format", int, FORMAT)
    indexes = tuple(_index(name, table) for name, table in root.named("indexes"))
    tables = {_name(name, root): table for name, table in root.named("packages")}
    served = {name: Package(name, known=True) for index in indexes for name in index.packages}
    packages = served | {name: _package(name, table, tables) for name, table in tables.items()}
    for name, table in tables.items():
        packages |= {
            twin: replace(packages[name], name=twin, by_cuda=ByVersion())
            for twin in table.each("also", _distribution, [])
            if twin not in tables
        }
        table.finish()
    modules = root.table("modules")
    catalog = Catalog(
        indexes=indexes,
        packages=packages,
        families=tuple(_family(name, table) for name, table in root.named("families")),
        asserted={module: _by_version(table, _distribution) for module, table in root.named("asserted")},
        torches=_torches(root.table("torch")),
        build_patches=tuple(_build_patch(table) for _, table in root.named("builds")),
        patches=tuple(patch for name, table in root.named("patches") for patch in _patches(name, table)),
        toolkits=_toolkits(root.table("toolkits")),
        modules={name: modules.parsed(name, Requirement) for name in modules.values if name != "source"},
    )
    root.finish()
    return catalog


def _torches(table: Table) -> TorchBuilds:
    def series(row: Table) -> Series:
        return Series(
            versions=row.each("versions", Version),
            builds=row.each("builds", _device),
            released=row.parsed("released", day_start, None),
            pypi=row.parsed("pypi", _device),
            pypi_on=row.each("pypi-on", str, ["x86_64"]),
            pythons=row.parsed("pythons", _versions, _ANY),
            cxx11_abi=row.each("cxx11-abi", str, []),
        )

    def archs(row: Table) -> Archs:
        cuda, torch = row.parsed("cuda", _versions), row.parsed("torch", _versions, _ANY)
        cubins = row.parsed("cubins", lambda text: tuple(map(int, text.split())))
        return Archs(cuda, torch, row.get("machine", str, "x86_64"), cubins)

    rows = table.read_rows("series", series)
    if not rows or not all(row.versions for row in rows):
        raise table.error("series", "expected at least one, each with its versions.")
    ordered = tuple(sorted(rows, key=lambda row: row.versions[0]))
    torches = TorchBuilds(ordered, table.read_rows("archs", archs), table.each("companions", str, []))
    table.finish()
    return torches


def _index(name: str, table: Table) -> Index:
    def builds(row: Table) -> Builds:
        versions, torch = (row.parsed(key, _versions, _ANY) for key in ("versions", "torch"))
        tag = row.parsed("tag", lambda text: _filled(text, ["version"]), "v{version}")
        return Builds(versions, torch, _by_version(row.table("cuda"), _filled), tag)

    by_file, is_list = "file" in table.values, "list" in table.values
    labels = [table.get("label", str)] if isinstance(table.values.get("label"), str) else table.each("label", str, [])
    index = Index(
        title=table.get("title", str, name),
        template=table.parsed("file" if by_file else "list" if is_list else "page", lambda t: _template(t, by_file)),
        is_list=is_list,
        other_page=table.parsed("other-page", _template, None),
        packages=table.each("packages", _distribution, *([[]] if "rebuilds" in table.values else [])),
        rebuilds=table.each("rebuilds", _distribution, []),
        devices=table.each("devices", str, ["*"]),
        versions=table.parsed("versions", _versions, _ANY),
        labels=tuple(table.convert("label", lambda t: _filled(t, [*_PLACEHOLDERS, FIRST_TORCH]), t) for t in labels),
        only_torch=table.parsed("only-torch", _versions, _ANY),
        usual_torch=table.parsed("usual-torch", _versions, _ANY),
        community=table.get("community", bool, False),
        unless_pypi=table.get("unless-pypi", bool, False),
        base_variable=table.parsed("base-variable", str, None),
        aliases=table.each("aliases", _template, []),
        known=table.each("known", Version, []) if by_file else (),
        builds=table.read_rows("builds", builds) if by_file else (),
    )
    if by_file and not index.builds:
        raise table.error("builds", "an index with `file` needs at least one.")
    table.finish()
    return index


def _package(name: str, table: Table, others: dict[str, Table]) -> Package:
    lender = table.parsed("checks-of", _distribution, None)
    if lender is not None and lender not in others:
        raise table.error("checks-of", f"there is no package {lender}.")
    own = list(table.rows("checks"))
    return Package(
        name=name,
        known=not set(table.values) <= {"examples", "source", "seen", "unconfirmed"},
        compiled=table.each("compiled", str, []),
        compiled_since=table.parsed("compiled-since", Version, None),
        compiled_until=table.parsed("compiled-until", Version, None),
        pypi=table.get("pypi", bool, False),
        match_release=table.get("match-release", bool, False),
        torch_for=_by_version(table.table("torch-for"), _versions),
        best_with=_by_version(table.table("best-with"), _versions),
        namesake=_namesake(table.table("namesake")) if "namesake" in table.values else None,
        conda=table.parsed("conda", _conda_name, None),
        by_cuda=_by_version(table.table("by-cuda"), _distribution),
        substitute=table.parsed("substitute", _distribution, None),
        repository=table.parsed("repository", _template, None),
        version_asserts=table.parsed("windows", str, None),
        requirements=table.read_rows("needs", _undeclared),
        imports=table.each("imports", _module, []),
        checks=tuple(map(_check, own or (others[lender].rows("checks") if lender else ()))),
        examples=table.read_rows("examples", _example),
    )


def _namesake(table: Table) -> Namesake:
    namesake = Namesake(table.get("is", str), table.parsed("versions", _versions))
    table.finish()
    return namesake


def _conda_name(text: str) -> str:
    return _distribution(text) and text  # conda keeps its underscores


def _patches(name: str, table: Table) -> list[Patch]:
    """Read one patch, for each of the packages that it lists."""
    edits = table.read_rows("edits", lambda row: (row.get("find", str), row.get("replace", str)))
    torch, needed_with = table.parsed("torch", _versions, _ANY), table.parsed("needed-with", Requirement, None)
    why, name = table.get("why", str), table.convert("", _distribution, name) and name

    def patch(row: Table) -> Patch:
        package, file = row.parsed("name", _distribution), row.parsed("file", _inner_path)
        return Patch(name, package, row.each("versions", Version), torch, needed_with, file, edits, why)

    patches = table.read_rows("packages", patch)
    table.finish()
    return list(patches)


def _undeclared(table: Table) -> Undeclared:
    return Undeclared(
        requires=table.each("requires", Requirement),
        versions=table.parsed("versions", _versions, _ANY),
        torch=table.parsed("torch", _versions, _ANY),
        same_version=table.get("same-version", bool, False),
        why=table.get("why", str, "its index entry says so"),
        cause=table.parsed("cause", Cause, Cause.PYTHON_DEPENDENCY),
    )


def _check(table: Table) -> OpCheck:
    check = OpCheck(
        op=table.get("op", str),
        code=table.parsed("code", str if table.file == str(shipped_file()) else _code),
        expect=tuple(table.convert("expect", _flat, table.get("expect", list))),
        devices=table.each("devices", _one_of("cpu", "cuda"), ["cpu", "cuda"]),
        versions=table.parsed("versions", _versions, _ANY),
        tolerance=table.get("tolerance", float, 1e-4),
        builds=table.each("builds", str, ["*"]),
    )
    if not check.expect:
        raise table.error("expect", "a check needs at least one number to compare.")
    table.finish()
    return check


def _example(table: Table) -> Example:
    return Example(
        name=table.get("name", str),
        code=table.get("code", str),
        versions=table.parsed("versions", _versions, _ANY),
        beside=table.each("beside", _distribution, []),
        limitation=table.parsed("limitation", str, None),
    )


def _family(name: str, table: Table) -> Family:
    fallbacks = table.table("without-libraries")
    family = Family(
        name=name,
        members=table.each("members", _distribution),
        exclusive=table.parsed("rule", _one_of("one", "any")) == "one",
        system_libraries=table.each("system-libraries", str, []),
        without_libraries={canonicalize_name(key): fallbacks.parsed(key, _distribution) for key in fallbacks.values},
    )
    table.finish()
    return family


def _build_patch(table: Table) -> BuildPatch:
    def variables(key: str) -> dict[str, str]:
        inner = table.table(key)
        return {inner.convert(name, _module, name): inner.get(name, str) for name in inner.values}

    includes = table.table("includes")
    patch = BuildPatch(
        folders=table.each("folders", _inner_path, []),
        torch=table.parsed("torch", _versions, _ANY),
        build_requires=table.each("tools", lambda text: str(Requirement(text)), []),
        variables=variables("variables"),
        cuda_variables=variables("cuda-variables"),
        repairs=(*table.read_rows("edits", _literal_repair), *table.read_rows("repairs", _repair)),
        includes={header: includes.parsed(header, _pattern) for header in includes.values},
        drop_flags=table.each("drop-flags", str, []),
        removed_headers=table.each("removed-headers", str, []),
        memory=table.get("memory", float, 0.0),
    )
    table.finish()
    return patch


def _repair(row: Table) -> Repair:
    pattern = row.parsed("pattern", _pattern)
    new = row.parsed("replace", lambda text: _replacement(_as_bytes(text), pattern))
    files = row.each("files", str, list(C_FILES))
    return Repair(files, pattern, new, row.get("why", str), row.parsed("on-error", _pattern, None))


def _literal_repair(row: Table) -> Repair:
    file, pattern = glob.escape(row.parsed("file", _inner_path)), re.compile(re.escape(row.parsed("find", _as_bytes)))
    new = row.parsed("replace", _as_bytes).replace("\\", "\\\\")
    return Repair((file,), pattern, new, row.get("why", str, "its build patch says so"))


def _as_bytes(text: str) -> str:
    """Spell a text as ``build.repairs`` reads a file in UTF-8: one character for each byte."""
    return text.encode().decode("latin-1")


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}.") from None


def _replacement(text: str, pattern: re.Pattern[str]) -> str:
    try:
        pattern.sub(text, "")
    except (re.error, IndexError) as error:
        raise ValueError(f"{error}.") from None
    return text


def _toolkits(table: Table) -> Toolkits:
    releases = tuple(map(str, sorted(table.each("releases", Version))))
    manifest = table.parsed("manifest", lambda text: _filled(text, ["version"]))
    toolkits = Toolkits(manifest, releases, table.each("components", str))
    table.finish()
    return toolkits


def _inner_path(text: str) -> str:
    if not is_safe_name(text):
        raise ValueError(f"{text!r} is not a path inside the source tree.")
    return text


def _by_version(table: Table, parse: Callable[[str], T]) -> ByVersion[T]:
    return ByVersion(tuple((table.convert(key, _versions, key), table.parsed(key, parse)) for key in table.values))


@cache
def _versions(text: str) -> SpecifierSet:
    return SpecifierSet(f"=={text}" if text[:1].isdigit() else text)


def _distribution(text: str) -> str:
    return canonicalize_name(text, validate=True)


def _name(text: str, root: Table) -> str:
    return root.convert(f"packages.{text}", _distribution, text)


def _module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"{text!r} is not a module's name.")
    return text


def _code(text: str) -> str:
    if "result" not in literals.assignments(literals.parse(text)):
        raise ValueError("expected valid Python, not indented, that assigns to `result`.")
    return text


def _flat(value: object) -> list[float]:
    if isinstance(value, list):
        return [number for item in value for number in _flat(item)]
    if not isinstance(value, int | float):
        raise ValueError(f"expected numbers, found {value!r}.")
    return [float(value)]


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"the choices are {listed(choices)}, not {text!r}.")
        return text

    return parse


def _device(text: str) -> str:
    if not re.fullmatch(DEVICE, text):
        raise ValueError(f"expected a build such as cu118, rocm6.2 or cpu, not {text!r}.")
    return text


def _template(text: str, by_file: bool = False) -> str:
    if not re.match(r"(https?://[^/]|file://)", text):
        raise ValueError("expected a URL that starts with https://, http:// or file://.")
    return _filled(text, [*_PLACEHOLDERS, *(FILE_PLACEHOLDERS if by_file else ())])


def _filled(text: str, known: Sequence[str] = _PLACEHOLDERS) -> str:
    for _, field, spec, conversion in Formatter().parse(text):
        if field is not None and (field not in known or spec or conversion):
            hint = did_you_mean(field, known) or f" There are {listed(known, 20)}."
            raise ValueError(f"unknown placeholder {{{field}}}.{hint}")
    return text
