"""What one Python file imports, and whether importing it would start a program. It is read, and never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from wheelfit.survey.path_edits import added_to_the_path, dotted
from wheelfit.util import literals

_LARGEST_FILE = 1 << 20
_CATCHES_AN_IMPORT = re.compile(r"\b(ImportError|ModuleNotFoundError|Exception|BaseException)\b")
_IMPORT_LINE = re.compile(r"(from [\w.]+ )?import [\w., *]+(#.*)?\s*")
# Calls that read a command line, serve, load or fetch weights, start a process, or write and delete files.
_WORK = re.compile(
    r"(.*\.)?(parse_(known_)?args(_into_dataclasses)?|Fire|launch|mainloop|from_pretrained|load_state_dict|load_dataset"
    r"|(hf_hub|snapshot)_download|urlretrieve|rmtree|init_process_group|backward|fit|savefig|imwrite|to_csv"
    r"|write_text|write_bytes|load_inline)"
    r"|main|run|train|cli|input|tyro\.cli|(app|uvicorn|asyncio)\.run|torch\.(hub\.)?(load|save)|wandb\.init"
    r"|os\.(system|remove|unlink|rename)|shutil\.(move|copy\w*)|subprocess\.(run|call|check_call|Popen)|st\.\w+"
)


class When(IntEnum):
    """When an import statement runs. A later member is less sure."""

    ALWAYS = 0
    AS_A_SCRIPT = 1
    """It is under ``if __name__ == "__main__"``."""
    MAYBE = 2
    """It is in a function or under a condition, or its failure is caught."""


@dataclass(frozen=True)
class Import:
    """One module of an import statement."""

    module: str
    names: tuple[str, ...] = ()
    level: int = 0
    """The number of leading dots."""
    file: Path = Path()
    line: int = 0
    when: When = When.ALWAYS
    is_prepared: bool = False
    """Whether its file has patched a module before, so that the statement may fail if it is run alone."""

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    @property
    def statement(self) -> str:
        if self.names:
            return f"from {'.' * self.level}{self.module} import {', '.join(self.names)}"
        return f"import {self.module}"


@dataclass
class PythonFile:
    file: Path
    imports: list[Import] = field(default_factory=list)
    path_statements: list[ast.stmt] = field(default_factory=list)
    """Its assignments and its edits of ``sys.path``, in their order. Empty if it has no such edit."""
    is_a_program: bool = False
    """Whether importing it does a script's work."""
    has_a_main_block: bool = False
    _has_patched: bool = False

    @classmethod
    def read(cls, file: Path) -> PythonFile:
        try:
            if file.suffix == ".py" and file.stat().st_size <= _LARGEST_FILE:
                return cls.of(file.read_bytes(), file)
        except OSError:
            pass
        return cls(file)

    @classmethod
    def of(cls, text: str | bytes, file: Path) -> PythonFile:
        source = cls(file)
        source._read(literals.parse(text).body or literals.parse(_only_imports(text)).body, When.ALWAYS, on_import=True)
        if not any(map(added_to_the_path, source.path_statements)):
            source.path_statements = []
        return source

    def _read(self, body: Sequence[ast.stmt], when: When, on_import: bool) -> None:
        """Read a block. ``on_import`` says whether it may run when the file is imported."""
        for statement in body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.imports += self._imports_in(statement, when)
            elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                self._read(statement.body, When.MAYBE, on_import=False)
            elif isinstance(statement, ast.If) and _is_the_main_block(statement):
                self.has_a_main_block = True
                self._read(statement.body, max(when, When.AS_A_SCRIPT), on_import=False)
                self._read(statement.orelse, When.MAYBE, on_import)
            else:
                if on_import or when is When.AS_A_SCRIPT:
                    self._note_effects(statement, on_import)
                for block, is_sure in _blocks_in(statement):
                    self._read(block, when if is_sure else When.MAYBE, on_import)

    def _imports_in(self, statement: ast.Import | ast.ImportFrom, when: When) -> list[Import]:
        names = tuple(alias.name for alias in statement.names)
        here = Import("", file=self.file, line=statement.lineno, when=when, is_prepared=self._has_patched)
        if isinstance(statement, ast.Import):
            return [replace(here, module=name) for name in names]
        return [replace(here, module=statement.module or "", names=names, level=statement.level)]

    def _note_effects(self, statement: ast.stmt, on_import: bool) -> None:
        if isinstance(statement, ast.Assign) or added_to_the_path(statement):
            self.path_statements.append(statement)
        self._has_patched = self._has_patched or _patches_a_module(statement)
        if on_import and not self.is_a_program:
            self.is_a_program = any(map(_is_work, _expressions_in(statement)))


