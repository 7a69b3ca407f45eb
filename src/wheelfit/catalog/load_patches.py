"""Reading an index file's patches for wheels, and what it says of builds."""

from __future__ import annotations

import glob
import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from wheelfit.catalog import parse
from wheelfit.catalog.build_patches import C_FILES, HEADERS, BuildPatch, Repair, Toolkits
from wheelfit.catalog.patches import Patch
from wheelfit.catalog.table import Table


def read_patches(name: str, table: Table) -> list[Patch]:
    """Read one patch, for each of the packages that it lists."""
    edits = table.read_rows("edits", lambda row: (row.get("find", str), row.get("replace", str)))
    torch = table.parsed("torch", parse.versions, parse.ANY_VERSION)
    needed_with = table.parsed("needed-with", Requirement, None)
    why = table.get("why", str)
    table.convert("", parse.distribution, name)  # only to validate it

    def patch(row: Table) -> Patch:
        package = row.parsed("name", parse.distribution)
        file = row.parsed("file", parse.inner_path)
        return Patch(name, package, row.each("versions", Version), torch, needed_with, file, edits, why)

    patches = table.read_rows("packages", patch)
    table.finish()
    return list(patches)


def read_build_patch(table: Table) -> BuildPatch:
    def variables(key: str) -> dict[str, str]:
        inner = table.table(key)
        return {inner.convert(name, parse.module, name): inner.get(name, str) for name in inner.values}

    includes = table.table("includes")
    patch = BuildPatch(
        folders=table.each("folders", parse.inner_path, []),
        torch=table.parsed("torch", parse.versions, parse.ANY_VERSION),
        build_requires=table.each("tools", lambda text: str(Requirement(text)), []),
        variables=variables("variables"),
        cuda_variables=variables("cuda-variables"),
        repairs=(*table.read_rows("edits", _literal_repair), *table.read_rows("repairs", _repair)),
        includes={header: includes.parsed(header, parse.pattern) for header in includes.values},
        drop_flags=table.each("drop-flags", str, []),
        removed_headers=table.each("removed-headers", str, []),
        memory=table.get("memory", float, 0.0),
        exact_nvcc=table.get("exact-nvcc", bool, False),
    )
    table.finish()
    return patch


def _repair(row: Table) -> Repair:
    pattern = row.parsed("pattern", parse.pattern)
    new = row.parsed("replace", lambda text: _replacement(_as_bytes(text), pattern))
    files = row.each("files", str, list(C_FILES))
    on_error = row.parsed("on-error", parse.pattern, None)
    return Repair(files, pattern, new, row.get("why", str), on_error, row.parsed("header", _header, None))


def _header(name: str) -> Path:
    known = sorted(path.name for path in HEADERS.iterdir())
    if name not in known:
        raise ValueError(f"wheelfit has no such header, only {', '.join(known)}.")
    return HEADERS / name


def _literal_repair(row: Table) -> Repair:
    file = glob.escape(row.parsed("file", parse.inner_path))
    pattern = re.compile(re.escape(row.parsed("find", _as_bytes)))
    new = row.parsed("replace", _as_bytes).replace("\\", "\\\\")
    return Repair((file,), pattern, new, row.get("why", str, "its build patch says so"))


def _as_bytes(text: str) -> str:
    """Return a text as ``build.repairs`` would read it from a UTF-8 file: one character for each byte."""
    return text.encode().decode("latin-1")


def _replacement(text: str, pattern: re.Pattern[str]) -> str:
    try:
        pattern.sub(text, "")
    except (re.error, IndexError) as error:
        raise ValueError(f"{error}.") from None
    return text


def read_toolkits(table: Table) -> Toolkits:
    releases = tuple(map(str, sorted(table.each("releases", Version))))
    manifest = table.parsed("manifest", lambda text: parse.filled(text, ["version"]))
    toolkits = Toolkits(manifest, releases, table.each("components", str))
    table.finish()
    return toolkits
