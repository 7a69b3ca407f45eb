"""Hints about the build of torch, taken from the vendors' pages and local version labels that a request names.

With pip, that is how a user picks a build. wheelfit takes them out of the request, and picks the build itself.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.indexes import DEVICE, TorchHint
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import Cause, Finding, bad_input, note, warning
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.request.read import Request
from wheelfit.target.describe import parse_build
from wheelfit.target.model import Torch, numbers


@dataclass(frozen=True)
class BuildHints:
    """The vendors' pages and version labels that were taken out of a request."""

    pages: tuple[tuple[str, TorchHint | None], ...] = ()
    """Each URL, with the torch that it is for, if that is known."""
    labels: tuple[tuple[Requirement, str], ...] = ()
    backend: str | None = None
    """The label of a pin on torch itself. Unlike the hints, it must be followed."""
    device: str | None = None
    """The build of torch that a conda file or a README names."""

    @property
    def hints(self) -> list[TorchHint]:
        found = [hint for _, hint in self.pages if hint]
        found += [_hint_of(label) for _, label in self.labels]
        found.append(TorchHint(device=self.device))
        return [hint for hint in found if hint != TorchHint()]

    def remarks(self, torch: Torch | None, chosen: Mapping[str, Version]) -> Iterator[Finding]:
        """Yield a finding for each page or label that was not followed as it is written."""
        labels = {version.local for version in chosen.values()} - {None}
        for url, hint in self.pages:
            if hint and hint.minor is None and hint.device in labels:
                continue  # a pin with that label was served from it
            yield from _remark_on_page(url, hint, torch)
        for req, label in self.labels:
            yield from _remark_on_label(req, label, torch, chosen.get(req.name))


def _remark_on_page(url: str, hint: TorchHint | None, torch: Torch | None) -> Iterator[Finding]:
    if hint is None:
        yield note(Cause.NOT_CHECKED, f"{url} was not read: wheelfit finds that vendor's page for this torch.")
    elif torch and not hint.agrees_with(torch):
        yield warning(_cause(hint, torch), f"{url} is for {hint}, and this is {torch}, so it was not used.")


def _remark_on_label(req: Requirement, label: str, torch: Torch | None, chosen: Version | None) -> Iterator[Finding]:
    chosen_label = chosen.local if chosen else None
    if chosen_label == label.lower():
        return
    pin = _pin_as_written(req, label)
    hint = _hint_of(label)
    if torch and not hint.agrees_with(torch):
        message = f"{pin} names a build for {hint}, and this is {torch}. It was read as {req}."
        yield warning(_cause(hint, torch), message, req.name, f"Write {req}.")
    elif "+" in label or not req.specifier:
        message = f"{pin} is a form that the vendor no longer uses. It was read as {req}."
        yield warning(Cause.BAD_INPUT, message, req.name, f"Write {req}.")
    elif chosen_label:
        yield note(Cause.NOT_CHECKED, f"{pin}: the build for this torch is {chosen}.", req.name)


def _pin_as_written(req: Requirement, label: str) -> str:
    """Return a pin with its label again, after its file and line if it has those."""
    pin = f"{req}+{label}" if req.specifier else f"{req}==latest+{label}"
    if req.origin is Origin.FILE:
        return f"{req.by}: {pin}"
    return pin


def extract_hints(request: Request, catalog: Catalog, torch: Torch | None) -> tuple[Request, BuildHints]:
    """Return the request without vendors' pages and labels, and the hints that those give."""
    pages = _VendorPages(catalog, torch)
    settings = pages.take_from(request.settings)
    labels = _Labels(catalog, list(request.legacy_labels))
    locked = [_for_any_build(req, catalog, pages.unpinned) for req in request.locked]
    requirements = labels.take_from(request.requirements)
    constraints = labels.take_from([*request.constraints, *locked])
    backend = _only_backend({*pages.torch_backends(), *labels.torch_backends()})
    hints = BuildHints(tuple(pages.taken.items()), labels.of_other_packages(), backend, request.device)
    return replace(request, requirements=requirements, constraints=constraints, settings=settings), hints


