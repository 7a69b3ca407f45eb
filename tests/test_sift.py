"""Of a JSON page from a server, links are made only for the files that the target can use."""

import json
import random

import pytest

from tests.support.server import serving
from wheelfit.catalog.load import load_catalog
from wheelfit.findings import Cause, WheelfitError
from wheelfit.index.sift import sifted
from wheelfit.network.pip_config import PipSettings
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.session.open import open_session
from wheelfit.session.targets import any_target

ENDINGS = {
    # whether the target can use it, and whether it is compiled for Linux
    ".tar.gz": (True, False),
    "-py3-none-any.whl": (True, False),
    "-1-cp310-cp310-manylinux2014_x86_64.whl": (True, True),
    "-cp312-cp312-manylinux2014_x86_64.whl": (False, True),
    "-cp310-cp310-win_amd64.whl": (False, False),
}


@pytest.fixture
def read_page(tmp_path):
    """Serves a text as the JSON page of ``lib``, and reads it in a session of its own."""
    (tmp_path / "lib").mkdir()
    with serving(tmp_path) as server:

        def read(text):
            (tmp_path / "lib/index.json").write_text(text)
            options = Options(cache_dir=tmp_path / "cache", mirror=server.url)
            with open_session(options, PipSettings(), load_catalog(), Observer()) as session:
                return session.pages.get(f"{server.url}/lib/"), session.cache

        yield read


@pytest.mark.parametrize("seed", range(5))
def test_a_sifted_page_has_the_usable_files_and_every_release(read_page, seed):
    rng = random.Random(seed)
    files = rng.sample([(f"1.{minor}+cpu", ending) for minor in range(1, 9) for ending in ENDINGS], 15)
    urls = [f"lib-{version.replace('+', '%2B')}{ending}?a=b/c#md5=0" for version, ending in files]
    page, cache = read_page(json.dumps({"files": [{"url": url} for url in (*urls, "other-9.tar.gz", None)]}))
    options = Options(python_version="3.10", platform="linux", glibc="2.28")
    target, _ = any_target(options, load_catalog())

    kept = sifted("lib", page, None, target, cache)

    usable = {f"lib-{version}{ending}" for version, ending in files if ENDINGS[ending][0]}
    links = [link for release in kept.rows for link in kept.links(release)]
    assert set(links) == {link for link in page.links if link.filename in usable}
    assert len(links) == len(usable)
    assert set(kept.rows) == {(0, 1, int(version[2])) for version, _ in files}
    assert set(kept.compiled) == {version for version, ending in files if ENDINGS[ending][1]}


@pytest.mark.parametrize("text", ['{"files": [{"url": "lib-1', '{"message": "log in"}', '{"files": [1]}'])
def test_json_that_is_no_project_page_is_an_error_each_time(read_page, text):
    for _ in range(2):
        with pytest.raises(WheelfitError, match="not a project page") as error:
            read_page(text)
        assert error.value.cause is Cause.INDEX_UNREACHABLE
