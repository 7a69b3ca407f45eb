"""The exported Dockerfile step, run by a shell outside any image. The lab tier builds real images."""

import difflib
import json
import re
import shutil
import sys

import pytest

from tests.support import market
from tests.support.acme import page
from tests.support.market import library
from tests.support.native import ABSENT_FUNCTION, TAG, extension
from tests.support.private import files_with_the_password
from tests.support.sources import needs_cuda_torch
from tests.support.world import run
from tests.test_bytecode import BYTECODE, FILES, NEVER_COMPILING, bytecode
from tests.test_proof import DISABLED, LAZY
from tests.test_proof import files as app_files
from wheelfit.binary.read import read_file
from wheelfit.binary.torch_symbols import is_bound_to_torch
from wheelfit.docker import folder as docker_folder
from wheelfit.inside import docker_libraries
from wheelfit.network.urls import Mirror
from wheelfit.target.child import INSIDE

pytestmark = pytest.mark.slow

LOCK = ("lock", "--no-check")  # the faults are for sync and the step to find


def give_pip(world):
    import pip

    if not (world.site / "pip").exists():
        (world.site / "pip").symlink_to(pip.__path__[0])


def run_step(world, *export, code=0, options="", **variables):
    """Do what the step's COPY and RUN lines say."""
    give_pip(world)
    text, script = world.plainly("export", "dockerfile", *export).out.replace("\\\n", ""), ["set -e", "mkdir -p opt"]
    for line in text.replace("/opt/wheelfit", "opt").splitlines():
        word, _, rest = re.sub(r"--(mount|chmod)=\S+", "", line).partition(" ")
        copy = "cp -r " + rest.replace("/program", "/program/.")
        script += {"RUN": [f"{rest} {options}"], "COPY": [copy]}.get(word, [])
    settings = world.variables | {"WHEELFIT_PYTHON": str(world.python)} | {k: str(v) for k, v in variables.items()}
    return run(["sh", "-c", "\n".join(script)], settings, code, cwd=world.folder)


def plain(code="", requires=()):
    def scenario(world, acme):
        world.publish("app", "1.0", requires, files={"app/__init__.py": code})
        world.wheelfit(*LOCK, "app")

    return scenario


def app_with(content, requires=(), extras=()):
    def scenario(world, acme):
        world.publish("app", "1.0", requires, extras=list(extras), files={"app/__init__.py": ""} | content)
        world.wheelfit(*LOCK, "app")

    return scenario


def beside_torch(content):
    def scenario(world, acme):
        acme().offer_torchs_needs()
        world.publish("lib", "1.0", files=content)
        world.publish("app", "1.0", ["torch", "lib"], files={"app/__init__.py": "import lib"})
        world.wheelfit(*LOCK, "app")

    return scenario


def two_that_cannot_share_a_process(world, acme):
    world.publish("a", "1.0")
    world.publish("b", "1.0", files={"b.py": "import os, sys\nif 'a' in sys.modules: os.abort()"})
    world.wheelfit(*LOCK, "a", "b")


def breaks_an_installed_package(world):
    for version in ("1.0", "2.0"):
        world.publish("lib", version)
    world.wheelfit(*LOCK, "lib==2.0")
    world.have("lib", "1.0")
    world.have("app", "1.0", ["lib<2", "lib<1; python_version < '3'"])


def one_module_in_two_packages(world, acme):
    plain("new = 1")(world, acme)
    world.have("other", "1.0", files={"app/__init__.py": "old = 1"})


def vendors(**build):
    def scenario(world, acme):
        acme().publish("1.0", **build)
        acme.made.offer_torchs_needs()
        acme.made.wheelfit(*LOCK, "acme-ops", "--ignore", "torch-abi-mismatch")

    return scenario


def unknown_extension(world, acme):
    acme().offer_torchs_needs()
    files = {"odd/__init__.py": "", "odd/_C.so": extension(symbols=(ABSENT_FUNCTION,))}
    world.publish("odd", "1.0", ["torch"], files=files, tag=TAG)
    world.wheelfit(*LOCK, "odd", "--ignore", "torch-abi-mismatch")


def served(change):
    def scenario(world, acme):
        plain()(world, acme)
        shutil.rmtree(world.folder / "cache")
        change(world, next((world.served / "files").glob("*.whl")))

    return scenario


