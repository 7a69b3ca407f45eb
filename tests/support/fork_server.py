"""``python -m wheelfit`` without the imports, which are two thirds of a small command's time.

A server imports wheelfit once, and forks for each command. The command still has a process of its own, with its own
variables, folder, umask and pipes, and it exits as Python does. It is started the ordinary way if a variable that
Python or the loader reads at the start is not the usual one, and always with ``WHEELFIT_TEST_NO_FORK=1``.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import selectors
import socket
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import suppress

_READ_AT_THE_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ", "COVERAGE_")
_LAZY_IMPORTS = ("charset_normalizer", "distlib.index", "encodings.idna", "filelock", "httpcore", "httpx", "tomli")
_SERVERS = 3  # they take turns, so that a test's commands have different hash seeds, as real ones do
_LONGEST_REQUEST = 1 << 17


def wheelfit_modules():
    """Import and return wheelfit's modules, but for the scripts, which import each other as top-level modules."""
    import wheelfit

    for name in _LAZY_IMPORTS:  # first, because poetry-core puts its own tomli at the front of sys.path
        with suppress(ImportError):
            importlib.import_module(name)
    names = [module.name for module in pkgutil.walk_packages(wheelfit.__path__, "wheelfit.")]
    scripts = (".inside.", ".docker_", ".program.", ".__main__")
    return [importlib.import_module(name) for name in names if not any(part in name for part in scripts)]


class ForkServers:
    def __init__(self, usual_variables):
        self._variables = _read_at_the_start(usual_variables)
        is_wanted = sys.platform == "linux" and not os.environ.get("WHEELFIT_TEST_NO_FORK")
        self._idle = deque([None] * _SERVERS if is_wanted else [])

    def run(self, words, variables, folder):
        """Run wheelfit, and return what ``subprocess.run`` would. Return None if it has to be started that way."""
        request = json.dumps([[*map(str, words)], variables, str(folder), _umask()]).encode()
        if _read_at_the_start(variables) != self._variables or len(request) > _LONGEST_REQUEST:
            return None
        try:
            server = self._idle.popleft() or _Server(self._variables)
        except IndexError:
            return None
        done = server.run(request)
        self._idle.append(server)
        return done


def _read_at_the_start(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_THE_START)}


def _umask():
    """Return it without setting it, which another thread could notice."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith("Umask:"))


class _Server:
    def __init__(self, variables):
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno())]
            # Python makes sys.stdout for the kind of file that it starts with, so that has to be a pipe too.
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            self._process = subprocess.Popen(command, env=variables, pass_fds=[theirs.fileno()], **streams)
        atexit.register(self._close)
        assert self._socket.recv(16) == b"ready", self._process.stderr.read().decode()

    def run(self, request):
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._socket, [request], writers)
        for writer in writers:
            os.close(writer)
        out, err = _read_to_the_end(readers)
        return subprocess.CompletedProcess([], int(self._socket.recv(16)), out, err)

    def _close(self):
        self._socket.close()
        self._process.communicate()


def _read_to_the_end(pipes):
    """Return the text of each pipe, and close it."""
    received = {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                data = os.read(key.fd, 1 << 16)
                received[key.fd] += data
                if not data:
                    selector.unregister(key.fd)
                    os.close(key.fd)
    return [data.decode().replace("\r\n", "\n").replace("\r", "\n") for data in received.values()]


def _serve(connection):
    """Fork for each request, and answer with the exit status. Return only in a child, with its request and pipes."""
    connection.send(b"ready")
    while True:
        request, pipes, _, _ = socket.recv_fds(connection, _LONGEST_REQUEST, 2)
        if not request:
            sys.exit()
        child = os.fork()
        if child == 0:
            return json.loads(request), pipes
        for pipe in pipes:
            os.close(pipe)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        connection.send(str(status).encode())


def _main():
    del sys.path[0]
    wheelfit_modules()
    if "coverage" in sys.modules:  # or else each child would write out the lines of those imports again
        sys.modules["coverage"].Coverage.current().save()
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        (words, variables, folder, umask), pipes = _serve(connection)
    for number, pipe in enumerate(pipes, start=1):
        os.dup2(pipe, number)
        os.close(pipe)
    coerced = {name: os.environ[name] for name in ("LC_CTYPE",) if name in os.environ}  # Python sets it in a C locale
    os.environ.clear()
    os.environ.update(variables | coerced)
    tempfile.tempdir = None
    os.umask(umask)
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv[1:] = words
    runpy.run_module("wheelfit", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
