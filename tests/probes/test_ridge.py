"""Ridge from one factorisation, against scikit-learn and against refitting."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.preprocessing import StandardScaler

from arithlens.probes.device import as_tensor
from arithlens.probes.linear import fit_probe
from arithlens.probes.residual_ridge import Fold, Regression
from arithlens.probes.ridge import ALPHAS, ridge


@pytest.mark.parametrize("shape", [(120, 30), (40, 90)], ids=["tall", "wide"])
def test_shared_ridge_equals_one_ridge_cv_per_target(shape):
    rng = np.random.default_rng(0)
    train, test = rng.normal(2, size=shape), rng.normal(size=(10, shape[1]))
    train[:, 0] = 5
    noise = rng.normal(size=(shape[0], 4)) * [0, 3, 9, 99]
    targets = train @ rng.normal(size=(shape[1], 4)) + noise
    fits = [RidgeCV(ALPHAS).fit(train, target) for target in targets.T]
    assert len({fit.alpha_ for fit in fits}) > 1

    centre = train.mean(axis=0)
    ours = ridge(as_tensor(train - centre), as_tensor(targets))
    predicted = ours.predict(as_tensor(test - centre))
    np.testing.assert_allclose(predicted.T, [fit.predict(test) for fit in fits], atol=1e-6)
    np.testing.assert_allclose(ours.training_error, [-fit.best_score_ for fit in fits], rtol=1e-5)

    scaler = StandardScaler().fit(train)
    expected = RidgeCV(ALPHAS).fit(scaler.transform(train), targets[:, 1])
    scores = fit_probe("ridge", train, targets[:, 1]).score(test)
    np.testing.assert_allclose(scores, expected.predict(scaler.transform(test)), atol=1e-6)


def test_a_large_fit_in_float32_predicts_as_the_one_in_float64_does():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(3000, 40)) / np.arange(1, 41)
    features = causes @ rng.normal(size=(40, 200)) + 0.01 * rng.normal(size=(3000, 200)) + 50
    features = features.astype(np.float32)
    targets = causes[:, [0, 39]] / causes[:, [0, 39]].std(axis=0) + rng.normal(size=(3000, 2))
    fold = Fold(np.arange(2000), np.arange(2000, 3000))
    # One class of the baseline has a single row, which it fits exactly.
    baseline = np.eye(11)[[10, *rng.integers(10, size=2999)]]
    regression = Regression(targets, [fold], baseline, groups=rng.integers(40, size=3000))
    quick, exact = (regression.predict(values) for values in (features, features.astype(float)))
    assert 0 < abs(quick.values - exact.values).max() < 0.02
    np.testing.assert_allclose(quick.training_error, exact.training_error, rtol=1e-3)


@pytest.mark.parametrize("grouped", [False, True])
def test_residual_to_residual_equals_refitting_scikit_learn_without_each_row(grouped):
    rng = np.random.default_rng(0)
    features, z = rng.normal(size=(40, 28)), rng.normal(size=(40, 4))
    target = features[:, 0] + z[:, 0] + rng.normal(size=40)
    train, test, groups = np.arange(30), np.arange(30, 40), np.arange(40) // 3
    scaled = StandardScaler().fit(features[train]).transform(features)

    def predict(fit, rows, alpha):
        x, y = (v - LinearRegression().fit(z[fit], v[fit]).predict(z) for v in (scaled, target))
        return (target - y)[rows] + Ridge(alpha).fit(x[fit], y[fit]).predict(x[rows])

    def error(units, alpha):
        splits = LeaveOneGroupOut().split(train, groups=units[train])
        return np.mean(
            np.concatenate([target[out] - predict(fit, out, alpha) for fit, out in splits]) ** 2
        )

    alpha = min(ALPHAS, key=lambda alpha: error(np.arange(40), alpha))
    regression = Regression(target[:, None], [Fold(train, test)], z, groups if grouped else None)
    found = regression.predict(features)
    np.testing.assert_allclose(found.values[:, 0], predict(train, test, alpha), rtol=1e-6)
    assert found.training_error.item() == pytest.approx(
        error(groups if grouped else np.arange(40), alpha)
    )


def test_a_digit_that_training_lacks_does_not_meet_the_mean_of_the_activations():
    rng = np.random.default_rng(0)
    digit = np.arange(200) // 20
    features = rng.normal(size=(200, 5))
    target = (digit + features[:, 0])[:, None]
    z = np.eye(10)[digit]
    regression = Regression(target, [Fold(np.arange(180), np.arange(180, 200))], z)
    expected = LinearRegression().fit(z[:180], target[:180]).predict(z[180:])
    np.testing.assert_allclose(regression.baseline, expected, atol=1e-6)
    far, near = (regression.predict(features + by) for by in (1000, 0))
    np.testing.assert_allclose(far.values, near.values, atol=1e-4)
