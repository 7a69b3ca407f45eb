"""Explaining why the indexes have no file for a requirement."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from wheelfit.catalog.indexes import Index
from wheelfit.catalog.requirements import Origin, Requirement, sentences
from wheelfit.findings import Cause, Finding, Fix, error_finding, note
from wheelfit.index.file_list import FileList
from wheelfit.index.files import DistFile, cpython_minors, tags_of
from wheelfit.index.finder import Finder
from wheelfit.network.pip_config import PipSettings
from wheelfit.text import did_you_mean, listed

_SYSTEMS = {"Linux": r"\w*linux", "macOS": "macosx", "Windows": "win"}


def nothing_published(name: str, reqs: Sequence[Requirement], finder: Finder) -> list[Finding]:
    """Return why ``finder.matching`` is empty, with a note if an unrelated project on PyPI has the same name."""
    package = finder.catalog.package(name)
    findings = _reasons(name, reqs, finder)
    if finder.catalog.torches.has_placeholders(name) and not finder.indexes(name):
        message = f"PyPI has only placeholders of {name}. It comes with a ROCm torch, from the source of that."
        findings.append(note(Cause.OTHER_OWNER, message, name))
    if package.namesake and not package.is_asked_plain(req.specifier for req in reqs):
        message = f"The {name} on PyPI is an unrelated project, {package.namesake.what}, and was not taken."
        findings.append(note(Cause.OTHER_OWNER, message, name, _pin_the_namesake(name, finder)))
    return findings


def not_for_this_system(name: str, reqs: Sequence[Requirement], finder: Finder) -> Finding | None:
    """Return an error if a package has wheels, and no release has one for the target's operating system."""
    detail = _other_systems(finder.file_list(name, reqs).published, finder)
    if detail is None:
        return None
    message = f"There is no wheel of {name} for {finder.target}: {detail}.{_who_requires(reqs[0])}"
    return Finding(Cause.NO_PREBUILT_WHEEL, message, name)


def _pin_the_namesake(name: str, finder: Finder) -> Fix | None:
    package = finder.catalog.package(name)
    for file in finder.on_pip_index(name):
        if package.is_namesakes(file.version):
            return Fix.run("install", f"{name}=={file.version}", text="If you mean that, pin it")
    return None


def _reasons(name: str, reqs: Sequence[Requirement], finder: Finder) -> list[Finding]:
    file_list = finder.file_list(name, reqs)
    if mismatch := _hash_mismatch(name, reqs, finder):
        return [mismatch]
    req = next((req for req in reqs if req.specifier), reqs[0])
    if unavailable := _no_vendor_to_ask(name, reqs, req, finder):
        return [unavailable]
    has_a_vendor = _allowed_vendors(name, finder) or (finder.catalog.package(name).compiled and finder.indexes(name))
    if not file_list.published and not has_a_vendor:
        return [_not_found(name, req, file_list, finder)]
    return [_no_matching_wheel(name, req, file_list, finder), *_newest_is_rejected(name, req, finder)]


def _who_requires(req: Requirement) -> str:
    """Return a sentence to append that says who requires the package. It is empty for the command line."""
    if req.origin is Origin.COMMAND_LINE:
        return ""
    return f" {sentences([req])}."


def _vendors(name: str, finder: Finder) -> list[Index]:
    """Return the catalog's indexes for a package whose wheels are not on pip's index."""
    if not finder.catalog.is_vendors_only(name):
        return []
    return finder.catalog.indexes_for(name)


def _allowed_vendors(name: str, finder: Finder) -> list[Index]:
    return [index for index in _vendors(name, finder) if index in finder.allowed(name)]


def _hash_mismatch(name: str, reqs: Sequence[Requirement], finder: Finder) -> Finding | None:
    """Return an error if there would be a file, were it not for the required hashes."""
    hashed = next((req for req in reqs if req.hashes), None)
    if not hashed or not finder.matching(name, [Requirement(name, hashed.specifier)]):
        return None
    message = f"No file of {hashed} for this target has a hash that {hashed.by} lists."
    return Finding(Cause.HASH_MISMATCH, message, name)


def _no_vendor_to_ask(name: str, reqs: Sequence[Requirement], req: Requirement, finder: Finder) -> Finding | None:
    """Return an error if the package needs a vendor's index, but there is none, none is trusted, or torch is absent."""
    package = finder.catalog.package(name)
    if _allowed_vendors(name, finder):
        if finder.target.torch is not None:
            return None
        message = f"{name} is built for one torch at a time, and no torch is installed.{_who_requires(req)}"
        fix = Fix.run("find", name, "--all", text="Describe one with --torch, or list them all")
        return error_finding(Cause.NO_PREBUILT_WHEEL, message, name, fix)
    if package.namesake and not package.is_asked_plain(each.specifier for each in reqs):
        message = f"{name} has no wheels: it is built from {package.repository}.{_who_requires(req)}"
        build = Fix.run("install", f"git+{package.repository}", "--build") if package.repository else None
        return error_finding(Cause.NO_PREBUILT_WHEEL, message, name, build)
    if untrusted := _vendors(name, finder):
        message = f"{name} is a community's build, which wheelfit takes only if you ask.{_who_requires(req)}"
        advice = f"Add --allow-source {canonicalize_name(untrusted[0].title)}, or --community."
        return Finding(Cause.NO_PREBUILT_WHEEL, message, name, advice)
    return None


