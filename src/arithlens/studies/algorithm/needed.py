"""Needed: does erasing a step spoil the answers, more than erasing a random subspace does?"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from arithlens.engine.recording import Change, Recording
from arithlens.engine.tree import Indices
from arithlens.probes.erasure import Eraser, Erasers
from arithlens.progress import tracked
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Metric, under
from arithlens.studies.algorithm.held import digits_of
from arithlens.studies.algorithm.problems import TEST, TRAIN, VALIDATION, Problems
from arithlens.studies.algorithm.search import At, Grid
from arithlens.studies.algorithm.verdicts import MARGIN, NO, PARTLY, YES, Verdict
from arithlens.tasks.lined_up import ABSENT

_VALIDATION_ROWS = 200


@dataclass(frozen=True)
class _Tried:
    damage: float
    """On validation problems, beyond that of the random subspace."""
    at: At
    erasers: tuple[Eraser, Eraser]
    """The step's, and the random one."""


def erase_steps(
    problems: Problems, recording: Recording, grid: Grid, is_right: NDArray[np.bool_]
) -> dict[str, tuple[Verdict, list[Metric]]]:
    """By each step's key. It is tested where erasing it did most harm on validation problems."""
    validation, test = (np.flatnonzero(is_right & (problems.part == p)) for p in (VALIDATION, TEST))
    is_training, lined_up = problems.part == TRAIN, problems.lined_up

    def still_right(rows: Indices, at: At, eraser: Eraser) -> NDArray[np.bool_]:
        predicted = range(max(at[1], lined_up.start - 1), lined_up.tokens.shape[1] - 1)
        written = recording.top_tokens_after(rows, *at, predicted, _erasing(eraser))
        true = lined_up.answers[rows, -len(predicted) :]
        return ((written == true) | (true == ABSENT)).all(1)

    concepts = {
        hypothesis.key: np.hstack([np.eye(10)[own[is_training]] for own in digits.values()])
        for hypothesis in problems.hypotheses
        if (digits := digits_of(hypothesis.values))
    }
    firsts = {each.key: problems.first_known(each.values) for each in problems.hypotheses}
    earliest = lined_up.start - 1 if grid.only_last else min(firsts.values(), default=0)
    positions = range(earliest, lined_up.tokens.shape[1] - 1)
    sites = [
        (layer, position)
        for layer in grid.layers
        for position in positions
        if layer < grid.last_layer or position >= lined_up.start - 1
    ]
    best: dict[str, _Tried] = {}
    for at in tracked(sites, "Erasing each step"):
        erasers = Erasers(recording.stream(*at).cpu().numpy()[is_training])
        for key in (key for key in concepts if firsts[key] <= at[1]):
            own = erasers.of(concepts[key])
            both = own, erasers.at_random(own.rank, grid.schedule.seed)
            erased, control = (still_right(validation[:_VALIDATION_ROWS], at, e) for e in both)
            if (damage := control.mean() - erased.mean()) > getattr(best.get(key), "damage", -2):
                best[key] = _Tried(damage, at, both)
    found, groups = {}, problems.task.groups[test]
    for key, tried in best.items():
        erased, control = (still_right(test, tried.at, eraser) for eraser in tried.erasers)
        lead = paired_difference(control, erased, groups)
        metrics = [
            proportion(erased, groups).named("accuracy_after_erasure", series="erased"),
            proportion(control, groups).named("accuracy_after_erasure", series="random"),
            lead.named("erasure_damage"),
        ]
        where = {"layer": tried.at[0], "position": tried.at[1], "rank": tried.erasers[0].rank}
        verdict = YES if lead.low > MARGIN else PARTLY if lead.low > 0 else NO
        found[key] = Verdict(verdict), under(metrics, **where)
    return found


def given_what_is_held(needed: Verdict, held: Verdict) -> Verdict:
    """An erasure removes only what is there, so it cannot show a need for more than is held."""
    if needed.verdict != YES or held.verdict == YES:
        return needed
    if held.verdict == PARTLY:
        return Verdict(PARTLY, held.reason)
    return Verdict(PARTLY, "it cannot be read, so the harm may be to whatever goes with it")


def _erasing(eraser: Eraser) -> Callable[[Indices], Change]:
    return lambda _: (
        lambda stream: torch.from_numpy(eraser(stream.cpu().numpy())).float().to(stream)
    )
