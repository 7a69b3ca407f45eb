"""When files were published, and what ``--exclude-newer`` and ``--as-of`` make of that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain

from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.index.files import DistFile, parse_files
from wheelfit.index.pip_indexes import PipIndexes
from wheelfit.network.links import Link, SourceKind
from wheelfit.network.pip_config import PipSettings
from wheelfit.target.model import Torch
from wheelfit.util.dates import timestamp
from wheelfit.util.tasks import Tasks


@dataclass(frozen=True, eq=False)
class FileDates:
    catalog: Catalog
    settings: PipSettings
    tasks: Tasks
    pip_indexes: Callable[[str], PipIndexes]
    pip_links: Callable[[str], Iterable[Link]]
    """Gives the links of a package on pip's indexes."""

    def uploaded(self, file: DistFile) -> datetime | None:
        """Return when a file was published. One that its page does not date gets its version's date on pip's index."""
        source = file.link.source
        own = timestamp(file.link.uploaded or "")
        if file.direct or (source and source.kind is SourceKind.BUILT_HERE):
            return own
        if not file.link.uploaded:
            return self.released(file.name, file.version)
        if own and source and source.kind is SourceKind.VENDOR and not self.catalog.is_vendors_only(file.name):
            return min(own, self._date_on_pip(file.name, file.version) or own)  # PyTorch's is that of the last rewrite
        return own

    def _date_on_pip(self, name: str, version: Version) -> datetime | None:
        dates = self.tasks.get(("dates", name, self.settings.index_urls), partial(self._release_dates, name))
        return dates.get(self.catalog.package(name).known_as(version).public)

    def released(self, name: str, version: Version) -> datetime | None:
        """Return when a version's first file came to pip's index. For a torch not there, when its series began."""
        date = self._date_on_pip(name, version)
        if date or name != TORCH:
            return date
        span = self.catalog.torches.time_of(Torch(version))
        return span[0] if span else None

    def _release_dates(self, name: str) -> dict[str, datetime]:
        """Return the date of the earliest upload to pip's index, for each public version."""
        dates: dict[str, datetime] = {}
        for file in parse_files(name, (link for link in self.pip_links(name) if link.uploaded)):
            if uploaded := timestamp(file.link.uploaded or ""):
                version = file.version.public
                dates[version] = min(uploaded, dates.get(version, uploaded))
        return dates

    def is_in_time(self, file: DistFile) -> bool:
        """Return whether ``--exclude-newer`` allows a file. One whose date is unknown is allowed."""
        limit = self._age_limit(file)
        if limit is None:
            return True
        uploaded = self.uploaded(file)
        return uploaded is None or uploaded < limit

    def _age_limit(self, file: DistFile) -> datetime | None:
        if self.settings.exclude_newer_indexes and file.name not in self.settings.exclude_newer_packages:
            limits = self.tasks.get(("age limits", file.name), partial(self._limits_by_url, file.name))
            return limits.get(file.link.url, self.settings.exclude_newer)
        return self.settings.age_limit(file.name)

    def _limits_by_url(self, name: str) -> dict[str, datetime | None]:
        """Return the limit for each file of a package that lies on an index with a limit of its own."""
        pip = self.pip_indexes(name)
        limits = self.settings.exclude_newer_indexes
        places = [place for place in chain.from_iterable(pip.groups()) if place.key in limits]
        by_url: dict[str, datetime | None] = {}
        for place in reversed(places):
            by_url.update((link.url, limits[place.key]) for link in pip.links(place))
        return by_url

    def as_of(self, files: Sequence[DistFile], limit: datetime) -> list[DistFile]:
        """Return the files that existed before ``limit``, in their order, and then the others, earliest first."""
        earlier = []
        later = []
        for file in files:
            uploaded = self.uploaded(file)
            if uploaded and uploaded >= limit:
                later.append((uploaded, file))
            else:
                earlier.append(file)
        later.sort(key=lambda pair: (pair[0], pair[1].version))
        return _old_sdists_last(earlier + [file for _, file in later])


def _old_sdists_last(files: Sequence[DistFile]) -> list[DistFile]:
    """Move the sdists from before the first compiled wheel for this Python to the end. They are unlikely to build."""
    compiled = [file.version for file in files if any(tag.platform != "any" for tag in file.tags)]
    first = min(compiled, default=Version("0"))
    return sorted(files, key=lambda file: not file.is_wheel and file.version < first)