def answering(first):
    def change(world, wheel):
        world.server.seen.clear()
        world.server.intercept = lambda handler: first(handler, len(world.server.seen))

    return served(change)


def other_torch(locked, here, config=""):
    def scenario(world, acme):
        world.publish("app", "1.0", ["torch"])
        world.publish("numpy", "1.26.4")
        world.vend(f"download.pytorch.org/whl/{locked}/torch", "torch", f"2.1.2+{locked}", tag=market.ANY_LINUX)
        world.wheelfit(*LOCK, "app", "--torch", f"2.1.2+{locked}", "--cxx11-abi", "no")
        files = market.torch_files("2.1.2", here) | {"torch/share/cmake/Torch/TorchConfig.cmake": config}
        world.have("torch", f"2.1.2+{here}", files=files)

    return scenario


def other_python(world, acme):
    world.publish("app", "1.0")
    world.wheelfit(*LOCK, "app", "--python-version", "3.8")


def rival(world, acme):
    for name in ("mmcv-lite", "numpy", "yapf", "setuptools"):
        world.publish(name, "2.1.0" if name == "mmcv-lite" else "0.40", files={f"{name}.txt": ""})
    world.wheelfit(*LOCK, "mmcv-lite")
    world.have("mmcv-full", "1.7.1")


SCENARIOS = {
    "sound": (vendors(), None),
    "wrong result": (vendors(body="return 3 * x;"), "wrong-result"),
    "crash": (vendors(body="return *(volatile float *)0;"), "op-crashed"),
    "built for another torch": (vendors(symbols=(ABSENT_FUNCTION,)), "torch-abi-mismatch"),
    "in no catalog": (unknown_extension, "torch-abi-mismatch"),
    "undeclared import": (plain("import absent"), "python-dependency"),
    "needs a driver": (plain("raise OSError('libcuda.so.1: cannot open shared object file')"), None),
    "switches itself off": (beside_torch({"lib.py": DISABLED}), "version-window"),
    "broken submodule": (app_with({"app/models.py": "from json import nothing"}), "python-dependency"),
    "broken lazy name": (app_with(app_files(LAZY, _good="Good = 1", _other="1 / 0")), "python-dependency"),
    "optional submodule": (app_with({"app/api.py": "import flask"}, ["Flask; extra == 'web'"], ["web"]), None),
    "no shared process": (two_that_cannot_share_a_process, None),
    "replaced": (served(lambda world, wheel: wheel.write_bytes(b"replaced")), "hash-mismatch"),
    "removed": (served(lambda world, wheel: wheel.unlink()), "not-found"),
    "one 503": (answering(lambda handler, count: count == 1 and handler.answer(503)), None),
    "cut short": (answering(lambda handler, count: count == 1 and handler.send_file(cut_after=99)), None),
    "no password": (answering(lambda handler, count: handler.answer(401)), "index-unreachable"),
    "refused": (answering(lambda handler, count: handler.answer(403)), "index-unreachable"),
    "no urllib": (answering(lambda h, count: "urllib" in h.headers["User-Agent"] and h.answer(403)), None),
    "ROCm lock, CPU torch": (other_torch("rocm5.6", "cpu"), "lock-mismatch"),
    "other C++ ABI": (other_torch("cpu", "cpu", "-D_GLIBCXX_USE_CXX11_ABI=1"), "lock-mismatch"),
    "other Python": (other_python, "lock-mismatch"),
    "rival variant": (rival, "conflict"),
    "another package's module": (one_module_in_two_packages, "conflict"),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_sync_and_the_step_give_one_verdict(world, request, name):
    def acme():
        acme.made = request.getfixturevalue("acme")
        return acme.made

    scenario, cause = SCENARIOS[name]
    scenario(world, acme)
    code = {None: 0, "index-unreachable": 3}.get(cause, 1)
    synced = world.wheelfit("sync", code=code)
    assert cause in (synced.causes() or [None])
    if cause is None:
        world.wheelfit("undo")
    world.server.seen.clear()
    stepped = run_step(world, "--dir", "step", code=code)
    assert re.findall(r"error\[([\w-]+)\]", stepped.err) == ([cause] if cause else [])


def texts_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in folder.rglob("*.*")}


