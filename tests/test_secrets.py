"""A variable's value is sent to its own server and written nowhere, and a login belongs to its index."""

import base64
import importlib
import random
import shutil
import subprocess
import sys

import pytest

from tests.support.server import serving
from tests.support.wheels import make_buildable, make_wheel
from tests.support.world import run
from tests.test_docker_step import run_step
from wheelfit.network import variables
from wheelfit.network.credentials import Credentials, from_netrc
from wheelfit.target.child import INSIDE
from wheelfit.text import parse_toml

TOKEN = "Zq7w8Kx2Lm9v"


def holders(world, *results, value=TOKEN):
    """List the files, names and outputs that hold the value."""
    paths = (path for path in world.folder.rglob("*") if not path.is_symlink())
    found = [path for path in paths if value in path.name or (path.is_file() and value.encode() in path.read_bytes())]
    return found + [result for result in results if value in result.out + result.err]


def forget_downloads(world):
    shutil.rmtree(world.folder / "cache")


def lock_of(world):
    return parse_toml((world.folder / "pylock.toml").read_text())


@pytest.fixture
def vault(world, tmp_path):
    """A server that wants the token: in the path of ``/TOKEN/simple``, or as the query ``?code=TOKEN``."""
    root = tmp_path / "vault"
    wheel = make_wheel(root / TOKEN / "files", "ours", "1.0", files={"ours.py": ""})
    shutil.copy(wheel, root)
    with serving(root) as server:
        server.root, server.wheel = root, wheel.name
        server.intercept = lambda handler: TOKEN not in handler.path and handler.answer(403)
        (root / TOKEN / "simple/ours").mkdir(parents=True)
        (root / TOKEN / "simple/ours/index.html").write_text(f'<a href="../../files/{wheel.name}">a</a>')
        (root / TOKEN / "full.html").write_text(f'<a href="{server.url}/{TOKEN}/files/{wheel.name}">a</a>')
        (root / "query.html").write_text(f'<a href="{wheel.name}?code={TOKEN}">a</a>')
        yield server


def named(world, vault, how):
    """Write the requirements, and return the variables that go with them."""
    index = f"{vault.url}/{TOKEN}/simple"
    text, given = {
        "index": (f"--index-url {vault.url}/${{TOKEN}}/simple\nours", {"TOKEN": TOKEN}),
        "absolute links": (f"-f {vault.url}/${{CODE}}/full.html\nours", {"CODE": TOKEN}),
        "query": (f"-f {vault.url}/query.html?code=${{TOKEN}}\nours", {"TOKEN": TOKEN}),
        "wheel": (f"ours @ {vault.url}/{vault.wheel}?token=${{TOKEN}}", {"TOKEN": TOKEN}),
        "whole URL": ("--index-url ${INDEX}\nours", {"INDEX": index}),
    }.get(how, ("ours", {how: index}))
    world.write("requirements.txt", text + "\n")
    return given


SLOW = ["absolute links", "query", "wheel", "whole URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX"]


@pytest.mark.parametrize(
    "how", ["index", "PIP_INDEX_URL", *(pytest.param(how, marks=pytest.mark.slow) for how in SLOW)]
)
def test_a_variables_value_is_written_nowhere_and_its_lock_works(world, vault, how):
    given = named(world, vault, how)
    results = [world.plainly("lock", "-r", "requirements.txt", "-v", **given)]
    before = (world.folder / "pylock.toml").read_bytes()
    for line in ("lock -U", "lock --check", "export requirements", "export uv", "export dockerfile", "mirror copy"):
        results.append(world.wheelfit(*line.split(), **given))
    assert (world.folder / "pylock.toml").read_bytes() == before and lock_of(world)["tool"]["wheelfit"]["format"] == 2
    assert holders(world, *results) == []
    forget_downloads(world)
    unset = world.wheelfit("sync", code=2)
    assert f"Set {next(iter(given))}" in unset.said
    synced = world.wheelfit("sync", "-v", **given)
    assert synced.plan == {"ours": "1.0"} and holders(world, unset, synced) == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["index", "query", "PIP_INDEX_URL"])
