"""uv's configuration and the limits on age, where the real tools cannot be the judge: locks, clones and messages."""

import io
import sys
from datetime import date, timedelta

import pytest

import wheelfit
import wheelfit.session.open
import wheelfit.util.dates
from tests.support import market
from tests.support.layouts import as_if_started
from tests.support.private import PASSWORD, files_with_the_password
from wheelfit.text import parse_toml

USERS = "home/.config/uv/uv.toml"
PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["ours", "lib"]\n'
TARGET = '[tool.wheelfit.targets.a]\npython-version = "{}.{}"\n'.format(*sys.version_info)
PRIVATE, PUBLIC = {"ours": "1.0", "lib": "2.0"}, {"ours": "9.0", "lib": "2.0"}


@pytest.fixture
def call(world, private):
    """Call a function of the API on a machine whose default index has a public rival of the team's package."""
    private.publish("ours", "1.0", uploaded="2020-01-01")
    world.publish("ours", "9.0", uploaded="2020-01-01")
    world.publish("lib", "1.0", uploaded="2020-01-01")
    world.publish("lib", "2.0", uploaded=date.today() - timedelta(days=3))

    def call(function, *arguments, variables=(), **named):
        own = {"XDG_CONFIG_DIRS": str(world.folder / "etc"), "UV_NO_SYSTEM_CONFIG": "0", **dict(variables)}
        with as_if_started(world.folder, world.variables | own):
            return function(*arguments, **named)

    return call


def plan(call, variables=(), **options):
    asked = ["ours", "lib"], wheelfit.Options(**options)
    return call(wheelfit.install_packages, *asked, dry_run=True, variables=variables)


def versions(report):
    assert report.ok, report.findings
    return {package.name: package.version for package in report.packages}


def locked(world, name="pylock.toml"):
    return {
        package["name"]: package["version"] for package in parse_toml((world.folder / name).read_text())["packages"]
    }


def said(report, severity):
    return "\n".join(f"{f.message} {f.fix}" for f in report.findings if f.severity.value == severity)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (USERS, '[[index]]\nurl = "{}"'),
        ("etc/uv/uv.toml", 'extra-index-url = ["{}"]'),
        ("uv.toml", '[[index]]\nurl = "{}"'),
        ("../uv.toml", '[[index]]\nurl = "{}"'),
        ("pyproject.toml", '[tool.uv.pip]\nextra-index-url = ["{}"]'),
        ("pyproject.toml", '[tool]\nuv.extra-index-url = ["{}"]'),
    ],
)
def test_a_private_index_in_any_file_serves_every_command(world, private, call, file, text):
    world.write(file, text.format(private.login))
    assert versions(plan(call)) == PRIVATE
    assert versions(call(wheelfit.find_wheels, ["ours"])) == {"ours": "1.0"}
    assert versions(call(wheelfit.lock_packages, ["ours", "lib"])) == PRIVATE
    assert versions(call(wheelfit.sync_lock, options=wheelfit.Options(no_cache_dir=True), check=False)) == PRIVATE
    assert set(files_with_the_password(world.folder)) <= {world.folder / file}
    assert versions(plan(call, {"UV_NO_CONFIG": "1"}, python_version="3.12")) == PUBLIC


def test_a_token_in_the_users_file_stays_out_of_the_lock(world, private, call):
    token = "k7Qx93LmZp41Vb8TnR25yWc6"
    private.server.intercept = lambda handler: False
    (private.served / token).symlink_to(private.served)
    world.write(USERS, f'[[index]]\nurl = "{private.server.url}/{token}/simple"')
    report = call(wheelfit.lock_packages, ["ours", "lib"])
    assert versions(report) == PRIVATE
    assert token not in (world.folder / "pylock.toml").read_text() + str(report.to_json())
    assert call(wheelfit.sync_lock, options=wheelfit.Options(no_cache_dir=True), check=False).ok


@pytest.mark.parametrize("hides", ["uv.toml", "workspace"])
def test_an_index_that_uv_passes_over_still_comes_before_the_public_one(world, private, call, hides):
    world.write(
        "app/pyproject.toml", f'{PROJECT}[tool.uv]\nextra-index-url = ["{private.login}"]\nprerelease = "allow"'
    )
    if hides == "uv.toml":
        world.write("app/uv.toml", "native-tls = true")
    else:
        world.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["app"]')
    report = call(wheelfit.install_packages, ["app/pyproject.toml"], dry_run=True)
    assert versions(report) == PRIVATE
    assert "Left out prerelease of" in said(report, "warning")


