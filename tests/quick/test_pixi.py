"""pixi's tables."""

import pytest

from tests.quick.readers import reading_machine, warnings  # noqa: F401
from tests.support.folder_index import publish

WORKSPACE = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
FEATURES = """\
[dependencies]
a = "1.0.*"
[feature.new.pypi-dependencies]
b = "==2.5"
[feature.old.dependencies]
c = "<1"
[environments]
both = ["new", "old"]
alone = { features = ["new"], no-default-feature = true }
"""


def test_the_pins_under_tool_pixi_narrow_the_projects(machine):
    text = '[project]\nname = "paper"\ndependencies = ["a", "b"]\n[tool.pixi.dependencies]\na = "1.2.*"\n'
    text += '[tool.pixi.pypi-dependencies]\nb = "<2"\nc = { version = "==1.0" }\n'
    assert machine.plan("pyproject.toml", text) == {"a": "1.2.5", "b": "1.3", "c": "1.0"}


def test_a_target_takes_the_place_of_the_general_entry(machine):
    text = WORKSPACE + '[dependencies]\na = "1.0"\nb = { version = "1.1.*", build = "py*" }\n'
    text += '[target.linux-64.dependencies]\na = "2.*"\n[target.win.pypi-dependencies]\nc = "*"\n'
    assert machine.plan("pixi.toml", text) == {"a": "2.5", "b": "1.1"}


def test_named_platforms_and_wildcards(machine):
    text = '[workspace]\nplatforms = [{ name = "gpu", platform = "linux-64", cuda = "12" }, "linux-64"]\n'
    text += '[target."g*".dependencies]\na = "1.0"\n[target.linux-64.dependencies]\nb = "1.1"\n'
    result = machine.read("pixi.toml", text + 'c = { version = "*", when = "__cuda" }\n')
    assert result.plan == {"a": "1.0", "b": "1.1"}
    assert "the first is taken" in warnings(result) and "c (pixi.toml:7)" in warnings(result)


@pytest.mark.parametrize(
    ("words", "plan"),
    [
        ((), {"a": "1.0.5"}),
        (("--group", "old"), {"a": "1.0.5", "c": "0.9"}),
        (("--group", "both"), {"a": "1.0.5", "b": "2.5", "c": "0.9"}),
        (("--group", "alone"), {"b": "2.5"}),
    ],
)
def test_features_and_environments(machine, words, plan):
    assert machine.plan("pixi.toml", WORKSPACE + FEATURES, *words) == plan


def test_the_default_environment_takes_its_extras_and_groups(machine):
    text = '[project]\nname = "paper"\noptional-dependencies = { x = ["a<1"], y = ["c"] }\n'
    text += '[dependency-groups]\ntest = ["b<1"]\n[tool.pixi.environments]\ndefault = ["x", "test"]\n'
    assert machine.plan("pyproject.toml", text) == {"a": "0.9", "b": "0.9"}


def test_indexes_overrides_and_constraints(machine, tmp_path):
    machine.indexes.publish("app", "1.0", ["c>=3", "d"])
    for version in ("1", "2"):
        machine.indexes.publish("d", version)
    corp, other = publish(tmp_path / "corp", "a", "0.1"), publish(tmp_path / "other", "b", "0.2")
    text = (
        WORKSPACE + f'[pypi-dependencies]\napp = "*"\na = "*"\nb = {{ index = "{other}" }}\n[constraints]\nd = "<2"\n'
    )
    text += f'[pypi-options]\nextra-index-urls = ["{corp}"]\ndependency-overrides = {{ c = "==1.0" }}\n'
    assert machine.plan("pixi.toml", text) == {"app": "1.0", "a": "0.1", "b": "0.2", "c": "1.0", "d": "1"}


def test_only_condas_packages_give_way(machine):
    result = machine.read("pixi.toml", WORKSPACE + '[dependencies]\na = "1.4.*"\nffmpeg = "*"\n')
    assert result.plan == {"a": "1.3"} and "pixi.toml:5" in warnings(result) and "pixi.toml:6" in warnings(result)
    assert machine.read("pixi.toml", WORKSPACE + '[pypi-dependencies]\na = "==1.4"\n').code == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[dependencies]\na = ">>1"\n', "pixi.toml:5"),
        ('[pypi-dependencies]\na = "1.0"\n', "pixi.toml:5"),
        ('[pypi-dependencies]\na = { versoin = "==1" }\n', "pypi-dependencies.a.versoin"),
        ('[target.linux64.dependencies]\na = "*"\n', "target.linux64"),
        ('[pypi-options]\nextra-index-url = ["x"]\n', "Did you mean extra-index-urls?"),
        ('[environments]\ndefault = ["gone"]\n', "feature, extra or group gone"),
    ],
)
def test_what_cannot_be_read_names_its_place(machine, text, said):
    assert said in machine.refusal("pixi.toml", WORKSPACE + text)
