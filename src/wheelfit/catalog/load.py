"""Reading the shipped ``indexes.toml`` and the user's own files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog import parse
from wheelfit.catalog.hosts import read_host
from wheelfit.catalog.indexes import FIRST_TORCH, Builds, Index
from wheelfit.catalog.load_patches import read_build_patch, read_patches, read_toolkits
from wheelfit.catalog.model import Catalog, DeviceCheck, Example, Family, Namesake, OpCheck, Package, Undeclared
from wheelfit.catalog.table import Table
from wheelfit.catalog.torch_builds import Archs, RocmArchs, Series, TorchBuilds
from wheelfit.catalog.versions import ByVersion
from wheelfit.findings import Cause, bad_input
from wheelfit.options import PathLike
from wheelfit.text import parse_toml
from wheelfit.util.dates import day_start
from wheelfit.util.files import parse_user_toml, read_user_file

FORMAT = 1
_KEYS_OF_A_PLAIN_PACKAGE = {
    "examples",
    "device-checks",
    "also",
    "by-platform",
    "left-pypi-at",
    "needs-headers",
    "source",
    "seen",
    "unconfirmed",
}


@cache
def shipped_file() -> Path:
    """Return the path of ``indexes.toml``: in the package if installed from a wheel, or at the root of a checkout."""
    packaged = Path(__file__).with_name("indexes.toml")
    if packaged.exists():
        return packaged
    return Path(__file__).parents[3] / "indexes.toml"


def load_catalog(user_files: Sequence[PathLike] = ()) -> Catalog:
    """Load the shipped catalog, and lay each user's file over it: new entries are added, and old keys replaced."""
    shipped = shipped_file()
    merged = parse_toml(shipped.read_text("utf-8"))
    catalog = None
    for file in map(Path, user_files):
        for section, entries in _read(file).items():
            merged[section] = _merged_section(section, merged.get(section, {}), entries)
        catalog = _catalog(Table(merged, str(file)))  # all before it was valid, so any fault is this file's
    return catalog or _catalog(Table(merged, str(shipped)))


