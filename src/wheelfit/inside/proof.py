"""The proof of some packages, from their checklists to a judgement of each step."""

from typing import TYPE_CHECKING, Callable, List, Sequence, Set

if TYPE_CHECKING or __package__:
    from wheelfit.inside.checklist import Checklist
    from wheelfit.inside.installation import Installation
    from wheelfit.inside.judge import Judgement, another_card_may_do, judge
    from wheelfit.inside.outcomes import Outcomes
    from wheelfit.inside.proof_steps import ProofStep, steps_for
else:
    from checklist import Checklist
    from installation import Installation
    from judge import Judgement, another_card_may_do, judge
    from outcomes import Outcomes
    from proof_steps import ProofStep, steps_for


def prove(
    checklists: Sequence[Checklist],
    installation: Installation,
    cards: Sequence[Sequence[str]],
    run: Callable[[List[ProofStep], Outcomes], Outcomes],
    require_gpu: bool,
    repeat: int = 1,
) -> List[Judgement]:
    """Run and judge the steps: on one card of each kind, and on the next of that kind while a card is busy or full.

    ``cards`` holds the devices of each kind of GPU. ``run`` gets the steps, and the outcomes that are known already.
    """
    queues = [list(devices) for devices in cards]
    outcomes: Outcomes = {}
    while True:
        steps = steps_for(checklists, installation, [queue[0] for queue in queues], repeat)
        outcomes = run(steps, outcomes)
        busy = {step.device for step in steps if another_card_may_do(step, outcomes[step.id], installation)}
        if not _drop_busy_cards(queues, busy):
            return judge(steps, outcomes, installation, checklists, require_gpu)


def _drop_busy_cards(queues: List[List[str]], busy: Set[str]) -> bool:
    """Move on to the next card of each kind whose first is busy, and return whether there was any such card."""
    moving_on = [queue for queue in queues if queue[0] in busy and len(queue) > 1]
    for queue in moving_on:
        del queue[0]
    return bool(moving_on)
