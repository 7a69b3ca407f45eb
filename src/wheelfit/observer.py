"""How a job tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.findings import Finding
from wheelfit.report import PackageEntry


class Observer:
    """Subclass this to show progress. The methods do nothing by default, and may be called from any thread."""

    def step(self, doing: str) -> None:
        """Show that the command has begun something that takes time. ``doing`` says what."""

    def long_step(self, doing: str) -> None:
        """Show a step that can take minutes, and that belongs in a log too."""
        self.step(doing)

    def message(self, text: str) -> None:
        """Show ``text``, which the user should see now."""

    def detail(self, text: str) -> None:
        """Show ``text``, which matters only when looking for a fault."""

    def opened(self, environment: str) -> None:
        """Show which environment the plan that follows is for."""

    def planned(self, packages: Sequence[PackageEntry]) -> None:
        """Show the ``packages`` of a plan. Nothing has changed yet."""

    def refused(self, errors: Sequence[Finding]) -> None:
        """Show why a request cannot be met. The search for alternatives follows, and the report has both."""

    def download(self, name: str, done: int, total: int | None) -> None:
        """Show that ``done`` bytes of the file ``name`` have arrived, of ``total`` if that is known."""

    def download_ended(self, name: str) -> None:
        """Show that the download of ``name`` has finished or failed."""

    def committed(self) -> None:
        """Note that the change now stays, even if the job is interrupted."""

    def warned(self, finding: Finding) -> None:
        """Show a warning about this machine, such as a cache that cannot be written. The job goes on."""
        self.message(finding.message)
