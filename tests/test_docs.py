"""The docs, held against the code: their links, commands, options, causes, settings and variables."""

import ast
import re
import shlex
from contextlib import suppress

import pytest

import wheelfit
from tests.support.world import ROOT
from wheelfit.cli.main import COMMANDS, parser_for, syntax_of
from wheelfit.request.project import Project

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])
SOURCES = sorted(ROOT.glob("src/wheelfit/**/*.py"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
VARIABLE = r"[A-Z][A-Z0-9_]+"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def section(name, heading):
    """Return the text under a heading of a page, up to the next one of that level."""
    level = heading.partition(" ")[0]
    return prose(ROOT / "docs" / name).split(f"\n{heading}\n")[1].split(f"\n{level} ")[0]


def rows(text):
    """Return the cells of those rows of a text's tables that begin with code."""
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_in(page):
    """Return the words of each wheelfit command in a page's shell blocks and code spans."""
    lines = [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose(page))]
    for language, block in FENCE.findall(page.read_text("utf-8")):
        if language in ("sh", "console", "python"):
            lines += block.splitlines()
    found = re.findall(r"(?<![\w.-])wheelfit ([a-z-].*?)(?= +[#>|&]|\)|$)", "\n".join(lines), re.MULTILINE)
    return [shlex.split(line) for line in found]


@each_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[[^]]+\]\(docs/([\w.-]+)\)", prose(ROOT / "README.md"), re.MULTILINE))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@each_page
def test_commands_parse(page, capsys):
    for command, *words in commands_in(page):
        assert command in (*COMMANDS, "--version", "--help")
        if words:  # without any, it is only the command's name
            with suppress(SystemExit):  # after -h. A mistake is a WheelfitError.
                parser_for(command).parse(words)


def test_commands_are_found_in_blocks_and_in_spans():
    found = commands_in(ROOT / "README.md")
    assert ["setup", "--build"] in found
    assert ["install", "mmcv", "--gpu", "T4", "--gpu", "H100"] in found
    assert ["install", "-h"] in found


def commands_of(cell):
    if cell == "all":
        return set(COMMANDS)
    if cell.startswith("all but "):
        return set(COMMANDS) - commands_of(cell.removeprefix("all but "))
    return set(cell.split(", "))


def test_the_reference_has_the_options_of_each_command_and_no_others():
    documented = set()
    for options, _, commands in rows(section("commands.md", "## Options")):
        for option in re.findall(r"`(-[\w-]+)", options):
            documented |= {(command, option) for command in commands_of(commands)}
    assert documented == {(command, option) for command in COMMANDS for option in syntax_of(command).options}


def test_the_reference_has_every_command():
    overview = prose(ROOT / "docs/commands.md").split("\n## ")[0]
    assert set(re.findall(r"(?:^|, )`(\w+)", "\n".join(row[0] for row in rows(overview)), re.M)) == set(COMMANDS)


def test_the_table_of_causes_is_complete():
    table = prose(ROOT / "docs/causes.md").split("\n## ")[0]
    documented = re.findall(r"`([\w-]+)`", " ".join(row[0] for row in rows(table)))
    assert sorted(documented) == sorted(cause.value for cause in wheelfit.Cause)


def test_each_key_of_the_projects_table_is_an_option_and_is_read(tmp_path):
    samples = {"a string": '"2024-06-30"', "a list": '["x"]', "true or false": "true"}
    values = {}
    for keys, kind, *_ in rows(section("settings.md", "## The project's table")):
        sample = next(text for start, text in samples.items() if kind.startswith(start))
        values |= dict.fromkeys(re.findall(r"`([\w-]+)`", keys), sample)
    lines = [f"{key} = {value}" for key, value in values.items()]
    (tmp_path / "pyproject.toml").write_text("\n".join(["[tool.wheelfit.targets.one]", *lines]))
    assert Project.at(tmp_path).targets["one"].values.keys() == values.keys()
    assert {f"--{key}" for key in values} <= {*syntax_of("lock").options, *syntax_of("install").options}


def name_looked_up(node):
    """Return the expression that a node looks up in ``os.environ``, if it does."""
    match node:
        case ast.Call(func=ast.Attribute(attr="getenv"), args=[name, *_]):
            return name
        case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="environ"), attr="get"), args=[name, *_]):
            return name
        case ast.Subscript(value=ast.Attribute(attr="environ"), slice=name, ctx=ast.Load()):
            return name
        case ast.Compare(left=name, comparators=[ast.Attribute(attr="environ")]):
            return name
    return None


def names_looked_up(node):
    return [name for name in map(name_looked_up, ast.walk(node)) if name]


def loops_of(node):
    if isinstance(node, ast.For):
        return [node]
    return getattr(node, "generators", [])


def variables_read(text):
    """Return the variables that a module looks up by name, or in a loop over names, and any of wheelfit's own."""
    module = ast.parse(text)
    constants = {ast.unparse(node.targets[0]): node.value for node in module.body if isinstance(node, ast.Assign)}
    expressions = names_looked_up(module)
    for node in ast.walk(module):
        for loop in loops_of(node):
            if ast.unparse(loop.target) in map(ast.unparse, names_looked_up(node)):
                expressions.append(loop.iter)
    found = set(re.findall(rf"\bWHEELFIT_{VARIABLE}", text))
    for expression in expressions:
        code = ast.unparse(expression)
        if code in constants:
            code = ast.unparse(constants[code])
        found.update(re.findall(rf"'({VARIABLE})'", code))
    return found


def test_the_settings_name_every_variable_that_the_source_reads():
    read = set()
    for path in SOURCES:
        text = path.read_text("utf-8")
        if re.search("environ\\b|getenv|WHEELFIT_", text):
            read |= variables_read(text)
    assert {"WHEELFIT_MIRROR", "MAX_JOBS", "CONDA_PREFIX", "CUDA_HOME"} <= read
    assert read - set(re.findall(rf"`({VARIABLE})", prose(ROOT / "docs/settings.md"))) == set()


def test_the_source_reads_every_variable_that_the_settings_name():
    documented = re.findall(
        rf"`({VARIABLE})`", " ".join(row[0] for row in rows(section("settings.md", "## Variables")))
    )
    source = "".join(path.read_text("utf-8") for path in (*SOURCES, ROOT / "indexes.toml"))
    read_by_urllib = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    stems = {name.partition("_NAME_")[0] for name in documented if name not in read_by_urllib}
    assert [stem for stem in stems if stem not in source] == []
