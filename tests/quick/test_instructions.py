"""``setup`` takes what a repository's main instructions need, and lists the rest with the option that adds each."""

import shlex
from pathlib import Path
from textwrap import dedent

import pytest

from wheelfit.build.git import GitRepository
from wheelfit.catalog.load import load_catalog
from wheelfit.network.urls import repository_name
from wheelfit.options import Options
from wheelfit.survey.accelerators import is_for_other_hardware, kind_of
from wheelfit.survey.survey import Survey

PROJECT = """
    [project]
    name = "paper-code"
    dependencies = ["base"]
    [project.optional-dependencies]
    train = ["trainer"]
    serve = ["server"]
    dev = ["linter"]
    cpu = ["on-cpu"]
    cu118 = ["on-old"]
    cu128 = ["on-new"]
    rocm = ["on-amd"]
    [tool.uv]
    package = false
"""


@pytest.fixture
def machine(machine_with):
    machine = machine_with()
    for name in ("base", "trainer", "server", "linter", "on-cpu", "on-old", "on-new", "on-amd"):
        machine.indexes.publish(name, "1.0")
    machine.indexes.publish("server", "2.0")
    return machine


def write(files):
    for name, text in files.items():
        path = Path("repo", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"))


def plan(machine, *options, code=0):
    result = machine.wheelfit("setup", "repo", "--python", machine.prefix, "--dry-run", *options)
    assert result.code == code, result.said
    return result


def advised(machine, result, words):
    """Return the plan of the command that the finding with some words advises."""
    line = next(finding["command"] for finding in result.json["findings"] if words in finding["message"])
    return machine.wheelfit(*shlex.split(line)[1:], "--dry-run").plan


@pytest.mark.parametrize(
    ("readme", "expected"),
    [
        ('pip install -e ".[train]"', {"trainer"}),
        ("pip install 'Paper_Code[train, serve]>=1'", {"trainer", "server"}),
        ("uv sync --extra train --extra=serve", {"trainer", "server"}),
        ("poetry install -E train", {"trainer"}),
        ("FORCE_CUDA=1 uv run pip install --editable=.[train,dev]", {"trainer"}),
        ("uv sync --all-extras", {"trainer", "server", "on-cpu"}),
        ("1. Install\n```\npip install -e .\n```\n2. For training\n```\npip install -e .[train]\n```", {"trainer"}),
        ("```\npip install .\n# with a server\npip install .[serve]\n```", set()),
        ("## Install\n`pip install .[train]`\n## Serving\n`pip install .[serve]`", {"trainer"}),
        ("pip install .[gone]", set()),
    ],
)
def test_the_extras_of_the_main_instructions(machine, readme, expected):
    write({"pyproject.toml": PROJECT, "README.md": readme})
    assert set(plan(machine).plan) == {"base", *expected}


def test_an_extra_that_is_left_out_is_added_by_the_advice(machine):
    write({"pyproject.toml": PROJECT, "README.md": "pip install .[train]\npip install .[serve]  # optional"})
    assert set(advised(machine, plan(machine), "--extra serve (repo/README.md:2)")) == {"base", "trainer", "server"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "on-cpu"),
        (["--gpu", "RTX 3090"], "on-old"),
        (["--gpu", "RTX 5090"], "on-new"),
        (["--gpu", "RTX 3090", "--torch-backend", "cu128"], "on-new"),
        (["--gpu", "RTX 3090", "--extra", "rocm"], "on-amd"),
    ],
)
def test_of_alternative_extras_the_one_for_this_machine(machine, options, expected):
    write({"pyproject.toml": PROJECT, "README.md": "uv sync --extra cu118\nuv sync --extra cpu"})
    assert set(plan(machine, *options).plan) == {"base", expected}


