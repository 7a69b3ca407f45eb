import platform

import pytest

from tests.released.stored import site_in


@pytest.fixture
def site(tmp_path):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the stored libraries and locks are for Linux x86_64")
    with site_in(tmp_path.resolve() / "site") as made:
        yield made