def _not_found(name: str, req: Requirement, file_list: FileList, finder: Finder) -> Finding:
    index = listed((page.url.removesuffix(f"{name}/") for page in file_list.pages), 3) or "any index"
    suggestion = did_you_mean(name, [*finder.catalog.packages, *finder.target.packages])
    return Finding(Cause.NOT_FOUND, f"There is no {name} on {index}.{_who_requires(req)}{suggestion}", name)


def _no_matching_wheel(name: str, req: Requirement, file_list: FileList, finder: Finder) -> Finding:
    vendors = _allowed_vendors(name, finder)
    subject = f"{vendors[0].title} has" if vendors else "There is"
    detail = _what_there_is(file_list, req, finder)
    message = f"{subject} no wheel of {req} for {finder.target}: {detail}.{_who_requires(req)}"
    if vendors or finder.catalog.package(name).compiled:
        fix = Fix.run("find", name, "--all", text="See which torches have one")
        return error_finding(Cause.NO_PREBUILT_WHEEL, message, name, fix)
    if any(req.allows(file.version) for file in file_list.published):
        return error_finding(Cause.NO_PREBUILT_WHEEL, message, name, None)
    return error_finding(Cause.NOT_FOUND, message, name, None)


def _newest_is_rejected(name: str, req: Requirement, finder: Finder) -> list[Finding]:
    """Return an error if a dependent's assert on the version rules out the newest wheel for this torch."""
    if req.cause is not Cause.VERSION_WINDOW:
        return []
    files = finder.matching(name, [Requirement(name)])
    if not files:
        return []
    message = f"{req.by} rejects {name} {files[0].version}, which is the newest wheel for this torch."
    return [Finding(Cause.VERSION_WINDOW, message, name)]


def _what_there_is(file_list: FileList, req: Requirement, finder: Finder) -> str:
    """Return a clause that says what the indexes have in place of a suitable wheel."""
    if not file_list.published:
        return _why_no_files(file_list, req, finder)
    matching = [file for file in file_list.published if req.allows(file.version)]
    usable = [file for file in file_list.usable if file in matching]
    return (
        _why_skipped(usable, req, finder)
        or _other_versions(file_list, matching)
        or _other_systems(matching, finder)
        or _other_targets(matching, req, finder)
        or _python_required(matching)
    )


def _why_no_files(file_list: FileList, req: Requirement, finder: Finder) -> str:
    pages = [page for page in file_list.pages if not page.url.startswith("file:")] or file_list.pages
    vendor_urls = finder.pages_for(req.name, [req])
    if not pages or (finder.catalog.is_vendors_only(req.name) and not vendor_urls):
        return "it builds none for such a torch"
    page = next((page for page in pages if page.url in vendor_urls), pages[0])
    if page.missing:
        return f"{page.url} does not exist"
    return f"{page.url} lists none for it"


def _why_skipped(usable: list[DistFile], req: Requirement, finder: Finder) -> str | None:
    """Return why files that match the requirement and the target were still not taken."""
    if not usable:
        return None
    if not any(map(finder.dates.is_in_time, usable)):
        first = min(filter(None, map(finder.dates.uploaded, usable)))
        return f"the first is from {first:%Y-%m-%d}, which {_age_limit_origin(req.name, finder.settings)} rules out"
    if all(file.link.yanked is not None for file in usable):
        return "every match is yanked, and is taken only when pinned with =="
    if any(file.is_wheel for file in usable):
        return None
    if finder.settings.is_only_binary(req.name):
        return "there is only source code, which --only-binary or a setting like it rules out"
    return "there is only source code to compile"


def _age_limit_origin(name: str, settings: PipSettings) -> str:
    """Return the name of the option or setting that limits the upload dates of a package."""
    if settings.exclude_newer and name not in settings.exclude_newer_packages:
        return settings.exclude_newer_origin
    return "uv's exclude-newer for it"


def _other_versions(file_list: FileList, matching: list[DistFile]) -> str | None:
    versions = {file.version for file in file_list.usable if file.is_wheel and file not in matching}
    if not versions:
        return None
    verb = "are" if len(versions) > 1 else "is"
    return f"there {verb} only {listed(sorted(versions, reverse=True), 5)}"


def _other_systems(files: Sequence[DistFile], finder: Finder) -> str | None:
    """Return which operating systems the wheels are for, if none is for the target's."""
    platforms = {tag.platform for tag in tags_of(files)}
    systems = [system for system, mark in _SYSTEMS.items() if any(re.match(mark, each) for each in platforms)]
    if not systems or "any" in platforms or finder.target.platform in map(str.lower, systems):
        return None
    return f"its wheels are only for {listed(systems)}"


def _other_targets(matching: list[DistFile], req: Requirement, finder: Finder) -> str | None:
    """Return which other torches, Pythons or platforms the matching wheels are for."""
    if any(finder.rank(file) is not None for file in matching) and finder.catalog.package(req.name).torch_for.rows:
        return "those for this Python were built for other torches"
    minors = cpython_minors(matching)
    if minors and finder.target.python_release[1] not in minors:
        pythons = [f"3.{minor}" for minor in sorted(minors)]
        return f"its wheels are for Python {listed(pythons, 10)}"
    platforms = {tag.platform for tag in tags_of(matching)} - {"any"}
    if platforms:
        return f"its wheels are for {listed(sorted(platforms), 4)}"
    return None


def _python_required(matching: list[DistFile]) -> str:
    for file in reversed(matching):
        if file.link.requires_python:
            return f"it requires Python {file.link.requires_python}"
    return "no release matches"
