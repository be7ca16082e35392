"""Choosing a layer and site without looking at test rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.studies.products.scorers import Scored, TargetScorer


@dataclass(frozen=True)
class Place:
    layer: int
    site: str


class BestPlace:
    """Keeps the held-out scores of the place where a series leads random weights by most.

    The lead is in training error, so each fold chooses for itself, for each of a scorer's labels.
    """

    def __init__(self, scorer: TargetScorer, series: str):
        self.scorer = scorer
        self.series = series
        self.scores: dict[str, NDArray] = {}
        """For the series and for random weights, [scored row, label]."""
        self._places: list[Place] = []
        shape = (scorer.regression.fold.max() + 1, len(scorer.labels))
        self._best_lead = np.full(shape, -np.inf)
        self._chosen = np.zeros(shape, np.int64)
        """[fold, label]: an index among the places."""

    def offer(self, place: Place, by_series: Mapping[str, Scored]) -> None:
        """Take this place's scores for the folds and labels where it is the best so far."""
        lead = by_series[RANDOM_WEIGHTS].training_error - by_series[self.series].training_error
        is_better = lead > self._best_lead
        self._best_lead[is_better] = lead[is_better]
        self._chosen[is_better] = len(self._places)
        self._places.append(place)

        is_better_by_row = is_better[self.scorer.regression.fold]
        for series in (self.series, RANDOM_WEIGHTS):
            offered = by_series[series].scores
            so_far = self.scores.get(series, offered)
            self.scores[series] = np.where(is_better_by_row, offered, so_far)

    def commonest_place(self, label: int) -> Place:
        """Return the place that most folds chose."""
        votes = Counter(self._chosen[:, label])
        return self._places[max(votes, key=lambda index: votes[index])]
