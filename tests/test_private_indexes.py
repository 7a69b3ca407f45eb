"""A package stays on the index that it came from, and pip's and uv's settings are honoured."""

import random
import sys

import pytest

from tests.support import market
from tests.support.private import PASSWORD, files_with_the_password
from tests.support.wheels import make_wheel
from tests.support.world import run
from tests.test_lock import versions

PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["ours", "lib"]\n'


@pytest.fixture
def rivals(world, private):
    """A private package, and a public one of that name at the same and at a higher version."""
    private.publish("ours", "1.0", files={"ours.py": "home = 'private'"})
    for version in ("1.0", "9.0"):
        world.publish("ours", version, files={"ours.py": "home = 'public'"})
        world.publish("lib", version)
    world.variables["NETRC"] = str(private.netrc)


def home(world):
    world.wheelfit("sync")
    return world.evaluate("import ours; print(ours.home)")


@pytest.mark.slow
def test_no_sequence_of_commands_ends_with_the_public_package(world, private, rivals):
    world.wheelfit("lock", "ours", "lib", "--extra-index-url", private.login)
    commands = [
        "lock",
        "lock -U",
        "lock -P ours",
        "lock ours",
        "sync",
        "mirror copy",
        "export uv",
        "export requirements",
    ]
    public = f"{world.server.url}/simple"
    settings = [{}, {"PIP_EXTRA_INDEX_URL": public}, {"UV_INDEX": public}, {"PIP_FIND_LINKS": f"{public}/ours/"}]
    chance = random.Random(13)
    for line in [*commands, *chance.choices(commands, k=10)]:
        result = world.wheelfit(*line.split(), **chance.choice(settings))
        assert f"{world.server.url}/files/ours" not in result.out + (world.folder / "pylock.toml").read_text(), line
    assert home(world) == "private" and files_with_the_password(world.folder) == []
    assert PASSWORD not in str(world.reports[1:]) and public not in (world.folder / "pylock.toml").read_text()


@pytest.mark.slow
def test_the_main_index_is_remembered_and_an_option_moves_a_package(world, private, rivals):
    world.wheelfit("lock", "ours", "-i", private.index)
    world.wheelfit("lock", "-U")
    assert home(world) == "private"
    world.wheelfit("lock", "-U", "-i", world.variables["PIP_INDEX_URL"])
    assert home(world) == "public"


def test_a_package_from_a_variables_index_does_not_move_when_that_is_unset(world, private, rivals):
    world.wheelfit("lock", "ours", PIP_INDEX_URL=private.login)
    before = (world.folder / "pylock.toml").read_bytes()
    assert "--extra-index-url" in world.wheelfit("lock", "-U", code=1).said
    assert (world.folder / "pylock.toml").read_bytes() == before


@pytest.mark.parametrize(
    "table",
    [
        '[[tool.uv.index]]\nname = "team"\nurl = "{0}"',
        '[[tool.uv.index]]\nname = "team"\nurl = "{0}"\nexplicit = true\n[tool.uv.sources]\nours.index = "team"',
        '[tool.uv]\nextra-index-url = ["{0}"]',
        '[tool.wheelfit]\nextra-index-url = ["{0}"]',
    ],
)
@pytest.mark.slow
def test_the_projects_own_index_is_used(world, private, rivals, table):
    world.write("pyproject.toml", PROJECT + table.format(private.index))
    world.wheelfit("lock")
    assert versions(world) == {"ours": "1.0", "lib": "9.0"} and home(world) == "private"


@pytest.mark.parametrize("variable", ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"])
@pytest.mark.slow
def test_uvs_variables_are_used(world, private, rivals, variable):
    world.wheelfit("lock", "ours", **{variable: private.index})
    assert home(world) == "private"


def test_uvs_constraints_overrides_and_path_sources(world, rivals):
    world.publish("app", "1.0", ["pinned==1.0", "lib"])
    world.publish("pinned", "2.0")
    wheel = make_wheel(world.folder / "wheels", "ours", "3.0")
    settings = '[tool.uv]\nconstraint-dependencies = ["lib<9"]\noverride-dependencies = ["pinned>1"]\n'
    text = PROJECT.replace('"lib"', '"app"') + settings + f'sources.ours.path = "wheels/{wheel.name}"\n'
    world.write("pyproject.toml", text)
    world.wheelfit("lock")
    assert versions(world) == {"ours": "3.0", "app": "1.0", "lib": "1.0", "pinned": "2.0"}
    world.write("pyproject.toml", text + 'resolution = "lowest"')
    assert "tool.uv.resolution" in world.wheelfit("lock", code=2).said


@pytest.mark.parametrize("place", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "pip.conf", "netrc"])
@pytest.mark.slow
def test_sync_finds_credentials_where_pip_does(world, private, place):
    private.publish("ours", "1.0")
    world.wheelfit("lock", "ours", "-i", private.login, "--no-cache-dir")
    assert world.wheelfit("sync", code=3).causes() == ["index-unreachable"]
    config = private.write("pip.conf", f"[global]\nindex-url = {private.login}\n")
    named = {"pip.conf": {"PIP_CONFIG_FILE": config, "PIP_INDEX_URL": None}, "netrc": {"NETRC": private.netrc}}
    assert world.wheelfit("sync", **named.get(place, {place: private.login})).plan == {"ours": "1.0"}