def changed_lines(before, after):
    """Return the lines that a diff of two exports removes and adds, by file."""
    diffs = {}
    for name in before.keys() | after.keys():
        old, new = (texts.get(name, "").splitlines() for texts in (before, after))
        diffs[name] = list(difflib.unified_diff(old, new, n=0))[2:]
    return {name: [line for line in lines if line[0] != "@"] for name, lines in diffs.items() if lines}


def test_the_step_is_short_and_a_pin_is_one_line(world):
    market.stock(world)
    world.wheelfit(*LOCK, "mmcv==2.1.0", "torch==2.1.2", "--gpu", "8.6", "--python-version", "3.10")
    step = world.plainly("export", "dockerfile", "--dir", "step").out
    before = texts_in(world.folder / "step")
    assert len(step.splitlines()) <= 15 and max(map(len, step.splitlines())) <= 120
    first, rest = (json.loads(before[name])["packages"] for name in ("torch.json", "lock.json"))
    assert "torch" in first and "mmcv" in rest and "torch" not in rest
    for name, packages in (("torch.json", first), ("lock.json", rest)):
        pins = [line for line in before[name].splitlines() if "sha256" in line]
        assert [json.loads("{" + line.rstrip(",") + "}") for line in pins] == [{k: v} for k, v in packages.items()]
    world.wheelfit(*LOCK, "mmcv==2.2.0", "torch==2.1.2")
    assert world.plainly("export", "dockerfile", "--dir", "step").out == step
    changes = changed_lines(before, texts_in(world.folder / "step"))
    assert [(name, [line.partition(', "url"')[0] for line in lines]) for name, lines in changes.items()] == [
        ("lock.json", ['-  "mmcv": {"version": "2.1.0"', '+  "mmcv": {"version": "2.2.0"'])
    ]


def test_review_tools_fold_the_program_and_nothing_else(world):
    plain()(world, None)
    world.write("docker/program/entry.py", "mine")
    world.wheelfit("export", "dockerfile")
    run(["git", "init", "-q"], world.variables, 0, cwd=world.folder / "docker")
    unmarked = ["git", "ls-files", "--others", ":(attr:!linguist-generated)", ":(attr:!gitlab-generated)"]
    shown = run(unmarked, world.variables, 0, cwd=world.folder / "docker").out.split()
    assert shown == ["lock.json", "program/.gitattributes", "program/entry.py", "torch.json", "wheelfit-files.json"]
    mine = world.write("docker/program/.gitattributes", "* text")
    world.wheelfit("export", "dockerfile")
    assert mine.read_text() == "* text"


@pytest.mark.parametrize(
    "url",
    [
        "https://Files.example:8443/a//b/../torch-2.1.2+cpu-py3-none-any.whl?code=1",
        "https://files.example./${TOKEN}/a%20b/%2e%2e/torch-2.1.2%2Bcpu.whl",
        "file:///wheels/w%C3%B6rld-1.0.tar.gz",
    ],
)
def test_the_step_looks_where_a_mirror_keeps_a_file(url):
    code = f"import docker_fetch; print(*docker_fetch.paths_on_a_mirror({url!r}, 'ab12'))"
    assert run([sys.executable, "-B", "-c", code], None, 0, cwd=INSIDE).out.split() == Mirror("").paths_of_locked(
        url, "ab12"
    )


def test_the_step_writes_the_bytecode_of_all_that_is_locked(world):
    world.publish("app", "1.0", ["kept"], files=FILES)
    world.publish("kept", "1.0", files={"kept.py": ""})
    world.wheelfit(*LOCK, "app")
    world.have("kept", "1.0", files={"kept.py": ""})
    world.have("unlocked", "1.0", files={"unlocked.py": ""})
    run_step(world, PYTHONDONTWRITEBYTECODE="1", PIP_COMPILE="0")
    assert bytecode(world) == [BYTECODE[0].replace("single", "kept"), *BYTECODE]
    assert world.evaluate(NEVER_COMPILING + "import app, kept, single; print(app.part.x)") == "1"


