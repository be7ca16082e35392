"""Used: when a step's subspaces take another problem's value, does the whole answer follow?"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.positions import digit_name
from arithlens.causal.interchange import Bases, Interchange, Swaps, random_basis
from arithlens.probes.sweep import RANDOM_WEIGHTS
from arithlens.progress import tracked
from arithlens.stats.intervals import proportion_of_pairs
from arithlens.stats.metrics import Estimate, Metric, under
from arithlens.studies.algorithm.counterfactuals import FEWEST_PAIRS, KEPT, Counterfactuals, Trial
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import TEST, Problems
from arithlens.studies.algorithm.search import Found, Search
from arithlens.studies.algorithm.verdicts import (
    ARBITRARY,
    FIRST_TOKEN,
    LEARNED,
    NOT_TESTABLE,
    RANDOM,
    WHOLE_ANSWER,
    WHOLE_VECTOR,
    Verdict,
    judge_use,
)
from arithlens.tasks.lined_up import ABSENT

_FAULTS = {
    "unchanged": "the source's value leaves the answer as it is",
    "impossible_answer": "the algorithm's answer is none that the rule can give",
    "unlike_answers": "the two problems' answers differ in length or sign",
    "as_the_source": "every changed digit is the source's own, so copying that would pass",
}
# A digit of a step accounts for the first changed token if it decides this share of them.
_DECIDES = 0.8


@dataclass
class Tested:
    """What the search found for one step, which any step with the same key shares."""

    trial: Trial
    found: Found
    written: NDArray[np.int64]
    """[test pair, token]: what the model writes under the interchange."""
    metrics: list[Metric] = field(default_factory=list)


class Interchanges:
    """Searches the model when it is built. `control_with` then searches the untrained one."""

    def __init__(self, problems: Problems, counterfactuals: Counterfactuals, search: Search):
        self._problems = problems
        self._counterfactuals = counterfactuals
        self.tested: dict[str, Tested] = {}
        """By the key of a hypothesis."""
        self._fates: dict[str, Counter[str]] = {}
        distinct = {hypothesis.key: hypothesis for hypothesis in problems.hypotheses}
        for key, hypothesis in tracked(distinct.items(), "Learning subspaces, and their controls"):
            trial = counterfactuals.trial(hypothesis)
            relabelled = counterfactuals.trial(hypothesis, relabel=True)
            self._fates[key] = trial.fates
            if trial.has_enough_pairs and relabelled.has_enough_pairs:
                self.tested[key] = self._test(search, hypothesis, trial)
                self.tested[key].metrics += self._control(search, relabelled, ARBITRARY)

    def control_with(self, untrained: Search) -> None:
        for tested in tracked(self.tested.values(), "The same search: random weights"):
            tested.metrics += self._control(untrained, tested.trial, RANDOM_WEIGHTS)

    def judge(self, hypothesis: Hypothesis, is_held_there: bool) -> tuple[Verdict, list[Metric]]:
        fates = self._fates[hypothesis.key]
        metrics = [Estimate(count).named("pairs", fate=fate) for fate, count in fates.items()]
        if not hypothesis.feeds_the_answer:
            return Verdict(NOT_TESTABLE, "the answer does not depend on it"), metrics
        if hypothesis.key not in self.tested:
            return Verdict(NOT_TESTABLE, _why_too_few(fates)), metrics
        tested = self.tested[hypothesis.key]
        rival, contest = self._strongest_rival(hypothesis, tested)
        metrics += [*tested.metrics, *contest]
        whole, first_token = (
            {m.conditions["series"]: m.estimate for m in metrics if m.name == name}
            for name in (WHOLE_ANSWER, FIRST_TOKEN)
        )
        digit = self._deciding_digit(hypothesis, tested.trial.parts[TEST])
        return judge_use(whole, first_token, is_held_there, rival, digit), metrics

    def _test(self, search: Search, hypothesis: Hypothesis, trial: Trial) -> Tested:
        found = search.run(trial)
        chosen = found.chosen
        metrics: list[Metric] = []
        for candidate in found.by_layer:
            interchange = search.interchange(
                candidate.layer, trial.first_position, trial.parts[TEST]
            )
            metrics += self._at_layer(search, interchange, candidate.bases)
            if candidate.layer == chosen.layer:
                test = interchange

        seed = search.grid.schedule.seed
        at_random = {
            position: random_basis(len(basis), basis.shape[1], seed + position)
            for position, basis in chosen.bases.items()
        }
        where = _place_of(found)
        metrics += under(self._scores(search, test, chosen.bases), series=LEARNED, **where)
        metrics += under(self._scores(search, test, at_random), series=RANDOM, **where)
        metrics += under(
            self._scores(search, test, dict.fromkeys(chosen.bases)),
            series=WHOLE_VECTOR,
            layer=chosen.layer,
            position=found.main_position,
        )
        for position, basis in chosen.bases.items():
            rank = Estimate(basis.shape[1])
            metrics.append(rank.named("subspace_rank", layer=chosen.layer, position=position))
        if len(same := self._counterfactuals.with_same_value(hypothesis)):
            interchange = search.interchange(chosen.layer, trial.first_position, same)
            stays = search.hits(interchange, chosen.bases).whole
            metrics.append(self._share(stays, same).named("same_value_accuracy"))
        return Tested(trial, found, test.written(chosen.bases), metrics)

    def _at_layer(self, search: Search, test: Interchange, learnt: Bases) -> Iterator[Metric]:
        for series, bases in ((LEARNED, learnt), (WHOLE_VECTOR, dict.fromkeys(learnt))):
            share = self._share(search.hits(test, bases).whole, test.swaps)
            yield share.named("interchange_accuracy", series=series, layer=test.layer)

    def _control(self, search: Search, trial: Trial, series: str) -> list[Metric]:
        found = search.run(trial)
        test = search.interchange(found.chosen.layer, trial.first_position, trial.parts[TEST])
        scores = self._scores(search, test, found.chosen.bases)
        return under(scores, series=series, **_place_of(found))

    def _scores(self, search: Search, test: Interchange, bases: Bases) -> Iterator[Metric]:
        hits = search.hits(test, bases)
        yield self._share(hits.whole, test.swaps).named(WHOLE_ANSWER)
        yield self._share(hits.first_token, test.swaps).named(FIRST_TOKEN)

    def _share(self, hits: NDArray, swaps: Swaps) -> Estimate:
        groups = self._problems.task.groups
        return proportion_of_pairs(hits, groups[swaps.base], groups[swaps.source])

    def _strongest_rival(self, hypothesis: Hypothesis, tested: Tested) -> tuple[str, list[Metric]]:
        """The step of the same algorithm that best explains the outputs, where the two disagree.

        Its name is empty unless it does so clearly better.
        """
        lined_up = self._problems.lined_up
        swaps = tested.trial.parts[TEST]
        follows = lined_up.are_written(tested.written, swaps.target)
        contests = []
        for other in self._problems.hypotheses:
            if other.label != hypothesis.label:
                continue
            predicted = self._counterfactuals.spelt(
                other.answers(swaps.base, other.values[swaps.source])
            )
            is_contested = (predicted != swaps.target).any(1) & (predicted[:, 0] != ABSENT)
            is_contested &= (predicted != lined_up.answers[swaps.base]).any(1)
            contested = np.flatnonzero(is_contested)
            if len(contested) >= FEWEST_PAIRS:
                follows_other = lined_up.are_written(tested.written, predicted)
                lead = follows_other[contested].mean() - follows[contested].mean()
                contests.append((lead, other.name, contested, follows_other))
        if not contests:
            return "", []
        _, name, contested, follows_other = max(contests, key=lambda contest: contest[0])
        mine = self._share(follows[contested], swaps.take(contested))
        theirs = self._share(follows_other[contested], swaps.take(contested))
        metrics = [
            mine.named("contested_accuracy", series=LEARNED, rival=name),
            theirs.named("contested_accuracy", series="rival", rival=name),
        ]
        return (name if theirs.low > mine.high else ""), metrics

    def _deciding_digit(self, hypothesis: Hypothesis, swaps: Swaps) -> str:
        """The digit of the step that alone would change the first token as the whole step does."""
        old = hypothesis.values[swaps.base]
        new = hypothesis.values[swaps.source]
        if min(old.min(), new.min()) < 0 or max(old.max(), new.max()) < 10:
            return ""
        pairs = np.arange(len(swaps))
        place = self._counterfactuals.first_changed(swaps)
        for power in range(len(str(new.max()))):
            change = (new // 10**power % 10 - old // 10**power % 10) * 10**power
            target = self._counterfactuals.spelt(hypothesis.answers(swaps.base, old + change))
            if (target[pairs, place] == swaps.target[pairs, place]).mean() >= _DECIDES:
                return digit_name(power)
        return ""


def _place_of(found: Found) -> dict[str, int]:
    return {"layer": found.chosen.layer, "position": found.main_position, "rank": found.chosen.rank}


def _why_too_few(fates: Counter[str]) -> str:
    if fates[KEPT] >= FEWEST_PAIRS:
        return "too few pairs remain to learn it or its relabelled control"
    reason = f"fewer than {FEWEST_PAIRS} pairs can test it"
    faults = Counter({fate: count for fate, count in fates.items() if fate != KEPT})
    if not faults:
        return reason
    # Any step of few values leaves many answers unchanged, and can be tested all the same.
    if faults.total() - faults["unchanged"] >= FEWEST_PAIRS:
        del faults["unchanged"]
    fate, count = faults.most_common(1)[0]
    return f"{reason}: in {count / fates.total():.0%} of pairs, {_FAULTS[fate]}"
