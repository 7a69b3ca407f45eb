import base64
import hashlib
import os
import socket
import ssl

import pytest
import trustme

from tests.support.server import serving
from tests.support.wheels import make_wheel

FIND = ("find", "mmcv", "--torch", "2.1.0+cpu")
PAGE = "download.openmmlab.com/mmcv/dist/cpu/torch2.1.0"


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def test_a_dead_server_is_not_no_wheel(world):
    with socket.socket() as bound:  # holds the port, and refuses connections
        bound.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{bound.getsockname()[1]}"
        assert world.wheelfit(*FIND, "--mirror", dead, code=3).causes() == ["index-unreachable"]
        world.publish("lib", "1.0")
        assert world.wheelfit("install", "lib", "--extra-index-url", dead, code=3).causes() == ["index-unreachable"]


def test_certificates(world):
    world.vend(PAGE, "mmcv", "2.1.0")
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with serving(world.served, context) as server:
        refused = world.wheelfit(*FIND, "--mirror", server.url, code=3)
        assert refused.causes() == ["index-unreachable"] and "certificate" in refused.said
        bundle = world.write("ca.pem", authority.cert_pem.bytes())
        assert world.wheelfit(*FIND, "--mirror", server.url, PIP_CERT=bundle).json["packages"]
        assert world.wheelfit(*FIND, "--mirror", server.url, "--trusted-host", "127.0.0.1").json["packages"]
        assert world.wheelfit(*FIND, "--mirror", server.url, PIP_CERT="absent.pem", code=2).causes() == ["bad-input"]


@pytest.mark.parametrize(
    ("status", "body"), [(500, b""), (401, b""), (200, b'<form><input type="password"></form>')], ids=str
)
def test_answers_that_are_not_a_page(world, status, body):
    world.server.intercept = lambda handler: handler.answer(status, body)
    assert world.wheelfit(*FIND, code=3).causes() == ["index-unreachable"]


def test_a_passing_fault_is_retried(world):
    world.vend(PAGE, "mmcv", "2.1.0")
    world.server.intercept = lambda handler: len(world.server.seen) == 1 and handler.answer(429)
    assert world.wheelfit(*FIND).json["packages"]


def test_a_download_that_is_cut_off_goes_on(world):
    wheel = world.publish("big", "1.0", files={"big/data": os.urandom(400_000)})
    world.server.intercept = lambda h: h.path.endswith(".whl") and "Range" not in h.headers and h.send_file(300_000)
    world.wheelfit("install", "big")
    assert [seen.status for seen in world.server.asked_for(".whl")] == [200, 206]
    assert sum(seen.sent for seen in world.server.asked_for(".whl")) == wheel.stat().st_size


def test_a_file_that_is_not_the_promised_one(world):
    world.publish("lib", "1.0")
    make_wheel(world.served / "files", "lib", "1.0", files={"lib.py": "other"})
    assert world.wheelfit("install", "lib", code=1).causes() == ["hash-mismatch"]
    assert world.installed() == {}


def test_credentials_reach_their_own_host_alone_and_are_never_shown(world):
    world.publish("lib", "1.0")
    with serving(world.served) as files:

        def guard(handler):
            if handler.headers.get("Authorization") != basic("me:s3c/ret"):
                return handler.answer(401)
            return handler.path.endswith(".whl") and handler.answer(302, headers={"Location": files.url + handler.path})

        world.server.intercept = guard
        index = world.server.url.replace("//", "//me:s3c%2Fret@") + "/simple"
        result = world.wheelfit("install", "lib", "-v", PIP_INDEX_URL=index)
        assert files.seen and not any("Authorization" in seen.headers for seen in files.seen)
    missing = world.wheelfit("install", "absent", PIP_INDEX_URL=index, code=1)
    stored = b"".join(p.read_bytes() for f in (world.site, world.folder / "cache") for p in f.rglob("*") if p.is_file())
    assert "s3c" not in result.out + result.err + missing.out + missing.err and b"s3c" not in stored


def test_netrc(world):
    world.publish("lib", "1.0")
    world.server.intercept = lambda h: h.headers.get("Authorization") != basic("me:pw") and h.answer(401)
    world.write("home/.netrc", "machine 127.0.0.1 login me password pw\n")
    assert world.wheelfit("find", "lib", PIP_INDEX_URL=f"{world.server.url}/simple").json["packages"]