def test_the_step_writes_the_bytecode_of_a_patched_file(world):
    world.publish("app", "1.0", files={"app.py": "limit = 1"})
    world.wheelfit(*LOCK, "app")
    world.wheelfit("export", "dockerfile")
    job = json.loads((world.folder / "docker/lock.json").read_text())
    job["packages"]["app"]["patches"] = [{"name": "more", "file": "app.py", "edits": [["1", "2"]]}]
    world.write("docker/program/lock.json", json.dumps(job))
    shutil.copy(world.folder / "docker/torch.json", world.folder / "docker/program")
    give_pip(world)
    run([world.python, "-B", world.folder / "docker/program", "install", "lock.json"], world.variables, 0)
    assert world.evaluate(NEVER_COMPILING + "import app; print(app.limit)") == "2"


def test_the_step_protects_what_the_image_holds(world):
    breaks_an_installed_package(world)
    refusal = run_step(world, code=1).err
    assert "error[conflict]: app 1.0 (installed) requires lib<2" in refusal
    assert world.installed()["lib"] == "1.0"
    assert "warning[conflict]" in run_step(world, options="--ignore conflict").err
    assert world.installed()["lib"] == "2.0"


@pytest.mark.parametrize("build", [extension, library])
def test_the_step_reads_a_library_as_wheelfit_does(tmp_path, build):
    path = tmp_path / "ops.so"
    path.write_bytes(build())
    ours = read_file(path)
    theirs = docker_libraries.torch_links(str(path), may_name_no_library=True)
    assert (theirs is not None) == is_bound_to_torch(ours)
    assert theirs is None or theirs == (ours.undefined, ours.exports)
    assert (docker_libraries.gpu_code_section(str(path)) or (0, 0)) == ours.fatbin
    path.write_bytes(build()[:200])
    assert docker_libraries.torch_links(str(path), may_name_no_library=True) is None


def test_an_export_removes_the_files_that_its_program_no_longer_has(world):
    folder = world.folder / "step"
    retired = {"witness.py": "old", "step_verdict.py": "old"}
    docker_folder.write_step(folder, retired, {})
    (folder / "program/witness.py").write_text("edited")
    docker_folder.write_step(folder, {"hooks.py": "new"}, {})
    assert sorted(path.name for path in (folder / "program").glob("*.py")) == ["hooks.py", "witness.py"]


def test_a_folder_that_holds_other_files_is_not_overwritten(world):
    plain()(world, None)
    mine = world.write("step/lock.json", "mine")
    assert "in the way" in world.wheelfit("export", "dockerfile", "--dir", "step", code=2).said
    assert "plain" in world.wheelfit("export", "dockerfile", "--dir", "a\nRUN b", code=2).said
    assert mine.read_text() == "mine"


def test_credentials_reach_their_own_host_and_no_file(world, private):
    wheel = private.publish("ours", "1.0")
    world.wheelfit(*LOCK, "ours", "--extra-index-url", private.login)
    assert "--secret id=netrc" in run_step(world, code=3).err
    shutil.copy(wheel, world.served)
    elsewhere = {"Location": f"{world.server.url}/{wheel.name}".replace("127.0.0.1", "localhost")}
    refuses, private.server.intercept = private.server.intercept, lambda h: refuses(h) or h.answer(302, b"", elsewhere)
    run_step(world, NETRC=private.netrc, WHEELFIT_MIRROR="")
    assert world.installed()["ours"] == "1.0" and "Authorization" not in world.server.seen[-1].headers
    assert files_with_the_password(world.folder) == []


@needs_cuda_torch
def test_the_step_leaves_a_check_that_wants_a_gpu(acme):
    world = acme.world
    acme.publish("1.0")
    acme.offer_torchs_needs()
    acme.wheelfit(*LOCK, "acme-ops")
    assert "2 ops passed on the CPU; no GPU was checked" in run_step(world).err
    check = [world.prefix / "bin/wheelfit-check"]
    assert run([*check, "--allow-no-gpu", "--", "echo", "started"], world.variables, 0).out == "started\n"
    refused = run([*check, "--", "echo", "started"], world.variables, 3)
    assert "error[no-gpu]" in refused.err and "--gpus all" in refused.err and refused.out == ""
    next((world.served / page()).glob("*.whl")).write_bytes(b"replaced")
    assert "error[hash-mismatch]" in run_step(world, code=1, WHEELFIT_CACHE_DIR="empty").err


