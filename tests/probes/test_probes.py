from itertools import permutations

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from arithlens import probe_layers
from arithlens.datasets.problems import group_numbers
from arithlens.datasets.subtraction import difference
from arithlens.datasets.variables import Variable
from arithlens.probes import linear
from arithlens.probes.baselines import one_hot_digits, token_features
from arithlens.probes.folds import Folds
from arithlens.probes.linear import predicted_classes
from arithlens.probes.sweep import sweep
from arithlens.stats.metrics import as_table
from arithlens.studies.common.subtraction.probes import SignProbes

PAIRS = list(permutations(range(14), 2))
PROBLEMS = [difference(a, b) for a, b in PAIRS] * 5
ANSWERS = np.array([problem.answer for problem in PROBLEMS])
SIGN = Variable("sign", ANSWERS < 0, ["positive", "negative"])
FOLDS = Folds.by_group(np.array(group_numbers(PROBLEMS)), 5, 0)


def noise(seed, width=24):
    return np.random.default_rng(seed).normal(size=(len(PROBLEMS), width))


def planted(seed, signal=None):
    features = noise(seed)
    features[:, :4] += 2 * (np.sign(ANSWERS) if signal is None else signal)[:, None]
    return features


def scores(metrics, metric="accuracy"):
    table = as_table(metrics)
    return table[table.metric == metric].set_index(["series", "layer"]).value


@pytest.mark.parametrize("kind", ["logistic", "mass-mean"])
def test_a_planted_sign_is_found_and_noise_is_not(kind):
    layers = [np.ones((len(PROBLEMS), 24)), noise(0), planted(1)]
    found = scores(sweep(SIGN, layers, FOLDS, probe=kind).metrics())
    assert found["majority", 2] == 0.5
    assert found["probe", 0] == 0.5
    assert found["probe", 1] == pytest.approx(0.5, abs=0.06)
    assert found["probe", 2] > 0.99
    assert found["shuffled", 2] == pytest.approx(0.5, abs=0.1)


def test_scores_equal_a_scikit_learn_pipeline():
    features, fold = planted(0) * np.arange(1, 25) + 7, FOLDS.of_row
    pipeline = make_pipeline(
        StandardScaler(), LogisticRegression(C=1, tol=1e-12, solver="newton-cholesky")
    )
    expected = cross_val_predict(
        pipeline, features, ANSWERS < 0, cv=PredefinedSplit(fold), method="decision_function"
    )
    fitted = sweep(SIGN, [features], FOLDS, controls=())
    np.testing.assert_allclose(fitted.scores["probe"][0], expected, atol=1e-6)
    again = fitted.tested_on([features])
    np.testing.assert_allclose(again.scores["probe"], fitted.scores["probe"], atol=1e-9)


def test_a_code_per_pair_leaks_by_row_but_not_by_pair():
    codes = np.tile(noise(0, 256)[: len(PAIRS)], (5, 1))
    found = {}
    for split in ("pair", "row"):
        folds = SignProbes(PROBLEMS, by_row=split == "row").folds
        found[split] = scores(sweep(SIGN, [codes], folds, ["shuffled"]).metrics()).to_numpy()
    assert found["pair"] == pytest.approx(0.5, abs=0.12)
    assert (found["row"] > 0.97).all()


def test_both_orders_of_a_pair_share_a_fold():
    folds = {
        (min(p.a, p.b), max(p.a, p.b), f)
        for p, f in zip(PROBLEMS, SignProbes(PROBLEMS).folds.of_row, strict=True)
    }
    assert len(folds) == len(PAIRS) // 2


def test_transfer_tells_sign_from_operand_order():
    layers = [planted(0), planted(1)]
    # Layer 0 holds the sign in both forms; layer 1 holds which operand is written first.
    other_form = [planted(2), planted(3, -np.sign(ANSWERS))]
    probes = SignProbes(PROBLEMS, skipped=["random_weights"])
    activations = {"probe": layers, "transfer": other_form}
    found = scores(probes.transfer(probes.fit(SIGN, activations), activations))
    assert found["transfer", 0] > 0.99
    assert found["transfer", 1] < 0.01
    assert found["both_forms", 0] > 0.99
    assert found["both_forms", 1] == pytest.approx(0.5, abs=0.06)


