"""Wheels from source code that needs no compiling against torch, and the metadata of code that does."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from wheelfit.build.backend import BuildError, BuildKind, SourceProject, WouldCompile, build_project, would_compile
from wheelfit.build.clones import Clones
from wheelfit.build.copies import full_copy, sealed_copy
from wheelfit.build.editable import for_the_original
from wheelfit.build.environment import install_into, resolve_build_requirements
from wheelfit.build.fetch import fetch
from wheelfit.build.kept import Compiled, kept_build
from wheelfit.build.kept_editable import keep_editable, kept_editable
from wheelfit.build.sdist import unpack
from wheelfit.build.stubs import refuse_a_stub
from wheelfit.build.tree import has_cuda_sources, patched, patches_for
from wheelfit.build.walk import has_sources
from wheelfit.catalog.model import is_library
from wheelfit.findings import Cause, Fix, WheelfitError, bad_input, failure
from wheelfit.index.files import DistFile, SourceTree
from wheelfit.index.wheels import Wheels
from wheelfit.network.downloads import File
from wheelfit.network.urls import local_path
from wheelfit.session.open import Session
from wheelfit.target.detect import detect
from wheelfit.target.installed import archive_hash
from wheelfit.target.locate import locate
from wheelfit.target.model import LiveTarget, Target
from wheelfit.util.archives import LocalWheel, dist_info, open_wheel, read_text
from wheelfit.util.files import sha256_of

# What an old setup.py imports without saying so, from the days before builds were isolated.
UNDECLARED = {"pip": "pip", "numpy": "numpy", "Cython": "cython<3", "pkg_resources": "setuptools<82"}
_MAX_DEPTH = 4  # of build requirements that have to be built themselves


def undeclared_requirement(error: BuildError, session: Session) -> str | None:
    """Return what holds the module that a build has missed. It is never a guess."""
    module = error.missing or ""
    requirement = UNDECLARED.get(module) or session.catalog.modules.get(module)
    return str(requirement) if requirement else None


@dataclass(eq=False)
class Sources:
    target: Target
    session: Session
    clones: Clones | None = None
    """Given by a command that installs. Without them it is a dry run, which builds a folder only in a sealed copy."""
    locked_build_files: Mapping[str, Sequence[DistFile]] = field(default_factory=dict)
    """By the URL of some source code, the files to build it with. Any others are resolved."""
    may_compile: bool = False
    """Whether a torch extension's tree is left for the plan to compile, and not refused."""
    depth: int = 0
    compiled: dict[str, Compiled] = field(default_factory=dict)
    """By URL, the wheels of the extensions that have been compiled since."""
    keeps_torch: bool = False
    """Whether the installed torch stays, so that an earlier build of a folder may serve."""
    reuses_builds: bool = True
    """False for a lock, which other machines must be able to follow."""
    reuses_editables: bool = False
    """Whether an installed editable project in which nothing has changed is spared its build."""
    host: LiveTarget | None = None
    """Where builds are not isolated, the environment that has their tools, if that is not the target."""
    _extensions: set[str] = field(default_factory=set)

    @cached_property
    def wheels(self) -> Wheels:
        return Wheels(self.session.downloads, self.session.catalog, self.session.tasks, self)

    def sdist(self, file: DistFile, download: File) -> LocalWheel:
        """Build an sdist from an index, once. A sure torch extension is refused before any of its code runs."""
        cache = self.session.cache
        key = self._cache_key(file, download)
        built = cache.get("built", key)
        if built and (path := cache.file(built["sha256"])):
            return LocalWheel(path, built["filename"], download.sha256, tuple(built["tools"]))
        wheel = self._build_sdist(file, download)
        path = cache.keep_copy(wheel.path, wheel.sha256)
        cache.put("built", key, {"sha256": wheel.sha256, "filename": wheel.filename, "tools": wheel.build_requires})
        return replace(wheel, path=path, sha256=download.sha256)

    def _cache_key(self, file: DistFile, download: File) -> str:
        builder = self._builder
        key = f"{download.sha256} {builder.abi_tag} {builder.platform} {builder.machine} {builder.glibc}"
        for setting, value in self._config_settings(file.name).items():
            key += f" {setting}={value}"
        if builder.torch and builder.torch.cuda:  # a wheel that was built without CUDA may lack its GPU code
            key += f" {builder.torch.device}"
        return key

    def _build_sdist(self, file: DistFile, download: File) -> LocalWheel:
        filename = file.link.filename
        project = SourceProject.at(unpack(download.path, filename, self.session.scratch()), filename)
        project = replace(project, config_settings=self._config_settings(file.name))
        try:
            if project.is_surely_an_extension:
                raise would_compile(filename)
            is_plain = self.session.catalog.package(file.name).known
            return self._plain(project, file.link.url, f"{file.name} {file.version} from its sdist", "wheel", is_plain)
        except WouldCompile as error:
            named = WouldCompile(replace(error.findings[0], package=file.name))
            raise _advising_a_build(named, f"{file.name}=={file.version}") from None

    def tree(self, url: str, editable: bool, name: str = "") -> SourceTree:
        """Fetch the source code at a URL, and build it unless it is a torch extension. ``name`` is its package's."""
        tree = self.session.tasks.get((self, url, editable), lambda: self._tree(url, editable, name))
        if url in self.compiled:
            return _with(tree, self.compiled[url])
        return tree

    def extension_tree(self, url: str) -> SourceTree:
        """Fetch source code that is known to be a torch extension, whatever its setup.py does by default."""
        self._extensions.add(url)
        return self.tree(url, editable=False)

    def metadata(self, folder: Path) -> str:
        """Return a folder's core metadata, from its backend's hooks. The folder stays as it is."""
        try:
            wheel = self._metadata(folder, folder.resolve().as_uri(), str(folder))
        except BuildError as error:
            raise self._with_log(error, folder.resolve().name) from None
        with open_wheel(wheel.path, wheel.filename) as archive:
            return read_text(archive, f"{dist_info(archive)}/METADATA")

    def build_files(self, requirements: Sequence[str]) -> list[DistFile]:
        """Resolve build requirements for the target's Python, whatever it has installed."""
        inner = self._for_build_requirements
        return resolve_build_requirements(requirements, inner.session.finder(inner.target), inner.wheels)

    def provide(self, requirements: Sequence[str], folder: Path) -> None:
        """Install build requirements into a folder."""
        install_into(folder, self.build_files(requirements), self._builder, self._for_build_requirements.wheels)

    @cached_property
    def _for_build_requirements(self) -> Sources:
        old = self.session.settings
        settings = replace(
            old,
            pre=False,
            require_hashes=False,
            prefer_binary=True,
            only_binary=(":all:",) if self.depth + 1 >= _MAX_DEPTH else old.only_binary,
        )
        session = replace(self.session, settings=settings)
        return Sources(self.target.counting(), session, self.clones, depth=self.depth + 1)

    def _tree(self, url: str, editable: bool, name: str) -> SourceTree:
        if editable and (path := local_path(url)) and not path.is_dir():
            raise bad_input(f"-e {path}: only a folder or a git+ URL can be editable.")
        clones = self.clones if editable else None
        tree = fetch(url, self.session, clones, url in self.locked_build_files, name)
        tree = replace(tree, editable=editable)
        project = replace(SourceProject.at(tree.folder, tree.label), config_settings=self._config_settings(url))
        compiles = project.looks_like_an_extension and has_sources(tree.folder, ".cpp", ".cc", ".cu")
        reuses = compiles and self.keeps_torch and self.reuses_builds
        if reuses and (kept := kept_build(tree, self.target, self.session.cache)):
            return _with(tree, kept)
        return self._built_or_to_compile(tree, project, compiles)

    def _built_or_to_compile(self, tree: SourceTree, project: SourceProject, compiles: bool) -> SourceTree:
        try:
            # Many a setup.py compiles only with some torches, and this one is still to be chosen.
            if tree.url in self._extensions or (compiles and self.may_compile and not self.keeps_torch):
                raise would_compile(tree.label)
            return replace(tree, wheel=self._plain_tree(tree, project))
        except WheelfitError as error:
            if not (isinstance(error, WouldCompile) or (compiles and error.cause is Cause.BUILD_FAILED)):
                raise
            if not self.may_compile:
                raise _advising_a_build(would_compile(tree.label), local_path(tree.url) or tree.url) from None
        return replace(tree, wheel=self._metadata_of_an_extension(tree), to_compile=True)

    def _plain_tree(self, tree: SourceTree, project: SourceProject) -> LocalWheel:
        """Build a tree where it is, as pip does. A dry run, and a folder that is read-only, use a copy."""
        kind: BuildKind = "editable" if tree.editable else "wheel"
        is_dry = self.clones is None and tree.source.dir_info is not None
        if not is_dry and os.access(tree.folder, os.W_OK):
            wheel = self._in_place(tree, project, kind)
            return replace(wheel, sha256=archive_hash(tree.source) or wheel.sha256)
        make_copy = sealed_copy if is_dry else full_copy
        copy = make_copy(tree.folder, self.session.scratch())
        wheel = self._plain(replace(project, tree=copy.folder), tree.url, tree.label, kind)
        return for_the_original(wheel, copy, self.session.scratch())

    def _in_place(self, tree: SourceTree, project: SourceProject, kind: BuildKind) -> LocalWheel:
        target = self.target
        cache = self.session.cache
        may_reuse = self.reuses_editables and tree.editable and not (project.config_settings or project.imports_torch)
        if not (may_reuse and isinstance(target, LiveTarget)):
            return self._plain(project, tree.url, tree.label, kind)
        if kept := kept_editable(tree.folder, target, cache):
            return kept
        wheel = self._plain(project, tree.url, tree.label, kind)
        keep_editable(tree.folder, wheel, target, cache)
        return wheel

    def _config_settings(self, name_or_url: str) -> dict[str, str]:
        return {key: value for whose, key, value in self.session.settings.config_settings if whose == name_or_url}

    def _plain(
        self, project: SourceProject, url: str, what: str, kind: BuildKind, is_plain: bool = False
    ) -> LocalWheel:
        """Build without compiling against torch. Raise ``WouldCompile`` if that would leave a CUDA extension out."""
        has_kernels = not is_plain and self._has_kernels(project)
        if has_kernels:
            with suppress(BuildError):
                self._build(replace(project, variables={"FORCE_CUDA": "1"}), url, what, "probe")
        wheel = self._with_or_without_torch(project, url, what, kind)
        if has_kernels and kind == "wheel" and project.looks_like_an_extension and not _ships_kernels(wheel):
            raise would_compile(project.label)
        return wheel

    def _has_kernels(self, project: SourceProject) -> bool:
        """Return whether a project has CUDA sources that the target's torch could use."""
        torch = self._builder.torch
        return bool(torch and torch.cuda and project.imports_torch and has_cuda_sources(project.tree))

    def _with_or_without_torch(self, project: SourceProject, url: str, what: str, kind: BuildKind) -> LocalWheel:
        """Build; and if that fails, once more with torch hidden. pip builds so, and some setup.py files count on it."""
        try:
            return self._build(project, url, what, kind)
        except BuildError as error:
            if project.imports_torch:
                with suppress(BuildError):
                    return self._build(replace(project, hides_torch=True), url, what, kind)
            raise self._with_log(error, project.tree.name) from None

    def _with_log(self, error: BuildError, name: str) -> WheelfitError:
        with suppress(OSError):
            if error.log:
                kept = shutil.copy(error.log, self.session.cache.new_log(name))
                return WheelfitError(error.findings[0].with_fix(f"Its log is {kept}"))
        return error

    def _metadata(self, folder: Path, url: str, label: str) -> LocalWheel:
        """Ask a backend for a tree's metadata, in a copy that has the catalog's patches."""
        if not (folder / "setup.cfg").is_file():
            SourceProject.at(folder, label)  # for its clear errors
        copy = sealed_copy(folder, self.session.scratch())
        if not (copy.folder / "setup.py").exists():
            (copy.folder / "pyproject.toml").touch()  # with that, setuptools takes a setup.cfg alone
        project = replace(SourceProject.at(copy.folder, label), config_settings=self._config_settings(url))
        if project.looks_like_an_extension:
            project = patched(copy, label, patches_for(folder, self.target.torch, self.session.catalog))[0]
        return for_the_original(self._build(project, url, label, "metadata"), copy, self.session.scratch())

    def _metadata_of_an_extension(self, tree: SourceTree) -> LocalWheel | None:
        """Ask an extension's setup.py what it requires. Return None if it will not say without a compiler."""
        try:
            return self._metadata(tree.folder, tree.url, tree.label)
        except WheelfitError as error:
            if error.cause is not Cause.BUILD_FAILED and not isinstance(error, WouldCompile):
                raise
            self.session.observer.detail(str(error))
            return None

    @cached_property
    def _builder(self) -> LiveTarget:
        """The Python that builds. For a described target only the metadata is wanted, and any Python can give that."""
        if self.host and not self.session.settings.build_isolation:
            return self.host
        if isinstance(self.target, LiveTarget):
            return self.target
        with suppress(WheelfitError):
            return detect(locate(self.target.python_minor)).counting()
        return detect(Path(sys.executable)).counting()

    def _build(self, project: SourceProject, url: str, what: str, kind: BuildKind = "wheel") -> LocalWheel:
        """Build a project; and again if it imports what it does not declare, or if old build tools do not run."""
        refuse_a_stub(project, self.session.downloads.client)
        verb = "Reading" if kind in ("metadata", "probe") else "Building"
        self.session.observer.long_step(f"{verb} {what}")
        try:
            return self._build_once(project, url, kind)
        except BuildError as error:
            if not self._is_isolated:
                raise
            undeclared = undeclared_requirement(error, self.session)
            if undeclared and undeclared not in project.requires:
                return self._build(replace(project, requires=[*project.requires, undeclared]), url, what, kind)
            if not self.session.settings.as_of:
                raise
            today = replace(self.session, settings=replace(self.session.settings, as_of=None))
            return replace(self, session=today)._build(project, url, what, kind)

    @property
    def _is_isolated(self) -> bool:
        return self.session.settings.build_isolation or not (self.host or self._builder is self.target)

    def _build_once(self, project: SourceProject, url: str, kind: BuildKind) -> LocalWheel:
        asked = list(project.build_requires)

        def install_requirements(requirements: Sequence[str], folder: Path) -> None:
            asked[:] = requirements
            self._install_build_requirements(requirements, folder, url, project.label)

        scratch = self.session.scratch()
        if kind == "wheel":
            project = project.building_in(scratch)
        installer = install_requirements if self._is_isolated else None
        wheel = build_project(project, self._builder, scratch, installer, kind)
        sha256 = "" if kind == "probe" else sha256_of(wheel)
        return LocalWheel(wheel, wheel.name, sha256, tuple(asked))

    def _install_build_requirements(self, requirements: Sequence[str], folder: Path, url: str, label: str) -> None:
        """Install the files that a lock gives for building the source at ``url``, or else resolve ``requirements``."""
        here = self
        if self._builder is not self.target:
            here = Sources(self._builder, self.session, depth=self.depth)
        try:
            if locked := self.locked_build_files.get(url):
                install_into(folder, locked, self._builder, here._for_build_requirements.wheels)
            else:
                here.provide(requirements, folder)
        except WheelfitError as error:
            if error.cause.is_environmental or error.cause is Cause.HASH_MISMATCH:
                raise
            raise failure(Cause.BUILD_FAILED, f"{label} could not get its build requirements: {error}") from None


def _ships_kernels(wheel: LocalWheel) -> bool:
    """Return whether a wheel holds a library, or CUDA sources that are compiled at first use."""
    with open_wheel(wheel.path, wheel.filename) as archive:
        return any(is_library(name) or name.endswith(".cu") for name in archive.namelist())


def _with(tree: SourceTree, compiled: Compiled) -> SourceTree:
    return replace(tree, wheel=compiled.editable if tree.editable else compiled.wheel, to_compile=False)


def _advising_a_build(error: WouldCompile, source: object) -> WouldCompile:
    fix = Fix("Compile it first, and then ask for it by name", ("build", str(source)), again=("--build",))
    return WouldCompile(error.findings[0].with_fix(fix))
