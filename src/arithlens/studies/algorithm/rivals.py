"""Other explanations of what an interchange writes: another step, or one digit of the step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.positions import digit_name
from arithlens.datasets.pairs import Pair
from arithlens.stats.metrics import Estimate, Metric
from arithlens.studies.algorithm.counterfactuals import FEWEST_PAIRS, Counterfactuals
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.verdicts import LEARNED
from arithlens.tasks.lined_up import ABSENT, base_rows, first_changes, source_rows

# A digit of a step accounts for the first changed token if it decides this share of them.
_DECIDES = 0.8


@dataclass(frozen=True)
class Rival:
    """Another step, on the pairs where its counterfactual answer differs from the tested step's."""

    name: str
    follows_step: Estimate
    follows_rival: Estimate

    @property
    def is_clearly_better(self) -> bool:
        return self.follows_rival.low > self.follows_step.high

    def metrics(self) -> list[Metric]:
        return [
            self.follows_step.named("contested_accuracy", series=LEARNED, rival=self.name),
            self.follows_rival.named("contested_accuracy", series="rival", rival=self.name),
        ]


@dataclass(frozen=True)
class _Contest:
    name: str
    pairs: NDArray[np.intp]
    """The numbers of those on which the two steps disagree."""
    follows_rival: NDArray[np.bool_]
    """For every pair."""
    lead: float
    """How much more often the answers follow the rival than the step, where the two disagree."""


def strongest_rival(
    hypothesis: Hypothesis,
    pairs: Sequence[Pair],
    written: NDArray[np.int64],
    counterfactuals: Counterfactuals,
) -> Rival | None:
    """The step of the same algorithm that best explains the [pair, token] `written` answers."""
    problems = counterfactuals.problems
    lined_up = problems.lined_up
    bases = base_rows(pairs)
    sources = source_rows(pairs)
    targets = lined_up.targets_of(pairs)
    follows_step = lined_up.are_written(written, targets)

    contests = []
    for other in problems.hypotheses:
        if other.label != hypothesis.label:
            continue
        other_answers = other.counterfactual_answers(bases, other.values[sources])
        other_targets = counterfactuals.spelt(other_answers)
        is_possible = other_targets[:, 0] != ABSENT
        is_changed = (other_targets != lined_up.answers[bases]).any(1)
        disagrees = (other_targets != targets).any(1)
        contested = np.flatnonzero(is_possible & is_changed & disagrees)
        if len(contested) < FEWEST_PAIRS:
            continue
        follows_other = lined_up.are_written(written, other_targets)
        lead = follows_other[contested].mean() - follows_step[contested].mean()
        contests.append(_Contest(other.name, contested, follows_other, lead))
    if not contests:
        return None

    best = max(contests, key=lambda contest: contest.lead)
    contested_pairs = [pairs[number] for number in best.pairs]
    return Rival(
        best.name,
        follows_step=problems.share_of_pairs(follows_step[best.pairs], contested_pairs),
        follows_rival=problems.share_of_pairs(best.follows_rival[best.pairs], contested_pairs),
    )


def deciding_digit(
    hypothesis: Hypothesis, pairs: Sequence[Pair], counterfactuals: Counterfactuals
) -> str:
    """The digit of the step that alone would change the first token as the whole step does.

    Empty if there is none, or if the step is a single digit or can be negative.
    """
    bases = base_rows(pairs)
    old = hypothesis.values[bases]
    new = hypothesis.values[source_rows(pairs)]
    if min(old.min(), new.min()) < 0 or max(old.max(), new.max()) < 10:
        return ""

    rows = np.arange(len(pairs))
    first_changed = first_changes(pairs)
    wanted = counterfactuals.problems.lined_up.targets_of(pairs)[rows, first_changed]
    for power in range(len(str(new.max()))):
        unit = 10**power
        old_digit = old // unit % 10
        new_digit = new // unit % 10
        with_new_digit = old + (new_digit - old_digit) * unit
        targets = counterfactuals.spelt(hypothesis.counterfactual_answers(bases, with_new_digit))
        if (targets[rows, first_changed] == wanted).mean() >= _DECIDES:
            return digit_name(power)
    return ""
