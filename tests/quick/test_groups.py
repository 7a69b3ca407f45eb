"""A lock's extras and groups: what is recorded, what ``sync`` and ``export`` choose, and ``add`` and ``remove``."""

import json
import shlex

import pytest
import tomli_w
from packaging.pylock import Pylock

from wheelfit.target.describe import markers_for
from wheelfit.text import parse_toml

HEAD = '[project]\nname = "mine"\nversion = "1"\n'
PROJECT = f"""{HEAD}dependencies = ["app"]
[project.optional-dependencies]
train = ["trainer"]
all = ["mine[train]", "app[fast]"]
[dependency-groups]
dev = ["tester", "lib", {{ include-group = "Style_Checks" }}]
Style_Checks = ["linter"]
"""
BASE = {"app", "lib"}
DEV = {"tester", "plugin", "linter"}
TRAIN = {"trainer", "plugin"}
NAMED = ("pyproject.toml", "--extra", "train", "--group", "dev")


@pytest.fixture
def machine(machine_with):
    machine = machine_with()
    publish = machine.indexes.publish
    publish("app", "1.0", ["lib", "speedup; extra == 'fast'"], extras=["fast"])
    publish("tester", "1.0", ["plugin"])
    publish("trainer", "1.0", ["plugin"])
    for name in ("lib", "plugin", "linter", "speedup", "more"):
        publish(name, "1.0")
    write(machine, PROJECT)
    return machine


def write(machine, text, name="pyproject.toml"):
    (machine.folder / name).write_text(text)


def run(machine, *words, code=0):
    result = machine.wheelfit(*words)
    assert result.code == code, result.said
    return result


def document(machine, name="pylock.toml"):
    return parse_toml((machine.folder / name).read_text())


def locked(machine, name="pylock.toml"):
    return {package["name"] for package in document(machine, name)["packages"]}


def installed(machine):
    return {path.name.partition("-")[0] for path in machine.site.glob("*.dist-info")}


def state(machine):
    return {path.name: path.read_bytes() for path in machine.folder.glob("*.toml")}, installed(machine)


def in_the_step(machine):
    return set(json.loads((machine.folder / "docker/lock.json").read_text())["packages"])


def follow(machine, result):
    [command] = [finding["command"] for finding in result.json["findings"] if finding["command"]]
    return run(machine, *shlex.split(command)[1:])


def test_the_record_is_that_of_pep_751(machine):
    run(machine, "lock", *NAMED, "--extra", "all")
    values = document(machine)
    assert (values["extras"], values["dependency-groups"]) == (["all", "train"], ["dev"])
    assert values["tool"]["wheelfit"]["format"] == 2
    assert not set(values["default-groups"]) & set(values["dependency-groups"])

    def selected(**sections):
        chosen = Pylock.from_dict(values).select(environment=markers_for("3.10.14", "linux", "x86_64"), **sections)
        return {package.name for package, _ in chosen}

    assert selected() == BASE | DEV | TRAIN | {"speedup"}
    assert selected(dependency_groups=[]) == BASE
    assert selected(dependency_groups=["dev"]) == BASE | DEV
    assert selected(dependency_groups=[], extras=["train"]) == BASE | TRAIN
    assert selected(dependency_groups=[], extras=["all"]) == BASE | TRAIN | {"speedup"}


def test_a_plain_lock_has_every_section_and_a_plain_sync_takes_dev(machine):
    run(machine, "lock")
    assert locked(machine) == BASE | DEV | TRAIN | {"speedup"}
    assert not run(machine, "lock").json["lock"]["written"]
    run(machine, "sync", "--locked")
    assert installed(machine) == BASE | DEV
    run(machine, "sync", "--extra", "train", "--no-group", "dev", "--group", "style.checks", "--exact")
    assert installed(machine) == BASE | TRAIN | {"linter"}
    run(machine, "export", "dockerfile")
    assert in_the_step(machine) == BASE


