"""Which variant of a package does most on a target, and what variants have done to each other's files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping

from wheelfit.catalog.model import Catalog, Family, is_library
from wheelfit.target.detect import missing_libraries
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target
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
    """Return the names of variants, first the one that does most on the target. Of equals, a ``present`` one leads.

    The catalog's families are ranked by what it says of them, and need no files.
    """
    names = sorted(variants)
    family = catalog.family(names[0])
    if len(names) == 1:
        return names
    if family is None:
        worth = {name: (*_gpu_worth(name, variants, target), name in present, _size(variants[name])) for name in names}
    else:
        lacks = bool(lacking_libraries(family, target))
        worth = {name: _worth_in_family(name, family, lacks, name in present, target, catalog) for name in names}
    return sorted(names, key=lambda name: worth[name], reverse=True)


def lacking_libraries(family: Family, target: Target) -> list[str]:
    """Return the system libraries that a family's full variants need, and that this machine lacks."""
    if target.environment is None or target.platform != "linux" or not family.system_libraries:
        return []
    return missing_libraries(target.environment, family.system_libraries)


def overwritten_files(dist: Distribution, rivals: Iterable[Distribution]) -> list[str]:
    """Return the modules and libraries of a package that hold something else, of those that its rivals list too."""
    beside = (rival for rival in rivals if rival.root == dist.root)
    shared = sorted({path for rival in beside for path in differing_code(dist.record, rival.record)})
    return [path for path in shared if _hash_of(dist, path) != dist.record[path]]


def has_lost_its_code(dist: Distribution) -> bool:
    """Return whether a package's main module is gone, as it is after ``pip uninstall`` of another variant."""
    if dist.installer == "conda" or dist.checkout:
        return False
    main = main_package(dist.name, dist.record)
    entries = (path for path in dist.record if is_code(path) and top_level(path) == main)
    entry = next((path for path in entries if "/" not in path or path == f"{main}/__init__.py"), None)
    return entry is not None and not any(os.path.exists(dist.root / name) for name in (entry, f"{entry}c"))


def presumed_stand_in(name: str, target: Target) -> str:
    """Return the installed package that seems to serve for a missing one; or else ``name``.

    The missing one's files are not known, so this may only hold the other to a version range.
    """
    if name in target.packages:
        return name
    for dist in target.packages.values():
        if is_named_as_a_variant(dist.name, name, dist.record if dist.name.startswith(f"{name}-") else {}):
            return dist.name
    return name


def _worth_in_family(
    name: str, family: Family, lacks: bool, is_present: bool, target: Target, catalog: Catalog
) -> tuple[int, ...]:
    if family.exclusive:
        dist = target.packages.get(name)
        has_ops = dist is not None and catalog.package(name).is_extension(dist.version)
        return has_ops, name == catalog.name_for(family.members[0], target.torch)
    full_of = {lean: full for full, lean in family.without_libraries.items()}
    needs_libraries = name in family.without_libraries
    return not (lacks and needs_libraries), family.members.index(full_of.get(name, name)), is_present, needs_libraries


def _gpu_worth(name: str, variants: Mapping[str, Files], target: Target) -> tuple[int, ...]:
    """Rank a variant by whether it is for the target's kind of device, and then for its CUDA."""
    label, torch = gpu_label(name) or "", target.torch
    is_for_a_gpu = _is_for_a_gpu(name, variants)
    has_its_vendor = label.startswith("rocm") == bool(torch and torch.rocm)
    major = torch.cuda.partition(".")[0] if torch and torch.cuda else None
    has_its_cuda = major is not None and re.sub(r"^\D+", "", label).startswith(major)
    return is_for_a_gpu == _wants_a_gpu(target) and has_its_vendor, not is_for_a_gpu, has_its_cuda


def _is_for_a_gpu(name: str, variants: Mapping[str, Files]) -> bool:
    """Return whether its name says so, or a rival's says the opposite, or it alone has a GPU's library."""
    cpu_builds = {variant for variant in variants if "cpu" in variant.split("-")}
    if cpu_builds or gpu_label(name):
        return name not in cpu_builds
    others = {path for other, files in variants.items() if other != name for path in files}
    own = (os.path.basename(path) for path in variants[name] if is_library(path) and path not in others)
    return any(map(_GPU_LIBRARY.search, own))


def _wants_a_gpu(target: Target) -> bool:
    """Return whether a GPU may be used. No visible one is no sign of none, as in a Docker build; a CPU torch is."""
    if target.platform == "macos":
        return False
    torch = target.torch
    return torch is None or bool(torch.cuda or torch.rocm or target.driver.gpus)


def _size(files: Files) -> int:
    return sum(map(is_code, files))


def _hash_of(dist: Distribution, path: str) -> str | None:
    if not os.path.isfile(dist.root / path):
        return None
    return "sha256=" + record_digest(bytes.fromhex(sha256_of(dist.root / path)))
