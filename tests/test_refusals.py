"""What pip installs and then works is not refused; and no build succeeds without its ops."""

import io
import tarfile

import pytest

from tests.support.native import TAG, container, extension
from tests.support.sources import needs_cuda_torch, needs_nvcc, tree, write_tree
from tests.support.wheels import make_archive, make_wheel
from tests.test_build import OWN_TOOLS
from tests.test_fit import linked_to

PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import os, shutil
def get_requires_for_build_wheel(config=None):
    exec(open("setup.py").read(), {})
    return []
def build_wheel(out, config=None):
    exec(open("setup.py").read(), {"config": config})
    return os.path.basename(shutil.copy("lib-1.0-py3-none-any.whl", out))
"""


def source(world, setup, wheel=None, **more):
    """The files of a tree whose setup.py runs, but needs no setuptools. It gives the wheel with the files ``wheel``."""
    world.publish("setuptools", "1.0")
    built = make_wheel(world.folder / "made", "lib", "1.0", files=wheel)
    return {"pyproject.toml": PROJECT, "backend.py": BACKEND, "setup.py": setup, built.name: built.read_bytes(), **more}


def publish_source(world, *arguments, **more):
    world.list_file("lib", make_archive(world.served / "files", "lib", "1.0", source(world, *arguments, **more)))


@pytest.mark.parametrize(
    "setup",
    [
        "try:\n    import torch\n    minor = torch.__version__.split('.')[1]\nexcept ImportError:\n    pass",
        "try:\n    import torch\nexcept ImportError:\n    pass\nelse:\n    raise OSError('CUDA_HOME does not exist')",
        "import os\nif os.getenv('WITH_OPS'):\n    from torch.utils.cpp_extension import CUDAExtension\n"
        "    CUDAExtension('x', [])",
    ],
)
def test_a_plain_sdist_that_mentions_torch_is_built(world, setup):
    publish_source(world, setup)
    assert world.wheelfit("install", "lib").plan == {"lib": "1.0"}


def test_a_setup_that_calls_exit_is_heard(world):
    publish_source(world, "exit('libavformat is required')")
    assert "libavformat is required" in world.wheelfit("install", "lib", code=1).said


ONLY_WITH_A_GPU = """
import os, torch
from torch.utils.cpp_extension import CUDA_HOME, CUDAExtension
if {}:
    CUDAExtension("lib._C", ["kernel.cu"])