def test_pips_safety_settings(world, private, rivals):
    assert "--hash" in world.wheelfit("install", "lib", "--require-hashes", code=2).said
    world.write("hashed.txt", "--require-hashes\nlib==1.0\n")
    assert "--hash" in world.wheelfit("install", "-r", "hashed.txt", code=2).said
    system = ("install", "lib", "--python", sys._base_executable)
    assert "virtual" in world.wheelfit(*system, code=3, PIP_REQUIRE_VIRTUALENV="1").said
    world.write("only.txt", f"-i {private.index}\nours\n")
    extra = {"PIP_EXTRA_INDEX_URL": world.variables["PIP_INDEX_URL"]}
    assert world.wheelfit("install", "-r", "only.txt", **extra).plan == {"ours": "1.0"}


def teams_mmcv(folder, **library):
    files = {"mmcv/__init__.py": "", "mmcv/_ext.so": market.library(*library.get("archs", ()))}
    return make_wheel(folder, "mmcv", "2.2.0", files=files, tag=market.ANY_LINUX)


def test_a_teams_mmcv_is_taken_and_one_with_no_ops_is_not(world, private):
    market.stock(world)
    market.have_torch(world, "2.7.1", "cu128")
    private.publish("mmcv", "2.3.0", files={"mmcv/__init__.py": ""})
    words = ("install", "mmcv", "--extra-index-url", private.login, "--no-check")
    assert world.wheelfit(*words, code=1).causes() == ["no-prebuilt-wheel"]
    private.list_file("mmcv", teams_mmcv(private.served / "files"))
    result = world.wheelfit(*words, "--refresh")
    assert result.plan["mmcv"] == "2.2.0" and result.json["alternatives"] == []


def test_files_of_one_name_are_all_tried(world):
    market.stock(world)
    market.have_torch(world, "2.7.1", "cu128")
    teams_mmcv(world.folder / "wrong", archs=[70])
    right = teams_mmcv(world.folder / "right", archs=[80])
    result = world.wheelfit("install", "mmcv", "-f", "wrong", "-f", "right", "--gpu", "8.6", "--dry-run")
    assert market.url_of(result, "mmcv") == right.as_uri()


def test_uv_sync_keeps_what_the_export_names(world, private, rivals):
    market.stock(world)
    market.have_torch(world, "2.1.2", "cpu")
    world.vend(f"{market.MM}/cpu/torch2.1.0", "mmcv", "2.2.0", ["numpy"], tag=market.ANY_LINUX, files=MMCV)
    text = PROJECT.replace('"lib"', '"mmcv"') + '\n[dependency-groups]\ndev = ["lib"]  # mine\n'
    project = world.write("pyproject.toml", text)
    world.wheelfit("lock", "--extra-index-url", private.login, "--no-check")
    lock = world.folder / "pylock.toml"  # uv knows no mirror, and no vendor's host may be contacted
    lock.write_text(lock.read_text().replace("https://", f"{world.server.url}/"))
    assert "[project]" not in world.plainly("export", "uv").out
    world.wheelfit("export", "uv", "--write")
    merged = project.read_text()
    world.wheelfit("export", "uv", "--write")
    assert project.read_text() == merged and "# mine" in merged and private.index in merged
    world.wheelfit("lock", "--check")
    variables = {"UV_DEFAULT_INDEX": world.variables["PIP_INDEX_URL"], "UV_PROJECT_ENVIRONMENT": str(world.prefix)}
    run([sys.executable, "-m", "uv", "sync", "--inexact"], world.variables | variables, 0, cwd=world.folder)
    assert world.evaluate("import mmcv, ours; print(mmcv.build, ours.home)") == "fitting private"
    assert world.installed().items() >= (versions(world) | {"lib": "9.0"}).items()
    assert world.installed()["numpy"] < "2"


MMCV = {"mmcv/__init__.py": "build = 'fitting'", "mmcv/_ext.so": market.library()}


def test_a_folder_whose_wheel_is_for_another_python_does_not_hide_the_index(world):
    world.publish("lib", "1.0")
    make_wheel(world.folder / "wheelhouse", "lib", "2.0", python=">=4")
    world.wheelfit("lock", "lib", "-f", "wheelhouse")
    assert versions(world) == {"lib": "1.0"}


def test_a_copy_of_a_public_wheel_on_this_machine_does_not_hide_the_older_ones(world):
    for version in ("1.0", "2.0"):
        world.publish("base", version)
        newest = world.publish("lib", version, [f"base=={version}"])
    house = world.write(f"wheelhouse/{newest.name}", newest.read_bytes()).parent
    world.wheelfit("lock", "lib", "base<2", PIP_FIND_LINKS=house.as_uri())
    assert versions(world) == {"lib": "1.0", "base": "1.0"}
