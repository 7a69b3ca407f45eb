"""Looking up the names that a package's source uses from other packages. This runs in the process of a proof's steps.

Parsing is slow, so patterns find the candidates, and only a file with a name that is missing is parsed.
Nothing is imported for it: a name is looked up only in a module that is loaded already.
"""

import ast
import dis
import os
import re
import sys
import warnings
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

_LEFT_OUT = re.compile(r"(.*_)?(test|example|demo|benchmark|script|tutorial)s?(_.*)?|conftest|setup|testing|docs?")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|[^\n#;]+)")
_A_GUARDS_WORD = re.compile(
    r"(?i:hasattr|getattr|version|available|platform|_ver\b|^has_|^_?is_.*(torch|numpy))|^_*[A-Z][A-Z\d_]{3,}$"
)
_NOT_IN_EVERY_TORCH = re.compile(r"torch(\.(backends|distributed|cuda|[a-z]pu|mps|mlu|musa|mtia|sdaa)\b|\S*\._)")
"""What depends on the build or on a device's plugin, and what is private."""
_ASKS_WHICH_TORCH = re.compile(r"torch\.__version__|hasattr\(torch\b|try:\s+(import|from) torch\.")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def look_up(module: "Any", has_time: "Callable[[], bool]") -> "Dict[str, Any]":
    """Return each missing name with the place of its first unguarded use, and how many files were not reached."""
    paths = list(_source_files(module))
    loaded = {vars(each).get("__file__") for each in list(sys.modules.values()) if isinstance(each, ModuleType)}
    paths = [path for path in paths if path in loaded or not _is_private(path)]
    paths.sort(key=lambda path: path not in loaded)
    return _misses_among(paths, loaded, _Names(module.__name__.partition(".")[0]), has_time)


def look_up_in_folder(folder: str, has_time: "Callable[[], bool]") -> "Dict[str, Any]":
    """Do the same for those files of a repository that have been imported. It may hold the environment too."""
    files = {str(vars(each).get("__file__")) for each in list(sys.modules.values()) if isinstance(each, ModuleType)}
    own = [path for path in files if path.startswith(folder + os.sep) and "-packages" not in path[len(folder) :]]
    paths = sorted(path for path in own if path.endswith(".py") and not path.startswith(sys.prefix + os.sep))
    return _misses_among(paths, files, _Names(""), has_time)


def _misses_among(
    paths: "List[str]", loaded: "Set[Any]", names: "_Names", has_time: "Callable[[], bool]"
) -> "Dict[str, Any]":
    misses: "Dict[str, Any]" = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number, path in enumerate(paths):
            if not has_time():
                return {"misses": list(misses.values()), "unreached": len(paths) - number}
            for name, line in _misses_in(path, names):
                misses.setdefault(name, [name, path, line, path in loaded])
    return {"misses": list(misses.values())}


def _is_private(path: str) -> bool:
    return bool(re.search(r"[/\\]_(?!_init__)", path.rpartition("-packages")[2]))


def _source_files(module: "Any") -> "Iterator[str]":
    if not hasattr(module, "__path__"):
        yield from filter(lambda path: path.endswith(".py"), [str(module.__file__)])
        return
    for root in module.__path__:
        for folder, folders, files in os.walk(root):
            folders[:] = sorted(name for name in folders if name.isidentifier() and not _LEFT_OUT.fullmatch(name))
            for name in sorted(files):
                if name.endswith(".py") and not _LEFT_OUT.fullmatch(name[:-3]):
                    yield os.path.join(folder, name)


class _Names:
    """What the loaded modules of other installed packages have."""

    def __init__(self, own: str) -> None:
        self._own = own
        self._known: "Dict[str, Optional[str]]" = {}

    def is_foreign(self, dotted: str) -> bool:
        top = dotted.partition(".")[0]
        return top != self._own and "-packages" in str(getattr(sys.modules.get(top), "__file__", ""))

    def missing_part(self, dotted: str) -> "Optional[str]":
        """Return a dotted name as far as its first part that a module lacks. None if none is known to be missing."""
        if dotted not in self._known:
            self._known[dotted] = self._find_missing_part(dotted.split("."))
        return self._known[dotted]

    def _find_missing_part(self, parts: "List[str]") -> "Optional[str]":
        holder: "Any" = sys.modules.get(parts[0])
        for count, part in enumerate(parts[1:], 2):
            if type(holder) is not ModuleType or not part.isidentifier():  # any other may load much when asked
                return None
            name = ".".join(parts[:count])
            if name not in sys.modules and part not in vars(holder):
                return name if lacks(holder, part) else None
            holder = vars(holder).get(part, sys.modules.get(name))
            if sys.modules.get(name, holder) is not holder:  # an import finds the one, and an attribute the other
                return None
            if _is_a_tombstone(holder):
                return name
        return None


def lacks(module: "Any", name: str) -> bool:
    """Return whether a module has no such attribute and no such submodule."""
    if PathFinder.find_spec(name, list(vars(module).get("__path__", ()))):
        return False
    try:
        return not hasattr(module, name) or _is_a_tombstone(getattr(module, name))
    except Exception:  # it is there, and needs something more
        return False


def _is_a_tombstone(value: object) -> bool:
    """Return whether a function does nothing but raise an error which says that it was removed, as torch.eig does."""
    if type(value) is not FunctionType:
        return False
    code = value.__code__
    if len(code.co_names) != 1 or not code.co_names[0].endswith("Error") or "removed" not in str(code.co_consts):
        return False
    return not any(instruction.opname.startswith("RETURN") for instruction in dis.get_instructions(code))


def _misses_in(path: str, names: _Names) -> "List[Tuple[str, int]]":
    """Return each missing name that a file uses with no guard, and its line."""
    try:
        with open(path, "rb") as file:
            source = file.read()
        text = source.decode("utf-8", "replace")
        if not any(_counts(names.missing_part(dotted), text) for dotted in _candidates(text, names)):
            return []
        uses = _Uses(ast.parse(source)).unguarded
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []
    found = [(names.missing_part(dotted), line) for dotted, line in uses if names.is_foreign(dotted)]
    return [(name, line) for name, line in found if name and _counts(name, text)]


def _counts(missing: "Optional[str]", text: str) -> bool:
    """Return whether a name is missing, and the file that uses it shows no sign of expecting that."""
    if missing is None or _is_asked_for_first(missing, text):
        return False
    return not (missing.startswith("torch.") and (_NOT_IN_EVERY_TORCH.match(missing) or _ASKS_WHICH_TORCH.search(text)))


def _is_asked_for_first(name: str, text: str) -> bool:
    """Return whether a file asks anywhere if the name is there, or sets it."""
    last = name.rpartition(".")[2]
    return bool(re.search(rf"""(has|get|set)attr\(.*["']{last}["']|\.{last} *=[^=]""", text))


def _candidates(text: str, names: _Names) -> "Iterator[str]":
    """Yield the full names of all that looks like a use of another package, be it in a comment."""
    aliases = {}
    for parent, listed in _IMPORT.findall(text):
        for words in filter(None, map(str.split, re.sub(r"#.*|[()]", "", listed).split(","))):
            imported = f"{parent}.{words[0]}" if parent else words[0]
            if names.is_foreign(imported):
                yield imported
                alias, meaning = _binding(parent, words[0], words[-1] if "as" in words else None)
                aliases[alias] = meaning
    for alias, meaning in aliases.items():
        for rest in set(re.findall(re.escape(alias) + r"\.([\w.]+)", text)):
            yield f"{meaning}.{rest}"


def _binding(parent: "Optional[str]", name: str, alias: "Optional[str]") -> "Tuple[str, str]":
    """Return the name that an import binds, and the full name of what that stands for."""
    if parent:
        return alias or name, f"{parent}.{name}"
    if alias:
        return alias, name
    top = name.partition(".")[0]
    return top, top


class _Uses:
    """The imported names that a file uses. It errs on the side of taking a use for guarded."""

    def __init__(self, tree: ast.Module) -> None:
        self._meanings = _certain_meanings(tree)
        self.unguarded: "List[Tuple[str, int]]" = []
        self._visit(tree)

    def _visit(self, node: ast.AST) -> None:
        if _is_guarded(node):
            return
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            self.unguarded += [(name, node.lineno) for name in _imported_by(node)]
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            alias, _, rest = _dotted(node).partition(".")
            if alias in self._meanings:
                self.unguarded.append((f"{self._meanings[alias]}.{rest}", node.lineno))
        annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
        for child in ast.iter_child_nodes(node):
            if child not in annotations:
                self._visit(child)
            if isinstance(node, _FUNCTIONS) and _may_leave_early(child):
                break


def _certain_meanings(tree: ast.Module) -> "Dict[str, str]":
    """Return the full name of each name that one import binds, and nothing else in the file."""
    meanings: "Dict[str, Set[str]]" = {}
    for node in ast.walk(tree):
        for name, meaning in _bound_by(node):
            meanings.setdefault(name, set()).add(meaning)
    return {name: min(found) for name, found in meanings.items() if len(found) == 1 and min(found)}


def _bound_by(node: ast.AST) -> "List[Tuple[str, str]]":
    """Return the names that a node binds, each with the full name of what it imports, or with none."""
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [_binding(_parent_in(node), each.name, each.asname) for each in node.names]
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return [(node.id, "")]
    if isinstance(node, ast.arg):
        return [(node.arg, "")]
    return []


def _parent_in(statement: "Any") -> str:
    dots: str = "." * getattr(statement, "level", 0)
    return dots + (getattr(statement, "module", None) or "")


def _imported_by(statement: "Any") -> "List[str]":
    parent = _parent_in(statement)
    return [f"{parent}.{each.name}" if parent else each.name for each in statement.names]


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return str(getattr(node, "id", "?"))


def _is_guarded(node: ast.AST) -> bool:
    """Return whether a node catches errors, or runs under a condition on versions or on what is there."""
    if getattr(node, "handlers", None):
        return True
    if isinstance(node, (ast.If, ast.IfExp)):
        return _is_a_guard(node.test) or getattr(getattr(node.test, "left", None), "id", "") == "__name__"
    if isinstance(node, ast.BoolOp):
        return _is_a_guard(node.values[0])
    if isinstance(node, ast.With):
        return any("suppress" in ast.dump(item) for item in node.items)
    return any(map(_is_a_guard, getattr(node, "decorator_list", ())))


def _may_leave_early(statement: ast.AST) -> bool:
    """Return whether a statement guards the rest of its function."""
    if isinstance(statement, ast.Assert):
        return _is_a_guard(statement.test)
    if isinstance(statement, ast.If) and _is_a_guard(statement.test):
        return any(isinstance(node, (ast.Return, ast.Raise)) for node in ast.walk(statement))
    return False


def _is_a_guard(test: ast.AST) -> bool:
    words = (getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(test))
    return any(map(_A_GUARDS_WORD.search, words))
