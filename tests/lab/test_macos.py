"""PyPI's real wheels for Apple's machines: read against LLVM's tools, and judged beside right and wrong torches."""

import shutil
import zipfile

import pytest

from tests.lab import lab as store
from tests.support.macho import as_llvm_reads, assert_llvm_agrees
from wheelfit.binary.contents import of_folder
from wheelfit.binary.loader import Loader
from wheelfit.binary.read import read_file
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import is_library
from wheelfit.findings import errors
from wheelfit.fit.extension import by_file_name, judge_extension
from wheelfit.target.detect import read_torch
from wheelfit.target.model import Environment, Target

pytestmark = [pytest.mark.packages, pytest.mark.skipif(not shutil.which("llvm-nm"), reason="needs LLVM's tools")]

TORCHES = ["2.6.0", "2.9.1"]
# Each with the torch that it was built for, by its metadata.
EXTENSIONS = {
    "torchvision==0.21.0": "2.6.0",
    "torchvision==0.24.1": "2.9.1",
    "torchaudio==2.6.0": "2.6.0",
    "torchaudio==2.9.1": "2.9.1",
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """For a requirement, a folder with its wheel's libraries, and their paths."""
    root = tmp_path_factory.mktemp("macos")

    def unpack(requirement):
        with zipfile.ZipFile(store.pypi_wheel(requirement, "3.11", "macosx_14_0_arm64")) as wheel:
            paths = list(filter(is_library, wheel.namelist()))
            if not (root / requirement).exists():
                wheel.extractall(root / requirement, [*paths, *{"torch/version.py"} & set(wheel.namelist())])
        return root / requirement, paths

    yield unpack
    shutil.rmtree(root)


@pytest.mark.parametrize("requirement", [f"torch=={TORCHES[-1]}", *EXTENSIONS])
def test_llvm_reads_the_same(unpacked, requirement):
    folder, paths = unpacked(requirement)
    assert paths
    for path in paths:
        assert_llvm_agrees(read_file(folder / path), folder / path)


def lacking_by_llvm(folder, path, torch):
    _, _, required = as_llvm_reads(folder / path, "arm64")
    lacking = set()
    for library in torch.glob("lib/*.dylib"):
        if wanted := {name for name, origin in required.items() if origin == library.stem != "libomp"}:
            lacking |= wanted - as_llvm_reads(library, "arm64")[1]
    return lacking


@pytest.mark.parametrize("torch_version", TORCHES)
@pytest.mark.parametrize("requirement", EXTENSIONS)
def test_a_pair(unpacked, requirement, torch_version):
    site, _ = unpacked(f"torch=={torch_version}")
    folder, paths = unpacked(requirement)
    environment = Environment(site / "python", site, {}, (site,))
    target = Target("3.11", "macos", "arm64", {}, torch=read_torch(site / "torch"), environment=environment)
    loader, contents = Loader(target, environment), of_folder(folder, paths)
    siblings = by_file_name(contents.libraries)
    linkings = {path: loader.link(library, folder / path, siblings) for path, library in contents.libraries.items()}
    lacking = {path: lacking_by_llvm(folder, path, site / "torch") for path in paths}
    package = load_catalog().package(requirement.partition("=")[0])

    findings = judge_extension(requirement, package, contents, linkings, target)

    assert {path: set(linking.symbols) for path, linking in linkings.items()} == lacking
    assert ("torch-abi-mismatch" in [finding.cause.value for finding in findings]) == any(lacking.values())
    assert not (errors(findings) and EXTENSIONS[requirement] == torch_version)
