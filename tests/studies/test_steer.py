"""Steering, on a model that subtracts and on one that does not."""

import families
import numpy as np
import pytest
from safetensors.numpy import load_file

import arithlens
from arithlens import ArithlensError
from arithlens.answers.outcomes import SIGN_RIGHT
from arithlens.report.summary import one, select
from arithlens.studies.registry import summary_of
from arithlens.studies.steer.run import SteerStudy
from arithlens.studies.steer.scores import response_metrics
from arithlens.studies.steer.settings import SteerSettings


@pytest.fixture(scope="module")
def steered(subtractor, tmp_path_factory):
    out = tmp_path_factory.mktemp("steered")
    return arithlens.steer(model=subtractor.path, doses=[-3, 1, 3], out=out)


@pytest.mark.parametrize("dose", [-3, 3])
def test_steering_flips_the_sign_where_random_directions_do_not(steered, dose):
    flips = select(steered.metrics, "flip_rate", case="a-b", dose=dose)
    assert one(flips, "flip_rate", series="direction").value > 0.9
    assert one(flips, "flip_rate", series="random").value < 0.3
    assert one(steered.metrics, "flips_over_random", dose=dose).low > 0.5
    assert summary_of(steered).findings[0].startswith("The sign direction controls")


def test_a_dose_of_zero_is_the_unsteered_model(steered, subtractor):
    rows = steered.predictions.query("series == 'direction' and dose == 0")
    model = arithlens.load_model(subtractor.path)
    plain = arithlens.generate(model, rows.prompt, max_new_tokens=4)
    assert [text[:4] for text in rows["output"]] == plain


def test_the_saved_direction_steers_through_the_public_api(steered, subtractor):
    layer, model = steered.info["layer"], arithlens.load_model(subtractor.path)
    direction = load_file(steered.path / "directions.safetensors")["direction"][layer]
    rows = steered.predictions.query("series == 'direction' and dose == 3")
    push = arithlens.Steer(layer, 3 * direction, positions=-1)
    found = arithlens.generate(model, rows.prompt, max_new_tokens=2, interventions=[push])
    assert found == [text[:2] for text in rows["output"]]


def test_gates_decide_the_minus(steered):
    gated = steered.predictions.query("series == 'oracle_gate'")
    assert (gated["output"].str.startswith("-") == (gated.expected < 0)).all()
    assert one(steered.metrics, "sign_accuracy", series="probe_gate", case="a-b").value > 0.9
    margins = select(steered.metrics, "margin", series="bias", case="a-b").set_index("dose").value
    np.testing.assert_allclose(margins - margins[0], margins.index, atol=1e-3)


def test_directions_doses_and_scores_come_from_different_pairs(subtractor):
    study = SteerStudy(SteerSettings(model=subtractor.path))
    parts = (study.train, study.validation, study.test)
    pairs = [{frozenset(problem.terms) for problem in part.problems} for part in parts]
    assert list(map(len, pairs)) == [40, 20, 40]
    assert len(set.union(*pairs)) == 100


@pytest.mark.usefixtures("no_figures")
def test_an_untrained_model_is_not_said_to_be_steered():
    # With its head cut down to digits and the minus, it writes signs that a push can flip.
    module, tokenizer = families.build("llama"), families.tokenizer_with()
    kept = tokenizer.convert_tokens_to_ids(list("01-"))
    module.lm_head.weight.data[np.setdiff1d(range(112), kept)] = 0
    module.save_pretrained("random")
    tokenizer.save_pretrained("random")
    run = arithlens.steer(model="random", templates="plain", doses=[-4, 4], random_directions=20)
    at = {"dose": run.info["flipping_dose"]}
    assert one(run.metrics, "random_as_strong", **at).n >= 19
    assert one(run.metrics, "flip_rate", series="random", case="a-b", **at).value > 0
    assert summary_of(run).findings[0].startswith("The sign direction does not clearly control")


@pytest.mark.usefixtures("no_figures")
def test_an_untrained_model_is_said_to_be_so():
    run = arithlens.steer(model="tiny", templates="plain", doses=[2], random_directions=2)
    assert "untrained" in summary_of(run).caveats[0]


def test_sign_accuracy_means_the_same_in_every_study(steered):
    rows = steered.predictions.query("series == 'direction' and dose == 3 and case == 'a>b'")
    where = {"series": "direction", "dose": 3, "case": "a>b"}
    right = rows.outcome.isin(SIGN_RIGHT).mean()
    assert one(steered.metrics, "sign_accuracy", **where).value == pytest.approx(right)
    garbled = rows.assign(says=1, said=1, pair=range(len(rows)), outcome="unparsed")
    found = {row.name: row.estimate.value for row in response_metrics(garbled)}
    assert (found["opening_sign_accuracy"], found["sign_accuracy"]) == (1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": "0-3"}, "at least 10"),
        ({"layers": [0], "templates": "plain"}, "do not differ"),
        ({"doses": [0]}, "other than 0"),
    ],
)
def test_bad_settings_are_explained(options, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.steer(model="tiny", **options)
