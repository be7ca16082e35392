"""Pairs of problems on which an interchange can be scored, and the reasons why others cannot."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.interchange import Swaps
from arithlens.engine.tree import Indices
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import PARTS, TEST, Problems
from arithlens.tasks.lined_up import ABSENT

FEWEST_PAIRS = 50
KEPT = "kept"
# For training, validation and test.
_DRAWN = (30_000, 6000, 6000)
_MOST_TRAINED_ON = 8000


@dataclass(frozen=True, eq=False)
class Trial:
    """The pairs on which one step, or its control, is learnt and scored."""

    key: str
    parts: list[Swaps]
    first_position: int
    """Before it, the model cannot know the step's value."""
    fates: Counter[str]
    """What became of the test pairs that were drawn."""

    @property
    def has_enough_pairs(self) -> bool:
        return min(map(len, self.parts)) >= FEWEST_PAIRS


class Counterfactuals:
    def __init__(self, problems: Problems, top_tokens: NDArray, pairs: int, seed: int):
        """Only problems that the model answers rightly are paired, and only within a part."""
        lined_up = problems.lined_up
        self._problems = problems
        self._seed = seed
        self._most = _MOST_TRAINED_ON, *(max(FEWEST_PAIRS, k * pairs // 3) for k in (1, 2))
        self._shapes = lined_up.shapes()
        self._digit_counts = np.char.count(self._shapes, "#").sum(1)
        self._lengths = (lined_up.answers != ABSENT).sum(1)
        is_right = lined_up.are_written(top_tokens, lined_up.answers)
        endings = top_tokens[is_right, self._lengths[is_right]]
        self._ending = Counter(endings.tolist()).most_common(1)[0][0]
        rng = np.random.default_rng(seed)
        self._drawn = []
        for part, most in zip(PARTS, _DRAWN, strict=True):
            rows = np.flatnonzero(is_right & (problems.part == part))
            drawn = rng.choice(len(rows) ** 2, min(most, len(rows) ** 2), replace=False)
            base, source = (rows[index] for index in np.divmod(drawn, max(1, len(rows))))
            self._drawn.append((base[base != source], source[base != source]))

    def trial(self, hypothesis: Hypothesis, relabel: bool = False) -> Trial:
        """With `relabel`, the base is to take not the source's value but a stand-in for it."""
        given = _relabelled(hypothesis.values, self._seed) if relabel else hypothesis.values
        parts = []
        for (base, source), most in zip(self._drawn, self._most, strict=True):
            answers = hypothesis.answers(base, given[source])
            target = self.spelt(answers)
            fates = self._fates(base, source, answers, target)
            kept = np.flatnonzero(fates == KEPT)[:most]
            parts.append(self._swaps(base, source, target).take(kept))
        key = f"{hypothesis.key}-relabelled" if relabel else hypothesis.key
        first = self._problems.first_known(hypothesis.values)
        return Trial(key, parts, first, Counter(fates.tolist()))

    def spelt(self, answers: NDArray) -> NDArray[np.int64]:
        """[answer, token]. One that the rule cannot give is ABSENT throughout."""
        least, most = self._problems.extremes
        tokens = self._problems.lined_up.spelt(answers.clip(least, most))
        tokens[(answers < least) | (answers > most)] = ABSENT
        return tokens

    def first_changed(self, swaps: Swaps) -> Indices:
        """For each pair, the first token of the target that is not the base's own."""
        return (swaps.target != self._problems.lined_up.answers[swaps.base]).argmax(1)

    def with_same_value(self, hypothesis: Hypothesis) -> Swaps:
        """Test pairs that share the step's value but not the answer, which should then stay."""
        base, source = self._drawn[TEST]
        answers = self._problems.lined_up.answers
        is_kept = hypothesis.values[base] == hypothesis.values[source]
        is_kept &= (answers[base] != answers[source]).any(1)
        is_kept &= (self._shapes[base] == self._shapes[source]).all(1)
        kept = np.flatnonzero(is_kept)[: self._most[TEST]]
        return self._swaps(base, source, answers[base]).take(kept)

    def _swaps(self, base: Indices, source: Indices, target: NDArray) -> Swaps:
        return Swaps(base, source, target, self._lengths[source], self._ending)

    def _fates(self, base: Indices, source: Indices, answers: NDArray, target: NDArray) -> NDArray:
        """For each pair: KEPT, or why not."""
        true = self._problems.lined_up.answers
        is_changed = target != true[base]
        is_fed_before_change = is_changed.cumsum(1) == 0
        differ_in_form = (self._shapes[base] != self._shapes[source]) & is_fed_before_change
        differ_in_length = self._digit_counts[base] != self._digit_counts[source]
        faults = {
            "unchanged": answers == self._problems.answers[base],
            "impossible_answer": target[:, 0] == ABSENT,
            # A position would stand for different digits in the two.
            "unlike_answers": differ_in_form.any(1) | differ_in_length,
            # Any model that writes answers would pass, by a copy of the source's output.
            "as_the_source": (~is_changed | (target == true[source])).all(1),
        }
        return np.select([*faults.values()], [*faults], KEPT)


def _relabelled(values: NDArray, seed: int) -> NDArray:
    """Each value in place of another, in one random cycle, so that none stays as it is."""
    distinct, index = np.unique(values, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(distinct))
    following = distinct.copy()
    following[order] = distinct[np.roll(order, 1)]
    return following[index]
