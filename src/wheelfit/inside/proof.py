"""The proof of some packages, from their checklists to a judgement of each step."""

from functools import partial
from typing import TYPE_CHECKING, Callable, List, Optional, Sequence, Set

if TYPE_CHECKING or __package__:
    from wheelfit.inside.checklist import Checklist, with_examples_in_use
    from wheelfit.inside.installation import Installation
    from wheelfit.inside.judge import Fault, Judgement, another_card_may_do, judge
    from wheelfit.inside.library_search import with_libraries_found
    from wheelfit.inside.outcomes import Outcome, Outcomes
    from wheelfit.inside.proof_steps import ProofStep, steps_for
else:
    from checklist import Checklist, with_examples_in_use
    from installation import Installation
    from judge import Fault, Judgement, another_card_may_do, judge
    from library_search import with_libraries_found
    from outcomes import Outcome, Outcomes
    from proof_steps import ProofStep, steps_for


def prove(
    checklists: Sequence[Checklist],
    installation: Installation,
    cards: Sequence[Sequence[str]],
    run: Callable[[List[ProofStep], Outcomes], Outcomes],
    require_gpu: bool,
    repeat: int = 1,
    torch_uses_gpus: bool = True,
) -> List[Judgement]:
    """Run and judge the steps: on one card of each kind, and on the next of that kind while a card is busy or full.

    ``cards`` holds the devices of each kind of GPU. ``run`` gets the steps, and the outcomes that are known already.
    """
    checklists = with_examples_in_use(checklists, installation)
    queues = [list(devices) for devices in cards]
    outcomes: Outcomes = {}
    while True:
        steps = steps_for(checklists, installation, [queue[0] for queue in queues], repeat, torch_uses_gpus)
        outcomes = run(steps, outcomes)
        busy = {step.device for step in steps if another_card_may_do(step, outcomes[step.id], installation)}
        if not _drop_busy_cards(queues, busy):
            break
    for step in steps:
        outcomes[step.id] = with_libraries_found(step, outcomes[step.id], installation, partial(_run_alone, run))
    repeated: Set[str] = set()
    while True:
        judgements = judge(steps, outcomes, installation, checklists, require_gpu)
        doubtful = _doubtful(judgements, repeated)
        if doubtful is None:
            return judgements
        repeated.add(doubtful.label)
        outcomes[doubtful.step.id] = _repeated_alone(doubtful, outcomes[doubtful.step.id], run)


def _run_alone(run: Callable[[List[ProofStep], Outcomes], Outcomes], step: ProofStep) -> Outcome:
    return run([step], {})[step.id]


def _doubtful(judgements: Sequence[Judgement], repeated: Set[str]) -> Optional[Judgement]:
    """Return a failed side step that no failure of its package precedes, and that was not yet run alone.

    Two modules may clash that no user imports together, and one that failed may have left half of its work behind.
    """
    failing = set()
    for judgement in judgements:
        step = judgement.step
        if not judgement.failed or step.package in failing:
            continue
        if step.is_side_step and judgement.fault is Fault.ERROR and judgement.label not in repeated:
            return judgement
        failing.add(step.package)
    return None


def _repeated_alone(
    failure: Judgement, whole: Outcome, run: Callable[[List[ProofStep], Outcomes], Outcomes]
) -> Outcome:
    """Return a step's outcome after what failed in it was run again, in a process of its own."""
    step = failure.step
    name = failure.outcome.name
    if not name:
        return _run_alone(run, step)
    again = _run_alone(run, step._replace(names=(name,)))
    if again.error:
        return whole
    others = [part for part in whole.parts if part.name != name]
    return whole._replace(parts=(*again.parts, *others))


def _drop_busy_cards(queues: List[List[str]], busy: Set[str]) -> bool:
    """Move on to the next card of each kind whose first is busy, and return whether there was any such card."""
    moving_on = [queue for queue in queues if queue[0] in busy and len(queue) > 1]
    for queue in moving_on:
        del queue[0]
    return bool(moving_on)
