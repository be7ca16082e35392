"""Pairs of problems on which an interchange can be scored, and the reasons why others cannot.

A pair's target is its *counterfactual* answer: the algorithm's answer to the base, if one step had
its value in the source. The base 12 + 34 has no carry, and the source 19 + 19 has one, so the
target for `carry0` is 56. A pair's *fate* is whether it is usable, or else why not.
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
USABLE = "kept"
_MOST_DRAWN = {TRAIN: 30_000, VALIDATION: 6000, TEST: 6000}
_MOST_TRAINED_ON = 8000


@dataclass(frozen=True, eq=False)
class Trial:
    """The pairs on which one step, or its control, is learnt and scored."""

    key: str
    train: list[Pair]
    validation: list[Pair]
    test: list[Pair]
    first_known: int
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
        self._most_pairs = {
            TRAIN: _MOST_TRAINED_ON,
            VALIDATION: max(FEWEST_PAIRS, pairs // 3),
            TEST: max(FEWEST_PAIRS, 2 * pairs // 3),
        }
        self._true_answers = np.array([problem.answer for problem in problems.task.problems])
        self._shapes = lined_up.shapes()
        self._digit_counts = np.char.count(self._shapes, "#").sum(1)

        is_right = lined_up.are_written(top_tokens, lined_up.answers)
        answer_lengths = (lined_up.answers != ABSENT).sum(1)
        after_right_answers = top_tokens[is_right, answer_lengths[is_right]]
        self._ending = Counter(after_right_answers.tolist()).most_common(1)[0][0]

        rng = np.random.default_rng(seed)
        self._drawn: dict[int, tuple[Indices, Indices]] = {}
        """For each part, the rows of the bases and of the sources. Every step starts from these."""
        for part in PARTS:
            rows = np.flatnonzero(is_right & (problems.part == part))
            self._drawn[part] = _draw_pairs(rows, _MOST_DRAWN[part], rng)

    def trial(self, hypothesis: Hypothesis) -> Trial:
        """The usable pairs for a step, each with its target."""
        return self._trial(hypothesis.key, hypothesis, hypothesis.values)

    def relabelled_trial(self, hypothesis: Hypothesis) -> Trial:
        """A control, in which the base is to take not the source's value but a stand-in for it."""
        stand_ins = _relabelled(hypothesis.values, self._seed)
        return self._trial(f"{hypothesis.key}-relabelled", hypothesis, stand_ins)

    def with_same_value(self, hypothesis: Hypothesis) -> list[Pair]:
        """Test pairs that share the step's value but not the answer, which should then stay."""
        bases, sources = self._drawn[TEST]
        answers = self._lined_up.answers
        same_value = hypothesis.values[bases] == hypothesis.values[sources]
        other_answer = (answers[bases] != answers[sources]).any(1)
        same_shape = (self._shapes[bases] == self._shapes[sources]).all(1)
        usable = np.flatnonzero(same_value & other_answer & same_shape)[: self._most_pairs[TEST]]
        return self._lined_up.pairs(bases[usable], sources[usable], answers[bases[usable]])

    def spelt(self, answers: NDArray) -> NDArray[np.int64]:
        """The [answer, token] tokens of numbers. One that the rule cannot give is all ABSENT."""
        least, most = self.problems.rule.extremes(self.problems.digits)
        tokens = self._lined_up.spelt(answers.clip(least, most))
        tokens[(answers < least) | (answers > most)] = ABSENT
        return tokens

    def _trial(self, key: str, hypothesis: Hypothesis, new_values: NDArray) -> Trial:
        """`new_values[row]` is the value that the step takes when that row is the source."""
        pairs = {}
        fates = {}
        for part, (bases, sources) in self._drawn.items():
            answers = hypothesis.counterfactual_answers(bases, new_values[sources])
            targets = self.spelt(answers)
            fates[part] = self._fates(bases, sources, answers, targets)
            usable = np.flatnonzero(fates[part] == USABLE)[: self._most_pairs[part]]
            pairs[part] = self._lined_up.pairs(bases[usable], sources[usable], targets[usable])
        return Trial(
            key,
            pairs[TRAIN],
            pairs[VALIDATION],
            pairs[TEST],
            first_known=self.problems.first_known(hypothesis.values),
            ending=self._ending,
            fates=Counter(fates[TEST].tolist()),
        )

    def _fates(
        self, bases: Indices, sources: Indices, answers: NDArray, targets: NDArray
    ) -> NDArray:
        """For each pair: USABLE, or the first reason why not.

        `answers` are the counterfactual ones, and `targets` are their [pair, token] tokens.
        """
        true_tokens = self._lined_up.answers
        is_changed = targets != true_tokens[bases]
        is_before_change = is_changed.cumsum(1) == 0
        differ_in_form = (self._shapes[bases] != self._shapes[sources]) & is_before_change
        is_as_in_source = targets == true_tokens[sources]
        differ_in_length = self._digit_counts[bases] != self._digit_counts[sources]
        faults = {
            "unchanged": answers == self._true_answers[bases],
            "impossible_answer": targets[:, 0] == ABSENT,
            # A position would stand for different digits in the two.
            "unlike_answers": differ_in_form.any(1) | differ_in_length,
            # Any model that writes answers would pass, by a copy of the source's output.
            "as_the_source": (~is_changed | is_as_in_source).all(1),
        }
        return np.select(list(faults.values()), list(faults), default=USABLE)


def _draw_pairs(rows: Indices, most: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """The bases and sources of distinct pairs, none of which pairs a row with itself."""
    count = len(rows) ** 2
    drawn = rng.choice(count, min(most, count), replace=False)
    # Each number is a cell of the table of all bases by all sources.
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
