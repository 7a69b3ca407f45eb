"""What people type after `pip install` and `mim install`, and what they keep in requirements files."""

import json
import subprocess
import sys

import pytest

from tests.support.market import ANY_LINUX, MM, WINDOW, have_torch, library, stock, url_of
from tests.support.wheels import make_archive, make_buildable, make_wheel
from tests.support.world import snapshot

FILES = {
    "a page for each vendor": (
        f"--find-links https://download.pytorch.org/whl/torch_stable.html\n-f https://{MM}/cu116/torch1.13/index.html\n"
        "torch==1.13.1+cu116\ntorchvision==0.14.1+cu116\nmmcv-full==1.7.1\nmmdet==2.28.2\n",
        {"torch": "1.13.1+cu116", "torchvision": "0.14.1+cu116", "mmcv-full": "1.7.1"},
    ),
    "options after a requirement": (
        "--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.0.1\n"
        f"mmcv>=2.0.0rc4,<2.1.0 -f https://{MM}/cu118/torch2.0.0/index.html  # not 2.1\n",
        {"torch": "2.0.1+cu118", "mmcv": "2.0.1"},
    ),
    "PyG with its labels": (
        "-i https://download.pytorch.org/whl/cpu\n-f https://data.pyg.org/whl/torch-2.1.2+cpu.html\n"
        "torch_scatter==2.1.2+pt21cpu\nnumpy\n",
        {"torch": "2.1.2+cpu", "torch-scatter": "2.1.2+pt21cpu", "numpy": "1.23.5"},
    ),
    "only a page says which torch": (
        f"-f https://{MM}/cu117/torch2.0/index.html\nmmcv\n--no-binary pycocotools\n",
        {"torch": "2.0.1", "mmcv": "2.2.0"},
    ),
    "an unfilled template": (
        f"-f https://{MM}/{{cu_version}}/{{torch_version}}/index.html\nmmcv-full==latest+torch1.13.0+cu117\n",
        {"torch": "1.13.1", "mmcv-full": "1.7.1"},
    ),
}


@pytest.fixture
def market(world):
    stock(world)
    folder = "torch-2.1.0+cpu"
    wheel = world.vend(
        f"data.pyg.org/whl/{folder}",
        "torch-scatter",
        "2.1.2+pt21cpu",
        files={"torch_scatter/_scatter_cpu.so": library()},
    )
    world.write(f"served/data.pyg.org/whl/{folder}.html", f'<a href="{folder}/{wheel.name}">')
    return world


@pytest.mark.parametrize(("text", "expected"), FILES.values(), ids=FILES)
def test_a_projects_requirements_file_resolves_unchanged(market, text, expected):
    market.write("requirements.txt", text)
    result = market.wheelfit("install", "-r", "requirements.txt", "--dry-run", "--python-version", "3.10")
    assert expected.items() <= result.plan.items()


@pytest.mark.parametrize(
    ("words", "cause", "said"),
    [
        (f"mmcv-full -f https://{MM}/cu113/torch1.10/index.html", "torch-abi-mismatch", "is for torch 1.10 cu113"),
        (f"mmcv-full -f https://{MM}/cpu/torch1.13.0/", "cuda-runtime-mismatch", "is for torch 1.13 cpu"),
        ("mmcv-full -f https://pytorch-geometric.com/whl/torch-1.8.0%2Bcu101.html", "torch-abi-mismatch", "1.8 cu101"),
        ("mmcv-full==1.7.1+torch1.6.0+cu101", "torch-abi-mismatch", "It was read as mmcv-full==1.7.1"),
        ("mmcv-full==1.7.1+torch1.13.0+cu117", "bad-input", "Write mmcv-full==1.7.1"),
    ],
)
def test_a_build_picked_by_hand_for_another_torch_is_caught(market, words, cause, said):
    have_torch(market, "1.13.1", "cu117")
    result = market.wheelfit("install", "--dry-run", *words.split())
    assert result.causes("warning") == [cause] and said in result.said
    assert f"{MM}/cu117/torch1.13.0/" in url_of(result, "mmcv-full")


