"""What is tried, or offered, after a plan has failed. Each module is one kind of change to the problem."""

from wheelfit.planner.revisions.add_missing import AddMissing
from wheelfit.planner.revisions.base import Reviser
from wheelfit.planner.revisions.community import CommunityBuild, Fork
from wheelfit.planner.revisions.from_source import FromSource
from wheelfit.planner.revisions.hold_back import HoldBack
from wheelfit.planner.revisions.lost_names import LostNames
from wheelfit.planner.revisions.other_build import OtherBuild, OtherRelease
from wheelfit.planner.revisions.other_target import OtherPython, OtherTorch
from wheelfit.planner.revisions.other_version import OtherVersion
from wheelfit.planner.revisions.relax_pins import RelaxPins
from wheelfit.planner.revisions.sibling import Sibling

REVISERS: tuple[Reviser, ...] = (
    LostNames(),
    OtherBuild(),
    AddMissing(),
    HoldBack(),
    OtherRelease(),
    Sibling(),
    CommunityBuild(),
    OtherVersion(),
    OtherTorch(),
    OtherPython(),
    Fork(),
    FromSource(),
    RelaxPins(),
)
"""Least change first. They are asked in this order, for a retry and for an alternative."""
