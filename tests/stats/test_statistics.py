import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

from arithlens.stats.intervals import auroc, paired_difference, proportion, r_squared
from arithlens.stats.seeds import across_seeds
from arithlens.studies.sign.scores import joint_metrics

GROUPS = np.arange(40).repeat(5)


def test_the_interval_is_exact_at_the_bounds_and_counts_pairs():
    exact = stats.binomtest(40, 40).proportion_ci()
    assert vars(proportion(np.ones(200), GROUPS)) == pytest.approx(
        {"value": 1, "low": exact.low, "high": 1, "n": 200}
    )
    assert proportion(np.zeros(200), GROUPS).high == pytest.approx(1 - exact.low)
    assert proportion(np.arange(200) > 0, GROUPS).low <= exact.low + 1e-9


def test_intervals_cover_the_truth_when_rows_of_a_pair_agree():
    rng = np.random.default_rng(0)
    samples = [(rng.random(40) < 0.7)[GROUPS] for _ in range(300)]

    def coverage(groups):
        return np.mean([(e := proportion(s, groups)).low <= 0.7 <= e.high for s in samples])

    assert coverage(GROUPS) > 0.9
    assert coverage(np.arange(200)) < 0.75


def test_auroc_and_r_squared_equal_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.4
    scores = np.round(labels + rng.normal(size=200))
    found = auroc(labels, scores, GROUPS)
    assert found.low < found.value == pytest.approx(roc_auc_score(labels, scores))
    assert r_squared(scores, labels, GROUPS).value == pytest.approx(r2_score(scores, labels))


def test_a_paired_difference_sees_what_unpaired_intervals_cannot():
    base = np.arange(400) % 2 == 0
    better = base | (np.arange(400) < 40)
    found = paired_difference(better, base, np.arange(400))
    assert 0 < found.low < found.value == pytest.approx(0.05)
    assert proportion(better, np.arange(400)).low < proportion(base, np.arange(400)).high
    same = paired_difference(base, base, np.arange(400))
    assert same.low < 0 < same.high


def test_across_seeds_takes_the_wider_interval_and_hides_no_gap():
    rows = [("accuracy", "varies", v, v - 0.01, v + 0.01) for v in (0.4, 0.5, 0.6)]
    rows += [("accuracy", "agrees", 1.0, 0.97, 1.0)] * 3
    rows += [("steps_to_target", "gap", v, np.nan, np.nan) for v in (100, np.nan, 300)]
    table = pd.DataFrame(rows, columns=["metric", "rule", "value", "low", "high"])
    pooled = across_seeds(table.assign(n=10, seed=[0, 1, 2] * 3)).set_index("rule")
    student = stats.ttest_1samp([0.4, 0.5, 0.6], 0).confidence_interval()
    assert tuple(pooled.loc["varies", ["low", "high", "n"]]) == pytest.approx((*student, 30))
    assert 0.97 < pooled.low["agrees"] < 1
    assert np.isnan(pooled.value["gap"])


def test_joint_table():
    outcomes = ["sign_omitted", "both_wrong", "sign_omitted", "correct", "unparsed"]
    answers = pd.DataFrame(
        {"case": ["a<b"] * 5 + ["a>b"] * 4, "outcome": outcomes + ["correct"] * 4, "pair": range(9)}
    )
    rows = list(joint_metrics(answers, np.array([1, 1, 0, 1, 1, 1, 0, 0, 0], bool)))
    cells = {tuple(r.conditions.values()): r.estimate.value for r in rows[:-2] if r.estimate.value}
    assert cells == pytest.approx(
        {
            ("a<b", "right", "wrong"): 0.4,
            ("a<b", "wrong", "wrong"): 0.2,
            ("a<b", "right", "right"): 0.2,
            ("a<b", "right", "unparsed"): 0.2,
            ("a>b", "right", "right"): 0.75,
            ("a>b", "wrong", "right"): 0.25,
        }
    )
    assert [(row.estimate.value, row.estimate.n) for row in rows[-2:]] == [
        (pytest.approx(2 / 3), 3),
        (0.25, 4),
    ]


def test_seeds_on_the_same_items_do_not_narrow_the_interval():
    row = {"metric": "accuracy", "value": 0.5, "low": 0.2, "high": 0.8, "n": 10}
    pooled = across_seeds(
        pd.DataFrame([row | {"seed": seed} for seed in range(3)]), same_items=True
    )
    assert pooled.to_dict("records") == [pytest.approx(row)]


def test_pairs_that_are_each_half_right_still_leave_doubt():
    found = proportion([True, False] * 10, np.arange(20) // 2)
    assert (found.low, found.high) == pytest.approx((0.3458, 0.6542), abs=1e-4)