def test_such_a_lock_follows_the_project(machine):
    run(machine, "lock")
    write(machine, PROJECT.replace("all = ", "rest = ") + 'docs = ["more"]\n[tool.uv]\ndefault-groups = ["docs"]')
    run(machine, "lock", "--check", code=1)
    run(machine, "lock")
    assert document(machine)["extras"] == ["rest", "train"]
    assert set(run(machine, "sync", "--locked").plan) == BASE | {"more"}
    run(machine, "export", "uv", "--write")
    assert not run(machine, "lock").json["lock"]["written"]


def test_a_lock_that_was_made_without_them_does_not_grow(machine):
    write(machine, f'{HEAD}dependencies = ["app"]')
    run(machine, "lock")
    write(machine, PROJECT)
    run(machine, "lock", "--check")
    assert not run(machine, "lock").json["lock"]["written"]


@pytest.mark.parametrize(
    ("old", "new", "left_out", "expected"),
    [
        ('["trainer"]', '["absent"]', "the extra all and the extra train", BASE | DEV),
        ('["linter"]', '["lib>=2"]', "the group dev and the group style-checks", BASE | TRAIN | {"speedup"}),
        ('["trainer"]', '["x >"]', "the extra all, the extra train and the group style-checks", BASE | DEV),
        ('["linter"]', '["x >"]', "the group dev", BASE),
    ],
)
def test_a_section_that_nobody_named_does_not_make_lock_fail(machine, old, new, left_out, expected):
    write(machine, PROJECT.replace(old, new))
    assert left_out in run(machine, "lock").said
    assert locked(machine) == expected
    again = run(machine, "lock")
    assert not again.json["lock"]["written"] and not again.causes("warning")
    assert machine.wheelfit("lock", "--extra", "train", "--group", "dev").code in (1, 2)


def test_a_section_that_the_lock_has_is_not_given_up(machine):
    run(machine, "lock")
    write(machine, PROJECT.replace('["trainer"]', '["absent"]') + 'docs = ["more"]')
    before = state(machine)
    run(machine, "lock", code=1)
    assert state(machine) == before


def test_a_section_that_nobody_named_does_not_move_torch(machine_with):
    machine = machine_with(stocked=True)
    run(machine, "install", "torch==2.4.0", "--no-check")
    write(machine, f'{HEAD}dependencies = ["torch"]\noptional-dependencies.old = ["torch==2.1.2"]')
    assert "does without the extra old" in run(machine, "lock", "--no-check").said
    assert document(machine)["tool"]["wheelfit"]["target"]["torch"].startswith("2.4.0")


def test_sections_that_exclude_each_other_must_be_named(machine):
    write(machine, PROJECT + '[tool.uv]\nconflicts = [[{ extra = "train" }, { extra = "all" }]]')
    run(machine, "lock")
    assert locked(machine) == BASE | DEV


def test_a_lock_with_no_section_has_no_trace_of_them(machine):
    write(machine, f'{HEAD}dependencies = ["app"]')
    run(machine, "lock")
    values = document(machine)
    assert list(values) == ["lock-version", "created-by", "requires-python", "environments", "packages", "tool"]
    assert values["tool"]["wheelfit"]["format"] == 1
    assert list(values["tool"]["wheelfit"]["inputs"]) == ["files", "needs"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", BASE | DEV | TRAIN),
        ("--no-group dev", BASE | TRAIN),
        ("--no-extra Train", BASE | DEV),
        ("--no-group dev --no-extra train", BASE),
        ("--group dev --no-group dev", BASE | TRAIN),
        ("--no-group style-checks", BASE | DEV | TRAIN),
    ],
)
def test_what_was_named_is_installed_unless_it_is_left_out(machine, words, expected):
    run(machine, "lock", *NAMED)
    run(machine, "sync", "--locked", *words.split())
    assert installed(machine) == expected
    lines = run(machine, "export", "requirements", *words.split()).json["text"].splitlines()
    assert {line.split()[0] for line in lines} - {"#"} == expected


