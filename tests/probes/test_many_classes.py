import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from arithlens.probes.many_classes import ClassProbes, predict_classes
from arithlens.probes.residual_ridge import Fold

DIGIT = np.random.default_rng(0).integers(10, size=600)
NOISE = np.random.default_rng(1).normal(size=(600, 12))
IS_TRAINING = np.arange(600) < 400
FOLD = Fold(np.arange(400), np.arange(400, 600))


def scores_of(features, labels):
    probes = ClassProbes([labels], [FOLD])
    return probes.scores(probes.regression.predict(features))[0]


def test_classes_along_one_line_are_told_apart_where_the_highest_ridge_score_fails():
    features = DIGIT[:, None] + 0.05 * NOISE[:, :3]
    assert (predict_classes(features, [DIGIT], IS_TRAINING)[0] == DIGIT).all()
    ridge_scores = ClassProbes([DIGIT], [FOLD]).regression.predict(features).values
    assert (ridge_scores.argmax(axis=1) == DIGIT[FOLD.test]).mean() < 0.5


def test_the_second_step_is_scikit_learns_discriminant_analysis():
    probes = ClassProbes([DIGIT], [FOLD])
    prediction = probes.regression.predict(np.eye(12)[DIGIT] + 0.5 * NOISE)
    oracle = LinearDiscriminantAnalysis(solver="lsqr")
    oracle.fit(prediction.fitted[0], DIGIT[FOLD.train])
    agrees = probes.scores(prediction)[0].predicted() == oracle.predict(prediction.values)
    assert agrees.mean() > 0.97


def test_a_held_out_row_is_scored_alike_whatever_the_other_held_out_rows_are():
    features = np.eye(12)[DIGIT] + 0.5 * NOISE
    is_changed = np.arange(600) >= 500
    other_features = np.where(is_changed[:, None], 100 * NOISE, features)
    other_labels = np.where(IS_TRAINING, DIGIT, 11)
    np.testing.assert_allclose(
        scores_of(features, DIGIT).discriminants[:100],
        scores_of(other_features, other_labels).discriminants[:100],
    )
    np.testing.assert_array_equal(
        predict_classes(features, [DIGIT], IS_TRAINING)[:, :500],
        predict_classes(other_features, [other_labels], IS_TRAINING)[:, :500],
    )


def test_with_nothing_to_read_the_odds_are_those_of_the_training_rows():
    labels = np.tile([3, 7, 7, 7], 150)
    scores = scores_of(np.zeros((600, 1)), labels)
    assert (scores.predicted() == 7).all()
    for label, odds in ((7, 0), (3, np.log(3)), (5, np.inf)):
        np.testing.assert_allclose(scores.odds_against(np.full(200, label)), odds, atol=1e-9)
