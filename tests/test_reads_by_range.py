"""Ruling large wheels out by their first bytes. The loopback server counts what it sends."""

import io

import pytest

from tests.support.market import ANY_LINUX, torch_extension
from wheelfit.binary.head import read_head
from wheelfit.binary.read import read_library

LARGE = 17 << 20
TARGET = ("--dry-run", "--torch", "2.7.1+cu126", "--gpu", "A100", "--driver", "570.86.10")


def sent(world, version):
    return sum(seen.sent for seen in world.server.asked_for(f"engine-{version}-"))


@pytest.mark.parametrize("links_torch", [True, False])
def test_releases_for_another_cuda_are_not_downloaded(world, links_torch):
    def publish(version, cuda, ballast):
        # As in vllm, no library has a name that marks it as required, and one holds no GPU code.
        files = {"engine/_ops.so": torch_extension(cuda, ballast=ballast, links_torch=links_torch)}
        if links_torch:
            files["engine/_io.so"] = torch_extension(None)
        world.publish("engine", version, ["torch"] if links_torch else [], files=files, tag=ANY_LINUX)

    publish("1", 12, 0)
    for version in "23":
        publish(version, 13, LARGE)
    result = world.wheelfit("install", "engine", *TARGET)
    assert result.plan == {"engine": "1"} and result.said.count("Not taken") == 1
    assert sent(world, 2) + sent(world, 3) < 1 << 20


def test_a_library_whose_first_bytes_tell_too_little_is_no_reason_to_refuse(world):
    """One is for another CUDA. The other has its runtime inside, and may be the one that is used."""
    inside = torch_extension(None, 80, ballast=LARGE)
    world.publish(
        "engine", "1", ["torch"], files={"engine/a.so": torch_extension(13), "engine/b.so": inside}, tag=ANY_LINUX
    )
    assert world.wheelfit("install", "engine", *TARGET).plan == {"engine": "1"}


def test_the_first_bytes_give_the_links_and_the_search_path():
    data = torch_extension(12, flags=("-Wl,-rpath,$ORIGIN/../nvidia/lib:/opt/cuda/lib",))
    whole, head = read_library(io.BytesIO(data)), read_head(data[:8192])
    assert head.needed == whole.needed and head.rpath == (whole.runpath or whole.rpath) != ()
