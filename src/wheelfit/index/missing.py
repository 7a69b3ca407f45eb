"""Explaining why the indexes have no file for a requirement."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement, sentences
from wheelfit.findings import Cause, Finding, Fix, error_finding, note
from wheelfit.index.finder import Finder
from wheelfit.index.offer import Offer
from wheelfit.text import did_you_mean, listed


def nothing_published(name: str, reqs: Sequence[Requirement], finder: Finder) -> list[Finding]:
    """Say why ``finder.matching`` is empty; and how to get a namesake, in case that was meant."""
    package, found = finder.catalog.package(name), _nothing_published(name, reqs, finder)
    if package.namesake and not package.is_asked_plain(req.specifier for req in reqs):
        theirs = [file.version for file in finder.on_pip_index(name) if package.is_namesakes(file.version)][:1]
        fix = Fix.run("install", f"{name}=={theirs[0]}", text="If you mean that, pin it") if theirs else None
        message = f"The {name} on PyPI is an unrelated project, {package.namesake.what}, and was not taken."
        found.append(note(Cause.OTHER_OWNER, message, name, fix))
    return found


def _nothing_published(name: str, reqs: Sequence[Requirement], finder: Finder) -> list[Finding]:
    offer, target = finder.offer(name, reqs), finder.target
    if (hashed := next((req for req in reqs if req.hashes), None)) and finder.matching(
        name, [Requirement(name, hashed.specifier)]
    ):
        return [
            Finding(
                Cause.HASH_MISMATCH, f"No file of {hashed} for this target has a hash that {hashed.by} lists.", name
            )
        ]
    req = next((req for req in reqs if req.specifier), reqs[0])
    wanted = f" {sentences([req])}." if req.origin is not Origin.COMMAND_LINE else ""
    package = finder.catalog.package(name)
    is_plain = package.is_asked_plain(req.specifier for req in reqs)
    listed_by = finder.catalog.indexes_for(name) if finder.catalog.is_vendors_only(name) else []
    vendors = [index for index in listed_by if index in finder.allowed(name)]
    if package.namesake and not is_plain and not vendors:
        message = f"{name} has no wheels: it is built from {package.repository}.{wanted}"
        fix = Fix.run("install", f"git+{package.repository}", "--build")
        return [error_finding(Cause.NO_PREBUILT_WHEEL, message, name, fix if package.repository else None)]
    if listed_by and not vendors:
        message = f"{name} is a community's build, which wheelfit takes only if you ask.{wanted}"
        return [
            Finding(
                Cause.NO_PREBUILT_WHEEL,
                message,
                name,
                f"Add --allow-source {canonicalize_name(listed_by[0].title)}, or --community.",
            )
        ]
    if vendors and target.torch is None:
        message = f"{name} is built for one torch at a time, and no torch is installed.{wanted}"
        fix = Fix.run("find", name, "--all", text="Describe one with --torch, or list them all")
        return [error_finding(Cause.NO_PREBUILT_WHEEL, message, name, fix)]
    if not offer.published and not vendors:
        known = [*finder.catalog.packages, *target.packages]
        where = listed(page.url.removesuffix(f"{name}/") for page in offer.pages[:1]) or "any index"
        return [Finding(Cause.NOT_FOUND, f"There is no {name} on {where}.{wanted}{did_you_mean(name, known)}", name)]
    extension = bool(vendors or finder.catalog.package(name).compiled)
    owner = f"{vendors[0].title} has" if vendors else "There is"
    found = [
        error_finding(
            Cause.NO_PREBUILT_WHEEL if extension or _has_version(offer, req) else Cause.NOT_FOUND,
            f"{owner} no wheel of {req} for {target}: {_what_there_is(offer, req, finder)}.{wanted}",
            name,
            Fix.run("find", name, "--all", text="See which torches have one") if extension else None,
        )
    ]
    if req.cause is Cause.VERSION_WINDOW and (newest := finder.matching(name, [Requirement(name)])[:1]):
        message = f"{req.by} rejects {name} {newest[0].version}, which is the newest wheel for this torch."
        found.append(Finding(Cause.VERSION_WINDOW, message, name))
    return found


def _has_version(offer: Offer, req: Requirement) -> bool:
    return any(req.allows(file.version) for file in offer.published)


def _what_there_is(offer: Offer, req: Requirement, finder: Finder) -> str:
    if not offer.published:
        own = [page for page in offer.pages if not page.url.startswith("file:")] or offer.pages
        if not own or (finder.catalog.is_vendors_only(req.name) and not finder.pages_for(req.name, [req])):
            return "it builds none for such a torch"
        page = next((page for page in own if page.url in finder.pages_for(req.name, [req])), own[0])
        return f"{page.url} does not exist" if page.missing else f"{page.url} lists none for it"
    allowed = [file for file in offer.published if req.allows(file.version)]
    here = [file for file in offer.usable if file in allowed]
    if here and not any(map(finder.is_in_time, here)):
        first = min(filter(None, map(finder.uploaded, here)))
        settings = finder.settings
        is_general = settings.exclude_newer and req.name not in settings.exclude_newer_packages
        origin = settings.exclude_newer_origin if is_general else "uv's exclude-newer for it"
        return f"the first is from {first:%Y-%m-%d}, which {origin} rules out"
    if here and all(file.link.yanked is not None for file in here):
        return "every match is yanked, and is taken only when pinned with =="
    if here and not any(file.is_wheel for file in here):
        return "there is only source code to compile"
    if versions := sorted(
        {file.version for file in offer.usable if file.is_wheel and file not in allowed}, reverse=True
    ):
        return f"there {'are' if len(versions) > 1 else 'is'} only {listed(versions, 5)}"
    if any(finder.rank(file) is not None for file in allowed) and finder.catalog.package(req.name).torch_for.rows:
        return "those for this Python were built for other torches"
    pythons = {
        (t.interpreter[2:3], t.interpreter[3:]) for file in allowed for t in file.tags if t.interpreter[:3] == "cp3"
    }
    minors = sorted({int(minor) for _, minor in pythons if minor.isdecimal()})
    if minors and finder.target.python_release[1] not in minors:
        return f"its wheels are for Python {listed((f'3.{minor}' for minor in minors), 10)}"
    if platforms := sorted({tag.platform for file in allowed for tag in file.tags} - {"any"}):
        return f"its wheels are for {listed(platforms, 4)}"
    pythons_needed = [file.link.requires_python for file in allowed if file.link.requires_python]
    return f"it requires Python {pythons_needed[-1]}" if pythons_needed else "no release matches"
