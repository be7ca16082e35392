"""Sweep: cross-validated probes for a variable at every layer, with controls and intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_regressor

from arithlens.datasets.variables import Variable
from arithlens.probes.each_site import Features, Layers, each_site
from arithlens.probes.estimators import held_out_scores
from arithlens.probes.folds import Folds
from arithlens.probes.linear import fit_probe, predicted_classes, settled
from arithlens.stats.intervals import (
    auroc,
    gain,
    mean,
    paired_difference,
    proportion,
    r_squared,
)
from arithlens.stats.metrics import Metrics, under

# The names of series in metrics.csv.
PROBE, SHUFFLED, MAJORITY, RANDOM_WEIGHTS = "probe", "shuffled", "majority", "random_weights"
Kind: TypeAlias = str | BaseEstimator
"""The name of a linear probe, or a user's estimator, whose weights are not kept."""


@dataclass(frozen=True)
class Sweep:
    """With more than two classes, each array has a last axis of classes."""

    variable: Variable
    folds: Folds
    scores: dict[str, NDArray[np.float64]]
    """By series, [layer, row], each from the probe that did not train on the row's fold."""
    weight: NDArray[np.float64]
    """[layer, fold, feature], for the probe itself."""
    bias: NDArray[np.float64]
    """[layer, fold]"""

    def tested_on(self, activations: Layers) -> "Sweep":
        """The same probes for two classes or a number, on the same rows put another way."""
        rows, fold = np.arange(len(self.folds.of_row)), self.folds.of_row
        scores = [
            settled(features @ weight.T + bias)[rows, fold]
            for features, weight, bias in zip(activations, self.weight, self.bias, strict=True)
        ]
        return replace(self, scores={PROBE: np.stack(scores)})

    def metrics(
        self, cases: Mapping[str, NDArray[np.bool_]] | None = None, over_shuffled: bool = False
    ) -> Metrics:
        """Each series at each layer, with the probe's lead over each control.

        Each of `cases` marks some rows, whose accuracy is also given alone. Shuffled labels are
        other labels, so the lead over them is given only if asked for.
        """
        for series, by_layer in self.scores.items():
            truth = self.variable.values
            if series == SHUFFLED:
                truth = self.folds.shuffled(truth)
            is_rival = series != PROBE and (series != SHUFFLED or over_shuffled)
            for layer, scores in enumerate(by_layer):
                probe = self.scores[PROBE][layer]
                if self.variable.classes:
                    *found, lead = self._of_classes(
                        truth, scores, probe, {} if series == SHUFFLED else cases or {}
                    )
                else:
                    *found, lead = self._of_numbers(truth, scores, probe)
                yield from under([*found, *[lead] * is_rival], series=series, layer=layer)

    def _of_classes(
        self, truth: NDArray, scores: NDArray, probe: NDArray, cases: Mapping[str, NDArray]
    ) -> Metrics:
        groups, hits = self.folds.groups, predicted_classes(scores) == truth
        yield proportion(hits, groups).named("accuracy")
        if scores.ndim == 1:
            yield auroc(truth, scores, groups, self.folds.of_row).named("auroc")
        for name, rows in cases.items():
            if rows.any():
                yield proportion(hits[rows], groups[rows]).named(f"{name}_accuracy")
        probe_hits = predicted_classes(probe) == self.variable.values
        # Held-out folds can put a control below chance, and beating that would be no feat.
        values = self.variable.values
        by_guessing = values == np.bincount(values).argmax()
        reference = hits if hits.mean() >= by_guessing.mean() else by_guessing
        yield paired_difference(probe_hits, reference, groups).named("probe_advantage")

    def _of_numbers(self, truth: NDArray, scores: NDArray, probe: NDArray) -> Metrics:
        groups = self.folds.groups
        errors = (truth - scores) ** 2
        by_guessing = (truth - truth.mean()) ** 2
        reference = errors if errors.sum() <= by_guessing.sum() else by_guessing
        saved = reference - (self.variable.values - probe) ** 2
        yield r_squared(truth, scores, groups).named("r2")
        yield mean(abs(truth - scores), groups).named("mae")
        yield gain(saved, by_guessing, groups).named("probe_advantage")


def sweep(
    variable: Variable,
    activations: Layers,
    folds: Folds,
    controls: Sequence[str] = (SHUFFLED, MAJORITY),
    features: Mapping[str, Layers] | None = None,
    probe: Kind = "logistic",
) -> Sweep:
    """Fit the probe at every layer of `activations`, then each of `controls`.

    `shuffled` permutes the labels, and `majority` reads nothing. Any other control reads its entry
    in `features`, where a single layer stands for all. A number gets a ridge probe,
    unless `probe` is an estimator.
    """
    kind, values = _kind(variable, probe), variable.values
    scores, weight, bias = _fit(PROBE, kind, activations, values, folds)
    by_series = {PROBE: scores}
    for series in controls:
        if series == SHUFFLED:
            found = _fit(series, kind, activations, folds.shuffled(values), folds)
        elif series == MAJORITY:
            # With nothing to read, these give the training rows' commonest class, or their mean.
            nothing = [np.zeros((len(values), 1))]
            found = _fit(series, _kind(variable, "logistic"), nothing, values, folds)
        else:
            found = _fit(series, kind, (features or {})[series], values, folds)
        by_series[series] = np.broadcast_to(found[0], scores.shape)
    return Sweep(variable, folds, by_series, weight, bias)


def _kind(variable: Variable, wanted: Kind) -> Kind:
    return "ridge" if isinstance(wanted, str) and not variable.classes else wanted


def _fit(series: str, kind: Kind, layers: Layers, values: NDArray, folds: Folds) -> list[NDArray]:
    """Scores, weights and biases, each with a first axis of layers."""
    fit = partial(_cross_validate, kind, values, folds.of_row)
    what = f"Fitting probes: {series.replace('_', ' ')}"
    by_layer = [found for *_, found in each_site(fit, {series: layers}, what, in_processes=True)]
    return list(map(np.stack, zip(*by_layer, strict=True)))


def _cross_validate(
    kind: Kind, values: NDArray, fold: NDArray, at: Features
) -> tuple[NDArray, NDArray, NDArray]:
    (features,) = at.by_series.values()
    is_number = kind == "ridge" if isinstance(kind, str) else is_regressor(kind)
    classes = 0 if is_number else max(2, int(values.max()) + 1)
    scores = np.empty((len(values), classes) if classes > 2 else len(values))
    probes = []
    for index in range(fold.max() + 1):
        test = fold == index
        train, targets = features[~test], values[~test]
        if isinstance(kind, str):
            probes.append(fit_probe(kind, train, targets, classes))
            scores[test] = probes[-1].score(features[test])
        else:
            scores[test] = held_out_scores(kind, train, targets, features[test], classes)
    scores = scores if is_number else settled(scores)
    return scores, np.array([p.weight for p in probes]), np.array([p.bias for p in probes])