def test_the_step_fills_in_the_variable(world, vault, how):
    given = named(world, vault, how)
    world.wheelfit("lock", "-r", "requirements.txt", **given)
    assert f"--secret id={next(iter(given))}," in run_step(world, code=2).err
    done = run_step(world, **given)
    assert world.installed()["ours"] == "1.0" and holders(world, done) == []


@pytest.mark.slow
def test_pip_uv_and_a_mirror_install_a_lock_with_a_variable(world, vault):
    given = named(world, vault, "index")
    world.write("pyproject.toml", '[project]\nname = "mine"\nversion = "1"\n')
    world.wheelfit("lock", "-r", "requirements.txt", **given)
    world.write("exported.txt", world.plainly("export", "requirements").out)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "by-pip", "-r", "exported.txt"]
    run(pip, world.variables | given, 0, cwd=world.folder)
    assert "uv.lock" in world.wheelfit("export", "uv", "--write").said
    uv = {"UV_DEFAULT_INDEX": world.variables["PIP_INDEX_URL"], "UV_PROJECT_ENVIRONMENT": "by-uv"}
    run([sys.executable, "-m", "uv", "sync"], world.variables | given | uv, 0, cwd=world.folder)
    assert len(list(world.folder.glob("by-*/**/ours.py"))) == 2
    world.wheelfit("mirror", "copy", **given)
    forget_downloads(world)
    assert world.wheelfit("sync", "--mirror", "copy", "--offline").plan == {"ours": "1.0"}


def test_a_token_that_the_shell_filled_in_is_recorded_as_its_variable(world, vault):
    done = world.wheelfit("lock", "ours", "-i", f"{vault.url}/{TOKEN}/simple", "-v", MY_TOKEN=TOKEN)
    assert lock_of(world)["tool"]["wheelfit"]["variables"] == {"MY_TOKEN": [vault.url]} and holders(world, done) == []
    world.wheelfit("lock", "-U", MY_TOKEN=TOKEN)


def test_failures_and_redirects_do_not_show_the_value(world, vault):
    given = named(world, vault, "index")
    words, results = ("install", "-r", "requirements.txt", "-v"), []
    with serving(vault.root) as cdn:
        vault.intercept = lambda handler: handler.answer(302, b"", {"Location": cdn.url + handler.path})
        cdn.intercept = lambda handler: handler.answer(500)
        results.append(world.plainly(*words, code=3, **given))
        cdn.intercept = lambda handler: False
        results.append(world.wheelfit(*words, **given))
    assert world.installed() == {"ours": "1.0"} and holders(world, *results) == []


def test_locking_again_takes_the_value_out_of_a_lock_of_format_1(world, vault):
    given = named(world, vault, "index")
    world.wheelfit("lock", "-r", "requirements.txt", **given)
    lock = world.folder / "pylock.toml"
    clean = lock.read_text()
    lock.write_text(clean.replace("${TOKEN}", TOKEN).replace("format = 2", "format = 1"))
    done = world.wheelfit("lock", **given)
    assert lock.read_text() == clean and holders(world, done) == []


def test_a_page_or_a_lock_gets_no_variable_that_was_not_written_for_its_host(world, vault):
    given = named(world, vault, "index") | {"OTHER": "An0therSecret"}
    wheel = make_wheel(world.served / "${TOKEN}/${OTHER}", "lib", "1.0")
    world.write("served/simple/lib/index.html", f'<a href="/${{TOKEN}}/${{OTHER}}/{wheel.name}">a</a>')
    world.write("more.txt", f"--extra-index-url {world.server.url}/simple\nlib\n")
    world.wheelfit("lock", "-r", "requirements.txt", "-r", "more.txt", **given)
    forget_downloads(world)
    world.wheelfit("sync", **given)
    assert "${OTHER}" not in world.plainly("export", "requirements").out
    assert world.server.asked_for(wheel.name) and not any(map(world.server.asked_for, given.values()))


