"""A vendor's site: the URL that serves a package for a target, and the target that a URL was meant for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from string import Formatter
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.versions import ByVersion, within
from wheelfit.target.model import Target, Torch

DEVICE = r"cpu|cu9\d|cu1\d\d|rocm\d+(?:\.\d+){1,2}"
FILE_PLACEHOLDERS = ("version", "build_cuda", "tag")
FIRST_TORCH = "first_torch"
"""The placeholder of a label that names the oldest torch of a range."""
_PATTERNS = {
    "device": f"(?P<device>{DEVICE})",
    "cuda": r"(?P<cuda>\d{2,3})",
    "torch": r"(?P<major>\d+)\.(?P<minor>\d+)(?:\.\d+)?",
    "torch_minor": r"(?P<major>\d+)\.(?P<minor>\d+)(?:\.\d+)?",
    "torch_digits": r"(?P<major>\d)(?P<minor>\d+)\d",
    "torch_minor_digits": r"(?P<major>\d)(?P<minor>\d+)",
}


def placeholders(target: Target, torch: Torch, name: str) -> dict[str, str]:
    """Return the values that a URL template may use. Vendors spell one torch in many ways."""
    major, minor, patch = torch.release.release
    return {
        "name": name,
        "module": name.replace("-", "_"),
        "device": torch.device,
        "cuda": (torch.cuda or "").replace(".", ""),
        "cuda_version": torch.cuda or "",
        "cuda_major": (torch.cuda or "").partition(".")[0],
        "torch": f"{major}.{minor}.{patch}",
        "torch_minor": f"{major}.{minor}",
        "torch_digits": f"{major}{minor}{patch}",
        "torch_minor_digits": f"{major}{minor}",
        "cxx11_abi": "TRUE" if torch.cxx11_abi else "FALSE",
        "python": target.python_minor.replace(".", ""),
        "abi": target.abi_tag,
        "machine": target.machine,
        "platform": {"windows": "win_amd64"}.get(target.platform, f"{target.platform}_{target.machine}"),
    }


@dataclass(frozen=True)
class TorchHint:
    """What a pasted URL or label says of the torch that it is for. None is what it leaves open."""

    minor: tuple[int, ...] | None = None
    device: str | None = None

    def agrees_with(self, torch: Torch) -> bool:
        return self.minor in (None, torch.minor) and self.device in (None, torch.device)

    def __str__(self) -> str:
        return " ".join(filter(None, ["torch {}.{}".format(*self.minor) if self.minor else None, self.device]))


@dataclass(frozen=True)
class Builds:
    """For a vendor with no pages: the torches that some releases were built for, and how they name each CUDA."""

    versions: SpecifierSet
    torch: SpecifierSet
    cuda: ByVersion[str]
    tag: str
    """That of the release which holds the files."""


@dataclass(frozen=True)
class Index:
    """It serves the listed packages and no others. docs/vendors.md says what each field means."""

    title: str
    template: str
    """Of a page; or, if there are ``builds``, of each file."""
    is_list: bool
    other_page: str | None
    packages: tuple[str, ...]
    rebuilds: tuple[str, ...]
    devices: tuple[str, ...]
    versions: SpecifierSet
    labels: tuple[str, ...]
    only_torch: SpecifierSet
    usual_torch: SpecifierSet
    community: bool
    unless_pypi: bool
    base_variable: str | None
    aliases: tuple[str, ...]
    known: tuple[Version, ...]
    builds: tuple[Builds, ...]

    @property
    def roots(self) -> tuple[str, ...]:
        """The starts of its URLs, without their scheme."""
        own = self.template.partition("{")[0]
        return tuple(root.partition("://")[2] for root in (own, *self.aliases))

    def serves(self, torch: Torch) -> bool:
        return within(torch.release, self.only_torch) and any(fnmatchcase(torch.device, p) for p in self.devices)

    def takes(self, version: Version, values: dict[str, str]) -> bool:
        """Return whether a file on the page is meant for this target. Some pages mix the builds for every torch."""
        patterns = (label.format_map({**values, FIRST_TORCH: "\0"}).lower() for label in self.labels)
        labelled = not self.labels or any(_matches(version.local or "", p, values["torch"]) for p in patterns)
        return labelled and within(version, self.versions)

    def file_for(self, version: Version, torch: Torch, values: dict[str, str]) -> str | None:
        """Return the URL of a release's wheel, or None if it was not built for this torch."""
        row = next((row for row in self.builds if within(version, row.versions)), None)
        cuda = row.cuda.get(Version(torch.cuda)) if row and torch.cuda and within(torch.release, row.torch) else None
        if row is None or cuda is None:
            return None
        own = {"version": version, "build_cuda": cuda.format_map(values), "tag": row.tag.format(version=version)}
        return self.template.format_map({**values, **own})

    def owns(self, url: str) -> bool:
        """Return whether a URL is one of its own, its root, or a copy on a mirror."""
        return not (self.builds or self.is_list) and any(
            f"/{root.rstrip('/')}" in url for root in self.roots if "." in root
        )

    def hint_of(self, url: str) -> TorchHint | None:
        """Read which torch one of its pages is for. Alias pages, which differ in the patch number, count."""
        tail = re.sub(r"/(index\.html|\{name\}/?|simple/.*)$", "", "{" + self.template.partition("{")[2])
        pattern, seen = "", set[str]()
        for text, field, _, _ in Formatter().parse(unquote(tail).replace("{torch_minor}.0", "{torch_minor}")):
            kind = (field or "").partition("_")[0]
            known = _PATTERNS.get(field or "") if kind not in seen else None
            pattern += re.escape(text) + (known or ("[^/]*" if field else ""))
            seen.add(kind if known else "")
        found = re.search(rf"{pattern}(/(index\.html|[\w-]+\.html|simple/?)?)?$", unquote(url)) if seen - {""} else None
        if not found or re.search(r"/(nightly|test)/", url):
            return None
        parts = found.groupdict()
        minor = (int(parts["major"]), int(parts["minor"])) if "major" in parts else None
        return TorchHint(minor, parts.get("device") or (f"cu{parts['cuda']}" if "cuda" in parts else None))


def _matches(label: str, pattern: str, torch: str) -> bool:
    """Match a label. A NUL in the pattern stands for any version up to ``torch``."""
    if "\0" not in pattern:
        return fnmatchcase(label, pattern)
    versions = (found for found in re.findall(r"\d+(?:\.\d+)+", label) if Version(found) <= Version(torch))
    return any(fnmatchcase(label, pattern.replace("\0", version)) for version in versions)
