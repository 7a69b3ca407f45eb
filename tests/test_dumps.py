"""``setup`` takes a dump of another machine's packages. ``install`` and ``lock`` refuse it, and advise ``setup``."""

import re
import shlex

import pytest

from wheelfit.text import parse_toml

DUMPS = {
    "ubuntu": "lib==1.5\npycairo==1.25.0\npkg-resources==0.0.0\n",
    "conda": "lib @ file:///croot/lib_1671487769961/work\n",
    "windows": "lib==1.0\nwindows-curses==2.3.1\n",
    "windows, unlisted": "lib==1.0\nonly-there==2.0\n",
}


@pytest.fixture(autouse=True)
def packages(world):
    world.publish("lib", "1.0")
    world.publish("windows-curses", "2.3.1", tag="py3-none-win_amd64")
    world.publish("only-there", "2.0", tag="py3-none-win_amd64")


@pytest.mark.parametrize("kind", DUMPS)
def test_setup_warns_of_each_line_and_its_lock_command_works(world, kind):
    world.write("requirements.txt", DUMPS[kind])
    report = world.wheelfit("setup", "--python", world.prefix).json
    assert world.installed() == {"lib": "1.0"}
    warnings = " ".join(finding["message"] for finding in report["findings"] if finding["severity"] == "warning")
    for number, line in enumerate(DUMPS[kind].splitlines(), 1):
        assert bool(re.search(rf"requirements.txt:{number}\b", warnings)) == (line != "lib==1.0")
    world.wheelfit(*shlex.split(report["setup"]["lock"])[1:])
    packages = parse_toml((world.folder / "pylock.toml").read_text())["packages"]
    assert [(package["name"], package["version"]) for package in packages] == [("lib", "1.0")]


@pytest.mark.parametrize(
    ("verb", "kind", "code"), [("install", "ubuntu", 1), ("install", "conda", 2), ("lock", "windows", 1)]
)
def test_the_advice_of_a_refusal_works(world, verb, kind, code):
    world.write("paper/frozen.txt", DUMPS[kind])
    (line,) = world.follow_advice(verb, "-r", "paper/frozen.txt", code=code, works="import lib")
    assert line.startswith("wheelfit setup paper -r paper/frozen.txt")


def test_setup_holds_the_pins_of_a_file_that_is_no_dump(world):
    world.write("requirements.txt", "lib==1.5\n")
    assert world.wheelfit("setup", "--python", world.prefix, code=1).causes() == ["not-found"]
