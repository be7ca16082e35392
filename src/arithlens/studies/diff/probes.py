"""Probes before and after training, on the same rows, and each model's probe on the other.

A variable is read rightly if every one of its digits is. Each row is scored by a probe that was
fitted on other folds, at the site that did best on those.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from arithlens.hooks.activations import Activations
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.probes.baselines import no_features, operand_digits
from arithlens.probes.each_site import Features, each_site
from arithlens.probes.folds import assign_folds
from arithlens.probes.many_classes import predict_classes
from arithlens.probes.series import MAJORITY, RANDOM_WEIGHTS
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Estimate, Metric
from arithlens.studies.diff.names import BASE, OPERANDS, OTHER, TUNED, on_other
from arithlens.studies.diff.variables import Probed

_FOLDS = 3

Hits = NDArray[np.bool_]


class TwoModelProbes:
    def __init__(self, probed: Probed, seed: int):
        self._probed = probed
        self._groups = probed.task.groups
        self._fold = assign_folds(self._groups, _FOLDS, seed)
        self._labels = np.array([digit for digits in probed.digits.values() for digit in digits])

    def capture(self, model: LanguageModel, what: str) -> Activations:
        return observe(model, self._probed.rows, what).activations

    def metrics(self, activations: Mapping[str, Activations]) -> Iterator[Metric]:
        """For the activations of BASE, TUNED and RANDOM_WEIGHTS."""
        by_series = self._at_each_site(activations)
        digits = operand_digits(self._probed.task.problems)
        baselines = {
            OPERANDS: self._hits(digits, [digits])[0],
            MAJORITY: self._hits(no_features(len(digits)), [no_features(len(digits))])[0],
        }
        for number, variable in enumerate(self._probed.digits):
            of_variable = {series: hits[:, :, number] for series, hits in by_series.items()}
            for layer in range(len(of_variable[BASE])):
                at_layer = self._chosen({name: hits[layer] for name, hits in of_variable.items()})
                yield from self._scores("probe", at_layer, variable=variable, layer=layer)

            best = self._chosen({name: _by_site(hits) for name, hits in of_variable.items()})
            best |= {series: hits[number] for series, hits in baselines.items()}
            yield from self._scores("best_probe", best, variable=variable)
            control = max((OPERANDS, RANDOM_WEIGHTS), key=lambda name: best[name].mean())
            for series in (BASE, TUNED):
                lead = paired_difference(best[series], best[control], self._groups)
                yield lead.named("probe_advantage", variable=variable, series=series)

    def best_accuracies(self, activations: Activations) -> dict[str, Estimate]:
        """For each variable, in one model alone."""
        hits = self._at_each_site({TUNED: activations})[TUNED]
        accuracies = {}
        for number, variable in enumerate(self._probed.digits):
            best = self._chosen({TUNED: _by_site(hits[:, :, number])})[TUNED]
            accuracies[variable] = proportion(best, self._groups)
        return accuracies

    def _at_each_site(self, activations: Mapping[str, Activations]) -> dict[str, Hits]:
        """[layer, position, variable, row], for each model's probe on itself and on any other."""
        sites = [hits for _, _, hits in each_site(self._fit, activations, "Fitting probes")]
        _, layers, positions, _ = activations[TUNED].shape
        by_series = {}
        for series in sites[0]:
            by_site = np.stack([at_site[series] for at_site in sites])
            by_series[series] = by_site.reshape(layers, positions, *by_site.shape[1:])
        return by_series

    def _fit(self, features: Features) -> dict[str, Hits]:
        by_series: dict[str, Hits] = {}
        for model, fitted_on in features.by_series.items():
            read = {model: fitted_on}
            if model in OTHER and OTHER[model] in features.by_series:
                read[on_other(model)] = features.by_series[OTHER[model]]
            by_series |= zip(read, self._hits(fitted_on, list(read.values())), strict=True)
        return by_series

    def _hits(self, fitted_on: NDArray, read: list[NDArray]) -> Hits:
        """[entry of `read`, variable, row], by probes that are fitted on other folds' rows."""
        digit_hits = np.empty((len(read), *self._labels.shape), bool)
        for fold in range(_FOLDS):
            is_test = self._fold == fold
            test_labels = self._labels[:, is_test]
            features = np.vstack([fitted_on[~is_test], *(values[is_test] for values in read)])
            labels = np.hstack([self._labels[:, ~is_test], np.tile(test_labels, len(read))])
            is_training = np.arange(len(features)) < (~is_test).sum()
            predicted = predict_classes(features, list(labels), is_training)[:, ~is_training]
            for number, of_read in enumerate(np.split(predicted, len(read), axis=1)):
                digit_hits[number][:, is_test] = of_read == test_labels

        digit_counts = [len(digits) for digits in self._probed.digits.values()]
        by_variable = np.split(digit_hits, np.cumsum(digit_counts)[:-1], axis=1)
        return np.stack([hits.all(axis=1) for hits in by_variable], axis=1)

    def _chosen(self, by_series: Mapping[str, Hits]) -> dict[str, Hits]:
        """From [site, row] to [row]. A probe keeps its own model's site when it reads the other."""
        rows = np.arange(len(self._fold))
        chosen = {}
        for model in (BASE, TUNED, RANDOM_WEIGHTS):
            if model not in by_series:
                continue
            site_of_row = self._best_sites(by_series[model])[self._fold]
            chosen[model] = by_series[model][site_of_row, rows]
            if model in OTHER and on_other(model) in by_series:
                chosen[on_other(model)] = by_series[on_other(model)][site_of_row, rows]
        return chosen

    def _best_sites(self, hits: Hits) -> NDArray[np.intp]:
        """For each fold, the site that does best on the others, and of equals the deepest.

        The first of many perfect sites is the one most likely to be perfect by luck.
        """
        scores = np.array([hits[:, self._fold != fold].mean(axis=1) for fold in range(_FOLDS)])
        return len(hits) - 1 - scores[:, ::-1].argmax(axis=1)

    def _scores(
        self, name: str, by_series: Mapping[str, Hits], **where: object
    ) -> Iterator[Metric]:
        for series, hits in by_series.items():
            yield proportion(hits, self._groups).named(f"{name}_accuracy", series=series, **where)
        lead = paired_difference(by_series[TUNED], by_series[BASE], self._groups)
        yield lead.named(f"{name}_gain", **where)


def _by_site(hits: Hits) -> Hits:
    """From [layer, position, row] to [site, row]."""
    return hits.reshape(-1, hits.shape[-1])
