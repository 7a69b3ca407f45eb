"""Whatever happens to the process, the disk or the network, the environment is wholly old or wholly new."""

import os
import random
import resource
import signal
import stat
import subprocess
import sys
import time
import zipfile

import pytest

from tests import test_trust_and_patches
from tests.support.acme import page
from tests.support.native import ABSENT_FUNCTION, TAG, extension, torch_folder
from tests.support.sources import tree, write_tree
from tests.support.world import WHEELFIT, run, snapshot
from wheelfit.binary.head import read_head
from wheelfit.binary.read import read_library
from wheelfit.binary.torch_symbols import is_torch_symbol
from wheelfit.install.stage import digest_of
from wheelfit.util.archives import MAX_FILES

KILLS = int(os.environ.get("WHEELFIT_TEST_KILLS", 12))
# The real program, which sends itself a real signal just before its Nth change to the environment's files.
SIGNALLED = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
count, number, prefix = int(sys.argv.pop(1)), int(sys.argv.pop(1)), sys.argv.pop(1)
def hook(event, arguments):
    global count
    if event in ("os.rename", "os.mkdir", "os.rmdir", "os.remove") and str(arguments[0]).startswith(prefix):
        count -= 1
        if count == 0:
            os.kill(os.getpid(), number)
sys.addaudithook(hook)
from wheelfit.cli.main import run
run()
"""


def state(world):
    return {name: value for name, value in world.snapshot().items() if ".wheelfit" not in name}


@pytest.mark.slow
def test_signals_at_random_steps_of_install_setup_undo_and_recovery(world):
    for name in ("a", "b"):
        world.have(name, "1.0", files={f"{name}/old{n % 3}/m{n}.py": f"old = {n}" for n in range(8)})
        files = {f"{name}/old{n % 2}/m{n}.py": f"new = {n}" for n in range(4, 12)}
        world.publish(name, "2.0", files=files | {f"{name}/linked.so": bytes(300_000)})
    paper = world.write("paper/requirements.txt", "a==2.0\nb==2.0").parent
    install, old = ("install", "-U", "a", "b", "--no-check"), state(world)
    commands = [install, (*install, "--force-reinstall"), ("setup", paper, "-p", world.prefix, "--no-check"), ("undo",)]
    world.wheelfit(*install)
    new, chance, hits = state(world), random.Random(7), 0
    while hits < KILLS:
        code = 0
        for _ in range(chance.randint(1, 2)):  # the second begins by recovering from the first
            words = chance.choices(commands, [1, 1, 1, 2])[0]
            number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGHUP, signal.SIGINT])
            command = [sys.executable, "-c", SIGNALLED, chance.randint(1, 70), int(number), world.prefix, *words]
            before, was_killed = state(world), code == -9
            code = run(command, world.variables).code
            hits += code in (-9, 130)
            if code == 130:  # it has changed nothing, though it may have recovered from a kill
                assert state(world) in ((before, old, new) if was_killed else (before,))
            elif code != -9:
                assert state(world) in (old, new)
        world.wheelfit("install", "a", "--no-check")
        assert state(world) in (old, new)


def with_a_patch(world):
    world.write("patches.toml", test_trust_and_patches.INDEX_FILE)
    world.have("app", "1.0", ["lib"], files={"app.py": "limit = 1\n"})
    world.publish("app", "1.0", ["lib"], files={"app.py": "limit = 1\n"})
    world.publish("lib", "2.0")
    return "install", "app", *test_trust_and_patches.PATCH


def with_a_retry(world):
    world.publish("app", "1.0", ["lib"], uploaded="2023-06-01", files={"app.py": "from lib import old"})
    world.publish("lib", "1.0", uploaded="2023-01-01", files={"lib/__init__.py": "old = 1"})
    world.publish("lib", "2.0", uploaded="2025-01-01")
    return "install", "app"


def with_a_build_in_its_tree(world):
    world.share_torch()
    source = write_tree(world, tree("False", cuda=False))
    return "install", "-e", source, "--build", "--no-build-isolation", "--no-check"


@pytest.mark.slow
@pytest.mark.parametrize("prepare", [with_a_patch, with_a_retry, with_a_build_in_its_tree])
def test_signals_all_through_a_patch_a_retry_and_a_build(world, prepare):
    def whole():
        return state(world), snapshot(world.folder / "source")

    world.have("bystander", "1.0")
    words, old, chance = prepare(world), whole(), random.Random(3)
    world.wheelfit(*words)
    new, step, code, hits = whole(), 0, None, 0
    while code != 0:
        if whole() == new:
            world.wheelfit("undo")
        step += chance.randint(1, max(1, 144 // KILLS))
        number = chance.choice([signal.SIGKILL, signal.SIGHUP, signal.SIGINT])
        command = [sys.executable, "-c", SIGNALLED, step, int(number), world.prefix, *words]
        code = run(command, world.variables, cwd=world.folder).code
        hits += code != 0
        if code == -9:
            world.wheelfit("install", "bystander", "--no-check")
        assert whole() in {0: [new], 130: [old], -9: [old, new]}[code]
    assert hits > 1 and old != new


def test_a_temporary_folder_that_fills_during_the_check_blames_no_package(world):
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$TMPDIR" && exec "$@"', "sh"]
    variables = world.variables | {"TMPDIR": str(world.write("small/.keep", "").parent)}
    if subprocess.run([*small, "true"], env=variables, capture_output=True).returncode:
        pytest.skip("this user may not mount")
    world.publish("lib", "1.0", files={"lib/__init__.py": "open('../filler', 'wb').write(bytes(2 << 20))"})
    before = world.snapshot()
    result = run([*small, *WHEELFIT, "install", "lib", "--json"], variables, 3)
    assert result.causes() == ["environment-unwritable"] and variables["TMPDIR"] in result.said
    assert world.snapshot() == before


def test_a_full_disk(world):
    world.have("big", "1.0")
    world.publish("big", "2.0", files={"big/data": bytes(2 << 20)})
    before = world.snapshot()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    result = run([*WHEELFIT, "install", "big==2.0", "--json"], world.variables, 3, preexec_fn=limit)
    assert result.causes() == ["environment-unwritable"] and world.snapshot() == before


@pytest.mark.slow
def test_a_read_only_environment_can_be_checked_by_many_at_once(acme):
    world = acme.world
    acme.have("1.0")
    world.publish("lib", "1.0")
    remount = ["unshare", "-rm", "sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"', world.prefix]
    if subprocess.run([*remount, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount")
    command = [*remount, *WHEELFIT, "check", "acme-ops", "--indexes", acme.index_file]
    checks = [subprocess.Popen(command, env=world.variables) for _ in range(3)]
    assert [check.wait() for check in checks] == [0, 0, 0]
    refused = run([*remount, *WHEELFIT, "install", "lib", "--json"], world.variables, 3)
    assert refused.causes() == ["environment-unwritable"]


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="there is no second file system")
def test_a_cache_on_another_file_system(world):
    world.publish("lib", "1.0")
    cache = f"/dev/shm/wheelfit-test-{os.getpid()}"
    try:
        assert world.wheelfit("install", "lib", "--cache-dir", cache).plan == {"lib": "1.0"}
    finally:
        subprocess.run(["rm", "-rf", cache], check=True)


@pytest.mark.parametrize("fault", ["none", "dropped", "stalled", "no ranges", "restarted", "other bytes ahead"])
@pytest.mark.slow
def test_a_large_wheel_is_unpacked_as_it_arrives(world, fault):
    data = random.Random(1).randbytes(9 << 20)
    wheel = world.publish("big", "1.0", files={"big/data": data, "big/zeros": bytes(3 << 20)})
    sound, whole = wheel.read_bytes(), []
    world.server.ranges = fault != "no ranges"

    def intercept(handler):
        asked = handler.headers.get("Range", "")
        if not handler.path.endswith(".whl"):
            return False
        if fault == "other bytes ahead" and asked.startswith("bytes=-"):
            end = sound[-int(asked[7:]) :].replace(b"big/zeros", b"big/wrong")
            return handler.answer(
                206, end, {"Content-Range": f"bytes {len(sound) - len(end)}-{len(sound) - 1}/{len(sound)}"}
            )
        if fault == "restarted" and asked.endswith("-"):
            return handler.answer(200, sound)
        if asked or fault in ("none", "no ranges", "other bytes ahead") or whole:
            return False
        whole.append(handler.send_file(cut_after=5 << 20))
        time.sleep(3 if fault == "stalled" else 0)
        return True

    world.server.intercept = intercept
    world.wheelfit("install", "big", PIP_TIMEOUT=1)
    assert (world.site / "big/data").read_bytes() == data and sorted(os.listdir(world.site / "big")) == [
        "data",
        "zeros",
    ]
    assert fault not in ("dropped", "stalled") or sum(seen.sent for seen in world.server.seen) < 1.2 * len(sound)


def test_a_large_wheel_that_is_not_the_promised_one(world):
    wheel = world.publish("big", "1.0", files={"big/data": random.Random(1).randbytes(9 << 20)})
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    before = world.snapshot()
    assert world.wheelfit("install", "big", code=1).causes() == ["hash-mismatch"] and world.snapshot() == before


@pytest.mark.parametrize(("symbols", "fits"), [((ABSENT_FUNCTION,), False), ((), True)])
@pytest.mark.slow
def test_a_wheel_for_another_torch_is_refused_from_its_first_bytes(acme, symbols, fits):
    library = extension(symbols=symbols) + random.Random(2).randbytes(17 << 20)
    wheel = acme.world.vend(page(), "acme-ops", "1.0", files={"acme_ops/_C.so": library}, tag=TAG)
    result = acme.wheelfit("install", "acme-ops", "--dry-run", code=int(not fits))
    sent = sum(seen.sent for seen in acme.world.server.asked_for(".whl"))
    assert fits or (result.causes() == ["torch-abi-mismatch"] and sent < wheel.stat().st_size / 10)


def test_the_first_bytes_say_what_the_whole_library_says_or_nothing():
    read = 0
    for path in [*(torch_folder() / "lib").glob("*.so"), *torch_folder().parent.glob("torchvision/*.so")]:
        with path.open("rb") as file:
            if head := read_head(file.read(1 << 20)):
                read += 1
                assert head.undefined == set(filter(is_torch_symbol, read_library(file, gpu_code=False).undefined))
    chance, sound = random.Random(3), extension(symbols=(ABSENT_FUNCTION,))
    assert read_head(sound).undefined == {ABSENT_FUNCTION} and read
    for _ in range(300):
        damaged = bytearray(sound[: chance.randrange(len(sound))])
        for _ in range(chance.randint(0, 9) if damaged else 0):
            damaged[chance.randrange(min(len(damaged), 2000))] = chance.randrange(256)
        assert (head := read_head(bytes(damaged))) is None or len(head.undefined) <= 2


def test_a_link_in_a_wheel_becomes_a_plain_file_and_its_record_is_not_trusted(world):
    wheel = world.publish("lib", "1.0")
    with zipfile.ZipFile(wheel, "a") as archive:
        link = zipfile.ZipInfo("lib/out")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "../../../../..")
    world.list_file("lib", wheel)
    world.wheelfit("install", "lib")
    assert (
        not (world.site / "lib/out").is_symlink()
        and "lib/out,sha256=" in (world.site / "lib-1.0.dist-info/RECORD").read_text()
    )


@pytest.mark.parametrize("stated_size", [17 << 20, 5])
def test_a_huge_member_keeps_its_stated_digest_only_if_its_size_is_true(world, stated_size):
    data, wheel = bytes(17 << 20), world.publish("lib", "1.0")
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["lib-1.0.dist-info/RECORD"] += f"lib/huge,sha256={'A' * 43},{stated_size}\n".encode()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | {"lib/huge": data}).items():
            archive.writestr(name, content)
    world.wheelfit("install", wheel)
    digest = "A" * 43 if stated_size == len(data) else digest_of(world.site / "lib/huge")
    assert f"lib/huge,sha256={digest},{len(data)}" in (world.site / "lib-1.0.dist-info/RECORD").read_text()


@pytest.mark.parametrize("field", ["CRC", "file_size"])
def test_a_large_member_that_is_not_what_the_zip_states_is_refused(world, field):
    wheel = world.publish("lib", "1.0")
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("lib/large", bytes(3 << 20))
        setattr(archive.filelist[-1], field, getattr(archive.filelist[-1], field) + 1)
    assert "'lib/large' is damaged" in world.wheelfit("install", wheel, code=1).said


def test_a_wheel_past_the_limits_is_refused_at_once(world):
    wheel = world.publish("lib", "1.0")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("lib/bomb", b"x")
        archive.getinfo("lib/bomb").file_size = 40 << 30
    world.list_file("lib", wheel)
    result = world.wheelfit("install", "lib", code=1)
    assert result.causes() == ["bad-wheel"] and str(MAX_FILES) in result.said


@pytest.mark.slow
def test_a_page_is_kept_for_as_long_as_its_server_allows(world):
    def intercept(handler):
        listing = "".join(f'<a href="/files/lib-{n}-py3-none-any.whl">x</a>' for n in range(1, len(asked) + 1000))
        asked.append(handler.path)
        return handler.answer(200, listing.encode(), {"Cache-Control": "max-age=600"})

    asked, world.server.intercept = [], intercept

    def newest(*more):
        return world.wheelfit("find", "lib", *more).json["packages"][0]["version"]

    assert [newest(), newest(), newest("--refresh"), newest()] == ["999", "999", "1000", "1000"]
    for kind in ("links-*", "texts"):
        for file in world.folder.glob(f"cache/*/{kind}/*"):
            file.write_text("damaged")
    assert newest() == "1001"


@pytest.mark.slow
def test_the_early_check_never_runs_on_code_that_the_install_has_replaced(acme):
    """torch imports tqdm if it can, and the check's process has imported torch before the swap."""
    world = acme.world
    world.have("tqdm", "1.0", files={"tqdm/__init__.py": "tqdm, version = None, 1"})
    assert world.evaluate("import sys, torch; print('tqdm' in sys.modules)") == "True"
    world.publish("tqdm", "2.0", files={"tqdm/__init__.py": "tqdm, version = None, 2"})
    acme.publish("1.0", ["tqdm>=2"], prelude="import tqdm; assert tqdm.version == 2\n")
    world.server.delay = 0.5
    assert acme.wheelfit("install", "acme-ops").statuses("acme-ops")["twice", "cpu"] == "passed"
