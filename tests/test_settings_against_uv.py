"""In any layout of uv's configuration, wheelfit takes the file that the real uv takes."""

import random
import re
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest
import tomli_w
from uv import find_uv_bin

import wheelfit
from tests.support import layouts
from tests.support.layouts import FOLDERS, INDEXES, NAMES, as_if_started, chosen, seeds, target, write
from wheelfit.findings import WheelfitError
from wheelfit.text import parse_toml
from wheelfit.util.dates import cutoff

TIMES = ["2024-03-10T00:00:00Z", "2024-03-10T14:00:00-08:00", "2024-03-11T00:00:00+09:00"]
SPANS = ["7 days", "P3D", "2 weeks", "PT36H", "1w 2d", "100 hours"]
DAYS = ["2024-03-09", "2024-03-10"]
STRATEGIES = ["first-index", "unsafe-first-match", "unsafe-best-match"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    with layouts.stocked(folder) as url:
        yield folder, url


class Layout:
    """A machine, a project on it, and a command.

    Two things are left out, where wheelfit is meant to differ: a file that uv passes over while the one that it reads
    names no index, and a bare date in a project's file.
    """

    def __init__(self, seed, folder, served):
        self.chance, self.folder = random.Random(seed), folder
        self.stock, self.url = served
        # uv leaves out the files of a folder under a limit on age, as they have no date.
        self.is_dated = self.maybe(0.5)
        self.takes_first_index = True
        self.variables = layouts.base_variables(folder, self.url, self.chance)
        self.variables |= {"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": f"{self.url}/public"}
        self.requirements = [name + self.chance.choice(["", "", "<7", "<4"]) for name in self.chance.sample(NAMES, 5)]
        self.requirements[0] = self.requirements[0].partition("<")[0] + self.chance.choice(["", ">=5"])
        self.names_project = self.maybe(0.4)
        self.options = {"index_url": self.index()} if self.maybe(0.1) else {}
        self.options |= {"extra_index_urls": [self.index()]} if self.maybe(0.15) else {}
        self.options |= {"exclude_newer": self.age()} if self.is_dated and self.maybe(0.1) else {}
        self.lay_machine()
        self.lay_variables()
        self.start = self.lay_project(folder / "work/project")

    def maybe(self, share):
        return self.chance.random() < share

    def index(self):
        return f"{self.url}/{self.chance.choice(INDEXES)}" + self.chance.choice(["", "/"])

    def age(self, days=DAYS):
        return self.chance.choice([*TIMES, *SPANS, *days])

    def strategy(self):
        self.takes_first_index = False
        return self.chance.choice(STRATEGIES)

    def links(self):
        self.takes_first_index = False
        return str(self.stock / self.chance.choice(FOLDERS))

    def rows(self):
        names = self.chance.sample(["a", "b", "c", None], self.chance.randint(1, 2))
        rows = [{"url": self.index()} | ({"name": name} if name else {}) for name in names]
        for row in rows:
            row |= {"explicit": True} if "name" in row and self.maybe(0.2) else {}
            row |= {"exclude-newer": self.chance.choice([False, *TIMES])} if self.is_dated and self.maybe(0.15) else {}
        rows[0] |= {"default": True} if self.maybe(0.3) else {}
        return rows

    def table(self, days, is_pips=False):
        makers = {
            "index": (0.4, self.rows),
            "index-url": (0.2, self.index),
            "extra-index-url": (0.2, lambda: [self.index()]),
            "index-strategy": (0.1, self.strategy),
            "find-links": (0 if self.is_dated else 0.15, lambda: [self.links()]),
            "exclude-newer": (0.3 * self.is_dated, lambda: self.age(days)),
            "exclude-newer-package": (
                0.15 * self.is_dated,
                lambda: {self.some_name(): self.chance.choice([False, *TIMES])},
            ),
            "constraint-dependencies": (0 if is_pips else 0.1, lambda: [f"{self.some_name()}<3"]),
            "pip": (0 if is_pips else 0.25, lambda: self.table(days, is_pips=True)),
        }
        table = {key: make() for key, (share, make) in makers.items() if self.maybe(share)}
        return {key: value for key, value in table.items() if (key, is_pips) != ("index", True)}

    def some_name(self):
        return self.chance.choice(self.requirements[1:]).partition("<")[0]

    def lay_machine(self):
        public = {"index-url": f"{self.url}/public"}
        has_option = "extra_index_urls" in self.options
        if has_option:  # where uv's settings name no index, that option is pip's
            public["extra-index-url"] = [self.index()]
        write(self.folder / "etc/uv/uv.toml", tomli_w.dumps(public | (self.table(DAYS) if self.maybe(0.4) else {})))
        if self.maybe(0.6):
            write(self.folder / "home/.config/uv/uv.toml", tomli_w.dumps(self.table(DAYS)))
        if self.maybe(0.15):
            self.variables["XDG_CONFIG_HOME"] = str(self.folder / "xdg")
            write(self.folder / "xdg/uv/uv.toml", tomli_w.dumps(self.table(DAYS)))
        if self.maybe(0.1):
            named = write(self.folder / "named.toml", tomli_w.dumps(public | self.table(DAYS)))
            self.variables["UV_CONFIG_FILE"] = str(named)
        elif self.maybe(0.15) and not has_option:
            self.variables[self.chance.choice(["UV_NO_CONFIG", "UV_NO_SYSTEM_CONFIG"])] = self.chance.choice("01")
            self.variables["UV_INDEX_URL"] = public["index-url"]

    def lay_variables(self):
        makers = {
            "UV_INDEX": lambda: self.chance.choice(["", "a=", "z="]) + self.index(),
            "UV_DEFAULT_INDEX": self.index,
            "UV_INDEX_URL": self.index,
            "UV_EXTRA_INDEX_URL": lambda: f"{self.index()} {self.index()}",
            "UV_INDEX_STRATEGY": self.strategy,
        }
        makers |= {"UV_EXCLUDE_NEWER": self.age} if self.is_dated else {"UV_FIND_LINKS": self.links}
        self.variables |= {name: make() for name, make in makers.items() if self.maybe(0.1)}
        if "extra_index_urls" in self.options:  # in uv the option would take their place, and in pip add to them
            self.variables.pop("UV_INDEX", None)
            self.variables.pop("UV_EXTRA_INDEX_URL", None)

    def lay_project(self, root):
        """Write the project, and return the folder in which the command starts."""
        write(root / "docs/index.md", "")
        if self.maybe(0.3):
            write(root.parent / "uv.toml", tomli_w.dumps(self.table(days=[])))
        kinds = ["plain", "table", "table", "beside", "masked", "member"]
        kind = self.chance.choice(kinds if self.names_project else [*kinds, "none", "alone"])
        project = {"project": {"name": "mine", "version": "1", "dependencies": self.requirements}}
        table, with_index = self.table(days=[]), {"extra-index-url": [self.index()]} | self.table(days=[])
        if kind in ("beside", "masked", "alone"):
            write(root / "uv.toml", tomli_w.dumps(with_index))
        if kind == "masked" or self.variables.keys() & {"UV_NO_CONFIG", "UV_CONFIG_FILE"}:
            for each in (table, with_index):
                each.pop("constraint-dependencies", None)  # uv lock reads these even so, and uv pip does not
        if kind in ("table", "masked", "member"):
            project["tool"] = {"uv": table | self.sources(table)}
        if kind == "member":
            workspace = {"tool": {"uv": with_index | {"workspace": {"members": ["packages/*"]}}}}
            write(root / "pyproject.toml", tomli_w.dumps(workspace))
            root = write(root / "packages/mine/docs/index.md", "").parent.parent
        if kind not in ("none", "alone"):
            write(root / "pyproject.toml", tomli_w.dumps(project))
        return root if self.names_project or self.maybe(0.6) else root / "docs"

    def sources(self, table):
        named = [row["name"] for row in table.get("index", []) if "name" in row]
        return {"sources": {self.some_name(): {"index": named[0]}}} if named and self.maybe(0.5) else {}

    def ask_uv(self):
        words = ["--default-index", self.options["index_url"]] if "index_url" in self.options else []
        words += [f"--extra-index-url={url}" for url in self.options.get("extra_index_urls", [])]
        words += [f"--exclude-newer={self.options['exclude_newer']}"] if "exclude_newer" in self.options else []
        command = [find_uv_bin(), "pip", "compile", "pyproject.toml" if self.names_project else "-", *words]
        command += ["--python", sys.executable, "--no-cache", "--no-header", "--no-annotate"]
        text = "\n".join(self.requirements)
        done = subprocess.run(command, input=text, env=self.variables, cwd=self.start, capture_output=True, text=True)
        assert done.returncode == 0 or "No solution found" in done.stderr, done.stderr
        return None if done.returncode else dict(line.split("==") for line in done.stdout.split())


@pytest.mark.parametrize("seed", sorted({*seeds(36), 90, 396}))  # those two once differed
def test_the_same_files_are_chosen(seed, tmp_path, served):
    layout = Layout(seed, tmp_path, served)
    expected = layout.ask_uv()
    asked = ["pyproject.toml"] if layout.names_project else layout.requirements
    story = f"{layouts.described(tmp_path, layout.variables)}\nin {layout.start}: {asked} {layout.options}"
    with as_if_started(layout.start, layout.variables):
        assert chosen(wheelfit.install_packages(asked, target(**layout.options), dry_run=True)) == expected, story
        if layout.takes_first_index:  # otherwise a lock prefers a private file to a newer public one
            assert chosen(wheelfit.lock_packages(asked, target(**layout.options))) == expected, story


LIMITS = [
    *(*TIMES, *SPANS, *DAYS, "20240310", "2024-03-10T12:00:00", "2024-03-10 12:00:00Z", "2024-03-10T12Z"),
    *("2024-03-10T12:30+0530", "2024-03-10t12:00:00.5z", "20240310T120000Z", "2024-03-10T12:00+09:00[Asia/Tokyo]"),
    *("1 wk", "1.5 hours", "3 days ago", "-P2D", "+2d", "p1w", "P1W2DT3H4M5S", "PT1.5H", "36:00:00", "2d 02:00:00"),
    *("1 week, 2 days", "90 mins", "0 days", "1 month", "P1Y", "P1M", "7", "days", "2024-13-01", "2024-03", "soon"),
]


def uvs_limit(text, variables, folder):
    """Return the moment that uv makes of a limit, or None if it refuses it. A lock for nothing records that."""
    command = [find_uv_bin(), "lock", "--offline", "--no-config", "--python", sys.executable, f"--exclude-newer={text}"]
    write(folder / "pyproject.toml", '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.8"\n')
    done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        assert "invalid value" in done.stderr, done.stderr
        return None
    options = parse_toml((folder / "uv.lock").read_text())["options"]
    if "exclude-newer-span" not in options:
        return datetime.fromisoformat(re.sub(r"(\.\d+)?Z", "+00:00", options["exclude-newer"]))
    units = {"W": "weeks", "D": "days", "H": "hours", "M": "minutes", "S": "seconds"}
    parts = re.findall(r"([\d.]+)([WDHMS])", options["exclude-newer-span"])
    return datetime.now(timezone.utc) - timedelta(**{units[unit]: float(count) for count, unit in parts})


@pytest.mark.parametrize("text", LIMITS)
def test_a_limit_on_age_means_what_it_means_to_uv(text, tmp_path, served):
    variables = layouts.base_variables(tmp_path, served[1], random.Random(text))
    expected = uvs_limit(text, variables, tmp_path)
    with as_if_started(tmp_path, variables):
        if expected is None:
            with pytest.raises(WheelfitError, match="expected a date"):
                cutoff(text, "--exclude-newer")
        else:
            assert abs(cutoff(text, "--exclude-newer") - expected) < timedelta(minutes=1)