def _merged_section(section: str, old: object, new: object) -> object:
    """Return a section with a user's entries laid over it. An entry that both have keeps the old one's other keys."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if section == "packages":
        new = {canonicalize_name(name): entry for name, entry in new.items()}
    # New entries go first, so that a user's index is preferred to a vendor's.
    merged = {**new, **old}
    for name, entry in new.items():
        if isinstance(entry, dict) and isinstance(old.get(name), dict):
            entry = {**old[name], **entry}
        merged[name] = entry
    return merged


def _read(file: Path) -> dict[str, Any]:
    values = parse_user_toml(read_user_file(file), file)
    found = Table(values, str(file)).get("format", int, FORMAT)
    if found != FORMAT:
        raise bad_input(f"{file} is in format {found}, and this wheelfit reads format {FORMAT}: upgrade wheelfit.")
    return values


def _catalog(root: Table) -> Catalog:
    root.get("format", int, FORMAT)
    indexes = tuple(_index(name, table) for name, table in root.named("indexes"))
    packages = _packages(root, indexes)
    catalog = Catalog(
        indexes=indexes,
        packages=packages,
        families=tuple(_family(name, table) for name, table in root.named("families")),
        asserted={module: parse.by_version(table, parse.distribution) for module, table in root.named("asserted")},
        torches=_torches(root.table("torch")),
        build_patches=tuple(read_build_patch(table) for _, table in root.named("builds")),
        patches=tuple(chain.from_iterable(read_patches(name, table) for name, table in root.named("patches"))),
        toolkits=read_toolkits(root.table("toolkits")),
        modules=_modules(root.table("modules")),
        hosts=tuple(read_host(name, table) for name, table in root.named("hosts")),
    )
    root.finish()
    return catalog


def _modules(table: Table) -> dict[str, Requirement]:
    alike = {each.name: each for each in table.each("named-alike", Requirement, [])}
    for requirement in alike.values():
        requirement.name = canonicalize_name(requirement.name)
    others = (name for name in table.values if name not in ("source", "named-alike"))
    return alike | {name: table.parsed(name, Requirement) for name in others}


def _packages(root: Table, indexes: Sequence[Index]) -> dict[str, Package]:
    """Return the packages that an index serves, those that have an entry, and those that an entry names as ``also``."""
    tables = {_name(name, root): table for name, table in root.named("packages")}
    served = chain.from_iterable(index.packages for index in indexes)
    packages = {name: Package(name, known=True) for name in served}
    for name, table in tables.items():
        packages[name] = _package(name, table, tables)
    for name, table in tables.items():
        for alias in table.each("also", parse.distribution, []):
            if alias not in tables:
                packages[alias] = replace(packages[name], name=alias, by_cuda=ByVersion(), by_platform={})
        table.finish()
    return packages


def _torches(table: Table) -> TorchBuilds:
    def series(row: Table) -> Series:
        return Series(
            versions=row.each("versions", Version),
            builds=row.each("builds", parse.device),
            amd_builds=row.each("amd-builds", parse.device, []),
            released=row.parsed("released", day_start, None),
            pypi=row.parsed("pypi", parse.device),
            pypi_on=row.each("pypi-on", str, ["x86_64"]),
            pythons=row.parsed("pythons", parse.versions, parse.ANY_VERSION),
            cxx11_abi=row.each("cxx11-abi", str, []),
        )

    def archs(row: Table) -> Archs:
        cuda = row.parsed("cuda", parse.versions)
        torch = row.parsed("torch", parse.versions, parse.ANY_VERSION)
        cubins = row.parsed("cubins", lambda text: tuple(map(int, text.split())))
        return Archs(cuda, torch, row.get("machine", str, "x86_64"), cubins)

    def rocm_archs(row: Table) -> RocmArchs:
        torch = row.parsed("torch", parse.versions, parse.ANY_VERSION)
        chips = row.parsed("gfx", lambda text: tuple(f"gfx{number}" for number in text.split()))
        return RocmArchs(row.each("builds", str), torch, chips)

    rows = table.read_rows("series", series)
    if not rows or not all(row.versions for row in rows):
        raise table.error("series", "expected at least one, each with its versions.")
    ordered = tuple(sorted(rows, key=lambda row: row.versions[0]))
    torches = TorchBuilds(
        series=ordered,
        archs=table.read_rows("archs", archs),
        rocm_archs=table.read_rows("rocm-archs", rocm_archs),
        companions=table.each("companions", str, []),
        placeholders=table.each("placeholders", str, []),
    )
    table.finish()
    return torches


def _index(name: str, table: Table) -> Index:
    def builds(row: Table) -> Builds:
        versions = row.parsed("versions", parse.versions, parse.ANY_VERSION)
        torch = row.parsed("torch", parse.versions, parse.ANY_VERSION)
        tag = row.parsed("tag", lambda text: parse.filled(text, ["version"]), "v{version}")
        return Builds(versions, torch, parse.by_version(row.table("cuda"), parse.filled), tag)

    def label(text: str) -> str:
        return table.convert("label", partial(parse.filled, known=[*parse.PLACEHOLDERS, FIRST_TORCH]), text)

    by_file = "file" in table.values
    url_key = next((key for key in ("file", "list") if key in table.values), "page")
    labels = _labels(table)
    index = Index(
        title=table.get("title", str, name),
        template=table.parsed(url_key, partial(parse.template, by_file=by_file)),
        is_list="list" in table.values,
        other_page=table.parsed("other-page", parse.template, None),
        packages=_served(table),
        rebuilds=table.each("rebuilds", _name_or_pattern, []),
        devices=table.each("devices", str, ["*"]),
        platforms=table.each("platforms", _platform, []),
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
        jetpack=table.parsed("jetpack", parse.versions, None),
    )
    if by_file and not index.builds:
        raise table.error("builds", "an index with `file` needs at least one.")
    table.finish()
    return index


def _name_or_pattern(text: str) -> str:
    if "*" in text:
        return canonicalize_name(text)
    return parse.distribution(text)


def _platform(text: str) -> str:
    if text not in ("linux", "windows", "macos"):
        raise ValueError(f"{text} is not linux, windows or macos")
    return text


def _labels(table: Table) -> Sequence[str]:
    """Read ``label``, which is one string or a list of them."""
    if isinstance(table.values.get("label"), str):
        return [table.get("label", str)]
    return table.each("label", str, [])


def _served(table: Table) -> tuple[str, ...]:
    """Read ``packages``, which only an index with ``rebuilds`` may leave out."""
    if "rebuilds" in table.values:
        return table.each("packages", parse.distribution, [])
    return table.each("packages", parse.distribution)


def _package(name: str, table: Table, others: dict[str, Table]) -> Package:
    lender = table.parsed("checks-of", parse.distribution, None)
    if lender is not None and lender not in others:
        raise table.error("checks-of", f"there is no package {lender}.")
    checks: Iterable[Table] = list(table.rows("checks"))
    if lender and not checks:
        checks = others[lender].rows("checks")
    return Package(
        name=name,
        known=not set(table.values) <= _KEYS_OF_A_PLAIN_PACKAGE,
        compiled=table.each("compiled", str, []),
        compiled_since=table.parsed("compiled-since", Version, None),
        compiled_until=table.parsed("compiled-until", Version, None),
        pypi=table.get("pypi", bool, False),
        match_release=table.get("match-release", bool, False),
        torch_for=parse.by_version(table.table("torch-for"), parse.versions),
        best_with=parse.by_version(table.table("best-with"), parse.versions),
        namesake=_namesake(table),
        conda=table.parsed("conda", parse.conda_name, None),
        by_cuda=parse.by_version(table.table("by-cuda"), parse.distribution),
        by_platform=_by_platform(table.table("by-platform")),
        left_pypi_at=table.parsed("left-pypi-at", Version, None),
        needs_headers=table.get("needs-headers", bool, False),
        substitute=table.parsed("substitute", parse.distribution, None),
        repository=table.parsed("repository", parse.template, None),
        version_asserts=table.parsed("windows", str, None),
        requirements=table.read_rows("needs", _undeclared),
        imports=table.each("imports", parse.module, []),
        checks=tuple(map(_check, checks)),
        device_checks=table.read_rows("device-checks", _device_check),
        examples=table.read_rows("examples", _example),
    )


def _by_platform(table: Table) -> dict[str, str]:
    names = {platform: table.parsed(platform, parse.distribution, None) for platform in ("linux", "windows", "macos")}
    table.finish()
    return {platform: name for platform, name in names.items() if name}


def _namesake(package: Table) -> Namesake | None:
    if "namesake" not in package.values:
        return None
    table = package.table("namesake")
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
    parse_code = str if table.file == str(shipped_file()) else parse.code
    check = OpCheck(
        op=table.get("op", str),
        code=table.parsed("code", parse_code),
        expect=tuple(table.convert("expect", parse.numbers, table.get("expect", list))),
        devices=table.each("devices", parse.one_of("cpu", "cuda", "xpu"), ["cpu", "cuda"]),
        versions=table.parsed("versions", parse.versions, parse.ANY_VERSION),
        tolerance=table.get("tolerance", float, 1e-4),
        builds=table.each("builds", str, ["*"]),
    )
    if not check.expect:
        raise table.error("expect", "a check needs at least one number to compare.")
    table.finish()
    return check


def _device_check(table: Table) -> DeviceCheck:
    return DeviceCheck(
        uses_torch=table.get("uses-torch", bool, False),
        beside=table.each("beside", parse.distribution, []),
        serves_on_cpu=table.get("serves-on-cpu", bool, False),
        preload=table.parsed("preload", str, None),
        check=_check(table),  # last, as it refuses the keys that have not been read
    )


def _example(table: Table) -> Example:
    return Example(
        name=table.get("name", str),
        code=table.get("code", str),
        versions=table.parsed("versions", parse.versions, parse.ANY_VERSION),
        beside=table.each("beside", parse.distribution, []),
        limitation=table.parsed("limitation", str, None),
        system_library=table.parsed("system-library", str, None),
        shows=table.each("shows", str, []),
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