@dataclass
class _VendorPages:
    """Takes vendors' pages out of pip's settings."""

    catalog: Catalog
    torch: Torch | None
    taken: dict[str, TorchHint | None] = field(default_factory=dict)
    """By URL, the torch that each page is for."""
    unpinned: dict[str, str] = field(default_factory=dict)
    """By package, the vendor's index to which it was pinned."""
    for_all: list[str] = field(default_factory=list)
    """Those of ``taken`` that were named for every package."""

    def take_from(self, settings: PipSettings) -> PipSettings:
        rules = replace(
            settings.rules,
            pinned=self._take_pinned(settings.rules.pinned),
            first=self._take_indexes(settings.rules.first),
            last=self._take_indexes(settings.rules.last),
        )
        settings = replace(
            settings,
            rules=rules,
            find_links=self._take_urls(settings.find_links, is_index=False),
            extra_index_urls=self._take_urls(settings.extra_index_urls, is_index=True),
        )
        if settings.index_url is not None and self._take(settings.index_url, is_index=True):
            settings = _without_main_index(settings)
        return replace(settings, rules=replace(settings.rules, vendors=tuple(dict.fromkeys(self.for_all))))

    def torch_backends(self) -> Iterator[str]:
        """Yield the build of the index to which torch itself was pinned."""
        hint = self.taken.get(self.unpinned.get(TORCH, ""))
        if hint and hint.device:
            yield hint.device

    def _take_pinned(self, pinned: Mapping[str, IndexLocation]) -> dict[str, IndexLocation]:
        kept = {}
        for name, index in pinned.items():
            if self._is_picked(name) and self._take(index.location, is_index=True, for_all=False):
                self.unpinned[name] = index.location
            else:
                kept[name] = index
        return kept

    def _is_picked(self, name: str) -> bool:
        """Return whether wheelfit finds the build of a package by itself. Any other stays tied to its index."""
        return any(not index.community for index in self.catalog.sources_of(name))

    def _take_indexes(self, indexes: Iterable[IndexLocation]) -> tuple[IndexLocation, ...]:
        return tuple(index for index in indexes if not self._take(index.location, is_index=not index.flat))

    def _take_urls(self, urls: Iterable[str], is_index: bool) -> tuple[str, ...]:
        return tuple(url for url in urls if not self._take(url, is_index))

    def _take(self, url: str, is_index: bool, for_all: bool = True) -> bool:
        """Take a URL if it is a vendor's page, and return whether it was taken."""
        vendors = [index for index in self.catalog.indexes if index.owns(url) and not index.community]
        hint = next(filter(None, (index.hint_of(url) for index in vendors)), None)
        if not vendors or self._is_used_as_given(url, hint, is_index):
            return False
        self.taken[url] = hint
        if for_all:
            self.for_all.append(url)
        return True

    def _is_used_as_given(self, url: str, hint: TorchHint | None, is_index: bool) -> bool:
        if hint is None:
            return is_index or url.endswith(".whl")  # such as PyTorch's nightly index
        return not is_index and self.torch is not None and _is_near(hint, self.torch)


@dataclass
class _Labels:
    """Takes the labels that name a build, such as ``+cu118``, off the pins of vendors' packages."""

    catalog: Catalog
    taken: list[tuple[Requirement, str]]

    def take_from(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        return [self._without_label(req) for req in reqs]

    def torch_backends(self) -> Iterator[str]:
        for req, label in self.taken:
            device = _hint_of(label).device
            if req.name == TORCH and device:
                yield device

    def of_other_packages(self) -> tuple[tuple[Requirement, str], ...]:
        return tuple((req, label) for req, label in self.taken if req.name != TORCH)

    def _without_label(self, req: Requirement) -> Requirement:
        version, _, label = _labelled_pin(req).partition("+")
        if not (re.search(r"cpu|xpu|cu\d|rocm|pt\d", label) and self.catalog.indexes_for(req.name)):
            return req
        plain = replace(req, specifier=SpecifierSet(f"=={version}"))
        self.taken.append((plain, label))
        return plain


def _labelled_pin(req: Requirement) -> str:
    """Return the version with a local label that a requirement pins, or an empty string."""
    for specifier in req.specifier:
        if specifier.operator in ("==", "===") and "+" in specifier.version:
            return specifier.version
    return ""


def _only_backend(backends: set[str]) -> str | None:
    if len(backends) > 1:
        first, second = sorted(backends)[:2]
        raise bad_input(f"torch is asked for both as +{first} and as +{second}.")
    return next(iter(backends), None)


def _without_main_index(settings: PipSettings) -> PipSettings:
    """Put pip's own index in place of a vendor's. The user did not name it, so it comes after those that were named."""
    settings = replace(settings, index_url=settings.configured_index)
    rules = settings.rules
    if not (rules.last or any(rules.is_named(IndexLocation(url)) for url in settings.extra_index_urls)):
        return settings
    last = rules.last
    if not settings.no_index:
        last += (IndexLocation(settings.configured_index or default_index()),)
    return replace(settings, rules=replace(rules, has_default=False, last=last))


def _for_any_build(req: Requirement, catalog: Catalog, unpinned: Container[str]) -> Requirement:
    """Drop the hashes of a locked package whose build wheelfit picks."""
    is_picked = req.name in unpinned or catalog.package(req.name).known or catalog.indexes_for(req.name)
    if is_picked and not req.url:
        return replace(req, hashes=frozenset())
    return req


def _is_near(hint: TorchHint, torch: Torch) -> bool:
    """Return whether a page is for another CUDA of the same major release. Such wheels often work."""
    if hint.minor != torch.minor or hint.device is None or hint.device == torch.device:
        return False
    cuda = Torch.of(torch.version, hint.device).cuda
    if not (cuda and torch.cuda):
        return False
    return numbers(cuda)[0] == numbers(torch.cuda)[0] >= 11


def _hint_of(label: str) -> TorchHint:
    """Return the parts of a label that every vendor spells alike. flash-attn's cu122 is not the CUDA of a torch."""
    hint = TorchHint()
    if torch := re.search(r"(?:torch|pt)(\d+)\.(\d+)", label):
        hint = TorchHint((int(torch[1]), int(torch[2])))
    if device := re.search(rf"({DEVICE})(\.lw\.\w+)?$", label):
        hint = TorchHint(hint.minor, device[1])
    return hint


def _cause(hint: TorchHint, torch: Torch) -> Cause:
    if hint.minor in (None, torch.minor):
        return Cause.CUDA_RUNTIME_MISMATCH
    return Cause.TORCH_ABI_MISMATCH


def backend_for(option: str | None, hints: BuildHints) -> str | None:
    """Return the build of torch that ``--torch-backend`` or a label asks for. ``auto`` is uv's word for the default."""
    if option is None or option == "auto":
        return hints.backend
    backend = parse_build(option, "--torch-backend")
    if hints.backend and backend != hints.backend:
        raise bad_input(f"--torch-backend {backend} and the label +{hints.backend} on torch contradict each other.")
    return backend