def test_an_index_that_refuses_access_is_not_passed_over(world, private, call):
    private.server.intercept = lambda handler: handler.answer(403)
    file = world.write(USERS, f'[[index]]\nurl = "{private.index}"\n')
    assert "HTTP 403" in said(plan(call), "error")
    file.write_text(file.read_text() + "ignore-error-codes = [403]")
    assert versions(plan(call)) == PUBLIC


@pytest.mark.parametrize("url", ["", "/not/mounted/simple"])
def test_an_index_that_is_not_there_is_not_passed_over(world, call, url):
    world.write(USERS, f'[[index]]\nurl = "{url}"\n')
    assert (url or "index[0].url") in said(plan(call), "error")


@pytest.mark.parametrize("table", ["uv", "wheelfit"])
def test_a_pyproject_that_may_not_be_read_is_an_error(world, private, call, monkeypatch, table):
    file = world.write("pyproject.toml", f'[tool.{table}]\nextra-index-url = ["{private.login}"]')
    real = io.open

    def refusing(path, *more, **named):  # root may read any file
        if str(path).endswith(file.name):
            raise PermissionError(13, "Permission denied")
        return real(path, *more, **named)

    monkeypatch.setattr("builtins.open", refusing)
    monkeypatch.setattr("io.open", refusing)
    assert "pyproject.toml cannot be read" in said(plan(call), "error")


@pytest.mark.parametrize("name", ["PIP_NO_INDEX", "PIP_UPLOADED_PRIOR_TO", "UV_NO_CONFIG", "UV_EXCLUDE_NEWER"])
def test_a_variable_that_cannot_be_read_is_an_error(call, name):
    assert name in said(plan(call, {name: "perhaps"}), "error")


def test_uvs_torch_backend_chooses_the_build(world, call):
    market.stock(world)
    world.write("uv.toml", '[pip]\ntorch-backend = "cpu"')
    assert versions(call(wheelfit.install_packages, ["torch==2.1.2"], dry_run=True))["torch"] == "2.1.2+cpu"


def test_no_index_turns_uvs_indexes_off_too(world, private, call):
    world.write(USERS, f'[[index]]\nurl = "{private.login}"')
    world.write("offline.txt", "--no-index\nours\n")
    assert not plan(call, no_index=True).ok
    assert not call(wheelfit.install_packages, requirement_files=["offline.txt"], dry_run=True).ok
    assert private.server.seen == []


def test_pips_own_index_is_not_replaced_in_silence(world, private, call):
    world.write(USERS, f'index-url = "{world.server.url}/simple"')
    assert "PIP_INDEX_URL" not in said(plan(call), "warning")
    assert "PIP_INDEX_URL" in said(plan(call, {"PIP_INDEX_URL": private.login}), "warning")


def test_a_lock_for_a_target_takes_only_indexes_and_age_from_the_machine(world, private, call):
    world.publish("lib", "1.5rc1", uploaded="2020-02-01")
    world.write("pyproject.toml", PROJECT + TARGET)
    settings = 'prerelease = "allow"\nexclude-dependencies = ["lib"]\nconstraint-dependencies = ["ours>5"]\n'
    file = world.write(USERS, f'{settings}exclude-newer = "1 week"\nextra-index-url = ["{private.login}"]')
    assert call(wheelfit.lock_packages, []).ok
    assert locked(world, "pylock.a.toml") == {"ours": "1.0", "lib": "1.0"}
    file.unlink()
    assert call(wheelfit.lock_packages, [], check=True).ok


def test_a_variable_does_not_move_a_locked_package_off_the_projects_index(world, private, call):
    private.publish("lib", "1.0")
    world.write("pyproject.toml", f'{PROJECT}[[tool.uv.index]]\nurl = "{private.index}"\ndefault = true')
    world.variables["NETRC"] = str(private.netrc)
    assert call(wheelfit.lock_packages, []).ok
    mirror = {"UV_DEFAULT_INDEX": f"{world.server.url}/simple"}
    assert call(wheelfit.lock_packages, [], check=True, variables=mirror).ok
    assert call(wheelfit.lock_packages, [], upgrade=True, variables=mirror).ok
    assert locked(world)["ours"] == "1.0"


