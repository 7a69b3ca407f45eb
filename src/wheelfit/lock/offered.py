"""Which extras and groups a lock holds beside the named ones, so that ``sync`` and ``export`` can choose among them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from wheelfit.catalog.sections import Section, names_of, sections_named
from wheelfit.findings import bad_input
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.model import HeldSections, Lock
from wheelfit.options import Options
from wheelfit.session.settings import Settings


class Extent(Enum):
    """How many of a project's sections a lock takes unasked."""

    ALL = auto()
    DEFAULT_GROUPS = auto()
    """Those that the earlier lock offers; for a new lock, the project's default groups."""
    EARLIER = auto()
    """Those that the earlier lock offers."""
    NONE = auto()


@dataclass(frozen=True)
class Reach:
    extent: Extent
    given_up: frozenset[Section] = frozenset()
    """The sections with which locking has just failed."""


def with_sections_to_lock(
    settings: Settings, added: frozenset[Section], project: DeclaredProject | None, old: Lock | None, reach: Reach
) -> tuple[Settings, HeldSections]:
    """Return the settings with which to read all the sections of a lock, and those sections.

    ``added`` holds the one that ``add`` writes to. If that cannot be offered, it counts as named by the command.
    """
    named = sections_named(settings.options.extras, settings.options.groups)
    for section in named | added:
        if not section.has_a_valid_name:
            raise bad_input(f"--{section.kind} {section.name!r}: such a name takes letters, digits, -, _ and a dot.")
    held = HeldSections(defaults=named | added)
    if project:
        unasked = _unasked(project, old, reach, bool(named), settings.command.upgrade)
        lockable = project.lockable_unasked - named
        offered = (unasked.offered | added) & lockable
        defaults = named | (added - offered) | (offered & project.default_groups)
        held = HeldSections(offered, defaults, (unasked.given_up & lockable) - offered)
    command = replace(settings.command, options=_also(settings.command.options, added - named - held.offered))
    return replace(settings, command=command, options=_also(settings.options, held.all - named)), held


def _also(options: Options, sections: frozenset[Section]) -> Options:
    extras = (*options.extras, *names_of("extra", sections))
    return replace(options, extras=extras, groups=(*options.groups, *names_of("group", sections)))


def _unasked(project: DeclaredProject, old: Lock | None, reach: Reach, any_named: bool, upgrade: bool) -> HeldSections:
    """Return the sections to offer, and those to give up. ``upgrade`` gives the latter another try.

    A lock with named sections does not grow, and nor does an earlier one that offers none.
    """
    if reach.extent is Extent.NONE:
        return HeldSections()
    earlier = old.inputs.held if old else HeldSections()
    given_up = reach.given_up if upgrade else reach.given_up | earlier.given_up
    offered = earlier.offered
    if reach.extent is Extent.ALL and not any_named and (old is None or offered):
        offered |= project.sections - given_up
    elif reach.extent is Extent.DEFAULT_GROUPS and not any_named and old is None:
        offered = project.default_groups
    return HeldSections(offered, given_up=given_up)
