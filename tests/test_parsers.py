"""The readers of text: examples, and seeded properties."""

import json
import os
import random
import sys
from html import escape
from itertools import groupby
from urllib.parse import quote

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tests.support.acme import INDEX_FILE
from tests.support.fuzz import SAMPLES, mutations
from tests.support.world import ROOT, run
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import Requirement, applies, extra_requirements, parse_declared, release_requirements
from wheelfit.catalog.version_asserts import read_version_asserts
from wheelfit.findings import Cause, WheelfitError
from wheelfit.index.file_list import UsableFiles
from wheelfit.index.files import parse_file, release_of
from wheelfit.network.links import Link, parse_page
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import Mirror
from wheelfit.request.read import read_request
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Target
from wheelfit.target.saved import read_targets
from wheelfit.util.files import decode

BASE = "https://index.example/simple/lib/"
REQUIREMENTS = "a[x]>=1,<2 ; os_name == 'posix'  # why\n-f ./wheels\nb==1 \\\n --hash=sha256:" + "0" * 64 + "\n--pre\n"
TARGET = {"python": "3.10.4", "platform": "linux", "machine": "x86_64", "torch": "2.1.2", "cuda": "12.1",
          "markers": {"os_name": "posix"}, "driver": "535.1",
          "gpus": [{"name": "A10", "capability": "8.6"}]}  # fmt: skip


def read(file):
    return read_request([], [file], [], PipSettings(), markers_for("3.10", "linux", "x86_64"))


@pytest.mark.parametrize("seed", range(20))
def test_html_and_json_pages_give_the_links_that_were_written(seed):
    rng, links, anchors, entries = random.Random(seed), [], "", []
    for _ in range(rng.randint(0, 8)):
        name = "".join(rng.choices("ab+ é&#%-_1", k=8)) + ".whl"
        sha256, python = rng.choice([None, rng.randbytes(32).hex()]), rng.choice([None, ">=3.7,<4"])
        yanked, href = rng.choice([None, "", 'a "bug"']), f"../../f/{quote(name)}"
        links.append(Link(f"https://index.example/f/{quote(name)}", name, sha256, None, python, yanked))
        data = {
            "data-requires-python": python,
            "data-yanked": yanked,
            "HREF": href + (f"#sha256={sha256}" if sha256 else ""),
        }
        anchors += "<a " + " ".join(f'{k}="{escape(v)}"' for k, v in data.items() if v is not None) + ">./x</a><br>"
        entries.append(
            {"url": href, "hashes": {"sha256": sha256}, "requires-python": python, "yanked": yanked or yanked == ""}
        )
    assert parse_page(anchors, BASE, False) == parse_page(json.dumps({"files": entries}), BASE, True) == links


def test_no_page_gives_a_link_off_the_web_or_a_name_with_a_path():
    page = '<base href="/b/"><a href="http://h:80/lib-1-py3-none-any.whl#sha256=0">x</a>'
    page += '<a href="file:///etc/x"><a href="a%2Fb">'
    found = [link for text in (page, *mutations(page, 1, 1000)) for link in parse_page(text, BASE, False)]
    assert found and all(link.url.startswith("http") and "/" not in link.filename for link in found)
    assert {release.name for link in found if (release := parse_file("lib", link))} == {"lib"}


@pytest.mark.parametrize(
    ("text", "reader"),
    [
        (REQUIREMENTS, read),
        (INDEX_FILE, lambda file: load_catalog([file])),
        (json.dumps({"format": 1, "target": TARGET}), lambda file: read_targets([file])),
    ],
    ids=["requirements", "indexes", "target"],
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, text, reader):
    file, refused = tmp_path / "users-file", 0
    for damaged in mutations(text, 2):
        file.write_text(damaged, "utf-8")
        try:
            reader(file)
        except WheelfitError as error:
            assert error.cause is Cause.BAD_INPUT and "users-file" in str(error)
            refused += 1
    assert 0 < refused < 150


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_no_damage_crashes_a_reader_or_makes_it_run_away(tmp_path, name):
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    noticed = int(run([sys.executable, "-m", "tests.support.fuzz", name, tmp_path], variables, 0, cwd=ROOT).out)
    assert noticed > 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(encoding, ending):
    assert decode(f"# é{ending}mmcv{ending}".encode(encoding), "file") == "# é\nmmcv\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ok\nmmcv=2.1.0", "r.txt:2: 'mmcv=2.1.0' is not a requirement: did you mean mmcv==2.1.0?"),
        ("-r r.txt", "includes itself"),
        ("\n\n-r absent.txt", "r.txt:3:"),
        ("--find-lnks x", "Did you mean --find-links?"),
        ("-f", "needs a value"),
        ("a --hash=md5:0", "expected sha256"),
    ],
)
def test_requirements_errors_name_the_line(tmp_path, text, said):
    (tmp_path / "r.txt").write_text(text)
    with pytest.raises(WheelfitError) as caught:
        read(tmp_path / "r.txt")
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("format = 2", "format 2"),
        ("[packages.x]\nimport = ['x']", "packages.x.import: unknown key. Did you mean imports?"),
        ("[packages.x]\nimports = 'x'", "expected a list"),
        ("[indexes.x]\npage = 'https://h/{tourch}'\npackages = []", "Did you mean torch?"),
        ("[[packages.x.checks]]\nop = 'o'\ncode = 'result = 1'\nexpect = []", "checks[0].expect"),
        ("[[packages.x.checks]]\nop = 'o'\ncode = 'print('\nexpect = [1]", "assigns to `result`"),
        ("\n[oops", "line 2"),
    ],
)
def test_index_file_errors_name_the_key(tmp_path, text, said):
    (tmp_path / "mine.toml").write_text(text + "\n")
    with pytest.raises(WheelfitError) as caught:
        load_catalog([tmp_path / "mine.toml"])
    assert said in str(caught.value)


