import numpy as np
import pytest
from sklearn.decomposition import PCA

from arithlens.probes.folds import assign_folds
from arithlens.probes.helix import fitted, helix_terms, modulus_of, on_circle, other_periods
from arithlens.probes.projection import projected
from arithlens.probes.spectrum import spectrum
from arithlens.studies.numbers.layout import Layout

NUMBERS = np.arange(300)
FOLD = assign_folds(NUMBERS, 5, 0)


def planted(terms, noise=0.5, seed=0, d_model=48):
    rng = np.random.default_rng(seed)
    return terms @ rng.normal(size=(terms.shape[1], d_model)) + rng.normal(0, noise, (300, d_model))


def peaks(activations):
    found = spectrum(activations)
    return sorted(found.periods[found.is_peak])


def scores(metrics, name, by):
    return {m.conditions[by]: m.estimate.value for m in metrics if m.name == name}


@pytest.mark.parametrize("periods", [[2, 5, 10, 100], [3, 12, 50]])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_planted_helix_is_recovered_with_its_periods(periods, noise):
    activations = planted(helix_terms(NUMBERS, periods), noise)
    assert peaks(activations) == periods
    assert spectrum(activations).power.sum() == pytest.approx(1)
    layout = Layout(NUMBERS, periods, FOLD)
    explained = scores(layout.curves(activations), "variance_explained", "curve")
    assert explained["helix"] > 0.9 > 0.4 > max(explained["other_periods"], explained["polynomial"])
    circles = scores(layout.circles(activations)[0], "circle_r2", "period")
    assert min(circles[period] for period in periods) > 0.9
    assert circles[other_periods(periods)[1]] < 0.1


@pytest.mark.parametrize("d_model", [2, 8, 256])
def test_noise_and_ramps_have_no_peaks(d_model):
    ramps = [0 * NUMBERS, NUMBERS / 30, np.log1p(NUMBERS)]
    found = [
        peaks(planted(ramp[:, None], noise, seed, d_model))
        for ramp in ramps
        for noise, seed in [(0, 0), *((0.5, seed) for seed in range(4))]
    ]
    assert not any(found)


def test_noise_and_a_ramp_fit_no_circle():
    layout = Layout(NUMBERS, [2, 5, 10], FOLD)
    for activations in (planted(0 * NUMBERS[:, None]), planted(NUMBERS[:, None] / 30)):
        assert max(scores(layout.circles(activations)[0], "circle_r2", "period").values()) < 0.05
        assert max(scores(layout.curves(activations), "helix_advantage", "curve").values()) < 0.01
        residues = scores(layout.residues(activations, [2, 10]), "residue_accuracy", "modulus")
        assert residues[2] < 0.6 and residues[10] < 0.2


@pytest.mark.parametrize("base", [7, 10])
def test_digit_probes_find_the_planted_base(base):
    digits = np.hstack([on_circle(NUMBERS // base**place, base) for place in range(3)])
    metrics, _ = Layout(NUMBERS, [10], FOLD).circles(planted(digits, noise=0.2))
    found = scores(metrics, "number_accuracy", "base")
    assert found.pop(base) > 0.95 > 0.5 > max(found.values())


def test_a_peak_need_not_separate_the_residues():
    activations = planted(on_circle(NUMBERS, 10)[:, :1], noise=0.1)
    assert peaks(activations) == [10]
    (found,) = Layout(NUMBERS, [10], FOLD).residues(activations, [10])
    assert 0.5 < found.estimate.value < 0.7


def test_fits_leave_out_the_numbers_fold():
    activations, terms, test = planted(0 * NUMBERS[:, None]), helix_terms(NUMBERS, [5]), FOLD == 0
    moved = activations + 9 * test[:, None]
    np.testing.assert_allclose(*(fitted(x, terms, FOLD)[test] for x in (activations, moved)))
    pca = PCA(3, svd_solver="full").fit(activations[~test])
    expected = pca.inverse_transform(pca.transform(activations[test]))
    np.testing.assert_allclose(projected(activations, 3, FOLD)[test], expected, atol=1e-8)


def test_a_wave_repeats_after_a_whole_number():
    assert [modulus_of(period) for period in (2, 2.5, 10 / 3, 300 / 7)] == [2, 5, 10, 300]
    assert other_periods([2, 5, 10, 100]) == [3, 7, 13, 131]
