"""The program of a Dockerfile step, and its data: all that can be decided before the image is built."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, release_requirements
from wheelfit.check.subjects import known_checklist
from wheelfit.docker.layout import as_lines
from wheelfit.explain.rules import plain_rules
from wheelfit.inside.checklist import Checklist, worth_proving
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.named import named_in
from wheelfit.network.urls import host
from wheelfit.target.child import INSIDE

Data = dict[str, Any]
_MAIN = "docker_install"
_INSTALLER = (
    *("amd_gpus", "intel_gpus", "docker_bytecode"),
    *("docker_check", "docker_common", "docker_fetch", "docker_files", "docker_image", "docker_installation"),
    *("docker_libraries", "docker_requirements", "docker_secrets", "driver", "loadable", "torch_abi"),
)
_PROOF = (
    *("checklist", "gpu_code", "hooks", "installation", "judge", "main_module", "outcomes", "proof", "proof_steps"),
    *("lazy_names", "library_search", "run_steps", "start", "submodules", "tolerance", "used_names", "waivers"),
)


def program_files(catalog: Catalog) -> dict[str, str]:
    """Return the text of each file of the program, by name. None depends on a lock's pins."""
    files = {"__main__.py": (INSIDE / f"{_MAIN}.py").read_text("utf-8")}
    for module in (*_INSTALLER, *_PROOF):
        files[f"{module}.py"] = (INSIDE / f"{module}.py").read_text("utf-8")
    providers = {
        "modules": {module: canonicalize_name(requirement.name) for module, requirement in catalog.modules.items()},
        "packages": sorted(name for name, package in catalog.packages.items() if package.known),
    }
    return files | {"rules.json": as_lines(plain_rules(), 1), "providers.json": as_lines(providers, 2)}


def data_files(lock: Lock, catalog: Catalog, in_image: Callable[[Locked], Locked]) -> dict[str, str]:
    """Return the texts of ``torch.json``, with torch and its libraries, and of ``lock.json``, with all the rest.

    A package is one line. What the proof needs comes after all of them, and holds no version.
    """
    writer = _EntryWriter(lock, catalog, in_image)
    entries = {package.name: writer.entry(package) for package in lock.packages}
    torch_layer = writer.with_torch if lock.get(TORCH) else set()
    first = {name: entry for name, entry in entries.items() if name in torch_layer}
    rest = {name: entry for name, entry in entries.items() if name not in torch_layer}
    target = _target(lock)
    return {
        "torch.json": as_lines(target | {"packages": first}, 2),
        "lock.json": as_lines(target | {"packages": rest} | _proof(lock, catalog), 2),
    }


def _target(lock: Lock) -> Data:
    torch = lock.target.torch
    build = None
    if torch:
        build = {"release": str(torch.release), "backend": torch.backend, "cxx11_abi": torch.cxx11_abi}
    return {
        "python": lock.target.python_minor,
        "machine": lock.target.machine,
        "torch": build,
        "requires": {name: str(version) for name, version in lock.requires.items()},
    }


class _EntryWriter:
    """Describes locked packages as the step's installer wants them."""

    def __init__(self, lock: Lock, catalog: Catalog, in_image: Callable[[Locked], Locked]) -> None:
        self._catalog = catalog
        self._in_image = in_image
        self._vendor_hosts = set(map(host, catalog.urls))
        self._companions = {package.name for package in lock.packages if catalog.torches.is_companion(package.name)}
        self.with_torch = {TORCH, *_needed_by_torch(self._companions, lock)}

    def entry(self, package: Locked) -> Data:
        patches = package.patches_from(self._catalog)
        return _without_empty_values(
            version=str(package.version),
            **self._file(package),
            exact=bool(package.patches) or package.kind not in (LockedKind.WHEEL, LockedKind.SDIST),
            patches=[{"name": patch.name, "file": patch.file, "edits": patch.edits} for patch in patches],
            with_torch=package.name in self.with_torch,
            yields_to_torch=package.name in self._companions - self.with_torch,
            rivals=self._rivals(package.name),
            tools=list(map(self._file, package.build_files)),
            stand_in=self._stand_in(package),
        )

    def _file(self, package: Locked) -> Data:
        is_vendors = bool(package.vendor) or host(package.url) in self._vendor_hosts
        return _without_empty_values(url=self._in_image(package).pip_url, vendor=is_vendors)

    def _rivals(self, name: str) -> list[str]:
        family = self._catalog.family(name)
        if not (family and family.exclusive):
            return []
        return [member for member in family.members if member != name]

    def _stand_in(self, package: Locked) -> Data | None:
        if package.fallback is None:
            return None
        family = self._catalog.family(package.name)
        libraries = list(family.system_libraries) if family else []
        return {"name": package.fallback.name, **self._file(package.fallback), "libraries": libraries}


def _needed_by_torch(names: set[str], lock: Lock) -> set[str]:
    """Return those of the names that torch depends on; or all, if the lock does not say."""
    torch = lock.get(TORCH)
    if not (torch and torch.dependencies):
        return names
    dependencies = {package.name: package.dependencies for package in lock.packages}
    found: set[str] = set()
    pending = [TORCH]
    while pending:
        new = set(dependencies.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return names & found


def _proof(lock: Lock, catalog: Catalog) -> Data:
    """Return what the catalog knows of the locked packages. The image's files give the rest of each checklist."""
    versions = dict(lock.requires)
    stand_ins = [package.fallback for package in lock.packages if package.fallback]
    versions.update((package.name, package.version) for package in (*lock.packages, *stand_ins) if package.version)
    named = named_in(lock)
    checklists = (
        known_checklist(name, version, named, lock.target.torch, versions, catalog)
        for name, version in versions.items()
    )
    return {
        "proof": {checklist.package: _as_data(checklist) for checklist in worth_proving(checklists)},
        "undeclared": _undeclared_dependencies(versions, lock, catalog),
    }


def _as_data(checklist: Checklist) -> Data:
    fields = checklist._asdict()
    del fields["package"]
    fields["ops"] = [op._asdict() for op in checklist.ops]
    fields["device_ops"] = [op._asdict() for op in checklist.device_ops]
    fields["examples"] = [example._asdict() for example in checklist.examples]
    return _without_empty_values(**fields)


def _undeclared_dependencies(versions: Mapping[str, Version], lock: Lock, catalog: Catalog) -> Data:
    dependencies = {}
    for name, version in sorted(versions.items()):
        requirements = release_requirements(name, version, (), "", catalog, lock.target)
        dependencies[name] = sorted({each.name for each in requirements if each.name in versions} - {TORCH})
    return _without_empty_values(**dependencies)


def _without_empty_values(**values: Any) -> Data:
    return {key: value for key, value in values.items() if value}