def test_a_users_file_replaces_single_keys_and_comes_first(tmp_path):
    text = "[packages.MMCV_Full]\nneeds = []\n[indexes.ours]\npage = 'https://h/'\npackages = ['mmcv']\n"
    (tmp_path / "mine.toml").write_text(text)
    catalog = load_catalog([tmp_path / "mine.toml"])
    assert catalog.package("mmcv-full").requirements == () and catalog.package("mmcv-full").checks
    assert [index.title for index in catalog.indexes_for("mmcv")][:2] == ["ours", "OpenMMLab"]


@pytest.mark.parametrize(
    ("source", "window"),
    [
        (
            "LOW = '1.3'\nHIGH = '1.8.0'\nv = f(mmcv.__version__)\nlow = f(LOW)\nassert low <= v < f(HIGH)",
            ">=1.3,<1.8.0",
        ),
        ("v = f(mmcv.__version__)\nassert (v >= f('2.0.0rc4') and\n v <= f('3.0.0')), 'no'", ">=2.0.0rc4,<=3.0.0"),
        ("def digit_version(s): pass\nassert f(mmcv.__version__) <= f('1.3')", "<1.3"),
        ("assert f(mmcv.__version__) <= f('1.3')", "<=1.3"),
        ("assert mmcv.__version__ < '2' or True", None),
        ("a = b\nb = a\nassert a < b", None),
        ("not python (", None),
    ],
)
def test_windows(source, window):
    assert read_version_asserts(source) == ({"mmcv": SpecifierSet(window)} if window else {})


def test_no_address_leaves_a_mirror_folder(tmp_path):
    mirror = Mirror.at(str(tmp_path))
    assert mirror.url_of("https://h.example/a/%2e%2e/../../x.whl") == f"{tmp_path.as_uri()}/h.example/x.whl"


@pytest.mark.parametrize("seed", range(5))
def test_an_offer_skips_no_file_that_meets_the_requirements(seed):
    rng = random.Random(seed)

    def version(*endings):
        numbers = ".".join(rng.choices("012", k=rng.randint(2, 3)))
        return rng.choice(["", "", "", "1!"]) + numbers + rng.choice(["", "", "rc1", ".post1", ".dev1", *endings])

    files = [parse_file("a", Link.to(f"{BASE}a-{version('+cpu')}-py3-none-any.whl")) for _ in range(200)]
    files.sort(key=lambda file: file.version, reverse=True)
    releases = {release: list(same) for release, same in groupby(files, lambda file: release_of(file.version))}
    shelf = UsableFiles(sorted(releases), releases.get)
    for _ in range(100):
        operators = rng.choices([">=", ">", "<", "<=", "==", "!=", "~=", "==="], k=2)
        reqs = [Requirement("a", SpecifierSet(operator + version())) for operator in operators]
        reqs += [Requirement("a", SpecifierSet(rng.choice(["", "==1.*", "!=1.0.*"])))]
        expected = [file for file in files if all(req.allows(file.version) for req in reqs)]
        assert shelf.meeting(reqs) == expected


@pytest.mark.parametrize("seed", range(5))
def test_no_requirement_that_applies_is_skipped_as_another_extras(seed):
    rng, target = random.Random(seed), Target("3.10.0", "linux", "x86_64", {"os_name": "posix"})
    atoms = ["extra == 'a'", 'extra=="A_b"', "extra != 'a'", "'a' == extra", "os_name == 'posix'", "os_name == 'nt'"]

    def marker(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice(atoms)
        joined = marker(depth - 1) + rng.choice([" and ", " and ", " or ", "\tor ", "or "]) + marker(depth - 1)
        return f"({joined})" if rng.random() < 0.3 else joined

    lines = [f"p{n}; {marker(2)}".replace("extraor", "extra or") for n in range(300)]

    def applying(extra):
        return {line.partition(";")[0] for line in lines if applies(parse_declared(line), target.markers, extra)}

    found = release_requirements("x", Version("1"), lines, "", load_catalog(), target)
    assert {req.name for req in found} == applying("") | applying("mim")
    for extra in "a", "a-b":
        assert {req.name for req in extra_requirements(lines, extra, target, "", "x")} == applying(extra) - applying("")