def test_one_indexs_token_is_not_sent_to_another_that_a_lock_names(world, vault):
    world.wheelfit("lock", "ours", PIP_INDEX_URL=f"{vault.url}/{TOKEN}/simple")
    forget_downloads(world)
    vault.seen.clear()
    assert "PIP_INDEX_URL" in world.wheelfit("sync", code=2, PIP_INDEX_URL=f"{world.server.url}/9aB8cD7eF6/simple").said
    assert vault.seen == []


def test_a_lock_with_nothing_secret_stays_in_format_1(world):
    wheel = make_wheel(world.served / "v1.0/cu118", "lib", "1.0")
    world.publish("app", "1.0")
    world.write("r.txt", f"app\n{world.server.url}/v${{VERSION}}/${{CUDA}}/lib-${{VERSION}}-py3-none-any.whl\n")
    world.wheelfit("lock", "-r", "r.txt", VERSION="1.0", CUDA="cu118")
    text = (world.folder / "pylock.toml").read_text()
    assert "format = 1" in text and "${" not in text and f"v1.0/cu118/{wheel.name}" in text


def test_a_login_in_a_pages_links_is_not_cached(world, private):
    wheel = private.publish("ours", "1.0")
    link = private.login.replace("/simple", f"/files/{wheel.name}")
    world.write("served/simple/ours/index.html", f'<a href="{link}">a</a>')
    for _ in range(2):
        done = world.wheelfit("install", "ours", "--dry-run")
    assert holders(world, done, value="hunter2") == [world.served / "simple/ours/index.html"]


@pytest.mark.slow
def test_a_repositorys_token_is_written_nowhere(world, vault, tmp_path):
    shutil.unpack_archive(make_buildable(tmp_path, "tool", "1.0"), tmp_path / "source")
    bare = vault.root / TOKEN / "tool.git"
    script = 'git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git clone -q --bare . "$0"'
    source = next((tmp_path / "source").iterdir())
    (backend := source / "backend.py").write_text(
        backend.read_text().replace("(out)", "(out, *more)")
    )  # as pip calls it
    subprocess.run(["sh", "-ec", script + '; git -C "$0" update-server-info', bare], cwd=source, check=True)
    world.write("r.txt", f"git+{vault.url}/${{TOKEN}}/tool.git\n")
    lines = ("lock -r r.txt", "lock --check", "mirror copy", "sync", "undo")
    results = [world.wheelfit(*line.split(), "-v", TOKEN=TOKEN) for line in lines]
    results.append(run_step(world, TOKEN=TOKEN))
    assert world.installed()["tool"] == "1.0" and holders(world, *results) == []


@pytest.mark.parametrize(
    "path",
    [
        "simple",
        "artifactory/api/pypi/pypi-remote/simple/",
        "api/v4/projects/12345678/packages/pypi/simple",
        "repository/pypi-proxy/simple",
        "nexus3/repository/PyPI/simple",
        "root/pypi/+simple/",
        "Acme/MachineLearning/_packaging/ml_feed@Release/pypi/simple/",
        "whl/nightly/cu118",
        "whl/torch-2.1.0+cu121.html",
        "mmcv/dist/cu117/torch1.13.0/index.html",
    ],
)
def test_an_ordinary_index_is_left_as_it_is(path):
    assert variables.hide_secrets("PIP_INDEX_URL", f"https://host.test/{path}") == f"https://host.test/{path}"


