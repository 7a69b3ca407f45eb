"""Using the public names that a module loads on first use. This runs in the process of a proof's steps."""

import importlib
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List

MOST_NAMES = 1000
SAMPLE = 100
"""Of more than ``MOST_NAMES``, so many are used. A count gives every machine the same verdict, as no time could."""


def use(
    module: "Any", only: "List[str]", has_time: "Callable[[], bool]", describe: "Callable[[BaseException], Any]"
) -> "Dict[str, Any]":
    """Use ``only`` some names, or else all. Return the first name with each error, and how many were not reached."""
    names = only or _offered(module)
    failures: "Dict[str, Any]" = {}
    used = 0
    for name in _sample(names):
        if not has_time():
            break
        used += 1
        try:
            _load(module, name)
        except (Exception, SystemExit) as error:
            failure = dict(describe(error), name=name)
            failures.setdefault(failure["root"] or failure["error"], failure)
    return {"parts": list(failures.values()), "unreached": len(names) - used}


def _offered(module: "Any") -> "List[str]":
    offered = set(map(str, getattr(module, "__all__", None) or dir(module)))
    return sorted(name for name in offered if name not in vars(module) and _is_public(name))


def _is_public(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_")


def _sample(names: "List[str]") -> "List[str]":
    if len(names) <= MOST_NAMES:
        return names
    return [names[number * len(names) // SAMPLE] for number in range(SAMPLE)]


def _load(module: "Any", name: str) -> None:
    if hasattr(module, "__path__") and PathFinder.find_spec(name, list(module.__path__)):
        importlib.import_module(module.__name__ + "." + name)
    else:
        getattr(module, name)
