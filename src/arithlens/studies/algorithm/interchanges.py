"""Interchanges: when a step's subspaces take another problem's value, does the answer follow?

The subspaces that `search.py` finds are scored here on test pairs, beside three controls: random
subspaces, the same search for a relabelled step, and the same search in an untrained model.
`used.py` judges the scores.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.interchange import Interchange, Subspaces, random_basis
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.progress import tracked
from arithlens.stats.metrics import Estimate, Metric, under
from arithlens.studies.algorithm.counterfactuals import Counterfactuals, Trial
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.search import Outcome, Search
from arithlens.studies.algorithm.verdicts import (
    FIRST_TOKEN,
    LEARNED,
    RANDOM,
    RELABELLED,
    WHOLE_ANSWER,
    WHOLE_VECTOR,
)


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
    """Filled by `search_model` and then `search_untrained`, as one model is loaded at a time."""

    def __init__(self, problems: Problems, counterfactuals: Counterfactuals):
        self._problems = problems
        self.counterfactuals = counterfactuals
        self.tested: dict[str, Tested] = {}
        """By the key of each hypothesis that has enough pairs."""
        self.fates: dict[str, Counter[str]] = {}
        """By the key of every hypothesis: how many test pairs were usable, and why not the rest."""

    def search_model(self, search: Search) -> None:
        distinct = {hypothesis.key: hypothesis for hypothesis in self._problems.hypotheses}
        for key, hypothesis in tracked(distinct.items(), "Learning subspaces, and their controls"):
            trial = self.counterfactuals.trial(hypothesis)
            relabelled = self.counterfactuals.relabelled_trial(hypothesis)
            self.fates[key] = trial.fates
            if trial.has_enough_pairs and relabelled.has_enough_pairs:
                tested = self._test(search, hypothesis, trial)
                tested.metrics.extend(self._control(search, relabelled, RELABELLED))
                self.tested[key] = tested

    def search_untrained(self, search: Search) -> None:
        for tested in tracked(self.tested.values(), "The same search: random weights"):
            tested.metrics.extend(self._control(search, tested.trial, RANDOM_WEIGHTS))

    def _test(self, search: Search, hypothesis: Hypothesis, trial: Trial) -> Tested:
        """Search for one step's subspaces, and score them on its test pairs."""
        outcome = search.run(trial)
        chosen = outcome.chosen
        metrics: list[Metric] = []
        for candidate in outcome.by_layer:
            at_layer = search.interchange(candidate.layer, trial.first_known, trial.test)
            metrics += self._layer_scores(search, at_layer, candidate.subspaces)
            if candidate.layer == chosen.layer:
                at_chosen_layer = at_layer

        metrics += self._chosen_scores(search, at_chosen_layer, outcome)
        same_value = self.counterfactuals.with_same_value(hypothesis)
        if same_value:
            interchange = search.interchange(chosen.layer, trial.first_known, same_value)
            stays = search.follows(interchange, chosen.subspaces)
            share = self._problems.share_of_pairs(stays, same_value)
            metrics.append(share.named("same_value_accuracy"))
        return Tested(trial, outcome, at_chosen_layer.written(chosen.subspaces), metrics)

    def _layer_scores(
        self, search: Search, test: Interchange, learnt: Subspaces
    ) -> Iterator[Metric]:
        """Score one layer's learnt subspaces, and the whole vectors at their tokens."""
        for series, subspaces in ((LEARNED, learnt), (WHOLE_VECTOR, _whole_vectors(learnt))):
            share = self._problems.share_of_pairs(search.follows(test, subspaces), test.pairs)
            yield share.named("interchange_accuracy", series=series, layer=test.layer)

    def _chosen_scores(self, search: Search, test: Interchange, outcome: Outcome) -> list[Metric]:
        """Score the chosen subspaces, random ones like them, and their tokens' whole vectors."""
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
        """Run the whole search again as a control, and score what it chooses."""
        outcome = search.run(trial)
        test = search.interchange(outcome.chosen.layer, trial.first_known, trial.test)
        scores = self._scores(search, test, outcome.chosen.subspaces)
        return under(scores, series=series, **_where(outcome))

    def _scores(self, search: Search, test: Interchange, subspaces: Subspaces) -> Iterator[Metric]:
        hits = search.hits(test, subspaces)
        yield self._problems.share_of_pairs(hits.whole, test.pairs).named(WHOLE_ANSWER)
        yield self._problems.share_of_pairs(hits.first_token, test.pairs).named(FIRST_TOKEN)


def _whole_vectors(subspaces: Subspaces) -> Subspaces:
    """All of the stream at the same tokens, for which an interchange takes None as the basis."""
    return dict.fromkeys(subspaces, None)


def _where(outcome: Outcome) -> dict[str, int]:
    chosen = outcome.chosen
    return {"layer": chosen.layer, "position": outcome.main_position, "rank": chosen.rank}
