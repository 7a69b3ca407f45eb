"""Sdists whose build downloads a wheel from the vendor."""

import pytest

from tests.support.wheels import make_archive, make_wheel


@pytest.mark.parametrize("backend", ["wheel_stub", "nvidia_stub"])
def test_with_a_mirror_a_stub_is_not_run_and_its_wheel_serves(world, backend):
    ran = world.folder / "ran"
    files = {
        "pyproject.toml": f'[build-system]\nrequires = []\nbuild-backend = "{backend}.buildapi"\nbackend-path = ["."]',
        f"{backend}/buildapi.py": f"open({str(ran)!r}, 'w')",
    }
    world.publish("engine", "1.0")
    world.list_file("engine", make_archive(world.served / "files", "engine", "2.0", files))

    refused = world.wheelfit("install", "engine", "--dry-run", code=3)

    assert refused.causes() == ["index-unreachable"] and "--extra-index-url" in refused.said and not ran.exists()
    wheel = make_wheel(world.folder / "wheels", "engine", "2.0")
    assert world.wheelfit("install", "engine", "-f", wheel.parent).plan == {"engine": "2.0"}
