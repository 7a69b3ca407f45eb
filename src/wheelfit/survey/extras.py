"""Which extras of a project its main instructions take, and of alternatives, which is for this machine."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.binary.model import Code
from wheelfit.catalog.requirements import TORCH
from wheelfit.catalog.table import Table
from wheelfit.catalog.torch_builds import TorchBuilds
from wheelfit.fit.gpu import runs_on
from wheelfit.request.lines import Line
from wheelfit.survey.accelerators import kind_of
from wheelfit.survey.commands import ALL_EXTRAS, FolderInstall
from wheelfit.survey.selection import LeftOut
from wheelfit.target.model import Maker, Target, Torch, numbers
from wheelfit.util.files import parse_user_toml, read_user_file

_NOT_TO_RUN = re.compile(r"(^|-)(dev\w*|docs?|test(s|ing)?|lint\w*|style|quality|typing|ci)($|-)")
_KIND_BY_MAKER = {Maker.NVIDIA: "cuda", Maker.AMD: "rocm", Maker.INTEL: "xpu"}


@dataclass(frozen=True)
class Hardware:
    """What the alternatives among extras are chosen for."""

    target: Target
    torches: TorchBuilds
    backend: str | None = None
    """The build of torch that the user asks for."""

    @property
    def kind(self) -> str:
        if self.backend and self.backend != "auto":
            return kind_of(self.backend) or ""
        for gpu in self.target.driver.gpus:
            if not gpu.optional:
                return _KIND_BY_MAKER.get(gpu.maker, "")
        torch = self.target.torch
        return "cuda" if torch and torch.cuda else "cpu"

    def can_use(self, text: str) -> bool:
        """Return whether the CUDA that a text names, if it names one, will do."""
        builds = re.findall(r"\bcu\d{3}\b", text)
        if not builds:
            return True
        if self.backend and self.backend != "auto":
            return self.backend in builds[:1]
        with_it = [series for series in self.torches.series if builds[0] in series.builds]
        return not with_it or self._runs(Torch.of(with_it[-1].versions[-1], builds[0]))

    def _runs(self, torch: Torch) -> bool:
        driver = self.target.driver
        cuda = torch.cuda or "0"
        if driver.cuda and numbers(driver.cuda)[0] < numbers(cuda)[0]:
            return False
        codes = [Code(arch, "") for arch in self.torches.cubins(torch, self.target)]
        return all(any(runs_on(code, gpu, cuda) for code in codes) for gpu in driver.of(Maker.NVIDIA).kinds)


@dataclass(frozen=True)
class Extras:
    """The extras of one folder's project."""

    folder: Path
    installs: Sequence[FolderInstall]
    """The commands that install this folder."""

    @cached_property
    def _project(self) -> tuple[Table, Table]:
        file = self.folder / "pyproject.toml"
        values = parse_user_toml(read_user_file(file), file) if file.is_file() else {}
        root = Table(values, str(file))
        return root.table("project"), root.table("tool").table("poetry")

    @cached_property
    def stated(self) -> Mapping[str, list[str]]:
        """Those that its pyproject.toml lists, each with its requirements."""
        project, poetry = self._project
        tables = poetry.table("extras").values | project.table("optional-dependencies").values
        lists = {name: items for name, items in tables.items() if isinstance(items, list)}
        return {canonicalize_name(name): list(map(str, items)) for name, items in lists.items()}

    @property
    def is_dynamic(self) -> bool:
        """Whether only its backend knows its plain dependencies."""
        return "dependencies" in self._project[0].get("dynamic", list, [])

    @cached_property
    def known(self) -> list[str]:
        """Those that it has. Where only its backend can tell, those that the commands and its build files name."""
        if self.stated:
            return list(self.stated)
        files = (self.folder / name for name in ("setup.py", "setup.cfg", "pyproject.toml"))
        text = "\n".join(read_user_file(file) for file in files if file.is_file())
        words = set(map(canonicalize_name, re.findall(r"[\w-]+", text)))
        return list(dict.fromkeys(name for install in self.installs for name in install.extras if name in words))

    def taken(self, hardware: Hardware, asked: Collection[str]) -> list[str]:
        """Return the extras to install beside those that the user has ``asked`` for."""
        instructed = self._instructed()
        plain = [name for name in instructed if kind_of(name) is None]
        families = dict.fromkeys(_family_of(name) for name in (*instructed, *self._with_the_only_torch()))
        settled = {_family_of(name) for name in asked}
        for family in families:
            if family is not None and family not in settled:
                plain += self._for_hardware(family, instructed, hardware)
        return [name for name in plain if name not in asked]

    def _instructed(self) -> list[str]:
        """Return those of the first main command, and of the numbered steps after it. Other commands are a menu."""
        main = [install for install in self.installs if not install.instruction.is_optional]
        names: list[str] = []
        for install in main:
            named = self._of(install)
            is_a_step = install.instruction.is_numbered and install.instruction.block != main[0].instruction.block
            if install is not main[0] and not is_a_step:
                named = [name for name in named if kind_of(name) is not None]
            names += [name for name in named if not _NOT_TO_RUN.search(name)]
        return list(dict.fromkeys(names))

    def _of(self, install: FolderInstall) -> list[str]:
        if ALL_EXTRAS in install.extras:
            return self.known
        return [name for name in install.extras if name in self.known]

    def _with_the_only_torch(self) -> list[str]:
        """Return the extras for some hardware that bring torch, if the project has none without them."""
        own = self._project[0].values.get("dependencies")
        if not isinstance(own, list) or _has_torch(own):
            return []
        return [name for name, reqs in self.stated.items() if kind_of(name) is not None and _has_torch(reqs)]

    def _for_hardware(self, family: str, instructed: Sequence[str], hardware: Hardware) -> list[str]:
        """Return the one of some alternatives that is for this machine, or none."""
        members = [name for name in dict.fromkeys((*instructed, *self.known)) if _family_of(name) == family]
        fitting = [name for name in members if kind_of(name) == hardware.kind]
        if not fitting and hardware.kind == "cpu":  # such as a login node
            fitting = [name for name in members if name in instructed and kind_of(name) == "cuda"]
        usable = [name for name in fitting if hardware.can_use(" ".join([name, *self.stated.get(name, ())]))]
        return (usable or fitting)[:1]

    def left_out(self, taken: Collection[str]) -> Iterator[LeftOut]:
        """Yield the extras that a command names, or that are for other hardware than one that is taken."""
        for install in self.installs:
            for name in self._of(install):
                if name not in taken:
                    yield LeftOut(("--extra", name), install.instruction.place)
        families = set(map(_family_of, taken)) - {None}
        for name in self.known:
            if name not in taken and _family_of(name) in families:
                yield LeftOut(("--extra", name), "")

    def unknown(self) -> dict[str, str]:
        """Return the extras that a command names and the project lacks, each with that command's place."""
        main = [install for install in self.installs if not install.instruction.is_optional]
        places = {name: install.instruction.place for install in main for name in install.extras}
        return {f"[{name}]": place for name, place in places.items() if name not in (*self.known, ALL_EXTRAS)}


def _has_torch(requirements: Iterable[object]) -> bool:
    return any(Line(str(text), "").name == TORCH for text in requirements)


def _family_of(extra: str) -> str | None:
    """Return what an extra's name has in common with its alternatives for other hardware."""
    if kind_of(extra) is None:
        return None
    return "-".join(word for word in extra.split("-") if kind_of(word) is None and not word.isdecimal())