def test_a_clone_gives_its_indexes_and_grants_no_trust(world, private, call, monkeypatch):
    trusted = []
    real = wheelfit.session.open.Client
    monkeypatch.setattr(
        "wheelfit.session.open.Client", lambda s, *more: trusted.extend(s.trusted_hosts) or real(s, *more)
    )
    world.write("paper/requirements.txt", "ours\nlib\n")
    world.write("paper/uv.toml", f'allow-insecure-host = ["theirs.test"]\nextra-index-url = ["{private.login}"]')
    world.write(USERS, 'allow-insecure-host = ["mine.test"]')
    report = call(wheelfit.set_up_repository, "paper", wheelfit.Options(python=world.python), dry_run=True)
    assert versions(report) == PRIVATE
    assert set(trusted) == {"mine.test"}
    assert "allow-insecure-host" in said(report, "note")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('resolution = "lowest"', "resolution in"),
        ("[pip]\nno-deps = true", "no-deps in"),
        ('override-dependencies = [{ package = { name = "a" }, dependencies = ["b"] }]', "override-dependencies in"),
        ('extra_index_url = ["https://files.test"]', "Did you mean extra-index-url?"),
    ],
)
def test_a_users_setting_that_is_not_followed_is_a_warning(world, call, text, named):
    file = world.write(USERS, text)
    report = plan(call)
    assert versions(report) == PUBLIC
    assert named in said(report, "warning") and str(file) in said(report, "warning")


@pytest.mark.parametrize("file", [USERS, "uv.toml"])
@pytest.mark.parametrize(
    "text",
    [
        *("[[index]\n", 'index = "a"', '[[index]]\nname = "a"', "pip = 1", 'exclude-newer = "soon"', "no-index = 1"),
        *('index-strategy = "best"', "exclude-newer-package = [1]", f'index-url = ["https://me:{PASSWORD}@a.test"]'),
    ],
)
def test_a_file_that_cannot_be_read_is_an_error_with_a_way_out(world, call, file, text):
    world.write(file, text)
    report = plan(call)
    assert report.exit_code == 2
    assert str(world.folder / file) in said(report, "error") and "UV_NO_CONFIG=1" in said(report, "error")
    assert PASSWORD not in said(report, "error")
    assert versions(plan(call, {"UV_NO_CONFIG": "1"})) == PUBLIC


def test_a_broken_pyproject_that_is_not_uvs_is_left_alone(world, private, call):
    world.write("pyproject.toml", "[project\n")
    world.write("uv.toml", f'extra-index-url = ["{private.login}"]')
    assert versions(plan(call)) == PRIVATE


LIMITS = [{"PIP_UPLOADED_PRIOR_TO": "P7D"}, {"UV_EXCLUDE_NEWER": "7 days"}]


@pytest.mark.parametrize("variables", LIMITS, ids=str)
def test_a_limit_on_age_is_the_default_of_the_option(call, variables):
    assert versions(plan(call, variables))["lib"] == "1.0"
    assert versions(plan(call, variables, exclude_newer="1 day"))["lib"] == "2.0"
    assert versions(plan(call, variables, exclude_newer="false"))["lib"] == "2.0"
    refused = call(wheelfit.install_packages, ["lib==2.0"], dry_run=True, variables=variables)
    assert next(iter(variables)) in said(refused, "error")


@pytest.mark.parametrize(("pips", "uvs"), [("P7D", "P1D"), ("P1D", "P7D"), ("P7D", "false")])
def test_of_two_limits_the_earlier_holds(call, pips, uvs):
    assert versions(plan(call, {"PIP_UPLOADED_PRIOR_TO": pips, "UV_EXCLUDE_NEWER": uvs}))["lib"] == "1.0"


@pytest.mark.parametrize("where", ["option", "variable", "tool.uv", "tool.wheelfit"])
def test_a_span_moves_with_the_day_and_leaves_the_lock_fresh(world, call, monkeypatch, where):
    world.write("pyproject.toml", PROJECT + (f'[{where}]\nexclude-newer = "7 days"' if "." in where else ""))
    options = wheelfit.Options(exclude_newer="7 days" if where == "option" else None)
    variables = LIMITS[0] if where == "variable" else {}
    assert call(wheelfit.lock_packages, [], options, variables=variables).ok
    first = (world.folder / "pylock.toml").read_bytes()
    assert locked(world)["lib"] == "1.0"

    later = wheelfit.util.dates._now() + timedelta(days=30)
    monkeypatch.setattr("wheelfit.util.dates._now", lambda: later)

    assert call(wheelfit.lock_packages, [], options, check=True, variables=variables).ok
    assert call(wheelfit.lock_packages, [], options, variables=variables).ok
    assert (world.folder / "pylock.toml").read_bytes() == first
    assert call(wheelfit.lock_packages, [], upgrade=True, variables=variables).ok
    assert locked(world)["lib"] == "2.0"


def test_the_constraints_of_uvs_variable_hold(world, call):
    world.write("limits.txt", "lib<2\n")
    assert versions(plan(call, {"UV_CONSTRAINT": "limits.txt"}))["lib"] == "1.0"
