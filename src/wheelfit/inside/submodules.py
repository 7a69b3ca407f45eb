"""Which submodules of a package are there to be imported, judged by their names and their source."""

import ast
import re
from typing import TYPE_CHECKING, Iterator, List

if TYPE_CHECKING or __package__:
    from wheelfit.inside.installation import Installation
    from wheelfit.inside.main_module import NOT_THE_PACKAGE, modules_of
else:
    from installation import Installation
    from main_module import NOT_THE_PACKAGE, modules_of

_USUAL_NAMES = ("api", "apis", "models", "modeling", "nn", "ops")
_TEST_OR_SCRIPT = re.compile(r"\w+_(test|example|demo|script)s?|bin|testing|testsuite|unittests?")
_IMPORTS = re.compile(rb"(?m)^\s*(import|from \S+ import)\b|^(def|class) ")
_IMPORTS_ONLY_A_VERSION = re.compile(rb"(?m)^\s*from (\S+ import .*version.*|__future__ .*)$")
_RUNS_A_PROGRAM = re.compile(r"parse_args|exit|_exit|quit|input|main|mainloop|serve_forever|run_forever|Fire|launch")
_MAY_BE_A_SCRIPT = re.compile(
    rb"(?m)^(while |(?!def |class |[\s#]).*\b(argv\b|(%s)\())" % _RUNS_A_PROGRAM.pattern.encode()
)


class Submodules:
    """The public modules directly below a package's main module, without its tests, examples and scripts."""

    def __init__(self, package: str, main: str, installation: Installation) -> None:
        self._package = package
        self._main = main
        self._installation = installation
        self._import_packages, self._modules = modules_of(package, installation.files(package))
        self._main_source = self.source(main)
        self.public = sorted(filter(self._is_public, self._modules))

    def source(self, module: str) -> bytes:
        """Return a module's source, which is empty for a compiled one."""
        ending = "/__init__.py" if module in self._import_packages else ".py"
        try:
            with open(self._installation.locate(self._package, module.replace(".", "/") + ending), "rb") as file:
                return file.read()
        except OSError:
            return b""

    def interface(self) -> List[str]:
        """Return those with the usual names of an interface; or the largest, if the main module holds no code."""
        usual = [module for module in self.public if module.rpartition(".")[2] in _USUAL_NAMES]
        if usual or not self.public or self._main_holds_code():
            return usual
        return [max(self.public, key=self._size)]

    def _is_public(self, module: str) -> bool:
        parent, _, name = module.rpartition(".")
        if parent != self._main or not name.isidentifier():
            return False
        if NOT_THE_PACKAGE.fullmatch(name) or _TEST_OR_SCRIPT.fullmatch(name):
            return False
        return not self._is_read_as_a_file(name) and not is_script(self.source(module))

    def _is_read_as_a_file(self, name: str) -> bool:
        """Return whether the main module names a module's file, as it does one with settings that it executes."""
        source = self._main_source
        return b"exec" in source and any(f"{quote}{name}.py{quote}".encode() in source for quote in "'\"")

    def _main_holds_code(self) -> bool:
        return bool(_IMPORTS.search(_IMPORTS_ONLY_A_VERSION.sub(b"", self._main_source)))

    def _size(self, module: str) -> List[int]:
        return [sum(name.startswith(module + ".") for name in self._modules), len(self.source(module))]


def is_script(source: bytes) -> bool:
    """Return whether importing a module would run a program: one that reads its arguments, serves, or exits."""
    if not _MAY_BE_A_SCRIPT.search(source):
        return False
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return False  # its import will tell
    return any(map(_runs_a_program, _always_run(tree)))


def _always_run(tree: ast.Module) -> Iterator[ast.AST]:
    """Yield the parts of the statements that an import runs under no condition."""
    for statement in tree.body:
        if isinstance(statement, ast.While):
            if _is_endless(statement):
                yield statement
        elif isinstance(statement, (ast.Expr, ast.Assign)) and not isinstance(statement.value, ast.Lambda):
            yield from ast.walk(statement.value)


def _is_endless(loop: ast.While) -> bool:
    is_always_true = getattr(loop.test, "value", None) is True
    return is_always_true and not any(isinstance(node, ast.Break) for node in ast.walk(loop))


def _runs_a_program(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return bool(_RUNS_A_PROGRAM.fullmatch(_last_name(node.func)))
    return isinstance(node, ast.While) or _last_name(node) == "argv"


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