def test_the_page_of_a_neighbouring_cuda_is_read_when_it_is_named(market):
    have_torch(market, "2.4.0", "cu124")
    assert market.wheelfit("install", "mmcv", "--dry-run", "-f", f"https://{MM}/cu121/torch2.4.0/index.html").plan[
        "mmcv"
    ]


def test_a_folder_of_wheels_serves_a_vendors_package(market):
    have_torch(market, "2.7.1", "cu126")
    make_wheel(market.folder / "wheels", "mmcv", "2.2.0", files={"mmcv/_ext.so": library()}, tag=ANY_LINUX)
    result = market.wheelfit("install", "mmcv", "--dry-run", "--no-deps", "--no-index", "-f", "wheels", "-y")
    assert result.plan == {"mmcv": "2.2.0"} and not market.server.asked_for("openmmlab")


def test_mmcv_base_url(market):
    have_torch(market, "2.1.2", "cu121")
    (market.served / "download.openmmlab.com").rename(market.served / "in-house")
    result = market.wheelfit("install", "mmcv", "--no-check", MMCV_BASE_URL=f"{market.server.url}/in-house")
    assert url_of(result, "mmcv").startswith(f"https://{MM}/cu121/torch2.1.0/mmcv-2.2.0")


def test_no_cache_dir_and_only_binary(world):
    world.publish("lib", "1.0")
    world.list_file("old", make_buildable(world.served / "files", "old", "1.0"))
    assert world.wheelfit("install", "lib", "--no-cache-dir").plan and not (world.folder / "cache/wheelfit-v1").exists()
    for refused in (
        world.wheelfit("install", "old", "--only-binary", ":all:", code=1),
        world.wheelfit("install", "old", PIP_ONLY_BINARY="lib,Old", code=1),
    ):
        assert refused.causes() == ["no-prebuilt-wheel"]
        assert "only source code, which --only-binary" in refused.said


def test_no_build_isolation_sees_the_environment(world):
    world.have("tool", "1.0")
    world.list_file("old", make_buildable(world.served / "files", "old", "1.0", prelude="import tool"))
    assert world.wheelfit("install", "old", code=1).causes() == ["build-failed"]
    assert world.wheelfit("install", "old", "--no-build-isolation").plan == {"old": "1.0"}


def test_user(world):
    world.publish("lib", "1.0")
    assert "--user" in world.wheelfit("install", "lib", "--user", code=2).said
    config = world.prefix / "pyvenv.cfg"
    config.write_text(config.read_text().replace("site-packages = false", "site-packages = true"))
    before = world.snapshot()
    world.wheelfit("install", "lib", "--user")
    assert "/home/.local/" in world.evaluate("import lib; print(lib.__file__)") and world.snapshot() == before
    world.wheelfit("undo", "--user")
    assert not list((world.folder / "home").rglob("lib-1.0.dist-info"))


def checkout(world, extensions="[]"):
    """As mmdet's own: its setup.py imports torch's tooling, and its window is in its __init__.py alone."""
    world.write("mmdetection/mmdet/__init__.py", WINDOW.format("2.0.0rc4", "2.1.0", "<"))
    world.guard.allow("home.seen")
    setup = "import torch\nfrom setuptools import setup\n"
    setup += "from torch.utils.cpp_extension import BuildExtension, CppExtension\n"
    setup += "open(__import__('os').environ['HOME'] + '.seen', 'w').write(torch.__version__)\n"
    setup += f"setup(name='mmdet', version='3.1.0', packages=['mmdet'], ext_modules={extensions}, "
    world.write("mmdetection/setup.py", setup + "cmdclass={'build_ext': BuildExtension})")
    return world.folder / "mmdetection"


@pytest.fixture
def tools(market, real_wheels):
    for wheel in real_wheels.glob("*.whl"):
        (market.served / "files" / wheel.name).write_bytes(wheel.read_bytes())
        market.list_file(wheel.name.partition("-")[0], market.served / "files" / wheel.name)
    return market


