from pathlib import Path

import layout
import numpy as np
import pandas as pd
import pytest

import arithlens
from arithlens.models.source import find_model
from arithlens.probes.spectrum import spectrum
from arithlens.studies.numbers.prompts import Numbers
from arithlens.studies.numbers.run import NumbersStudy
from arithlens.studies.numbers.settings import NumbersSettings
from arithlens.studies.numbers.verdicts import peaks_in
from arithlens.studies.registry import summary_of

pytestmark = pytest.mark.usefixtures("no_figures")


def test_gpt2s_embedding_has_peaks_at_2_5_and_10_and_an_untrained_one_has_none():
    study = NumbersStudy(NumbersSettings(model="gpt2"))
    assert (study.numbers.range, study.warnings) == (range(300), [])
    last = [tokens[-1] for tokens in study.numbers.tokens]
    assert [study.model.tokenizer.decode(token) for token in last] == [f" {n}" for n in range(300)]
    embedding = study.model.module.get_input_embeddings().weight[last].detach().numpy()
    found = spectrum(embedding)
    assert {2, 5, 10} <= set(found.periods[found.is_peak])
    assert not spectrum(np.random.default_rng(0).normal(0, 0.02, embedding.shape)).is_peak.any()


def test_split_numbers_are_read_at_their_last_token_and_differ_only_there():
    source = find_model("smollm2-135m")
    numbers = Numbers(NumbersSettings(shots=2), source)
    assert numbers.range == range(100, 1000)
    assert source.tokenizer.decode(numbers.tokens[23]).endswith("\nSum: 123")
    assert "several tokens" in numbers.warnings()[0]
    problems = numbers.bases_and_sources(50).problems
    assert len(problems) == 100
    for base, source in zip(problems[::2], problems[1::2], strict=True):
        assert base.a != source.a
        assert (base.a // 10, base.b) == (source.a // 10, source.b)


def test_the_true_vector_carries_an_operand_as_plain_decoding_shows(subtractor):
    run = arithlens.numbers(model=subtractor.path, pairs=60, folds=2)
    assert (run.info["range"], run.info["periods"]) == ([10, 99], [2, 5, 10])
    assert "Period 100 is left out: it takes 200 numbers" in " ".join(summary_of(run).caveats)
    used = run.metrics.query("metric == 'replacement_accuracy'")
    found = used.pivot_table("value", "layer", "series")
    assert list(found) == ["helix", "pca", "true_vector"]
    assert found.true_vector[0] == 1
    assert found.true_vector[2] < 0.5
    assert (run.metrics.query("metric == 'mean_replacement_accuracy'").low < 1).all()
    assert "fitted helix in an operand's place" in summary_of(run).headline
    figures = run.figures()
    assert list(figures) == ["spectrum", "circles", "helix", "digits", "use"]
    assert not list(layout.faults(figures["use"]))


def test_a_model_that_cannot_add_is_not_testable():
    run = arithlens.numbers(model="tiny-1x16", range="100-144", periods=[5], folds=2)
    assert "is not testable: the model answers too few" in summary_of(run).headline
    assert "no multiple of 10" in " ".join(run.info["warnings"])
    power = run.metrics.query("metric == 'power'").groupby(["series", "layer"]).value.sum()
    assert power.to_dict() == pytest.approx(
        {(series, layer): 1 for series in ("model", "random_weights") for layer in (0, 1)}
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--range 0-9", "20 to 2,000 whole numbers"),
        ("--range 0-999999999", "20 to 2,000 whole numbers"),
        ("--range 99-0", "such as 0-299"),
        ("--range 0-49 --period 100", "it takes 200 numbers"),
        ("--template 1,2", "one template"),
        ("--layer 7", "--layer runs from 0 to 1"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, options, message):
    done = cli(f"numbers --model tiny-1x16 {options}")
    assert (done.exit_code, message in done.stderr) == (1, True), done.stderr
    assert not Path("runs").exists()


def test_peaks_beat_their_control_and_the_largest_comes_first():
    powers = {"model": {4: 0.006, 5: 0.1, 10: 0.3}, "random_weights": {4: 0.007, 5: 0.01, 10: 0.01}}
    rows = [
        {"metric": metric, "series": series, "period": period, "value": power}
        for metric, series in (("power", "model"), ("peak", "model"), ("power", "random_weights"))
        for period, power in powers[series].items()
    ]
    assert peaks_in(pd.DataFrame(rows), "model") == [10, 5]


def test_an_untrained_model_has_no_peak_beyond_those_that_its_tokens_make():
    run = arithlens.numbers(model="tiny-1x16", range="10-29", periods=[2, 5], folds=2)
    assert "no peak that beats random weights; random weights peak" in summary_of(run).findings[0]