def test_a_proxy(world):
    world.publish("lib", "1.0")

    def proxy(handler):
        handler.path = handler.path.removeprefix("http://index.invalid")

    world.server.intercept = proxy
    assert world.wheelfit("find", "lib", PIP_INDEX_URL="http://index.invalid/simple", PIP_PROXY=world.server.url).json[
        "ok"
    ]
    assert [seen.path for seen in world.server.seen] == ["http://index.invalid/simple/lib/"]


def test_pips_configuration_in_pips_order(world):
    def index(**variables):
        world.server.seen.clear()
        world.wheelfit("find", "lib", code=None, **{"PIP_CONFIG_FILE": None, "PIP_INDEX_URL": None, **variables})
        return world.server.seen[0].path.split("/")[1]

    def setting(file, section, name):
        return world.write(file, f"[{section}]\nindex_url = {world.server.url}/{name}\nextra-index-url =\n")

    setting("home/.config/pip/pip.conf", "global", "user")
    assert index() == "user"
    setting("env/pip.conf", "global", "site")
    assert index() == "site"
    assert index(PIP_CONFIG_FILE=setting("named.conf", "global", "named")) == "named"
    setting("home/.config/pip/pip.conf", "install", "command")
    assert index() == "command"
    assert index(PIP_INDEX_URL=f"{world.server.url}/variable") == "variable"


def test_find_links(world):
    make_wheel(world.folder / "wheels", "lib", "1.0")
    assert world.wheelfit("install", "lib", "--no-index", PIP_FIND_LINKS="wheels").plan == {"lib": "1.0"}
    assert world.server.seen == []


def test_the_cache(world):
    world.publish("lib", "1.0")
    assert world.wheelfit("install", "lib", "--offline", code=3).causes() == ["index-unreachable"]
    world.wheelfit("install", "lib")
    world.wheelfit("install", "lib", "--force-reinstall")
    assert len(world.server.asked_for(".whl")) == 1
    world.server.seen.clear()
    assert world.wheelfit("install", "lib", "--force-reinstall", "--offline").json["changed"]
    assert world.server.seen == []


def test_a_damaged_cache_heals(world):
    world.publish("lib", "1.0")
    world.wheelfit("install", "lib")
    for path in (world.folder / "cache").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-9] + b"123456789")
    assert world.wheelfit("install", "lib", "--force-reinstall").json["changed"]
    assert world.evaluate("import lib; print(lib.__version__)") == "1.0"


def test_cache_commands_touch_only_what_is_wheelfits(world):
    precious = world.write("cache/files/precious", "mine")
    wheel = world.publish("lib", "1.0")
    world.wheelfit("install", "lib")
    assert world.plainly("cache", "dir").out == f"{world.folder / 'cache'}\n"
    assert world.wheelfit("cache", "size").json["cache"]["size"] > wheel.stat().st_size
    world.plainly("cache", "clean")
    assert world.wheelfit("cache", "size").json["cache"]["size"] == 0 and precious.exists()


def test_requests_go_through_the_proxy_that_a_variable_names(world):
    def forward(handler):
        handler.path = handler.path.removeprefix("http://index.example")

    world.publish("lib", "1.0")
    world.server.intercept = forward
    result = world.wheelfit("install", "lib", PIP_INDEX_URL="http://index.example/simple", http_proxy=world.server.url)
    assert result.plan == {"lib": "1.0"} and all(
        seen.path.startswith("http://index.example") for seen in world.server.seen
    )


@pytest.mark.parametrize("algorithm", ["md5", "sha512"])
def test_a_hash_that_is_no_sha256_is_verified_too(world, algorithm):
    wheel = world.publish("lib", "1.0")
    url, right = f"{world.server.url}/files/{wheel.name}", hashlib.new(algorithm, wheel.read_bytes()).hexdigest()
    wrong = f"{url}#{algorithm}={'0' * len(right)}"
    world.write("served/links.html", f'<a href="{wrong}">lib</a>')
    assert world.wheelfit("install", f"lib @ {wrong}", code=1).causes() == ["hash-mismatch"]
    page = ["--no-index", "-f", f"{world.server.url}/links.html"]
    assert world.wheelfit("install", "lib", *page, code=1).causes() == ["hash-mismatch"]
    assert world.wheelfit("install", f"lib @ {url}#{algorithm}={right}").plan == {"lib": "1.0"}


def test_a_remote_file_that_holds_a_password_is_not_kept(world):
    """The guard searches the cache for it."""
    world.publish("lib", "1.0")
    world.write("served/r.txt", f"--index-url {world.variables['PIP_INDEX_URL']}\nlib\n")
    assert world.wheelfit("install", "-r", f"{world.server.url}/r.txt", "--dry-run").plan == {"lib": "1.0"}
