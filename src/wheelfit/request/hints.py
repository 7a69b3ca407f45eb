"""pip users pick a build by hand, with a vendor's page or a label. wheelfit takes those as hints, and picks itself."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.indexes import DEVICE, Meant
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Need
from wheelfit.findings import Cause, Finding, bad_input, note, warning
from wheelfit.request.read import Request
from wheelfit.target.model import Torch, numbers


@dataclass(frozen=True)
class Habits:
    """What was taken out of a request."""

    pages: tuple[tuple[str, Meant | None], ...] = ()
    labels: tuple[tuple[Need, str], ...] = ()
    backend: str | None = None
    """The label of a pin on torch itself, which is an order and no hint."""

    @property
    def hints(self) -> list[Meant]:
        found = [*(meant for _, meant in self.pages), *(_meant_by(label) for _, label in self.labels)]
        return [meant for meant in found if meant and meant != Meant()]

    def remarks(self, torch: Torch | None, chosen: Mapping[str, Version]) -> Iterator[Finding]:
        for url, meant in self.pages:
            if meant is None:
                yield note(Cause.NOT_CHECKED, f"{url} was not read: wheelfit finds that vendor's page for this torch.")
            elif torch and not meant.agrees_with(torch):
                yield warning(_cause(meant, torch), f"{url} is for {meant}, and this is {torch}, so it was not used.")
        for need, label in self.labels:
            pin, meant = f"{need}{'' if need.specifier else '==latest'}+{label}", _meant_by(label)
            said = f"{need.by}: {pin}" if need.by else pin
            if need.name in chosen and chosen[need.name].local == label.lower():
                continue
            if torch and not meant.agrees_with(torch):
                message = f"{said} names a build for {meant}, and this is {torch}. It was read as {need}."
                yield warning(_cause(meant, torch), message, need.name, f"Write {need}.")
            elif "+" in label or not need.specifier:
                message = f"{said} is a spelling that the vendor has given up. It was read as {need}."
                yield warning(Cause.BAD_INPUT, message, need.name, f"Write {need}.")
            elif need.name in chosen and chosen[need.name].local:
                yield note(Cause.NOT_CHECKED, f"{said}: the build for this torch is {chosen[need.name]}.", need.name)


def without_habits(request: Request, catalog: Catalog, torch: Torch | None) -> tuple[Request, Habits]:
    pages: list[tuple[str, Meant | None]] = []
    labels = list(request.legacy_labels)

    def keeps(url: str, is_index: bool) -> bool:
        owners = [index for index in catalog.indexes if index.owns(url)]
        meant = next(filter(None, (index.meant_by(url) for index in owners)), None)
        if not owners or (meant is None and (is_index or url.endswith(".whl"))):  # such as PyTorch's nightly index
            return True
        if meant and torch and not is_index and _is_near(meant, torch):
            return True
        pages.append((url, meant))
        return False

    def unlabelled(need: Need) -> Need:
        pins = [s.version.partition("+") for s in need.specifier if s.operator in ("==", "===") and "+" in s.version]
        if not pins or not catalog.indexes_for(need.name) or not re.search(r"cpu|cu\d|rocm|pt\d", pins[0][2]):
            return need
        labels.append((plain := replace(need, specifier=SpecifierSet(f"=={pins[0][0]}")), pins[0][2]))
        return plain

    old = request.settings
    settings = replace(
        old,
        find_links=tuple(url for url in old.find_links if keeps(url, False)),
        extra_index_urls=tuple(url for url in old.extra_index_urls if keeps(url, True)),
        index_url=old.index_url if old.index_url is None or keeps(old.index_url, True) else request.pips_index,
    )
    needs, constraints = [*map(unlabelled, request.needs)], [*map(unlabelled, request.constraints)]
    backends = sorted({device for need, label in labels if need.name == TORCH and (device := _meant_by(label).device)})
    if backends[1:]:
        raise bad_input(f"torch is asked for both as +{backends[0]} and as +{backends[1]}.")
    others = tuple((need, label) for need, label in labels if need.name != TORCH)
    habits = Habits(tuple(pages), others, backends[0] if backends else None)
    return replace(request, needs=needs, constraints=constraints, settings=settings), habits


def _is_near(meant: Meant, torch: Torch) -> bool:
    """The page for another CUDA of the same major release. People use it where theirs has none, and it often works."""
    if meant.minor != torch.minor or meant.device in (None, torch.device):
        return False
    theirs = Torch.of(torch.version, meant.device or "").cuda
    return bool(theirs and torch.cuda) and numbers(theirs or "")[0] == numbers(torch.cuda or "")[0] >= 11


def _meant_by(label: str) -> Meant:
    """Only what every vendor spells alike. flash-attn's cu122 is not the CUDA of a torch."""
    device, torch = re.search(rf"({DEVICE})$", label), re.search(r"(?:torch|pt)(\d+)\.(\d+)", label)
    return Meant((int(torch[1]), int(torch[2])) if torch else None, device[1] if device else None)


def _cause(meant: Meant, torch: Torch) -> Cause:
    return Cause.CUDA_RUNTIME_MISMATCH if meant.minor in (None, torch.minor) else Cause.TORCH_ABI_MISMATCH
