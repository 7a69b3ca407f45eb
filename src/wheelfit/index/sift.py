"""Cutting an index page down to the files for one Python and platform. The result is cached."""

from __future__ import annotations

from contextlib import suppress

from packaging.tags import parse_tag

from wheelfit.index.files import parse_file
from wheelfit.index.pages import Page
from wheelfit.network.cache import Cache
from wheelfit.network.links import Link, Source
from wheelfit.network.urls import without_variant_label
from wheelfit.target.model import Target
from wheelfit.target.tags import ranked_tags, tags_key


def compatible_links(
    name: str, page: Page, source: Source | None, target: Target, cache: Cache
) -> tuple[list[Link], list[str]]:
    """Drop the wheels for other Pythons and platforms, which are most; and list the compiled versions."""
    key = f"{page.digest} {page.url} {name} {tags_key(target)}"
    if page.digest and (kept := cache.get("links-3", key)):
        return [Link(**row, source=source) for row in kept["links"]], kept["compiled"]
    links, compiled, fits = [], dict[str, None](), dict[str, bool]()
    ranks = ranked_tags(target)
    system = {"windows": "-win"}.get(target.platform, target.platform)
    for link in page.links:
        if link.filename.endswith(".whl"):
            tag = "-".join(without_variant_label(link.filename)[:-4].split("-")[-3:])
            if tag not in fits:
                fits[tag] = False
                with suppress(ValueError):
                    fits[tag] = any(each in ranks for each in parse_tag(tag))
            if system in tag and (file := parse_file(name, link)):
                compiled[str(file.version)] = None
            if not fits[tag]:
                continue
        links.append(link)
    if page.digest:
        rows = [{field: value for field, value in vars(link).items() if field != "source"} for link in links]
        cache.put("links-3", key, {"links": rows, "compiled": list(compiled)})
    return links, list(compiled)
