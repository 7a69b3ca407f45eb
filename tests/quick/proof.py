"""The proof without a child process: each step's code runs here, on the files that are installed.

The code gets an ``import`` of its own, which reads site-packages and leaves this process's modules alone. So a stand-in
package fails here for the reason that it fails in a real environment. It may raise, print, and call ``os.abort()``.
"""

import builtins
import os
import re
import sys
import traceback
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType, SimpleNamespace

from wheelfit.inside.hooks import describe
from wheelfit.inside.outcomes import Outcome


class Aborted(BaseException):
    pass


def run_steps(site, job, steps):
    """Return each step's outcome, as ``wheelfit.check.runner.run_steps`` does."""
    outcomes, failed = {}, set()
    process = Process(site, job.notices)
    for step in steps:
        outcome = Outcome(skipped=True) if failed.intersection(step.after) else process.run(step)
        outcomes[step.id] = outcome
        if outcome.error or outcome.skipped:
            failed.add(step.id)
        if outcome.crashed:
            process = Process(site, job.notices)
    return outcomes


class Process:
    def __init__(self, site, patterns):
        self._patterns = patterns
        self._printed, self._notices = [], []
        self._path = [str(site), *(str((site / file.read_text().strip()).resolve()) for file in site.glob("*.pth"))]
        self._builtins = vars(builtins) | {"__import__": self._import, "print": self._print}
        self._modules = {"sys": SimpleNamespace(path=self._path), "os": SimpleNamespace(abort=_abort, path=os.path)}

    def run(self, step):
        self._printed, self._notices = [], []
        try:
            found = {"values": self._values(step)}
        except Aborted:
            return Outcome(error="the process ended, killed by signal 6 (Aborted)", crashed=True)
        except (Exception, SystemExit) as error:
            found = describe(error)
        found |= {"output": "".join(self._printed), "notices": self._notices}
        return Outcome(**{field: found[field] for field in Outcome._fields if field in found})

    def _values(self, step):
        scope = {"__builtins__": self._builtins, "device": step.device, "gpu": None}
        if step.torch:
            scope["torch"] = self._import("torch")
            scope["tensor"] = scope["torch"].tensor
        exec(compile(step.code, "<check>", "exec"), scope)
        result = scope.get("result", [])
        return [float(number) for number in result]

    def _print(self, line):
        self._printed.append(f"{line}\n")
        files = [frame.filename for frame in traceback.extract_stack()]
        self._notices += [(kind, line, files) for kind, pattern in self._patterns.items() if re.search(pattern, line)]

    def _import(self, name, globals=None, locals=None, fromlist=(), level=0):
        if level:
            name = resolve_name("." * level + name, globals["__package__"])
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names and top not in self._modules:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = self._module(name)
        for part in fromlist or ():
            if part != "*" and not hasattr(module, part) and self._find(f"{name}.{part}"):
                self._module(f"{name}.{part}")
        return module if fromlist else self._modules[top]

    def _module(self, name):
        parent_name, _, last = name.rpartition(".")
        parent = self._module(parent_name) if parent_name else None
        if name not in self._modules:
            file = self._find(name)
            if file is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            self._execute(name, file)
            if parent:
                setattr(parent, last, self._modules[name])
        return self._modules[name]

    def _find(self, name):
        for folder in self._path:
            stem = Path(folder, *name.split("."))
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if file.is_file():
                    return file
        return next(filter(Path.is_dir, (Path(folder, *name.split(".")) for folder in self._path)), None)

    def _execute(self, name, file):
        module = self._modules[name] = ModuleType(name)
        if file.is_dir():
            return
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        vars(module).update(__file__=str(file), __package__=package, __builtins__=self._builtins)
        try:
            exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
        except BaseException:
            del self._modules[name]
            raise


def _abort():
    raise Aborted