@pytest.mark.parametrize(
    "aside",
    [
        "### Serving (optional)\n```sh\npip install server==1.0\n```",
        "***For serving (Optional)***\n\nRun this:\n```\npip install server==1.0\n```",
        "If you want to serve it:\n\n    pip install server==1.0",
        "```\n# optional: serving\npip install server==1.0\n```",
        "<details><summary>Optional</summary>\n\n`pip install server==1.0`\n</details>",
        "## Demo\n#### Launch a worker\n```\npip install server==1.0\n```",
        "Demo\n----\n\n    pip install server==1.0",
    ],
)
def test_an_optional_section_is_left_out_and_its_option_adds_it(machine, aside):
    readme = f"# Paper\n## Installation\n```\npip install base\n```\n{aside}\n"
    write({"README.md": readme, "main.py": "import base", "worker/serve.py": "import server"})
    result = plan(machine)
    assert result.plan == {"base": "1.0"}
    assert advised(machine, result, "--with server") == {"base": "1.0", "server": "1.0"}


def test_what_the_main_entry_point_imports_is_not_optional(machine):
    write({"README.md": "pip install base\npip install server==1.0  # optional", "main.py": "import base, server"})
    assert plan(machine).plan == {"base": "1.0", "server": "1.0"}


def test_a_url_of_the_readme_is_taken_only_by_its_option(machine):
    url = "http://index.test/files/server-1.0-py3-none-any.whl"
    write({"README.md": f"pip install base\npip install {url}", "main.py": "import base"})
    result = plan(machine)
    assert result.plan == {"base": "1.0"}
    assert advised(machine, result, url) == {"base": "1.0", "server": "1.0"}


def test_a_well_known_package_is_taken_although_no_code_imports_it(machine):
    machine.indexes.publish("sentencepiece", "1.0")
    write({"README.md": "pip install base sentencepiece server", "main.py": "import base"})
    assert set(plan(machine).plan) == {"base", "sentencepiece"}


def test_a_command_that_is_commented_out_is_not_read(machine):
    write({"README.md": "pip install base\n<!--\npip install server\n-->", "a/b.py": "import base, server"})
    assert "--with" not in plan(machine).said and plan(machine).plan == {"base": "1.0"}


@pytest.mark.parametrize(
    ("command", "is_noted"),
    [
        ("pip install server==latest+torch1.6.0+cu101", False),
        ("pip install server --progress-bar off --upgrade-strategy eager > log", False),
        ("pip\u00a0install \u201cserver>1\u201d", False),
        ("pip install server=={version}", True),
        ("pip install server=2", True),
        ("pip install server ${MORE} <package> some-1.0-py3-none-any.whl", True),
        ("pip install server\nRUN pip install 'unclosed", True),
    ],
)
def test_a_hint_that_cannot_be_read_is_a_note(machine, command, is_noted):
    write({"Dockerfile": f"RUN {command}", "main.py": "import server"})
    result = plan(machine)
    assert result.plan == {"server": "2.0"} and "--with" not in result.said
    assert ("Could not follow" in result.said) is is_noted


def test_a_hint_that_cannot_be_met_sinks_only_a_program_that_needs_it(machine):
    machine.indexes.publish("fast", "1.0", ["base>5"])
    write({"README.md": "pip install base fast", "main.py": "import base", "other/speed.py": "import fast"})
    result = plan(machine)
    assert result.plan == {"base": "1.0"} and "Left out fast, which only repo/README.md:1 asks for" in result.said
    plan(machine, "--with", "fast", code=1)
    write({"main.py": "import base, fast"})
    plan(machine, code=1)


def test_skip_takes_the_name_of_a_package_or_an_extra(machine):
    machine.indexes.publish("base", "2.0", ["server"])
    write({"pyproject.toml": PROJECT, "README.md": "pip install .[train,serve]"})
    assert set(plan(machine, "--skip", "Server").plan) == {"base", "trainer"}
    assert set(plan(machine, "--skip", "train").plan) == {"base", "server"}
    assert "Did you mean trainer?" in plan(machine, "--skip", "trainor", code=2).said


