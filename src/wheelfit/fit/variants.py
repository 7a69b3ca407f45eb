"""Which variant of a package is best for a target, and which of each other's files variants have overwritten."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping

from wheelfit.catalog.model import Catalog, Family, is_library
from wheelfit.fit.gpu import driver_supports, torch_cuda
from wheelfit.target.detect import missing_libraries
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target
from wheelfit.target.nvidia_libraries import cuda_in_name, cuda_major
from wheelfit.target.overlap import (
    Files,
    differing_code,
    gpu_label,
    is_code,
    is_named_as_a_variant,
    main_package,
    top_level,
)
from wheelfit.util.files import record_digest, sha256_of

_GPU_LIBRARY = re.compile(r"(?i)cuda|cudnn|tensorrt|rocm|gpu")


def best_first(
    variants: Mapping[str, Files], target: Target, catalog: Catalog, present: Collection[str] = ()
) -> list[str]:
    """Return the names of variants, the most capable on the target first. Among equals, a ``present`` one leads.

    The catalog's families are ranked by what it says of them, and need no files.
    """
    names = sorted(variants)
    family = catalog.family(names[0])
    if len(names) == 1:
        return names
    if family is None:
        return sorted(names, key=lambda name: _rank_by_files(name, variants, name in present, target), reverse=True)
    lacks = bool(lacking_libraries(family, target))
    return sorted(
        names, key=lambda name: _rank_in_family(name, family, lacks, name in present, target, catalog), reverse=True
    )


def sibling_for(name: str, target: Target, catalog: Catalog) -> str | None:
    """Return the member of a package's family that is named for the target's CUDA. None if ``name`` will do."""
    family = catalog.family(name)
    if family is None or family.exclusive:
        return None
    by_cuda = {cuda: member for member in family.members if (cuda := cuda_in_name(member))}
    cuda = cuda_to_take(cuda_in_name(name), by_cuda, target)
    return by_cuda[cuda] if cuda else None


def cuda_to_take(asked: int | None, offered: Collection[int], target: Target) -> int | None:
    """Return the major release of CUDA to take in place of the one asked for. None if there is no better one.

    It is torch's; or else the newest that the driver supports.
    """
    usable = []
    if torchs := cuda_major(target.torch):
        usable = [cuda for cuda in offered if cuda == torchs]
    elif target.driver.version or target.driver.cuda:
        usable = [cuda for cuda in offered if driver_supports(str(cuda), target)]
    if asked in usable:
        return None
    return max(usable, default=None)


def lacking_libraries(family: Family, target: Target) -> list[str]:
    """Return the system libraries that a family's full variants need, and that this machine lacks."""
    if target.environment is None or target.platform != "linux" or not family.system_libraries:
        return []
    return missing_libraries(target.environment, family.system_libraries)


def overwritten_files(dist: Distribution, rivals: Iterable[Distribution]) -> list[str]:
    """Return the modules and libraries of a package that a rival lists too, and that differ from its RECORD."""
    shared: set[str] = set()
    for rival in rivals:
        if rival.root == dist.root:
            shared.update(differing_code(dist.record, rival.record))
    return [path for path in sorted(shared) if _hash_of(dist, path) != dist.record[path]]


def has_lost_its_code(dist: Distribution) -> bool:
    """Return whether a package's main module is gone, as it is after ``pip uninstall`` of another variant."""
    if dist.installer == "conda" or dist.checkout:
        return False
    module = _main_module(dist)
    if module is None:
        return False
    return not (os.path.exists(dist.root / module) or os.path.exists(dist.root / f"{module}c"))


def _main_module(dist: Distribution) -> str | None:
    """Return the file that is run when a distribution's main package is imported."""
    main = main_package(dist.name, dist.record)
    for path in filter(is_code, dist.record):
        if top_level(path) == main and ("/" not in path or path == f"{main}/__init__.py"):
            return path
    return None


def presumed_stand_in(name: str, target: Target) -> str:
    """Return the installed package that seems to serve for a missing one; or else ``name``.

    The missing one's files are not known, so this is a guess, to be used only to apply a version range.
    """
    if name in target.packages:
        return name
    for dist in target.packages.values():
        files = dist.record if dist.name.startswith(f"{name}-") else {}
        if is_named_as_a_variant(dist.name, name, files):
            return dist.name
    return name


def _rank_in_family(
    name: str, family: Family, lacks: bool, is_present: bool, target: Target, catalog: Catalog
) -> tuple[int, ...]:
    """Rank a member of a family. ``lacks`` says that this machine lacks the system libraries of the full variants."""
    if family.exclusive:
        is_for_this_torch = name == catalog.name_for(family.members[0], target.torch)
        return _is_installed_with_ops(name, target, catalog), is_for_this_torch
    if any(map(cuda_in_name, family.members)):
        return sibling_for(name, target, catalog) is None, is_present, family.members.index(name)
    full_of = {lean: full for full, lean in family.without_libraries.items()}
    needs_libraries = name in family.without_libraries
    return not (lacks and needs_libraries), family.members.index(full_of.get(name, name)), is_present, needs_libraries


def _is_installed_with_ops(name: str, target: Target, catalog: Catalog) -> bool:
    dist = target.packages.get(name)
    return dist is not None and catalog.package(name).is_extension(dist.version)


def _rank_by_files(name: str, variants: Mapping[str, Files], is_present: bool, target: Target) -> tuple[int, ...]:
    """Rank a variant by whether it is for the target's kind of device, then for its CUDA, and last by its size."""
    label = gpu_label(name) or ""
    is_for_a_gpu = _is_for_a_gpu(name, variants)
    has_its_vendor = label.startswith("rocm") == bool(target.torch and target.torch.rocm)
    suits_the_device = is_for_a_gpu == _wants_a_gpu(target) and has_its_vendor
    size = sum(map(is_code, variants[name]))
    return suits_the_device, not is_for_a_gpu, _names_torchs_cuda(label, target), is_present, size


def _names_torchs_cuda(label: str, target: Target) -> bool:
    cuda = torch_cuda(target)
    if not cuda:
        return False
    return re.sub(r"^\D+", "", label).startswith(cuda.partition(".")[0])


def _is_for_a_gpu(name: str, variants: Mapping[str, Files]) -> bool:
    """Return whether its name says so, or a rival's says the opposite, or it alone has a GPU's library."""
    cpu_builds = {variant for variant in variants if "cpu" in variant.split("-")}
    if cpu_builds or gpu_label(name):
        return name not in cpu_builds
    return any(_GPU_LIBRARY.search(os.path.basename(path)) for path in _libraries_of_its_own(name, variants))


def _libraries_of_its_own(name: str, variants: Mapping[str, Files]) -> set[str]:
    """Return the libraries of a variant that no other variant has."""
    others = (files for other, files in variants.items() if other != name)
    return set(filter(is_library, variants[name])).difference(*others)


def _wants_a_gpu(target: Target) -> bool:
    """Return whether a GPU may be used. A CPU torch says no; seeing no GPU, as in a Docker build, does not."""
    if target.platform == "macos":
        return False
    torch = target.torch
    return torch is None or bool(torch.cuda or torch.rocm or target.driver.required)


def _hash_of(dist: Distribution, path: str) -> str | None:
    if not os.path.isfile(dist.root / path):
        return None
    return "sha256=" + record_digest(bytes.fromhex(sha256_of(dist.root / path)))
