import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from sklearn.covariance import ledoit_wolf

from arithlens.probes.erasure import Erasers, _shrunk
from arithlens.probes.many_classes import predict_classes

RNG = np.random.default_rng(0)
KEPT, ERASED = RNG.integers(0, 5, (2, 600))
CODES = np.hstack([np.eye(5)[KEPT], np.eye(5)[ERASED]])
FEATURES = CODES @ RNG.normal(size=(10, 40)) + 0.2 * RNG.normal(size=(600, 40)) + 3
IS_TRAINING = np.arange(600) < 400


def test_erasure_equals_that_of_concept_erasure():
    x, z = torch.from_numpy(FEATURES), torch.from_numpy(np.eye(5)[ERASED])
    theirs = LeaceEraser.fit(x, z, shrinkage=False, constrain_cov_trace=False)
    ours = Erasers(FEATURES, shrink=False).of(np.eye(5)[ERASED])
    np.testing.assert_allclose(ours(FEATURES), theirs(x), atol=1e-8)
    assert ours.rank == 4


@pytest.mark.parametrize("rows", [30, 400])
def test_the_classes_have_one_mean_afterwards_even_with_fewer_rows_than_features(rows):
    erased = Erasers(FEATURES[:rows]).of(np.eye(5)[ERASED[:rows]])(FEATURES[:rows])
    means = [erased[ERASED[:rows] == each].mean(0) for each in range(5)]
    np.testing.assert_allclose(means, [FEATURES[:rows].mean(0)] * 5, atol=1e-8)


def test_only_the_erased_variable_is_lost_and_a_random_subspace_loses_neither():
    def accuracies(features):
        found = predict_classes(features, [KEPT, ERASED], IS_TRAINING)
        return (found == [KEPT, ERASED])[:, ~IS_TRAINING].mean(1)

    erasers = Erasers(FEATURES[IS_TRAINING])
    kept, erased = accuracies(erasers.of(np.eye(5)[ERASED[IS_TRAINING]])(FEATURES))
    assert kept > 0.95
    assert erased < 0.3
    assert erasers.at_random(4, 0).rank == 4
    assert accuracies(erasers.at_random(4, 0)(FEATURES)).min() > 0.95


def test_a_stream_that_never_varies_has_nothing_to_erase():
    eraser = Erasers(np.ones((600, 8))).of(np.eye(5)[ERASED])
    assert eraser.rank == 0
    np.testing.assert_array_equal(eraser(FEATURES[:, :8]), FEATURES[:, :8])


@pytest.mark.parametrize("rows", [30, 400])
def test_the_covariance_is_shrunk_as_scikit_learn_shrinks_it(rows):
    centred = torch.from_numpy(FEATURES[:rows] - FEATURES[:rows].mean(axis=0))
    ours = _shrunk(centred.T @ centred / rows, centred)
    np.testing.assert_allclose(ours, ledoit_wolf(FEATURES[:rows])[0], atol=1e-10)