"""


@needs_cuda_torch
@pytest.mark.parametrize("condition", ["CUDA_HOME and torch.cuda.is_available()", "os.getenv('ITS_OWN_SWITCH')"])
@pytest.mark.slow
def test_a_build_that_leaves_its_cuda_ops_out_is_refused_on_every_route(world, condition):
    world.share_torch()
    setup = ONLY_WITH_A_GPU.format(condition)
    publish_source(world, setup, **{"kernel.cu": ""})
    write_tree(world, source(world, setup, **{"kernel.cu": ""}))
    for route in ("lib", "./source"):
        assert world.wheelfit("install", route, OWN_TOOLS, code=1).causes() == ["no-prebuilt-wheel"]
    assert "lock ./source --build" in world.wheelfit("lock", "./source", OWN_TOOLS, code=1).said
    assert world.installed() == {}


@needs_nvcc
@pytest.mark.slow
def test_with_build_such_a_tree_gets_its_ops(acme):
    files = tree()
    files["setup.py"] = files["setup.py"].replace("ext_modules=[", "ext_modules=[] if kind is CppExtension else [")
    folder, words = write_tree(acme.world, files), ("--gpu", "8.6", "--no-build-isolation")
    [advised] = acme.world.follow_advice(
        "install", folder, *words, "--indexes", acme.index_file, works="import acme_ops"
    )
    assert "--build" in advised


@needs_cuda_torch
@pytest.mark.slow
def test_a_package_that_ships_its_kernels_to_compile_them_later_is_plain(world):
    world.share_torch()
    publish_source(
        world,
        ONLY_WITH_A_GPU.format("os.getenv('PREBUILD')"),
        {"lib/__init__.py": "", "lib/kernel.cu": ""},
        **{"kernel.cu": ""},
    )
    assert world.wheelfit("install", "lib", OWN_TOOLS).plan == {"lib": "1.0"}


LITE = {"mmcv/__init__.py": "", "mmcv/ops/__init__.py": "import mmcv._ext"}


def test_a_variant_without_ops_is_not_asked_for_them(world):
    world.have("mmcv-lite", "2.1.0", files=LITE)
    assert world.wheelfit("check", "mmcv-lite").json["proved"]["mmcv-lite"] == ["import"]


def test_an_early_plain_release_of_an_extension_is_built(world):
    world.publish("yapf", "0.40")
    files = source(world, "import os\nif os.getenv('MMCV_WITH_OPS'):\n    CUDAExtension('x', [])")
    files |= {
        "backend.py": BACKEND.replace("lib-1.0", "mmcv-1.6.0"),
        "mmcv-1.6.0-py3-none-any.whl": make_wheel(world.folder, "mmcv", "1.6.0", files=LITE).read_bytes(),
    }
    world.list_file("mmcv", make_archive(world.served / "files", "mmcv", "1.6.0", files))
    assert world.wheelfit("install", "mmcv==1.6.0").plan["mmcv"] == "1.6.0"


def test_links_in_an_sdist_are_kept_unless_they_lead_out(world):
    check = "import os\nassert open('README').read() == open('twin').read() == 'text' and not os.path.lexists('out')"
    path = world.served / "files/lib-1.0.tar.gz"
    members = source(world, check, **{"docs/readme": "text"})
    with tarfile.open(path, "w:gz") as sdist:
        for name, kind, target in (
            ("README", tarfile.SYMTYPE, "docs/readme"),
            ("out", tarfile.SYMTYPE, "../../.."),
            ("twin", tarfile.LNKTYPE, "lib-1.0/docs/readme"),
        ):
            link = tarfile.TarInfo(f"lib-1.0/{name}")
            link.type, link.linkname = kind, target
            sdist.addfile(link)
        for name, data in members.items():
            entry, data = tarfile.TarInfo(f"lib-1.0/{name}"), data if isinstance(data, bytes) else data.encode()
            entry.size = len(data)
            sdist.addfile(entry, io.BytesIO(data))
    world.list_file("lib", path)
    assert world.wheelfit("install", "lib").plan == {"lib": "1.0"}


def test_pips_variable_switches_build_isolation_off(world):
    world.have("mine", "1.0")
    publish_source(world, "import mine")
    assert world.wheelfit("install", "lib", code=1, PIP_NO_BUILD_ISOLATION=1).causes() == ["build-failed"]
    world.wheelfit("install", "lib", PIP_NO_BUILD_ISOLATION=0)


def test_pips_other_options_in_a_file(world):
    publish_source(world, "assert globals().get('config', {'key': 'a=b'}) == {'key': 'a=b'}")
    world.publish("far", "1.0")
    world.write("served/lists/outer.txt", "-r inner.txt")
    world.write("served/lists/inner.txt", "far")
    lines = [
        f"--extra-index {world.server.url}/simple",
        f"-r {world.server.url}/lists/outer.txt",
        "lib --config-settings=key=a=b",
    ]
    lines.append('./absent-1.0-py3-none-win_amd64.whl ; sys_platform == "win32"')
    result = world.wheelfit("install", "-r", world.write("r.txt", "\n".join(lines)), "-i", world.folder / "empty")
    assert result.plan == {"far": "1.0", "lib": "1.0"}
    world.write("served/lists/inner.txt", f"-r {world.write('local.txt', 'lib').as_uri()}")
    assert world.wheelfit("install", "-r", f"{world.server.url}/lists/outer.txt", code=2).causes() == ["bad-input"]


@pytest.mark.parametrize(
    "filename", ["ren-1.0+cu118-py3-none-any.whl", "REN-1.0-py3-none-any.whl", "ren-1.0-py3-none-any-cu12.whl"]
)
def test_a_renamed_wheel_is_unpacked_whole(world, filename):
    wheel = make_wheel(world.folder, "ren", "1.0", files={"ren-1.0.data/purelib/ren.py": "x = 1"}).rename(
        world.folder / filename
    )
    world.wheelfit("inspect", wheel)
    world.wheelfit("install", wheel)
    assert world.evaluate("import ren; print(ren.x)") == "1"


@needs_cuda_torch
def test_one_library_for_each_gpu_generation_serves_them_all(world):
    world.share_torch()
    libraries = {f"jit/{op}.so": extension(gpu_code=container(arch)) for op, arch in (("a", "sm_80"), ("b", "sm_90"))}
    wheel = make_wheel(world.folder, "jit", "1.0", ["torch"], files=libraries, tag=TAG)
    index = world.write("jit.toml", 'format = 1\n[packages.jit]\ncompiled = ["jit/*.so"]')
    for gpu in ("8.6", "9.0"):
        world.wheelfit("inspect", wheel, "--indexes", index, "--gpu", gpu)
    refused = world.wheelfit("inspect", wheel, "--indexes", index, "--gpu", "7.5", code=1)
    assert set(refused.causes()) == {"arch-not-built"}


def test_a_projects_own_extra_keeps_its_marker(world):
    world.publish("lib", "1.0")
    extras = """all = ["lib", "mine[win]; sys_platform == 'win32'"]\nwin = ["absent"]"""
    file = world.write("pyproject.toml", f'[project]\nname = "mine"\n[project.optional-dependencies]\n{extras}')
    assert world.wheelfit("install", "-r", file, "--extra", "all", "--dry-run").plan == {"lib": "1.0"}


@pytest.mark.slow
def test_a_preloaded_library_counts(acme, tmp_path):
    build = linked_to(tmp_path, "libnewer.so.6", "NEWER_3.4")
    acme.publish("1.0", **build | {"body": "extern int stub; return stub + 2 * x;"})
    assert acme.wheelfit("install", "acme-ops", code=1).causes() == ["system-lib"]
    assert (
        acme.wheelfit("install", "acme-ops", LD_PRELOAD=build["flags"][0]).statuses("acme-ops")["twice", "cpu"]
        == "passed"
    )


def test_an_extension_that_needs_a_driver_to_import_is_kept_where_there_is_none(acme):
    acme.publish("1.0", prelude="raise RuntimeError('0 active drivers ([]). There should only be one.')\n")
    result = acme.wheelfit("install", "acme-ops")
    assert "not-checked" in result.causes("warning") and result.json["proved"]["acme-ops"] == []
