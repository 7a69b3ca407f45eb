"""Doing without a vendor that cannot be reached, where another source has the package."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from wheelfit.findings import Cause, WheelfitError
from wheelfit.index.files import DistFile
from wheelfit.index.pages import Pages
from wheelfit.index.pip_indexes import PageLocation, read_pages


@dataclass
class Outages:
    """The vendors' pages that could not be read in the search for one package."""

    pages: Pages
    is_pinned: bool
    _failed: list[tuple[PageLocation, WheelfitError]] = field(default_factory=list)

    def readable(self, locations: Sequence[PageLocation]) -> list[PageLocation]:
        """Return the locations without the vendors' pages that cannot be read."""
        for location in locations[1:]:
            if not (location.is_single_file or self._known_outage(location)):
                self.pages.prefetch(location.url, location.source)
        return [location for location in locations if not location.source or self._is_readable(location)]

    def _known_outage(self, location: PageLocation) -> WheelfitError | None:
        """Return why an index that is asked for every package has failed before, so as not to wait for it again."""
        return self.pages.outage_at(location.url) if location.is_extra else None

    def _is_readable(self, location: PageLocation) -> bool:
        if outage := self._known_outage(location):
            self._failed.append((location, outage))
            return False
        try:
            read_pages(self.pages, [location])
        except WheelfitError as error:
            if error.cause is not Cause.INDEX_UNREACHABLE:
                raise
            self._failed.append((location, error))
            return False
        return True

    def after_a_group(self, found: DistFile | None) -> None:
        """Warn of the outages if another source has ``found`` a file. Raise if no later group can make up for one."""
        for location, error in self._failed:
            if found and found.link.source != location.source:
                self.pages.go_on_without(location.url, error, "Other sources are used.")
            elif found or not self._may_look_further(location):
                raise error

    def _may_look_further(self, failed: PageLocation) -> bool:
        """Return whether a later group may stand in for a page. It may have only older releases, or other builds."""
        is_community = failed.index is not None and failed.index.community
        return failed.is_extra or (is_community and self.is_pinned)

    def raise_any(self) -> None:
        """Raise the first outage, now that no source has a file."""
        for _, error in self._failed:
            raise error
