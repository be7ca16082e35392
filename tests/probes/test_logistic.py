"""Our logistic probes reach scikit-learn's loss, or a lower one."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from arithlens.probes import device, linear, logistic, logistic_folds
from arithlens.probes.device import as_tensor, fitting_on
from arithlens.probes.linear import fit_probe, fit_probes, predicted_classes
from arithlens.probes.scaling import FoldRows

KINDS = ["separable", "noisy", "constant", "rare", "repeated"]


def sample(kind, rows, width, classes):
    """Correlated features of unlike sizes, far from zero."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(rows, width))
    if kind == "repeated":
        causes = causes[np.arange(rows) % 20]
    labels = causes[:, :classes].argmax(axis=1)
    features = causes / np.arange(1, width + 1) ** 0.5 @ rng.normal(size=(width, width))
    if kind == "separable":
        features[:, :classes] += 9 * np.eye(classes)[labels]
    if kind == "noisy":
        labels = np.where(rng.random(rows) < 0.5, rng.permutation(labels), labels)
    if kind == "constant":
        features[:, ::2] = 0.1
    if kind == "rare":
        features[:, ::3] *= rng.random(features[:, ::3].shape) < 2 / rows
    return (features * rng.lognormal(size=width) + 30).astype(np.float32), labels


def loss(scores, standard_weights, labels):
    if scores.ndim == 1:
        scores = np.column_stack([0 * scores, scores])
    fit = -log_softmax(scores, axis=1)[range(len(labels)), labels].sum()
    return fit + (standard_weights**2).sum() / 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(240, 20), (300, 90), (60, 150)], ids=str)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("in_float32", [False, True])
def test_the_loss_is_scikit_learns_or_lower(kind, shape, classes, in_float32, monkeypatch):
    if in_float32:
        monkeypatch.setattr(device, "_LARGE", 0)
    features, labels = sample(kind, *shape, classes)
    label_sets = [labels, np.random.default_rng(1).permutation(labels)]
    training_rows = [np.flatnonzero(np.arange(len(labels)) % 7 % 3 != fold) for fold in range(3)]
    by_fold = fit_probes("logistic", features, label_sets, training_rows, classes)

    rows = training_rows[2]
    on_device = as_tensor(features)
    scaling = FoldRows.of(on_device, torch.from_numpy(rows), as_tensor(np.eye(classes)[labels]))
    standard = scaling.standardised(on_device).numpy()
    for probe, values in zip(by_fold[2], label_sets, strict=True):
        theirs = LogisticRegression(max_iter=2000).fit(standard, values[rows])
        their_loss = loss(theirs.decision_function(standard), theirs.coef_, values[rows])
        weights = probe.weight.T * scaling.scale.numpy()
        our_loss = loss(probe.score(features[rows].astype(float)), weights, values[rows])
        assert our_loss <= their_loss * (1 + (2e-5 if in_float32 else 1e-6))


@pytest.mark.parametrize("classes", [2, 4])
def test_folds_give_the_same_probes_together_apart_and_a_few_at_a_time(classes, monkeypatch):
    features, labels = sample("noisy", 200, 20, classes)
    training_rows = [np.flatnonzero(np.arange(200) % 3 != fold) for fold in range(3)]

    def scores():
        by_fold = fit_probes("logistic", features, [labels], training_rows, classes)
        scored = np.array([probe.score(features.astype(float)) for [probe] in by_fold])
        return scored if classes == 2 else log_softmax(scored, axis=-1)

    together = scores()
    for most_spread, most_numbers in ((0, 2**24), (0, 1), (2, 1)):
        monkeypatch.setattr(logistic_folds, "_MOST_SPREAD", most_spread)
        monkeypatch.setattr(logistic_folds, "_MOST_NUMBERS", most_numbers)
        np.testing.assert_allclose(scores(), together, atol=1e-7)


@pytest.mark.parametrize("unit", [2.0**-90, 2.0**66, 2.0**115])
def test_features_whose_squares_float32_cannot_hold_give_the_same_probe(unit, monkeypatch):
    features, labels = sample("noisy", 200, 20, 2)
    expected = fit_probe("logistic", features, labels).score(features)
    monkeypatch.setattr(device, "_LARGE", 0)
    assert device.quick_dtype(features) == torch.float32
    features[:, :3] *= np.float32(unit)
    scores = fit_probe("logistic", features, labels).score(features)
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.longdouble, ">f4", ">f8"])
def test_arrays_that_torch_cannot_read_give_the_same_probe(dtype):
    features, labels = sample("noisy", 60, 8, 2)
    probe = fit_probe("logistic", features.astype(dtype), labels)
    np.testing.assert_array_equal(probe.weight, fit_probe("logistic", features, labels).weight)


@pytest.mark.parametrize(
    ("classes", "dtype", "expected"),
    [(2, np.float32, 1e-22), (100, np.float64, 1e-7), (100, np.float32, 1e-5)],
)
def test_many_classes_on_few_features_are_not_solved_to_the_last_digit(
    classes, dtype, expected, monkeypatch
):
    tolerances = []

    def solve(problems, inverse_hessian, tolerance):
        tolerances.append(tolerance)
        return logistic.solve(problems, inverse_hessian, 1)

    monkeypatch.setattr(logistic_folds, "solve", solve)
    features = np.random.default_rng(0).normal(size=(900, 4)).astype(dtype)
    training_rows = [np.arange(start, start + 600) for start in (0, 150, 300)]
    fit_probes("logistic", features, [np.arange(900) % classes], training_rows, classes)
    assert set(tolerances) == {expected}


def test_a_feature_that_only_test_rows_switch_on_gets_no_weight():
    features, labels = sample("noisy", 200, 20, 2)
    features[:150, 3] = 7
    folds = [np.arange(150), np.arange(50, 200)]
    [[blind], [seeing]] = fit_probes("logistic", features, [labels], folds)
    assert blind.weight[3] == 0 != seeing.weight[3]


@pytest.mark.parametrize("kind", ["logistic", "mass-mean"])
@pytest.mark.parametrize(("present", "classes"), [([1], 2), ([0], 2), ([2], 3), ([0, 3], 4)])
def test_a_class_that_training_lacks_is_never_chosen(kind, present, classes):
    features, _ = sample("noisy", 60, 8, 2)
    labels = np.resize(present, 60)
    scores = fit_probe(kind, features, labels, classes).score(features)
    assert np.isfinite(scores).all()
    assert set(predicted_classes(scores)) == set(present)


def test_a_full_device_leaves_the_fit_to_the_cpu(monkeypatch):
    def with_no_room(values, dtype=torch.float64):
        if device.fitting_device() != device.CPU:
            raise torch.OutOfMemoryError
        return as_tensor(values, dtype)

    features, labels = sample("noisy", 60, 8, 2)
    expected = fit_probe("logistic", features, labels)
    monkeypatch.setattr(linear, "as_tensor", with_no_room)
    with fitting_on(torch.device("cuda")):
        probe = fit_probe("logistic", features, labels)
    np.testing.assert_array_equal(probe.weight, expected.weight)
