"""Generated environment files give the same packages as with micromamba, from a channel and an index that agree.

Each seed is a file of 25 specs. WHEELFIT_TEST_SEEDS=200 runs that many. The versions are final releases, as conda
and pip order the others differently.
"""

import json
import os
import random
import re

import pytest
from packaging.version import Version

from tests.support.folder_index import publish
from tests.support.world import run
from wheelfit.request.match_spec import parse_match_spec

pytestmark = pytest.mark.lab

SEEDS = range(int(os.environ.get("WHEELFIT_TEST_SEEDS", "4")))
VERSIONS = [
    "0.9",
    "1.0",
    "1.0.5",
    "1.1",
    "1.2",
    "1.2.3",
    "1.2.3.1",
    "1.2.5",
    "1.2.30",
    "1.3",
    "1.20",
    "2.0",
    "2.1.1",
    "3",
]


def clause(chance):
    version = chance.choice(VERSIONS)
    start = ".".join(version.split(".")[: chance.randint(1, 3)])
    forms = [version, f"{start}.*", f"{start}*", f"=={start}.*", f"={start}", f"!={start}.*", f">={start}.*"]
    forms += [operator + version for operator in ("==", "!=", ">", ">=", "<", "<=", ">= ", "< ")]
    return chance.choice([*forms, *([f"~={version}"] if "." in version else [])])


def versions(chance):
    # micromamba binds | more tightly than a comma, and conda and rattler less, so a mix has parentheses.
    forms = ["{}", "{}", "{},{}", "{}|{}", "{}, {}", "{} | {}", "({},{})|{}", "{}|({},{})", "({}|{}),{}", "{}|{}|{}"]
    return chance.choice(forms).format(*(clause(chance) for _ in range(3)))


def spec(name, chance):
    text = versions(chance)
    forms = [f"{name}[version='{text}']", f'{name}[version="{text}", build=py_0]']
    # Outside brackets, micromamba misreads parentheses, a space beside |, and =1.2*. conda and rattler do not.
    if "(" not in text and " | " not in text:
        forms.append(f"{name} {text}")
        if not text[0].isdigit():
            forms.append(name + text)
        elif not re.search(r"\d\*", text):
            forms += [f"{name}={text}", f"{name}=={text}"]
    return chance.choice(forms)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_packages_are_those_of_micromamba(world, tmp_path, seed):
    chance, names, channel = random.Random(seed), [f"p{number}" for number in range(25)], tmp_path / "conda-forge"
    records = {
        f"{name}-{version}-py_0.tar.bz2": {"name": name, "version": version, "build": "py_0", "build_number": 0}
        for name in names
        for version in VERSIONS
    }
    for subdir, packages in ("noarch", records), ("linux-64", {}):
        (channel / subdir).mkdir(parents=True)
        (channel / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, "packages": packages}))

    def micromamba(*words):
        options = "--no-rc", "-r", tmp_path / "mamba", "--override-channels", "-c", channel.as_uri(), "--json"
        return run(["micromamba", *words, *options], world.variables, 0).json

    entries = []
    for name in names:
        text = spec(name, chance)
        theirs = {package["version"] for package in micromamba("search", text)["result"]["pkgs"]}
        ours = parse_match_spec(text).versions
        assert {version for version in VERSIONS if Version(version) in ours} == theirs, text
        if theirs:
            publish(world.served / "simple", name, *VERSIONS)
            selector = chance.choice([*[""] * 8, "sel(linux): ", "sel(unix): ", "sel(win): ", "sel(osx): "])
            entries.append(f"  - {selector}{json.dumps(text)}\n")

    file = world.write("environment.yml", "dependencies:\n" + "".join(entries))
    linked = micromamba("create", "--dry-run", "-y", "-p", tmp_path / "prefix", "-f", file)["actions"]["LINK"]
    result = world.wheelfit("install", "-r", file, "--dry-run")
    assert result.plan == {package["name"]: package["version"] for package in linked}
    assert "left-out" not in result.causes("warning")
