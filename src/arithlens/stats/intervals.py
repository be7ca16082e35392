"""Scores with 95% intervals. Rows of one group (an operand pair) are resampled together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from arithlens.stats.metrics import Estimate

RESAMPLES = 1000
TAIL = 0.025
# From this many groups on, resamples alone cover the truth often enough.
_MANY_GROUPS = 100


def proportion(hits: ArrayLike, groups: ArrayLike) -> Estimate:
    """The share of true `hits`; NaN if there are no rows."""
    estimate = _resampled_mean(hits, groups)
    count = len(np.unique(np.asarray(groups)))
    if not count:
        return estimate
    # Resamples also agree when every pair is half right, and yet an unseen kind of pair could
    # be as common as the exact bound allows.
    value = estimate.value
    margin = min(value, 1 - value) * (1 - TAIL ** (1 / count))
    return _widen_at_bounds(estimate.reaching(value - margin, value + margin), count)


def proportion_of_pairs(hits: ArrayLike, bases: ArrayLike, sources: ArrayLike) -> Estimate:
    """`proportion`, where each row joins a base's group and a source's, and both recur."""
    by_base = proportion(hits, bases)
    if not by_base.n:
        return by_base
    group, weights = _resample(np.concatenate([bases, sources]))
    base, source = np.split(group, 2)
    counts = weights[:, base] * weights[:, source]
    with np.errstate(invalid="ignore"):
        by_both = _estimate(counts @ np.asarray(hits, float) / counts.sum(1), base)
    return by_base.reaching(by_both.low, by_both.high)


def mean(values: ArrayLike, groups: ArrayLike) -> Estimate:
    values = np.asarray(values, float)
    return _of_sums(np.divide, [values, np.ones(len(values))], groups)


def paired_difference(hits: ArrayLike, reference: ArrayLike, groups: ArrayLike) -> Estimate:
    """One share less another, on the same rows."""
    estimate = _resampled_mean(np.asarray(hits, float) - np.asarray(reference, float), groups)
    # Resamples understate the doubt when the two rarely differ, so reach at least as far as the
    # exact bound for never differing.
    margin = 1 - TAIL ** (1 / len(np.unique(np.asarray(groups))))
    wide = estimate.reaching(estimate.value - margin, estimate.value + margin)
    return replace(wide, low=max(-1, wide.low), high=min(1, wide.high))


def auroc(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike, fold: ArrayLike | None = None
) -> Estimate:
    """How often a positive row outscores a negative one of its `fold`; NaN if none has both.

    Each fold has its own probe, with its own intercept, so scores do not compare across folds.
    """
    labels, scores = np.asarray(labels, bool), np.asarray(scores)
    fold = np.zeros(len(labels)) if fold is None else np.asarray(fold)
    group, weights = _resample(groups)
    won, played = np.zeros((2, len(weights)))
    for rows in (fold == each for each in np.unique(fold)):
        positive, negative = np.flatnonzero(rows & labels), np.flatnonzero(rows & ~labels)
        negative = negative[np.argsort(scores[negative])]
        # below[r, k] is the weight of the k lowest-scoring negatives in resample r.
        below = np.pad(weights[:, group[negative]].cumsum(axis=1), ((0, 0), (1, 0)))
        beaten = sum(
            below[:, np.searchsorted(scores[negative], scores[positive], side)]
            for side in ("left", "right")
        )
        positives = weights[:, group[positive]]
        won += (positives * beaten).sum(axis=1, dtype=float) / 2
        played += positives.sum(axis=1, dtype=float) * below[:, -1]
    with np.errstate(invalid="ignore"):
        return _widen_at_bounds(_estimate(won / played, group), weights.shape[1])


def r_squared(targets: ArrayLike, predictions: ArrayLike, groups: ArrayLike) -> Estimate:
    def explained(count: NDArray, total: NDArray, squares: NDArray, error: NDArray) -> NDArray:
        return 1 - error / (squares - total**2 / count)

    targets = np.asarray(targets, float)
    centred = targets - targets.mean()
    errors = targets - np.asarray(predictions)
    parts = [np.ones(len(targets)), centred, centred**2, errors**2]
    estimate = _of_sums(explained, parts, groups)
    return replace(estimate, high=1.0) if estimate.high > 1 else estimate


def gain(saved: ArrayLike, errors: ArrayLike, groups: ArrayLike) -> Estimate:
    """The sum of `saved` as a share of the sum of `errors`."""
    return _of_sums(np.divide, [np.asarray(saved), np.asarray(errors)], groups)


def least_if_best_of(count: int, value: float, low: float) -> float:
    """An interval's lower end, allowing for its being the best of `count` (Bonferroni)."""
    return value - (value - low) * float(ndtri(TAIL / count) / ndtri(TAIL))


def _of_sums(
    statistic: Callable[..., NDArray], parts: Sequence[NDArray], groups: ArrayLike
) -> Estimate:
    """A function of the sums of `parts` over the rows. One group gives no interval.

    A few groups' resamples agree too well, so the interval then reaches at least to Student's, with
    the standard error that leaving out one group at a time gives (the jackknife).
    """
    if not len(parts[0]):
        return Estimate(np.nan, n=0)
    group, weights = _resample(groups)
    sums = [np.bincount(group, part) for part in parts]
    count = weights.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        estimate = _estimate(statistic(*(weights @ by_group for by_group in sums)), group)
        if count == 1:
            return Estimate(estimate.value, n=estimate.n)
        if count >= _MANY_GROUPS:
            return estimate
        left_out = statistic(*(by_group.sum() - by_group for by_group in sums))
        margin = float(stdtrit(count - 1, 1 - TAIL) * np.sqrt((count - 1) * left_out.var()))
    if not np.isfinite(margin):
        return estimate
    return estimate.reaching(estimate.value - margin, estimate.value + margin)


def _resampled_mean(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """For shares, which have exact bounds to widen them by."""
    values = np.asarray(values, float)
    if not len(values):
        return Estimate(np.nan, n=0)
    group, weights = _resample(groups)
    return _estimate(weights @ np.bincount(group, values) / (weights @ np.bincount(group)), group)


def _resample(groups: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    names, group = np.unique(np.asarray(groups), return_inverse=True)
    return group, _weights(len(names))


@lru_cache(maxsize=4)
def _weights(groups: int) -> NDArray[np.float32]:
    """[1 + resample, group] counts. The first row is the sample itself."""
    draws = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), RESAMPLES)
    return np.vstack([np.ones(groups), draws], dtype=np.float32)


def _estimate(values: NDArray[np.floating], group: NDArray[np.intp]) -> Estimate:
    finite = values[1:][np.isfinite(values[1:])]
    low, high = np.quantile(finite, [TAIL, 1 - TAIL]) if len(finite) else (np.nan, np.nan)
    return Estimate(float(values[0]), float(low), float(high), len(group))


def _widen_at_bounds(estimate: Estimate, groups: int) -> Estimate:
    """Near 0 or 1 the resamples agree too well, so reach at least to the Clopper-Pearson bound.

    That bound is exact when every group is right, and a mistake cannot justify a tighter one.
    """
    return estimate.reaching(TAIL ** (1 / groups), 1 - TAIL ** (1 / groups))
