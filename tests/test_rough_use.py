"""Company networks, clusters' file systems, signals, and output that goes nowhere."""

import os
import random
import shlex
import signal
import socket
import ssl
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from tests.support.native import compile_c
from tests.support.world import WHEELFIT, run
from wheelfit.network.proxies import proxy_for
from wheelfit.network.tls import tls_context

pytestmark = pytest.mark.slow

LARGE = {"lib/__init__.py": "", "lib/data": random.Random(2).randbytes(900_000)}
HANGS = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
open(os.environ["PIDS"], "w").write(f"{os.getpid()} {child.pid}\\n")
time.sleep(float(os.environ.get("SLEEP", 0)))
"""


def in_a_shell(world, words, rest):
    line = f"set -o pipefail; {shlex.join([*WHEELFIT, *words])} {rest}"
    return run(["bash", "-c", line], world.variables, cwd=world.folder)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("https://index.example/", "http://proxy.example:1"),
        ("http://index.example/", "socks5://socks.example:1"),
        *((f"https://{name}/", None) for name in ("10.1.2.3:8", "[::1]", "[fd00::2]", "a.corp.example")),
    ],
)
def test_the_proxy_is_the_one_that_pip_takes(monkeypatch, url, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("https_proxy", "proxy.example:1")
    monkeypatch.setenv("all_proxy", "socks5://socks.example:1")
    monkeypatch.setenv("no_proxy", "10.0.0.0/8, ::1/128,[fd00::2],.corp.example")
    assert proxy_for(url, None) == proxy


def test_a_socks_proxy_that_is_not_needed_does_no_harm(world):
    world.publish("lib", "1.0")
    variables = {"all_proxy": "socks5://127.0.0.1:1", "no_proxy": "[::1],::1/128,127.0.0.0/8"}
    assert world.wheelfit("install", "lib", "--dry-run", **variables).plan == {"lib": "1.0"}


def test_certificates_are_verified_no_more_strictly_than_by_pip(monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13 on
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: strict)
    context = tls_context(True, "ca.pem", None)
    assert context.verify_mode == ssl.CERT_REQUIRED and not context.verify_flags & ssl.VERIFY_X509_STRICT


def test_a_blocked_release_is_passed_over_and_a_web_filter_is_no_answer(world):
    for version in ("1.0", *(f"2.{minor}" for minor in range(14))):
        world.publish("lib", version)
    world.server.intercept = lambda handler: "lib-2." in handler.path and handler.answer(403)
    result = world.wheelfit("install", "lib", "--dry-run")
    assert result.plan == {"lib": "1.0"} and "403" in result.said
    world.server.intercept = lambda handler: handler.answer(403)
    assert world.wheelfit("install", "lib", code=3).causes() == ["index-unreachable"]


def test_a_server_that_takes_no_suffix_ranges_still_sends_only_parts(world):
    world.publish("lib", "1.0", files=LARGE)
    world.server.intercept = lambda handler: "=-" in handler.headers.get("Range", "") and handler.answer(416)
    world.wheelfit("install", "lib", "--dry-run")
    assert sum(seen.sent for seen in world.server.seen) < 300_000


def test_a_download_that_advances_is_never_given_up(world):
    world.publish("lib", "1.0", files={"lib/__init__.py": "", "lib/data": random.Random(2).randbytes(80_000)})
    world.server.intercept = lambda handler: handler.path.endswith(".whl") and handler.send_file(cut_after=10_000)
    assert world.wheelfit("install", "lib").plan == {"lib": "1.0"} and len(world.server.asked_for(".whl")) > 7


def test_a_dead_index_is_named_with_the_file_that_names_it(world):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = world.write("pip.conf", f"[global]\nextra-index-url = http://127.0.0.1:{closed.getsockname()[1]}/s")
        assert f"extra-index-url in {config}" in world.wheelfit("install", "lib", code=3, PIP_CONFIG_FILE=config).said


def test_a_sign_on_page_and_one_that_drips(world):
    def drip(handler):
        handler.answer(200, headers={"Content-Length": "9999"})
        handler.close_connection = False
        for _ in range(9999):
            handler.wfile.write(b" ")
            time.sleep(0.05)

    world.server.intercept = lambda handler: handler.answer(200, b'<form method="POST"><a href="/help">?</a>')
    assert "login page" in world.wheelfit("install", "lib", code=3).said
    world.server.intercept = drip
    assert "too slowly" in world.wheelfit("install", "lib", code=3, PIP_TIMEOUT=1).said


@pytest.mark.parametrize(("hops", "code"), [(10, 0), (11, 3)])
def test_ten_redirects(world, hops, code):
    def redirect(handler):
        left = int(handler.path.partition("?")[2] or hops)
        return "simple" in handler.path and left and handler.answer(302, headers={"Location": f"?{left - 1}"})

    world.publish("lib", "1.0")
    world.server.intercept = redirect
    world.wheelfit("install", "lib", "--dry-run", code=code)


@pytest.mark.parametrize("number", [signal.SIGHUP, None])
def test_no_child_of_a_check_outlives_the_command(world, number):
    world.publish("lib", "1.0", files={"lib/__init__.py": HANGS})
    pids, before = world.write("pids", ""), world.snapshot()
    with world.start("install", "lib", PIDS=str(pids), SLEEP="99" if number else "0") as child:
        wait_until(lambda: pids.read_text().endswith("\n"))
        if number:
            child.send_signal(number)
        child.communicate()
    assert (child.returncode, world.snapshot() == before) == ((130, True) if number else (0, False))
    wait_until(lambda: all(map(has_ended, pids.read_text().split())))


def test_a_signal_is_answered_while_a_server_is_silent(world):
    world.publish("lib", "1.0", files=LARGE)
    world.server.intercept = lambda handler: handler.path.endswith(".whl") and time.sleep(600)
    with world.start("install", "lib", PIP_TIMEOUT="600") as child:
        wait_until(lambda: world.server.asked_for(".whl"))
        child.terminate()
        assert child.wait(60) == 130


def test_an_import_that_reads_stdin_and_prints_one_long_word(world):
    code = "import sys; sys.stdin.read(); print('a' * 64_000); raise ImportError('b' * 64_000)"
    world.publish("lib", "1.0", files={"lib/__init__.py": code})
    assert world.wheelfit("install", "lib", code=1).causes() == ["python-dependency"]


@pytest.mark.parametrize("rest", ["| true", "> /dev/full", ">&- 2>&-", "--json > /dev/full"])
def test_the_exit_status_tells_the_truth_whatever_becomes_of_the_output(world, rest):
    world.publish("lib", "1.0")
    assert in_a_shell(world, ["install", "lib"], rest).code == 0 and world.installed() == {"lib": "1.0"}


def test_a_result_that_could_not_be_written_is_a_failure(world):
    result = in_a_shell(world, ["env"], "> /dev/full")
    assert result.code == 3 and "No space left" in result.err


def test_a_cache_that_cannot_be_written_and_a_file_system_with_no_locks(world):
    code = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    variables = {"LD_PRELOAD": "./no-locks.so", "WHEELFIT_CACHE_DIR": "no-locks.so/cache"}
    world.write("no-locks.so", compile_c(code))
    for name in "ab":
        world.publish(name, "1.0", files={f"{name}/__init__.py": "import time; time.sleep(0.5)"})
    for child in [world.start("install", name, **variables) for name in "ab"]:
        said = child.communicate()[1]
        assert child.returncode == 0 and "has no locks" in said and "nothing is kept" in said, said
    assert len(world.wheelfit("undo").plan) == 1 == len(world.installed())


def test_no_secret_is_printed_or_written(world):
    def secret(path, query=""):
        return f"{world.server.url.replace('://', '://me:hunter2@')}/{path}{query}"

    wheels = [world.publish(name, "1.0").name for name in ("a", "b", "c")]
    source = world.publish_sdist("d", "1.0").name
    lines = [f"a @ {secret(f'files/{wheels[0]}', '?token=hunter2')}", secret(f"files/{wheels[1]}", "?v=1&auth=hunter2")]
    lines += ["c", f"d @ {secret(f'files/{source}', '?sig=hunter2')}", f"--extra-index-url {secret('simple')}"]
    world.write("served/r.txt", "\n".join(lines))
    words = ["-r", secret("r.txt", "?key=hunter2"), "-i", secret("simple"), "-f", secret("files/", "?jwt=hunter2")]
    words += ["--mirror", secret(""), "-v"]
    results = [world.wheelfit(command, *words) for command in ("install", "lock")]
    results += [world.plainly("export", "requirements"), world.wheelfit("env"), world.wheelfit("undo")]
    results += [world.wheelfit("install", *words), world.wheelfit("install", "absent", *words, code=1)]
    results += [world.wheelfit("install", "absent", "-i", secret("simple").replace("2@", "2/3@"), code=2)]
    assert [result for result in results if "hunter2" in result.out + result.err] == []
    written = [world.folder / "pylock.toml", *(path for path in world.site.rglob("*") if path.is_file())]
    assert [path for path in written if b"hunter2" in path.read_bytes()] == []


def test_a_name_that_the_locale_cannot_write_changes_nothing(world):
    world.publish("lib", "1.0", files={"lib/__init__.py": "", "lib/\u4e2d.txt": ""})
    before, ascii_only = world.snapshot(), {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "PYTHONUTF8=1" in world.wheelfit("install", "lib", code=3, **ascii_only).said and world.snapshot() == before


def test_undo_warns_of_what_another_tool_has_built_on_the_change(world):
    world.have("lib", "1.0")
    world.publish("lib", "2.0")
    world.wheelfit("install", "lib>=2")
    world.have("app", "1.0", ["lib>=2"])
    assert "app 1.0 requires lib>=2, and lib is now 1.0" in world.wheelfit("undo").said


def test_a_zipped_egg_is_replaced_by_a_wheel_that_repeats_an_entry_point(world):
    with zipfile.ZipFile(egg := world.site / "lib-1.0.egg", "w") as archive:
        archive.writestr("EGG-INFO/PKG-INFO", "Name: lib\nVersion: 1.0\n")
        archive.writestr("lib.py", "__version__ = '1.0'")
    (world.site / "easy-install.pth").write_text(f"./{egg.name}\n")
    world.publish("lib", "2.0", entry_points="[console_scripts]\nrun = lib:a\nrun = lib:b\n")
    assert world.wheelfit("install", "lib").plan == {}
    world.wheelfit("install", "lib>1")
    assert world.evaluate("import lib; print(lib.__version__)") == "2.0" and not egg.exists()


@pytest.mark.parametrize(
    ("name", "text"), [("pyproject.toml", "a = " + "[" * 5000), ("r.txt", f"a{' ' * 200_000}b")], ids=["deep", "wide"]
)
def test_monstrous_files_are_bad_input(world, name, text):
    assert name in world.wheelfit("install", "-r", world.write(name, text), code=2).said


def test_a_long_plan_is_summed_up_but_for_a_dry_run(world):
    needs = [f"p{n}" for n in range(21)]
    for name in ("app", *needs):
        world.publish(name, "1.0", needs if name == "app" else ())
    assert "p20" in world.plainly("install", "app", "--dry-run").out
    assert " + 21 more that these need" in world.plainly("install", "app").out


def test_ctrl_c_while_it_loads(world):
    code = """if True:
        import os, signal, sys, wheelfit.__main__
        signal.signal(2, signal.default_int_handler)
        sys.addaudithook(lambda event, more: event == "import" and more[0] == "argparse" and os.kill(os.getpid(), 2))
        wheelfit.__main__.run()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


@pytest.mark.parametrize("order", [("sdk", "wrapper"), ("wrapper", "sdk")])
def test_a_wrapper_that_lags_behind_is_not_searched_to_its_first_release(world, order):
    for number in range(1, 46):
        world.publish("core", f"{number}.0")
        world.publish("sdk", f"{number}.0", [f"core=={number}.0"])
        if number < 31:
            world.publish("wrapper", f"{number}.0", [f"core=={number}.0"])
    assert set(world.wheelfit("install", *order, "--dry-run").plan.values()) == {"30.0"}
    assert not world.server.asked_for("wrapper-1.0")