def test_random_tokens_are_hidden_and_filled_in_again(monkeypatch):
    monkeypatch.syspath_prepend(INSIDE)
    filled = importlib.import_module("docker_secrets").filled

    chance, letters = random.Random(21), "abcdefghijklmnopqrstuvwxyz"
    shapes = ["/{}/simple", "/t/{}/acme/simple/", "/basic/{}/python/simple", "/links.html?code={}", "/x?a=1&sig={}"]
    for number in range(300):
        alphabet = chance.choice([letters + letters.upper() + "0123456789", "0123456789abcdef", letters])
        token = chance.choice(["", "glpat-", "ghp_"]) + "".join(chance.choices(alphabet, k=chance.randint(16, 40)))
        url = f"https://me:pw@h{number}.test" + chance.choice(shapes).format(token)
        monkeypatch.setenv("SOME_URLS", value := f"https://other.test/simple {url}")
        hidden = variables.hide_secrets("SOME_URLS", value).split()[1]
        assert token not in hidden and variables.fill(hidden) == filled(hidden) == url
        assert token not in variables.conceal(f'<a href="/{token}/a.whl">', hidden)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lib==${VERSION}", "lib==1.0"),
        ("https://${HOST}/${CHANNEL}/simple", "https://h.test/${CHANNEL}/simple"),
        ("https://h.test/${PIN_KEY}/simple", "https://h.test/${PIN_KEY}/simple"),
        ("https://h.test/lib-${CHANNEL}.tar.gz#egg=${CHANNEL}", "https://h.test/lib-stable.tar.gz#egg=stable"),
        ("git+https://h.test/${REPOSITORY}.git@${CHANNEL}", "git+https://h.test/acme/lib.git@stable"),
        ("https://${BASE}/simple", "https://h.test/${BASE_PART_2}/simple"),
        ("https://h.test/${UNSET}/simple", "https://h.test/${UNSET}/simple"),
    ],
)
def test_what_says_which_package_is_meant_is_filled_in(monkeypatch, line, expected):
    values = {"VERSION": "1.0", "HOST": "h.test", "CHANNEL": "stable", "PIN_KEY": "1234", "REPOSITORY": "acme/lib"}
    for name, value in (values | {"BASE": f"h.test/{TOKEN}"}).items():
        monkeypatch.setenv(name, value)
    assert variables.expand(line) == expected


def test_a_short_value_does_not_damage_a_page(monkeypatch):
    page = '<a href="https://a.test/packages/a-1.0.tar.gz" data-requires-python="3">a</a>'
    for number, value in enumerate(("a", "href", "python", "test")):
        monkeypatch.setenv("CHANNEL", value)
        assert variables.conceal(page, variables.expand(f"https://s{number}.test/${{CHANNEL}}/")) == page


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.fixture
def projects(world):
    """Two indexes on one host, each with its own login. The first keeps its files beside it, the second elsewhere."""
    for name, project, files in (("one", "p1", "p1/files"), ("two", "p2", "store")):
        wheel = make_wheel(world.served / files, name, "1.0")
        world.write(f"served/{project}/simple/{name}/index.html", f'<a href="/{files}/{wheel.name}">a</a>')

    def refuses(handler):
        login = "u1:t1" if handler.path.startswith("/p1/") else "u2:t2"
        return handler.headers.get("Authorization") != basic(login) and handler.answer(401)

    world.server.intercept = refuses
    first, second = (f"{world.server.url}/p{n}/simple".replace("//", f"//u{n}:t{n}@") for n in (1, 2))
    return {"PIP_INDEX_URL": first, "PIP_EXTRA_INDEX_URL": second}


def logins_sent(world, part):
    return {seen.headers.get("Authorization") for seen in world.server.asked_for(part)}


def test_two_indexes_on_one_host_keep_their_own_logins(world, projects):
    assert world.wheelfit("install", "one", "two", **projects).plan == {"one": "1.0", "two": "1.0"}
    assert logins_sent(world, "/p1/") == {basic("u1:t1")} and logins_sent(world, "/p2/") == {basic("u2:t2")}


@pytest.mark.slow
def test_the_step_keeps_the_logins_of_two_indexes_apart(world, projects):
    world.wheelfit("lock", "one", "two", **projects)
    run_step(world, **projects, WHEELFIT_MIRROR="", PIP_CONFIG_FILE=world.write("pip.conf", ""))
    assert world.installed() == {"one": "1.0", "two": "1.0"} and logins_sent(world, "/p1/") == {basic("u1:t1")}


