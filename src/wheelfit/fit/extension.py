"""Whether a distribution fits: which of its libraries it cannot do without, and what is wrong with each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from posixpath import basename

from wheelfit.binary.contents import Contents
from wheelfit.binary.model import Library, Linking
from wheelfit.binary.torch_symbols import cuda_runtime, is_bound_to_torch
from wheelfit.catalog.model import Package
from wheelfit.findings import Cause, Finding, about, errors, note, warning
from wheelfit.fit.gpu import judge_archs, judge_driver, runs_on
from wheelfit.fit.linking import judge_linking
from wheelfit.target.model import Target, numbers
from wheelfit.text import listed


def by_file_name(libraries: Mapping[str, Library]) -> dict[str, Library]:
    """Index libraries under each name that another may ask for. A package can load its own from anywhere."""
    sonames = {library.soname: library for library in libraries.values() if library.soname}
    return sonames | {basename(p).lower() if lib.format == "pe" else basename(p): lib for p, lib in libraries.items()}


def needed_paths(contents: Contents, package: Package) -> list[str]:
    """List the libraries that the catalog names, or else the one named like a main library; and those that they link.

    Empty where there is no telling.
    """
    paths = [*contents.libraries, *contents.malformed, *contents.unread]
    found = package.compiled_among(paths)
    if not found:
        module = package.name.replace("-", "_")
        stems = ("_C", "_C_stable", "_ext", module, f"_{module}", f"lib{module}")
        found = [path for path in paths if path.count("/") <= 2 and basename(path).partition(".")[0] in stems]
        shallowest = min((path.count("/") for path in found if basename(path).startswith(("_C", "_ext"))), default=9)
        found = [path for path in found if path.count("/") <= shallowest]
    names = by_file_name(contents.libraries)
    for path in found:
        linked = (
            [names[name] for name in contents.libraries[path].needed if name in names]
            if path in contents.libraries
            else []
        )
        found += [
            p for p, library in contents.libraries.items() if p not in found and any(library is n for n in linked)
        ]
    return found


def may_be_optional(bound: Sequence[str], files: Iterable[str], declares_torch: bool) -> bool:
    """Tell whether a package can be of use although none of its libraries that are ``bound`` to torch loads.

    It can if it does not require torch, unless they are its only compiled modules.
    """
    modules = {
        path for path in files if re.search(r"\.(cpython-[\w-]+\.so|abi3\.so|pyd)$|^\w+\.so$|/_(C|ext)\.so$", path)
    }
    return bool(bound) and not declares_torch and not (modules and modules <= set(bound))


def _excuse_alternatives(faults: dict[str, list[Finding]], contents: Contents, target: Target) -> None:
    """Drop the faults of libraries of which any one is enough: one for each GPU generation, or for each FFmpeg."""
    cuda, libraries = target.torch.cuda if target.torch else None, contents.libraries
    sound = {re.sub(r"\d+", "", path) for path, found in faults.items() if not errors(found)}
    codes = [
        code for path in faults if path in libraries for container in libraries[path].containers for code in container
    ]
    served = all(any(runs_on(code, gpu, cuda) for code in codes) for gpu in target.driver.kinds)
    for path in faults.keys() & libraries.keys():
        generations = {code.arch // 10 for container in libraries[path].containers for code in container}
        if errors(faults[path]) and re.sub(r"\d+", "", path) in sound:
            faults[path] = []
        elif served and len(generations) == 1:
            faults[path] = [f for f in faults[path] if not (f.is_error and f.cause is Cause.ARCH_NOT_BUILT)]


def judge_extension(
    label: str,
    package: Package,
    contents: Contents,
    linkings: Mapping[str, Linking],
    target: Target,
    more_to_come: bool = False,
    declares_torch: bool = True,
) -> list[Finding]:
    """Find every fault of a distribution's libraries. ``linkings`` is empty for a described target."""
    needed = needed_paths(contents, package)
    bound = [path for path, library in contents.libraries.items() if is_bound_to_torch(library)]
    judged = [path for path in contents.libraries if path in needed or path in bound] or list(contents.libraries)
    faults = {
        path: list(
            _faults(contents.libraries[path], linkings.get(path), f"{label} ({path})", package, target, more_to_come)
        )
        for path in judged
    }
    for path, reason in contents.malformed.items():
        faults[path] = [about(f"{label} ({path})", f"is damaged: {reason}", Cause.BAD_WHEEL, package.name)]
    _excuse_alternatives(faults, contents, target)
    if not needed and not may_be_optional(bound, contents.libraries, declares_torch):
        # Any one might be optional, but not all. A library with no GPU code says nothing about archs.
        with_code = [path for path in judged if contents.libraries[path].containers]
        needed = [p for group in (list(faults), with_code) if all(errors(faults[p]) for p in group) for p in group]
    found: dict[tuple[Cause, bool, str | None], Finding] = {}
    for path in sorted(faults, key=lambda path: path not in needed):
        for finding in faults[path]:
            kind = finding.problem if finding.cause is Cause.ARCH_NOT_BUILT else ""
            if path in needed:
                found.setdefault((finding.cause, finding.is_error, kind), finding)
            elif finding.is_error and not any(cause is finding.cause and error for cause, error, _ in found):
                optional = warning(finding.cause, f"{finding.message} It looks optional.", finding.package)
                found.setdefault((finding.cause, False, ""), optional)
    unread = [f"{path} ({why})" for path, why in contents.unread.items() if path in needed or not contents.libraries]
    if unread:
        return [*found.values(), note(Cause.NOT_CHECKED, f"{label}: {listed(unread, 2)} was not judged.", package.name)]
    return [*_without_cuda(label, package, contents, bool(bound), target), *found.values()]


def _faults(
    library: Library, linking: Linking | None, subject: str, package: Package, target: Target, more_to_come: bool
) -> Iterator[Finding]:
    if library.machine != target.machine or (library.format == "pe") != (target.platform == "windows"):
        system = "Windows" if library.format == "pe" else "Linux"
        yield Finding(Cause.NO_PREBUILT_WHEEL, f"{subject} is for {system} {library.machine}.", package.name)
        return
    yield from judge_linking(library, linking, subject, package.name, target, more_to_come)
    torch, runtime = target.torch, cuda_runtime(library)
    if torch is None or torch.cuda:
        if library.containers:
            yield from judge_archs(library, subject, package.name, Cause.ARCH_NOT_BUILT, target)
        if runtime and not (torch and numbers(runtime) <= numbers(torch.cuda or "")):  # else torch's floor is higher
            yield from judge_driver(runtime, subject, package.name, target)


def _without_cuda(label: str, package: Package, contents: Contents, bound: bool, target: Target) -> Iterator[Finding]:
    """Report a distribution with no GPU code at all. Single helpers rightly have none, and so do some packages."""
    torch = target.torch
    wants_gpu = torch.cuda if torch else target.driver.named
    if not wants_gpu or contents.malformed or any(library.containers for library in contents.libraries.values()):
        return
    problem = f"holds no GPU code, so its ops run on the CPU only{f', although this is {torch}' if torch else ''}"
    if package.expects_gpu_code and contents.libraries:
        fix = "Take another version, or compile it with --build."
        yield about(label, problem, Cause.BUILT_WITHOUT_CUDA, package.name, fix)
    elif bound:
        yield note(Cause.BUILT_WITHOUT_CUDA, f"{label} {problem}.", package.name)
