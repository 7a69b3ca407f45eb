"""Reading the shipped ``indexes.toml`` and the user's own files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog import parse
from wheelfit.catalog.indexes import FIRST_TORCH, Builds, Index
from wheelfit.catalog.load_patches import read_build_patch, read_patches, read_toolkits
from wheelfit.catalog.model import Catalog, Example, Family, Namesake, OpCheck, Package, Undeclared
from wheelfit.catalog.table import Table
from wheelfit.catalog.torch_builds import Archs, Series, TorchBuilds
from wheelfit.catalog.versions import ByVersion
from wheelfit.findings import Cause, bad_input
from wheelfit.options import PathLike
from wheelfit.text import parse_toml
from wheelfit.util.dates import day_start
from wheelfit.util.files import parse_user_toml, read_user_file

FORMAT = 1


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
            for twin in table.each("also", parse.distribution, [])
            if twin not in tables
        }
        table.finish()
    modules = root.table("modules")
    catalog = Catalog(
        indexes=indexes,
        packages=packages,
        families=tuple(_family(name, table) for name, table in root.named("families")),
        asserted={module: parse.by_version(table, parse.distribution) for module, table in root.named("asserted")},
        torches=_torches(root.table("torch")),
        build_patches=tuple(read_build_patch(table) for _, table in root.named("builds")),
        patches=tuple(patch for name, table in root.named("patches") for patch in read_patches(name, table)),
        toolkits=read_toolkits(root.table("toolkits")),
        modules={name: modules.parsed(name, Requirement) for name in modules.values if name != "source"},
    )
    root.finish()
    return catalog


def _torches(table: Table) -> TorchBuilds:
    def series(row: Table) -> Series:
        return Series(
            versions=row.each("versions", Version),
            builds=row.each("builds", parse.device),
            released=row.parsed("released", day_start, None),
            pypi=row.parsed("pypi", parse.device),
            pypi_on=row.each("pypi-on", str, ["x86_64"]),
            pythons=row.parsed("pythons", parse.versions, parse.ANY_VERSION),
            cxx11_abi=row.each("cxx11-abi", str, []),
        )

    def archs(row: Table) -> Archs:
        cuda, torch = row.parsed("cuda", parse.versions), row.parsed("torch", parse.versions, parse.ANY_VERSION)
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
        versions, torch = (row.parsed(key, parse.versions, parse.ANY_VERSION) for key in ("versions", "torch"))
        tag = row.parsed("tag", lambda text: parse.filled(text, ["version"]), "v{version}")
        return Builds(versions, torch, parse.by_version(row.table("cuda"), parse.filled), tag)

    def label(text: str) -> str:
        return table.convert("label", partial(parse.filled, known=[*parse.PLACEHOLDERS, FIRST_TORCH]), text)

    by_file, is_list = "file" in table.values, "list" in table.values
    url_key = "file" if by_file else "list" if is_list else "page"
    labels = [table.get("label", str)] if isinstance(table.values.get("label"), str) else table.each("label", str, [])
    index = Index(
        title=table.get("title", str, name),
        template=table.parsed(url_key, partial(parse.template, by_file=by_file)),
        is_list=is_list,
        other_page=table.parsed("other-page", parse.template, None),
        packages=table.each("packages", parse.distribution, *([[]] if "rebuilds" in table.values else [])),
        rebuilds=table.each("rebuilds", parse.distribution, []),
        devices=table.each("devices", str, ["*"]),
        versions=table.parsed("versions", parse.versions, parse.ANY_VERSION),
        labels=tuple(map(label, labels)),
        only_torch=table.parsed("only-torch", parse.versions, parse.ANY_VERSION),
        usual_torch=table.parsed("usual-torch", parse.versions, parse.ANY_VERSION),
        community=table.get("community", bool, False),
        unless_pypi=table.get("unless-pypi", bool, False),
        base_variable=table.parsed("base-variable", str, None),
        aliases=table.each("aliases", parse.template, []),
        known=table.each("known", Version, []) if by_file else (),
        builds=table.read_rows("builds", builds) if by_file else (),
    )
    if by_file and not index.builds:
        raise table.error("builds", "an index with `file` needs at least one.")
    table.finish()
    return index


def _package(name: str, table: Table, others: dict[str, Table]) -> Package:
    lender = table.parsed("checks-of", parse.distribution, None)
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
        torch_for=parse.by_version(table.table("torch-for"), parse.versions),
        best_with=parse.by_version(table.table("best-with"), parse.versions),
        namesake=_namesake(table.table("namesake")) if "namesake" in table.values else None,
        conda=table.parsed("conda", parse.conda_name, None),
        by_cuda=parse.by_version(table.table("by-cuda"), parse.distribution),
        substitute=table.parsed("substitute", parse.distribution, None),
        repository=table.parsed("repository", parse.template, None),
        version_asserts=table.parsed("windows", str, None),
        requirements=table.read_rows("needs", _undeclared),
        imports=table.each("imports", parse.module, []),
        checks=tuple(map(_check, own or (others[lender].rows("checks") if lender else ()))),
        examples=table.read_rows("examples", _example),
    )


def _namesake(table: Table) -> Namesake:
    namesake = Namesake(table.get("is", str), table.parsed("versions", parse.versions))
    table.finish()
    return namesake


def _undeclared(table: Table) -> Undeclared:
    return Undeclared(
        requires=table.each("requires", Requirement),
        versions=table.parsed("versions", parse.versions, parse.ANY_VERSION),
        torch=table.parsed("torch", parse.versions, parse.ANY_VERSION),
        same_version=table.get("same-version", bool, False),
        why=table.get("why", str, "its index entry says so"),
        cause=table.parsed("cause", Cause, Cause.PYTHON_DEPENDENCY),
    )


def _check(table: Table) -> OpCheck:
    check = OpCheck(
        op=table.get("op", str),
        code=table.parsed("code", str if table.file == str(shipped_file()) else parse.code),
        expect=tuple(table.convert("expect", parse.numbers, table.get("expect", list))),
        devices=table.each("devices", parse.one_of("cpu", "cuda"), ["cpu", "cuda"]),
        versions=table.parsed("versions", parse.versions, parse.ANY_VERSION),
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
        versions=table.parsed("versions", parse.versions, parse.ANY_VERSION),
        beside=table.each("beside", parse.distribution, []),
        limitation=table.parsed("limitation", str, None),
    )


def _family(name: str, table: Table) -> Family:
    fallbacks = table.table("without-libraries")
    family = Family(
        name=name,
        members=table.each("members", parse.distribution),
        exclusive=table.parsed("rule", parse.one_of("one", "any")) == "one",
        system_libraries=table.each("system-libraries", str, []),
        without_libraries={
            canonicalize_name(key): fallbacks.parsed(key, parse.distribution) for key in fallbacks.values
        },
    )
    table.finish()
    return family


def _name(text: str, root: Table) -> str:
    return root.convert(f"packages.{text}", parse.distribution, text)
