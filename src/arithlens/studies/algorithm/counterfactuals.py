"""Pairs of problems on which an interchange can be scored, and the reasons why others cannot.

A pair's target is its *counterfactual* answer: the algorithm's answer to the base, if one step had
its value in the source.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.datasets.pairs import Pair
from arithlens.engine.tree import Indices
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.split import PARTS, TEST, TRAIN, VALIDATION
from arithlens.tasks.lined_up import ABSENT

FEWEST_PAIRS = 50
KEPT = "kept"
_MOST_DRAWN = {TRAIN: 30_000, VALIDATION: 6000, TEST: 6000}
_MOST_TRAINED_ON = 8000


@dataclass(frozen=True, eq=False)
class Trial:
    """The pairs on which one step, or its control, is learnt and scored."""

    key: str
    train: list[Pair]
    validation: list[Pair]
    test: list[Pair]
    first_position: int
    """Before it, the model cannot know the step's value."""
    ending: int
    """The token with which the model ends an answer."""
    fates: Counter[str]
    """What became of the test pairs that were drawn."""

    @property
    def has_enough_pairs(self) -> bool:
        return min(len(self.train), len(self.validation), len(self.test)) >= FEWEST_PAIRS


class Counterfactuals:
    """Only problems that the model answers rightly are paired, and only within a part."""

    def __init__(self, problems: Problems, top_tokens: NDArray, pairs: int, seed: int):
        """`top_tokens` is [row, answer token + 1]: the model's choices, fed the true answers."""
        lined_up = problems.lined_up
        self.problems = problems
        self._lined_up = lined_up
        self._seed = seed
        self._most_kept = {
            TRAIN: _MOST_TRAINED_ON,
            VALIDATION: max(FEWEST_PAIRS, pairs // 3),
            TEST: max(FEWEST_PAIRS, 2 * pairs // 3),
        }
        self._true_answers = np.array([problem.answer for problem in problems.task.problems])
        self._shapes = lined_up.shapes()
        self._digit_counts = np.char.count(self._shapes, "#").sum(1)

        is_right = lined_up.are_written(top_tokens, lined_up.answers)
        lengths = (lined_up.answers != ABSENT).sum(1)
        endings = top_tokens[is_right, lengths[is_right]]
        self._ending = Counter(endings.tolist()).most_common(1)[0][0]

        rng = np.random.default_rng(seed)
        self._drawn: dict[int, tuple[Indices, Indices]] = {}
        for part in PARTS:
            rows = np.flatnonzero(is_right & (problems.part == part))
            self._drawn[part] = _draw_pairs(rows, _MOST_DRAWN[part], rng)

    def trial(self, hypothesis: Hypothesis) -> Trial:
        return self._trial(hypothesis.key, hypothesis, hypothesis.values)

    def relabelled_trial(self, hypothesis: Hypothesis) -> Trial:
        """A control, in which the base is to take not the source's value but a stand-in for it."""
        stand_ins = _relabelled(hypothesis.values, self._seed)
        return self._trial(f"{hypothesis.key}-relabelled", hypothesis, stand_ins)

    def with_same_value(self, hypothesis: Hypothesis) -> list[Pair]:
        """Test pairs that share the step's value but not the answer, which should then stay."""
        bases, sources = self._drawn[TEST]
        answers = self._lined_up.answers
        is_kept = hypothesis.values[bases] == hypothesis.values[sources]
        is_kept &= (answers[bases] != answers[sources]).any(1)
        is_kept &= (self._shapes[bases] == self._shapes[sources]).all(1)
        kept = np.flatnonzero(is_kept)[: self._most_kept[TEST]]
        return self._lined_up.pairs(bases[kept], sources[kept], answers[bases[kept]])

    def spelt(self, answers: NDArray) -> NDArray[np.int64]:
        """[answer, token]. One that the rule cannot give is ABSENT throughout."""
        least, most = self.problems.rule.extremes(self.problems.digits)
        tokens = self._lined_up.spelt(answers.clip(least, most))
        tokens[(answers < least) | (answers > most)] = ABSENT
        return tokens

    def _trial(self, key: str, hypothesis: Hypothesis, new_values: NDArray) -> Trial:
        """`new_values` has, for each row, the value that it gives a base as its source."""
        pairs = {}
        fates = {}
        for part, (bases, sources) in self._drawn.items():
            answers = hypothesis.answers(bases, new_values[sources])
            targets = self.spelt(answers)
            fates[part] = self._fates(bases, sources, answers, targets)
            kept = np.flatnonzero(fates[part] == KEPT)[: self._most_kept[part]]
            pairs[part] = self._lined_up.pairs(bases[kept], sources[kept], targets[kept])
        return Trial(
            key,
            pairs[TRAIN],
            pairs[VALIDATION],
            pairs[TEST],
            first_position=self.problems.first_known(hypothesis.values),
            ending=self._ending,
            fates=Counter(fates[TEST].tolist()),
        )

    def _fates(
        self, bases: Indices, sources: Indices, answers: NDArray, targets: NDArray
    ) -> NDArray:
        """For each pair: KEPT, or the first reason why not."""
        true_tokens = self._lined_up.answers
        is_changed = targets != true_tokens[bases]
        is_before_change = is_changed.cumsum(1) == 0
        differ_in_form = (self._shapes[bases] != self._shapes[sources]) & is_before_change
        differ_in_length = self._digit_counts[bases] != self._digit_counts[sources]
        faults = {
            "unchanged": answers == self._true_answers[bases],
            "impossible_answer": targets[:, 0] == ABSENT,
            # A position would stand for different digits in the two.
            "unlike_answers": differ_in_form.any(1) | differ_in_length,
            # Any model that writes answers would pass, by a copy of the source's output.
            "as_the_source": (~is_changed | (targets == true_tokens[sources])).all(1),
        }
        return np.select(list(faults.values()), list(faults), default=KEPT)


def _draw_pairs(rows: Indices, most: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """The bases and sources of distinct pairs, none of which pairs a row with itself."""
    count = len(rows) ** 2
    drawn = rng.choice(count, min(most, count), replace=False)
    bases, sources = np.divmod(drawn, max(1, len(rows)))
    differ = bases != sources
    return rows[bases[differ]], rows[sources[differ]]


def _relabelled(values: NDArray, seed: int) -> NDArray:
    """Each value in place of another, in one random cycle, so that none stays as it is."""
    distinct, index_of_value = np.unique(values, return_inverse=True)
    cycle = np.random.default_rng(seed).permutation(len(distinct))
    stand_in = distinct.copy()
    stand_in[cycle] = distinct[np.roll(cycle, 1)]
    return stand_in[index_of_value]