def test_a_lock_remembers_what_was_skipped_and_added(machine, monkeypatch):
    write({"requirements.txt": "base\ntrainer", "README.md": "pip install server  # optional"})
    words = ("--skip", "trainer", "--with", "server", "-o", "repo/pylock.toml", "--no-check")
    assert machine.wheelfit("lock", "-r", "repo", *words).code == 0
    monkeypatch.chdir("repo")
    assert machine.wheelfit("lock", "--check").code == 0
    assert set(machine.wheelfit("sync", "--dry-run").plan) == {"base", "server"}


def test_a_lock_does_not_make_the_instructions_extras_optional(machine):
    write({"pyproject.toml": PROJECT, "README.md": "pip install .[train]"})
    assert machine.wheelfit("lock", "-r", "repo", "--no-check").code == 0
    assert set(machine.wheelfit("sync", "--dry-run").plan) == {"base", "trainer"}


def test_a_file_that_gathers_others_gives_only_those_for_running(machine):
    parts = {"requirements/runtime.txt": "base", "requirements/tests.txt": "linter"}
    write({"requirements.txt": "-r requirements/runtime.txt\n-r requirements/tests.txt\n", **parts})
    result = plan(machine)
    assert set(result.plan) == {"base"}
    assert set(advised(machine, result, "--with repo/requirements/tests.txt")) == {"base", "linter"}


def test_a_file_that_the_instructions_name_is_read_wherever_it_lies(machine):
    write({"README.md": "pip install -r envs/packages.txt", "envs/packages.txt": "base"})
    assert set(plan(machine).plan) == {"base"}


def extension(folder, name):
    setup = f"from torch.utils.cpp_extension import CppExtension\nsetup(name='{name}')"
    return {f"{folder}/setup.py": setup, f"{folder}/ops.cpp": ""}


def test_only_the_extensions_that_are_asked_for_or_imported_are_compiled(machine):
    readme = """
        ## Installation
        ```
        cd libs/asked
        # as usual
        ARCHS="7.5 8.0" python setup.py install
        cd ../made && sh make.sh
        ```
        ## Model zoo
        ```
        cd libs/faster && python setup.py install
        ```
    """
    names = ("asked", "made", "listed", "imported", "guarded", "faster", "unused")
    for name in names:
        write(extension(f"libs/{name}", name))
    main = "import imported\ntry:\n    import guarded, faster\nexcept ImportError:\n    pass"
    write({"README.md": readme, "requirements.txt": "./libs/listed", "main.py": main, "side/x.py": "import unused"})
    write({"templates/pyproject.toml": "name = {{ name }}"})

    def compiled(**options):
        return {project.name for project in Survey(Path("repo"), load_catalog(), Options(**options)).projects}

    assert compiled() == set(names) - {"faster", "unused"}
    assert compiled(include=["libs/faster"], skip=["made"]) == set(names) - {"made", "unused"}


def test_a_script_that_the_readme_does_not_mention_is_optional(machine):
    scripts = {"install.sh": "pip install trainer", "scripts/setup_web.sh": "pip install server"}
    write({"README.md": "pip install base\nbash install.sh", "main.py": "import base", **scripts})
    write({"other/code.py": "import trainer, server"})
    assert set(plan(machine).plan) == {"base", "trainer"}


def test_a_readmes_python_that_the_project_no_longer_allows_is_passed_over(machine):
    project = '[project]\nname = "a"\nrequires-python = ">=3.10"'
    write({"README.md": "conda create -n a python=3.8", "pyproject.toml": project})
    assert str(Survey(Path("repo"), load_catalog()).python[0]) == ">=3.10"


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "## Install\n`pip install .`\n### AMD GPUs\n`pip install -r card.txt`", "card.txt": "on-amd"},
        {"docs/install_amd.md": "pip install -r card.txt", "card.txt": "on-amd"},
        {"requirements-rocm.txt": "on-amd"},
    ],
)
def test_instructions_for_another_makers_hardware_hold_only_there(machine, files):
    write({"pyproject.toml": PROJECT, **files})
    assert set(plan(machine).plan) == {"base"}
    assert set(plan(machine, "--gpu", "RTX 3090").plan) == {"base"}
    assert set(plan(machine, "--gpu", "gfx1100").plan) == {"base", "on-amd"}


