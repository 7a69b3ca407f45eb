"""Which extras and groups a lock holds beside the named ones, so that ``sync`` and ``export`` can choose among them."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto

from wheelfit.catalog.sections import Section, names_of, sections_named
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.model import HeldSections, Lock
from wheelfit.options import Options
from wheelfit.session.settings import Settings


class Reach(Enum):
    """How many of a project's sections a lock takes unasked."""

    ALL = auto()
    DEFAULT_GROUPS = auto()
    """Those that the earlier lock offers; for a new lock, the project's default groups."""
    EARLIER = auto()
    """Those that the earlier lock offers."""
    NONE = auto()


def with_sections_to_lock(
    settings: Settings, added: frozenset[Section], project: DeclaredProject | None, old: Lock | None, reach: Reach
) -> tuple[Settings, HeldSections]:
    """Return the settings with which to read all the sections of a lock, and those sections.

    ``added`` holds the one that ``add`` writes to. If that cannot be offered, it counts as named by the command.
    """
    named = sections_named(settings.options.extras, settings.options.groups)
    held = HeldSections(defaults=named | added)
    if project:
        lockable = project.lockable_unasked - named
        offered = (_within_reach(reach, project, old, bool(named)) | added) & lockable
        held = HeldSections(offered, named | (added - offered) | (offered & project.default_groups))
    command = replace(settings.command, options=_also(settings.command.options, added - named - held.offered))
    return replace(settings, command=command, options=_also(settings.options, held.all - named)), held


def _also(options: Options, sections: frozenset[Section]) -> Options:
    extras = (*options.extras, *names_of("extra", sections))
    return replace(options, extras=extras, groups=(*options.groups, *names_of("group", sections)))


def _within_reach(reach: Reach, project: DeclaredProject, old: Lock | None, any_named: bool) -> frozenset[Section]:
    """Return the sections to offer. A lock of named sections does not grow, and nor does one that offers none."""
    if reach is Reach.NONE:
        return frozenset()
    earlier = old.inputs.held.offered if old else frozenset()
    if any_named or reach is Reach.EARLIER or (old and not earlier):
        return earlier
    if reach is Reach.ALL:
        return project.sections
    return earlier or project.default_groups
