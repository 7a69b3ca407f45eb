"""pip users pick a build by hand, with a vendor's page or a label. wheelfit takes those as hints, and picks itself."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.indexes import DEVICE, TorchHint
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import Cause, Finding, bad_input, note, warning
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.request.read import Request
from wheelfit.target.describe import parse_build
from wheelfit.target.model import Torch, numbers


@dataclass(frozen=True)
class BuildHints:
    """What was taken out of a request."""

    pages: tuple[tuple[str, TorchHint | None], ...] = ()
    labels: tuple[tuple[Requirement, str], ...] = ()
    backend: str | None = None
    """The label of a pin on torch itself, which is an order and no hint."""
    device: str | None = None
    """The build of torch that a conda file or a README names."""

    @property
    def hints(self) -> list[TorchHint]:
        found = [
            *(meant for _, meant in self.pages),
            *(_hint_of(label) for _, label in self.labels),
            TorchHint(device=self.device),
        ]
        return [meant for meant in found if meant and meant != TorchHint()]

    def remarks(self, torch: Torch | None, chosen: Mapping[str, Version]) -> Iterator[Finding]:
        for url, meant in self.pages:
            if meant is None:
                yield note(Cause.NOT_CHECKED, f"{url} was not read: wheelfit finds that vendor's page for this torch.")
            elif torch and not meant.agrees_with(torch):
                yield warning(_cause(meant, torch), f"{url} is for {meant}, and this is {torch}, so it was not used.")
        for req, label in self.labels:
            pin, meant = f"{req}{'' if req.specifier else '==latest'}+{label}", _hint_of(label)
            said = f"{req.by}: {pin}" if req.origin is Origin.FILE else pin
            if req.name in chosen and chosen[req.name].local == label.lower():
                continue
            if torch and not meant.agrees_with(torch):
                message = f"{said} names a build for {meant}, and this is {torch}. It was read as {req}."
                yield warning(_cause(meant, torch), message, req.name, f"Write {req}.")
            elif "+" in label or not req.specifier:
                message = f"{said} is a form that the vendor no longer uses. It was read as {req}."
                yield warning(Cause.BAD_INPUT, message, req.name, f"Write {req}.")
            elif req.name in chosen and chosen[req.name].local:
                yield note(Cause.NOT_CHECKED, f"{said}: the build for this torch is {chosen[req.name]}.", req.name)


def extract_hints(request: Request, catalog: Catalog, torch: Torch | None) -> tuple[Request, BuildHints]:
    pages: list[tuple[str, TorchHint | None]] = []
    labels = list(request.legacy_labels)

    def keeps(url: str, is_index: bool) -> bool:
        owners = [index for index in catalog.indexes if index.owns(url) and not index.community]
        meant = next(filter(None, (index.hint_of(url) for index in owners)), None)
        if not owners or (meant is None and (is_index or url.endswith(".whl"))):  # such as PyTorch's nightly index
            return True
        if meant and torch and not is_index and _is_near(meant, torch):
            return True
        pages.append((url, meant))
        return False

    def unlabelled(req: Requirement) -> Requirement:
        pins = [s.version.partition("+") for s in req.specifier if s.operator in ("==", "===") and "+" in s.version]
        if not pins or not catalog.indexes_for(req.name) or not re.search(r"cpu|cu\d|rocm|pt\d", pins[0][2]):
            return req
        labels.append((plain := replace(req, specifier=SpecifierSet(f"=={pins[0][0]}")), pins[0][2]))
        return plain

    old = request.settings
    vended = {name: place for name, place in old.rules.pinned.items() if not keeps(place.location, True)}
    on_torch = [
        meant.device
        for url, meant in pages
        if meant and meant.device and TORCH in vended and url == vended[TORCH].location
    ]
    rules = replace(
        old.rules,
        first=tuple(place for place in old.rules.first if keeps(place.location, not place.flat)),
        last=tuple(place for place in old.rules.last if keeps(place.location, not place.flat)),
        pinned={name: place for name, place in old.rules.pinned.items() if name not in vended},
    )
    settings = replace(
        old,
        rules=rules,
        find_links=tuple(url for url in old.find_links if keeps(url, False)),
        extra_index_urls=tuple(url for url in old.extra_index_urls if keeps(url, True)),
    )
    if old.index_url is not None and not keeps(old.index_url, True):
        settings = _without_main_index(settings)
    locked = [_for_any_build(req, catalog, vended) for req in request.locked]
    reqs, constraints = [*map(unlabelled, request.requirements)], [*map(unlabelled, [*request.constraints, *locked])]
    backends = sorted({*on_torch, *(d for req, label in labels if req.name == TORCH and (d := _hint_of(label).device))})
    if len(backends) > 1:
        raise bad_input(f"torch is asked for both as +{backends[0]} and as +{backends[1]}.")
    others = tuple((req, label) for req, label in labels if req.name != TORCH)
    hints = BuildHints(tuple(dict.fromkeys(pages)), others, backends[0] if backends else None, request.device)
    return replace(request, requirements=reqs, constraints=constraints, settings=settings), hints


def _without_main_index(settings: PipSettings) -> PipSettings:
    """Let pip's own index stand in for a vendor's. Nobody named it, so it must not outbid an index that was named."""
    settings, rules = replace(settings, index_url=settings.configured_index), settings.rules
    if not (rules.last or any(rules.is_named(Place(url)) for url in settings.extra_index_urls)):
        return settings
    default = [] if settings.no_index else [Place(settings.configured_index or default_index())]
    return replace(settings, rules=replace(rules, has_default=False, last=(*rules.last, *default)))


def _for_any_build(req: Requirement, catalog: Catalog, vended: Container[str]) -> Requirement:
    """Drop the hashes of a locked package whose build wheelfit picks."""
    is_picked = req.name in vended or catalog.package(req.name).known or catalog.indexes_for(req.name)
    return replace(req, hashes=frozenset()) if is_picked and not req.url else req


def _is_near(meant: TorchHint, torch: Torch) -> bool:
    """Tell whether a page is for another CUDA of the same major release. Such wheels often work."""
    if meant.minor != torch.minor or meant.device in (None, torch.device):
        return False
    theirs = Torch.of(torch.version, meant.device or "").cuda
    return bool(theirs and torch.cuda) and numbers(theirs or "")[0] == numbers(torch.cuda or "")[0] >= 11


def _hint_of(label: str) -> TorchHint:
    """Read from a label what every vendor spells alike. flash-attn's cu122 is not the CUDA of a torch."""
    device, torch = re.search(rf"({DEVICE})$", label), re.search(r"(?:torch|pt)(\d+)\.(\d+)", label)
    return TorchHint((int(torch[1]), int(torch[2])) if torch else None, device[1] if device else None)


def _cause(meant: TorchHint, torch: Torch) -> Cause:
    return Cause.CUDA_RUNTIME_MISMATCH if meant.minor in (None, torch.minor) else Cause.TORCH_ABI_MISMATCH


def backend_for(option: str | None, hints: BuildHints) -> str | None:
    """Give the build of torch that ``--torch-backend`` or a label asks for. ``auto`` is uv's word for the default."""
    backend = (
        None if option in (None, "auto") else Torch(Version("0"), *parse_build(option or "", "--torch-backend")).device
    )
    if backend and hints.backend and backend != hints.backend:
        raise bad_input(f"--torch-backend {backend} and the label +{hints.backend} on torch contradict each other.")
    return backend or hints.backend