def test_a_section_for_several_makers_holds_for_each(machine):
    write({"README.md": "## Install on CUDA or ROCm (amd64)\n`pip install -r a.txt`", "a.txt": "base"})
    assert set(plan(machine).plan) == {"base"}


def test_a_hint_is_not_made_binding_by_an_extra_of_the_same_package(machine):
    write({"README.md": "pip install base fast", "repo/__init__.py": "import base"})
    write({"pyproject.toml": PROJECT.replace('"linter"', '"fast"')})
    machine.indexes.publish("fast", "1.0", ["base>5"])
    assert plan(machine).plan == {"base": "1.0"}
    write({"requirements.txt": "fast"})
    plan(machine, code=1)


@pytest.mark.parametrize(
    ("url", "is_its_own"),
    [
        ("git+https://git.test/lab/Repo.git", True),
        ("git+ssh://git@git.test/lab/old-name.git@feature/x", True),
        ("git+https://git.test/lab/rep.git", False),
        ("git+https://git.test/repo/other.git", False),
    ],
)
def test_the_repositorys_own_address_means_the_local_folder(machine, url, is_its_own):
    write({".git/config": '[remote "origin"]\n\turl = git@git.test:lab/old_name.git\n'})
    write({"README.md": f"pip install '{url}#subdirectory=v2'", "v2/pyproject.toml": '[project]\nname = "second"'})
    survey = Survey(Path("repo"), load_catalog())
    assert [project.name for project in survey.projects] == ["second"] * is_its_own
    assert bool(survey.hinted.urls) is not is_its_own


def test_the_user_git_stays_in_a_command(machine):
    url = "git+ssh://git@git.test/lab/other.git"
    write({"README.md": f"pip install base {url} git+https://git@me:secret@git.test/a.git", "main.py": "import base"})
    said = plan(machine).said
    assert f"--with {url} --build" in said and "secret" not in said


def test_a_package_is_needed_for_the_module_that_the_catalog_knows_it_to_hold(machine):
    write({"main.py": "import mmcv"})
    survey = Survey(Path("repo"), load_catalog())
    assert not survey.may_do_without("mmcv-full") and survey.may_do_without("flash-attn")


@pytest.mark.parametrize(
    "url",
    [
        "https://host.test/owner/My.Ops/",
        "git+https://user:secret@host.test/owner/My.Ops.git@feature/x#subdirectory=a/b",
        "git+ssh://git@host.test/owner/My.Ops@v1.0",
        "git@host.test:My.Ops.git",
        "git+file:///home/a@b/My.Ops/.git@main",
    ],
)
def test_a_repository_has_one_name_however_its_url_is_written(url):
    assert repository_name(url) == "My.Ops"
    if url.startswith("git+"):
        assert GitRepository.parse(url).name == "My.Ops"


@pytest.mark.parametrize(
    ("name", "kind", "is_for_others"),
    [
        ("gpu", "cuda", False),
        ("cu118", "cuda", False),
        ("amd-gpu", "rocm", True),
        ("AMD GPUs", "rocm", True),
        ("rocm6.2", "rocm", True),
        ("NVIDIA or AMD", "cuda", False),
        ("ascend910b", "other", True),
        ("mps", "mps", False),
        ("linux-amd64", None, False),
        ("inputs", None, False),
    ],
)
def test_headings_and_extras_share_their_words_for_hardware(name, kind, is_for_others):
    assert kind_of(name) == kind
    assert is_for_other_hardware(name, "cuda") == is_for_others
    assert not is_for_other_hardware(name, kind or "cpu")