def _only_imports(text: str | bytes) -> str:
    """Blank all but the plain import lines, of source that is for another Python than wheelfit's own."""
    lines = (text if isinstance(text, str) else text.decode("utf-8", "replace")).split("\n")
    return "\n".join(line if _IMPORT_LINE.fullmatch(line) else "" for line in lines)


def _is_the_main_block(statement: ast.If) -> bool:
    test = statement.test
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)):
        return False
    return "__name__" in (dotted(test.left), dotted(test.comparators[0]))


def _blocks_in(statement: ast.stmt) -> Iterator[tuple[list[ast.stmt], bool]]:
    """Yield each block of a statement, and whether the module cannot do without it."""
    if isinstance(statement, ast.Try):
        is_needed = not any(map(_forgives_an_import, statement.handlers))
        yield statement.body, is_needed
        yield from ((handler.body, False) for handler in statement.handlers)
        yield statement.orelse, is_needed
        yield statement.finalbody, True
    elif isinstance(statement, ast.With):
        yield (
            statement.body,
            all("no_grad" in ast.dump(item) or "warnings" in ast.dump(item) for item in statement.items),
        )
    elif isinstance(statement, ast.If | ast.For | ast.While):
        yield statement.body, False
        yield statement.orelse, False
    elif isinstance(statement, ast.ClassDef):
        yield statement.body, True


def _forgives_an_import(handler: ast.ExceptHandler) -> bool:
    if handler.type and not _CATCHES_AN_IMPORT.search(ast.unparse(handler.type)):
        return False
    last = handler.body[-1]
    exits = isinstance(last, ast.Expr) and dotted(getattr(last.value, "func", last)) in ("exit", "sys.exit")
    return not (exits or isinstance(last, ast.Raise))


def _patches_a_module(statement: ast.stmt) -> bool:
    """Return whether a statement is like ``sys.modules["old"] = new`` or ``np.float = float``."""
    if not isinstance(statement, ast.Assign):
        return False
    target = statement.targets[0]
    if isinstance(target, ast.Subscript):
        return dotted(target.value) == "sys.modules"
    return (
        isinstance(target, ast.Attribute) and dotted(target.value) not in ("", "sys") and dotted(target).count(".") == 1
    )


def _expressions_in(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the expressions that a statement evaluates itself, outside its blocks and lambdas."""
    waiting = [node]
    for parent in waiting:
        for child in ast.iter_child_nodes(parent):
            if not isinstance(child, ast.stmt | ast.Lambda | ast.Constant | ast.Name):
                waiting.append(child)
                yield child


def _is_work(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return dotted(node.value) == "sys.argv"
    if not isinstance(node, ast.Call):
        return False
    name = dotted(node.func)
    if name == "open":
        return any(isinstance(mode, ast.Constant) and mode.value in ("w", "wb", "a", "w+") for mode in node.args[1:2])
    if name in ("load", "cpp_extension.load", "torch.utils.cpp_extension.load"):  # it compiles an extension
        return len(node.args) > 1 or any(keyword.arg == "sources" for keyword in node.keywords)
    return bool(_WORK.fullmatch(name))
