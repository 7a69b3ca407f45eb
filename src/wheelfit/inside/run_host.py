"""Run a host's own script, and write what became of each plug-in in the form of ``run_steps``.

A step is the host itself, or one thing that it loads. Its id is the path of that.
"""

import faulthandler
import functools
import inspect
import json
import logging
import os
import runpy
import sys
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, Dict, Iterator, List, Optional

    from wheelfit.inside import hooks, no_installs, run_steps
else:
    import hooks
    import no_installs
    import run_steps

    # A plug-in may have a module of such a name.
    for own_module in ("hooks", "no_installs", "run_steps"):
        sys.modules.pop(own_module, None)


def _key(path: "Any") -> str:
    return str(os.path.normcase(os.path.realpath(path)))


class Loading:
    """One step while it lasts."""

    def __init__(self, step_id: str) -> None:
        self.id = step_id
        self.error: "Optional[BaseException]" = None
        self.refused = False
        """Whether the host said that it did not load."""
        self.logged: "Optional[BaseException]" = None
        """The exception that was being handled when the last line was logged."""
        self.commands: "List[str]" = []

    def outcome(self) -> "Dict[str, Any]":
        found: "Dict[str, Any]" = {"notices": [["command", line, []] for line in self.commands]}
        error = self.error or (self.logged if self.refused else None)
        if error is not None:
            found.update(hooks.describe(error))
        elif self.refused:
            found.update(error="refused", declined=True)
        return found


class HostWatch:
    """Sees a host load its plug-ins, and changes nothing but that none of them can end the process."""

    def __init__(self, job: "Dict[str, Any]", results: "IO[str]") -> None:
        self._results = results
        self._by_file = {_key(file): step_id for file, step_id in job["files"].items()}
        self._by_path = {_key(step_id): step_id for step_id in job["files"].values()}
        self._left_out = set(job["left_out"])
        self._loader = (job["loader"] or "").partition(":")
        self._open: "List[Loading]" = []

    def _report(self, step_id: str, **event: "Any") -> None:
        self._results.write(json.dumps(dict(event, id=step_id)) + "\n")

    @contextmanager
    def step(self, step_id: str) -> "Iterator[Loading]":
        loading = Loading(step_id)
        self._open.append(loading)
        self._report(step_id, began=run_steps.bytes_printed())
        try:
            yield loading
        except BaseException as error:
            loading.error = loading.error or error
            raise
        finally:
            self._open.remove(loading)
            self._report(step_id, ended=run_steps.bytes_printed(), **loading.outcome())

    @property
    def _is_in_a_plugin(self) -> bool:
        return len(self._open) > 1

    def note_command(self, line: str) -> None:
        for loading in self._open[-1:]:
            loading.commands.append(line)

    def install(self) -> None:
        execute = SourceFileLoader.exec_module
        make_record = logging.getLogRecordFactory()

        def exec_module(loader: "Any", module: "Any") -> None:
            step_id = self._by_file.get(_key(loader.path))
            if step_id is None:
                execute(loader, module)
                self._watch_loader(module)
            elif not self._is_in_a_plugin:
                with self.step(step_id) as loading, self._contained(loading):
                    execute(loader, module)
            elif self._open[-1].id == step_id:
                with self._contained(self._open[-1]):
                    execute(loader, module)
            else:  # one plug-in imports another
                execute(loader, module)

        def record(*more: "Any", **named: "Any") -> "Any":
            for loading in self._open[-1:]:
                loading.logged = sys.exc_info()[1]
            return make_record(*more, **named)

        setattr(SourceFileLoader, "exec_module", exec_module)  # noqa: B010
        logging.setLogRecordFactory(record)

    @contextmanager
    def _contained(self, loading: Loading) -> "Iterator[None]":
        """Record the error of a plug-in's code, which the host may swallow. An exit becomes an ordinary error."""
        if loading.id in self._left_out:
            raise ImportError("it is left out of this start")
        try:
            yield
        except SystemExit as error:
            loading.error = error
            raise ImportError("it has tried to end the process") from None
        except BaseException as error:
            loading.error = error
            raise
        loading.error = None

    def _watch_loader(self, module: "Any") -> None:
        """Wrap the host's function that loads one plug-in, if this module has it."""
        name, _, function = self._loader
        load = vars(module).get(function) if getattr(module, "__name__", None) == name else None
        if load is None:
            return

        def load_now(path: "Any", *more: "Any", **named: "Any") -> "Any":
            with self._loading(path) as loading:
                result = load(path, *more, **named)
                loading.refused = result is False
                return result

        async def load_later(path: "Any", *more: "Any", **named: "Any") -> "Any":
            with self._loading(path) as loading:
                result = await load(path, *more, **named)
                loading.refused = result is False
                return result

        watched = load_later if inspect.iscoroutinefunction(load) else load_now
        setattr(module, function, functools.wraps(load)(watched))

    @contextmanager
    def _loading(self, path: "Any") -> "Iterator[Loading]":
        if self._is_in_a_plugin:  # which loads parts of its own in the host's way
            yield Loading("")
            return
        with self.step(self._by_path.get(_key(path), os.path.abspath(path))) as loading:
            yield loading


def run_script(argv: "List[str]") -> None:
    sys.argv[:] = argv
    sys.path.insert(0, os.path.dirname(argv[0]))
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise


def main() -> None:
    del sys.path[0]
    faulthandler.enable()
    run_steps.print_in_utf8()
    with open(sys.argv[1]) as file:
        job = json.load(file)
    if job["bytecode"]:
        run_steps.keep_compiled(job["bytecode"])
    watch = HostWatch(job, open(job["results"], "a", buffering=1))  # noqa: SIM115
    watch.install()
    hooks.forbid_network()
    no_installs.disarm_children(os.path.dirname(job["results"]))
    no_installs.stop_installers(job["install_scripts"], watch.note_command)
    no_installs.forbid_changes(job["environment"])
    try:
        with watch.step(job["argv"][0]):
            run_script(job["argv"])
    finally:
        os._exit(0)  # plug-ins leave threads behind


if __name__ == "__main__":
    main()
