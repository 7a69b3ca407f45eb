"""A project's settings for uv, as far as they decide which files are installed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import applies, parse_declared
from wheelfit.catalog.table import Table
from wheelfit.network.index_rules import Place, with_uv_login
from wheelfit.network.pip_config import PipSettings, with_place
from wheelfit.network.urls import as_url, is_url
from wheelfit.request.pyproject import Sections
from wheelfit.text import did_you_mean
from wheelfit.util.dates import cutoff, in_utc
from wheelfit.util.files import parse_user_toml, read_user_file

LEFT_OUT_BY_EXPORT = "sys_platform == 'left out by wheelfit'"
_UNSUPPORTED = (
    *("dependency-metadata", "exclude-newer-package", "no-binary", "no-binary-package", "prerelease-package"),
    *("no-sources-package", "build-constraint-dependencies", "config-settings", "config-settings-package"),
    "extra-build-variables",
)
_CHOICES = {
    "resolution": ("highest",),
    "prerelease": ("allow", "if-necessary", "explicit", "if-necessary-or-explicit"),
    "index-strategy": ("first-index", "unsafe-first-match", "unsafe-best-match"),
}


@dataclass(frozen=True)
class UvSettings:
    """``[tool.uv]`` of a ``pyproject.toml``, with the ``uv.toml`` beside it laid over that."""

    table: Table
    folder: Path

    @classmethod
    def of(cls, file: Path, values: dict[str, Any]) -> UvSettings:
        table, own = Table(values, str(file)).table("tool").table("uv"), file.with_name("uv.toml")
        if own.is_file():
            table = Table(table.values | parse_user_toml(read_user_file(own), own), f"{file} or uv.toml", "tool.uv.")
        return cls(table, file.parent)

    @classmethod
    def at(cls, folder: Path) -> UvSettings | None:
        file = folder / "pyproject.toml"
        return cls.of(file, parse_user_toml(read_user_file(file), file)) if file.is_file() else None

    @cached_property
    def members(self) -> list[Path]:
        """The folders of the workspace of which this is the root."""
        patterns = self.table.table("workspace").each("members", str, [])
        found = (path for p in patterns if not Path(p).is_absolute() for path in self.folder.glob(p) if p != ".")
        return [path.resolve() for path in (self.folder, *sorted(found)) if (path / "pyproject.toml").is_file()]

    @cached_property
    def root(self) -> UvSettings:
        """The settings of its workspace; its own, if it is in none."""
        here = self.folder.resolve()
        above = (folder for folder in here.parents if mentions_uv(folder))
        return next((s for s in map(UvSettings.at, above) if s and here in s.members), self)

    def refuse_unsupported(self) -> None:
        for key, value in self.table.values.items():
            if (key in _UNSUPPORTED and value) or value not in _CHOICES.get(key, [value]):
                raise self.table.error(key, "wheelfit does not support this, and it would change what is installed.")

    def laid_over(self, settings: PipSettings) -> PipSettings:
        """Apply the indexes, and the settings that pip has too. An option of the command stays in force."""
        table, first = self.table, []
        strict = table.get("index-strategy", str, "first-index") == "first-index"
        rows = [
            (self._place(row), row.get("default", bool, False), row.get("explicit", bool, False))
            for row in table.rows("index")
        ]
        rows += [(Place(self._located(url)), False, False) for url in table.each("extra-index-url", str, [])]
        rows += [(Place(self._located(url)), True, False) for url in filter(None, [table.get("index-url", str, "")])]
        for place, is_default, is_explicit in rows:
            if is_default and not any(other.location == settings.index_url for other in settings.rules.named):
                main = with_place(settings, "--find-links" if place.flat else "--index-url", place.location)
                settings = replace(
                    settings if is_explicit else main, no_index=settings.no_index or is_explicit or place.flat
                )
            elif not (is_default or is_explicit):
                option = "" if strict else "--find-links" if place.flat else "--extra-index-url"
                settings = with_place(settings, option, place.location)
                first += [place] if strict else []
        for link in table.each("find-links", self._located, []):
            settings = with_place(settings, "--find-links", link)
        wheels = [":all:"] if table.get("no-build", bool, False) else table.each("no-build-package", str, [])
        date = table.values.get("exclude-newer") or None
        return replace(
            settings,
            rules=replace(settings.rules, first=(*settings.rules.first, *first)),
            no_index=settings.no_index or table.get("no-index", bool, False),
            pre=settings.pre or table.get("prerelease", str, "") == "allow",
            only_binary=(*settings.only_binary, *wheels),
            build_isolation=settings.build_isolation and not table.get("no-build-isolation", bool, False),
            trusted_hosts=(
                *settings.trusted_hosts,
                *table.each("allow-insecure-host", lambda h: h.split("//")[-1].rstrip("/"), []),
            ),
            exclude_newer=settings.exclude_newer
            or cutoff(date and in_utc(date), f"{table.file}: tool.uv.exclude-newer"),
        )

    def lines(self, key: str) -> list[tuple[str, str]]:
        """List the requirements under a key, each with its place. Those that ``export uv`` wrote are left out."""
        texts = self.table.each(key, str, [])
        return [(text, f"{self.table.file} (tool.uv.{key})") for text in texts if LEFT_OUT_BY_EXPORT not in text]

    def sources(self, sections: Sections, markers: Mapping[str, str]) -> Iterator[tuple[str, Place | str, bool]]:
        """Yield each package that has a source here: its index or its URL, and whether it is editable."""
        sources = self.table.table("sources")
        for name, value in () if self.table.get("no-sources", bool, False) else sources.values.items():
            for row in sources.rows(name) if isinstance(value, list) else [sources.table(name)]:
                marker = parse_declared(f"any; {row.get('marker', str)}" if "marker" in row.values else "any")
                if marker is None:
                    raise row.error("marker", "it is not a valid marker.")
                wanted = {"extra": sections.extras, "group": sections.groups}
                chosen = all(
                    canonicalize_name(row.get(k, str)) in map(canonicalize_name, wanted[k])
                    for k in wanted
                    if k in row.values
                )
                if chosen and (applies(marker, markers) or any(applies(marker, markers, e) for e in sections.extras)):
                    yield (
                        canonicalize_name(name),
                        self._source(name, row),
                        row.get("editable", bool, "workspace" in row.values),
                    )
                    break

    def _source(self, name: str, row: Table) -> Place | str:
        inner = f"#subdirectory={row.get('subdirectory', str)}" if "subdirectory" in row.values else ""
        if wanted := row.get("index", str, ""):
            places = {r.get("name", str, ""): s._place(r) for s in (self.root, self) for r in s.table.rows("index")}
            if wanted not in places:
                raise row.error("index", f"there is no index {wanted}.{did_you_mean(wanted, places)}")
            return places[wanted]
        if "git" in row.values and not (row.values.get("lfs") or "path" in row.values):
            revision = next((f"@{row.get(key, str)}" for key in ("rev", "tag", "branch") if key in row.values), "")
            return f"git+{row.get('git', str).removeprefix('git+')}{revision}{inner}"
        if "url" in row.values:
            return row.get("url", str) + inner
        if "path" in row.values and "git" not in row.values and row.get("package", bool, True):
            return as_url(row.get("path", str), self.folder)
        if row.values.get("workspace") is True:
            for folder in self.root.members:
                if _project_name(folder / "pyproject.toml") == canonicalize_name(name):
                    return folder.as_uri()
            raise row.error("workspace", f"no member is named {name}.")
        raise self.table.error(f"sources.{name}", "wheelfit does not support this kind of source.")

    def _place(self, row: Table) -> Place:
        if "exclude-newer" in row.values:
            raise row.error("exclude-newer", "wheelfit does not support this, and it would change what is installed.")
        url = with_uv_login(row.get("name", str, ""), self._located(row.get("url", str)))
        return Place(url, flat=row.get("format", str, "simple") == "flat")

    def _located(self, location: str) -> str:
        return location if is_url(location) else str(self.folder / location)


def mentions_uv(folder: Path) -> bool:
    """Tell whether a folder has settings for uv, without parsing a file that may be none of our business."""
    try:
        return b"tool.uv" in (folder / "pyproject.toml").read_bytes()
    except OSError:
        return False


def _project_name(file: Path) -> str:
    return canonicalize_name(
        Table(parse_user_toml(read_user_file(file), file), str(file)).table("project").get("name", str, "")
    )
