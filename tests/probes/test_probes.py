from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from arithlens.datasets.subtraction import difference
from arithlens.probes.sign import SignProbes
from arithlens.probes.sweep import sweep

PAIRS = list(permutations(range(14), 2))
PROBLEMS = [difference(a, b) for a, b in PAIRS] * 5
ANSWERS = np.array([problem.answer for problem in PROBLEMS])


def noise(seed, width=24):
    return np.random.default_rng(seed).normal(size=(len(PROBLEMS), width))


def planted(seed, signal=None):
    features = noise(seed)
    features[:, :4] += 2 * (np.sign(ANSWERS) if signal is None else signal)[:, None]
    return features


def scores(probes, metric="accuracy"):
    table = pd.DataFrame(probes.metrics())
    return table[table.metric == metric].set_index(["series", "layer"]).value


@pytest.mark.parametrize("kind", ["logistic", "mass-mean"])
def test_a_planted_sign_is_found_and_noise_is_not(kind):
    layers = [np.ones((len(PROBLEMS), 24)), noise(0), planted(1)]
    probes = SignProbes(PROBLEMS, 3, kind=kind)
    probes.fit("probe", layers)
    probes.fit_shuffled(layers)
    found = scores(probes)
    assert found["probe", 0] == 0.5
    assert found["probe", 1] == pytest.approx(0.5, abs=0.06)
    assert found["probe", 2] > 0.99
    assert found["shuffled", 2] == pytest.approx(0.5, abs=0.1)


def test_scores_equal_a_scikit_learn_pipeline():
    features, fold = planted(0) * np.arange(1, 25) + 7, SignProbes(PROBLEMS, 1).fold
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1))
    expected = cross_val_predict(
        pipeline, features, ANSWERS < 0, cv=PredefinedSplit(fold), method="decision_function"
    )
    fitted = sweep("logistic", [features], ANSWERS < 0, fold)
    np.testing.assert_allclose(fitted.scores[0], expected, atol=1e-6)
    np.testing.assert_allclose(fitted.score([features], fold), fitted.scores, atol=1e-9)


def test_a_code_per_pair_leaks_by_row_but_not_by_pair():
    codes = np.tile(noise(0, 256)[: len(PAIRS)], (5, 1))
    found = {}
    for split in ("pair", "row"):
        probes = SignProbes(PROBLEMS, 1, split=split)
        probes.fit("probe", [codes])
        probes.fit_shuffled([codes])
        found[split] = scores(probes).to_numpy()
    assert found["pair"] == pytest.approx(0.5, abs=0.12)
    assert (found["row"] > 0.97).all()


def test_both_orders_of_a_pair_share_a_fold():
    folds = {
        (min(p.a, p.b), max(p.a, p.b), f)
        for p, f in zip(PROBLEMS, SignProbes(PROBLEMS, 1).fold, strict=True)
    }
    assert len(folds) == len(PAIRS) // 2


def test_transfer_tells_sign_from_operand_order():
    layers = [planted(0), planted(1)]
    # Layer 0 holds the sign in both forms; layer 1 holds which operand is written first.
    other_form = [planted(2), planted(3, -np.sign(ANSWERS))]
    probes = SignProbes(PROBLEMS, 2)
    probes.fit_transfer(probes.fit("probe", layers), layers, other_form)
    found = scores(probes)
    assert found["transfer", 0] > 0.99
    assert found["transfer", 1] < 0.01
    assert found["both_forms", 0] > 0.99
    assert found["both_forms", 1] == pytest.approx(0.5, abs=0.06)


def test_the_magnitude_probe_finds_a_planted_size_only():
    probes = SignProbes(PROBLEMS, 2, magnitude=True)
    probes.fit("probe", [planted(0), planted(1, abs(ANSWERS))])
    without, planted_size = scores(probes, "magnitude_r2")
    assert without < 0.02
    assert planted_size > 0.98
