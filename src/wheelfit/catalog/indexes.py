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

DEVICE = r"cpu|xpu|cu9\d|cu1\d\d|rocm\d+(?:\.\d+){1,2}"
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
    cuda = torch.cuda or ""
    return {
        "name": name,
        "module": name.replace("-", "_"),
        "device": torch.device,
        "cuda": cuda.replace(".", ""),
        "cuda_version": cuda,
        "cuda_major": cuda.partition(".")[0],
        "rocm": torch.rocm or "",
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
    """What a pasted URL or label says about the torch that it is for. A field is None if it says nothing."""

    minor: tuple[int, ...] | None = None
    device: str | None = None

    def agrees_with(self, torch: Torch) -> bool:
        return self.minor in (None, torch.minor) and self.device in (None, torch.device)

    def __str__(self) -> str:
        words = []
        if self.minor:
            words.append("torch {}.{}".format(*self.minor))
        if self.device:
            words.append(self.device)
        return " ".join(words)


@dataclass(frozen=True)
class Builds:
    """For a vendor with no pages: the torches that some releases were built for, and how they name each CUDA."""

    versions: SpecifierSet
    torch: SpecifierSet
    cuda: ByVersion[str]
    tag: str
    """The tag of the release that holds the files."""


@dataclass(frozen=True)
class Index:
    """A vendor's index. It serves the listed packages, and others only if the user names it.

    docs/vendors.md says what each field means.
    """

    title: str
    template: str
    """The URL of a page, with placeholders; or, if there are ``builds``, that of each file."""
    is_list: bool
    other_page: str | None
    packages: tuple[str, ...]
    rebuilds: tuple[str, ...]
    devices: tuple[str, ...]
    platforms: tuple[str, ...]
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
    jetpack: SpecifierSet | None = None
    """If set, it serves only Jetsons with such a JetPack."""

    @property
    def roots(self) -> tuple[str, ...]:
        """The starts of its URLs, without their scheme."""
        own = self.template.partition("{")[0]
        return tuple(root.partition("://")[2] for root in (own, *self.aliases))

    @property
    def has_a_page_for_each_package(self) -> bool:
        return self.template.endswith("/{name}/")

    def is_for_the_board(self, target: Target) -> bool:
        return self.jetpack is None or (target.jetpack is not None and within(Version(target.jetpack), self.jetpack))

    def has_rebuilt(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.rebuilds)

    def serves(self, torch: Torch, platform: str) -> bool:
        if self.platforms and platform not in self.platforms:
            return False
        has_the_device = any(fnmatchcase(torch.device, device) for device in self.devices)
        return has_the_device and within(torch.release, self.only_torch)

    def takes(self, version: Version, values: dict[str, str]) -> bool:
        """Return whether a file on the page is meant for this target. Some pages mix the builds for every torch."""
        patterns = (label.format_map({**values, FIRST_TORCH: "\0"}).lower() for label in self.labels)
        labelled = not self.labels or any(_matches(version.local or "", each, values["torch"]) for each in patterns)
        return labelled and within(version, self.versions)

    def file_for(self, version: Version, torch: Torch, values: dict[str, str]) -> str | None:
        """Return the URL of a release's wheel, or None if it was not built for this torch."""
        row = next((row for row in self.builds if within(version, row.versions)), None)
        if not (row and torch.cuda and within(torch.release, row.torch)):
            return None
        cuda = row.cuda.get(Version(torch.cuda))
        if cuda is None:
            return None
        own = {"version": version, "build_cuda": cuda.format_map(values), "tag": row.tag.format(version=version)}
        return self.template.format_map({**values, **own})

    def owns(self, url: str) -> bool:
        """Return whether a URL is one of its own, its root, or a copy on a mirror."""
        if self.builds or self.is_list or "{rocm}" in self.template:  # that page has torch itself: pip reads it too
            return False
        return any(f"/{root.rstrip('/')}" in url for root in self.roots if "." in root)

    def hint_of(self, url: str) -> TorchHint | None:
        """Return which torch one of its pages is for. Alias pages, which differ in the patch number, count."""
        pattern = self._torch_pattern()
        if pattern is None or re.search(r"/(nightly|test)/", url):
            return None
        found = re.search(rf"{pattern}(/(index\.html|[\w-]+\.html|simple/?)?)?$", unquote(url))
        if not found:
            return None
        parts = found.groupdict()
        minor = (int(parts["major"]), int(parts["minor"])) if "major" in parts else None
        device = parts.get("device")
        if not device and "cuda" in parts:
            device = f"cu{parts['cuda']}"
        return TorchHint(minor, device)

    def _torch_pattern(self) -> str | None:
        """Return a regular expression for the part of its URLs that names the torch. None if no part does."""
        tail = re.sub(r"/(index\.html|\{name\}/?|simple/.*)$", "", "{" + self.template.partition("{")[2])
        pattern = ""
        captured = set()
        for text, field, _, _ in Formatter().parse(unquote(tail).replace("{torch_minor}.0", "{torch_minor}")):
            pattern += re.escape(text)
            if not field:
                continue
            kind = field.partition("_")[0]
            if field in _PATTERNS and kind not in captured:  # a group's name may appear only once
                pattern += _PATTERNS[field]
                captured.add(kind)
            else:
                pattern += "[^/]*"
        return pattern if captured else None


def _matches(label: str, pattern: str, torch: str) -> bool:
    """Match a label. A NUL in the pattern stands for any version up to ``torch``."""
    if "\0" not in pattern:
        return fnmatchcase(label, pattern)
    versions = (found for found in re.findall(r"\d+(?:\.\d+)+", label) if Version(found) <= Version(torch))
    return any(fnmatchcase(label, pattern.replace("\0", version)) for version in versions)