def test_exact_and_the_proof_follow_the_selection(machine):
    run(machine, "lock", *NAMED)
    assert {check["package"] for check in run(machine, "sync").json["checks"]} >= {"tester", "lib"}
    report = run(machine, "sync", "--no-group", "dev", "--exact")
    assert report.plan == {"tester": None, "linter": None}
    assert {check["package"] for check in report.json["checks"]} == {"app", "trainer"}


def test_an_installed_extra_that_a_sync_would_break_is_named(machine):
    machine.have("trainer", "0.9", ["lib<1"])
    machine.have("lib", "0.9")
    run(machine, "lock")
    assert "Sync with --extra all, which has trainer" in run(machine, "sync", code=1).said
    run(machine, "sync", "--extra", "all")


def test_the_step_takes_a_group_only_if_asked(machine):
    run(machine, "lock", *NAMED)
    assert "--group dev" in run(machine, "export", "dockerfile").said
    assert in_the_step(machine) == BASE | TRAIN
    assert "tester" not in (machine.folder / "docker/lock.json").read_text()
    run(machine, "export", "dockerfile", "--group", "dev", "--no-extra", "train")
    assert in_the_step(machine) == BASE | DEV


def test_a_mirror_has_every_section(machine):
    run(machine, "lock", "pyproject.toml", "--group", "dev")
    run(machine, "add", "more", "--extra", "gpu")
    assert set(run(machine, "mirror", "copy").plan) == BASE | DEV | {"more"}


@pytest.mark.parametrize("command", [["sync"], ["export", "dockerfile"]])
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--group dve", "has no group dve. It has dev."),
        ("--no-group docs", "has no group docs. It has dev."),
        ("--extra trian", "It has train. Did you mean train?"),
        ("--extra dev", "has no extra dev"),
    ],
)
def test_an_unknown_section_is_refused(machine, command, words, said):
    run(machine, "lock", *NAMED)
    before = state(machine)
    assert said in run(machine, *command, *words.split(), code=2).said
    assert state(machine) == before and not (machine.folder / "docker").exists()


def test_a_name_that_no_marker_could_hold_is_not_locked(machine):
    write(machine, f"""{PROJECT}"it's" = ["more"]""")
    before = state(machine)
    for words in (["lock"], ["add", "more"]):
        assert "takes letters" in run(machine, *words, "--group", "it's", code=2).said
    assert state(machine) == before
    run(machine, "lock")
    assert document(machine)["dependency-groups"] == ["dev", "style-checks"]


def test_a_section_that_only_the_project_has_can_be_locked_as_advised(machine):
    run(machine, "lock", *NAMED)
    follow(machine, run(machine, "sync", "--extra", "all", code=2))
    run(machine, "sync", "--extra", "all")
    assert installed(machine) == BASE | DEV | TRAIN | {"speedup"}


def test_moving_a_requirement_between_sections_makes_the_lock_stale(machine):
    run(machine, "lock", *NAMED)
    write(machine, PROJECT.replace('["app"]', '["app", "tester"]').replace('["tester", ', "["))
    assert "tester in the group dev" in run(machine, "lock", "--check", code=1).said


def test_an_override_stays_in_its_section(machine):
    write(machine, f'{PROJECT}[tool.uv]\noverride-dependencies = ["linter==1.0", "speedup==1.0"]')
    run(machine, "lock", *NAMED, "--extra", "all", "--override", "tester==1.0")
    run(machine, "sync", "--no-group", "dev", "--no-extra", "all")
    assert installed(machine) == BASE | TRAIN


