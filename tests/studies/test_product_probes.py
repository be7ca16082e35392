from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from arithlens import ArithlensError
from arithlens.datasets.product_steps import formula
from arithlens.probes.baselines import one_hot_digits
from arithlens.probes.many_classes import predict_classes
from arithlens.report.summary import one, select
from arithlens.stats.metrics import as_table
from arithlens.studies.products.output_link import link_to_output
from arithlens.studies.products.probes import ProductProbes
from arithlens.studies.products.sample import Sample
from arithlens.studies.products.scorers import Digits
from arithlens.studies.products.targets import choose_targets
from arithlens.tasks.answer_digits import Written

A, B = np.random.default_rng(0).permutation(list(product(range(10, 100), repeat=2)))[:4000].T
SAMPLE = Sample(A, B, (A * B).tolist(), folds=5, seed=0)
DIGITS = one_hot_digits(A.tolist(), B.tolist())
METHODS = ["lattice", "standard", "egyptian", "repetitive", "answer"]


def planted(*parts, seed=0, width=256):
    """Each part written along random directions with unit variance, plus noise of 0.3."""
    rng = np.random.default_rng(seed)
    signals = [part @ rng.normal(size=(part.shape[1], width)) for part in parts]
    return sum(s / s.std() for s in signals) + 0.3 * rng.normal(size=(len(A), width))


