"""Whether a distribution fits: which of its libraries it requires, and what is wrong with each."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from posixpath import basename

from wheelfit.binary.contents import Contents
from wheelfit.binary.model import Code, Library, Linking
from wheelfit.binary.torch_symbols import cuda_runtime, is_bound_to_torch
from wheelfit.catalog.model import Package
from wheelfit.findings import Cause, Finding, Fix, about, errors, note, warning
from wheelfit.fit.gpu import judge_archs, judge_driver, runs_on, torch_cuda
from wheelfit.fit.linking import judge_linking
from wheelfit.inside.checklist import may_be_optional
from wheelfit.target.amd import gfx_runs_on
from wheelfit.target.model import Maker, Target, numbers
from wheelfit.text import listed

Faults = dict[str, list[Finding]]
"""The findings about each library, by its path."""
_SYSTEMS = {"elf": "Linux", "pe": "Windows", "macho": "macOS"}
_FORMATS = {"windows": "pe", "macos": "macho"}


def by_file_name(libraries: Mapping[str, Library]) -> dict[str, Library]:
    """Return libraries under each name that another may ask for. A package can load its own from anywhere."""
    by_name = {library.soname: library for library in libraries.values() if library.soname}
    for path, library in libraries.items():
        name = basename(path)
        if library.format == "pe":
            name = name.lower()
        by_name[name] = library
    return by_name


def needed_paths(contents: Contents, package: Package) -> list[str]:
    """Return the paths of the libraries that a package requires. Empty if that cannot be told.

    They are those that the catalog names, or else those named like a main library; and all that these link.
    """
    paths = [*contents.libraries, *contents.malformed, *contents.unread]
    needed = package.compiled_among(paths) or _named_like_a_main_library(paths, package)
    by_name = by_file_name(contents.libraries)
    for path in needed:  # it grows during the loop
        if path in contents.libraries:
            linked = _linked_paths(contents.libraries[path], by_name, contents)
            needed += [other for other in linked if other not in needed]
    return needed


def _named_like_a_main_library(paths: list[str], package: Package) -> list[str]:
    found = [path for path in paths if _has_a_main_name(path, package)]
    shallowest = min((path.count("/") for path in found if basename(path).startswith(("_C", "_ext"))), default=9)
    return [path for path in found if path.count("/") <= shallowest]


def _has_a_main_name(path: str, package: Package) -> bool:
    module = package.name.replace("-", "_")
    stems = ("_C", "_C_stable", "_ext", module, f"_{module}", f"lib{module}")
    return path.count("/") <= 2 and basename(path).partition(".")[0] in stems


def _linked_paths(library: Library, by_name: Mapping[str, Library], contents: Contents) -> list[str]:
    """Return the paths of the distribution's own libraries that one of them links."""
    linked = {id(by_name[name]) for name in library.needed if name in by_name}
    return [path for path, other in contents.libraries.items() if id(other) in linked]


def judge_extension(
    label: str,
    package: Package,
    contents: Contents,
    linkings: Mapping[str, Linking],
    target: Target,
    more_to_come: bool = False,
    declares_torch: bool = True,
    require_gpu: bool = False,
) -> list[Finding]:
    """Return the faults of a distribution's libraries. ``linkings`` is empty for a described target."""
    needed = needed_paths(contents, package)
    bound = _bound_to_torch(contents)
    faults: Faults = {}
    for path in _paths_to_judge(contents, {*needed, *bound}):
        subject = f"{label} ({path})"
        faults[path] = list(
            _faults(contents.libraries[path], linkings.get(path), subject, package, target, more_to_come)
        )
    for path, reason in contents.malformed.items():
        faults[path] = [about(f"{label} ({path})", f"is damaged: {reason}", Cause.BAD_WHEEL, package.name)]
    _waive_numbered_alternatives(faults, contents)
    _waive_other_generations(faults, contents, target)
    if not needed and not may_be_optional(_with_those_for_cuda(bound, contents), contents.libraries, declares_torch):
        needed = _needed_because_all_fail(faults, contents)
    if require_gpu:
        needed = [*needed, *_if_all_fail(_with_gpu_code(faults, contents), faults)]
    findings = _one_of_each_kind(faults, needed)
    if unread := _unread(contents, needed):
        return [*findings, note(Cause.NOT_CHECKED, f"{label}: {listed(unread, 2)} was not judged.", package.name)]
    return [*_without_cuda(label, package, contents, bool(bound), target), *findings]


