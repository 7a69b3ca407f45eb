"""Checking installed packages: running the proof, and making a verdict of its judgements."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.catalog.model import Catalog
from wheelfit.check import runner
from wheelfit.check.devices import cards_by_kind, nvidia_cards_by_kind
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import homes_of
from wheelfit.check.subjects import Subject
from wheelfit.check.verdict import Verdict
from wheelfit.check.wording import VerdictBuilder
from wheelfit.inside.judge import notice_patterns
from wheelfit.inside.outcomes import Outcomes
from wheelfit.inside.proof import prove
from wheelfit.inside.proof_steps import ProofStep
from wheelfit.target.model import LiveTarget


def check(target: LiveTarget, subjects: Sequence[Subject], catalog: Catalog, settings: CheckSettings) -> Verdict:
    """Prove ``subjects``, which come with each after those that it requires."""
    installation = TargetInstallation(target, catalog)
    homes = homes_of(subjects, target.environment)
    notices = notice_patterns(installation)
    job = runner.Job(target.environment.python, settings.timeout, homes, notices, settings.bytecode)

    def run(steps: list[ProofStep], known: Outcomes) -> Outcomes:
        return runner.run_steps(job, steps, settings.early, known)

    torchs_cards = cards_by_kind(target) if target.torch else {}
    cards = torchs_cards or nvidia_cards_by_kind(target)
    checklists = [subject.checklist for subject in subjects]
    devices = list(cards.values())
    judgements = prove(
        checklists, installation, devices, run, settings.require_gpu, settings.repeat, bool(torchs_cards)
    )
    return VerdictBuilder(installation, subjects, settings, cards).build(judgements)