def swept(names, model, control, sample=SAMPLE):
    probes = ProductProbes(sample, choose_targets(A, B, 2, (), names), model[0].shape[1])
    series = {"probe": model, "random_weights": control}
    layers = {name: [x[:, None] for x in each] for name, each in series.items()}
    return as_table([*probes.baselines(), *probes.sweep(layers, ["equals"])])


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(1)
    cell = A // 10 * (B % 10)
    layers = [
        planted(DIGITS),
        planted(DIGITS) + np.maximum(DIGITS @ rng.normal(size=(40, 256)), 0),
        planted(DIGITS, np.eye(100)[A // 10 * 10 + B % 10]),
        planted(DIGITS, (cell - cell.mean())[:, None]),
    ]
    return swept(["A1*B2"], layers, [planted(DIGITS, seed=1)] * 4)


@pytest.mark.parametrize(
    ("case", "raw", "pair", "fact"),
    [
        pytest.param(0, (0.82, 0.85), (-0.05, 0.01), (-0.05, 0.01), id="operands only"),
        # How much random features gain on pairs depends on how they are drawn; on facts, nothing.
        pytest.param(1, (0.85, 0.93), (0.15, 0.6), (-0.3, 0.05), id="random features"),
        pytest.param(2, (0.96, 1), (0.9, 1), (-0.7, 0.05), id="lookup code"),
        pytest.param(3, (0.99, 1), (0.99, 1), (0.99, 1), id="the product"),
    ],
)
def test_the_four_planted_cases(cases, case, raw, pair, fact):
    rows = cases[(cases.layer == case) & (cases.series == "probe")]
    assert raw[0] <= one(rows, "r2").value <= raw[1]
    assert pair[0] <= one(rows, "gain", split="pair").value <= pair[1]
    assert fact[0] <= one(rows, "gain", split="fact").value <= fact[1]


def test_the_place_is_chosen_on_training_rows_and_paired_with_its_control(cases):
    lead = one(cases, "best_gain_over_random", split="pair")
    own, control = (
        one(cases, "best_gain", split="pair", series=s) for s in ("probe", "random_weights")
    )
    assert lead.layer == 3
    assert lead.value == pytest.approx(own.value - control.value)
    assert lead.low > 0.9


def test_digit_probes_read_a_lookup_code_and_not_operands_alone(cases):
    units = select(cases, "digit_accuracy", position="C2")
    assert one(units, "digit_accuracy", series="probe", layer=2).value > 0.95
    operands = one(units, "digit_accuracy", series="operands").value
    assert one(units, "digit_accuracy", series="probe", layer=0).value < operands + 0.05
    assert operands < 0.5
    assert one(units, "digit_accuracy", series="majority").value == pytest.approx(17 / 90, abs=0.02)


def test_a_digit_that_is_coded_along_one_direction_is_read():
    units = (A * B % 10)[:, None]
    along_a_line = planted(units - units.mean(), width=32)
    rows = swept(["C4"], [along_a_line], [planted(DIGITS, width=32)])
    assert one(rows, "best_digit_accuracy", series="probe").value > 0.95

    written = Written(["C4"], units, (units + 1) % 10, np.ones(units.shape))
    rows = as_table(link_to_output(SAMPLE, written, {"probe": [along_a_line[:, None]]}))
    assert one(rows, "decodable_when_wrong", series="probe").value > 0.95


@pytest.mark.parametrize("width", [8, 400], ids=["narrow", "as wide as the training rows"])
def test_digit_probes_on_noise_do_no_better_than_the_majority(width):
    sample = Sample(A[:600], B[:600], SAMPLE.answers[:600], 3, 0)
    digits = Digits(sample, choose_targets(sample.a, sample.b, 2, (), ["(a+b)%10"]))
    noise = np.random.default_rng(0).normal(size=(600, width))
    hits = digits.score(digits.regression.predict(noise)).scores
    assert hits.mean() == pytest.approx(0.1, abs=0.035)


def test_the_digit_probes_are_those_of_the_plain_call_on_each_fold():
    sample = Sample(A[:300], B[:300], SAMPLE.answers[:300], 3, 0)
    # The last is 1 in a single row, so one fold's training rows lack that class.
    targets = choose_targets(sample.a, sample.b, 2, (), ["A1*B2", "A2*b", "a%2"])
    targets[-1] = replace(targets[-1], values=np.eye(300, dtype=int)[0])
    truth = np.stack([values for target in targets for values in target.digits().values()])
    features = planted(DIGITS, (A // 10 * (B % 10))[:, None], width=48)[:300]

    digits = Digits(sample, targets)
    hits = digits.score(digits.regression.predict(features)).scores
    for index, fold in enumerate(sample.split()):
        predicted = predict_classes(features, list(truth), np.isin(np.arange(300), fold.train))
        expected = (predicted == truth)[:, fold.test].T
        np.testing.assert_array_equal(hits[digits.regression.fold == index], expected)
    assert 0.3 < hits.mean() < 0.9


def test_a_smooth_code_of_digit_sizes_passes_every_control_but_its_own():
    sizes = np.stack([A // 10, A % 10, B // 10, B % 10], axis=1) / 4.5 - 1
    rng = np.random.default_rng(2)
    smooth = planted(np.tanh(sizes @ rng.normal(size=(4, 64)) + rng.normal(size=64)), width=128)
    rows = swept(["A1*B2"], [smooth], [planted(DIGITS, width=128)])
    for split in ("pair", "fact"):
        over_sizes = one(rows, "best_gain_over_sizes", split=split)
        own = one(rows, "best_gain", series="probe", split=split)
        assert one(rows, "best_gain_over_random", split=split).low > 0.5
        assert over_sizes.high < 0
        control = one(rows, "sizes_gain", split=split)
        assert over_sizes.value == pytest.approx(own.value - control.value)


def test_digit_sizes_do_not_give_what_is_not_smooth():
    held = planted(np.eye(7)[A * B % 7], width=64)
    rows = swept(["(a*b)%7"], [held], [planted(DIGITS, width=64)])
    assert one(rows, "sizes_gain").value == pytest.approx(0, abs=0.02)
    assert one(rows, "best_gain_over_sizes").low > 0.9
    assert one(rows, "sizes_digit_accuracy").value < 0.3
    assert one(rows, "best_digit_accuracy_over_sizes").low > 0.65


def test_digit_sizes_cannot_be_told_from_the_product_itself(cases):
    assert select(cases, "best_gain_over_sizes").value.tolist() == pytest.approx([0, 0], abs=0.01)


def test_the_best_of_many_noisy_layers_is_not_inflated():
    noise = np.random.default_rng(0).normal(size=(2, 12, len(A), 8))
    lead = one(swept(["A2*b"], *noise), "best_gain_over_random")
    assert lead.low < 0
    assert lead.value == pytest.approx(0, abs=0.003)


def test_targets_that_the_baseline_gives_are_marked_and_never_ranked():
    names = ["doubling3", "a*(b-1)", "C2", "a*b*2", "a*0", "A2*B2", "selected1"]
    rows = swept(names, [planted(DIGITS, width=16)], [planted(DIGITS, width=16, seed=1)])
    marks = select(rows, "identifiable").set_index("target").value
    assert set(marks[marks == 1].index) == {"A2*B2", "selected1"}
    assert set(rows[rows.metric.str.contains("gain")].target) == {"A2*B2", "selected1"}
    assert set(select(rows, "digit_accuracy").target) == set(names)


def test_noise_as_wide_as_the_sample_neither_gains_nor_loses():
    sample = Sample(A[:600], B[:600], SAMPLE.answers[:600], 3, 0)
    probes = ProductProbes(sample, choose_targets(sample.a, sample.b, 2, (), ["A2*b"]), 340)
    layers = np.random.default_rng(0).normal(size=(2, 1, 600, 1, 340))
    rows = as_table(probes.sweep({"probe": layers[0], "random_weights": layers[1]}, ["equals"]))
    assert select(rows, "gain").value.tolist() == pytest.approx([0, 0], abs=0.03)


def test_the_fact_split_chooses_a_value_code_over_a_lookup_table():
    cell = (A // 10 * (B % 10))[:, None]
    noisy = cell - cell.mean() + np.random.default_rng(0).normal(scale=5, size=cell.shape)
    layers = [planted(np.eye(100)[A // 10 * 10 + B % 10], width=128), planted(noisy, width=16)]
    rows = swept(["A1*B2"], layers, [planted(DIGITS, width=16)] * 2)
    pair, fact = (one(rows, "best_gain", series="probe", split=split) for split in ("pair", "fact"))
    assert (pair.layer, fact.layer) == (0, 1)
    assert fact.value > 0.4


def test_more_targets_need_no_more_factorisations(monkeypatch):
    calls = []
    eigh = torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: calls.append(1) or eigh(matrix))
    for names in (["A2*b"], ["A2*b", "B2*a", "carry1", "column1", "C3"]):
        probes = ProductProbes(SAMPLE, choose_targets(A, B, 2, (), names), 40)
        layers = [DIGITS[:, None]]
        list(probes.sweep({"probe": layers, "random_weights": layers}, ["equals"]))
    # The model and two controls; values and digits.
    assert len(calls) == 2 * (3 * 2 * SAMPLE.folds)


@pytest.mark.parametrize("width", [8, 300, 900], ids=["narrow", "wide", "wider than the rows"])
@pytest.mark.parametrize("is_tuned", [False, True], ids=["released", "tuned"])
def test_noise_gains_nothing_at_its_best_site_on_pairs_or_facts(width, is_tuned):
    held_out = np.arange(600) >= 400 if is_tuned else None
    sample = Sample(A[:600], B[:600], SAMPLE.answers[:600], 3, 0, held_out)
    probes = ProductProbes(sample, choose_targets(sample.a, sample.b, 2, (), ["A2*B2"]), 8)
    noise = np.random.default_rng(width).normal(size=(2, 3, 600, 1, width))
    rows = as_table(probes.sweep({"probe": noise[0], "random_weights": noise[1]}, ["equals"]))
    assert select(rows, "best_gain").value.tolist() == pytest.approx([0] * 4, abs=0.06)
    assert select(rows, "best_gain_over_random").value.max() < 0.04


def test_splits_hold_out_what_they_name():
    (cell,) = choose_targets(A, B, 2, (), ["A1*B2"])
    held_out = np.arange(len(A)) >= 3200
    tuned = Sample(A, B, SAMPLE.answers, 5, 0, held_out)
    for fold in SAMPLE.split():
        assert not set(SAMPLE.pair[fold.train]) & set(SAMPLE.pair[fold.test])
    for fold in [*SAMPLE.split(cell.fact), *tuned.split(cell.fact)]:
        train, test = (
            {frozenset((A[r] // 10, B[r] % 10)) for r in rows} for rows in (fold.train, fold.test)
        )
        assert not train & test
    for fold in [*tuned.split(), *tuned.split(cell.fact)]:
        assert held_out[fold.test].all()
        assert not held_out[fold.train].any()


def values_for(a, b, digits):
    return {
        t.name: t.values[0]
        for t in choose_targets(np.array([a]), np.array([b]), digits, METHODS, ())
    }


def test_targets_for_12_times_34():
    found = values_for(12, 34, 2)
    assert [found[name] for name in ("A1*b", "A2*b", "B1*a", "B2*a")] == [34, 68, 36, 48]
    assert [found[name] for name in ("A1*B1", "A1*B2", "A2*B1", "A2*B2")] == [3, 4, 6, 8]
    assert [found[f"running{k}"] for k in range(4)] == [8, 10, 4, 0]
    assert [found[f"carry{k}"] for k in range(3)] == [0, 1, 0]
    assert [found[f"doubling{k}"] for k in range(6)] == [12, 24, 48, 96, 192, 384]
    assert [k for k in range(7) if found[f"selected{k}"]] == [1, 5]
    assert (found["a*(b-1)"], found["a*(b//2)"], found["a*(b%4)"]) == (396, 204, 24)


@given(
    st.integers(2, 5).flatmap(
        lambda n: st.tuples(st.just(n), *[st.integers(10 ** (n - 1), 10**n - 1)] * 2)
    )
)
def test_every_method_adds_up_to_the_product(case):
    digits, a, b = case
    found = values_for(a, b, digits)
    assert sum(found[f"running{k}"] % 10 * 10**k for k in range(2 * digits)) == a * b
    assert sum(found[f"column{k}"] * 10**k for k in range(2 * digits - 1)) == a * b
    assert sum(found[f"A{i}*b"] * 10 ** (digits - i) for i in range(1, digits + 1)) == a * b
    assert sum(value for name, value in found.items() if name.startswith("selected")) == a * b
    assert int("".join(str(found[f"C{k}"]) for k in range(1, 2 * digits + 1))) == a * b


def test_an_unknown_target_is_explained():
    with pytest.raises(ArithlensError, match="Named targets include"):
        choose_targets(A, B, 2, (), ["A3*B1"])


def test_a_digit_that_is_held_but_not_written_is_found():
    rng = np.random.default_rng(0)
    truth = (A * B // 10 % 10)[:, None]
    emitted = np.where(rng.random(truth.shape) < 0.3, (truth + 1) % 10, truth)
    emitted[:100] = -1
    written = Written(["C3"], truth, emitted, rng.random(truth.shape))
    layers = [planted(np.eye(10)[digit[:, 0]], width=32)[:, None] for digit in (truth, emitted)]
    rows = as_table(link_to_output(SAMPLE, written, {"probe": layers}))
    assert one(rows, "emitted_accuracy").n == len(A) - 100
    assert one(rows, "decodable_when_wrong", layer=0).value > 0.99
    assert one(rows, "error_auroc", layer=0).value > 0.99
    assert one(rows, "decodable_when_wrong", layer=1).value < 0.1
    assert one(rows, "error_auroc", layer=1).value == pytest.approx(0.5, abs=0.05)
    assert one(rows, "error_auroc", series="model").value == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("digits", [2, 3])
def test_each_targets_formula_gives_its_values(digits):
    a, b = np.random.default_rng(0).integers(10 ** (digits - 1), 10**digits, (2, 50))
    names = {"a": a, "b": b}
    for letter, operand in (("A", a), ("B", b)):
        names |= {f"{letter}{digits - k}": operand // 10**k % 10 for k in range(digits)}
    methods = ["lattice", "standard", "egyptian", "repetitive", "answer"]
    for target in choose_targets(a, b, digits, methods, []):
        np.testing.assert_array_equal(eval(formula(target.name, digits), names), target.values)