def test_torch_can_be_in_an_extra(machine_with):
    machine = machine_with(stocked=True)
    machine.indexes.publish("app", "1.0")
    write(machine, f'{HEAD}dependencies = ["app"]\noptional-dependencies.ops = ["mmcv"]')
    run(machine, "lock", "pyproject.toml", "--extra", "ops", "--no-check")
    assert "torch" in locked(machine)
    assert run(machine, "sync", "--no-extra", "ops").plan == {"app": "1.0"}


def test_poetrys_groups_are_recorded_too(machine):
    tables = '[tool.poetry]\nname = "mine"\nversion = "1"\n[tool.poetry.dependencies]\napp = "*"\n'
    write(machine, f'{tables}[tool.poetry.group.test.dependencies]\ntester = "*"\n')
    run(machine, "lock", "--group", "test")
    run(machine, "sync", "--no-group", "test")
    assert installed(machine) == BASE


def test_a_lock_of_format_1_with_a_group_is_fresh_and_installs_as_it_did(machine):
    run(machine, "lock", *NAMED)
    values = document(machine)
    own = values["tool"]["wheelfit"]
    own["format"] = 1
    for table in (values, own["inputs"], *values["packages"]):
        for key in ("dependency-groups", "default-groups", "marker", "defaults", "optional"):
            table.pop(key, None)
    del values["extras"]
    write(machine, tomli_w.dumps(values), "pylock.toml")

    run(machine, "lock", "--check")
    run(machine, "sync", "--locked", "--group", "dev")
    assert installed(machine) == BASE | DEV | TRAIN
    assert "so the step has all" in run(machine, "export", "dockerfile").said
    follow(machine, run(machine, "sync", "--no-group", "dev", code=2))
    run(machine, "sync", "--no-group", "dev", "--exact")
    assert installed(machine) == BASE | TRAIN


def test_another_tools_lock_is_chosen_from_by_its_markers(machine):
    run(machine, "lock", *NAMED)
    values = document(machine) | {"created-by": "other", "dependency-groups": ["default", "dev"]}
    del values["tool"]
    for package in values["packages"]:
        first_clause = package.get("marker", "'default' in dependency_groups").partition(" or 'default'")[0]
        package["marker"] = first_clause
    write(machine, tomli_w.dumps(values), "pylock.toml")

    assert set(run(machine, "sync", "--dry-run").plan) == BASE
    assert set(run(machine, "sync", "--dry-run", "--group", "dev").plan) == BASE | DEV
    assert "It has default and dev" in run(machine, "sync", "--group", "docs", code=2).said
    run(machine, "export", "dockerfile", "--extra", "train")
    assert in_the_step(machine) == BASE | TRAIN
    assert set(run(machine, "mirror", "copy").plan) == BASE | DEV | TRAIN


TARGETS = """
[tool.wheelfit.targets.laptop]
python-version = "3.10"
{laptop}
[tool.wheelfit.targets.server]
python-version = "3.11"
{server}
"""


def test_add_affects_only_the_targets_that_have_the_section(machine):
    write(machine, PROJECT + TARGETS.format(laptop='group = "dev"', server='extra = "train"'))
    run(machine, "lock")
    server = (machine.folder / "pylock.server.toml").read_bytes()
    run(machine, "add", "more", "--group", "dev")
    assert (machine.folder / "pylock.server.toml").read_bytes() == server
    assert "more" in installed(machine)

    assert "Only pylock.server.toml has the extra train" in run(machine, "add", "speedup", "--extra", "train").said
    assert locked(machine, "pylock.server.toml") == BASE | TRAIN | {"speedup"}
    assert locked(machine, "pylock.laptop.toml") == installed(machine) == BASE | DEV | {"more"}
    run(machine, "lock", "--check")


def test_a_section_that_no_target_has_goes_to_this_machines(machine):
    write(machine, f'{HEAD}dependencies = ["app"]' + TARGETS.format(laptop="", server=""))
    run(machine, "add", "more", "--extra", "gpu")
    run(machine, "add", "linter", "--group", "dev")
    assert locked(machine, "pylock.laptop.toml") == installed(machine) == BASE | {"more", "linter"}
    assert locked(machine, "pylock.server.toml") == BASE
    run(machine, "lock", "--check")