def test_the_magnitude_probe_finds_a_planted_size_only():
    layers = [planted(0), planted(1, abs(ANSWERS))]
    found = sweep(Variable("magnitude", abs(ANSWERS)), layers, FOLDS, controls=())
    without, planted_size = scores(found.metrics(), "r2")
    assert without < 0.02
    assert planted_size > 0.98


def last_score(table, metric):
    return table.query("metric == @metric and series == 'probe'").value.iloc[-1]


def test_a_constant_feature_ranks_at_chance_though_folds_differ_in_their_classes():
    groups = np.repeat(range(12), 5)
    # The first layer keeps the rows distinct.
    layers = np.stack([noise(0)[:60], np.ones((60, 24))], axis=1)
    assert last_score(probe_layers(layers, groups < 3, groups), "auroc") == 0.5
    found = probe_layers(
        (groups < 3).reshape(60, 1, 1) + noise(0)[:60, None] / 9, groups < 3, groups
    )
    assert last_score(found, "auroc") == 1


@pytest.mark.parametrize("floor", [0, 1e-4], ids=["zero", "nearly zero"])
def test_rarely_active_features_do_not_drown_the_one_that_matters(floor):
    rng = np.random.default_rng(0)
    target, rare = rng.normal(size=300), np.maximum(rng.normal(size=(300, 199)) - 2.5, 0)
    columns = target + 0.1 * rng.normal(size=300), rare + floor * rng.normal(size=rare.shape)
    features = np.column_stack(columns)[:, None]
    assert last_score(probe_layers(features, target), "r2") > 0.98
    assert last_score(probe_layers(features, target > 0), "accuracy") > 0.9
    assert last_score(probe_layers(features[..., 1:], target), "r2") == pytest.approx(0, abs=0.1)


def test_a_small_feature_among_large_ones_is_still_found():
    features = noise(0) * 100
    features[:, 0] = ANSWERS / 1000
    features[:5, 1:4] *= 100
    assert last_score(probe_layers(features[:, None], ANSWERS), "r2") > 0.99


def test_a_tie_does_not_depend_on_rounding():
    problems = [difference(a, b) for a, b in permutations(range(10), 2)] * 5
    probes = SignProbes(problems)
    digits = one_hot_digits([p.a for p in problems], [p.b for p in problems])
    found = set()
    # Another order of columns rounds every sum differently, as another processor would.
    for seed in range(4):
        layers = [digits[:, np.random.default_rng(seed).permutation(20)]]
        fitted = sweep(probes.sign, layers, probes.folds, controls=())
        assert (fitted.scores["probe"] == 0).any()
        found.add(scores(fitted.metrics()).item())
    assert len(found) == 1
    assert predicted_classes(np.array([3e-16, -3e-16, 1e-3])).tolist() == [0, 0, 1]


def test_labels_too_long_for_a_float_keep_their_differences():
    steps = np.arange(60) % 20
    features = (steps[:, None] + noise(0)[:60] / 9)[:, None]
    found = probe_layers(features, [10**20 + int(step) for step in steps])
    assert last_score(found, "r2") > 0.99
    assert last_score(found, "mae") < 0.2


def test_labels_that_are_merged_are_warned_of():
    with pytest.warns(UserWarning, match="'01' and '1' are the same number"):
        probe_layers(noise(0)[:30, None], ["01", "1", "2"] * 10)


def test_the_token_control_on_many_rows_is_as_good_as_the_exact_fit(monkeypatch):
    prompts = np.random.default_rng(0).integers(150, size=(1000, 3))
    counts, target = token_features(prompts.tolist()), prompts[:, 0] - prompts[:, 2]
    assert min(counts[:800].shape) > linear._MOST_TO_FACTORISE
    errors = []
    for most in (linear._MOST_TO_FACTORISE, 10**6):
        monkeypatch.setattr(linear, "_MOST_TO_FACTORISE", most)
        guesses = linear.fit_probe("ridge", counts[:800], target[:800]).score(counts[800:])
        errors.append(((guesses - target[800:]) ** 2).mean() / target.var())
    assert errors[0] == pytest.approx(errors[1], abs=0.02)
    assert errors[0] < 0.1