@pytest.mark.slow
def test_an_editable_checkout_brings_the_mmcv_of_its_window_and_a_torch_for_that(tools):
    folder = checkout(tools)
    result = tools.wheelfit("install", "-e", "mmdetection", "--no-check")
    assert {"mmdet": "3.1.0", "mmcv": "2.0.1", "torch": "2.0.1"}.items() <= result.plan.items()
    assert tools.evaluate("import importlib.util as u; print(u.find_spec('mmdet').origin)").startswith(str(folder))
    assert tools.wheelfit("install", "mmdet", "--no-check").plan == {}
    before = snapshot(folder)
    tools.wheelfit("undo")
    assert snapshot(folder) == before and tools.installed() == {}


@pytest.mark.slow
def test_a_checkout_builds_against_the_targets_torch_and_is_not_compiled_unasked(tools):
    tools.share_torch()
    folder = checkout(tools)
    result = tools.wheelfit("install", "./mmdetection", "--no-deps", "--no-check")
    assert (tools.folder / "home.seen").read_text().startswith(result.json["target"]["torch"])
    assert not (folder / "build").exists()
    checkout(tools, "[CppExtension('ops', ['ops.cpp'])]")
    refused = tools.wheelfit("install", "-e", "mmdetection", code=1)
    assert refused.causes() == ["no-prebuilt-wheel"] and "--build" in refused.said


@pytest.mark.slow
def test_git_addresses(tools):
    repository = tools.folder / "mirror/github.com/acme/lib.git"
    git = ["git", "-C", repository, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for version in ("1.0", "2.0"):
        tools.write(repository / "py/setup.py", f"import setuptools; setuptools.setup(name='lib', version='{version}')")
        for words in (["init"], ["add", "."], ["commit", "-m", version], ["tag", f"v{version}"]):
            subprocess.run([*git, *words], check=True, capture_output=True)
    address, mirror = "git+https://github.com/acme/lib.git{}#egg=lib&subdirectory=py", ("--mirror", "mirror")
    assert tools.wheelfit("install", address.format("@v1.0"), *mirror).plan == {"lib": "1.0"}
    origin = json.loads((tools.site / "lib-1.0.dist-info/direct_url.json").read_text())
    assert (origin["url"], origin["vcs_info"]["requested_revision"]) == ("https://github.com/acme/lib.git", "v1.0")
    before = tools.snapshot()
    assert tools.wheelfit("install", address.format("@v9"), *mirror, code=1).causes() == ["not-found"]
    assert tools.wheelfit("install", address.format("@--upload-pack=x"), *mirror, code=2).causes() == ["bad-input"]
    tools.wheelfit("install", "-e", address.format(""), "absent", *mirror, code=1)
    assert tools.snapshot() == before
    tools.write("r.txt", f"-e {address.format('')}\n")
    assert tools.wheelfit("install", "-r", "r.txt", *mirror).plan == {"lib": "2.0"}
    assert (tools.prefix / "src/lib/py/setup.py").exists()


@pytest.mark.slow
def test_an_archive_by_its_address(tools):
    make_archive(
        tools.served, "main", "x", {"setup.py": "import setuptools; setuptools.setup(name='lib', version='3')"}
    )
    assert tools.wheelfit("install", f"{tools.server.url}/main-x.tar.gz").plan == {"lib": "3"}
    assert "but that is lib-3" in tools.wheelfit("install", f"other @ {tools.server.url}/main-x.tar.gz", code=2).said
    assert "no such folder" in tools.wheelfit("install", "-e", "absent", code=2).said


@pytest.fixture(scope="session")
def real_wheels(tmp_path_factory):
    """setuptools and wheel, from the index that pip uses."""
    folder = tmp_path_factory.mktemp("tools")
    download = [sys.executable, "-m", "pip", "download", "-q", "-d", folder, "setuptools<82", "wheel"]
    subprocess.run(download, check=True, capture_output=True)
    return folder