def test_condas_package_is_replaced_without_its_neighbours_in_a_namespace(world):
    world.publish("space-a", "2.0", files={"space/a.py": "version = 2"})
    world.wheelfit(*LOCK, "space-a")
    names = ["space/a.py", "space/old.py", "space_a-1.0.egg-info/PKG-INFO", "space_a-1.0.egg-info/top_level.txt"]
    paths = [world.write(world.site / name, "space") for name in [*names, "space/b.py"]]
    listed = [str(path.relative_to(world.prefix)) for path in paths[:-1]]
    world.write(world.prefix / "conda-meta/space-a-1.0-0.json", json.dumps({"files": listed}))
    run_step(world, "--dir", "step")
    assert sorted(path.name for path in (world.site / "space").glob("*.py")) == ["a.py", "b.py"]


def test_what_condas_package_holds_beside_the_locked_one_stays(world):
    world.publish("one", "2.0", files={"one/__init__.py": ""})
    world.wheelfit(*LOCK, "one")
    texts = {"one/old.py": "", "one/shared.py": "", "two/__init__.py": ""}
    texts |= {f"{name}-1.0.egg-info/top_level.txt": name for name in ("one", "two")}
    listed = [str(world.write(world.site / name, text).relative_to(world.prefix)) for name, text in texts.items()]
    world.write(world.prefix / "conda-meta/both-1.0-0.json", json.dumps({"files": listed}))
    world.write(world.prefix / "conda-meta/third-1.0-0.json", json.dumps({"files": [listed[1]]}))
    run_step(world, PYTHONSAFEPATH="1")
    assert [name for name in texts if not (world.site / name).exists()] == [
        "one/old.py",
        "one-1.0.egg-info/top_level.txt",
    ]


def lock_apart(world, *names):
    """Lock packages one by one, and join the locks: as 0.1.0 locked them, whatever files they share."""
    for name in names:
        world.wheelfit(*LOCK, name, "-o", f"pylock.{name}.toml")
    first, *others = ((world.folder / f"pylock.{name}.toml").read_text() for name in names)
    packages = (text[text.index("[[packages]]") : text.index("[tool.wheelfit]")] for text in others)
    world.write("pylock.toml", first.replace("[tool.wheelfit]", "".join(packages) + "[tool.wheelfit]"))


@pytest.mark.parametrize(("path", "code", "said"), [("run/_core.so", 1, "error"), ("tests/data.txt", 0, "warning")])
def test_two_locked_packages_do_not_write_one_file_in_silence(world, path, code, said):
    for name in ("one", "two"):
        world.publish(name, "1.0", files={path: name, "same.txt": "", f"{name}.py": ""})
    lock_apart(world, "one", "two")
    assert re.search(rf"{said}\[conflict\]: one and two both install .*{path}, with", run_step(world, code=code).err)


def test_torchs_library_stays_beside_one_for_another_cuda(world):
    library = "nvidia/nccl/lib/libnccl.so.2"
    for cuda in ("12", "13"):
        world.publish(f"nvidia-nccl-cu{cuda}", "2.0", files={library: cuda})
    files = market.torch_files("2.1.2", "cpu")
    world.vend(
        "download.pytorch.org/whl/cpu/torch",
        "torch",
        "2.1.2+cpu",
        ["nvidia-nccl-cu13"],
        files=files,
        tag=market.ANY_LINUX,
    )
    world.publish("numpy", "1.26.4")
    world.wheelfit(*LOCK, "torch", "nvidia-nccl-cu12", "--torch", "2.1.2+cpu")
    assert "The one that torch uses stays" in run_step(world, code=None).err  # this torch runs no op
    assert (world.site / library).read_text() == "13" and "nvidia-nccl-cu12" in world.installed()


def test_a_vendors_403_is_reported_with_its_status(world):
    market.stock(world)
    world.wheelfit(*LOCK, "torch", "--torch", "2.1.2+cpu")
    world.server.intercept = lambda handler: handler.answer(403)
    world.server.seen.clear()
    assert "(HTTP 403)" in run_step(world, code=None).err
    assert {seen.headers["User-Agent"].split()[0] for seen in world.server.seen} == {"wheelfit"}