def _bound_to_torch(contents: Contents) -> list[str]:
    return [path for path, library in contents.libraries.items() if is_bound_to_torch(library)]


def _with_those_for_cuda(bound: list[str], contents: Contents) -> list[str]:
    """Return the libraries that are bound to torch, and those that link CUDA: they are no way to do without a GPU."""
    if not bound:
        return []
    return [path for path, library in contents.libraries.items() if path in bound or cuda_runtime(library)]


def _paths_to_judge(contents: Contents, important: set[str]) -> list[str]:
    """Return the libraries that are required or bound to torch; or all of them, if none is."""
    return [path for path in contents.libraries if path in important] or list(contents.libraries)


def _waive_numbered_alternatives(faults: Faults, contents: Contents) -> None:
    """Drop the faults of a library if one works whose path differs only in its numbers, as for each FFmpeg."""
    working = {_without_numbers(path) for path, findings in faults.items() if not errors(findings)}
    for path in _judged(faults, contents):
        if errors(faults[path]) and _without_numbers(path) in working:
            faults[path] = []


def _waive_other_generations(faults: Faults, contents: Contents, target: Target) -> None:
    """Drop the arch errors of libraries that are each for one GPU generation, if together they serve every GPU."""
    libraries = _judged(faults, contents)
    if not _serve_every_gpu(libraries.values(), target):
        return
    for path, library in libraries.items():
        if _is_for_one_generation(library):
            faults[path] = _without_arch_errors(faults[path])


def _judged(faults: Faults, contents: Contents) -> dict[str, Library]:
    """Return the libraries that were judged. A damaged file has faults too, but is not among them."""
    return {path: contents.libraries[path] for path in faults if path in contents.libraries}


def _without_numbers(path: str) -> str:
    return re.sub(r"\d+", "", path)


def _serve_every_gpu(libraries: Iterable[Library], target: Target) -> bool:
    """Return whether each of the target's GPUs has code in at least one of the libraries."""
    if target.driver.maker is Maker.AMD:
        targets = [each for library in libraries for each in library.gfx]
        return all(any(gfx_runs_on(each, gpu) for each in targets) for gpu in target.driver.kinds)
    codes = set[Code]().union(*(library.codes for library in libraries))
    cuda = torch_cuda(target)
    return all(any(runs_on(code, gpu, cuda) for code in codes) for gpu in target.driver.kinds)


