"""Used: when a step's subspaces take another problem's value, does the whole answer follow?

The subspaces that the search finds are scored on test pairs, beside random subspaces and beside the
same search for a relabelled step and in an untrained model.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.interchange import Interchange, Subspaces, random_basis
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.progress import tracked
from arithlens.stats.metrics import Estimate, Metric, under
from arithlens.studies.algorithm.counterfactuals import FEWEST_PAIRS, KEPT, Counterfactuals, Trial
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.rivals import deciding_digit, strongest_rival
from arithlens.studies.algorithm.search import Outcome, Search
from arithlens.studies.algorithm.verdicts import (
    ARBITRARY,
    FIRST_TOKEN,
    LEARNED,
    NOT_TESTABLE,
    RANDOM,
    WHOLE_ANSWER,
    WHOLE_VECTOR,
    Judgement,
    Scores,
    Verdict,
    judge_use,
)

_FAULTS = {
    "unchanged": "the source's value leaves the answer as it is",
    "impossible_answer": "the algorithm's answer is none that the rule can give",
    "unlike_answers": "the two problems' answers differ in length or sign",
    "as_the_source": "every changed digit is the source's own, so copying that would pass",
}


@dataclass(frozen=True)
class Tested:
    """What the search found for one step, which any step with the same key shares."""

    trial: Trial
    outcome: Outcome
    written: NDArray[np.int64]
    """[test pair, token]: what the model writes under the interchange."""
    metrics: list[Metric]
    """Each control's are added as it is run."""


class Interchanges:
    """Call `search_model`, then `search_untrained`, and then `judge` each step."""

    def __init__(self, problems: Problems, counterfactuals: Counterfactuals):
        self._problems = problems
        self._counterfactuals = counterfactuals
        self.tested: dict[str, Tested] = {}
        """By the key of each hypothesis that has enough pairs."""
        self._fates: dict[str, Counter[str]] = {}

    def search_model(self, search: Search) -> None:
        distinct = {hypothesis.key: hypothesis for hypothesis in self._problems.hypotheses}
        for key, hypothesis in tracked(distinct.items(), "Learning subspaces, and their controls"):
            trial = self._counterfactuals.trial(hypothesis)
            relabelled = self._counterfactuals.relabelled_trial(hypothesis)
            self._fates[key] = trial.fates
            if trial.has_enough_pairs and relabelled.has_enough_pairs:
                self.tested[key] = self._test(search, hypothesis, trial)
                self.tested[key].metrics.extend(self._control(search, relabelled, ARBITRARY))

    def search_untrained(self, search: Search) -> None:
        for tested in tracked(self.tested.values(), "The same search: random weights"):
            tested.metrics.extend(self._control(search, tested.trial, RANDOM_WEIGHTS))

    def judge(self, hypothesis: Hypothesis, is_held_there: bool) -> Judgement:
        fates = self._fates[hypothesis.key]
        metrics = [Estimate(count).named("pairs", fate=fate) for fate, count in fates.items()]
        if not hypothesis.feeds_the_answer:
            return Judgement(Verdict(NOT_TESTABLE, "the answer does not depend on it"), metrics)
        if hypothesis.key not in self.tested:
            return Judgement(Verdict(NOT_TESTABLE, _why_too_few(fates)), metrics)

        tested = self.tested[hypothesis.key]
        pairs = tested.trial.test
        rival = strongest_rival(hypothesis, pairs, tested.written, self._counterfactuals)
        verdict = judge_use(
            _by_series(tested.metrics, WHOLE_ANSWER),
            _by_series(tested.metrics, FIRST_TOKEN),
            is_held_there,
            rival.name if rival and rival.is_clearly_better else "",
            deciding_digit(hypothesis, pairs, self._counterfactuals),
        )
        metrics += tested.metrics
        if rival:
            metrics += rival.metrics()
        return Judgement(verdict, metrics)

    def _test(self, search: Search, hypothesis: Hypothesis, trial: Trial) -> Tested:
        outcome = search.run(trial)
        chosen = outcome.chosen
        metrics: list[Metric] = []
        for candidate in outcome.by_layer:
            at_layer = search.interchange(candidate.layer, trial.first_position, trial.test)
            metrics += self._layer_scores(search, at_layer, candidate.subspaces)
            if candidate.layer == chosen.layer:
                test = at_layer

        metrics += self._chosen_scores(search, test, outcome)
        same_value = self._counterfactuals.with_same_value(hypothesis)
        if same_value:
            interchange = search.interchange(chosen.layer, trial.first_position, same_value)
            stays = search.follows(interchange, chosen.subspaces)
            metrics.append(self._problems.share(stays, same_value).named("same_value_accuracy"))
        return Tested(trial, outcome, test.written(chosen.subspaces), metrics)

    def _layer_scores(
        self, search: Search, test: Interchange, learnt: Subspaces
    ) -> Iterator[Metric]:
        for series, subspaces in ((LEARNED, learnt), (WHOLE_VECTOR, _whole_vectors(learnt))):
            share = self._problems.share(search.follows(test, subspaces), test.pairs)
            yield share.named("interchange_accuracy", series=series, layer=test.layer)

    def _chosen_scores(self, search: Search, test: Interchange, outcome: Outcome) -> list[Metric]:
        """Of the chosen subspaces, of random ones like them, and of their tokens' whole vectors."""
        layer = outcome.chosen.layer
        learnt = outcome.chosen.subspaces
        at_random = {}
        for position, basis in learnt.items():
            d_model, rank = basis.shape
            at_random[position] = random_basis(d_model, rank, search.scope.schedule.seed + position)

        metrics = under(self._scores(search, test, learnt), series=LEARNED, **_where(outcome))
        metrics += under(self._scores(search, test, at_random), series=RANDOM, **_where(outcome))
        whole = self._scores(search, test, _whole_vectors(learnt))
        metrics += under(whole, series=WHOLE_VECTOR, layer=layer, position=outcome.main_position)
        for position, basis in learnt.items():
            size = Estimate(basis.shape[1])
            metrics.append(size.named("subspace_rank", layer=layer, position=position))
        return metrics

    def _control(self, search: Search, trial: Trial, series: str) -> list[Metric]:
        outcome = search.run(trial)
        test = search.interchange(outcome.chosen.layer, trial.first_position, trial.test)
        scores = self._scores(search, test, outcome.chosen.subspaces)
        return under(scores, series=series, **_where(outcome))

    def _scores(self, search: Search, test: Interchange, subspaces: Subspaces) -> Iterator[Metric]:
        hits = search.hits(test, subspaces)
        yield self._problems.share(hits.whole, test.pairs).named(WHOLE_ANSWER)
        yield self._problems.share(hits.first_token, test.pairs).named(FIRST_TOKEN)


def _whole_vectors(subspaces: Subspaces) -> Subspaces:
    """At the same tokens."""
    return dict.fromkeys(subspaces, None)


def _where(outcome: Outcome) -> dict[str, int]:
    chosen = outcome.chosen
    return {"layer": chosen.layer, "position": outcome.main_position, "rank": chosen.rank}


def _by_series(metrics: Sequence[Metric], name: str) -> Scores:
    return {
        metric.conditions["series"]: metric.estimate for metric in metrics if metric.name == name
    }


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
