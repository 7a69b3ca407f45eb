"""How a job tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.report import PackageEntry


class Observer:
    """Subclass this to show progress. The methods do nothing by default, and may be called from any thread."""

    def step(self, doing: str) -> None:
        """The job began something that takes time."""

    def long_step(self, doing: str) -> None:
        """The job began a step that can take minutes, which a log should show too."""
        self.step(doing)

    def message(self, text: str) -> None:
        """Something happened that the user should see now."""

    def detail(self, text: str) -> None:
        """Something happened that matters when looking for a fault."""

    def planned(self, packages: Sequence[PackageEntry]) -> None:
        """An install knows what it will do, and has changed nothing yet."""

    def download(self, name: str, done: int, total: int | None) -> None:
        """A download began or advanced."""

    def download_ended(self, name: str) -> None:
        """A download finished or failed."""
