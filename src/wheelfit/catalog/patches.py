"""Edits to published packages, which ``--patch`` makes as it installs them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.versions import within
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Torch

RECORD_OF_PATCHES = "PATCHES"
"""The file in a ``.dist-info`` that names them."""


@dataclass(frozen=True)
class Patch:
    """docs/vendors.md says what each field means."""

    name: str
    package: str
    versions: tuple[Version, ...]
    torch: SpecifierSet
    needed_with: Requirement | None
    file: str
    edits: tuple[tuple[str, str], ...]
    why: str

    def applies_to(self, name: str, version: Version, torch: Torch | None) -> bool:
        if name != self.package or version not in self.versions:
            return False
        return not self.torch or (torch is not None and within(torch.release, self.torch))

    def is_needed(self, versions: Mapping[str, Version]) -> bool:
        """Return whether it is needed beside these packages."""
        if self.needed_with is None:
            return True
        version = versions.get(canonicalize_name(self.needed_with.name))
        return version is not None and within(version, self.needed_with.specifier)


def patched(text: str, patches: Iterable[Patch]) -> str:
    """Apply patches to a file's text. Raise ValueError if that is not the text which they were written for."""
    for patch in patches:
        for old, new in patch.edits:
            if old not in text:
                raise ValueError(f"the patch {patch.name} does not find {old!r} in {patch.file}")
            text = text.replace(old, new)
    return text


def patches_in(dist: Distribution) -> list[str]:
    return dist.read(RECORD_OF_PATCHES).split()
