"""Explaining why the indexes have no file for a requirement."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.catalog.requirements import Need, sentences
from wheelfit.findings import Cause, Finding
from wheelfit.index.finder import Finder, Offer
from wheelfit.text import command, did_you_mean, listed


def nothing_published(name: str, needs: Sequence[Need], finder: Finder) -> list[Finding]:
    """Why ``finder.matching`` is empty."""
    offer, target = finder.offer(name, needs), finder.target
    if (hashed := next((n for n in needs if n.hashes), None)) and finder.matching(name, [Need(name, hashed.specifier)]):
        return [
            Finding(
                Cause.HASH_MISMATCH, f"No file of {hashed} for this target has a hash that {hashed.by} lists.", name
            )
        ]
    need = next((need for need in needs if need.specifier), needs[0])
    wanted = f" {sentences([need], first=True)}." if need.by else ""
    listed_by = finder.catalog.indexes_for(name) if finder.catalog.is_vendors_only(name) else []
    vendors = [index for index in listed_by if finder.community or not index.community]
    if listed_by and not vendors:
        message = f"{name} is a community's build, and wheelfit does not trust one unasked.{wanted}"
        return [Finding(Cause.NO_PREBUILT_WHEEL, message, name, "Add --community.")]
    if vendors and target.torch is None:
        message = f"{name} is built for one torch at a time, and no torch is installed.{wanted}"
        fix = f"Describe one with --torch, or list them all: {command('wheelfit', 'find', name, '--all')}"
        return [Finding(Cause.NO_PREBUILT_WHEEL, message, name, fix)]
    if not offer.published and not vendors:
        known = [*finder.catalog.packages, *target.packages]
        where = listed(page.url.removesuffix(f"{name}/") for page in offer.pages[:1]) or "any index"
        return [Finding(Cause.NOT_FOUND, f"There is no {name} on {where}.{wanted}{did_you_mean(name, known)}", name)]
    extension = bool(vendors or finder.catalog.package(name).compiled)
    owner = f"{vendors[0].title} has" if vendors else "There is"
    found = [
        Finding(
            Cause.NO_PREBUILT_WHEEL if extension or _has_version(offer, need) else Cause.NOT_FOUND,
            f"{owner} no wheel of {need} for {target}: {_what_there_is(offer, need, finder)}.{wanted}",
            name,
            _way_out(name, need, finder, extension),
        )
    ]
    if need.cause is Cause.VERSION_WINDOW and (newest := finder.matching(name, [Need(name)])[:1]):
        message = f"{need.by} rejects {name} {newest[0].version}, which is the newest wheel for this torch."
        found.append(Finding(Cause.VERSION_WINDOW, message, name))
    return found


def _has_version(offer: Offer, need: Need) -> bool:
    return any(need.allows(release.version) for release in offer.published)


def _what_there_is(offer: Offer, need: Need, finder: Finder) -> str:
    if not offer.published:
        own = [page for page in offer.pages if not page.url.startswith("file:")] or offer.pages
        if not own or (finder.catalog.is_vendors_only(need.name) and not finder.pages_for(need.name, [need])):
            return "it builds none for such a torch"
        page = next((page for page in own if page.url in finder.pages_for(need.name, [need])), own[0])
        return f"{page.url} does not exist" if page.missing else f"{page.url} lists none for it"
    allowed = [release for release in offer.published if need.allows(release.version)]
    here = [release for release in offer.usable if release in allowed]
    if here and all(release.link.yanked is not None for release in here):
        return "every match is yanked, and is taken only when pinned with =="
    if here and not any(release.is_wheel for release in here):
        return "there is only source code to compile"
    if versions := sorted({r.version for r in offer.usable if r.is_wheel and r not in allowed}, reverse=True):
        return f"there {'are' if versions[1:] else 'is'} only {listed(versions, 5)}"
    if (
        any(finder.rank(release) is not None for release in allowed)
        and finder.catalog.package(need.name).torch_for.rows
    ):
        return "those for this Python were built for other torches"
    pythons = {(t.interpreter[2:3], t.interpreter[3:]) for r in allowed for t in r.tags if t.interpreter[:3] == "cp3"}
    minors = sorted({int(minor) for _, minor in pythons if minor.isdecimal()})
    if minors and finder.target.python_release[1] not in minors:
        return f"its wheels are for Python {listed((f'3.{minor}' for minor in minors), 10)}"
    if platforms := sorted({tag.platform for release in allowed for tag in release.tags} - {"any"}):
        return f"its wheels are for {listed(platforms, 4)}"
    pythons_needed = [release.link.requires_python for release in allowed if release.link.requires_python]
    return f"it needs Python {pythons_needed[-1]}" if pythons_needed else "no release matches"


def _way_out(name: str, need: Need, finder: Finder, extension: bool) -> str | None:
    if need.specifier and not need.by and finder.matching(name, [Need(name)]):
        return f"Take a version that exists: {command('wheelfit', 'install', name)}"
    if extension:
        return f"See which torches have one: {command('wheelfit', 'find', name, '--all')}"
    return None
