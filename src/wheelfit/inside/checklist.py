"""What is to be proved of one package."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Iterable, List, NamedTuple, Optional, Sequence, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.installation import TORCH, Installation
    from wheelfit.inside.main_module import main_module
    from wheelfit.inside.submodules import Submodules
else:
    from installation import TORCH, Installation
    from main_module import main_module
    from submodules import Submodules

_LOADS_LAZILY = re.compile(rb"__getattr__|Lazy\w*Module")
_COMPILED_MODULE = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|pyd)$|^\w+\.so$|/_(C|ext)\.so$")


class KnownOp(NamedTuple):
    name: str
    code: str
    devices: Sequence[str]
    expect: Sequence[float]
    tolerance: float


class DeviceOp(NamedTuple):
    """A first use of a package that brings GPU code of its own."""

    name: str
    code: str
    devices: Sequence[str]
    expect: Sequence[float]
    tolerance: float
    uses_torch: bool
    gpu_optional: bool
    """Whether a failure on a GPU is only a warning, unless a GPU is required."""
    preload: Optional[str]
    """The package's own call that loads NVIDIA's libraries from site-packages."""


class KnownExample(NamedTuple):
    name: str
    code: str
    limitation: Optional[str]
    """If given, a failure is only a warning, with this advice."""
    system_library: Optional[str] = None
    """If given, the limitation holds only on a machine without this library."""
    shows: Sequence[str] = ()
    """The functions that it tries. It runs for a mere dependency too, if a named package's source has one."""


class BoundLibrary(NamedTuple):
    """A compiled library that is bound to torch."""

    path: str
    is_module: bool
    """Whether Python can import it. Any other is loaded through torch."""

    @property
    def module(self) -> str:
        return self.path.partition(".")[0].replace("/", ".")


class Checklist(NamedTuple):
    package: str
    named: bool = False
    """Whether the user asked for it. Then its whole interface is imported."""
    imports: Sequence[str] = ()
    """The modules without which it is of no use."""
    ops: Sequence[KnownOp] = ()
    libraries: Sequence[BoundLibrary] = ()
    """Those to load, for a package with no known ops."""
    examples: Sequence[KnownExample] = ()
    op_modules: Sequence[str] = ()
    """The modules that load the ops of its compiled variants. A variant or release without ops still ships them."""
    vendors_only: bool = False
    """Whether its compiled wheels are kept off pip's index. Then it is imported even if nothing else is known."""
    submodules: Sequence[str] = ()
    """The rest of its interface, of which a part may be an optional feature."""
    lazy: Optional[str] = None
    """Its main module, if that loads names on first use."""
    side_modules: Sequence[str] = ()
    """Its other public submodules. They are imported last, as far as there is time."""
    main: Optional[str] = None
    """Its main module, if it is named."""
    device_ops: Sequence[DeviceOp] = ()

    @property
    def is_extension(self) -> bool:
        return bool(self.ops or self.libraries)

    @property
    def needs_torch(self) -> bool:
        return self.is_extension or bool(self.examples) or self.package == TORCH

    @property
    def is_imported(self) -> bool:
        return self.needs_torch or self.named or self.vendors_only or bool(self.imports)


def worth_proving(checklists: Iterable[Checklist]) -> List[Checklist]:
    """Return the checklists to run, in order: torch, then the extensions, then the packages that build on them."""

    def is_worth_it(checklist: Checklist) -> bool:
        return checklist.is_imported or bool(checklist.device_ops)

    def order(checklist: Checklist) -> Tuple[bool, bool, str]:
        return checklist.package != TORCH, not checklist.is_extension, checklist.package

    return sorted(filter(is_worth_it, checklists), key=order)


def with_modules(checklist: Checklist, installation: Installation) -> Checklist:
    """Return a checklist with the modules to import, which only the installed files can tell."""
    if checklist.package == TORCH or not checklist.is_imported:
        return checklist
    checklist = _without_unusable_libraries(checklist, installation)
    main = main_module(checklist.package, installation.files(checklist.package))
    if main is None:
        return checklist
    with_main = checklist._replace(imports=checklist.imports or (main,))
    if not checklist.named:
        return with_main
    return _with_submodules(with_main, main, Submodules(checklist.package, main, installation))


def with_examples_in_use(checklists: Sequence[Checklist], installation: Installation) -> List[Checklist]:
    """Return the checklists, of which a mere dependency's keeps only the examples for what a named package uses."""
    named = [checklist.package for checklist in checklists if checklist.named]
    kept = []
    for checklist in checklists:
        if checklist.examples and not checklist.named:
            users = [name for name in named if checklist.package in installation.with_dependencies(name)]
            in_use = [each for each in checklist.examples if _is_used(each, users, installation)]
            checklist = checklist._replace(examples=tuple(in_use))
        kept.append(checklist)
    return kept


def _is_used(example: KnownExample, users: Sequence[str], installation: Installation) -> bool:
    calls = [f"{name}(".encode() for name in example.shows]
    for package in users:
        for name in installation.files(package):
            if name.endswith(".py"):
                with suppress(OSError), open(installation.locate(package, name), "rb") as file:
                    if any(map(file.read().__contains__, calls)):
                        return True
    return False


def _with_submodules(checklist: Checklist, main: str, submodules: Submodules) -> Checklist:
    left_out = {*checklist.imports, *checklist.op_modules, *(library.module for library in checklist.libraries)}
    interface = [module for module in submodules.interface() if module not in left_out]
    left_out.update(interface)
    side_modules = [module for module in submodules.public if module not in left_out]
    if _LOADS_LAZILY.search(submodules.source(main)):
        checklist = checklist._replace(lazy=main)
    return checklist._replace(main=main, submodules=tuple(interface), side_modules=tuple(side_modules))


def _without_unusable_libraries(checklist: Checklist, installation: Installation) -> Checklist:
    """Return a checklist without its libraries for torch, if there is no torch and the package can do without it."""
    if installation.has_torch or not checklist.libraries:
        return checklist
    bound = [library.path for library in checklist.libraries]
    if may_be_optional(bound, installation.files(checklist.package), installation.declares_torch(checklist.package)):
        return checklist._replace(libraries=())
    return checklist


def may_be_optional(bound: Sequence[str], files: Iterable[str], declares_torch: bool) -> bool:
    """Return whether a package can be of use although none of its libraries that are ``bound`` to torch loads.

    It can if it does not require torch, unless they are its only compiled modules.
    """
    if declares_torch or not bound:
        return False
    modules = set(filter(_COMPILED_MODULE.search, files))
    return not modules or not modules.issubset(bound)