def _is_for_one_generation(library: Library) -> bool:
    families = {each.partition(":")[0][:-1] for each in library.gfx}
    return len(families or {code.arch // 10 for code in library.codes}) == 1


def _without_arch_errors(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if not (finding.is_error and finding.cause is Cause.ARCH_NOT_BUILT)]


def _needed_because_all_fail(faults: Faults, contents: Contents) -> list[str]:
    """Return the libraries to count as required when none is known to be. Any one might be optional, but not all.

    Those with GPU code are also taken as a group, because one without any says nothing about archs.
    """
    return [*_if_all_fail(list(faults), faults), *_if_all_fail(_with_gpu_code(faults, contents), faults)]


def _with_gpu_code(faults: Faults, contents: Contents) -> list[str]:
    return [path for path, library in _judged(faults, contents).items() if library.containers or library.bundles]


def _if_all_fail(paths: list[str], faults: Faults) -> list[str]:
    return paths if all(errors(faults[path]) for path in paths) else []


def _one_of_each_kind(faults: Faults, needed: list[str]) -> list[Finding]:
    """Return the first finding of each kind. An optional library's error becomes a warning, unless it adds nothing."""
    kept: dict[tuple[Cause, bool, str | None], Finding] = {}
    for finding in _findings_of(faults, needed):
        kind = finding.problem if finding.cause is Cause.ARCH_NOT_BUILT else ""
        kept.setdefault((finding.cause, finding.is_error, kind), finding)
    for finding in _warnings_for_optional(faults, needed):
        kept.setdefault((finding.cause, False, ""), finding)
    return list(kept.values())


def _warnings_for_optional(faults: Faults, needed: list[str]) -> Iterator[Finding]:
    """Yield a warning for each error of an optional library, unless a required one has an error with that cause."""
    reported = {finding.cause for finding in errors(_findings_of(faults, needed))}
    optional = [path for path in faults if path not in needed]
    for finding in errors(_findings_of(faults, optional)):
        if finding.cause not in reported:
            yield warning(finding.cause, f"{finding.message} It looks optional.", finding.package)


def _findings_of(faults: Faults, paths: Container[str]) -> Iterator[Finding]:
    for path, findings in faults.items():
        if path in paths:
            yield from findings


def _unread(contents: Contents, needed: list[str]) -> list[str]:
    """Return the files that matter but are in a format that cannot be read, each with that format."""
    return [f"{path} ({why})" for path, why in contents.unread.items() if path in needed or not contents.libraries]


def _faults(
    library: Library, linking: Linking | None, subject: str, package: Package, target: Target, more_to_come: bool
) -> Iterator[Finding]:
    if _is_for_another_system(library, target):
        system = _SYSTEMS[library.format]
        yield Finding(Cause.NO_PREBUILT_WHEEL, f"{subject} is for {system} {library.machine}.", package.name)
        return
    yield from judge_linking(library, linking, subject, package.name, target, more_to_come)
    if target.torch is None or target.torch.rocm:
        yield from _hip_faults(library, subject, package, target)
    if target.torch is None or target.torch.cuda:
        yield from _gpu_faults(library, subject, package, target)


def _is_for_another_system(library: Library, target: Target) -> bool:
    return not library.is_for(target.machine) or library.format != _FORMATS.get(target.platform, "elf")


def _hip_faults(library: Library, subject: str, package: Package, target: Target) -> Iterator[Finding]:
    if library.bundles and not library.containers:
        yield from judge_archs(library, subject, package.name, Cause.ARCH_NOT_BUILT, target)


def _gpu_faults(library: Library, subject: str, package: Package, target: Target) -> Iterator[Finding]:
    if library.containers:
        yield from judge_archs(library, subject, package.name, Cause.ARCH_NOT_BUILT, target)
    runtime = cuda_runtime(library)
    # Unless its CUDA is newer than torch's, torch's own floor for the driver is the higher one.
    if runtime and (target.torch is None or numbers(runtime) > numbers(target.torch.cuda or "")):
        yield from judge_driver(runtime, subject, package.name, target)


def _without_cuda(label: str, package: Package, contents: Contents, bound: bool, target: Target) -> Iterator[Finding]:
    """Yield a finding if a distribution has no GPU code at all. Some packages rightly have none, as helpers do."""
    torch = target.torch
    if not _wants_gpu_code(target) or contents.malformed or contents.has_gpu_code:
        return
    problem = "holds no GPU code, so its ops run on the CPU only"
    if torch:
        problem += f", although this is {torch}"
    if package.expects_gpu_code and contents.libraries:
        fix = Fix("Take another version, or compile it with --build.", if_building="Take another version.")
        yield about(label, problem, Cause.BUILT_WITHOUT_CUDA, package.name, fix)
    elif bound:
        yield note(Cause.BUILT_WITHOUT_CUDA, f"{label} {problem}.", package.name)


def _wants_gpu_code(target: Target) -> bool:
    """Return whether the target's torch is for a GPU; or, where there is no torch, whether the user named a GPU."""
    if target.torch:
        return bool(target.torch.cuda or target.torch.rocm)
    return target.driver.named
