"""The options with which ``sync`` and ``export`` choose among a lock's extras and groups."""

from __future__ import annotations

from wheelfit.cli.parser import repeatable

SELECTION = (
    repeatable("--group", dest="groups", metavar="NAME", help="also this dependency group of the lock"),
    repeatable("--no-group", dest="no_groups", metavar="NAME", help="leave out this dependency group"),
    repeatable("--extra", dest="extras", metavar="NAME", help="also this extra of the lock"),
    repeatable("--no-extra", dest="no_extras", metavar="NAME", help="leave out this extra"),
)
