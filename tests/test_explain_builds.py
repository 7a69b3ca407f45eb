"""The commands of explain that compile, on the logs of real builds. The other cures are in quick/test_cures.py."""

import subprocess

import pytest

from tests.support.sources import needs_nvcc, tree, write_tree

pytestmark = pytest.mark.slow

WORKS = "import acme_ops, torch; assert acme_ops.twice(torch.ones(1)).item() == 2"
ON_THE_GPU = """
def on_the_gpu():
    if not hasattr(library, "has_kernels"):
        raise RuntimeError("Not compiled with GPU support")
"""


def sound_tree(*arguments, **more):
    """Return a tree that pip can build."""
    files = tree(*arguments, **more)
    return files | {"setup.py": files["setup.py"].replace("c++11", "c++20")}


def pip_install(world, source, **variables):
    command = [world.python, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-compile", source]
    return subprocess.run(
        command,
        env=world.variables | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=world.folder,
    )


def cure(world, log, works=WORKS):
    """Run explain's command, and then the code that has to work. The index of these tests has no setuptools."""
    world.write("log.txt", log)
    [command] = world.follow_advice("explain", "log.txt", "--gpu", "8.0", works=works, PIP_NO_BUILD_ISOLATION="0")
    return command.removesuffix(" --gpu 8.0")


@pytest.fixture(autouse=True)
def with_torch(world):
    world.share_torch()


@needs_nvcc
def test_an_extension_outside_the_catalog_that_was_built_without_its_kernels(world):
    files = sound_tree()
    files["kernel.cu"] += 'extern "C" int has_kernels() { return 1; }\n'
    files["acme_ops/__init__.py"] += ON_THE_GPU
    assert pip_install(world, write_tree(world, files)).returncode == 0  # it sees no GPU
    program = "import acme_ops; acme_ops.on_the_gpu()"
    assert cure(world, world.error_of(program), program) == "wheelfit check acme-ops --fix --build"


def test_a_checkout_that_was_never_built_works_where_it_is(world):
    files = tree("False", cuda=False)
    files["acme_ops/__init__.py"] = (
        "import os\nif not os.path.exists(os.path.dirname(__file__) + '/_C.so'):\n    from . import _C\n"
        + files["acme_ops/__init__.py"]
    )
    source = write_tree(world, files)
    program = f"import sys; sys.path.insert(0, {str(source)!r}); {WORKS}"
    assert cure(world, world.error_of(program), program).startswith("wheelfit install -e ")


def test_a_source_that_lacks_an_include(world):
    files = sound_tree("False", cuda=False)
    files["ops.cpp"] += "float most = FLT_MAX;\n"
    write_tree(world, files)
    assert cure(world, pip_install(world, "./source").stdout) == "wheelfit install ./source --build"
