"""A second index, behind a password."""

import base64
from contextlib import contextmanager

from tests.support.server import serving
from tests.support.world import World

PASSWORD = "hunter2"


def refuses(handler):
    login = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    return handler.headers.get("Authorization") != login and handler.answer(401)


@contextmanager
def private_index(folder):
    """Yield a world to publish in. ``index`` is its URL, ``login`` that with the password, and ``netrc`` a file."""
    (folder / "served").mkdir(parents=True)
    with serving(folder / "served") as server:
        server.intercept = refuses
        private = World(folder, server)
        private.index = f"{server.url}/simple"
        private.login = private.index.replace("//", f"//me:{PASSWORD}@")
        private.netrc = private.write("netrc", f"machine 127.0.0.1 login me password {PASSWORD}\n")
        yield private


def files_with_the_password(folder):
    return [path for path in folder.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
