"""Each command in a Python of its own. Most other tests fork one in which all of wheelfit has been imported."""

import shlex

from tests.support.world import WHEELFIT, run

COMMANDS = """
env
find app
install app
inspect app
check app --fix
check app
undo
add app
lock
sync
export dockerfile
mirror copy
setup --python env --dry-run
cache size
"""


def test_each_command_imports_what_it_needs(world):
    world.publish("app", "1.0")
    world.write("pyproject.toml", '[project]\nname = "paper"\nversion = "1"\ndependencies = []\n')
    for line in COMMANDS.strip().splitlines():
        run([*WHEELFIT, *shlex.split(line)], world.variables, 0, cwd=world.folder)