def test_an_open_index_gets_no_login_from_its_neighbour(world):
    world.publish("lib", "1.0")
    private = f"{world.server.url}/team/simple".replace("//", "//u1:t1@")
    world.wheelfit(
        "install", "lib", "--extra-index-url", private, "--dry-run", PIP_INDEX_URL=f"{world.server.url}/simple"
    )
    assert logins_sent(world, "/team/") == {basic("u1:t1")}
    assert [seen.headers.get("Authorization") for seen in world.server.seen if seen.path == "/simple/lib/"] == [None]


@pytest.mark.parametrize("service", ["{url}/", "{url}", "{host}"])
def test_keyring_is_asked_by_the_indexs_url_and_then_by_its_host(tmp_path, monkeypatch, service):
    host = f"{tmp_path.name[-9:]}.test".replace("_", "")
    wanted = service.format(url=f"https://{host}/p1/simple", host=host)
    (keyring := tmp_path / "keyring").write_text(f'#!/bin/sh\n[ "$2 $3" = "{wanted} me" ] && echo t1\n')
    keyring.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    credentials = Credentials(use_keyring=True)
    credentials.add_index(f"https://me@{host}/p1/simple")
    assert credentials.logins_for(f"https://{host}/files/a.whl") == [("me", "t1")]


@pytest.mark.parametrize("name", [".netrc", "_netrc"])
def test_both_names_of_netrc_are_read_on_every_system(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NETRC", raising=False)
    (tmp_path / name).write_text("machine h.test login me password pw\n")
    assert from_netrc("h.test") == ("me", "pw")


@pytest.mark.parametrize("token", ["hunter2", "supersecret", "s3cret-token", "my_api_key", "SEKRITVALUE"])
def test_a_token_made_by_hand_is_hidden_and_nothing_beside_it(token):
    hidden = variables.hide_secrets("SOME_URL", f"https://h.test/{token}/simple?access_token=word&page=2")
    assert hidden == "https://h.test/${SOME_URL_PART_1}/simple?access_token=${SOME_URL_PART_4}&page=2"


def test_a_word_that_is_a_piece_of_a_segment_is_taken_out_of_links(monkeypatch):
    monkeypatch.setenv("ACCESS", "opensesame")
    index = variables.expand("https://piece.test/t-${ACCESS}/simple/")
    assert variables.conceal('<a href="/t-opensesame/a.whl">', index) == '<a href="/t-${ACCESS}/a.whl">'


def test_an_unset_variable_in_a_login_is_named(world, private):
    world.write("r.txt", "-i " + private.index.replace("//", "//me:${PASSWORD}@") + "\nours\n")
    assert "Set PASSWORD" in world.wheelfit("install", "-r", "r.txt", code=2).said


@pytest.mark.parametrize("status", [401, 403])
def test_an_index_that_asks_for_a_login_gets_its_neighbours_as_in_pip(world, status):
    world.publish("lib", "1.0")
    world.server.intercept = lambda handler: "Authorization" not in handler.headers and handler.answer(status)
    neighbour = f"{world.server.url}/team/simple".replace("//", "//u1:t1@")
    assert world.wheelfit("install", "lib", "--extra-index-url", neighbour, "--dry-run").plan == {"lib": "1.0"}


def test_a_page_that_was_cached_with_the_value_is_not_used_for_the_variable(world, vault):
    world.wheelfit("install", "ours", "-i", f"{vault.url}/{TOKEN}/simple", "--dry-run")
    given = named(world, vault, "index")
    world.wheelfit("lock", "-r", "requirements.txt", **given)
    assert TOKEN not in (world.folder / "pylock.toml").read_text()


def test_an_index_in_an_unset_variable_is_not_passed_over(world):
    world.publish("ours", "9.0")
    world.write("r.txt", "--extra-index-url ${PRIVATE}\nours\n")
    assert "Set PRIVATE" in world.wheelfit("install", "-r", "r.txt", code=2).said