def test_what_add_puts_in_a_section_stays_out_of_the_image(machine):
    write(machine, f'{HEAD}dependencies = ["app"]')
    run(machine, "lock")
    run(machine, "add", "more", "--extra", "gpu")
    run(machine, "add", "linter", "--group", "dev")
    run(machine, "export", "dockerfile")
    assert in_the_step(machine) == BASE
    assert run(machine, "sync", "--exact", "--locked").plan == {"more": None}


@pytest.mark.parametrize(
    ("words", "gone"),
    [
        ("tester --group dev", {"tester"}),
        ("App", {"app"}),
        ("lib --group dev", set()),
        ("linter --group style_checks", {"linter"}),
        ("trainer --extra train", {"trainer"}),
    ],
)
def test_remove_takes_out_what_nothing_else_in_the_lock_needs(machine, words, gone):
    machine.have("stray", "1.0")
    run(machine, "lock", *NAMED)
    run(machine, "sync")
    assert run(machine, "remove", *words.split()).plan == dict.fromkeys(gone)
    assert installed(machine) - {"stray"} == locked(machine) == (BASE | DEV | TRAIN) - gone
    run(machine, "lock", "--check")


def test_remove_reverses_add_and_can_be_undone(machine):
    write(machine, f'{HEAD}dependencies = [\n    "app",  # ours\n]\n')
    run(machine, "lock")
    run(machine, "sync")
    before = state(machine)
    run(machine, "add", "tester")
    assert run(machine, "remove", "tester").plan == {"tester": None, "plugin": None}
    assert state(machine) == before
    run(machine, "undo")
    assert installed(machine) == BASE | {"tester", "plugin"}


def test_an_extra_that_is_not_installed_keeps_nothing_from_being_removed(machine):
    write(machine, f'{HEAD}dependencies = ["app"]\noptional-dependencies.fast = ["app[fast]"]')
    run(machine, "lock")
    run(machine, "sync")
    assert run(machine, "remove", "app").plan == dict.fromkeys(BASE)
    assert locked(machine) == BASE | {"speedup"}


def test_the_last_requirement_can_be_removed(machine):
    write(machine, HEAD)
    run(machine, "add", "app")
    run(machine, "remove", "app")
    assert installed(machine) == locked(machine) == set()
    run(machine, "sync", "--locked")


@pytest.mark.parametrize("how", ["was there before", "was asked for", "is needed by another"])
def test_remove_leaves_a_dependency_that(machine, how):
    write(machine, f'{HEAD}dependencies = ["app"]')
    if how == "was there before":
        machine.have("plugin", "1.0")
    if how == "was asked for":
        run(machine, "install", "plugin")
    run(machine, "add", "tester")
    if how == "is needed by another":
        run(machine, "install", "trainer")
    result = run(machine, "remove", "tester")
    assert result.plan == {"tester": None} and "plugin" in result.said


def test_a_remove_that_fails_changes_nothing(machine):
    machine.indexes.publish("sloppy", "1.0", files={"sloppy.py": "import os\nimport more"})
    write(machine, f'{HEAD}dependencies = ["app", "more"]')
    run(machine, "add", "sloppy")
    before = state(machine)
    run(machine, "remove", "app", "--dry-run")
    for words in (["absent"], ["app", "absent"], ["app", "--group", "dev"], ["a b"], []):
        run(machine, "remove", *words, code=2)
    (machine.site / "sloppy.py").write_text("raise RuntimeError")
    run(machine, "remove", "app", code=1)
    assert state(machine) == before


def test_remove_says_where_a_package_is(machine):
    follow(machine, run(machine, "remove", "tester", code=2))
    assert "tester" not in (machine.folder / "pyproject.toml").read_text()
