"""What is to be proved of one package."""

import re
from typing import TYPE_CHECKING, Iterable, List, NamedTuple, Optional, Sequence, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.installation import TORCH, Installation
    from wheelfit.inside.main_module import NOT_THE_PACKAGE, main_module, modules_of
else:
    from installation import TORCH, Installation
    from main_module import NOT_THE_PACKAGE, main_module, modules_of

_INTERFACE = ("api", "apis", "models", "modeling", "nn", "ops")
_LOADS_LAZILY = re.compile(rb"__getattr__|Lazy\w*Module")


class KnownOp(NamedTuple):
    name: str
    code: str
    devices: Sequence[str]
    expect: Sequence[float]
    tolerance: float


class KnownExample(NamedTuple):
    name: str
    code: str
    limitation: Optional[str]
    """If given, a failure is only a warning, with this advice."""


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

    @property
    def is_extension(self) -> bool:
        return bool(self.ops or self.libraries)

    @property
    def needs_torch(self) -> bool:
        return self.is_extension or bool(self.examples) or self.package == TORCH


def worth_proving(checklists: Iterable[Checklist]) -> List[Checklist]:
    """Return the checklists to run, in order: torch, then the extensions, then the packages that build on them."""

    def is_worth_it(checklist: Checklist) -> bool:
        return checklist.needs_torch or checklist.named or checklist.vendors_only or bool(checklist.imports)

    def order(checklist: Checklist) -> Tuple[bool, bool, str]:
        return checklist.package != TORCH, not checklist.is_extension, checklist.package

    return sorted(filter(is_worth_it, checklists), key=order)


def with_modules(checklist: Checklist, installation: Installation) -> Checklist:
    """Return a checklist with the modules to import, which only the installed files can tell."""
    if checklist.package == TORCH:
        return checklist
    main = main_module(checklist.package, installation.files(checklist.package))
    if main is None:
        return checklist
    with_main = checklist._replace(imports=checklist.imports or (main,))
    if not checklist.named:
        return with_main
    source = _init_source(checklist.package, main, installation)
    left_out = {*checklist.imports, *checklist.op_modules}
    interface = _submodules(checklist.package, main, not source.strip(), installation)
    if _LOADS_LAZILY.search(source):
        with_main = with_main._replace(lazy=main)
    return with_main._replace(submodules=tuple(module for module in interface if module not in left_out))


def _init_source(package: str, module: str, installation: Installation) -> bytes:
    try:
        with open(installation.locate(package, module.replace(".", "/") + "/__init__.py"), "rb") as file:
            return file.read()
    except OSError:
        return b""


def _submodules(package: str, main: str, main_is_empty: bool, installation: Installation) -> List[str]:
    """Return the submodules with the usual names of an interface; or, if ``main`` is empty, its largest subpackage."""
    import_packages, modules = modules_of(package, installation.files(package))
    usual = [f"{main}.{name}" for name in _INTERFACE if f"{main}.{name}" in modules]
    if usual or not main_is_empty:
        return usual

    def is_public_child(name: str) -> bool:
        parent, _, child = name.rpartition(".")
        return parent == main and not NOT_THE_PACKAGE.fullmatch(child)

    def size(name: str) -> int:
        return sum(module.startswith(name + ".") for module in modules)

    children = sorted(filter(is_public_child, import_packages))
    if children:
        return [max(children, key=size)]
    return []
